//! Calls that are bound, and wait in their query level for the plan node that will compute them.

use seine_plan::{Expr, Plan, SortKey, Var, VarSet, Window, WindowCall};

/// A call of `GROUPING(...)`.
#[derive(Debug)]
pub(crate) struct GroupingCall {
    pub(crate) var: Var,
    pub(crate) arguments: Vec<Expr>,
    pub(crate) position: usize,
}

/// The calls that share a partitioning and an order, and so a plan node.
#[derive(Debug)]
pub(crate) struct PendingWindow {
    pub(crate) partition: Vec<Expr>,
    pub(crate) order: Vec<SortKey>,
    pub(crate) calls: Vec<(Var, WindowCall)>,
}

impl PendingWindow {
    pub(crate) fn over(self, input: Plan) -> Plan {
        let Self { partition, order, calls } = self;
        Plan::Window(Window { input: Box::new(input), partition, order, calls })
    }

    pub(crate) fn defines_any(&self, vars: &VarSet) -> bool {
        self.calls.iter().any(|(var, _)| vars.contains(&var.id))
    }

    pub(crate) fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let calls =
            self.calls.iter_mut().flat_map(|(_, call)| call.arguments.iter_mut().chain(&mut call.filter));
        self.partition.iter_mut().chain(self.order.iter_mut().map(|key| &mut key.expr)).chain(calls)
    }
}
