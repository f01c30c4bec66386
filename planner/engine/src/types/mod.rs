//! PostgreSQL's types as clients see them: oids, names, modifiers, and text and binary forms.
//!
//! Values come in through a [`ColumnInput`] and go out through a [`ColumnOutput`], a column at a
//! time, so that the choice of type is made once and not for every value.

pub(crate) mod collation;
pub(crate) mod ctype;
pub(crate) mod float;
pub(crate) mod geometry;
mod input;
pub(crate) mod json;
mod names;
mod nested;
pub(crate) mod numeric;
mod output;
pub(crate) mod row_type;
pub(crate) mod scalar;
pub(crate) mod time;

pub use input::{ColumnInput, parse_binary, parse_text};
pub(crate) use names::{
    BUILTINS, Category, bare_name, builtin_name, category, enumeration, is_preferred, resolve, unmodified,
    with_modifier,
};
pub use names::{from_oid, length, modifier, name, oid};
pub(crate) use nested::delimiter;
pub(crate) use numeric::{Decimal, DecimalBuilder, DecimalColumn};
pub use output::{ColumnOutput, to_text};
pub use time::check_time_range;
pub(crate) use time::interval_modifier::IntervalModifier;
