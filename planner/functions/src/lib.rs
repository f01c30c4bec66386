//! The built-in functions, operators, casts and aggregates, and the catalog that lists them.
//!
//! An operator is a function whose name is its symbol. Each family of functions has a file with a
//! `declare` function, which gives PostgreSQL's signatures and, for each, a kernel (see `kernel`) and
//! what the planner may assume of it (see `properties`).

#[macro_use]
mod kernel;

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
mod key;
mod maths;
mod patterns;
mod properties;
mod registry;
mod series;
mod signature;
mod strings;
mod template;
mod time;
mod type_shape;

pub use aggregates::{AggregateHandle, WindowOnlyHandle};
pub use arrays::field;
pub use catalog::FunctionCatalog;
pub use comparison::Comparison;
pub use function::{ArgumentInfo, Body, Function, FunctionHandle, Refine};
pub use handle::{CatalogId, Handle};
pub use kernel::{Invocation, Operand, SetBatch, SetRows, check_length};
pub use key::{has_keys, is_own_key, key_layout, keys};
pub use properties::{
    AngleUnit, Cost, Effect, Fallibility, FunctionTag, Monotonicity, RowEstimate, State, Volatility,
};
pub use registry::FunctionRegistry;
pub use signature::{Parameter, Signature, exact_type};
pub use type_shape::{fixed_shape, loosened};

/// Every family is listed here, once.
fn declare(registry: &mut FunctionRegistry) {
    arrays::declare(registry);
    registry.with_cost(Cost::High, json::declare);
    patterns::declare(registry);
    strings::declare(registry);
    maths::declare(registry);
    time::declare(registry);
    registry.with_cost(Cost::High, template::declare);
    series::declare(registry);
    generic::declare(registry);
    registry.with_cost(Cost::High, |registry| registry.in_postgis(geometry::declare));
}
