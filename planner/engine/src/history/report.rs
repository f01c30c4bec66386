//! A plan as EXPLAIN and the history show it: a tree of titles, notes and figures.

use std::sync::Arc;
use std::time::Duration;

use seine_executor::{Notes, ScanFigures};
use seine_tables::catalog::Relation;
use seine_types::meter::{RowFlow, Usage};

/// What EXPLAIN calls the machine that the client is connected to.
pub(crate) const LOCAL: &str = "local";
/// A note in the history is cut to this.
const MAX_NOTE_BYTES: usize = 1000;

#[derive(Clone, Default)]
pub(crate) struct OperatorReport {
    pub(crate) title: String,
    /// What it was planned to do.
    pub(crate) notes: Notes,
    /// What only its kind of operator counts.
    pub(crate) figures: Notes,
    pub(crate) partitions: usize,
    pub(crate) machines: String,
    /// The statement did not ask for it: it is an exchange between threads, or a sort that another operator needs.
    pub(crate) added: bool,
    /// How its rows reach their consumer.
    pub(crate) output: String,
    /// Known only under EXPLAIN.
    pub(crate) estimated_rows: Option<f64>,
    /// `None` if it never ran.
    pub(crate) actual: Option<Actual>,
    pub(crate) scan: Option<ScanFigures>,
    pub(crate) inputs: Vec<OperatorReport>,
    /// The columns by which an index could have narrowed a scan.
    pub(crate) tested: Option<RelationColumns>,
    /// The stored order that would make a sort needless.
    pub(crate) wanted_order: Option<RelationColumns>,
}

/// Some columns of a table or cluster, by position.
#[derive(Clone, Debug)]
pub(crate) struct RelationColumns {
    pub(crate) relation: Arc<Relation>,
    pub(crate) positions: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Actual {
    pub(crate) flow: RowFlow,
    /// These three leave out its inputs.
    pub(crate) cpu: Duration,
    pub(crate) peak_bytes: u64,
    pub(crate) spilled_bytes: u64,
    /// How often it ran, if it is a subplan.
    pub(crate) loops: Option<u64>,
}

impl Actual {
    pub(crate) fn new(flow: RowFlow, usage: &Usage) -> Self {
        Self {
            flow,
            cpu: usage.cpu(),
            peak_bytes: usage.peak_bytes(),
            spilled_bytes: usage.spilled_bytes(),
            loops: None,
        }
    }
}

impl OperatorReport {
    pub(crate) fn new(title: impl Into<String>, partitions: usize) -> Self {
        Self {
            title: title.into(),
            partitions,
            machines: LOCAL.into(),
            output: "kept in place".into(),
            ..Self::default()
        }
    }

    /// Stands over the plans of a statement that is more than one query, such as an INSERT.
    pub(crate) fn heading(title: String, actual: Option<Actual>, inputs: Vec<Self>) -> Self {
        let partitions = inputs.iter().map(|input| input.partitions).max().unwrap_or(1);
        Self { actual, inputs, ..Self::new(title, partitions) }
    }

    /// Visits it and then its inputs, with their depths.
    pub(crate) fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Self, usize)) {
        let mut pending = vec![(self, 0)];
        while let Some((operator, depth)) = pending.pop() {
            visit(operator, depth);
            pending.extend(operator.inputs.iter().rev().map(|input| (input, depth + 1)));
        }
    }

    /// Cuts its long notes, and tells about how many bytes the tree then holds.
    pub(crate) fn shorten(&mut self) -> usize {
        let mut bytes = size_of::<Self>() + self.title.len() + self.machines.len() + self.output.len();
        for (_, text) in &mut self.notes {
            if text.len() > MAX_NOTE_BYTES {
                *text = format!("{}...", &text[..text.floor_char_boundary(MAX_NOTE_BYTES)]);
            }
            bytes += text.capacity();
        }
        bytes + self.inputs.iter_mut().map(Self::shorten).sum::<usize>()
    }

    /// The columns whose indexes a scan used, the most selective first.
    pub(crate) fn indexes(&self) -> Vec<&str> {
        let (Some(scan), Some(RelationColumns { relation, .. })) = (&self.scan, &self.tested) else {
            return Vec::new();
        };
        scan.counters.indexes.iter().map(|&position| relation.columns[position].name.as_str()).collect()
    }

    /// The fraction of its scans' blocks that are behind it. `None` if it scans none.
    pub(crate) fn progress(&self) -> Option<f64> {
        let mut done = 0.0;
        let mut total = 0.0;
        self.visit(&mut |operator, _| {
            if let Some(scan) = operator.scan.as_ref() {
                total += scan.counters.blocks_total as f64;
                done += scan.counters.blocks_total as f64 * scan.progress;
            }
        });
        (total > 0.0).then(|| done / total)
    }
}
