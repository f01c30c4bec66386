//! Queries that repeat or make large values stay within their memory. These need Linux.

use super::wide::{SMALL, peak_megabytes};
use crate::harness::Seine;

/// Runs each query, and checks its one row and that the server has not grown much.
fn check(setup: &str, queries: &[(&str, &str)]) {
    let server = Seine::start_with(SMALL);
    let mut client = server.connect();
    client.run(setup);
    let loaded = peak_megabytes(&server);
    for (query, expected) in queries {
        assert_eq!(client.one(query), *expected, "{query}");
        let grown = peak_megabytes(&server) - loaded;
        assert!(grown < 250, "the server grew by {grown} MB in {query}");
    }
}

#[test]
fn a_large_array_is_paired_with_many_rows() {
    let setup = "CREATE TABLE a AS SELECT 1 AS id, 0::float8 AS x, 0::float8 AS y,
                     ARRAY(SELECT generate_series(1, 25000)::int8) AS v;
                 CREATE TABLE n AS SELECT i, 1 AS id, i::float8 AS x, 0::float8 AS y FROM generate_series(1, 3000) i";
    check(
        setup,
        &[
            ("SELECT sum(u) FROM a, unnest(v) u", "312512500"),
            ("SELECT sum(u) FROM a, unnest(v) u WHERE u <= 3000", "4501500"),
            ("SELECT sum(v[i]) FROM (SELECT v, generate_series(1, 3000) AS i FROM a) pairs", "4501500"),
            ("SELECT sum(u) FROM a LEFT JOIN LATERAL unnest(v) u ON true", "312512500"),
            ("SELECT sum(v[i]) FROM a, n", "4501500"),
            ("SELECT sum(v[i]) FROM a JOIN n USING (id)", "4501500"),
            ("SELECT sum(v[i]) FROM a LEFT JOIN n USING (id)", "4501500"),
            (
                "SELECT sum(v[i]) FROM a, LATERAL (SELECT i FROM n WHERE i + a.id > 0 OFFSET a.id - 1) l",
                "4501500",
            ),
            (
                "SELECT sum(v[i]) FROM n, LATERAL (SELECT v FROM a
                 ORDER BY (a.x - n.x) ^ 2 + (a.y - n.y) ^ 2 LIMIT 1) nearest",
                "4501500",
            ),
        ],
    );
}

#[test]
fn a_large_array_stays_one_value() {
    let setup = "CREATE TABLE s AS SELECT array_agg(i) AS a FROM generate_series(1, 100000) i;
                 CREATE VIEW pairs AS SELECT g, a FROM generate_series(1, 3000) g, s";
    check(
        setup,
        &[
            ("SELECT count(*) FROM generate_series(1, 200000) g, s WHERE g = ANY (a)", "100000"),
            (
                "SELECT count(*) FROM generate_series(1, 1000) g WHERE g < ANY ((SELECT a FROM s)::int[])",
                "1000",
            ),
            (
                "SELECT sum(a[g]) FROM (SELECT g, array_agg(g) OVER () a FROM generate_series(1, 100000) g) t",
                "5000050000",
            ),
            (
                "SELECT sum(cardinality(a)) FROM (SELECT array_agg(g) OVER (ORDER BY g) a FROM generate_series(1, 6000) g) t",
                "18003000",
            ),
            ("SELECT sum(a[i]) FROM s, generate_subscripts(a, 1) i", "5000050000"),
            ("SELECT sum((CASE WHEN g % 2 = 0 THEN a END)[g]) FROM pairs", "2251500"),
            (
                "SELECT sum((CASE WHEN g % 2 = 0 THEN (SELECT a FROM s) END)[g]) FROM generate_series(1, 3000) g",
                "2251500",
            ),
            ("SELECT sum(a[g]) FROM generate_series(1, 3000) g LEFT JOIN s ON g % 2 = 0", "2251500"),
        ],
    );
}

#[test]
fn many_connections_scan_at_once() {
    let server = Seine::start_with(SMALL);
    server.connect().run("CREATE TABLE t AS SELECT md5(i::text) AS s FROM generate_series(1, 40000) i");
    let mut clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    let before = peak_megabytes(&server);
    std::thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| assert_eq!(client.one("SELECT length(max(s || s || s)) FROM t"), "96"));
        }
    });
    let grown = peak_megabytes(&server) - before;
    assert!(grown < 200, "the server grew by {grown} MB");
}

#[test]
fn large_values_are_made_a_few_at_a_time() {
    let late = "repeat('x', CASE WHEN i > 100 THEN 200000 ELSE 0 END)";
    check(
        "CREATE TABLE n AS SELECT generate_series(1, 2100) AS i",
        &[
            (&format!("SELECT length(max({late})) FROM n"), "200000"),
            (
                &format!("SELECT sum(octet_length(v)) FROM (SELECT {late} AS v FROM n OFFSET 1) made"),
                "400000000",
            ),
            (&format!("SELECT sum(octet_length(v)) FROM n, unnest(ARRAY[{late}]) v"), "400000000"),
            (&format!("SELECT count(*) FROM n WHERE (SELECT {late} OFFSET i - i) <> ''"), "2000"),
            (
                &format!("SELECT sum(octet_length(v)) FROM n, LATERAL (SELECT {late} AS v OFFSET i - i) l"),
                "400000000",
            ),
        ],
    );
}

#[test]
fn large_stored_values_are_joined_and_windowed() {
    let setup = "CREATE TABLE p AS SELECT i, i::float8 AS x, 0::float8 AS y, repeat(md5(i::text), 16384) AS v
                 FROM generate_series(1, 600) i;
                 CREATE INDEX ON p USING gist (x, y);
                 CREATE TABLE n AS SELECT i, i::float8 AS x, 0::float8 AS y FROM generate_series(1, 700) i";
    check(
        setup,
        &[
            ("SELECT sum(octet_length(v)) >> 20 FROM p JOIN n USING (i)", "300"),
            (
                "SELECT count(*), count(*) FILTER (WHERE left(v, 32) = md5(i::text)) FROM n
                 LEFT JOIN LATERAL (SELECT v FROM p WHERE sqrt((p.x - n.x) ^ 2 + (p.y - n.y) ^ 2) < 0.5
                 ORDER BY (p.x - n.x) ^ 2 + (p.y - n.y) ^ 2 LIMIT 1) nearest ON true",
                "700 | 600",
            ),
            (
                "SELECT sum(octet_length(before)) >> 20
                 FROM (SELECT lag(v) OVER (PARTITION BY (i - 1) / 4 ORDER BY i) AS before FROM p) lagged",
                "225",
            ),
        ],
    );
}

#[test]
fn large_values_are_exported_as_parquet() {
    let server = Seine::start_with(SMALL);
    let mut client = server.connect();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("large.parquet");
    client.run(
        "CREATE TABLE digits AS SELECT string_agg(md5(i::text), '') AS v FROM generate_series(1, 32768) i",
    );
    let query = "SELECT (SELECT i || v FROM digits) AS v FROM generate_series(1, 200) i";
    // This one takes as much memory to make its rows, but hardly any to write them.
    client.run(&format!("SELECT sum(octet_length(v)) FROM ({query} OFFSET 1) made"));
    let before = peak_megabytes(&server);
    client.run(&format!("COPY ({query}) TO '{}' (FORMAT parquet)", path.display()));
    let grown = peak_megabytes(&server) - before;
    assert!(grown < 100, "the server grew by {grown} MB");
    assert!(path.metadata().unwrap().len() > 90 << 20);
}
