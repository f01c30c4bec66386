//! Run-time filters: what the operators above a scan know of the rows that they will drop.
//!
//! They affect only speed, since those operators test the rows again. So a reader always skips the blocks that a
//! filter rules out by their zone maps, but tests rows only while that drops enough of them.

use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use arrow::compute::SortOptions;
use parking_lot::Mutex;
use seine_types::{Result, Value};

use super::block::BlockScan;
use crate::filter::join_keys::JoinKeyFilter;
use crate::filter::key_set::{KeySet, ZoneMatch};
use crate::filter::scan::{ColumnFilter, ValueTest};
use crate::filter::selection::Selection;
use crate::segment::key::Key;
use crate::segment::{SegmentColumn, ZoneMap};

/// A filter that passes more of a block's rows than this rests for some blocks, twice as many each time.
const MAX_USEFUL_SELECTIVITY: f64 = 0.7;
const FIRST_REST_BLOCKS: u32 = 4;
const MAX_REST_BLOCKS: u32 = 64;
/// A key's test costs more than a comparison, so it visits single rows unless more than one in this many are left.
const DENSE_RATIO: usize = 3;

#[derive(Debug, Default)]
pub struct RuntimeFilters {
    pub join_keys: Vec<Arc<JoinKeyFilter>>,
    /// With this, readers visit the most promising segments and blocks first, so no ordered reader may be used.
    pub top_n: Option<TopNFilter>,
}

/// Drops the rows that sort after a threshold, which a top-N tightens as it meets better rows.
#[derive(Clone, Debug)]
pub struct TopNFilter {
    pub column: usize,
    pub options: SortOptions,
    /// Whether rows that equal the threshold pass, for a later sort key to decide.
    pub keeps_ties: bool,
    pub threshold: SharedThreshold,
}

/// A key. `None` until the top-N has enough rows.
pub type SharedThreshold = Arc<Mutex<Option<Value>>>;

impl TopNFilter {
    /// The test as of now. `None` if all rows pass.
    fn test(&self, columns: &[SegmentColumn]) -> Result<Option<ColumnFilter>> {
        let Some(threshold) = self.threshold.lock().clone() else { return Ok(None) };
        let SortOptions { descending, nulls_first } = self.options;
        let bound = if self.keeps_ties { Bound::Included } else { Bound::Excluded };
        let keys = match Key::new(&columns[self.column].ty, &threshold)? {
            None if !nulls_first => return Ok(None),
            None if !self.keeps_ties => return Ok(Some(ColumnFilter::new(self.column, KeySet::EMPTY))),
            None => KeySet::EMPTY,
            Some(key) if descending => KeySet::between(bound(key), Bound::Unbounded),
            Some(key) => KeySet::between(Bound::Unbounded, bound(key)),
        };
        let keys = if nulls_first { keys.combine(&KeySet::NULL, |a, b| a || b) } else { keys };
        Ok(Some(ColumnFilter::new(self.column, keys)))
    }

    /// Orders zones by the best row that each may have. Those that tell nothing come last.
    pub(super) fn best_first(&self, a: Option<&ZoneMap>, b: Option<&ZoneMap>) -> Ordering {
        let leads =
            |zone: Option<&ZoneMap>| self.options.nulls_first && zone.is_some_and(|zone| zone.nulls > 0);
        let ranges = [a, b].map(|zone| zone.and_then(|zone| zone.range.as_ref()));
        leads(b).cmp(&leads(a)).then(match ranges {
            [Some((_, a)), Some((_, b))] if self.options.descending => b.cmp(a),
            [Some((a, _)), Some((b, _))] => a.cmp(b),
            [a, b] => b.is_some().cmp(&a.is_some()),
        })
    }
}

impl RuntimeFilters {
    /// The tests as of now. Each keeps its position from one call to the next.
    pub(super) fn tests(&self, columns: &[SegmentColumn]) -> Result<Vec<Arc<dyn ValueTest>>> {
        let mut tests = Vec::from_iter(self.join_keys.iter().map(|keys| keys.clone() as Arc<dyn ValueTest>));
        if let Some(test) = self.top_n.as_ref().map(|top_n| top_n.test(columns)).transpose()?.flatten() {
            tests.push(Arc::new(test));
        }
        Ok(tests)
    }
}

/// What one reader has seen of each test. The most selective one runs first.
#[derive(Debug, Default)]
pub(super) struct FilterHistory {
    records: Vec<TestRecord>,
}

#[derive(Debug, Default)]
struct TestRecord {
    test: usize,
    /// In the last block that it tested.
    selectivity: f64,
    rest_blocks: u32,
    last_rest_blocks: u32,
}

impl FilterHistory {
    /// Drops from a selection some of the rows that fail the tests.
    pub(super) fn narrow(
        &mut self,
        tests: &[Arc<dyn ValueTest>],
        block: &mut BlockScan,
        mut selection: Selection,
    ) -> Result<Selection> {
        if tests.is_empty() {
            return Ok(selection);
        }
        let new = (self.records.len()..tests.len()).map(|test| TestRecord { test, ..TestRecord::default() });
        self.records.extend(new);
        self.records.sort_by(|a, b| a.selectivity.total_cmp(&b.selectivity));
        let block_rows = block.rows().len();
        for record in &mut self.records {
            let before = selection.count(block_rows);
            let Some(test) = tests.get(record.test).filter(|_| before > 0) else { continue };
            if record.rest_blocks > 0 {
                record.rest_blocks -= 1;
            } else if block.zone_match(&**test)? != ZoneMatch::All {
                selection = block.scan(&**test, selection.listed_if_at_most(block_rows / DENSE_RATIO))?;
                record.note(selection.count(block_rows) as f64 / before as f64);
            }
        }
        Ok(selection)
    }
}

impl TestRecord {
    fn note(&mut self, selectivity: f64) {
        self.selectivity = selectivity;
        if selectivity > MAX_USEFUL_SELECTIVITY {
            self.rest_blocks = (2 * self.last_rest_blocks).clamp(FIRST_REST_BLOCKS, MAX_REST_BLOCKS);
        }
        self.last_rest_blocks = self.rest_blocks;
    }
}
