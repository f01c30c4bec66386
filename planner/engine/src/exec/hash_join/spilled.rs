//! Joins the sides of a hash join from scratch files, a pair of buckets at a time.
//!
//! A held bucket that is too large is divided again. If that does not help, because its rows have one
//! key, it is taken a *chunk* at a time, and the whole streamed bucket passes each chunk. Whether a
//! streamed row has a match is then known only after the last chunk, so such rows are numbered and marked.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanBufferBuilder, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, SchemaRef, UInt64Type};
use datafusion_common::JoinType;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use seine_types::Result;
use seine_types::memory::{Budget, Page};

use super::{HashJoin, Table, load};
use crate::exec::buckets::{Buckets, MAX_DEPTH, read_pages, rows_of};
use crate::exec::operator::{Batches, holding, open};
use crate::exec::project::keep_rows;
use crate::exec::stage::{Stage, schema};

/// A division that leaves a bucket more than this many tenths of the rows is not tried again.
const MAX_USEFUL_TENTHS: usize = 9;

/// A bit for each streamed row of a bucket, set once it has matched.
type Marks = Arc<Mutex<BooleanBufferBuilder>>;

impl HashJoin {
    /// Whether some held rows are given by themselves, once every streamed row has passed.
    fn gives_held_alone(&self) -> bool {
        matches!(self.join_type, JoinType::Left | JoinType::Full | JoinType::LeftSemi | JoinType::LeftAnti)
    }

    fn gives_unmatched_streamed(&self) -> bool {
        matches!(self.join_type, JoinType::Right | JoinType::Full | JoinType::RightAnti)
    }

    /// The rows of one of the `count` streamed partitions that share these held buckets. None of them
    /// waits for another: if their rows must be joined together, they leave them for the last one.
    pub(super) async fn join_spilled(
        self: Arc<Self>,
        held: &[Vec<Page>],
        streamed: Batches,
        left: &Mutex<(Vec<Vec<Page>>, usize)>,
        count: usize,
    ) -> Result<Batches> {
        let mut streamed = Buckets::of(streamed, &self.streamed_keys, 0, &self.budget).await?;
        let mut budget = self.budget.clone();
        if self.gives_held_alone() {
            let (buckets, partitions) = &mut *left.lock();
            buckets.resize(streamed.len(), Vec::new());
            buckets.iter_mut().zip(&mut streamed).for_each(|(all, own)| all.append(own));
            *partitions += 1;
            if *partitions < count {
                return Ok(stream::empty().boxed());
            }
            streamed = std::mem::take(buckets);
        } else if count > 1 {
            budget = budget.among(count);
        }
        Ok(self.join_buckets(held.to_vec(), streamed, 1, budget))
    }

    /// `depth` is how often the rows have been divided.
    fn join_buckets(
        self: Arc<Self>,
        held: Vec<Vec<Page>>,
        streamed: Vec<Vec<Page>>,
        depth: u64,
        budget: Budget,
    ) -> Batches {
        let most_rows = held.iter().map(|pages| rows_of(pages)).sum::<usize>() * MAX_USEFUL_TENTHS / 10;
        let pairs = stream::iter(held.into_iter().zip(streamed)).then(move |(held, streamed)| {
            let may_divide = depth < MAX_DEPTH && rows_of(&held) <= most_rows;
            self.clone().join_pair(held, streamed, may_divide.then_some(depth), budget.clone())
        });
        pairs.try_flatten().boxed()
    }

    async fn join_pair(
        self: Arc<Self>,
        held: Vec<Page>,
        streamed: Vec<Page>,
        depth: Option<u64>,
        budget: Budget,
    ) -> Result<Batches> {
        if held.is_empty() && !self.gives_unmatched_streamed()
            || streamed.is_empty() && !self.gives_held_alone()
        {
            return Ok(stream::empty().boxed());
        }
        let read = |pages| read_pages(pages, budget.account());
        let mut rest = read(held.clone()).peekable();
        let (table, is_whole) = load(&mut rest, &budget).await?;
        if is_whole {
            return self.pass(
                self.join_type,
                table,
                self.streamed.clone(),
                read(streamed),
                self.projection.clone(),
            );
        }
        if let Some(depth) = depth {
            drop((table, rest));
            let held = Buckets::of(read(held), &self.held_keys, depth, &budget).await?;
            let streamed = Buckets::of(read(streamed), &self.streamed_keys, depth, &budget).await?;
            return Ok(self.join_buckets(held, streamed, depth + 1, budget));
        }
        let mut marks = BooleanBufferBuilder::new(0);
        marks.append_n(rows_of(&streamed), false);
        let chunked = Arc::new(Chunked { join: self, streamed, marks: Arc::new(Mutex::new(marks)), budget });
        let later = stream::try_unfold((rest, chunked.clone()), |(mut rest, chunked)| async move {
            let (table, _) = load(&mut rest, &chunked.budget).await?;
            if table.batches.is_empty() {
                return Ok(None);
            }
            Ok(Some((chunked.pass_chunk(table)?, (rest, chunked))))
        });
        let first = stream::iter([chunked.pass_chunk(table)]);
        Ok(first.chain(later).chain(stream::once(async move { chunked.unmatched() })).try_flatten().boxed())
    }

    /// Streams rows past a table.
    fn pass(
        &self,
        join_type: JoinType,
        Table { batches, memory }: Table,
        schema: SchemaRef,
        streamed: Batches,
        projection: Vec<usize>,
    ) -> Result<Batches> {
        let task = self.task_for(&batches);
        let join = self.in_memory(join_type, batches, Stage::of_stream(schema, streamed), projection)?;
        Ok(holding(open(&join, 0, &task)?, memory))
    }
}

/// A pair of buckets whose held rows come in chunks.
struct Chunked {
    join: Arc<HashJoin>,
    streamed: Vec<Page>,
    marks: Marks,
    budget: Budget,
}

impl Chunked {
    /// The streamed rows, or those that have not matched yet, each with its number in a last column.
    fn numbered(&self, only_unmatched: bool) -> (SchemaRef, Batches) {
        let layouts = self.join.streamed.fields().iter().map(|field| field.data_type().clone());
        let numbered = schema(layouts.chain([DataType::UInt64]));
        let (output, marks, mut before) = (numbered.clone(), self.marks.clone(), 0);
        let batches = read_pages(self.streamed.clone(), self.budget.account()).map(move |rows| {
            let (rows, marks) = (rows?, marks.lock());
            let kept = BooleanBuffer::collect_bool(rows.num_rows(), |row| {
                !only_unmatched || !marks.get_bit(before + row)
            });
            let numbers =
                UInt64Array::from_iter_values((before..before + rows.num_rows()).map(|row| row as u64));
            before += rows.num_rows();
            keep_rows(&output, rows.columns().iter().chain([&(Arc::new(numbers) as _)]), kept)
        });
        (numbered, batches.boxed())
    }

    fn pass_chunk(&self, table: Table) -> Result<Batches> {
        let join = &self.join;
        let (held_columns, streamed_columns) = (join.held.fields().len(), join.streamed.fields().len());
        let (join_type, number) = match join.join_type {
            JoinType::Right => (JoinType::Inner, held_columns + streamed_columns),
            JoinType::Full => (JoinType::Left, held_columns + streamed_columns),
            JoinType::RightSemi | JoinType::RightAnti => (JoinType::RightSemi, streamed_columns),
            other => {
                let streamed = read_pages(self.streamed.clone(), self.budget.account());
                return join.pass(other, table, join.streamed.clone(), streamed, join.projection.clone());
            }
        };
        let (schema, streamed) = self.numbered(join_type == JoinType::RightSemi);
        let joined =
            join.pass(join_type, table, schema, streamed, [&join.projection[..], &[number]].concat())?;
        let (marks, gives_matched) = (self.marks.clone(), join.join_type != JoinType::RightAnti);
        let marked = joined.map_ok(move |mut rows: RecordBatch| {
            let (numbers, mut marks) = (rows.remove_column(rows.num_columns() - 1), marks.lock());
            let numbers = numbers.as_primitive::<UInt64Type>().iter().flatten();
            numbers.for_each(|number| marks.set_bit(number as usize, true));
            if gives_matched { rows } else { rows.slice(0, 0) }
        });
        Ok(marked.boxed())
    }

    /// The join's own type gives these rows their shape, when they pass an empty table.
    fn unmatched(&self) -> Result<Batches> {
        if !self.join.gives_unmatched_streamed() {
            return Ok(stream::empty().boxed());
        }
        let (schema, streamed) = self.numbered(true);
        let empty = Table { batches: Vec::new(), memory: self.budget.reserve() };
        self.join.pass(self.join.join_type, empty, schema, streamed, self.join.projection.clone())
    }
}
