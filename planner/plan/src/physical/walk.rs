//! Walks over physical plans. The list of an operator's expressions is written once, for both kinds of borrow.

use super::{Operator, PhysicalPlan, Subplan};
use crate::{Expr, ExprKind, FrameBound};

macro_rules! operator_exprs {
    ($name:ident, $spatial_exprs:ident $(, $m:tt)?) => {
        /// Its own expressions. A scan's tests and regions, and a join's search, only repeat parts of these.
        pub fn $name(& $($m)? self) -> Vec<& $($m)? Expr> {
            let mut found: Vec<& $($m)? Expr> = Vec::new();
            match self {
                Self::TableScan(scan) => {
                    let exact = (& $($m)? scan.conditions).into_iter().filter(|condition| condition.is_exact);
                    found.extend(exact.map(|condition| & $($m)? condition.term));
                    found.extend(& $($m)? scan.filter);
                    if let Some(sample) = & $($m)? scan.scan.sample {
                        found.push(& $($m)? sample.percent);
                        found.extend(& $($m)? sample.seed);
                    }
                }
                Self::Values { rows, is_row_by_row: _ } => found.extend(rows.into_iter().flatten()),
                Self::Filter { predicate } | Self::HashLookup { predicate, .. } => found.push(predicate),
                Self::Project { exprs } | Self::Unique { keys: exprs } => found.extend(exprs),
                Self::ProjectSet { calls, has_ordinality: _ } => {
                    found.extend(calls.into_iter().map(|set| & $($m)? set.call));
                }
                Self::HashJoin(join) | Self::NestedLoopJoin(join) | Self::MergeJoin(join) => {
                    found.extend(& $($m)? join.build_keys);
                    found.extend(& $($m)? join.probe_keys);
                    found.extend(& $($m)? join.filter);
                }
                Self::AsOfJoin(join) => {
                    found.push(& $($m)? join.filter);
                    found.extend((& $($m)? join.order).into_iter().map(|key| & $($m)? key.expr));
                }
                Self::LateralJoin { filter, .. } => found.extend(filter),
                Self::SpatialJoin(spatial) => found = spatial.join.$spatial_exprs(),
                Self::Aggregate(aggregation) => {
                    found.extend(& $($m)? aggregation.keys);
                    for call in & $($m)? aggregation.calls {
                        found.extend(& $($m)? call.arguments);
                        found.extend((& $($m)? call.order).into_iter().map(|key| & $($m)? key.expr));
                        found.extend(& $($m)? call.filter);
                    }
                }
                Self::Window(window) => {
                    found.extend(& $($m)? window.partition);
                    found.extend((& $($m)? window.order).into_iter().map(|key| & $($m)? key.expr));
                    for call in & $($m)? window.calls {
                        found.extend(& $($m)? call.arguments);
                        found.extend(& $($m)? call.filter);
                        for bound in [& $($m)? call.frame.start, & $($m)? call.frame.end] {
                            if let FrameBound::Preceding(offset) | FrameBound::Following(offset) = bound {
                                found.push(offset);
                            }
                        }
                    }
                }
                Self::Sort { keys, limit: _ } => found.extend(keys.into_iter().map(|key| & $($m)? key.expr)),
                Self::GroupTopN(top) => {
                    found.extend(& $($m)? top.partition);
                    found.push(& $($m)? top.key.expr);
                }
                Self::Limit { offset, count, ties } => found.extend(offset.into_iter().chain(count).chain(ties)),
                Self::SystemScan { .. }
                | Self::CatalogSummary { .. }
                | Self::Pace(_)
                | Self::GatherRanges
                | Self::Append { .. }
                | Self::HashSetOperation { .. }
                | Self::With(_)
                | Self::CteScan(_)
                | Self::RecursiveUnion { .. }
                | Self::Exchange(_) => {}
            }
            found
        }
    };
}

impl Operator {
    operator_exprs!(exprs, exprs);
    operator_exprs!(exprs_mut, exprs_mut, mut);

    /// The subplan that the operator itself runs, as opposed to those in its expressions.
    pub fn own_subplan(&self) -> Option<&Subplan> {
        match self {
            Self::LateralJoin { subplan, .. } | Self::RecursiveUnion { step: subplan, .. } => Some(subplan),
            _ => None,
        }
    }

    /// The subplans in its expressions.
    pub fn called_subplans(&self) -> Vec<&Subplan> {
        fn collect<'a>(expr: &'a Expr, found: &mut Vec<&'a Subplan>) {
            if let ExprKind::Subplan(call) = &expr.kind {
                found.push(&call.subplan);
            }
            expr.children().into_iter().for_each(|child| collect(child, found));
        }
        let mut found = Vec::new();
        self.exprs().into_iter().for_each(|expr| collect(expr, &mut found));
        found
    }
}

impl PhysicalPlan {
    /// Whether any expression in the whole plan passes the test.
    pub fn contains(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        self.operator.exprs().into_iter().any(|expr| expr.contains(test))
            || self.operator.own_subplan().is_some_and(|subplan| subplan.plan.contains(test))
            || self.inputs.iter().any(|input| input.contains(test))
    }

    /// Visits every operator of one fragment, those in its subplans too. It does not cross an exchange.
    pub fn visit_fragment<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        visit(self);
        let subplans = self.operator.called_subplans().into_iter().chain(self.operator.own_subplan());
        subplans.for_each(|subplan| subplan.plan.visit_fragment(visit));
        if !matches!(self.operator, Operator::Exchange(_)) {
            self.inputs.iter().for_each(|input| input.visit_fragment(visit));
        }
    }
}
