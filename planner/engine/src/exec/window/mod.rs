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
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use seine_functions::aggregates::{Instance, WindowFunction, WindowKind};
use seine_plan::{Var, Window, WindowCall};
use seine_types::Result;
use seine_types::memory::{Reservation, Tally, view_bytes};

use self::frame::Framing;
use self::ranks::Ranks;
use super::aggregate::{guarded, instance};
use super::stage::{slices, with_rows};
use super::{Batches, Evaluator, Lowering, SortColumn, Stage, batch};
use crate::context::StatementContext;

/// What a row of a chunk takes for its peers, and for each call's states and result, roughly.
const WORK_BYTES_PER_ROW: usize = 16;
const WORK_BYTES_PER_CALL: usize = 48;

pub(super) fn lower(lowering: &Lowering, node: &Window) -> Result<Stage> {
    let Window { input, partition, order, calls } = node;
    lowering.explain(|step| {
        step.title("WindowAgg");
        if !partition.is_empty() {
            step.note("Partition Key", step.show_all(partition));
        }
        if !order.is_empty() {
            step.note("Sort Key", step.show_order(order));
        }
    });
    let exprs: Vec<_> = partition.iter().chain(order.iter().map(|key| &key.expr)).collect();
    let presorted = lowering.presorted(input, partition, order, None)?;
    let is_sorted = presorted.is_some();
    let (input, keys) = lowering.add_keys(presorted.map_or_else(|| lowering.lower(input), Ok)?, &exprs)?;
    let directions = partition
        .iter()
        .map(|_| (false, false))
        .chain(order.iter().map(|key| (key.descending, key.nulls_first)));
    let sort = keys.iter().zip(directions).map(|(&position, (descending, nulls_first))| SortColumn {
        position,
        descending,
        nulls_first,
    });
    let sort: Vec<_> = sort.collect();
    let input = if is_sorted {
        input
    } else if partition.is_empty() || input.partitions() == 1 || lowering.context().settings.skewed_keys {
        input.sort_all(lowering, &sort, None)
    } else {
        input.hash(&keys[..partition.len()], lowering.threads())?.sort_each(lowering, &sort, None)
    };

    let columns: Vec<_> = input.columns.iter().chain(calls.iter().map(|(var, _)| var)).cloned().collect();
    let calls = calls.iter().map(|(var, call)| Call::new(lowering, node, call, var, &input.columns));
    let windowing = Arc::new(Windowing {
        calls: calls.collect::<Result<_>>()?,
        keys,
        partition_keys: partition.len(),
        kept_columns: input.columns.len(),
        output: Stage::schema_of(&columns),
        context: lowering.context().clone(),
    });
    let (output, partitions) = (windowing.output.clone(), input.partitions());
    let budget = lowering.budget(partitions);
    Ok(Stage::custom("Window", vec![input], columns, output, partitions, move |partition, inputs| {
        if let Some(mut ranks) = Ranks::new(&windowing) {
            return Ok(with_rows(inputs.open(0, partition)?).map(move |rows| ranks.add_to(&rows?)).boxed());
        }
        let chunks = Chunks {
            input: inputs.open(0, partition)?.fuse(),
            pending: Vec::new(),
            memory: budget.reserve(),
            windowing: windowing.clone(),
        };
        let results = stream::try_unfold(chunks, |mut chunks| async move {
            let Some(rows) = chunks.next().await? else { return Result::<_>::Ok(None) };
            Ok(Some((stream::iter(slices(chunks.windowing.compute(&rows)?).map(Ok)), chunks)))
        });
        Ok(results.try_flatten().boxed())
    }))
}

struct Windowing {
    calls: Vec<Call>,
    /// The columns of the partition keys, and then of the order keys.
    keys: Vec<usize>,
    partition_keys: usize,
    kept_columns: usize,
    output: SchemaRef,
    context: Arc<StatementContext>,
}

impl Windowing {
    fn key_columns(&self, rows: &RecordBatch, count: usize) -> Vec<ArrayRef> {
        self.keys[..count].iter().map(|&key| rows.column(key).clone()).collect()
    }

    fn compute(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let keys = self.key_columns(rows, self.keys.len());
        let partitions = runs(&keys[..self.partition_keys], rows.num_rows())?;
        let chunk = Chunk { rows, keys, partitions, peers: OnceCell::new(), context: &self.context };
        let mut columns = rows.columns()[..self.kept_columns].to_vec();
        for call in &self.calls {
            self.context.cancel.check()?;
            columns.push(call.compute(&chunk)?);
        }
        batch(&self.output, columns, rows.num_rows())
    }
}

/// The runs of rows with equal keys.
fn runs(keys: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { std::iter::once(0..rows).collect() } else { partition(keys)?.ranges() })
}

/// Cuts sorted batches where a partition ends.
struct Chunks {
    input: stream::Fuse<Batches>,
    pending: Vec<RecordBatch>,
    /// For the last chunk, until the next is asked for.
    memory: Reservation,
    windowing: Arc<Windowing>,
}

impl Chunks {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (mut unfinished, mut tally) = (None, Tally::default());
        let row_bytes = WORK_BYTES_PER_ROW + self.windowing.calls.len() * WORK_BYTES_PER_CALL;
        self.memory.free();
        while unfinished.is_none()
            && let Some(rows) = self.input.try_next().await?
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
    rows: &'a RecordBatch,
    keys: Vec<ArrayRef>,
    partitions: Vec<Range<usize>>,
    peers: OnceCell<Vec<Range<usize>>>,
    context: &'a StatementContext,
}

impl Chunk<'_> {
    fn len(&self) -> usize {
        self.rows.num_rows()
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
        lowering: &Lowering,
        node: &Window,
        call: &WindowCall,
        result: &Var,
        columns: &[Var],
    ) -> Result<Self> {
        let WindowCall { function, arguments, filter, frame } = call;
        let types = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let compile = |argument| lowering.compile(&guarded(argument, filter.as_ref()), columns);
        Ok(Self {
            function: match function {
                WindowFunction::Aggregate(function) => {
                    Function::Aggregate(Arc::new(instance(lowering, function, types, &result.ty)))
                }
                WindowFunction::Only(function) => Function::Only(function.kind),
            },
            arguments: arguments.iter().map(compile).collect::<Result<_>>()?,
            filter: filter.as_ref().map(|filter| lowering.compile(filter, columns)).transpose()?,
            framing: Framing::new(lowering, frame, node.order.first(), columns)?,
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
