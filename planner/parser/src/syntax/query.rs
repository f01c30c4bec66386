//! Queries and their FROM clauses.

use super::{Change, Expr, Name, OrderItem, QualifiedName, TypeName, Window};

/// Parentheses leave no node: `(SELECT a FROM t ORDER BY a) LIMIT 1` is one query.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub with: Option<With>,
    pub body: QueryBody,
    pub order: Vec<OrderItem>,
    pub offset: Option<Expr>,
    /// LIMIT or FETCH FIRST. `LIMIT ALL` is a NULL.
    pub limit: Option<Expr>,
    /// Only with `order` and `limit`.
    pub with_ties: bool,
    pub locks: Vec<RowLock>,
    pub position: usize,
}

impl Query {
    pub fn of(body: QueryBody, position: usize) -> Self {
        Self {
            with: None,
            body,
            order: Vec::new(),
            offset: None,
            limit: None,
            with_ties: false,
            locks: Vec::new(),
            position,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueryBody {
    /// Also `TABLE t`.
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    /// A chain of UNIONs of one kind is flat, and applies from left to right. The other operators
    /// always have two inputs.
    SetOperation {
        operator: SetOperator,
        all: bool,
        inputs: Vec<Query>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

/// A locking clause, such as `FOR UPDATE`.
#[derive(Clone, Debug, PartialEq)]
pub struct RowLock {
    /// FOR UPDATE or FOR NO KEY UPDATE, rather than FOR SHARE or FOR KEY SHARE.
    pub exclusive: bool,
    /// The tables after OF; none means all.
    pub tables: Vec<QualifiedName>,
    pub nowait: bool,
    pub skip_locked: bool,
    pub position: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct With {
    pub recursive: bool,
    pub ctes: Vec<Cte>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cte {
    pub name: Name,
    pub columns: Vec<Name>,
    pub materialized: Option<bool>,
    pub body: CteBody,
    pub search: Option<Search>,
    pub cycle: Option<Cycle>,
}

/// `SEARCH DEPTH FIRST BY keys SET order`, or BREADTH.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    pub depth_first: bool,
    pub keys: Vec<Name>,
    pub order: Name,
}

/// `CYCLE keys SET mark TO value DEFAULT value USING path`. The values default to TRUE and FALSE.
#[derive(Clone, Debug, PartialEq)]
pub struct Cycle {
    pub keys: Vec<Name>,
    pub mark: Name,
    pub values: [Expr; 2],
    pub path: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CteBody {
    Query(Box<Query>),
    Change(Box<Change>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    pub distinct: Distinct,
    pub items: Vec<SelectItem>,
    pub from: Vec<FromItem>,
    pub filter: Option<Expr>,
    pub group: Vec<GroupItem>,
    /// `GROUP BY DISTINCT`
    pub group_distinct: bool,
    pub having: Option<Expr>,
    pub windows: Vec<(Name, Window)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Distinct {
    #[default]
    No,
    Rows,
    On(Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SelectItem {
    pub expr: Expr,
    pub alias: Option<Name>,
    /// The item's text, with its alias.
    pub span: super::Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupItem {
    /// One expression, a list `(a, b)`, or the empty set `()`.
    Keys(Vec<Expr>),
    /// Each element is one expression or a list of them.
    Rollup(Vec<Vec<Expr>>),
    Cube(Vec<Vec<Expr>>),
    Sets(Vec<GroupItem>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum FromItem {
    /// A relation or a CTE. `ONLY` is dropped, since no table inherits.
    Table {
        name: QualifiedName,
        alias: Option<Alias>,
        sample: Option<Box<Sample>>,
    },
    Subquery {
        lateral: bool,
        query: Box<Query>,
        alias: Option<Alias>,
    },
    /// One function, or several by `ROWS FROM`. Functions are always lateral.
    Functions {
        calls: Vec<FromFunction>,
        ordinality: bool,
        alias: Option<Alias>,
    },
    Join(Box<Join>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alias {
    pub name: Name,
    pub columns: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub method: QualifiedName,
    pub arguments: Vec<Expr>,
    pub seed: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FromFunction {
    /// A `Call`, or a form that looks like one, such as CAST or CURRENT_DATE.
    pub call: Expr,
    /// The columns of `AS [t] (a int, b text)`.
    pub definitions: Vec<FieldDefinition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FieldDefinition {
    pub name: Name,
    pub ty: TypeName,
    pub collation: Option<QualifiedName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub kind: JoinKind,
    pub left: FromItem,
    pub right: FromItem,
    pub condition: JoinCondition,
    /// Of `(a JOIN b ON ...) AS j`.
    pub alias: Option<Alias>,
    pub position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JoinCondition {
    Cross,
    Natural,
    On(Expr),
    Using { columns: Vec<Name>, alias: Option<Name> },
}
