//! What every other crate of Seine shares: errors, cancellation, memory accounts, settings, and PostgreSQL's
//! types with their values and their text and binary forms.
//!
//! Values come in through a [`ColumnInput`] and go out through a [`ColumnOutput`], a column at a
//! time, so that the choice of type is made once and not for every value.

pub mod bits;
mod cancel;
pub mod collation;
mod context;
pub mod ctype;
mod data_type;
mod encoding;
mod error;
mod escape;
pub mod float;
pub mod geometry;
mod input;
mod interval;
pub mod json;
mod key;
pub mod keywords;
pub mod memory;
pub mod meter;
mod names;
mod nested;
pub mod numeric;
mod output;
mod random;
mod record;
pub mod repeats;
pub mod row_type;
pub mod scalar;
pub mod settings;
pub mod time;
mod to_json;
mod uuid;
mod value;
pub mod vector;

pub use cancel::Cancel;
pub use context::{EvalContext, EvalHost};
pub use data_type::{BUILTINS, Builtin, Category, DECIMAL_DIGITS, Label, NumericForm, Oid, RegKind, Type};
pub use encoding::Encoding;
pub use error::{Error, ErrorFields, Result, SqlState, contain_panic, is_out_of_descriptors};
pub use escape::escaped_byte;
pub use input::{ColumnInput, parse_binary, parse_text};
pub use interval::Interval;
pub use keywords::quote_identifier;
pub use names::{
    bare_name, builtin_name, category, enum_labels, from_oid, is_preferred, length, modifier, name, oid,
    unmodified, with_modifier, with_modifiers,
};
pub use nested::delimiter;
pub use numeric::{Decimal, DecimalBuilder, DecimalColumn};
pub use output::{ColumnOutput, to_text};
pub use random::SeededRandom;
pub use record::RecordFields;
pub use time::check_time_range;
pub use time::interval_modifier::{IntervalField, IntervalModifier};
pub use value::Value;

/// Deep expressions recurse on every thread that evaluates them. Untouched stack costs no memory.
pub const STACK_BYTES: usize = 64 << 20;
