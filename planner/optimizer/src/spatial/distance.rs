//! Reads a distance out of an expression, however it is spelled.
//!
//! | Module | Reads |
//! |---|---|
//! | `squares` | A sum of squared differences |
//! | `great_circle` | The haversine formula and the law of cosines |
//! | `shapes` | PostGIS's distances |
//! | `monotone` | Any of those scaled, shifted, rounded, squared or under a root |

use seine_functions::FunctionTag;
use seine_geometry::Metric;
use seine_plan::cast::convert;
use seine_plan::{Expr, Narrowing, QueryContext, VarSet};
use seine_types::{Result, Type, err};

use super::great_circle::{self, Globe};
use super::monotone::{self, Growth};
use super::{shapes, squares};
use crate::bounds::arithmetic::{call, number, uncast};

/// An expression that grows with the distance between two points or shapes.
#[derive(Clone, Debug)]
pub(crate) struct Distance {
    /// The two sides of each difference, or the two shapes.
    pub(crate) axes: Vec<(Expr, Expr)>,
    pub(crate) embedding: Embedding,
    pub(crate) metric: Option<Metric>,
    pub(crate) growth: Growth,
    pub(crate) narrowing: Option<Narrowing>,
    /// See [`seine_plan::Spatial::resolution`].
    pub(crate) resolution: f64,
}

/// How the axes become the coordinates that are searched.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Embedding {
    Plain,
    /// Each is multiplied by its weight.
    Weighted(Vec<f64>),
    Globe(Globe),
}

impl Default for Distance {
    fn default() -> Self {
        Self {
            axes: Vec::new(),
            embedding: Embedding::Plain,
            metric: None,
            growth: Growth::plain(false),
            narrowing: None,
            resolution: 0.0,
        }
    }
}

impl Distance {
    /// Whether it is a square, a cosine, or a call on two shapes. Without one there is no distance.
    pub(crate) fn is_part(expr: &Expr) -> bool {
        squared(expr).is_some()
            || shapes::operands(expr).is_some()
            || matches!(call(expr), Some((FunctionTag::Cosine(_), _)))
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
        let distance = Self::read(expr).filter(|_| !expr.is_volatile() && !expr.has_subquery())?;
        let Growth { is_squared, factor, .. } = distance.growth;
        // The expression may lose its digits before it is scaled, or after.
        let shrinkage = if is_squared { factor } else { factor.powi(2) }.min(1.0);
        Some(Self { resolution: distance.resolution.max(resolution(expr) / shrinkage), ..distance })
    }

    pub(super) fn read(expr: &Expr) -> Option<Self> {
        shapes::distance(uncast(expr))
            .or_else(|| squares::distance(expr))
            .or_else(|| great_circle::distance(expr))
            .or_else(|| monotone::beneath(expr))
    }

    /// Whether one search serves both. The sphere and the spheroid differ by less than its slack.
    pub(super) fn has_axes_of(&self, other: &Self) -> bool {
        let is_on_globe = |metric| matches!(metric, Some(Metric::Sphere | Metric::Spheroid));
        if self.metric != other.metric && !(is_on_globe(self.metric) && is_on_globe(other.metric)) {
            return false;
        }
        if !(self.is_plain() && other.is_plain()) {
            return self.axes == other.axes
                && self.embedding == other.embedding
                && self.narrowing == other.narrowing;
        }
        let count = |axes: &[(Expr, Expr)], axis| axes.iter().filter(|&other| other == axis).count();
        self.axes.len() == other.axes.len()
            && self.axes.iter().all(|axis| count(&self.axes, axis) == count(&other.axes, axis))
    }

    /// Whether it grows with the straight distance along its own axes.
    pub(crate) fn is_plain(&self) -> bool {
        self.embedding == Embedding::Plain && self.narrowing.is_none()
    }

    /// See [`seine_plan::Spatial::axes`].
    pub(super) fn searched_axes(&self, context: &QueryContext) -> Result<Vec<(Expr, Expr)>> {
        if self.metric.is_some() {
            return Ok(self.axes.clone());
        }
        let float = |axis: &Expr| convert(axis.clone(), &Type::Float8, context);
        let position = |axes: Vec<&Expr>| -> Result<Vec<Expr>> {
            let built = match &self.embedding {
                Embedding::Plain => return axes.into_iter().map(float).collect(),
                Embedding::Globe(globe) => globe.position(axes[0], axes[1], context),
                Embedding::Weighted(weights) => {
                    let multiply = context.functions.tagged(FunctionTag::Multiply, &[&Type::Float8; 2]);
                    let weighted = axes.into_iter().zip(weights).map(|(axis, &weight)| {
                        let arguments = vec![float(axis).ok()?, Expr::constant(weight, Type::Float8)];
                        Some(Expr::call(multiply.clone()?, arguments, Type::Float8))
                    });
                    weighted.collect()
                }
            };
            built.ok_or_else(|| err!(INTERNAL_ERROR, "a function on float8 is missing"))
        };
        let (probe, candidate) = self.axes.iter().map(|(probe, candidate)| (probe, candidate)).unzip();
        Ok(position(probe)?.into_iter().zip(position(candidate)?).collect())
    }

    /// See [`seine_plan::Spatial::exact_below`].
    pub(super) fn exact_below(&self) -> f64 {
        let limit = |coordinate: &Expr| match &coordinate.ty {
            _ if self.embedding != Embedding::Plain => 0.0,
            Type::Int8 => (1_u64 << f64::MANTISSA_DIGITS) as f64,
            Type::Numeric(form) => {
                form.fixed_scale().map_or(0.0, |scale| 10_f64.powi(f64::DIGITS as i32 - i32::from(scale)))
            }
            _ => f64::INFINITY,
        };
        self.axes.iter().map(|(_, candidate)| limit(candidate)).fold(f64::INFINITY, f64::min)
    }
}

/// The `a` in `a ^ 2`, `power(a, 2)` or `a * a`.
pub(super) fn squared(expr: &Expr) -> Option<&Expr> {
    match call(expr)? {
        (FunctionTag::Multiply, [a, b]) if uncast(a) == uncast(b) => Some(a),
        (FunctionTag::Power, [base, exponent]) if number(exponent)? == 2.0 => Some(base),
        _ => None,
    }
}

/// The `a` in `sqrt(a)` or `a ^ 0.5`.
pub(super) fn root(expr: &Expr) -> Option<&Expr> {
    match call(expr)? {
        (FunctionTag::SquareRoot, [operand]) => Some(operand),
        (FunctionTag::Power, [base, exponent]) if number(exponent)? == 0.5 => Some(base),
        _ => None,
    }
}

/// Near zero a float loses its digits, and a numeric power is rounded to 16 places.
fn resolution(expr: &Expr) -> f64 {
    let rounds_numerics = |part: &Expr| {
        let tag = call(part).map(|(tag, _)| tag);
        matches!(uncast(part).ty, Type::Numeric(_)) && tag.is_some_and(|tag| tag != FunctionTag::Round)
    };
    if expr.contains(&rounds_numerics) {
        1e-14
    } else if expr.contains(&|part| part.ty == Type::Float4) {
        f32::MIN_POSITIVE.into()
    } else {
        f64::MIN_POSITIVE
    }
}
