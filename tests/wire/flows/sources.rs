//! Each file lands exactly once.

use std::fs::{self, File};
use std::thread::{self, sleep};
use std::time::{Duration, UNIX_EPOCH};

use super::{Inbox, LOAD};

#[test]
fn a_file_is_processed_by_the_commit_of_its_rows() {
    let mut inbox = Inbox::new("0s");
    inbox.drop_orders("a.csv", [1, 2]);
    inbox.drop_text("other.txt", "not matched");
    inbox.drop_text(".hidden.csv", "not matched");
    inbox.expect_files(&["a.csv | unprocessed"]);

    let mut loader = inbox.server.connect();
    for undo in ["ROLLBACK TO s", "ROLLBACK"] {
        assert_eq!(loader.query(&format!("BEGIN; SAVEPOINT s; {LOAD}")).unwrap().tag, "COPY 2");
        assert_eq!(
            inbox.sql.one("SELECT state, (SELECT count(*) FROM orders) FROM sys.files"),
            "in_process | 0"
        );
        assert_eq!(loader.query(LOAD).unwrap().tag, "COPY 0");
        loader.run(undo);
        assert_eq!(inbox.sql.one("SELECT state FROM sys.files"), "unprocessed");
    }
    loader.run(&format!("BEGIN; {LOAD}"));
    inbox.restart();
    assert_eq!(
        inbox.sql.one("SELECT state, (SELECT count(*) FROM orders) FROM sys.files"),
        "unprocessed | 0"
    );

    inbox.sql.run(LOAD);
    inbox.restart();
    assert_eq!(inbox.sql.query(LOAD).unwrap().tag, "COPY 0");
    assert_eq!(inbox.sql.one("SELECT state, row_count, bytes FROM sys.files"), "processed | 2 | 18");
    assert_eq!(inbox.ids(), "{1,2}");
}

#[test]
fn an_old_snapshot_loads_no_file_twice() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run("CREATE TABLE plain (LIKE orders)");
    let load = LOAD.replace("COPY orders", "COPY plain");
    inbox.drop_orders("a.csv", [1]);
    let mut old = inbox.server.connect();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM plain");
    inbox.sql.run(&load);
    inbox.drop_orders("b.csv", [2]);
    old.run(&format!("{load}; COMMIT"));
    assert_eq!(inbox.sql.run("SELECT id FROM plain ORDER BY 1"), ["1", "2"]);
}

#[test]
fn a_file_waits_until_it_has_settled_and_is_checked_at_the_commit() {
    let mut inbox = Inbox::new("1 minute");
    let mut size = 0;
    let mut write = |inbox: &mut Inbox, text: &str| {
        inbox.append("a.csv", text);
        size += text.len();
        inbox.expect("SELECT bytes FROM sys.files", &[&size.to_string()]);
    };
    for piece in ["id,amount\n1,", "1\n2,1", "0\n"] {
        write(&mut inbox, piece);
        inbox.advance(59);
        assert_eq!(inbox.sql.query(LOAD).unwrap().tag, "COPY 0");
        assert_eq!(inbox.sql.one("SELECT state, settled FROM sys.files"), "unprocessed | f");
    }
    inbox.advance(1);
    let mut loader = inbox.server.connect();
    assert_eq!(loader.query(&format!("BEGIN; {LOAD}")).unwrap().tag, "COPY 2");
    write(&mut inbox, "3,100\n");
    assert_eq!(loader.fail("COMMIT").state, "40001");
    assert_eq!(inbox.sql.query(LOAD).unwrap().tag, "COPY 0");
    inbox.advance(60);
    inbox.sql.run(LOAD);
    assert_eq!(inbox.sql.one("SELECT count(*), sum(amount) FROM orders"), "3 | 111.00");
}

#[test]
fn content_decides_what_is_new() {
    let mut inbox = Inbox::new("0s");
    inbox.drop_orders("a.csv", [1]);
    inbox.drop_orders("b.csv", [1]);
    inbox.sql.run(LOAD);
    inbox.expect_files(&["a.csv | processed", "b.csv | duplicate"]);

    // The same bytes again under their own name, and under a new one after the first is gone.
    inbox.drop_orders("b.csv", [1]);
    fs::rename(inbox.path("a.csv"), inbox.path("c.csv")).unwrap();
    inbox.expect_files(&["a.csv | processed", "b.csv | duplicate", "c.csv | duplicate"]);
    assert_eq!(inbox.sql.query(LOAD).unwrap().tag, "COPY 0");

    // Other bytes under an old name, with the same size and time.
    inbox.drop_orders("d.csv", [2]);
    inbox.sql.run(LOAD);
    inbox.drop_orders("d.csv", [3]);
    inbox.drop_orders("0-late.csv", [4]);
    File::open(inbox.path("0-late.csv"))
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(86_400))
        .unwrap();
    inbox.sql.run(LOAD);
    assert_eq!(inbox.ids(), "{1,2,3,4}");
    inbox.restart();
    inbox.drop_orders("d.csv", [3]);
    assert_eq!(inbox.sql.query(LOAD).unwrap().tag, "COPY 0");
    let counts =
        "SELECT processed_count, duplicate_count, unprocessed_count + settling_count FROM sys.sources";
    assert_eq!(inbox.sql.one(counts), "4 | 2 | 0");
}

#[test]
fn a_bad_file_fails_alone_and_can_be_retried() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run("CREATE TABLE keyed (id int PRIMARY KEY, amount int)");
    let load = LOAD.replace("COPY orders", "COPY keyed");
    inbox.drop_orders("a.csv", [1]);
    inbox.drop_text("b.csv", "id,amount\n2,1\n3,oops\n");
    inbox.drop_orders("c.csv", [4, 5, 1]);
    inbox.drop_orders("d.csv", [6]);

    // A fault of the statement is none of the files'.
    assert_eq!(inbox.sql.fail("COPY keyed FROM SOURCE orders_in (FORMAT nothing)").state, "22023");
    let reply = inbox.sql.query(&load).unwrap();
    assert_eq!((reply.tag.as_str(), reply.notices.len()), ("COPY 2", 2));
    inbox.restart();
    let failed =
        "SELECT error_line, split_part(error, E'\\n', 1) FROM sys.files WHERE state = 'failed' ORDER BY path";
    assert_eq!(
        inbox.sql.run(failed),
        [
            "3 | invalid input syntax for type integer: \"oops\"",
            "4 | duplicate key value violates unique constraint \"keyed_pkey\""
        ]
    );
    assert!(inbox.sql.query(&load).unwrap().notices.is_empty());

    inbox.sql.run("DELETE FROM keyed WHERE id = 1");
    inbox.sql.run(&format!("ALTER SOURCE orders_in RETRY '{}'", inbox.path("c.csv")));
    inbox.expect_files(&["a.csv | processed", "b.csv | failed", "c.csv | unprocessed", "d.csv | processed"]);
    inbox.sql.run("ALTER SOURCE orders_in RETRY");
    assert_eq!(inbox.sql.query(&load).unwrap().notices.len(), 1);
    // A mended file needs no RETRY.
    inbox.drop_orders("b.csv", [2, 3]);
    inbox.sql.run(&load);
    inbox.expect_files(&["a.csv | processed", "b.csv | processed", "c.csv | processed", "d.csv | processed"]);
    assert_eq!(inbox.sql.one("SELECT count(*), sum(id) FROM keyed"), "6 | 21");
}

#[test]
fn a_bad_file_takes_back_the_members_that_it_added() {
    let mut inbox = Inbox::new("0s");
    inbox.drop_text("a.csv", &format!("id,amount\n{}x,1\n", "1,1\n".repeat(2500)));
    inbox.drop_orders("b.csv", 1..=1200);
    inbox.sql.run(LOAD);
    assert_eq!(inbox.sql.run("SELECT row_count FROM sys.cluster_members ORDER BY position"), ["1000", "200"]);
    assert_eq!(inbox.sql.one("SELECT error_line FROM sys.files WHERE state = 'failed'"), "2502");
}

#[test]
fn subfolders_and_a_folder_that_comes_later_are_watched() {
    let mut inbox = Inbox::new("0s");
    let create = format!(
        "DROP SOURCE orders_in; CREATE SOURCE orders_in FROM '{}' WITH (settle = 0)",
        inbox.path("in/**/*.csv")
    );
    assert!(inbox.sql.query(&create).unwrap().notices[0].contains("does not exist yet"));
    assert_eq!(inbox.sql.fail(LOAD).state, "58P01");
    assert_eq!(inbox.sql.one("SELECT error LIKE 'could not list folder%' FROM sys.sources"), "t");
    fs::create_dir_all(inbox.path("in/2030/01")).unwrap();
    inbox.drop_orders("in/top.csv", [1]);
    inbox.drop_orders("in/2030/01/deep.csv", [2]);
    inbox.expect_files(&["deep.csv | unprocessed", "top.csv | unprocessed"]);
    fs::remove_file(inbox.path("in/top.csv")).unwrap();
    fs::create_dir(inbox.path("in/folder.csv")).unwrap();
    inbox.drop_orders("in/folder.csv/inner.csv", [3]);
    inbox.sql.run(LOAD);
    assert_eq!(inbox.ids(), "{2,3}");
}

#[test]
fn kills_and_rival_loaders_neither_lose_nor_repeat_a_file() {
    const ROUNDS: u64 = 6;
    const FILES: u64 = 8;
    const ROWS: u64 = 600;
    let mut inbox = Inbox::new("0s");
    inbox.sql.run(&format!("CREATE FLOW load ON orders_in WHEN unprocessed_count > 0 AS $$ {LOAD} $$"));
    for round in 0..ROUNDS {
        let mut rival = inbox.server.connect();
        let rival = thread::spawn(move || while rival.query(LOAD).is_ok() {});
        for file in round * FILES..(round + 1) * FILES {
            inbox.drop_orders(&format!("{file}.csv"), file * ROWS..(file + 1) * ROWS);
            sleep(Duration::from_millis(rand::random_range(0..20)));
        }
        inbox.restart();
        rival.join().unwrap();
        // The views show the present, so loads are kept out while they are compared with the rows.
        inbox.sql.run("BEGIN; LOCK orders");
        let stored = "SELECT (SELECT count(*) FROM orders) = coalesce(sum(row_count), 0) FROM sys.files";
        assert_eq!(inbox.sql.one(stored), "t");
        inbox.sql.run("COMMIT");
    }
    inbox.expect(
        "SELECT state, count(*) FROM sys.files GROUP BY 1",
        &[&format!("processed | {}", ROUNDS * FILES)],
    );
    let rows = ROUNDS * FILES * ROWS;
    assert_eq!(inbox.sql.one("SELECT count(*), count(DISTINCT id) FROM orders"), format!("{rows} | {rows}"));
}

#[test]
fn a_file_that_cannot_be_decoded_fails_alone() {
    let mut inbox = Inbox::new("0s");
    for (format, suffix) in [("csv", "gz"), ("csv", "zst"), ("parquet", "parquet"), ("binary", "bin")] {
        let (good, pattern) = (inbox.path(&format!("good.{suffix}")), inbox.path(&format!("*.{suffix}")));
        let rows = "SELECT i::int8 AS id, 1::numeric(12, 2) AS amount FROM generate_series(1, 500) i";
        inbox.sql.run(&format!("COPY ({rows}) TO '{good}' (FORMAT {format})"));
        let bytes = fs::read(good).unwrap();
        fs::write(inbox.path(&format!("cut.{suffix}")), &bytes[..bytes.len() / 2]).unwrap();
        let mut garbled = bytes;
        garbled[4..60].fill(0xFF);
        fs::write(inbox.path(&format!("garbled.{suffix}")), garbled).unwrap();
        inbox.sql.run(&format!("CREATE SOURCE {suffix} FROM '{pattern}' WITH (settle = 0)"));
        let reply = inbox.sql.query(&format!("COPY orders FROM SOURCE {suffix} (FORMAT {format})")).unwrap();
        assert_eq!((reply.tag.as_str(), reply.notices.len()), ("COPY 500", 2), "{suffix}");
    }
    assert_eq!(inbox.sql.one("SELECT count(*) FROM orders"), "2000");
}

#[test]
fn a_narrow_binary_field_or_an_end_marker_fails_its_file_and_loses_no_row() {
    let mut inbox = Inbox::new("0s");
    let (narrow, pattern) = (inbox.path("narrow.bin"), inbox.path("*.bin"));
    inbox.sql.run(&format!("COPY (SELECT 1::int2, 1.5) TO '{narrow}' (FORMAT binary)"));
    fs::write(inbox.path("marked.dot"), "1,1\n\\.\n2,2\n").unwrap();
    fs::write(inbox.path("marked.tab"), "1\t1\n\\.\n2\t2\n\\.\n").unwrap();
    for (format, pattern) in
        [("binary", pattern), ("csv", inbox.path("*.dot")), ("text", inbox.path("*.tab"))]
    {
        inbox.sql.run(&format!("CREATE SOURCE of_{format} FROM '{pattern}' WITH (settle = 0)"));
        let reply =
            inbox.sql.query(&format!("COPY orders FROM SOURCE of_{format} (FORMAT {format})")).unwrap();
        assert_eq!((reply.tag.as_str(), reply.notices.len()), ("COPY 0", 1), "{format}");
    }
    assert_eq!(inbox.sql.one("SELECT count(*) FROM sys.files WHERE state = 'failed'"), "3");
    fs::write(inbox.path("marked.tab"), "1\t1\n2\t2\n\\.\n").unwrap();
    assert_eq!(inbox.sql.query("COPY orders FROM SOURCE of_text").unwrap().tag, "COPY 2");
}

#[test]
fn a_backup_knows_which_files_it_holds() {
    let mut inbox = Inbox::new("0s");
    inbox.drop_orders("a.csv", [1]);
    inbox.sql.run(LOAD);
    let backup = inbox.path("backup");
    inbox.sql.run(&format!("BACKUP TO '{backup}'"));
    inbox.drop_orders("b.csv", [2]);
    inbox.sql.run(LOAD);

    inbox.server.kill();
    fs::remove_dir_all(inbox.server.data_folder()).unwrap();
    fs::rename(backup, inbox.server.data_folder()).unwrap();
    inbox.restart();
    assert_eq!(inbox.sql.query(LOAD).unwrap().tag, "COPY 1");
    assert_eq!(inbox.ids(), "{1,2}");
}
