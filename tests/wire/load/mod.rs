//! `FORMAT auto` and `seine load`, on files as people save them.

mod kinds;
mod rules;

use std::fs;
use std::process::Command;

use crate::harness::{Client, Failure, Reply, Seine, binary};

const TABLE: &str = "CREATE TABLE t (zip text, name text, amount numeric(8, 2), day date)";
const PLAIN: &str = "zip,name,amount,day\n00501,Zoë,1234.5,2024-03-04\n10001,,-7.25,2024-12-25\n";
const ROWS: [&str; 2] = ["00501 | Zoë | 1234.50 | 2024-03-04", "10001 | NULL | -7.25 | 2024-12-25"];

fn auto(client: &mut Client, options: &str, data: &[u8]) -> Result<Reply, Box<Failure>> {
    client.run("TRUNCATE t");
    client.copy_in(&format!("COPY t FROM STDIN (FORMAT auto{options})"), data).map_err(Box::new)
}

/// Whether the command succeeded, and all that it printed.
fn load(server: &Seine, data: &[u8], arguments: &[&str]) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    fs::write(&path, data).unwrap();
    let output = Command::new(binary())
        .arg("load")
        .arg(path)
        .args(["--url", &server.url()])
        .args(arguments)
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stderr, output.stdout].concat()).unwrap())
}

#[test]
fn every_way_to_save_a_table_gives_the_same_rows() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run(TABLE);
    let texts = [
        PLAIN.to_owned(),
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN.replace('\n', "\r"),
        PLAIN.replacen('\n', "\r\n", 1).trim_end().to_owned(),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', " | "),
        PLAIN.replace('\n', ",\n  \n,,,,\n"),
        PLAIN.replace("2024-03-04", "3/4/2024").replace("2024-12-25", "12/25/2024"),
        PLAIN.replace("2024-03-04", "4 Mar 2024").replace("2024-12-25", "\"December 25, 2024\""),
        PLAIN.replace("1234.5", "\"1,234.50\"").replace("-7.25", "(7.25)"),
        PLAIN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect(),
        PLAIN.split_once('\n').unwrap().1.to_owned(),
        format!("Sales report,,,\n# Exported: today\n\n{PLAIN}"),
        "sep=;\nDay ;AMOUNT;Other;Name;Zip\n04.03.2024;1.234,5;x;Zoë;00501\n25.12.2024;−7,25;y;;10001\n"
            .to_owned(),
    ];
    let mut files: Vec<_> = texts.into_iter().map(String::into_bytes).collect();
    files.push(format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.push(format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_be_bytes).collect());
    files.push(PLAIN.chars().map(|latin1| latin1 as u8).collect());
    for file in files {
        let shown = String::from_utf8_lossy(&file);
        let reply = auto(&mut client, "", &file).unwrap_or_else(|failure| panic!("{failure}\nin: {shown}"));
        assert_eq!(client.run("TABLE t ORDER BY zip"), ROWS, "{shown}");
        assert!(reply.notices[0].starts_with("NOTICE: read "), "{shown}");
    }
    let reply = auto(&mut client, "", b"Report\n\nzip;amount;day\n1;0,5;31/01/2024\n\n").unwrap();
    let notice = "NOTICE: read UTF-8 text separated by \";\"; header on line 3, \"zip;amount;day\"; \
        1 blank row left out; decimal commas in \"amount\"; the day first in \"day\"; \
        used defaults for \"name\", which the file lacks";
    let title = "NOTICE: left out line 1, \"Report\": it has 1 field, and the header below it 3";
    assert_eq!(reply.notices, [notice, title]);
}

#[test]
fn an_ambiguous_file_names_the_option_that_settles_it() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run(TABLE);
    let cases = [
        ("zip,day\n1,03/04/2024\n", "DATE_ORDER", "'mdy'", "1 | NULL | NULL | 2024-03-04"),
        ("zip,day\n1,13/04/24\n", "DATE_ORDER", "'dmy'", "1 | NULL | NULL | 2024-04-13"),
        ("zip;amount\n1;1.234\n", "DECIMAL", "','", "1 | NULL | 1234.00 | NULL"),
        ("zip,amount\n1,\"1,234\"\n", "DECIMAL", "'.'", "1 | NULL | 1234.00 | NULL"),
        ("zip,amount\n1,5\nTotal,5\n", "FOOTER", "true", "1 | NULL | 5.00 | NULL"),
        ("zip,amount\n1,n/a\n", "NULL", "'n/a'", "1 | NULL | NULL | NULL"),
    ];
    for (file, option, value, row) in cases {
        let failure = auto(&mut client, "", file.as_bytes()).unwrap_err();
        assert!(failure.hint.as_ref().is_some_and(|hint| hint.contains(option)), "{failure:?}");
        auto(&mut client, &format!(", {option} {value}"), file.as_bytes()).unwrap();
        assert_eq!(client.one("TABLE t"), row);
    }
    let refused = [
        ("zip,day\n1,13/01/2024\n2,01/13/2024\n", "mixes two spellings"),
        ("zip,name,amuont,day\n1,a,2,2024-01-01\n", "the file has \"amuont\" where the table has \"amount\""),
        ("zip,name\n1,a\n2,b,c\n3,d\n", "has 3 fields instead of 2"),
        ("zip,name\n1,\"a\n2,b\n", "not closed"),
        ("zip,day\n1,45355\n", "not a date"),
        ("", "empty"),
    ];
    for (file, message) in refused {
        let failure = auto(&mut client, "", file.as_bytes()).unwrap_err();
        assert!(failure.message.contains(message), "{failure}");
    }
}

#[test]
fn the_last_row_of_a_long_file_can_settle_its_spelling() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run(TABLE);
    let row = format!("{};1.234;01/02/2024\r\n", "x".repeat(400));
    let file = [b"name;amount;day\r\n", row.repeat(8000).as_bytes(), b"caf\xE9;0,5;13/02/2024\r\n"].concat();
    auto(&mut client, "", &file).unwrap();
    assert_eq!(
        client.one("SELECT count(*), min(name), max(amount), min(day) FROM t"),
        "8001 | café | 1234.00 | 2024-02-01"
    );
}

#[test]
fn the_command_creates_a_table_and_then_adds_to_it() {
    let server = Seine::start();
    let file = "Id;Zip;Unit Price (€);Ratio;Day;Seen;Paid;Mixed;Id\n\
        1;00501;1.234,50;0,123456;31.01.2024;2024-01-31T10:00:00Z;TRUE;1;a\n\
        2;10001;7;1e-3;01.02.2024;2024-01-31 12:00+02:00;false;n/a;b\n";
    let (loaded, printed) = load(&server, file.as_bytes(), &["--table", "Sales"]);
    let definition = "CREATE TABLE sales (id bigint, zip text, unit_price numeric(18, 2), ratio double precision, \
        day date, seen timestamptz, paid boolean, mixed text, id_9 text)";
    assert!(loaded && printed.contains(definition) && printed.contains("Loaded 2 rows"), "{printed}");
    assert!(load(&server, file.as_bytes(), &["--table", "public.sales"]).0);
    let summary = "SELECT count(*), min(zip), sum(unit_price), max(day), count(DISTINCT seen) FROM sales";
    assert_eq!(server.connect().one(summary), "4 | 00501 | 2483.00 | 2024-02-01 | 1");
}

#[test]
fn a_failed_command_names_its_flag_and_leaves_no_table() {
    let (server, file) = (Seine::start(), b"day\n03/04/2024\n");
    let (loaded, printed) = load(&server, file, &["--table", "t"]);
    assert!(
        !loaded && printed.contains("\"03/04/2024\" on line 2") && printed.contains("--date-order"),
        "{printed}"
    );
    assert_eq!(server.connect().fail("TABLE t").state, "42P01");
    assert!(load(&server, file, &["--table", "t", "--date-order", "dmy"]).0);
    assert_eq!(server.connect().one("TABLE t"), "2024-04-03");
}

#[test]
fn the_command_reads_parquet_and_compressed_files() {
    let (server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let mut client = server.connect();
    client.run(TABLE);
    auto(&mut client, "", PLAIN.as_bytes()).unwrap();
    for (table, name, options) in
        [("a", "t.parquet", "FORMAT parquet"), ("b", "t.csv.gz", "FORMAT csv, HEADER")]
    {
        let path = folder.path().join(name);
        client.run(&format!("COPY t TO '{}' ({options})", path.display()));
        let (loaded, printed) = load(&server, &fs::read(path).unwrap(), &["--table", table]);
        assert!(loaded, "{printed}");
        assert_eq!(client.run(&format!("TABLE {table} ORDER BY zip")), ROWS);
    }
}
