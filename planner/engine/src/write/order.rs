//! Keeps a write's calls with side effects in PostgreSQL's order.
//!
//! Each row goes through the source query, the defaults, CHECK, ON CONFLICT and RETURNING in turn. If calls in
//! two of those interfere, the source gives one row at a time; otherwise the write keeps its batches.

use std::sync::Arc;

use seine_binder::change::{Write, WriteAction};
use seine_binder::stored;
use seine_functions::State;
use seine_plan::{Draw, Expr, Plan, SideEffects, Var, Vars, cast};
use seine_tables::catalog::Relation;
use seine_types::{Result, Type};

use super::table::check_effects;
use crate::context::StatementContext;
use crate::execute::RepeatedQuery;

/// Returns the `StatementContext` to run the write in. `is_observed` tells that a later part of the statement may have
/// calls that see this one's.
pub(super) fn order_calls(
    write: &mut Write,
    is_observed: bool,
    vars: &mut Vars,
    context: &Arc<StatementContext>,
) -> Result<Arc<StatementContext>> {
    let Write { table, action, source, returned, immediate } = write;
    let mut parts = vec![SideEffects::of_plan(source, context)];
    let mut row_by_row = false;
    let has_conflict = matches!(action, WriteAction::Insert { conflict: Some(_), .. });
    // The loader of a plain INSERT keeps its defaults and checks in order by itself.
    if !matches!(action, WriteAction::Delete) && (has_conflict || immediate.is_some() || !parts[0].is_empty())
    {
        parts.push(check_effects(table, context)?);
    }
    if let (Some(mut immediate), Some(returned)) = (immediate.take(), &returned) {
        if let WriteAction::Insert { columns, conflict } = action
            && conflict.as_ref().is_none_or(|conflict| conflict.update.is_none())
            && !parts.iter().any(|part| part.changes(State::Sequences))
        {
            reuse_stored_draws(
                &mut immediate.plan,
                &defaults_with_effects(table, columns, context)?,
                context,
            )?;
        }
        parts.push(SideEffects::of_plan(&immediate.plan, context));
        returned.compute_with(Box::new(RepeatedQuery::new(
            immediate.plan,
            immediate.written,
            vars.clone(),
            context,
        )?));
        // RETURNING's results lack the row numbers that would restore the order of an upsert's batches.
        row_by_row = matches!(action, WriteAction::Insert { conflict: Some(conflict), .. } if conflict.update.is_some());
    }
    if let WriteAction::Insert { columns, conflict } = action {
        let update = conflict.iter().flat_map(|conflict| &conflict.update);
        parts.extend(update.map(|update| SideEffects::of_plan(&update.source, context)));
        if is_observed || parts.iter().any(|part| !part.is_empty()) {
            let defaults = defaults_with_effects(table, columns, context)?;
            parts.push(SideEffects::of_exprs(defaults.iter().map(|(_, default)| default), context));
            if let Plan::Values { columns: given, rows } = source
                && !parts[0].is_empty()
                && let [row] = &mut rows[..]
            {
                let named = |(position, default): (usize, Expr)| ColumnValue {
                    position,
                    var: vars.fresh(&table.columns[position].name, default.ty.clone()),
                    value: default,
                };
                merge_in_table_order(columns, given, row, defaults.into_iter().map(named).collect());
            }
        }
    }
    row_by_row |=
        (0..parts.len()).any(|i| parts[..i].iter().any(|earlier| earlier.interfere_with(&parts[i])));
    if let Some(returned) = returned {
        let mut all = SideEffects::default();
        parts.iter().for_each(|part| all.extend(part));
        returned.set_side_effects(all);
    }
    Ok(if row_by_row { context.row_by_row() } else { context.clone() })
}

/// Lets an INSERT's RETURNING read a serial column in place of `currval`, so that the write keeps its batches.
fn reuse_stored_draws(
    returning: &mut Plan,
    defaults: &[(usize, Expr)],
    context: &StatementContext,
) -> Result<()> {
    if SideEffects::of_plan(returning, context).changes(State::Sequences) {
        return Ok(());
    }
    let Plan::Project { input, columns } = returning else { return Ok(()) };
    let Plan::System { columns: written, .. } = &**input else { return Ok(()) };
    let mut draws = Vec::new();
    for (position, default) in defaults {
        if !SideEffects::of_exprs([default], context).changes(State::Sequences) {
            continue;
        }
        let mut call = default.unlabelled();
        if !matches!(default.ty, Type::Int2 | Type::Int4 | Type::Int8) {
            return Ok(());
        } else if cast::is_cast(call) {
            call = call.children()[0].unlabelled();
        }
        // A written row starts with its table's oid.
        let stored = cast::cast(written[position + 1].0.expr(), &Type::Int8, false, context)?;
        let Some(draw) = Draw::of(call, stored) else { return Ok(()) };
        draws.push(draw);
    }
    columns.iter_mut().for_each(|(_, expr)| expr.reuse_draws(&draws, context));
    Ok(())
}

/// Those of the columns that are not `listed`, each with its position.
fn defaults_with_effects(
    table: &Relation,
    listed: &[usize],
    context: &StatementContext,
) -> Result<Vec<(usize, Expr)>> {
    let mut defaults = Vec::new();
    for (position, column) in table.columns.iter().enumerate().filter(|(at, _)| !listed.contains(at)) {
        let default = stored::default(column, context)?;
        if !SideEffects::of_exprs([&default], context).is_empty() {
            defaults.push((position, default));
        }
    }
    Ok(defaults)
}

/// The value for one column of an inserted row.
struct ColumnValue {
    position: usize,
    var: Var,
    value: Expr,
}

/// A lone row of VALUES is computed together with the defaults, in the order of the table's columns.
fn merge_in_table_order(
    positions: &mut Vec<usize>,
    vars: &mut Vec<Var>,
    row: &mut Vec<Expr>,
    mut cells: Vec<ColumnValue>,
) {
    let given = positions.drain(..).zip(vars.drain(..)).zip(row.drain(..));
    cells.extend(given.map(|((position, var), value)| ColumnValue { position, var, value }));
    cells.sort_by_key(|cell| cell.position);
    (*positions, *vars, *row) = cells.into_iter().map(|cell| (cell.position, cell.var, cell.value)).collect();
}
