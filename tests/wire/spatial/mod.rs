//! Seeded property tests: on any data, each strategy of the spatial join gives the nested loop's rows.
//!
//! `SPATIAL_SEEDS=1000` makes a long run.

mod clouds;
mod points;
mod shapes;
mod spellings;
mod spilled;
mod stored;

use std::ops::Range;

use crate::harness::Client;

fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("SPATIAL_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

fn rows(client: &mut Client, strategy: &str, threads: usize, sql: &str) -> Vec<String> {
    client.run(&format!("SET seine.spatial_strategy = {strategy}; SET seine.threads = {threads}"));
    let mut rows = client.run(sql);
    rows.sort();
    rows
}

/// The rows that testing every pair gives, with no block skipped.
fn oracle(client: &mut Client, sql: &str) -> Vec<String> {
    client.run("SET seine.use_indexes = off");
    let rows = rows(client, "nested_loop", 2, sql);
    client.run("RESET seine.use_indexes; RESET seine.spatial_strategy");
    rows
}

fn analyzed(client: &mut Client, sql: &str) -> String {
    client.run(&format!("EXPLAIN ANALYZE {sql}")).join("\n")
}

/// The number after the last such label in a plan.
fn figure(plan: &str, label: &str) -> usize {
    let (_, rest) = plan.rsplit_once(label).unwrap_or_else(|| panic!("no {label} in\n{plan}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

fn assert_strategies_give(client: &mut Client, sql: &str, wanted: &[String], case: &str) {
    assert_gives(
        client,
        &[("grid", 1), ("grid", 3), ("index", 1), ("index", 4), ("auto", 2)],
        sql,
        wanted,
        case,
    );
}

/// Each way is a strategy and a number of threads.
fn assert_gives(client: &mut Client, ways: &[(&str, usize)], sql: &str, wanted: &[String], case: &str) {
    for &(strategy, threads) in ways {
        let got = rows(client, strategy, threads, sql);
        let difference = wanted.iter().zip(&got).find(|(wanted, got)| wanted != got);
        let (wanted_rows, got_rows) = (wanted.len(), got.len());
        assert!(
            got == wanted,
            "{case}, {strategy}, {threads} threads: {got_rows} rows for {wanted_rows}, first {difference:?}\n{sql}"
        );
    }
    // A join whose keys leave few pairs is rightly hashed instead.
    let plan = client.run(&format!("EXPLAIN {sql}")).concat();
    assert!(plan.contains("Spatial") || plan.contains("Hash Cond"), "{case}: not recognised: {sql}");
}
