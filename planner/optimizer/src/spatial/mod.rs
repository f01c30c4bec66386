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
//! | `two_pass` | A `FULL JOIN`, an OR of different distances, and a radius that depends on the candidate |
//! | this one | `ON d < r` or a test of two shapes, which is also what `EXISTS` and a plain `LATERAL` have become |

mod coordinates;
mod correlated;
mod distance;
mod fallback;
mod great_circle;
mod limit;
mod monotone;
mod point;
mod ranked;
mod scalar;
mod shapes;
mod spellings;
mod squares;
mod summarized;
mod two_pass;

use std::sync::Arc;

use seine_geometry::{Metric, Predicate};
use seine_plan::{
    Comparison, Expr, ExprKind, JoinKind, Plan, QueryContext, Radius, Ranking, Relation, SortKey, Spatial,
    Var, Vars,
};
use seine_types::settings::SpatialStrategy;
use seine_types::{Result, Type};

pub(crate) use coordinates::{CoordinateSource, stored_column};
pub(crate) use correlated::{Parts, own_columns};
pub(crate) use distance::Distance;
pub(crate) use limit::Limited;
pub(crate) use scalar::LateralRewriter;

use crate::estimate::Estimator;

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
    if context.settings.spatial_strategy == SpatialStrategy::NestedLoop {
        return Ok(());
    }
    let mut recognizer = Recognizer { vars, estimator, context, has_distance };
    if has_distance {
        spellings::restate_conditions(plan, context);
        recognizer.rewrite(plan)?;
    }
    recognizer.report_fallbacks(plan, &mut Vec::new())
}

struct Recognizer<'a> {
    vars: &'a mut Vars,
    estimator: &'a mut Estimator,
    context: &'a QueryContext,
    /// Whether the plan has any part of a distance.
    has_distance: bool,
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
            Plan::Project { .. } => self.first_elements(plan)?,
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
        if !on.contains(&Distance::is_part) || on.is_volatile() {
            return Ok(());
        }
        let left_rows = self.estimator.rows(left)?;
        let right_rows = self.estimator.rows(right)?;
        let keys = equalities(&terms, left, right);
        if !keys.is_empty() {
            let hashed = left.clone().join(JoinKind::Inner, Plan::clone(right), Expr::all(keys));
            if self.estimator.rows(&hashed)? < (left_rows + right_rows) * PAIRS_WORTH_A_SEARCH {
                return Ok(());
            }
        }
        if let Some(split) = self.split_join(plan) {
            *plan = split;
            return Ok(());
        }
        // The larger side makes the better candidates, since those out of reach are never sorted.
        let orientations = match kind {
            JoinKind::Inner if left_rows <= right_rows => vec![(left, right), (right, left)],
            JoinKind::Inner => vec![(right, left), (left, right)],
            JoinKind::Left | JoinKind::Semi | JoinKind::Anti => vec![(left, right)],
            _ => return Ok(()),
        };
        let found = |distance, probes, candidates: &Plan| Found {
            kind: *kind,
            probes,
            candidates: candidates.clone(),
            terms: terms.clone(),
            distance,
            nearest: None,
        };
        let with_own_radius = orientations.iter().find_map(|(probes, candidates)| {
            Some(found(self.limited_distance(&terms, probes, candidates)?, Plan::clone(probes), candidates))
        });
        let (probes, candidates) = orientations[0];
        let node = match with_own_radius {
            Some(found) => self.node(found)?,
            None => {
                let Some((limit, probes)) = self.widest_limit(&terms, probes, candidates) else {
                    return Ok(());
                };
                self.node_within(found(limit.distance.clone(), probes, candidates), Some(limit))?
            }
        };
        *plan = node.select(&plan.columns());
        Ok(())
    }

    /// The distance that one of the terms limits.
    fn limited_distance(&self, terms: &[Expr], probes: &Plan, candidates: &Plan) -> Option<Distance> {
        let probes = probes.column_ids();
        let candidates = candidates.column_ids();
        terms.iter().find_map(|term| Some(Limited::of(term, &probes, &candidates, self.context)?.distance))
    }

    fn node(&self, found: Found) -> Result<Plan> {
        self.node_within(found, None)
    }

    /// `implied` is a limit that follows from the terms, though none of them states it.
    fn node_within(&self, found: Found, implied: Option<Limited>) -> Result<Plan> {
        let Found { kind, probes, candidates, terms, distance, nearest } = found;
        let probe_ids = probes.column_ids();
        let candidate_ids = candidates.column_ids();
        let is_by_distance = nearest.as_ref().is_some_and(|nearest| nearest.is_by_distance);
        let limits = terms.iter().enumerate().filter_map(|(position, term)| {
            let limited = Limited::of(term, &probe_ids, &candidate_ids, self.context)?;
            // A search for the nearest knows nothing of rounded boxes, or of empty shapes that are equal.
            let needs_own_search =
                matches!(limited.relation, Some(Relation::BoxesOverlap | Relation::Holds(Predicate::Equals)));
            let suits = !(is_by_distance && needs_own_search) && limited.distance.has_axes_of(&distance);
            suits.then_some((Some(position), limited))
        });
        // `a && b AND ST_Contains(a, b)` is best searched by its costly term.
        let stated = limits.min_by_key(|(_, limited)| limited.relation == Some(Relation::BoxesOverlap));
        let (searched, limit) = stated.or(implied.map(|limited| (None, limited))).unzip();
        let searched = searched.flatten();
        let relation = limit.as_ref().and_then(|limit| limit.relation);

        let mut groups = Vec::new();
        let mut is_filtered = false;
        for (position, term) in terms.iter().enumerate() {
            if searched == Some(position) {
                // These may fail for one pair and hold for a farther one.
                is_filtered |= match relation {
                    Some(relation) => is_by_distance && relation.tests_shapes(),
                    None => matches!(term.kind, ExprKind::Or(_) | ExprKind::Compare(Comparison::Equal, ..)),
                };
            } else if let Some((probe, candidate)) =
                term.as_join_key(Comparison::Equal, &probe_ids, &candidate_ids)
                && !term.has_subquery()
            {
                groups.push((probe.clone(), candidate.clone()));
            } else {
                is_filtered = true;
            }
        }

        // Where any of the rows that tie will do, the nearest of them will.
        let sees_ties = nearest.as_ref().is_some_and(|nearest| nearest.ties || nearest.order.len() > 1);
        let step = if is_by_distance && sees_ties { distance.growth.step } else { 0.0 };
        let (squared_step, step) = if distance.growth.is_squared { (step, 0.0) } else { (0.0, step) };
        let limited = limit.as_ref().map_or(&distance, |limit| &limit.distance);
        Ok(Plan::Spatial(Box::new(Spatial {
            kind,
            probes,
            candidates,
            on: Expr::all(terms),
            nearest,
            axes: distance.searched_axes(self.context)?,
            metric: limited.metric.filter(|metric| *metric == Metric::Spheroid).or(distance.metric),
            relation: searched.zip(relation).filter(|_| !is_by_distance),
            groups,
            is_filtered,
            resolution: distance.resolution.max(limited.resolution) + squared_step,
            exact_below: distance.exact_below(),
            step,
            narrowing: distance.narrowing,
            radius: limit
                .map(|limit| Radius { limit: limit.radius, is_squared: limit.distance.growth.is_squared }),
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
    let left = left.column_ids();
    let right = right.column_ids();
    terms
        .iter()
        .filter(|term| term.as_join_key(Comparison::Equal, &left, &right).is_some())
        .cloned()
        .collect()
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
