//! A k-way merge of sorted segments, which returns a subset's rows in key order.
//!
//! A segment is opened only once the rows given so far have reached its least key, so segments that
//! follow one another are read one at a time, and their blocks pass through untouched. Where several
//! are open, each holds a batch. No row can come before the earliest of those batches' last rows, so
//! all rows up to that *frontier* are taken out and merged together:
//!
//! ```text
//! segment 1   [ 1 4 6 | 9 ]
//! segment 2   [ 2 3 7 |   ]     the frontier is 7, and gives 1 2 3 4 5 6 7
//! segment 3   [ 5     | 8 8 ]
//! ```
//!
//! Threads share the work by ranges of the first key.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use seine_types::memory::{BATCH_BYTES, width};
use seine_types::{Result, Value, err};

use super::condition::Condition;
use super::matches::{BlockBatches, flat_batch};
use super::plan::{FilterStep, SegmentPlanner};
use super::runtime::FilterHistory;
use super::{Predicate, ScanCounters, ScanSource, SegmentPlan, Subset, SubsetColumn};
use crate::segment::arrangement::{KeyColumn, sort_rows};
use crate::segment::key::Key;
use crate::segment::{MAX_BLOCK_ROWS, ZoneMap};

/// Small batches are coalesced up to this many rows. The first ones are returned sooner, for a LIMIT.
const FULL_ROWS: usize = 4096;

/// Each segment's passing rows must ascend by `columns`, which are all wanted.
#[derive(Clone, Debug)]
pub struct SubsetOrder {
    /// Positions in [`ScanSource::columns`].
    pub columns: Vec<usize>,
    /// The exact reverse of the stored order, so NULLs come first.
    pub descending: bool,
}

/// A position in one column's sort order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SortPosition {
    Start,
    Key(Key),
    Null,
}

/// The first and the last place that some rows may have.
fn extent(zone_map: &ZoneMap) -> (SortPosition, SortPosition) {
    match &zone_map.range {
        _ if zone_map.nulls == zone_map.rows => (SortPosition::Null, SortPosition::Null),
        None => (SortPosition::Start, SortPosition::Null),
        Some((least, _)) if zone_map.nulls > 0 => (SortPosition::Key(least.clone()), SortPosition::Null),
        Some((least, greatest)) => (SortPosition::Key(least.clone()), SortPosition::Key(greatest.clone())),
    }
}

/// The estimated cost of reading some segments in order, from their zone maps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overlap {
    /// The most rows that are held at once.
    pub held_rows: u64,
    /// About how many rows must be merged in among others.
    pub merged_rows: u64,
}

impl Overlap {
    /// `column` is the position of the first key.
    pub fn of(sources: &[ScanSource], column: usize) -> Result<Self> {
        let mut spans = Vec::new();
        for source in sources {
            for live in &source.segments {
                spans.push((extent(&live.segment.zone_map(&source.columns[column])?), live.segment.rows));
            }
        }
        spans.sort_unstable();
        let mut overlap = Self::default();
        let mut open = Vec::<(SortPosition, u32)>::new();
        for ((first, last), rows) in spans {
            open.retain(|(end, _)| *end >= first);
            let crossed = open.iter().filter(|(end, _)| *end > first).map(|(_, rows)| *rows).max();
            overlap.merged_rows += u64::from(rows.min(crossed.unwrap_or(0)));
            open.push((last, rows));
            let held = open.iter().map(|(_, rows)| u64::from(MAX_BLOCK_ROWS.min(*rows))).sum();
            overlap.held_rows = overlap.held_rows.max(held);
        }
        Ok(overlap)
    }
}

impl Subset {
    /// Ascending keys of a column that cut the candidate blocks into at most `ranges` even shares.
    pub fn split_keys(&self, column: usize, ranges: usize) -> Result<Vec<Value>> {
        let mut starts = Vec::new();
        for task in (0..self.tasks.len()).filter(|_| ranges > 1) {
            let (source, live) = self.live_segment(task);
            let (Some(plan), Some(metadata)) =
                (self.plan(task)?, live.segment.metadata(source.columns[column].id))
            else {
                continue;
            };
            let directory = self.segments.directory(&live.segment, metadata)?;
            let zone_map = plan.candidates.blocks.iter().map(|&block| &directory[block as usize].zone_map);
            starts.extend(
                zone_map.filter_map(|zone_map| Some((zone_map.range.clone()?.0, u64::from(zone_map.rows)))),
            );
        }
        starts.sort_unstable();
        let total: u64 = starts.iter().map(|(_, rows)| rows).sum();
        let mut keys = Vec::new();
        let mut passed = 0;
        for (key, rows) in &starts {
            let is_due = passed * ranges as u64 >= total * (keys.len() as u64 + 1);
            if is_due && key > keys.last().copied().unwrap_or(&starts[0].0) {
                keys.push(key);
            }
            passed += rows;
        }
        keys.iter().map(|key| key.to_value(&self.request.sources[0].columns[column].ty)).collect()
    }

    /// The rows of one of the ranges that `splits` cut the first key into. Ranges are numbered in the
    /// order asked for, and between them give each row once. Not for use beside [`Subset::reader`].
    pub fn ordered(
        self: &Arc<Self>,
        order: &SubsetOrder,
        splits: &[Value],
        range: usize,
    ) -> Result<OrderedReader> {
        let column = order.columns[0];
        let range = if order.descending { splits.len() - range } else { range };
        let low = range.checked_sub(1).map_or(Bound::Unbounded, |at| Bound::Included(splits[at].clone()));
        let within = match splits.get(range) {
            _ if splits.is_empty() => Predicate::TRUE,
            Some(end) => Predicate::Range { column, low, high: Bound::Excluded(end.clone()) },
            None => Predicate::Or(vec![
                Predicate::Range { column, low, high: Bound::Unbounded },
                Predicate::IsNull { column },
            ]),
        };
        let mut reader = OrderedReader {
            subset: self.clone(),
            keys: Vec::new(),
            descending: order.descending,
            within: Condition::And(Vec::new()),
            waiting: Vec::new(),
            open: Vec::new(),
            enough_rows: 1,
            has_wide_rows: false,
            ready: VecDeque::new(),
            history: FilterHistory::default(),
            counters: ScanCounters::default(),
        };
        let Some(first) = self.request.sources.first() else { return Ok(reader) };
        reader.within = Condition::new(&within, &first.columns)?;
        for &column in &order.columns {
            let position =
                self.request.wanted.iter().position(|&wanted| wanted == SubsetColumn::Column(column));
            let position = position.ok_or_else(|| err!(INTERNAL_ERROR, "a sort key is not read"))?;
            reader.keys.push((position, first.columns[column].ty.clone()));
        }
        for task in 0..self.tasks.len() {
            let (source, live) = self.live_segment(task);
            let (least, greatest) = extent(&live.segment.zone_map(&source.columns[column])?);
            reader.waiting.push((if order.descending { greatest } else { least }, task));
        }
        reader.waiting.sort_unstable_by(|a, b| directed(b.cmp(a), order.descending));
        Ok(reader)
    }
}

fn directed(ascending: Ordering, descending: bool) -> Ordering {
    if descending { ascending.reverse() } else { ascending }
}

#[derive(Debug)]
pub struct OrderedReader {
    subset: Arc<Subset>,
    keys: Vec<KeyColumn>,
    descending: bool,
    /// This reader's range of the first key.
    within: Condition,
    /// The segments yet to be opened, each with where it starts; the next is last.
    waiting: Vec<(SortPosition, usize)>,
    open: Vec<SegmentCursor>,
    enough_rows: usize,
    /// Once it has met wide rows, it measures the batches that it joins.
    has_wide_rows: bool,
    /// Merged rows that were too many bytes for one batch.
    ready: VecDeque<RecordBatch>,
    history: FilterHistory,
    counters: ScanCounters,
}

/// An open segment.
#[derive(Debug)]
struct SegmentCursor {
    task: usize,
    plan: Arc<SegmentPlan>,
    within: FilterStep,
    /// The blocks still to be read, with the next one last.
    blocks: Vec<u32>,
    /// The remaining batches of the current block.
    batches: Option<BlockBatches>,
    /// The rest of the current batch, and the keys of its last row.
    rows: RecordBatch,
    last: Vec<SortPosition>,
}

impl OrderedReader {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(batch) = self.ready.pop_front() {
            return Ok(Some(batch));
        }
        let mut pieces = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while rows < self.enough_rows
            && bytes < BATCH_BYTES / 2
            && let Some(piece) = self.up_to_frontier()?
        {
            rows += piece.num_rows();
            if self.has_wide_rows {
                bytes += width::batch_bytes(&piece);
            }
            pieces.push(piece);
        }
        self.enough_rows = FULL_ROWS.min(2 * self.enough_rows);
        let joined = match &pieces[..] {
            [] => return Ok(None),
            [only] => only.clone(),
            _ => concat_batches(&self.subset.request.schema, &pieces)?,
        };
        if bytes <= BATCH_BYTES {
            return Ok(Some(joined));
        }
        self.ready = width::slices_by_bytes(joined).into();
        Ok(self.ready.pop_front())
    }

    fn up_to_frontier(&mut self) -> Result<Option<RecordBatch>> {
        let open_blocks = self.open.len();
        for mut cursor in std::mem::take(&mut self.open) {
            if cursor.rows.num_rows() > 0 || self.advance(&mut cursor, open_blocks)? {
                self.open.push(cursor);
            }
        }
        let descending = self.descending;
        let frontier = loop {
            let lasts = self.open.iter().map(|cursor| &cursor.last);
            let frontier = lasts.min_by(|a, b| directed(a.cmp(b), descending)).cloned();
            let is_reached = |(start, _): &mut (SortPosition, usize)| {
                frontier.as_ref().is_none_or(|last| directed((*start).cmp(&last[0]), descending).is_le())
            };
            match (self.waiting.pop_if(is_reached), frontier) {
                (Some((_, task)), _) => self.open_segment(task)?,
                (None, Some(frontier)) => break frontier,
                (None, None) => return Ok(None),
            }
        };
        let mut pieces = Vec::new();
        for SegmentCursor { rows, last, .. } in &mut self.open {
            let mut low = if *last == frontier { rows.num_rows() } else { 0 };
            let mut high = rows.num_rows();
            while low < high {
                let middle = low.midpoint(high);
                match directed(sort_positions(rows, middle, &self.keys)?.cmp(&frontier), descending) {
                    Ordering::Greater => high = middle,
                    _ => low = middle + 1,
                }
            }
            pieces.extend((low > 0).then(|| rows.slice(0, low)));
            *rows = rows.slice(low, rows.num_rows() - low);
        }
        if pieces.len() == 1 {
            return Ok(pieces.pop());
        }
        sort_rows(concat_batches(&self.subset.request.schema, &pieces)?, &self.keys, descending).map(Some)
    }

    fn open_segment(&mut self, task: usize) -> Result<()> {
        let subset = &self.subset;
        let Some(plan) = subset.plan(task)? else { return Ok(()) };
        let (source, live) = subset.live_segment(task);
        let segments = &*subset.segments;
        let segment = &*live.segment;
        let planner = SegmentPlanner { segments, segment, columns: &source.columns, use_indexes: true };
        let (within, candidates) = planner.plan(&self.within)?;
        let mut blocks = candidates.blocks;
        blocks.retain(|block| plan.candidates.blocks.binary_search(block).is_ok());
        if !self.descending {
            blocks.reverse();
        }
        let rows = RecordBatch::new_empty(subset.request.schema.clone());
        let mut cursor = SegmentCursor { task, plan, within, blocks, batches: None, rows, last: Vec::new() };
        if self.advance(&mut cursor, self.open.len() + 1)? {
            self.open.push(cursor);
        }
        Ok(())
    }

    /// Moves on to a segment's next batch. False if there is none.
    fn advance(&mut self, cursor: &mut SegmentCursor, open_blocks: usize) -> Result<bool> {
        let subset = &self.subset;
        let request = &subset.request;
        loop {
            request.cancel.check()?;
            if let Some(batches) = &mut cursor.batches {
                let mut block = subset.block(cursor.task, batches.block_number, &mut self.counters);
                if let Some(rows) =
                    batches.next(request, &mut block, self.descending, MAX_BLOCK_ROWS as usize)?
                {
                    let mut rows = flat_batch(request, &rows)?;
                    let count = rows.num_rows();
                    if self.descending {
                        let backward = UInt32Array::from_iter_values((0..count as u32).rev());
                        rows = take_record_batch(&rows, &backward)?;
                    }
                    cursor.last = sort_positions(&rows, count - 1, &self.keys)?;
                    cursor.rows = rows;
                    return Ok(true);
                }
            }
            let Some(number) = cursor.blocks.pop() else { return Ok(false) };
            let mut block = subset.block(cursor.task, number, &mut self.counters);
            let deleted = subset.live_segment(cursor.task).1.deleted.as_deref();
            let tests = subset.filters.tests(&block.source.columns)?;
            let (selection, count) =
                block.matches(&[&cursor.within, &cursor.plan.step], deleted, &tests, &mut self.history)?;
            if count > 0 {
                let batches = BlockBatches::new(request, &mut block, selection.into_list(), open_blocks)?;
                self.has_wide_rows |= batches.has_wide_rows();
                cursor.batches = Some(batches);
            }
        }
    }
}

fn sort_positions(rows: &RecordBatch, row: usize, keys: &[KeyColumn]) -> Result<Vec<SortPosition>> {
    let place = |(position, ty): &KeyColumn| {
        let key = Key::new(ty, &ty.key(&Value::at(rows.column(*position), row)?)?)?;
        Ok(key.map_or(SortPosition::Null, SortPosition::Key))
    };
    keys.iter().map(place).collect()
}

impl Iterator for OrderedReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.next_batch();
        self.subset.count(std::mem::take(&mut self.counters));
        batch.transpose()
    }
}
