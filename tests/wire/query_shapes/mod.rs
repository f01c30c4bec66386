//! Seeded queries of every shape give PostgreSQL's answers: joins, subqueries, grouping, windows,
//! set operations and CTEs, nested in each other, and changes that hold such queries.
//!
//! `SHAPES=20000` runs that many seeds, and `SHAPES_FROM` sets the first.

mod generator;
mod subqueries;

use generator::Generator;

use crate::harness::{Client, Distributed, Mode, Postgres, Seine};
use crate::scripts::compare::listings;

const DEFAULT_SEEDS: u64 = 400;
const SEEDS_ON_WORKERS: u64 = 60;
const MAX_REPORTED: usize = 12;

/// Small, with NULLs and repeats, several segments, deleted rows and an index.
const SETUP: &str = "
    CREATE TABLE t0 (id int PRIMARY KEY, a int, b int, s text);
    CREATE TABLE t1 (id int NOT NULL, a int, b int, s text);
    CREATE TABLE t2 (id int, a int, b int, s text);
    CREATE TABLE t3 (id int, a int, b int, s text);
    CREATE INDEX ON t1 (a, s);
    INSERT INTO t0 VALUES (0, 1, 1, 'a'), (1, 1, NULL, 'b'), (2, NULL, 2, NULL), (3, 3, 0, 'a'), (4, 2, 2, 'c');
    INSERT INTO t1 VALUES (1, 0, 3, 'b'), (1, 0, 3, 'b'), (9, 9, 9, 'z'), (2, 2, NULL, 'a');
    INSERT INTO t1 VALUES (3, NULL, NULL, NULL), (4, 1, 1, 'c');
    DELETE FROM t1 WHERE id = 9;
    INSERT INTO t2 VALUES (NULL, NULL, NULL, NULL), (2, 1, 2, 'a'), (3, 3, 2, '');
    CREATE TABLE large0 (id int PRIMARY KEY, a int, b int, s text);
    CREATE TABLE large1 (id int, a int, b int, s text);
    CREATE INDEX ON large1 (a)";

/// Partitions keep a table in several segments, which the merging of small ones would not.
const LARGE_LAYOUT: &str = "
    ALTER TABLE large0 SET (partition_by = 'id', partitions = 4, block_rows = 16);
    ALTER TABLE large1 SET (partition_by = 'b', partitions = 5, block_rows = 16)";

/// `large0` has a key. `large1` has whole rows that repeat, and deleted rows. Some texts are too long to lie inline.
const LARGE_ROWS: &str = "
    INSERT INTO large0 SELECT n, nullif(n * 7 % 41, 5), nullif(n % 5, 4),
        CASE WHEN n % 9 > 0 THEN repeat(chr(97 + n % 7), 1 + n % 4 / 3 * 15) END FROM generate_series(0, 239) n;
    INSERT INTO large1 SELECT nullif(n % 110, 7), CASE WHEN n % 2 = 0 THEN 1 ELSE nullif(n % 11, 3) END,
        nullif(n % 22, 9), nullif(repeat(chr(97 + n % 5), n % 11 % 3), 'd') FROM generate_series(0, 219) n;
    DELETE FROM large1 WHERE id % 13 = 12";

#[test]
fn generated_queries_match_postgres() {
    let seine = Seine::start_with(&[("history_size", "20000")]);
    let modes = Mode::chosen(&Mode::ALL);
    let mut clients: Vec<_> = modes.iter().map(|&mode| (mode, seine.connect_in(mode))).collect();
    if compare(&mut clients, DEFAULT_SEEDS) >= DEFAULT_SEEDS {
        modes.iter().for_each(|mode| mode.assert_took_effect(&mut seine.connect()));
    }
}

#[test]
fn generated_queries_match_postgres_on_workers() {
    let nodes = Distributed::start();
    let _workers = [nodes.worker("a", 1), nodes.worker("b", 2)];
    compare(&mut [(Mode::Default, nodes.forced())], SEEDS_ON_WORKERS);
    assert_eq!(nodes.forced().one("SELECT count(*) FROM sys.nodes WHERE tasks_done > 20"), "2");
}

/// PostgreSQL is given harmless values in place of those that would raise errors, so it never fails on one.
#[test]
fn generated_subqueries_raise_no_error_from_rows_that_are_not_asked_for() {
    let seine = Seine::start();
    // Without rewrites, a filter stays above the derived table whose errors it would prevent.
    let modes = Mode::chosen(&Mode::ALL).into_iter().filter(|&mode| mode != Mode::NoRewrites);
    let mut clients: Vec<_> = modes.map(|mode| (mode, seine.connect_in(mode))).collect();
    seine.connect().run(&subqueries::setup(0));
    let postgres = Postgres::start();
    let mut oracle = postgres.connect(&postgres.create_database());
    oracle.run(&format!("SET jit = off; {}", subqueries::setup(1)));
    compare_seeds(&mut clients, &mut oracle, DEFAULT_SEEDS, subqueries::statements);
}

/// The clients are sessions of one server. Gives the number of seeds.
fn compare(clients: &mut [(Mode, Client)], default_seeds: u64) -> u64 {
    let postgres = Postgres::start();
    let mut oracle = postgres.connect(&postgres.create_database());
    oracle.run(&format!("SET jit = off; {SETUP}; {LARGE_ROWS}; ANALYZE large0, large1"));
    let (_, client) = &mut clients[0];
    for sql in [SETUP, LARGE_LAYOUT, LARGE_ROWS] {
        client.run(sql);
    }
    assert_eq!(
        client.one("SELECT count(*) FROM sys.tables WHERE table_name ~ '^large' AND segments > 2"),
        "2"
    );

    compare_seeds(clients, &mut oracle, default_seeds, Generator::statements)
}

fn compare_seeds(
    clients: &mut [(Mode, Client)],
    oracle: &mut Client,
    default_seeds: u64,
    generate: fn(u64) -> Vec<String>,
) -> u64 {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let first = setting("SHAPES_FROM").unwrap_or(0);
    let seeds = setting("SHAPES").unwrap_or(default_seeds);
    let statements =
        (first..first + seeds).flat_map(|seed| generate(seed).into_iter().map(move |sql| (seed, sql)));
    let mut compared = 0;
    let mut differences = Vec::new();
    for (seed, sql) in statements {
        // PostgreSQL refuses a few, such as a FULL JOIN whose condition it cannot hash.
        let Ok(wanted) = answer(oracle, &sql) else { continue };
        compared += 1;
        let mut found = clients.iter_mut().filter_map(|(mode, client)| {
            let difference = match answer(client, &sql) {
                Ok(got) => listings(&wanted, &got, |line| wanted[line] == got[line])?,
                Err(failure) => failure,
            };
            Some(format!("seed {seed}, MODES={}: {sql}\n{difference}", mode.name()))
        });
        differences.extend(found.next());
    }
    let count = differences.len();
    differences.sort_by_key(String::len);
    differences.truncate(MAX_REPORTED);
    assert!(count == 0, "{count} of {compared} differ. The shortest:\n\n{}", differences.join("\n\n"));
    assert!(compared * 10 >= seeds * 8, "PostgreSQL ran only {compared} statements of {seeds} seeds");
    seeds
}

/// The tag, types and sorted rows of a statement, and then the rows of the table that changes write.
fn answer(client: &mut Client, sql: &str) -> Result<Vec<String>, String> {
    client.run("BEGIN");
    let answer = client.query(sql).map(|reply| {
        let types: Vec<_> = reply.columns.iter().map(|column| column.type_oid).collect();
        let mut rows = reply.lines();
        rows.sort();
        rows.insert(0, format!("{} {types:?}", reply.tag));
        if !reply.tag.starts_with("SELECT") {
            rows.extend(client.run("SELECT * FROM t0 ORDER BY id"));
        }
        rows
    });
    client.run("ROLLBACK");
    answer.map_err(|failure| format!("{} {}", failure.state, failure.message))
}
