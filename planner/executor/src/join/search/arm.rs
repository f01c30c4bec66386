//! The index for one arm of a search.
//!
//! The build rows are grouped by the hash of their keys. Each range is a dimension, and decides their order within
//! a group:
//!
//! | Ranges | Order | A probe row |
//! |---|---|---|
//! | One | Sorted | Finds its first candidate by binary search, and reads on to its upper bound |
//! | Two, not both two-sided, as for intervals | Sorted by the first | Does the same, and skips by the tree |
//! | More, as for boxes | That of a k-d tree | Walks the tree |

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use arrow::buffer::NullBuffer;
use foldhash::HashMap;
use rayon::slice::ParallelSliceMut;
use seine_plan::physical::{Quantity, SearchArm, SearchRange};
use seine_plan::{Comparison, SortKey, Var};
use seine_types::Result;
use seine_types::vector::Batch;

use super::box_tree::{BoxTree, Interval, LEAF_ROWS, arrange_as_kd_tree};
use super::quantity::{CompiledQuantity, Rounding, Scale, Speculative};
use crate::keys::{KeyColumn, hash_columns};
use crate::runtime::OperatorContext;

const ABSENT: u32 = u32::MAX;

pub(super) struct CompiledArm {
    keys: Vec<CompiledKey>,
    dimensions: Vec<Dimension>,
    /// Each group is in the order of the first dimension.
    is_sorted: bool,
    /// The rows come in the order that they must keep.
    keeps_order: bool,
}

struct CompiledKey {
    build: Speculative,
    probe: Speculative,
    nulls_match: bool,
}

struct Dimension {
    value: CompiledQuantity,
    rounding: Rounding,
    bounds: Vec<(Comparison, CompiledQuantity)>,
    /// Its ordinals are complemented, which reverses their order.
    is_reversed: bool,
}

/// By row.
pub(super) struct BuildValues {
    keys: Vec<KeyColumn>,
    columns: Vec<Vec<i64>>,
    scales: Vec<Scale>,
    nulls: Option<NullBuffer>,
    rows: usize,
}

pub(super) struct ArmIndex {
    group_numbers: HashMap<u64, u32>,
    /// The position of each group's first row, and then the number of rows.
    group_starts: Vec<u32>,
    /// The row at each position.
    rows: Vec<u32>,
    /// Each dimension's ordinals, by position.
    columns: Vec<Vec<i64>>,
    scales: Vec<Scale>,
    is_sorted: bool,
    /// The least ordinal of the second dimension from each position to its group's end. It ends most walks early.
    least_from_here: Vec<i64>,
    tree: Option<BoxTree>,
    /// The position of each row, if there are other arms.
    positions: Vec<u32>,
    /// Leads from each position towards the next whose row is still wanted, as in a union-find.
    next_wanted: Vec<AtomicU32>,
}

/// What a batch of probe rows asks of one arm.
pub(super) struct ArmProbes {
    /// For each row, the positions at which its candidates may be.
    pub(super) spans: Vec<Range<u32>>,
    /// For each row, one for each dimension.
    bounds: Vec<Interval>,
    dimensions: usize,
}

impl ArmProbes {
    #[inline]
    pub(super) fn bounds(&self, row: usize) -> &[Interval] {
        &self.bounds[row * self.dimensions..][..self.dimensions]
    }
}

impl CompiledArm {
    pub(super) fn new(
        context: &OperatorContext,
        SearchArm { keys, ranges }: &SearchArm,
        order: &[SortKey],
        build: &[Var],
        probe: &[Var],
    ) -> Result<Self> {
        let keeps_order = !order.is_empty();
        let is_sorted = match &ranges[..] {
            [first, ..] if keeps_order => first.leads(order),
            [_] => true,
            [first, second] => !(first.is_two_sided() && second.is_two_sided()),
            _ => false,
        };
        let dimension = |(number, range): (usize, &SearchRange)| {
            let bounds = range
                .bounds
                .iter()
                .map(|bound| Ok((bound.comparison, CompiledQuantity::new(context, &bound.limit, probe)?)));
            Ok(Dimension {
                value: CompiledQuantity::new(context, &range.value, build)?,
                rounding: match &range.value {
                    Quantity::Sum { terms, .. } if terms.len() > 1 && range.has_upper_bound() => {
                        Rounding::Down
                    }
                    Quantity::Sum { terms, .. } if terms.len() > 1 => Rounding::Up,
                    _ => Rounding::None,
                },
                bounds: bounds.collect::<Result<_>>()?,
                // A walk starts at a lower bound of the first dimension, and ends at an upper bound of the second.
                is_reversed: match (number, order.first()) {
                    (0, Some(key)) => key.descending,
                    (0, None) => !range.has_lower_bound(),
                    _ => !range.has_upper_bound(),
                },
            })
        };
        let keys = keys.iter().map(|key| {
            Ok(CompiledKey {
                build: Speculative::new(context, &key.build, build)?,
                probe: Speculative::new(context, &key.probe, probe)?,
                nulls_match: key.nulls_match,
            })
        });
        Ok(Self {
            keys: keys.collect::<Result<_>>()?,
            dimensions: ranges.iter().enumerate().map(dimension).collect::<Result<_>>()?,
            is_sorted,
            keeps_order,
        })
    }

    pub(super) fn bytes_per_row(&self) -> usize {
        const BYTES_PER_ROW: usize = 24;
        const BYTES_PER_DIMENSION: usize = 12;
        BYTES_PER_ROW + self.dimensions.len() * BYTES_PER_DIMENSION
    }

    /// One side's keys, and the rows that a NULL key keeps from matching.
    fn key_columns(
        &self,
        side: fn(&CompiledKey) -> &Speculative,
        rows: &Batch,
        unbounded: &mut [bool],
    ) -> Result<(Vec<KeyColumn>, Option<NullBuffer>)> {
        let mut columns = Vec::new();
        let mut nulls = None;
        for key in &self.keys {
            let column = KeyColumn::new(&side(key).keys(rows, unbounded)?)?;
            nulls = NullBuffer::union(nulls.as_ref(), column.nulls.as_ref().filter(|_| !key.nulls_match));
            columns.push(column);
        }
        Ok((columns, nulls))
    }

    pub(super) fn build_values(
        &self,
        context: &OperatorContext,
        rows: &Batch,
        unbounded: &mut [bool],
    ) -> Result<BuildValues> {
        let (keys, nulls) = self.key_columns(|key| &key.build, rows, unbounded)?;
        let mut values =
            BuildValues { keys, columns: Vec::new(), scales: Vec::new(), nulls, rows: rows.rows };
        for dimension in &self.dimensions {
            let (ordinals, scale) =
                dimension.value.of_build_rows(context, rows, dimension.rounding, unbounded)?;
            let flip = -i64::from(dimension.is_reversed);
            values.columns.push(ordinals.values.iter().map(|ordinal| ordinal ^ flip).collect());
            values.scales.push(scale);
            values.nulls = NullBuffer::union(values.nulls.as_ref(), ordinals.nulls.as_ref());
        }
        Ok(values)
    }

    pub(super) fn index(
        &self,
        context: &OperatorContext,
        values: BuildValues,
        shared_keys: &[KeyColumn],
        rows: &[u32],
    ) -> Result<ArmIndex> {
        let BuildValues { keys, columns, scales, nulls, rows: row_count } = values;
        let hashes = hash_columns(&[shared_keys, &keys].concat(), row_count, 0);
        let is_valid = |row: &u32| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row as usize));
        let Groups { numbers, starts, mut rows } = Groups::of(rows.iter().copied().filter(is_valid), &hashes);
        let groups = || starts.windows(2).map(|ends| ends[0] as usize..ends[1] as usize);

        let mut entries = Vec::new();
        for group in groups().filter(|group| group.len() > 1 && !self.keeps_order && !columns.is_empty()) {
            context.query.cancel.check()?;
            let start = group.start;
            let rows = &mut rows[group];
            if !self.is_sorted {
                arrange_as_kd_tree(rows, start, &columns, 0, &context.query.cancel)?;
                continue;
            }
            entries.clear();
            entries.extend(rows.iter().map(|&row| (columns[0][row as usize], row)));
            if context.threads_for(rows.len()) > 1 {
                entries.par_sort_unstable()
            } else {
                entries.sort_unstable()
            }
            rows.iter_mut().zip(&entries).for_each(|(row, entry)| *row = entry.1);
        }

        let by_position = |column: Vec<i64>| rows.iter().map(|&row| column[row as usize]).collect();
        let columns: Vec<Vec<i64>> = columns.into_iter().map(by_position).collect();
        let mut least_from_here = columns.get(1).filter(|_| self.is_sorted).cloned().unwrap_or_default();
        if !least_from_here.is_empty() {
            for position in groups().flat_map(|group| (group.start + 1..group.end).rev()) {
                least_from_here[position - 1] = least_from_here[position - 1].min(least_from_here[position]);
            }
        }
        Ok(ArmIndex {
            tree: (columns.len() > usize::from(self.is_sorted)).then(|| BoxTree::new(&columns)),
            group_numbers: numbers,
            group_starts: starts,
            rows,
            columns,
            scales,
            is_sorted: self.is_sorted,
            least_from_here,
            positions: Vec::new(),
            next_wanted: Vec::new(),
        })
    }

    pub(super) fn probes(
        &self,
        index: &ArmIndex,
        batch: &Batch,
        shared_keys: &[KeyColumn],
        unbounded: &mut [bool],
    ) -> Result<ArmProbes> {
        let (keys, mut nulls) = self.key_columns(|key| &key.probe, batch, unbounded)?;
        let dimensions = self.dimensions.len();
        let mut bounds = vec![Interval::ALL; batch.rows * dimensions];
        for (number, (dimension, scale)) in self.dimensions.iter().zip(&index.scales).enumerate() {
            for (comparison, limit) in &dimension.bounds {
                let is_upper = matches!(comparison, Comparison::Less | Comparison::LessOrEqual);
                let step = i64::from(matches!(comparison, Comparison::Less | Comparison::Greater));
                let rounding = if is_upper { Rounding::Up } else { Rounding::Down };
                let limits = limit.ordinals(batch, scale, rounding, unbounded)?;
                let flip = -i64::from(dimension.is_reversed);
                let each = bounds[number..].iter_mut().step_by(dimensions).zip(&limits.values);
                match is_upper != dimension.is_reversed {
                    true => each.for_each(|(bound, limit)| {
                        bound.high = bound.high.min((limit ^ flip).saturating_sub(step));
                    }),
                    false => each.for_each(|(bound, limit)| {
                        bound.low = bound.low.max((limit ^ flip).saturating_add(step));
                    }),
                }
                nulls = NullBuffer::union(nulls.as_ref(), limits.nulls.as_ref());
            }
        }

        let keys = [shared_keys, &keys].concat();
        let mut spans = match keys.is_empty() {
            true => vec![0..index.rows.len() as u32; batch.rows],
            false => hash_columns(&keys, batch.rows, 0).iter().map(|hash| index.group(*hash)).collect(),
        };
        for row in nulls.iter().flat_map(|nulls| (0..batch.rows).filter(|&row| nulls.is_null(row))) {
            spans[row] = 0..0;
        }
        if self.is_sorted {
            skip_to_lower_bounds(&index.columns[0], &mut spans, |row| bounds[row * dimensions].low);
        }
        Ok(ArmProbes { spans, bounds, dimensions })
    }
}

/// Moves the start of each span to its first value that is not below the row's bound. The binary searches of several
/// rows go in step, so that the processor can wait for their reads at once.
fn skip_to_lower_bounds(sorted: &[i64], spans: &mut [Range<u32>], bound_of: impl Fn(usize) -> i64) {
    const LANES: usize = 16;
    let Some(last) = sorted.len().checked_sub(1) else { return };
    for (chunk, spans) in spans.chunks_mut(LANES).enumerate() {
        let mut starts = [0; LANES];
        let mut lengths = [0; LANES];
        let mut bounds = [0; LANES];
        for (lane, span) in spans.iter().enumerate() {
            starts[lane] = span.start as usize;
            lengths[lane] = span.len();
            bounds[lane] = bound_of(chunk * LANES + lane);
        }
        let longest = lengths.into_iter().max().unwrap_or(0);
        for _ in 0..longest.next_power_of_two().ilog2() {
            for lane in 0..LANES {
                let half = lengths[lane] / 2;
                let middle = starts[lane] + half;
                let is_below = sorted[middle.min(last)] < bounds[lane];
                starts[lane] = std::hint::select_unpredictable(is_below, middle, starts[lane]);
                lengths[lane] -= half;
            }
        }
        for (lane, span) in spans.iter_mut().enumerate().filter(|(lane, _)| lengths[*lane] > 0) {
            span.start = starts[lane] as u32 + u32::from(sorted[starts[lane]] < bounds[lane]);
        }
    }
}

/// Rows in the order of their hashes' groups, by a stable counting sort.
struct Groups {
    numbers: HashMap<u64, u32>,
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Groups {
    fn of(rows: impl Iterator<Item = u32>, hashes: &[u64]) -> Self {
        let mut numbers = HashMap::default();
        let mut starts = vec![0];
        let mut numbered = Vec::new();
        for row in rows {
            let number = *numbers.entry(hashes[row as usize]).or_insert_with(|| {
                starts.push(0);
                starts.len() as u32 - 2
            });
            starts[number as usize + 1] += 1;
            numbered.push((number, row));
        }
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        let mut next = starts.clone();
        let mut rows = vec![0; numbered.len()];
        for (number, row) in numbered {
            rows[next[number as usize] as usize] = row;
            next[number as usize] += 1;
        }
        Self { numbers, starts, rows }
    }
}

impl ArmIndex {
    fn group(&self, hash: u64) -> Range<u32> {
        let span = |&number: &u32| self.group_starts[number as usize]..self.group_starts[number as usize + 1];
        self.group_numbers.get(&hash).map_or(0..0, span)
    }

    /// Prepares for [`Self::proposes`].
    pub(super) fn locate_rows(&mut self, row_count: usize) {
        self.positions = vec![ABSENT; row_count];
        self.rows.iter().zip(0..).for_each(|(&row, position)| self.positions[row as usize] = position);
    }

    /// Prepares for [`Self::retire`].
    pub(super) fn allow_retiring(&mut self) {
        self.next_wanted = (0..=self.rows.len() as u32).map(AtomicU32::new).collect();
    }

    /// Whether it gives this build row to this probe row.
    pub(super) fn proposes(&self, probes: &ArmProbes, probe_row: usize, build_row: u32) -> bool {
        let position = self.positions[build_row as usize];
        probes.spans[probe_row].contains(&position)
            && self.is_within(position as usize, probes.bounds(probe_row))
    }

    #[inline]
    fn is_within(&self, position: usize, bounds: &[Interval]) -> bool {
        self.columns
            .iter()
            .zip(bounds)
            .fold(true, |all, (column, bound)| all & bound.contains(column[position]))
    }

    /// The next row of the span that is within the bounds. The span is left to start just after it.
    #[inline]
    pub(super) fn next_row(&self, span: &mut Range<u32>, bounds: &[Interval]) -> Option<u32> {
        let mut position = span.start as usize;
        while position < span.end as usize && !self.is_past(position, bounds) {
            let skipped = match &self.tree {
                _ if self.is_retired(position) => self.first_wanted(position) - position,
                Some(tree) if position.is_multiple_of(LEAF_ROWS) => tree.rows_to_skip(position, bounds),
                _ => 0,
            };
            if skipped == 0 && self.is_within(position, bounds) {
                span.start = position as u32 + 1;
                return Some(self.rows[position]);
            }
            position += skipped.max(1);
        }
        span.start = span.end;
        None
    }

    /// Whether neither this row nor any later one of its group is within the bounds.
    #[inline]
    fn is_past(&self, position: usize, bounds: &[Interval]) -> bool {
        self.is_sorted
            && (self.columns[0][position] > bounds[0].high
                || self.least_from_here.get(position).is_some_and(|least| *least > bounds[1].high))
    }

    /// Makes all later walks pass over a position.
    pub(super) fn retire(&self, position: u32) {
        if let Some(next) = self.next_wanted.get(position as usize) {
            next.fetch_max(position + 1, Relaxed);
        }
    }

    #[inline]
    fn is_retired(&self, position: usize) -> bool {
        self.next_wanted.get(position).is_some_and(|next| next.load(Relaxed) as usize != position)
    }

    /// Halves the path as it goes. Threads may race, since every link passes over retired positions only.
    fn first_wanted(&self, mut position: usize) -> usize {
        while self.is_retired(position) {
            let next = self.next_wanted[position].load(Relaxed);
            let after_next = self.next_wanted[next as usize].load(Relaxed);
            self.next_wanted[position].store(after_next, Relaxed);
            position = after_next as usize;
        }
        position
    }
}
