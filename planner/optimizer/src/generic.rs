//! Generic plans: optimized plans that hold for any values of a statement's parameters, and at any time.
//!
//! Parameters and stable functions stay in such a plan as they were written. Each execution folds them, and then
//! chooses algorithms as usual. So they narrow scans as constants do, and nothing that the catalog knows of today's
//! rows is part of the plan.

use std::sync::Arc;

use seine_plan::{CallOrder, Expr, ExprKind, Plan, QueryContext, Vars};
use seine_types::{Oid, Result};

use crate::spatial::Distance;
use crate::{fold, optimize};

/// A plan is made anew once a table has this many times more or fewer rows.
const MAX_GROWTH: u64 = 2;
/// Sizes below this count as the same.
const SMALL_TABLE_ROWS: u64 = 100;

#[derive(Debug)]
pub struct GenericPlan {
    plan: Plan,
    vars: Vars,
    /// The rows that each of its tables had.
    sizes: Vec<(Oid, u64)>,
}

impl GenericPlan {
    /// `None` for a bound plan that reads anything but tables, or whose spatial joins depend on constants.
    pub fn new(bound: &Plan, vars: &Vars, context: &QueryContext) -> Option<Self> {
        let mut tables = Vec::new();
        let has_other_source = bound.contains_node(&mut |node| {
            if let Plan::Scan(scan) = node {
                tables.push(scan.table());
            }
            node.inputs().is_empty()
                && !matches!(node, Plan::Scan(_) | Plan::Values { .. } | Plan::CteScan { .. })
        });
        if has_other_source || bound.contains(&Distance::is_part) {
            return None;
        }
        tables.sort();
        tables.dedup();
        let sizes =
            tables.into_iter().map(|table| Some((table, size(table, context)?))).collect::<Option<_>>()?;
        // As in a statement that changes its settings, no stable function is then taken for a constant.
        let calls = CallOrder { changes_settings: true, ..context.calls };
        let timeless = Arc::new(QueryContext { parameters: Vec::new(), calls, ..context.clone() });
        let mut vars = vars.clone();
        let plan = optimize(bound.clone(), &mut vars, &timeless).ok()?;
        Some(Self { plan, vars, sizes })
    }

    /// Whether its tables are still about as large as they were.
    pub fn suits_sizes(&self, context: &QueryContext) -> bool {
        let is_near = |then: u64, now: u64| then.max(now) <= then.min(now) * MAX_GROWTH;
        self.sizes.iter().all(|&(table, then)| size(table, context).is_some_and(|now| is_near(then, now)))
    }

    /// The optimized plan for one execution.
    pub fn instantiate(&self, context: &Arc<QueryContext>) -> Result<(Plan, Vars)> {
        let mut plan = self.plan.clone();
        fold(&mut plan, context)?;
        Ok((plan, self.vars.clone()))
    }

    /// Whether it gives just the plan that the optimizer has made with this execution's values.
    pub fn is_as_good_as(&self, custom: &Plan, context: &Arc<QueryContext>) -> bool {
        let normalized =
            |mut plan: Plan| fold(&mut plan, context).ok().map(|()| sort_terms(&mut plan)).and(Some(plan));
        normalized(self.plan.clone()).is_some_and(|own| Some(own) == normalized(custom.clone()))
    }
}

fn size(table: Oid, context: &QueryContext) -> Option<u64> {
    Some(context.snapshot.rows(table).ok()?.max(SMALL_TABLE_ROWS))
}

/// The terms of a filter are ordered by their cost, which folding changes.
fn sort_terms(plan: &mut Plan) {
    if let Plan::Filter { predicate: Expr { kind: ExprKind::And(terms), .. }, .. } = plan {
        terms.sort_by_cached_key(|term| format!("{term:?}"));
    }
    plan.inputs_mut().into_iter().for_each(sort_terms);
}
