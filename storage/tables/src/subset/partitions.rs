//! Partition pruning: which hash partitions can hold rows that pass a condition.

use super::condition::Condition;
use crate::filter::key_set::KeySet;
use crate::segment::arrangement::{MAX_PARTITIONS, key_hash};

const EVERY_HASH: u64 = u64::MAX;

/// More keys than this almost certainly cover every hash.
const MAX_HASHED_KEYS: usize = 512;

/// A bit for each hash that a passing row may have, given the positions of the `partition_by` columns.
pub(super) fn hashes(condition: &Condition, partition_by: &[usize]) -> u64 {
    let parts = match condition {
        Condition::Or(parts) => return parts.iter().fold(0, |any, part| any | hashes(part, partition_by)),
        Condition::And(parts) => &parts[..],
        Condition::Near(_) => &[],
        test @ Condition::Test(_) => std::slice::from_ref(test),
    };
    let of_column = |(place, &column): (usize, &usize)| {
        let keys = parts.iter().find_map(|part| match part {
            Condition::Test(test) if test.column == column => Some(&test.keys),
            _ => None,
        });
        keys.map_or(EVERY_HASH, |keys| of_keys(place, keys))
    };
    let tested = partition_by.iter().enumerate().map(of_column).fold(1, combined);
    let nested = parts.iter().filter(|part| !matches!(part, Condition::Test(_)));
    nested.fold(tested, |all, part| all & hashes(part, partition_by))
}

fn of_keys(place: usize, keys: &KeySet) -> u64 {
    let mut found = u64::from(keys.has_null()) << key_hash(place, None);
    let mut hashed = 0;
    for range in keys.ranges() {
        let (Some(first), Some(end)) = range else { return EVERY_HASH };
        let mut key = first.clone();
        while key < *end {
            hashed += 1;
            if hashed > MAX_HASHED_KEYS || found == EVERY_HASH {
                return EVERY_HASH;
            }
            found |= 1 << key_hash(place, Some(&key));
            key = key.next();
        }
    }
    found
}

/// The exclusive or of each hash of one set with each of the other.
fn combined(some: u64, others: u64) -> u64 {
    let members = |set: u64| (0..MAX_PARTITIONS).filter(move |hash| set >> hash & 1 == 1);
    members(some).flat_map(|a| members(others).map(move |b| a ^ b)).fold(0, |all, hash| all | 1 << hash)
}
