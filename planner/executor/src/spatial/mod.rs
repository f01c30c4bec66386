//! Spatial joins and subsets: nearest neighbours, pairs within a radius and shapes that meet, found without testing
//! every pair.
//!
//! | Module | Job |
//! |---|---|
//! | `search` | Finds each probe's near candidates among plain float8 points and boxes, by grid or by tree |
//! | `join` | The operator: feeds the search, and turns its pairs into rows |
//! | `region` | Tells a scan the region that its filter keeps to |
//!
//! A search among points never decides an answer. It proposes every pair that could win, and the query's own
//! expressions test and rank those few, so the result is the nested loop's in any numeric type. A search among
//! shapes may decide their one test, with the code that the query would run.

mod frame;
mod join;
mod region;
mod search;

pub(crate) use join::{JoinInputs, spatial_join};
pub(crate) use region::region_filter;
