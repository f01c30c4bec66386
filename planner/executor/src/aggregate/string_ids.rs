//! Numbers the distinct strings of one key column, so that a group's keys have a fixed width.

use std::sync::Arc;

use arrow::array::{Array, ArrayBuilder, ArrayRef, BinaryViewArray, BinaryViewBuilder};
use hashbrown::HashTable;
use seine_types::vector::Vector;
use seine_types::{Result, bail};

use crate::keys::{KeyColumn, KeyValues, hash_bytes_view, mix};

/// The id of NULL. Strings count from 1.
pub(super) const NULL_ID: u32 = 0;
/// Stands for a dictionary's entry that no row has used yet.
const UNSEEN: u32 = u32::MAX;
/// A dictionary is worth remembering if it has at most this many entries for each row of a batch.
const MAX_ENTRIES_PER_ROW: usize = 16;
const MAX_INLINE_BYTES: u32 = 12;

#[derive(Default)]
pub(super) struct StringIds {
    table: HashTable<Entry>,
    strings: BinaryViewBuilder,
    /// The last dictionary's values, and the id of each.
    dictionary: Option<(ArrayRef, Vec<u32>)>,
}

struct Entry {
    /// A short string's whole view. A long string's length and first bytes, and then its hash.
    signature: [u64; 2],
    id: u32,
}

impl StringIds {
    /// Passes each row's id to `found`. Each entry of a dictionary is looked up only once.
    pub(super) fn number(&mut self, column: &Vector, mut found: impl FnMut(usize, u32)) -> Result<()> {
        let is_known =
            |values: &ArrayRef| self.dictionary.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, values));
        match column {
            Vector::Constant { value, rows } => {
                let id = self.id_at(&strings_of(value)?, 0);
                (0..*rows).for_each(|row| found(row, id));
            }
            Vector::Dictionary(dictionary)
                if is_known(&dictionary.values)
                    || dictionary.values.len() <= MAX_ENTRIES_PER_ROW * column.rows() =>
            {
                let strings = strings_of(&dictionary.values)?;
                let known = is_known(&dictionary.values).then(|| self.dictionary.take()).flatten();
                let mut ids = known.map_or_else(|| vec![UNSEEN; strings.len()], |(_, ids)| ids);
                let nulls = dictionary.codes.nulls();
                for (row, &code) in dictionary.codes.values().iter().enumerate() {
                    if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                        found(row, NULL_ID);
                        continue;
                    }
                    let id = &mut ids[code as usize];
                    if *id == UNSEEN {
                        *id = self.id_at(&strings, code as usize);
                    }
                    found(row, *id);
                }
                self.dictionary = Some((dictionary.values.clone(), ids));
            }
            _ => {
                let strings = strings_of(&column.flat()?)?;
                (0..strings.len()).for_each(|row| found(row, self.id_at(&strings, row)));
            }
        }
        Ok(())
    }

    #[inline]
    fn id_at(&mut self, strings: &BinaryViewArray, row: usize) -> u32 {
        if strings.is_null(row) {
            return NULL_ID;
        }
        let view = strings.views()[row];
        let is_inline = view as u32 <= MAX_INLINE_BYTES;
        let signature =
            [view as u64, if is_inline { (view >> 64) as u64 } else { hash_bytes_view(strings, row) }];
        let is_same = |entry: &Entry| {
            entry.signature == signature
                && (is_inline || self.strings.get_value(entry.id as usize - 1) == strings.value(row))
        };
        if let Some(entry) = self.table.find(hash(signature), is_same) {
            return entry.id;
        }
        self.strings.append_value(strings.value(row));
        let id = self.strings.len() as u32;
        self.table.insert_unique(hash(signature), Entry { signature, id }, |entry| hash(entry.signature));
        id
    }

    pub(super) fn bytes(&self) -> usize {
        let remembered = self.dictionary.as_ref().map_or(0, |(_, ids)| size_of_val(&ids[..]));
        self.table.allocation_size() + self.strings.allocated_size() + remembered
    }

    /// The string whose id is `n` is at position `n - 1`.
    pub(super) fn into_strings(mut self) -> BinaryViewArray {
        self.strings.finish()
    }
}

#[inline]
fn hash([low, high]: [u64; 2]) -> u64 {
    mix(low ^ high.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32))
}

fn strings_of(array: &ArrayRef) -> Result<BinaryViewArray> {
    match KeyColumn::new(array)?.values {
        KeyValues::Bytes(strings) => Ok(strings),
        _ => bail!(INTERNAL_ERROR, "a key of strings has the layout {}", array.data_type()),
    }
}
