//! A connection's life: logging in, limits, cancelling, and the ways it ends.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use crate::harness::{Client, Failure, PASSWORD, Seine};

const FOREVER: &str = "SELECT pg_sleep(100000)";
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLLS: usize = 3000;

/// Waits until this many other sessions pass a test.
fn await_sessions(watcher: &mut Client, test: &str, count: usize) {
    let sql = format!("SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {test}");
    for _ in 0..MAX_POLLS {
        if watcher.one(&sql) == count.to_string() {
            return;
        }
        thread::sleep(POLL_INTERVAL);
    }
    panic!("there were never {count} sessions with {test}");
}

fn refusal(server: &Seine, user: &str, password: &str, database: &str) -> Failure {
    Client::connect(server.address(), user, password, database).err().expect("the login should fail")
}

/// All that the server says to these first bytes before it hangs up.
fn answer(server: &Seine, bytes: &[u8]) -> String {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.write_all(bytes).unwrap();
    let mut reply = Vec::new();
    _ = stream.read_to_end(&mut reply);
    String::from_utf8_lossy(&reply).into_owned()
}

#[test]
fn logins_are_checked() {
    let server = Seine::start();
    assert_eq!(refusal(&server, "seine", "wrong", "seine").state, "28P01");
    assert_eq!(refusal(&server, "nobody", PASSWORD, "seine").state, "28P01");
    assert_eq!(refusal(&server, "seine", PASSWORD, "nowhere").state, "3D000");

    server.connect().run(
        "CREATE USER ann PASSWORD 'a'; CREATE ROLE barred PASSWORD 'b'; CREATE USER bare;
         CREATE USER lapsed PASSWORD 'c' VALID UNTIL '2001-01-01'; ALTER ROLE ann SET TimeZone = 'Asia/Tokyo';
         ALTER ROLE ann SET search_path = elsewhere",
    );
    assert_eq!(refusal(&server, "barred", "b", "seine").state, "28000");
    assert_eq!(refusal(&server, "bare", "", "seine").state, "28P01");
    assert_eq!(refusal(&server, "lapsed", "c", "seine").state, "28P01");
    let mut ann = Client::connect(server.address(), "ann", "a", "seine").unwrap();
    // The client's own time zone beats the role's.
    let sql = "SELECT current_user, current_setting('search_path'), current_setting('TimeZone')";
    assert_eq!(ann.one(sql), "ann | elsewhere | UTC");
    assert_eq!(ann.fail("SET ROLE seine").state, "42501");
    assert_eq!(ann.fail("SET SESSION AUTHORIZATION seine").state, "42501");
    assert_eq!(ann.fail("COPY (SELECT 1) TO '/nonexistent/file'").state, "42501");
}

#[test]
fn nothing_but_a_login_is_read_before_login() {
    let server = Seine::start();
    let startup = b"\0\0\0\x14\0\x03\0\0user\0seine\0\0";
    let reply = answer(&server, &[startup, &b"Q\0\0\0\x1fCREATE TABLE early (a int)\0"[..]].concat());
    assert!(reply.contains("08P01"), "{reply}");
    assert_eq!(server.connect().fail("TABLE early").state, "42P01");
    assert!(answer(&server, &20_000_u32.to_be_bytes()).contains("invalid message length"));
    assert!(answer(&server, b"\0\0\0\x08\0\x02\0\0").contains("unsupported frontend protocol 2.0"));
}

#[test]
fn connections_are_limited() {
    let server = Seine::start_with(&[("max_connections", "2")]);
    let (mut first, second) = (server.connect(), server.connect());
    assert_eq!(refusal(&server, "seine", PASSWORD, "seine").state, "53300");
    drop(second);
    await_sessions(&mut first, "true", 0);
    assert_eq!(server.connect().one("SELECT 1"), "1");
}

#[test]
fn a_cancel_request_stops_only_a_running_query() {
    let server = Seine::start();
    let (mut watcher, mut client) = (server.connect(), server.connect());
    let endless = "SELECT count(*) FROM generate_series(1, 1000000000000) a WHERE a % 7 = 8";
    for sql in [FOREVER, endless] {
        let cancel = client.canceller();
        thread::scope(|scope| {
            let running = scope.spawn(|| client.fail(sql));
            await_sessions(&mut watcher, &format!("state = 'active' AND query = '{sql}'"), 1);
            cancel();
            assert_eq!(running.join().unwrap().state, "57014");
        });
        let id = client.one("SELECT pg_backend_pid()");
        assert_eq!(watcher.one(&format!("SELECT pg_cancel_backend({id})")), "t");
        assert_eq!(client.one("SELECT 1"), "1");
    }
}

#[test]
fn a_client_that_leaves_stops_its_query_and_loses_its_work() {
    let server = Seine::start();
    let (mut watcher, mut client) = (server.connect(), server.connect());
    client.run("CREATE TABLE t (a int)");
    client.run("CREATE TEMP TABLE mine (a int)");
    client.run("BEGIN; INSERT INTO t VALUES (1); LOCK t");
    client.queue(b'Q', b"SELECT 1\0");
    client.queue(b'Q', format!("{FOREVER}\0").as_bytes());
    client.exchange().unwrap();
    await_sessions(&mut watcher, &format!("query = '{FOREVER}'"), 1);
    drop(client);
    await_sessions(&mut watcher, "true", 0);
    assert_eq!(watcher.one("SELECT count(*) FROM t"), "0");
    assert_eq!(watcher.one("SELECT count(*) FROM pg_class WHERE relname = 'mine'"), "0");
    watcher.run("DROP TABLE t");
}

#[test]
fn a_client_that_stops_reading_holds_back_only_its_own_query() {
    let server = Seine::start();
    let (mut watcher, mut client) = (server.connect(), server.connect());
    let id = client.one("SELECT pg_backend_pid()");
    // No memory could hold this result, so its first message shows that results stream.
    client.queue(b'Q', b"SELECT a, repeat('x', 1000) FROM generate_series(1, 1000000000000) a\0");
    assert_eq!(client.exchange().unwrap().0, b'T');
    assert_eq!(watcher.one(&format!("SELECT pg_terminate_backend({id})")), "t");
    await_sessions(&mut watcher, "true", 0);
}

#[test]
fn timeouts_end_waits() {
    let server = Seine::start();
    let (mut holder, mut client) = (server.connect(), server.connect());
    holder.run("CREATE TABLE t (a int)");
    holder.run("BEGIN; LOCK t");
    assert_eq!(client.fail("SET lock_timeout = 20; INSERT INTO t VALUES (1)").state, "55P03");
    assert_eq!(client.fail("SET statement_timeout = 20; INSERT INTO t VALUES (1)").state, "57014");
    assert_eq!(client.fail(&format!("SET statement_timeout = 20; {FOREVER}")).state, "57014");

    holder.run("SET idle_in_transaction_session_timeout = 20");
    client.run("INSERT INTO t VALUES (1)");
    assert_eq!(Failure::parse(holder.exchange().unwrap().1).state, "25P03");
}

#[test]
fn read_committed_takes_its_snapshot_after_its_locks() {
    let server = Seine::start();
    let (mut first, mut second) = (server.connect(), server.connect());
    first.run("CREATE TABLE t AS SELECT 0 AS a");
    let mut watcher = server.connect();
    first.run("BEGIN; UPDATE t SET a = a + 1");
    thread::scope(|scope| {
        scope.spawn(|| second.run("UPDATE t SET a = a + 10"));
        await_sessions(&mut watcher, "state = 'active'", 1);
        first.run("COMMIT");
    });
    assert_eq!(first.one("SELECT a FROM t"), "11");
}

#[test]
fn other_sessions_never_see_a_password() {
    let server = Seine::start();
    let mut admin = server.connect();
    admin.run("CREATE USER ann PASSWORD 'a secret'");
    let shown = server.connect().run("SELECT query FROM pg_stat_activity WHERE pid <> pg_backend_pid()");
    assert_eq!(shown, ["CREATE ROLE ..."]);
    let mut ann = Client::connect(server.address(), "ann", "a secret", "seine").unwrap();
    let shown = ann.one("SELECT DISTINCT query FROM pg_stat_activity WHERE usename = 'seine'");
    assert_eq!(shown, "<insufficient privilege>");
    assert_eq!(
        ann.fail(&format!("SELECT pg_terminate_backend({})", admin.one("SELECT pg_backend_pid()"))).state,
        "42501"
    );
    assert!(!server.log_tail().contains("a secret"));
}

#[test]
fn sigterm_ends_sessions_and_keeps_what_was_committed() {
    let mut server = Seine::start();
    let (mut idle, mut busy) = (server.connect(), server.connect());
    idle.run("CREATE TABLE t AS SELECT 1 AS a");
    busy.run("BEGIN; INSERT INTO t VALUES (2)");
    thread::scope(|scope| {
        let running = scope.spawn(|| busy.fail(FOREVER));
        await_sessions(&mut idle, "state = 'active'", 1);
        assert!(server.stop().success());
        assert_eq!(running.join().unwrap().state, "57P01");
    });
    assert_eq!(Failure::parse(idle.exchange().unwrap().1).state, "57P01");
    server.restart();
    assert_eq!(server.connect().run("SELECT a FROM t"), ["1"]);
}

#[test]
fn advisory_locks_wait_and_detect_deadlocks() {
    let server = Seine::start();
    let mut clients = [server.connect(), server.connect()];
    for (key, client) in clients.iter_mut().enumerate() {
        client.run(&format!("BEGIN; SELECT pg_advisory_xact_lock({key})"));
    }
    let mut states = thread::scope(|scope| {
        let waits = clients.each_mut().map(|client| {
            scope.spawn(|| {
                client
                    .query("SELECT pg_advisory_xact_lock(0), pg_advisory_xact_lock(1)")
                    .err()
                    .map(|e| e.state)
            })
        });
        waits.map(|wait| wait.join().unwrap())
    });
    states.sort();
    assert_eq!(states, [None, Some("40P01".to_owned())]);
}

#[test]
fn a_forced_drop_ends_sessions_only_if_it_may_end_them_all() {
    let server = Seine::start();
    let mut admin = server.connect();
    admin.run(
        "CREATE USER ann PASSWORD 'a'; CREATE USER bob PASSWORD 'b'; CREATE USER cy PASSWORD 'c' ROLE ann",
    );
    admin.run("CREATE DATABASE shop OWNER ann");
    admin.run("SET ROLE ann");
    let log_in = |user, password| Client::connect(server.address(), user, password, "shop").unwrap();
    let mut own: Vec<_> = (0..4).map(|_| log_in("ann", "a")).collect();
    let mut stranger = log_in("bob", "b");
    let _member = log_in("cy", "c");
    let drop = "DROP DATABASE shop WITH (FORCE)";
    let refused = "permission denied to end another role's session";
    assert_eq!(admin.fail(drop).message, refused);
    assert_eq!(stranger.one("SELECT 1"), "1");

    // Membership is not enough to end a superuser's session.
    admin.run("RESET ROLE; GRANT bob TO ann; ALTER ROLE cy SUPERUSER; SET ROLE ann");
    assert_eq!(admin.fail(drop).message, refused);
    for session in &mut own {
        assert_eq!(session.one("SELECT 1"), "1");
    }

    admin.run("RESET ROLE; ALTER ROLE cy NOSUPERUSER; SET ROLE ann");
    admin.run(drop);
    assert_eq!(admin.one("SELECT count(*) FROM pg_database WHERE datname = 'shop'"), "0");
}
