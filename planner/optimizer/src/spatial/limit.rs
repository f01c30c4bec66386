//! Reads the conditions that limit a distance: comparisons, tests of two shapes, and ORs of these.

use seine_geometry::{Metric, Predicate};
use seine_plan::{Comparison, Expr, ExprKind, QueryContext, Relation, VarSet};
use seine_types::Type;

use super::distance::Distance;
use super::{conjuncts, shapes};

/// A condition that no pair passes whose distance is beyond a radius.
pub(crate) struct Limited {
    pub(crate) distance: Distance,
    /// A float8. It is squared if the distance's growth is.
    pub(crate) radius: Expr,
    /// Set if the condition is just this.
    pub(crate) relation: Option<Relation>,
}

impl Limited {
    /// With a radius that is the same for all candidates.
    pub(crate) fn of(
        term: &Expr,
        probes: &VarSet,
        candidates: &VarSet,
        context: &QueryContext,
    ) -> Option<Self> {
        Self::with_any_radius(term, probes, candidates, context)
            .filter(|limited| limited.radius.free_vars().is_disjoint(candidates))
    }

    pub(super) fn with_any_radius(
        term: &Expr,
        probes: &VarSet,
        candidates: &VarSet,
        context: &QueryContext,
    ) -> Option<Self> {
        use Comparison::*;
        let at_most = |distance, limit| {
            let distance = Distance::between(distance, probes, candidates)?;
            Some(Self { radius: distance.growth.radius(limit, context)?, distance, relation: None })
        };
        let limited = match &term.kind {
            ExprKind::Compare(Less | LessOrEqual, distance, limit)
            | ExprKind::Compare(Greater | GreaterOrEqual, limit, distance) => at_most(distance, limit)?,
            ExprKind::Compare(Equal, a, b) => at_most(a, b).or_else(|| at_most(b, a))?,
            ExprKind::Or(arms) => {
                let of_arm = |arm: &Expr| {
                    let terms = conjuncts(arm.clone());
                    let limited =
                        terms.iter().find_map(|term| Self::of(term, probes, candidates, context))?;
                    // Only a search for those themselves finds empty shapes, or boxes that meet once rounded.
                    if let Some(Relation::Holds(Predicate::Equals) | Relation::BoxesOverlap) =
                        limited.relation
                    {
                        return None;
                    }
                    Some(Self { relation: limited.relation.filter(|_| terms.len() == 1), ..limited })
                };
                Self::any(arms.iter().map(of_arm).collect::<Option<_>>()?)?
            }
            _ => shapes::limited(term, probes, candidates)?,
        };
        (!limited.radius.is_volatile() && !limited.radius.has_subquery()).then_some(limited)
    }

    /// The widest of several limits on one distance.
    fn any(arms: Vec<Self>) -> Option<Self> {
        let predicates = arms.iter().map(|arm| match (arm.relation, arm.distance.metric) {
            (Some(Relation::Holds(predicate)), Some(Metric::Plane)) => Some(predicate),
            _ => None,
        });
        let relation =
            predicates.collect::<Option<Vec<_>>>().and_then(|predicates| Relation::any_of(&predicates));
        let mut arms = arms.into_iter();
        let Self { mut distance, radius, relation: _ } = arms.next()?;
        let mut radii = vec![radius];
        for arm in arms {
            if !arm.distance.has_axes_of(&distance)
                || arm.distance.growth.is_squared != distance.growth.is_squared
            {
                return None;
            }
            distance.resolution = distance.resolution.max(arm.distance.resolution);
            distance.metric =
                arm.distance.metric.filter(|metric| *metric == Metric::Spheroid).or(distance.metric);
            if !radii.contains(&arm.radius) {
                radii.push(arm.radius);
            }
        }
        Some(Self { distance, radius: greatest(radii), relation })
    }
}

/// Ignores NULLs.
fn greatest(mut values: Vec<Expr>) -> Expr {
    if values.len() == 1 {
        return values.remove(0);
    }
    let is_greatest = |value: &Expr| {
        let is_no_greater = |other: &Expr| {
            let compared = Expr::compare(Comparison::LessOrEqual, other.clone(), value.clone());
            Expr::any(vec![other.clone().null_test(), compared])
        };
        Expr::all(values.iter().map(is_no_greater).collect())
    };
    let arms = values.iter().map(|value| (is_greatest(value), value.clone())).collect();
    Expr { kind: ExprKind::Case { arms, otherwise: Box::new(Expr::null(Type::Float8)) }, ty: Type::Float8 }
}
