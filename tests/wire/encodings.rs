//! Every place that takes an encoding's name takes the same spellings.

use std::fs;
use std::process::Command;

use crate::harness::{Seine, binary};

/// An encoding's name, its number, "é" in it, and its other spellings.
const ENCODINGS: [(&str, &str, &[u8], &[&str]); 4] = [
    ("UTF8", "6", b"\xc3\xa9", &["utf-8", "Utf_8", "unicode"]),
    ("SQL_ASCII", "0", b"\xc3\xa9", &["sqlascii", "sql-ascii"]),
    ("LATIN1", "8", b"\xe9", &["latin-1", "ISO_8859_1", "iso 8859.1"]),
    ("WIN1252", "24", b"\xe9", &["win-1252", "Windows_1252"]),
];

#[test]
fn each_spelling_means_the_same_everywhere() {
    let server = Seine::start();
    let mut client = server.connect();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("words.csv");
    let url = server.url();
    client.run("CREATE TABLE words (word text)");
    for (name, number, bytes, spellings) in ENCODINGS {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let csv = [b"word\ncaf", bytes, b"\n"].concat();
        fs::write(&file, &csv).unwrap();
        for spelling in spellings.iter().chain([&name]) {
            client.run(&format!("SET client_encoding = '{spelling}'"));
            assert_eq!(client.one("SELECT pg_client_encoding()"), name);
            client.run("RESET client_encoding");

            let functions = format!(
                "SELECT pg_char_to_encoding('{spelling}'), pg_encoding_to_char({number}),
                        convert_to('é', '{spelling}'), convert_from('\\x{hex}', '{spelling}')"
            );
            assert_eq!(client.one(&functions), format!("{number} | {name} | \\x{hex} | é"));

            for format in ["csv", "auto"] {
                let copy = format!("COPY words FROM STDIN (FORMAT {format}, HEADER, ENCODING '{spelling}')");
                client.copy_in(&copy, &csv).unwrap();
            }
            let mut load = Command::new(binary());
            load.arg("load").arg(&file).args(["--table", "words", "--url", &url, "--encoding", spelling]);
            let loaded = load.output().unwrap();
            assert!(loaded.status.success(), "{loaded:?}");
            assert_eq!(client.one("SELECT string_agg(word, ' ') FROM words"), "café café café", "{spelling}");
            client.run("TRUNCATE words");

            // A database is always in UTF-8.
            let created = client.query(&format!("CREATE DATABASE \"{spelling}\" ENCODING '{spelling}'"));
            assert_eq!(created.is_ok(), name == "UTF8", "{spelling}");
        }
    }
}

#[test]
fn an_unknown_name_is_refused_everywhere() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run("CREATE TABLE words (word text)");
    assert_eq!(client.one("SELECT pg_char_to_encoding('utf9')"), "-1");
    for (sql, state) in [
        ("SET client_encoding = 'utf9'", "22023"),
        ("COPY words FROM STDIN (ENCODING 'utf9')", "22023"),
        ("COPY words FROM STDIN (FORMAT auto, ENCODING 'utf9')", "22023"),
        ("SELECT convert_to('a', 'utf9')", "0A000"),
        ("CREATE DATABASE other ENCODING 'utf9'", "0A000"),
    ] {
        assert_eq!(client.query(sql).unwrap_err().state, state, "{sql}");
    }
}
