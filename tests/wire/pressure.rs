//! Heavy queries queue, nothing that stalls holds others up, and any work can be stopped.
//!
//! The bounds on time here only tell stopping from hanging. `tests/bench/run load` measures.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::harness::{Client, Failure, Seine, eventually};
use crate::spilling::spill_files;

/// Far less than any of the endless statements would take.
const STOP_LIMIT: Duration = Duration::from_secs(20);
const ENDLESS: &str = "generate_series(1, 1000000000000)";
/// Holds more than a small statement may.
const HEAVY: &str =
    "SELECT count(*) FROM generate_series(1, 100000) a JOIN generate_series(1, 100000) b ON a = b";

/// A statement on a thread of its own.
struct Running {
    pid: String,
    cancel: Box<dyn Fn() + Send>,
    outcome: JoinHandle<Result<Vec<String>, Failure>>,
}

impl Running {
    fn start(server: &Seine, sql: &str) -> Self {
        let (mut client, sql) = (server.connect(), sql.to_owned());
        let (pid, cancel) = (client.one("SELECT pg_backend_pid()"), Box::new(client.canceller()));
        Self { pid, cancel, outcome: thread::spawn(move || client.query(&sql).map(|reply| reply.lines())) }
    }

    fn await_queued(&self, watcher: &mut Client) {
        await_session(watcher, &self.pid, "wait_event = 'HeavyQueue' AND state = 'active'");
    }

    fn state(self) -> String {
        self.outcome.join().unwrap().expect_err("the statement should have failed").state
    }
}

fn await_session(watcher: &mut Client, pid: &str, test: &str) {
    let sql = format!("SELECT count(*) FROM pg_stat_activity WHERE pid = {pid} AND {test}");
    eventually(&sql, || watcher.one(&sql) == "1");
}

/// Sends a query and reads only up to its first row.
fn stall(server: &Seine, sql: &str) -> Client {
    let mut client = server.connect();
    client.queue(b'Q', format!("{sql}\0").as_bytes());
    while client.exchange().unwrap().0 != b'D' {}
    client
}

#[test]
fn heavy_queries_queue_and_small_ones_pass() {
    let server = Seine::start_with(&[("memory_limit", "64MB")]);
    let mut watcher = server.connect();
    watcher.run("CREATE SEQUENCE begun");
    // Each builds its table, says so, and then never ends. This limit has turns for two.
    let endless = format!(
        "SELECT count(*) FROM generate_series(1, 100000) a
         RIGHT JOIN (SELECT CASE b WHEN 1 THEN nextval('begun') END FROM {ENDLESS} b) t (b) ON a = b"
    );
    let [first, second] = [(); 2].map(|()| Running::start(&server, &endless));
    eventually("both have begun", || watcher.one("SELECT last_value FROM begun") == "2");

    let [cancelled, next] = [(); 2].map(|()| Running::start(&server, HEAVY));
    [&cancelled, &next].iter().for_each(|waiting| waiting.await_queued(&mut watcher));
    let load = "CREATE TABLE u AS SELECT repeat('x', 1000) || i FROM generate_series(1, 10000) i";
    let load = Running::start(&server, load);
    load.await_queued(&mut watcher);
    let small = "SELECT max(a) FROM (SELECT a FROM generate_series(1, 5000) a JOIN generate_series(1, 5000) b
        ON a = b GROUP BY a ORDER BY a DESC LIMIT 4000) t";
    assert_eq!(watcher.one(small), "5000");
    assert_eq!(watcher.fail(&format!("SET statement_timeout = 300; {HEAVY}")).state, "57014");
    (cancelled.cancel)();
    assert_eq!(cancelled.state(), "57014");

    next.await_queued(&mut watcher);
    (first.cancel)();
    assert_eq!(next.outcome.join().unwrap().unwrap(), ["100000"]);
    load.outcome.join().unwrap().unwrap();
    (second.cancel)();
    assert_eq!([first.state(), second.state()], ["57014"; 2]);
}

#[test]
fn stalled_clients_idle_cursors_and_sleepers_give_up_their_turns_and_their_memory() {
    let server = Seine::start_with(&[("memory_limit", "64MB")]);
    let sorted = "SELECT i, repeat('x', 200) || i FROM generate_series(1, 70000) i ORDER BY -i";
    let mut cursor = server.connect();
    assert!(
        cursor.one(&format!("BEGIN; DECLARE c NO SCROLL CURSOR FOR {sorted}; FETCH c")).starts_with("70000 ")
    );
    let mut stalled = [(); 2].map(|()| stall(&server, sorted));
    let sleep = "SELECT pg_sleep(1000 + max(a) * 0) FROM generate_series(1, 100000) a JOIN generate_series(1, 100000) b ON a = b";
    let sleepers = [(); 2].map(|()| Running::start(&server, sleep));

    // This cannot spill, and needs most of the limit.
    let greedy = "SELECT length(string_agg(repeat('x', 100 + i % 1), '')) FROM generate_series(1, 130000) i";
    assert_eq!(server.connect().one(greedy), "13000000");
    assert_eq!(cursor.one(HEAVY), "100000");
    assert!(!spill_files(&server.data_folder().join("scratch")).is_empty());

    let rest = cursor.run("FETCH ALL FROM c");
    assert!(rest.iter().zip((1..70_000).rev()).all(|(row, i)| row.starts_with(&format!("{i} "))));
    assert_eq!(rest.len(), 69_999);
    for client in &mut stalled {
        assert_eq!(
            std::iter::from_fn(|| (client.exchange().unwrap().0 == b'D').then_some(())).count(),
            69_999
        );
    }
    for sleeper in sleepers {
        (sleeper.cancel)();
        assert_eq!(sleeper.state(), "57014");
    }
}

#[test]
fn many_heavy_queries_at_once_all_finish() {
    let server = Seine::start_with(&[("memory_limit", "16MB"), ("threads", "2")]);
    server.connect().run("CREATE TABLE t AS SELECT i, i % 60000 AS k FROM generate_series(1, 205000) i");
    let queries = [
        ("SELECT count(*) FROM (SELECT k FROM t GROUP BY k HAVING count(*) = 4) g", "25000"),
        ("SELECT count(*) FROM t a JOIN t b ON a.i = b.i + 5000", "200000"),
        ("SELECT i FROM t ORDER BY k, i OFFSET 204999", "179999"),
        ("SELECT cardinality(array_agg(i)) FROM t WHERE i <= 60000", "60000"),
    ];
    let running: Vec<_> =
        queries.iter().cycle().take(8).map(|(sql, answer)| (Running::start(&server, sql), answer)).collect();
    for (query, answer) in running {
        assert_eq!(query.outcome.join().unwrap().unwrap(), [*answer]);
    }
}

/// Statements that would each run for hours, in a different part of the server.
fn endless_statements() -> Vec<String> {
    let some = "generate_series(1, 50000)";
    vec![
        format!("SELECT count(*) FROM {ENDLESS}"),
        format!("SELECT i FROM {ENDLESS} i ORDER BY -i OFFSET 1"),
        format!("SELECT count(*) FROM {ENDLESS} i GROUP BY i OFFSET 1"),
        format!("SELECT count(*) FROM {ENDLESS} a JOIN {ENDLESS} b ON a = b"),
        format!("SELECT count(*) FROM {some} a, {some} b, {some} c"),
        "SELECT count(*) FROM t a, t b, t c WHERE a.i + b.i < c.i".into(),
        "SELECT count(*) FROM t a WHERE EXISTS (SELECT FROM t b WHERE a.i / 999999 = b.i / 999999 AND a.i # b.i < 0)".into(),
        "SELECT sum((SELECT count(*) FROM t b, t c WHERE b.i + c.i < a.i)) FROM t a".into(),
        "WITH RECURSIVE r (n) AS (SELECT 1::int8 UNION ALL SELECT n + 1 FROM r) SELECT max(n) FROM r".into(),
        "SELECT max(md5(repeat('x', 100000 + i))) FROM t, generate_series(1, 100)".into(),
        "SELECT count(*) FROM t WHERE repeat('ab', 20000) || i ~ '(a|b)*a(a|b){20}c'".into(),
        "SELECT count(*) FROM t a JOIN t b ON (a.i - b.i) ^ 2 + (a.i - b.i) ^ 2 < 1e12".into(),
        format!("CREATE TABLE u WITH (index_on = 'i') AS SELECT i FROM {ENDLESS} i"),
        format!("COPY (SELECT i FROM {ENDLESS} i) TO '/dev/null'"),
        "SELECT pg_sleep(100000)".into(),
        // One call of one function.
        "SELECT length(regexp_replace(repeat('a', 2000000), 'a*b|a', 'x', 'g'))".into(),
        "SELECT count(*) FROM regexp_matches(repeat('a', 200000), '(a+)+b|(a)', 'g')".into(),
        "SELECT repeat('a', 2000000) LIKE '%' || repeat('a_', 100000) || 'b%'".into(),
        "SELECT jsonb_agg(i) @> jsonb_agg(100001 - i) FROM generate_series(1, 100000) i".into(),
    ]
}

#[test]
fn every_way_of_stopping_stops_any_work() {
    let server = Seine::start_with(&[("memory_limit", "32MB"), ("threads", "2")]);
    let mut watcher = server.connect();
    watcher.run("CREATE TABLE t AS SELECT i FROM generate_series(1, 205000) i");
    for (number, sql) in endless_statements().iter().enumerate() {
        let mut client = server.connect();
        let (pid, cancel) = (client.one("SELECT pg_backend_pid()"), client.canceller());
        let way = number % 4;
        if way == 0 {
            client.run("SET statement_timeout = 400");
        }
        client.queue(b'Q', format!("{sql}\0").as_bytes());
        client.send().unwrap();
        if way > 0 {
            await_session(&mut watcher, &pid, "state = 'active'");
            thread::sleep(Duration::from_millis(400));
        }
        let began = Instant::now();
        match way {
            1 => cancel(),
            2 => assert_eq!(watcher.one(&format!("SELECT pg_cancel_backend({pid})")), "t"),
            _ => {}
        }
        if way < 3 {
            let error =
                std::iter::repeat_with(|| client.exchange().unwrap()).find(|(kind, _)| b"EZ".contains(kind));
            assert_eq!(Failure::parse(error.unwrap().1).state, "57014", "{sql}");
        }
        drop(client);
        eventually(sql, || {
            watcher.one(&format!("SELECT count(*) FROM pg_stat_activity WHERE pid = {pid}")) == "0"
        });
        // The work itself has ended, not only the wait for it.
        eventually(sql, || server.is_idle());
        assert!(began.elapsed() < STOP_LIMIT, "{sql}");
    }
    assert!(spill_files(&server.data_folder().join("scratch")).is_empty());
}

/// These calls can't be interrupted, so the statement leaves each to finish by itself.
#[test]
fn a_timeout_does_not_wait_for_a_long_call() {
    let zigzag = |x: &str, y: &str| {
        format!("(SELECT ST_MakeLine(ST_MakePoint({x}, {y}) ORDER BY i) FROM generate_series(1, 60000) i)")
    };
    let upright = zigzag("i / 1000.0", "i % 2 * 60");
    let level = zigzag("i % 2 * 60", "i / 1000.0");
    let distant = zigzag("100 + i % 2 * 60", "i / 1000.0");
    let calls = [
        "ST_Buffer(c, 0.01)",
        "ST_Union(a, b)",
        "ST_Union(ST_Collect(a, b))",
        "ST_Relate(a, b)",
        "ST_HausdorffDistance(a, c)",
        "ST_Distance(a::geography, c::geography)",
        "regexp_match(repeat('a', 200000), '(?:(?=(?:a|b)*$)a)*(a)')",
    ];
    for call in calls {
        // A server of its own, so that the call ends with it.
        let server = Seine::start();
        let mut client = server.connect();
        client.run(&format!(
            "CREATE EXTENSION postgis; CREATE TABLE t AS SELECT {upright} a, {level} b, {distant} c"
        ));
        let began = Instant::now();
        assert_eq!(
            client.fail(&format!("SET statement_timeout = 300; SELECT {call} FROM t")).state,
            "57014",
            "{call}"
        );
        client.run("DROP TABLE t");
        assert!(began.elapsed() < STOP_LIMIT, "{call}");
    }
}

#[test]
fn two_long_arguments_do_not_multiply_the_work() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run("SET statement_timeout = '60s'");
    let long = "repeat('é', 1000000)";
    let set = "repeat('ü', 1000000) || 'é'";
    let numbers = "(SELECT array_agg(i) FROM generate_series(1, 300000) i)";
    let answers = [
        (format!("length(translate({long}, {set}, ''))"), "0"),
        (format!("length(btrim({long}, {set}))"), "0"),
        (format!("{numbers} @> {numbers}"), "t"),
        (format!("to_jsonb({numbers}::text[]) - {numbers}::text[]"), "[]"),
        ("length(to_char(1, repeat('9', 300000)))".into(), "300001"),
    ];
    for (expression, answer) in answers {
        assert_eq!(client.one(&format!("SELECT {expression}")), answer, "{expression}");
    }
}
