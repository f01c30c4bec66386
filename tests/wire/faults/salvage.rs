//! A damaged catalog, an older one put back, and `seine check --salvage`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::durability::{MANY, assert_intact, flip_middle_byte, run, segment_files};
use crate::harness::{Client, Seine};

const CATALOG: &str = "catalog.data";

/// Overwrites the last place in the catalog that holds `marker`, beyond any correction.
fn spoil_catalog(server: &Seine, marker: &str) {
    let path = server.data_folder().join(CATALOG);
    let bytes = fs::read(&path).unwrap();
    let place = bytes.windows(marker.len()).rposition(|window| window == marker.as_bytes()).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&vec![b'?'; marker.len()], place as u64).unwrap();
}

fn salvage(server: &Seine, target: &Path) -> (Option<i32>, String) {
    run(&["check", "--salvage", target.to_str().unwrap()], &server.data_folder())
}

#[test]
fn a_checkpoint_heals_the_catalog_and_keeps_the_positions_of_sequences() {
    let mut server = Seine::start();
    let mut client = server.connect();
    client.run("CREATE TABLE a_name_to_find (id serial); INSERT INTO a_name_to_find DEFAULT VALUES");
    spoil_catalog(&server, "a_name_to_find");
    client.run("CHECKPOINT");
    // These draw values that the stored position covers already, so their commits store none.
    (0..5).for_each(|_| _ = client.run("INSERT INTO a_name_to_find DEFAULT VALUES"));
    server.kill();
    assert_intact(&server.data_folder());
    server.restart();
    let mut client = server.connect();
    client.run("INSERT INTO a_name_to_find DEFAULT VALUES");
    assert_eq!(client.one("SELECT count(DISTINCT id) FROM a_name_to_find"), "7");
}

#[test]
fn an_older_catalog_sets_newer_segments_aside_until_the_newer_is_back() {
    let mut server = Seine::start();
    let catalog = server.data_folder().join(CATALOG);
    server.connect().run(&format!("CREATE TABLE t AS {MANY}"));
    // The older catalog comes with its `uncommitted/`, both copied in the middle of a load.
    let mut client = server.connect();
    client.run(&format!("BEGIN; CREATE TABLE newer AS {MANY}"));
    let older = fs::read(&catalog).unwrap();
    let link =
        fs::read_dir(server.data_folder().join("uncommitted")).unwrap().next().unwrap().unwrap().path();
    let linked = fs::read(&link).unwrap();
    client.run("COMMIT");
    server.kill();
    fs::write(link, linked).unwrap();
    let newer = fs::read(&catalog).unwrap();

    fs::write(&catalog, older).unwrap();
    server.restart();
    assert!(server.log_tail().contains("it was set aside"), "{}", server.log_tail());
    server.connect().run(&format!("INSERT INTO t {MANY}"));
    server.kill();
    fs::write(&catalog, newer).unwrap();
    server.restart();
    assert_eq!(server.connect().one("SELECT count(DISTINCT hash) FROM newer"), "20000");
}

#[test]
fn a_salvage_keeps_all_that_can_be_read_and_lists_the_rest() {
    let (mut server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let mut client = server.connect();
    client.run(&format!("CREATE TABLE hurt AS {MANY}"));
    let file = segment_files(&server).pop_first().unwrap();
    for definition in [
        "CREATE USER ann PASSWORD 'a'; CREATE ROLE role_to_lose; CREATE SCHEMA schema_to_lose",
        &format!("CREATE TABLE schema_to_lose.spared AS {MANY}; CREATE INDEX ON schema_to_lose.spared (i)"),
        "ALTER TABLE schema_to_lose.spared OWNER TO role_to_lose",
        &format!("CREATE TABLE table_to_lose AS {MANY}"),
        "CREATE TABLE member (i int, hash text); CREATE CLUSTER whole FROM table_to_lose, member",
        "CREATE TABLE small (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY); INSERT INTO small DEFAULT VALUES",
    ] {
        client.run(definition);
    }
    assert_eq!(salvage(&server, &folder.path().join("early")).0, Some(1));
    server.stop();
    let (code, output) = salvage(&server, &folder.path().join("whole"));
    assert!(code == Some(0) && output.contains("nothing was lost"), "{output}");

    flip_middle_byte(&file);
    for marker in ["role_to_lose", "schema_to_lose", "table_to_lose", "small_id_seq"] {
        spoil_catalog(&server, marker);
    }
    let target = folder.path().join("new");
    let (code, output) = salvage(&server, &target);
    assert_eq!(code, Some(1), "{output}");
    for finding in
        ["table \"hurt\"", "4096 of its 20000 rows are lost", "a member of \"whole\"", "set-aside/"]
    {
        assert!(output.contains(finding), "{output}");
    }
    assert!(salvage(&server, &target).1.contains("not an empty folder"));

    assert_intact(&target);
    let salvaged = Seine::start_on(&target, &[]);
    Client::connect(salvaged.address(), "ann", "a", "seine").unwrap();
    let mut client = salvaged.connect();
    assert_eq!(client.one("SELECT count(*) FROM hurt WHERE hash = md5(i::text)"), "15904");
    let schema = client.one("SELECT schema_name FROM sys.tables WHERE table_name = 'spared'");
    assert_eq!(client.one(&format!("SELECT count(DISTINCT hash) FROM {schema}.spared")), "20000");
    assert_eq!(client.one("SELECT count(*) FROM whole"), "0");
    assert_eq!(client.fail("INSERT INTO small VALUES (1)").state, "23505");
}

#[test]
fn a_table_whose_last_definition_is_lost_is_not_passed_off_as_sound() {
    let (mut server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let mut client = server.connect();
    client.run(
        "CREATE USER ann PASSWORD 'a'; CREATE TABLE grown AS SELECT 1 AS a; GRANT SELECT ON grown TO ann",
    );
    client.run("CREATE TABLE retyped AS SELECT 1 AS a");
    client
        .run("REVOKE SELECT ON grown FROM ann; ALTER TABLE grown ADD z text; UPDATE grown SET z = 'secret'");
    client.run("ALTER TABLE retyped ALTER a TYPE text");
    client.run("ALTER USER ann NOLOGIN");
    server.kill();
    ["grown", "retyped", "SCRAM-SHA-256"].into_iter().for_each(|marker| spoil_catalog(&server, marker));
    let (code, output) = salvage(&server, folder.path());
    assert!(code == Some(1) && output.contains("grown_unverified"), "{output}");

    let salvaged = Seine::start_on(folder.path(), &[]);
    assert!(Client::connect(salvaged.address(), "ann", "a", "seine").is_err());
    let mut client = salvaged.connect();
    assert_eq!(client.one("SELECT has_table_privilege('ann', 'grown_unverified', 'SELECT')"), "f");
    assert_eq!(client.one("ALTER TABLE grown_unverified ADD q text; TABLE grown_unverified"), "1 | NULL");
    assert_eq!(client.one("SELECT count(*) FROM retyped_unverified"), "0");
}

#[test]
fn a_member_that_has_lost_its_not_null_leaves_its_cluster() {
    let (mut server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let mut client = server.connect();
    client.run("CREATE TABLE loose_member AS SELECT 1 AS a");
    client.run("ALTER TABLE loose_member ALTER a SET NOT NULL");
    client.run("CREATE CLUSTER whole (a int NOT NULL) WITH (rows_per_member = 1000)");
    client.run("ALTER CLUSTER whole ADD loose_member");
    server.kill();
    spoil_catalog(&server, "loose_member");
    let (code, output) = salvage(&server, folder.path());
    assert!(code == Some(1) && output.contains("no longer fits cluster \"whole\""), "{output}");
    assert_intact(folder.path());
}
