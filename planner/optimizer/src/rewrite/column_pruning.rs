//! Drops the columns that nothing uses, so that scans do not read them and joins do not carry them.

use seine_plan::{Expr, Plan, Var, VarSet};

/// The plan with exactly these of its columns, in this order.
pub(crate) fn exactly(plan: Plan, columns: &[Var]) -> Plan {
    let plan = prune(plan, &columns.iter().map(|column| column.id).collect());
    if plan.columns() == columns { plan } else { plan.select(columns) }
}

/// Like `prune`, and also drops the columns that a filter or join needed only for itself.
fn narrow(plan: Plan, needed: &VarSet) -> Plan {
    let plan = prune(plan, needed);
    if !matches!(plan, Plan::Filter { .. } | Plan::Join { .. } | Plan::Expand { .. }) {
        return plan;
    }
    let (kept, dropped): (Vec<_>, Vec<_>) =
        plan.columns().into_iter().partition(|var| needed.contains(&var.id));
    if dropped.is_empty() { plan } else { plan.select(&kept) }
}

fn retain_by<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}

/// The plan with at least those of its columns that are `needed`.
fn prune(mut plan: Plan, needed: &VarSet) -> Plan {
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
            let is_kept =
                |(i, var)| is_needed(var) || rows.iter().any(|row: &Vec<Expr>| Expr::is_volatile(&row[i]));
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
                *input = exactly(input.take(), &columns);
            }
            return plan;
        }
        Plan::With { definition, body, .. } => {
            let columns = definition.columns();
            **definition = exactly(definition.take(), &columns);
            **body = narrow(body.take(), needed);
            return plan;
        }
        Plan::SetOperation { .. } | Plan::Recursive { .. } => {
            for input in plan.inputs_mut() {
                let columns = input.columns();
                *input = exactly(input.take(), &columns);
            }
            return plan;
        }
        Plan::Project { input, columns } => {
            columns.retain(|(var, expr)| is_needed(var) || expr.is_volatile());
            let mut used = VarSet::new();
            columns.iter().for_each(|(_, expr)| expr.add_free_vars(&mut used));
            let mut below = prune(input.take(), &used);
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
                return prune(window.input.take(), needed);
            }
            true
        }
        _ => true,
    };
    let mut used = if passes_columns_on { needed.clone() } else { VarSet::new() };
    plan.exprs().into_iter().for_each(|expr| expr.add_free_vars(&mut used));
    // Last input first, since a join's right side may use its left side's columns.
    for (position, input) in plan.inputs_mut().into_iter().enumerate().rev() {
        *input = narrow(input.take(), &used);
        if position > 0 {
            used.extend(input.free_vars());
        }
    }
    plan
}
