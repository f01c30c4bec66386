//! Counting rows, values and distinct values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use foldhash::HashSet;
use seine_types::{Result, Value, bail};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Groups, byte_views, each_value};
use super::{AggregateRegistry, AggregateTag, Instance};

pub(super) fn declare(registry: &mut AggregateRegistry) {
    registry.add("count", "-> int8", CountRows).ignores_order().tag(AggregateTag::Count);
    registry.add("count", "any -> int8", CountRows).ignores_order().tag(AggregateTag::Count);
    registry.add("regr_count", "float8, float8 -> int8", CountRows);
}

/// Counts the rows in which no argument is NULL.
#[derive(Clone)]
struct CountRows;

impl Fold for CountRows {
    type State = i64;

    fn update(
        &self,
        call: &Instance,
        counts: &mut [i64],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let arguments = columns[..call.arguments.len()].iter();
        let nulls = arguments
            .fold(None, |nulls, column| arrow::buffer::NullBuffer::union(nulls.as_ref(), column.nulls()));
        match (groups, nulls) {
            (Groups::One { rows }, nulls) => {
                counts[0] += (rows - nulls.map_or(0, |nulls| nulls.null_count())) as i64
            }
            (Groups::Each(groups), None) => groups.iter().for_each(|&group| counts[group as usize] += 1),
            (Groups::Each(groups), Some(nulls)) => groups
                .iter()
                .zip(&nulls)
                .for_each(|(&group, is_valid)| counts[group as usize] += i64::from(is_valid)),
        }
        Ok(())
    }

    fn combine(&self, count: &mut i64, later: &i64) -> Result<()> {
        *count += later;
        Ok(())
    }

    fn finish(&self, _: &Instance, counts: Vec<i64>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(counts)))
    }
}

/// The longest string that an Arrow view holds in its own 16 bytes.
const INLINE_BYTES: usize = 12;
/// A guess, for memory accounting, at a longer key with its pointer.
const LONG_KEY_BYTES: usize = 64;

pub(super) struct CountDistinct;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Seen {
    short: HashSet<u128>,
    long: HashSet<Box<[u8]>>,
}

impl Fold for CountDistinct {
    type State = Seen;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Seen],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let keys = call.keys(columns, 0)?;
        if let Some(views) = byte_views(&keys) {
            for (row, group) in groups.valid(keys.nulls()) {
                let seen = &mut states[group];
                let key = views.value(row);
                if key.len() <= INLINE_BYTES {
                    seen.short.insert(views.views()[row]);
                } else if !seen.long.contains(key) {
                    seen.long.insert(key.into());
                }
            }
            return Ok(());
        }
        match keys.data_type() {
            DataType::Int32 => each_value::<Int32Type, _>(&keys, groups, states, |seen, key| {
                _ = seen.short.insert(key as u128)
            }),
            DataType::Int64 => each_value::<Int64Type, _>(&keys, groups, states, |seen, key| {
                _ = seen.short.insert(key as u128)
            }),
            _ => {
                for (row, group) in groups.valid(keys.nulls()) {
                    states[group].short.insert(match Value::at(&keys, row)? {
                        Value::Bool(key) => key.into(),
                        Value::Int(key) => key as u128,
                        Value::Float(key) => key.to_bits().into(),
                        Value::Decimal(key) => key as u128,
                        other => bail!(INTERNAL_ERROR, "{other:?} is not a key"),
                    });
                }
            }
        }
        Ok(())
    }

    fn combine(&self, seen: &mut Seen, later: &Seen) -> Result<()> {
        seen.short.extend(&later.short);
        seen.long.extend(later.long.iter().cloned());
        Ok(())
    }

    fn finish(&self, _: &Instance, states: Vec<Seen>) -> Result<ArrayRef> {
        let counts = states.iter().map(|seen| (seen.short.len() + seen.long.len()) as i64);
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }

    fn heap_bytes(seen: &Seen) -> usize {
        seen.short.capacity() * size_of::<u128>() + seen.long.len() * LONG_KEY_BYTES
    }
}
