//! The table scan. Storage tests the conditions that it can, from bounds and indexes. Only the rest of the filter
//! is computed here, and only the columns that the rest or the consumer needs are read.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::Int64Type;
use foldhash::fast::FixedState;
use seine_plan::physical::{JoinFilter, ScanOrder, ScanThreshold, TableScan};
use seine_plan::{Expr, Sample, ScanColumn, Var, VarSet};
use seine_tables::spatial::RegionFilter;
use seine_tables::subset::{
    JoinKeyFilter, Members, Predicate, RuntimeFilters, ScanCounters, ScanRequest, SharedThreshold, Subset,
    SubsetColumn, SubsetOrder, TopNFilter,
};
use seine_types::memory::Reservation;
use seine_types::vector::{Batch, schema};
use seine_types::{Result, Type, Value, bail};

use crate::runtime::{Batches, OperatorContext, Pipeline, flatten_results, holding};
use crate::streaming;

/// Up to this many of a join's keys are listed, which prunes members and partitions. More are listed only for an
/// index, and only up to the second limit.
const MAX_LISTED_KEYS: usize = 64;
const MAX_INDEXED_KEYS: usize = 100_000;

/// What the operators above a scan have found out by the time that it starts.
#[derive(Default)]
pub(crate) struct RuntimeInputs {
    /// The task's share of the table is not what is wanted, but all of it.
    pub(crate) reads_whole_table: bool,
    /// From spatial regions and a spatial join's probes.
    pub(crate) predicates: Vec<Predicate>,
    pub(crate) join_keys: Vec<(JoinFilter, ArrayRef)>,
    pub(crate) threshold: Option<SharedThreshold>,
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
    let mut memory = context.budget(1).reserve();
    let mut runtime_filters =
        RuntimeFilters { top_n: top_n_filter(plan, inputs.threshold), join_keys: Vec::new() };
    for (filter, keys) in &inputs.join_keys {
        if is_listed(filter, keys.len(), &members) {
            predicates.push(Predicate::In { column: filter.column, keys: Value::all(keys)? });
        } else if keys.len() as u64 <= query.snapshot.rows(plan.scan.table())? {
            runtime_filters.join_keys.extend(join_key_filter(filter, keys, &mut memory)?);
        }
    }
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
    let subset = Subset::with_filters(&query.segments, request, runtime_filters)?;
    subset.count_skipped(&skipped);
    if let Some(profile) = &context.profile {
        profile.follow_scan(&subset);
    }

    let threads = match context.max_threads {
        1 => 1,
        most => {
            let rows = subset.work((most * query.settings.morsel_rows) as u64)? as usize;
            query.memory.expect_rows(rows)?;
            context.threads_for(rows)
        }
    };
    let mut pipeline = match &plan.order {
        Some(order) => ordered_ranges(context, &subset, order, threads, &inputs.range_bounds, read_columns)?,
        None => Pipeline::parallel(read_columns, threads, || {
            let reader = match plan.limit {
                Some(rows) if filter.is_empty() && plan.scan.sample.is_none() => {
                    subset.reader().eager().limited(rows)
                }
                Some(_) => subset.reader().eager(),
                None if plan.threshold.is_some() => subset.reader().eager(),
                None => subset.reader(),
            };
            Box::new(reader.vectors(context.batch_rows()))
        }),
    };
    if memory.bytes() > 0 {
        let memory = Arc::new(memory);
        let columns = pipeline.columns.clone();
        pipeline = pipeline.each_stream(columns, |stream| holding(stream, memory.clone()));
    }
    if let Some(sample) = &plan.scan.sample {
        pipeline = bernoulli_sample(context, pipeline, sample)?;
    }
    if filter.is_empty() {
        Ok(pipeline)
    } else {
        streaming::filter(context, context.deal(pipeline, 1)?, &Expr::all(filter), columns)
    }
}

fn is_listed(filter: &JoinFilter, keys: usize, members: &Members) -> bool {
    keys <= filter.max_values.min(if members.is_indexed(filter.column) {
        MAX_INDEXED_KEYS
    } else {
        MAX_LISTED_KEYS
    })
}

/// `None` if the keys have no such filter, or its memory is refused.
fn join_key_filter(
    filter: &JoinFilter,
    keys: &ArrayRef,
    memory: &mut Reservation,
) -> Result<Option<Arc<JoinKeyFilter>>> {
    match memory.try_grow_at_once(JoinKeyFilter::max_bytes(keys.len())) {
        true => Ok(JoinKeyFilter::new(filter.column, keys)?.map(Arc::new)),
        false => Ok(None),
    }
}

fn top_n_filter(plan: &TableScan, threshold: Option<SharedThreshold>) -> Option<TopNFilter> {
    let &ScanThreshold { sort: _, column, descending, nulls_first, keeps_ties } = plan.threshold.as_ref()?;
    Some(TopNFilter {
        column,
        options: SortOptions { descending, nulls_first },
        keeps_ties,
        threshold: threshold?,
    })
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
