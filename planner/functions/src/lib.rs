//! The built-in functions, operators, casts and aggregates, and the catalog that lists them.
//!
//! An operator is a function whose name is its symbol. Each family of functions has a file with a
//! `declare` function, which gives PostgreSQL's signatures and a kernel for each.

pub mod aggregates;
mod arrays;
pub mod cast;
mod catalog;
mod cells;
mod column;
mod comparison;
mod generic;
pub mod geometry;
mod handle;
pub mod json;
mod kernel;
mod key;
mod maths;
mod patterns;
mod series;
mod strings;
mod table;
mod template;
mod time;
mod type_shape;

pub use arrays::field;
pub use catalog::FunctionCatalog;
pub use cells::check_length;
pub use comparison::Comparison;
pub use handle::{AggregateHandle, CatalogId, FunctionHandle, Handle, WindowOnlyHandle};
pub use kernel::{Invocation, Operand};
pub use key::{has_keys, is_own_key, key_layout, keys};
pub use table::{
    ArgumentInfo, Body, Effect, Function, Parameter, Refine, SetRows, Signature, State, Table, Volatility,
    exact_type,
};
pub use type_shape::{fixed_shape, loosened};

/// Every family is listed here, once.
fn declare(table: &mut Table) {
    arrays::declare(table);
    json::declare(table);
    patterns::declare(table);
    strings::declare(table);
    maths::declare(table);
    time::declare(table);
    template::declare(table);
    series::declare(table);
    generic::declare(table);
    geometry::declare(table);
}
