//! What each operator of a running plan has done so far. EXPLAIN ANALYZE and the history read it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use seine_plan::physical::NodeId;
use seine_tables::subset::{ScanCounters, Subset};
use seine_types::memory::Account;
use seine_types::meter::{Meter, Pull};
use seine_types::vector::Batch;
use seine_types::{Cancel, Result};

use super::Batches;

/// Labelled lines under an operator in EXPLAIN.
pub type Notes = Vec<(&'static str, String)>;

pub struct Profile {
    operators: Vec<OnceLock<Arc<OperatorProfile>>>,
}

pub struct OperatorProfile {
    pub meter: Arc<Meter>,
    /// The first phase of an operator that has two: the threads' partial aggregates.
    first_phase: OnceLock<Arc<Meter>>,
    /// How often a subplan has run.
    runs: AtomicU64,
    /// How many threads its single input stream was dealt to.
    dealt_threads: OnceLock<usize>,
    subset: OnceLock<Arc<Subset>>,
    figures: OnceLock<Box<dyn Fn() -> Notes + Send + Sync>>,
}

#[derive(Clone, Debug)]
pub struct ScanFigures {
    pub counters: ScanCounters,
    /// How many rows the most selective index left, if one was used.
    pub index_rows: Option<u64>,
    /// The fraction of its work that is done.
    pub progress: f64,
}

impl Profile {
    pub(crate) fn new(node_count: usize) -> Self {
        Self { operators: std::iter::repeat_with(OnceLock::new).take(node_count).collect() }
    }

    /// `None` if the operator has not been started.
    pub fn operator(&self, id: NodeId) -> Option<&OperatorProfile> {
        self.operators.get(id.0 as usize)?.get().map(Arc::as_ref)
    }

    pub(crate) fn start(&self, id: NodeId) -> Arc<OperatorProfile> {
        let new = || OperatorProfile {
            meter: Meter::new(),
            first_phase: OnceLock::new(),
            runs: AtomicU64::new(0),
            dealt_threads: OnceLock::new(),
            subset: OnceLock::new(),
            figures: OnceLock::new(),
        };
        self.operators[id.0 as usize].get_or_init(|| Arc::new(new())).clone()
    }
}

impl OperatorProfile {
    pub fn first_phase(&self) -> Option<&Meter> {
        self.first_phase.get().map(Arc::as_ref)
    }

    pub fn runs(&self) -> u64 {
        self.runs.load(Ordering::Relaxed)
    }

    pub fn scan(&self) -> Option<ScanFigures> {
        let subset = self.subset.get()?;
        Some(ScanFigures {
            counters: subset.counters(),
            index_rows: subset.index_rows(),
            progress: subset.progress(),
        })
    }

    /// What only its kind of operator counts.
    pub fn figures(&self) -> Notes {
        let mut figures = self.figures.get().map(|read| read()).unwrap_or_default();
        figures
            .extend(self.dealt_threads.get().map(|threads| ("Input Dealt To", format!("{threads} threads"))));
        figures
    }

    pub(super) fn note_dealt(&self, threads: usize) {
        self.dealt_threads.get_or_init(|| threads);
    }

    pub(crate) fn start_first_phase(&self, threads: usize) -> &Arc<Meter> {
        let meter = self.first_phase.get_or_init(Meter::new);
        meter.open_streams(threads);
        meter
    }

    /// Tells how many runs came before.
    pub(crate) fn count_runs(&self, runs: u64) -> u64 {
        self.runs.fetch_add(runs, Ordering::Relaxed)
    }

    pub(crate) fn follow_scan(&self, subset: &Arc<Subset>) {
        self.subset.get_or_init(|| subset.clone());
    }

    pub(crate) fn follow_figures(&self, read: impl Fn() -> Notes + Send + Sync + 'static) {
        self.figures.get_or_init(|| Box::new(read));
    }
}

/// Looks for a cancel, or for `closed`, at each batch of a stream. With a meter, it also charges the stream's
/// work to that, and counts its rows as those of the meter's stream of this number.
pub(crate) fn checked(
    input: Batches,
    memory: &Arc<Account>,
    closed: &Cancel,
    meter: Option<(Arc<Meter>, usize)>,
) -> Batches {
    Box::new(CheckedStream {
        input: Some(input),
        memory: memory.clone(),
        closed: closed.clone(),
        meter,
        answered: None,
    })
}

struct CheckedStream {
    /// Dropped as soon as it ends, with whatever its operators hold.
    input: Option<Batches>,
    memory: Arc<Account>,
    closed: Cancel,
    meter: Option<(Arc<Meter>, usize)>,
    /// When it last gave a batch.
    answered: Option<Instant>,
}

impl Iterator for CheckedStream {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let input = self.input.as_mut()?;
        let scope = self.meter.as_ref().map(|(meter, _)| meter.enter());
        let asked = scope.as_ref().map_or_else(Instant::now, |scope| scope.entered);
        let batch = match self.memory.progress(asked).and_then(|()| self.closed.check()) {
            Ok(()) => input
                .next()
                .map(|batch| batch.and_then(|batch| self.memory.expect_rows(batch.rows).map(|()| batch))),
            Err(error) => Some(Err(error)),
        };
        if !matches!(batch, Some(Ok(_))) {
            self.input = None;
        }
        if let (Some(scope), Some((meter, stream))) = (scope, &self.meter) {
            let answered = scope.leave();
            let pull = Pull {
                waited: self.answered.replace(answered).map_or(Duration::ZERO, |before| asked - before),
                worked: answered - asked,
                rows: batch.iter().flatten().map(|batch| batch.rows as u64).sum(),
                ended: batch.is_none(),
            };
            meter.record(*stream, pull);
        }
        batch
    }
}
