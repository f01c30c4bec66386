//! Calls that are bound, and wait in their query level for the plan node that will compute them.

use seine_plan::{Expr, Plan, SortKey, Var, VarSet, Window, WindowCall, WindowOrder};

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
    /// Puts each window after one whose sort it can share, if there is any.
    pub(crate) fn grouped_by_sort(windows: Vec<Self>) -> impl Iterator<Item = Self> {
        let mut groups: Vec<Vec<Self>> = Vec::new();
        for window in windows {
            if let Some(group) = groups.iter_mut().find(|group| group[0].serves(&window)) {
                group.push(window);
            } else if let Some(group) = groups.iter_mut().find(|group| window.serves(&group[0])) {
                group.insert(0, window);
            } else {
                groups.push(vec![window]);
            }
        }
        groups.into_iter().flatten()
    }

    fn serves(&self, other: &Self) -> bool {
        let [own, other] =
            [self, other].map(|window| WindowOrder { partition: &window.partition, order: &window.order });
        // A window without keys sorts nothing, and numbers rows as they come.
        !(other.partition.is_empty() && other.order.is_empty()) && own.serves(other)
    }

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
