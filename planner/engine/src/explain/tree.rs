//! Makes the report of a physical plan, with its figures if it has been run.
//!
//! The report differs from the plan in two ways. Filters and projections are shown as part of their inputs. And
//! where rows pass from some threads to others, an exchange is shown that says how.

use std::collections::BTreeMap;
use std::sync::Arc;

use seine_executor::{OperatorProfile, Profile};
use seine_plan::Route;
use seine_plan::physical::{
    Aggregation, NodeId, Operator, PhysicalPlan, PhysicalQuery, RemoteExchange, Subplan, WindowAggregation,
};
use seine_types::meter::RowFlow;

use super::advice::wanted_order;
use super::expression::Printer;
use super::operators::describe;
use super::report::{Actual, OperatorReport};
use crate::context::StatementContext;
use crate::distribute::RemoteJobs;
use crate::history::LivePlan;

pub(crate) struct RunningPlan {
    query: PhysicalQuery,
    context: Arc<StatementContext>,
    /// One thread takes all its rows.
    is_gathered: bool,
    /// `None` if it is only shown.
    run: Option<(Arc<Profile>, Arc<RemoteJobs>)>,
}

impl RunningPlan {
    pub(crate) fn new(
        query: PhysicalQuery,
        context: &Arc<StatementContext>,
        is_gathered: bool,
        run: Option<(Arc<Profile>, Arc<RemoteJobs>)>,
    ) -> Self {
        Self { query, context: context.clone(), is_gathered, run }
    }
}

impl LivePlan for RunningPlan {
    fn report(&self) -> OperatorReport {
        let printer = Printer { vars: &self.query.vars, context: &self.context };
        let root = Reporter { plan: self, printer, is_on_worker: false }.operator(&self.query.root);
        if self.is_gathered { gathered(root) } else { root }
    }
}

#[derive(Clone, Copy)]
struct Reporter<'a> {
    plan: &'a RunningPlan,
    printer: Printer<'a>,
    is_on_worker: bool,
}

impl Reporter<'_> {
    fn profile(&self, id: NodeId) -> Option<&OperatorProfile> {
        self.plan.run.as_ref()?.0.operator(id)
    }

    fn measured(&self, id: NodeId, expected_threads: usize) -> OperatorReport {
        let profile = self.profile(id);
        let threads = profile.and_then(|profile| profile.meter.streams()).unwrap_or(expected_threads);
        OperatorReport {
            actual: profile.map(|profile| Actual::new(profile.meter.flow(), &profile.meter.usage)),
            figures: profile.map(OperatorProfile::figures).unwrap_or_default(),
            scan: profile.and_then(OperatorProfile::scan),
            ..OperatorReport::new("", threads)
        }
    }

    fn operator(&self, plan: &PhysicalPlan) -> OperatorReport {
        let mut report = self.measured(plan.id, plan.expected_threads);
        report.estimated_rows = plan.shown_rows;
        describe(plan, &self.printer, &mut report);
        let input = |position: usize| self.operator(&plan.inputs[position]);
        let threads = report.partitions;
        report.inputs = match &plan.operator {
            Operator::HashJoin(_) => vec![broadcast(input(0), threads), input(1)],
            Operator::NestedLoopJoin(_) | Operator::AsOfJoin(_) => {
                vec![input(1), broadcast(input(0), threads)]
            }
            Operator::MergeJoin(_) => vec![input(1), input(0)],
            Operator::SpatialJoin(_) => vec![broadcast(input(0), threads), broadcast(input(1), threads)],
            Operator::HashLookup { .. } => vec![input(0)],
            Operator::LateralJoin { subplan, .. } => vec![input(0), self.subplan("Each Row", subplan)],
            Operator::RecursiveUnion { step, .. } => {
                vec![gathered(input(0)), self.subplan("Each Round", step)]
            }
            Operator::With(_) => vec![gathered(input(0)), input(1)],
            Operator::Aggregate(aggregation) => vec![self.aggregate_input(plan, aggregation, &report)],
            Operator::Window(window) => vec![self.window_input(plan, window, threads)],
            Operator::GatherRanges => {
                vec![exchange_if_parallel(input(0), "Gather Merge", "gathered in order")]
            }
            Operator::Exchange(exchange) => vec![self.fragment(plan, exchange, &mut report)],
            Operator::Sort { .. }
            | Operator::Limit { .. }
            | Operator::Unique { .. }
            | Operator::Pace(_)
            | Operator::Append { is_lazy: true } => (0..plan.inputs.len()).map(input).map(gathered).collect(),
            _ => (0..plan.inputs.len()).map(input).collect(),
        };
        report.inputs.extend(
            plan.operator.called_subplans().into_iter().map(|subplan| self.subplan("SubPlan", subplan)),
        );
        if report.title.is_empty() { folded_into_input(report) } else { report }
    }

    fn subplan(&self, title: &str, subplan: &Subplan) -> OperatorReport {
        let mut report = self.measured(subplan.id, 1);
        report.title = title.into();
        if let Some(actual) = &mut report.actual {
            actual.loops = self.profile(subplan.id).map(OperatorProfile::runs);
        }
        report.estimated_rows = subplan.plan.shown_rows;
        report.inputs = vec![gathered(self.operator(&subplan.plan))];
        report
    }

    fn aggregate_input(
        &self,
        plan: &PhysicalPlan,
        aggregation: &Aggregation,
        whole: &OperatorReport,
    ) -> OperatorReport {
        let input = self.operator(&plan.inputs[0]);
        if input.partitions == 1 || aggregation.is_input_grouped {
            return input;
        }
        let meter = self.profile(plan.id).and_then(OperatorProfile::first_phase);
        let mut partial = OperatorReport::new(format!("Partial {}", whole.title), input.partitions);
        partial.actual = meter.map(|meter| Actual::new(meter.flow(), &meter.usage));
        partial.estimated_rows = plan
            .shown_rows
            .zip(input.estimated_rows)
            .map(|(groups, rows)| rows.min(groups * input.partitions as f64));
        partial.inputs = vec![input];
        match whole.partitions {
            1 => gathered(partial),
            threads => redistributed(partial, self.printer.list(&aggregation.keys, ", "), threads),
        }
    }

    fn window_input(
        &self,
        plan: &PhysicalPlan,
        window: &WindowAggregation,
        threads: usize,
    ) -> OperatorReport {
        let input = self.operator(&plan.inputs[0]);
        if window.is_input_sorted {
            return input;
        }
        let partition = self.printer.list(&window.partition, ", ");
        let input =
            if threads > 1 { redistributed(input, partition.clone(), threads) } else { gathered(input) };
        let keys: Vec<_> = [partition, self.printer.order(&window.order)]
            .into_iter()
            .filter(|keys| !keys.is_empty())
            .collect();
        if keys.is_empty() {
            return input;
        }
        let mut sort = added("Sort", input, threads);
        sort.notes.push(("Sort Key", keys.join(", ")));
        sort.wanted_order =
            wanted_order(&plan.inputs[0], &window.partition, &window.order, self.printer.context);
        sort
    }

    /// Describes an exchange with workers, and gives the report of its fragment.
    fn fragment(
        &self,
        plan: &PhysicalPlan,
        exchange: &RemoteExchange,
        report: &mut OperatorReport,
    ) -> OperatorReport {
        report.title = match exchange.route {
            _ if !self.is_on_worker => "Gather from Workers",
            Route::Everyone => "Broadcast",
            Route::ByKeys => "Shuffle",
        }
        .into();
        if let (Route::ByKeys, Operator::Project { exprs }) = (exchange.route, &plan.inputs[0].operator) {
            report.notes.push(("Shuffle Key", self.printer.list(&exprs[plan.columns.len()..], ", ")));
        }
        report.notes.push(("Tasks", exchange.tasks.to_string()));
        let mut fragment = Self { is_on_worker: true, ..*self }.operator(&plan.inputs[0]);
        if self.is_on_worker {
            return fragment;
        }

        let mut machines = "workers".to_owned();
        if let Some(tasks) = self.plan.run.as_ref().and_then(|(_, jobs)| jobs.tasks_of(plan.id)) {
            let mut finished = BTreeMap::<_, usize>::new();
            for task in tasks.iter().filter(|task| task.rows.is_some()) {
                *finished.entry(task.node.as_deref().unwrap_or_default()).or_default() += 1;
            }
            let workers: Vec<_> =
                finished.iter().map(|(worker, count)| format!("{worker}={count}")).collect();
            let workers =
                if tasks.is_empty() { "none, so the server ran it".to_owned() } else { workers.join(" ") };
            report.figures.push(("Workers", workers));
            let retries = tasks.len() - finished.values().sum::<usize>();
            report.figures.extend((retries > 0).then(|| ("Retries", retries.to_string())));
            if !finished.is_empty() {
                machines = Vec::from_iter(finished.into_keys()).join(", ");
            }
        }
        set_machines(&mut fragment, &machines);
        fragment
    }
}

fn set_machines(report: &mut OperatorReport, machines: &str) {
    machines.clone_into(&mut report.machines);
    report.inputs.iter_mut().for_each(|input| set_machines(input, machines));
}

/// The input takes over the operator's notes, its work and its count of rows.
fn folded_into_input(mut report: OperatorReport) -> OperatorReport {
    let mut input = report.inputs.remove(0);
    input.notes.append(&mut report.notes);
    input.estimated_rows = report.estimated_rows.or(input.estimated_rows);
    input.inputs.append(&mut report.inputs);
    if let (Some(own), Some(actual)) = (report.actual, &mut input.actual) {
        actual.flow = own.flow;
        actual.cpu += own.cpu;
        actual.peak_bytes += own.peak_bytes;
        actual.spilled_bytes += own.spilled_bytes;
    }
    input
}

/// A step that passes on its input's rows. Its work is counted as that of the operator that needs it.
fn added(title: &str, input: OperatorReport, threads: usize) -> OperatorReport {
    let actual = input
        .actual
        .map(|actual| Actual { flow: RowFlow { skew: None, ..actual.flow }, ..Actual::default() });
    OperatorReport {
        added: true,
        estimated_rows: input.estimated_rows,
        actual,
        inputs: vec![input],
        ..OperatorReport::new(title, threads)
    }
}

fn exchange_if_parallel(input: OperatorReport, title: &str, output: &str) -> OperatorReport {
    if input.partitions == 1 {
        input
    } else {
        added(title, OperatorReport { output: output.into(), ..input }, 1)
    }
}

fn gathered(input: OperatorReport) -> OperatorReport {
    exchange_if_parallel(input, "Gather", "gathered")
}

/// Every one of the consumer's threads sees all these rows.
fn broadcast(input: OperatorReport, threads: usize) -> OperatorReport {
    if threads == 1 {
        gathered(input)
    } else {
        added("Broadcast", OperatorReport { output: "broadcast".into(), ..input }, threads)
    }
}

fn redistributed(input: OperatorReport, keys: String, threads: usize) -> OperatorReport {
    let mut exchange =
        added("Redistribute", OperatorReport { output: format!("hashed on {keys}"), ..input }, threads);
    exchange.notes.push(("Hash Key", keys));
    exchange
}
