//! Index leaves. An input is read as a leaf, and is also taken for runs of rows to make one from.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::buffer::Buffer;
use seine_tables::format::{Hits, encode_posting, put_varint};

use super::Target;

const BLOCKS: u32 = 3;
const BLOCK_ROWS: u32 = 1000;

pub struct Index;

fn address(row: u32) -> u32 {
    (row / BLOCK_ROWS % BLOCKS) << 16 | (row % BLOCK_ROWS)
}

/// A leaf of one key. Each address has its block in the high half, and they ascend.
fn leaf(key: &[u8], addresses: &[u32]) -> Vec<u8> {
    let mut leaf = Vec::new();
    let mut posting = Vec::new();
    encode_posting(addresses, &mut posting);
    [0, key.len()].into_iter().for_each(|size| put_varint(&mut leaf, size as u64));
    leaf.extend_from_slice(key);
    [addresses.len(), posting.len()].into_iter().for_each(|size| put_varint(&mut leaf, size as u64));
    [leaf, posting].concat()
}

/// The addresses that a leaf has in the first blocks of a segment; `None` if it is malformed.
fn addresses(leaf: &[u8]) -> Option<Vec<u32>> {
    let mut hits = Hits::default();
    hits.add_leaf(Arc::new(Buffer::from(leaf)), None)?;
    hits.sort();
    let mut addresses = Vec::new();
    for block in 0..BLOCKS {
        let rows = hits.select(block, BLOCK_ROWS as usize)?.into_list();
        let rows = rows.unwrap_or_else(|| (0..BLOCK_ROWS as u16).collect());
        addresses.extend(rows.into_iter().map(|row| block << 16 | u32::from(row)));
    }
    Some(addresses)
}

impl Target for Index {
    fn samples(&mut self) -> Vec<Vec<u8>> {
        // Rows far apart are kept as a list, neighbours as runs, and every third as a bitmap.
        let leaves =
            [400, 1, 3].map(|step| leaf(b"key", &(900..2200).step_by(step).map(address).collect::<Vec<_>>()));
        [leaves.to_vec(), vec![leaves.concat()]].concat()
    }

    fn check(&mut self, input: &[u8]) -> bool {
        let run = |&[high, low, length]: &[u8; 3]| {
            let first = u32::from(u16::from_be_bytes([high, low]));
            (first..=first + u32::from(length) / 16).map(address)
        };
        let rows = Vec::from_iter(input.as_chunks().0.iter().flat_map(run).collect::<BTreeSet<_>>());
        assert_eq!(addresses(&leaf(input, &rows)), Some(rows));

        let Some(found) = addresses(input) else { return false };
        assert!(found.iter().all(|address| address & 0xffff < BLOCK_ROWS), "a row lies past its block's end");
        true
    }
}
