//! Tests a table's existing rows against a new constraint.

use std::sync::Arc;

use arrow::array::RecordBatch;
use seine_binder::stored;
use seine_plan::evaluate::Evaluator;
use seine_tables::catalog::{Relation, Snapshot};
use seine_tables::subset::Predicate;
use seine_types::vector::Batch;
use seine_types::{Oid, Result, bail, err};

use super::detail::ColumnVisibility;
use super::table::first_false;
use super::unique::{UniqueKey, subset};
use crate::context::StatementContext;

/// A constraint to check against a table's existing rows.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ConstraintCheck<'a> {
    /// By the column's position.
    NotNull(usize),
    /// By the constraint's name.
    Check(&'a str),
    /// By the index's oid.
    Unique(Oid),
}

/// Tests existing rows against a rule that `context`'s snapshot already has.
pub(crate) fn validate(table: Oid, rule: ConstraintCheck<'_>, context: &Arc<StatementContext>) -> Result<()> {
    let table = context.snapshot.require(table)?;
    match rule {
        ConstraintCheck::NotNull(column) => {
            each_batch(table, &[], Predicate::IsNull { column }, context, &|_| {
                let name = &table.columns[column].name;
                bail!(
                    NOT_NULL_VIOLATION,
                    "column \"{name}\" of relation \"{}\" contains null values",
                    table.name
                )
            })
        }
        ConstraintCheck::Check(name) => {
            let rules = stored::row_rules(table, context)?;
            let Some((_, check)) = rules.checks.iter().find(|(other, _)| other == name) else {
                bail!(
                    UNDEFINED_OBJECT,
                    "constraint \"{name}\" of relation \"{}\" does not exist",
                    table.name
                );
            };
            let used = check.free_vars();
            let columns = rules.columns.iter().cloned().enumerate().filter(|(_, var)| used.contains(&var.id));
            let (positions, columns): (Vec<_>, Vec<_>) = columns.unzip();
            let check = Evaluator::new(check, &columns, &context.query_context)?;
            each_batch(table, &positions, Predicate::TRUE, context, &|batch| match first_false(
                &check.evaluate(&Batch::from(batch))?,
            ) {
                Some(_) => bail!(
                    CHECK_VIOLATION,
                    "check constraint \"{name}\" of relation \"{}\" is violated by some row",
                    table.name
                ),
                None => Ok(()),
            })
        }
        ConstraintCheck::Unique(index) => {
            let relation = context.snapshot.require(index)?;
            let Some(index) = relation.as_index() else {
                bail!(WRONG_OBJECT_TYPE, "\"{}\" is not an index", relation.name);
            };
            // Every row is claimed as if it were new to an empty table.
            let key = UniqueKey::new(
                relation,
                index,
                Snapshot::default(),
                &ColumnVisibility::new(table, &[]),
                context,
            )?;
            each_batch(table, &key.positions, Predicate::TRUE, context, &|batch| {
                let columns = &batch.columns()[..key.positions.len()];
                let Some(row) = key.claim_all(columns)? else { return Ok(()) };
                let detail = match key.show(columns, row)? {
                    Some(shown) => format!("Key {shown} is duplicated."),
                    None => "Duplicate keys exist.".to_owned(),
                };
                Err(err!(UNIQUE_VIOLATION, "could not create unique index \"{}\"", key.name).detail(detail))
            })
        }
    }
}

fn each_batch(
    table: &Relation,
    positions: &[usize],
    predicate: Predicate,
    context: &StatementContext,
    test: &dyn Fn(&RecordBatch) -> Result<()>,
) -> Result<()> {
    subset(table, positions, predicate, &context.snapshot, context)?
        .reader()
        .try_for_each(|batch| test(&batch?))
}
