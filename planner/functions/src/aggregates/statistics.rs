//! Variances, covariances and linear regression.
//!
//! Exact numbers keep exact sums and sums of squares, in `exact`. Floats would lose their digits that way, so
//! they keep sums of squared distances from the mean, updated by Youngs and Cramer's method.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use seine_types::{Result, Type};
use serde::{Deserialize, Serialize};

use super::exact::{ExactMoments, ExactStatistic, Spread};
use super::fold::{Fold, Groups};
use super::sum::float_overflow;
use super::{AggregateRegistry, Instance};

pub(super) fn declare(registry: &mut AggregateRegistry) {
    let spreads = [
        ("var_pop", false, false),
        ("var_samp", true, false),
        ("variance", true, false),
        ("stddev_pop", false, true),
        ("stddev_samp", true, true),
        ("stddev", true, true),
    ];
    for (name, sample, root) in spreads {
        let spread = Spread { sample, root };
        for ty in ["int2", "int4", "int8", "numeric"] {
            registry
                .add(name, &format!("{ty} -> numeric"), ExactMoments(ExactStatistic::Spread(spread)))
                .refine = Some(|_, _| Ok(Type::NUMERIC));
        }
        for signature in ["float4 -> float8", "float8 -> float8"] {
            registry.add(name, signature, FloatMoments::Spread(spread));
        }
    }
    let pairs: [(_, PairStatistic); _] = [
        ("covar_pop", |m| Some(m.xy / m.count)),
        ("covar_samp", |m| (m.count > 1.0).then(|| m.xy / (m.count - 1.0))),
        ("corr", |m| (m.xx != 0.0 && m.yy != 0.0).then(|| m.xy / (m.xx * m.yy).sqrt())),
        ("regr_avgx", |m| Some(m.x / m.count)),
        ("regr_avgy", |m| Some(m.y / m.count)),
        ("regr_sxx", |m| Some(m.xx)),
        ("regr_syy", |m| Some(m.yy)),
        ("regr_sxy", |m| Some(m.xy)),
        ("regr_slope", |m| (m.xx != 0.0).then(|| m.xy / m.xx)),
        ("regr_intercept", |m| (m.xx != 0.0).then(|| (m.y - m.x * m.xy / m.xx) / m.count)),
        ("regr_r2", |m| (m.xx != 0.0).then(|| if m.yy == 0.0 { 1.0 } else { m.xy * m.xy / (m.xx * m.yy) })),
    ];
    for (name, statistic) in pairs {
        registry.add(name, "float8, float8 -> float8", FloatMoments::Pair(statistic));
    }
}

/// Is given at least one row.
type PairStatistic = fn(&Moments) -> Option<f64>;

/// The arguments of a pair come as y, then x. A single argument is both.
#[derive(Clone, Copy)]
enum FloatMoments {
    Spread(Spread),
    Pair(PairStatistic),
}

/// The sums of x and y, and of the products of their distances from their means.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Moments {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Moments {
    fn of_row(x: f64, y: f64) -> Self {
        let spread = |finite: bool| if finite { 0.0 } else { f64::NAN };
        let xx = spread(x.is_finite());
        let yy = spread(y.is_finite());
        Self { count: 1.0, x: x + 0.0, y: y + 0.0, xx, yy, xy: xx + yy }
    }
}

impl FloatMoments {
    /// What one more row adds to `xx`, `yy` and `xy`. The order of the operations makes it round as in PostgreSQL.
    #[inline(always)]
    fn terms_of_row(self, before: &Moments, x: f64, y: f64) -> (f64, f64, f64) {
        let count = before.count + 1.0;
        let dx = x * count - (before.x + x);
        if let Self::Spread(_) = self {
            return (dx * dx / (count * before.count), 0.0, 0.0);
        }
        let dy = y * count - (before.y + y);
        let scale = 1.0 / (count * before.count);
        (dx * dx * scale, dy * dy * scale, dx * dy * scale)
    }

    /// The usual case of `add`. Returns false, and changes nothing, for a first row or if a sum is not finite.
    #[inline(always)]
    fn try_add_row(self, sums: &mut Moments, x: f64, y: f64) -> bool {
        let (xx, yy, xy) = self.terms_of_row(sums, x, y);
        let after = Moments {
            count: sums.count + 1.0,
            x: sums.x + x,
            y: sums.y + y,
            xx: sums.xx + xx,
            yy: sums.yy + yy,
            xy: sums.xy + xy,
        };
        // A first row divides by zero, and a sum that is not finite makes its squares so too.
        let is_usual = (after.xx + after.yy).is_finite();
        if is_usual {
            *sums = after;
        }
        is_usual
    }

    fn add(self, sums: &mut Moments, later: &Moments) -> Result<()> {
        let before = *sums;
        if before.count == 0.0 || later.count == 0.0 {
            *sums = if before.count == 0.0 { *later } else { before };
            return Ok(());
        }
        let count = before.count + later.count;
        let x = before.x + later.x;
        let y = before.y + later.y;
        let (xx, yy, xy) = if later.count > 1.0 {
            let dx = before.x / before.count - later.x / later.count;
            let dy = before.y / before.count - later.y / later.count;
            let term = |a: f64, b: f64| before.count * later.count * a * b / count;
            (term(dx, dx), term(dy, dy), term(dx, dy))
        } else {
            self.terms_of_row(&before, later.x, later.y)
        };
        let xx = before.xx + later.xx + xx;
        let yy = before.yy + later.yy + yy;
        let xy = before.xy + later.xy + xy;
        *sums = Moments { count, x, y, xx, yy, xy };
        let overflowed = |sum: f64, squares: f64, a: f64, b: f64| {
            !(sum.is_finite() && squares.is_finite()) && a.is_finite() && b.is_finite()
        };
        if overflowed(x, xx, before.x, later.x) || overflowed(y, yy, before.y, later.y) {
            return Err(float_overflow());
        }
        Ok(())
    }
}

impl Fold for FloatMoments {
    type State = Moments;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Moments],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let ys = cast(&columns[0], &DataType::Float64)?;
        let xs = if call.arguments.len() > 1 { &columns[1] } else { &ys };
        let nulls = NullBuffer::union(xs.nulls(), ys.nulls());
        let (xs, ys) = (xs.as_primitive::<Float64Type>(), ys.as_primitive::<Float64Type>());
        for (row, group) in groups.valid(nulls.as_ref()) {
            let sums = &mut states[group];
            if !self.try_add_row(sums, xs.value(row), ys.value(row)) {
                self.add(sums, &Moments::of_row(xs.value(row), ys.value(row)))?;
            }
        }
        Ok(())
    }

    fn combine(&self, sums: &mut Moments, later: &Moments) -> Result<()> {
        self.add(sums, later)
    }

    fn finish(&self, call: &Instance, states: Vec<Moments>) -> Result<ArrayRef> {
        call.results(&mut states.iter().map(|sums| {
            let result = match *self {
                _ if sums.count == 0.0 => None,
                Self::Pair(statistic) => statistic(sums),
                Self::Spread(Spread { sample, root }) => {
                    let freedom = sums.count - f64::from(sample);
                    (freedom > 0.0).then(|| if root { (sums.xx / freedom).sqrt() } else { sums.xx / freedom })
                }
            };
            Ok(result.into())
        }))
    }
}
