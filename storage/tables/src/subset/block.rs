//! One block's turn: which of its rows match, and fetching its columns for them.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;
use seine_types::{Result, Type};

use super::plan::Step;
use super::{Counters, Source};
use crate::filter::key_set::Verdict;
use crate::filter::scan::Test;
use crate::filter::selection::Selection;
use crate::segment::{Fetched, Segment, Segments, Windows};

pub(super) struct Block<'a> {
    pub segments: &'a Arc<Segments>,
    pub source: &'a Source,
    pub segment: &'a Arc<Segment>,
    pub number: u32,
    pub counters: &'a mut Counters,
    /// Whether a whole chunk has been read for it.
    pub has_read: bool,
}

impl Block<'_> {
    /// The numbers that its rows have in the segment.
    pub(super) fn rows(&self) -> Range<u32> {
        self.segment.block_rows(self.number)
    }

    /// The column at a position, for `rows` or for all.
    pub(super) fn fetch(&mut self, column: usize, rows: Option<&[u16]>) -> Result<Fetched> {
        let fetched = self.segments.fetch(self.segment, &self.source.columns[column], self.number, rows)?;
        self.count(&fetched);
        Ok(fetched)
    }

    /// The same, if it needs no read.
    pub(super) fn fetch_if_at_hand(
        &mut self,
        column: usize,
        rows: Option<&[u16]>,
    ) -> Result<Option<Fetched>> {
        let fetched =
            self.segments.fetch_if_at_hand(self.segment, &self.source.columns[column], self.number, rows)?;
        Ok(fetched.inspect(|fetched| self.count(fetched)))
    }

    fn count(&mut self, fetched: &Fetched) {
        match fetched {
            Fetched::Cached(_) => self.counters.cache_hits += 1,
            Fetched::Read(_) | Fetched::Rows(_) => self.counters.cache_misses += 1,
        }
        self.has_read |= matches!(fetched, Fetched::Read(_));
    }

    /// The runs of rows to fetch these columns for, one after another, if they are too large for one fetch.
    pub(super) fn windows(
        &self,
        columns: impl Iterator<Item = usize>,
        rows: Option<&[u16]>,
        open_blocks: usize,
    ) -> Result<Option<Windows>> {
        let columns = columns.map(|column| &self.source.columns[column]);
        self.segments.windows(self.segment, columns, self.number, rows, open_blocks)
    }

    /// The live rows that pass every step, and their number.
    pub(super) fn matches(
        &mut self,
        steps: &[&Step],
        deleted: Option<&RoaringBitmap>,
    ) -> Result<(Selection, usize)> {
        let mut selection =
            steps.iter().try_fold(Selection::All, |within, step| self.select(step, within))?;
        if let Some(deleted) = deleted {
            selection = self.without_deleted(selection, deleted);
        }
        let count = selection.count(self.rows().len());
        self.counters.rows_matched += count as u64;
        Ok((selection, count))
    }

    /// The rows `within` that pass `step`.
    fn select(&mut self, step: &Step, within: Selection) -> Result<Selection> {
        Ok(match step {
            _ if within.is_empty() => Selection::NONE,
            Step::Always(true) => within,
            Step::Always(false) => Selection::NONE,
            Step::And(steps) => steps.iter().try_fold(within, |within, step| self.select(step, within))?,
            Step::Or(steps) => steps.iter().try_fold(Selection::NONE, |passed, step| match passed {
                Selection::All => Ok(passed),
                _ => self.select(step, within.clone()).map(|more| passed.or(more)),
            })?,
            Step::Index(_, hits) => {
                let damaged = || {
                    seine_types::err!(
                        DATA_CORRUPTED,
                        "an index of segment {} names rows that it lacks",
                        self.segment.id.0
                    )
                };
                within.and(hits.select(self.number, self.rows().len()).ok_or_else(damaged)?)
            }
            Step::Rows(_, rows) => {
                let own = self.rows();
                within.and(Selection::List(
                    rows.range(own.clone()).map(|row| (row - own.start) as u16).collect(),
                ))
            }
            Step::Scan(test, directory) => {
                let bounds = directory.as_ref().map(|directory| &directory[self.number as usize].bounds);
                match bounds.map_or(Verdict::Unknown, |bounds| test.keys.verdict(bounds)) {
                    Verdict::None => Selection::NONE,
                    Verdict::Unknown => self.scan(test, within.listed_if_few())?,
                    Verdict::All => within,
                }
            }
        })
    }

    fn scan(&mut self, test: &Test, within: Selection) -> Result<Selection> {
        let ty = &self.source.columns[test.column].ty;
        let listed = match &within {
            Selection::List(rows) => Some(rows.as_slice()),
            Selection::All | Selection::Mask(_) => None,
        };
        let fetched = if let Some(fetched) = self.fetch_if_at_hand(test.column, listed)? {
            fetched
        } else if let Some(windows) = self.windows([test.column].into_iter(), listed, 1)? {
            let mut passed = Vec::new();
            for rows in windows {
                let fetched = self.fetch(test.column, Some(&rows))?;
                passed.extend(passing_rows(test, ty, &fetched, rows)?);
            }
            return Ok(within.and(Selection::List(passed)));
        } else {
            self.fetch(test.column, listed)?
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
fn passing_rows(test: &Test, ty: &Type, fetched: &Fetched, mut rows: Vec<u16>) -> Result<Vec<u16>> {
    let passed = match fetched {
        Fetched::Cached(chunk) | Fetched::Read(chunk) => test.some_rows(ty, chunk, &rows)?,
        Fetched::Rows(chunk) => test.all_rows(ty, chunk)?,
    };
    // Writing every row and counting only those that pass avoids a branch that would mispredict.
    let mut kept = 0;
    for position in 0..rows.len() {
        rows[kept] = rows[position];
        kept += usize::from(passed.get(position));
    }
    rows.truncate(kept);
    Ok(rows)
}
