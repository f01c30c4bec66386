//! Records how a plan is lowered, one step for each of its nodes.

use std::sync::Arc;

use datafusion_physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use seine_binder::UNNAMED;
use seine_plan::{Expr, Plan, SortKey, Vars};
use seine_tables::catalog::Relation;
use seine_types::Result;
use seine_types::meter::Meter;

use super::exchanges;
use super::expression::Printer;
use super::node::{Columns, Late, Node, Notes, Scan, ScanFigures};
use crate::context::StatementContext;
use crate::exec::Stage;
use crate::meter::{Probe, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The plan runs, and nothing is done only to be shown.
    History,
    /// The plan runs, and even a subplan that does not is shown.
    Analyze,
    /// The plan does not run.
    Show,
}

/// The operator that is being lowered.
pub(crate) struct Step {
    pub(super) printer: Arc<Printer>,
    pub(super) node: Node,
    /// Its inputs that run apart from it, and whose rows it holds.
    pub(super) held: Vec<Arc<dyn ExecutionPlan>>,
}

impl Step {
    pub(crate) fn title(&mut self, title: impl Into<String>) {
        self.node.title = title.into();
    }

    pub(crate) fn note(&mut self, label: &'static str, text: impl Into<String>) {
        self.node.notes.push((label, text.into()));
    }

    /// Notes that are read while the operator runs, and when its statement ends.
    pub(crate) fn figures(&mut self, read: impl Fn() -> Notes + Send + Sync + 'static) {
        self.node.figures = Some(Late::Live(Box::new(read)));
    }

    /// `tested` are the positions of the columns by which an index could narrow the scan.
    pub(crate) fn scans(
        &mut self,
        relation: Arc<Relation>,
        tested: Vec<usize>,
        read: impl Fn() -> Option<ScanFigures> + Send + Sync + 'static,
    ) {
        let tested = Columns { relation, positions: tested };
        self.node.scan = Some(Scan { tested, figures: Late::Live(Box::new(read)) });
    }

    pub(crate) fn holds(&mut self, input: &Stage) {
        self.held.push(input.node.clone());
    }

    pub(crate) fn show(&self, expr: &Expr) -> String {
        self.printer.show(expr)
    }

    pub(crate) fn show_all<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> String {
        self.printer.list(exprs, ", ")
    }

    /// Shows the terms joined by AND.
    pub(crate) fn show_terms(&self, terms: &[Expr]) -> String {
        match terms {
            [term] => self.show(term),
            _ => format!("({})", self.printer.list(terms, " AND ")),
        }
    }

    /// A key that the input computes, and that has no name, is shown as its expression.
    pub(crate) fn show_order_of(&self, input: &Plan, keys: &[SortKey]) -> String {
        let Plan::Project { columns, .. } = input else { return self.show_order(keys) };
        let spelled = |key: &SortKey| {
            let unnamed = key.expr.as_var().filter(|&id| self.printer.vars.label(id) == UNNAMED);
            let computed = columns.iter().find(|(var, _)| Some(var.id) == unnamed);
            SortKey { expr: computed.map_or(&key.expr, |(_, expr)| expr).clone(), ..*key }
        };
        self.show_order(&keys.iter().map(spelled).collect::<Vec<_>>())
    }

    pub(crate) fn show_order(&self, keys: &[SortKey]) -> String {
        let show = |SortKey { expr, descending, nulls_first }: &SortKey| {
            let direction = match (descending, nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            self.show(expr) + direction
        };
        keys.iter().map(show).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone)]
pub(crate) struct Trace {
    pub(super) printer: Arc<Printer>,
    pub(super) purpose: Purpose,
    /// The steps being lowered, outermost first, under one that only collects the result. Empty
    /// once the trace is finished, so that what is lowered later goes unrecorded.
    open: Arc<Mutex<Vec<Step>>>,
}

impl Trace {
    pub(crate) fn new(vars: Vars, context: &Arc<StatementContext>, purpose: Purpose) -> Self {
        Self::with_printer(Arc::new(Printer { vars, context: context.clone() }), purpose)
    }

    pub(super) fn with_printer(printer: Arc<Printer>, purpose: Purpose) -> Self {
        let root = Step { printer: printer.clone(), node: Node::default(), held: Vec::new() };
        Self { printer, purpose, open: Arc::new(Mutex::new(vec![root])) }
    }

    /// The whole tree, given the stage that will be run.
    pub(crate) fn finish(&self, stage: &Stage) -> Node {
        let Some(mut root) = self.open.lock().drain(..).next() else { return Node::default() };
        exchanges::place(&mut root, None, stage);
        root.node.folded()
    }

    /// Whether the stages that it records will be run.
    pub(crate) fn runs(&self) -> bool {
        self.purpose != Purpose::Show
    }

    pub(crate) fn describe(&self, describe: impl FnOnce(&mut Step)) {
        self.open.lock().last_mut().map(describe);
    }

    /// Records the lowering of one node as a step, and meters the stage.
    pub(crate) fn record(&self, plan: &Plan, lower: impl FnOnce() -> Result<Stage>) -> Result<Stage> {
        {
            let mut open = self.open.lock();
            if open.is_empty() {
                drop(open);
                return lower();
            }
            open.push(Step { printer: self.printer.clone(), node: Node::default(), held: Vec::new() });
        }
        let meter = Meter::new();
        let scope = meter.enter();
        let lowered = lower();
        let (entered, left) = (scope.entered, scope.leave());
        meter.add_setup(left - entered);

        let mut open = self.open.lock();
        let (Some(mut step), mut stage) = (open.pop(), lowered?) else {
            return Err(seine_types::err!(INTERNAL_ERROR, "a trace ended while a plan was lowered"));
        };
        step.node.partitions = stage.partitions();
        exchanges::place(&mut step, Some(plan), &stage);
        let adds_nothing =
            stage.node.downcast_ref::<Probe>().is_some_and(|top| matches!(top.role, Role::Step));
        if adds_nothing && step.node.title.is_empty() {
            step.node.helpers.push(meter);
        } else {
            stage.node = Probe::with_meter(stage.node, Role::Step, meter.clone());
            step.node.meter = Some(meter);
        }
        if let Some(parent) = open.last_mut() {
            parent.node.inputs.push(step.node.folded());
        }
        Ok(stage)
    }
}
