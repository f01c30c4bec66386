//! What a type says of its values' layout and size, apart from its modifier.

use seine_types::numeric::AMPLE_WHOLE_DIGITS;
use seine_types::{DECIMAL_DIGITS, NumericForm, Type, unmodified};

/// The type without its modifier, but in the same layout.
pub fn loosened(ty: &Type) -> Type {
    match ty {
        Type::Numeric(form) => {
            Type::Numeric(form.fixed_scale().map_or(NumericForm::Free, NumericForm::Scaled))
        }
        Type::Array(element) | Type::ZeroBasedArray(element) => Type::array_of(loosened(element)),
        other => unmodified(other),
    }
}

/// The scale of an integer or fixed-scale type, and the most digits that it has before the point.
pub fn fixed_shape(ty: &Type) -> Option<(u8, i32)> {
    match *ty {
        Type::Int2 => Some((0, 5)),
        Type::Int4 => Some((0, 10)),
        Type::Int8 => Some((0, 19)),
        Type::Numeric(form @ NumericForm::Declared { precision, scale }) => {
            Some((form.fixed_scale()?, i32::from(precision) - i32::from(scale)))
        }
        Type::Numeric(NumericForm::Scaled(scale)) => {
            Some((scale, AMPLE_WHOLE_DIGITS.min((DECIMAL_DIGITS - scale).into())))
        }
        _ => None,
    }
}
