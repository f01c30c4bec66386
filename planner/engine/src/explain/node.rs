//! One operator of a lowered plan, with the meters that count while it runs.

use std::sync::Arc;

use seine_tables::catalog::Relation;
use seine_tables::subset::{Counters, Subset};
use seine_types::meter::Meter;

use super::subplan::Runs;

pub(super) type Notes = Vec<(&'static str, String)>;

/// A note in the history is cut to this.
const MAX_NOTE_BYTES: usize = 1000;

/// A figure that is read from a running operator. The reader may hold rows or files, so it is
/// replaced by its last reading when the statement ends.
pub(super) enum Late<T> {
    Live(Box<dyn Fn() -> T + Send + Sync>),
    Settled(T),
}

impl<T: Clone> Late<T> {
    pub(super) fn read(&self) -> T {
        match self {
            Self::Live(read) => read(),
            Self::Settled(value) => value.clone(),
        }
    }

    fn settle(&mut self) {
        if let Self::Live(read) = self {
            *self = Self::Settled(read());
        }
    }
}

/// How an exchange hands rows on.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Movement {
    Gathered,
    Merged,
    Hashed(String),
    Broadcast,
}

#[derive(Clone, Debug)]
pub(crate) struct ScanFigures {
    pub(crate) counters: Counters,
    /// How many rows the most selective index left, if one was used.
    pub(crate) index_rows: Option<u64>,
    /// The share of its work that is done, from 0 to 1.
    pub(crate) progress: f64,
}

impl ScanFigures {
    pub(crate) fn of(subset: &Subset) -> Self {
        Self { counters: subset.counters(), index_rows: subset.index_rows(), progress: subset.progress() }
    }
}

/// Some columns of a table or cluster, by position.
#[derive(Clone, Debug)]
pub(super) struct Columns {
    pub(super) relation: Arc<Relation>,
    pub(super) positions: Vec<usize>,
}

pub(super) struct Scan {
    /// Those that an index could have narrowed the scan by.
    pub(super) tested: Columns,
    pub(super) figures: Late<Option<ScanFigures>>,
}

#[derive(Default)]
pub(crate) struct Node {
    /// Empty for a node that is shown as part of its input, as a filter is.
    pub(super) title: String,
    pub(super) notes: Notes,
    pub(super) partitions: usize,
    /// The statement did not ask for it: it is an exchange, or a sort that another operator needs.
    pub(super) added: bool,
    pub(super) movement: Option<Movement>,
    /// Counts the rows that it gives.
    pub(super) meter: Option<Arc<Meter>>,
    /// The meters of other work that counts as its own.
    pub(super) helpers: Vec<Arc<Meter>>,
    pub(super) figures: Option<Late<Notes>>,
    /// The machines that run it and its inputs, unless they are those of its consumer.
    pub(super) machines: Option<Late<String>>,
    pub(super) scan: Option<Scan>,
    /// The stored order that would make this sort needless.
    pub(super) wanted_order: Option<Columns>,
    pub(super) runs: Option<Arc<Runs>>,
    pub(super) inputs: Vec<Node>,
}

impl Node {
    /// Takes the last readings, and tells about how many bytes the tree then holds.
    pub(crate) fn settle(&mut self) -> usize {
        self.figures.as_mut().map(Late::settle);
        self.machines.as_mut().map(Late::settle);
        if let Some(scan) = &mut self.scan {
            scan.figures.settle();
        }
        let mut bytes = size_of::<Self>() + (self.helpers.len() + self.partitions) * size_of::<Meter>();
        for (_, text) in &mut self.notes {
            if text.len() > MAX_NOTE_BYTES {
                *text = format!("{}...", &text[..text.floor_char_boundary(MAX_NOTE_BYTES)]);
            }
            bytes += text.capacity();
        }
        bytes += self.runs.as_ref().map_or(0, |runs| runs.settle());
        bytes + self.inputs.iter_mut().map(Self::settle).sum::<usize>()
    }

    /// Shows a node that has no title as part of its first input.
    pub(super) fn folded(mut self) -> Self {
        if !self.title.is_empty() || self.inputs.is_empty() {
            return self;
        }
        let mut input = self.inputs.remove(0);
        input.notes.append(&mut self.notes);
        input.inputs.append(&mut self.inputs);
        input.helpers.append(&mut self.helpers);
        if let Some(meter) = self.meter {
            input.helpers.extend(input.meter.replace(meter));
        }
        input.figures = input.figures.or(self.figures);
        input.machines = input.machines.or(self.machines);
        input
    }
}
