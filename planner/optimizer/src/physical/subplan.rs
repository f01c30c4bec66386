//! Plans what runs again and again within a statement: subqueries that did not become joins, the right side of a
//! lateral join, and the step of a recursive CTE.

use std::sync::Arc;

use seine_plan::physical::{Operator, PhysicalPlan, Reuse, Subplan, SubplanCall};
use seine_plan::{Comparison, Expr, ExprKind, Plan, SideEffects, Subquery, SubqueryKind};
use seine_types::{Result, Type, Value};

use super::Planner;

/// A lookup table is built after this many plain runs, and one more for each [`ROWS_PER_RUN`] that it would hold.
const MIN_RUNS: f64 = 4.0;
const ROWS_PER_RUN: f64 = 5_000.0;
/// A lookup table does not spill, so a larger input keeps being scanned.
const MAX_LOOKUP_ROWS: f64 = 5_000_000.0;

impl Planner<'_> {
    pub(super) fn subplan(&self, plan: &Plan) -> Result<Subplan> {
        let outer = plan.free_vars();
        let reuse = if plan.is_volatile() || !SideEffects::of_plan(plan, self.context()).is_empty() {
            Reuse::Never
        } else if plan.reads_cte() {
            Reuse::EnclosingRun
        } else {
            Reuse::Statement
        };
        // An uncorrelated subquery runs once in a statement, whatever it calls.
        let reuse = if outer.is_empty() && !plan.reads_cte() { Reuse::Statement } else { reuse };
        let plan = Self { outer: outer.clone(), ..self.detached() }.plan(plan)?;
        Ok(Subplan { id: self.next_id(), plan: Arc::new(plan), outer, reuse })
    }

    /// Replaces each subquery in an expression by its subplan.
    pub(super) fn plan_subqueries(&self, expr: &mut Expr) -> Result<()> {
        expr.children_mut().into_iter().try_for_each(|child| self.plan_subqueries(child))?;
        let ExprKind::Subquery(subquery) = &mut expr.kind else { return Ok(()) };
        let Subquery { kind, plan } = &mut **subquery;
        let plan = match kind {
            // A second row is enough to tell that there are too many.
            SubqueryKind::Scalar => limited(plan.take(), 2),
            SubqueryKind::Exists => limited(plan.take(), 1),
            SubqueryKind::Array | SubqueryKind::Any(_) => plan.take(),
        };
        expr.kind =
            ExprKind::Subplan(Box::new(SubplanCall { kind: kind.clone(), subplan: self.subplan(&plan)? }));
        Ok(())
    }

    /// `WHERE u.k = t.k` in a subplan reads all of `u` for each row of `t`. This lets the executor read `u` into a
    /// hash table once it has done so a few times.
    pub(super) fn with_hash_lookup(
        &self,
        filter: PhysicalPlan,
        input: &Plan,
        predicate: &Expr,
    ) -> Result<PhysicalPlan> {
        if self.outer.is_empty() || !self.context().settings.rewrites || !self.effects([predicate]).is_empty()
        {
            return Ok(filter);
        }
        let inner = input.column_ids();
        let terms = predicate.clone().into_conjuncts();
        let is_column = |expr: &Expr| expr.unlabelled().as_var().is_some();
        let mut keys =
            terms.iter().filter_map(|term| term.as_join_key(Comparison::Equal, &inner, &self.outer));
        let Some((key, value)) = keys.find(|(key, value)| is_column(key) && is_column(value)) else {
            return Ok(filter);
        };
        // Both are planned twice here, so nested subqueries would take exponential time.
        let has_subquery = predicate.has_subquery() || input.contains(&|expr| expr.as_subquery().is_some());
        if has_subquery || !input.free_vars().is_empty() || input.is_volatile() || input.reads_cte() {
            return Ok(filter);
        }
        let rows = self.estimate(input)?;
        if rows > MAX_LOOKUP_ROWS {
            return Ok(filter);
        }
        let operator = Operator::HashLookup {
            key: key.clone(),
            value: value.clone(),
            predicate: predicate.clone(),
            min_runs: (MIN_RUNS + rows / ROWS_PER_RUN) as u64,
        };
        let columns = filter.columns.clone();
        // A join's keys may differ from run to run, so they must not filter what the table is built from.
        let unfiltered = match &filter.operator {
            Operator::Filter { .. } if self.join_filters.is_empty() => PhysicalPlan::clone(&filter.inputs[0]),
            _ => self.detached().plan(input)?,
        };
        self.node(operator, vec![filter, unfiltered], columns)
    }
}

fn limited(plan: Plan, rows: i64) -> Plan {
    let mut top = &plan;
    while let Plan::Project { input, .. } = top {
        top = input;
    }
    if let Plan::Limit { count: Some(count), ties, .. } = top
        && ties.is_empty()
        && count.as_const().and_then(Value::as_int).is_some_and(|count| count <= rows)
    {
        return plan;
    }
    let count = Some(Expr::constant(rows, Type::Int8));
    Plan::Limit { input: Box::new(plan), offset: None, count, ties: Vec::new() }
}
