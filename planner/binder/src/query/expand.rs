//! Plans the calls of set-returning functions in a select list.

use seine_plan::{Plan, SetCall, VarId};

/// Adds `Expand` nodes (PostgreSQL's ProjectSet) over `plan`, one for each depth of nesting. The calls of one
/// node run in lockstep.
pub(crate) fn expand(mut plan: Plan, mut waiting: Vec<SetCall>) -> Plan {
    while !waiting.is_empty() {
        let undefined: Vec<VarId> = waiting.iter().flat_map(|set| &set.columns).map(|var| var.id).collect();
        let is_ready = |set: &SetCall| !set.call.free_vars().iter().any(|var| undefined.contains(var));
        let (calls, later) = waiting.into_iter().partition(is_ready);
        plan = Plan::Expand { input: Box::new(plan), calls, ordinality: None };
        waiting = later;
    }
    plan
}
