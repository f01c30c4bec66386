//! Window functions.
//!
//! Rows are sorted by the partition keys and then the order. They are then taken a chunk at a time,
//! where a chunk is as many whole partitions as a batch completes. Every function works on a whole
//! chunk at once, so a million tiny partitions cost no more than one of a million rows. A partition
//! must therefore fit in memory, unless the functions only rank its rows.

mod aggregate;
mod frame;
mod functions;
mod ranks;

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{SortOptions, concat, concat_batches, partition};
use seine_functions::aggregates::{Instance, WindowFunction, WindowKind};
use seine_plan::evaluate::Evaluator;
use seine_plan::physical::WindowAggregation;
use seine_plan::{QueryContext, SortKey, Var, WindowCall};
use seine_types::Result;
use seine_types::memory::{Budget, Reservation, Tally, view_bytes};
use seine_types::vector::Batch;

use crate::aggregate::{guarded, instance};
use crate::keys::{Partitioner, merge_partitions};
use crate::runtime::{Batches, OperatorContext, Pipeline, SharedQueue, flatten_results};
use crate::sort::{SortColumn, sort_all, sort_stream};
use frame::Framing;
use ranks::Ranks;

/// What a row of a chunk takes for its peers, and for each call's states and result, roughly.
const WORK_BYTES_PER_ROW: usize = 16;
const WORK_BYTES_PER_CALL: usize = 48;

pub(crate) fn window(
    context: &OperatorContext,
    plan: &WindowAggregation,
    input: Pipeline,
    columns: &[Var],
) -> Result<Pipeline> {
    let WindowAggregation { partition, order, calls, is_input_sorted } = plan;
    let exprs: Vec<_> = partition.iter().chain(order.iter().map(|key| &key.expr)).collect();
    let (input, shape) = context.add_keys(input, &exprs)?;
    let results = calls.iter().zip(&columns[input.columns.len()..]);
    let calls = results.map(|(call, result)| Call::new(context, order.first(), call, result, &input.columns));
    let windowing = Arc::new(Windowing {
        calls: calls.collect::<Result<_>>()?,
        keys: shape.positions.clone(),
        partition_keys: partition.len(),
        kept_columns: input.columns.len(),
        context: context.query.clone(),
    });

    let ascending = SortOptions { descending: false, nulls_first: false };
    let directions = partition.iter().map(|_| ascending).chain(order.iter().map(SortKey::options));
    let sort_order =
        shape.positions.iter().zip(directions).map(|(&position, options)| SortColumn { position, options });
    let sort_order: Arc<[_]> = sort_order.collect();
    let threads = input.threads();
    let budget = context.budget(threads);
    if *is_input_sorted {
        return Ok(input.each_stream(columns.to_vec(), |sorted| windowing.compute_stream(sorted, &budget)));
    }
    if partition.is_empty() || threads == 1 {
        let sorted = if sort_order.is_empty() {
            input.gather(context)
        } else {
            sort_all(context, input, sort_order, None)?
        };
        return Ok(Pipeline::serial(columns.to_vec(), windowing.compute_stream(sorted, &budget.among(1))));
    }

    // Each radix partition has whole window partitions, so any thread can sort and compute it by itself.
    let new_partitioner = || Ok(Partitioner::new(&shape.positions[..partition.len()], 0, &budget));
    let partitioners = input.drain(context, new_partitioner, Partitioner::add)?;
    let partitions = merge_partitions(context.parallel_map(partitioners, threads, Partitioner::finish)?);
    let partitions = SharedQueue::new(partitions.into_iter());
    Ok(Pipeline::parallel(columns.to_vec(), threads, || {
        let context = context.clone();
        let windowing = windowing.clone();
        let sort_order = sort_order.clone();
        let budget = budget.clone();
        flatten_results(partitions.clone().map(move |rows| {
            Ok(windowing.compute_stream(sort_stream(&context, rows.read(1), &sort_order, &budget)?, &budget))
        }))
    }))
}

struct Windowing {
    calls: Vec<Call>,
    /// The columns of the partition keys, and then of the order keys.
    keys: Vec<usize>,
    partition_keys: usize,
    kept_columns: usize,
    context: Arc<QueryContext>,
}

impl Windowing {
    fn key_columns(&self, rows: &RecordBatch, count: usize) -> Vec<ArrayRef> {
        self.keys[..count].iter().map(|&key| rows.column(key).clone()).collect()
    }

    fn compute_stream(self: &Arc<Self>, sorted: Batches, budget: &Budget) -> Batches {
        let sorted =
            sorted.filter(|batch| !batch.as_ref().is_ok_and(Batch::is_empty)).map(|batch| batch?.to_arrow());
        if let Some(mut ranks) = Ranks::new(self) {
            return Box::new(sorted.map(move |rows| ranks.add_to(&rows?)));
        }
        let batch_rows = self.context.settings.batch_rows;
        let mut chunks = Chunks {
            input: Box::new(sorted.fuse()),
            pending: Vec::new(),
            memory: budget.reserve(),
            windowing: self.clone(),
        };
        flatten_results(std::iter::from_fn(move || {
            let rows = chunks.next().transpose()?;
            Some(
                rows.and_then(|rows| chunks.windowing.compute(&rows))
                    .map(|results| results.slices(batch_rows).map(Ok)),
            )
        }))
    }

    fn compute(&self, rows: &RecordBatch) -> Result<Batch> {
        let keys = self.key_columns(rows, self.keys.len());
        let partitions = runs(&keys[..self.partition_keys], rows.num_rows())?;
        let chunk =
            Chunk { rows: &rows.into(), keys, partitions, peers: OnceCell::new(), context: &self.context };
        let mut columns = rows.columns()[..self.kept_columns].to_vec();
        for call in &self.calls {
            self.context.cancel.check()?;
            columns.push(call.compute(&chunk)?);
        }
        Ok(Batch::of_arrays(columns, rows.num_rows()))
    }
}

/// The runs of rows with equal keys.
fn runs(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys)?.ranges() })
}

/// Cuts sorted batches where a partition ends.
struct Chunks {
    input: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
    pending: Vec<RecordBatch>,
    /// For the last chunk, until the next is asked for.
    memory: Reservation,
    windowing: Arc<Windowing>,
}

impl Chunks {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (mut unfinished, mut tally) = (None, Tally::default());
        let row_bytes = WORK_BYTES_PER_ROW + self.windowing.calls.len() * WORK_BYTES_PER_CALL;
        self.memory.free();
        while unfinished.is_none()
            && let Some(rows) = self.input.next().transpose()?
        {
            let keys = self.windowing.key_columns(&rows, self.windowing.partition_keys);
            let Some(last) = runs(&keys, rows.num_rows())?.pop().filter(|last| !last.is_empty()) else {
                continue;
            };
            let (rows, bytes) = tally.add(&rows)?;
            if last.start == 0 && self.begins_partition(&keys)? {
                unfinished = Some(rows);
                break;
            }
            // A batch that ends a partition is soon passed on, like any other.
            if last.start == 0 {
                self.memory.grow(bytes + view_bytes(&rows) + rows.num_rows() * row_bytes)?;
            }
            if last.start > 0 {
                self.pending.push(rows.slice(0, last.start));
                unfinished = Some(rows.slice(last.start, last.len()));
            } else {
                self.pending.push(rows);
            }
        }
        let whole = std::mem::replace(&mut self.pending, Vec::from_iter(unfinished));
        Ok(whole.first().map(|first| concat_batches(first.schema_ref(), &whole)).transpose()?)
    }

    /// Whether the first row with these partition keys differs in them from the last pending row.
    fn begins_partition(&self, keys: &[ArrayRef]) -> Result<bool> {
        let Some(pending) = self.pending.last() else { return Ok(false) };
        let before = self.windowing.key_columns(pending, keys.len());
        let pair = |(before, next): (&ArrayRef, &ArrayRef)| {
            concat(&[&before.slice(before.len() - 1, 1), &next.slice(0, 1)])
        };
        let pairs = before.iter().zip(keys).map(pair).collect::<Result<Vec<_>, _>>()?;
        Ok(runs(&pairs, 2)?.len() > 1)
    }
}

/// Whole partitions, in order.
struct Chunk<'a> {
    rows: &'a Batch,
    keys: Vec<ArrayRef>,
    partitions: Vec<Range<usize>>,
    peers: OnceCell<Vec<Range<usize>>>,
    context: &'a QueryContext,
}

impl Chunk<'_> {
    fn len(&self) -> usize {
        self.rows.rows
    }

    /// Each partition, with its runs of rows that the order does not tell apart.
    fn with_peers(&self) -> Result<impl Iterator<Item = (&Range<usize>, &[Range<usize>])>> {
        let mut rest = match self.peers.get() {
            Some(peers) => peers.as_slice(),
            None => runs(&self.keys, self.len()).map(|peers| self.peers.get_or_init(|| peers))?,
        };
        Ok(self.partitions.iter().map(move |partition| {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|peers| peers.start < partition.end).count());
            (partition, own)
        }))
    }
}

enum Function {
    Aggregate(Arc<Instance>),
    Only(WindowKind),
}

struct Call {
    function: Function,
    arguments: Vec<Evaluator>,
    filter: Option<Evaluator>,
    framing: Framing,
}

impl Call {
    fn new(
        context: &OperatorContext,
        order: Option<&SortKey>,
        call: &WindowCall,
        result: &Var,
        columns: &[Var],
    ) -> Result<Self> {
        let WindowCall { function, arguments, filter, frame } = call;
        let types = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let compile = |argument| context.compile(&guarded(argument, filter.as_ref()), columns);
        Ok(Self {
            function: match function {
                WindowFunction::Aggregate(function) => {
                    Function::Aggregate(Arc::new(instance(context, function.clone(), types, &result.ty)))
                }
                WindowFunction::Only(function) => Function::Only(function.kind),
            },
            arguments: arguments.iter().map(compile).collect::<Result<_>>()?,
            filter: filter.as_ref().map(|filter| context.compile(filter, columns)).transpose()?,
            framing: Framing::new(context, frame, order, columns)?,
        })
    }

    fn compute(&self, chunk: &Chunk<'_>) -> Result<ArrayRef> {
        let arguments = self
            .arguments
            .iter()
            .map(|argument| argument.evaluate(chunk.rows))
            .collect::<Result<Vec<_>>>()?;
        match &self.function {
            Function::Only(kind) => functions::compute(*kind, chunk, &arguments, &self.framing),
            Function::Aggregate(instance) => {
                let filter = self.filter.as_ref().map(|filter| filter.evaluate(chunk.rows)).transpose()?;
                aggregate::compute(
                    instance,
                    chunk,
                    &arguments,
                    filter.as_ref().map(AsArray::as_boolean),
                    &self.framing,
                )
            }
        }
    }
}
