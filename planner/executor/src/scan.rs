//! The table scan. Storage tests the conditions that it can, from bounds and indexes. Only the rest of the filter
//! is computed here, and only the columns that the rest or the consumer needs are read.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use foldhash::fast::FixedState;
use seine_plan::physical::{ScanOrder, TableScan};
use seine_plan::{Expr, Sample, ScanColumn, Var, VarSet};
use seine_tables::spatial::RegionFilter;
use seine_tables::subset::{Predicate, ScanCounters, ScanRequest, Subset, SubsetColumn, SubsetOrder};
use seine_types::vector::{Batch, schema};
use seine_types::{Result, Type, Value, bail};

use crate::runtime::{Batches, OperatorContext, Pipeline, flatten_results};
use crate::streaming;

/// What the operators above a scan have found out by the time that it starts.
#[derive(Default)]
pub(crate) struct RuntimeInputs {
    /// The task's share of the table is not what is wanted, but all of it.
    pub(crate) reads_whole_table: bool,
    /// From joins' build sides, spatial regions and a spatial join's probes.
    pub(crate) predicates: Vec<Predicate>,
    /// The keys at which an ordered scan's ranges are cut. The first scan to need them picks them.
    pub(crate) range_bounds: Arc<OnceLock<Vec<Value>>>,
}

pub(crate) fn table_scan(
    context: &OperatorContext,
    plan: &TableScan,
    columns: &[Var],
    inputs: RuntimeInputs,
) -> Result<Pipeline> {
    let query = &context.query;
    let relation = if inputs.reads_whole_table { plan.scan.table() } else { plan.scan.relation };
    query.transaction.note_read(relation);
    let members = query.snapshot.members(relation)?;

    let mut predicates = Vec::new();
    let mut filter = Vec::new();
    for condition in &plan.conditions {
        // A value that fails is left to the filter, which raises the error only if a row gets that far.
        match condition.test.to_predicate(&|expr| context.constant(expr).ok()) {
            Some(predicate) => predicates.push(predicate),
            None if condition.is_exact => filter.push(condition.term.clone()),
            None => {}
        }
    }
    filter.extend(plan.filter.iter().cloned());
    let prunes = query.settings.use_indexes && query.settings.rewrites;
    if let Some(first) = members.all().first().filter(|_| prunes) {
        predicates.extend(RegionFilter::of_ranges(&predicates, &first.columns)?.map(Predicate::Near));
    }
    predicates.extend(inputs.predicates);
    let predicate = Predicate::And(predicates);
    let (sources, skipped) = match prunes {
        true => members.select(&predicate, plan.members.as_deref())?,
        false => (members.all().to_vec(), ScanCounters::default()),
    };

    let mut used: VarSet = columns.iter().map(|column| column.id).collect();
    filter.iter().for_each(|term| term.add_free_vars(&mut used));
    let read = plan.scan.columns.iter().filter(|(var, _)| used.contains(&var.id));
    let (read_columns, mut wanted): (Vec<_>, Vec<_>) =
        read.map(|(var, column)| (var.clone(), stored(*column))).unzip();
    let mut layouts: Vec<_> = read_columns.iter().map(|column| column.ty.layout()).collect();
    if plan.scan.sample.is_some() {
        wanted.push(SubsetColumn::RowId);
        layouts.push(Type::Int8.layout());
    }
    let request = ScanRequest {
        sources,
        wanted,
        schema: schema(layouts),
        predicate,
        use_indexes: query.settings.use_indexes,
        cancel: query.cancel.clone(),
    };
    let subset = Subset::new(&query.segments, request)?;
    subset.count_skipped(&skipped);
    if let Some(profile) = &context.profile {
        profile.follow_scan(&subset);
    }

    let threads = match context.max_threads {
        1 => 1,
        most => context.threads_for(subset.work((most * query.settings.morsel_rows) as u64)? as usize),
    };
    let mut pipeline = match &plan.order {
        Some(order) => ordered_ranges(context, &subset, order, threads, &inputs.range_bounds, read_columns)?,
        None => Pipeline::parallel(read_columns, threads, || in_batches(context, subset.reader())),
    };
    if let Some(sample) = &plan.scan.sample {
        pipeline = bernoulli_sample(context, pipeline, sample)?;
    }
    if filter.is_empty() {
        Ok(pipeline)
    } else {
        streaming::filter(context, pipeline, &Expr::all(filter), columns)
    }
}

pub(crate) fn stored(column: ScanColumn) -> SubsetColumn {
    match column {
        ScanColumn::Stored(position) => SubsetColumn::Column(position),
        ScanColumn::RowId => SubsetColumn::RowId,
        ScanColumn::TableOid => SubsetColumn::Table,
    }
}

fn in_batches(
    context: &OperatorContext,
    blocks: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> Batches {
    let batch_rows = context.batch_rows();
    flatten_results(blocks.map(move |block| Ok(Batch::from(block?).slices(batch_rows).map(Ok))))
}

fn ordered_ranges(
    context: &OperatorContext,
    subset: &Arc<Subset>,
    order: &ScanOrder,
    threads: usize,
    range_bounds: &OnceLock<Vec<Value>>,
    columns: Vec<Var>,
) -> Result<Pipeline> {
    let order = SubsetOrder { columns: order.columns.clone(), descending: order.descending };
    let bounds = match range_bounds.get() {
        Some(bounds) => bounds,
        None => {
            subset.split_keys(order.columns[0], threads).map(|bounds| range_bounds.get_or_init(|| bounds))?
        }
    };
    let ranges =
        (0..=bounds.len()).map(|range| Ok(in_batches(context, subset.ordered(&order, bounds, range)?)));
    Ok(Pipeline { columns, streams: ranges.collect::<Result<_>>()? })
}

/// Keeps a row by a hash of its id, the last column, so that a seed always picks the same rows.
fn bernoulli_sample(
    context: &OperatorContext,
    input: Pipeline,
    Sample { percent, seed }: &Sample,
) -> Result<Pipeline> {
    let Some(percent) = context.constant(percent)?.as_float() else {
        bail!(INVALID_TABLESAMPLE_ARGUMENT, "TABLESAMPLE parameter cannot be null");
    };
    if !(0.0..=100.0).contains(&percent) {
        bail!(INVALID_TABLESAMPLE_ARGUMENT, "sample percentage must be between 0 and 100");
    }
    let hasher =
        FixedState::with_seed(match seed.as_ref().map(|seed| context.constant(seed)).transpose()? {
            None => rand::random(),
            Some(Value::Float(seed)) => seed.to_bits(),
            Some(_) => bail!(INVALID_TABLESAMPLE_REPEAT, "TABLESAMPLE REPEATABLE parameter cannot be null"),
        });
    let threshold = (percent / 100.0 * 2f64.powi(32)) as u64;
    let columns = input.columns.clone();
    let width = columns.len();
    Ok(input.map(columns, move |mut batch| {
        let ids = batch.columns.remove(width).flat()?;
        let ids = ids.as_primitive::<Int64Type>().values();
        batch.filter(&BooleanBuffer::collect_bool(ids.len(), |row| {
            hasher.hash_one(ids[row]) >> 32 < threshold
        }))
    }))
}
