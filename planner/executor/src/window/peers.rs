//! The peer groups of a chunk: runs of rows that the window's order does not tell apart.
//!
//! They are kept as a bitmap with a rank directory, so even a partition that has spilled needs only two bits a row.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;

const WORD_BITS: usize = u64::BITS as usize;

pub(super) struct Peers {
    /// A bit is set for the first row of each group.
    words: Vec<u64>,
    /// How many groups start before each word, and then how many there are.
    groups_before: Vec<usize>,
    rows: usize,
}

#[derive(Clone)]
pub(super) struct PeerGroup {
    pub(super) number: usize,
    pub(super) rows: Range<usize>,
}

impl Peers {
    pub(super) fn new(starts: &BooleanBuffer) -> Self {
        let words: Vec<u64> = starts.bit_chunks().iter_padded().collect();
        let mut groups_before = vec![0];
        let mut groups = 0;
        for word in &words {
            groups += word.count_ones() as usize;
            groups_before.push(groups);
        }
        Self { words, groups_before, rows: starts.len() }
    }

    pub(super) fn group_of(&self, row: usize) -> PeerGroup {
        let up_to_row = self.words[row / WORD_BITS] << (WORD_BITS - 1 - row % WORD_BITS);
        let number = self.groups_before[row / WORD_BITS] + up_to_row.count_ones() as usize - 1;
        PeerGroup { number, rows: self.start_of(number)..self.start_of(number + 1) }
    }

    /// There must be one.
    #[inline]
    pub(super) fn group_after(&self, group: &PeerGroup) -> PeerGroup {
        let start = group.rows.end;
        let later_starts = self.words[start / WORD_BITS] >> (start % WORD_BITS) >> 1;
        let end = match later_starts {
            0 => self.start_of(group.number + 2),
            _ => start + 1 + later_starts.trailing_zeros() as usize,
        };
        PeerGroup { number: group.number + 1, rows: start..end }
    }

    /// The first row of a group, or the end if there are not so many.
    pub(super) fn start_of(&self, number: usize) -> usize {
        let position = self.groups_before.partition_point(|&before| before <= number) - 1;
        let Some(&word) = self.words.get(position) else { return self.rows };
        let remaining = (self.groups_before[position]..number).fold(word, |word, _| word & (word - 1));
        position * WORD_BITS + remaining.trailing_zeros() as usize
    }
}
