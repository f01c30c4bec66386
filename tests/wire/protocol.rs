//! The protocol, message by message. Each conversation is held with PostgreSQL too, and the two must
//! answer alike.

use std::fmt::Write;

use bytes::{Buf, Bytes};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Failure, Postgres, Seine};

type Message = (u8, Vec<u8>);

const TEXT: u16 = 0;
const BINARY: u16 = 1;

fn string(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

fn list(items: impl ExactSizeIterator<Item = Vec<u8>>) -> Vec<u8> {
    (items.len() as u16).to_be_bytes().into_iter().chain(items.flatten()).collect()
}

fn query(sql: &str) -> Message {
    (b'Q', string(sql))
}

fn parse(name: &str, sql: &str, oids: &[u32]) -> Message {
    (b'P', [string(name), string(sql), list(oids.iter().map(|oid| oid.to_be_bytes().to_vec()))].concat())
}

/// `format` is that of the values and of the result.
fn bind(portal: &str, statement: &str, format: u16, values: &[&[u8]]) -> Message {
    let formats = list([format.to_be_bytes().to_vec()].into_iter());
    let values = list(values.iter().map(|value| [&(value.len() as u32).to_be_bytes(), *value].concat()));
    (b'B', [string(portal), string(statement), formats.clone(), values, formats].concat())
}

fn describe(kind: char, name: &str) -> Message {
    (b'D', string(&format!("{kind}{name}")))
}

fn close(kind: char, name: &str) -> Message {
    (b'C', string(&format!("{kind}{name}")))
}

fn execute(portal: &str, rows: u32) -> Message {
    (b'E', [string(portal), rows.to_be_bytes().to_vec()].concat())
}

fn sync() -> Message {
    (b'S', Vec::new())
}

/// Parse, Bind, Describe and Execute of the unnamed statement.
fn run(sql: &str) -> Vec<Message> {
    vec![parse("", sql, &[]), bind("", "", TEXT, &[]), describe('P', ""), execute("", 0)]
}

/// A reply without what must differ between servers: tables' oids and errors' wording.
fn show(kind: u8, mut body: Bytes) -> String {
    let mut line = format!("{} ", kind as char);
    match kind {
        b'E' | b'N' => {
            let failure = Failure::parse(body);
            write!(line, "{} {}", failure.severity, failure.state).unwrap();
            line.extend(
                failure.position.filter(|_| failure.state.starts_with("42")).map(|at| format!(" at {at}")),
            );
        }
        b'T' => {
            for _ in 0..body.get_u16() {
                let name = body.split_to(body.iter().position(|&byte| byte == 0).unwrap() + 1);
                let has_table = body.get_u32() != 0;
                let rest = (body.get_i16(), body.get_u32(), body.get_i16(), body.get_i32(), body.get_u16());
                write!(line, "{} {has_table} {rest:?}; ", name.escape_ascii()).unwrap();
            }
        }
        _ => write!(line, "{}", body.escape_ascii()).unwrap(),
    }
    line
}

/// Sends all the messages, and gives the replies up to the end of a last, marked query.
fn transcript(client: &mut Client, messages: &[Message]) -> Vec<String> {
    const MARK: &str = "end of conversation";
    for (kind, body) in messages.iter().chain(&[query("ROLLBACK"), query(&format!("SELECT '{MARK}'"))]) {
        client.queue(*kind, body);
    }
    let mut lines: Vec<String> = Vec::new();
    while !lines.last().is_some_and(|line| line.contains(MARK)) {
        let (kind, body) = client.exchange().unwrap();
        lines.push(show(kind, body));
    }
    lines
}

/// Each conversation has a new connection, to servers that have run `setup`.
fn agree(setup: &str, conversations: Vec<(&str, Vec<Message>)>) {
    let (seine, postgres) = (Seine::start(), Postgres::start());
    let database = postgres.create_database();
    let connect = || [seine.connect(), postgres.connect(&database)];
    connect().iter_mut().for_each(|client| _ = client.run(setup));
    let mut differences = String::new();
    for (name, messages) in conversations {
        let [ours, theirs] = connect().map(|mut client| transcript(&mut client, &messages));
        if let Some(at) = (0..ours.len()).find(|&at| ours.get(at) != theirs.get(at)) {
            let (before, ours, theirs) = (&ours[at.saturating_sub(3)..at], &ours[at], theirs.get(at));
            writeln!(differences, "{name}: reply {at} after {before:?}\n  {ours:?}, not\n  {theirs:?}")
                .unwrap();
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

const TABLE: &str = "CREATE TABLE t (a int, b varchar(5), c numeric(6, 2));
    INSERT INTO t VALUES (1, 'one', 1.5), (2, 'two', NULL), (3, 'три', 3)";

#[test]
fn simple_queries() {
    let each = |texts: &[&str]| texts.iter().map(|text| query(text)).collect();
    agree(
        TABLE,
        vec![
            ("empty", each(&["", " ; -- nothing"])),
            (
                "descriptions",
                each(&["SELECT c, a AS x, a AS x, b, a + 1 FROM t ORDER BY a", "SELECT FROM t"]),
            ),
            (
                "positions count characters",
                each(&["SELECT 'é'; SELECT 'ü', missing FROM t", "SELECT 'é' FROM FROM"]),
            ),
            (
                "one transaction",
                each(&["INSERT INTO t VALUES (9); SELECT missing", "SELECT count(*) FROM t"]),
            ),
            ("a syntax error stops all", each(&["CREATE TABLE never (); SELEC", "TABLE never"])),
            ("commit inside", each(&["CREATE TABLE kept (a int); COMMIT; SELECT missing", "TABLE kept"])),
            ("begin inside", each(&["SELECT 1; BEGIN; SELECT 2", "SELECT missing", "SELECT 3", "COMMIT"])),
            ("savepoint needs begin", each(&["SELECT 1; SAVEPOINT s"])),
            (
                "changed settings are reported",
                each(&[
                    "SET application_name = 'a'",
                    "BEGIN; SET LOCAL DateStyle = 'German'",
                    "ROLLBACK",
                    "RESET ALL",
                ]),
            ),
            ("bad text", vec![(b'Q', b"SELECT '\xff'\0".to_vec())]),
            ("no terminator", vec![(b'Q', b"SELECT 1".to_vec())]),
            ("bytes after the terminator", vec![(b'Q', b"SELECT 1\0;".to_vec())]),
            (
                "a message in the client's encoding",
                vec![
                    query("SET client_encoding = 'win1252'"),
                    (b'Q', b"SET application_name = 'a'; SELECT 1 AS \"\x80\", 2 AS \"b\xe9\"\0".to_vec()),
                    (b'P', b"\xe9\0SELECT $1::int AS \"\xfc\"\0\0\x01\0\0\0\x17".to_vec()),
                    (b'D', b"S\xe9\0".to_vec()),
                    sync(),
                ],
            ),
            (
                "client encoding",
                vec![
                    query("SET client_encoding = 'latin1'"),
                    (b'Q', b"SELECT '\xe9' AS \"\xfc\", octet_length('\xe9')\0".to_vec()),
                    query("SELECT b FROM t WHERE a = 3"),
                ],
            ),
            (
                "binary cursor",
                each(&["BEGIN; DECLARE c BINARY CURSOR FOR SELECT a FROM t ORDER BY a; FETCH 2 c"]),
            ),
        ],
    );
}

#[test]
fn prepared_statements() {
    let described = |sql: &str, oids: &[u32]| vec![parse("", sql, oids), describe('S', ""), sync()];
    let typed = "SELECT $1::int2, $2::float8, $3::text, $4::date, $5::numeric, $6::int4[]";
    let array = [1_i32, 0, 23, 1, 1, 4, 7].map(i32::to_be_bytes).concat();
    let binary: [&[u8]; 6] =
        [&[0, 7], &1.5_f64.to_be_bytes(), b"x", &[0, 0, 0, 1], &[0, 1, 0, 0, 0, 0, 0, 0, 0, 9], &array];
    let again = || [bind("", "s", TEXT, &[]), execute("", 0), sync()];
    agree(
        TABLE,
        vec![
            ("comparison", described("SELECT a FROM t WHERE a = $1 AND b = $2 AND c > $3 LIMIT $4", &[])),
            ("any", described("SELECT a FROM t WHERE a = ANY($1) AND $2::regclass IS NOT NULL", &[])),
            ("given types", described("SELECT $1, $2", &[20, 0])),
            ("insert", described("INSERT INTO t VALUES ($1, $2, $3) RETURNING c", &[])),
            ("declare", described("DECLARE c CURSOR FOR SELECT * FROM t WHERE a = $1", &[])),
            ("explain", described("EXPLAIN SELECT * FROM t WHERE a = $1", &[])),
            ("show", described("SHOW timezone", &[])),
            ("a gap in the parameters", described("SELECT $2::int", &[])),
            ("two statements", described("SELECT 1; SELECT 2", &[])),
            (
                "binary",
                vec![
                    parse("", typed, &[]),
                    bind("", "", BINARY, &binary),
                    describe('P', ""),
                    execute("", 0),
                    sync(),
                ],
            ),
            ("bad text", vec![parse("", "SELECT $1::int", &[]), bind("", "", TEXT, &[b"x"]), sync()]),
            (
                "only -1 is the length of NULL",
                vec![
                    parse("", "SELECT $1::int", &[]),
                    (b'B', b"\0\0\0\0\0\x01\xff\xff\xff\xfe\0\0".to_vec()),
                    sync(),
                ],
            ),
            ("too few values", vec![parse("", "SELECT $1::int", &[]), bind("", "", TEXT, &[]), sync()]),
            ("empty", [run(""), vec![sync()]].concat()),
            (
                "unknown names",
                vec![
                    bind("", "none", TEXT, &[]),
                    sync(),
                    execute("none", 0),
                    sync(),
                    close('S', "none"),
                    sync(),
                ],
            ),
            ("a name in use", vec![parse("s", "SELECT 1", &[]), parse("s", "SELECT 2", &[]), sync()]),
            (
                "sql sees it",
                [&[parse("s", "SELECT 1", &[]), sync(), query("EXECUTE s; DEALLOCATE s")][..], &again()]
                    .concat(),
            ),
            (
                "changed result",
                [
                    query("CREATE TABLE wide (a int)"),
                    parse("s", "SELECT * FROM wide", &[]),
                    sync(),
                    query("ALTER TABLE wide ADD b int"),
                    query("EXECUTE s"),
                ]
                .into(),
            ),
            (
                "create table as",
                vec![
                    parse("", "CREATE TABLE made AS SELECT $1::int AS a", &[]),
                    bind("", "", TEXT, &[b"4"]),
                    execute("", 0),
                    sync(),
                    query("TABLE made"),
                ],
            ),
        ],
    );
}

#[test]
fn pipelines_and_portals() {
    let open = || {
        vec![parse("", "SELECT a FROM t ORDER BY a", &[]), bind("p", "", TEXT, &[]), execute("p", 2), sync()]
    };
    let count = || vec![sync(), query("SELECT count(*) FROM t")];
    agree(
        TABLE,
        vec![
            (
                "an error skips to sync",
                [run("INSERT INTO t VALUES (4)"), run("SELECT missing"), run("SELECT 1"), count()].concat(),
            ),
            (
                "rows that are not fetched draw from no sequence",
                vec![
                    query("CREATE SEQUENCE drawn"),
                    parse("", "SELECT nextval('drawn') FROM generate_series(1, 9)", &[]),
                    bind("", "", TEXT, &[]),
                    execute("", 2),
                    sync(),
                    query("SELECT currval('drawn')"),
                ],
            ),
            ("sync closes portals", [open(), vec![execute("p", 0), sync()]].concat()),
            (
                "a portal outlives other statements",
                [
                    vec![query("BEGIN")],
                    open(),
                    vec![
                        query("INSERT INTO t VALUES (5)"),
                        execute("p", 1),
                        execute("p", 1),
                        execute("p", 0),
                        sync(),
                    ],
                ]
                .concat(),
            ),
            ("fetch from a portal", [vec![query("BEGIN")], open(), vec![query("FETCH ALL p")]].concat()),
            (
                "execute a cursor",
                [
                    vec![
                        query("BEGIN; DECLARE c CURSOR FOR SELECT a FROM t ORDER BY a"),
                        describe('P', "c"),
                        execute("c", 1),
                    ],
                    run("FETCH 1 c"),
                    vec![close('P', "c"), sync(), query("FETCH c")],
                ]
                .concat(),
            ),
            (
                "a failed transaction",
                [
                    run("BEGIN"),
                    run("SELECT missing"),
                    vec![sync()],
                    run("SELECT 1"),
                    vec![sync()],
                    run("COMMIT"),
                    vec![sync()],
                ]
                .concat(),
            ),
            (
                "returning, a row at a time",
                vec![
                    parse("", "INSERT INTO t VALUES (6), (7) RETURNING a", &[]),
                    bind("", "", TEXT, &[]),
                    execute("", 1),
                    sync(),
                    query("SELECT count(*) FROM t"),
                ],
            ),
            ("a short message", vec![(b'B', vec![0]), sync(), (b'D', b"X\0".to_vec()), sync()]),
        ],
    );
}

#[test]
fn copy() {
    let data = |text: &str| (b'd', text.as_bytes().to_vec());
    let done = || (b'c', Vec::new());
    let start = || query("COPY t (a) FROM STDIN");
    let rows = || query("SELECT a FROM t ORDER BY a");
    agree(
        TABLE,
        vec![
            ("out", vec![query("COPY (SELECT * FROM t ORDER BY a) TO STDOUT (FORMAT csv, HEADER)")]),
            ("cut anywhere", vec![start(), data("1"), data("0\n1"), data(""), data("1\n"), done(), rows()]),
            ("given up", vec![start(), data("12\n"), (b'f', string("no")), rows()]),
            ("data after an error", vec![start(), data("x\n"), data("13\n"), done(), rows()]),
            (
                "extended",
                [
                    run("COPY t (a) FROM STDIN"),
                    vec![sync(), data("14\n"), (b'H', Vec::new()), done(), sync(), rows()],
                ]
                .concat(),
            ),
            ("rolled back", vec![query("BEGIN"), start(), data("15\n"), done(), query("ROLLBACK"), rows()]),
            (
                "among statements",
                vec![query("SELECT 1; COPY t (a) FROM STDIN; SELECT 2"), data("16\n"), done()],
            ),
        ],
    );
}

#[test]
fn garbled_messages_in_any_order_get_errors_and_never_a_panic() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run(TABLE);
    let messages = [
        parse("s", "SELECT a, $1::int4[] FROM t", &[]),
        parse("", "INSERT INTO t VALUES ($1) RETURNING *", &[23]),
        parse("", "FETCH 2 p", &[]),
        parse("", "ROLLBACK TO x", &[]),
        bind("p", "s", TEXT, &[b"{1,2}"]),
        bind("", "", BINARY, &[&[0, 0, 0, 1]]),
        bind("", "", TEXT, &[]),
        describe('S', "s"),
        describe('P', "p"),
        execute("p", 1),
        execute("", 1),
        close('P', "p"),
        close('S', "s"),
        query("BEGIN; SAVEPOINT x"),
        query("DECLARE p SCROLL CURSOR WITH HOLD FOR TABLE t"),
        query("FETCH BACKWARD 2 p"),
        query("COMMIT"),
        query("DISCARD ALL"),
        (b'd', b"stray".to_vec()),
    ];
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..300 {
        let mut conversation = Vec::new();
        for _ in 0..12 {
            let (kind, mut body) = messages[random.random_range(0..messages.len())].clone();
            let at = random.random_range(0..body.len());
            match random.random_range(0..12) {
                0 => body[at] = random.random(),
                1 => body.truncate(at),
                _ => {}
            }
            conversation.push((kind, body));
            conversation.extend(random.random_bool(0.6).then(sync));
        }
        conversation.push(sync());
        let replies = transcript(&mut client, &conversation);
        assert!(!replies.iter().any(|reply| reply.contains("XX000")), "{conversation:?}\n{replies:?}");
    }
}
