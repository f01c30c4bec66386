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
mod statement;
mod steps;
pub mod stored;
mod type_names;

use std::sync::Arc;

use seine_parser::syntax;
use seine_plan::QueryContext;
use seine_plan::evaluate::Evaluator;
use seine_types::{Result, Type, Value};

pub use materialized::{BatchQuery, MaterializedRows};
pub use query::column_names::UNNAMED;
pub use statement::{BoundStatement, OutputColumn, StatementDescription};
pub use steps::{Effects, TableLock};
pub use type_names::{resolve_collation, resolve_type, row_type_of, visible_enum};

use self::scope::{Binder, Clause};

/// Binds a query to explain it. To run one, use the engine's `write::bind_and_lock`.
///
/// Parameters that are `Type::Unknown`, or past the end of `parameters`, are inferred.
pub fn query(query: &syntax::Query, parameters: &[Type], context: &QueryContext) -> Result<BoundStatement> {
    let mut binder = Binder::new(context, Some(parameters));
    let output = binder.top_query(query)?;
    binder.finish(output)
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
