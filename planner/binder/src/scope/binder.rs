//! The state of binding one statement. Each folder above this one adds its own methods to it.

use foldhash::HashMap;
use seine_plan::{Plan, QueryContext, VarId, Vars};
use seine_types::{Oid, Result, Type, bail};

use crate::scope::cte::Cte;
use crate::scope::references::NameContext;
use crate::scope::{Clause, Column, QueryLevel};
use crate::steps::Effects;

/// Each table, CTE or window of a query makes its plan deeper, and plans are walked by recursion.
const MAX_PLAN_PARTS: usize = 1000;

pub(crate) fn check_plan_parts(count: usize, what: &str) -> Result<()> {
    if count > MAX_PLAN_PARTS {
        bail!(STATEMENT_TOO_COMPLEX, "a query can have at most {MAX_PLAN_PARTS} {what}");
    }
    Ok(())
}

/// A bound query or subquery.
pub(crate) struct BoundQuery {
    pub(crate) plan: Plan,
    /// One for each of the plan's columns. Its expression is that column's variable, or else a
    /// literal that `UnknownLiterals::Keep` left without a type.
    pub(crate) columns: Vec<Column>,
}

/// The state of binding one statement.
pub(crate) struct Binder<'a> {
    pub(crate) context: &'a QueryContext,
    pub(crate) vars: Vars,
    /// `None` where `$1` is not allowed.
    pub(crate) parameters: Option<Vec<Type>>,
    /// A parameter that was tested for NULL before it had a type, and where.
    pub(crate) untyped_parameter: Option<(usize, usize)>,
    /// The innermost query.
    pub(crate) level: QueryLevel,
    /// The queries around it, outermost first.
    pub(crate) outer: Vec<QueryLevel>,
    /// The CTEs in scope, innermost last.
    pub(crate) ctes: Vec<Cte>,
    pub(crate) cte_count: u32,
    pub(crate) names: NameContext,
    pub(crate) privileges: PrivilegeContext,
    /// The views that are being expanded, outermost first, to detect recursion.
    pub(crate) open_views: Vec<Oid>,
    /// The tables and views in FROM so far, for FOR UPDATE.
    pub(crate) scanned: Vec<ScannedRelation>,
    /// Whether `ctid` may be named. It is a bigint here, not PostgreSQL's `tid`, so it is allowed only in
    /// UPDATE and DELETE, where it is commonly used to remove duplicates.
    pub(crate) allows_ctid: bool,
    pub(crate) effects: Effects,
}

impl<'a> Binder<'a> {
    pub(crate) fn new(context: &'a QueryContext, parameters: Option<&[Type]>) -> Self {
        Self {
            context,
            vars: Vars::default(),
            parameters: parameters.map(<[Type]>::to_vec),
            untyped_parameter: None,
            level: QueryLevel::new(Clause::ARGUMENT),
            outer: Vec::new(),
            ctes: Vec::new(),
            cte_count: 0,
            names: NameContext::default(),
            privileges: PrivilegeContext::new(context.user),
            open_views: Vec::new(),
            scanned: Vec::new(),
            allows_ctid: false,
            effects: Effects::default(),
        }
    }

    /// A binder that checks no privileges, for SQL whose plan will not run.
    pub(crate) fn unchecked(context: &'a QueryContext, parameters: Option<&[Type]>) -> Self {
        let mut binder = Self::new(context, parameters);
        binder.privileges.user = None;
        binder
    }
}

/// Whose privileges a binder checks.
pub(crate) struct PrivilegeContext {
    /// `None` while SQL is bound only to be described, stored or printed. It is checked when it runs.
    pub(crate) user: Option<Oid>,
    /// The columns in scope that may not be named, each with its relation.
    pub(crate) unreadable: HashMap<VarId, Oid>,
}

impl PrivilegeContext {
    pub(crate) fn new(user: Oid) -> Self {
        Self { user: Some(user), unreadable: HashMap::default() }
    }
}

/// A table or a view in FROM, and the role that reads it.
#[derive(Clone, Copy)]
pub(crate) struct ScannedRelation {
    pub(crate) relation: Oid,
    pub(crate) user: Option<Oid>,
}
