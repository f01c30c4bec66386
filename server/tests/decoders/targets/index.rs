//! Index leaves. An input is read as a leaf, and is also taken for runs of rows to make one from.

use std::collections::BTreeSet;

use seine_tables::index_sandbox::{addresses, leaf};

use super::Target;

const BLOCKS: u32 = 3;
const BLOCK_ROWS: u32 = 1000;

pub struct Index;

fn address(row: u32) -> u32 {
    (row / BLOCK_ROWS % BLOCKS) << 16 | (row % BLOCK_ROWS)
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
        assert_eq!(addresses(&leaf(input, &rows), BLOCKS, BLOCK_ROWS as usize), Some(rows));

        let Some(found) = addresses(input, BLOCKS, BLOCK_ROWS as usize) else { return false };
        assert!(found.iter().all(|address| address & 0xffff < BLOCK_ROWS), "a row lies past its block's end");
        true
    }
}
