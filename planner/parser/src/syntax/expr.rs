//! Expressions. Parentheses leave no node.

use super::{Name, QualifiedName, Query, TypeName};

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    /// Where an error points: at the operator if there is one, else at the first token.
    pub position: usize,
}

/// Special forms are desugared, with the functions qualified by `pg_catalog`:
///
/// | Written | Parsed as |
/// |---|---|
/// | `date '2024-01-01'`, `interval '1' day` | a `Cast` of a string |
/// | `a [NOT] LIKE b`, `ILIKE` | the operators `~~`, `!~~`, `~~*`, `!~~*` |
/// | `... ESCAPE e` | the pattern is `like_escape(b, e)` |
/// | `a [NOT] SIMILAR TO b [ESCAPE e]` | `a ~ similar_to_escape(b [, e])`, or `!~` |
/// | `a != b` | `a <> b` |
/// | `a AT TIME ZONE z` | `timezone(z, a)` |
/// | `EXTRACT(year FROM a)` | `extract('year', a)` |
/// | `SUBSTRING(a FROM b FOR c)`, `SUBSTRING(a SIMILAR b ESCAPE c)` | `substring(a, b, c)` |
/// | `POSITION(a IN b)` | `position(b, a)` |
/// | `OVERLAY(a PLACING b FROM c FOR d)` | `overlay(a, b, c, d)` |
/// | `TRIM([BOTH, LEADING, TRAILING] c FROM a)` | `btrim(a, c)`, `ltrim`, `rtrim` |
/// | `(a, b) OVERLAPS (c, d)` | `overlaps(a, b, c, d)` |
/// | `NORMALIZE(a, NFC)`, `a IS NFC NORMALIZED` | `normalize(a, 'NFC')`, `is_normalized(a, 'NFC')` |
/// | `COLLATION FOR (a)` | `pg_collation_for(a)` |
#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Literal(Literal),
    /// `a`, `t.a`, `schema.t.a`: never empty.
    Column(Vec<Name>),
    /// `*` in a select list (no names), or `t.*` anywhere.
    Star(Vec<Name>),
    /// `$1` is 1. The parser refuses `$0`.
    Parameter(usize),
    /// The keyword DEFAULT, which is valid only as a whole value in INSERT, UPDATE and MERGE.
    Default,
    /// `CURRENT_DATE`, `CURRENT_USER` and the like, with any precision.
    Special(SpecialValue, Option<i32>),
    /// Prefix if there is no `left`. `OPERATOR(pg_catalog.+)` is `+`; another schema stays in the name.
    Operator {
        name: String,
        left: Option<Box<Expr>>,
        right: Box<Expr>,
    },
    /// Chains are flat, with at least two terms.
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    Is {
        value: Box<Expr>,
        test: IsTest,
        negated: bool,
    },
    /// `IS DISTINCT FROM`, or `IS NOT DISTINCT FROM` if negated.
    IsDistinct {
        left: Box<Expr>,
        right: Box<Expr>,
        negated: bool,
    },
    Between {
        value: Box<Expr>,
        low: Box<Expr>,
        high: Box<Expr>,
        symmetric: bool,
        negated: bool,
    },
    InList {
        value: Box<Expr>,
        list: Vec<Expr>,
        negated: bool,
    },
    /// `left op ANY (array)`, or ALL.
    QuantifiedArray {
        left: Box<Expr>,
        operator: String,
        all: bool,
        array: Box<Expr>,
    },
    /// `left op ANY (query)`, or ALL. `IN (query)` is `= ANY`, and `NOT IN` is the `Not` of that.
    QuantifiedQuery {
        left: Box<Expr>,
        operator: String,
        all: bool,
        query: Box<Query>,
    },
    Exists(Box<Query>),
    Subquery(Box<Query>),
    /// `ARRAY(query)`
    ArrayQuery(Box<Query>),
    /// `ARRAY[...]`. The inner brackets of `ARRAY[[1], [2]]` are arrays too.
    Array(Vec<Expr>),
    /// `ROW(...)` or `(a, b)`.
    Row(Vec<Expr>),
    Case {
        operand: Option<Box<Expr>>,
        arms: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    Cast(Box<Expr>, Box<TypeName>),
    Collate(Box<Expr>, Box<QualifiedName>),
    Call(Box<FunctionCall>),
    Coalesce(Vec<Expr>),
    Greatest(Vec<Expr>),
    Least(Vec<Expr>),
    NullIf(Box<Expr>, Box<Expr>),
    Grouping(Vec<Expr>),
    /// Adjacent subscripts, as in `a[1][2]`, share one node.
    Subscript(Box<Expr>, Vec<Subscript>),
    /// `(value).field`
    Field(Box<Expr>, Name),
    /// `(value).*`
    AllFields(Box<Expr>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    Null,
    Bool(bool),
    /// Digits alone that fit 64 bits. A minus sign before a number is part of the literal.
    Integer(i64),
    /// Any other number, as written.
    Number(String),
    String(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecialValue {
    CurrentDate,
    CurrentTime,
    CurrentTimestamp,
    LocalTime,
    LocalTimestamp,
    CurrentCatalog,
    CurrentSchema,
    CurrentRole,
    CurrentUser,
    SessionUser,
    User,
}

impl SpecialValue {
    /// The keyword in lower case, which also names the output column.
    pub fn name(self) -> &'static str {
        match self {
            Self::CurrentDate => "current_date",
            Self::CurrentTime => "current_time",
            Self::CurrentTimestamp => "current_timestamp",
            Self::LocalTime => "localtime",
            Self::LocalTimestamp => "localtimestamp",
            Self::CurrentCatalog => "current_catalog",
            Self::CurrentSchema => "current_schema",
            Self::CurrentRole => "current_role",
            Self::CurrentUser => "current_user",
            Self::SessionUser => "session_user",
            Self::User => "user",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsTest {
    Null,
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subscript {
    Index(Expr),
    Slice(Option<Expr>, Option<Expr>),
}

/// A call of a function of any kind.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionCall {
    pub name: QualifiedName,
    pub arguments: Vec<Expr>,
    /// The names of the last arguments, in `f(1, days => 2)`.
    pub argument_names: Vec<Name>,
    /// `count(*)`
    pub star: bool,
    pub distinct: bool,
    /// The last argument is marked VARIADIC.
    pub variadic: bool,
    /// ORDER BY among the arguments, or WITHIN GROUP.
    pub order: Vec<OrderItem>,
    pub within_group: bool,
    pub filter: Option<Expr>,
    pub over: Option<Over>,
}

impl FunctionCall {
    pub fn plain(name: QualifiedName, arguments: Vec<Expr>) -> Self {
        Self {
            name,
            arguments,
            argument_names: Vec::new(),
            star: false,
            distinct: false,
            variadic: false,
            order: Vec::new(),
            within_group: false,
            filter: None,
            over: None,
        }
    }
}

/// `USING <` and `USING >` are parsed as ascending and descending.
#[derive(Clone, Debug, PartialEq)]
pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Over {
    /// `OVER w`
    Named(Name),
    Window(Box<Window>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The `w` of `(w ORDER BY ...)`.
    pub base: Option<Name>,
    pub partition: Vec<Expr>,
    pub order: Vec<OrderItem>,
    pub frame: Option<Frame>,
    pub position: usize,
}

/// The parser refuses frames that end before they start, such as `CURRENT ROW AND 1 PRECEDING`.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclude: FrameExclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameUnit {
    Rows,
    Range,
    Groups,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FrameBound {
    /// Preceding at the start, following at the end.
    Unbounded,
    CurrentRow,
    Preceding(Expr),
    Following(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameExclusion {
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}
