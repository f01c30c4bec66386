//! Drops the columns that nothing uses, so that scans do not read them and joins do not carry them.
//!
//! A LEFT JOIN goes with them if it adds no column that is used, and cannot repeat a row. Views that join all of a
//! table's dimensions then cost only what a query takes from them.

use seine_plan::{Expr, JoinKind, Plan, QueryContext, Var, VarSet};

use super::uniqueness::matches_at_most_one;

/// The plan with exactly these of its columns, in this order.
pub(crate) fn exactly(plan: Plan, columns: &[Var]) -> Plan {
    Pruner { context: None }.exactly(plan, columns)
}

/// Like [`exactly`], and also removes the joins that are not needed.
pub(crate) fn without_unused_joins(plan: Plan, columns: &[Var], context: &QueryContext) -> Plan {
    Pruner { context: Some(context) }.exactly(plan, columns)
}

pub(super) fn retain_by<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}

struct Pruner<'a> {
    /// Without it, all joins stay.
    context: Option<&'a QueryContext>,
}

impl Pruner<'_> {
    /// The plan with exactly these of its columns, in this order.
    fn exactly(&self, plan: Plan, columns: &[Var]) -> Plan {
        let plan = self.prune(plan, &columns.iter().map(|column| column.id).collect());
        if plan.columns() == columns { plan } else { plan.select(columns) }
    }

    /// Like `prune`, and also drops the columns that a filter or join needed only for itself.
    fn narrow(&self, plan: Plan, needed: &VarSet) -> Plan {
        let plan = self.prune(plan, needed);
        if !matches!(plan, Plan::Filter { .. } | Plan::Join { .. } | Plan::Expand { .. }) {
            return plan;
        }
        let (kept, dropped): (Vec<_>, Vec<_>) =
            plan.columns().into_iter().partition(|var| needed.contains(&var.id));
        if dropped.is_empty() { plan } else { plan.select(&kept) }
    }

    /// The plan with at least those of its columns that are `needed`.
    fn prune(&self, mut plan: Plan, needed: &VarSet) -> Plan {
        let is_needed = |var: &Var| needed.contains(&var.id);
        let passes_columns_on = match &mut plan {
            Plan::Scan(scan) => {
                scan.columns.retain(|(var, _)| is_needed(var));
                return plan;
            }
            Plan::System { columns, .. } => {
                columns.retain(|(var, _)| is_needed(var));
                return plan;
            }
            Plan::Values { columns, rows } => {
                let is_kept = |(i, var)| {
                    is_needed(var) || rows.iter().any(|row: &Vec<Expr>| Expr::is_volatile(&row[i]))
                };
                let kept: Vec<_> = columns.iter().enumerate().map(is_kept).collect();
                retain_by(columns, &kept);
                rows.iter_mut().for_each(|row| retain_by(row, &kept));
                return plan;
            }
            Plan::Union { inputs, columns } => {
                let kept: Vec<_> = columns.iter().map(is_needed).collect();
                retain_by(columns, &kept);
                for input in inputs {
                    let mut columns = input.columns();
                    retain_by(&mut columns, &kept);
                    *input = self.exactly(input.take(), &columns);
                }
                return plan;
            }
            Plan::With { definition, body, .. } => {
                let columns = definition.columns();
                **definition = self.exactly(definition.take(), &columns);
                **body = self.narrow(body.take(), needed);
                return plan;
            }
            Plan::SetOperation { .. } | Plan::Recursive { .. } => {
                for input in plan.inputs_mut() {
                    let columns = input.columns();
                    *input = self.exactly(input.take(), &columns);
                }
                return plan;
            }
            Plan::Project { input, columns } => {
                columns.retain(|(var, expr)| is_needed(var) || expr.is_volatile());
                let mut used = VarSet::new();
                columns.iter().for_each(|(_, expr)| expr.add_free_vars(&mut used));
                let mut below = self.prune(input.take(), &used);
                // A projection that only drops columns adds nothing under another.
                while let Plan::Project { input, columns } = &mut below
                    && columns.iter().all(|(var, expr)| expr.as_var() == Some(var.id))
                {
                    below = input.take();
                }
                **input = below;
                return plan;
            }
            Plan::Aggregate(aggregate) => {
                aggregate
                    .calls
                    .retain(|(var, call)| is_needed(var) || call.arguments.iter().any(Expr::is_volatile));
                if aggregate.calls.is_empty() && aggregate.keys.is_empty() && aggregate.sets.is_none() {
                    return Plan::unit();
                }
                false
            }
            Plan::Window(window) => {
                window.calls.retain(|(var, _)| is_needed(var));
                if window.calls.is_empty() {
                    return self.prune(window.input.take(), needed);
                }
                true
            }
            Plan::Join { kind: JoinKind::Left, left, right, on }
                if self.is_unused(left, right, on, needed) =>
            {
                return self.prune(left.take(), needed);
            }
            _ => true,
        };
        let mut used = if passes_columns_on { needed.clone() } else { VarSet::new() };
        plan.exprs().into_iter().for_each(|expr| expr.add_free_vars(&mut used));
        // Last input first, since a join's right side may use its left side's columns.
        for (position, input) in plan.inputs_mut().into_iter().enumerate().rev() {
            *input = self.narrow(input.take(), &used);
            if position > 0 {
                used.extend(input.free_vars());
            }
        }
        plan
    }

    /// For a LEFT JOIN.
    fn is_unused(&self, left: &Plan, right: &Plan, on: &Expr, needed: &VarSet) -> bool {
        self.context.is_some_and(|context| {
            needed.is_disjoint(&right.column_ids())
                && matches_at_most_one(left, right, on, context)
                && !on.is_volatile()
                && !right.is_volatile()
        })
    }
}
