//! Trigonometric and hyperbolic functions.
//!
//! Those that work in degrees are exact at 0, 30, 45, 60 and 90: each divides by what the library
//! gives at the nearest such angle, which cancels the library's error there.

use std::f64::consts::PI;

use seine_types::{Result, bail};

use super::float::{checked, function};
use crate::{AngleUnit, FunctionRegistry, FunctionTag};

const RADIANS_PER_DEGREE: f64 = PI / 180.0;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.scalar("pi", "-> float8", kernel!(|| Ok(PI)));
    function(registry, "degrees", |a| checked(a / RADIANS_PER_DEGREE, a.is_infinite(), a == 0.0))
        .tag(FunctionTag::Degrees);
    function(registry, "radians", |a| checked(a * RADIANS_PER_DEGREE, a.is_infinite(), a == 0.0))
        .tag(FunctionTag::Radians);

    function(registry, "sin", |a| Ok(finite(a)?.sin())).tag(FunctionTag::Sine(AngleUnit::Radian));
    function(registry, "cos", |a| Ok(finite(a)?.cos())).tag(FunctionTag::Cosine(AngleUnit::Radian));
    function(registry, "tan", |a| Ok(finite(a)?.tan()));
    function(registry, "cot", |a| Ok(1.0 / finite(a)?.tan()));
    function(registry, "asin", |a| Ok(within_one(a)?.asin())).tag(FunctionTag::ArcSine(AngleUnit::Radian));
    function(registry, "acos", |a| Ok(within_one(a)?.acos())).tag(FunctionTag::ArcCosine(AngleUnit::Radian));
    function(registry, "atan", |a| Ok(a.atan()));
    registry
        .scalar("atan2", "float8, float8 -> float8", kernel!(|y: f64, x: f64| Ok(y.atan2(x))))
        .tag(FunctionTag::ArcTangent2(AngleUnit::Radian));

    function(registry, "sind", |a| Ok(sine_and_cosine(finite(a)?).0))
        .tag(FunctionTag::Sine(AngleUnit::Degree));
    function(registry, "cosd", |a| Ok(sine_and_cosine(finite(a)?).1))
        .tag(FunctionTag::Cosine(AngleUnit::Degree));
    function(registry, "tand", |a| Ok(tangent(finite(a)?, false)));
    function(registry, "cotd", |a| Ok(tangent(finite(a)?, true)));
    function(registry, "asind", |a| Ok(arcsine(within_one(a)?.abs()).copysign(a)))
        .tag(FunctionTag::ArcSine(AngleUnit::Degree));
    function(registry, "acosd", |a| Ok(if within_one(a)? < 0.0 { 90.0 + arcsine(-a) } else { arccosine(a) }))
        .tag(FunctionTag::ArcCosine(AngleUnit::Degree));
    function(registry, "atand", |a| Ok(a.atan() / 1_f64.atan() * 45.0));
    registry
        .scalar(
            "atan2d",
            "float8, float8 -> float8",
            kernel!(|y: f64, x: f64| Ok(y.atan2(x) / 1_f64.atan() * 45.0)),
        )
        .tag(FunctionTag::ArcTangent2(AngleUnit::Degree));

    function(registry, "sinh", |a| Ok(a.sinh()));
    function(registry, "cosh", |a| Ok(a.cosh()));
    function(registry, "tanh", |a| Ok(a.tanh()));
    function(registry, "asinh", |a| Ok(asinh(a)));
    function(registry, "acosh", |a| Ok(acosh(in_range(a, a < 1.0)?)));
    function(registry, "atanh", |a| Ok(atanh(within_one(a)?)));
}

// Rust's own inverse hyperbolic functions are formulas that differ from C's in the last digit.
unsafe extern "C" {
    safe fn asinh(value: f64) -> f64;
    safe fn acosh(value: f64) -> f64;
    safe fn atanh(value: f64) -> f64;
}

fn in_range(value: f64, outside: bool) -> Result<f64> {
    if outside {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range");
    }
    Ok(value)
}

fn finite(value: f64) -> Result<f64> {
    in_range(value, value.is_infinite())
}

fn within_one(value: f64) -> Result<f64> {
    in_range(value, value.abs() > 1.0)
}

fn sine_and_cosine(degrees: f64) -> (f64, f64) {
    let sine_to_30 = |a: f64| (a * RADIANS_PER_DEGREE).sin() / (30.0 * RADIANS_PER_DEGREE).sin() / 2.0;
    let versine = |a: f64| 1.0 - (a * RADIANS_PER_DEGREE).cos();
    let cosine_to_60 = |a: f64| 1.0 - versine(a) / versine(60.0) / 2.0;
    let turn = degrees % 360.0;
    let half = if turn.abs() > 180.0 { 360.0 - turn.abs() } else { turn.abs() };
    let quarter = if half > 90.0 { 180.0 - half } else { half };
    let sine = if quarter <= 30.0 { sine_to_30(quarter) } else { cosine_to_60(90.0 - quarter) };
    let cosine = if quarter <= 60.0 { cosine_to_60(quarter) } else { sine_to_30(90.0 - quarter) };
    let below_axis = turn.is_sign_negative() != (turn.abs() > 180.0);
    (if below_axis { -sine } else { sine }, if half > 90.0 { -cosine } else { cosine })
}

fn tangent(degrees: f64, inverted: bool) -> f64 {
    let ratio = |(sine, cosine): (f64, f64)| if inverted { cosine / sine } else { sine / cosine };
    ratio(sine_and_cosine(degrees)) / ratio(sine_and_cosine(45.0)) + 0.0
}

/// In degrees, of a value from 0 to 1.
fn arcsine(value: f64) -> f64 {
    if value > 0.5 { 90.0 - arccosine(value) } else { value.asin() / 0.5_f64.asin() * 30.0 }
}

fn arccosine(value: f64) -> f64 {
    if value > 0.5 { value.acos() / 0.5_f64.acos() * 60.0 } else { 90.0 - arcsine(value) }
}
