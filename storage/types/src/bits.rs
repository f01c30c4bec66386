//! Tests a slice of values into a bitmap.

use arrow::buffer::{BooleanBuffer, Buffer};

/// A bit for each value, and clear bits after them. Results go through a byte array first, so that the compiler
/// vectorises the loop.
#[inline]
pub fn pack_words<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> Vec<u64> {
    /// Multiplying by this gathers the low bits of eight bytes in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let pack = |passed: [u8; 64]| {
        let eights = passed.as_chunks().0;
        u64::from_le_bytes(std::array::from_fn(|i| {
            (u64::from_le_bytes(eights[i]).wrapping_mul(GATHER) >> 56) as u8
        }))
    };
    let (groups, rest) = values.as_chunks::<64>();
    let mut words = Vec::with_capacity(values.len().div_ceil(64));
    for group in groups {
        let mut passed = [0; 64];
        passed.iter_mut().zip(group).for_each(|(passed, &value)| *passed = test(value).into());
        words.push(pack(passed));
    }
    if !rest.is_empty() {
        words.push(rest.iter().rev().fold(0, |word, &value| word << 1 | u64::from(test(value))));
    }
    words
}

#[inline]
pub fn pack<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    BooleanBuffer::new(Buffer::from_vec(pack_words(values, test)), 0, values.len())
}
