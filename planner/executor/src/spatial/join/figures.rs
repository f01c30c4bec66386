//! What EXPLAIN shows of a spatial join.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use super::prepare::Prepared;
use super::queue::Probes;
use crate::spatial::search::{Nearest, Searcher};

#[derive(Default)]
pub(super) struct Figures {
    /// Unset until the join has run.
    method: Mutex<Option<Method>>,
    probes: AtomicUsize,
    candidates: AtomicUsize,
    kept: Arc<AtomicUsize>,
    compared: AtomicU64,
    rounds: AtomicUsize,
    /// How often candidates were thinned to save memory.
    thinnings: AtomicUsize,
    /// How many sets of spilled probes were joined.
    partitions: AtomicUsize,
}

#[derive(Clone, Copy)]
enum Method {
    /// With the cell width of the largest group.
    Grid(f64),
    Tree,
    Stored,
}

impl Figures {
    pub(super) fn note_probes(&self, probes: &Probes) {
        self.probes.fetch_add(probes.side.rows(), Relaxed);
    }

    pub(super) fn note_candidates(&self, rows: usize) {
        self.candidates.fetch_add(rows, Relaxed);
    }

    pub(super) fn note_prepared(&self, prepared: &Prepared) {
        self.kept.fetch_add(prepared.kept(), Relaxed);
        let largest = prepared.searchers.iter().max_by_key(|searcher| searcher.size());
        self.method
            .lock()
            .get_or_insert(largest.and_then(Searcher::cell_width).map_or(Method::Tree, Method::Grid));
    }

    /// Gives the count of the candidates that are not dropped, for the search to add to.
    pub(super) fn note_stored(&self, rows: usize) -> Arc<AtomicUsize> {
        self.note_candidates(rows);
        *self.method.lock() = Some(Method::Stored);
        self.kept.clone()
    }

    pub(super) fn note_pass(&self) {
        self.thinnings.fetch_add(1, Relaxed);
    }

    pub(super) fn note_partition(&self) {
        self.partitions.fetch_add(1, Relaxed);
    }

    pub(super) fn note_searches(&self, nearest: &mut Nearest) {
        self.compared.fetch_add(std::mem::take(&mut nearest.compared), Relaxed);
        self.rounds.fetch_max(nearest.rounds, Relaxed);
    }

    pub(super) fn lines(&self) -> Vec<(&'static str, String)> {
        let mut lines = match *self.method.lock() {
            None => return Vec::new(),
            Some(Method::Tree) => vec![("Strategy", "index".to_owned())],
            Some(Method::Stored) => vec![("Strategy", "index (stored)".to_owned())],
            Some(Method::Grid(width)) => {
                let decimals = (2.0 - width.log10().floor()).clamp(0.0, f64::DIGITS.into()) as usize;
                vec![
                    ("Strategy", "grid".to_owned()),
                    ("Cell Size", format!("{width:.decimals$}")),
                    ("Rounds", self.rounds.load(Relaxed).to_string()),
                ]
            }
        };
        let candidates = self.candidates.load(Relaxed);
        lines.extend([
            ("Probes", self.probes.load(Relaxed).to_string()),
            ("Candidates", candidates.to_string()),
            ("Candidates Dropped", candidates.saturating_sub(self.kept.load(Relaxed)).to_string()),
            ("Pairs Compared", self.compared.load(Relaxed).to_string()),
        ]);
        match (self.partitions.load(Relaxed), self.thinnings.load(Relaxed)) {
            (0, 0) => {}
            (0, thinnings) => lines.push(("Passes", (thinnings + 1).to_string())),
            (partitions, _) => lines.push(("Spilled Partitions", partitions.to_string())),
        }
        lines
    }
}
