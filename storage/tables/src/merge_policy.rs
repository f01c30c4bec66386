//! Which segments are worth merging.
//!
//! Only neighbours are merged, so rows keep their order. While a table is being written, a segment
//! joins a merge only when those after it hold as many rows as it does, so a row is rewritten a
//! logarithmic number of times. That leaves a tail of ever smaller segments, which is merged once the
//! writing stops, as far as the commits that made it have paid for.
//!
//! The choices bear on speed alone, but for one: every merge must lower the table's [`MergeDebt`].

use std::collections::BTreeMap;
use std::ops::Range;

use seine_types::Result;

use crate::catalog::{Part, TableOptions};
use crate::segment::{Segments, Size};

/// The fewest small segments that are worth a routine merge, and the fewest commits that are worth
/// merging a tail.
const FAN_IN: usize = 16;
/// How much of a tail each commit pays to have rewritten.
const BYTES_PER_COMMIT: u64 = 64 << 10;
/// A file is rewritten once one row in this many is deleted.
const BUSY_DELETED_SHARE: u64 = 3;
const QUIET_DELETED_SHARE: u64 = 8;
/// Much-deleted neighbours are rewritten together until they have the rows of a full segment.
const FULL_ROWS: u64 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Only what pays for itself while the table is being written.
    Routine,
    /// For a table that has gone quiet, after this many commits since its tail was last merged.
    Settle { commits: u64 },
    /// Every small segment and every deleted row, as VACUUM asks.
    Thorough,
}

impl Effort {
    /// Whether it goes on to a tail of fewer segments than a routine merge takes.
    pub(crate) fn merges_tail(self) -> bool {
        self.tail_bytes().is_some()
    }

    fn tail_bytes(self) -> Option<u64> {
        match self {
            Self::Settle { commits } if commits >= FAN_IN as u64 => Some(commits * BYTES_PER_COMMIT),
            Self::Routine | Self::Settle { .. } => None,
            Self::Thorough => Some(u64::MAX),
        }
    }
}

/// The measure by which merging ends. Every merge strictly lowers it, comparing the fields in order, and
/// counts cannot fall for ever. So a table that is no longer written comes to rest.
///
/// | The inputs have | The outputs have |
/// |---|---|
/// | A deleted row | None |
/// | Else a stray segment | None: they follow the table's options |
/// | Else a loose segment, and are split | No loose one |
/// | Else a loose segment, and are not split | One segment, where two or more inputs were small |
/// | Else two or more small segments of one partition | At most one small one: the writer ends no other early |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MergeDebt {
    deleted_rows: u64,
    stray_segments: usize,
    loose_segments: usize,
    small_segments: usize,
}

impl MergeDebt {
    pub(crate) fn of(segments: &[Candidate]) -> Self {
        let count = |test: fn(&Candidate) -> bool| segments.iter().filter(|segment| test(segment)).count();
        Self {
            deleted_rows: segments.iter().map(Candidate::deleted_rows).sum(),
            stray_segments: count(|segment| segment.is_stray),
            loose_segments: count(|segment| segment.partition.is_none()),
            small_segments: count(|segment| segment.size.is_small()),
        }
    }
}

/// A segment, with what the policy needs to know of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate<'a> {
    pub part: &'a Part,
    size: Size,
    /// It was written under another `sort_by` or `partition_by`.
    is_stray: bool,
    /// The hashes of its partition. `None` for a *loose* segment: a stray one, or one too small to split.
    partition: Option<u64>,
}

impl<'a> Candidate<'a> {
    pub(crate) fn all(
        parts: impl Iterator<Item = &'a Part>,
        options: &TableOptions,
        segments: &Segments,
    ) -> Result<Vec<Self>> {
        let partitions = options.partitions_by_hash();
        let candidate = |part: &'a Part| {
            let size = segments.size(&part.segment, part.rows())?;
            if !options.is_arranged() {
                return Ok(Self { part, size, is_stray: false, partition: Some(u64::MAX) });
            }
            let arrangement = &part.segment.arrangement;
            let is_stray = !part.segment.is_sorted_by(&options.sort_by)
                || arrangement.partition_by != options.partition_by;
            let partition =
                Some(arrangement.hashes).filter(|hashes| !is_stray && partitions.contains(hashes));
            Ok(Self { part, size, is_stray, partition })
        };
        parts.map(candidate).collect()
    }

    fn deleted_rows(&self) -> u64 {
        u64::from(self.part.segment.rows) - self.size.rows
    }

    fn is_sparse(&self, effort: Effort) -> bool {
        let share = match effort {
            Effort::Routine => BUSY_DELETED_SHARE,
            Effort::Settle { .. } => QUIET_DELETED_SHARE,
            Effort::Thorough => return self.deleted_rows() > 0,
        };
        let segment = &self.part.segment;
        !segment.is_inline() && self.deleted_rows() * share >= u64::from(segment.rows)
    }
}

/// Whether the rows of a group must be split into partitions, however few they are. One loose segment
/// is the better result for a few rows, but only where that too lowers the debt.
pub(crate) fn must_split(group: &[Candidate]) -> bool {
    let MergeDebt { deleted_rows, stray_segments, loose_segments, small_segments } = MergeDebt::of(group);
    loose_segments == 0 || (deleted_rows == 0 && stray_segments == 0 && small_segments < 2)
}

/// How many of a run of small neighbours stay out of the merge of the rest.
fn left_alone(run: &[Candidate], effort: Effort) -> usize {
    let mut rows: u64 = run.iter().map(|segment| segment.size.rows).sum();
    let mut bytes: u64 = run.iter().map(|segment| segment.size.bytes).sum();
    let mut start = 0;
    while let Some(first) = run.get(start)
        && first.size.rows * 2 > rows
        && effort.tail_bytes().is_none_or(|paid| bytes > paid)
    {
        rows -= first.size.rows;
        bytes -= first.size.bytes;
        start += 1;
    }
    if run.len() - start < if effort.merges_tail() { 2 } else { FAN_IN } { run.len() } else { start }
}

/// Groups of neighbours, each to be rewritten as one.
fn plan<'a>(segments: &[Candidate<'a>], effort: Effort) -> Vec<Vec<Candidate<'a>>> {
    let mut groups: Vec<Range<usize>> = Vec::new();
    let rows = |group: &Range<usize>| segments[group.clone()].iter().map(|one| one.size.rows).sum::<u64>();
    let mut first = 0;
    for run in segments.chunk_by(|a, b| a.size.is_small() && b.size.is_small()) {
        let tail = first + left_alone(run, effort);
        let end = first + run.len();
        let sparse = (first..tail).filter(|&place| segments[place].is_sparse(effort));
        for group in sparse.map(|place| place..place + 1).chain((tail < end).then_some(tail..end)) {
            // Neighbours that are rewritten anyway might as well fill one segment.
            match groups.last_mut() {
                Some(last) if last.end == group.start && rows(last) < FULL_ROWS => last.end = group.end,
                _ => groups.push(group),
            }
        }
        first = end;
    }
    groups.into_iter().map(|group| segments[group].to_vec()).collect()
}

/// Like [`plan`], but an arranged table's segments are merged within their partitions.
pub(crate) fn groups<'a>(segments: &[Candidate<'a>], effort: Effort) -> Vec<Vec<Candidate<'a>>> {
    let mut families: BTreeMap<Option<u64>, Vec<Candidate>> = BTreeMap::new();
    segments.iter().for_each(|segment| families.entry(segment.partition).or_default().push(*segment));
    match families.get(&None) {
        Some(loose) if effort == Effort::Thorough && (segments.len() > 1 || loose[0].is_stray) => {
            let is_due = |segment: &Candidate| {
                segment.partition.is_none() || segment.size.is_small() || segment.is_sparse(effort)
            };
            vec![segments.iter().copied().filter(is_due).collect()]
        }
        _ => families.values().flat_map(|family| plan(family, effort)).collect(),
    }
}
