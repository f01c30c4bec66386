//! The bound plan: a tree of relational operators, typed with PostgreSQL's types.
//!
//! The binder builds it, the optimizer rewrites it, and then makes a physical plan of it.
//! Columns are named by [`VarId`], never by position or by name, so moving a node never
//! renames anything. A node that uses a variable which its input lacks is correlated.

mod aggregate;
mod encoding;
mod exchange;
mod properties;
mod spatial;
mod walk;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use seine_types::{Oid, Result};
use serde::{Deserialize, Serialize};

pub use aggregate::*;
pub use exchange::{Exchange, Route};
pub use spatial::{Narrowing, Radius, Ranking, Relation, Spatial};
pub use walk::VarSet;

use crate::{Expr, QueryContext, SideEffects, Var, VarId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Plan {
    Scan(Scan),
    /// Rows made from the catalog or the server's state.
    System {
        view: SystemRows,
        columns: Vec<(Var, usize)>,
    },
    /// With no columns and one row, the input of a SELECT without FROM.
    Values {
        columns: Vec<Var>,
        rows: Vec<Vec<Expr>>,
    },
    Filter {
        input: Box<Plan>,
        predicate: Expr,
    },
    /// Gives exactly these columns, in the input's order. A variable that passes through is `(v, v)`.
    Project {
        input: Box<Plan>,
        columns: Vec<(Var, Expr)>,
    },
    /// `right` may use the variables of `left`, which makes the join lateral.
    Join {
        kind: JoinKind,
        left: Box<Plan>,
        right: Box<Plan>,
        on: Expr,
    },
    /// Made by the optimizer, once filters and joins are in their places.
    Spatial(Box<Spatial>),
    /// Also DISTINCT and UNION, which are keys without calls.
    Aggregate(Aggregate),
    Window(Window),
    /// Project, Filter, Limit, Expand and DistinctOn above it keep its order.
    Sort {
        input: Box<Plan>,
        keys: Vec<SortKey>,
    },
    /// `offset` and `count` are int8 and use no column of the input. With `ties`, the input is sorted
    /// by them, and rows that equal the last one on them are kept too.
    Limit {
        input: Box<Plan>,
        offset: Option<Expr>,
        count: Option<Expr>,
        ties: Vec<Expr>,
    },
    /// Keeps the first row of each run of equal keys. The input is sorted with these keys first.
    DistinctOn {
        input: Box<Plan>,
        keys: Vec<Expr>,
    },
    /// UNION ALL. Each input gives as many columns as `columns`, in the same order and layouts.
    Union {
        inputs: Vec<Plan>,
        columns: Vec<Var>,
    },
    /// INTERSECT or EXCEPT, with inputs as for `Union`.
    SetOperation {
        kind: SetKind,
        all: bool,
        left: Box<Plan>,
        right: Box<Plan>,
        columns: Vec<Var>,
    },
    /// Runs set-returning functions in lockstep for each input row, and adds their columns to it.
    Expand {
        input: Box<Plan>,
        calls: Vec<SetCall>,
        ordinality: Option<Var>,
    },
    /// Computes `definition` at most once, for the `CteScan`s in `body`. A CTE that is used once and
    /// is not volatile is simply bound in place.
    With {
        id: CteId,
        definition: Box<Plan>,
        body: Box<Plan>,
    },
    /// Reads a `With`'s rows, or the last round's inside a `Recursive`'s step. Columns go by position.
    CteScan {
        id: CteId,
        columns: Vec<Var>,
    },
    /// Gives the rows of `seed`, then of `step` until it gives none. Inputs are as for `Union`.
    Recursive {
        id: CteId,
        seed: Box<Plan>,
        step: Box<Plan>,
        all: bool,
        columns: Vec<Var>,
    },
    /// Rows that workers make. It is put in last of all, and every walk takes it for a leaf.
    Exchange(Box<Exchange>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CteId(pub u32);

/// Reads a table, a materialized view or a cluster in the statement's snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub relation: Oid,
    /// The relation's name and alias, for EXPLAIN.
    pub label: String,
    pub columns: Vec<(Var, ScanColumn)>,
    pub sample: Option<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScanColumn {
    /// By position among the relation's live columns, which a cluster's members share.
    Stored(usize),
    /// The row id, as int8.
    RowId,
    /// The table that holds the row, as oid.
    TableOid,
}

/// TABLESAMPLE. Both expressions are float8 and use no column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub percent: Expr,
    pub seed: Option<Expr>,
}

pub trait RowSource: Debug + Send + Sync {
    fn name(&self) -> &str;
    /// What EXPLAIN calls a scan of it.
    fn title(&self) -> String {
        format!("System Scan on {}", self.name())
    }
    /// The number of rows, and the columns at these positions.
    fn read(&self, context: &QueryContext, positions: &[usize]) -> Result<(usize, Vec<ArrayRef>)>;
    /// All the rows, if they may be too many to be read at once. `read` is then not called.
    fn spool(&self) -> Option<Arc<seine_types::memory::Spool>> {
        None
    }
    /// The calls that an earlier step of the statement made for these rows.
    fn effects(&self) -> Option<&SideEffects> {
        None
    }
}

#[derive(Clone, Debug)]
pub struct SystemRows(pub Arc<dyn RowSource>);

impl PartialEq for SystemRows {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// A RIGHT JOIN is bound as a left one with its sides swapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetKind {
    Intersect,
    Except,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetCall {
    /// A `Call` of a set-returning function. Any other expression gives one row.
    pub call: Expr,
    /// One for each field, if the call's type is a record; else one. A further one is true in the
    /// function's own rows, and NULL where they are padded.
    pub columns: Vec<Var>,
}

impl Scan {
    /// The position among the relation's columns of a variable that it reads from one.
    pub fn stored_position(&self, id: VarId) -> Option<usize> {
        self.columns.iter().find_map(|(var, column)| match column {
            ScanColumn::Stored(position) if var.id == id => Some(*position),
            _ => None,
        })
    }
}

impl SortKey {
    pub fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }
}

impl Plan {
    /// One row of no columns.
    pub fn unit() -> Self {
        Self::Values { columns: Vec::new(), rows: vec![Vec::new()] }
    }

    pub fn filter(self, terms: Vec<Expr>) -> Self {
        if terms.is_empty() {
            self
        } else {
            Self::Filter { input: Box::new(self), predicate: Expr::all(terms) }
        }
    }

    pub fn project(self, columns: Vec<(Var, Expr)>) -> Self {
        Self::Project { input: Box::new(self), columns }
    }

    /// Keeps only these columns, in this order.
    pub fn select(self, columns: &[Var]) -> Self {
        self.project(columns.iter().map(|var| (var.clone(), var.expr())).collect())
    }

    /// Keeps every column and adds these.
    pub fn extend(self, added: Vec<(Var, Expr)>) -> Self {
        let kept = self.columns().into_iter().map(|var| (var.clone(), var.expr()));
        let columns = kept.chain(added).collect();
        self.project(columns)
    }

    pub fn join(self, kind: JoinKind, right: Plan, on: Expr) -> Self {
        Self::Join { kind, left: Box::new(self), right: Box::new(right), on }
    }

    /// The columns that this node gives, in order.
    pub fn columns(&self) -> Vec<Var> {
        fn vars<T>(pairs: &[(Var, T)]) -> Vec<Var> {
            pairs.iter().map(|(var, _)| var.clone()).collect()
        }
        match self {
            Self::Scan(scan) => vars(&scan.columns),
            Self::Exchange(exchange) => exchange.columns.clone(),
            Self::System { columns, .. } => vars(columns),
            Self::Project { columns, .. } => vars(columns),
            Self::Values { columns, .. }
            | Self::Union { columns, .. }
            | Self::SetOperation { columns, .. }
            | Self::CteScan { columns, .. }
            | Self::Recursive { columns, .. } => columns.clone(),
            Self::Filter { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. }
            | Self::DistinctOn { input, .. }
            | Self::With { body: input, .. }
            | Self::Join { kind: JoinKind::Semi | JoinKind::Anti, left: input, .. } => input.columns(),
            Self::Join { left, right, .. } => {
                // Extending in place keeps a long chain of joins linear.
                let mut columns = left.columns();
                columns.extend(right.columns());
                columns
            }
            Self::Spatial(join) => match join.kind {
                JoinKind::Semi | JoinKind::Anti => join.probes.columns(),
                _ => [join.probes.columns(), join.candidates.columns()].concat(),
            },
            Self::Aggregate(Aggregate { input: _, keys, sets, calls }) => {
                [vars(keys), sets.iter().map(|sets| sets.number.clone()).collect(), vars(calls)].concat()
            }
            Self::Window(window) => [window.input.columns(), vars(&window.calls)].concat(),
            Self::Expand { input, calls, ordinality } => {
                let added = calls.iter().flat_map(|call| &call.columns).chain(ordinality).cloned();
                input.columns().into_iter().chain(added).collect()
            }
        }
    }
}
