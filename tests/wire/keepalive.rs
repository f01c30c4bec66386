//! A client that vanishes without closing its connection loses its locks. One that only stops reading does not.

use crate::harness::{Client, Seine, eventually};

const QUICK: &str =
    "SET tcp_keepalives_idle = '1s'; SET tcp_keepalives_interval = '1000ms'; SET tcp_keepalives_count = 1";
/// More than the buffers of both ends hold.
const LARGE_RESULT: &str = "SELECT repeat('x', 100000) FROM generate_series(1, 300)";

fn holding_lock(server: &Seine, key: u32) -> Client {
    let mut client = server.connect();
    client.run(&format!("SELECT pg_advisory_lock({key})"));
    client
}

fn send_query(client: &mut Client, sql: &str) {
    client.queue(b'Q', format!("{sql}\0").as_bytes());
    client.send().unwrap();
}

fn is_free(client: &mut Client, key: u32) -> bool {
    client.one(&format!("SELECT pg_try_advisory_lock({key})")) == "t"
}

#[test]
fn a_vanished_client_is_found_whatever_its_connection_was_doing() {
    let settings =
        ["tcp_keepalives_idle", "tcp_keepalives_interval", "tcp_keepalives_count"].map(|key| (key, "1"));
    let server = Seine::start_with(&settings);
    let mut observer = holding_lock(&server, 0);
    let [idle, mut unacknowledged, mut window_full, mut slow] =
        [1, 2, 3, 4].map(|key| holding_lock(&server, key));
    send_query(&mut slow, LARGE_RESULT);
    send_query(&mut window_full, LARGE_RESULT);
    send_query(&mut unacknowledged, "SELECT pg_advisory_lock(0)");
    // Waiting here lets both windows fill, and leaves the slow client silent for longer than the others.
    observer.run("SELECT pg_sleep(2)");
    [&idle, &unacknowledged, &window_full].into_iter().for_each(Client::vanish);
    observer.run("SELECT pg_advisory_unlock(0)");
    for key in 1..=3 {
        eventually(&format!("lock {key} is free"), || is_free(&mut observer, key));
    }
    assert!(!is_free(&mut observer, 4));
    while slow.exchange().unwrap().0 != b'Z' {}
    assert_eq!(slow.one("SELECT 1"), "1");
}

#[test]
fn a_session_can_set_its_own_keepalive() {
    let server = Seine::start();
    let mut client = holding_lock(&server, 1);
    client.run(QUICK);
    client.vanish();
    let mut observer = server.connect();
    eventually("the lock is free", || is_free(&mut observer, 1));
}
