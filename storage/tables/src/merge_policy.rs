//! The compaction policy: which segments are worth merging.
//!
//! The policy is size-tiered, and merges only adjacent segments, so rows keep their order. While a table is
//! being written, a segment joins a merge only when the later ones together hold as many rows, so a row is
//! rewritten O(log n) times. That leaves a tail of ever smaller segments. It is merged once writing stops,
//! within a budget that is proportional to the number of commits.
//!
//! These choices affect only speed, with one exception: every merge must lower the table's [`MergeDebt`].

use std::collections::BTreeMap;
use std::ops::Range;

use seine_types::Result;

use crate::catalog::{Part, TableOptions};
use crate::segment::{SegmentSize, Segments};

/// The fewest small segments that are worth a routine merge, and the fewest commits that are worth
/// merging a tail.
const FAN_IN: usize = 16;
/// How many bytes each commit adds to the budget for merging a tail.
const BYTES_PER_COMMIT: u64 = 64 << 10;
/// A file is rewritten once one row in this many is deleted.
const BUSY_DELETED_SHARE: u64 = 3;
const QUIET_DELETED_SHARE: u64 = 8;
/// Much-deleted neighbours are rewritten together until they have the rows of a full segment.
const FULL_ROWS: u64 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeMode {
    /// Only the merges that are worthwhile while the table is being written.
    Routine,
    /// For a table that has gone quiet, after this many commits since its tail was last merged.
    Settle { commits: u64 },
    /// Every small segment and every deleted row, as VACUUM asks.
    Thorough,
}

impl MergeMode {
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

/// The measure that proves that merging terminates. Every merge strictly lowers it in lexicographic order,
/// and the counts cannot go below zero. So a table that is no longer written stops being merged.
///
/// | The inputs have | The outputs have |
/// |---|---|
/// | A deleted row | None |
/// | Else an outdated segment | None: they follow the table's options |
/// | Else an unpartitioned segment, and are split | No unpartitioned one |
/// | Else an unpartitioned segment, and are not split | One segment, where two or more inputs were small |
/// | Else two or more small segments of one partition | At most one small one: the writer ends no other early |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MergeDebt {
    deleted_rows: u64,
    outdated_segments: usize,
    unpartitioned_segments: usize,
    small_segments: usize,
}

impl MergeDebt {
    pub(crate) fn of(segments: &[MergeCandidate]) -> Self {
        let count =
            |test: fn(&MergeCandidate) -> bool| segments.iter().filter(|segment| test(segment)).count();
        Self {
            deleted_rows: segments.iter().map(MergeCandidate::deleted_rows).sum(),
            outdated_segments: count(|segment| segment.is_outdated),
            unpartitioned_segments: count(|segment| segment.partition.is_none()),
            small_segments: count(|segment| segment.size.is_small()),
        }
    }
}

/// A segment, with what the policy needs to know of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MergeCandidate<'a> {
    pub part: &'a Part,
    size: SegmentSize,
    /// It was written under another `sort_by` or `partition_by`.
    is_outdated: bool,
    /// The hashes of its partition. `None` for an *unpartitioned* segment: an outdated one, or one too
    /// small to split.
    partition: Option<u64>,
}

impl<'a> MergeCandidate<'a> {
    pub(crate) fn all(
        parts: impl Iterator<Item = &'a Part>,
        options: &TableOptions,
        segments: &Segments,
    ) -> Result<Vec<Self>> {
        let partitions = options.partitions_by_hash();
        let candidate = |part: &'a Part| {
            let size = segments.size(&part.segment, part.rows())?;
            if !options.is_arranged() {
                return Ok(Self { part, size, is_outdated: false, partition: Some(u64::MAX) });
            }
            let arrangement = &part.segment.arrangement;
            let is_outdated = !part.segment.is_sorted_by(&options.sort_by)
                || arrangement.partition_by != options.partition_by;
            let partition =
                Some(arrangement.hashes).filter(|hashes| !is_outdated && partitions.contains(hashes));
            Ok(Self { part, size, is_outdated, partition })
        };
        parts.map(candidate).collect()
    }

    fn deleted_rows(&self) -> u64 {
        u64::from(self.part.segment.rows) - self.size.rows
    }

    fn has_many_deletes(&self, effort: MergeMode) -> bool {
        let share = match effort {
            MergeMode::Routine => BUSY_DELETED_SHARE,
            MergeMode::Settle { .. } => QUIET_DELETED_SHARE,
            MergeMode::Thorough => return self.deleted_rows() > 0,
        };
        let segment = &self.part.segment;
        !segment.is_inline() && self.deleted_rows() * share >= u64::from(segment.rows)
    }
}

/// Whether the rows of a group must be split into partitions, however few they are. One unpartitioned segment
/// is the better result for a few rows, but only where that too lowers the debt.
pub(crate) fn must_split(group: &[MergeCandidate]) -> bool {
    let MergeDebt { deleted_rows, outdated_segments, unpartitioned_segments, small_segments } =
        MergeDebt::of(group);
    unpartitioned_segments == 0 || (deleted_rows == 0 && outdated_segments == 0 && small_segments < 2)
}

/// How many of a run of small neighbours stay out of the merge of the rest.
fn unmerged_prefix(run: &[MergeCandidate], effort: MergeMode) -> usize {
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
fn plan<'a>(segments: &[MergeCandidate<'a>], effort: MergeMode) -> Vec<Vec<MergeCandidate<'a>>> {
    let mut groups: Vec<Range<usize>> = Vec::new();
    let rows = |group: &Range<usize>| segments[group.clone()].iter().map(|one| one.size.rows).sum::<u64>();
    let mut first = 0;
    for run in segments.chunk_by(|a, b| a.size.is_small() && b.size.is_small()) {
        let tail = first + unmerged_prefix(run, effort);
        let end = first + run.len();
        let sparse = (first..tail).filter(|&place| segments[place].has_many_deletes(effort));
        for group in sparse.map(|place| place..place + 1).chain((tail < end).then_some(tail..end)) {
            // Adjacent groups that are rewritten anyway are combined, up to a full segment.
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
pub(crate) fn groups<'a>(segments: &[MergeCandidate<'a>], effort: MergeMode) -> Vec<Vec<MergeCandidate<'a>>> {
    let mut by_partition: BTreeMap<Option<u64>, Vec<MergeCandidate>> = BTreeMap::new();
    segments.iter().for_each(|segment| by_partition.entry(segment.partition).or_default().push(*segment));
    match by_partition.get(&None) {
        Some(unpartitioned)
            if effort == MergeMode::Thorough && (segments.len() > 1 || unpartitioned[0].is_outdated) =>
        {
            let is_due = |segment: &MergeCandidate| {
                segment.partition.is_none() || segment.size.is_small() || segment.has_many_deletes(effort)
            };
            vec![segments.iter().copied().filter(is_due).collect()]
        }
        _ => by_partition.values().flat_map(|partition| plan(partition, effort)).collect(),
    }
}
