//! The ways of running a query that must all give one answer.
//!
//! Test tables are small, so by default a query is one batch on one thread, in memory. The other modes shrink
//! the sizes at which the executor splits and spills its work, or turn the optimizer's rewrites off.

use std::env;

use super::{Client, Reply, Row};

const FLOAT4_OID: u32 = 700;
const FLOAT8_OID: u32 = 701;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Default,
    NoRewrites,
    Parallel,
    Spilling,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Default, Self::NoRewrites, Self::Parallel, Self::Spilling];

    /// Those that `MODES` names, with commas between, or else `usual`.
    pub fn chosen(usual: &[Self]) -> Vec<Self> {
        let Ok(names) = env::var("MODES") else { return usual.to_vec() };
        let find = |name| Self::ALL.into_iter().find(|mode| mode.name() == name);
        names.split(',').map(|name| find(name).unwrap_or_else(|| panic!("no mode is named {name}"))).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::NoRewrites => "no_rewrites",
            Self::Parallel => "parallel",
            Self::Spilling => "spilling",
        }
    }

    /// They are sent when connecting, so that RESET and DISCARD keep them.
    pub(super) fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Default => &[],
            Self::NoRewrites => &[("seine.rewrites", "off")],
            Self::Parallel => {
                &[("seine.threads", "4"), ("seine.batch_rows", "3"), ("seine.morsel_rows", "1")]
            }
            Self::Spilling => &[
                ("seine.threads", "2"),
                ("seine.batch_rows", "50"),
                ("seine.morsel_rows", "100"),
                ("seine.operator_memory", "1kB"),
            ],
        }
    }

    /// Makes `got` equal to `wanted` where SQL lets them differ: in the order of rows that no ORDER BY sorts,
    /// and in the last digits of floats that an aggregate added up. The default mode is allowed neither.
    pub fn reconcile(self, sql: &str, wanted: &Reply, got: &mut Reply) {
        if self == Self::Default || wanted.rows.len() != got.rows.len() {
            return;
        }
        let sql = sql.to_lowercase();
        let mut wanted_rows: Vec<_> = wanted.rows.iter().enumerate().collect();
        if !sorts_its_rows(&sql) {
            wanted_rows.sort_by_key(|(_, row)| *row);
            got.rows.sort();
        }
        let tolerances: Vec<_> =
            wanted.columns.iter().map(|column| tolerance(&sql, column.type_oid)).collect();
        let mut placed = vec![Row::new(); got.rows.len()];
        for ((position, wanted_row), mut row) in wanted_rows.into_iter().zip(got.rows.drain(..)) {
            for ((value, wanted_value), tolerance) in row.iter_mut().zip(wanted_row).zip(&tolerances) {
                if tolerance
                    .is_some_and(|tolerance| are_close(value.as_deref(), wanted_value.as_deref(), tolerance))
                {
                    value.clone_from(wanted_value);
                }
            }
            placed[position] = row;
        }
        got.rows = placed;
    }

    /// Fails unless the statements in the server's history took the paths that this mode is for.
    #[track_caller]
    pub fn assert_took_effect(self, client: &mut Client) {
        let condition = match self {
            Self::Default | Self::NoRewrites => return,
            Self::Parallel => "partitions = 4",
            Self::Spilling => "spilled_bytes > 0",
        };
        let operators =
            client.run(&format!("SELECT DISTINCT operator FROM sys.query_operators WHERE {condition}"));
        for kind in ["Join", "Aggregate", "Sort"] {
            let found = operators.iter().any(|operator| operator.contains(kind));
            assert!(found, "no {kind} has {condition}, only {operators:?}");
        }
    }
}

/// Whether there is an ORDER BY outside all parentheses and strings.
fn sorts_its_rows(sql: &str) -> bool {
    let mut depth = 0;
    let mut outermost = String::new();
    for character in sql.split('\'').step_by(2).flat_map(str::chars) {
        match character {
            '(' => depth += 1,
            ')' => depth -= 1,
            _ if depth == 0 => outermost.push(character),
            _ => {}
        }
    }
    outermost.contains("order by")
}

/// By what share of itself a value of this type may differ.
fn tolerance(sql: &str, type_oid: u32) -> Option<f64> {
    let adds_up = ["sum(", "avg(", "var", "stddev", "corr(", "regr_"].iter().any(|call| sql.contains(call));
    match type_oid {
        FLOAT4_OID if adds_up => Some(1e-5),
        FLOAT8_OID if adds_up => Some(1e-11),
        _ => None,
    }
}

fn are_close(left: Option<&str>, right: Option<&str>, tolerance: f64) -> bool {
    let number = |text: Option<&str>| text?.parse::<f64>().ok().filter(|number| number.is_finite());
    number(left)
        .zip(number(right))
        .is_some_and(|(left, right)| (left - right).abs() <= tolerance * right.abs())
}

#[test]
fn only_order_and_last_digits_are_excused() {
    let column = super::Column { name: "x".into(), type_oid: FLOAT8_OID, type_modifier: -1 };
    let reply = |values: [&str; 2]| Reply {
        columns: vec![column.clone()],
        rows: values.map(|value| vec![Some(value.to_owned())]).into(),
        ..Reply::default()
    };
    let agrees = |mode: Mode, sql: &str, values| {
        let wanted = reply(["2", "0.3"]);
        let mut got = reply(values);
        mode.reconcile(sql, &wanted, &mut got);
        got.rows == wanted.rows
    };
    assert!(agrees(Mode::Parallel, "SELECT x FROM (SELECT x FROM t ORDER BY x) s", ["0.3", "2"]));
    assert!(!agrees(Mode::Parallel, "SELECT x, '(' FROM t ORDER BY x DESC", ["0.3", "2"]));
    assert!(!agrees(Mode::Default, "SELECT x FROM t", ["0.3", "2"]));
    assert!(agrees(Mode::Parallel, "SELECT sum(x) FROM t GROUP BY k", ["0.30000000000000004", "2"]));
    assert!(!agrees(Mode::Parallel, "SELECT x FROM t", ["2", "0.30000000000000004"]));
    assert!(!agrees(Mode::Parallel, "SELECT sum(x) FROM t GROUP BY k", ["2", "0.3001"]));
}
