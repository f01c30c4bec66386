//! The syntax tree: what a statement says, before any name in it is looked up.
//!
//! It is small because the parser desugars SQL's special forms into ordinary calls, operators and casts (see
//! [`ExprKind`]). Every position is a byte offset into the text that was parsed.

mod change;
mod define;
mod expr;
mod flow;
mod query;
mod statement;

use std::fmt;

use seine_types::IntervalField;

pub use change::*;
pub use define::*;
pub use expr::*;
pub use flow::*;
pub use query::*;
pub use statement::*;

/// A range of the parsed text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

/// An identifier, folded to lower case unless it was quoted. The span includes any quotes. It is empty
/// for a name that the parser supplied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

impl Name {
    /// A name that is not in the text, for the construct at `position`.
    pub fn implied(text: &str, position: usize) -> Self {
        Self { text: text.to_owned(), span: Span { start: position, end: position } }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// `[[database.]schema.]name`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QualifiedName {
    pub database: Option<Name>,
    pub schema: Option<Name>,
    pub name: Name,
}

impl QualifiedName {
    /// `pg_catalog.name`, for the construct at `position`.
    pub fn builtin(name: &str, position: usize) -> Self {
        let schema = Some(Name::implied("pg_catalog", position));
        Self { database: None, schema, name: Name::implied(name, position) }
    }

    /// From the first part to the last.
    pub fn span(&self) -> Span {
        let first = self.database.as_ref().or(self.schema.as_ref()).unwrap_or(&self.name);
        Span { start: first.span.start, end: self.name.span.end }
    }
}

impl From<Name> for QualifiedName {
    fn from(name: Name) -> Self {
        Self { database: None, schema: None, name }
    }
}

/// Joins the parts with dots and without quotes, as error messages show them.
impl fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [&self.database, &self.schema].into_iter().flatten() {
            write!(f, "{part}.")?;
        }
        write!(f, "{}", self.name)
    }
}

/// A node with the text that it was parsed from, for SQL that the catalog stores.
#[derive(Clone, Debug, PartialEq)]
pub struct WithSource<T> {
    pub node: T,
    pub text: String,
    /// The offset of `text` in the statement. Positions in `node` are offsets in the whole statement too.
    pub start: usize,
}

/// A type as written. SQL's spellings are parsed as `pg_catalog`'s own names: `double precision` is
/// `pg_catalog.float8`, `float(10)` is `float4`, and a bare `char` is `bpchar(1)`. Names that are no
/// keywords (`text`, `date`, `int4`, `serial`, `"char"`) are parsed as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeName {
    pub name: QualifiedName,
    /// As in `numeric(10, 2)`. For an interval, the digits of its seconds.
    pub modifiers: Vec<i32>,
    /// The first and last field of `interval day to second`; the same twice for `interval day`.
    pub interval_fields: Option<(IntervalField, IntervalField)>,
    /// With any number of `[]`, or `ARRAY`.
    pub array: bool,
}

impl TypeName {
    pub fn builtin(name: &str, position: usize) -> Self {
        QualifiedName::builtin(name, position).into()
    }

    pub fn position(&self) -> usize {
        self.name.span().start
    }
}

impl From<QualifiedName> for TypeName {
    fn from(name: QualifiedName) -> Self {
        Self { name, modifiers: Vec::new(), interval_fields: None, array: false }
    }
}
