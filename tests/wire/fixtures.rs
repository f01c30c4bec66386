//! A data folder of each format version, in `tests/fixtures`, which every later version must open whole.
//!
//! Beside each lie the questions that were put to the server that wrote it, and the answers that it gave.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::concurrency::wait_for;
use crate::durability::{assert_intact, wait_for_no_stray_file};
use crate::harness::{Client, Seine};

/// Starts a question's line among the answers.
const PROMPT: &str = "> ";
const INBOX: [(&str, &str); 6] = [
    ("good.csv", "1,one\n2,two\n3,three\n"),
    ("same.csv", "1,one\n2,two\n3,three\n"),
    ("bad.csv", "4,four\nx,\n"),
    ("first.txt", "1,one\n"),
    ("rewritten.txt", "2,two\n3,three\n"),
    ("same.txt", "1,one\n"),
];

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

/// Where the fixture of a server's own format belongs.
fn own_fixture(server: &Seine) -> PathBuf {
    let line = fs::read_to_string(server.data_folder().join("format")).unwrap();
    fixtures().join(format!("format-{}", line.split_whitespace().last().unwrap()))
}

fn copy_data(from: &Path, to: &Path) {
    fs::create_dir_all(to.join("segments")).unwrap();
    let segments = fs::read_dir(from.join("segments")).unwrap();
    let segments = segments.map(|entry| Path::new("segments").join(entry.unwrap().file_name()));
    for name in segments.chain(["format", "catalog.data"].map(PathBuf::from)) {
        fs::copy(from.join(&name), to.join(&name)).unwrap();
    }
}

/// A question for each table, that reads every value in it.
fn sums(client: &mut Client) -> Vec<String> {
    let tables = client.run("SELECT schema_name || '.' || table_name FROM sys.tables ORDER BY 1");
    let sum =
        |table| format!("SELECT count(*), md5(string_agg(t::text, ';' ORDER BY t::text)) FROM {table} t");
    tables.into_iter().map(sum).collect()
}

/// Format 1 had only some of the reference systems, which the first start adds to.
fn without_added_systems(question: &str) -> String {
    question.replace(
        "public.spatial_ref_sys t",
        "public.spatial_ref_sys t WHERE srid IN (3857, 4326) OR srid / 100 IN (326, 327) AND srid % 100 BETWEEN 1 AND 60",
    )
}

/// The lines of a question and its answer. What it changes is rolled back.
fn ask(client: &mut Client, question: &str) -> Vec<String> {
    client.run("BEGIN");
    let answer = client.run(&without_added_systems(question));
    client.run("ROLLBACK");
    [vec![format!("{PROMPT}{question}")], answer].concat()
}

#[test]
fn jsonb_of_format_1_equals_new_values() {
    let copy = tempfile::tempdir().unwrap();
    copy_data(&fixtures().join("format-1/data"), copy.path());
    let server = Seine::start_on(copy.path(), &[]);
    let mut client = server.connect();
    client.run("CREATE TABLE mixed AS SELECT tree FROM every_type UNION ALL SELECT tree::text::jsonb FROM every_type");
    let groups =
        "SELECT tree, tree #> '{b,2}', count(*) % 2, bool_and(tree @> '{\"b\": [1.5]}' AND tree ? 'b')
        FROM mixed WHERE tree < '{\"b\": [1.5, null, 2]}' GROUP BY tree ORDER BY tree";
    assert_eq!(
        client.run(groups),
        [r#"{"b": [1.50, null, 0]} | 0 | 0 | t"#, r#"{"b": [1.50, null, 1]} | 1 | 0 | t"#]
    );
}

fn make() {
    let (mut server, inbox) = (Seine::start(), tempfile::tempdir().unwrap());
    INBOX.into_iter().for_each(|(name, text)| fs::write(inbox.path().join(name), text).unwrap());
    let read = |name| fs::read_to_string(fixtures().join(name)).unwrap();
    let mut client = server.connect();
    for commit in read("contents.sql").split("\n\n") {
        match commit {
            "REWRITE" => fs::write(inbox.path().join("rewritten.txt"), "3,three\n4,four\n5,five\n").unwrap(),
            _ => _ = client.run(&commit.replace("INBOX", inbox.path().to_str().unwrap())),
        }
    }
    wait_for(
        &mut client,
        "SELECT count(*) FROM sys.files WHERE state IN ('processed', 'duplicate', 'failed')",
        "6",
    );
    wait_for(&mut client, "SELECT count(*) FROM sys.flow_runs WHERE state = 'running'", "0");
    let kinds = "SELECT bool_or(deleted_rows > 0), bool_or(files = '{}'), bool_or(cardinality(files) > 1)";
    assert_eq!(client.one(&format!("{kinds} FROM sys.segments")), "t | t | t");

    // The approved file waits only while it is there, and no later server will find it.
    assert_eq!(client.one("SELECT path LIKE '%same.txt' FROM sys.files WHERE state = 'unprocessed'"), "t");

    let listed = read("questions.sql");
    let listed = listed.lines().filter(|line| !line.starts_with("--")).map(str::to_owned);
    let questions: Vec<_> = sums(&mut client).into_iter().chain(listed).collect();
    let answers: Vec<_> = questions.iter().flat_map(|question| ask(&mut client, question)).collect();

    // As a crash leaves it, so that the catalog has more than a compaction writes.
    wait_for_no_stray_file(&server);
    server.kill();
    let folder = own_fixture(&server);
    _ = fs::remove_dir_all(&folder);
    copy_data(&server.data_folder(), &folder.join("data"));
    fs::write(folder.join("answers.txt"), answers.join("\n") + "\n").unwrap();
}

fn open_whole(folder: &Path) {
    let (copy, answers) =
        (tempfile::tempdir().unwrap(), fs::read_to_string(folder.join("answers.txt")).unwrap());
    copy_data(&folder.join("data"), copy.path());
    assert_intact(copy.path());
    let mut server = Seine::start_on(copy.path(), &[]);
    let mut client = server.connect();
    let lines: Vec<_> = answers.lines().collect();
    let records: Vec<_> = lines.chunk_by(|_, next| !next.starts_with(PROMPT)).collect();
    for record in &records {
        assert_eq!(ask(&mut client, &record[0][PROMPT.len()..]), *record);
    }
    assert_eq!(client.one("DELETE FROM spatial_ref_sys WHERE srid = 27700 RETURNING auth_srid"), "27700");
    let mut ann = Client::connect(server.address(), "ann", "a", "seine").unwrap();
    assert_eq!(ann.one("SELECT count(*) FROM customers"), "2");

    // Rewritten by this version, it must hold the same rows.
    client.run("VACUUM");
    assert!(server.stop().success());
    assert_intact(copy.path());
    server.restart();
    let mut client = server.connect();
    assert_eq!(client.one("SELECT count(*) FROM spatial_ref_sys WHERE srid = 27700"), "0");
    for question in sums(&mut client) {
        let answer = ask(&mut client, &question);
        assert!(records.iter().any(|record| answer == *record), "{answer:?}");
    }
}

#[test]
fn the_folder_of_every_format_version_opens_whole() {
    if env::var_os("MAKE_FIXTURE").is_some() {
        make();
    }
    assert!(
        own_fixture(&Seine::start()).is_dir(),
        "this format version has no fixture: run tests/fixtures/make"
    );
    let folders = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    folders.filter(|path| path.is_dir()).for_each(|folder| open_whole(&folder));
}
