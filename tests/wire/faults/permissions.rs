//! Who can read a data folder, and what works on one that cannot be written. These need Linux and `unshare`.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::durability::{MANY, assert_intact};
use crate::harness::{Distributed, Seine, binary};

/// A read-only mount of a folder, in a namespace of its own that ends with this.
struct ReadOnlyMount {
    keeper: Child,
    path: PathBuf,
}

impl ReadOnlyMount {
    fn of(folder: &Path) -> Self {
        let script = r#"mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && echo ready && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]).arg(folder);
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answer = BufReader::new(keeper.stdout.take().unwrap()).lines().next();
        assert!(answer.is_some(), "could not mount a folder: user namespaces must be allowed");
        let path = PathBuf::from(format!("/proc/{}/root{}", keeper.id(), folder.display()));
        assert!(fs::write(path.join("probe"), "").is_err());
        Self { keeper, path }
    }
}

impl Drop for ReadOnlyMount {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        _ = self.keeper.wait();
    }
}

/// A folder and all that is in it.
fn tree(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.flat_map(|entry| tree(&entry.path())).chain([path.to_owned()]).collect()
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_private(folder: &Path) {
    // What the query engine makes lies inside a private folder for each process.
    for path in tree(folder).into_iter().filter(|path| !path.parent().unwrap().ends_with("seine-0")) {
        assert_eq!(mode(&path), if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
    }
}

#[test]
fn only_its_owner_can_read_a_data_folder() {
    let mut nodes = Distributed::start();
    let server = &mut nodes.server;
    server.connect().run(&format!("CREATE TABLE t AS {MANY}; CREATE INDEX ON t (i)"));
    server.connect().run("CHECKPOINT");
    let data = server.data_folder();
    assert_private(&data);

    server.stop();
    fs::remove_dir_all(data.join("scratch")).unwrap();
    let notes = data.join("notes.txt");
    fs::write(&notes, "not the server's").unwrap();
    for path in tree(&data) {
        fs::set_permissions(&path, Permissions::from_mode(if path.is_dir() { 0o755 } else { 0o644 }))
            .unwrap();
    }
    server.restart();
    assert_eq!(mode(&notes), 0o644);
    fs::remove_file(notes).unwrap();
    assert_private(&data);
}

#[test]
fn a_check_needs_no_right_to_write_but_waits_for_the_server_to_stop() {
    let mut server = Seine::start();
    server.connect().run(&format!("CREATE TABLE t AS {MANY}"));
    let data = server.data_folder();
    let mount = ReadOnlyMount::of(&data);
    let refused = Command::new(binary()).args(["check", "--data"]).arg(&mount.path).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("is in use by another process"));

    server.kill();
    assert_intact(&mount.path);
    fs::remove_file(data.join("lock")).unwrap();
    let before = tree(&data);
    assert_intact(&mount.path);
    assert_intact(&data);
    assert_eq!(tree(&data), before);
}

#[test]
fn a_worker_runs_queries_on_a_read_only_volume() {
    let nodes = Distributed::start();
    nodes.server.connect().run(&format!("CREATE TABLE t AS {MANY}"));
    let mount = ReadOnlyMount::of(&nodes.server.data_folder());
    let _worker = nodes.worker_on(&mount.path, "reader", 2);
    let mut client = nodes.forced();
    assert_eq!(client.one("SELECT count(DISTINCT hash) FROM t WHERE i % 2 = 0"), "10000");
    assert_eq!(client.one("SELECT count(*) > 0 FROM sys.tasks"), "t");

    let failure = client.fail("CREATE CLUSTER copy WITH (members = 2) AS TABLE t");
    assert!(failure.to_string().contains("Read-only file system"), "{failure}");
}
