//! A database's locale. A script cannot test it, since a script stays in one database.

use crate::harness::{Client, Distributed, PASSWORD, Postgres, Seine};

const OPTIONS: [&str; 5] = [
    "",
    "ENCODING = 'UTF8' LOCALE_PROVIDER = libc LOCALE = 'C'",
    "LC_CTYPE 'POSIX'",
    "LC_COLLATE 'C'",
    "LC_CTYPE 'C.UTF-8' LOCALE 'C'",
];

const WORDS: &str = r#"CREATE TABLE words (
        word text, wide text COLLATE "C.utf8", folded text GENERATED ALWAYS AS (lower(word)) STORED
    );
    INSERT INTO words VALUES ('ÉLAN', 'ÉLAN')"#;

const CASES: &str = r#"SELECT folded, lower(word), lower(wide), lower(word COLLATE "C.utf8"),
        lower(wide COLLATE "default"), word ILIKE 'élan', wide ILIKE 'élan', word ~ '^\w+$',
        substring(wide SIMILAR '#"[[:alpha:]]+#"' ESCAPE '#'),
        jsonb_path_exists(to_jsonb(wide), '$ ? (@ like_regex "élan" flag "i")')
    FROM words"#;

const NAMES: &str = "SELECT datcollate, datctype, current_setting('lc_collate'), current_setting('lc_ctype'),
        (SELECT count(*) FROM pg_db_role_setting)
    FROM pg_database WHERE datname = current_database()";

fn connect(seine: &Seine, database: &str) -> Client {
    Client::connect(seine.address(), "seine", PASSWORD, database).unwrap()
}

#[test]
fn a_database_keeps_the_locale_that_it_was_made_with() {
    let postgres = Postgres::start();
    let mut seine = Seine::start();
    let names = ["a", "b", "c", "d", "e"];
    for (name, options) in names.into_iter().zip(OPTIONS) {
        for mut client in [postgres.connect("postgres"), seine.connect()] {
            client.run(&format!("CREATE DATABASE {name} WITH TEMPLATE = template0 {options}"));
            client.run(&format!("ALTER DATABASE {name} RESET ALL"));
        }
        for mut client in [postgres.connect(name), connect(&seine, name)] {
            client.run(WORDS);
        }
    }
    seine.restart();
    for (name, options) in names.into_iter().zip(OPTIONS) {
        let [expected, found] = [postgres.connect(name), connect(&seine, name)].map(|mut client| {
            client.run("DISCARD ALL");
            [client.run(CASES), client.run(NAMES)]
        });
        assert_eq!(found, expected, "{options}");
    }
}

#[test]
fn the_information_schema_names_the_default_collation_of_its_database() {
    const DEFAULT_COLLATION: &str = "SELECT default_collate_name FROM information_schema.character_sets";
    let seine = Seine::start();
    seine.connect().run("CREATE DATABASE plain LOCALE 'C'");
    assert_eq!(seine.connect().one(DEFAULT_COLLATION), "C.utf8");
    assert_eq!(connect(&seine, "plain").one(DEFAULT_COLLATION), "C");
}

#[test]
fn workers_follow_the_locale_of_the_database() {
    let nodes = Distributed::start();
    let _worker = nodes.worker("a", 1);
    nodes.server.connect().run("CREATE DATABASE plain LOCALE 'C'");
    let mut client = connect(&nodes.server, "plain");
    client.run(WORDS);
    let expected = client.run(CASES);
    client.run("SET seine.distributed = on");
    assert_eq!(client.run(CASES), expected);
    assert!(expected[0].starts_with("Élan | Élan | élan"), "{expected:?}");
    crate::concurrency::wait_for(&mut client, "SELECT count(*) FROM sys.nodes WHERE tasks_done > 0", "1");
}
