//! What errors, views and the log must not show: values that a role may not read, and passwords.

use crate::concurrency::wait_for;
use crate::harness::{Client, Postgres, Seine};

const TABLES: &str = "
    CREATE ROLE clerk;
    CREATE TABLE staff (
        id int PRIMARY KEY, name text NOT NULL, pin int UNIQUE DEFAULT 1234, pay int CHECK (pay > 0), mail text,
        twice int GENERATED ALWAYS AS (pin * 2) STORED
    );
    CREATE UNIQUE INDEX ON staff (lower(mail));
    INSERT INTO staff VALUES (1, 'Ann', 1234, 900, 'a@x'), (2, 'Bob', 5678, 800, 'b@x');
    CREATE VIEW roster AS SELECT id, name, pay FROM staff;
    CREATE TABLE own AS SELECT 7 AS a FROM generate_series(1, 2);
    ALTER TABLE own OWNER TO clerk;
    REVOKE SELECT ON own FROM clerk;
    GRANT CREATE ON SCHEMA public TO clerk;
    GRANT ALL ON roster TO clerk;
    GRANT INSERT, UPDATE ON staff TO clerk";

const VIOLATIONS: [&str; 12] = [
    "UPDATE staff SET pay = -1 WHERE name = 'Ann'",
    "UPDATE roster SET name = NULL WHERE id = 2",
    "UPDATE roster SET id = 1 WHERE id = 2",
    "INSERT INTO roster VALUES (3, 'Cy', 5)",
    "INSERT INTO roster VALUES (3, 'Cy', -5)",
    "INSERT INTO staff DEFAULT VALUES",
    "INSERT INTO staff (id, name, pin, mail) VALUES (3, 'Cy', 1, 'A@x')",
    "INSERT INTO staff (id, name, pin) VALUES (1, 'Cy', 1)",
    "INSERT INTO roster (id, name) VALUES (2, 'Cy') ON CONFLICT (id) DO UPDATE SET pay = 0",
    "MERGE INTO staff USING (VALUES ('Bob')) v (n) ON name = n WHEN MATCHED THEN UPDATE SET pay = 0",
    "COPY staff (id, pay) FROM STDIN",
    "CREATE UNIQUE INDEX ON own (a)",
];

#[test]
fn a_violation_shows_the_columns_that_postgres_shows() {
    let seine = Seine::start();
    let postgres = Postgres::start();
    let mut clients = [seine.connect(), postgres.connect(&postgres.create_database())];
    clients.iter_mut().for_each(|client| _ = client.run(TABLES));
    for readable in ["", "(name)", "(id, mail)", "(pin)", "(id, name, pin, pay, mail, twice)"] {
        let grant = match readable {
            "" => "SELECT 1".to_owned(),
            columns => format!("GRANT SELECT {columns} ON staff TO clerk"),
        };
        clients.iter_mut().for_each(|client| _ = client.run(&format!("RESET ROLE; {grant}; SET ROLE clerk")));
        for sql in VIOLATIONS {
            let [ours, theirs] = clients.each_mut().map(|client| {
                let failure = client.copy_in(sql, b"9\t9\n").unwrap_err();
                (failure.state, failure.detail)
            });
            assert_eq!(ours, theirs, "{sql}, after {grant}");
        }
    }
}

#[test]
fn a_violation_in_a_member_goes_by_the_grants_on_its_cluster() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE jan (id int UNIQUE, pin int UNIQUE, pay int CHECK (pay > 0));
        INSERT INTO jan VALUES (1, 1234, 5), (2, 5678, 5);
        CREATE CLUSTER year FROM jan;
        CREATE ROLE clerk;
        GRANT SELECT (id), UPDATE ON year TO clerk;
        SET ROLE clerk",
    );
    let mut detail = |set: &str| client.fail(&format!("UPDATE year SET {set} WHERE id = 1")).detail;
    assert_eq!(detail("pay = 0").as_deref(), Some("Failing row contains (id, pay) = (1, 0)."));
    assert_eq!(detail("id = 2").as_deref(), Some("Key (id)=(2) already exists."));
    assert_eq!(detail("pin = 5678"), None);
}

#[test]
fn the_error_of_a_flow_is_for_its_owner() {
    let server = Seine::start();
    let mut client = server.connect();
    client.run("CREATE TABLE pins (pin int CHECK (pin < 0)); CREATE TABLE old AS SELECT 1234 AS pin");
    client.run("CREATE FLOW move AS 'INSERT INTO pins TABLE old'; TRIGGER FLOW move");
    wait_for(&mut client, "SELECT count(*) FROM sys.flow_runs WHERE error LIKE '%(1234)%'", "1");
    client.run("SET ROLE pg_read_all_stats");
    let errors = "SELECT error FROM sys.flows UNION SELECT error FROM sys.flow_runs";
    assert_eq!(client.run(errors), ["<insufficient privilege>"]);
}

/// Runs a statement, and checks that its error, if any, does not repeat the password.
fn run_quietly(client: &mut Client, sql: &str) -> bool {
    let Err(failure) = client.query(sql) else { return true };
    assert!(!format!("{failure:?}").contains("hunter2"), "{sql} gave {failure:?}");
    false
}

#[test]
fn no_spelling_of_a_password_is_shown() {
    let server = Seine::start_with(&[("slow_query", "0"), ("log", "debug")]);
    let mut client = server.connect();
    let mut watcher = server.connect();
    let accepted = [
        "CREATE USER ann ENCRYPTED PASSWORD 'hunter2'",
        "create /* a */ group staff password $x$hunter2$x$",
        "SELECT 1; ALTER USER ann WITH PASSWORD E'hunter2'; SELECT 2",
        "PREPARE p AS SELECT 1; ALTER ROLE ann PASSWORD 'hunter2'",
        "DECLARE c CURSOR WITH HOLD FOR SELECT 1; ALTER ROLE ann PASSWORD U&'hunter2'",
        "CREATE FLOW plain AS $$ SELECT 1; ALTER ROLE ann PASSWORD 'hunter2' $$",
        "CREATE FLOW grouped AS 'CREATE GROUP crew PASSWORD ''hunter2'''",
        r"CREATE FLOW escaped AS E'ALTER \x52OLE ann \x50ASSWORD ''hunter2'''",
    ];
    let refused = [
        "CREATE ROLE ann PASSWORD 'hunter2'",
        "ALTER ROLE ann PASSWORD hunter2",
        "ALTER ROLE ann PASSWORD \"hunter2\"",
        "ALTER ROLE ann PASSWORD 'hunter2",
        "ALTER ROLE ann PASSWORD 'it's hunter2'",
        "ALTER ROLE ann PASSWORD 1hunter2",
        "ALTER ROLE ann 'hunter2'",
        "ALTER ROLE ann PASWORD hunter2",
        "ALTR ROLE ann PASSWORD 'hunter2'",
        "CREATE USER bob IDENTIFIED BY hunter2",
        "ALTER ROLE ann SET password = 'hunter2'",
        "SET s3_secret_access_key = 'hunter2'",
        "SET db_password TO hunter2",
        "ALTER DATABASE seine SET s3_session_token = 'hunter2'",
        "ALTER SYSTEM SET s3_secret_access_key = 'hunter2'",
        "CREATE SECRET (TYPE s3, SECRET 'hunter2')",
        "SELECT 'open; ALTER ROLE ann PASSWORD 'hunter2'",
        "/* open ALTER ROLE ann PASSWORD 'hunter2'",
        "PREPARE q AS ALTER ROLE ann PASSWORD 'hunter2'",
        "EXPLAIN ALTER ROLE ann PASSWORD 'hunter2'",
        "DO $$ BEGIN ALTER ROLE ann PASSWORD 'hunter2'; END $$",
        "CREATE FLOW broken AS $$ ALTER ROLE ann 'hunter2' $$",
        "CREATE FLOW unended AS $$ ALTER ROLE ann PASSWORD 'hunter2'",
    ];
    for sql in accepted.into_iter().chain(refused) {
        assert_eq!(run_quietly(&mut client, sql), accepted.contains(&sql), "{sql}");
        assert!(!watcher.run("SELECT query FROM pg_stat_activity").concat().contains("hunter2"), "{sql}");
        assert!(!server.log_tail().contains("hunter2"), "{sql}");
    }
    for view in ["sys.queries", "sys.flows", "pg_prepared_statements", "pg_cursors", "pg_roles"] {
        let rows = client.run(&format!("SELECT v::text FROM {view} v"));
        assert!(!rows.is_empty() && !rows.concat().contains("hunter2"), "{view}: {rows:?}");
    }
    assert_eq!(
        client.one("SELECT statements FROM sys.flows WHERE flow_name = 'plain'"),
        "SELECT 1; ALTER ROLE ..."
    );
    assert_eq!(client.fail("CREATE ROLE cy LOGN").message, "syntax error at or near \"LOGN\"");
}
