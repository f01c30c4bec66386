//! Statements that replace or rewrite a table or a cluster never lose a row that another session commits.

use std::thread;

use crate::concurrency::wait_for;
use crate::harness::{Client, Seine};

const FIXED_SNAPSHOTS: [&str; 2] = ["REPEATABLE READ", "SERIALIZABLE"];

/// The cluster `c` has the one member `m`, which is full. It, `t` and `spare` have two rows each.
fn reset(client: &mut Client) {
    client.run(
        "DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; SET search_path = s;
         CREATE TABLE t (a int, b text); INSERT INTO t VALUES (1, 'one'), (2, 'two');
         CREATE TABLE m AS TABLE t; CREATE TABLE spare AS TABLE t;
         CREATE CLUSTER c WITH (rows_per_member = 2) FROM m;
         ALTER TABLE t ADD CONSTRAINT unchecked CHECK (a >= 0) NOT VALID",
    );
}

fn sessions(server: &Seine) -> (Client, Client) {
    let mut first = server.connect();
    let mut second = server.connect();
    first.run("SET search_path = s");
    second.run("SET search_path = s");
    (first, second)
}

fn count(client: &mut Client, relation: &str) -> String {
    client.one(&format!("SELECT count(*) FROM {relation}"))
}

/// Each statement keeps every row of its relation. With it is the error that a row `(1, NULL)` causes.
const REWRITES: &[(&str, &str, Option<&str>)] = &[
    ("c", "CREATE OR REPLACE CLUSTER c WITH (rows_per_member = 2) AS SELECT * FROM c", None),
    ("c", "CREATE OR REPLACE CLUSTER c WITH (rows_per_member = 1) AS TABLE c", None),
    ("c", "CREATE OR REPLACE CLUSTER c WITH (rows_per_member = 9) AS SELECT a::int8, b FROM c", None),
    ("c", "CREATE INDEX ON c (a)", None),
    ("t", "ALTER TABLE t ALTER a TYPE int8", None),
    ("t", "ALTER TABLE t ALTER b TYPE text USING upper(b)", None),
    ("t", "ALTER TABLE t ADD r float8 DEFAULT random()", None),
    ("t", "ALTER TABLE t ADD n serial", None),
    ("t", "ALTER TABLE t ADD g int GENERATED ALWAYS AS (a * 2) STORED", None),
    ("t", "ALTER TABLE t SET (index_on = 'a')", None),
    ("t", "CREATE INDEX ON t (a)", None),
    ("t", "CREATE UNIQUE INDEX ON t (a)", Some("23505")),
    ("t", "ALTER TABLE t ADD PRIMARY KEY (a)", Some("23505")),
    ("t", "ALTER TABLE t ALTER b SET NOT NULL", Some("23502")),
    ("t", "ALTER TABLE t ADD CHECK (b IS NOT NULL)", Some("23514")),
];

/// These put other rows in the place of a relation's, or vouch for all of its rows.
const REPLACEMENTS: &[(&str, &str)] = &[
    ("c", "CREATE OR REPLACE CLUSTER c AS TABLE spare"),
    ("c", "CREATE OR REPLACE CLUSTER c (a int, b text)"),
    ("c", "CREATE OR REPLACE CLUSTER c FROM spare"),
    ("c", "ALTER CLUSTER c REPLACE m WITH spare"),
    ("c", "TRUNCATE c"),
    ("t", "TRUNCATE t"),
    ("t", "ALTER TABLE t VALIDATE CONSTRAINT unchecked"),
];

/// These read no row, so they hold for rows that they did not see.
const REDEFINITIONS: &[(&str, &str)] = &[
    ("t", "ALTER TABLE t ADD d int NOT NULL DEFAULT 7"),
    ("t", "ALTER TABLE t DROP b"),
    ("t", "ALTER TABLE t ALTER b TYPE varchar"),
    ("t", "ALTER TABLE t SET (sort_by = 'a', partition_by = 'b')"),
    ("t", "REINDEX TABLE t"),
    ("m", "CREATE OR REPLACE CLUSTER c FROM m"),
    ("m", "UNDO CLUSTER c"),
];

#[test]
fn a_fixed_snapshot_cannot_replace_rows_that_it_does_not_show() {
    let server = Seine::start();
    let (mut editor, mut writer) = sessions(&server);
    let rewrites = REWRITES.iter().map(|&(relation, statement, _)| (relation, statement));
    for (relation, statement) in rewrites.chain(REPLACEMENTS.iter().copied()) {
        // An insert into the cluster makes a new member, and one into its member does not.
        let target = if relation == "c" { "m" } else { relation };
        for level in FIXED_SNAPSHOTS {
            for (change, rows) in
                [("INSERT INTO {} VALUES (1, NULL)", "3"), ("DELETE FROM {} WHERE a = 1", "1")]
            {
                reset(&mut writer);
                editor.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
                writer.run(&change.replace("{}", target));
                assert_eq!(editor.fail(statement).state, "40001", "{statement} at {level}");
                editor.run("ROLLBACK");
                assert_eq!(count(&mut writer, relation), rows, "{statement} at {level}");
            }
        }
    }
}

#[test]
fn a_change_of_definition_alone_keeps_rows_that_its_snapshot_does_not_show() {
    let server = Seine::start();
    let (mut editor, mut writer) = sessions(&server);
    for (relation, statement) in REDEFINITIONS {
        for level in FIXED_SNAPSHOTS {
            reset(&mut writer);
            editor.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
            writer.run(&format!("INSERT INTO {relation} VALUES (0, NULL)"));
            editor.run(&format!("{statement}; COMMIT"));
            assert_eq!(
                writer.run(&format!("SELECT a FROM {relation} ORDER BY a")),
                ["0", "1", "2"],
                "{statement}"
            );
        }
    }
}

#[test]
fn a_fixed_snapshot_cannot_act_on_an_outdated_definition() {
    let server = Seine::start();
    let (mut editor, mut writer) = sessions(&server);
    let cases = [
        ("ALTER CLUSTER c ADD spare", "TRUNCATE c"),
        ("INSERT INTO c VALUES (3, 'new member')", "TRUNCATE c"),
        ("INSERT INTO c VALUES (3, 'new member')", "CREATE OR REPLACE CLUSTER c AS TABLE c"),
        ("ALTER CLUSTER c REMOVE m", "TRUNCATE c"),
        ("ALTER CLUSTER c ADD spare", "CREATE OR REPLACE CLUSTER c AS TABLE c"),
        ("ALTER CLUSTER c REMOVE m", "CREATE OR REPLACE CLUSTER c AS TABLE c"),
        ("ALTER CLUSTER c REMOVE m", "DROP CLUSTER c WITH MEMBERS"),
        ("ALTER TABLE t RENAME TO kept", "TRUNCATE t"),
        ("ALTER TABLE spare ADD extra int", "ALTER CLUSTER c ADD spare"),
        ("ALTER CLUSTER c ADD spare", "ALTER TABLE spare ALTER a TYPE int8"),
        ("CREATE OR REPLACE CLUSTER c AS TABLE c", "INSERT INTO c VALUES (3, 'late')"),
        ("ALTER TABLE t ALTER a TYPE int8", "INSERT INTO t VALUES (3, 'late')"),
        ("TRUNCATE t", "UPDATE t SET a = a + 1"),
    ];
    for (committed, statement) in cases {
        for level in FIXED_SNAPSHOTS {
            reset(&mut writer);
            editor.run(&format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
            writer.run(committed);
            let failure = editor.fail(&format!("{statement}; COMMIT"));
            assert_eq!(failure.state, "40001", "{statement} after {committed}");
            editor.run("ROLLBACK");
        }
    }
}

#[test]
fn a_fixed_snapshot_cannot_undo_a_refresh_or_double_merged_rows() {
    let server = Seine::start();
    let (mut editor, mut writer) = sessions(&server);
    for (committed, statement) in [
        ("REFRESH MATERIALIZED VIEW v", "REFRESH MATERIALIZED VIEW v"),
        ("VACUUM t", "ALTER TABLE t ALTER a TYPE int8"),
        ("VACUUM t", "TRUNCATE t"),
    ] {
        reset(&mut writer);
        writer.run("CREATE MATERIALIZED VIEW v AS TABLE spare; INSERT INTO t VALUES (3, 'three')");
        editor.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        writer.run(committed);
        assert_eq!(editor.fail(&format!("{statement}; COMMIT")).state, "40001", "{statement}");
        editor.run("ROLLBACK");
        assert_eq!(count(&mut writer, "t"), "3");
    }
}

/// Runs `statement` in one session until it waits for the other's transaction, which then commits.
/// Gives the statement's SQLSTATE if it fails.
fn after_waiting(
    server: &Seine,
    waiter: &mut Client,
    holder: &mut Client,
    statement: &str,
) -> Option<String> {
    let id = waiter.one("SELECT pg_backend_pid()");
    thread::scope(|scope| {
        let running = scope.spawn(|| waiter.query(statement));
        let waits = format!("SELECT count(*) FROM pg_locks WHERE pid = {id} AND NOT granted");
        wait_for(&mut server.connect(), &waits, "1");
        holder.run("COMMIT");
        running.join().unwrap().err().map(|failure| failure.state)
    })
}

#[test]
fn a_rewrite_takes_in_the_rows_that_it_waited_for() {
    let server = super::with_quick_logins(Seine::start());
    let (mut editor, mut writer) = sessions(&server);
    for &(relation, statement, error) in REWRITES {
        let targets: &[&str] = if relation == "c" { &["c", "m"] } else { &["t"] };
        for target in targets {
            reset(&mut writer);
            writer.run(&format!("BEGIN; INSERT INTO {target} VALUES (1, NULL)"));
            let state = after_waiting(&server, &mut editor, &mut writer, statement);
            assert_eq!(state.as_deref(), error, "{statement}");
            assert_eq!(count(&mut writer, &format!("{relation} WHERE a = 1")), "2", "{statement}");
        }
    }
}

#[test]
fn an_insert_that_waited_for_a_rewrite_lands_in_its_result() {
    let server = super::with_quick_logins(Seine::start());
    let (mut editor, mut writer) = sessions(&server);
    for &(relation, statement, error) in REWRITES {
        reset(&mut writer);
        editor.run(&format!("BEGIN; {statement}"));
        let insert = format!("INSERT INTO {relation} (a, b) VALUES (1, NULL)");
        let state = after_waiting(&server, &mut writer, &mut editor, &insert);
        assert_eq!(state.as_deref(), error, "{statement}");
        assert_eq!(count(&mut writer, relation), if error.is_some() { "2" } else { "3" }, "{statement}");
    }
}
