//! Finds the subqueries that are as-of joins: for each outer row, the first rows in some order among those that it
//! bounds.
//!
//! ```sql
//! LATERAL (SELECT price FROM quotes q WHERE q.symbol = t.symbol AND q.at <= t.at ORDER BY q.at DESC LIMIT 1)
//! (SELECT max(at) FROM quotes q WHERE q.at <= t.at)
//! ```
//!
//! It runs before general decorrelation, which would make every pair and then rank them. The join is a [`Spatial`]
//! node without axes: it has probes, candidates and a ranking, but no distance.

use seine_functions::aggregates::AggregateTag;
use seine_plan::{Aggregate, Expr, JoinKind, Plan, QueryContext, Ranking, SortKey, Spatial, VarSet, Vars};
use seine_types::{Result, Type};

use crate::bounds::BoundFinder;
use crate::spatial::{Distance, LateralRewriter, Parts, is_lateral, own_columns, restate};

pub(crate) fn recognize(plan: &mut Plan, vars: &mut Vars, context: &QueryContext) -> Result<()> {
    AsOfRecognizer { vars, context }.rewrite(plan)
}

struct AsOfRecognizer<'a> {
    vars: &'a mut Vars,
    context: &'a QueryContext,
}

/// A subquery that has been taken apart.
struct RankedSubquery {
    parts: Parts,
    candidates: Plan,
    ranking: Ranking,
    /// It is an aggregate, so it gives a row even if there is no candidate.
    always_has_row: bool,
}

impl AsOfRecognizer<'_> {
    fn rewrite(&mut self, plan: &mut Plan) -> Result<()> {
        if let Plan::Join { kind: kind @ (JoinKind::Inner | JoinKind::Left), left, right, on } = &*plan
            && ranks_rows(right)
            && is_lateral(left, right)
            && let Some(joined) = self.join_lateral(*kind, left, right, on, |_| true)?
        {
            *plan = joined;
        }
        let has_ranking = |expr: &Expr| expr.as_subquery().is_some_and(|subquery| ranks_rows(&subquery.plan));
        if plan.exprs().into_iter().any(|expr| expr.contains(&has_ranking)) {
            self.scalar_subqueries(plan)?;
        }
        plan.inputs_mut().into_iter().try_for_each(|input| self.rewrite(input))
    }
}

/// A quick test that most subqueries fail.
fn ranks_rows(plan: &Plan) -> bool {
    match plan {
        Plan::Project { input, .. } | Plan::Filter { input, .. } => ranks_rows(input),
        Plan::Aggregate(aggregate) => extreme_order(aggregate).is_some(),
        other => matches!(other, Plan::Limit { .. }),
    }
}

/// If it computes just one `min` or `max` of all its rows, the order that puts that value first.
fn extreme_order(Aggregate { input: _, keys, sets, calls }: &Aggregate) -> Option<SortKey> {
    let (_, call) = calls.first().filter(|(_, first)| calls.iter().all(|(_, call)| call == first))?;
    let descending = match call.function.tag? {
        AggregateTag::Min => false,
        AggregateTag::Max => true,
        _ => return None,
    };
    let [value] = &call.arguments[..] else { return None };
    let is_plain = keys.is_empty() && sets.is_none() && call.filter.is_none();
    let has_own_layout = calls.iter().all(|(var, _)| var.ty.has_keys_of(&value.ty));
    (is_plain && has_own_layout).then(|| SortKey { expr: value.clone(), descending, nulls_first: false })
}

impl RankedSubquery {
    fn of(subquery: &Plan, outer: &VarSet) -> Option<Self> {
        let mut parts = Parts { outputs: own_columns(subquery), ..Parts::default() };
        let (candidates, ranking) =
            parts.take_limit(subquery, outer).filter(|_| parts.reranking.is_none())?;
        Some(Self { parts, candidates, ranking, always_has_row: false })
    }

    /// The outputs are the aggregate's own columns.
    fn of_extreme(aggregate: &Aggregate, outer: &VarSet) -> Option<Self> {
        let key = extreme_order(aggregate)?;
        let outputs = aggregate.calls.iter().map(|(var, _)| (var.clone(), key.expr.clone())).collect();
        let mut parts = Parts { outputs, order: vec![key], ..Parts::default() };
        let candidates = parts.take_correlated(&aggregate.input, outer)?;
        Some(Self {
            parts,
            candidates,
            ranking: Ranking::nearest(Vec::new(), 1, false),
            always_has_row: true,
        })
    }

    /// The candidates are computed whether or not an outer row asks for them, so their filters that may fail become
    /// part of the join's condition. False if anything else may fail.
    fn defer_errors(&mut self) -> bool {
        while let Plan::Filter { input, predicate } = &mut self.candidates
            && predicate.may_fail()
        {
            let (fallible, safe): (Vec<_>, Vec<_>) =
                predicate.take().into_conjuncts().into_iter().partition(Expr::may_fail);
            self.parts.terms.extend(fallible);
            self.candidates = input.take().filter(safe);
        }
        !self.candidates.contains(&Expr::may_fail) && !self.parts.order.iter().any(|key| key.expr.may_fail())
    }
}

impl LateralRewriter for AsOfRecognizer<'_> {
    const COMPUTES_ALL_TERMS: bool = false;

    fn vars(&mut self) -> &mut Vars {
        self.vars
    }

    fn may_run_unasked(subquery: &Plan) -> bool {
        !subquery.contains(&Expr::may_fail)
    }

    fn join_lateral(
        &mut self,
        kind: JoinKind,
        probes: &Plan,
        subquery: &Plan,
        on: &Expr,
        accepts: fn(&Ranking) -> bool,
    ) -> Result<Option<Plan>> {
        if subquery.is_volatile() || subquery.contains(&Distance::is_part) {
            return Ok(None);
        }
        let outer = probes.column_ids();
        let mut above_aggregate = own_columns(subquery);
        let mut below = subquery;
        while let Plan::Project { input, columns } = below {
            above_aggregate.iter_mut().for_each(|(_, expr)| restate(expr, columns));
            below = input;
        }
        let found = match below {
            Plan::Aggregate(aggregate) if kind == JoinKind::Inner || *on == Expr::boolean(true) => {
                RankedSubquery::of_extreme(aggregate, &outer)
            }
            _ => RankedSubquery::of(subquery, &outer),
        };
        let Some(mut found) = found.filter(|found| accepts(&found.ranking) && !found.ranking.ties) else {
            return Ok(None);
        };
        if !found.defer_errors() || above_aggregate.iter().any(|(_, expr)| expr.has_subquery()) {
            return Ok(None);
        }
        let RankedSubquery { parts, mut candidates, ranking, always_has_row } = found;
        let Parts { mut outputs, mut after, order, terms, reranking: _ } = parts;
        let condition = Expr::all(Expr::all(terms).into_conjuncts());
        let finder = BoundFinder { build: &candidates.column_ids(), probe: &outer, context: self.context };
        let is_own = |key: &SortKey| key.expr.free_vars().is_disjoint(&outer) && !key.expr.has_subquery();
        let is_bounded = !finder.single_arm(&condition).ranges.is_empty();
        if order.is_empty() || !order.iter().all(is_own) || !is_bounded {
            return Ok(None);
        }

        if !always_has_row {
            let mut test = on.clone();
            restate(&mut test, &outputs);
            after.push(test);
        }
        let mut after = Expr::all(after).into_conjuncts();
        let kind = if always_has_row { JoinKind::Left } else { kind };
        if kind == JoinKind::Left {
            // A probe's one winner that fails a later test can stand for its row of NULLs. Several could not.
            if !after.is_empty() && ranking.count > 1 {
                return Ok(None);
            }
            let is_tested = !after.is_empty();
            let ids = candidates.column_ids();
            let matched = self.vars.fresh("matched", Type::Bool);
            for (_, expr) in &mut outputs {
                if is_tested || !expr.as_var().is_some_and(|id| ids.contains(&id)) {
                    let passes = is_tested.then(|| Expr::all(after.clone()));
                    *expr = expr.take().only_if(passes).only_if(Some(matched.expr()));
                }
            }
            after.clear();
            candidates = candidates.extend(vec![(matched, Expr::boolean(true))]);
        }
        let ranking = Ranking { order, is_by_distance: false, ..ranking };
        let joined =
            Plan::Spatial(Box::new(Spatial::as_of(kind, probes.clone(), candidates, condition, ranking)));
        if !always_has_row {
            return Ok(Some(joined.filter(after).project([own_columns(probes), outputs].concat())));
        }
        above_aggregate.iter_mut().for_each(|(_, expr)| restate(expr, &outputs));
        let joined = joined.project([own_columns(probes), above_aggregate].concat());
        Ok(Some(joined.filter(on.clone().into_conjuncts())))
    }
}
