//! The spatial joins that read an input more than once.
//!
//! | Join | Becomes |
//! |---|---|
//! | `FULL JOIN` | The left join, and the right rows that have no match |
//! | An OR of limits on different distances | A join for each, without the pairs of those before it |
//! | A radius that depends on the candidate | A search as far as the greatest radius of any candidate |

use seine_functions::FunctionTag;
use seine_functions::Parameter;
use seine_functions::aggregates::{AggregateFunction, AggregateTag};
use seine_plan::cast::{is_cast, known};
use seine_plan::{Aggregate, AggregateCall, Comparison, Expr, ExprKind, JoinKind, Phase, Plan, Var, VarSet};
use seine_types::Type;

use super::limit::Limited;
use super::{Recognizer, conjuncts};
use crate::bounds::arithmetic::{call, number, uncast};

/// Whether it gives the same rows each time that it runs.
pub(super) fn may_read_again(plan: &Plan) -> bool {
    let is_steady = match plan {
        Plan::Scan(scan) => scan.sample.is_none(),
        Plan::Values { .. }
        | Plan::Filter { .. }
        | Plan::Project { .. }
        | Plan::Join { .. }
        | Plan::Union { .. }
        | Plan::Expand { .. }
        | Plan::CteScan { .. } => true,
        _ => false,
    };
    is_steady
        && plan.exprs().into_iter().all(|expr| !expr.is_volatile() && !expr.has_subquery())
        && plan.inputs().into_iter().all(may_read_again)
}

impl Recognizer<'_> {
    /// A union of simpler joins with the same columns, if each of those is spatial.
    pub(super) fn split_join(&mut self, plan: &Plan) -> Option<Plan> {
        let Plan::Join { kind, left, right, on } = plan else { return None };
        let terms = conjuncts(on.clone());
        let left_ids = left.column_ids();
        let right_ids = right.column_ids();
        let limits =
            |term: &Expr| Limited::with_any_radius(term, &left_ids, &right_ids, self.context).is_some();
        let join = |kind, on: Expr| left.clone().join(kind, Plan::clone(right), on);
        let is_limited = terms.iter().any(limits);
        let inputs = match kind {
            JoinKind::Full if is_limited => {
                let nulls = left.columns().into_iter().map(|var| (var.clone(), Expr::null(var.ty)));
                let kept = right.columns().into_iter().map(|var| (var.clone(), var.expr()));
                let unmatched = right.clone().join(JoinKind::Anti, Plan::clone(left), on.clone());
                vec![join(JoinKind::Left, on.clone()), unmatched.project(nulls.chain(kept).collect())]
            }
            JoinKind::Inner if !is_limited => {
                let (position, arms) =
                    terms.iter().enumerate().find_map(|(position, term)| match &term.kind {
                        ExprKind::Or(arms)
                            if arms.iter().all(|arm| conjuncts(arm.clone()).iter().any(limits)) =>
                        {
                            Some((position, arms))
                        }
                        _ => None,
                    })?;
                let fails =
                    |arm: &Expr| Expr::compare(Comparison::Distinct, arm.clone(), Expr::boolean(true));
                let of_arm = |number: usize| {
                    let mut terms = terms.clone();
                    terms[position] = arms[number].clone();
                    terms.extend(arms[..number].iter().map(fails));
                    join(JoinKind::Inner, Expr::all(terms))
                };
                (0..arms.len()).map(of_arm).collect()
            }
            _ => return None,
        };
        if !may_read_again(plan) {
            return None;
        }
        let outputs = plan.columns();
        let renamed = |var: &Var| {
            let label = self.vars.label(var.id).to_owned();
            self.vars.fresh(label, var.ty.clone())
        };
        let columns: Vec<_> = outputs.iter().map(renamed).collect();
        let outputs = outputs.into_iter().zip(columns.iter().map(Var::expr)).collect();
        Some(Plan::Union { inputs, columns }.project(outputs))
    }

    /// A limit whose radius is the greatest over all candidates, and the probes with the columns that it needs.
    pub(super) fn widest_limit(
        &mut self,
        terms: &[Expr],
        probes: &Plan,
        candidates: &Plan,
    ) -> Option<(Limited, Plan)> {
        let probe_ids = probes.column_ids();
        let candidate_ids = candidates.column_ids();
        let context = self.context;
        let limits = terms
            .iter()
            .filter_map(|term| Limited::with_any_radius(term, &probe_ids, &candidate_ids, context));
        limits.filter(|_| may_read_again(candidates)).find_map(|mut limited| {
            let mut calls = Vec::new();
            self.widen(&mut limited.radius, &probe_ids, &candidate_ids, &mut calls)?;
            let input = Box::new(candidates.clone());
            let greatest = Plan::Aggregate(Aggregate { input, keys: Vec::new(), sets: None, calls });
            let probes = probes.clone().join(JoinKind::Inner, greatest, Expr::boolean(true));
            Some((Limited { relation: None, ..limited }, probes))
        })
    }

    /// Puts its `max` in place of each part that is the candidate's. `None` unless the radius grows with each.
    fn widen(
        &mut self,
        radius: &mut Expr,
        probes: &VarSet,
        candidates: &VarSet,
        calls: &mut Vec<(Var, AggregateCall)>,
    ) -> Option<()> {
        let used = radius.free_vars();
        if used.is_disjoint(candidates) {
            return Some(());
        }
        if used.is_disjoint(probes) {
            let ty = seine_functions::loosened(&radius.ty);
            let ty = if let Type::Numeric(_) = ty { Type::NUMERIC } else { ty };
            let function = AggregateFunction::tagged(AggregateTag::Max)
                .find(|max| max.signature.parameters == [Parameter::Exact(ty.clone())])?;
            let greatest = self.vars.fresh("greatest", ty.clone());
            let own_type = radius.ty.clone();
            let arguments = vec![known(std::mem::replace(radius, known(greatest.expr(), &own_type)), &ty)];
            let function = function.clone();
            let call = AggregateCall {
                function,
                arguments,
                distinct: false,
                order: Vec::new(),
                filter: None,
                phase: Phase::Whole,
            };
            calls.push((greatest, call));
            return Some(());
        }
        let is_positive = |factor: &Expr| number(factor).is_some_and(|factor| factor > 0.0);
        let grows = match (&radius.kind, call(radius)) {
            (ExprKind::Relabel(_), _) => true,
            _ if is_cast(radius) => !std::ptr::eq(uncast(radius), radius),
            (_, Some((FunctionTag::Add | FunctionTag::Greatest, _))) => true,
            (_, Some((FunctionTag::Multiply, [a, b]))) => is_positive(a) || is_positive(b),
            (_, Some((FunctionTag::Divide, [_, divisor]))) => is_positive(divisor),
            (_, Some((FunctionTag::Subtract, [_, b]))) => b.free_vars().is_disjoint(candidates),
            _ => false,
        };
        let mut parts = grows.then(|| radius.children_mut())?.into_iter();
        parts.try_for_each(|part| self.widen(part, probes, candidates, calls))
    }
}
