//! How flows run, fail and are controlled.

use super::{Inbox, LOAD};
use crate::harness::{Client, PASSWORD};

const STATE: &str = "SELECT state FROM sys.flows";

#[test]
fn a_flow_is_held_released_and_triggered() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run(&format!(
        "CREATE FLOW f ON orders_in WHEN unprocessed_count > 0 AS $$ {LOAD} $$; ALTER FLOW f HOLD"
    ));
    inbox.drop_orders("a.csv", [1]);
    inbox.restart();
    assert_eq!(inbox.sql.one(STATE), "held");
    inbox.sql.run("BEGIN; TRIGGER FLOW f; ROLLBACK");
    inbox.sql.run("TRIGGER FLOW f");
    inbox.expect("SELECT cause, state FROM sys.flow_runs", &["trigger | succeeded"]);

    inbox.drop_orders("b.csv", [2]);
    inbox.sql.run("CREATE FLOW witness ON orders_in WHEN unprocessed_count > 0 AS 'SELECT 1'");
    inbox.expect("SELECT count(*) > 1 FROM sys.flow_runs WHERE flow_name = 'witness'", &["t"]);
    assert_eq!(inbox.ids(), "{1}");
    inbox.sql.run("DROP FLOW witness; ALTER FLOW f RELEASE");
    inbox.expect(
        "SELECT cause, state FROM sys.flow_runs ORDER BY run_id",
        &["trigger | succeeded", "rule | succeeded"],
    );
    assert_eq!(inbox.ids(), "{1,2}");
}

#[test]
fn a_flow_never_runs_twice_at_once() {
    let mut inbox = Inbox::new("0s");
    let mut keeper = inbox.closed_gate();
    inbox.sql.run("CREATE FLOW f WHEN NOT EXISTS (TABLE gate) AS 'INSERT INTO gate VALUES (1)'");
    inbox.expect(STATE, &["running"]);
    inbox.sql.run("TRIGGER FLOW f");
    inbox.sql.run("TRIGGER FLOW f");
    // Another flow is not held up.
    inbox.sql.run("CREATE FLOW other AS 'SELECT 1'; TRIGGER FLOW other");
    inbox.expect_runs("other", &["succeeded"]);
    inbox.expect("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'flow f'", &["1"]);
    keeper.run("COMMIT");
    inbox.expect_runs("f", &["succeeded", "succeeded"]);
    assert_eq!(inbox.runs_after_a_test("f"), "2");
}

#[test]
fn a_failing_flow_rolls_back_and_backs_off() {
    let mut inbox = Inbox::new("0s");
    inbox.drop_orders("a.csv", [1]);
    inbox
        .sql
        .run(&format!("CREATE FLOW f ON orders_in WHEN unprocessed_count > 0 AS $$ {LOAD}; TABLE later $$"));
    let waits = "SELECT state, failures, retry_at - now(), last_triggered FROM sys.flows";
    for (failures, seconds) in [(1, 1), (2, 2), (3, 4)] {
        inbox.expect(waits, &[&format!("backing_off | {failures} | 00:00:0{seconds} | NULL")]);
        inbox.advance(if failures < 3 { seconds } else { 1 });
    }
    inbox.restart();
    assert_eq!(inbox.sql.one(waits), "backing_off | 3 | 00:00:03 | NULL");
    assert_eq!(
        inbox.sql.one("SELECT DISTINCT error FROM sys.flow_runs"),
        "relation \"later\" does not exist"
    );
    assert_eq!(
        inbox.sql.one("SELECT state, (SELECT count(*) FROM orders) FROM sys.files"),
        "unprocessed | 0"
    );
    inbox.sql.run("CREATE TABLE later ()");
    inbox.advance(3);
    inbox.expect_runs("f", &["failed", "failed", "failed", "succeeded"]);
    assert_eq!(inbox.sql.one(waits), "waiting | 0 | NULL | 2030-01-01 00:00:07+00");

    inbox.sql.run("CREATE OR REPLACE FLOW f WHEN 1 / (SELECT count(*) FROM later) = 1 AS 'SELECT 1'");
    inbox.expect(
        "SELECT state, split_part(error, E'\\n', 1) FROM sys.flows",
        &["backing_off | division by zero"],
    );
}

#[test]
fn a_run_that_is_cut_short_leaves_nothing_and_runs_again() {
    let mut inbox = Inbox::new("0s");
    let _keeper = inbox.closed_gate();
    inbox.drop_orders("a.csv", [1]);
    inbox.sql.run(&format!(
        "CREATE FLOW f ON orders_in WHEN unprocessed_count > 0 AS $$ {LOAD}; INSERT INTO gate VALUES (1) $$"
    ));
    inbox.expect_files(&["a.csv | in_process"]);
    inbox.restart();
    inbox.expect_runs("f", &["interrupted", "succeeded"]);

    let _keeper = inbox.closed_gate();
    inbox.drop_orders("b.csv", [2]);
    inbox.expect_files(&["a.csv | processed", "b.csv | in_process"]);
    inbox.sql.run("ALTER FLOW f HOLD");
    assert!(inbox.server.stop().success());
    inbox.restart();
    inbox.expect_runs("f", &["interrupted", "succeeded", "interrupted"]);

    let _keeper = inbox.closed_gate();
    inbox.sql.run("ALTER FLOW f RELEASE");
    inbox.expect_files(&["a.csv | processed", "b.csv | in_process"]);
    inbox.sql.run("DROP FLOW f");
    inbox.expect_files(&["a.csv | processed", "b.csv | unprocessed"]);
    inbox.restart();
    assert_eq!(inbox.ids(), "{1}");
}

#[test]
fn a_flow_acts_as_its_owner() {
    let mut inbox = Inbox::new("0s");
    inbox
        .sql
        .run("CREATE USER ann PASSWORD 'pw'; CREATE USER bob PASSWORD 'pw'; CREATE SCHEMA AUTHORIZATION ann");
    let [mut ann, mut bob] =
        ["ann", "bob"].map(|user| Client::connect(inbox.server.address(), user, "pw", "seine").unwrap());
    let create = format!("CREATE SOURCE own FROM '{}' WITH (settle = 0)", inbox.path("*.csv"));
    inbox.drop_orders("a.csv", [1]);
    inbox.expect_files(&["a.csv | unprocessed"]);
    ann.run("CREATE TABLE orders (id int, amount int, who text DEFAULT current_user)");
    let load = LOAD.replace("orders FROM", "orders (id, amount) FROM");
    let flow = format!("CREATE FLOW f ON orders_in WHEN unprocessed_count > 0 AS $$ {load} $$");
    for refused in [&create, &load, &flow, "ALTER SOURCE orders_in RETRY", "DROP SOURCE orders_in"] {
        assert_eq!(ann.fail(refused).state, "42501", "{refused}");
    }
    assert_eq!(ann.one("SELECT count(*) FROM sys.files"), "0");

    inbox.sql.run("GRANT USAGE ON SOURCE orders_in TO ann");
    ann.run(&flow);
    inbox.expect("SELECT id, who FROM ann.orders", &["1 | ann"]);
    ann.run("CREATE FLOW pry AS 'RESET SESSION AUTHORIZATION; DELETE FROM public.orders'; TRIGGER FLOW pry");
    inbox.expect(
        "SELECT error FROM sys.flows WHERE flow_name = 'pry'",
        &["permission denied for cluster orders"],
    );
    inbox.sql.run("GRANT USAGE ON SCHEMA ann TO bob");
    assert_eq!(bob.fail("TRIGGER FLOW ann.pry").state, "42501");
    assert_eq!(
        bob.one("SELECT failures, statements, error FROM sys.flows WHERE flow_name = 'pry'"),
        "1 | NULL | NULL"
    );
    assert_eq!(ann.fail("ALTER FLOW pry OWNER TO seine").state, "42501");
    assert_eq!(inbox.sql.fail("DROP ROLE ann").state, "2BP01");

    // A source reads files only while its owner may.
    inbox.sql.run("GRANT pg_read_server_files TO ann");
    ann.run(&create);
    inbox.sql.run("REVOKE pg_read_server_files FROM ann");
    assert_eq!(ann.fail(&load.replace("orders_in", "own")).state, "42501");
}

#[test]
fn a_flow_can_vacuum_and_trigger_another() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run(
        "CREATE FLOW second AS 'VACUUM orders'; CREATE FLOW first AS 'TRIGGER FLOW second; DROP FLOW first'",
    );
    inbox.sql.run("TRIGGER FLOW first");
    inbox.expect("SELECT flow_name, state FROM sys.flow_runs", &["second | succeeded"]);
}

#[test]
fn a_flow_works_in_its_own_database_and_goes_with_it() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run("CREATE DATABASE other");
    let mut other = Client::connect(inbox.server.address(), "seine", PASSWORD, "other").unwrap();
    inbox.drop_orders("a.csv", [1]);
    other.run(&format!(
        "CREATE TABLE orders (id int, amount int);
        CREATE SOURCE orders_in FROM '{}' WITH (settle = 0);
        CREATE FLOW f ON orders_in WHEN unprocessed_count > 0 AS $$ {LOAD} $$",
        inbox.path("*.csv")
    ));
    let own = std::mem::replace(&mut inbox.sql, other);
    inbox.expect("SELECT id FROM orders", &["1"]);
    inbox.sql = own;
    inbox.expect_files(&["a.csv | unprocessed"]);
    assert_eq!(inbox.sql.one("SELECT count(*) FROM sys.flows"), "0");
    inbox.sql.run("DROP DATABASE other WITH (FORCE)");
    inbox.restart();
    assert_eq!(inbox.ids(), "NULL");
}

const ENDLESS: &str =
    "WHEN (WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n) > 0";
const TESTING: &str = "FROM pg_stat_activity WHERE query LIKE 'WHEN (WITH%' AND state = 'active'";

#[test]
fn an_endless_rule_is_shown_and_can_be_ended() {
    let mut inbox = Inbox::new("0s");
    let create = format!("CREATE OR REPLACE FLOW f {ENDLESS} AS 'SELECT 1'");
    let shown = format!("SELECT application_name {TESTING}");
    for (start, end) in [
        (create.as_str(), "ALTER FLOW f HOLD"),
        ("ALTER FLOW f RELEASE", "CREATE OR REPLACE FLOW f WHEN false AS 'SELECT 1'"),
        (&create, "DROP FLOW f"),
    ] {
        inbox.sql.run(start);
        inbox.expect(&shown, &["flow f"]);
        inbox.sql.run(end);
        inbox.expect(&shown, &[]);
        inbox.expect_runs("f", &[]);
    }

    inbox.sql.run(&create);
    inbox.expect(&shown, &["flow f"]);
    inbox.sql.run("TRIGGER FLOW f");
    inbox.expect_runs("f", &["succeeded"]);
    inbox.expect(&shown, &["flow f"]);
    assert!(inbox.server.stop().success());
    assert!(!inbox.server.log_tail().contains("did not end in time"));
    inbox.restart();
    inbox.expect(&format!("SELECT pg_cancel_backend(pid) {TESTING}"), &["t"]);
    inbox.expect_runs("f", &["succeeded", "failed"]);
    assert_eq!(inbox.sql.one(STATE), "backing_off");
}

#[test]
fn endless_rules_starve_no_flow_and_take_no_connection() {
    let settings = [("memory_limit", "128MB"), ("threads", "2"), ("max_connections", "2")];
    let mut inbox = Inbox::with_settings("0s", &settings);
    // Each keeps a hash table, which makes it a heavy statement, while it probes for ever.
    let heavy = "WHEN (SELECT count(*) FROM generate_series(1, 1000000000000) a
        LEFT JOIN (SELECT b, repeat('x', 1000) || b AS wide FROM generate_series(1, 8000::int8) b) s
        ON a = b WHERE wide IS DISTINCT FROM a::text) < 0";
    for name in ["a", "b"] {
        inbox.sql.run(&format!("CREATE FLOW {name} {heavy} AS 'SELECT 1'"));
    }
    inbox.expect("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'WHEN%'", &["2"]);
    let mut second = inbox.server.connect();
    second.run(
        "CREATE FLOW sort AS $$ SELECT repeat('y', 1000) || i FROM generate_series(1, 20000) i ORDER BY 1 $$;
        TRIGGER FLOW sort",
    );
    inbox.expect_runs("sort", &["succeeded"]);
}
