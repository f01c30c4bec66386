//! Arithmetic and the mathematical functions, a file for each kind of number.
//!
//! An operator is declared only for operands of one type: resolution widens the narrower operand,
//! which gives the result that PostgreSQL's mixed operators do.

mod float;
mod integer;
mod numeric;
mod random;
mod trigonometry;

use seine_types::{Error, err};

use crate::{Cost, FunctionRegistry, Monotonicity};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.with_cost(Cost::Low, integer::declare);
    registry.with_cost(Cost::Low, float::declare);
    numeric::declare(registry);
    random::declare(registry);
    trigonometry::declare(registry);
}

const INCREASING: &[Monotonicity] = &[Monotonicity::Increasing { argument: 0 }];
const DECREASING: &[Monotonicity] = &[Monotonicity::Decreasing { argument: 0 }];

fn bad_bucket(problem: &str) -> Error {
    err!(INVALID_ARGUMENT_FOR_WIDTH_BUCKET_FUNCTION, "{problem}")
}

/// The checks on `width_bucket`'s arguments, which are the same for floats and numerics.
fn check_buckets(count: i32, any_nan: bool, finite_bounds: bool, equal_bounds: bool) -> Result<(), Error> {
    match () {
        () if count <= 0 => Err(bad_bucket("count must be greater than zero")),
        () if any_nan => Err(bad_bucket("operand, lower bound, and upper bound cannot be NaN")),
        () if !finite_bounds => Err(bad_bucket("lower and upper bounds must be finite")),
        () if equal_bounds => Err(bad_bucket("lower bound cannot equal upper bound")),
        () => Ok(()),
    }
}
