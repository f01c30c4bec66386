//! Packs a row's keys into as few 64-bit words as the values so far allow (frame of reference).
//!
//! Each key is one or two *lanes* of integers. A lane keeps its distance from a base, in just enough bits, and
//! gets a bit for NULL once it has had one. A value that does not fit makes the packing wider.

use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

pub(super) struct Lane {
    pub(super) values: ScalarBuffer<i64>,
    /// `None` if no value is NULL.
    pub(super) nulls: Option<NullBuffer>,
}

pub(super) struct Packing {
    lanes: Vec<LanePacking>,
    /// How many bits of each word are taken.
    used_bits: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct LanePacking {
    /// `None` until the lane has had a value.
    frame: Option<Frame>,
    /// All zeros for a NULL.
    value: BitField,
    null: Option<BitField>,
}

/// The `2^bits` values from `base` on, none of which is past `i64::MAX`.
#[derive(Clone, Copy, Default)]
struct Frame {
    base: i64,
    bits: u32,
}

#[derive(Clone, Copy, Default)]
struct BitField {
    word: usize,
    shift: u32,
    mask: u64,
}

impl Frame {
    fn last(self) -> i64 {
        self.base.wrapping_add_unsigned(low_bits(self.bits))
    }

    /// A frame that holds `old` and these values. Its room to spare lies on the side to which the values have moved.
    fn holding(old: Option<Self>, least: i64, greatest: i64, spare_bits: u32) -> Self {
        let (first, last, spare_bits) = match old {
            Some(old) if old.base <= least && greatest <= old.last() => return old,
            Some(old) => (least.min(old.base), greatest.max(old.last()), spare_bits),
            None => (least, greatest, 0),
        };
        let span = last.abs_diff(first);
        let bits = (u64::BITS - span.leading_zeros() + spare_bits).min(u64::BITS);
        let has_only_risen = old.is_some_and(|old| old.base == first);
        let room_below = if has_only_risen { 0 } else { (low_bits(bits) - span) / 2 };
        let highest_base = i64::MAX.wrapping_sub_unsigned(low_bits(bits));
        Self { base: first.saturating_sub_unsigned(room_below).min(highest_base), bits }
    }
}

fn low_bits(bits: u32) -> u64 {
    u64::MAX.checked_shr(u64::BITS - bits).unwrap_or(0)
}

impl Lane {
    /// The least and greatest value that is not NULL.
    fn bounds(&self) -> Option<(i64, i64)> {
        let widen = |(least, greatest): (i64, i64), value: i64| (least.min(value), greatest.max(value));
        let none = (i64::MAX, i64::MIN);
        let (least, greatest) = match &self.nulls {
            Some(nulls) => nulls.valid_indices().map(|row| self.values[row]).fold(none, widen),
            None => self.values.iter().copied().fold(none, widen),
        };
        (least <= greatest).then_some((least, greatest))
    }
}

impl Packing {
    /// It holds no value yet.
    pub(super) fn new(lanes: usize) -> Self {
        Self { lanes: vec![LanePacking::default(); lanes], used_bits: vec![0] }
    }

    /// How many words a row takes.
    pub(super) fn width(&self) -> usize {
        self.used_bits.len()
    }

    pub(super) fn bits(&self) -> u32 {
        self.used_bits.iter().sum()
    }

    /// One that also holds these values. A lane that has to grow gets `spare_bits` more than it needs.
    pub(super) fn widened(&self, lanes: &[Lane], spare_bits: u32) -> Self {
        let mut wider = Self::new(0);
        for (old, lane) in self.lanes.iter().zip(lanes) {
            let grown = |(least, greatest)| Frame::holding(old.frame, least, greatest, spare_bits);
            let frame = lane.bounds().map(grown).or(old.frame);
            let value = wider.allocate(frame.map_or(0, |frame| frame.bits));
            let null = (old.null.is_some() || lane.nulls.is_some()).then(|| wider.allocate(1));
            wider.lanes.push(LanePacking { frame, value, null });
        }
        wider
    }

    /// Takes the first place that has room.
    fn allocate(&mut self, bits: u32) -> BitField {
        let word = self.used_bits.iter().position(|used| used + bits <= u64::BITS).unwrap_or(self.width());
        self.used_bits.resize(self.width().max(word + 1), 0);
        let field = BitField { word, shift: self.used_bits[word] % u64::BITS, mask: low_bits(bits) };
        self.used_bits[word] += bits;
        field
    }

    /// Replaces `words` with those of each row. Returns false if a value does not fit.
    pub(super) fn pack(&self, lanes: &[Lane], rows: usize, words: &mut Vec<u64>) -> bool {
        words.clear();
        words.resize(rows * self.width(), 0);
        self.lanes.iter().zip(lanes).all(|(packing, lane)| match self.width() {
            1 => packing.pack(lane, words, 1),
            width => packing.pack(lane, words, width),
        })
    }

    pub(super) fn unpack(&self, words: &[u64]) -> impl Iterator<Item = Lane> {
        let width = self.width();
        self.lanes.iter().map(move |lane| {
            let read =
                |field: BitField, row: usize| words[row * width + field.word] >> field.shift & field.mask;
            let rows = words.len() / width;
            let base = lane.frame.unwrap_or_default().base;
            let values = (0..rows).map(|row| base.wrapping_add_unsigned(read(lane.value, row)));
            let valid = lane.null.map(|null| BooleanBuffer::collect_bool(rows, |row| read(null, row) == 0));
            let nulls = valid.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
            Lane { values: Vec::from_iter(values).into(), nulls }
        })
    }
}

impl LanePacking {
    #[inline(always)]
    fn pack(&self, lane: &Lane, words: &mut [u64], width: usize) -> bool {
        let BitField { word, shift, mask } = self.value;
        let base = self.frame.unwrap_or_default().base;
        let rows = words.chunks_exact_mut(width).zip(lane.values.iter());
        let mut all_bits = 0;
        match (&lane.nulls, self.null) {
            (None, _) => {
                for (row, value) in rows {
                    let distance = value.wrapping_sub(base) as u64;
                    all_bits |= distance;
                    row[word.min(width - 1)] |= distance << shift;
                }
            }
            (Some(nulls), Some(null)) => {
                for ((row, value), is_valid) in rows.zip(nulls) {
                    let distance = value.wrapping_sub(base) as u64 * u64::from(is_valid);
                    all_bits |= distance;
                    row[word] |= distance << shift;
                    row[null.word] |= u64::from(!is_valid) << null.shift;
                }
            }
            (Some(_), None) => return false,
        }
        let has_values = lane.nulls.as_ref().map_or(0, NullBuffer::null_count) < lane.values.len();
        all_bits <= mask && (self.frame.is_some() || !has_values)
    }
}
