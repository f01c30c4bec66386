//! One file of each kind that could be misread or wrongly refused, with its right result.

use std::fs;

use super::load;
use crate::harness::Seine;

/// Loads into a new table, or into one with these columns. Gives its names and rows, or what was printed.
fn outcome(server: &Seine, columns: &str, file: &[u8], flags: &[&str]) -> Result<String, String> {
    let mut client = server.connect();
    client.run("DROP TABLE IF EXISTS t");
    if !columns.is_empty() {
        client.run(&format!("CREATE TABLE t ({columns})"));
    }
    let (loaded, printed) = load(server, file, &[&["--table", "t"], flags].concat());
    if !loaded {
        return Err(printed);
    }
    let names =
        "SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum";
    Ok(format!("{}: {}", client.run(names).join(" "), client.run("TABLE t").join("; ")))
}

#[test]
fn files_with_one_reading_load() {
    let server = Seine::start();
    let cases = [
        ("", "Town,1990,1995,2000\nOslo,458,483,507\n", "town 1990 1995 2000: Oslo | 458 | 483 | 507"),
        ("", "part,2024-01-31\nNut,3\n", "part 2024_01_31: Nut | 3"),
        (
            "",
            "Owner;Ann\nCard;991\nSince;2024-01-31\nday;what;sum\n2024-02-01;Tea;-3,50\n",
            "day what sum: 2024-02-01 | Tea | -3.50",
        ),
        ("", "# a\n# b, c\n# d\n# e\n# f\n# g\nx,y\n1,2\n", "x y: 1 | 2"),
        ("", "who,job,,\nAl,cook,,\nBo,vet,,left\n", "who job column4: Al | cook | NULL; Bo | vet | left"),
        ("", "7,,x\n9,,y\n", "column1 column2 column3: 7 | NULL | x; 9 | NULL | y"),
        ("", "id,n\n1,5\nid,n\n2,6\n", "id n: 1 | 5; 2 | 6"),
        ("", "k,n\nA,10\nB,20\nC,30\n", "k n: A | 10; B | 20; C | 30"),
        ("", "film,year\nHeat,1995\nTotal Recall,1990\n", "film year: Heat | 1995; Total Recall | 1990"),
        ("", "id,at\n1,\"2 Elm St\nOslo, Norway\"\n", "id at: 1 | 2 Elm St\\nOslo, Norway"),
        ("", "id,t\n1,\"a \\\"b\\\" \\\\\"\n", "id t: 1 | a \"b\" \\"),
        ("", "id,path\n1,\"C:\\tmp\\\"\n", "id path: 1 | C:\\tmp\\"),
        ("", "BMI,xmin,A,a\n1,2,3,4\n", "bmi xmin_2 a a_4: 1 | 2 | 3 | 4"),
        (
            "",
            "v,w,version\n2.1,3.20,3.9\n2.10,3.9,3.11\n",
            "v w version: 2.1 | 3.20 | 3.9; 2.10 | 3.9 | 3.11",
        ),
        ("", "x\n72057594037927937\n0.00001\n", "x: 72057594037927937; 0.00001"),
        ("", "t\n2024-01-31 10:00+02\n2024-01-31 10:00\n", "t: 2024-01-31 10:00+02; 2024-01-31 10:00"),
        ("", "t\n10:00:00.123456789\n", "t: 10:00:00.123456789"),
        ("", "Staff list\nwho,job,town\nAl,cook,Oslo\n", "who job town: Al | cook | Oslo"),
        ("", "k,n,m\nA,2,5\nB,7,1\n\nClosing,9\nIn tons\n", "k n m: A | 2 | 5; B | 7 | 1"),
        ("", "k,n\nA,2\nB,7\n(2 rows)\n", "k n: A | 2; B | 7"),
        ("", "n\twho\n1\t\"Big\" Al\n2\tBo\n", "n who: 1 | \"Big\" Al; 2 | Bo"),
        ("", "id,word\n1,Mean\n2,Mode\n3,Total\n", "id word: 1 | Mean; 2 | Mode; 3 | Total"),
        ("", "id,who\n--,---\n1,Al\n\n(1 rows affected)\n", "id who: 1 | Al"),
        ("", "| k | n |\n|:--|---:|\n| A | 2 |\n| B | 7 |\n", "k n: A | 2; B | 7"),
        ("", "k,n\r\nA,2\r\n\x1A", "k n: A | 2"),
        (
            "",
            "Table 7\nPeople;;\nk;m;f\nA;2;5\nB;7;1\n_____\n© Office\nAs of: May\n",
            "k m f: A | 2 | 5; B | 7 | 1",
        ),
        ("", "line1,line2\n1 Elm St,4B\n2 Oak Rd,9A\n", "line1 line2: 1 Elm St | 4B; 2 Oak Rd | 9A"),
        ("", "Item,2024,2023\nSales,51,48\n", "item 2024 2023: Sales | 51 | 48"),
        ("", "k,n\nA,..\nB,:\nC,7\nD,9\nE,4\n", "k n: A | ..; B | :; C | 7; D | 9; E | 4"),
        ("sales int", "Sales %,Sales\n5,70\n", "sales: 70"),
        ("item text", "Item #,Item\n5,Nut\n", "item: Nut"),
        ("name text", "name\nLee, Al\nRay, Bo\n", "name: Lee, Al; Ray, Bo"),
        ("doc jsonb", "{\"a\": 1, \"b\": 2}\n{\"a\": 3}\n", "doc: {\"a\": 1, \"b\": 2}; {\"a\": 3}"),
    ];
    for (columns, file, rows) in cases {
        assert_eq!(outcome(&server, columns, file.as_bytes(), &[]).as_deref(), Ok(rows), "{file}");
    }
}

#[test]
fn files_with_two_readings_are_refused_until_an_option_settles_them() {
    let server = Seine::start();
    let cases = [
        ("", "Stock,May\npart,n\nNut,3\nBolt,8\n", "could start on", "--skip 1", "part n: Nut | 3; Bolt | 8"),
        ("", "size,10,20,30\nA,5,3,9\n", "header or", "--header true", "size 10 20 30: A | 5 | 3 | 9"),
        ("", "Al,Oslo\nBo,Oslo\n", "header or", "--header false", "column1 column2: Al | Oslo; Bo | Oslo"),
        ("a text, b text", "Wer,Wo\nAl,Oslo\n", "header or", "--header true", "a b: Al | Oslo"),
        ("", "who\nLee, Al\nRay, Bo\n", "from 1 to 2", "--delimiter none", "who: Lee, Al; Ray, Bo"),
        ("", "x:y\n1:a\n2:b\n", "separator \":\"", "--delimiter :", "x y: 1 | a; 2 | b"),
        ("", "n,c\n1,\"\n2,\"\n", "plain text", "--quote none", "n c: 1 | \"; 2 | \""),
        ("", "'a','b'\n'x','y'\n", "apostrophes", "--quote '", "a b: x | y"),
        ("", "k,n\nA,31\nB,7\nKaikki,38\n", "sum of the rows above", "--footer true", "k n: A | 31; B | 7"),
        ("", "k,n\nA,50.2\nB,49.7\nAll,100.0\n", "rows above", "--footer true", "k n: A | 50.2; B | 49.7"),
        ("", "n,k\n31,A\n7,B\n38,total\n", "totals", "--footer true", "n k: 31 | A; 7 | B"),
        (
            "",
            "k,n\nEU,1001\nA,700\nB,200\nC,100\n",
            "rows below",
            "--footer false",
            "k n: EU | 1001; A | 700; B | 200; C | 100",
        ),
        ("", "k,n\nA\0\0,2\n", "zero bytes", "--encoding UTF8", "k n: A | 2"),
        (
            "",
            "k,n,m\nA,31,2\nB,7,4\nAll,38,3\n",
            "rows above",
            "--footer true",
            "k n m: A | 31 | 2; B | 7 | 4",
        ),
        ("", "People,all,\nk,2021,2022\nA,5,6\n", "could start on", "--skip 1", "k 2021 2022: A | 5 | 6"),
        ("", "k,n\nA,5\n\nB,x\nC,9\n", "start on line 1", "--skip 0", "k n: A | 5; B | x; C | 9"),
        (
            "",
            "Room 1,Al\nRoom 2,Bo\n",
            "header or",
            "--header false",
            "column1 column2: Room 1 | Al; Room 2 | Bo",
        ),
        ("", "k,n\nA,$5\nB,$7\nTotal due,$12\nBy: Al,\n", "totals", "--footer 2", "k n: A | $5; B | $7"),
        ("", "k,n\nA,2\nSubtotal,2\nB,9\n", "totals", "--footer false", "k n: A | 2; Subtotal | 2; B | 9"),
        ("", "k,n\nTotal,9\nA,2\nB,7\n", "rows below", "--footer false", "k n: Total | 9; A | 2; B | 7"),
        ("", "k,n\nA,2\nB,7\n\nIn tons,\n", "a note", "--footer true", "k n: A | 2; B | 7"),
    ];
    for (columns, file, cause, flags, rows) in cases {
        let flags: Vec<_> = flags.split(' ').collect();
        let printed = outcome(&server, columns, file.as_bytes(), &[]).unwrap_err();
        assert!(printed.contains(cause) && printed.contains(flags[0]), "{printed}");
        assert_eq!(outcome(&server, columns, file.as_bytes(), &flags).as_deref(), Ok(rows), "{file}");
    }
}

#[test]
fn what_is_not_the_table_is_refused_with_the_cause() {
    let server = Seine::start();
    let cases: [(&str, &[u8], &str); 15] = [
        ("", b"{\"id\": 1}\n{\"id\": 2}\n", "is JSON"),
        ("a text, b text", b"[\n  {\"a\": 1, \"b\": 2}\n]\n", "is JSON"),
        ("", b"<?xml version=\"1.0\"?>\n<rows/>\n", "is XML"),
        ("", b"k,n\nA,2\nB,7\nC", "1 fields instead of 2"),
        ("", b"k,n,m\nA,2,5\nB,7,1\nTotal,9\n", "ends with totals"),
        ("", b"k,n,m,x\n,kg,,\nA,2,5,a\nB,7,1,b\n", "more of the header"),
        ("", b"BZh91AY&SY", "bzip2"),
        ("", b"\xFD7zXZ\0\0\x04", "xz"),
        ("", b"PK\x03\x04\x14\0\0\0", "workbook"),
        ("", b"i\0d\0\n\x001\x002\0\n\0", "UTF-16"),
        ("", b"k,p\ntea,\xA35\n", "\"tea,£5\" in windows-1252"),
        ("", b"k\ncaf\xC3\xA9\ncaf\xE9\n", "encoding is not known"),
        ("sales int, k text", b"k,Sales %\nA,5\n", "\"Sales %\" where the table has \"sales\""),
        ("margin int, k text", b"k,Margin %\nA,5\n", "as to \"margin_percent\""),
        ("latitude real, longitude real", b"lon,lat\n1,2\n", "where the table has"),
    ];
    for (columns, file, cause) in cases {
        let printed = outcome(&server, columns, file, &[]).unwrap_err();
        assert!(printed.contains(cause), "{printed}");
    }
    let printed = outcome(&server, "price int", "Price $,Price €\n1,2\n".as_bytes(), &[]).unwrap_err();
    assert!(printed.contains("two headings"), "{printed}");
}

#[test]
fn text_that_could_be_in_two_encodings_is_refused_until_one_is_named() {
    let server = Seine::start();
    let utf16 = |bytes: fn(u16) -> [u8; 2]| "город\nОмск".encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let cases = [
        ("UTF-16LE", utf16(u16::to_le_bytes), "город: Омск"),
        ("UTF-16BE", utf16(u16::to_be_bytes), "город: Омск"),
        ("windows-1250", b"v\xE1ros;n\nGy\xF5r;12\nP\xE9cs;7\n".to_vec(), "város n: Győr | 12; Pécs | 7"),
        (
            "windows-1250",
            b"m\xECsto;po\xE8et\nPlze\xF2;12\n\xC8esk\xE9 Bud\xECjovice;7\nT\xF8eb\xED\xE8;3\n".to_vec(),
            "město počet: Plzeň | 12; České Budějovice | 7; Třebíč | 3",
        ),
    ];
    for (encoding, file, rows) in cases {
        let printed = outcome(&server, "", &file, &[]).unwrap_err();
        assert!(printed.contains(&format!("--encoding '{encoding}'")), "{printed}");
        assert_eq!(outcome(&server, "", &file, &["--encoding", encoding]).as_deref(), Ok(rows));
    }
    let western = outcome(&server, "", b"k;n\nOrl\xE9ans;1\nS\xE8te;5\n", &[]);
    assert_eq!(western.as_deref(), Ok("k n: Orléans | 1; Sète | 5"));
}

#[test]
fn evidence_far_down_a_file_counts() {
    let server = Seine::start();
    let rows: String = (0..2500).map(|row| format!("\"{}\",{}\n", "x".repeat(1000), row % 7)).collect();
    let file = format!("note,n\n{rows}\"a \\\"b\\\"\",6\n");
    let printed =
        outcome(&server, "", format!("{file}All,7503\n").as_bytes(), &["--escape", "\\"]).unwrap_err();
    assert!(printed.contains("totals rather than data, on line 2503"), "{printed}");
    assert!(outcome(&server, "", file.as_bytes(), &[]).unwrap().ends_with("; a \"b\" | 6"));
}

#[test]
fn what_a_column_cannot_keep_is_reported() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (a date, b timestamp, c time, d float8)");
    let file = b"a,b,c,d\n2024-01-31 10:00,2024-01-31 10:00+02,10:00:00.1234567,72057594037927937\n";
    let notice = client.copy_in("COPY t FROM STDIN (FORMAT auto)", file).unwrap().notices.concat();
    for loss in ["time of day in \"a\"", "time zone in \"b\"", "nanoseconds in \"c\"", "\"d\" is rounded"] {
        assert!(notice.contains(loss), "{notice}");
    }
}

#[test]
fn a_folder_gives_its_column_a_value() {
    let server = Seine::start();
    let lake = tempfile::tempdir().unwrap();
    let mut client = server.connect();
    let folders = ["shop=7/town=K%C3%B6ln+Bonn", "shop=__HIVE_DEFAULT_PARTITION__/town=Oslo"];
    for (n, folder) in folders.map(|folder| lake.path().join(folder)).iter().enumerate() {
        fs::create_dir_all(folder).unwrap();
        client.run(&format!("COPY (SELECT {n} AS n) TO '{}/a.parquet' (FORMAT parquet)", folder.display()));
        fs::write(folder.join("named.csv"), format!("n\n{n}\n")).unwrap();
        fs::write(folder.join("bare.csv"), format!("{n}\n")).unwrap();
    }
    client.run("CREATE TABLE t (shop int, n int, town text)");
    for (name, format) in [("a.parquet", "parquet"), ("named.csv", "auto"), ("bare.csv", "auto")] {
        client.run(&format!(
            "TRUNCATE t; COPY t FROM '{}/*/*/{name}' (FORMAT {format})",
            lake.path().display()
        ));
        assert_eq!(client.run("TABLE t ORDER BY n"), ["7 | 0 | Köln+Bonn", "NULL | 1 | Oslo"], "{name}");
    }
}
