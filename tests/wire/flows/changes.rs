//! A file that is still being written, or that grows or changes after its load: no row loads twice, and no part
//! of a row at all.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::chown;
use std::path::Path;
use std::process::Command;
use std::time::UNIX_EPOCH;

use super::{Inbox, LOAD};
use crate::harness::{Client, Seine};

const HEADER: &str = "id,amount\n";
const CANNOT_TELL: &str = "the file has been rewritten, and it cannot be told which of its rows are new";
const IN_TABLE: &str = "the file has been rewritten, and has a row that is in the table";
const UNTERMINATED: &str = "the last line has no line end, and may be only part of a row";

impl Inbox {
    /// Runs a load once no file is taken for open, and counts the rows. A process that another test starts may
    /// hold a copy of a descriptor for a moment.
    #[track_caller]
    fn copy(&mut self, load: &str) -> u64 {
        let mut rows = 0;
        loop {
            rows += self.sql.query(load).unwrap().tag["COPY ".len()..].parse::<u64>().unwrap();
            if self.sql.one("SELECT count(*) FROM sys.files WHERE state = 'unprocessed'") == "0" {
                return rows;
            }
        }
    }

    /// The first line of each failed file's error.
    fn failures(&mut self) -> Vec<String> {
        let folder = self.path("");
        self.sql.run(&format!(
            "SELECT replace(split_part(error, E'\\n', 1), '{folder}', '') FROM sys.files WHERE state = 'failed' ORDER BY path"
        ))
    }

    fn retry(&mut self, name: &str) {
        self.sql.run(&format!("ALTER SOURCE orders_in RETRY '{}'", self.path(name)));
    }

    /// Makes the source take every file whose name starts with `in`.
    fn take_any_type(&mut self) {
        let pattern = self.path("in*");
        self.sql.run(&format!(
            "DROP SOURCE orders_in; CREATE SOURCE orders_in FROM '{pattern}' WITH (settle = 0)"
        ));
    }

    /// The bytes that COPY writes for these orders. `suffix` chooses the compression.
    fn export(&mut self, ids: &str, suffix: &str, options: &str) -> Vec<u8> {
        let path = self.path(&format!("export.{suffix}"));
        let rows = format!("SELECT id::int8, 1::numeric(12, 2) AS amount FROM unnest('{ids}'::int[]) id");
        self.sql.run(&format!("COPY ({rows}) TO '{path}' ({options})"));
        fs::read(path).unwrap()
    }
}

/// A writer, which has written the header, pauses in a row and at a line's end.
fn write_with_pauses(inbox: &mut Inbox, mut file: File) {
    let mut bytes = HEADER.len();
    for piece in ["1,1\n2,1", "0\n", "3,100"] {
        file.write_all(piece.as_bytes()).unwrap();
        bytes += piece.len();
        let waiting = format!("{bytes} | f | the file is open for writing");
        inbox.expect("SELECT bytes, settled, error FROM sys.files", &[&waiting]);
        assert_eq!(inbox.sql.query(LOAD).unwrap().tag, "COPY 0");
    }
    inbox.sql.run(&format!("CREATE FLOW f ON orders_in WHEN unprocessed_count > 0 AS $$ {LOAD} $$"));
    assert_eq!(inbox.runs_after_a_test("f"), "0");
    drop(file);
    inbox.expect("SELECT count(*), sum(amount) FROM orders", &["3 | 111.00"]);
}

#[test]
fn a_file_that_is_open_for_writing_is_left() {
    let mut inbox = Inbox::new("0s");
    let mut file = File::create(inbox.path("a.csv")).unwrap();
    file.write_all(HEADER.as_bytes()).unwrap();
    inbox.restart();
    write_with_pauses(&mut inbox, file);
}

/// Only root can make another user's file, so for anyone else there is nothing to test.
#[cfg(target_os = "linux")]
#[test]
fn the_writer_of_another_users_file_is_known_from_events_or_else_doubted() {
    use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

    const NOBODY: u32 = 65534;
    // This binds only the test's thread, and the servers that it starts.
    if !rustix::process::geteuid().is_root()
        || remove_capability_from_bounding_set(CapabilitySet::LEASE).is_err()
    {
        return;
    }
    let foreign_file = |path: String| {
        let file = File::create(&path).unwrap();
        chown(path, Some(NOBODY), None).unwrap();
        file
    };
    let mut inbox = Inbox::new("0s");
    let mut file = foreign_file(inbox.path(".a"));
    file.write_all(HEADER.as_bytes()).unwrap();
    fs::rename(inbox.path(".a"), inbox.path("a.csv")).unwrap();
    write_with_pauses(&mut inbox, file);
    inbox.sql.run("DROP FLOW f");

    // As rsync does: write under a hidden name, close, set the time, rename.
    foreign_file(inbox.path(".b")).write_all(b"id,amount\n4,1").unwrap();
    File::open(inbox.path(".b")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    fs::rename(inbox.path(".b"), inbox.path("b.csv")).unwrap();
    assert_eq!(inbox.copy(LOAD), 1);

    // After a restart nothing is known of these two writers, and only the second may be in a row.
    let mut files = ["c.csv", "d.csv"].map(|name| foreign_file(inbox.path(name)));
    files[0].write_all(b"id,amount\n5,1\n").unwrap();
    files[1].write_all(b"id,amount\n6,1").unwrap();
    inbox.restart();
    assert_eq!(inbox.copy(LOAD), 1);
    assert_eq!(
        inbox.sql.one("SELECT error LIKE '%lacks CAP_LEASE%' FROM sys.files WHERE state = 'failed'"),
        "t"
    );
    files[0].write_all(b"7,1\n").unwrap();
    files[1].write_all(b"000").unwrap();
    drop(files);
    assert_eq!(inbox.copy(LOAD), 2);
    assert_eq!(inbox.sql.one("SELECT count(*), sum(amount) FROM orders"), "7 | 1114.00");
}

/// The first release made the folder `format-1`, with a source on `/proc/self/cwd/inbox/*.csv`. It loaded
/// these files, but for the order 1, which its WHERE left out.
#[cfg(target_os = "linux")]
#[test]
fn files_that_format_1_recorded_give_only_their_new_rows() {
    let loaded = [
        ("grown", "1,1\n2,1\n"),
        ("partial", "3,1\n4,1"),
        ("renamed", "5,1\n"),
        ("rewritten", "6,1\n"),
        ("same", "7,1\n"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("data");
    fs::create_dir_all(data.join("segments")).unwrap();
    for name in ["format", "catalog.data"] {
        let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("wire/flows/format-1").join(name);
        fs::copy(original, data.join(name)).unwrap();
    }
    // SAFETY: the file descriptors stay shared. The thread gets only a working directory of its own.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS) }.unwrap();
    std::env::set_current_dir(folder.path()).unwrap();
    let server = Seine::start_on(&data, &[]);
    let mut inbox = Inbox { sql: server.connect(), server, folder, seconds: 0 };

    fs::create_dir(inbox.path("inbox")).unwrap();
    for (name, rows) in loaded {
        inbox.append(&format!("inbox/{name}.csv"), format!("{HEADER}{rows}"));
    }
    fs::rename(inbox.path("inbox/renamed.csv"), inbox.path("inbox/moved.csv")).unwrap();
    inbox.append("inbox/moved.csv", "8,1\n");
    inbox.append("inbox/grown.csv", "9,1\n");
    inbox.append("inbox/partial.csv", "0\n");
    inbox.drop_text("inbox/rewritten.csv", "id,amount\n10,1\n6,1\n");
    assert_eq!(inbox.copy(LOAD), 2);
    assert_eq!(inbox.ids(), "{2,3,4,5,6,7,8,9}");
    assert_eq!(
        inbox.failures(),
        [
            "row 2 was only partly written when it was loaded from \"/proc/self/cwd/inbox/partial.csv\"",
            IN_TABLE
        ]
    );

    // A file that is replaced each day goes on loading, as long as the table shows that its rows are new.
    inbox.drop_text("inbox/rewritten.csv", "id,amount\n10,1\n11,1\n");
    assert_eq!(inbox.copy(LOAD), 2);
    inbox.sql.run("DELETE FROM orders WHERE id = 7");
    inbox.drop_text("inbox/same.csv", "id,amount\n12,1\n7,1\n");
    assert_eq!(inbox.copy(LOAD), 0);
    assert_eq!(inbox.failures()[1], CANNOT_TELL);
}

#[test]
fn only_the_new_rows_of_a_grown_file_are_loaded() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run("CREATE TABLE notes (id int PRIMARY KEY, note text)");
    let load = "COPY notes FROM SOURCE orders_in (FORMAT csv, HEADER) WHERE id <> 2";
    inbox.append("a.csv", "\u{feff}id,note\r\n");
    assert_eq!(inbox.copy(load), 0);
    inbox.append("a.csv", "1,\"two\r\nlines\"\r\n2,filtered\r\n3,\"paused\r\n");
    assert_eq!(inbox.copy(load), 0);
    assert_eq!(inbox.failures(), ["unterminated CSV quoted field"]);
    inbox.append("a.csv", "here\"\r\n");
    assert_eq!(inbox.copy(load), 2);

    // A load that is cut short leaves the place where it was.
    inbox.append("a.csv", "4,four\r\n");
    inbox.sql.run(&format!("BEGIN; {load}"));
    inbox.restart();
    inbox.append("a.csv", "5,five\r\nx,bad\r\n");
    assert_eq!(inbox.copy(load), 0);
    assert_eq!(inbox.sql.one("SELECT error_line FROM sys.files WHERE state = 'failed'"), "9");
    inbox.retry("a.csv");
    assert_eq!(inbox.copy(&load.replace("HEADER", "HEADER, ON_ERROR ignore")), 2);

    // The rows that were loaded are known by their bytes, if their values have changed type.
    inbox.sql.run("ALTER TABLE notes ALTER id TYPE bigint");
    let many: String = (6..60_000).map(|id| format!("{id},a note that makes several batches\r\n")).collect();
    inbox.append("a.csv", many);
    assert_eq!(inbox.copy(&load.replace("HEADER", "HEADER, ON_ERROR ignore")), 59_994);
    inbox.append("a.csv", "60000,last\r\n");
    assert_eq!(inbox.copy(&load.replace("HEADER", "HEADER, ON_ERROR ignore")), 1);
    assert_eq!(
        inbox.sql.run("SELECT skipped_rows, row_count FROM sys.files ORDER BY bytes"),
        ["0 | 0", "0 | 2", "3 | 2", "5 | 59994", "59999 | 1"]
    );
}

#[test]
fn a_grown_file_of_any_format_gives_only_its_new_rows() {
    let mut inbox = Inbox::new("0s");
    inbox.take_any_type();
    let formats = [("gz", "csv"), ("zst", "text"), ("bin", "binary"), ("parquet", "parquet"), ("gz", "auto")];
    for (first, (suffix, format)) in (10..).step_by(10).zip(formats) {
        let name = format!("in-{format}.{suffix}");
        let load = format!("COPY orders FROM SOURCE orders_in (FORMAT {format})");
        let written =
            if format == "auto" { "FORMAT csv, HEADER".to_owned() } else { format!("FORMAT {format}") };
        let mut replace = |ids: &[u64]| {
            let ids: Vec<_> = ids.iter().map(|id| (first + id).to_string()).collect();
            let bytes = inbox.export(&format!("{{{}}}", ids.join(",")), suffix, &written);
            fs::write(inbox.path(&name), bytes).unwrap();
            inbox.copy(&load)
        };
        assert_eq!(replace(&[1, 2]), 2, "{format}");
        assert_eq!(replace(&[1, 2, 3]), 1, "{format}");
        assert_eq!(replace(&[2, 3, 4]), 0, "{format}");
        assert_eq!(replace(&[5, 6]), 2, "{format}");
    }
    let member = inbox.export("{7}", "gz", "FORMAT csv");
    inbox.append("in-csv.gz", member);
    assert_eq!(inbox.copy("COPY orders FROM SOURCE orders_in (FORMAT csv)"), 1);
    assert_eq!(inbox.sql.one("SELECT count(*), count(DISTINCT id) FROM orders"), "26 | 26");
}

#[test]
fn a_grown_report_keeps_its_encoding_and_layout() {
    let mut inbox = Inbox::new("0s");
    let load = "COPY orders FROM SOURCE orders_in (FORMAT auto)";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    inbox.append("a.csv", utf16("\u{feff}Amount;ID\r\n1,50;1\r\n2,50;2\r\n"));
    assert_eq!(inbox.copy(load), 2);
    inbox.append("a.csv", utf16("3,25;3\r\n"));
    assert_eq!(inbox.copy(load), 1);
    assert_eq!(inbox.sql.one("SELECT sum(id), sum(amount) FROM orders"), "6 | 7.25");
}

#[test]
fn a_last_line_without_a_line_end_loads_unless_it_is_in_doubt() {
    let mut inbox = Inbox::new("0s");
    inbox.append("a.csv", "id,amount\n1,1");
    // It starts with all the bytes of the first, by chance.
    inbox.append("b.csv", "id,amount\n1,15");
    assert_eq!(inbox.copy(LOAD), 2);
    inbox.append("a.csv", "\n2,2");
    assert_eq!(inbox.copy(LOAD), 1);

    inbox.append("a.csv", "0\n3,3\n");
    for _ in 0..2 {
        assert_eq!(inbox.copy(LOAD), 0);
        assert_eq!(inbox.failures(), ["row 2 was only partly written when it was loaded from \"a.csv\""]);
        inbox.sql.run("ALTER SOURCE orders_in RETRY");
    }
    inbox.copy(LOAD);
    inbox.sql.run("DELETE FROM orders WHERE id = 2");
    inbox.retry("a.csv");
    inbox.restart();
    assert_eq!(inbox.copy(LOAD), 2);

    // This writer is known to end its lines.
    inbox.append("a.csv", "4,4");
    assert_eq!(inbox.copy(LOAD), 0);
    assert_eq!(inbox.failures(), [UNTERMINATED]);
    inbox.append("a.csv", "0\n");
    assert_eq!(inbox.copy(LOAD), 1);
    inbox.append("a.csv", "5,5");
    assert_eq!(inbox.copy(LOAD), 0);
    inbox.retry("a.csv");
    assert_eq!(inbox.copy(LOAD), 1);
    inbox.append("a.csv", "\n");
    assert_eq!(inbox.copy(LOAD), 0);
    inbox.sql.run("ALTER SOURCE orders_in SET (load_unterminated)");
    inbox.append("a.csv", "6,6");
    assert_eq!(inbox.copy(LOAD), 1);
    assert_eq!(
        inbox.sql.one("SELECT array_agg(amount::int ORDER BY id, amount) FROM orders"),
        "{1,15,20,3,40,5,6}"
    );
}

#[test]
fn a_rotated_or_copied_file_gives_only_its_new_rows() {
    let mut inbox = Inbox::new("0s");
    inbox.take_any_type();
    let load = "COPY orders FROM SOURCE orders_in (FORMAT csv)";
    inbox.append("in", "1,1.00\n2,1.00\n");
    assert_eq!(inbox.copy(load), 2);

    fs::rename(inbox.path("in"), inbox.path("in.1")).unwrap();
    inbox.append("in.1", "3,1.00\n");
    inbox.append("in", "4,1.00\n");
    assert_eq!(inbox.copy(load), 2);

    inbox.append("in", "5,1.00\n");
    fs::copy(inbox.path("in"), inbox.path("in.2")).unwrap();
    fs::write(inbox.path("in"), "").unwrap();
    assert_eq!(inbox.copy(load), 1);

    let packed = inbox.export("{1,2,3,6}", "gz", "FORMAT csv");
    fs::remove_file(inbox.path("in.1")).unwrap();
    inbox.append("in.3.gz", packed);
    assert_eq!(inbox.copy(load), 1);
    inbox.append("in.3", "1,1.00\n2,1.00\n3,1.00\n6,1.00\n");
    assert_eq!(inbox.copy(load), 0);

    // A copy that is older, and so shorter, than what has been loaded.
    inbox.append("in", "7,1\n8,1\n9,1\n");
    fs::copy(inbox.path("in"), inbox.path("in.4")).unwrap();
    inbox.append("in", "10,1\n");
    assert_eq!(inbox.copy(load), 4);
    assert_eq!(inbox.sql.one("SELECT state FROM sys.files WHERE path LIKE '%in.4'"), "duplicate");
    inbox.append("in.4", "11,1\n");
    assert_eq!(inbox.copy(load), 1);
    fs::remove_file(inbox.path("in.4")).unwrap();
    fs::remove_file(inbox.path("in")).unwrap();
    inbox.append("in.5", "7,1\n8,1\n");
    assert_eq!(inbox.copy(load), 0);
    assert_eq!(inbox.failures(), ["the file begins with rows that were loaded from \"in\""]);
    assert_eq!(inbox.ids(), "{1,2,3,4,5,6,7,8,9,10,11}");
}

#[test]
fn copies_of_different_ages_are_known_across_compression_and_in_parquet() {
    let mut inbox = Inbox::new("0s");
    inbox.take_any_type();
    for (ids, suffix, format, new_rows) in [
        ("{1,2}", "gz", "csv", 2),
        ("{1,2,3,4}", "csv", "csv", 2),
        ("{1,2,3}", "zst", "csv", 0),
        ("{1,2,5}", "zst", "csv", 1),
        ("{6,7}", "parquet", "parquet", 2),
        ("{6,7,8,9}", "parquet", "parquet", 2),
        ("{6,7,8}", "parquet", "parquet", 0),
    ] {
        let bytes = inbox.export(ids, suffix, &format!("FORMAT {format}"));
        inbox.append(&format!("in{ids}.{suffix}"), bytes);
        assert_eq!(
            inbox.copy(&format!("COPY orders FROM SOURCE orders_in (FORMAT {format})")),
            new_rows,
            "{ids}"
        );
    }
    assert_eq!(inbox.ids(), "{1,2,3,4,5,6,7,8,9}");

    // Rows that are alike only in the listed columns are not taken for the same.
    let load = "COPY orders (amount) FROM SOURCE orders_in (FORMAT parquet)";
    for (id, new_rows) in [(10, 1), (11, 0)] {
        let bytes = inbox.export(&format!("{{{id}}}"), "parquet", "FORMAT parquet");
        inbox.append(&format!("in{id}"), bytes);
        assert_eq!(inbox.copy(load), new_rows);
    }
    assert_eq!(inbox.failures(), ["the file begins with rows that were loaded from \"in10\""]);
}

#[test]
fn equal_bytes_are_other_rows_if_their_folders_give_other_values() {
    let mut inbox = Inbox::new("0s");
    let pattern = inbox.path("*/*.csv");
    inbox.sql.run(&format!(
        "CREATE TABLE sales (id int, amount int, shop int);
        DROP SOURCE orders_in; CREATE SOURCE orders_in FROM '{pattern}' WITH (settle = 0)"
    ));
    let load = "COPY sales FROM SOURCE orders_in (FORMAT auto)";
    for shop in [7, 8] {
        fs::create_dir(inbox.path(&format!("shop={shop}"))).unwrap();
        inbox.drop_orders(&format!("shop={shop}/a.csv"), [1]);
        inbox.drop_orders(&format!("shop={shop}/b.csv"), [1]);
    }
    assert_eq!(inbox.copy(load), 2);
    inbox.append("shop=7/a.csv", "2,1\n");
    inbox.append("shop=8/a.csv", "2,1\n3,1\n");
    assert_eq!(inbox.copy(load), 3);
    assert_eq!(inbox.sql.run("SELECT shop, sum(id) FROM sales GROUP BY 1 ORDER BY 1"), ["7 | 3", "8 | 6"]);

    // Where the folder gives no column a value, it makes no difference.
    fs::create_dir(inbox.path("shop=9")).unwrap();
    inbox.drop_orders("shop=9/c.csv", [4]);
    inbox.drop_orders("shop=8/c.csv", [4]);
    assert_eq!(inbox.copy(LOAD), 1);
}

#[test]
fn a_rewritten_file_fails_if_it_repeats_a_row() {
    let mut inbox = Inbox::new("0s");
    inbox.drop_orders("a.csv", 1..=1000);
    assert_eq!(inbox.copy(LOAD), 1000);
    let edited = (1..=1001).map(|id| if id == 1 { 0 } else { id }).collect();
    for ids in [edited, (1..=999).collect(), (1000..=3000).collect(), (300..=700).collect::<Vec<_>>()] {
        inbox.drop_text("a.csv", HEADER);
        inbox.copy(LOAD);
        inbox.drop_orders("a.csv", ids);
        assert_eq!(inbox.copy(LOAD), 0);
        assert!(inbox.failures()[0].starts_with("the file has been rewritten or truncated, and row"));
    }
    inbox.sql.run("TRUNCATE orders");
    inbox.retry("a.csv");
    assert_eq!(inbox.copy(LOAD), 401);
    inbox.drop_orders("a.csv", 5001..=6000);
    assert_eq!(inbox.copy(LOAD), 1000);
}

/// 2,000 ids, which interleave with those of any other day.
fn ids_of_day(day: u64) -> impl Iterator<Item = u64> {
    (0..2000).map(move |number| number * 10 + day)
}

#[test]
fn a_rewritten_file_fails_for_a_single_row_of_any_earlier_content() {
    let mut inbox = Inbox::new("0s");
    for day in [1, 2] {
        inbox.drop_orders("a.csv", ids_of_day(day));
        assert_eq!(inbox.copy(LOAD), 2000);
    }
    inbox.restart();
    for old_id in [5002, 12_342, 7771] {
        inbox.drop_orders("a.csv", ids_of_day(3).chain([old_id]));
        assert_eq!(inbox.copy(LOAD), 0);
        assert_eq!(inbox.failures(), [IN_TABLE]);
    }
    inbox.drop_orders("a.csv", ids_of_day(3));
    assert_eq!(inbox.copy(&format!("{LOAD} WHERE id < 10000")), 1000);
    inbox.drop_orders("a.csv", ids_of_day(4));
    assert_eq!(inbox.copy(&format!("{LOAD} WHERE id < 10000")), 1000);

    // A small content is known without the table.
    for (ids, new_rows) in [([30_001, 30_002], 2), ([30_003, 30_004], 2), ([30_005, 30_002], 0)] {
        inbox.sql.run("TRUNCATE orders");
        inbox.drop_orders("a.csv", ids);
        assert_eq!(inbox.copy(LOAD), new_rows);
    }
}

#[test]
fn without_the_old_rows_a_rewritten_file_loads_only_if_a_range_sets_it_apart() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run("CREATE TABLE staging (id text, day text)");
    let load = "COPY staging FROM SOURCE orders_in (FORMAT csv)";
    let rows = |day, date| ids_of_day(day).map(|id| format!("{id},{date}\n")).collect::<String>();
    for (day, date, new_rows) in [(1, "2030-01-01", 2000), (1, "2030-01-02", 2000), (2, "2030-01-02", 0)] {
        inbox.sql.run("TRUNCATE staging");
        inbox.drop_text("a.csv", &rows(day, date));
        assert_eq!(inbox.copy(load), new_rows);
    }
    assert_eq!(inbox.failures(), [CANNOT_TELL]);
    inbox.sql.run("ALTER SOURCE orders_in SET (load_duplicates); ALTER SOURCE orders_in RETRY");
    assert_eq!(inbox.copy(load), 2000);
}

#[test]
fn a_rewritten_file_tells_nothing_of_a_table_that_the_user_may_not_read() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run(
        "CREATE USER ann PASSWORD 'a'; GRANT INSERT ON orders TO ann; GRANT USAGE ON SOURCE orders_in TO ann",
    );
    inbox.drop_orders("a.csv", ids_of_day(1));
    assert_eq!(inbox.copy(LOAD), 2000);
    inbox.sql = Client::connect(inbox.server.address(), "ann", "a", "seine").unwrap();
    for extra_id in [5001, 5003] {
        inbox.drop_orders("a.csv", ids_of_day(2).chain([extra_id]));
        assert_eq!(inbox.copy(LOAD), 0);
        assert_eq!(inbox.failures(), [CANNOT_TELL]);
    }
}

#[test]
fn rows_are_known_again_when_the_columns_change_places() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run("CREATE TABLE pairs (a int, b int)");
    let load = "COPY pairs FROM SOURCE orders_in (FORMAT auto)";
    inbox.drop_text("a.csv", "a,b\n1,2\n");
    assert_eq!(inbox.copy(load), 1);
    inbox.drop_text("a.csv", "b,a\n2,1\n4,3\n");
    assert_eq!(inbox.copy(load), 1);
    assert_eq!(inbox.sql.run("SELECT * FROM pairs ORDER BY a"), ["1 | 2", "3 | 4"]);
}

#[test]
fn a_partial_row_after_a_header_or_in_a_gzip_member_is_not_loaded() {
    let gzip = |text: &str| {
        let plain = tempfile::NamedTempFile::new().unwrap();
        fs::write(&plain, text).unwrap();
        Command::new("gzip").arg("-c").arg(plain.path()).output().unwrap().stdout
    };
    let mut inbox = Inbox::new("0s");
    inbox.take_any_type();
    inbox.append("in.csv", HEADER);
    inbox.append("in.gz", gzip("id,amount\n2,1\n"));
    assert_eq!(inbox.copy(LOAD), 1);
    inbox.append("in.csv", "1,1");
    inbox.append("in.gz", gzip("3,1"));
    assert_eq!(inbox.copy(LOAD), 0);
    assert_eq!(inbox.failures(), [UNTERMINATED; 2]);
    inbox.append("in.csv", "0\n");
    inbox.append("in.gz", gzip("00\n"));
    assert_eq!(inbox.copy(LOAD), 2);
    assert_eq!(inbox.sql.one("SELECT sum(amount) FROM orders"), "111.00");
}

#[test]
fn a_duplicate_is_loaded_by_retry_or_by_an_option() {
    let mut inbox = Inbox::new("0s");
    inbox.sql.run(&format!("CREATE FLOW f ON orders_in WHEN unprocessed_count > 0 AS $$ {LOAD} $$"));
    inbox.drop_orders("a.csv", [1]);
    inbox.expect_files(&["a.csv | processed"]);
    inbox.drop_orders("b.csv", [1]);
    inbox.drop_orders("c.csv", [1]);
    inbox.expect("SELECT count(processed) FROM sys.files WHERE state = 'duplicate'", &["2"]);
    inbox.sql.run("ALTER SOURCE orders_in RETRY");
    inbox.retry("b.csv");
    inbox.expect_files(&["a.csv | processed", "b.csv | processed", "c.csv | duplicate"]);
    let again = format!("ALTER SOURCE orders_in RETRY '{}'", inbox.path("b.csv"));
    assert_eq!(inbox.sql.fail(&again).state, "42704");
    inbox.sql.run("DROP FLOW f; BEGIN");
    inbox.retry("c.csv");
    assert_eq!(inbox.copy(LOAD), 1);
    inbox.sql.run("COMMIT; ALTER SOURCE orders_in SET (load_duplicates = true)");

    inbox.restart();
    inbox.drop_orders("d.csv", [1]);
    inbox.drop_orders("e.csv", [1, 2]);
    assert_eq!(inbox.copy(LOAD), 3);
    // A file is still not loaded twice.
    inbox.drop_orders("a.csv", [1]);
    inbox.append("d.csv", "3,1\n");
    fs::rename(inbox.path("e.csv"), inbox.path("f.csv")).unwrap();
    assert_eq!(inbox.copy(LOAD), 1);
    assert_eq!(inbox.ids(), "{1,1,1,1,1,2,3}");
}

#[test]
fn a_column_that_the_table_lacks_fails_its_file_unless_columns_are_listed() {
    let mut inbox = Inbox::new("0s");
    inbox.take_any_type();
    let formats = [
        ("csv, HEADER", "csv, HEADER"),
        ("csv, HEADER", "auto"),
        ("parquet", "parquet"),
        ("parquet", "auto"),
    ];
    for (id, (written, read)) in formats.into_iter().enumerate() {
        let path = inbox.path("in");
        inbox.sql.run(&format!(
            "COPY (SELECT {id} AS id, 1 AS amount, 'x' AS note) TO '{path}' (FORMAT {written})"
        ));
        assert_eq!(inbox.copy(&format!("COPY orders FROM SOURCE orders_in (FORMAT {read})")), 0);
        if read == written && read != "parquet" {
            assert_eq!(inbox.failures(), ["extra data after last expected column"]);
            continue;
        }
        assert_eq!(inbox.failures(), ["the file has \"note\", which the table lacks"]);
        inbox.retry("in");
        assert_eq!(inbox.copy(&format!("COPY orders (id, amount) FROM SOURCE orders_in (FORMAT {read})")), 1);
    }
}
