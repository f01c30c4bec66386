//! Probes a hash table with one batch at a time, for every kind of join.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{RecordBatch, UInt32Array};
use seine_plan::physical::{Join, JoinType, Side};
use seine_plan::{JoinKind, Var};
use seine_types::memory::Reservation;
use seine_types::vector::Batch;
use seine_types::{Result, bits};

use super::hash_table::{Cursor, JoinHashTable, ProbeKeys};
use super::output::{PairColumns, PairFilter, Pairs};
use super::search::{SearchIndex, SearchWalk, Searcher};
use crate::runtime::{Batches, KeyedRows, OperatorContext, flatten_results};

/// What stays the same throughout one run of a join.
pub(super) struct Joiner {
    pub(super) context: OperatorContext,
    pub(super) join_type: JoinType,
    pub(super) build: KeyedRows,
    pub(super) probe: KeyedRows,
    pub(super) nulls_match: bool,
    filter: Option<PairFilter>,
    searcher: Option<Arc<Searcher>>,
    output: PairColumns,
}

/// The columns of one side, and its shape once it has its keys.
pub(super) struct JoinSide {
    pub(super) columns: Vec<Var>,
    pub(super) shape: KeyedRows,
}

impl Joiner {
    pub(super) fn new(
        context: &OperatorContext,
        join: &Join,
        build: JoinSide,
        probe: JoinSide,
        output: &[Var],
    ) -> Result<Arc<Self>> {
        let filter =
            join.filter.as_ref().map(|test| PairFilter::new(context, test, &build.columns, &probe.columns));
        Ok(Arc::new(Self {
            context: context.clone(),
            join_type: join.join_type,
            nulls_match: join.nulls_match,
            filter: filter.transpose()?,
            searcher: Searcher::of_join(context, join, &build, &probe)?,
            output: PairColumns::new(output, &build.columns, &probe.columns)?,
            build: build.shape,
            probe: probe.shape,
        }))
    }

    /// Builds a table of these rows on this thread.
    pub(super) fn build_table(
        self: &Arc<Self>,
        batches: Vec<RecordBatch>,
        memory: Reservation,
    ) -> Result<Arc<BuiltJoin>> {
        let table = JoinHashTable::build(&self.context, batches, &self.build, self.nulls_match, 1)?;
        BuiltJoin::new(self.clone(), table, vec![memory])
    }
}

/// A join whose build side, or a part of it, is in a table.
pub(super) struct BuiltJoin {
    joiner: Arc<Joiner>,
    table: JoinHashTable,
    /// If set, it proposes the pairs in place of the table.
    search: Option<Arc<SearchIndex>>,
    /// For each build row, if the join needs to know.
    build_matched: Vec<AtomicBool>,
    max_batch_rows: usize,
    _memory: Vec<Reservation>,
}

impl BuiltJoin {
    pub(super) fn new(
        joiner: Arc<Joiner>,
        table: JoinHashTable,
        memory: Vec<Reservation>,
    ) -> Result<Arc<Self>> {
        let search =
            joiner.searcher.as_ref().map(|searcher| searcher.index_for(joiner.join_type, &table.rows));
        let tracked_rows = if joiner.join_type.tracks_matches(Side::Build) { table.rows.rows } else { 0 };
        Ok(Arc::new(Self {
            search: search.transpose()?.flatten(),
            build_matched: std::iter::repeat_with(AtomicBool::default).take(tracked_rows).collect(),
            max_batch_rows: joiner.context.batch_rows().min(table.rows.max_selected_rows()),
            joiner,
            table,
            _memory: memory,
        }))
    }

    /// Joins a whole stream of probe rows, but for the build rows that are given by themselves.
    pub(super) fn probe_stream(self: &Arc<Self>, input: Batches) -> Batches {
        let join = self.clone();
        flatten_results(input.map(move |batch| {
            let batch = batch?;
            Ok((!batch.is_empty()).then(|| Prober::new(&join, batch)).transpose()?.into_iter().flatten())
        }))
    }

    /// The build rows that are given by themselves. Call it once every probe row has passed.
    pub(super) fn remaining_build_rows(self: &Arc<Self>) -> Batches {
        let join = self.clone();
        let wants_matched = self.joiner.join_type.kind == JoinKind::Semi;
        let tracked_rows = self.build_matched.len();
        Box::new((0..tracked_rows).step_by(self.max_batch_rows).map(move |start| {
            let rows = start..tracked_rows.min(start + join.max_batch_rows);
            let given = rows.filter(|&row| join.build_matched[row].load(Relaxed) == wants_matched);
            let given = UInt32Array::from_iter_values(given.map(|row| row as u32));
            join.joiner.output.select(Some((&join.table.rows, &given)), None)
        }))
    }
}

/// The join of one batch of probe rows, a bounded number of pairs at a time.
pub(super) struct Prober {
    join: Arc<BuiltJoin>,
    batch: Batch,
    keys: ProbeKeys,
    /// If set, there are no cursors.
    search: Option<SearchWalk>,
    cursors: Vec<Cursor>,
    /// The cursors before this one have ended.
    next_cursor: usize,
    /// For each probe row, if the join needs to know.
    pub(super) probe_matched: Vec<bool>,
    /// False if more of the build side is still to come, so that a row without a match may yet find one.
    is_last_table: bool,
    /// The probe rows before this one have been given, as far as they are to be.
    settled_rows: usize,
    max_pairs: usize,
}

impl Prober {
    fn new(join: &Arc<BuiltJoin>, batch: Batch) -> Result<Self> {
        let tracked_rows = if join.joiner.join_type.tracks_matches(Side::Probe) { batch.rows } else { 0 };
        Self::resume(join, batch, vec![false; tracked_rows], true)
    }

    /// For a batch that has passed other parts of the build side before.
    pub(super) fn resume(
        join: &Arc<BuiltJoin>,
        batch: Batch,
        probe_matched: Vec<bool>,
        is_last_table: bool,
    ) -> Result<Self> {
        let keys = join.table.probe_keys_at(&batch, &join.joiner.probe.positions)?;
        let search = join.search.as_ref().map(|index| SearchWalk::new(index, &batch)).transpose()?;
        Ok(Self {
            cursors: if search.is_some() { Vec::new() } else { join.table.look_up(&keys) },
            search,
            max_pairs: join.max_batch_rows.min(batch.max_selected_rows()),
            join: join.clone(),
            batch,
            keys,
            next_cursor: 0,
            probe_matched,
            is_last_table,
            settled_rows: 0,
        })
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.settled_rows == self.batch.rows {
            return Ok(None);
        }
        let JoinType { kind: _, left } = self.join.joiner.join_type;
        match left {
            _ if self.join.joiner.join_type.gives_pairs() => self.next_pairs(),
            Side::Probe => self.next_existence_round(),
            Side::Build => self.mark_build_rows(),
        }
        .map(Some)
    }

    /// Inner and outer joins.
    fn next_pairs(&mut self) -> Result<Batch> {
        let pairs = if self.search.is_none() && self.join.table.is_unique() {
            self.only_candidates()
        } else {
            self.candidates(|_| true)
        };
        let pairs = self.keep_matches(pairs)?;
        let first_unsettled = self.settle();
        let gives_unmatched = self.is_last_table && !self.probe_matched.is_empty();
        let finished = if gives_unmatched { first_unsettled..self.settled_rows } else { 0..0 };
        let unmatched = finished.filter(|&row| !self.probe_matched[row]).map(|row| row as u32);
        let (probe_rows, build_rows) = pairs.with_unmatched(unmatched);
        self.join
            .joiner
            .output
            .select(Some((&self.join.table.rows, &build_rows)), Some((&self.batch, &probe_rows)))
    }

    /// Semi and anti joins that give build rows. Those that have matched are not tested again.
    fn mark_build_rows(&mut self) -> Result<Batch> {
        let join = self.join.clone();
        let is_matched = |row: u32| join.build_matched[row as usize].load(Relaxed);
        if join.table.is_exact() && join.joiner.filter.is_none() {
            // Whoever marks the first row of a key marks them all.
            for cursor in &mut self.cursors {
                while let Some(row) = join.table.advance(&self.keys, cursor).filter(|&row| !is_matched(row)) {
                    join.build_matched[row as usize].store(true, Relaxed);
                }
            }
            self.next_cursor = self.cursors.len();
        } else {
            if join.joiner.filter.is_none() {
                self.skip_marked_keys();
            }
            let pairs = self.candidates(|row| !is_matched(row));
            self.keep_matches(pairs)?;
        }
        self.settle();
        Ok(Batch::empty())
    }

    /// Drops the cursors, after the current one, whose key's first build row is marked. Whoever marked that row
    /// marks all the others.
    fn skip_marked_keys(&mut self) {
        let join = &*self.join;
        let mut firsts = Pairs::default();
        for mut cursor in self.cursors.iter().skip(self.next_cursor + 1).copied() {
            let first = join.table.advance(&self.keys, &mut cursor);
            if let Some(row) = first.filter(|&row| join.build_matched[row as usize].load(Relaxed)) {
                firsts.push(cursor.probe_row, row);
            }
        }
        if let Some(equal) = join.table.compare_keys(&self.keys, &firsts.probe_rows, &firsts.build_rows) {
            firsts.retain(&equal);
        }
        let mut skipped = firsts.probe_rows.into_iter().peekable();
        self.cursors.retain(|cursor| skipped.next_if_eq(&cursor.probe_row).is_none());
    }

    /// Semi and anti joins that give probe rows. One match settles a row, so each round tries only the next few
    /// candidates of each row that is still open.
    fn next_existence_round(&mut self) -> Result<Batch> {
        let lacking = |row: usize| usize::from(!self.probe_matched[row]);
        if let Some(pairs) =
            self.search.as_mut().and_then(|search| search.next_round(self.max_pairs, lacking))
        {
            return self.keep_matches(pairs).map(|_| Batch::empty());
        }
        let is_first_round = self.next_cursor == 0;
        self.next_cursor = 1;
        if self.join.table.is_direct() && self.join.joiner.filter.is_none() {
            self.cursors.drain(..).for_each(|cursor| self.probe_matched[cursor.probe_row as usize] = true);
        }
        self.cursors.retain(|cursor| !cursor.has_ended() && !self.probe_matched[cursor.probe_row as usize]);
        if !self.cursors.is_empty() {
            let per_row = if is_first_round { 1 } else { (self.max_pairs / self.cursors.len()).max(1) };
            let mut pairs = Pairs::with_capacity(self.cursors.len());
            for cursor in self.cursors.iter_mut().take(self.max_pairs) {
                let probe_row = cursor.probe_row;
                let matches = std::iter::from_fn(|| self.join.table.advance(&self.keys, cursor));
                matches.take(per_row).for_each(|build_row| pairs.push(probe_row, build_row));
            }
            self.keep_matches(pairs)?;
            return Ok(Batch::empty());
        }
        self.settled_rows = self.batch.rows;
        let wants_matched = self.join.joiner.join_type.kind == JoinKind::Semi;
        let is_given =
            bits::pack(&self.probe_matched, |matched| matched == wants_matched && self.is_last_table);
        let mut given = Vec::with_capacity(is_given.count_set_bits());
        given.extend(is_given.set_indices_u32());
        let given = UInt32Array::from(given);
        self.join.joiner.output.select(None, Some((&self.batch, &given)))
    }

    /// The next pairs with equal fingerprints, of build rows that are wanted.
    fn candidates(&mut self, is_wanted: impl Fn(u32) -> bool) -> Pairs {
        if let Some(search) = &mut self.search {
            return search.next_pairs(self.max_pairs, is_wanted);
        }
        let table = &self.join.table;
        let mut pairs = Pairs::with_capacity(self.max_pairs.min(self.cursors.len() - self.next_cursor));
        let mut visited = 0;
        while let Some(cursor) = self.cursors.get_mut(self.next_cursor) {
            while !cursor.has_ended() {
                if visited == self.max_pairs {
                    return pairs;
                }
                let Some(build_row) = table.advance(&self.keys, cursor) else { break };
                visited += 1;
                if is_wanted(build_row) {
                    pairs.push(cursor.probe_row, build_row);
                }
            }
            self.next_cursor += 1;
        }
        pairs
    }

    /// The next pairs, from a table with one row for each key.
    fn only_candidates(&mut self) -> Pairs {
        let cursors = &self.cursors[self.next_cursor..];
        let cursors = &cursors[..cursors.len().min(self.max_pairs)];
        self.next_cursor += cursors.len();
        Pairs {
            probe_rows: cursors.iter().map(|cursor| cursor.probe_row).collect(),
            build_rows: cursors.iter().map(|cursor| cursor.build_row()).collect(),
        }
    }

    /// Keeps the candidates that pass the whole condition, and marks their rows as matched.
    fn keep_matches(&mut self, mut pairs: Pairs) -> Result<Pairs> {
        let join = &*self.join;
        if let Some(equal) = join.table.compare_keys(&self.keys, &pairs.probe_rows, &pairs.build_rows) {
            pairs.retain(&equal);
        }
        if let Some(filter) = join.joiner.filter.as_ref().filter(|_| pairs.len() > 0) {
            pairs.retain(&filter.passes(&join.table.rows, &self.batch, &pairs)?);
        }
        if !self.probe_matched.is_empty() {
            pairs.probe_rows.iter().for_each(|&row| self.probe_matched[row as usize] = true);
        }
        if !join.build_matched.is_empty() {
            // Reading first keeps threads from taking a shared cache line from each other.
            let marks = pairs.build_rows.iter().map(|&row| &join.build_matched[row as usize]);
            marks.filter(|mark| !mark.load(Relaxed)).for_each(|mark| mark.store(true, Relaxed));
        }
        Ok(pairs)
    }

    /// Notes that the probe rows before the next cursor's have met all their candidates, and tells where those
    /// that were not yet known to began.
    fn settle(&mut self) -> usize {
        let first_open = match &self.search {
            Some(search) => search.first_open_row(),
            None => self.cursors.get(self.next_cursor).map(|cursor| cursor.probe_row as usize),
        };
        std::mem::replace(&mut self.settled_rows, first_open.unwrap_or(self.batch.rows))
    }
}

impl Iterator for Prober {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.next_batch().transpose()
    }
}
