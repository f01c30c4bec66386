//! Distributed aggregation, in two phases where that pays.
//!
//! | Groups | Each task | Then |
//! |---|---|---|
//! | Few | makes partial states | the reader merges them |
//! | Many, and large | makes partial states | they are shuffled by key and merged |
//! | Many and small, or with DISTINCT or ORDER BY | | the rows are shuffled by key |

use seine_functions::aggregates::AggregateTag;
use seine_plan::{Aggregate, AggregateCall, Expr, GroupingSets, Plan};
use seine_types::Result;

use super::cut::{Fragmenter, PlacedPlan};

/// Up to this many groups per task, merging them in one place is quicker than another stage.
const FEW_GROUPS: f64 = 20_000.0;
/// States are larger than input rows, so they are shuffled only if they are this many times fewer.
const ROWS_PER_STATE: f64 = 2.0;

impl Fragmenter<'_> {
    /// Places an aggregate. Its input has been taken out of `node`, and placed as `input`.
    pub(super) fn aggregate(
        &mut self,
        mut node: Aggregate,
        input: PlacedPlan,
        groups: f64,
    ) -> Result<PlacedPlan> {
        let splits = node.calls.iter().all(|(_, call)| call.can_split());
        let is_keyless = node.keys.is_empty() && node.sets.is_none();
        let states = groups * self.tasks as f64;
        let input = match () {
            _ if !input.is_partitioned => input,
            _ if splits && (is_keyless || groups <= FEW_GROUPS) => {
                let partial = self.split(&mut node, input, states);
                self.gathered(partial)
            }
            _ if splits && (node.sets.is_some() || states * ROWS_PER_STATE <= input.rows) => {
                let partial = self.split(&mut node, input, states);
                self.shuffled(partial, &key_exprs(&node))
            }
            _ if !is_keyless && node.sets.is_none() => self.shuffled(input, &key_exprs(&node)),
            _ => match only_distinct_argument(&node).filter(|_| is_keyless).cloned() {
                Some(argument) => return self.over_distinct_values(node, input, argument),
                None => self.gathered(input),
            },
        };
        *node.input = input.plan;
        Ok(PlacedPlan { plan: Plan::Aggregate(node), rows: groups, ..input })
    }

    /// Returns the partial aggregate, and leaves the final one in `node`.
    fn split(&mut self, node: &mut Aggregate, input: PlacedPlan, rows: f64) -> PlacedPlan {
        let mut partial =
            Aggregate { input: Box::new(input.plan), keys: Vec::new(), sets: None, calls: Vec::new() };
        for (var, key) in &mut node.keys {
            let passed = self.vars.twin(var, var.ty.clone());
            partial.keys.push((passed.clone(), std::mem::replace(key, passed.expr())));
        }
        if let Some(GroupingSets { sets, number }) = node.sets.take() {
            let passed = self.vars.twin(&number, number.ty.clone());
            node.keys.push((number, passed.expr()));
            partial.sets = Some(GroupingSets { sets, number: passed });
        }
        for (var, call) in &mut node.calls {
            partial.calls.push(call.split_off_state(var, self.vars));
        }
        PlacedPlan {
            plan: Plan::Aggregate(partial),
            rows: rows.min(input.rows),
            is_partitioned: true,
            is_portable: true,
        }
    }

    /// `count(DISTINCT x)` is a count of the groups of `x`, which the workers can make.
    fn over_distinct_values(
        &mut self,
        mut node: Aggregate,
        input: PlacedPlan,
        argument: Expr,
    ) -> Result<PlacedPlan> {
        let value = self.vars.fresh("value", argument.ty.clone());
        for (_, call) in &mut node.calls {
            call.arguments = vec![value.expr()];
            call.distinct = false;
        }
        let keys = vec![(value, argument)];
        let values = Aggregate { input: Box::new(Plan::unit()), keys, sets: None, calls: Vec::new() };
        // The number of distinct values is unknown. This guess makes each task remove its duplicates before the
        // shuffle.
        let groups = (input.rows / ROWS_PER_STATE / self.tasks as f64).floor();
        let values = self.aggregate(values, input, groups.max(1.0))?;
        self.aggregate(node, values, 1.0)
    }
}

fn key_exprs(node: &Aggregate) -> Vec<Expr> {
    node.keys.iter().map(|(_, key)| key.clone()).collect()
}

/// The argument of every call, if each counts or adds up its distinct values.
fn only_distinct_argument(node: &Aggregate) -> Option<&Expr> {
    let [argument] = &node.calls.first()?.1.arguments[..] else { return None };
    let suits = |call: &AggregateCall| {
        call.distinct
            && matches!(
                call.function.tag,
                Some(AggregateTag::Count | AggregateTag::Sum | AggregateTag::Average)
            )
            && call.order.is_empty()
            && call.filter.is_none()
            && call.arguments == std::slice::from_ref(argument)
    };
    node.calls.iter().all(|(_, call)| suits(call)).then_some(argument)
}
