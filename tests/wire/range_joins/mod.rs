//! Joins on ranges, bands, intervals and ORs, and as-of joins, give PostgreSQL's answers in every mode. One of the
//! modes is the nested loop.
//!
//! `RANGE_SEEDS=50` makes a long run.

use crate::harness::{Client, Mode, Postgres, Seine};

const TABLE: &str =
    "(id int, k int, i int, j int, big bigint, edge int, f float8, g float8, r real, n numeric(6, 1),
    free numeric, wide numeric(30, 0), s text, d date, t timestamp, u timestamp, span interval)";

/// The rows of l and of r.
const SIZES: [(u64, u64); 4] = [(70, 90), (0, 20), (20, 0), (30, 1)];

/// Few distinct values, so that there are ties, with NULLs, NaNs, infinities and a few very long intervals.
fn fill(table: &str, rows: u64, seed: u64) -> String {
    format!(
        "INSERT INTO {table} SELECT id, nullif(a % 4, 3), nullif(b % 40, 7),
            CASE c % 20 WHEN 0 THEN NULL WHEN 1 THEN 1000 ELSE b % 40 + c % 5 - 1 END,
            CASE WHEN a % 2 = 0 THEN 9007199254740992 ELSE 0 END + c % 9, 2147483647 - nullif(b % 30, 1),
            CASE a % 23 WHEN 0 THEN 'NaN' WHEN 1 THEN 'Infinity' WHEN 2 THEN '-Infinity' WHEN 3 THEN NULL
                WHEN 4 THEN '-0' ELSE (c % 60 - 10) * 0.1::float8 END,
            CASE b % 29 WHEN 0 THEN 'NaN' WHEN 1 THEN 'Infinity' WHEN 2 THEN NULL ELSE (a % 30) * 0.1::float8 END,
            CASE WHEN c % 31 = 0 THEN 'NaN' ELSE (a % 25 * 0.1)::real END, nullif(c % 90, 3) * 0.1,
            CASE b % 19 WHEN 0 THEN 'NaN' WHEN 1 THEN NULL WHEN 2 THEN 'Infinity' ELSE round(a % 50 / 3.0, c % 3) END,
            (b % 9 - 4) * 1e20 + a % 2, nullif(repeat('long prefix ', a % 2) || chr(97 + c % 13), 'c'),
            date '2024-01-20' + nullif(a % 30, 2), timestamp '2024-01-20' + nullif(b % 90, 5) * interval '7 hours',
            timestamp '2024-01-20' + (b % 90 + nullif(c % 8, 7) - 1) * interval '7 hours',
            CASE WHEN a % 9 = 0 THEN interval '1 month' ELSE nullif(c % 33, 4) * interval '1 day' END
        FROM (SELECT id, ((id * 7919 + {seed}) * (id + 31) % 10007)::int AS a,
                ((id * 104729 + {seed}) * (id + 17) % 10009)::int AS b, ((id * 611 + {seed}) * (id + 5) % 10037)::int AS c
            FROM generate_series(1, {rows}::bigint) id) drawn"
    )
}

fn lines(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.lines().filter(|line| !line.starts_with('#'))
}

/// Each query, with the one that PostgreSQL is asked in its place. PostgreSQL has no FULL JOIN without an equality.
fn joins(condition: &str) -> Vec<[String; 2]> {
    let left = format!("SELECT l.id, r.id FROM l LEFT JOIN r ON {condition}");
    let lone_right = format!("SELECT NULL, id FROM r WHERE NOT EXISTS (SELECT FROM l WHERE {condition})");
    let full = [
        format!("SELECT l.id, r.id FROM l FULL JOIN r ON {condition}"),
        format!("{left} UNION ALL {lone_right}"),
    ];
    let others = [
        format!("SELECT l.id, r.id FROM l JOIN r ON {condition}"),
        format!("SELECT l.id, r.id FROM l RIGHT JOIN r ON {condition}"),
        format!("SELECT id FROM l WHERE EXISTS (SELECT FROM r WHERE {condition})"),
        format!("SELECT id FROM r WHERE NOT EXISTS (SELECT FROM l WHERE {condition})"),
        left,
    ];
    others.into_iter().map(|sql| [sql.clone(), sql]).chain([full]).collect()
}

fn sorted(client: &mut Client, sql: &str) -> Result<Vec<String>, String> {
    let mut rows = client.query(sql).map_err(|failure| failure.to_string())?.lines();
    rows.sort();
    Ok(rows)
}

/// Compares the answers on tables of these sizes, in these modes, and gives a session that has the tables.
fn compare(seine: &Seine, sizes: &[(u64, u64)], modes: &[Mode], queries: &[[String; 2]]) -> Client {
    let postgres = Postgres::start();
    let mut oracle = postgres.connect(&postgres.create_database());
    oracle.run("SET jit = off");
    let mut clients: Vec<_> = modes.iter().map(|&mode| (mode, seine.connect_in(mode))).collect();
    let mut owner = seine.connect();
    let seeds: u64 = std::env::var("RANGE_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let mut differences = Vec::new();
    for (seed, &(left_rows, right_rows)) in
        (0..seeds).flat_map(|seed| sizes.iter().rev().map(move |size| (seed, size)))
    {
        let setup = format!(
            "DROP TABLE IF EXISTS l, r; CREATE TABLE l {TABLE}; CREATE TABLE r {TABLE}; {}; {}",
            fill("l", left_rows, seed * 2),
            fill("r", right_rows, seed * 2 + 1)
        );
        oracle.run(&setup);
        owner.run(&setup);
        for [sql, for_postgres] in queries {
            let wanted = sorted(&mut oracle, for_postgres);
            assert!(wanted.is_ok(), "{for_postgres}: {wanted:?}");
            for (mode, client) in &mut clients {
                let got = sorted(client, sql);
                if got != wanted {
                    let counts = [&got, &wanted].map(|rows| rows.as_ref().map(Vec::len));
                    differences
                        .push(format!("seed {seed}, {left_rows} rows, {mode:?}: {counts:?} from {sql}"));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    owner
}

fn assert_planned_with(client: &mut Client, sql: &str, line: &str) {
    let plan = client.run(&format!("EXPLAIN {sql}")).join("\n");
    assert!(plan.contains(line), "{sql}\n{plan}");
}

#[test]
fn searches_match_postgres() {
    let seine = Seine::start();
    let queries: Vec<_> = lines(include_str!("conditions.txt")).flat_map(joins).collect();
    let mut client = compare(&seine, &SIZES, &Mode::chosen(&Mode::ALL), &queries);
    // In a subquery, a bound that may fail keeps its guard around it, and so is not searched.
    let is_guarded = |sql: &str| sql.contains("EXISTS") && sql.contains("<> 0 AND l.i / l.k <");
    for [sql, _] in queries.iter().filter(|[sql, _]| !is_guarded(sql)) {
        assert_planned_with(&mut client, sql, "Search: ");
    }
}

/// A left side that is much the smaller is built, so a semi join marks its rows.
#[test]
fn searches_of_the_left_side_match_postgres() {
    let seine = Seine::start();
    let queries: Vec<_> = lines(include_str!("conditions.txt"))
        .flat_map(|condition| {
            ["EXISTS", "NOT EXISTS"]
                .map(|test| format!("SELECT id FROM l WHERE {test} (SELECT FROM r WHERE {condition})"))
        })
        .map(|sql| [sql.clone(), sql])
        .collect();
    compare(&seine, &[(80, 1100)], &Mode::chosen(&[Mode::Default, Mode::Parallel]), &queries);
}

#[test]
fn as_of_joins_match_postgres() {
    let seine = Seine::start();
    let queries: Vec<_> = lines(include_str!("subqueries.txt")).map(|sql| [sql.into(), sql.into()]).collect();
    let mut client =
        compare(&seine, &[(130, 200), (0, 20), (20, 0), (3, 50)], &Mode::chosen(&Mode::ALL), &queries);
    for [sql, _] in &queries {
        assert_planned_with(&mut client, sql, "As-Of");
    }
}

#[test]
fn a_bound_raises_the_error_that_its_pairs_do() {
    let seine = Seine::start();
    let mut client = seine.connect();
    client.run("CREATE TABLE a AS SELECT g AS x FROM generate_series(0, 50) g");
    for sql in [
        "SELECT count(*) FROM a JOIN a b ON 100 / a.x < b.x",
        "SELECT count(*) FROM a JOIN a b ON a.x < 100 / b.x",
        "SELECT (SELECT max(b.x) FROM a b WHERE b.x < 100 / a.x) FROM a",
    ] {
        assert_eq!(client.fail(sql).state, "22012", "{sql}");
    }
}
