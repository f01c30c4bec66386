//! A reading of a traced plan: plain figures, as they stand now.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use seine_types::meter::{Flow, Usage};

use super::node::{Columns, Movement, Node, Notes, ScanFigures};

/// What EXPLAIN calls the machine that the client is connected to.
pub(super) const LOCAL: &str = "local";

#[derive(Default)]
pub(crate) struct Operator {
    pub(crate) title: String,
    /// What it was planned to do.
    pub(crate) notes: Notes,
    /// What only its kind of operator counts.
    pub(crate) figures: Notes,
    pub(crate) partitions: usize,
    pub(crate) machines: String,
    pub(crate) added: bool,
    /// How its rows reach their consumer.
    pub(crate) output: String,
    /// `None` if it never ran.
    pub(crate) actual: Option<Actual>,
    pub(crate) scan: Option<ScanFigures>,
    pub(crate) inputs: Vec<Operator>,
    pub(super) movement: Option<Movement>,
    pub(super) tested: Option<Columns>,
    pub(super) wanted_order: Option<Columns>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Actual {
    pub(crate) flow: Flow,
    /// These three leave out its inputs.
    pub(crate) cpu: Duration,
    pub(crate) peak_bytes: u64,
    pub(crate) spilled_bytes: u64,
    /// How often it ran, if it is a subplan.
    pub(crate) loops: Option<u64>,
}

impl Actual {
    pub(crate) fn add(&mut self, usage: &Usage) {
        self.cpu += usage.cpu();
        self.peak_bytes += usage.peak_bytes();
        self.spilled_bytes += usage.spilled_bytes();
    }
}

impl Node {
    pub(crate) fn report(&self) -> Operator {
        self.read(LOCAL, None)
    }

    fn read(&self, machines: &str, consumer: Option<&Movement>) -> Operator {
        let own_machines = self.machines.as_ref().map(|machines| machines.read());
        let machines = own_machines.as_deref().unwrap_or(machines);
        let read = |input: &Node| input.read(machines, self.movement.as_ref());
        let first_run = self.runs.as_ref().and_then(|runs| runs.first.lock().node.as_ref().map(read));
        let inputs = first_run.map_or_else(|| self.inputs.iter().map(read).collect(), |run| vec![run]);
        // A broadcast of rows that are in one place already does no work of its own.
        let passed_on = || Some(Flow { skew: None, ..inputs.first()?.actual?.flow });
        let actual = self.meter.as_ref().map_or_else(passed_on, |meter| meter.flow()).map(|flow| {
            let loops = self.runs.as_ref().map(|runs| runs.count.load(Relaxed));
            let mut actual = Actual { flow, loops, ..Actual::default() };
            self.meter.iter().chain(&self.helpers).for_each(|meter| actual.add(&meter.usage));
            actual
        });
        let scan = self.scan.as_ref().filter(|_| actual.is_some()).and_then(|scan| scan.figures.read());
        Operator {
            title: self.title.clone(),
            notes: self.notes.clone(),
            figures: self
                .figures
                .as_ref()
                .filter(|_| actual.is_some())
                .map_or_else(Vec::new, |late| late.read()),
            partitions: self.partitions,
            machines: machines.to_owned(),
            added: self.added,
            output: output(consumer),
            actual,
            scan,
            inputs,
            movement: self.movement.clone(),
            tested: self.scan.as_ref().map(|scan| scan.tested.clone()),
            wanted_order: self.wanted_order.clone(),
        }
    }
}

fn output(movement: Option<&Movement>) -> String {
    match movement {
        None => "kept in place".into(),
        Some(Movement::Gathered) => "gathered".into(),
        Some(Movement::Merged) => "gathered in order".into(),
        Some(Movement::Hashed(keys)) => format!("hashed on {keys}"),
        Some(Movement::Broadcast) => "broadcast".into(),
    }
}

impl Operator {
    /// Stands over the plans of a statement that is more than one query, such as an INSERT.
    pub(crate) fn heading(title: String, actual: Option<Actual>, inputs: Vec<Self>) -> Self {
        let partitions = inputs.iter().map(|input| input.partitions).max().unwrap_or(1);
        Self {
            title,
            partitions,
            machines: LOCAL.into(),
            output: output(None),
            actual,
            inputs,
            ..Self::default()
        }
    }

    /// Visits it and then its inputs, with their depths.
    pub(crate) fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Self, usize)) {
        let mut pending = vec![(self, 0)];
        while let Some((operator, depth)) = pending.pop() {
            visit(operator, depth);
            pending.extend(operator.inputs.iter().rev().map(|input| (input, depth + 1)));
        }
    }

    /// The columns whose indexes a scan used, the most selective first.
    pub(crate) fn indexes(&self) -> Vec<&str> {
        let (Some(scan), Some(Columns { relation, .. })) = (&self.scan, &self.tested) else {
            return Vec::new();
        };
        scan.counters.indexes.iter().map(|&position| relation.columns[position].name.as_str()).collect()
    }

    /// The share of its scans' blocks that are behind it. `None` if it scans none.
    pub(crate) fn progress(&self) -> Option<f64> {
        let (mut done, mut total) = (0.0, 0.0);
        self.visit(&mut |operator, _| {
            if let Some(scan) = operator.scan.as_ref() {
                total += scan.counters.blocks_total as f64;
                done += scan.counters.blocks_total as f64 * scan.progress;
            }
        });
        (total > 0.0).then(|| done / total)
    }
}
