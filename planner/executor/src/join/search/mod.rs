//! Finds the pairs of a join whose condition is more than equal keys: ranges, bands, intervals, boxes and ORs.
//!
//! Each arm of the condition gets an index of the build rows. A probe row takes its candidates from one arm after
//! another, and leaves out those that an earlier arm gave. The join's filter then decides each pair.
//!
//! | Module | Job |
//! |---|---|
//! | `quantity` | Computes keys and bounds, as integers in the same order |
//! | `arm` | Groups and sorts the build rows for one arm, and finds where a probe row's candidates start |
//! | `box_tree` | Skips the runs of rows that lie outside a probe row's bounds |
//! | `walk` | Takes a batch of probe rows through the arms |
//!
//! A row is *unbounded* if computing one of its keys or bounds fails. It is paired with every row of the other
//! side, so the filter raises that error just where a nested loop would.

mod arm;
mod box_tree;
mod quantity;
mod walk;

use std::sync::Arc;

use arrow::array::UInt32Array;
use foldhash::HashMap;
use seine_plan::physical::{Join, JoinType, SearchArm, Side};
use seine_plan::{SortKey, Var};
use seine_types::Result;
use seine_types::memory::Reservation;
use seine_types::vector::Batch;

pub(super) use walk::SearchWalk;

use super::probe::JoinSide;
use crate::keys::{KeyColumn, hash_columns, mix};
use crate::runtime::OperatorContext;
use arm::{ArmIndex, CompiledArm};

/// If a build row shares its keys with fewer others than this, testing them all is faster than a search.
const MIN_SEARCHED_GROUP_ROWS: usize = 3;
/// Times the root of the number of rows. A sample of that size has some 100 equal pairs at the threshold.
const SAMPLE_FACTOR: usize = 8;

/// The join's own keys, which all arms share and which its filter does not test.
#[derive(Clone, Default)]
pub(super) struct SharedKeys {
    build_positions: Vec<usize>,
    probe_positions: Vec<usize>,
    nulls_match: bool,
}

/// A search, ready to index any build rows.
pub(super) struct Searcher {
    context: OperatorContext,
    arms: Vec<CompiledArm>,
    shared_keys: SharedKeys,
}

/// What a search's index is for.
pub(super) enum Purpose {
    AllPairs,
    /// A build row that has had a match is wanted no more.
    MarkingBuildRows,
    /// Each probe row meets its candidates in this order, which lists all the rows.
    InOrder(Vec<u32>),
}

pub(super) struct SearchIndex {
    searcher: Arc<Searcher>,
    arms: Vec<ArmIndex>,
    shared_keys: Vec<KeyColumn>,
    /// All the rows, for the probe rows that are unbounded.
    all_rows: Vec<u32>,
    unbounded_rows: Vec<u32>,
    keeps_order: bool,
    _memory: Reservation,
}

impl Searcher {
    /// `order` is that of [`Purpose::InOrder`], or empty.
    pub(super) fn new(
        context: &OperatorContext,
        arms: &[SearchArm],
        order: &[SortKey],
        [build, probe]: [&[Var]; 2],
        shared_keys: SharedKeys,
    ) -> Result<Arc<Self>> {
        let arms = arms.iter().map(|arm| CompiledArm::new(context, arm, order, build, probe));
        Ok(Arc::new(Self { context: context.clone(), arms: arms.collect::<Result<_>>()?, shared_keys }))
    }

    /// `None` if the join has no search.
    pub(super) fn of_join(
        context: &OperatorContext,
        join: &Join,
        build: &JoinSide,
        probe: &JoinSide,
    ) -> Result<Option<Arc<Self>>> {
        let Some(search) = &join.search else { return Ok(None) };
        let shared_keys = SharedKeys {
            build_positions: build.shape.positions.clone(),
            probe_positions: probe.shape.positions.clone(),
            nulls_match: join.nulls_match,
        };
        Self::new(context, &search.arms, &[], [&build.columns, &probe.columns], shared_keys).map(Some)
    }

    /// `None` if the join's hash table serves as well.
    pub(super) fn index_for(
        self: &Arc<Self>,
        join_type: JoinType,
        rows: &Batch,
    ) -> Result<Option<Arc<SearchIndex>>> {
        let only_marks = !join_type.gives_pairs() && join_type.left == Side::Build;
        let purpose = if only_marks { Purpose::MarkingBuildRows } else { Purpose::AllPairs };
        self.is_worthwhile(rows)?.then(|| self.index(rows, purpose)).transpose()
    }

    /// Whether the shared keys leave large groups. It counts the equal pairs in a sample.
    fn is_worthwhile(&self, rows: &Batch) -> Result<bool> {
        let positions = &self.shared_keys.build_positions;
        if positions.is_empty() || rows.rows < MIN_SEARCHED_GROUP_ROWS {
            return Ok(positions.is_empty() && !rows.is_empty());
        }
        let draws = 0..(rows.rows.isqrt() * SAMPLE_FACTOR) as u64;
        let mut drawn = Vec::from_iter(draws.map(|draw| (mix(draw) % rows.rows as u64) as u32));
        drawn.sort_unstable();
        drawn.dedup();
        let sample = rows.project(positions).select(&UInt32Array::from(drawn))?;
        let keys = KeyColumn::all(&sample.arrays(&Vec::from_iter(0..positions.len()))?)?;
        let mut counts = HashMap::<u64, usize>::default();
        for hash in hash_columns(&keys, sample.rows, 0) {
            *counts.entry(hash).or_default() += 1;
        }
        let equal_pairs: usize = counts.values().map(|count| count * (count - 1)).sum();
        Ok(equal_pairs * rows.rows >= MIN_SEARCHED_GROUP_ROWS * sample.rows * sample.rows)
    }

    /// `rows` is not empty.
    pub(super) fn index(self: &Arc<Self>, rows: &Batch, purpose: Purpose) -> Result<Arc<SearchIndex>> {
        // The rows are in memory already, so the index is made even if that is refused.
        let bytes = rows.rows * self.arms.iter().map(CompiledArm::bytes_per_row).sum::<usize>();
        let mut memory = self.context.budget(1).reserve();
        memory.overdraw_to(bytes);
        let shared_keys = KeyColumn::all(&rows.arrays(&self.shared_keys.build_positions)?)?;
        let mut unbounded = vec![false; rows.rows];
        let values = self.arms.iter().map(|arm| arm.build_values(&self.context, rows, &mut unbounded));
        let values = values.collect::<Result<Vec<_>>>()?;

        let keeps_order = matches!(purpose, Purpose::InOrder(_));
        let retires_rows = matches!(purpose, Purpose::MarkingBuildRows);
        let all_rows = match purpose {
            Purpose::InOrder(order) => order,
            Purpose::AllPairs | Purpose::MarkingBuildRows => Vec::from_iter(0..rows.rows as u32),
        };
        let (unbounded_rows, bounded_rows): (Vec<u32>, Vec<u32>) =
            all_rows.iter().partition(|&&row| unbounded[row as usize]);
        let mut arms = Vec::new();
        for (arm, values) in self.arms.iter().zip(values) {
            let mut index = arm.index(&self.context, values, &shared_keys, &bounded_rows)?;
            if self.arms.len() > 1 {
                index.locate_rows(rows.rows);
            }
            if retires_rows {
                index.allow_retiring();
            }
            arms.push(index);
        }
        let searcher = self.clone();
        Ok(Arc::new(SearchIndex {
            searcher,
            arms,
            shared_keys,
            all_rows,
            unbounded_rows,
            keeps_order,
            _memory: memory,
        }))
    }
}
