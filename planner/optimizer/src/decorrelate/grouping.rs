//! Pushes a dependent join through an aggregate, by grouping on the keys too.
//!
//! An aggregate without GROUP BY gives a row even for no input, but a group exists only if it has rows. So the
//! groups are left-joined to the outer values, and a missing one gets each call's result for no rows. Forgetting
//! that is known as the COUNT bug.

use std::sync::Arc;

use seine_functions::aggregates::{AggregateKind, Instance};
use seine_plan::{Aggregate, AggregateCall, Expr, ExprKind, JoinKind, Phase, Plan, Var};
use seine_types::Value;

use super::Decorrelator;
use super::domain::equal_keys;
use super::nodes::{column_for, exprs_of, named, vars_of};
use super::push_down::{Keyed, PushDown};

impl Decorrelator<'_> {
    /// Gives the calls new variables, and tells how each old one is computed from them after a left join.
    pub(super) fn pad_results(&mut self, calls: &mut [(Var, AggregateCall)]) -> Option<Vec<(Var, Expr)>> {
        let mut results = Vec::new();
        for (var, call) in calls {
            let of_no_rows = self.result_of_no_rows(call, var)?;
            let joined = column_for(&var.expr(), self.vars);
            let mut result = joined.expr();
            if !of_no_rows.is_null() {
                result.kind =
                    ExprKind::Coalesce(vec![joined.expr(), Expr::constant(of_no_rows, var.ty.clone())]);
            }
            results.push((std::mem::replace(var, joined), result));
        }
        Some(results)
    }

    fn result_of_no_rows(&self, call: &AggregateCall, result: &Var) -> Option<Value> {
        match call.function.kind {
            AggregateKind::Plain => {}
            AggregateKind::OrderedSet { .. } => return Some(Value::Null),
            AggregateKind::Hypothetical => return None,
        }
        let instance = Arc::new(Instance {
            function: call.function.clone(),
            arguments: call.arguments.iter().map(|argument| argument.ty.clone()).collect(),
            order: Vec::new(),
            distinct: false,
            phase: Phase::Whole,
            result: result.ty.clone(),
            context: self.context.eval.clone(),
            scratch: Arc::default(),
        });
        let mut accumulator = instance.start().ok()?;
        accumulator.reserve(1);
        Value::at(&accumulator.take_results(1).ok()?, 0).ok()
    }
}

impl PushDown<'_, '_> {
    pub(super) fn aggregate(&mut self, mut aggregate: Aggregate) -> Option<Keyed> {
        match &aggregate.sets {
            Some(sets) if sets.sets.iter().any(Vec::is_empty) => return None,
            None if aggregate.keys.is_empty() => {}
            _ => return self.groups(aggregate),
        }
        let results = self.decorrelator.pad_results(&mut aggregate.calls)?;
        let groups = self.groups(aggregate)?;
        let domain = self.domain();
        let on = equal_keys(exprs_of(&domain.keys), exprs_of(&groups.keys), groups.has_no_null_keys);
        Some(domain.map(|plan| plan.join(JoinKind::Left, groups.plan, Expr::all(on)).extend(results)))
    }

    /// The groups that have rows.
    pub(super) fn groups(&mut self, mut aggregate: Aggregate) -> Option<Keyed> {
        if let Some(running) = self.running_aggregate(&aggregate) {
            return Some(running);
        }
        let takes_input_order = |call: &AggregateCall| {
            let function = &call.function;
            function.kind == AggregateKind::Plain
                && !function.ignores_order
                && !call.distinct
                && call.order.is_empty()
        };
        let needs_order = aggregate.calls.iter().any(|(_, call)| takes_input_order(call));
        let input = self.rows(aggregate.input.take(), needs_order)?;
        // These would hold every pair in memory, where a subplan holds those of one outer row.
        let keeps_rows = aggregate.calls.iter().any(|(_, call)| call.function.keeps_rows || call.distinct);
        if !input.is_compact && (keeps_rows || !aggregate.keys.is_empty()) {
            return None;
        }
        for (_, call) in aggregate.calls.iter_mut().filter(|(_, call)| takes_input_order(call)) {
            call.order.clone_from(&input.order);
        }
        let added = named(exprs_of(&input.keys), self.vars());
        let keys = vars_of(&added);
        let positions = aggregate.keys.len()..aggregate.keys.len() + added.len();
        for set in aggregate.sets.iter_mut().flat_map(|sets| &mut sets.sets) {
            set.extend(positions.clone());
        }
        aggregate.keys.extend(added);
        *aggregate.input = input.plan;
        let mut plan = Plan::Aggregate(aggregate);
        self.bind(plan.exprs_mut(), &input.keys);
        Some(Keyed { has_no_null_keys: input.has_no_null_keys, ..Keyed::new(plan, keys) })
    }
}
