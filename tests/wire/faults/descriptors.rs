//! A server with few file descriptors. These need Linux.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use super::with_quick_logins;
use crate::durability::assert_intact;
use crate::harness::{Client, Seine, eventually};

/// Just too many rows to be inline.
const ROWS: &str = "SELECT i FROM generate_series(1, 600) i";

fn open_descriptors(server: &Seine) -> usize {
    fs::read_dir(format!("/proc/{}/fd", server.process_id())).unwrap().count()
}

fn set_soft_limit(server: &Seine, descriptors: usize) {
    let mut command = Command::new("prlimit");
    command.arg(format!("--pid={}", server.process_id())).arg(format!("--nofile={descriptors}:"));
    assert!(command.status().unwrap().success());
}

#[test]
fn many_tables_leave_descriptors_for_many_connections() {
    let server = with_quick_logins(Seine::start_with_descriptors(144));
    let mut client = server.connect();
    for table in 0..80 {
        client.run(&format!("CREATE TABLE t{table} AS {ROWS}"));
        assert_eq!(client.one(&format!("SELECT sum(i) FROM t{table} WHERE i % 2 = 0")), "90300");
    }
    let mut crowd: Vec<Client> = (0..80).map(|_| server.connect()).collect();
    for (table, client) in crowd.iter_mut().enumerate() {
        client.run(&format!("INSERT INTO t{table} {ROWS}"));
        assert_eq!(client.one(&format!("SELECT sum(i) FROM t{table} WHERE i % 2 = 0")), "180600");
    }
}

#[test]
fn a_commit_that_cannot_open_the_folder_fails_alone() {
    let mut server = Seine::start();
    let mut client = server.connect();
    let mut loader = server.connect();
    client.run("CREATE TABLE t (i int)");
    loader.run(&format!("BEGIN; INSERT INTO t {ROWS}"));

    set_soft_limit(&server, 3);
    assert_eq!(loader.fail("COMMIT").state, "53000");
    assert_eq!(client.fail(&format!("INSERT INTO t {ROWS}")).state, "53000");
    assert_eq!(client.fail("CHECKPOINT").state, "53000");
    client.run("INSERT INTO t VALUES (0)");

    set_soft_limit(&server, 512);
    loader.run(&format!("INSERT INTO t {ROWS}"));
    client.run("CHECKPOINT");
    server.restart();
    assert_eq!(server.connect().one("SELECT count(*) FROM t"), "601");
    server.stop();
    assert_intact(&server.data_folder());
}

#[test]
fn the_server_recovers_when_connections_have_used_up_its_descriptors() {
    const LIMIT: usize = 96;
    let server = Seine::start_with_descriptors(LIMIT as u64);
    let mut client = server.connect();
    client.run(&format!("CREATE TABLE t AS {ROWS}"));
    let idle = open_descriptors(&server);

    let silent: Vec<_> = (0..LIMIT).map(|_| TcpStream::connect(server.address())).collect();
    eventually("the descriptors run out", || open_descriptors(&server) + 1 >= LIMIT);
    let mut rows = 600;
    for _ in 0..10 {
        match client.query(&format!("INSERT INTO t {ROWS}")) {
            Ok(_) => rows += 600,
            Err(failure) => assert_eq!(failure.state, "53000", "{failure}"),
        }
    }
    drop(silent);

    eventually("the descriptors are free", || open_descriptors(&server) < idle + 16);
    client.run(&format!("INSERT INTO t {ROWS}"));
    assert_eq!(server.connect().one("SELECT count(*) FROM t"), (rows + 600).to_string());
}
