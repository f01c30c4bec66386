//! Seeded, typed expressions over every type, compared with PostgreSQL's answers.
//!
//! Each is tried as an output column, and some as a filter, a sort key, a grouping key or a join key,
//! which is where keys and indexes can go wrong. `EXPRESSIONS` sets how many, and `SEED` which.

mod grammar;

use std::env;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Failure, Mode, Postgres, Seine};
use crate::scripts::compare::{self, Outcome};
use grammar::Grammar;

const QUICK_EXPRESSIONS: u64 = 600;
const ROWS: usize = 24;
/// After an error over the whole table, this many rows are tried one by one.
const SINGLE_ROWS: usize = 3;
const MAX_DEPTH: u32 = 3;
const MAX_REPORTS: usize = 40;

/// Parts of the errors that Seine is known to give where PostgreSQL has an answer.
const KNOWN_REFUSALS: [&str; 4] =
    ["age of an infinite", "cannot hold NaN", "holds at most 38 digits", "epoch of an infinite time"];

pub(crate) fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

struct Servers {
    postgres: Client,
    /// Sessions of one server.
    seine: Vec<(Mode, Client)>,
    differences: Vec<String>,
    answered: u64,
}

impl Servers {
    fn prepare(&mut self, sql: &str) {
        self.postgres.run(sql);
        self.seine[0].1.run(sql);
    }

    /// Notes any difference, and tells whether both servers gave rows.
    fn compare(&mut self, sql: &str, one_error_possible: bool) -> bool {
        let wanted = self.postgres.query(sql);
        let mut is_answered = wanted.is_ok();
        for (mode, seine) in &mut self.seine {
            let got = seine.query(sql);
            is_answered &= got.is_ok();
            if let Some(difference) = difference(*mode, sql, wanted.clone(), got, one_error_possible) {
                self.differences.push(format!("{sql}\n{difference}"));
                break;
            }
        }
        self.answered += u64::from(is_answered);
        is_answered
    }
}

fn difference(
    mode: Mode,
    sql: &str,
    mut wanted: Outcome,
    mut got: Outcome,
    one_error_possible: bool,
) -> Option<String> {
    if let (Ok(wanted), Ok(got)) = (&mut wanted, &got) {
        // PostgreSQL reports the modifier of whichever branch is left once it has folded constants.
        for (wanted, got) in wanted.columns.iter_mut().zip(&got.columns) {
            wanted.type_modifier = wanted.type_modifier.min(got.type_modifier);
        }
    }
    let is_known = |failure: &Failure| {
        let text = format!("{} {:?}", failure.message, failure.detail);
        KNOWN_REFUSALS.iter().any(|known| text.contains(known))
    };
    // SQL does not say which of several errors in the data is met first.
    let in_data = |failure: &Failure| failure.state.starts_with("22") || failure.state == "0A000";
    let excused = match (&wanted, &got) {
        (_, Err(got)) if is_known(got) => true,
        (Err(wanted), Err(got)) => !one_error_possible && in_data(wanted) && in_data(got),
        // Nor whether an operand is computed when another is known to be NULL.
        (Err(wanted), Ok(got)) => {
            !one_error_possible && in_data(wanted) && got.rows.iter().flatten().all(Option::is_none)
        }
        _ => false,
    };
    if excused { None } else { compare::in_mode(mode, sql, &wanted, &mut got) }
}

fn create_table(grammar: &Grammar, servers: &mut Servers, random: &mut StdRng) {
    for client in servers.seine.iter_mut().map(|(_, client)| client).chain([&mut servers.postgres]) {
        client.run("SET TIME ZONE 'America/New_York'");
    }
    // The labels' order is not the order in which they were made.
    servers.prepare("CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')");
    servers.prepare("ALTER TYPE mood ADD VALUE 'meh' BEFORE 'ok'");
    let columns: Vec<_> =
        grammar.columns().map(|kind| format!("c_{} {}", kind.name, kind.sql_type)).collect();
    servers.prepare(&format!("CREATE TABLE t (id integer, {})", columns.join(", ")));
    // Threads share a table by blocks.
    servers.seine[0].1.run("ALTER TABLE t SET (block_rows = 7)");
    let rows = (0..ROWS).map(|id| {
        let values: Vec<_> = grammar.columns().map(|kind| kind.literal(random)).collect();
        format!("({id}, {})", values.join(", "))
    });
    servers.prepare(&format!("INSERT INTO t VALUES {}", rows.collect::<Vec<_>>().join(", ")));
    for kind in grammar.columns() {
        servers.seine[0].1.run(&format!("CREATE INDEX ON t (c_{})", kind.name));
    }
}

fn try_expression(grammar: &Grammar, servers: &mut Servers, random: &mut StdRng) {
    let (kind, depth) = (grammar.any_kind(random).name, random.random_range(1..=MAX_DEPTH));
    let value = grammar.expression(kind, depth, random);
    if !servers.compare(&format!("SELECT {value} FROM t ORDER BY id"), false) {
        for _ in 0..SINGLE_ROWS {
            let id = random.random_range(0..ROWS);
            servers.compare(&format!("SELECT {value} FROM t WHERE id = {id}"), depth == 1);
        }
        return;
    }
    let keyed = format!("SELECT id, {value} AS key FROM t");
    let query = match random.random_range(0..6) {
        _ if kind == "bool" => format!("SELECT id FROM t WHERE {value} ORDER BY id"),
        _ if kind == "rough" => return,
        0 => format!("SELECT id FROM ({keyed}) k ORDER BY key DESC, id"),
        1 => format!("SELECT min(id), count(*) FROM ({keyed}) k GROUP BY key ORDER BY 1"),
        2 => format!("SELECT a.id, b.id FROM ({keyed}) a JOIN ({keyed}) b USING (key) ORDER BY 1, 2"),
        3 => format!("SELECT id, rank() OVER (ORDER BY key) FROM ({keyed}) k ORDER BY id"),
        _ => return,
    };
    servers.compare(&query, false);
}

#[test]
fn agree_with_postgres() {
    let (seed, count) = (setting("SEED", 1), setting("EXPRESSIONS", QUICK_EXPRESSIONS));
    let (postgres, seine) = (Postgres::start(), Seine::start());
    let mut servers = Servers {
        postgres: postgres.connect(&postgres.create_database()),
        seine: Mode::chosen(&Mode::ALL).into_iter().map(|mode| (mode, seine.connect_in(mode))).collect(),
        differences: Vec::new(),
        answered: 0,
    };
    let (grammar, mut random) = (Grammar::load(), StdRng::seed_from_u64(seed));
    create_table(&grammar, &mut servers, &mut random);
    for _ in 0..count {
        if servers.differences.len() < MAX_REPORTS {
            try_expression(&grammar, &mut servers, &mut random);
        }
    }
    assert!(servers.differences.is_empty(), "with SEED={seed}:\n\n{}", servers.differences.join("\n\n"));
    assert!(servers.answered > count / 2, "only {} queries had an answer to compare", servers.answered);
}
