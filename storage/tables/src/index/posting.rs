//! Posting lists: a key's rows, as one row set for each block that has any.

use crate::filter::selection::Mask;
use crate::segment::codec::varint::{self, ByteReader};

/// A row's block in the high half, and its number within the block in the low half.
pub(super) type RowAddress = u32;

const FORM_BITS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RowSetKind {
    /// Row numbers, two bytes each.
    List = 0,
    /// The first and last row of each run, two bytes each.
    Runs = 1,
    /// A bit for each row, in words of eight bytes.
    Bitmap = 2,
}

impl RowSetKind {
    fn item_bytes(self) -> usize {
        2 << self as usize
    }
}

/// Appends the posting for `addresses`, which are in order. Returns its number of row sets.
pub fn encode(addresses: &[RowAddress], out: &mut Vec<u8>) -> u32 {
    let mut next_block = 0;
    let mut row_sets = 0;
    for rows in addresses.chunk_by(|a, b| a >> 16 == b >> 16) {
        let block = rows[0] >> 16;
        varint::put(out, (block - next_block).into());
        encode_rows(rows, out);
        next_block = block + 1;
        row_sets += 1;
    }
    row_sets
}

fn encode_rows(rows: &[RowAddress], out: &mut Vec<u8>) {
    let runs = 1 + rows.windows(2).filter(|pair| pair[0] + 1 != pair[1]).count();
    let words = usize::from(rows[rows.len() - 1] as u16) / 64 + 1;
    let mut form = RowSetKind::List;
    let mut items = rows.len();
    for (other, other_items) in [(RowSetKind::Runs, runs), (RowSetKind::Bitmap, words)] {
        if other_items * other.item_bytes() < items * form.item_bytes() {
            form = other;
            items = other_items;
        }
    }
    varint::put(out, (items as u64) << FORM_BITS | form as u64);
    match form {
        RowSetKind::List => out.extend(rows.iter().flat_map(|&row| (row as u16).to_le_bytes())),
        RowSetKind::Runs => {
            for run in rows.chunk_by(|a, b| a + 1 == *b) {
                out.extend(
                    [run[0], run[run.len() - 1]].into_iter().flat_map(|row| (row as u16).to_le_bytes()),
                );
            }
        }
        RowSetKind::Bitmap => {
            let start = out.len();
            out.resize(start + words * form.item_bytes(), 0);
            for row in rows.iter().map(|&row| usize::from(row as u16)) {
                out[start + row / 8] |= 1 << (row % 8);
            }
        }
    }
}

/// Calls `visit` with each block of a posting and its rows there.
pub(super) fn decode<'a>(posting: &'a [u8], mut visit: impl FnMut(u32, RowSet<'a>)) -> Option<()> {
    let mut input = ByteReader(posting);
    let mut next_block = 0u32;
    while !input.0.is_empty() {
        let block = next_block.checked_add(u32::try_from(input.varint()?).ok()?)?;
        let header = input.size()?;
        let form =
            *[RowSetKind::List, RowSetKind::Runs, RowSetKind::Bitmap].get(header % (1 << FORM_BITS))?;
        visit(
            block,
            RowSet { form, bytes: input.take((header >> FORM_BITS).checked_mul(form.item_bytes())?)? },
        );
        next_block = block.checked_add(1)?;
    }
    Some(())
}

/// One key's rows in one block.
#[derive(Clone, Copy)]
pub(super) struct RowSet<'a> {
    pub form: RowSetKind,
    pub bytes: &'a [u8],
}

impl RowSet<'_> {
    fn numbers(&self) -> impl Iterator<Item = u16> {
        self.bytes.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes))
    }

    fn runs(&self) -> impl Iterator<Item = (u16, u16)> {
        let runs = self.bytes.as_chunks().0.iter();
        runs.map(|&[a, b, c, d]| (u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d])))
    }

    /// Whether the rows ascend and lie within their block, which the other methods rely on.
    pub(super) fn fits(&self, block_rows: usize) -> bool {
        let inside = |last: u16| usize::from(last) < block_rows;
        match self.form {
            RowSetKind::List => {
                let rows = self.bytes.as_chunks::<2>().0;
                let pairs = rows.iter().zip(&rows[rows.len().min(1)..]);
                // Without an early exit, the compiler vectorises the comparisons.
                pairs.fold(true, |ascend, (&a, &b)| ascend & (u16::from_le_bytes(a) < u16::from_le_bytes(b)))
                    && rows.last().is_none_or(|&last| inside(u16::from_le_bytes(last)))
            }
            RowSetKind::Runs => {
                let next = |start: usize, (first, last): (u16, u16)| {
                    (start <= first.into() && first <= last && inside(last)).then(|| usize::from(last) + 1)
                };
                self.runs().try_fold(0, next).is_some()
            }
            RowSetKind::Bitmap => self
                .bytes
                .iter()
                .rposition(|&byte| byte != 0)
                .is_none_or(|last| last * 8 + (self.bytes[last].ilog2() as usize) < block_rows),
        }
    }

    /// The rows, unless they are a bitmap, which is too dense to be worth counting or listing.
    pub(super) fn count(&self) -> Option<usize> {
        match self.form {
            RowSetKind::List => Some(self.bytes.len() / 2),
            RowSetKind::Runs => Some(self.runs().map(|(first, last)| usize::from(last - first) + 1).sum()),
            RowSetKind::Bitmap => None,
        }
    }

    /// Appends the rows of a set that has a [`RowSet::count`].
    pub(super) fn list(&self, out: &mut Vec<u16>) {
        match self.form {
            RowSetKind::Runs => self.runs().for_each(|(first, last)| out.extend(first..=last)),
            _ => out.extend(self.numbers()),
        }
    }

    pub(super) fn mark(&self, mask: &mut Mask) {
        match self.form {
            RowSetKind::List => self.numbers().for_each(|row| mask.set(row.into())),
            RowSetKind::Runs => self.runs().for_each(|(first, last)| mask.set_run(first.into(), last.into())),
            RowSetKind::Bitmap => {
                let words = mask.words.iter_mut().zip(self.bytes.as_chunks().0);
                words.for_each(|(word, &bytes)| *word |= u64::from_le_bytes(bytes));
            }
        }
    }
}
