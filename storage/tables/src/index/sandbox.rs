//! An index leaf without the checksum that guards it, for property tests and fuzz targets.

use std::sync::Arc;

use arrow::buffer::Buffer;

use super::{Hits, posting};
use crate::segment::codec::varint;

/// A leaf of one key. Each address has its block in the high half, and they ascend.
pub fn leaf(key: &[u8], addresses: &[u32]) -> Vec<u8> {
    let (mut leaf, mut rows) = (Vec::new(), Vec::new());
    posting::encode(addresses, &mut rows);
    [0, key.len()].into_iter().for_each(|size| varint::put(&mut leaf, size as u64));
    leaf.extend_from_slice(key);
    [addresses.len(), rows.len()].into_iter().for_each(|size| varint::put(&mut leaf, size as u64));
    [leaf, rows].concat()
}

/// The addresses that a leaf has in the first blocks of a segment; `None` if it is malformed.
pub fn addresses(leaf: &[u8], blocks: u32, block_rows: usize) -> Option<Vec<u32>> {
    let (mut hits, mut addresses) = (Hits::default(), Vec::new());
    hits.add_leaf(Arc::new(Buffer::from(leaf)), None)?;
    hits.sort();
    for block in 0..blocks {
        let rows = hits.select(block, block_rows)?.into_list();
        let rows = rows.unwrap_or_else(|| (0..block_rows).map(|row| row as u16).collect());
        addresses.extend(rows.into_iter().map(|row| block << 16 | u32::from(row)));
    }
    Some(addresses)
}
