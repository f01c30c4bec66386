//! SQL cannot write among the server's own files, and only a superuser can read them.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::{Client, Seine};

/// A folder with a link, a dangling link and a hard link into the server's data folder.
fn links_into(server: &Seine) -> tempfile::TempDir {
    let outside = tempfile::tempdir().unwrap();
    let data = server.data_folder();
    symlink(&data, outside.path().join("folder")).unwrap();
    symlink(data.join("segments"), outside.path().join("segments")).unwrap();
    symlink("folder/new.csv", outside.path().join("dangling")).unwrap();
    fs::hard_link(data.join("format"), outside.path().join("hard")).unwrap();
    outside
}

#[test]
fn copy_cannot_write_in_the_data_folder_or_a_scratch_folder() {
    let scratch = tempfile::tempdir().unwrap();
    let scratch = scratch.path().to_str().unwrap();
    let mut server = Seine::start_with(&[("scratch_dirs", scratch)]);
    let mut sql = server.connect();
    let outside = links_into(&server);
    let outside = outside.path().display();
    let data = server.data_folder().display().to_string();
    fs::create_dir(format!("{scratch}/seine-7")).unwrap();
    for path in [
        format!("{data}/format"),
        format!("{data}/segments/new.csv.gz"),
        format!("{data}/../data/./new.csv"),
        format!("{outside}/folder/new.csv"),
        format!("{outside}/segments/../format"),
        format!("{outside}/dangling"),
        format!("{outside}/hard"),
        format!("/proc/self/root{data}/format"),
        format!("{scratch}/seine-0/new.csv"),
        format!("{scratch}/seine-7/new.csv"),
    ] {
        for format in ["csv", "parquet"] {
            let failure = sql.fail(&format!("COPY (SELECT 1) TO '{path}' (FORMAT {format})"));
            assert_eq!(failure.state, "42501", "{path}");
        }
    }
    assert!(!server.data_folder().join("new.csv").exists());

    let allowed = [format!("{data}-export"), format!("{data}/../export"), format!("{scratch}/seine-export")];
    for path in &allowed {
        sql.run(&format!("COPY (SELECT 1) TO '{path}'"));
    }
    server.restart();
    assert!(allowed.iter().all(|path| fs::read(path).unwrap() == b"1\n"));
}

#[test]
fn only_a_superuser_reads_the_data_folder() {
    let server = Seine::start();
    let mut sql = server.connect();
    sql.run(
        "CREATE USER ann PASSWORD 'pw'; GRANT pg_read_server_files TO ann; CREATE SCHEMA AUTHORIZATION ann",
    );
    let mut ann = Client::connect(server.address(), "ann", "pw", "seine").unwrap();
    ann.run("CREATE TABLE lines (line text)");
    let outside = links_into(&server);
    let outside = outside.path().display();
    let data = server.data_folder().display().to_string();
    let relative = format!("{}{data}/format", "../".repeat(30));
    for path in
        [format!("{data}/format"), format!("{outside}/folder/f*"), format!("{outside}/hard"), relative]
    {
        assert_eq!(ann.fail(&format!("COPY lines FROM '{path}'")).state, "42501", "{path}");
    }
    assert_eq!(sql.query(&format!("COPY ann.lines FROM '{data}/format'")).unwrap().tag, "COPY 1");

    assert_eq!(ann.fail(&format!("CREATE SOURCE own FROM '{outside}/folder/*'")).state, "42501");
    ann.run(&format!("CREATE SOURCE own FROM '{outside}/*/format' WITH (settle = 0)"));
    sql.run(&format!(
        "CREATE SOURCE lent FROM '{outside}/hard' WITH (settle = 0); GRANT USAGE ON SOURCE lent TO ann"
    ));
    assert_eq!(sql.query("COPY ann.lines FROM SOURCE ann.own").unwrap().tag, "COPY 0");
    assert_eq!(ann.query("COPY lines FROM SOURCE lent").unwrap().tag, "COPY 0");
    assert_eq!(ann.one("SELECT count(*) FROM sys.files WHERE error LIKE 'must be superuser%'"), "2");
}
