//! Integer arithmetic and bit operators. Overflow is an error, but for shifts.

use seine_types::numeric::division_by_zero;
use seine_types::scalar::out_of_range;
use seine_types::{Result, Type};

use super::DECREASING;
use crate::{FunctionRegistry, FunctionTag, Monotonicity};

macro_rules! integer_functions {
    ($registry:ident, $rust:ty, $name:literal, $ty:expr) => {{
        let unary = concat!($name, " -> ", $name);
        let binary = concat!($name, ", ", $name, " -> ", $name);
        fn fits(result: Option<$rust>) -> Result<$rust> {
            result.ok_or_else(|| out_of_range(&$ty))
        }
        // A sum overflows if its sign differs from both operands'. Unlike a flag, that test vectorises.
        $registry
            .scalar("+", binary, |call| {
                let fast = |(a, b): ($rust, $rust)| {
                    (a.wrapping_add(b), (a ^ a.wrapping_add(b)) & (b ^ a.wrapping_add(b)) < 0)
                };
                call.map_flagged(fast, &|(a, b)| fits(a.checked_add(b)))
            })
            .tag(FunctionTag::Add)
            .monotone(&[Monotonicity::Increasing { argument: 0 }, Monotonicity::Increasing { argument: 1 }]);
        $registry
            .scalar("-", binary, |call| {
                let fast =
                    |(a, b): ($rust, $rust)| (a.wrapping_sub(b), (a ^ b) & (a ^ a.wrapping_sub(b)) < 0);
                call.map_flagged(fast, &|(a, b)| fits(a.checked_sub(b)))
            })
            .tag(FunctionTag::Subtract)
            .monotone(&[Monotonicity::Increasing { argument: 0 }, Monotonicity::Decreasing { argument: 1 }]);
        $registry
            .scalar("*", binary, |call| {
                call.map_flagged(|(a, b): ($rust, $rust)| a.overflowing_mul(b), &|(a, b): ($rust, $rust)| {
                    fits(a.checked_mul(b))
                })
            })
            .tag(FunctionTag::Multiply);
        $registry.scalar("/", binary, |call| {
            let fast =
                |(a, b): ($rust, $rust)| a.checked_div(b).map_or((0, true), |quotient| (quotient, false));
            call.map_flagged(fast, &|(a, b)| {
                if b == 0 { Err(division_by_zero()) } else { fits(a.checked_div(b)) }
            })
        });
        for name in ["%", "mod"] {
            $registry.scalar(name, binary, |call| {
                let fast = |(a, b): ($rust, $rust)| {
                    a.checked_rem(b).map_or((0, true), |remainder| (remainder, false))
                };
                call.map_flagged(fast, &|(a, b)| {
                    if b == 0 { Err(division_by_zero()) } else { Ok(a.wrapping_rem(b)) }
                })
            });
        }
        $registry.scalar("+", unary, |call| Ok(call.arguments[0].array.clone()));
        $registry
            .scalar("-", unary, |call| call.map_flagged(<$rust>::overflowing_neg, &|a| fits(a.checked_neg())))
            .monotone(DECREASING);
        for name in ["@", "abs"] {
            $registry
                .scalar(name, unary, |call| {
                    call.map_flagged(<$rust>::overflowing_abs, &|a| fits(a.checked_abs()))
                })
                .tag(FunctionTag::Absolute);
        }
        $registry.scalar("~", unary, |call| call.map_infallible(|a: $rust| !a));
        $registry.scalar("&", binary, |call| call.map_infallible(|(a, b): ($rust, $rust)| a & b));
        $registry.scalar("|", binary, |call| call.map_infallible(|(a, b): ($rust, $rust)| a | b));
        $registry.scalar("#", binary, |call| call.map_infallible(|(a, b): ($rust, $rust)| a ^ b));
        // A smallint is shifted as an integer, and the count wraps at the width, as the hardware has it.
        let places = |count: i32| count as u32 % <$rust>::BITS.max(i32::BITS);
        let shift = concat!($name, ", int4 -> ", $name);
        $registry.scalar("<<", shift, move |call| {
            call.map_infallible(|(a, n): ($rust, i32)| (i64::from(a) << places(n)) as $rust)
        });
        $registry.scalar(">>", shift, move |call| {
            call.map_infallible(|(a, n): ($rust, i32)| (i64::from(a) >> places(n)) as $rust)
        });
    }};
}

pub(super) fn declare(registry: &mut FunctionRegistry) {
    integer_functions!(registry, i16, "int2", Type::Int2);
    integer_functions!(registry, i32, "int4", Type::Int4);
    integer_functions!(registry, i64, "int8", Type::Int8);
    for (name, compute) in [("gcd", gcd as fn(i64, i64) -> u128), ("lcm", lcm)] {
        registry.scalar(
            name,
            "int4, int4 -> int4",
            kernel!(call, |a: i32, b: i32| {
                i32::try_from(compute(a.into(), b.into())).map_err(|_| out_of_range(call.result))
            }),
        );
        registry.scalar(
            name,
            "int8, int8 -> int8",
            kernel!(call, |a: i64, b: i64| {
                i64::try_from(compute(a, b)).map_err(|_| out_of_range(call.result))
            }),
        );
    }
}

/// One step of Euclid's algorithm first, since the binary algorithm is slow where the sizes differ much.
fn gcd(a: i64, b: i64) -> u128 {
    let smaller = a.unsigned_abs().min(b.unsigned_abs());
    let larger = a.unsigned_abs().max(b.unsigned_abs());
    num_integer::gcd(smaller, larger.checked_rem(smaller).unwrap_or(larger)).into()
}

fn lcm(a: i64, b: i64) -> u128 {
    (u128::from(a.unsigned_abs()) * u128::from(b.unsigned_abs())).checked_div(gcd(a, b)).unwrap_or(0)
}
