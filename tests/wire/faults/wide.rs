//! Large values keep the server within its memory, and a merge cannot keep it down. These need Linux.

use std::fs;

use crate::concurrency::wait_for;
use crate::harness::{Seine, eventually};

pub(super) const SMALL: &[(&str, &str)] =
    &[("memory_limit", "64MB"), ("cache_size", "16MB"), ("threads", "2")];

pub(super) fn peak_megabytes(server: &Seine) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.process_id())).unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    kilobytes.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

#[test]
fn a_table_of_large_values_is_read_changed_and_merged_in_less_memory_than_it_holds() {
    let server = Seine::start_with(SMALL);
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int PRIMARY KEY, n int, body text)");
    for first in (0..300).step_by(10) {
        client.run(&format!(
            "INSERT INTO t SELECT i, 0, repeat(md5(i::text), 32768) FROM generate_series({first}, {first} + 9) i"
        ));
    }
    let loaded = peak_megabytes(&server);

    client.run("DELETE FROM t WHERE id % 7 = 0");
    wait_for(&mut client, "SELECT sum(deleted_rows) FROM sys.segments", "0");
    client.run("UPDATE t SET n = n + 1");
    // The two halves are sorted apart, and then merged.
    let halves = "SELECT * FROM t WHERE id < 150 UNION ALL SELECT * FROM t WHERE id >= 150";
    let sorted = format!("SELECT count(body) FROM ({halves} ORDER BY n, id OFFSET 1) sorted");
    assert_eq!(client.one(&sorted), "256");
    client.run(
        "INSERT INTO t SELECT generate_series(0, 299), 0, '' ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
    );
    let totals = client.one("SELECT count(*), sum(n), sum(octet_length(body)) >> 20 FROM t");
    assert_eq!(totals, "300 | 514 | 257");
    let grown = peak_megabytes(&server) - loaded;
    assert!(grown < 200, "the server grew by {grown} MB");
}

#[test]
fn a_merge_that_the_server_keeps_dying_in_is_put_off() {
    let mut server = Seine::start();
    let mut client = server.connect();
    // An open snapshot keeps the background merge away until the restart.
    let mut reader = server.connect();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    // Tables are merged in the order that they were made in.
    for table in ["twice", "once"] {
        client.run(&format!("CREATE TABLE {table} AS SELECT generate_series(1, 2000) AS i"));
        client.run(&format!("DELETE FROM {table} WHERE i % 2 = 0"));
    }
    let twice = client.one("SELECT 'twice'::regclass::oid");
    let once = client.one("SELECT 'once'::regclass::oid");
    server.kill();
    let attempts = server.data_folder().join("merges");
    fs::create_dir_all(&attempts).unwrap();
    for name in [format!("{twice}.1"), format!("{twice}.2"), format!("{once}.1"), "999999.1".to_owned()] {
        fs::write(attempts.join(name), "").unwrap();
    }

    server.restart();
    let mut client = server.connect();
    let deleted =
        |table: &str| format!("SELECT sum(deleted_rows) FROM sys.segments WHERE table_name = '{table}'");
    wait_for(&mut client, &deleted("once"), "0");
    eventually("only the files of \"twice\" are left", || fs::read_dir(&attempts).unwrap().count() == 2);
    assert_eq!(client.one(&deleted("twice")), "1000");
    assert!(server.log_tail().contains("died more than once while merging table \"twice\""));
    client.run("VACUUM twice");
    assert_eq!(client.one(&deleted("twice")), "0");
}

#[test]
fn a_merge_leaves_a_mark_until_it_ends() {
    let mut server = Seine::start();
    let mut client = server.connect();
    client.run("CREATE TABLE u AS SELECT generate_series(1, 2000) AS i");
    let mut reader = server.connect();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    client.run("DELETE FROM u WHERE i % 2 = 0");
    // The merge waits for this lock, so there is time to see its mark.
    client.run("BEGIN; LOCK u");
    reader.run("COMMIT");
    let attempts = server.data_folder().join("merges");
    let mark = attempts.join(format!("{}.1", client.one("SELECT 'u'::regclass::oid")));
    eventually("the merge has begun", || mark.exists());
    server.restart();
    wait_for(&mut server.connect(), "SELECT sum(deleted_rows) FROM sys.segments", "0");
    eventually("the marks are gone", || fs::read_dir(&attempts).unwrap().count() == 0);
}
