//! The binder: from a syntax tree to a typed plan, under PostgreSQL's rules.
//!
//! It resolves names, picks overloads, makes every cast explicit and infers parameters' types. It
//! never optimises: the plan says what the query means, in the order that SQL defines.
//!
//! ```text
//! FROM -> WHERE -> GROUP BY -> HAVING -> windows -> select list -> DISTINCT -> ORDER BY -> LIMIT
//! ```
//!
//! Each query that is being bound has a [`scope::Level`]. A name resolves to a variable of any
//! level, so an outer reference needs no treatment of its own. A call of an aggregate, a window
//! function or a set-returning function binds to a fresh variable, and waits in its level until
//! `select` builds the node that defines that variable.

mod aggregate;
mod call;
pub mod change;
mod coerce;
mod collation;
mod compare;
mod cte;
mod expr;
mod extremes;
mod freeze;
mod from;
mod group;
mod held;
mod join;
mod names;
mod naming;
mod order;
mod overload;
pub mod postgis;
mod print;
pub mod privileges;
mod query;
mod recursive;
mod relabel;
mod relation;
pub mod rule;
mod same;
mod scope;
mod select;
pub mod stored;
mod structure;
mod subquery;
mod trail;
mod type_names;
mod whole_row;
mod window;

use seine_parser::syntax;
use seine_plan::{CallOrder, Plan, QueryContext, Var, VarSet, Vars};
use seine_tables::transaction::LockMode;
use seine_types::{Oid, Result, Type, Value, bail, err};

pub use held::{BatchQuery, HeldRows};
pub use naming::UNNAMED;
pub use type_names::{relation_of, resolve_collation, resolve_type, row_type_of, visible_enum};

use self::change::Step;
use self::coerce::Unknowns;
use self::collation::Derivation;
use self::cte::Cte;
use self::names::Names;
use self::privileges::{Actor, Scanned};
use self::scope::{Clause, Column, Level};

/// Each table, CTE or window of a query makes its plan deeper, and plans are walked by recursion.
const MAX_PLAN_PARTS: usize = 1000;

/// A statement that is ready to run.
#[derive(Debug)]
pub struct Bound {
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

/// What `write` must do before a statement's plan can run.
#[derive(Debug, Default)]
pub struct Effects {
    pub locks: Vec<TableLock>,
    /// The variables of the scans whose rows the outermost SELECT locks.
    pub locked_scans: VarSet,
    /// In order. The plan, and later steps, read the rows that a step leaves.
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
pub fn query(query: &syntax::Query, parameters: &[Type], context: &QueryContext) -> Result<Bound> {
    let mut binder = Binder::new(context, Some(parameters));
    let output = binder.top_query(query)?;
    binder.finish(output)
}

/// What a client is told of a statement before it runs.
pub struct Signature {
    pub parameters: Vec<Type>,
    pub columns: Vec<OutputColumn>,
}

impl Signature {
    fn of(Bound { parameters, columns, .. }: Bound) -> Self {
        Self { parameters, columns }
    }
}

/// Binds a query to prepare it. Privileges are checked each time that it runs, and not before.
pub fn signature(query: &syntax::Query, parameters: &[Type], context: &QueryContext) -> Result<Signature> {
    let mut binder = Binder::unchecked(context, Some(parameters));
    let output = binder.top_query(query)?;
    binder.finish(output).map(Signature::of)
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
    context.query_host.constant(&bound.map_err(|error| error.at(expr.position))?)
}

fn check_plan_parts(count: usize, what: &str) -> Result<()> {
    if count > MAX_PLAN_PARTS {
        bail!(STATEMENT_TOO_COMPLEX, "a query can have at most {MAX_PLAN_PARTS} {what}");
    }
    Ok(())
}

/// A bound query or subquery.
struct Output {
    plan: Plan,
    /// One for each of the plan's columns. Its expression is that column's variable, or else a
    /// literal that [`Unknowns::Keep`] left without a type.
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
    level: Level,
    /// The queries around it, outermost first.
    outer: Vec<Level>,
    /// The CTEs in scope, innermost last.
    ctes: Vec<Cte>,
    ctes_made: u32,
    names: Names,
    actor: Actor,
    /// The views that are being bound.
    open_views: Vec<Oid>,
    /// The tables and views in FROM so far, for FOR UPDATE.
    scanned: Vec<Scanned>,
    /// Whether `ctid` is known. It is a bigint, not PostgreSQL's type, so it serves only to pick
    /// the rows of an UPDATE or a DELETE, as in removing duplicates.
    names_row_ids: bool,
    effects: Effects,
}

impl<'a> Binder<'a> {
    fn new(context: &'a QueryContext, parameters: Option<&[Type]>) -> Self {
        Self {
            context,
            vars: Vars::default(),
            parameters: parameters.map(<[Type]>::to_vec),
            untyped_parameter: None,
            level: Level::new(Clause::ARGUMENT),
            outer: Vec::new(),
            ctes: Vec::new(),
            ctes_made: 0,
            names: Names::default(),
            actor: Actor::new(context.user),
            open_views: Vec::new(),
            scanned: Vec::new(),
            names_row_ids: false,
            effects: Effects::default(),
        }
    }

    /// A binder that checks no privileges, for SQL whose plan will not run.
    fn unchecked(context: &'a QueryContext, parameters: Option<&[Type]>) -> Self {
        let mut binder = Self::new(context, parameters);
        binder.actor.user = None;
        binder
    }

    /// A query that is a whole statement, and so may have data-modifying CTEs.
    fn top_query(&mut self, query: &syntax::Query) -> Result<Output> {
        match &query.with {
            Some(with) if with.ctes.iter().any(|cte| matches!(cte.body, syntax::CteBody::Change(_))) => {
                self.declare_ctes(with, true)?;
                let mut output = self.query_under_ctes(query, Unknowns::AsText)?;
                self.ctes_to_steps(vec![&mut output.plan]);
                Ok(output)
            }
            _ => self.query(query, Unknowns::AsText),
        }
    }

    fn finish(self, output: Output) -> Result<Bound> {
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
        Ok(Bound {
            columns: columns.collect(),
            plan: output.plan,
            vars: self.vars,
            parameters,
            effects: self.effects,
        })
    }
}
