//! COPY's formats against PostgreSQL's, its errors, and files on the server.

use std::fs;

use rand::prelude::*;

use crate::harness::{Client, Postgres, Seine};

const EVERY_TYPE: &str = "CREATE TABLE t AS SELECT n, n::int2 AS small, n * 10000000000 AS big, n % 2 = 0 AS even,
        n / 8::float4 AS eighth, n / 7::float8 AS seventh, (n / 3.0)::numeric(10, 3) AS third,
        nullif('é,\"' || n, 'é,\"2') AS note, '\\x00ff'::bytea AS bytes, date '2024-02-28' + n AS day,
        time '10:00' + n * interval '1.5 s' AS clock, timestamp '2024-01-01' + n * interval '1 h' AS local,
        timestamptz '2024-01-01 00:00+02' AS instant, n * interval '1 day 1 s' AS span,
        '6f1c2b3a-4d5e-4f60-8172-a3b4c5d6e7f8'::uuid AS id, '{\"a\": [1]}'::jsonb AS doc, ARRAY[n, NULL] AS list
    FROM generate_series(1, 300) AS s(n);
    CREATE TABLE back (LIKE t)";

fn both() -> (Seine, Postgres, [Client; 2]) {
    let (seine, postgres) = (Seine::start(), Postgres::start());
    let clients = [seine.connect(), postgres.connect(&postgres.create_database())];
    (seine, postgres, clients)
}

/// What a COPY does, in full: its error and context, or the table's rows.
fn outcome(client: &mut Client, options: &str, data: &[u8]) -> Result<Vec<String>, (String, String)> {
    client.run("TRUNCATE t");
    match client.copy_in(&format!("COPY t FROM STDIN ({options})"), data) {
        Ok(_) => Ok(client.run("SELECT quote_nullable(a), quote_nullable(b) FROM t ORDER BY a, b")),
        Err(failure) => Err((failure.state, failure.context.unwrap_or_default())),
    }
}

#[test]
fn random_bytes_read_as_in_postgres() {
    const PIECES: [&str; 16] =
        ["a", "é", " ", ",", ",", "\"", "\"", "\\", "\\N", "\n", "\r", "\r\n", "x4", "7", "n", "'"];
    const OPTIONS: [&str; 4] = [
        "DELIMITER ','",
        "FORMAT csv",
        "FORMAT csv, ESCAPE '\\', NULL 'a', FORCE_NULL (b)",
        "FORMAT csv, HEADER, QUOTE '''', FORCE_NOT_NULL (a)",
    ];
    let (_seine, _postgres, mut clients) = both();
    clients.iter_mut().for_each(|client| _ = client.run("CREATE TEMPORARY TABLE t (a text, b text)"));
    let mut random = StdRng::seed_from_u64(1);
    for options in OPTIONS.repeat(150) {
        let mut field = || {
            (0..random.random_range(0..4)).map(|_| *PIECES.choose(&mut random).unwrap()).collect::<String>()
        };
        let header = if options.contains("HEADER") { "a,b\n" } else { "" };
        let data = format!("{header}{},{}\n{},{}\n", field(), field(), field(), field());
        let [ours, theirs] = clients
            .each_mut()
            .map(|client| outcome(client, options, data.as_bytes()).map_err(|error| error.0));
        assert_eq!(ours, theirs, "{data:?} with {options}");
    }
}

#[test]
fn random_values_are_written_as_in_postgres_and_read_back() {
    const PIECES: [&str; 13] = ["a", "é", " ", ",", "\"", "\\", "\\N", "\\.", "\n", "\r", "\t", "\x08", "|"];
    let (_seine, _postgres, mut clients) = both();
    let mut random = StdRng::seed_from_u64(2);
    let mut value = || match random.random_range(0..6) {
        5 => "NULL".to_owned(),
        pieces => {
            format!("'{}'", (0..pieces).map(|_| *PIECES.choose(&mut random).unwrap()).collect::<String>())
        }
    };
    let rows: Vec<_> = (0..500).map(|n| format!("({n}, {}, {})", value(), value())).collect();
    let define = format!("CREATE TABLE t (n int, a text, b text); INSERT INTO t VALUES {}", rows.join(", "));
    clients.iter_mut().for_each(|client| _ = client.run(&define));
    let folder = tempfile::tempdir().unwrap();
    for options in [
        "FORMAT text",
        "DELIMITER '|', NULL 'nil'",
        "FORMAT csv, HEADER",
        "FORMAT csv, ESCAPE '\\'",
        "FORMAT binary",
    ] {
        let [ours, theirs] = clients
            .each_mut()
            .map(|client| client.run(&format!("COPY (SELECT * FROM t ORDER BY n) TO STDOUT ({options})")));
        assert_eq!(ours, theirs, "{options}");
        let [seine, postgres] = &mut clients;
        let path = folder.path().join("rows");
        seine.run(&format!("COPY t TO '{}' ({options})", path.display()));
        for client in [seine, postgres] {
            client.run("CREATE TABLE back (LIKE t)");
            client.copy_in(&format!("COPY back FROM STDIN ({options})"), &fs::read(&path).unwrap()).unwrap();
            assert_eq!(client.run("TABLE back ORDER BY n"), client.run("TABLE t ORDER BY n"), "{options}");
            client.run("DROP TABLE back");
        }
    }
}

#[test]
fn errors_have_the_context_that_postgres_gives() {
    let (_seine, _postgres, mut clients) = both();
    clients
        .iter_mut()
        .for_each(|client| _ = client.run("CREATE TABLE t (a int CHECK (a > 0), b varchar(3) NOT NULL)"));
    let long = format!("1,x\n2,{}\n", "é".repeat(80));
    for data in [
        "1,x\nno,y\n",
        "1,x\n1,\"a\nb\"\n2\n",
        "1,x,y\n",
        "1,x\n-1,y\nno,z\n",
        "1,x\n2,\n",
        "1,x\n\n",
        "1,x\r\n2,y\n",
        &long,
    ] {
        let [ours, theirs] = clients.each_mut().map(|client| outcome(client, "FORMAT csv", data.as_bytes()));
        assert!(ours.is_err(), "{data:?}");
        assert_eq!(ours, theirs, "{data:?}");
    }
}

#[test]
fn a_load_of_many_chunks_keeps_its_order_and_reports_its_first_bad_line() {
    let server = Seine::start_with(&[("threads", "4")]);
    let mut client = server.connect();
    client.run("CREATE TABLE t (id serial, n int UNIQUE, note text)");
    let padding = "x".repeat(200);
    let mut rows: Vec<_> = (1..=20_000).map(|n| format!("{n},\"{padding}\n\"\"{n}\"\n")).collect();
    for format in ["csv", "auto"] {
        let copy = format!("COPY t (n, note) FROM STDIN (FORMAT {format})");
        client.run("TRUNCATE t RESTART IDENTITY");
        client.copy_in(&copy, rows.concat().as_bytes()).unwrap();
        assert_eq!(client.one("SELECT count(*) FROM t WHERE id = n AND note LIKE '%\"' || n"), "20000");
    }
    client.run("TRUNCATE t");
    (rows[12_000], rows[19_000]) = ("7,again\n".into(), "bad,row\n".into());
    for format in ["csv", "auto"] {
        let copy = format!("COPY t (n, note) FROM STDIN (FORMAT {format})");
        let failure = client.copy_in(&copy, rows.concat().as_bytes()).unwrap_err();
        assert_eq!(
            (&*failure.state, failure.context.as_deref()),
            ("23505", Some("COPY t, line 24001: \"7,again\""))
        );
        assert_eq!(client.one("SELECT count(*) FROM t"), "0");
    }
}

#[test]
fn strict_formats_hint_at_the_cause() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (a float8, b text)");
    let cases: [(&[u8], &str); 6] = [
        (b"1;x\n", "DELIMITER ';'"),
        (b"A,B\n1,x\n", "Add HEADER"),
        (b"1,caf\xE9\n", "WIN1252"),
        (b"\xFF\xFE1\0,\0x\0", "UTF-16"),
        (b"\"1,5\",x\n", "decimal commas"),
        (b"1,x\n\n", "blank"),
    ];
    for (data, hint) in cases {
        let failure = client.copy_in("COPY t FROM STDIN CSV", data).unwrap_err();
        assert!(failure.hint.as_ref().is_some_and(|given| given.contains(hint)), "{failure:?}");
    }
    let copy = "COPY t FROM STDIN (FORMAT csv, ON_ERROR ignore)";
    let reply = client.copy_in(copy, b"\xEF\xBB\xBF1,marked\nno,x\n").unwrap();
    assert_eq!(reply.notices, ["NOTICE: 1 row was skipped due to data type incompatibility"]);
    client.copy_in("COPY t FROM STDIN (FORMAT csv, ENCODING 'WIN1252')", b"2,caf\xE9 \x80\n").unwrap();
    assert_eq!(client.run("TABLE t ORDER BY a"), ["1 | marked", "2 | café €"]);
}

#[test]
fn every_type_survives_every_kind_of_file() {
    let (server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let mut client = server.connect();
    client.run(EVERY_TYPE);
    let files: [(&str, &str, &[u8]); 5] = [
        ("t.txt", "text", b"1\t1\t"),
        ("t.csv.gz", "csv", b"\x1F\x8B"),
        ("t.bin.zst", "binary", b"\x28\xB5\x2F\xFD"),
        ("t.bin", "binary", b"PGCOPY"),
        ("t.parquet", "parquet", b"PAR1"),
    ];
    for (name, format, start) in files {
        let path = folder.path().join(name);
        let target = format!("'{}' (FORMAT {format})", path.display());
        assert_eq!(client.query(&format!("COPY t TO {target}")).unwrap().tag, "COPY 300");
        let bytes = fs::read(&path).unwrap();
        assert!(bytes.starts_with(start), "{name}");
        client.run(&format!("TRUNCATE back; COPY back FROM {target}"));
        assert_eq!(client.run("TABLE back ORDER BY n"), client.run("TABLE t ORDER BY n"), "{name}");

        fs::write(&path, &bytes[..bytes.len() - 20]).unwrap();
        assert!(client.fail(&format!("COPY back FROM {target}")).state.starts_with("22"), "{name} cut short");
    }
}

#[test]
fn parquet_columns_go_by_name_and_are_checked() {
    let (server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let (mut client, path) = (server.connect(), folder.path().join("t.parquet"));
    let query =
        "SELECT 'abc' AS \"Note\", 0 AS unwanted, n::int8 * 20000 AS n FROM generate_series(1, 2) s(n)";
    client.run(&format!("COPY ({query}) TO '{}' (FORMAT parquet)", path.display()));
    let data = fs::read(path).unwrap();
    client.run("CREATE TABLE t (n numeric(8, 1), note text); CREATE TABLE small (n int2)");
    client.copy_in("COPY t FROM STDIN (FORMAT auto)", &data).unwrap();
    assert_eq!(client.run("TABLE t ORDER BY n"), ["20000.0 | abc", "40000.0 | abc"]);
    let failure = client.copy_in("COPY small FROM STDIN (FORMAT parquet)", &data).unwrap_err();
    assert_eq!(
        (&*failure.state, failure.context.as_deref()),
        ("22003", Some("COPY small, line 2, column n: \"40000\""))
    );
}

#[test]
fn a_pattern_loads_all_its_files_or_none() {
    let (server, folder) = (Seine::start(), tempfile::tempdir().unwrap());
    let (mut client, write) =
        (server.connect(), |name, text| fs::write(folder.path().join(name), text).unwrap());
    client.run("CREATE TABLE t (a int, b text DEFAULT 'none')");
    let copy = format!("COPY t FROM '{}/*.csv' (FORMAT auto)", folder.path().display());
    assert_eq!(client.fail(&copy).state, "58P01");
    write("1.csv", "a,b\n1,x\n");
    write("2.csv", "B;A\ny;2\n");
    write("3.csv", "a\nthree\n");
    write("other.txt", "a\n9\n");
    assert!(client.fail(&copy).context.unwrap().ends_with("3.csv\""));
    write("3.csv", "a\n3\n");
    client.run(&copy);
    assert_eq!(client.run("TABLE t ORDER BY a"), ["1 | x", "2 | y", "3 | none"]);

    client.run("CREATE ROLE clerk; GRANT ALL ON t TO clerk; SET ROLE clerk");
    assert_eq!(client.fail(&copy).state, "42501");
    assert_eq!(client.fail(&format!("COPY t TO '{}/out'", folder.path().display())).state, "42501");
    client.run("RESET ROLE; GRANT pg_read_server_files TO clerk; SET ROLE clerk");
    assert_eq!(client.query(&copy).unwrap().tag, "COPY 3");
}

#[test]
fn a_failed_export_leaves_the_folder_as_it_was() {
    let server = Seine::start();
    let folder = tempfile::tempdir().unwrap();
    let mut client = server.connect();
    let old = folder.path().join("old.csv");
    fs::write(&old, "kept\n").unwrap();
    for (name, format) in [("old.csv", "csv"), ("new.csv.gz", "csv"), ("new.parquet", "parquet")] {
        let rows = "SELECT 1 / (50000 - n) FROM generate_series(1, 50000) n";
        let export = format!("COPY ({rows}) TO '{}/{name}' (FORMAT {format})", folder.path().display());
        assert_eq!(client.fail(&export).state, "22012");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(&old).unwrap(), "kept\n");

    let link = folder.path().join("latest");
    std::os::unix::fs::symlink(&old, &link).unwrap();
    client.run(&format!("COPY (SELECT 1) TO '{}'", link.display()));
    assert_eq!(fs::read_to_string(&old).unwrap(), "1\n");
}

#[test]
fn a_running_copy_shows_its_progress() {
    let server = Seine::start();
    let (mut loader, mut watcher) = (server.connect(), server.connect());
    let progress = "SELECT relid::regclass, command, type FROM pg_stat_progress_copy";
    loader.run("CREATE TABLE t (a int)");
    loader.queue(b'Q', b"COPY t FROM STDIN\0");
    assert_eq!(loader.exchange().unwrap().0, b'G');
    assert_eq!(watcher.run(progress), ["t | COPY FROM | PIPE"]);
    loader.queue(b'c', b"");
    while loader.exchange().unwrap().0 != b'Z' {}
    assert!(watcher.run(progress).is_empty());
}
