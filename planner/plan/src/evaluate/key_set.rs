//! A hashed set of keys that answers `x IN (...)` in three-valued logic.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use foldhash::HashSet;
use seine_types::{Result, Value};

/// What a member of a [`KeySet`] takes beside its bytes, roughly.
pub(super) const MEMBER_OVERHEAD_BYTES: usize = 32;

pub(super) struct KeySet {
    members: Members,
    has_null: bool,
    is_empty: bool,
}

enum Members {
    Integers(HashSet<i64>),
    Texts(HashSet<Box<str>>),
    Others(HashSet<Value>),
}

impl KeySet {
    pub(super) fn new(keys: &ArrayRef) -> Result<Self> {
        let members = match keys.data_type() {
            DataType::Int16 | DataType::Int32 | DataType::Int64 => Members::Integers(
                cast(keys, &DataType::Int64)?.as_primitive::<Int64Type>().iter().flatten().collect(),
            ),
            DataType::Utf8View => {
                Members::Texts(keys.as_string_view().iter().flatten().map(Box::from).collect())
            }
            _ => Members::Others(Value::all(keys)?.into_iter().collect()),
        };
        Ok(Self { members, has_null: keys.null_count() > 0, is_empty: keys.is_empty() })
    }

    pub(super) fn contains(&self, keys: &ArrayRef) -> Result<BooleanArray> {
        let rows = keys.len();
        if self.is_empty {
            return Ok(BooleanArray::new(BooleanBuffer::new_unset(rows), None));
        }
        let found = match &self.members {
            Members::Integers(members) => {
                let keys = cast(keys, &DataType::Int64)?;
                let keys = keys.as_primitive::<Int64Type>().values();
                BooleanBuffer::collect_bool(rows, |row| members.contains(&keys[row]))
            }
            Members::Texts(members) => {
                let keys = keys.as_string_view();
                BooleanBuffer::collect_bool(rows, |row| members.contains(keys.value(row)))
            }
            Members::Others(members) => Value::all(keys)?.iter().map(|key| members.contains(key)).collect(),
        };
        // A key that is not found may still equal the NULL member.
        let known = self.has_null.then(|| NullBuffer::new(found.clone()));
        Ok(BooleanArray::new(found, NullBuffer::union(keys.nulls(), known.as_ref())))
    }
}
