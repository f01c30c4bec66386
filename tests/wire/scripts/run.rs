//! Takes one script through its servers, and gathers every record that fails.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use sqllogictest::{Condition, Connection, Record};

use super::compare::{self, Outcome};
use super::expectation::{Case, Letter};
use crate::harness::{Client, Distributed, Mode, Postgres, Seine};

/// How much of a failing statement is shown.
const SQL_SHOWN_CHARS: usize = 220;

/// One script's own database or server, and its named connections to it.
struct Target<'a> {
    server: Server<'a>,
    connections: HashMap<Connection, Client>,
}

enum Server<'a> {
    Postgres(&'a Postgres, String),
    Seine(Seine, Mode),
    Distributed(&'a Distributed),
}

impl<'a> Target<'a> {
    fn new(server: Server<'a>) -> Self {
        Self { server, connections: HashMap::new() }
    }

    fn postgres(postgres: &'a Postgres) -> Self {
        Self::new(Server::Postgres(postgres, postgres.create_database()))
    }

    fn seine(mode: Mode) -> Self {
        Self::new(Server::Seine(Seine::start(), mode))
    }

    fn mode(&self) -> Mode {
        match self.server {
            Server::Seine(_, mode) => mode,
            Server::Postgres(..) | Server::Distributed(_) => Mode::Default,
        }
    }

    /// Whether `onlyif` and `skipif` mean this server by a label.
    fn has_label(&self, label: &str) -> bool {
        match self.server {
            Server::Postgres(..) => label == "postgres",
            Server::Seine(_, mode) => label == "seine" || label == mode.name(),
            Server::Distributed(_) => label == "seine" || label == "workers",
        }
    }

    /// `None` if the record is not for this server.
    fn run(&mut self, case: &Case) -> Option<Outcome> {
        let applies = case.conditions.iter().all(|condition| match condition {
            Condition::OnlyIf { label } => self.has_label(label),
            Condition::SkipIf { label } => !self.has_label(label),
        });
        let has_usual_plans = self.has_label("postgres") || self.has_label(Mode::Default.name());
        if !applies || case.sql.starts_with("EXPLAIN") && !has_usual_plans {
            return None;
        }
        let client = self.connections.entry(case.connection.clone()).or_insert_with(|| match &self.server {
            Server::Postgres(postgres, database) => postgres.connect(database),
            Server::Seine(seine, mode) => seine.connect_in(*mode),
            Server::Distributed(nodes) => nodes.forced(),
        });
        let (sql, data) = split_copy_data(&case.sql);
        let mut outcome = client.copy_in(sql, data.as_bytes()).map(|reply| case.tidy(reply));
        if let (Err(failure), Server::Seine(seine, _)) = (&mut outcome, &self.server)
            && failure.is_fatal()
        {
            failure.message = format!("{}\n{}", failure.message, seine.log_tail());
        }
        Some(outcome)
    }
}

/// A record that ends with the line `\.` has its SQL on the first line, and then rows for COPY.
fn split_copy_data(text: &str) -> (&str, &str) {
    let body = text.strip_suffix("\\.").filter(|body| body.ends_with('\n'));
    body.and_then(|body| body.split_once('\n')).unwrap_or((text, ""))
}

fn parse(script: &Path) -> Result<Vec<Record<Letter>>, String> {
    let name = super::name(script);
    let text = fs::read_to_string(script).unwrap();
    let records = sqllogictest::parse_with_name(&text, name.as_str()).map_err(|error| error.to_string())?;
    for record in &records {
        match record {
            Record::Statement { .. } | Record::Query { .. } | Record::Condition(_) => {}
            Record::Connection(_) | Record::Comment(_) | Record::Newline => {}
            other => return Err(format!("{name}: this kind of record is not supported: {other}")),
        }
    }
    Ok(records)
}

fn report(script: &Path, case: &Case, problem: &str) -> String {
    let sql = case.sql.split_whitespace().collect::<Vec<_>>().join(" ");
    let sql: String = sql.chars().take(SQL_SHOWN_CHARS).collect();
    format!("{}:{}: {sql}\n    {}", super::name(script), case.line, problem.replace('\n', "\n    "))
}

/// Gives a report for each record that fails. Each mode has a server of its own.
pub(super) fn check(script: &Path, postgres: Option<&Postgres>) -> Vec<String> {
    // Seine's own scripts show what the default mode does, such as how many blocks it reads.
    let modes = Mode::chosen(if postgres.is_some() { &Mode::ALL } else { &[Mode::Default] });
    check_on(modes.into_iter().map(Target::seine).collect(), script, postgres)
}

/// As [`check`], with every query that workers can run given to two of them.
pub(super) fn check_on_workers(script: &Path, postgres: Option<&Postgres>) -> Vec<String> {
    let nodes = Distributed::start();
    let _workers = [nodes.worker("a", 1), nodes.worker("b", 1)];
    let mut problems = check_on(vec![Target::new(Server::Distributed(&nodes))], script, postgres);
    if nodes.server.connect().run("SELECT node FROM sys.nodes WHERE tasks_done > 0").len() != 2 {
        problems.push(format!("{}: a worker ran no task", super::name(script)));
    }
    problems
}

fn check_on(mut targets: Vec<Target<'_>>, script: &Path, postgres: Option<&Postgres>) -> Vec<String> {
    let records = match parse(script) {
        Ok(records) => records,
        Err(problem) => return vec![problem],
    };
    let mut oracle = postgres.map(Target::postgres);
    let mut problems = Vec::new();
    for case in records.iter().filter_map(Case::new) {
        let wanted = oracle.as_mut().and_then(|oracle| oracle.run(&case));
        if let Some(problem) = wanted.as_ref().and_then(|wanted| case.check(wanted)) {
            problems.push(report(script, &case, &format!("PostgreSQL differs from the script: {problem}")));
        }
        let mut has_failed = false;
        for seine in &mut targets {
            let Some(mut got) = seine.run(&case) else { continue };
            let wrong = match &wanted {
                Some(wanted) => compare::in_mode(seine.mode(), &case.sql, wanted, &mut got),
                None => case.check(&got).map(|problem| compare::name_mode(seine.mode(), &problem)),
            };
            // A record is reported for the first mode in which it fails.
            if let Some(problem) = wrong.filter(|_| !has_failed) {
                problems.push(report(script, &case, &problem));
                has_failed = true;
            }
            if got.is_err_and(|failure| failure.is_fatal()) {
                return problems;
            }
        }
    }
    problems
}

/// Rewrites the expectations that do not hold. Gives a report for each record that has become an
/// error or has stopped being one, since that is more often a slip in the SQL than what was meant.
pub(super) fn record(script: &Path, postgres: Option<&Postgres>) -> Vec<String> {
    let mut records = match parse(script) {
        Ok(records) => records,
        Err(problem) => return vec![problem],
    };
    let mut target = postgres.map_or_else(|| Target::seine(Mode::Default), Target::postgres);
    let mut surprises = Vec::new();
    for record in &mut records {
        let Some(case) = Case::new(record) else { continue };
        let Some(outcome) = target.run(&case) else { continue };
        let problem = case.check(&outcome);
        if let Some(problem) = &problem {
            if matches!(&outcome, Err(failure) if failure.is_fatal()) {
                return vec![report(script, &case, problem)];
            }
            if outcome.is_err() != case.expects_error() {
                surprises.push(report(script, &case, problem));
            }
        }
        case.rewrite(record, &outcome, problem.is_none());
    }
    let text: String = records.iter().map(|record| format!("{record}\n")).collect();
    fs::write(script, format!("{}\n", text.trim_end_matches('\n'))).unwrap();
    surprises
}
