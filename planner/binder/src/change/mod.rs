//! INSERT, UPDATE, DELETE and MERGE, each bound as a query that gives the rows to write.
//!
//! No row is changed in place. An UPDATE's query gives each row's id with all of its new values, and the
//! engine deletes the old row and appends the new one. RETURNING is a second query, over the written rows,
//! which the engine materializes for it.

mod insert;
mod privileges;
mod target;
mod update;

use std::sync::Arc;

use seine_parser::syntax::{self, Change, ChangeAction, Name};
use seine_plan::{Expr, Plan, QueryContext, Var, VarSet};
use seine_tables::catalog::{self, ColumnDefault, Relation};
use seine_tables::transaction::LockMode;
use seine_types::{Result, Type, bail, err};

pub use crate::steps::{
    Conflict, FIRST_VALUE, ImmediateReturning, KEPT, ROW_ID, Step, TABLE_OID, Upsert, Write, WriteAction,
};
pub use insert::listed_columns;
pub use target::writable_columns;

use self::target::Target;
use crate::expression::coerce::{UnknownLiterals, start_of};
use crate::materialized::MaterializedRows;
use crate::scope::{Binder, BoundQuery, Clause};
use crate::statement::{BoundStatement, StatementDescription};
use crate::steps::TableLock;

/// Binds a change. The change itself is the last step, and the plan is that of RETURNING.
pub fn bind(change: &Change, parameters: &[Type], context: &QueryContext) -> Result<BoundStatement> {
    Binder::new(context, Some(parameters)).top_change(change)
}

/// As [`super::signature`], for a change.
pub fn signature(
    change: &Change,
    parameters: &[Type],
    context: &QueryContext,
) -> Result<StatementDescription> {
    Binder::unchecked(context, Some(parameters)).top_change(change).map(StatementDescription::of)
}

/// The command's name, as in its tag.
pub fn command(action: &ChangeAction) -> &'static str {
    match action {
        ChangeAction::Insert(_) => "INSERT",
        ChangeAction::Update { .. } => "UPDATE",
        ChangeAction::Delete { .. } => "DELETE",
        ChangeAction::Merge { .. } => "MERGE",
    }
}

/// The lock that a write needs. Writers under a unique key must see each other's rows, so they take turns.
pub fn lock(table: &Relation, only_appends: bool, context: &QueryContext) -> Result<TableLock> {
    let has_unique_key =
        |table: &&Arc<Relation>| context.snapshot.indexes(table).any(|(_, index)| index.unique);
    // Rows for a cluster fill its last member, which two writers cannot both do.
    let shared = only_appends
        && table.as_cluster().is_none()
        && !context.snapshot.tables_of(table.oid)?.iter().any(has_unique_key);
    Ok(TableLock {
        table: table.oid,
        mode: if shared { LockMode::Append } else { LockMode::Modify },
        nowait: false,
    })
}

/// A bound INSERT, UPDATE, DELETE or MERGE, without its target.
struct BoundAction {
    action: WriteAction,
    /// Produces the rows to write.
    source: Plan,
    returning: Option<Returning>,
}

/// A bound RETURNING.
struct Returning {
    rows: Arc<MaterializedRows>,
    /// The columns of other tables that it names.
    carried: Vec<Var>,
    output: BoundQuery,
}

impl Binder<'_> {
    fn top_change(mut self, change: &Change) -> Result<BoundStatement> {
        if let Some(with) = &change.with {
            self.declare_ctes(with, true)?;
        }
        let (mut write, returning) = self.change(change)?;
        let mut output = returning.unwrap_or(BoundQuery { plan: Plan::unit(), columns: Vec::new() });
        let mut plans = write.plans_mut();
        plans.push(&mut output.plan);
        self.ctes_to_steps(plans);
        self.effects.steps.push(Step::Write(Box::new(write)));
        self.finish(output)
    }

    /// A change in a WITH, which may have a WITH of its own.
    pub(super) fn nested_change(&mut self, change: &Change) -> Result<(Write, Option<BoundQuery>)> {
        if matches!(change.action, ChangeAction::Merge { .. }) {
            bail!(FEATURE_NOT_SUPPORTED, "MERGE not supported in WITH query");
        }
        let first = self.ctes.len();
        let declared = change.with.iter().try_for_each(|with| self.declare_ctes(with, false));
        let bound = declared.and_then(|()| self.change(change));
        self.hide_ctes(first);
        bound
    }

    fn change(&mut self, change: &Change) -> Result<(Write, Option<BoundQuery>)> {
        let Change { with: _, table: _, alias: _, action, returning: _ } = change;
        let target = self.change_target(change)?;
        self.effects.locks.push(lock(
            &target.table,
            matches!(action, ChangeAction::Insert(_)),
            self.context,
        )?);
        self.allows_ctid |= matches!(action, ChangeAction::Update { .. } | ChangeAction::Delete { .. });
        let BoundAction { action, source, returning } =
            self.in_level(Clause::FROM, |binder| match action {
                ChangeAction::Insert(insert) => binder.insert(&target, insert),
                ChangeAction::Update { assignments, from, filter } => {
                    binder.update_or_delete(&target, Some(assignments), from, filter.as_ref())
                }
                ChangeAction::Delete { using, filter } => {
                    binder.update_or_delete(&target, None, using, filter.as_ref())
                }
                ChangeAction::Merge { source, on, clauses } => binder.merge(&target, source, on, clauses),
            })?;
        let (mut returned, mut output) =
            returning.map(|Returning { rows, output, .. }| (rows, output)).unzip();
        let mut immediate = None;
        if let Some(BoundQuery { plan, .. }) =
            output.as_mut().filter(|output| output.plan.contains(&Expr::declares_effect))
        {
            let results = MaterializedRows::new(&target.table.name, self.context);
            let scan = results.scan(plan.columns());
            let plan = std::mem::replace(plan, scan);
            immediate = returned.replace(results).map(|written| ImmediateReturning { written, plan });
        }
        Ok((Write { table: target.table, action, source, returned, immediate }, output))
    }

    /// `row` is the target's oid and then its columns, as the level's first range has them.
    /// `source` gives the variables of the level's other ranges.
    fn returning(
        &mut self,
        target: &Target<'_>,
        row: Vec<Var>,
        source: Option<&Plan>,
    ) -> Result<Option<Returning>> {
        if target.returning.is_empty() {
            return Ok(None);
        }
        let columns =
            self.in_clause(Clause::plain("RETURNING"), |binder| binder.select_list(target.returning))?;
        if columns.is_empty() {
            bail!(SYNTAX_ERROR, "RETURNING must have at least one column");
        }
        let mut used = VarSet::new();
        columns.iter().for_each(|column| column.expr.add_free_vars(&mut used));
        let markers = self.level.ranges.iter().filter_map(|range| range.marker.clone());
        let others = source.map(Plan::columns).unwrap_or_default().into_iter().chain(markers);
        let carried: Vec<_> = others.filter(|var| used.contains(&var.id) && !row.contains(var)).collect();
        let stored_columns = [row, carried.clone()].concat();
        let rows = MaterializedRows::new(&target.table.name, self.context);
        let output = self.plan_output(
            rows.scan(stored_columns),
            columns.into(),
            Default::default(),
            UnknownLiterals::AsText,
        )?;
        Ok(Some(Returning { rows, carried, output }))
    }

    /// Binds a row with its stars expanded. Each value, or `None` for DEFAULT, comes with what was written.
    fn row_values<'e>(&mut self, row: &'e [syntax::Expr]) -> Result<Vec<(Option<Expr>, &'e syntax::Expr)>> {
        let mut values = Vec::with_capacity(row.len());
        for expr in row {
            match self.expand_star(expr)? {
                Some(columns) => values.extend(columns.into_iter().map(|column| (Some(column.expr), expr))),
                None if expr.kind == syntax::ExprKind::Default => values.push((None, expr)),
                None => values.push((Some(self.expr(expr)?), expr)),
            }
        }
        Ok(values)
    }

    /// Binds a value for a column. It gives `None` for DEFAULT.
    fn column_value(&mut self, expr: &syntax::Expr, column: &catalog::Column) -> Result<Option<Expr>> {
        if expr.kind == syntax::ExprKind::Default {
            return Ok(None);
        }
        let bound = self.expr(expr)?;
        self.assign_column(bound, column, start_of(expr)).map(Some)
    }

    fn assign_column(&mut self, value: Expr, column: &catalog::Column, position: usize) -> Result<Expr> {
        let name = &column.name;
        self.assign(value, &column.ty, |wanted, found| {
            format!("column \"{name}\" is of type {wanted} but expression is of type {found}")
        })
        .map_err(|error| error.at(position))
    }
}

fn position_of(table: &Relation, name: &Name) -> Result<usize> {
    table.position_of(&name.text).ok_or_else(|| {
        err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name)
            .at(name.span.start)
    })
}

/// Whether only the server may give a column its value.
fn is_always_generated(column: &catalog::Column) -> bool {
    matches!(column.fill, ColumnDefault::Generated(_) | ColumnDefault::Identity { always: true, .. })
}
