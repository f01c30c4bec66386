//! Subsets: the rows of some tables that pass a predicate.
//!
//! A subset is a table scan with predicate pushdown and late materialisation. Each step is cheaper than the
//! work that it saves the next:
//!
//! 1. A segment's partition and zone maps, in the catalog, rule it out unopened (`partitions`, `plan`).
//! 2. Indexes and block zone maps rule out its blocks (`plan`).
//! 3. In each block left, the indexes' rows are intersected, fewest first, and the other tests
//!    look only at those (`block`).
//! 4. The wanted columns are fetched for the rows that remain, in batches that are bounded by
//!    bytes as well as rows (`matches`, `coalesce`).
//!
//! All this happens as the query runs, so it serves keys that are known only then. Joins and top-Ns above
//! the scan add filters of their own (`runtime`).

mod block;
mod coalesce;
mod condition;
mod fetch;
mod matches;
mod members;
mod ordered;
mod partitions;
mod plan;
mod predicate;
mod progress;
mod reader;
mod region;
mod runtime;
mod sample;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use foldhash::HashMap;
use parking_lot::Mutex;
use seine_types::{Cancel, Result};

pub use crate::filter::join_keys::JoinKeyFilter;
pub use crate::segment::{LiveSegment, ScanSource};
pub use members::Members;
pub use ordered::{OrderedReader, Overlap, SubsetOrder};
pub use predicate::Predicate;
pub use reader::SubsetReader;
pub use runtime::{RuntimeFilters, SharedThreshold, TopNFilter};

use crate::filter::key_set::ZoneMatch;
use crate::filter::scan::ValueTest;
use crate::id::{ColumnId, SegmentId};
use crate::segment::{Segment, Segments};
use block::BlockScan;
use condition::Condition;
use plan::{Candidates, FilterStep, SegmentPlanner};

/// Reading a page or two of a chunk takes about as long as touching this many cached rows.
const ROWS_PER_MISS: u64 = 2_000;

/// A column of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubsetColumn {
    /// A position in [`ScanSource::columns`].
    Column(usize),
    /// An Int64 [`RowId`](crate::id::RowId).
    RowId,
    /// [`ScanSource::table`], as an Int64.
    Table,
}

#[derive(Clone, Debug)]
pub struct ScanRequest {
    pub sources: Vec<ScanSource>,
    /// With none, batches have only a row count.
    pub wanted: Vec<SubsetColumn>,
    /// The schema to give the batches: a nullable field of the right layout for each of `wanted`.
    pub schema: SchemaRef,
    /// Applied exactly.
    pub predicate: Predicate,
    /// If false, neither indexes nor zone maps are used, and every block is tested.
    pub use_indexes: bool,
    pub cancel: Cancel,
}

/// A scan's statistics so far, for EXPLAIN ANALYZE.
#[derive(Clone, Debug, Default)]
pub struct ScanCounters {
    pub segments_total: u64,
    /// The segments that zone maps and indexes did not rule out.
    pub segments_selected: u64,
    /// The segments in partitions that the predicate rules out.
    pub segments_pruned: u64,
    pub blocks_total: u64,
    pub blocks_selected: u64,
    pub rows_matched: u64,
    /// The positions of the columns whose indexes were used, the most selective first.
    pub indexes: Vec<usize>,
    /// Reads of one column of one block that the block cache served, and that it did not.
    pub cache_hits: u64,
    pub cache_misses: u64,
}

/// One run of a [`ScanRequest`], shared by its workers.
#[derive(Debug)]
pub struct Subset {
    segments: Arc<Segments>,
    request: ScanRequest,
    condition: Condition,
    filters: RuntimeFilters,
    /// One for each segment, in stored order or, under a top-N, best first.
    tasks: Vec<SegmentTask>,
    next_task: AtomicUsize,
    task_by_id: OnceLock<HashMap<SegmentId, usize>>,
    counters: Mutex<ScanCounters>,
    /// For each column whose index was used, its hits and the rows that they are out of.
    index_hits: Mutex<BTreeMap<usize, (u64, u64)>>,
    /// The hashes that passing rows may have, by the positions of a `partition_by`'s columns.
    hashes: Mutex<BTreeMap<Vec<usize>, u64>>,
}

#[derive(Debug)]
struct SegmentTask {
    source: usize,
    segment: usize,
    /// Locked while the segment is planned, so that another worker waits for the plan.
    progress: Mutex<TaskState>,
}

#[derive(Debug)]
enum TaskState {
    Unplanned,
    Planned(Arc<SegmentPlan>),
    /// Every block has been handed out.
    Done,
}

#[derive(Debug)]
struct SegmentPlan {
    step: FilterStep,
    candidates: Candidates,
    next_block: AtomicUsize,
}

impl Subset {
    /// Reads no file.
    pub fn new(segments: &Arc<Segments>, request: ScanRequest) -> Result<Arc<Self>> {
        Self::with_filters(segments, request, RuntimeFilters::default())
    }

    pub fn with_filters(
        segments: &Arc<Segments>,
        request: ScanRequest,
        filters: RuntimeFilters,
    ) -> Result<Arc<Self>> {
        let condition = match request.sources.first() {
            Some(source) => Condition::new(&request.predicate, &source.columns)?,
            None => Condition::And(Vec::new()),
        };
        let mut tasks = Vec::new();
        let mut counters = ScanCounters::default();
        for (source, ScanSource { segments, .. }) in request.sources.iter().enumerate() {
            for (segment, live) in segments.iter().enumerate() {
                tasks.push(SegmentTask { source, segment, progress: Mutex::new(TaskState::Unplanned) });
                counters.segments_total += 1;
                counters.blocks_total += u64::from(live.segment.blocks);
            }
        }
        if let Some(top_n) = &filters.top_n {
            let zone_map = |task: &SegmentTask| {
                let source = &request.sources[task.source];
                let metadata =
                    source.segments[task.segment].segment.metadata(source.columns[top_n.column].id);
                metadata.map(|metadata| &metadata.zone_map)
            };
            tasks.sort_by(|a, b| top_n.best_first(zone_map(a), zone_map(b)));
        }
        Ok(Arc::new(Self {
            filters,
            segments: segments.clone(),
            request,
            condition,
            tasks,
            next_task: AtomicUsize::new(0),
            task_by_id: OnceLock::new(),
            counters: Mutex::new(counters),
            index_hits: Mutex::default(),
            hashes: Mutex::default(),
        }))
    }

    /// An estimate of the work in rows, from bounds, index counts and what the cache lacks. It stops
    /// counting once it is past `enough`, and readers reuse the lookups that it makes.
    pub fn work(&self, enough: u64) -> Result<u64> {
        let mut rows = 0;
        for task in 0..self.tasks.len() {
            self.request.cancel.check()?;
            if let Some(plan) = self.plan(task)? {
                rows += plan.candidates.rows + ROWS_PER_MISS * self.misses(task, &plan.candidates.blocks);
            }
            if rows > enough {
                break;
            }
        }
        Ok(rows)
    }

    /// Estimates how many of these blocks' wanted chunks are not cached, by checking one of them.
    fn misses(&self, task: usize, blocks: &[u32]) -> u64 {
        let (source, LiveSegment { segment, .. }) = self.live_segment(task);
        let mut columns = self.request.wanted.iter().filter_map(|wanted| match wanted {
            SubsetColumn::Column(column) => Some(&source.columns[*column]),
            SubsetColumn::RowId | SubsetColumn::Table => None,
        });
        let chunks = blocks.len() * columns.clone().count();
        match columns.next_back().zip(blocks.last()) {
            _ if segment.is_inline() => 0,
            Some((column, &block)) if !self.segments.is_cached(segment, column, block) => chunks as u64,
            _ => 0,
        }
    }

    /// A reader for one thread. All readers together return each row once. A single reader returns rows in
    /// stored order.
    pub fn reader(self: &Arc<Self>) -> SubsetReader {
        SubsetReader::new(self.clone())
    }

    /// Adds to the totals those of members that were ruled out before the request was made.
    pub fn count_skipped(&self, skipped: &ScanCounters) {
        let mut counters = self.counters.lock();
        counters.segments_total += skipped.segments_total;
        counters.blocks_total += skipped.blocks_total;
    }

    pub fn counters(&self) -> ScanCounters {
        let index_hits = self.index_hits.lock();
        let share = |column: &usize| index_hits[column].0 as f64 / index_hits[column].1 as f64;
        let mut indexes: Vec<usize> = index_hits.keys().copied().collect();
        indexes.sort_by(|a, b| share(a).total_cmp(&share(b)));
        ScanCounters { indexes, ..self.counters.lock().clone() }
    }

    fn live_segment(&self, task: usize) -> (&ScanSource, &LiveSegment) {
        let source = &self.request.sources[self.tasks[task].source];
        (source, &source.segments[self.tasks[task].segment])
    }

    fn block<'a>(&'a self, task: usize, number: u32, counters: &'a mut ScanCounters) -> BlockScan<'a> {
        let (source, live) = self.live_segment(task);
        BlockScan {
            segments: &self.segments,
            source,
            segment: &live.segment,
            number,
            counters,
            has_read: false,
        }
    }

    /// A segment's plan, made on first use. `None` if it has no blocks left to hand out.
    fn plan(&self, task: usize) -> Result<Option<Arc<SegmentPlan>>> {
        let mut progress = self.tasks[task].progress.lock();
        match &*progress {
            TaskState::Unplanned => {}
            TaskState::Planned(plan) => return Ok(Some(plan.clone())),
            TaskState::Done => return Ok(None),
        }
        let (source, LiveSegment { segment, deleted }) = self.live_segment(task);
        let use_indexes = self.request.use_indexes;
        if use_indexes && self.is_other_partition(source, segment) {
            self.count(ScanCounters { segments_pruned: 1, ..ScanCounters::default() });
            *progress = TaskState::Done;
            return Ok(None);
        }
        let tests = self.filters.tests(&source.columns)?;
        let rules_out_segment = |test: &Arc<dyn ValueTest>| {
            let metadata = segment.metadata(source.columns[test.column()].id);
            metadata.is_some_and(|metadata| test.zone_match(&metadata.zone_map) == ZoneMatch::None)
        };
        if use_indexes && tests.iter().any(rules_out_segment) {
            *progress = TaskState::Done;
            return Ok(None);
        }
        let planner =
            SegmentPlanner { segments: &self.segments, segment, columns: &source.columns, use_indexes };
        let (step, mut candidates) = planner.plan(&self.condition)?;
        if let Some(deleted) = deleted {
            candidates.blocks.retain(|&block| !deleted.contains_range(segment.block_rows(block)));
        }
        for test in tests.iter().filter(|_| use_indexes) {
            planner.narrow_by_zone_maps(&**test, &mut candidates)?;
        }
        if let Some(top_n) = &self.filters.top_n {
            planner.sort_best_first(top_n, &mut candidates)?;
        }
        step.indexes(&mut |column, hits| {
            let mut index_hits = self.index_hits.lock();
            let total = index_hits.entry(column).or_default();
            *total = (total.0 + hits, total.1 + u64::from(segment.rows));
        });
        if candidates.blocks.is_empty() {
            *progress = TaskState::Done;
            return Ok(None);
        }
        let blocks_selected = candidates.blocks.len() as u64;
        self.count(ScanCounters { segments_selected: 1, blocks_selected, ..ScanCounters::default() });
        let plan = Arc::new(SegmentPlan { step, candidates, next_block: AtomicUsize::new(0) });
        *progress = TaskState::Planned(plan.clone());
        Ok(Some(plan))
    }

    fn is_other_partition(&self, source: &ScanSource, segment: &Segment) -> bool {
        let position = |id: &ColumnId| source.columns.iter().position(|column| column.id == *id);
        let positions: Option<Vec<_>> = segment.arrangement.partition_by.iter().map(position).collect();
        positions.filter(|positions| !positions.is_empty()).is_some_and(|positions| {
            let mut known = self.hashes.lock();
            let hashes =
                known.entry(positions).or_insert_with_key(|key| partitions::hashes(&self.condition, key));
            *hashes & segment.arrangement.hashes == 0
        })
    }

    /// Frees a plan whose blocks have all been claimed, and with it the index leaves that it holds.
    fn retire(&self, task: usize) {
        *self.tasks[task].progress.lock() = TaskState::Done;
    }

    fn count(&self, more: ScanCounters) {
        let mut counters = self.counters.lock();
        counters.segments_selected += more.segments_selected;
        counters.segments_pruned += more.segments_pruned;
        counters.blocks_selected += more.blocks_selected;
        counters.rows_matched += more.rows_matched;
        counters.cache_hits += more.cache_hits;
        counters.cache_misses += more.cache_misses;
    }
}
