//! Drops the rows that cannot be among the first N of their group, so that the sort above sees few.
//!
//! Each thread keeps, for each group, a heap of the N least sort keys so far. A row whose key is greater than all of
//! those is dropped as it arrives. The others are held, and tested again as the heaps improve. Keys are cut to 64
//! bits in a way that keeps their order, which can only make more rows tie, and rows that tie are kept.
//!
//! Giving more rows is always correct, so a thread that is refused memory gives what it holds and then all the rest.

use std::collections::VecDeque;

use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use seine_plan::physical::GroupTopN;
use seine_types::Result;
use seine_types::memory::{Reservation, Tally};
use seine_types::vector::{Batch, Vector};

use super::group_table::GroupTable;
use crate::keys::{KeyColumn, KeyValues};
use crate::runtime::{Batches, OperatorContext, Pipeline};

/// The held rows are tested again when they have grown this many times since the last test.
const GROWTH_BETWEEN_TESTS: usize = 4;

pub(crate) fn group_top_n(context: &OperatorContext, plan: &GroupTopN, input: Pipeline) -> Result<Pipeline> {
    let columns = input.columns.clone();
    let exprs = Vec::from_iter(plan.partition.iter().chain([&plan.key.expr]));
    let (input, shape) = context.add_keys(input, &exprs)?;
    let partition = &shape.positions[..plan.partition.len()];
    let layouts = Vec::from_iter(partition.iter().map(|&position| shape.layouts[position].clone()));
    let budget = context.budget(input.threads());
    let width = columns.len();
    Ok(input.each_stream(columns, |input| {
        let groups = (!layouts.is_empty()).then(|| GroupTable::new(&layouts, budget.most_bytes()));
        let heaps = Heaps { keys: Vec::new(), count: plan.count, counts_ties_once: plan.counts_ties_once };
        Box::new(TopNFilter {
            input: Box::new(input.fuse()),
            width,
            partition: partition.to_vec(),
            key: shape.positions[partition.len()],
            options: plan.key.options(),
            groups,
            heaps,
            held: BufferedRows::default(),
            min_tested_rows: context.query.settings.morsel_rows,
            next_test_rows: context.query.settings.morsel_rows,
            is_collecting: true,
            memory: budget.reserve(),
        })
    }))
}

/// For each group in turn, a max-heap of its `count` least keys, filled up with the greatest key there is.
struct Heaps {
    keys: Vec<u64>,
    count: usize,
    counts_ties_once: bool,
}

impl Heaps {
    #[inline]
    fn add(&mut self, (group, key): (u32, u64)) {
        let heap = &mut self.keys[group as usize * self.count..][..self.count];
        if key >= heap[0] || self.counts_ties_once && heap.contains(&key) {
            return;
        }
        let mut hole = 0;
        loop {
            let mut child = 2 * hole + 1;
            child += usize::from(child + 1 < heap.len() && heap[child + 1] > heap[child]);
            if child >= heap.len() || heap[child] <= key {
                break;
            }
            heap[hole] = heap[child];
            hole = child;
        }
        heap[hole] = key;
    }

    /// Keeps the rows that may still be among the first.
    fn filter(&self, Candidates { batch, mut ranks }: Candidates) -> Result<Candidates> {
        let passes = |&(group, key): &(u32, u64)| key <= self.keys[group as usize * self.count];
        let kept = BooleanBuffer::collect_bool(ranks.len(), |row| passes(&ranks[row]));
        if kept.count_set_bits() < ranks.len() {
            ranks = kept.set_indices().map(|row| ranks[row]).collect();
        }
        Ok(Candidates { batch: batch.filter(&kept)?, ranks })
    }
}

struct Candidates {
    batch: Batch,
    /// Each row's group and key.
    ranks: Vec<(u32, u64)>,
}

#[derive(Default)]
struct BufferedRows {
    batches: VecDeque<Candidates>,
    rows: usize,
    bytes: usize,
    tally: Tally,
}

impl BufferedRows {
    fn add(&mut self, Candidates { batch, ranks }: Candidates) -> Result<()> {
        if !batch.is_empty() {
            let (batch, bytes) = self.tally.add(&batch.to_arrow()?)?;
            self.rows += ranks.len();
            self.bytes += bytes + size_of_val(&ranks[..]);
            self.batches.push_back(Candidates { batch: batch.into(), ranks });
        }
        Ok(())
    }
}

struct TopNFilter {
    input: Batches,
    /// How many columns it gives. The input has keys after those.
    width: usize,
    partition: Vec<usize>,
    key: usize,
    options: SortOptions,
    /// `None` if all rows are one group.
    groups: Option<GroupTable>,
    heaps: Heaps,
    held: BufferedRows,
    min_tested_rows: usize,
    next_test_rows: usize,
    is_collecting: bool,
    memory: Reservation,
}

impl TopNFilter {
    fn add(&mut self, mut batch: Batch) -> Result<()> {
        let mut groups = vec![0; batch.rows];
        if let Some(table) = &mut self.groups {
            let keys = Vec::from_iter(self.partition.iter().map(|&position| &batch.columns[position]));
            table.find_or_add(&keys, batch.rows, &mut groups)?;
        }
        let keys = ordered_words(&batch.columns[self.key], self.options)?;
        let ranks = Vec::from_iter(groups.into_iter().zip(keys));
        batch.columns.truncate(self.width);
        let (group_count, group_bytes) =
            self.groups.as_ref().map_or((1, 0), |table| (table.len(), table.bytes()));
        let heap_keys = group_count * self.heaps.count;
        self.is_collecting =
            self.memory.try_resize(group_bytes + heap_keys * size_of::<u64>() + self.held.bytes)?;
        if !self.is_collecting {
            self.heaps.keys = Vec::new();
            self.groups = None;
            self.held.batches.push_back(Candidates { batch, ranks });
            return Ok(());
        }
        self.heaps.keys.resize(heap_keys, u64::MAX);
        ranks.iter().for_each(|&rank| self.heaps.add(rank));
        self.held.add(self.heaps.filter(Candidates { batch, ranks })?)?;
        if self.held.rows >= self.next_test_rows {
            self.test_held_rows()?;
        }
        Ok(())
    }

    fn test_held_rows(&mut self) -> Result<()> {
        for candidates in std::mem::take(&mut self.held).batches {
            self.held.add(self.heaps.filter(candidates)?)?;
        }
        self.next_test_rows = self.min_tested_rows.max(self.held.rows * GROWTH_BETWEEN_TESTS);
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.is_collecting {
            match self.input.next().transpose()? {
                Some(batch) if batch.is_empty() => {}
                Some(batch) => self.add(batch)?,
                None => self.is_collecting = false,
            }
            return Ok(Some(Batch::empty()));
        }
        if let Some(candidates) = self.held.batches.pop_front() {
            let has_heaps = !self.heaps.keys.is_empty();
            return Ok(Some(if has_heaps { self.heaps.filter(candidates)?.batch } else { candidates.batch }));
        }
        self.heaps.keys = Vec::new();
        self.groups = None;
        self.memory.free();
        let mut batch = self.input.next().transpose()?;
        batch.iter_mut().for_each(|batch| batch.columns.truncate(self.width));
        Ok(batch)
    }
}

impl Iterator for TopNFilter {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.next_batch().transpose()
    }
}

/// A word for each key, such that a lesser word sorts earlier.
fn ordered_words(keys: &Vector, options: SortOptions) -> Result<Vec<u64>> {
    let column = KeyColumn::new(&keys.flat()?)?;
    let unsigned = |number: i64| number as u64 ^ 1 << 63;
    let mut words: Vec<u64> = match &column.values {
        KeyValues::Narrow(values) => values.iter().map(|&value| unsigned(value)).collect(),
        KeyValues::Wide(values) => values
            .iter()
            .map(|&value| unsigned(value.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
            .collect(),
        KeyValues::Bytes(values) => {
            let prefix =
                |bytes: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| *bytes.get(at).unwrap_or(&0)));
            values.iter().map(|bytes| bytes.map_or(0, prefix)).collect()
        }
    };
    if options.descending {
        words.iter_mut().for_each(|word| *word = !*word);
    }
    if let Some(nulls) = &column.nulls {
        let null = if options.nulls_first { 0 } else { u64::MAX };
        (!nulls.inner()).set_indices().for_each(|row| words[row] = null);
    }
    Ok(words)
}
