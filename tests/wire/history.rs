//! The history of statements, the samples of resources, and the log.

use std::thread;

use serde_json::Value;

use crate::concurrency::wait_for;
use crate::harness::{Client, Seine};

#[test]
fn statements_are_kept_with_their_operators_and_errors() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t AS SELECT generate_series(1, 1000) AS a");
    client.run("SELECT a % 3, count(*) FROM t WHERE a > 100 GROUP BY 1");
    client.fail("SELECT 1 / (a - 5) FROM t");
    client.fail("SELEC");
    client.run("SET seine.history = off");
    client.run("SELECT 'unseen'");
    assert_eq!(
        client.run(
            "SELECT concat_ws(' ', query_id, left(query, 6), state, row_count, sqlstate) FROM sys.queries"
        ),
        [
            "1 CREATE finished 1000",
            "2 SELECT finished 3",
            "3 SELECT failed 0 22012",
            "4 SELEC failed 0 42601",
            "5 SET se finished 0"
        ]
    );
    let operators =
        "SELECT concat_ws(' ', parent_id, operator, row_count) FROM sys.query_operators WHERE query_id = 2";
    assert_eq!(client.run(operators), ["HashAggregate 3", "1 Scan on t 900"]);
    assert_eq!(
        client.one("SELECT elapsed_ms > 0 AND peak_bytes > 0 FROM sys.queries WHERE query_id = 2"),
        "t"
    );
}

#[test]
fn the_history_is_bounded_and_a_flood_leaves_the_failures() {
    let server = Seine::start_with(&[("history_size", "10")]);
    let mut client = server.connect();
    client.fail("SELECT 1 / 0");
    let slow_ones = (0..100).filter(|_| {
        let start = std::time::Instant::now();
        client.run("SELECT 1");
        start.elapsed().as_millis() >= 100
    });
    let slow_ones = slow_ones.count();
    let ids = client.run("SELECT query_id FROM sys.queries WHERE state <> 'running'");
    assert!((11..=11 + slow_ones.min(9)).contains(&ids.len()), "{ids:?}");
    assert!(ids[0] == "1" || slow_ones >= 10, "{ids:?}");
    assert_eq!(ids.last().unwrap(), "101");
}

#[test]
fn a_running_statement_shows_its_progress_and_what_it_waits_for() {
    let server = Seine::start();
    let (mut holder, mut waiter, mut watcher) = (server.connect(), server.connect(), server.connect());
    holder.run("CREATE TABLE t WITH (block_rows = 1024) AS SELECT generate_series(1, 150000) AS a");
    holder.run("BEGIN; DECLARE c NO SCROLL CURSOR FOR SELECT a FROM t; FETCH 10 FROM c");
    let cursor = "SELECT state, progress > 0 AND progress < 1 FROM sys.queries WHERE query LIKE 'DECLARE%'";
    assert_eq!(watcher.query(cursor).unwrap().rows, [[Some("suspended".into()), Some("t".into())]]);

    holder.run("DELETE FROM t WHERE a = 1");
    let cancel = waiter.canceller();
    let waiting = thread::spawn(move || waiter.fail("DELETE FROM t WHERE a = 2").state);
    let blocked = "SELECT count(*) FROM sys.queries q JOIN pg_stat_activity a USING (query_id)
        WHERE q.state = 'running' AND waiting_for LIKE 'Lock%' AND wait_event_type = 'Lock' AND pid = session_id";
    wait_for(&mut watcher, blocked, "1");
    wait_for(&mut watcher, "SELECT count(waited_seconds) FROM sys.queries", "1");
    cancel();
    assert_eq!(waiting.join().unwrap(), "57014");
    let ended = "SELECT state || ' ' || waited_for FROM sys.queries WHERE query LIKE 'DELETE%2'";
    wait_for(&mut watcher, ended, "cancelled Lock: relation");
}

#[test]
fn a_role_sees_only_its_own_statements_and_nobody_sees_a_password() {
    let server = Seine::start_with(&[("slow_query", "0")]);
    let mut admin = server.connect();
    admin.run("CREATE ROLE ann LOGIN PASSWORD 'hunter2'");
    admin.fail("ALTER ROLE ann PASWORD 'hunter2'");
    admin.run("SELECT generate_series(1, 5)");
    assert_eq!(admin.one("SELECT count(*) FROM sys.queries WHERE concat(query, error) ~ 'hunte[r]2'"), "0");
    assert!(server.log_tail().contains("CREATE ROLE") && !server.log_tail().contains("hunter2"));

    let mut ann = Client::connect(server.address(), "ann", "hunter2", "seine").unwrap();
    let users = "SELECT DISTINCT user_name FROM sys.queries ORDER BY 1";
    assert_eq!(ann.run(users), ["ann"]);
    assert_eq!(ann.one("SELECT count(*) FROM sys.query_operators WHERE query_id <= 4"), "0");
    assert_eq!(
        ann.one("SELECT query FROM pg_stat_activity WHERE usename = 'seine'"),
        "<insufficient privilege>"
    );
    admin.run("GRANT pg_read_all_stats TO ann");
    assert_eq!(ann.run(users), ["ann", "seine"]);
}

#[test]
fn resources_are_sampled() {
    let server = Seine::start();
    let mut client = server.connect();
    let sampled = "SELECT count(*) > 0 FROM sys.resources WHERE cpu_percent > 0 AND resident_bytes > 0
        AND disk_free_bytes > 0 AND network_received_bytes > 0 AND sessions = 1 AND ended_queries > 0";
    wait_for(&mut client, sampled, "t");
}

#[test]
fn the_json_log_has_ids_slow_queries_and_index_figures() {
    let settings = [("log_format", "json"), ("log", "warn,seine::scan=trace"), ("slow_query", "200ms")];
    let server = Seine::start_with(&settings);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t WITH (index_on = 'a', block_rows = 1024) AS SELECT generate_series(1, 9000) AS a",
    );
    client.run("SELECT a FROM t WHERE a = 7");
    let slow = "SELECT pg_sleep(0.2), 'one\nline \"quoted\"'";
    client.run(slow);
    let session: u64 = client.one("SELECT pg_backend_pid()").parse().unwrap();

    let lines: Vec<Value> =
        server.log_tail().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = |message: &str, query_id: u64| {
        let found = lines.iter().find(|line| line["message"] == message && line["query_id"] == query_id);
        found.filter(|line| line["session"] == session).unwrap_or_else(|| panic!("no {message} in {lines:?}"))
    };
    assert_eq!(line("slow query", 3)["query"], slow);
    assert!(line("slow query", 3)["elapsed_ms"].as_f64().unwrap() >= 200.0);
    let span = &line("slow query", 3)["spans"][0];
    assert!(span["id"] == session && span["user"] == "seine" && span["database"] == "seine", "{span}");
    let scan = line("scan", 2);
    assert!(scan["indexes"] == "a" && scan["blocks_total"] == 9 && scan["blocks_selected"] == 1, "{scan}");
}

#[test]
fn a_statement_takes_one_line_of_the_text_log() {
    let server = Seine::start_with(&[("log", "warn,seine::query=debug"), ("slow_query", "off")]);
    server.connect().run("SELECT 'a\nERROR forged'");
    let log = server.log_tail();
    assert!(
        log.lines().count() == 1 && log.contains("DEBUG") && log.contains("session=1 query_id=1"),
        "{log}"
    );
}
