//! Denials, stalls, lost answers and odd keys.

use std::collections::BTreeSet;

use super::{ROWS, SUM, Site};
use crate::harness::{Fault, MockS3, Node, Seine, eventually};

#[test]
fn a_denied_delete_is_logged_once_and_does_not_stop_a_start() {
    let site = Site::new();
    let mut server = site.start("data");
    site.s3.intercept(|request| (request.method == "DELETE").then_some(Fault::Deny));
    server.connect().run(&format!("CREATE TABLE dropped AS {ROWS}"));
    server.connect().run("DROP TABLE dropped");
    eventually("the denial is logged", || server.log_tail().contains("AccessDenied"));
    let mut unfinished = server.connect();
    unfinished.run(&format!("BEGIN; CREATE TABLE unfinished AS {ROWS}"));
    assert_eq!(site.s3.requests().iter().filter(|request| request.method == "DELETE").count(), 1);

    server.restart();
    server.connect().run(&format!("CREATE TABLE t AS {ROWS}"));
    assert_eq!(site.segments().len(), 3);
    assert!(site.s3.keys("/set-aside/").is_empty());
    site.s3.intercept(|_| None);
    server.restart();
    eventually("only the table's segment is left", || site.segments().len() == 1);
    assert_eq!(server.connect().one("SELECT sum(i) FROM t"), SUM);
}

#[test]
fn a_stalled_request_of_each_kind_is_retried() {
    let site = Site::new();
    let server = site.start("data");
    let mut stalled = BTreeSet::new();
    site.s3.intercept(move |request| {
        let kind = (request.method.to_string(), request.key.is_empty());
        (!request.key.ends_with("/owner") && stalled.insert(kind)).then_some(Fault::Stall)
    });
    let mut client = server.connect();
    client.run(&format!("CREATE TABLE t AS {ROWS}; COPY (SELECT 0, 0) TO 's3://test/out/a.txt'"));
    assert_eq!(client.one("SELECT sum(i) FROM t"), SUM);
    client.run("COPY t FROM 's3://test/out/*.txt'");
    client.run("DROP TABLE t");
    eventually("the segment is removed", || site.segments().is_empty());
}

#[test]
fn a_write_whose_answer_is_lost_is_known_by_its_mark() {
    let site = Site::new();
    let mut lost = BTreeSet::new();
    site.s3.intercept(move |request| {
        let is_first = lost.insert((request.method.to_string(), request.key.clone(), request.query.clone()));
        (is_first && ["PUT", "POST"].contains(&request.method.as_str())).then_some(Fault::LoseAnswer)
    });
    let server = site.start("data");
    let mut client = server.connect();
    client.run(&format!("CREATE TABLE t AS {ROWS}"));
    assert_eq!(client.one("SELECT sum(i) FROM t"), SUM);
    client.run("COPY (SELECT repeat('x', 99999) FROM generate_series(1, 100)) TO 's3://test/in-parts'");
    assert_eq!(site.s3.get("in-parts").unwrap().len(), 10_000_000);
}

#[test]
fn an_error_after_a_status_of_200_is_an_error() {
    let site = Site::new();
    let server = site.start("data");
    site.s3.intercept(|request| {
        let completes = request.method == "POST" && request.query.contains_key("uploadId");
        completes.then(|| Fault::Answer(200, "  <Error><Code>InvalidPart</Code></Error>".into()))
    });
    let export = "COPY (SELECT repeat('x', 99999) FROM generate_series(1, 100)) TO 's3://test/in-parts'";
    assert!(server.connect().fail(export).message.contains("InvalidPart"));
}

#[test]
fn a_store_without_conditional_writes_is_served() {
    let site = Site::new();
    site.s3.intercept(|request| {
        let is_conditional =
            ["if-match", "if-none-match"].iter().any(|name| request.headers.contains_key(*name));
        (request.method == "PUT" && is_conditional).then(|| Fault::Answer(501, String::new()))
    });
    let mut server = site.start("data");
    server.connect().run(&format!("CREATE TABLE t AS {ROWS}"));
    server.restart();
    assert_eq!(server.connect().one("SELECT sum(i) FROM t"), SUM);
}

#[test]
fn a_worker_loads_into_the_store_without_owning_it() {
    let site = Site::new();
    let scheduler = Node::scheduler("127.0.0.1:0", "1h");
    let nodes = [("SEINE_SCHEDULER", scheduler.address.as_str()), ("SEINE_NODE_SECRET", Node::SECRET)];
    let variables = [site.variables(), nodes.to_vec()].concat();
    let server = Seine::start_on(site.root.path(), &variables);
    let mut worker = Node::command(&["worker", "--name", "only"]);
    worker.envs(variables);
    let _worker = Node::start(worker);
    let mut client = server.connect();
    eventually("the worker joins", || {
        client.one("SELECT count(*) FROM sys.nodes WHERE node = 'only'") == "1"
    });
    client.run(&format!("CREATE TABLE t AS {ROWS}"));
    client.run("SET seine.distributed = on");
    client.run("CREATE TABLE loaded AS SELECT * FROM t");
    assert_eq!(client.one("SELECT count(*) > 0 FROM sys.tasks"), "t");
    assert_eq!(client.one("SELECT sum(i) FROM loaded"), SUM);
    client.run("DROP TABLE loaded");
    eventually("only the first table's segment is left", || site.segments().len() == 1);
}

#[test]
fn odd_keys_and_folder_markers_break_no_pattern_or_source() {
    let site = Site::new();
    for marker in ["in/", "in/sub/", "in/sub//", "in/sub_$folder$"] {
        site.s3.put(marker, "");
    }
    let keys = [
        "in/a b+%é&.csv",
        "in/line\nbreak.csv",
        "in/sub/c.csv",
        "in/sub//c.csv",
        "in/../d.csv",
        "in/./e.csv",
    ];
    for (number, key) in (1..).zip(keys) {
        site.s3.put(key, format!("{number}\n"));
    }
    let server = site.start("data");
    let mut client = server.connect();
    client.run("CREATE TABLE t (a int)");
    for (pattern, loaded) in [("in/*", "{1,2}"), ("in/**/*", "{1,2,3,4}"), ("in/sub//c.csv", "{4}")] {
        client.run(&format!("COPY t FROM 's3://test/{pattern}'"));
        assert_eq!(client.one("SELECT array_agg(a ORDER BY a) FROM t"), loaded, "{pattern}");
        client.run("TRUNCATE t");
    }
    for url in ["s3://test/", "s3://test/in/../d.csv"] {
        assert_eq!(client.fail(&format!("COPY t FROM '{url}'")).state, "42602");
    }
    client.run(
        "CREATE SOURCE s FROM 's3://test/in/**/*' WITH (settle = 0);
         CREATE FLOW f ON s WHEN unprocessed_count > 0 AS 'COPY t FROM SOURCE s'",
    );
    eventually("the source is loaded", || client.one("SELECT array_agg(a ORDER BY a) FROM t") == "{1,2,3,4}");
    assert_eq!(client.one("SELECT count(*) FROM sys.files"), "4");
}

#[test]
fn a_refusal_that_quotes_the_keys_shows_none() {
    let site = Site::new();
    let token = "session/token+value";
    let variables =
        [site.variables(), vec![("SEINE_S3_SESSION_TOKEN", token), ("SEINE_LOG", "trace")]].concat();
    let server = Seine::start_on(site.root.path(), &variables);
    site.s3.intercept(|request| (!request.key.ends_with("/owner")).then_some(Fault::Deny));
    let mut client = server.connect();
    client.run("CREATE TABLE t (a int); CREATE SOURCE s FROM 's3://test/in/*'");
    let mut shown = Vec::new();
    for sql in ["COPY t TO 's3://test/a'", "COPY t FROM 's3://test/*'"] {
        let failure = client.fail(sql);
        assert_eq!(failure.state, "42501");
        shown.push(failure.message);
    }
    shown.push(client.fail(&format!("CREATE TABLE u AS {ROWS}")).message);
    eventually("the source fails", || {
        client.one("SELECT error LIKE '%AccessDenied%' FROM sys.sources") == "t"
    });
    for view in ["sys.sources", "sys.queries", "pg_settings"] {
        shown.extend(client.run(&format!("TABLE {view}")));
    }
    shown.push(super::refusal(&site.folder("other"), &variables));
    let shown = shown.concat();
    assert!(shown.contains("Credential=<secret>"));
    assert!([MockS3::KEY_ID, MockS3::SECRET, token].iter().all(|secret| !shown.contains(secret)), "{shown}");
}
