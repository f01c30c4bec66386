//! A table with `sort_by` or `partition_by` gives the same answers as a plain copy of its rows.

use rand::prelude::*;

use crate::harness::{Client, Seine};
use crate::subsets::{COLUMNS, Generator};

/// Equal keys can print differently (0 and -0), so queries show ranks and row ids instead.
fn queries(generator: &mut Generator, [a, b]: [&str; 2]) -> Vec<String> {
    let values = COLUMNS.iter().find(|column| column.0 == a).unwrap().2;
    let (filter, key) = (generator.condition(1), generator.literal(values));
    let (direction, join) = (generator.pick(&["", "DESC"]), generator.pick(&["", "LEFT", "FULL"]));
    let not = generator.pick(&["", "NOT"]);
    vec![
        format!("SELECT id, rank() OVER (ORDER BY {a} {direction}, {b} {direction}) FROM @ WHERE {filter}"),
        format!("SELECT id, rank() OVER (PARTITION BY {a} ORDER BY {b} {direction}) FROM @"),
        format!("SELECT id, rank() OVER (ORDER BY {b} {direction}) FROM @ WHERE {a} = {key}"),
        format!("SELECT id FROM @ ORDER BY {a} {direction} FETCH FIRST 40 ROWS WITH TIES"),
        format!("SELECT min(id), count(*), sum(id) FILTER (WHERE flag) FROM @ WHERE {filter} GROUP BY {a}"),
        format!("SELECT min(id), count(note) FROM @ GROUP BY {b}, {a}"),
        format!("SELECT min(id), row_number() OVER (ORDER BY {a} {direction}) FROM @ GROUP BY {a}"),
        format!(
            "SELECT count(*), sum(l.id), sum(r.id) FROM @ l {join} JOIN @ r
             ON l.{a} = r.{a} AND r.{b} = l.{b} AND l.id % 7 < r.id % 5"
        ),
        format!(
            "SELECT id FROM @ l WHERE {not} EXISTS (SELECT FROM @ r WHERE r.{a} = l.{a} AND r.id > l.id + 500)"
        ),
        format!("SELECT id FROM @ WHERE {a} IN ({key}, {}) AND {filter}", generator.literal(values)),
        format!("SELECT id FROM @ WHERE {a} = {key} OR {a} IS NULL"),
    ]
}

fn compare(client: &mut Client, query: &str) {
    let mut rows = |table: &str| {
        let mut rows = client.run(&query.replace('@', table));
        rows.sort();
        rows
    };
    let (arranged, plain) = (rows("arranged"), rows("plain"));
    assert!(arranged == plain, "{} rows for {}: {query}", arranged.len(), plain.len());
}

fn plan(client: &mut Client, query: &str) -> String {
    format!("{:?}", client.run(&format!("EXPLAIN {}", query.replace('@', "arranged"))))
}

#[test]
fn every_type_keeps_its_order_and_partition_through_loads_deletes_and_merges() {
    let definitions: Vec<String> = COLUMNS.iter().map(|(name, ty, _)| format!("{name} {ty}")).collect();
    let orderable: Vec<&str> =
        COLUMNS.iter().map(|column| column.0).filter(|&name| name != "feeling").collect();
    let server = Seine::start();
    let client = &mut server.connect();
    client.run("CREATE TYPE mood AS ENUM ('sad', 'fine', 'elated')");
    client.run(&format!("CREATE TABLE source (id int, {})", definitions.join(", ")));
    let mut generator = Generator { random: StdRng::seed_from_u64(5), next_id: 0 };
    generator.insert(client, "source", 700);

    for (round, &a) in orderable.iter().enumerate() {
        let b = orderable[(round + 7) % orderable.len()];
        let partitioned = match round % 3 {
            0 => String::new(),
            1 => format!(", partition_by = '{a}', partitions = 3"),
            _ => format!(", partition_by = '{b}, {a}', partitions = 2, index_on = '{a}'"),
        };
        // A run is 64 blocks, so the first load has two to merge.
        client.run(&format!(
            "CREATE TABLE arranged WITH (block_rows = 8, sort_by = '{a}, {b}' {partitioned})
               AS SELECT * FROM source WHERE id <= 600;
             INSERT INTO arranged SELECT * FROM source WHERE id BETWEEN 601 AND 695;
             INSERT INTO arranged SELECT * FROM source WHERE id > 695;
             DELETE FROM arranged WHERE id % 11 = 0;
             CREATE TABLE plain AS SELECT * FROM source WHERE id % 11 <> 0"
        ));
        if round % 2 == 0 {
            client.run("VACUUM arranged");
        }
        let queries = queries(&mut generator, [a, b]);
        queries.iter().for_each(|query| compare(client, query));
        assert!(plan(client, &queries[1]).contains("Stored Order"), "{a}");
        assert!(plan(client, &queries[5]).contains("GroupAggregate"), "{a}");
        assert!(plan(client, &queries[7]).contains("Merge"), "{a}");
        client.run("DROP TABLE arranged, plain");
    }
}

#[test]
fn threads_share_a_sorted_table_by_ranges_of_its_key() {
    let mut server = Seine::start();
    server.connect().run(
        "CREATE TABLE plain AS
           SELECT n AS id, nullif(n * 7919 % 1009, 5) AS k FROM generate_series(1::int8, 300000) n;
         CREATE TABLE arranged (LIKE plain) WITH (sort_by = 'k', block_rows = 2048);
         INSERT INTO arranged SELECT * FROM plain WHERE id % 3 = 0;
         INSERT INTO arranged SELECT * FROM plain WHERE id % 3 <> 0",
    );
    server.restart();
    let client = &mut server.connect();
    client.run("SET seine.threads = 3");
    for query in [
        "SELECT k, count(*), sum(id) FROM @ GROUP BY k ORDER BY k",
        "SELECT k, max(id) FROM @ GROUP BY k ORDER BY k DESC",
        "SELECT k FROM @ WHERE id % 100 = 1 ORDER BY k",
        "SELECT k FROM @ ORDER BY k DESC LIMIT 400",
    ] {
        assert!(
            client.run(&query.replace('@', "arranged")) == client.run(&query.replace('@', "plain")),
            "{query}"
        );
        assert!(!plan(client, query).contains("Sort Key"), "{query}");
    }
    let join = "SELECT count(*), sum(l.id), sum(r.n) FROM @ l
                FULL JOIN (SELECT k, count(*) AS n FROM @ GROUP BY k) r ON l.k = r.k AND r.k % 2 = 0";
    compare(client, join);
    let join = "SELECT count(*), sum(DISTINCT id) FROM @ l WHERE EXISTS (SELECT FROM @ r WHERE r.k = l.k AND r.id > 150000)";
    compare(client, join);
    assert!(plan(client, join).contains("Merge"));
}

#[test]
fn a_load_of_more_runs_than_one_merge_takes_is_sorted_and_leaves_no_scratch_file() {
    let server = Seine::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t WITH (sort_by = 'k', block_rows = 1) AS
           SELECT n * 7919 % 8501 AS k FROM generate_series(1, 8500) n",
    );
    let stored = "SELECT count(*) FILTER (WHERE k <> n) FROM (SELECT k, row_number() OVER () AS n FROM t) s";
    client.run("SET seine.threads = 1");
    assert_eq!(client.one(stored), "0");
    let files = std::fs::read_dir(server.data_folder().join("segments")).unwrap().count();
    assert_eq!(client.one("SELECT sum(cardinality(files)) FROM sys.segments"), files.to_string());
}
