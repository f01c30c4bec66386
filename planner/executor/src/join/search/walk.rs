//! Gives the candidates of one batch of probe rows, a bounded number of pairs at a time.

use std::ops::Range;
use std::sync::Arc;

use seine_types::Result;
use seine_types::vector::Batch;

use super::SearchIndex;
use super::arm::ArmProbes;
use crate::join::output::Pairs;
use crate::keys::KeyColumn;

pub(in crate::join) struct SearchWalk {
    probes: Probes,
    /// In the order of the probe rows.
    cursors: Vec<Cursor>,
    /// The cursors before this one have ended, or have had their turn in this round.
    next_cursor: usize,
    rounds: u32,
}

struct Probes {
    index: Arc<SearchIndex>,
    arms: Vec<ArmProbes>,
    shared_keys: Vec<KeyColumn>,
    unbounded: Vec<bool>,
}

/// How far one probe row has got.
struct Cursor {
    probe_row: u32,
    /// The number of an arm. After the arms come the build rows that no arm could place, and then the end.
    stage: u32,
    /// The positions that are left of this stage.
    span: Range<u32>,
}

impl SearchWalk {
    pub(in crate::join) fn new(index: &Arc<SearchIndex>, batch: &Batch) -> Result<Self> {
        let searcher = &index.searcher;
        let shared_keys = KeyColumn::all(&batch.arrays(&searcher.shared_keys.probe_positions)?)?;
        // Unbounded build rows come last, which would break an order.
        let mut unbounded = vec![index.keeps_order && !index.unbounded_rows.is_empty(); batch.rows];
        let arms = searcher.arms.iter().zip(&index.arms);
        let arms = arms.map(|(arm, index)| arm.probes(index, batch, &shared_keys, &mut unbounded));
        let arms = arms.collect::<Result<Vec<_>>>()?;
        let probes = Probes { index: index.clone(), arms, shared_keys, unbounded };

        let may_match = |row: &usize| {
            searcher.shared_keys.nulls_match || !probes.shared_keys.iter().any(|key| key.is_null(*row))
        };
        let cursor = |row: usize| {
            let stage = if probes.unbounded[row] { probes.arms.len() } else { 0 };
            Cursor { probe_row: row as u32, stage: stage as u32, span: probes.span(row, stage) }
        };
        let cursors = (0..batch.rows).filter(may_match).map(cursor).collect();
        Ok(Self { probes, cursors, next_cursor: 0, rounds: 0 })
    }

    /// The first probe row that has candidates left for [`Self::next_pairs`].
    pub(in crate::join) fn first_open_row(&self) -> Option<usize> {
        self.cursors.get(self.next_cursor).map(|cursor| cursor.probe_row as usize)
    }

    /// Finishes one probe row before it starts the next. A build row that is not wanted never is again.
    pub(in crate::join) fn next_pairs(&mut self, max_pairs: usize, is_wanted: impl Fn(u32) -> bool) -> Pairs {
        let mut pairs = Pairs::with_capacity(max_pairs.min(self.cursors.len()));
        while let Some(cursor) = self.cursors.get_mut(self.next_cursor) {
            if self.probes.add_pairs(cursor, max_pairs, &is_wanted, &mut pairs) {
                break;
            }
            self.next_cursor += 1;
        }
        self.probes.with_equal_keys(pairs)
    }

    /// For probe rows that need only a few matches: gives each about as many candidates as it still lacks, and twice
    /// as many in each later round. `None` once no row that lacks any has a candidate left.
    pub(in crate::join) fn next_round(
        &mut self,
        max_pairs: usize,
        lacking: impl Fn(usize) -> usize,
    ) -> Option<Pairs> {
        if self.next_cursor == self.cursors.len() {
            let last_stage = self.probes.arms.len() as u32;
            self.cursors
                .retain(|cursor| cursor.stage <= last_stage && lacking(cursor.probe_row as usize) > 0);
            self.next_cursor = 0;
            self.rounds += 1;
        }
        if self.cursors.is_empty() {
            return None;
        }
        let growth = 2_usize.saturating_pow(self.rounds);
        let mut pairs = Pairs::with_capacity(max_pairs.min(self.cursors.len()));
        while let Some(cursor) = self.cursors.get_mut(self.next_cursor).filter(|_| pairs.len() < max_pairs) {
            let quota = lacking(cursor.probe_row as usize).saturating_mul(growth);
            self.probes.add_pairs(
                cursor,
                max_pairs.min(quota.saturating_add(pairs.len())),
                &|_| true,
                &mut pairs,
            );
            self.next_cursor += 1;
        }
        Some(self.probes.with_equal_keys(pairs))
    }
}

impl Probes {
    /// The build rows that a probe row meets after the arms.
    fn last_rows(&self, row: usize) -> &[u32] {
        if self.unbounded[row] { &self.index.all_rows } else { &self.index.unbounded_rows }
    }

    #[inline]
    fn span(&self, row: usize, stage: usize) -> Range<u32> {
        match self.arms.get(stage) {
            Some(arm) => arm.spans[row].clone(),
            None => 0..self.last_rows(row).len() as u32,
        }
    }

    /// Adds a probe row's candidates until there are `max_pairs` in all. False if it ran out of them first.
    #[inline]
    fn add_pairs(
        &self,
        cursor: &mut Cursor,
        max_pairs: usize,
        is_wanted: &impl Fn(u32) -> bool,
        pairs: &mut Pairs,
    ) -> bool {
        let row = cursor.probe_row as usize;
        while let Some(arm) = self.index.arms.get(cursor.stage as usize) {
            let stage = cursor.stage as usize;
            let bounds = self.arms[stage].bounds(row);
            loop {
                if pairs.len() >= max_pairs {
                    return true;
                }
                let Some(build_row) = arm.next_row(&mut cursor.span, bounds) else { break };
                let mut earlier_arms = self.index.arms[..stage].iter().zip(&self.arms);
                if !is_wanted(build_row) {
                    arm.retire(cursor.span.start - 1);
                } else if !earlier_arms.any(|(arm, probes)| arm.proposes(probes, row, build_row)) {
                    pairs.push(cursor.probe_row, build_row);
                }
            }
            cursor.stage += 1;
            cursor.span = self.span(row, stage + 1);
        }
        while pairs.len() < max_pairs {
            let Some(position) = cursor.span.next() else {
                cursor.stage = u32::MAX;
                return false;
            };
            let build_row = self.last_rows(row)[position as usize];
            if is_wanted(build_row) {
                pairs.push(cursor.probe_row, build_row);
            }
        }
        true
    }

    /// The arms go by hashes, and no filter tests the shared keys.
    fn with_equal_keys(&self, mut pairs: Pairs) -> Pairs {
        for (probe, build) in self.shared_keys.iter().zip(&self.index.shared_keys) {
            pairs.retain(&probe.equal_at(&pairs.probe_rows, build, &pairs.build_rows));
        }
        pairs
    }
}
