//! What the demo shows: loading, subsets by index, clusters, and nearest neighbours.

use indicatif::HumanCount;
use seine_types::Result;

use super::guide::Guide;
use super::samples::{self, ADS_COLUMNS, FISH_COLUMNS, Sizes, WATER_COLUMNS};

const DISTANCE: &str = "sqrt((f.x - w.x)^2 + (f.y - w.y)^2 + (f.z - w.z)^2)";

pub(super) async fn run(guide: &Guide, sizes: &Sizes) -> Result<()> {
    load(guide, sizes).await?;
    subsets(guide).await?;
    clusters(guide, sizes).await?;
    nearest_neighbours(guide, sizes).await
}

async fn load(guide: &Guide, sizes: &Sizes) -> Result<()> {
    guide.heading("1. Load with COPY");
    guide.show(&format!("CREATE TABLE ads_2024 ({ADS_COLUMNS})")).await?;
    guide.load("ads_2024", sizes.past_ads, samples::ads(2024, sizes)).await?;
    guide.say("Counting a whole table reads no data.");
    guide.show("SELECT count(*) FROM ads_2024").await.map(drop)
}

fn page_totals(relation: &str, page: u32) -> String {
    format!(
        "SELECT count(*), sum(clicks) AS clicks, sum(spend) AS spend FROM {relation}\n\
         WHERE landing_page = 'https://shop.example/item/{page}'"
    )
}

async fn subsets(guide: &Guide) -> Result<()> {
    guide.heading("2. Subset by index");
    guide.say("The rows are in random order, so without an index every block must be tested.");
    // The first query fills the block cache, which would make the comparison unfair to the scan.
    guide.quietly(&page_totals("ads_2024", 1)).await?;
    let scanned = guide.show(&page_totals("ads_2024", 7)).await?;
    guide.say("One index serves each of its columns, alone or with the others.");
    guide.show("CREATE INDEX ON ads_2024 (campaign, landing_page, day)").await?;
    guide.quietly(&page_totals("ads_2024", 2)).await?;
    let indexed = guide.show(&page_totals("ads_2024", 7)).await?;
    guide.say(&format!(
        "That is {:.1} times as fast as the scan. Now two columns:",
        scanned.div_duration_f64(indexed)
    ));
    let two_columns =
        "SELECT count(*), max(spend) FROM ads_2024 WHERE campaign = 'print' AND day = '2024-03-14'";
    guide.show(two_columns).await?;
    guide.explain(two_columns).await
}

async fn clusters(guide: &Guide, sizes: &Sizes) -> Result<()> {
    guide.heading("3. Cluster tables");
    guide.say("A cluster reads like one table and uses its members' indexes. Changing it moves no rows.");
    guide.show("CREATE CLUSTER ads FROM ads_2024").await?;
    guide.say("A new year is loaded on the side, with its index built on the way in, and then added.");
    guide.show(&format!("CREATE TABLE ads_2025 ({ADS_COLUMNS})")).await?;
    guide.show("CREATE INDEX ON ads_2025 (campaign, landing_page, day)").await?;
    guide.load("ads_2025", sizes.recent_ads, samples::ads(2025, sizes)).await?;
    guide.show("ALTER CLUSTER ads ADD ads_2025").await?;
    guide.show(&page_totals("ads", 7)).await?;
    guide.say("Members leave as quickly, and are plain tables again.");
    guide.show("ALTER CLUSTER ads REMOVE ads_2024").await?;
    guide.show("UNDO CLUSTER ads").await?;
    guide.show("CREATE CLUSTER ads FROM ads_2024, ads_2025").await.map(drop)
}

async fn nearest_neighbours(guide: &Guide, sizes: &Sizes) -> Result<()> {
    guide.heading("4. Find nearest neighbours");
    guide.show(&format!("CREATE TABLE fish ({FISH_COLUMNS})")).await?;
    guide.load("fish", sizes.fish, samples::fish()).await?;
    guide.show(&format!("CREATE TABLE water ({WATER_COLUMNS})")).await?;
    guide.load("water", sizes.water, samples::water()).await?;
    guide.say(&format!(
        "Which water measurement is nearest to each fish? As written, this compares {} pairs.\n\
         The planner sees a spatial join in it, and needs no index made beforehand.",
        HumanCount(sizes.fish * sizes.water)
    ));
    let nearest = format!(
        "CREATE TABLE nearest AS\n\
         SELECT f.id AS fish, w.id AS water, w.celsius, {DISTANCE} AS metres\n\
         FROM fish f, water w GROUP BY f.id HAVING metres = min(metres)"
    );
    guide.show(&nearest).await?;
    guide
        .show("SELECT fish, water, celsius, metres::numeric(8,2) FROM nearest ORDER BY fish LIMIT 3")
        .await?;
    guide.say("Standard SQL plans the same way. Here each fish takes its three nearest.");
    let by_species = format!(
        "SELECT f.species, avg(w.celsius)::numeric(4,2) AS celsius\n\
         FROM fish f, LATERAL (\n  SELECT celsius FROM water w ORDER BY {DISTANCE} LIMIT 3\n) w\n\
         GROUP BY f.species ORDER BY celsius"
    );
    guide.show(&by_species).await?;
    guide.explain(&by_species).await
}
