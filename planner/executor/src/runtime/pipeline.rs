//! A started pipeline, and the ways to add an operator to it or to run it to its end.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;
use parking_lot::Mutex;
use seine_plan::{Var, VarId};
use seine_types::memory::{Spool, Tally, view_bytes};
use seine_types::vector::{Batch, schema};
use seine_types::{Result, err};

use super::OperatorContext;
use super::gather::{Delivery, Gather, Task};

/// Small batches are coalesced until they have this many bytes, even if not yet the rows that were asked for.
const MAX_COALESCED_BYTES: usize = 1 << 20;

/// One thread's stream of rows. An operator gives an empty batch for input that made no rows, so that the thread
/// can look for a cancel and for other work. Nothing is asked of a stream after an error.
pub type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

pub(crate) struct Pipeline {
    /// Names the batches' first columns. Any after them are an operator's own keys or arguments.
    pub(crate) columns: Vec<Var>,
    /// One for each thread; at least one.
    pub(crate) streams: Vec<Batches>,
}

impl Pipeline {
    pub(crate) fn serial(
        columns: Vec<Var>,
        stream: impl Iterator<Item = Result<Batch>> + Send + 'static,
    ) -> Self {
        Self { columns, streams: vec![Box::new(stream)] }
    }

    pub(crate) fn parallel(columns: Vec<Var>, threads: usize, stream: impl FnMut() -> Batches) -> Self {
        Self { columns, streams: std::iter::repeat_with(stream).take(threads.max(1)).collect() }
    }

    /// Reads rows that are kept, with as many threads as they are worth. A single thread gives them in order.
    pub(crate) fn of_spool(columns: Vec<Var>, rows: &Arc<Spool>, threads: usize, batch_rows: usize) -> Self {
        let pieces = SharedQueue::new(0..rows.pieces());
        Self::parallel(columns, threads, || {
            let rows = rows.clone();
            flatten_results(
                pieces
                    .clone()
                    .map(move |number| Ok(Batch::from(rows.piece(number)?.0).slices(batch_rows).map(Ok))),
            )
        })
    }

    /// Each thread reads its stream of each input in turn, so small inputs keep their order.
    pub(crate) fn append(columns: Vec<Var>, inputs: Vec<Self>) -> Self {
        let threads = inputs.iter().map(Self::threads).max().unwrap_or(1);
        let mut inputs: Vec<_> = inputs.into_iter().map(|input| input.streams.into_iter()).collect();
        Self::parallel(columns, threads, || {
            let own: Vec<_> = inputs.iter_mut().filter_map(Iterator::next).collect();
            flatten_results(own.into_iter().map(Ok))
        })
    }

    pub(crate) fn threads(&self) -> usize {
        self.streams.len()
    }

    pub(crate) fn position(&self, id: VarId) -> Result<usize> {
        let found = self.columns.iter().position(|column| column.id == id);
        found.ok_or_else(|| err!(INTERNAL_ERROR, "the plan lacks column {}", id.0))
    }

    pub(crate) fn positions(&self, columns: &[Var]) -> Result<Vec<usize>> {
        columns.iter().map(|column| self.position(column.id)).collect()
    }

    pub(crate) fn layouts(&self) -> Vec<DataType> {
        self.columns.iter().map(|column| column.ty.layout()).collect()
    }

    /// Adds an operator that has state of its own in each thread.
    pub(crate) fn each_stream(self, columns: Vec<Var>, operator: impl FnMut(Batches) -> Batches) -> Self {
        Self { columns, streams: self.streams.into_iter().map(operator).collect() }
    }

    /// Turns each batch that has rows into another.
    pub(crate) fn map(
        self,
        columns: Vec<Var>,
        convert: impl Fn(Batch) -> Result<Batch> + Send + Sync + 'static,
    ) -> Self {
        let convert = Arc::new(convert);
        self.each_stream(columns, |input| {
            let convert = convert.clone();
            Box::new(input.map(move |batch| {
                batch.and_then(|batch| if batch.is_empty() { Ok(batch) } else { convert(batch) })
            }))
        })
    }

    /// Turns each batch that has rows into any number of others, made as they are asked for.
    pub(crate) fn flat_map<I: Iterator<Item = Result<Batch>> + Send + 'static>(
        self,
        columns: Vec<Var>,
        convert: impl Fn(Batch) -> Result<I> + Send + Sync + 'static,
    ) -> Self {
        let convert = Arc::new(convert);
        self.each_stream(columns, |input| {
            let convert = convert.clone();
            flatten_results(input.map(move |batch| {
                let batch = batch?;
                Ok((!batch.is_empty()).then(|| convert(batch)).transpose()?.into_iter().flatten())
            }))
        })
    }

    /// Keeps the columns at these positions, under new names.
    pub(crate) fn project(self, positions: Vec<usize>, columns: Vec<Var>) -> Self {
        self.map(columns, move |batch| Ok(batch.project(&positions)))
    }

    /// Runs the threads, and gives all their rows in no order.
    pub(crate) fn gather(self, context: &OperatorContext) -> Batches {
        self.gather_by(Delivery::Unordered, context)
    }

    /// Runs the threads, and gives the rows of one after those of the one before.
    pub(crate) fn gather_in_order(self, context: &OperatorContext) -> Batches {
        self.gather_by(Delivery::InOrder, context)
    }

    fn gather_by(mut self, delivery: Delivery, context: &OperatorContext) -> Batches {
        if self.threads() == 1 {
            return self.streams.remove(0);
        }
        // The copying that a dictionary has put off is done while there are still several threads for it.
        let flattened = |batch: Result<Batch>| {
            let batch = batch?;
            (!batch.is_empty()).then(|| batch.flattened()).transpose()
        };
        let tasks = self.streams.into_iter().map(|stream| Box::new(stream.map(flattened)) as Task<Batch>);
        Box::new(Gather::new(tasks.collect(), delivery, &context.pool, &context.query.cancel))
    }

    /// Runs the pipeline to its end. Each thread makes a sink with `start`, and adds to it each batch that has rows.
    pub(crate) fn drain<S: Send + 'static>(
        mut self,
        context: &OperatorContext,
        mut start: impl FnMut() -> Result<S>,
        add: fn(&mut S, Batch) -> Result<()>,
    ) -> Result<Vec<S>> {
        let add = move |sink: &mut S, batch: Batch| if batch.is_empty() { Ok(()) } else { add(sink, batch) };
        if self.threads() == 1 {
            let mut sink = start()?;
            self.streams.remove(0).try_for_each(|batch| add(&mut sink, batch?))?;
            return Ok(vec![sink]);
        }
        let mut tasks: Vec<Task<S>> = Vec::new();
        for mut stream in self.streams {
            let mut sink = Some(start()?);
            tasks.push(Box::new(std::iter::from_fn(move || {
                let unfinished = sink.as_mut()?;
                Some(match stream.next() {
                    Some(batch) => batch.and_then(|batch| add(unfinished, batch)).map(|()| None),
                    None => Ok(sink.take()),
                })
            })));
        }
        Gather::new(tasks, Delivery::Results, &context.pool, &context.query.cancel).collect()
    }

    /// Keeps all the rows, in scratch files if need be.
    pub(crate) fn spool(self, context: &OperatorContext) -> Result<Arc<Spool>> {
        let mut spool = Spool::new(&context.budget(1));
        for batch in coalesce_batches(self.gather(context), context.batch_rows().div_ceil(2)) {
            spool.push(batch?.to_arrow()?)?;
        }
        Ok(Arc::new(spool))
    }

    /// All the rows as one batch, which must fit in memory. Whoever keeps it must count it from then on.
    pub(crate) fn collect(self, context: &OperatorContext) -> Result<RecordBatch> {
        let layouts = self.layouts();
        let mut memory = context.budget(1).reserve();
        let mut tally = Tally::default();
        let mut batches = Vec::new();
        for batch in self.gather(context) {
            let batch = batch?;
            if !batch.is_empty() {
                let (batch, bytes) = tally.add(&batch.to_arrow()?)?;
                memory.grow(bytes + view_bytes(&batch))?;
                batches.push(batch);
            }
        }
        Ok(if batches.len() == 1 { batches.remove(0) } else { concat_batches(&schema(layouts), &batches)? })
    }
}

impl OperatorContext {
    /// Computes `work` of each item, on up to `threads` threads, and gives the results in order.
    pub(crate) fn parallel_map<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        threads: usize,
        work: impl Fn(I) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let threads = threads.min(items.len());
        if threads <= 1 {
            return items
                .into_iter()
                .map(|item| self.query.cancel.check().and_then(|()| work(item)))
                .collect();
        }
        let items = SharedQueue::new(items.into_iter().enumerate());
        let work = Arc::new(work);
        let task = |_| {
            let work = work.clone();
            Box::new(items.clone().map(move |(number, item)| Ok(Some((number, work(item)?)))))
                as Task<(usize, T)>
        };
        let results =
            Gather::new((0..threads).map(task).collect(), Delivery::Results, &self.pool, &self.query.cancel);
        let mut results = results.collect::<Result<Vec<_>>>()?;
        results.sort_unstable_by_key(|(number, _)| *number);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

/// An iterator that threads share. Each item goes to whichever clone asks first.
pub(crate) struct SharedQueue<T>(Arc<Mutex<dyn Iterator<Item = T> + Send>>);

impl<T> SharedQueue<T> {
    pub(crate) fn new(items: impl Iterator<Item = T> + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(items.fuse())))
    }
}

impl<T> Clone for SharedQueue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Iterator for SharedQueue<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.lock().next()
    }
}

/// The batches of each stream in turn, with an empty one for a stream that has none.
pub(crate) fn flatten_results<I: Iterator<Item = Result<Batch>> + Send + 'static>(
    mut streams: impl Iterator<Item = Result<I>> + Send + 'static,
) -> Batches {
    let mut current: Option<I> = None;
    Box::new(std::iter::from_fn(move || {
        if let Some(batch) = current.as_mut().and_then(Iterator::next) {
            return Some(batch);
        }
        // Its memory must be free before the next stream asks for any.
        current = None;
        let mut stream = match streams.next()? {
            Ok(stream) => stream,
            Err(error) => return Some(Err(error)),
        };
        let first = stream.next();
        current = first.is_some().then_some(stream);
        Some(first.unwrap_or_else(|| Ok(Batch::empty())))
    }))
}

/// A stream that is started when its first batch is asked for.
pub(crate) fn lazily(start: impl FnOnce() -> Result<Batches> + Send + 'static) -> Batches {
    flatten_results(std::iter::once_with(start))
}

/// Keeps something, such as a reservation, until a stream has ended.
pub(crate) fn holding(
    mut batches: impl Iterator<Item = Result<Batch>> + Send + 'static,
    held: impl Send + 'static,
) -> Batches {
    let mut held = Some(held);
    Box::new(std::iter::from_fn(move || {
        let batch = batches.next();
        if batch.is_none() {
            held.take();
        }
        batch
    }))
}

/// Joins small batches into ones of at least `min_rows`, unless the rows are wide. Gives no empty batch.
pub(crate) fn coalesce_batches(input: Batches, min_rows: usize) -> Batches {
    let mut input = input.fuse();
    let mut next = move || {
        let mut parts = Vec::new();
        let mut tally = Tally::default();
        let mut rows = 0;
        let mut bytes = 0;
        while rows < min_rows
            && bytes < MAX_COALESCED_BYTES
            && let Some(batch) = input.next().transpose()?
        {
            if parts.is_empty() && batch.rows >= min_rows {
                return Ok(Some(batch));
            }
            if !batch.is_empty() {
                let (part, added_bytes) = tally.add(&batch.to_arrow()?)?;
                rows += batch.rows;
                bytes += added_bytes;
                parts.push(part);
            }
        }
        let Some(first) = parts.first() else { return Ok(None) };
        Ok(Some(concat_batches(first.schema_ref(), &parts)?.into()))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}
