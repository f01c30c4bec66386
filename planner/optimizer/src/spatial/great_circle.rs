//! Reads great-circle distances that are written by hand: the haversine formula and the spherical law of cosines.
//!
//! Both grow with the chord between the two places on a unit sphere. The haversine is a quarter of its square, and
//! the cosine is 1 less half of its square. So the search is among points in space, where the date line and the poles
//! need no care.

use seine_functions::{AngleUnit, FunctionTag};
use seine_plan::cast::convert;
use seine_plan::{Comparison, Expr, ExprKind, QueryContext};
use seine_tables::spatial::MAX_COORDINATE;
use seine_types::Type;

use super::distance::{Distance, Embedding, root, squared};
use super::monotone::{Growth, per_radian};
use crate::bounds::arithmetic::{Linear, call, number, uncast};

/// Of the squared chord: more than a cosine near 1 loses in float8, and than a difference of angles does in `real`.
const RESOLUTION: f64 = 1e-14;
const COARSE_RESOLUTION: f64 = 1e-7;
/// Two spellings of one factor, such as `radians(x)` and `x * pi() / 180`, differ by less than this fraction.
const FACTOR_TOLERANCE: f64 = 1e-14;

/// How a latitude and a longitude, which are a distance's two axes, become a point on the unit sphere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Globe {
    radians_per_latitude: f64,
    radians_per_longitude: f64,
    /// The formula has a `least` or a `greatest`. Those turn a NULL or a NaN into a distance like any other.
    is_clamped: bool,
}

/// `factor * (a - b)`, in radians, with a positive factor.
struct Difference<'a> {
    factor: f64,
    operands: [&'a Expr; 2],
    is_coarse: bool,
}

impl<'a> Difference<'a> {
    fn of(angle: &Linear<'a>) -> Option<Self> {
        let [(factor, a), (other_factor, b)] = angle.terms[..] else { return None };
        let difference = Self { factor: factor.abs(), operands: [a, b], is_coarse: angle.is_coarse };
        is_close(factor, -other_factor).then_some(difference)
    }

    fn doubled(self) -> Self {
        Self { factor: 2.0 * self.factor, ..self }
    }

    /// Whether these two angles are its operands, in either order.
    fn is_between(&self, angles: &[Linear<'_>]) -> bool {
        let is_operand = |angle: &Linear<'_>, operand| {
            matches!(angle.terms[..], [(factor, value)] if value == operand && is_close(factor, self.factor))
                && !angle.is_coarse
        };
        let ([a, b], [first, second]) = (self.operands, angles) else { return false };
        is_operand(first, a) && is_operand(second, b) || is_operand(first, b) && is_operand(second, a)
    }
}

fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= a.abs() * FACTOR_TOLERANCE
}

/// A product of sines and cosines, by their angles in radians.
#[derive(Default)]
pub(super) struct Product<'a> {
    sines: Vec<Linear<'a>>,
    pub(super) cosines: Vec<Linear<'a>>,
}

impl<'a> Product<'a> {
    pub(super) fn of(expr: &'a Expr) -> Option<Self> {
        let mut product = Self::default();
        product.multiply(expr).map(|()| product).filter(|_| expr.ty == Type::Float8)
    }

    pub(super) fn is_one_cosine(&self) -> bool {
        self.sines.is_empty() && self.cosines.len() == 1
    }

    fn multiply(&mut self, expr: &'a Expr) -> Option<()> {
        if let Some(base) = squared(expr) {
            return self.multiply(base).and_then(|()| self.multiply(base));
        }
        let radians = |angle, unit| {
            let mut linear = Linear::default();
            linear.add(per_radian(unit).recip(), angle, &|_| false);
            linear
        };
        match call(expr)? {
            (FunctionTag::Multiply, [a, b]) => self.multiply(a).and_then(|()| self.multiply(b))?,
            (FunctionTag::Sine(unit), [angle]) => self.sines.push(radians(angle, unit)),
            (FunctionTag::Cosine(unit), [angle]) => self.cosines.push(radians(angle, unit)),
            _ => return None,
        }
        Some(())
    }

    /// The whole difference in `sin(difference / 2) ^ 2`.
    fn haversine(&self) -> Option<Difference<'a>> {
        let [half, again] = &self.sines[..] else { return None };
        Difference::of(half).filter(|_| half.terms == again.terms).map(Difference::doubled)
    }
}

/// The two products of a sum, the one with fewer cosines first.
fn two_products(sum: &Expr) -> Option<[Product<'_>; 2]> {
    let (FunctionTag::Add, [a, b]) = call(sum)? else { return None };
    let mut products = [Product::of(a)?, Product::of(b)?];
    products.sort_by_key(|product| product.cosines.len());
    Some(products)
}

fn chord(
    latitude: &Difference<'_>,
    longitude: &Difference<'_>,
    growth: Growth,
    is_clamped: bool,
) -> Distance {
    let globe =
        Globe { radians_per_latitude: latitude.factor, radians_per_longitude: longitude.factor, is_clamped };
    Distance {
        axes: [latitude, longitude].map(|axis| (axis.operands[0].clone(), axis.operands[1].clone())).into(),
        embedding: Embedding::Globe(globe),
        resolution: if latitude.is_coarse || longitude.is_coarse { COARSE_RESOLUTION } else { RESOLUTION },
        growth,
        ..Distance::default()
    }
}

/// `sin(dlat / 2) ^ 2 + cos(lat1) * cos(lat2) * sin(dlon / 2) ^ 2`.
fn haversine(sum: &Expr, growth: Growth, is_clamped: bool) -> Option<Distance> {
    let [northward, eastward] = two_products(sum)?;
    let latitude = northward.haversine().filter(|_| northward.cosines.is_empty())?;
    let longitude = eastward.haversine().filter(|_| latitude.is_between(&eastward.cosines))?;
    Some(chord(&latitude, &longitude, growth, is_clamped))
}

/// `sin(lat1) * sin(lat2) + cos(lat1) * cos(lat2) * cos(dlon)`.
fn law_of_cosines(sum: &Expr, growth: Growth, is_clamped: bool) -> Option<Distance> {
    let [of_sines, mut of_cosines] = two_products(sum)?;
    let position = of_cosines.cosines.iter().position(|angle| angle.terms.len() == 2)?;
    let longitude = Difference::of(&of_cosines.cosines.remove(position))?;
    let [first, second] = &of_sines.sines[..] else { return None };
    let (&(factor, a), &(_, b)) = first.terms.first().zip(second.terms.first())?;
    let latitude = Difference { factor, operands: [a, b], is_coarse: false };
    let is_formula = of_sines.cosines.is_empty()
        && of_cosines.sines.is_empty()
        && latitude.is_between(&of_sines.sines)
        && latitude.is_between(&of_cosines.cosines);
    is_formula.then(|| chord(&latitude, &longitude, growth, is_clamped))
}

/// Looks through the `least(1, x)` and `greatest(-1, x)` that keep rounding from raising an error.
fn unclamped<'a>(expr: &'a Expr, is_clamped: &mut bool) -> &'a Expr {
    let (bound, a, b) = match call(expr) {
        Some((FunctionTag::Least, [a, b])) => (1.0, a, b),
        Some((FunctionTag::Greatest, [a, b])) => (-1.0, a, b),
        _ => return expr,
    };
    let Some((_, operand)) = [(a, b), (b, a)].into_iter().find(|(limit, _)| number(limit) == Some(bound))
    else {
        return expr;
    };
    *is_clamped = true;
    unclamped(operand, is_clamped)
}

pub(super) fn distance(expr: &Expr) -> Option<Distance> {
    // An arc is at least as long as its chord.
    let arc =
        |unit: AngleUnit, share: f64| Growth { factor: per_radian(unit) * share, ..Growth::plain(false) };
    let mut is_clamped = false;
    match call(expr)? {
        (FunctionTag::ArcCosine(unit), [cosine]) => {
            law_of_cosines(unclamped(cosine, &mut is_clamped), arc(unit, 1.0), is_clamped)
        }
        (FunctionTag::ArcSine(unit), [sine]) => {
            let sum = root(unclamped(sine, &mut is_clamped))?;
            haversine(unclamped(sum, &mut is_clamped), arc(unit, 0.5), is_clamped)
        }
        (FunctionTag::ArcTangent2(unit), [sine, cosine]) => {
            let sum = root(sine)?;
            let (FunctionTag::Subtract, [one, same_sum]) = call(root(cosine)?)? else { return None };
            let is_arcsine = number(one) == Some(1.0) && uncast(same_sum) == uncast(sum);
            haversine(sum, arc(unit, 0.5), false).filter(|_| is_arcsine)
        }
        _ => haversine(expr, Growth { factor: 0.25, ..Growth::plain(true) }, false),
    }
}

impl Globe {
    /// The three coordinates of a place.
    pub(super) fn position(
        self,
        latitude: &Expr,
        longitude: &Expr,
        context: &QueryContext,
    ) -> Option<Vec<Expr>> {
        let float = |value: f64| Expr::constant(value, Type::Float8);
        let apply = |tag, arguments: Vec<Expr>| {
            let function = context.functions.tagged(tag, &vec![&Type::Float8; arguments.len()])?;
            Some(Expr::call(function, arguments, Type::Float8))
        };
        let radians = |angle: &Expr, factor| {
            apply(
                FunctionTag::Multiply,
                vec![convert(angle.clone(), &Type::Float8, context).ok()?, float(factor)],
            )
        };
        let sine = |angle: &Expr| apply(FunctionTag::Sine(AngleUnit::Radian), vec![angle.clone()]);
        let cosine = |angle: &Expr| apply(FunctionTag::Cosine(AngleUnit::Radian), vec![angle.clone()]);
        let latitude = radians(latitude, self.radians_per_latitude)?;
        let longitude = radians(longitude, self.radians_per_longitude)?;
        let mut position = vec![
            apply(FunctionTag::Multiply, vec![cosine(&latitude)?, cosine(&longitude)?])?,
            apply(FunctionTag::Multiply, vec![cosine(&latitude)?, sine(&longitude)?])?,
            sine(&latitude)?,
        ];
        if self.is_clamped {
            // A place that is too far out to be searched is tested with every row of the other side.
            let is_number = |angle: &Expr| Expr::compare(Comparison::Less, angle.clone(), float(f64::NAN));
            let is_known = Expr::all(vec![is_number(&latitude), is_number(&longitude)]);
            for coordinate in &mut position {
                let arms = vec![(is_known.clone(), coordinate.take())];
                coordinate.kind = ExprKind::Case { arms, otherwise: Box::new(float(MAX_COORDINATE * 10.0)) };
            }
        }
        Some(position)
    }
}
