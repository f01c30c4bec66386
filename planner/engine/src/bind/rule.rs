//! A flow's rule: a condition over a few named values, with any subqueries.

use seine_storage::types::{Type, Value};
use seine_storage::{Result, bail};

use super::scope::{Clause, Column, Range};
use super::{Binder, Bound, Output};
use crate::env::Env;
use crate::plan::{Expr, Plan};
use crate::syntax;

/// Qualifies a rule's values, for a subquery that has columns of the same names.
const QUALIFIER: &str = "flow";

/// Gives a query of one row and one boolean.
pub(crate) fn bind(rule: &syntax::Expr, values: Vec<(String, Type, Value)>, env: &Env) -> Result<Bound> {
    let mut binder = Binder::new(env, None);
    let condition = binder.in_level(Clause::plain("flow rules"), |binder| {
        let columns =
            values.into_iter().map(|(name, ty, value)| Column::new(name, Expr::constant(value, ty)));
        binder.add_range(Range::named(QUALIFIER, columns.collect()))?;
        binder.condition("WHEN", rule)
    })?;
    if !binder.effects.locks.is_empty() {
        bail!(FEATURE_NOT_SUPPORTED, "a flow's rule cannot lock rows");
    }
    let answer = binder.vars.fresh("rule", Type::Bool);
    let columns = vec![Column::new("rule", answer.expr())];
    binder.finish(Output { plan: Plan::unit().project(vec![(answer, condition)]), columns })
}
