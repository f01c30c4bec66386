//! Plans that are lowered anew while their statement runs: subqueries, lateral inputs and recursive
//! steps. All their runs are counted together, and the first is traced.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use seine_types::Result;
use seine_types::meter::Meter;

use super::expression::Printer;
use super::node::{Late, Node};
use super::trace::{Purpose, Trace};
use crate::exec::Stage;
use crate::meter::{Probe, Role};

pub(super) struct Runs {
    pub(super) count: AtomicU64,
    pub(super) first: Mutex<FirstRun>,
}

#[derive(Default)]
pub(super) struct FirstRun {
    pub(super) node: Option<Node>,
    /// The statement has ended, so nothing live may be added.
    settled: bool,
}

impl Runs {
    pub(super) fn settle(&self) -> usize {
        let mut first = self.first.lock();
        first.settled = true;
        first.node.as_mut().map_or(0, Node::settle)
    }
}

#[derive(Clone)]
struct Recorder {
    runs: Arc<Runs>,
    meter: Arc<Meter>,
    printer: Arc<Printer>,
    purpose: Purpose,
}

/// The default one records nothing.
#[derive(Clone, Default)]
pub(crate) struct Subplan(Option<Recorder>);

impl Trace {
    /// Adds a subplan to the current step. `show` lowers it for a reader, if there is one.
    pub(crate) fn subplan(&self, title: &str, show: impl FnOnce(Trace) -> Result<Stage>) -> Result<Subplan> {
        let (runs, meter) = (Arc::new(Runs { count: 0.into(), first: Mutex::default() }), Meter::new());
        let mut node = Node { title: title.into(), partitions: 1, ..Node::default() };
        (node.runs, node.meter) = (Some(runs.clone()), Some(meter.clone()));
        if self.purpose != Purpose::History {
            let shown = Self::with_printer(self.printer.clone(), Purpose::Show);
            node.inputs.push(shown.finish(&show(shown.clone())?.gather()));
        }
        self.describe(|step| step.node.inputs.push(node));
        Ok(Subplan(Some(Recorder { runs, meter, printer: self.printer.clone(), purpose: self.purpose })))
    }

    /// Adds a plan that other machines run, as an input of the current step. `show` lowers it for a reader.
    pub(crate) fn elsewhere(
        &self,
        machines: Option<impl Fn() -> String + Send + Sync + 'static>,
        show: impl FnOnce(Trace) -> Result<Stage>,
    ) -> Result<()> {
        let shown = Self::with_printer(self.printer.clone(), Purpose::Show);
        let mut node = shown.finish(&show(shown.clone())?);
        node.machines = machines.map(|read| Late::Live(Box::new(read)));
        self.describe(|step| step.node.inputs.push(node));
        Ok(())
    }
}

impl Subplan {
    /// Lowers one run, into one partition.
    pub(crate) fn run(&self, lower: impl FnOnce(Option<Trace>) -> Result<Stage>) -> Result<Stage> {
        let Some(Recorder { runs, meter, printer, purpose }) = &self.0 else { return lower(None) };
        let scope = meter.enter();
        let is_first = runs.count.fetch_add(1, Relaxed) == 0;
        let trace = is_first.then(|| Trace::with_printer(printer.clone(), *purpose));
        let mut stage = lower(trace.clone())?.gather();
        if let Some(trace) = trace {
            let (node, mut first) = (trace.finish(&stage), runs.first.lock());
            if !first.settled {
                first.node = Some(node);
            }
        }
        meter.add_setup(scope.entered.elapsed());
        stage.node = Probe::with_meter(stage.node, Role::Step, meter.clone());
        Ok(stage)
    }
}
