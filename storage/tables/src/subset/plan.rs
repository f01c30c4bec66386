//! Plans the scan of one segment, just before it is read.
//!
//! Each filter is first tried against the segment's zone map. The undecided ones run cheapest first, and
//! each narrows the candidate blocks for the next: by its index if reading that costs less than scanning
//! the candidates, and otherwise by the blocks' zone maps. These choices affect only speed.

use std::sync::Arc;

use roaring::RoaringBitmap;
use seine_types::Result;

use super::condition::Condition;
use super::runtime::TopNFilter;
use crate::filter::key_set::ZoneMatch;
use crate::filter::scan::{ColumnFilter, ValueTest};
use crate::index::{Hits, Lookup};
use crate::segment::key::Key;
use crate::segment::{ChunkDirectory, ColumnMetadata, Segment, SegmentColumn, Segments};
use crate::spatial::{RegionFilter, SpatialCandidates};

/// Costs are in approximate nanoseconds. A lookup this cheap (about one leaf) is always made.
const SMALL_LOOKUP_COST: u64 = 32_768;

/// Fetching a chunk to test it, and testing one scattered row of it.
const CHUNK_COST: u64 = 2_000;
const PROBE_COST: u64 = 64;

/// Testing a row of a cached chunk, and reading a byte of a leaf from its file.
const CACHED_PROBE_COST: u64 = 16;
const READ_BYTE_COST: u64 = 4;

/// The rows that a scan handles per nanosecond, apart from testing their values.
const SCAN_ROWS_PER_COST: u64 = 2;

/// A condition as it applies to one segment.
#[derive(Debug)]
pub(super) enum FilterStep {
    Always(bool),
    And(Vec<FilterStep>),
    Or(Vec<FilterStep>),
    /// An index has answered for the column at this position.
    Index(usize, Hits),
    /// A spatial index has left these rows, by the columns at these positions.
    Rows(Vec<usize>, RoaringBitmap),
    /// The rows must be tested, in the blocks that the directory's bounds do not settle.
    Scan(Arc<ColumnFilter>, Option<Arc<ChunkDirectory>>),
}

/// The blocks that may have matching rows, in order, and at most how many of those rows there are.
#[derive(Clone, Debug)]
pub(super) struct Candidates {
    pub blocks: Vec<u32>,
    pub rows: u64,
}

pub(super) struct SegmentPlanner<'a> {
    pub segments: &'a Segments,
    pub segment: &'a Segment,
    pub columns: &'a [SegmentColumn],
    pub use_indexes: bool,
}

/// The part of a condition that the segment's zone maps leave undecided.
enum Residual<'a> {
    Always(bool),
    And(Vec<Residual<'a>>),
    Or(Vec<Residual<'a>>),
    Test(&'a Arc<ColumnFilter>, &'a ColumnMetadata),
    Near(&'a RegionFilter),
}

impl<'a> SegmentPlanner<'a> {
    pub(super) fn plan(&self, condition: &'a Condition) -> Result<(FilterStep, Candidates)> {
        let residual = self.simplify(condition)?;
        if matches!(residual, Residual::Always(false)) && self.use_indexes {
            return Ok((FilterStep::Always(false), Candidates { blocks: Vec::new(), rows: 0 }));
        }
        let mut candidates =
            Candidates { blocks: (0..self.segment.blocks).collect(), rows: self.segment.rows.into() };
        Ok((self.narrow(&residual, &mut candidates)?, candidates))
    }

    pub(super) fn narrow_by_zone_maps(
        &self,
        test: &dyn ValueTest,
        candidates: &mut Candidates,
    ) -> Result<()> {
        if let Some(directory) = self.directory_for(test.column(), candidates)? {
            self.keep(candidates, u64::MAX, |block| {
                test.zone_match(&directory[block as usize].zone_map) != ZoneMatch::None
            });
        }
        Ok(())
    }

    pub(super) fn sort_best_first(&self, top_n: &TopNFilter, candidates: &mut Candidates) -> Result<()> {
        if let Some(directory) = self.directory_for(top_n.column, candidates)? {
            let zone_map = |block: u32| Some(&directory[block as usize].zone_map);
            candidates.blocks.sort_by(|&a, &b| top_n.best_first(zone_map(a), zone_map(b)));
        }
        Ok(())
    }

    /// `None` if the segment is older than the column, or no block is left.
    fn directory_for(&self, column: usize, candidates: &Candidates) -> Result<Option<Arc<ChunkDirectory>>> {
        let metadata =
            self.segment.metadata(self.columns[column].id).filter(|_| !candidates.blocks.is_empty());
        metadata.map(|metadata| self.segments.directory(self.segment, metadata)).transpose()
    }

    /// Simplifies a condition by the segment's zone maps, without opening a file.
    fn simplify(&self, condition: &'a Condition) -> Result<Residual<'a>> {
        let (parts, is_and) = match condition {
            Condition::And(parts) => (parts, true),
            Condition::Or(parts) => (parts, false),
            Condition::Test(test) => return self.simplify_filter(test),
            Condition::Near(_) if !self.use_indexes => return Ok(Residual::Always(true)),
            Condition::Near(near) => {
                let may_touch = near.may_touch(self.segments, self.segment, self.columns)?;
                return Ok(if may_touch { Residual::Near(near) } else { Residual::Always(false) });
            }
        };
        let mut residual = Vec::new();
        for part in parts {
            match self.simplify(part)? {
                Residual::Always(passes) if passes == is_and => {}
                decisive @ Residual::Always(_) => return Ok(decisive),
                part => residual.push(part),
            }
        }
        Ok(match residual.len() {
            0 => Residual::Always(is_and),
            1 => residual.remove(0),
            _ if is_and => Residual::And(residual),
            _ => Residual::Or(residual),
        })
    }

    fn simplify_filter(&self, test: &'a Arc<ColumnFilter>) -> Result<Residual<'a>> {
        let column = &self.columns[test.column];
        let Some(metadata) = self.segment.metadata(column.id) else {
            return Ok(Residual::Always(match &column.missing {
                value if !value.is_null() && test.keys.edges.is_empty() => test.keys.starts_inside,
                value => test.keys.contains(Key::new(&column.ty, &column.ty.key(value)?)?.as_ref()),
            }));
        };
        Ok(match test.keys.zone_match(&metadata.zone_map) {
            ZoneMatch::None if self.use_indexes => Residual::Always(false),
            ZoneMatch::All if self.use_indexes => Residual::Always(true),
            _ => Residual::Test(test, metadata),
        })
    }

    fn lookup(&self, test: &'a ColumnFilter, metadata: &ColumnMetadata) -> Result<Option<Lookup<'a>>> {
        let index = metadata.index.as_ref().filter(|_| self.use_indexes && self.columns[test.column].indexed);
        index.map(|index| Lookup::new(self.segments, self.segment, index, &test.keys)).transpose()
    }

    fn narrow(&self, residual: &Residual<'a>, candidates: &mut Candidates) -> Result<FilterStep> {
        match residual {
            Residual::Always(passes) => Ok(FilterStep::Always(*passes)),
            Residual::And(parts) => self.narrow_by_all(parts, candidates),
            Residual::Or(parts) => self.narrow_by_any(parts, candidates),
            Residual::Near(near) => self.narrow_by_region(near, candidates),
            Residual::Test(test, metadata) => {
                self.narrow_by_filter(test, metadata, self.lookup(test, metadata)?, candidates)
            }
        }
    }

    fn narrow_by_all(&self, parts: &[Residual<'a>], candidates: &mut Candidates) -> Result<FilterStep> {
        let mut costed = Vec::new();
        for part in parts {
            let lookup =
                if let Residual::Test(test, metadata) = part { self.lookup(test, metadata)? } else { None };
            costed.push((part, lookup));
        }
        costed.sort_by_cached_key(|(_, lookup)| lookup.as_ref().map_or(u64::MAX, Lookup::cost));
        let mut steps = Vec::new();
        for (part, lookup) in costed {
            steps.push(match part {
                Residual::Test(test, metadata) => {
                    self.narrow_by_filter(test, metadata, lookup, candidates)?
                }
                _ => self.narrow(part, candidates)?,
            });
            if candidates.blocks.is_empty() {
                break;
            }
        }
        steps.sort_by_cached_key(|step| step.hits().unwrap_or(u64::MAX));
        Ok(FilterStep::And(steps))
    }

    fn narrow_by_any(&self, parts: &[Residual<'a>], candidates: &mut Candidates) -> Result<FilterStep> {
        let mut steps = Vec::new();
        let mut is_candidate = vec![false; self.segment.blocks as usize];
        let mut rows = 0;
        for part in parts {
            let mut own = candidates.clone();
            steps.push(self.narrow(part, &mut own)?);
            own.blocks.iter().for_each(|&block| is_candidate[block as usize] = true);
            rows += own.rows;
        }
        self.keep(candidates, rows, |block| is_candidate[block as usize]);
        Ok(FilterStep::Or(steps))
    }

    fn narrow_by_filter(
        &self,
        test: &Arc<ColumnFilter>,
        metadata: &ColumnMetadata,
        lookup: Option<Lookup>,
        candidates: &mut Candidates,
    ) -> Result<FilterStep> {
        if !self.use_indexes {
            return Ok(FilterStep::Scan(test.clone(), None));
        }
        if lookup.as_ref().is_some_and(|lookup| self.is_quicker_to_probe(test, lookup, candidates)) {
            return Ok(FilterStep::Scan(test.clone(), None));
        }
        let cost = lookup.as_ref().map_or(u64::MAX, Lookup::cost);
        if let Some(lookup) = lookup.as_ref().filter(|_| cost <= SMALL_LOOKUP_COST) {
            return self.narrow_by_index(test, lookup, candidates);
        }
        let directory = self.segments.directory(self.segment, metadata)?;
        let zone_match = |block: u32| test.keys.zone_match(&directory[block as usize].zone_map);
        self.keep(candidates, u64::MAX, |block| zone_match(block) != ZoneMatch::None);
        if let Some(lookup) = &lookup {
            let unsettled =
                candidates.blocks.iter().filter(|&&block| zone_match(block) == ZoneMatch::Unknown);
            let values: u64 =
                unsettled.clone().map(|&block| u64::from(directory[block as usize].values())).sum();
            let scanned = values * test.cost() + self.rows_in(unsettled.clone()) / SCAN_ROWS_PER_COST;
            if cost <= scanned.min(PROBE_COST * candidates.rows) + CHUNK_COST * unsettled.count() as u64 {
                return self.narrow_by_index(test, lookup, candidates);
            }
        }
        Ok(FilterStep::Scan(test.clone(), Some(directory)))
    }

    /// Whether testing the remaining candidate rows, which must be cached, is cheaper than reading the
    /// index's leaves.
    fn is_quicker_to_probe(&self, test: &ColumnFilter, lookup: &Lookup, candidates: &Candidates) -> bool {
        let cost =
            CHUNK_COST * candidates.blocks.len() as u64 + CACHED_PROBE_COST * test.cost() * candidates.rows;
        let is_cached =
            |&block: &u32| self.segments.is_cached(self.segment, &self.columns[test.column], block);
        candidates.rows < self.segment.rows.into()
            && cost.max(SMALL_LOOKUP_COST) < READ_BYTE_COST * lookup.unread_bytes(self.segments)
            && candidates.blocks.iter().all(is_cached)
    }

    fn narrow_by_index(
        &self,
        test: &ColumnFilter,
        lookup: &Lookup,
        candidates: &mut Candidates,
    ) -> Result<FilterStep> {
        let hits = lookup.run(self.segments)?;
        self.keep(candidates, hits.rows, |block| hits.has_block(block));
        Ok(FilterStep::Index(test.column, hits))
    }

    fn narrow_by_region(&self, near: &RegionFilter, candidates: &mut Candidates) -> Result<FilterStep> {
        Ok(match near.choose(self.segments, self.segment, self.columns)? {
            SpatialCandidates::Blocks(touched) => {
                self.keep(candidates, u64::MAX, |block| touched[block as usize]);
                FilterStep::Always(true)
            }
            SpatialCandidates::Rows(rows) => {
                self.keep(candidates, rows.len(), |block| {
                    rows.range(self.segment.block_rows(block)).next().is_some()
                });
                FilterStep::Rows(near.columns.clone(), rows)
            }
        })
    }

    fn keep(&self, candidates: &mut Candidates, most_rows: u64, stays: impl Fn(u32) -> bool) {
        candidates.blocks.retain(|&block| stays(block));
        candidates.rows = candidates.rows.min(most_rows).min(self.rows_in(candidates.blocks.iter()));
    }

    fn rows_in<'b>(&self, blocks: impl Iterator<Item = &'b u32>) -> u64 {
        blocks.map(|&block| self.segment.block_rows(block).len() as u64).sum()
    }
}

impl FilterStep {
    /// At most how many rows pass, if indexes alone say so.
    fn hits(&self) -> Option<u64> {
        match self {
            Self::Index(_, hits) => Some(hits.rows),
            Self::Rows(_, rows) => Some(rows.len()),
            Self::And(steps) => steps.first()?.hits(),
            Self::Or(steps) => steps.iter().map(Self::hits).sum(),
            Self::Always(_) | Self::Scan(..) => None,
        }
    }

    /// Calls `visit` with the position and the number of hits of each index in use.
    pub(super) fn indexes(&self, visit: &mut dyn FnMut(usize, u64)) {
        match self {
            Self::Index(column, hits) => visit(*column, hits.rows),
            Self::Rows(columns, rows) => columns.iter().for_each(|&column| visit(column, rows.len())),
            Self::And(steps) | Self::Or(steps) => steps.iter().for_each(|step| step.indexes(visit)),
            Self::Always(_) | Self::Scan(..) => {}
        }
    }
}
