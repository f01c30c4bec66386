//! Copies of a data folder never remove or overwrite each other's segments.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::{ROWS, SUM, Site};
use crate::harness::{Fault, Seine, eventually};

impl Site {
    /// A server on the folder `original`, with a table `t`.
    fn with_table(&self) -> Seine {
        let server = self.start("original");
        server.connect().run(&format!("CREATE TABLE t AS {ROWS}"));
        server
    }

    fn copy(&self, from: &str, to: &str) {
        assert!(
            Command::new("cp")
                .arg("-a")
                .args([self.folder(from), self.folder(to)])
                .status()
                .unwrap()
                .success()
        );
    }

    /// From now on no process finds the folder at its path, as if it were on another machine.
    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.folder(from), self.folder(to)).unwrap();
    }

    /// Takes away a folder's token and records its inode number, as format 1 did.
    fn remove_token(&self, name: &str) {
        let folder = self.folder(name);
        fs::remove_file(folder.join("owner")).unwrap();
        let location = fs::read_to_string(folder.join("store")).unwrap();
        let inode = fs::metadata(&folder).unwrap().ino();
        fs::write(folder.join("store"), format!("{location}inode {inode}\n")).unwrap();
    }

    fn owner_key(&self) -> String {
        self.s3.keys("/owner").remove(0)
    }
}

fn signal(server: &Seine, signal: Signal) {
    kill_process(Pid::from_raw(server.process_id() as i32).unwrap(), signal).unwrap();
}

#[test]
fn a_copy_is_refused_once_the_original_has_moved_on() {
    let site = Site::new();
    let mut original = site.with_table();
    site.copy("original", "while-running");
    assert!(original.stop().success());
    site.copy("original", "while-stopped");
    assert!(site.refusal("while-stopped").contains("The original is still at"));

    original.restart();
    original.connect().run(&format!("CREATE TABLE newer AS {ROWS}"));
    original.kill();
    site.rename("original", "elsewhere");
    let segments = site.segments();
    for copy in ["while-running", "while-stopped"] {
        let refusal = site.refusal(copy);
        assert!(
            refusal.contains("since the copy was made") && refusal.contains(&site.owner_key()),
            "{refusal}"
        );
    }
    assert_eq!(site.segments(), segments);
    assert_eq!(site.start("elsewhere").connect().one("SELECT sum(i) FROM newer"), SUM);

    // The way out that the hint gives.
    site.s3.remove(&site.owner_key());
    assert_eq!(site.start("while-stopped").connect().one("SELECT sum(i) FROM t"), SUM);
    assert!(site.refusal("elsewhere").contains("is a copy"));
}

#[test]
fn a_copy_with_the_current_token_is_refused_while_the_original_runs() {
    let site = Site::new();
    let original = site.with_table();
    let mut client = original.connect();
    client.run(&format!("BEGIN; CREATE TABLE open AS {ROWS}"));
    site.copy("original", "copy");
    site.rename("original", "elsewhere");
    // With the same file of tokens, the copy stays as current as one can be.
    fs::remove_file(site.folder("copy/owner")).unwrap();
    fs::hard_link(site.folder("elsewhere/owner"), site.folder("copy/owner")).unwrap();
    let refusal = site.refusal("copy");
    assert!(refusal.contains("is a copy"), "{refusal}");

    site.rename("elsewhere", "original");
    client.run("COMMIT");
    drop(original);
    assert_eq!(site.start("original").connect().one("SELECT sum(i) FROM open"), SUM);
}

#[test]
fn a_moved_folder_starts_after_a_stop_and_after_a_crash() {
    let site = Site::new();
    assert!(site.with_table().stop().success());
    for (from, to, waits) in [("original", "second", false), ("second", "third", true)] {
        site.copy(from, to);
        fs::remove_dir_all(site.folder(from)).unwrap();
        let server = site.start(to);
        assert_eq!(server.connect().one("SELECT sum(i) FROM t"), SUM);
        assert_eq!(server.log_tail().contains("no other server"), waits);
    }
    assert!(!site.start("third").log_tail().contains("no other server"));
}

#[test]
fn a_server_that_was_frozen_while_a_copy_took_over_changes_nothing() {
    let site = Site::new();
    let original = site.with_table();
    let mut client = original.connect();
    signal(&original, Signal::STOP);
    site.copy("original", "copy");
    site.rename("original", "elsewhere");
    let mut copy = site.start("copy");
    copy.connect().run(&format!("CREATE TABLE newer AS {ROWS}"));
    let contents = || site.segments().iter().map(|key| site.s3.get(key)).collect::<Vec<_>>();
    let before = contents();

    site.rename("elsewhere", "original");
    signal(&original, Signal::CONT);
    for sql in ["INSERT INTO t VALUES (1, 1)", "DROP TABLE t", "CREATE TABLE other AS SELECT -i FROM t"] {
        let failure = client.fail(sql);
        assert!(failure.message.contains("no longer owns"), "{failure}");
    }
    assert!(contents() == before);
    copy.restart();
    assert_eq!(copy.connect().one("SELECT (SELECT sum(i) FROM t) - sum(i) FROM newer"), "0");
}

#[test]
fn a_segment_never_replaces_or_removes_an_object_that_has_its_name() {
    let site = Site::new();
    let mut server = site.with_table();
    let first = site.segments().remove(0);
    let (folder, name) = first.rsplit_once('/').unwrap();
    let number: u64 = name.trim_end_matches(".parquet").parse().unwrap();
    let taken = format!("{folder}/{:012}.parquet", number + 1);
    site.s3.put(&taken, "another server's");
    let failure = server.connect().fail(&format!("CREATE TABLE u AS {ROWS}"));
    assert!(failure.message.contains("already exists"), "{failure}");
    // Removals run in the background, and a stop waits for them.
    assert!(server.stop().success());
    assert_eq!(site.s3.get(&taken).unwrap(), "another server's");
}

#[test]
fn a_crash_in_mid_renewal_does_not_lock_the_folder_out() {
    let site = Site::new();
    let mut server = site.with_table();
    for fault in [|| Fault::Stall, || Fault::LoseAnswer] {
        site.s3.intercept(move |request| (request.method == "PUT").then(fault));
        let sent = site.s3.requests().len();
        eventually("a renewal", || site.s3.requests()[sent..].iter().any(|request| request.method == "PUT"));
        server.kill();
        site.s3.intercept(|_| None);
        server.restart();
    }
    server.kill();
    site.s3.intercept(|request| (request.method == "PUT").then_some(Fault::Deny));
    for _ in 0..5 {
        assert!(site.refusal("original").contains("AccessDenied"));
    }
    site.s3.intercept(|_| None);
    server.restart();
    assert_eq!(server.connect().one("SELECT sum(i) FROM t"), SUM);
}

#[test]
fn commits_stop_while_the_lease_has_lapsed_and_then_go_on() {
    let site = Site::new();
    let server = site.with_table();
    let mut client = server.connect();
    client.run("CREATE TABLE notes (a int)");
    site.s3.intercept(|_| Some(Fault::Answer(503, String::new())));
    let mut acknowledged = 0;
    eventually("a commit fails", || {
        client.query("INSERT INTO notes VALUES (1)").map(|_| acknowledged += 1).is_err()
    });
    site.s3.intercept(|_| None);
    eventually("a commit succeeds", || client.query("INSERT INTO notes VALUES (1)").is_ok());
    assert_eq!(client.one("SELECT count(*) - 1 FROM notes"), acknowledged.to_string());
}

#[test]
fn a_folder_without_an_owner_record_gets_one() {
    let site = Site::new();
    site.with_table().kill();
    let location = fs::read_to_string(site.folder("original/store")).unwrap();
    site.s3.remove(&site.owner_key());
    site.remove_token("original");
    site.copy("original", "copy");
    assert!(site.refusal("copy").contains("is a copy"));

    assert_eq!(site.start("original").connect().one("SELECT sum(i) FROM t"), SUM);
    // A copy with the same inode number is refused now too.
    let inode = fs::metadata(site.folder("copy")).unwrap().ino();
    fs::write(site.folder("copy/store"), format!("{location}inode {inode}\n")).unwrap();
    assert!(site.refusal("copy").contains("since the copy was made"));
}

#[test]
fn an_old_copy_that_is_upgraded_first_deletes_none_of_the_originals_segments_as_it_starts() {
    let site = Site::new();
    let mut original = site.with_table();
    site.copy("original", "copy");
    original.connect().run(&format!("CREATE TABLE newer AS {ROWS}"));
    original.kill();
    site.s3.remove(&site.owner_key());
    site.remove_token("original");
    site.remove_token("copy");

    assert!(site.start("copy").stop().success());
    assert_eq!((site.segments().len(), site.s3.keys("/set-aside/").len()), (1, 1));
    assert!(site.refusal("original").contains(&site.owner_key()));
    site.s3.remove(&site.owner_key());
    original.restart();
    let sums = original.connect().one("SELECT (SELECT sum(i) FROM t) || ' ' || sum(i) FROM newer");
    assert_eq!(sums, format!("{SUM} {SUM}"));
}

#[test]
fn a_folder_of_a_newer_format_is_refused_before_its_segments_are_moved() {
    let site = Site::new();
    let folder = site.folder("newer");
    fs::create_dir(&folder).unwrap();
    let mut server = Seine::start_on(&folder, &[]);
    server.connect().run(&format!("CREATE TABLE t AS {ROWS}"));
    assert!(server.stop().success());
    fs::write(folder.join("format"), "seine data format 42\n").unwrap();
    assert!(site.refusal("newer").contains("format version 42"));
    assert!(site.s3.requests().is_empty());
    assert_eq!(fs::read_dir(folder.join("segments")).unwrap().count(), 1);
}

#[test]
fn segments_that_an_older_catalog_does_not_list_are_set_aside_and_come_back() {
    let site = Site::new();
    let mut server = site.with_table();
    let catalog = site.folder("original/catalog.data");
    assert!(server.stop().success());
    let older = fs::read(&catalog).unwrap();
    server.restart();
    server.connect().run(&format!("CREATE TABLE newer AS {ROWS}"));
    assert!(server.stop().success());
    let newer = fs::read(&catalog).unwrap();

    fs::write(&catalog, older).unwrap();
    server.restart();
    assert!(server.stop().success());
    assert_eq!((site.segments().len(), site.s3.keys("/set-aside/").len()), (1, 1));
    fs::write(&catalog, newer).unwrap();
    server.restart();
    assert_eq!(server.connect().one("SELECT sum(i) FROM newer"), SUM);
    assert!(site.s3.keys("/set-aside/").is_empty());
}
