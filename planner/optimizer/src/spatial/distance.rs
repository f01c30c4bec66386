//! Reads a distance out of an expression, however it is spelled.

use seine_functions::FunctionTag;
use seine_geometry::Metric;
use seine_plan::{Comparison, Expr, ExprKind, Relation, VarSet};
use seine_tables::spatial::AXES;
use seine_types::Type;

use super::shapes;
use crate::bounds::arithmetic::{call, is_number, number, uncast};

/// A sum of two or three squared differences, its root, or a distance between two shapes.
#[derive(Clone, Debug)]
pub(crate) struct Distance {
    /// The two sides of each difference, or the two shapes.
    pub(crate) axes: Vec<(Expr, Expr)>,
    pub(crate) metric: Option<Metric>,
    pub(crate) is_squared: bool,
    /// See [`seine_plan::Spatial::resolution`].
    pub(crate) resolution: f64,
}

/// A condition that no pair passes whose distance is beyond a limit.
pub(crate) struct Limited {
    pub(crate) distance: Distance,
    /// The same for all candidates.
    pub(crate) limit: Expr,
    pub(crate) relation: Option<Relation>,
}

impl Distance {
    /// Whether it is a square, or a call on two shapes. Without one there is no distance.
    pub(crate) fn is_part(expr: &Expr) -> bool {
        squared(expr).is_some() || shapes::operands(expr).is_some()
    }

    /// Puts the probe's side of each axis first. `None` unless each axis has a side of each kind.
    /// Where the probes have no columns, their side is whatever uses none of the candidates'.
    pub(super) fn between(expr: &Expr, probes: &VarSet, candidates: &VarSet) -> Option<Self> {
        Self::of(expr)?.oriented(probes, candidates)
    }

    pub(super) fn oriented(mut self, probes: &VarSet, candidates: &VarSet) -> Option<Self> {
        let is_only_of = |side: &Expr, own: &VarSet, other| {
            let used = side.free_vars();
            (!used.is_disjoint(own) || (own.is_empty() && !candidates.is_empty())) && used.is_disjoint(other)
        };
        for (probe, candidate) in &mut self.axes {
            if !is_only_of(probe, probes, candidates) {
                std::mem::swap(probe, candidate);
            }
            (is_only_of(probe, probes, candidates) && is_only_of(candidate, candidates, probes))
                .then_some(())?;
        }
        Some(self)
    }

    pub(super) fn of(expr: &Expr) -> Option<Self> {
        if let Some(mut distance) = shapes::distance(uncast(expr)) {
            distance.resolution = distance.resolution.max(resolution(expr));
            return Some(distance);
        }
        let root = match call(expr) {
            Some((FunctionTag::SquareRoot, [sum])) => Some(sum),
            _ => base_of_power(expr, 0.5),
        };
        let mut distance =
            Self { axes: Vec::new(), metric: None, is_squared: root.is_none(), resolution: resolution(expr) };
        distance.add_terms(root.unwrap_or(expr))?;
        (distance.axes.len() >= 2 && !expr.is_volatile() && !expr.has_subquery()).then_some(distance)
    }

    fn add_terms(&mut self, sum: &Expr) -> Option<()> {
        if let Some((FunctionTag::Add, [left, right])) = call(sum) {
            self.add_terms(left)?;
            return self.add_terms(right);
        }
        let (a, b) = squared_difference(sum).filter(|_| self.axes.len() < AXES)?;
        self.axes.push((a.clone(), b.clone()));
        Some(())
    }

    /// Reads `distance < limit`, or a test of two shapes.
    pub(crate) fn limited(term: &Expr, probes: &VarSet, candidates: &VarSet) -> Option<Limited> {
        let limited = match &term.kind {
            ExprKind::Compare(Comparison::Less | Comparison::LessOrEqual, distance, limit)
            | ExprKind::Compare(Comparison::Greater | Comparison::GreaterOrEqual, limit, distance) => {
                let distance = Self::between(distance, probes, candidates)?;
                Limited { distance, limit: Expr::clone(limit), relation: None }
            }
            _ => shapes::limited(term, probes, candidates)?,
        };
        let limit = &limited.limit;
        let is_fixed =
            limit.free_vars().is_disjoint(candidates) && !limit.is_volatile() && !limit.has_subquery();
        is_fixed.then_some(limited)
    }

    /// Whether one search serves both. The sphere and the spheroid differ by less than its slack.
    pub(super) fn has_axes_of(&self, other: &Self) -> bool {
        let is_on_globe = |metric| matches!(metric, Some(Metric::Sphere | Metric::Spheroid));
        if self.metric != other.metric && !(is_on_globe(self.metric) && is_on_globe(other.metric)) {
            return false;
        }
        let count = |axes: &[(Expr, Expr)], axis| axes.iter().filter(|&other| other == axis).count();
        self.axes.len() == other.axes.len()
            && self.axes.iter().all(|axis| count(&self.axes, axis) == count(&other.axes, axis))
    }

    /// See [`seine_plan::Spatial::exact_below`].
    pub(super) fn exact_below(&self) -> f64 {
        let limit = |coordinate: &Expr| match &coordinate.ty {
            Type::Int8 => (1_u64 << f64::MANTISSA_DIGITS) as f64,
            Type::Numeric(form) => {
                form.fixed_scale().map_or(0.0, |scale| 10_f64.powi(f64::DIGITS as i32 - i32::from(scale)))
            }
            _ => f64::INFINITY,
        };
        self.axes.iter().map(|(_, candidate)| limit(candidate)).fold(f64::INFINITY, f64::min)
    }
}

/// The two numbers in `(a - b) ^ 2`, `power(a - b, 2)` or `(a - b) * (a - b)`.
pub(super) fn squared_difference(expr: &Expr) -> Option<(&Expr, &Expr)> {
    let mut difference = squared(expr)?;
    if let Some((FunctionTag::Absolute, [inner])) = call(difference) {
        difference = inner;
    }
    match call(difference)? {
        (FunctionTag::Subtract, [a, b]) if is_number(&a.ty) && is_number(&b.ty) => Some((a, b)),
        _ => None,
    }
}

/// The `a` in `a ^ 2`, `power(a, 2)` or `a * a`.
pub(super) fn squared(expr: &Expr) -> Option<&Expr> {
    match call(expr)? {
        (FunctionTag::Multiply, [a, b]) if uncast(a) == uncast(b) => Some(a),
        _ => base_of_power(expr, 2.0),
    }
}

fn base_of_power(expr: &Expr, exponent: f64) -> Option<&Expr> {
    let (FunctionTag::Power, [base, given]) = call(expr)? else { return None };
    (number(given)? == exponent).then_some(base)
}

/// Near zero a float loses its digits, and a numeric power is rounded to 16 places.
fn resolution(expr: &Expr) -> f64 {
    if expr.contains(&|part| matches!(part.ty, Type::Numeric(_))) {
        1e-14
    } else if expr.contains(&|part| part.ty == Type::Float4) {
        f32::MIN_POSITIVE.into()
    } else {
        f64::MIN_POSITIVE
    }
}
