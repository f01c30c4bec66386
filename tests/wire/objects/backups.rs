//! Backups at an `s3://` URL.

use std::process::Command;

use super::{ROWS, SUM, Site};
use crate::harness::{Fault, Seine, binary};

const URL: &str = "s3://test/backups/nightly";
const FILES: &str = "backups/nightly/files/";

impl Site {
    /// Runs a command with the store's keys, and gives what it printed.
    fn run(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(binary());
        let output =
            command.env_clear().envs(self.s3.variables()).current_dir(&self.root).args(arguments).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn uploads(&self) -> usize {
        self.s3
            .requests()
            .iter()
            .filter(|request| request.method == "PUT" && request.key.contains(FILES))
            .count()
    }
}

#[test]
fn generations_at_a_url_share_their_files_and_restore() {
    let site = Site::new();
    let server = site.start("data");
    let mut client = server.connect();
    let backup = format!("BACKUP TO '{URL}/' WITH (keep = 2)");
    client.run(&format!("CREATE TABLE gone AS {ROWS}; CREATE TABLE t AS {ROWS}"));
    client.run(&backup);
    client.run(&format!("DROP TABLE gone; CREATE TABLE added AS {ROWS}"));
    client.run(&backup);
    assert_eq!((site.uploads(), site.s3.keys(FILES).len()), (3, 3));
    client.run(&backup);
    assert_eq!((site.uploads(), site.s3.keys(FILES).len()), (3, 2));

    let cut_short = site.s3.keys(FILES).remove(0);
    site.s3.put(&cut_short, site.s3.get(&cut_short).unwrap().slice(..100));
    let foreign = format!("{FILES}notes.txt");
    site.s3.put(&foreign, "not the backup's");
    client.run(&backup);
    assert!(site.s3.get(&foreign).is_some());

    let listed = site.run(&["restore", "--from", URL, "--list"]);
    assert!(listed.starts_with("generation 3 of ") && listed.lines().count() == 2, "{listed}");
    assert!(site.run(&["check", "--data", URL]).contains("is intact"));
    site.run(&["restore", "--from", URL, "--data", "restored"]);
    let restored = Seine::start_on(&site.folder("restored"), &[]);
    assert_eq!(restored.connect().one("SELECT sum(i) FROM t JOIN added USING (i)"), SUM);

    let segment = &site.segments()[0];
    let own_prefix = segment.split_once("/segments/").unwrap().0;
    assert_eq!(client.fail(&format!("BACKUP TO 's3://test/{own_prefix}/backup'")).state, "42501");
    site.s3.put("reports/march.csv", "1");
    site.s3.put("shared/files/april.csv", "1");
    for prefix in ["reports", "shared", "seine"] {
        assert_eq!(client.fail(&format!("BACKUP TO 's3://test/{prefix}'")).state, "58P02");
    }
}

#[test]
fn a_bucket_that_denies_deletes_takes_backups_and_a_failed_one_is_no_generation() {
    let site = Site::new();
    let server = Seine::start_on(site.root.path(), &site.s3.variables());
    let mut client = server.connect();
    site.s3.intercept(|request| (request.method == "DELETE").then_some(Fault::Deny));
    client.run(&format!("CREATE TABLE t AS {ROWS}"));
    assert_eq!(client.query(&format!("BACKUP TO '{URL}'")).unwrap().notices, [""; 0]);
    let notices = client.query(&format!("BACKUP TO '{URL}' WITH (keep = 1)")).unwrap().notices;
    assert!(notices[0].contains("could not remove old generations"), "{notices:?}");

    site.s3
        .intercept(|request| (request.method == "PUT" && request.key.contains(FILES)).then_some(Fault::Deny));
    client.run(&format!("INSERT INTO t {ROWS}"));
    client.fail(&format!("BACKUP TO '{URL}' WITH (keep = 1)"));
    assert_eq!(site.run(&["restore", "--from", URL, "--list"]).lines().count(), 2);
}
