//! Reads PostGIS's distances and tests of two shapes.

use seine_geometry::{Metric, Predicate};
use seine_plan::{Expr, ExprKind, Relation, VarSet};
use seine_types::{Type, Value};

use super::distance::{Distance, Limited};

/// In square metres. Far more than the globe's trigonometry loses, or PostGIS rounds to zero.
const GLOBE_RESOLUTION: f64 = 1e-4;

/// The tests that are false of two shapes whose boxes lie apart, or of which one is empty.
const PREDICATES: [(&str, Predicate); 9] = [
    ("st_intersects", Predicate::Intersects),
    ("st_contains", Predicate::Contains),
    ("st_containsproperly", Predicate::ContainsProperly),
    ("st_within", Predicate::Within),
    ("st_covers", Predicate::Covers),
    ("st_coveredby", Predicate::CoveredBy),
    ("st_touches", Predicate::Touches),
    ("st_crosses", Predicate::Crosses),
    ("st_overlaps", Predicate::Overlaps),
];

/// The name, the two shapes and any other arguments of a call that measures or tests two shapes.
pub(super) fn operands(expr: &Expr) -> Option<(&'static str, &Expr, &Expr, &[Expr])> {
    let ExprKind::Call(call) = &expr.unlabelled().kind else { return None };
    let [a, b, rest @ ..] = &call.arguments[..] else { return None };
    let are_shapes = matches!(
        (&a.ty, &b.ty),
        (Type::Geometry(_), Type::Geometry(_)) | (Type::Geography(_), Type::Geography(_))
    );
    (are_shapes && matches!(expr.ty, Type::Bool | Type::Float8)).then_some((call.function.name, a, b, rest))
}

fn measured(metric: Metric, a: &Expr, b: &Expr) -> Option<Distance> {
    let is_repeatable = [a, b].iter().all(|shape| !shape.is_volatile() && !shape.has_subquery());
    is_repeatable.then(|| Distance {
        axes: vec![(a.unlabelled().clone(), b.unlabelled().clone())],
        metric: Some(metric),
        is_squared: false,
        resolution: match metric {
            Metric::Plane | Metric::Space => f64::MIN_POSITIVE,
            Metric::Sphere | Metric::Spheroid => GLOBE_RESOLUTION,
        },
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
    let (name, a, b, rest) = operands(expr)?;
    let metric = match (name, matches!(a.ty, Type::Geography(_))) {
        ("st_distance" | "<->", false) => Metric::Plane,
        ("st_3ddistance" | "<<->>", false) => Metric::Space,
        ("<->", true) => Metric::Sphere,
        ("st_distance", true) => on_globe(rest)?,
        _ => return None,
    };
    measured(metric, a, b)
}

pub(super) fn limited(term: &Expr, probes: &VarSet, candidates: &VarSet) -> Option<Limited> {
    let (name, a, b, rest) = operands(term)?;
    let touching = Expr::constant(0.0, Type::Float8);
    let is_on_globe = matches!(a.ty, Type::Geography(_));
    let surface = if is_on_globe { Metric::Sphere } else { Metric::Plane };
    let (metric, limit, mut relation) = match (name, is_on_globe, rest) {
        ("st_dwithin", false, [radius]) => (Metric::Plane, radius, Relation::WithinRadius),
        ("st_3ddwithin", false, [radius]) => (Metric::Space, radius, Relation::WithinRadius),
        ("st_dwithin", true, [radius, rest @ ..]) => (on_globe(rest)?, radius, Relation::WithinRadius),
        ("&&", _, []) => (surface, &touching, Relation::BoxesOverlap),
        (_, _, []) => {
            let (_, predicate) = PREDICATES.iter().find(|(known, _)| *known == name)?;
            (surface, &touching, Relation::Holds(*predicate))
        }
        _ => return None,
    };
    let distance = measured(metric, a, b)?.oriented(probes, candidates)?;
    if let Relation::Holds(predicate) = &mut relation
        && distance.axes[0].0 != *a.unlabelled()
    {
        *predicate = predicate.flipped()?;
    }
    Some(Limited { distance, limit: limit.clone(), relation: Some(relation) })
}
