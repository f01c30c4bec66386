//! The tables that a scan reads, prepared once and shared by many scans.
//!
//! Collecting the columns and segments of a thousand members takes longer than a selective query does. So a
//! committed snapshot caches the result for each cluster, with the members' zone maps in one array per
//! column. Pruning a member then takes a few nanoseconds.

use std::cmp::Reverse;
use std::sync::OnceLock;

use seine_types::{Oid, Result};

use super::condition::Condition;
use super::{Predicate, ScanCounters, ScanSource};
use crate::filter::key_set::ZoneMatch;
use crate::segment::{Segments, Statistics, ZoneMap};

/// How many of the largest segments tell how wide the rows are.
const SAMPLED_SEGMENTS: usize = 4;

/// A cluster's members, or one table.
#[derive(Debug)]
pub struct Members {
    sources: Vec<ScanSource>,
    /// The columns, by position.
    columns: Vec<MemberColumn>,
    segments: u64,
    blocks: u64,
}

#[derive(Debug, Default)]
struct MemberColumn {
    indexed: bool,
    /// Each member's zone map. `None` if one of its segments is older than the column.
    zone_map: OnceLock<Vec<Option<ZoneMap>>>,
    statistics: OnceLock<Result<Statistics>>,
}

/// How many segments and blocks some tables have.
fn extent(sources: &[ScanSource]) -> (u64, u64) {
    let segments = sources.iter().flat_map(|source| &source.segments);
    segments.fold((0, 0), |(segments, blocks), live| (segments + 1, blocks + u64::from(live.segment.blocks)))
}

/// A member's zone map for a column. Its counts show only whether there are values and NULLs, since a
/// table's row count may overflow them.
fn zone_map_of(source: &ScanSource, position: usize) -> Option<ZoneMap> {
    let mut all = ZoneMap::default();
    for live in &source.segments {
        let ZoneMap { rows, nulls, range, .. } =
            &live.segment.metadata(source.columns[position].id)?.zone_map;
        let has_values = u32::from(rows > nulls);
        let has_nulls = u32::from(*nulls > 0);
        all.merge(&ZoneMap {
            rows: has_values + has_nulls,
            nulls: has_nulls,
            range: range.clone(),
            cover: None,
        });
    }
    Some(all)
}

impl Members {
    pub(crate) fn new(sources: Vec<ScanSource>, width: usize) -> Self {
        let indexed = |position: usize| sources.iter().any(|source| source.columns[position].indexed);
        let columns =
            (0..width).map(|position| MemberColumn { indexed: indexed(position), ..MemberColumn::default() });
        let columns = columns.collect();
        let (segments, blocks) = extent(&sources);
        Self { sources, columns, segments, blocks }
    }

    pub fn all(&self) -> &[ScanSource] {
        &self.sources
    }

    /// Whether any member has an index on the column at this position.
    pub fn is_indexed(&self, position: usize) -> bool {
        self.columns[position].indexed
    }

    /// A column's statistics over every member, deleted rows included.
    pub fn statistics(&self, position: usize) -> Result<&Statistics> {
        let merged = self.columns[position].statistics.get_or_init(|| {
            let mut merged = Statistics::default();
            for source in &self.sources {
                for live in &source.segments {
                    merged.merge(&live.segment.statistics(&source.columns[position])?);
                }
            }
            Ok(merged)
        });
        merged.as_ref().map_err(Clone::clone)
    }

    /// About how many bytes of strings a row has in the columns at these positions.
    pub fn string_bytes_per_row(&self, positions: &[usize], segments: &Segments) -> Result<usize> {
        let each =
            self.sources.iter().flat_map(|source| source.segments.iter().map(move |live| (source, live)));
        let mut sample: Vec<_> = each.collect();
        if sample.len() > SAMPLED_SEGMENTS {
            sample
                .select_nth_unstable_by_key(SAMPLED_SEGMENTS, |(_, live)| Reverse(live.segment.data_bytes()));
            sample.truncate(SAMPLED_SEGMENTS);
        }
        let mut bytes = 0;
        let mut rows = 0;
        for (source, live) in sample {
            for metadata in positions.iter().filter_map(|&at| live.segment.metadata(source.columns[at].id)) {
                bytes += segments.string_bytes(&live.segment, metadata)?;
            }
            rows += live.segment.rows as usize;
        }
        Ok(bytes / rows.max(1))
    }

    /// The members that may have a row that passes, of those that `only` lists if it is given. The counters
    /// have the totals of the others.
    pub fn select(
        &self,
        predicate: &Predicate,
        only: Option<&[Oid]>,
    ) -> Result<(Vec<ScanSource>, ScanCounters)> {
        let [first, _, ..] = &self.sources[..] else {
            return Ok((self.sources.clone(), ScanCounters::default()));
        };
        let condition = Condition::new(predicate, &first.columns)?;
        let kept = self.sources.iter().enumerate().filter(|(member, source)| {
            only.is_none_or(|tables| tables.contains(&source.table)) && self.may_pass(&condition, *member)
        });
        let kept: Vec<_> = kept.map(|(_, source)| source.clone()).collect();
        let (segments, blocks) = extent(&kept);
        let segments_total = self.segments - segments;
        let blocks_total = self.blocks - blocks;
        Ok((kept, ScanCounters { segments_total, blocks_total, ..ScanCounters::default() }))
    }

    fn may_pass(&self, condition: &Condition, member: usize) -> bool {
        match condition {
            Condition::And(parts) => parts.iter().all(|part| self.may_pass(part, member)),
            Condition::Or(parts) => parts.iter().any(|part| self.may_pass(part, member)),
            Condition::Near(_) => true,
            Condition::Test(test) => {
                let each = || self.sources.iter().map(|source| zone_map_of(source, test.column)).collect();
                let zone_map = &self.columns[test.column].zone_map.get_or_init(each)[member];
                zone_map.as_ref().is_none_or(|zone_map| test.keys.zone_match(zone_map) != ZoneMatch::None)
            }
        }
    }
}
