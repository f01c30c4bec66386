//! INSERT, UPDATE, DELETE and MERGE.

use super::{Expr, FromItem, IndexKey, Name, QualifiedName, Query, SelectItem, With};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub with: Option<With>,
    pub table: QualifiedName,
    pub alias: Option<Name>,
    pub action: ChangeAction,
    pub returning: Vec<SelectItem>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ChangeAction {
    Insert(Insert),
    Update { assignments: Vec<Assignment>, from: Vec<FromItem>, filter: Option<Expr> },
    Delete { using: Vec<FromItem>, filter: Option<Expr> },
    Merge { source: FromItem, on: Expr, clauses: Vec<MergeClause> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Insert {
    pub columns: Vec<Name>,
    pub overriding: Option<Overriding>,
    /// None for DEFAULT VALUES.
    pub source: Option<Query>,
    pub on_conflict: Option<OnConflict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overriding {
    SystemValue,
    UserValue,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OnConflict {
    pub target: ConflictTarget,
    /// Empty for DO NOTHING.
    pub assignments: Vec<Assignment>,
    /// The WHERE of DO UPDATE.
    pub filter: Option<Expr>,
    pub position: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConflictTarget {
    Any,
    Index { keys: Vec<IndexKey>, predicate: Option<Expr> },
    Constraint(Name),
}

/// `SET (a, b) = (1, 2)` is parsed as two `Column`s.
#[derive(Clone, Debug, PartialEq)]
pub enum Assignment {
    Column(Name, Expr),
    /// `SET a[index] = value` or `SET a[low:high] = values`. A jsonb column takes several subscripts.
    Element(Name, Vec<super::Subscript>, Expr),
    /// `SET (a, b) = ROW(t.*)`: a row with a star, whose width only the binder knows.
    Row(Vec<Name>, Vec<Expr>),
    /// `SET (a, b) = (SELECT ...)`
    Subquery(Vec<Name>, Box<Query>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct MergeClause {
    pub matched: bool,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

/// The parser allows `Insert` only when not matched, and `Update` and `Delete` only when matched.
#[derive(Clone, Debug, PartialEq)]
pub enum MergeAction {
    /// No values for DEFAULT VALUES.
    Insert {
        columns: Vec<Name>,
        overriding: Option<Overriding>,
        values: Vec<Expr>,
    },
    Update(Vec<Assignment>),
    Delete,
    Nothing,
}
