//! Merges small segments, and rewrites much-deleted ones.
//!
//! The [merge policy](crate::merge_policy) chooses the segments.

use std::iter;
use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};
use seine_types::{Cancel, Oid, Result, SqlState, bail};

use super::{Isolation, Transaction};
use crate::catalog::changes::concurrent_update;
use crate::catalog::{Contents, Object, Part, Snapshot};
use crate::lock::{LockMode, LockWait};
use crate::merge_policy::{MergeCandidate, MergeDebt, MergeMode, groups, must_split};
use crate::store::Store;

/// A transaction merges its own small segments once it has changed this many of a table's.
const OWN_SEGMENTS: usize = 64;

/// Deletes from a merge's `outputs` the rows that have left its `inputs` by `now`.
fn carry_deletes(inputs: &[MergeCandidate], now: &Contents, outputs: Vec<Part>) -> Vec<Part> {
    // The deleted rows, by their positions in the merge's output.
    let mut gone = RoaringTreemap::new();
    let mut first = 0;
    for input in inputs.iter().map(|input| input.part) {
        let skipped = input.deleted.clone().unwrap_or_default();
        match now.part(input.segment.id).map(|part| part.deleted.as_deref()) {
            None => _ = gone.insert_range(first..first + input.rows()),
            Some(None) => {}
            Some(Some(deleted)) => {
                gone.extend(
                    (deleted - &*skipped).iter().map(|row| first + u64::from(row) - skipped.rank(row)),
                );
            }
        }
        first += input.rows();
    }
    let mut gone = gone.iter().peekable();
    let mut first = 0;
    let surviving = outputs.into_iter().filter_map(|part| {
        let range = first..first + part.rows();
        first = range.end;
        let own = iter::from_fn(|| gone.next_if(|row| range.contains(row)));
        let own: RoaringBitmap = own.map(|row| (row - range.start) as u32).collect();
        if own.is_empty() { Some(part) } else { part.without_rows(&own) }
    });
    surviving.collect()
}

impl Transaction {
    fn candidates<'a>(&self, view: &'a Snapshot, table: Oid) -> Result<Vec<MergeCandidate<'a>>> {
        let Some(relation) = view.relation(table) else { return Ok(Vec::new()) };
        MergeCandidate::all(view.contents(table).parts(), &relation.options, self.store.segments())
    }

    /// How far a table is from needing no merge.
    pub fn merge_debt(&self, table: Oid) -> Result<MergeDebt> {
        Ok(MergeDebt::of(&self.candidates(&self.snapshot(), table)?))
    }

    /// Whether [`Transaction::merge`] would rewrite anything.
    pub(crate) fn is_merge_due(&self, table: Oid, effort: MergeMode) -> Result<bool> {
        let view = self.snapshot();
        // Most tables are one whole segment, which a start need not open.
        let mut parts = view.contents(table).parts();
        if effort != MergeMode::Thorough && parts.len() < 2 && parts.all(|part| part.deleted.is_none()) {
            return Ok(false);
        }
        Ok(!groups(&self.candidates(&view, table)?, effort).is_empty())
    }

    /// The live rows of some parts, as new parts in their place.
    fn rewrite(
        self: &Arc<Self>,
        table: Oid,
        inputs: &[MergeCandidate],
        cancel: &Cancel,
    ) -> Result<Vec<Part>> {
        let mut appender = self.appender(table, cancel)?;
        if must_split(inputs) {
            appender.always_split();
        }
        appender.append_all(appender.read(inputs.iter().map(|input| input.part))?.reader())?;
        let mut parts = appender.parts()?;
        let rows = inputs.iter().map(|input| input.part.rows()).sum::<u64>();
        if parts.iter().map(Part::rows).sum::<u64>() != rows {
            bail!(INTERNAL_ERROR, "a merge of {rows} rows gave another number");
        }
        // Committing a merge that makes no progress would make the background thread repeat it endlessly.
        let view = self.snapshot();
        let outputs =
            MergeCandidate::all(parts.iter(), &view.require(table)?.options, self.store.segments())?;
        if MergeDebt::of(&outputs) >= MergeDebt::of(inputs) {
            bail!(INTERNAL_ERROR, "a merge of {} segments made no progress", inputs.len());
        }
        parts.iter_mut().for_each(|part| part.place = inputs[0].part.place);
        Ok(parts)
    }

    /// Merges a table's segments as this transaction's only change. Writers go on while it rewrites,
    /// and what they delete meanwhile is carried over. It fails (40001) if the table's definition changes.
    pub(crate) fn merge(self: &Arc<Self>, table: Oid, effort: MergeMode, wait: &LockWait) -> Result<()> {
        let mut view = self.refresh()?;
        // Lock first, because VACUUM must not fail on a concurrent DELETE as a routine merge of a sorted
        // table may.
        if effort == MergeMode::Thorough
            && view.relation(table).is_some_and(|table| table.options.is_arranged())
        {
            self.lock(table, LockMode::Modify, wait)?;
            view = self.refresh()?;
        }
        view.contents(table).require_intact()?;
        let Some(options) = view.relation(table).map(|table| &table.options) else { return Ok(()) };
        let groups = groups(&self.candidates(&view, table)?, effort);
        if groups.is_empty() {
            return Ok(());
        }
        // While a long transaction holds the lock, the work would be done only to be thrown away.
        let unlocked = self.savepoint();
        self.lock(table, LockMode::Modify, wait)?;
        self.rollback_to(&unlocked);
        let merged = groups.iter().map(|inputs| self.rewrite(table, inputs, &wait.cancel));
        let merged = merged.collect::<Result<Vec<_>>>()?;

        self.lock(table, LockMode::Modify, wait)?;
        let now = self.refresh()?;
        if !Object::is_same(view.object(table), now.object(table)) {
            return Err(concurrent_update());
        }
        // Sorting and partitioning do not record where each row went, so concurrent deletes cannot be
        // carried over.
        let is_intact = |input: &MergeCandidate| {
            let now = now.contents(table).part(input.part.segment.id);
            now.is_some_and(|part| part.deleted == input.part.deleted)
        };
        if options.is_arranged() && !groups.iter().flatten().all(is_intact) {
            return Err(concurrent_update());
        }
        self.open()?.work.changes.only_moves = true;
        for (inputs, outputs) in groups.into_iter().zip(merged) {
            let ids: Vec<_> = inputs.iter().map(|input| input.part.segment.id).collect();
            self.replace_parts(table, &ids, carry_deletes(&inputs, now.contents(table), outputs))?;
        }
        Ok(())
    }

    /// Merges the small segments that this transaction has made, so that a long run of one-row inserts
    /// stays quick. It changes row ids: call it only between statements.
    pub fn tidy(self: &Arc<Self>, cancel: &Cancel) -> Result<()> {
        let (changes, view) = {
            let work = &self.state.lock().work;
            if work.changes.parts.values().all(|parts| parts.len() < OWN_SEGMENTS) {
                return Ok(());
            }
            (work.changes.clone(), work.view.clone())
        };
        for (&table, _) in changes.parts.iter().filter(|(_, parts)| parts.len() >= OWN_SEGMENTS) {
            let own = view.contents(table).parts().filter(|part| changes.added(table, part.segment.id));
            let own = MergeCandidate::all(own, &view.require(table)?.options, self.store.segments())?;
            for inputs in groups(&own, MergeMode::Routine) {
                let ids: Vec<_> = inputs.iter().map(|input| input.part.segment.id).collect();
                self.replace_parts(table, &ids, self.rewrite(table, &inputs, cancel)?)?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Merges a table's segments in a transaction of its own.
    pub fn merge(self: &Arc<Self>, table: Oid, effort: MergeMode, wait: &LockWait) -> Result<()> {
        loop {
            let transaction = self.begin(Isolation::ReadCommitted);
            match transaction.merge(table, effort, wait).and_then(|()| transaction.commit()) {
                // The table was redefined during the rewrite. The background thread comes back by itself.
                Err(error)
                    if error.state() == SqlState::SERIALIZATION_FAILURE && effort == MergeMode::Thorough => {}
                outcome => return outcome,
            }
        }
    }
}
