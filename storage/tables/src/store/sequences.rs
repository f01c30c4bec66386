//! The positions of sequences, which lie outside transactions.
//!
//! `nextval` touches only memory. A commit that drew a value makes sure that the stored position is at or
//! past it. Like PostgreSQL, it stores a position some way ahead, so that most commits need not store one.
//! After a crash a sequence may skip values, but never repeats one that a committed transaction drew.

use dashmap::DashMap;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use seine_types::{Oid, Result, err};

use crate::catalog::{Relation, Sequence, SequencePosition, Snapshot};
use crate::wal::frame::Update;
use crate::wal::records::RecordKey;

/// How many values past the last one drawn a stored position lies.
const AHEAD: u64 = 32;

#[derive(Debug)]
pub(crate) struct SequenceCounters(DashMap<Oid, SequenceCounter, RandomState>);

#[derive(Debug)]
struct SequenceCounter {
    position: SequencePosition,
    /// Rises by one with each value drawn.
    steps: u64,
    /// The stored position is good until `steps` passes this.
    covered: u64,
    /// The position was set rather than drawn, and is stored exactly.
    was_set: bool,
    /// What the catalog file has for it.
    stored: Option<SequencePosition>,
}

impl SequenceCounter {
    fn at(position: SequencePosition) -> Self {
        Self { position, steps: 0, covered: 0, was_set: false, stored: None }
    }
}

/// A position that a commit is about to store.
pub(super) struct Reservation {
    pub(super) counter: Oid,
    pub(super) position: SequencePosition,
    covers: u64,
}

/// The position one value on; `None` at the sequence's limit.
fn step(sequence: &Sequence, position: SequencePosition) -> Option<SequencePosition> {
    let value =
        if position.called { position.value.checked_add(sequence.increment) } else { Some(position.value) };
    let value = value.filter(|value| (sequence.min..=sequence.max).contains(value));
    value.map(|value| SequencePosition { value, called: true })
}

impl SequenceCounters {
    pub(super) fn new(stored: HashMap<Oid, SequencePosition>) -> Self {
        let counter = |position| SequenceCounter { stored: Some(position), ..SequenceCounter::at(position) };
        Self(stored.into_iter().map(|(oid, position)| (oid, counter(position))).collect())
    }

    fn with<T>(
        &self,
        relation: &Relation,
        work: impl FnOnce(&Sequence, &mut SequenceCounter) -> Result<T>,
    ) -> Result<T> {
        let sequence = relation.as_sequence();
        let sequence =
            sequence.ok_or_else(|| err!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name))?;
        work(
            sequence,
            &mut self.0.entry(sequence.counter).or_insert_with(|| SequenceCounter::at(sequence.initial)),
        )
    }

    pub(crate) fn draw(&self, relation: &Relation, count: usize) -> Result<Vec<i64>> {
        self.with(relation, |sequence, counter| {
            let (first, last, word) = match sequence.increment > 0 {
                true => (sequence.min, sequence.max, "maximum"),
                false => (sequence.max, sequence.min, "minimum"),
            };
            let wrapped = sequence.cycle.then_some(SequencePosition { value: first, called: true });
            let exhausted = || {
                let name = &relation.name;
                err!(
                    SEQUENCE_GENERATOR_LIMIT_EXCEEDED,
                    "nextval: reached {word} value of sequence \"{name}\" ({last})"
                )
            };
            let mut next = || {
                counter.position = step(sequence, counter.position).or(wrapped).ok_or_else(exhausted)?;
                counter.steps += 1;
                counter.was_set = false;
                Ok(counter.position.value)
            };
            (0..count).map(|_| next()).collect()
        })
    }

    pub(crate) fn position(&self, relation: &Relation) -> Result<SequencePosition> {
        self.with(relation, |_, counter| Ok(counter.position))
    }

    /// How many more values the stored position covers.
    pub(crate) fn reserved(&self, relation: &Relation) -> Result<u64> {
        self.with(relation, |_, counter| Ok(counter.covered.saturating_sub(counter.steps)))
    }

    /// With no position, the sequence stays where it is.
    pub(crate) fn set(
        &self,
        relation: &Relation,
        position: Option<SequencePosition>,
    ) -> Result<SequencePosition> {
        self.with(relation, |_, counter| {
            let position = position.unwrap_or(counter.position);
            // Move past every reservation, including one that is being written now.
            *counter =
                SequenceCounter { position, steps: counter.steps + AHEAD + 1, was_set: true, ..*counter };
            Ok(position)
        })
    }

    /// Whether a sequence has moved beyond what is stored.
    pub(crate) fn is_ahead(&self, relation: &Relation) -> bool {
        !relation.temporary
            && self.with(relation, |_, counter| Ok(counter.steps > counter.covered)).unwrap_or(false)
    }

    pub(super) fn reserve(&self, sequence: &Sequence) -> Option<Reservation> {
        let counter = self.0.get(&sequence.counter).filter(|counter| counter.steps > counter.covered)?;
        let mut position = counter.position;
        let mut covers = counter.steps;
        while !counter.was_set
            && covers < counter.steps + AHEAD
            && let Some(next) = step(sequence, position)
        {
            position = next;
            covers += 1;
        }
        Some(Reservation { counter: sequence.counter, position, covers })
    }

    /// Notes what a commit has stored and removed.
    pub(super) fn settle(&self, stored: &[Reservation], dropped: &[Oid]) {
        for reservation in stored {
            self.0.entry(reservation.counter).and_modify(|counter| {
                counter.covered = reservation.covers;
                counter.stored = Some(reservation.position);
            });
        }
        dropped.iter().for_each(|counter| _ = self.0.remove(counter));
    }

    /// The positions that the catalog file has, by counter.
    pub(super) fn stored(&self) -> HashMap<Oid, SequencePosition> {
        self.0.iter().filter_map(|counter| Some((*counter.key(), counter.stored?))).collect()
    }

    /// The records of the exact positions, after which no stored position covers a further draw.
    pub(super) fn exact_records(&self, snapshot: &Snapshot) -> Result<Vec<Update>> {
        let mut updates = Vec::new();
        for sequence in snapshot.relations().filter(|r| !r.temporary).filter_map(|r| r.as_sequence()) {
            if let Some(mut counter) = self.0.get_mut(&sequence.counter).filter(|counter| counter.steps > 0) {
                counter.covered = counter.steps;
                counter.stored = Some(counter.position);
                updates.push(RecordKey::Counter(sequence.counter).put(&counter.position)?);
            }
        }
        Ok(updates)
    }
}
