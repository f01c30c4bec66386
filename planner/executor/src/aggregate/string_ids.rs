//! Numbers the distinct strings of one key column, so that a group's keys have a fixed width.

use std::hint::black_box;
use std::ops::Deref;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray, UInt32Array};
use arrow::buffer::{Buffer, ScalarBuffer};
use seine_types::vector::Vector;
use seine_types::{Result, bail};
use xxhash_rust::xxh3::xxh3_64;

use super::hash_index::{CHUNK_KEYS, HashIndex, tag_of};
use crate::keys::{KeyColumn, KeyValues, mix};

/// The id of NULL. Strings count from 1.
pub(super) const NULL_ID: i64 = 0;
/// Stands for a dictionary's entry that no row has used yet.
const UNSEEN: u32 = u32::MAX;
/// A dictionary is worth remembering if it has at most this many entries for each row of a batch.
const MAX_ENTRIES_PER_ROW: usize = 16;
const MAX_INLINE_BYTES: u32 = 12;
/// Long strings are kept in blocks that double in size, within these bounds.
const MIN_BLOCK_BYTES: usize = 256;
const MAX_BLOCK_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct StringIds {
    index: HashIndex,
    strings: Strings,
    /// The last dictionary's values, and the id of each.
    dictionary: Option<(ArrayRef, Vec<u32>)>,
}

/// The parts of an Arrow array of views, which can be read while they grow.
#[derive(Default)]
struct Strings {
    views: Vec<u128>,
    blocks: Vec<Vec<u8>>,
    block_bytes: usize,
}

#[inline(always)]
fn is_inline(view: u128) -> bool {
    view as u32 <= MAX_INLINE_BYTES
}

/// The bytes of a string that is not inline.
#[inline(always)]
fn long_bytes(view: u128, blocks: &[impl Deref<Target = [u8]>]) -> &[u8] {
    let length = view as u32;
    let block = (view >> 64) as u32;
    let offset = (view >> 96) as u32;
    &blocks[block as usize][offset as usize..][..length as usize]
}

/// Reads both ends of a string, to bring it into the cache.
#[inline(always)]
fn load(view: u128, blocks: &[impl Deref<Target = [u8]>]) -> u64 {
    if is_inline(view) {
        return view as u64;
    }
    let bytes = long_bytes(view, blocks);
    u64::from(bytes[0] ^ bytes[bytes.len() - 1])
}

impl Strings {
    #[inline(always)]
    fn is_at(&self, position: usize, view: u128, blocks: &[Buffer]) -> bool {
        let known = self.views[position];
        match is_inline(view) {
            true => known == view,
            false => {
                known as u64 == view as u64 && long_bytes(known, &self.blocks) == long_bytes(view, blocks)
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, view: u128, blocks: &[Buffer]) {
        if is_inline(view) {
            return self.views.push(view);
        }
        let bytes = long_bytes(view, blocks);
        if self.blocks.last().is_none_or(|block| block.capacity() - block.len() < bytes.len()) {
            let size = self.block_bytes.clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES).max(bytes.len());
            self.blocks.push(Vec::with_capacity(size));
            self.block_bytes += size;
        }
        let number = self.blocks.len() - 1;
        let block = &mut self.blocks[number];
        self.views.push(u128::from(view as u64) | (number as u128) << 64 | (block.len() as u128) << 96);
        block.extend_from_slice(bytes);
    }
}

impl StringIds {
    /// Each row's id.
    pub(super) fn number(&mut self, column: &Vector) -> Result<Vec<i64>> {
        let is_known =
            |values: &ArrayRef| self.dictionary.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, values));
        match column {
            Vector::Constant { value, rows } => Ok(vec![self.number_each(value)?[0]; *rows]),
            Vector::Dictionary(dictionary)
                if !dictionary.values.is_empty()
                    && (is_known(&dictionary.values)
                        || dictionary.values.len() <= MAX_ENTRIES_PER_ROW * column.rows()) =>
            {
                let known = is_known(&dictionary.values).then(|| self.dictionary.take()).flatten();
                let mut entry_ids =
                    known.map_or_else(|| vec![UNSEEN; dictionary.values.len()], |(_, ids)| ids);
                let ids = self.number_codes(&dictionary.values, &dictionary.codes, &mut entry_ids)?;
                self.dictionary = Some((dictionary.values.clone(), entry_ids));
                Ok(ids)
            }
            _ => self.number_each(&column.flat()?),
        }
    }

    /// Looks up each entry of a dictionary once, and only if a row uses it.
    fn number_codes(&mut self, entries: &ArrayRef, codes: &UInt32Array, ids: &mut [u32]) -> Result<Vec<i64>> {
        let translate = |ids: &[u32]| -> Vec<i64> {
            let id_of = |code: u32| i64::from(ids[code as usize]);
            match codes.null_count() {
                0 => codes.values().iter().map(|&code| id_of(code)).collect(),
                _ => codes.iter().map(|code| code.map_or(NULL_ID, id_of)).collect(),
            }
        };
        let row_ids = translate(ids);
        if row_ids.iter().fold(0, |all, id| all | (id + 1)) <= UNSEEN.into() {
            return Ok(row_ids);
        }
        let mut new_entries = Vec::new();
        for code in codes.iter().flatten() {
            if ids[code as usize] == UNSEEN {
                ids[code as usize] = NULL_ID as u32;
                new_entries.push(code);
            }
        }
        let new_entries = UInt32Array::from(new_entries);
        let new_ids = self.number_each(&arrow::compute::take(entries, &new_entries, None)?)?;
        new_entries.values().iter().zip(new_ids).for_each(|(&code, id)| ids[code as usize] = id as u32);
        Ok(translate(ids))
    }

    fn number_each(&mut self, array: &ArrayRef) -> Result<Vec<i64>> {
        let KeyColumn { values: KeyValues::Bytes(strings), nulls } = KeyColumn::new(array)? else {
            bail!(INTERNAL_ERROR, "a key of strings has the layout {}", array.data_type());
        };
        let blocks = strings.data_buffers();
        let mut ids = vec![NULL_ID; strings.len()];
        let mut tags = [0; CHUNK_KEYS];
        // The view under a NULL is arbitrary.
        let views: ScalarBuffer<u128> = match &nulls {
            Some(nulls) => strings
                .views()
                .iter()
                .zip(nulls)
                .map(|(&view, is_valid)| view * u128::from(is_valid))
                .collect(),
            None => strings.views().clone(),
        };
        for (chunk, views) in views.chunks(CHUNK_KEYS).enumerate() {
            // The strings of a partition's rows lie far apart.
            for &view in views.iter().filter(|_| !blocks.is_empty()) {
                black_box(load(view, blocks));
            }
            for (tag, &view) in tags.iter_mut().zip(views) {
                *tag = tag_of(match is_inline(view) {
                    true => mix(view as u64 ^ mix((view >> 64) as u64)),
                    false => xxh3_64(long_bytes(view, blocks)),
                });
            }
            let known = &mut self.strings;
            self.index.prepare(&tags[..views.len()], |position| load(known.views[position], &known.blocks));
            for (row, (&view, &tag)) in (chunk * CHUNK_KEYS..).zip(views.iter().zip(&tags)) {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    continue;
                }
                let found = self.index.find_or_insert(tag, |position| known.is_at(position, view, blocks));
                if found.is_err() {
                    known.push(view, blocks);
                }
                ids[row] = i64::from(found.unwrap_or_else(|new| new)) + 1;
            }
        }
        Ok(ids)
    }

    pub(super) fn bytes(&self) -> usize {
        let remembered = self.dictionary.as_ref().map_or(0, |(_, ids)| size_of_val(&ids[..]));
        self.index.bytes() + size_of_val(&self.strings.views[..]) + self.strings.block_bytes + remembered
    }

    /// The string whose id is `n` is at position `n - 1`.
    pub(super) fn into_strings(self) -> Result<BinaryViewArray> {
        let blocks = Vec::from_iter(self.strings.blocks.into_iter().map(Buffer::from_vec));
        Ok(BinaryViewArray::try_new(self.strings.views.into(), blocks, None)?)
    }
}
