//! A flow's rule: a condition over a few named values, with any subqueries.

use seine_parser::syntax;
use seine_plan::{Expr, Plan, QueryContext};
use seine_types::{Result, Type, Value, bail};

use crate::scope::{Binder, BoundQuery, Clause, Column, RangeEntry};
use crate::statement::BoundStatement;

/// Qualifies a rule's values, for a subquery that has columns of the same names.
const QUALIFIER: &str = "flow";

/// A constant that a rule may name as a column.
pub struct RuleValue {
    pub name: String,
    pub ty: Type,
    pub value: Value,
}

/// Gives a query of one row and one boolean.
pub fn bind(rule: &syntax::Expr, values: Vec<RuleValue>, context: &QueryContext) -> Result<BoundStatement> {
    let mut binder = Binder::new(context, None);
    let condition = binder.in_level(Clause::plain("flow rules"), |binder| {
        let columns = values
            .into_iter()
            .map(|RuleValue { name, ty, value }| Column::new(name, Expr::constant(value, ty)));
        binder.add_range(RangeEntry::named(QUALIFIER, columns.collect()))?;
        binder.condition("WHEN", rule)
    })?;
    if !binder.effects.locks.is_empty() {
        bail!(FEATURE_NOT_SUPPORTED, "a flow's rule cannot lock rows");
    }
    let answer = binder.vars.fresh("rule", Type::Bool);
    let columns = vec![Column::new("rule", answer.expr())];
    binder.finish(BoundQuery { plan: Plan::unit().project(vec![(answer, condition)]), columns })
}
