//! Finds the exchanges and sorts that lowering put between a step and its inputs.
//!
//! They are read off the operators that will run, so EXPLAIN cannot disagree with what happens.

use std::sync::Arc;

use datafusion_physical_plan::ExecutionPlan;
use seine_plan::{Plan, VarId};
use seine_types::meter::Meter;

use super::advice;
use super::node::{Movement, Node};
use super::trace::Step;
use crate::exec::Stage;
use crate::meter::{Exchange, Probe, Role};

/// Nodes, each with the place among the step's inputs of the first input under it.
type Placed = Vec<(usize, Node)>;

struct Search<'a> {
    step: &'a Step,
    plan: Option<&'a Plan>,
    /// The step's inputs, until they are found.
    inputs: Vec<Option<Node>>,
    helpers: Vec<Arc<Meter>>,
}

/// Puts a node for each of them into the step's inputs.
pub(super) fn place(step: &mut Step, plan: Option<&Plan>, stage: &Stage) {
    if step.node.inputs.is_empty() || adds_nothing(step, plan, stage) {
        return;
    }
    let inputs = std::mem::take(&mut step.node.inputs).into_iter().map(Some).collect();
    let mut search = Search { step, plan, inputs, helpers: Vec::new() };
    let mut found = search.under(&stage.node);
    let shares_held = stage.partitions() > 1 && !matches!(plan, Some(Plan::With { .. }));
    for held in &search.step.held {
        let held = search.under(held);
        found.extend(if shares_held { broadcast(held, stage.partitions()) } else { held });
    }
    let Search { inputs, mut helpers, .. } = search;
    found.extend(inputs.into_iter().enumerate().filter_map(|(place, input)| Some((place, input?))));
    found.sort_by_key(|(place, _)| *place);
    step.node.inputs = found.into_iter().map(|(_, node)| node).collect();
    step.node.helpers.append(&mut helpers);
    if matches!(plan, Some(Plan::Sort { .. })) {
        sink_into_sort(&mut step.node);
    }
}

/// Spares the narrowest queries the search, which would be much of what the history costs them.
fn adds_nothing(step: &Step, plan: Option<&Plan>, stage: &Stage) -> bool {
    let never_sorts = matches!(
        plan,
        None | Some(Plan::Project { .. } | Plan::Filter { .. } | Plan::Limit { .. } | Plan::Aggregate(_))
    );
    never_sorts
        && stage.partitions() == 1
        && step.held.is_empty()
        && step.node.inputs.iter().all(|input| input.partitions == 1)
}

impl Search<'_> {
    fn under(&mut self, operator: &Arc<dyn ExecutionPlan>) -> Placed {
        if let Some(probe) = operator.downcast_ref::<Probe>() {
            return self.at(probe);
        }
        let mut found = Placed::new();
        for child in operator.children() {
            let inputs = self.under(child);
            // These two give each row of a lone partition to only one of theirs.
            let deals = matches!(operator.name(), "Append" | "RepartitionExec");
            let fans_out = !deals && partitions(operator) > 1 && partitions(child) == 1;
            found.extend(if fans_out { broadcast(inputs, partitions(operator)) } else { inputs });
        }
        found
    }

    fn at(&mut self, probe: &Probe) -> Placed {
        let mut node = Node { added: true, partitions: partitions(&probe.input), ..Node::default() };
        match &probe.role {
            Role::Step => {
                let is_it =
                    |input: &mut Node| input.meter.as_ref().is_some_and(|m| Arc::ptr_eq(m, &probe.meter));
                let mut inputs = self.inputs.iter_mut().enumerate();
                return Vec::from_iter(
                    inputs.find_map(|(place, input)| Some((place, input.take_if(is_it)?))),
                );
            }
            Role::Sender => {
                let mut aggregates = false;
                probe.operators(&mut |operator| aggregates |= operator.name().contains("Aggregate"));
                aggregates &= matches!(self.plan, Some(Plan::Aggregate(_)));
                if !aggregates {
                    self.helpers.push(probe.meter.clone());
                    return self.under(&probe.input);
                }
                (node.title, node.added) = (format!("Partial {}", self.step.node.title), false);
            }
            Role::Sort => {
                node.title = "Sort".into();
                node.wanted_order =
                    self.plan.and_then(|plan| advice::wanted_order(plan, &self.step.printer.context));
                if let Some(Plan::Window(window)) = self.plan {
                    let keys = [self.step.show_all(&window.partition), self.step.show_order(&window.order)];
                    let keys: Vec<_> = keys.into_iter().filter(|keys| !keys.is_empty()).collect();
                    node.notes.push(("Sort Key", keys.join(", ")));
                }
            }
            Role::Exchange(exchange) => {
                let (title, movement) = match exchange {
                    Exchange::Gather => ("Gather", Movement::Gathered),
                    Exchange::Merge => ("Gather Merge", Movement::Merged),
                    Exchange::Hash(keys) => {
                        let keys = self.hash_keys(keys);
                        node.notes.push(("Hash Key", keys.clone()));
                        ("Redistribute", Movement::Hashed(keys))
                    }
                };
                (node.title, node.movement) = (title.into(), Some(movement));
            }
        }
        node.meter = Some(probe.meter.clone());
        over(node, self.under(&probe.input))
    }

    fn hash_keys(&self, keys: &[Option<VarId>]) -> String {
        let step = self.step;
        let labels: Option<Vec<_>> = keys.iter().map(|key| Some(step.printer.vars.label((*key)?))).collect();
        match (labels, self.plan) {
            (Some(labels), _) => labels.join(", "),
            (None, Some(Plan::Window(window))) => step.show_all(&window.partition),
            (None, Some(Plan::Aggregate(aggregate))) => {
                // An aggregate of distinct values groups by its argument too.
                let counted =
                    aggregate.calls.iter().filter(|(_, call)| call.distinct && aggregate.sets.is_none());
                let counted = counted.flat_map(|(_, call)| &call.arguments);
                step.show_all(aggregate.keys.iter().map(|(_, key)| key).chain(counted).take(keys.len()))
            }
            (None, _) => {
                let condition = step.node.notes.iter().find(|(label, _)| *label == "Hash Cond");
                condition.map_or("a computed key".into(), |(_, text)| format!("its side of {text}"))
            }
        }
    }
}

fn partitions(operator: &Arc<dyn ExecutionPlan>) -> usize {
    operator.properties().partitioning.partition_count()
}

fn over(mut node: Node, inputs: Placed) -> Placed {
    let place = inputs.first().map_or(usize::MAX, |(place, _)| *place);
    node.inputs = inputs.into_iter().map(|(_, input)| input).collect();
    vec![(place, node)]
}

/// Every partition of the consumer sees all these rows. Gathering them first is part of that.
fn broadcast(mut inputs: Placed, partitions: usize) -> Placed {
    let mut node = match &inputs[..] {
        [] => return inputs,
        [(place, only)] if only.movement == Some(Movement::Gathered) => {
            let place = *place;
            let mut gather = inputs.remove(0).1;
            inputs = gather.inputs.drain(..).map(|input| (place, input)).collect();
            gather
        }
        _ => Node { added: true, ..Node::default() },
    };
    (node.title, node.movement, node.partitions) =
        ("Broadcast".into(), Some(Movement::Broadcast), partitions);
    over(node, inputs)
}

/// An ORDER BY is shown where the sorting is done: under the merge of its partitions.
fn sink_into_sort(step: &mut Node) {
    let Some(mut sort) = step.inputs.first_mut() else { return };
    if sort.added && sort.movement.is_some() {
        let Some(input) = sort.inputs.first_mut() else { return };
        sort = input;
    }
    if sort.added && sort.movement.is_none() {
        sort.added = false;
        sort.title = std::mem::take(&mut step.title);
        sort.notes = std::mem::take(&mut step.notes);
        sort.helpers.append(&mut step.helpers);
    }
}
