//! The built-in functions, operators, casts and aggregates, and the catalog that lists them.
//!
//! An operator is a function whose name is its symbol. Each family of functions has a file with a
//! `declare` function, which gives PostgreSQL's signatures and a kernel for each.

pub mod aggregates;
mod arrays;
pub mod cast;
mod catalog;

mod comparison;
mod function;
mod generic;
pub mod geometry;
mod handle;
pub mod json;
mod kernel;
mod key;
mod maths;
mod patterns;
mod registry;
mod series;
mod signature;
mod strings;
mod template;
mod time;
mod type_shape;

pub use arrays::field;
pub use catalog::FunctionCatalog;

pub use comparison::Comparison;
pub use function::{ArgumentInfo, Body, Effect, Function, Refine, State, Volatility};
pub use handle::{AggregateHandle, CatalogId, FunctionHandle, Handle, WindowOnlyHandle};
pub use kernel::{Invocation, Operand, SetRows, check_length};
pub use key::{has_keys, is_own_key, key_layout, keys};
pub use registry::FunctionRegistry;
pub use signature::{Parameter, Signature, exact_type};
pub use type_shape::{fixed_shape, loosened};

/// Every family is listed here, once.
fn declare(registry: &mut FunctionRegistry) {
    arrays::declare(registry);
    json::declare(registry);
    patterns::declare(registry);
    strings::declare(registry);
    maths::declare(registry);
    time::declare(registry);
    template::declare(registry);
    series::declare(registry);
    generic::declare(registry);
    geometry::declare(registry);
}
