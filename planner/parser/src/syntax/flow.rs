//! Statements about sources and flows.

use super::{Expr, NamedOption, QualifiedName, WithSource};

#[derive(Clone, Debug, PartialEq)]
pub struct CreateSource {
    pub name: QualifiedName,
    pub if_not_exists: bool,
    pub pattern: String,
    pub options: Vec<NamedOption>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateFlow {
    pub name: QualifiedName,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub source: Option<QualifiedName>,
    pub rule: Option<WithSource<Expr>>,
    /// The string after AS, not yet parsed.
    pub statements: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowAction {
    Hold,
    Release,
    Trigger,
}
