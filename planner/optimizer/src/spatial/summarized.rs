//! Aggregates of the candidates within a radius, `(SELECT count(*) FROM water w WHERE d < r)`, of the
//! k nearest, and the least distance, `(SELECT min(d) FROM water w)`.
//!
//! The probes are numbered, left-joined, and grouped by their numbers. Each aggregate skips the row
//! of NULLs that a probe without a match is given, so it has its value for no rows there.

use seine_functions::aggregates::{AggregateKind, WindowFunction, WindowKind};
use seine_functions::has_keys;
use seine_plan::{
    Aggregate, Expr, Frame, FrameBound, FrameExclusion, FrameUnit, JoinKind, Plan, Ranking, Var, Window,
    WindowCall,
};
use seine_types::{Result, Type};

use super::correlated::{Parts, own_columns};
use super::ranked::order_of_minimum;
use super::{Found, Recognizer, conjuncts, is_repeatable, leading_distance, restate};

impl Recognizer<'_> {
    /// The lateral join of `probes` and a subquery that gives one row of aggregates, if it is spatial.
    pub(super) fn filtered_summary(
        &mut self,
        kind: JoinKind,
        probes: &Plan,
        subquery: &Plan,
        on: &Expr,
    ) -> Result<Option<Plan>> {
        let mut terms = on.clone().into_conjuncts();
        let mut subquery = subquery;
        if let Plan::Filter { input, predicate } = subquery {
            terms.insert(0, predicate.clone());
            subquery = input;
        }
        if kind == JoinKind::Left && !terms.is_empty() {
            return Ok(None);
        }
        Ok(self.summary(probes, subquery)?.map(|joined| joined.filter(terms)))
    }

    fn summary(&mut self, probes: &Plan, mut subquery: &Plan) -> Result<Option<Plan>> {
        let mut outputs = own_columns(subquery);
        while let Plan::Project { input, columns } = subquery
            && columns.iter().all(|(_, expr)| !expr.is_volatile() && !expr.has_subquery())
        {
            outputs.iter_mut().for_each(|(_, expr)| restate(expr, columns));
            subquery = input;
        }
        let Plan::Aggregate(Aggregate { input, keys, sets: None, calls }) = subquery else { return Ok(None) };
        if !keys.is_empty() || subquery.is_volatile() || !probes.columns().iter().all(|var| has_keys(&var.ty))
        {
            return Ok(None);
        }
        let whole = || Parts { outputs: own_columns(input), ..Parts::default() };
        let mut parts = whole();
        let outer = probes.column_ids();
        let (candidates, limit) = match parts.take_limit(input, &outer) {
            Some((candidates, limit)) => (candidates, Some(limit)),
            None => {
                parts = whole();
                let Some(candidates) = parts.take_sort(input, &outer) else { return Ok(None) };
                (candidates, None)
            }
        };
        let terms = conjuncts(Expr::all(parts.terms));
        let limited = self.limited_distance(&terms, probes, &candidates).filter(|_| limit.is_none());
        let mut order = order_of_minimum(calls).unwrap_or_default();
        order.iter_mut().for_each(|key| restate(&mut key.expr, &parts.outputs));
        let ranking = match limit {
            Some(limit) => Ranking { order: parts.order.clone(), after: Expr::all(parts.after), ..limit },
            None => Ranking::nearest(order, 1, false),
        };
        let (distance, nearest) = match (leading_distance(&ranking.order, probes, &candidates), limited) {
            _ if !is_repeatable(&parts.order) || parts.reranking.is_some() => return Ok(None),
            (Some(distance), _) => (distance, Some(ranking)),
            (None, Some(distance)) => (distance, None),
            (None, None) => return Ok(None),
        };

        let number = self.vars.fresh("probe", Type::Int8);
        let matched = self.vars.fresh("matched", Type::Bool);
        let numbered = numbered(probes.clone(), number);
        let columns = numbered.columns();
        let candidates = candidates.extend(vec![(matched.clone(), Expr::boolean(true))]);
        let found = Found { kind: JoinKind::Left, probes: numbered, candidates, terms, distance, nearest };
        let mut aggregate = Aggregate {
            input: Box::new(self.node(found)?),
            keys: Vec::new(),
            sets: None,
            calls: calls.clone(),
        };
        for (_, call) in &mut aggregate.calls {
            let order = call.order.iter_mut().map(|key| &mut key.expr);
            call.arguments
                .iter_mut()
                .chain(order)
                .chain(&mut call.filter)
                .for_each(|expr| restate(expr, &parts.outputs));
            // An aggregate of sorted rows sees them in their order, which the join does not keep.
            if call.function.kind == AggregateKind::Plain && !call.distinct && !call.function.ignores_order {
                call.order.extend_from_slice(&parts.order);
            }
            call.filter = Some(Expr::all([matched.expr()].into_iter().chain(call.filter.take()).collect()));
        }
        aggregate.keys = columns.into_iter().map(|var| (var.clone(), var.expr())).collect();
        Ok(Some(Plan::Aggregate(aggregate).project([own_columns(probes), outputs].concat())))
    }
}

pub(super) fn numbered(input: Plan, number: Var) -> Plan {
    let call = WindowCall {
        function: WindowFunction::builtin(WindowKind::RowNumber),
        arguments: Vec::new(),
        filter: None,
        frame: Frame {
            unit: FrameUnit::Rows,
            start: FrameBound::Unbounded,
            end: FrameBound::CurrentRow,
            exclude: FrameExclusion::NoOthers,
        },
    };
    Plan::Window(Window {
        input: Box::new(input),
        partition: Vec::new(),
        order: Vec::new(),
        calls: vec![(number, call)],
    })
}
