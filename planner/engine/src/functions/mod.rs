//! The one table of functions, operators and casts. It drives binding and fills `pg_proc`.
//!
//! An operator is a function whose name is its symbol. Each family of functions has a file with a
//! `declare` function, which gives PostgreSQL's signatures and a kernel for each.

mod arrays;
pub(crate) mod cast;
mod cells;
mod column;
mod compare;
mod generic;
pub(crate) mod geometry;
pub(crate) mod json;
mod kernel;
mod key;
mod maths;
mod patterns;
mod series;
mod strings;
mod table;
mod template;
mod time;

pub(crate) use cells::check_length;
pub(crate) use compare::{
    common_type, common_type_of, comparable, comparable_array, comparable_list, loosened,
};
pub(crate) use kernel::{Invocation, Operand};
pub(crate) use key::{has_keys, is_own_key, key_layout, keys};
pub(crate) use maths::SeededRandom;
pub(crate) use table::{
    Body, Effect, Function, Parameter, Refine, SetRows, Signature, State, Table, Volatility, exact_type,
};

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
    table.on_server(crate::session::declare);
    table.on_server(crate::system::declare);
}
