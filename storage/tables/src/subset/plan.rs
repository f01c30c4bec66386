//! How to find one segment's matching rows, decided when its turn comes.
//!
//! Each test is first tried against the segment's bounds. Those that are left run cheapest first,
//! and each narrows the candidate blocks for the next: by its index if reading that costs less than
//! scanning the candidates, and else by block bounds. None of these choices changes the answer.

use std::sync::Arc;

use roaring::RoaringBitmap;
use seine_types::Result;

use super::condition::Condition;
use crate::filter::key_set::Verdict;
use crate::filter::scan::Test;
use crate::index::{Hits, Lookup};
use crate::segment::key::Key;
use crate::segment::{Column, Directory, Segment, Segments, Summary};
use crate::spatial::{Choice, Near};

/// Costs are in rough nanoseconds. A lookup of about one leaf is made without weighing it.
const SMALL_LOOKUP_COST: u64 = 32_768;

/// Fetching a chunk to test it, and testing one scattered row of it.
const CHUNK_COST: u64 = 2_000;
const PROBE_COST: u64 = 64;

/// Testing a row of a cached chunk, and reading a byte of a leaf from its file.
const CACHED_PROBE_COST: u64 = 16;
const READ_BYTE_COST: u64 = 4;

/// The rows that a scan gets through in a nanosecond, once it has tested their values.
const SCAN_ROWS_PER_COST: u64 = 2;

/// A condition as it applies to one segment.
#[derive(Debug)]
pub(super) enum Step {
    Always(bool),
    And(Vec<Step>),
    Or(Vec<Step>),
    /// An index has answered for the column at this position.
    Index(usize, Hits),
    /// A spatial index has left these rows, by the columns at these positions.
    Rows(Vec<usize>, RoaringBitmap),
    /// The rows must be tested, in the blocks that the directory's bounds do not settle.
    Scan(Arc<Test>, Option<Arc<Directory>>),
}

/// The blocks that may have matching rows, in order, and at most how many of those rows there are.
#[derive(Clone, Debug)]
pub(super) struct Candidates {
    pub blocks: Vec<u32>,
    pub rows: u64,
}

pub(super) struct Planner<'a> {
    pub segments: &'a Segments,
    pub segment: &'a Segment,
    pub columns: &'a [Column],
    pub use_indexes: bool,
}

/// A condition after the segment's bounds have had their say.
enum Open<'a> {
    Always(bool),
    And(Vec<Open<'a>>),
    Or(Vec<Open<'a>>),
    Test(&'a Arc<Test>, &'a Summary),
    Near(&'a Near),
}

impl<'a> Planner<'a> {
    pub(super) fn plan(&self, condition: &'a Condition) -> Result<(Step, Candidates)> {
        let open = self.settle(condition)?;
        if matches!(open, Open::Always(false)) && self.use_indexes {
            return Ok((Step::Always(false), Candidates { blocks: Vec::new(), rows: 0 }));
        }
        let mut candidates =
            Candidates { blocks: (0..self.segment.blocks).collect(), rows: self.segment.rows.into() };
        Ok((self.narrow(&open, &mut candidates)?, candidates))
    }

    /// Decides all that the catalog's record can, without opening a file.
    fn settle(&self, condition: &'a Condition) -> Result<Open<'a>> {
        let (parts, is_and) = match condition {
            Condition::And(parts) => (parts, true),
            Condition::Or(parts) => (parts, false),
            Condition::Test(test) => return self.settle_test(test),
            Condition::Near(_) if !self.use_indexes => return Ok(Open::Always(true)),
            Condition::Near(near) => {
                let may_touch = near.may_touch(self.segments, self.segment, self.columns)?;
                return Ok(if may_touch { Open::Near(near) } else { Open::Always(false) });
            }
        };
        let mut open = Vec::new();
        for part in parts {
            match self.settle(part)? {
                Open::Always(passes) if passes == is_and => {}
                decisive @ Open::Always(_) => return Ok(decisive),
                part => open.push(part),
            }
        }
        Ok(match open.len() {
            0 => Open::Always(is_and),
            1 => open.remove(0),
            _ if is_and => Open::And(open),
            _ => Open::Or(open),
        })
    }

    fn settle_test(&self, test: &'a Arc<Test>) -> Result<Open<'a>> {
        let column = &self.columns[test.column];
        let Some(summary) = self.segment.summary(column.id) else {
            return Ok(Open::Always(match &column.missing {
                value if !value.is_null() && test.keys.edges.is_empty() => test.keys.starts_inside,
                value => test.keys.contains(Key::new(&column.ty, &column.ty.key(value)?)?.as_ref()),
            }));
        };
        Ok(match test.keys.verdict(&summary.bounds) {
            Verdict::None if self.use_indexes => Open::Always(false),
            Verdict::All if self.use_indexes => Open::Always(true),
            _ => Open::Test(test, summary),
        })
    }

    fn lookup(&self, test: &'a Test, summary: &Summary) -> Result<Option<Lookup<'a>>> {
        let index = summary.index.as_ref().filter(|_| self.use_indexes && self.columns[test.column].indexed);
        index.map(|index| Lookup::new(self.segments, self.segment, index, &test.keys)).transpose()
    }

    fn narrow(&self, open: &Open<'a>, candidates: &mut Candidates) -> Result<Step> {
        match open {
            Open::Always(passes) => Ok(Step::Always(*passes)),
            Open::And(parts) => self.narrow_by_all(parts, candidates),
            Open::Or(parts) => self.narrow_by_any(parts, candidates),
            Open::Near(near) => self.narrow_by_region(near, candidates),
            Open::Test(test, summary) => {
                self.narrow_by_test(test, summary, self.lookup(test, summary)?, candidates)
            }
        }
    }

    fn narrow_by_all(&self, parts: &[Open<'a>], candidates: &mut Candidates) -> Result<Step> {
        let mut priced = Vec::new();
        for part in parts {
            let lookup =
                if let Open::Test(test, summary) = part { self.lookup(test, summary)? } else { None };
            priced.push((part, lookup));
        }
        priced.sort_by_cached_key(|(_, lookup)| lookup.as_ref().map_or(u64::MAX, Lookup::cost));
        let mut steps = Vec::new();
        for (part, lookup) in priced {
            steps.push(match part {
                Open::Test(test, summary) => self.narrow_by_test(test, summary, lookup, candidates)?,
                _ => self.narrow(part, candidates)?,
            });
            if candidates.blocks.is_empty() {
                break;
            }
        }
        steps.sort_by_cached_key(|step| step.hits().unwrap_or(u64::MAX));
        Ok(Step::And(steps))
    }

    fn narrow_by_any(&self, parts: &[Open<'a>], candidates: &mut Candidates) -> Result<Step> {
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
        Ok(Step::Or(steps))
    }

    fn narrow_by_test(
        &self,
        test: &Arc<Test>,
        summary: &Summary,
        lookup: Option<Lookup>,
        candidates: &mut Candidates,
    ) -> Result<Step> {
        if !self.use_indexes {
            return Ok(Step::Scan(test.clone(), None));
        }
        if lookup.as_ref().is_some_and(|lookup| self.is_quicker_to_probe(test, lookup, candidates)) {
            return Ok(Step::Scan(test.clone(), None));
        }
        let cost = lookup.as_ref().map_or(u64::MAX, Lookup::cost);
        if let Some(lookup) = lookup.as_ref().filter(|_| cost <= SMALL_LOOKUP_COST) {
            return self.narrow_by_index(test, lookup, candidates);
        }
        let directory = self.segments.directory(self.segment, summary)?;
        let verdict = |block: u32| test.keys.verdict(&directory[block as usize].bounds);
        self.keep(candidates, u64::MAX, |block| verdict(block) != Verdict::None);
        if let Some(lookup) = &lookup {
            let unsettled = candidates.blocks.iter().filter(|&&block| verdict(block) == Verdict::Unknown);
            let values: u64 =
                unsettled.clone().map(|&block| u64::from(directory[block as usize].values())).sum();
            let scanned = values * test.cost() + self.rows_in(unsettled.clone()) / SCAN_ROWS_PER_COST;
            if cost <= scanned.min(PROBE_COST * candidates.rows) + CHUNK_COST * unsettled.count() as u64 {
                return self.narrow_by_index(test, lookup, candidates);
            }
        }
        Ok(Step::Scan(test.clone(), Some(directory)))
    }

    /// Whether the rows that earlier tests have left are cached, and fewer than the leaves are worth reading for.
    fn is_quicker_to_probe(&self, test: &Test, lookup: &Lookup, candidates: &Candidates) -> bool {
        let cost =
            CHUNK_COST * candidates.blocks.len() as u64 + CACHED_PROBE_COST * test.cost() * candidates.rows;
        let is_cached =
            |&block: &u32| self.segments.is_cached(self.segment, &self.columns[test.column], block);
        candidates.rows < self.segment.rows.into()
            && cost.max(SMALL_LOOKUP_COST) < READ_BYTE_COST * lookup.unread_bytes(self.segments)
            && candidates.blocks.iter().all(is_cached)
    }

    fn narrow_by_index(&self, test: &Test, lookup: &Lookup, candidates: &mut Candidates) -> Result<Step> {
        let hits = lookup.run(self.segments)?;
        self.keep(candidates, hits.rows, |block| hits.has_block(block));
        Ok(Step::Index(test.column, hits))
    }

    fn narrow_by_region(&self, near: &Near, candidates: &mut Candidates) -> Result<Step> {
        Ok(match near.choose(self.segments, self.segment, self.columns)? {
            Choice::Blocks(touched) => {
                self.keep(candidates, u64::MAX, |block| touched[block as usize]);
                Step::Always(true)
            }
            Choice::Rows(rows) => {
                self.keep(candidates, rows.len(), |block| {
                    rows.range(self.segment.block_rows(block)).next().is_some()
                });
                Step::Rows(near.columns.clone(), rows)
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

impl Step {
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
