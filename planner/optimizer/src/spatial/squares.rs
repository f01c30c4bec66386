//! Reads a sum of squared differences. Each may have a constant weight, and one may be multiplied by the cosine of
//! another axis, as a longitude is in the equirectangular approximation.

use seine_functions::FunctionTag;
use seine_plan::{Expr, Narrowing};
use seine_tables::spatial::AXES;

use super::distance::{Distance, Embedding, squared};
use super::great_circle::Product;
use super::monotone::Growth;
use crate::bounds::arithmetic::{Linear, call, is_number, scaled, uncast};

/// Weights are kept within this factor of each other, and of 1.
const MAX_WEIGHT: f64 = 1e20;

/// `(weight * (a - b) * cos(angle)) ^ 2`.
struct Square<'a> {
    operands: (&'a Expr, &'a Expr),
    weight: f64,
    angle: Option<Linear<'a>>,
}

pub(super) fn distance(sum: &Expr) -> Option<Distance> {
    let mut squares = Vec::new();
    add_squares(sum, &mut squares)?;
    if squares.len() < 2
        || !squares.iter().all(|square| (MAX_WEIGHT.recip()..MAX_WEIGHT).contains(&square.weight))
    {
        return None;
    }
    let first_weight = squares[0].weight;
    let weights = Vec::from_iter(squares.iter().map(|square| square.weight / first_weight));
    let narrowing = match Vec::from_iter(squares.iter().filter_map(|square| square.angle.as_ref()))[..] {
        [] => None,
        [angle] => Some(narrowing(angle, &squares, &weights)?),
        _ => return None,
    };
    Some(Distance {
        axes: squares.iter().map(|square| (square.operands.0.clone(), square.operands.1.clone())).collect(),
        embedding: if weights.iter().all(|weight| *weight == 1.0) {
            Embedding::Plain
        } else {
            Embedding::Weighted(weights)
        },
        growth: Growth { factor: first_weight.powi(2), ..Growth::plain(true) },
        narrowing,
        ..Distance::default()
    })
}

fn add_squares<'a>(sum: &'a Expr, squares: &mut Vec<Square<'a>>) -> Option<()> {
    if let Some((FunctionTag::Add, [left, right])) = call(sum) {
        add_squares(left, squares)?;
        return add_squares(right, squares);
    }
    let (factor, term) = scaled(sum).unwrap_or((1.0, sum));
    let square = Square::of(squared(term)?).filter(|_| squares.len() < AXES)?;
    squares.push(Square { weight: square.weight * factor.sqrt(), ..square });
    Some(())
}

impl<'a> Square<'a> {
    fn of(base: &'a Expr) -> Option<Self> {
        if let Some((factor, operand)) = scaled(base) {
            return Self::of(operand).map(|square| Self { weight: square.weight * factor.abs(), ..square });
        }
        match call(base)? {
            (FunctionTag::Absolute, [operand]) => Self::of(operand),
            (FunctionTag::Subtract, [a, b]) if is_number(&a.ty) && is_number(&b.ty) => {
                Some(Self { operands: (a, b), weight: 1.0, angle: None })
            }
            (FunctionTag::Multiply, [a, b]) => Self::narrowed(a, b).or_else(|| Self::narrowed(b, a)),
            _ => None,
        }
    }

    fn narrowed(difference: &'a Expr, cosine: &'a Expr) -> Option<Self> {
        let (factor, cosine) = scaled(cosine).unwrap_or((1.0, cosine));
        let angle = Product::of(cosine).filter(Product::is_one_cosine)?.cosines.pop();
        let square = Self::of(difference).filter(|square| square.angle.is_none())?;
        Some(Self { weight: square.weight * factor.abs(), angle, ..square })
    }
}

/// The angle must be a weighted mean of the two ends of an axis that is not itself narrowed.
fn narrowing(angle: &Linear<'_>, squares: &[Square<'_>], weights: &[f64]) -> Option<Narrowing> {
    let total: f64 = angle.terms.iter().map(|(factor, _)| factor).sum();
    let is_mean = angle.terms.iter().all(|(factor, _)| factor * total > 0.0);
    squares.iter().enumerate().filter(|(_, square)| is_mean && square.angle.is_none()).find_map(
        |(axis, square)| {
            let ends = [square.operands.0, square.operands.1].map(|end| Linear::of(end, &|_| false).terms);
            let ([(scale, a)], [(other_scale, b)]) = (&ends[0][..], &ends[1][..]) else { return None };
            let is_end = |(_, value): &(f64, &Expr)| [a, b].iter().any(|end| uncast(end) == uncast(value));
            (scale == other_scale && angle.terms.iter().all(is_end))
                .then(|| Narrowing { axis, radians_per_unit: (total / scale / weights[axis]).abs() })
        },
    )
}
