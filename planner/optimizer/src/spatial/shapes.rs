//! Reads PostGIS's distances and tests of two shapes.

use seine_functions::FunctionTag;
use seine_geometry::{Metric, Predicate};
use seine_plan::{Expr, ExprKind, Relation, VarSet, cast};
use seine_types::{Type, Value};

use super::distance::Distance;
use super::limit::Limited;

/// In square metres. Far more than the globe's trigonometry loses, or PostGIS rounds to zero.
const GLOBE_RESOLUTION: f64 = 1e-4;

/// The tag, the two shapes and any other arguments of a call that measures or tests two shapes.
pub(super) fn operands(expr: &Expr) -> Option<(Option<FunctionTag>, &Expr, &Expr, &[Expr])> {
    let ExprKind::Call(call) = &expr.unlabelled().kind else { return None };
    let [a, b, rest @ ..] = &call.arguments[..] else { return None };
    let are_shapes = matches!(
        (&a.ty, &b.ty),
        (Type::Geometry(_), Type::Geometry(_)) | (Type::Geography(_), Type::Geography(_))
    );
    (are_shapes && matches!(expr.ty, Type::Bool | Type::Float8)).then_some((call.function.tag, a, b, rest))
}

fn measured(metric: Metric, a: &Expr, b: &Expr) -> Option<Distance> {
    let is_repeatable = [a, b].iter().all(|shape| !shape.is_volatile() && !shape.has_subquery());
    is_repeatable.then(|| Distance {
        axes: vec![(a.unlabelled().clone(), b.unlabelled().clone())],
        metric: Some(metric),
        resolution: match metric {
            Metric::Plane | Metric::Space => f64::MIN_POSITIVE,
            Metric::Sphere | Metric::Spheroid => GLOBE_RESOLUTION,
        },
        ..Distance::default()
    })
}

/// By a geography function's last argument, if that is a constant.
fn on_globe(uses_spheroid: &[Expr]) -> Option<Metric> {
    match uses_spheroid.first().map_or(Some(&Value::Bool(true)), Expr::as_const)? {
        Value::Bool(true) => Some(Metric::Spheroid),
        Value::Bool(false) => Some(Metric::Sphere),
        _ => None,
    }
}

pub(super) fn distance(expr: &Expr) -> Option<Distance> {
    let (tag, a, b, rest) = operands(expr)?;
    let metric = match tag? {
        FunctionTag::Distance(Metric::Spheroid) => on_globe(rest)?,
        FunctionTag::Distance(metric) => metric,
        FunctionTag::DistanceOnGlobe(metric) => {
            let geography = |shape: &Expr| cast::known(shape.clone(), &Type::Geography(None));
            return measured(metric, &geography(a), &geography(b));
        }
        _ => return None,
    };
    measured(metric, a, b)
}

pub(super) fn limited(term: &Expr, probes: &VarSet, candidates: &VarSet) -> Option<Limited> {
    let (tag, a, b, rest) = operands(term)?;
    let touching = Expr::constant(0.0, Type::Float8);
    let is_on_globe = matches!(a.ty, Type::Geography(_));
    let surface = if is_on_globe { Metric::Sphere } else { Metric::Plane };
    let (metric, limit, mut relation) = match (tag?, rest) {
        (FunctionTag::WithinDistance(Metric::Spheroid), [radius, rest @ ..]) => {
            (on_globe(rest)?, radius, Relation::WithinRadius)
        }
        (FunctionTag::WithinDistance(metric), [radius]) => (metric, radius, Relation::WithinRadius),
        (FunctionTag::BoxesOverlap, []) => (surface, &touching, Relation::BoxesOverlap),
        // The other tests are false of two shapes whose boxes lie apart.
        (FunctionTag::Relates(Predicate::Disjoint), _) => return None,
        (FunctionTag::Relates(predicate), []) => (surface, &touching, Relation::Holds(predicate)),
        _ => return None,
    };
    let distance = measured(metric, a, b)?.oriented(probes, candidates)?;
    if let Relation::Holds(predicate) = &mut relation
        && distance.axes[0].0 != *a.unlabelled()
    {
        *predicate = predicate.flipped()?;
    }
    Some(Limited { distance, radius: limit.clone(), relation: Some(relation) })
}
