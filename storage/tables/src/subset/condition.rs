//! A normalised predicate: nested ANDs and ORs are flattened, and all comparisons on one column become one
//! filter.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use seine_types::{Result, Value, err};

use super::Predicate;
use crate::filter::key_set::KeySet;
use crate::filter::scan::ColumnFilter;
use crate::segment::SegmentColumn;
use crate::segment::key::Key;
use crate::spatial::RegionFilter;

#[derive(Debug)]
pub(super) enum Condition {
    And(Vec<Condition>),
    Or(Vec<Condition>),
    Test(Arc<ColumnFilter>),
    Near(RegionFilter),
}

/// A condition that may yet merge with others on its column.
enum PartialCondition {
    Keys(usize, KeySet),
    Done(Condition),
}

impl Condition {
    pub(super) fn new(predicate: &Predicate, columns: &[SegmentColumn]) -> Result<Self> {
        Ok(draft(predicate, columns)?.done())
    }
}

impl PartialCondition {
    fn done(self) -> Condition {
        match self {
            Self::Keys(column, keys) => Condition::Test(Arc::new(ColumnFilter::new(column, keys))),
            Self::Done(condition) => condition,
        }
    }
}

fn draft(predicate: &Predicate, columns: &[SegmentColumn]) -> Result<PartialCondition> {
    let position = match predicate {
        Predicate::And(_) => return junction(predicate, true, columns),
        Predicate::Or(_) => return junction(predicate, false, columns),
        Predicate::Near(near) => return Ok(PartialCondition::Done(Condition::Near(near.clone()))),
        Predicate::In { column, .. }
        | Predicate::NotIn { column, .. }
        | Predicate::Range { column, .. }
        | Predicate::IsNull { column }
        | Predicate::IsNotNull { column } => *column,
    };
    let column = columns.get(position).ok_or_else(|| err!(INTERNAL_ERROR, "no column is at {position}"))?;
    let key = |value: &Value| Key::new(&column.ty, value);
    let all_keys =
        |values: &[Value]| values.iter().filter_map(|v| key(v).transpose()).collect::<Result<Vec<_>>>();
    // `None` if the bound is NULL.
    let bound = |bound: &Bound<Value>| match bound {
        Bound::Included(value) => key(value).map(|key| key.map(Bound::Included)),
        Bound::Excluded(value) => key(value).map(|key| key.map(Bound::Excluded)),
        Bound::Unbounded => Ok(Some(Bound::Unbounded)),
    };
    let keys = match predicate {
        Predicate::In { keys, .. } => KeySet::of(all_keys(keys)?),
        Predicate::NotIn { keys, .. } if keys.iter().any(Value::is_null) => KeySet::EMPTY,
        Predicate::NotIn { keys, .. } => KeySet::of(all_keys(keys)?).others(),
        Predicate::Range { low, high, .. } => {
            bound(low)?.zip(bound(high)?).map_or(KeySet::EMPTY, |(low, high)| KeySet::between(low, high))
        }
        Predicate::IsNull { .. } => KeySet::NULL,
        _ => KeySet::NULL.others(),
    };
    Ok(PartialCondition::Keys(position, keys))
}

fn junction(predicate: &Predicate, is_and: bool, columns: &[SegmentColumn]) -> Result<PartialCondition> {
    let mut by_column: BTreeMap<usize, Vec<KeySet>> = BTreeMap::new();
    let mut others = Vec::new();
    let mut waiting = vec![predicate];
    while let Some(part) = waiting.pop() {
        match (part, is_and) {
            (Predicate::And(parts), true) | (Predicate::Or(parts), false) => {
                waiting.extend(parts.iter().rev())
            }
            _ => match draft(part, columns)? {
                PartialCondition::Keys(column, keys) => by_column.entry(column).or_default().push(keys),
                done => others.push(done),
            },
        }
    }
    let join: fn(bool, bool) -> bool = if is_and { |a, b| a && b } else { |a, b| a || b };
    let merged =
        by_column.into_iter().map(|(column, sets)| PartialCondition::Keys(column, merge(sets, join)));
    Ok(match <[PartialCondition; 1]>::try_from(merged.chain(others).collect::<Vec<_>>()) {
        Ok([only]) => only,
        Err(parts) => {
            let parts = parts.into_iter().map(PartialCondition::done).collect();
            PartialCondition::Done(if is_and { Condition::And(parts) } else { Condition::Or(parts) })
        }
    })
}

/// Merges by divide and conquer, so that a long chain of ORs does not take quadratic time.
fn merge(mut sets: Vec<KeySet>, join: fn(bool, bool) -> bool) -> KeySet {
    if sets.len() <= 1 {
        return sets.pop().unwrap_or(KeySet::EMPTY);
    }
    let rest = sets.split_off(sets.len() / 2);
    merge(sets, join).combine(&merge(rest, join), join)
}
