//! What is on disk after a crash, a flipped byte or a change of definitions.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::concurrency::{wait_for, wait_until};
use crate::harness::{Client, Seine, binary};

/// Enough rows that they need a file.
pub(crate) const MANY: &str = "SELECT i, md5(i::text) AS hash FROM generate_series(1, 20000) i";

pub(crate) fn segment_files(server: &Seine) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(server.data_folder().join("segments")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Runs a command on a data folder, and gives its exit code and all that it wrote.
pub(crate) fn run(arguments: &[&str], folder: &Path) -> (Option<i32>, String) {
    let output = Command::new(binary()).args(arguments).arg("--data").arg(folder).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[track_caller]
pub(crate) fn assert_intact(folder: &Path) {
    let (code, output) = run(&["check"], folder);
    assert_eq!(code, Some(0), "{output}");
}

pub(crate) fn flip_middle_byte(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
}

/// Waits for the segment files to be just those that are listed. A merge may be under way.
#[track_caller]
pub(crate) fn wait_for_no_stray_file(server: &Seine) {
    let mut client = server.connect();
    wait_until("the files to be those that the catalog lists", || {
        let listed = client.run("SELECT unnest(files) FROM sys.segments");
        segment_files(server) == listed.iter().map(|name| server.data_folder().join(name)).collect()
    });
}

#[track_caller]
fn assert_refused(folder: &Path, words: &str) {
    let (code, output) = run(&["serve", "--listen", "127.0.0.1:0"], folder);
    assert!(code == Some(1) && output.contains(words), "{code:?}: {output}");
}

#[test]
fn a_crash_keeps_what_was_committed_and_nothing_else() {
    let mut server = Seine::start();
    let (mut client, mut open) = (server.connect(), server.connect());
    client.run(&format!(
        "CREATE TABLE big AS {MANY}; CREATE INDEX ON big (hash); DELETE FROM big WHERE i % 10 = 0;
         ALTER TABLE big ADD note text DEFAULT 'old'; CREATE TABLE small (LIKE big);
         INSERT INTO small VALUES (0, 'inline', 'new'); CREATE CLUSTER whole FROM big, small;
         CREATE VIEW notes AS SELECT note, count(*) FROM whole GROUP BY 1; COMMENT ON VIEW notes IS 'kept'"
    ));
    let committed = segment_files(&server);
    client.run(&format!("CREATE TEMP TABLE passing AS {MANY}"));
    open.run(&format!("BEGIN; INSERT INTO big {MANY}; DELETE FROM small; CREATE TABLE never AS {MANY}"));
    assert!(segment_files(&server).len() > committed.len());

    server.restart();
    let mut client = server.connect();
    assert_eq!(client.run("SELECT * FROM notes ORDER BY 1"), ["new | 1", "old | 18000"]);
    assert_eq!(client.one("SELECT i FROM whole WHERE hash = md5('77')"), "77");
    assert_eq!(client.one("SELECT obj_description('notes'::regclass, 'pg_class')"), "kept");
    assert_eq!(client.one("SELECT count(*) FROM pg_class WHERE relname IN ('never', 'passing')"), "0");
    assert_eq!(segment_files(&server), committed);
    assert!(!server.data_folder().join("set-aside").exists(), "what was never committed is deleted");
    server.kill();
    assert_intact(&server.data_folder());
}

#[test]
fn a_sequence_goes_on_without_a_gap_after_an_orderly_stop() {
    let mut server = Seine::start();
    assert_eq!(server.connect().one("CREATE SEQUENCE s; SELECT nextval('s')"), "1");
    assert!(server.stop().success());
    server.restart();
    assert_eq!(server.connect().one("SELECT nextval('s')"), "2");
    server.restart();
    assert_eq!(server.connect().one("SELECT nextval('s') > 2"), "t");
    server.connect().run("SELECT setval('s', 7)");
    server.restart();
    assert_eq!(server.connect().one("SELECT nextval('s')"), "8");
}

#[test]
fn a_role_keeps_its_password_settings_and_grants() {
    let mut server = Seine::start();
    server.connect().run(
        "CREATE USER ann PASSWORD 'first'; ALTER ROLE ann PASSWORD 'second'; ALTER ROLE ann SET search_path = s;
         CREATE SCHEMA s; GRANT USAGE ON SCHEMA s TO ann; CREATE TABLE s.t AS SELECT 1 AS shown, 2 AS hidden;
         GRANT SELECT (shown) ON s.t TO ann",
    );
    server.restart();
    let log_in = |password| {
        Client::connect(server.address(), "ann", password, "seine").map_err(|failure| failure.state)
    };
    assert_eq!(log_in("first").err().unwrap(), "28P01");
    let mut ann = log_in("second").unwrap();
    assert_eq!(ann.one("SELECT shown FROM t"), "1");
    assert_eq!(ann.fail("SELECT hidden FROM t").state, "42501");
}

#[test]
fn a_file_goes_once_no_snapshot_needs_it() {
    let server = Seine::start();
    let (mut client, mut reader) = (server.connect(), server.connect());
    client.run(&format!("BEGIN; CREATE TABLE t AS {MANY}; ROLLBACK"));
    client.fail("CREATE TABLE t WITH (block_rows = 1000) AS SELECT 1 / (300000 - i) FROM generate_series(1, 300000) i");
    assert_eq!(segment_files(&server), BTreeSet::new());

    client.run(&format!("CREATE TABLE t AS {MANY}"));
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    client.run("DROP TABLE t");
    assert_eq!(reader.one("SELECT count(DISTINCT hash) FROM t"), "20000");
    reader.run("COMMIT");
    assert_eq!(segment_files(&server), BTreeSet::new());

    reader.run(&format!("CREATE TEMP TABLE t AS {MANY}"));
    drop(reader);
    wait_for(&mut client, "SELECT count(*) FROM pg_stat_activity", "1");
    wait_for(&mut client, "SELECT count(*) FROM pg_class WHERE relname = 't'", "0");
}

#[test]
fn cluster_statements_touch_no_segment_file() {
    let mut server = Seine::start();
    server
        .connect()
        .run(&format!("CREATE TABLE a AS {MANY}; CREATE TABLE b AS {MANY}; CREATE TABLE c AS {MANY}"));
    // With the files out of reach, any statement that needed one would fail.
    server.restart();
    let (folder, hidden) = (server.data_folder().join("segments"), server.data_folder().join("hidden"));
    fs::rename(&folder, &hidden).unwrap();
    let mut client = server.connect();
    for change in ["CREATE CLUSTER s FROM a", "ALTER CLUSTER s ADD b", "ALTER CLUSTER s REPLACE a WITH c"] {
        client.run(change);
    }
    assert_eq!(client.one("SELECT count(*) FROM s"), "40000");
    client.run("ALTER CLUSTER s REMOVE b; UNDO CLUSTER s");
    assert!(!folder.exists());
}

#[test]
fn a_flipped_byte_in_a_segment_is_named_and_spares_other_tables() {
    let mut server = Seine::start();
    server.connect().run(&format!("CREATE TABLE hurt AS {MANY}"));
    let file = segment_files(&server).pop_first().unwrap();
    server.connect().run(&format!("CREATE TABLE spared AS {MANY}"));
    server.stop();
    flip_middle_byte(&file);

    let name = file.file_name().unwrap().to_str().unwrap();
    let (code, output) = run(&["check"], &server.data_folder());
    assert!(code == Some(1) && output.contains(name) && !output.contains("spared"), "{output}");
    server.restart();
    let mut client = server.connect();
    let failure = client.fail("SELECT sum(i), count(DISTINCT hash) FROM hurt");
    assert!(failure.state == "XX001" && failure.message.contains(name), "{failure}");
    assert_eq!(client.one("SELECT count(DISTINCT hash) FROM spared"), "20000");
}

/// Flips a byte of the last place in the catalog that holds `marker`. The check must find it.
fn damage_catalog(server: &Seine, marker: &str) {
    let file = server.data_folder().join("catalog.data");
    let mut bytes = fs::read(&file).unwrap();
    let place = bytes.windows(marker.len()).rposition(|window| window == marker.as_bytes()).unwrap();
    bytes[place] ^= 1;
    fs::write(&file, bytes).unwrap();
    let (code, output) = run(&["check"], &server.data_folder());
    assert!(code == Some(1) && output.contains("catalog.data"), "{output}");
}

#[test]
fn a_flipped_byte_in_the_catalog_is_named_even_in_the_last_commit_before_a_kill() {
    let mut server = Seine::start();
    server.connect().run(&format!("CREATE TABLE spared AS {MANY}; CREATE TABLE hurt AS SELECT 'one' AS a"));
    server.connect().run("INSERT INTO hurt VALUES ('a value to find')");
    server.kill();
    damage_catalog(&server, "a value to find");
    server.restart();
    let mut client = server.connect();
    for sql in
        ["TABLE hurt", "SELECT count(*) FROM hurt", "SELECT min(a) FROM hurt", "INSERT INTO hurt VALUES ('')"]
    {
        let failure = client.fail(sql);
        assert!(failure.state == "XX001" && failure.message.contains("catalog.data"), "{failure}");
    }
    assert_eq!(client.one("SELECT count(DISTINCT hash) FROM spared"), "20000");
    client.run("DROP TABLE hurt");
    client.run("CHECKPOINT");

    client.run("CREATE TABLE a_name_to_find (a int)");
    server.kill();
    assert_intact(&server.data_folder());
    damage_catalog(&server, "a_name_to_find");
    assert_refused(&server.data_folder(), "catalog.data");
}

#[test]
fn a_folder_in_use_or_of_a_newer_format_is_refused() {
    let mut server = Seine::start();
    assert_refused(&server.data_folder(), "in use by another process");
    server.stop();
    fs::write(server.data_folder().join("format"), "seine data format 42\n").unwrap();
    assert_refused(&server.data_folder(), "format version 42");
}
