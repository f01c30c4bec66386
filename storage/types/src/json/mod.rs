//! The two JSON types. json is text, kept as it was written. jsonb has a binary form with sorted keys.
//!
//! No tree is ever built. A [`Json`] is a slice of a stored value, and its elements and members are smaller
//! slices. The first byte tells the forms apart, so one piece of code reads both types, and also the jsonb
//! of data format 1, which is its output text.

mod binary;
mod encode;
mod key;
mod text;
mod value;

pub use encode::{JsonbEncoder, to_jsonb};
pub use key::sort_key;
pub use text::{validate, write_string};
pub use value::{Json, Kind, Member, scalar_text};

pub use crate::to_json::{write_separated, write_value};
