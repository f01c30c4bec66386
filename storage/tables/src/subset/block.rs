//! Scans one block: selects its matching rows, and fetches its columns for them.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;
use seine_types::{Result, Type};

use super::plan::FilterStep;
use super::runtime::FilterHistory;
use super::{ScanCounters, ScanSource};
use crate::filter::key_set::ZoneMatch;
use crate::filter::scan::ValueTest;
use crate::filter::selection::Selection;
use crate::segment::{FetchedChunk, RowWindows, Segment, Segments};

pub(super) struct BlockScan<'a> {
    pub segments: &'a Arc<Segments>,
    pub source: &'a ScanSource,
    pub segment: &'a Arc<Segment>,
    pub number: u32,
    pub counters: &'a mut ScanCounters,
    /// Whether a whole chunk has been read for it.
    pub has_read: bool,
}

impl BlockScan<'_> {
    /// The numbers that its rows have in the segment.
    pub(super) fn rows(&self) -> Range<u32> {
        self.segment.block_rows(self.number)
    }

    /// The column at a position, for `rows` or for all.
    pub(super) fn fetch(&mut self, column: usize, rows: Option<&[u16]>) -> Result<FetchedChunk> {
        let fetched = self.segments.fetch(self.segment, &self.source.columns[column], self.number, rows)?;
        self.count(&fetched);
        Ok(fetched)
    }

    /// Like `fetch`, but `None` if that would read a file.
    pub(super) fn fetch_if_cached(
        &mut self,
        column: usize,
        rows: Option<&[u16]>,
    ) -> Result<Option<FetchedChunk>> {
        let fetched =
            self.segments.fetch_if_cached(self.segment, &self.source.columns[column], self.number, rows)?;
        Ok(fetched.inspect(|fetched| self.count(fetched)))
    }

    fn count(&mut self, fetched: &FetchedChunk) {
        match fetched {
            FetchedChunk::Cached(_) => self.counters.cache_hits += 1,
            FetchedChunk::Read(_) | FetchedChunk::Rows(_) => self.counters.cache_misses += 1,
        }
        self.has_read |= matches!(fetched, FetchedChunk::Read(_));
    }

    /// The runs of rows to fetch these columns for, one after another, if they are too large for one fetch.
    pub(super) fn windows(
        &self,
        columns: impl Iterator<Item = usize>,
        rows: Option<&[u16]>,
        open_blocks: usize,
    ) -> Result<Option<RowWindows>> {
        let columns = columns.map(|column| &self.source.columns[column]);
        self.segments.windows(self.segment, columns, self.number, rows, open_blocks)
    }

    pub(super) fn zone_match(&self, test: &dyn ValueTest) -> Result<ZoneMatch> {
        let Some(metadata) = self.segment.metadata(self.source.columns[test.column()].id) else {
            return Ok(ZoneMatch::Unknown);
        };
        Ok(test.zone_match(&self.segments.directory(self.segment, metadata)?[self.number as usize].zone_map))
    }

    /// The live rows that pass every step, less some that fail the run-time tests, and their number.
    pub(super) fn matches(
        &mut self,
        steps: &[&FilterStep],
        deleted: Option<&RoaringBitmap>,
        runtime_tests: &[Arc<dyn ValueTest>],
        history: &mut FilterHistory,
    ) -> Result<(Selection, usize)> {
        let mut selection =
            steps.iter().try_fold(Selection::All, |within, step| self.select(step, within))?;
        if let Some(deleted) = deleted {
            selection = self.without_deleted(selection, deleted);
        }
        let selection = history.narrow(runtime_tests, self, selection)?;
        let count = selection.count(self.rows().len());
        self.counters.rows_matched += count as u64;
        Ok((selection, count))
    }

    /// The rows `within` that pass `step`.
    fn select(&mut self, step: &FilterStep, within: Selection) -> Result<Selection> {
        Ok(match step {
            _ if within.is_empty() => Selection::NONE,
            FilterStep::Always(true) => within,
            FilterStep::Always(false) => Selection::NONE,
            FilterStep::And(steps) => {
                steps.iter().try_fold(within, |within, step| self.select(step, within))?
            }
            FilterStep::Or(steps) => steps.iter().try_fold(Selection::NONE, |passed, step| match passed {
                Selection::All => Ok(passed),
                _ => self.select(step, within.clone()).map(|more| passed.or(more)),
            })?,
            FilterStep::Index(_, hits) => {
                let damaged = || {
                    seine_types::err!(
                        DATA_CORRUPTED,
                        "an index of segment {} names rows that it lacks",
                        self.segment.id.0
                    )
                };
                within.and(hits.select(self.number, self.rows().len()).ok_or_else(damaged)?)
            }
            FilterStep::Rows(_, rows) => {
                let own = self.rows();
                within.and(Selection::List(
                    rows.range(own.clone()).map(|row| (row - own.start) as u16).collect(),
                ))
            }
            FilterStep::Scan(test, directory) => {
                let zone_map = directory.as_ref().map(|directory| &directory[self.number as usize].zone_map);
                match zone_map.map_or(ZoneMatch::Unknown, |zone_map| test.keys.zone_match(zone_map)) {
                    ZoneMatch::None => Selection::NONE,
                    ZoneMatch::Unknown => self
                        .scan(&**test, within.listed_if_at_most(Selection::most_listed(self.rows().len())))?,
                    ZoneMatch::All => within,
                }
            }
        })
    }

    pub(super) fn scan(&mut self, test: &dyn ValueTest, within: Selection) -> Result<Selection> {
        let ty = &self.source.columns[test.column()].ty;
        let listed = match &within {
            Selection::List(rows) => Some(rows.as_slice()),
            Selection::All | Selection::Mask(_) => None,
        };
        let fetched = if let Some(fetched) = self.fetch_if_cached(test.column(), listed)? {
            fetched
        } else if let Some(windows) = self.windows([test.column()].into_iter(), listed, 1)? {
            let mut passed = Vec::new();
            for rows in windows {
                let fetched = self.fetch(test.column(), Some(&rows))?;
                passed.extend(passing_rows(test, ty, &fetched, rows)?);
            }
            return Ok(within.and(Selection::List(passed)));
        } else {
            self.fetch(test.column(), listed)?
        };
        Ok(match within {
            Selection::List(rows) => Selection::List(passing_rows(test, ty, &fetched, rows)?),
            within => within.and(Selection::Mask(test.all_rows(ty, fetched.chunk())?)),
        })
    }

    fn without_deleted(&self, selection: Selection, deleted: &RoaringBitmap) -> Selection {
        let rows = self.rows();
        match selection {
            Selection::List(mut listed) => {
                listed.retain(|&row| !deleted.contains(rows.start + u32::from(row)));
                Selection::List(listed)
            }
            _ if deleted.range(rows.clone()).next().is_none() => selection,
            _ => {
                let mut mask = selection.into_mask(rows.len());
                deleted.range(rows.clone()).for_each(|row| mask.clear((row - rows.start) as usize));
                Selection::Mask(mask)
            }
        }
    }
}

/// Those of `rows` that pass, given what was fetched for them.
fn passing_rows(
    test: &dyn ValueTest,
    ty: &Type,
    fetched: &FetchedChunk,
    mut rows: Vec<u16>,
) -> Result<Vec<u16>> {
    let passed = match fetched {
        FetchedChunk::Cached(chunk) | FetchedChunk::Read(chunk) => test.some_rows(ty, chunk, &rows)?,
        FetchedChunk::Rows(chunk) => test.all_rows(ty, chunk)?,
    };
    // A branchless filter: write every row, and advance only past those that pass.
    let mut kept = 0;
    for position in 0..rows.len() {
        rows[kept] = rows[position];
        kept += usize::from(passed.get(position));
    }
    rows.truncate(kept);
    Ok(rows)
}
