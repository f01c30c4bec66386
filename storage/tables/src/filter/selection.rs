//! The selected rows of one block: all of them, a selection vector if they are few, or a bitmap if they are
//! many.

use arrow::buffer::NullBuffer;
use seine_types::bits::pack_words;

/// A bit for each of `rows` rows. The bits past them are clear.
#[derive(Clone, Debug)]
pub struct Mask {
    pub words: Vec<u64>,
    rows: usize,
}

impl Mask {
    pub(crate) fn none(rows: usize) -> Self {
        Self { words: vec![0; rows.div_ceil(64)], rows }
    }

    pub(crate) fn filled(rows: usize, bit: bool) -> Self {
        if bit { Self::none(rows).inverted() } else { Self::none(rows) }
    }

    /// Tests every value.
    #[inline]
    pub(crate) fn of<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> Self {
        Self { words: pack_words(values, test), rows: values.len() }
    }

    /// For each value, the bit at its offset. Those past the end are clear.
    #[inline]
    pub(crate) fn look_up<T: Copy>(&self, values: &[T], offset: impl Fn(T) -> u64) -> Self {
        let words = &self.words[..];
        let Some(last) = words.len().checked_sub(1) else { return Self::none(values.len()) };
        Self::of(values, |value| {
            let offset = offset(value);
            let word = (offset / 64) as usize;
            (word <= last) & (words[word.min(last)] >> (offset % 64) & 1 == 1)
        })
    }

    /// Gives the rows that are NULL this bit.
    pub(crate) fn with_nulls_as(mut self, nulls: Option<&NullBuffer>, bit: bool) -> Self {
        let Some(nulls) = nulls else { return self };
        let present = nulls.inner().bit_chunks();
        let if_null = Self::filled(self.rows, bit);
        for ((word, present), if_null) in self.words.iter_mut().zip(present.iter_padded()).zip(if_null.words)
        {
            *word = *word & present | if_null & !present;
        }
        self
    }

    pub(crate) fn inverted(mut self) -> Self {
        self.words.iter_mut().for_each(|word| *word = !*word);
        if let Some(last) = self.words.last_mut() {
            *last &= u64::MAX >> (self.rows.next_multiple_of(64) - self.rows);
        }
        self
    }

    #[inline]
    pub(crate) fn get(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    #[inline]
    pub(crate) fn set(&mut self, row: usize) {
        self.words[row / 64] |= 1 << (row % 64);
    }

    pub(crate) fn clear(&mut self, row: usize) {
        self.words[row / 64] &= !(1 << (row % 64));
    }

    pub(crate) fn set_run(&mut self, first: usize, last: usize) {
        let from_first = u64::MAX << (first % 64);
        let to_last = u64::MAX >> (63 - last % 64);
        match &mut self.words[first / 64..=last / 64] {
            [] => {}
            [only] => *only |= from_first & to_last,
            [head, middle @ .., tail] => {
                *head |= from_first;
                middle.fill(u64::MAX);
                *tail |= to_last;
            }
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The first and last row that are set.
    pub(crate) fn extent(&self) -> Option<(usize, usize)> {
        let first = self.words.iter().position(|&word| word != 0)?;
        let last = self.words.iter().rposition(|&word| word != 0)?;
        Some((
            64 * first + self.words[first].trailing_zeros() as usize,
            64 * last + self.words[last].ilog2() as usize,
        ))
    }

    /// The rows that are set. Works a byte at a time, with no branch that depends on the bits.
    fn list(&self, count: usize) -> Vec<u16> {
        let mut rows = vec![0; count + 8];
        let mut listed = 0;
        for (number, &word) in self.words.iter().enumerate().filter(|(_, word)| **word != 0) {
            for (place, byte) in word.to_le_bytes().into_iter().enumerate() {
                let base = (64 * number + 8 * place) as u16;
                let (bits, set) = &SET_BITS[usize::from(byte)];
                rows[listed..listed + 8].copy_from_slice(&bits.map(|bit| base + bit));
                listed += usize::from(*set);
            }
        }
        rows.truncate(count);
        rows
    }
}

/// For each byte, the positions of its set bits, and their number.
static SET_BITS: [([u16; 8], u8); 256] = {
    let mut table = [([0; 8], 0); 256];
    let mut next = 0;
    while next < 256 * 8 {
        let byte = next / 8;
        let bit = next % 8;
        if byte >> bit & 1 == 1 {
            table[byte].0[table[byte].1 as usize] = bit as u16;
            table[byte].1 += 1;
        }
        next += 1;
    }
    table
};

#[derive(Clone, Debug)]
pub enum Selection {
    All,
    /// In order.
    List(Vec<u16>),
    Mask(Mask),
}

impl Selection {
    pub(crate) const NONE: Self = Self::List(Vec::new());

    /// Up to this many rows, visiting each is quicker than going through the whole block.
    pub(crate) fn most_listed(block_rows: usize) -> usize {
        block_rows / 16
    }

    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::All => false,
            Self::List(rows) => rows.is_empty(),
            Self::Mask(mask) => mask.words.iter().all(|&word| word == 0),
        }
    }

    pub(crate) fn count(&self, block_rows: usize) -> usize {
        match self {
            Self::All => block_rows,
            Self::List(rows) => rows.len(),
            Self::Mask(mask) => mask.count(),
        }
    }

    /// The same rows, as a list if they are no more than this many.
    pub(crate) fn listed_if_at_most(self, rows: usize) -> Self {
        match &self {
            Self::Mask(mask) => match mask.count() {
                count if count <= rows => Self::List(mask.list(count)),
                _ => self,
            },
            _ => self,
        }
    }

    /// The rows as a list; `None` if they are the whole block.
    pub fn into_list(self) -> Option<Vec<u16>> {
        match self {
            Self::All => None,
            Self::List(rows) => Some(rows),
            Self::Mask(mask) => {
                Some(mask.count()).filter(|&count| count < mask.rows).map(|count| mask.list(count))
            }
        }
    }

    pub(crate) fn into_mask(self, block_rows: usize) -> Mask {
        match self {
            Self::All => Mask::filled(block_rows, true),
            Self::List(rows) => {
                let mut mask = Mask::none(block_rows);
                rows.into_iter().for_each(|row| mask.set(row.into()));
                mask
            }
            Self::Mask(mask) => mask,
        }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::All, only) | (only, Self::All) => only,
            (Self::List(a), Self::List(b)) => {
                let (mut few, many) = if a.len() < b.len() { (a, b) } else { (b, a) };
                few.retain(|row| many.binary_search(row).is_ok());
                Self::List(few)
            }
            (Self::List(mut rows), Self::Mask(mask)) | (Self::Mask(mask), Self::List(mut rows)) => {
                rows.retain(|&row| mask.get(row.into()));
                Self::List(rows)
            }
            (Self::Mask(mut a), Self::Mask(b)) => {
                a.words.iter_mut().zip(b.words).for_each(|(a, b)| *a &= b);
                Self::Mask(a)
            }
        }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::All, _) | (_, Self::All) => Self::All,
            (Self::List(mut a), Self::List(b)) => {
                a.extend(b);
                // The stable sort sees two sorted runs, and merges them.
                a.sort();
                a.dedup();
                Self::List(a)
            }
            (Self::List(rows), Self::Mask(mut mask)) | (Self::Mask(mut mask), Self::List(rows)) => {
                rows.into_iter().for_each(|row| mask.set(row.into()));
                Self::Mask(mask)
            }
            (Self::Mask(mut a), Self::Mask(b)) => {
                a.words.iter_mut().zip(b.words).for_each(|(a, b)| *a |= b);
                Self::Mask(a)
            }
        }
    }
}
