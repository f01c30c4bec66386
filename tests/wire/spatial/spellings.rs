//! The less plain spellings of spatial joins are searched, and give the rows of the nested loop and of PostGIS.

use super::{assert_gives, oracle, seeds};
use crate::harness::{Client, Postgres, Seine};

/// Places on a coarse grid, so that many are equally far, which reaches the date line and the poles. Some have a NULL
/// or a NaN coordinate, and some shapes are empty.
fn table(name: &str, rows: u64, seed: u64) -> String {
    format!(
        "DROP TABLE IF EXISTS {name};
        CREATE TABLE {name} AS SELECT id, id % 3 AS kind, nullif(id % 7, 3) * 1.5::float8 AS reach,
            CASE id % 23 WHEN 0 THEN NULL WHEN 1 THEN 'NaN' ELSE x END AS lon, y AS lat, geom, geom::geography AS geog,
            ST_Expand(geom, 5) AS area,
            CASE id % 9 WHEN 0 THEN 'SRID=4326;POINT EMPTY' WHEN 1 THEN ST_Expand(geom, 5) ELSE geom END AS shape
        FROM (SELECT *, CASE WHEN id % 19 <> 0 THEN ST_SetSRID(ST_MakePoint(x, y), 4326) END AS geom FROM (
            SELECT id, (CASE WHEN h % 2 = 0 THEN 175 - h % 9 * 5 ELSE h % 7 * 5 - 175 END)::float8 AS x,
                (CASE WHEN h % 5 = 0 THEN 85 - h % 3 * 5 ELSE h % 11 * 5 END)::float8 AS y
            FROM (SELECT id, (id * 7919 + {seed}) * (id + 31) % 10007 AS h FROM generate_series(1, {rows}) id) drawn
        ) placed) shaped"
    )
}

fn lines(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.lines().filter(|line| !line.starts_with('#'))
}

/// PostgreSQL runs all but the last.
fn joins(condition: &str) -> [String; 5] {
    [
        format!("SELECT a.id, b.id FROM a JOIN b ON {condition}"),
        format!("SELECT a.id, b.id FROM a LEFT JOIN b ON {condition}"),
        format!("SELECT id FROM a WHERE EXISTS (SELECT FROM b WHERE {condition})"),
        format!("SELECT id FROM b WHERE NOT EXISTS (SELECT FROM a WHERE {condition})"),
        format!("SELECT a.id, b.id FROM a FULL JOIN b ON {condition}"),
    ]
}

fn rankings(distance: &str) -> [String; 5] {
    [
        format!("SELECT a.id, n.id FROM a, LATERAL (SELECT id FROM b ORDER BY {distance}, id DESC LIMIT 2) n"),
        format!("SELECT id, (SELECT {distance} AS d FROM b ORDER BY d LIMIT 1) FROM a"),
        format!(
            "SELECT DISTINCT ON (a.id) a.id, b.id FROM a LEFT JOIN b ON b.kind = a.id % 4 ORDER BY a.id, {distance}, b.id"
        ),
        format!("SELECT a.id, (array_agg(b.id ORDER BY {distance}, b.id))[2], min({distance}) FROM a, b GROUP BY a.id"),
        format!(
            "SELECT a.id, n.id FROM a LEFT JOIN LATERAL (SELECT * FROM (SELECT * FROM b ORDER BY {distance}, id LIMIT 4) few
            WHERE few.id <> a.id ORDER BY abs(few.reach - a.reach), id LIMIT 2) n ON n.kind > 0"
        ),
    ]
}

fn assert_searched(client: &mut Client, sql: &str, seed: u64) -> Vec<String> {
    let wanted = oracle(client, sql);
    assert_gives(client, &[("grid", 1), ("index", 3)], sql, &wanted, &format!("seed {seed}"));
    let plan = client.run(&format!("EXPLAIN {sql}")).join("\n");
    assert!(plan.contains("Spatial"), "{sql}\n{plan}");
    wanted
}

#[test]
fn conditions_match_postgis() {
    let seine = Seine::start();
    let mut client = seine.connect();
    let postgres = Postgres::start();
    let mut postgis = postgres.connect(&postgres.create_database());
    postgis.run("CREATE EXTENSION IF NOT EXISTS postgis; SET jit = off");
    let radii = lines(include_str!("distances.txt")).map(|line| line.replace(" | ", " <= "));
    let mut queries: Vec<_> = lines(include_str!("conditions.txt"))
        .map(String::from)
        .chain(radii)
        .flat_map(|on| joins(&on))
        .collect();
    queries.push(
        "SELECT a.id, b.id FROM a JOIN b ON ST_DWithin(a.geom, b.geom, 6) OR ST_Intersects(a.area, b.shape)"
            .into(),
    );
    for seed in seeds(1) {
        let setup = format!("{}; {}", table("a", 40, seed), table("b", 60, seed + 500));
        client.run(&setup);
        postgis.run(&setup);
        for sql in &queries {
            let rows = assert_searched(&mut client, sql, seed);
            if !sql.contains("FULL JOIN") {
                let mut wanted = postgis.run(sql);
                wanted.sort();
                assert!(
                    rows == wanted,
                    "seed {seed}: {} rows for PostGIS's {}\n{sql}",
                    rows.len(),
                    wanted.len()
                );
            }
        }
    }
}

/// PostGIS is no oracle here, since the last digit of a distance decides among rows that are equally far.
#[test]
fn rankings_match_the_nested_loop() {
    let seine = Seine::start();
    let mut client = seine.connect();
    for seed in seeds(1) {
        client.run(&format!("{}; {}", table("a", 40, seed), table("b", 120, seed + 500)));
        for (distance, _) in lines(include_str!("distances.txt")).filter_map(|line| line.split_once(" | ")) {
            rankings(distance).iter().for_each(|sql| _ = assert_searched(&mut client, sql, seed));
        }
    }
}

#[test]
fn a_large_join_of_all_pairs_says_why() {
    let seine = Seine::start();
    let mut client = seine.connect();
    client.run("CREATE TABLE t AS SELECT g::float8 AS x, g::float8 AS y, ST_Point(g, g) AS p FROM generate_series(1, 20000) g");
    for (condition, reason) in [
        ("a.x * b.y < 5", Some("no equality, range or distance")),
        ("ST_Disjoint(a.p, b.p)", Some("no search serves")),
        ("exp(ST_Distance(a.p, b.p)) < 5", Some("neither a radius")),
        ("cos(a.x - b.x) > 0.5", Some("great-circle")),
        ("ST_DWithin(a.p, b.p, a.x * b.x)", Some("its radius")),
        ("a.x + random() < b.x", Some("volatile")),
        ("abs(a.x - b.x) < 1 AND cos(a.y - b.y) > 0.5", None),
    ] {
        let notices = client
            .query(&format!("EXPLAIN SELECT count(*) FROM t a JOIN t b ON {condition}"))
            .unwrap()
            .notices;
        assert_eq!(notices.len(), reason.iter().len(), "{condition}: {notices:?}");
        assert!(
            notices.iter().zip(reason).all(|(notice, reason)| notice.contains(reason)),
            "{condition}: {notices:?}"
        );
    }
}
