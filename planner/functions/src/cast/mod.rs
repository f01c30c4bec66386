//! Casts: which exist, where each may happen unasked, and the functions that compute them.
//!
//! A cast between types with the same bits is a `Relabel`, which costs nothing and hides no column
//! from its index. Any other is a call of one function, whose kernel goes by the two types.

mod geometry;
mod kernel;
mod number;

use std::sync::LazyLock;

use seine_types::{NumericForm, RegKind, Type, unmodified};

pub(crate) use self::kernel::argument_as_text;

use crate::kernel::{LARGE_VALUE_BYTES, interruptible};
use crate::{Body, Function, FunctionHandle, Handle, Invocation, Volatility};

/// Where a cast may happen. Each allows those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Context {
    Implicit,
    Assignment,
    Explicit,
}

/// The place of a number's type in the order in which numbers widen unasked.
pub fn number_rank(ty: &Type) -> Option<u8> {
    Some(match ty {
        Type::Int2 => 0,
        Type::Int4 => 1,
        Type::Int8 => 2,
        Type::Numeric(_) => 3,
        Type::Float4 => 4,
        Type::Float8 => 5,
        _ => return None,
    })
}

pub fn is_integer(ty: &Type) -> bool {
    matches!(ty, Type::Int2 | Type::Int4 | Type::Int8)
}

fn is_string(ty: &Type) -> bool {
    matches!(ty, Type::Text | Type::Varchar(_) | Type::Char(_) | Type::Name)
}

/// The most permissive context of the cast, if there is one. Modifiers play no part.
pub fn context(from: &Type, to: &Type) -> Option<Context> {
    use Context::{Assignment, Explicit, Implicit};
    use Type::*;
    if let (Some(from), Some(to)) = (number_rank(from), number_rank(to)) {
        return Some(if from <= to { Implicit } else { Assignment });
    }
    Some(match (from, to) {
        (Unknown, _) => Implicit,
        (Record(_), Record(to)) if to.is_empty() => Implicit,
        (Record(from), Record(to)) if from.len() == to.len() => {
            let mut fields = from.iter().zip(to.iter());
            fields.try_fold(Implicit, |most, ((_, from), (_, to))| Some(most.max(context(from, to)?)))?
        }
        (_, Array(to)) if let Some(from) = from.element() => context(from, to)?,
        _ if unmodified(from) == unmodified(to) => Implicit,
        _ if let Some(context) = geometry::context(from, to) => context,
        (Int2 | Int4 | Int8 | Oid, Oid | Reg(_)) | (Reg(_), Oid) => Implicit,
        (Reg(RegKind::Proc), Reg(RegKind::Procedure)) | (Reg(RegKind::Procedure), Reg(RegKind::Proc)) => {
            Implicit
        }
        (Text | Varchar(_), Reg(RegKind::Class)) | (Name | SingleChar, Text) => Implicit,
        (Text | Varchar(_) | Char(_), to) if is_string(to) => Implicit,
        (Date, Timestamp(_) | TimestampTz(_)) | (Timestamp(_), TimestampTz(_)) | (Time(_), Interval(_)) => {
            Implicit
        }
        (Timestamp(_) | TimestampTz(_), Date | Time(_) | Timestamp(_)) | (Interval(_), Time(_)) => Assignment,
        (Oid | Reg(_), Int4 | Int8) | (Json, Jsonb) | (Jsonb, Json) => Assignment,
        (Text | Varchar(_) | Char(_), SingleChar) => Assignment,
        (_, to) if is_string(to) => Assignment,
        (Int4, Bool | SingleChar) | (Bool | SingleChar, Int4) => Explicit,
        (Jsonb, to) if *to == Bool || number_rank(to).is_some() => Explicit,
        (from, _) if is_string(from) => Explicit,
        _ => return None,
    })
}

/// The casts: immutable and stable, and of each, one that refuses to cut text and one that cuts it.
pub(crate) static FUNCTIONS: LazyLock<Vec<FunctionHandle>> = LazyLock::new(|| {
    Handle::numbered([Volatility::Immutable, Volatility::Stable].into_iter().flat_map(|volatility| {
        [false, true].map(|explicit| {
            let cast = move |call: &Invocation<'_>| kernel::run(call, explicit);
            let body = Body::Scalar(interruptible(cast, LARGE_VALUE_BYTES));
            Function { volatility, ..Function::new("cast", "any -> any", body) }
        })
    }))
});

/// The function that computes a cast. Only an `explicit` one cuts text short.
pub fn function(from: &Type, to: &Type, explicit: bool) -> FunctionHandle {
    let cuts = explicit && seine_types::modifier(to) >= 0;
    FUNCTIONS[2 * usize::from(is_stable(from, to)) + usize::from(cuts)].clone()
}

/// Whether [`function`] gave this.
pub fn is_cast_function(function: &FunctionHandle) -> bool {
    FUNCTIONS.contains(function)
}

/// Whether every value of `from` is already the right value of `to`.
pub fn keeps_bits(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        _ if from == to => true,
        (Text | Varchar(_) | Name | SingleChar | Json | Unknown, Text | Varchar(None) | Char(None)) => true,
        (Char(_), Char(None)) => true,
        (Interval(_), Interval(None)) => true,
        (Varchar(Some(from)), Varchar(Some(to))) => from <= to,
        (Time(_), Time(None)) | (Timestamp(_), Timestamp(None)) | (TimestampTz(_), TimestampTz(None)) => true,
        (Geometry(_) | Geography(_), Geometry(None)) | (Geography(_), Geography(None)) => true,
        (Oid | Reg(_), Oid | Reg(_) | Int8) => true,
        (Numeric(_), Numeric(NumericForm::Free | NumericForm::Scaled(_))) => from.layout() == to.layout(),
        (Record(from), Record(to)) => {
            from.iter().zip(to.iter()).all(|((_, from), (_, to))| keeps_bits(from, to))
        }
        (_, Array(to) | ZeroBasedArray(to)) => from.element().is_some_and(|from| keeps_bits(from, to)),
        _ => false,
    }
}

/// Whether the result depends on the session's settings or the catalog.
fn is_stable(from: &Type, to: &Type) -> bool {
    use Type::*;
    let text_varies = |ty: &Type| {
        matches!(
            ty,
            Date | Time(_)
                | Timestamp(_)
                | TimestampTz(_)
                | Interval(_)
                | Reg(_)
                | Enum(_)
                | Array(_)
                | Record(_)
        )
    };
    match (from, to) {
        (Record(from), Record(to)) => {
            from.iter().zip(to.iter()).any(|((_, from), (_, to))| is_stable(from, to))
        }
        (_, Array(to)) if let Some(from) = from.element() => is_stable(from, to),
        (TimestampTz(_), TimestampTz(_)) => false,
        (TimestampTz(_), _) | (_, TimestampTz(_)) => true,
        _ => is_string(from) && text_varies(to) || is_string(to) && text_varies(from),
    }
}
