//! The binder: semantic analysis, from a syntax tree to a typed logical plan, under PostgreSQL's rules.
//!
//! It resolves names, picks overloads, makes every cast explicit and infers parameters' types. It
//! never optimises: the plan says what the query means, in the order that SQL defines.
//!
//! ```text
//! FROM -> WHERE -> GROUP BY -> HAVING -> windows -> select list -> DISTINCT -> ORDER BY -> LIMIT
//! ```
//!
//! Each query or subquery that is being bound has a [`scope::QueryLevel`]. A name resolves to a variable of
//! any level, so a correlated reference needs no special treatment. A call of an aggregate, a window function
//! or a set-returning function binds to a fresh variable, and is queued in its level until `query::select`
//! builds the node that defines that variable.
//!
//! The folders, each of which imports only from those before it: `scope` (what names mean), `expression`,
//! `query`, `stored` (SQL that the catalog keeps) and `change` (INSERT, UPDATE, DELETE and MERGE).

pub mod change;
mod expression;
mod materialized;
pub mod postgis;
pub mod privileges;
mod query;
pub mod rule;
mod scope;
mod steps;
pub mod stored;
mod type_names;

use std::sync::Arc;

use seine_parser::syntax;
use seine_plan::evaluate::Evaluator;
use seine_plan::{CallOrder, Plan, QueryContext, Var, VarSet, Vars};
use seine_tables::transaction::LockMode;
use seine_types::{Oid, Result, Type, Value, bail, err};

pub use materialized::{BatchQuery, MaterializedRows};
pub use query::column_names::UNNAMED;
pub use type_names::{relation_of, resolve_collation, resolve_type, row_type_of, visible_enum};

use self::expression::coerce::UnknownLiterals;
use self::privileges::{PrivilegeContext, ScannedRelation};
use self::query::cte::Cte;
use self::scope::collation::Derivation;
use self::scope::references::NameContext;
use self::scope::{Clause, Column, QueryLevel};
use self::steps::Step;

/// Each table, CTE or window of a query makes its plan deeper, and plans are walked by recursion.
const MAX_PLAN_PARTS: usize = 1000;

/// A statement that is ready to run.
#[derive(Debug)]
pub struct BoundStatement {
    /// Gives exactly `columns`, in order.
    pub plan: Plan,
    pub vars: Vars,
    pub columns: Vec<OutputColumn>,
    /// The type of every parameter, given or inferred.
    pub parameters: Vec<Type>,
    pub effects: Effects,
}

#[derive(Clone, Debug)]
pub struct OutputColumn {
    pub name: String,
    pub var: Var,
    /// The relation and column number, if this is a plain column of one.
    pub origin: Option<(Oid, i16)>,
    collation: Derivation,
}

/// What the engine must do before a statement's plan can run.
#[derive(Debug, Default)]
pub struct Effects {
    pub locks: Vec<TableLock>,
    /// The variables of the scans whose rows the outermost SELECT locks.
    pub locked_scans: VarSet,
    /// Run in order. The plan and later steps read the rows that a step materializes.
    pub steps: Vec<Step>,
    pub calls: CallOrder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableLock {
    pub table: Oid,
    pub mode: LockMode,
    pub nowait: bool,
}

/// Binds a query to explain it. To run one, use the engine's `write::ready`.
///
/// Parameters that are `Type::Unknown`, or past the end of `parameters`, are inferred.
pub fn query(query: &syntax::Query, parameters: &[Type], context: &QueryContext) -> Result<BoundStatement> {
    let mut binder = Binder::new(context, Some(parameters));
    let output = binder.top_query(query)?;
    binder.finish(output)
}

/// The parameter types and result columns of a prepared statement.
pub struct StatementDescription {
    pub parameters: Vec<Type>,
    pub columns: Vec<OutputColumn>,
}

impl StatementDescription {
    fn of(BoundStatement { parameters, columns, .. }: BoundStatement) -> Self {
        Self { parameters, columns }
    }
}

/// Binds a query to prepare it. Privileges are checked each time that it runs, and not before.
pub fn signature(
    query: &syntax::Query,
    parameters: &[Type],
    context: &QueryContext,
) -> Result<StatementDescription> {
    let mut binder = Binder::unchecked(context, Some(parameters));
    let output = binder.top_query(query)?;
    binder.finish(output).map(StatementDescription::of)
}

/// Computes an expression that names no column, such as an argument of EXECUTE, as a value of `ty`.
pub fn value(expr: &syntax::Expr, ty: &Type, context: &QueryContext) -> Result<Value> {
    let mut binder = Binder::new(context, None);
    let bound = binder.in_level(Clause::ARGUMENT, |binder| {
        let bound = binder.expr(expr)?;
        binder.assign(bound, ty, |wanted, found| {
            format!("argument of type {found} cannot be coerced to the expected type {wanted}")
        })
    });
    Evaluator::constant(&bound.map_err(|error| error.at(expr.position))?, &Arc::new(context.clone()))
}

fn check_plan_parts(count: usize, what: &str) -> Result<()> {
    if count > MAX_PLAN_PARTS {
        bail!(STATEMENT_TOO_COMPLEX, "a query can have at most {MAX_PLAN_PARTS} {what}");
    }
    Ok(())
}

/// A bound query or subquery.
struct BoundQuery {
    plan: Plan,
    /// One for each of the plan's columns. Its expression is that column's variable, or else a
    /// literal that [`UnknownLiterals::Keep`] left without a type.
    columns: Vec<Column>,
}

/// The state of binding one statement.
struct Binder<'a> {
    context: &'a QueryContext,
    vars: Vars,
    /// `None` where `$1` is not allowed.
    parameters: Option<Vec<Type>>,
    /// A parameter that was tested for NULL before it had a type, and where.
    untyped_parameter: Option<(usize, usize)>,
    /// The innermost query.
    level: QueryLevel,
    /// The queries around it, outermost first.
    outer: Vec<QueryLevel>,
    /// The CTEs in scope, innermost last.
    ctes: Vec<Cte>,
    cte_count: u32,
    names: NameContext,
    privileges: PrivilegeContext,
    /// The views that are being expanded, outermost first, to detect recursion.
    open_views: Vec<Oid>,
    /// The tables and views in FROM so far, for FOR UPDATE.
    scanned: Vec<ScannedRelation>,
    /// Whether `ctid` may be named. It is a bigint here, not PostgreSQL's `tid`, so it is allowed only in
    /// UPDATE and DELETE, where it is commonly used to remove duplicates.
    allows_ctid: bool,
    effects: Effects,
}

impl<'a> Binder<'a> {
    fn new(context: &'a QueryContext, parameters: Option<&[Type]>) -> Self {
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
    fn unchecked(context: &'a QueryContext, parameters: Option<&[Type]>) -> Self {
        let mut binder = Self::new(context, parameters);
        binder.privileges.user = None;
        binder
    }

    /// A query that is a whole statement, and so may have data-modifying CTEs.
    fn top_query(&mut self, query: &syntax::Query) -> Result<BoundQuery> {
        match &query.with {
            Some(with) if with.ctes.iter().any(|cte| matches!(cte.body, syntax::CteBody::Change(_))) => {
                self.declare_ctes(with, true)?;
                let mut output = self.query_under_ctes(query, UnknownLiterals::AsText)?;
                self.ctes_to_steps(vec![&mut output.plan]);
                Ok(output)
            }
            _ => self.query(query, UnknownLiterals::AsText),
        }
    }

    fn finish(self, output: BoundQuery) -> Result<BoundStatement> {
        let parameters = self.parameters.unwrap_or_default();
        if let Some(index) = parameters.iter().position(|ty| *ty == Type::Unknown) {
            bail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${}", index + 1);
        }
        if let Some((index, position)) = self.untyped_parameter {
            let error =
                err!(AMBIGUOUS_PARAMETER, "could not determine data type of parameter ${}", index + 1);
            return Err(error.at(position));
        }
        let columns = output.columns.into_iter().zip(output.plan.columns());
        let columns = columns.map(|(Column { name, origin, collation, .. }, var)| OutputColumn {
            name,
            var,
            origin,
            collation,
        });
        Ok(BoundStatement {
            columns: columns.collect(),
            plan: output.plan,
            vars: self.vars,
            parameters,
            effects: self.effects,
        })
    }
}
