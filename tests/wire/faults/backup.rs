//! BACKUP TO, and restoring from it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;

use super::{ledger, with_quick_logins};
use crate::concurrency::wait_for;
use crate::durability::{MANY, assert_intact, flip_middle_byte, run, segment_files, wait_for_no_stray_file};
use crate::harness::{Client, Seine, eventually};

#[test]
fn a_backup_taken_under_writes_restores_to_one_moment() {
    let (mut server, folder) = (with_quick_logins(Seine::start()), tempfile::tempdir().unwrap());
    let mut client = server.connect();
    client.run(ledger::TABLES);
    client.run(&format!("CREATE TEMP TABLE passing AS {MANY}; CREATE USER ann PASSWORD 'a'"));
    client.run("CREATE DATABASE other");
    let (next_id, (sender, acknowledged)) = (&AtomicU64::new(0), mpsc::channel());
    let backups = thread::scope(|scope| {
        for _ in 0..4 {
            let (mut client, sender) = (server.connect(), sender.clone());
            scope.spawn(move || {
                let mut id = || next_id.fetch_add(1, Ordering::Relaxed);
                let ids = std::iter::repeat_with(&mut id);
                let outcomes = ids.map_while(|id| Some((id, ledger::transact(&mut client, id).ok()?)));
                outcomes.filter(|(_, commits)| *commits).for_each(|(id, _)| sender.send(id).unwrap());
            });
        }
        drop(sender);
        let mut other = server.connect();
        scope.spawn(move || (0..).try_for_each(|round| ledger::maintain(&mut other, round)));
        let backups = [1, 2, 3].map(|number| {
            let (path, earlier) =
                (folder.path().join(number.to_string()), Vec::from_iter(acknowledged.iter().take(30)));
            (client.query(&backup_to(&path)), path, earlier)
        });
        server.kill();
        backups
    });

    for (reply, path, earlier) in backups {
        assert_eq!((reply.unwrap().tag.as_str(), earlier.len()), ("BACKUP", 30));
        assert_intact(&path);
        let restored = Seine::start_on(&path, &[]);
        let mut client = restored.connect();
        ledger::assert_consistent(&mut client);
        assert!(ledger::receipts(&mut client).is_superset(&earlier.into_iter().collect()));
        assert_eq!(client.one("SELECT count(*) FROM pg_class WHERE relname = 'passing'"), "0");
        Client::connect(restored.address(), "ann", "a", "other").unwrap();
        (1_000_000..1_000_005).for_each(|id| _ = ledger::transact(&mut client, id).unwrap());
        ledger::assert_consistent(&mut client);
        wait_for_no_stray_file(&restored);
    }
}

fn backup_to(path: &Path) -> String {
    format!("BACKUP TO '{}'", path.display())
}

/// Runs `seine restore` into a folder, and gives its exit code and all that it wrote.
fn restore(backup: &Path, arguments: &[&str], folder: &Path) -> (Option<i32>, String) {
    run(&[&["restore", "--from", backup.to_str().unwrap()], arguments].concat(), folder)
}

/// Every file and folder below a path.
fn tree(path: &Path) -> Vec<fs::Metadata> {
    let inside = fs::read_dir(path).into_iter().flatten().flat_map(|entry| tree(&entry.unwrap().path()));
    inside.chain([fs::metadata(path).unwrap()]).collect()
}

fn bytes_in(path: &Path) -> u64 {
    tree(path).iter().filter(|entry| entry.is_file()).map(fs::Metadata::len).sum()
}

#[test]
fn a_backup_needs_a_superuser_and_a_folder_of_its_own() {
    let (server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let mut client = server.connect();
    client.run(&format!("CREATE TABLE t AS {MANY}; CREATE USER ann PASSWORD 'a'"));
    client.run("GRANT pg_write_server_files, pg_read_all_data TO ann");
    let backup = backup_to(&folder.path().join("new"));

    let mut ann = Client::connect(server.address(), "ann", "a", "seine").unwrap();
    assert_eq!(ann.fail(&backup).state, "42501");
    assert_eq!(client.fail(&format!("SELECT 1; {backup}")).state, "25001");
    assert_eq!(client.fail("BACKUP TO ''").state, "22023");
    assert_eq!(client.fail("BACKUP TO somewhere").state, "42601");
    for mistake in ["gs://bucket/backups", "S3:/bucket", "~/backups"] {
        assert_eq!(client.fail(&backup_to(Path::new(mistake))).state, "42602");
    }
    for options in ["keep = 0", "keep = 'all'", "kept = 2"] {
        assert_eq!(client.fail(&format!("{backup} WITH ({options})")).state, "22023");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    std::os::unix::fs::symlink(server.data_folder(), folder.path().join("link")).unwrap();
    assert_eq!(client.fail(&backup_to(&server.data_folder())).state, "58P02");
    for inside in ["link/new", "link/segments/new", "link/scratch/seine-0/new"] {
        assert_eq!(client.fail(&backup_to(&folder.path().join(inside))).state, "42501");
    }

    client.run(&backup);
    assert!(tree(&folder.path().join("new")).iter().all(|entry| entry.mode() & 0o077 == 0));
    assert_eq!(client.fail(&backup_to(folder.path())).state, "58P02");
    let mut other = Seine::start();
    assert_eq!(other.connect().fail(&backup).state, "58P02");
    other.stop();
    assert_eq!(client.fail(&backup_to(&other.data_folder())).state, "58P02");
}

#[test]
fn nightly_backups_copy_what_changed_and_restore_by_time() {
    let folder = tempfile::tempdir().unwrap();
    let [clock, backup] = ["clock", "backup"].map(|name| folder.path().join(name));
    let set_day = |day: u32| fs::write(&clock, format!("2030-01-{day:02}T02:00:00Z")).unwrap();
    set_day(1);
    let server = Seine::start_with(&[("clock_file", clock.to_str().unwrap())]);
    let mut client = server.connect();
    client.run("CREATE TABLE t AS SELECT i, md5(i::text), 0 AS day FROM generate_series(1, 100000) i");
    client.run(&format!("CREATE FLOW nightly AS $$ {} WITH (keep = 3) $$", backup_to(&backup)));
    let mut sizes = Vec::new();
    for day in 1..=4 {
        set_day(day);
        client.run(&format!("UPDATE t SET day = {day} WHERE i % 100 = {day}; TRIGGER FLOW nightly"));
        wait_for(
            &mut client,
            "SELECT count(*) FROM sys.flow_runs WHERE state = 'succeeded'",
            &day.to_string(),
        );
        sizes.push(bytes_in(&backup));
    }
    assert!(sizes[1] - sizes[0] < sizes[0] / 50, "{sizes:?}");
    assert_intact(&backup);

    let last_day = |number: usize, arguments: &[&str]| {
        let data = folder.path().join(format!("restored-{number}"));
        let (code, output) = restore(&backup, arguments, &data);
        assert_eq!(code, Some(0), "{output}");
        assert!(tree(&data).iter().all(|entry| entry.mode() & 0o077 == 0));
        Seine::start_on(&data, &[]).connect().one("SELECT max(day), count(*) FROM t")
    };
    let times = [
        "2030-01-02T02:00:00Z",
        "2030-01-04 02:59:59+01",
        "2030-01-04",
        "2030-01-02T22:00[America/New_York]",
    ];
    for (number, (time, day)) in times.into_iter().zip([2, 3, 3, 3]).enumerate() {
        assert_eq!(last_day(number, &["--at", time]), format!("{day} | 100000"));
    }
    assert_eq!(last_day(9, &[]), "4 | 100000");
    for (arguments, data, complaint) in [
        (&["--at", "2030-01-01 23:00"][..], "none", "no generation at or before"),
        (&[], "restored-0", "not an empty folder"),
    ] {
        let (code, output) = restore(&backup, arguments, &folder.path().join(data));
        assert!(code == Some(1) && output.contains(complaint), "{output}");
    }
}

#[test]
fn a_restored_server_adds_to_the_backup_only_once_it_is_told_to() {
    let (server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let [backup, data] = ["backup", "data"].map(|name| folder.path().join(name));
    let last_run_is = |client: &mut Client, state: &str| {
        client.run("TRIGGER FLOW nightly");
        let outcome = "SELECT (SELECT state || coalesce(error ~ 'by hand', false)
                               FROM sys.flow_runs ORDER BY run_id DESC LIMIT 1)";
        wait_for(client, outcome, state);
    };
    let mut original = server.connect();
    original.run(&format!("CREATE FLOW nightly AS $$ {} WITH (keep = 1) $$", backup_to(&backup)));
    last_run_is(&mut original, "succeededfalse");
    assert_eq!(restore(&backup, &[], &data).0, Some(0));

    let restored = Seine::start_on(&data, &[]);
    let mut copy = restored.connect();
    last_run_is(&mut copy, "failedtrue");
    eventually("the backup to be free", || copy.query(&backup_to(&backup)).is_ok());
    last_run_is(&mut copy, "succeededfalse");
    last_run_is(&mut original, "failedtrue");
}

#[test]
fn serving_a_backup_opens_the_newest_generation_and_harms_none() {
    let (server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let backup = folder.path().join("backup");
    let mut client = server.connect();
    client.run(&format!("CREATE TABLE t AS {MANY}"));
    client.run(&backup_to(&backup));
    client.run(&format!("INSERT INTO t {MANY}"));
    client.run(&backup_to(&backup));

    let mut served = Seine::start_on(&backup, &[]);
    assert_eq!(served.connect().one("SELECT count(*) FROM t"), "40000");
    assert_eq!(client.fail(&backup_to(&backup)).state, "55006");
    served.connect().run(&format!("DROP TABLE t; CREATE TABLE mine AS {MANY}"));
    served.restart();
    assert_eq!(served.connect().one("SELECT count(*) FROM mine"), "20000");
    served.stop();
    assert_intact(&backup);

    client.run(&format!("INSERT INTO t {MANY}"));
    client.run(&backup_to(&backup));
    served.restart();
    assert_eq!(served.connect().one("SELECT count(*) FROM t"), "60000");
    let earlier = Seine::start_on(&backup.join("set-aside/served-from-generation-2"), &[]);
    assert_eq!(earlier.connect().one("SELECT count(DISTINCT hash) FROM mine"), "20000");
}

#[test]
fn a_damaged_segment_gives_a_warning_and_a_backup_of_everything_else() {
    let (server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let [backup, data] = ["backup", "data"].map(|name| folder.path().join(name));
    let mut client = server.connect();
    client.run(&format!("CREATE TABLE hurt AS {MANY}"));
    let file = segment_files(&server).pop_first().unwrap();
    client.run(&format!("CREATE TABLE spared AS {MANY}"));
    flip_middle_byte(&file);
    let name = file.file_name().unwrap().to_str().unwrap();
    let notices = client.query(&backup_to(&backup)).unwrap().notices;
    assert!(notices[0].starts_with("WARNING: table \"hurt\"") && notices[0].contains(name), "{notices:?}");
    let log = server.log_tail();
    assert!(log.contains(r#"session{id=1 user="seine" database="seine"}:statement{query_id=3}"#), "{log}");

    let (code, output) = restore(&backup, &[], &data);
    assert!(code == Some(1) && output.contains("hurt") && !output.contains("spared"), "{output}");
    let restored = Seine::start_on(&data, &[]);
    assert_eq!(restored.connect().one("SELECT count(DISTINCT hash) FROM spared"), "20000");
    assert_eq!(restored.connect().fail("SELECT sum(i), max(hash || '') FROM hurt").state, "XX001");
}
