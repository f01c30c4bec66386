//! What an operator's figures suggest, and the statement or setting that would help.

use seine_plan::physical::{Operator, PhysicalPlan};
use seine_plan::{Expr, SortKey, VarId};
use seine_tables::catalog::Relation;
use seine_types::quote_identifier;

use super::report::{Actual, OperatorReport, RelationColumns};
use crate::context::StatementContext;

/// An operator that handles fewer rows is too quick to be worth a change.
const MIN_ROWS: u64 = 10_000;
/// A filter is selective if it keeps at most one row in this many.
const SELECTIVE_ONE_IN: u64 = 20;
/// A scan that bounds cut to half its blocks, and to fewer than this, gains little from an index.
const FEW_BLOCKS: u64 = 16;
/// Rows take more room while they are worked on than in a scratch file, and a query gets only a
/// share of the limit.
const MEMORY_PER_SPILLED_BYTE: u64 = 8;

pub(crate) struct Advice {
    pub(crate) reason: String,
    pub(crate) remedy: String,
}

/// Goes by today's catalog, so advice that has been followed is no longer given.
pub(crate) fn advise(operator: &OperatorReport, context: &StatementContext) -> Vec<Advice> {
    let Some(actual) = &operator.actual else { return Vec::new() };
    [index(operator, actual, context), order(operator, context), spill(operator, actual, context)]
        .into_iter()
        .flatten()
        .collect()
}

fn index(operator: &OperatorReport, actual: &Actual, context: &StatementContext) -> Option<Advice> {
    let scan = operator.scan.as_ref()?;
    let tested = operator.tested.as_ref()?;
    let selected = scan.counters.blocks_selected;
    let total = scan.counters.blocks_total;
    if tested.positions.is_empty() || !actual.flow.ended || (selected * 2 <= total && selected < FEW_BLOCKS) {
        return None;
    }
    let table = current(tested, context)?;
    let in_blocks = context.snapshot.rows(table.oid).ok()? * selected / total.max(1);
    let examined = in_blocks.min(scan.index_rows.unwrap_or(u64::MAX));
    let matched = scan.counters.rows_matched;
    if examined < MIN_ROWS || matched * SELECTIVE_ONE_IN > examined {
        return None;
    }
    let sources = context.snapshot.sources(table.oid).ok()?;
    let lacks_index = |&at: &usize| sources.iter().any(|source| !source.columns[at].indexed);
    let columns = names(table, tested.positions.iter().copied().filter(lacks_index))?;
    Some(Advice {
        reason: format!(
            "{} tested {examined} rows to keep {matched}, with no index on {columns}.",
            operator.title
        ),
        remedy: format!("CREATE INDEX ON {} ({columns});", qualified(table, context)),
    })
}

fn order(operator: &OperatorReport, context: &StatementContext) -> Option<Advice> {
    let wanted = operator.wanted_order.as_ref()?;
    let rows = operator.inputs.first()?.actual?.flow.rows;
    let table = current(wanted, context).filter(|_| rows >= MIN_ROWS)?;
    let columns = names(table, wanted.positions.iter().copied())?;
    let name = qualified(table, context);
    let ids = |table: &Relation| wanted.positions.iter().map(|&at| table.columns[at].id).collect::<Vec<_>>();
    let mut remedy = String::new();
    for member in context.snapshot.tables_of(table.oid).ok()? {
        let ids = ids(member);
        let name = qualified(member, context);
        let contents = context.snapshot.contents(member.oid);
        if !member.options.sort_by.starts_with(&ids) {
            remedy += &format!("ALTER TABLE {name} SET (sort_by = '{}'); ", columns.replace('\'', "''"));
        } else if contents.parts().all(|part| part.segment.is_sorted_by(&ids)) {
            continue;
        }
        remedy += &format!("VACUUM {name}; ");
    }
    (!remedy.is_empty()).then(|| Advice {
        reason: format!("{rows} rows of {name} were sorted, which storing them by {columns} would spare."),
        remedy: remedy.trim_end().into(),
    })
}

fn spill(operator: &OperatorReport, actual: &Actual, context: &StatementContext) -> Option<Advice> {
    let spilled = Some(actual.spilled_bytes).filter(|&bytes| bytes > 0)?;
    let limit = context.engine.options.memory_limit_bytes;
    let enough = (limit + spilled * MEMORY_PER_SPILLED_BYTE).div_ceil(1 << 20).next_power_of_two();
    Some(Advice {
        reason: format!(
            "{} spilled {} MB to disk, because all queries together may use only {} MB of memory.",
            operator.title,
            spilled.div_ceil(1 << 20),
            limit >> 20
        ),
        remedy: format!("memory_limit = \"{enough}MB\" in the server's settings"),
    })
}

/// The relation, if it still has these columns in these places.
fn current<'a>(
    RelationColumns { relation, positions }: &RelationColumns,
    context: &'a StatementContext,
) -> Option<&'a Relation> {
    let now = context.snapshot.relation(relation.oid)?;
    let same = |&at: &usize| now.columns.get(at).is_some_and(|column| column.id == relation.columns[at].id);
    positions.iter().all(same).then_some(&**now)
}

fn names(table: &Relation, positions: impl Iterator<Item = usize>) -> Option<String> {
    let names: Vec<_> = positions.map(|at| quote_identifier(&table.columns[at].name)).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// With its schema, unless the bare name finds it.
fn qualified(table: &Relation, context: &StatementContext) -> String {
    let name = &table.name;
    let is_visible =
        context.find_in(&context.search_path(), &table.name).is_some_and(|found| found.oid() == table.oid);
    match context.snapshot.schema(table.schema).filter(|_| !is_visible) {
        Some(schema) => format!("{}.{}", quote_identifier(&schema.name), quote_identifier(name)),
        None => quote_identifier(name).into_owned(),
    }
}

/// The columns of a sort that is by one table's own columns, all in one direction.
pub(super) fn wanted_order(
    mut input: &PhysicalPlan,
    groups: &[Expr],
    keys: &[SortKey],
    context: &StatementContext,
) -> Option<RelationColumns> {
    let descending = keys.first().is_some_and(|key| key.descending);
    if keys.iter().any(|key| key.descending != descending || key.nulls_first != descending) {
        return None;
    }
    let columns = groups.iter().chain(keys.iter().map(|key| &key.expr)).map(|key| key.unlabelled().as_var());
    let mut vars = columns.collect::<Option<Vec<VarId>>>()?;
    loop {
        match &input.operator {
            Operator::Filter { .. } => {}
            Operator::Project { exprs } => {
                for id in &mut vars {
                    *id = exprs[input.columns.iter().position(|column| column.id == *id)?].as_var()?;
                }
            }
            Operator::TableScan(plan) => {
                let positions =
                    vars.iter().map(|&id| plan.scan.stored_position(id)).collect::<Option<_>>()?;
                return Some(RelationColumns {
                    relation: context.snapshot.relation(plan.scan.table())?.clone(),
                    positions,
                });
            }
            _ => return None,
        }
        input = &input.inputs[0];
    }
}
