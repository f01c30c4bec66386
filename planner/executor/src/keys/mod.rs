//! Key columns: how they are hashed, compared and used to partition rows.
//!
//! A *key* is a value in a form whose plain order and equality are SQL's. A float's key has no negative zero, for
//! example, and an interval's is its length. Operators see keys only, so none of them knows a SQL type.

mod column;
mod partitions;
mod row_keys;

pub use column::hash_rows;
pub(crate) use column::{KeyColumn, KeyValues, hash_columns, mix, narrow_array, narrow_bits, ordered_64};
pub(crate) use partitions::{Division, MAX_PARTITION_DEPTH, Partition, Partitioner, merge_partitions};
pub(crate) use row_keys::RowKeys;
