//! Finds the joins that a spatial search can answer.
//!
//! It runs once filters have been pushed down, so each side of a join is complete, and what is left
//! in the join's condition is about pairs.
//!
//! | File | Shapes |
//! |---|---|
//! | `ranked` | `HAVING d = min(d)`, `DISTINCT ON`, `rank() <= k`, `min(d)`, `LIMIT k`: a ranking over a join |
//! | `correlated` | `LATERAL (... ORDER BY d LIMIT k)` |
//! | `summarized` | A `LATERAL` with aggregates of the k nearest, or of the rows within a radius |
//! | `scalar` | Those two as subqueries in expressions |
//! | `point` | A ranking by the distance from one point, which is a join with one probe |
//! | this one | `ON d < r` or a test of two shapes, which is also what `EXISTS` and a plain `LATERAL` have become |

mod coordinates;
mod correlated;
mod distance;
mod fallback;
mod point;
mod ranked;
mod scalar;
mod shapes;
mod summarized;

use std::sync::Arc;

use seine_geometry::Metric;
use seine_plan::cast::convert;
use seine_plan::{
    Comparison, Expr, ExprKind, JoinKind, Plan, QueryContext, Radius, Ranking, Relation, SortKey, Spatial,
    Var, Vars,
};
use seine_types::settings::SpatialStrategy;
use seine_types::{Result, Type};

pub(crate) use coordinates::{CoordinateSource, stored_column};
pub(crate) use correlated::{Parts, own_columns};
pub(crate) use distance::{Distance, Limited};
pub(crate) use scalar::LateralRewriter;

use crate::Estimator;

/// A hash join that makes fewer pairs than this for each input row needs no search within its groups.
const PAIRS_WORTH_A_SEARCH: f64 = 16.0;

/// Keeps the plan's columns.
pub(crate) fn recognize(
    plan: &mut Plan,
    vars: &mut Vars,
    estimator: &mut Estimator,
    context: &Arc<QueryContext>,
) -> Result<()> {
    let has_distance = plan.contains(&Distance::is_part);
    if !has_distance || context.settings.spatial_strategy == SpatialStrategy::NestedLoop {
        return Ok(());
    }
    let mut recognizer = Recognizer { vars, estimator, context };
    recognizer.rewrite(plan)?;
    recognizer.report_fallbacks(plan, &[])
}

struct Recognizer<'a> {
    vars: &'a mut Vars,
    estimator: &'a mut Estimator,
    context: &'a QueryContext,
}

/// A join that has been found to be spatial.
struct Found {
    kind: JoinKind,
    probes: Plan,
    candidates: Plan,
    terms: Vec<Expr>,
    distance: Distance,
    nearest: Option<Ranking>,
}

impl Recognizer<'_> {
    /// From the top down, so that a join with both a radius and a ranking is seen with its ranking.
    fn rewrite(&mut self, plan: &mut Plan) -> Result<()> {
        match plan {
            Plan::Filter { .. } => self.filtered_window(plan)?,
            Plan::DistinctOn { .. } => self.distinct_on(plan)?,
            Plan::Aggregate(_) => self.least_distances(plan)?,
            Plan::Limit { .. } => self.closest_pairs(plan)?,
            Plan::Join { left, right, .. } if is_lateral(left, right) => self.lateral(plan)?,
            Plan::Join { .. } => self.within_radius(plan)?,
            _ => {}
        }
        self.scalar_subqueries(plan)?;
        plan.inputs_mut().into_iter().try_for_each(|input| self.rewrite(input))
    }

    fn within_radius(&mut self, plan: &mut Plan) -> Result<()> {
        let Plan::Join { kind, left, right, on } = &*plan else { return Ok(()) };
        let terms = conjuncts(on.clone());
        let limited = |probes: &Plan, candidates: &Plan| limited_distance(&terms, probes, candidates);
        let forward = limited(left, right).filter(|_| *kind != JoinKind::Full);
        let backward = limited(right, left).filter(|_| *kind == JoinKind::Inner);
        if (forward.is_none() && backward.is_none()) || on.is_volatile() {
            return Ok(());
        }
        let (left_rows, right_rows) = (self.estimator.rows(left)?, self.estimator.rows(right)?);
        let keys = equalities(&terms, left, right);
        if !keys.is_empty() {
            let hashed = left.clone().join(JoinKind::Inner, Plan::clone(right), Expr::all(keys));
            if self.estimator.rows(&hashed)? < (left_rows + right_rows) * PAIRS_WORTH_A_SEARCH {
                return Ok(());
            }
        }
        // The larger side makes the better candidates, since those out of reach are never sorted.
        let (distance, probes, candidates) = match (forward, backward) {
            (Some(distance), backward) if backward.is_none() || left_rows <= right_rows => {
                (distance, left, right)
            }
            (_, Some(distance)) => (distance, right, left),
            _ => return Ok(()),
        };
        let (probes, candidates) = (Plan::clone(probes), Plan::clone(candidates));
        let found = Found { kind: *kind, probes, candidates, terms, distance, nearest: None };
        *plan = self.node(found)?.select(&plan.columns());
        Ok(())
    }

    fn node(&self, found: Found) -> Result<Plan> {
        let Found { kind, probes, candidates, terms, distance, nearest } = found;
        let (probe_ids, candidate_ids) = (probes.column_ids(), candidates.column_ids());
        let float = |expr: &Expr| convert(expr.clone(), &Type::Float8, self.context);
        let is_by_distance = nearest.as_ref().is_some_and(|nearest| nearest.is_by_distance);
        let limits = terms.iter().enumerate().filter_map(|(position, term)| {
            let limited = Distance::limited(term, &probe_ids, &candidate_ids)?;
            // A search for the nearest knows nothing of rounded boxes.
            let suits = !(is_by_distance && limited.relation == Some(Relation::BoxesOverlap));
            (suits && limited.distance.has_axes_of(&distance)).then_some((position, limited))
        });
        // `a && b AND ST_Contains(a, b)` is best searched by its costly term.
        let searched = limits.min_by_key(|(_, limited)| limited.relation == Some(Relation::BoxesOverlap));
        let (mut radius, mut relation, mut groups, mut is_filtered) = (None, None, Vec::new(), false);
        let (mut metric, mut resolution) = (distance.metric, distance.resolution);
        for (position, term) in terms.iter().enumerate() {
            if let Some((_, limited)) = searched.as_ref().filter(|(searched, _)| *searched == position) {
                resolution = resolution.max(limited.distance.resolution);
                metric = limited.distance.metric.filter(|metric| *metric == Metric::Spheroid).or(metric);
                radius =
                    Some(Radius { limit: float(&limited.limit)?, is_squared: limited.distance.is_squared });
                relation = limited.relation.filter(|_| !is_by_distance).map(|relation| (position, relation));
                is_filtered |= is_by_distance && matches!(limited.relation, Some(Relation::Holds(_)));
            } else if let Some((probe, candidate)) =
                term.as_join_key(Comparison::Equal, &probe_ids, &candidate_ids)
                && !term.has_subquery()
            {
                groups.push((probe.clone(), candidate.clone()));
            } else {
                is_filtered = true;
            }
        }
        let axis = |side: &Expr| if metric.is_some() { Ok(side.clone()) } else { float(side) };
        let axes = distance.axes.iter().map(|(probe, candidate)| Ok((axis(probe)?, axis(candidate)?)));
        Ok(Plan::Spatial(Box::new(Spatial {
            kind,
            probes,
            candidates,
            on: Expr::all(terms),
            nearest,
            axes: axes.collect::<Result<_>>()?,
            metric,
            relation,
            radius,
            groups,
            is_filtered,
            resolution,
            exact_below: distance.exact_below(),
        })))
    }
}

/// The terms of an AND, those of `distance BETWEEN a AND b` included.
pub(super) fn conjuncts(predicate: Expr) -> Vec<Expr> {
    let split = |term: Expr| match term.kind {
        ExprKind::Let { var, value, mut body } if Distance::of(&value).is_some() => {
            restate(&mut body, &[(var, *value)]);
            body.into_conjuncts()
        }
        _ => vec![term],
    };
    predicate.into_conjuncts().into_iter().flat_map(split).collect()
}

/// A LIMIT's offset and count, if they are constant and let some rows through.
fn limits(offset: &Option<Expr>, count: &Option<Expr>) -> Option<(usize, usize)> {
    let number = |expr: &Expr| usize::try_from(expr.as_const()?.as_int()?).ok();
    Some((offset.as_ref().map_or(Some(0), number)?, number(count.as_ref()?).filter(|&count| count > 0)?))
}

pub(crate) fn is_lateral(left: &Plan, right: &Plan) -> bool {
    !right.free_vars().is_disjoint(&left.column_ids())
}

/// The terms that a hash join could take.
fn equalities(terms: &[Expr], left: &Plan, right: &Plan) -> Vec<Expr> {
    let (left, right) = (left.column_ids(), right.column_ids());
    terms
        .iter()
        .filter(|term| term.as_join_key(Comparison::Equal, &left, &right).is_some())
        .cloned()
        .collect()
}

/// The distance that one of the terms limits.
fn limited_distance(terms: &[Expr], probes: &Plan, candidates: &Plan) -> Option<Distance> {
    let (probes, candidates) = (probes.column_ids(), candidates.column_ids());
    terms.iter().find_map(|term| Some(Distance::limited(term, &probes, &candidates)?.distance))
}

/// Whether its keys may be computed twice.
fn is_repeatable(order: &[SortKey]) -> bool {
    order.iter().all(|key| !key.expr.is_volatile() && !key.expr.has_subquery())
}

/// The distance that an order starts with, if that puts the nearest first and may be computed twice.
fn leading_distance(order: &[SortKey], probes: &Plan, candidates: &Plan) -> Option<Distance> {
    let first = order.first().filter(|key| !key.descending && !key.nulls_first)?;
    Distance::between(&first.expr, &probes.column_ids(), &candidates.column_ids())
        .filter(|_| is_repeatable(order))
}

/// Rewrites an expression over a projection's columns as one over its input's.
pub(super) fn restate(expr: &mut Expr, columns: &[(Var, Expr)]) {
    expr.substitute(&|id| {
        let (var, source) = columns.iter().find(|(var, _)| var.id == id)?;
        Some(relabelled(source.clone(), &var.ty))
    });
}

fn relabelled(expr: Expr, ty: &Type) -> Expr {
    match expr.ty == *ty {
        true => expr,
        false => Expr { kind: ExprKind::Relabel(Box::new(expr)), ty: ty.clone() },
    }
}
