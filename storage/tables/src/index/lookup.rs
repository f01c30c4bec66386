//! Index lookups. The directory alone gives a lookup's cost, and the leaves then give its rows.

use std::sync::Arc;

use arrow::buffer::Buffer;
use seine_types::Result;

use super::posting::{self, RowSet, RowSetKind};
use super::{IndexDirectory, LeafEntry};
use crate::filter::key_set::KeySet;
use crate::filter::selection::{Mask, Selection};
use crate::segment::blob::Blob;
use crate::segment::codec::varint::ByteReader;
use crate::segment::{IndexLocation, Segment, Segments};

/// What it costs to find and sort one row set, in the time it takes to handle a byte of a leaf.
const ROW_SET_COST: u64 = 24;

/// Up to this many rows of several keys in one block are merged by sorting. More are merged in a bitmap.
const MAX_SORTED_ROWS: usize = 256;

/// A lookup that has found its leaves and not yet read them.
pub(crate) struct Lookup<'a> {
    blob: &'a Blob,
    blocks: u32,
    keys: &'a KeySet,
    directory: Arc<IndexDirectory>,
    leaves: Vec<usize>,
}

impl<'a> Lookup<'a> {
    pub(crate) fn new(
        segments: &Segments,
        segment: &'a Segment,
        index: &IndexLocation,
        keys: &'a KeySet,
    ) -> Result<Self> {
        let blob = segment.index_blob(index)?;
        let directory: Arc<IndexDirectory> = segments.record(blob, index.directory)?;
        let all = &directory.leaves;
        let mut leaves = Vec::new();
        let mut unseen = 0;
        for (start, end) in keys.ranges() {
            // A range that ends within the leaves chosen so far needs no search.
            let Some(next) = all.get(unseen) else { break };
            if end.is_some_and(|end| end.cmp_stored(&next.separator).is_le()) {
                continue;
            }
            let from = start
                .map_or(0, |start| all.partition_point(|leaf| start.cmp_stored(&leaf.separator).is_ge()));
            let to = end
                .map_or(all.len(), |end| all.partition_point(|leaf| end.cmp_stored(&leaf.separator).is_gt()));
            leaves.extend(from.saturating_sub(1).max(unseen)..to);
            unseen = to;
        }
        Ok(Self { blob, blocks: segment.blocks, keys, directory, leaves })
    }

    fn null_leaf(&self) -> Option<&LeafEntry> {
        self.directory.nulls.as_ref().filter(|_| self.keys.has_null())
    }

    fn key_leaves(&self) -> impl Iterator<Item = &LeafEntry> {
        self.leaves.iter().map(|&leaf| &self.directory.leaves[leaf])
    }

    /// About the nanoseconds that [`Lookup::run`] and the use of its hits take, at most.
    pub(crate) fn cost(&self) -> u64 {
        let leaves = self.key_leaves().chain(self.null_leaf());
        leaves.map(|leaf| u64::from(leaf.span.size) + ROW_SET_COST * u64::from(leaf.row_sets)).sum()
    }

    /// The bytes of its leaves that are not in the block cache.
    pub(crate) fn unread_bytes(&self, segments: &Segments) -> u64 {
        let leaves = self.key_leaves().chain(self.null_leaf());
        leaves
            .filter(|leaf| !segments.has_span(self.blob, leaf.span))
            .map(|leaf| u64::from(leaf.span.size))
            .sum()
    }

    pub(crate) fn run(&self, segments: &Segments) -> Result<Hits> {
        let mut hits = Hits::default();
        let mut add = |leaf: &LeafEntry, keys: Option<&KeySet>| {
            let bytes = segments.bytes(self.blob, leaf.span)?;
            hits.add_leaf(bytes, keys).ok_or_else(|| self.blob.malformed(leaf.span.offset))
        };
        self.key_leaves().try_for_each(|leaf| add(leaf, Some(self.keys)))?;
        self.null_leaf().into_iter().try_for_each(|leaf| add(leaf, None))?;
        hits.sort();
        if hits.row_sets.last().is_some_and(|last| last.block >= self.blocks) {
            return Err(self.blob.damaged("An index names a block that its segment lacks."));
        }
        Ok(hits)
    }
}

/// The rows that a lookup found, still encoded: only the blocks that are asked for get decoded.
#[derive(Debug, Default)]
pub struct Hits {
    pub rows: u64,
    leaves: Vec<Arc<Buffer>>,
    /// In order of block.
    row_sets: Vec<Hit>,
}

#[derive(Debug)]
struct Hit {
    block: u32,
    leaf: u32,
    offset: u32,
    size: u16,
    form: RowSetKind,
}

impl Hits {
    /// Adds the posting lists of a leaf's keys that are in `keys`, or of all its keys. `None` if the leaf
    /// is malformed.
    pub fn add_leaf(&mut self, bytes: Arc<Buffer>, keys: Option<&KeySet>) -> Option<()> {
        let mut input = ByteReader(&bytes);
        let mut walk = keys.map(KeySet::walk);
        let mut key = Vec::new();
        while !input.0.is_empty() {
            key.truncate(input.size()?);
            let suffix = input.size()?;
            key.extend_from_slice(input.take(suffix)?);
            let rows = input.varint()?;
            let size = input.size()?;
            let posting = input.take(size)?;
            match walk.as_mut().map_or(Some(true), |walk| walk.contains(&key)) {
                Some(true) => self.rows = self.rows.checked_add(rows)?,
                Some(false) => continue,
                None => break,
            }
            let leaf = self.leaves.len() as u32;
            posting::decode(posting, |block, RowSet { form, bytes: set }| {
                let offset = (set.as_ptr().addr() - bytes.as_ptr().addr()) as u32;
                self.row_sets.push(Hit { block, leaf, offset, size: set.len() as u16, form });
            })?;
        }
        self.leaves.push(bytes);
        Some(())
    }

    pub fn sort(&mut self) {
        self.row_sets.sort_unstable_by_key(|row_set| row_set.block);
    }

    fn in_block(&self, block: u32) -> impl Iterator<Item = RowSet<'_>> + Clone {
        let hits = &self.row_sets[self.row_sets.partition_point(|hit| hit.block < block)..];
        hits.iter().take_while(move |hit| hit.block == block).map(|hit| {
            let bytes = &self.leaves[hit.leaf as usize][hit.offset as usize..][..hit.size.into()];
            RowSet { form: hit.form, bytes }
        })
    }

    pub(crate) fn has_block(&self, block: u32) -> bool {
        self.row_sets.binary_search_by_key(&block, |hit| hit.block).is_ok()
    }

    /// The hits in a block of `block_rows` rows; `None` if they cannot be that block's.
    pub fn select(&self, block: u32, block_rows: usize) -> Option<Selection> {
        let sets = self.in_block(block);
        if !sets.clone().all(|set| set.fits(block_rows)) {
            return None;
        }
        let is_one_set = sets.clone().nth(1).is_none();
        let most = if is_one_set { Selection::most_listed(block_rows) } else { MAX_SORTED_ROWS };
        let count: Option<usize> = sets.clone().map(|set| set.count()).sum();
        if let Some(count) = count.filter(|&count| count <= most) {
            let mut rows = Vec::with_capacity(count);
            sets.for_each(|set| set.list(&mut rows));
            if !is_one_set {
                rows.sort_unstable();
            }
            return Some(Selection::List(rows));
        }
        let mut mask = Mask::none(block_rows);
        sets.for_each(|set| set.mark(&mut mask));
        Some(Selection::Mask(mask))
    }
}
