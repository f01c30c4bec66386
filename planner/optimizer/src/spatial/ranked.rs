//! A ranking over a join: `HAVING d = min(d)`, `DISTINCT ON`, `rank() <= k`, `min(d)` and `LIMIT k`.
//!
//! Each ranks pairs within groups, and a group is the pairs of one or more whole probe rows. A pair
//! that wins in its group also wins among its own probe's pairs, and so does every pair ahead of it.
//! The join may therefore give only each probe's winners, and the ranking above it stays as written.

use seine_functions::FunctionTag;
use seine_functions::aggregates::{AggregateTag, WindowKind};
use seine_plan::{
    Aggregate, AggregateCall, Comparison, Expr, ExprKind, Frame, FrameBound, FrameExclusion, FrameUnit,
    JoinKind, Plan, Ranking, SortKey, Var, Window, WindowCall,
};
use seine_types::{Result, Value};

use super::{Found, Recognizer, conjuncts, is_lateral, leading_distance, limits, restate};
use crate::bounds::arithmetic::call;

/// What a ranking keeps of each group.
struct Winners {
    groups: Vec<Expr>,
    order: Vec<SortKey>,
    count: usize,
    ties: bool,
    /// A pair whose distance is NULL never wins.
    skips_nulls: bool,
}

impl Recognizer<'_> {
    pub(super) fn filtered_window(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan::Filter { input, predicate } = plan else { return Ok(()) };
        let Plan::Window(window) = &mut **input else { return Ok(()) };
        let terms = predicate.clone().into_conjuncts();
        match terms.iter().find_map(|term| at_minimum(term, window).or_else(|| within_rank(term, window))) {
            Some(winners) => self.thin(&mut window.input, winners),
            None => Ok(()),
        }
    }

    pub(super) fn distinct_on(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan::DistinctOn { input, keys } = plan else { return Ok(()) };
        let Plan::Sort { input, keys: order } = &mut **input else { return Ok(()) };
        let order = order.iter().skip_while(|key| keys.contains(&key.expr)).cloned().collect();
        self.thin(input, Winners { groups: keys.clone(), order, count: 1, ties: false, skips_nulls: false })
    }

    /// `SELECT f.id, min(d) ... GROUP BY f.id`.
    pub(super) fn least_distances(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan::Aggregate(Aggregate { input, keys, sets: _, calls }) = plan else { return Ok(()) };
        let Some(order) = order_of_minimum(calls) else { return Ok(()) };
        let groups = keys.iter().map(|(_, key)| key.clone()).collect();
        self.thin(input, Winners { groups, order, count: 1, ties: false, skips_nulls: false })
    }

    /// `(array_agg(w.id ORDER BY d))[1]`, perhaps beside `min(d)`.
    pub(super) fn first_elements(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan::Project { input, columns } = plan else { return Ok(()) };
        let Plan::Aggregate(Aggregate { input, keys, sets: _, calls }) = &mut **input else { return Ok(()) };
        let is_array = |call: &AggregateCall| call.function.tag == Some(AggregateTag::ArrayAgg);
        let Some((_, AggregateCall { order, .. })) = calls.iter().find(|(_, call)| is_array(call)) else {
            return Ok(());
        };
        let mut count = 1;
        for entry @ (var, call) in &*calls {
            if is_array(call) && call.order == *order && !call.distinct && call.filter.is_none() {
                let needed = columns.iter().map(|(_, expr)| last_element_used(expr, var));
                count = needed.fold(count, usize::max);
            } else if order_of_minimum(std::slice::from_ref(entry))
                .is_none_or(|least| !order.starts_with(&least))
            {
                return Ok(());
            }
        }
        if count == usize::MAX {
            return Ok(());
        }
        let groups = keys.iter().map(|(_, key)| key.clone()).collect();
        self.thin(input, Winners { groups, order: order.clone(), count, ties: false, skips_nulls: false })
    }

    /// `ORDER BY d LIMIT k` over a whole join, which is one group.
    pub(super) fn closest_pairs(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan::Limit { input, offset, count, ties } = plan else { return Ok(()) };
        let (Plan::Sort { input, keys }, Some((offset, count))) = (&mut **input, limits(offset, count))
        else {
            return Ok(());
        };
        let order = keys.clone();
        let ties = !ties.is_empty();
        self.thin(
            input,
            Winners { groups: Vec::new(), order, count: offset + count, ties, skips_nulls: false },
        )
    }

    /// If there is a join below the projections at the top of `plan`, makes it give only the winners.
    fn thin(&mut self, plan: &mut Plan, mut winners: Winners) -> Result<()> {
        if let Plan::Project { input, columns } = plan {
            let order = winners.order.iter_mut().map(|key| &mut key.expr);
            winners.groups.iter_mut().chain(order).for_each(|expr| restate(expr, columns));
            return self.thin(input, winners);
        }
        if winners.groups.is_empty() && self.near_point(plan, &winners.order, winners.count, winners.ties)? {
            return Ok(());
        }
        let fits = |probes: &Plan, candidates: &Plan| {
            let candidate_ids = candidates.column_ids();
            let is_of_probe = |key: &Expr| key.free_vars().is_disjoint(&candidate_ids) && !key.is_volatile();
            leading_distance(&winners.order, probes, candidates)
                .filter(|_| winners.groups.iter().all(is_of_probe))
        };
        let (kind, left, right, on) = match &*plan {
            Plan::Join { kind: JoinKind::Left, left, right, on }
                if fits(left, right).is_some() && !is_lateral(left, right) && !on.is_volatile() =>
            {
                (JoinKind::Left, Plan::clone(left), Plan::clone(right), on.clone())
            }
            _ => match as_inner_join(plan) {
                Some((left, right, on)) => (JoinKind::Inner, left, right, on),
                None => return Ok(()),
            },
        };
        let swapped = fits(&right, &left).filter(|_| kind == JoinKind::Inner);
        let (distance, mut probes, candidates) = match (fits(&left, &right), swapped) {
            (Some(distance), swapped)
                if swapped.is_none() || self.estimator.rows(&left)? <= self.estimator.rows(&right)? =>
            {
                (distance, left, right)
            }
            (_, Some(distance)) => (distance, right, left),
            _ => return Ok(()),
        };
        if winners.skips_nulls && distance.is_plain() {
            // Such a probe would tie with every candidate, only to lose above.
            probes =
                filtered(probes, distance.axes.iter().map(|(probe, _)| probe.clone().null_test().negated()));
        }
        let Winners { order, count, ties, .. } = winners;
        let nearest = Some(Ranking::nearest(order, count, ties));
        let found = Found { kind, probes, candidates, terms: conjuncts(on), distance, nearest };
        *plan = self.node(found)?.select(&plan.columns());
        Ok(())
    }
}

/// If every call is the `min` of one value, the order that puts that minimum first.
pub(super) fn order_of_minimum(calls: &[(Var, AggregateCall)]) -> Option<Vec<SortKey>> {
    let (_, call) = calls.first().filter(|(_, first)| calls.iter().all(|(_, call)| call == first))?;
    match &call.arguments[..] {
        [value] if call.function.tag == Some(AggregateTag::Min) && call.filter.is_none() => {
            Some(ascending(value))
        }
        _ => None,
    }
}

/// The greatest constant subscript of an array, or `usize::MAX` if the array is used in any other way.
fn last_element_used(expr: &Expr, array: &Var) -> usize {
    match call(expr) {
        Some((FunctionTag::ArraySubscript, [value, index])) if value.as_var() == Some(array.id) => {
            index.as_const().and_then(Value::as_int).map_or(usize::MAX, |index| index.max(1) as usize)
        }
        _ if !expr.free_vars().contains(&array.id) => 0,
        _ if expr.has_subquery() => usize::MAX,
        _ => expr
            .children()
            .into_iter()
            .map(|child| last_element_used(child, array))
            .max()
            .unwrap_or(usize::MAX),
    }
}

fn ascending(value: &Expr) -> Vec<SortKey> {
    vec![SortKey { expr: value.clone(), descending: false, nulls_first: false }]
}

/// Adds to the filter on top, if there is one, so that a scan below still gets all the terms.
fn filtered(plan: Plan, terms: impl Iterator<Item = Expr>) -> Plan {
    match plan {
        Plan::Filter { input, predicate } => {
            input.filter(predicate.into_conjuncts().into_iter().chain(terms).collect())
        }
        other => other.filter(terms.collect()),
    }
}

/// The two sides and the condition. A subquery in WHERE or a LEFT JOIN may have been put on top of
/// the join, and is moved to the one side that it is about.
fn as_inner_join(plan: &Plan) -> Option<(Plan, Plan, Expr)> {
    let onto_one_side = |input: &Plan, test: &Expr, apply: &dyn Fn(Plan) -> Plan| {
        let (left, right, on) = as_inner_join(input).filter(|_| !test.is_volatile())?;
        let used = test.free_vars();
        match (used.is_disjoint(&left.column_ids()), used.is_disjoint(&right.column_ids())) {
            (_, true) => Some((apply(left), right, on)),
            (true, false) => Some((left, apply(right), on)),
            (false, false) => None,
        }
    };
    match plan {
        Plan::Join { left, right, on, .. } if is_lateral(left, right) || on.is_volatile() => None,
        Plan::Join { kind: JoinKind::Inner, left, right, on } => {
            Some((Plan::clone(left), Plan::clone(right), on.clone()))
        }
        Plan::Join { kind: kind @ (JoinKind::Left | JoinKind::Semi | JoinKind::Anti), left, right, on } => {
            onto_one_side(left, on, &|side| side.join(*kind, Plan::clone(right), on.clone()))
        }
        Plan::Filter { input, predicate } => {
            onto_one_side(input, predicate, &|side| side.filter(vec![predicate.clone()]))
        }
        Plan::Project { input, columns }
            if columns.iter().all(|(var, expr)| expr.as_var() == Some(var.id)) =>
        {
            as_inner_join(input)
        }
        _ => None,
    }
}

/// The term as `call comparison other`, for the window's call that it tests.
fn tested_call<'a>(term: &'a Expr, window: &'a Window) -> Option<(&'a WindowCall, Comparison, &'a Expr)> {
    let ExprKind::Compare(comparison, left, right) = &term.kind else { return None };
    let call = |side: &Expr| window.calls.iter().find(|(var, _)| side.unlabelled().as_var() == Some(var.id));
    match (call(left), call(right)) {
        (Some((_, call)), _) => Some((call, *comparison, right)),
        (_, Some((_, call))) => Some((call, comparison.mirrored(), left)),
        _ => None,
    }
}

/// `d = min(d) OVER (PARTITION BY ...)`, which is also how the binder gives the HAVING form.
fn at_minimum(term: &Expr, window: &Window) -> Option<Winners> {
    let (call, comparison, distance) = tested_call(term, window)?;
    let is_minimum = call.function.aggregate_tag() == Some(AggregateTag::Min)
        && call.filter.is_none()
        && matches!(&call.arguments[..], [argument] if argument.unlabelled() == distance.unlabelled())
        && window.order.is_empty()
        && covers_partition(&call.frame)
        && matches!(comparison, Comparison::Equal | Comparison::GreaterOrEqual);
    // Any other call would see fewer rows than it should.
    (is_minimum && window.calls.iter().all(|(_, other)| other == call)).then(|| Winners {
        groups: window.partition.clone(),
        order: ascending(distance),
        count: 1,
        ties: true,
        skips_nulls: true,
    })
}

/// For a window without ORDER BY, in which all rows are peers.
fn covers_partition(Frame { unit, start, end, exclude }: &Frame) -> bool {
    let is_open = |bound: &FrameBound| match bound {
        FrameBound::Unbounded => true,
        FrameBound::CurrentRow => *unit == FrameUnit::Range,
        FrameBound::Preceding(_) | FrameBound::Following(_) => false,
    };
    is_open(start) && is_open(end) && *exclude == FrameExclusion::NoOthers
}

fn within_rank(term: &Expr, window: &Window) -> Option<Winners> {
    let (call, comparison, limit) = tested_call(term, window)?;
    let limit = usize::try_from(limit.as_const()?.as_int()?).ok()?;
    let count = match comparison {
        Comparison::Equal | Comparison::LessOrEqual => limit,
        Comparison::Less => limit.checked_sub(1)?,
        _ => return None,
    };
    let ties = match call.function.kind()? {
        WindowKind::RowNumber => false,
        WindowKind::Rank => true,
        WindowKind::DenseRank if count == 1 => true,
        _ => return None,
    };
    // These three look only at the rows ahead, which are all kept.
    let looks_ahead = |call: &WindowCall| {
        matches!(call.function.kind(), Some(WindowKind::RowNumber | WindowKind::Rank | WindowKind::DenseRank))
    };
    (count > 0 && window.calls.iter().all(|(_, call)| looks_ahead(call))).then(|| Winners {
        groups: window.partition.clone(),
        order: window.order.clone(),
        count,
        ties,
        skips_nulls: false,
    })
}
