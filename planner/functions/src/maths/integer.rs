//! Integer arithmetic and bit operators. Overflow is an error, but for shifts.

use num_integer::{gcd, lcm};
use seine_types::numeric::division_by_zero;
use seine_types::scalar::out_of_range;
use seine_types::{Result, Type};

use crate::Table;

macro_rules! integer_functions {
    ($table:ident, $rust:ty, $name:literal, $ty:expr) => {{
        let (unary, binary) = (concat!($name, " -> ", $name), concat!($name, ", ", $name, " -> ", $name));
        fn fits(result: Option<$rust>) -> Result<$rust> {
            result.ok_or_else(|| out_of_range(&$ty))
        }
        // A sum overflows if its sign differs from both operands'. Unlike a flag, that test vectorises.
        $table.scalar("+", binary, |call| {
            let quick = |a: $rust, b: $rust| {
                (a.wrapping_add(b), (a ^ a.wrapping_add(b)) & (b ^ a.wrapping_add(b)) < 0)
            };
            call.tight2(quick, &|a, b| fits(a.checked_add(b)))
        });
        $table.scalar("-", binary, |call| {
            let quick = |a: $rust, b: $rust| (a.wrapping_sub(b), (a ^ b) & (a ^ a.wrapping_sub(b)) < 0);
            call.tight2(quick, &|a, b| fits(a.checked_sub(b)))
        });
        $table.scalar("*", binary, |call| {
            call.tight2(<$rust>::overflowing_mul, &|a, b| fits(a.checked_mul(b)))
        });
        $table.scalar("/", binary, |call| {
            let quick = |a: $rust, b| a.checked_div(b).map_or((0, true), |quotient| (quotient, false));
            call.tight2(quick, &|a, b| if b == 0 { Err(division_by_zero()) } else { fits(a.checked_div(b)) })
        });
        for name in ["%", "mod"] {
            $table.scalar(name, binary, |call| {
                let quick = |a: $rust, b| a.checked_rem(b).map_or((0, true), |remainder| (remainder, false));
                call.tight2(quick, &|a, b| {
                    if b == 0 { Err(division_by_zero()) } else { Ok(a.wrapping_rem(b)) }
                })
            });
        }
        $table.scalar("+", unary, |call| Ok(call.arguments[0].array.clone()));
        $table.scalar("-", unary, |call| call.tight1(<$rust>::overflowing_neg, &|a| fits(a.checked_neg())));
        for name in ["@", "abs"] {
            $table.scalar(name, unary, |call| {
                call.tight1(<$rust>::overflowing_abs, &|a| fits(a.checked_abs()))
            });
        }
        $table.scalar("~", unary, |call| call.total1(|a: $rust| !a));
        let bitwise: [(_, fn($rust, $rust) -> $rust); 3] =
            [("&", |a, b| a & b), ("|", |a, b| a | b), ("#", |a, b| a ^ b)];
        for (name, combine) in bitwise {
            $table.scalar(name, binary, move |call| call.map2(|a, b| Ok(combine(a, b))));
        }
        // A smallint is shifted as an integer, and the count wraps at the width, as the hardware has it.
        let places = |count: i32| count as u32 % <$rust>::BITS.max(i32::BITS);
        let shift = concat!($name, ", int4 -> ", $name);
        $table.scalar("<<", shift, move |call| {
            call.map2(|a: $rust, n| Ok((i128::from(a) << places(n)) as $rust))
        });
        $table.scalar(">>", shift, move |call| {
            call.map2(|a: $rust, n| Ok((i128::from(a) >> places(n)) as $rust))
        });
    }};
}

pub(super) fn declare(table: &mut Table) {
    integer_functions!(table, i16, "int2", Type::Int2);
    integer_functions!(table, i32, "int4", Type::Int4);
    integer_functions!(table, i64, "int8", Type::Int8);
    for (name, compute) in [("gcd", gcd as fn(i128, i128) -> i128), ("lcm", lcm)] {
        table.scalar(name, "int4, int4 -> int4", move |call| {
            call.map2(|a: i32, b: i32| {
                i32::try_from(compute(a.into(), b.into())).map_err(|_| out_of_range(call.result))
            })
        });
        table.scalar(name, "int8, int8 -> int8", move |call| {
            call.map2(|a: i64, b: i64| {
                i64::try_from(compute(a.into(), b.into())).map_err(|_| out_of_range(call.result))
            })
        });
    }
}
