//! Parquet's DELTA_BINARY_PACKED, for integers with too many values for a dictionary.

use super::hybrid::load;
use super::varint::{self, ByteReader};

/// Deltas in a frame (Parquet's block) share a minimum, and those in a strip (its miniblock) share a bit
/// width.
const FRAME: usize = 128;
const STRIP: usize = 32;
const STRIPS: usize = FRAME / STRIP;

/// Appends `values`, whose differences wrap around at `bits` (32 or 64) bits.
pub(crate) fn encode(values: &[i64], bits: u32, out: &mut Vec<u8>) {
    for field in [FRAME, STRIPS, values.len()] {
        varint::put(out, field as u64);
    }
    varint::put_signed(out, values.first().copied().unwrap_or(0));
    let spare = i64::BITS - bits;
    let deltas: Vec<i64> =
        values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) << spare >> spare).collect();
    for frame in deltas.chunks(FRAME) {
        let base = frame.iter().copied().min().unwrap_or(0);
        varint::put_signed(out, base);
        let widths_at = out.len();
        out.extend_from_slice(&[0; STRIPS]);
        for (number, strip) in frame.chunks(STRIP).enumerate() {
            let mut above = [0; STRIP];
            above.iter_mut().zip(strip).for_each(|(slot, delta)| *slot = delta.wrapping_sub(base) as u64);
            let width = u64::BITS - above.iter().fold(0, |all, value| all | value).leading_zeros();
            out[widths_at + number] = width as u8;
            pack(&above, width, out);
        }
    }
}

fn pack(strip: &[u64; STRIP], width: u32, out: &mut Vec<u8>) {
    let mut pending = 0u128;
    let mut held = 0;
    for &value in strip {
        pending |= u128::from(value) << held;
        held += width;
        if held >= u64::BITS {
            out.extend_from_slice(&(pending as u64).to_le_bytes());
            pending >>= u64::BITS;
            held -= u64::BITS;
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..held as usize / 8]);
}

/// Appends `count` values. Only their low `bits`, as given to [`encode`], have meaning.
pub(crate) fn decode(bytes: &[u8], count: usize, out: &mut Vec<i64>) -> Option<()> {
    let mut input = ByteReader(bytes);
    if [input.size()?, input.size()?, input.size()?] != [FRAME, STRIPS, count] {
        return None;
    }
    let end = out.len() + count;
    let mut value = input.signed()?;
    out.extend((count > 0).then_some(value));
    while out.len() < end {
        let base = input.signed()?;
        for &width in input.take(STRIPS)? {
            let width = usize::from(width);
            let wanted = STRIP.min(end - out.len());
            if wanted == 0 {
                break;
            }
            let mask = u64::try_from(1u128.checked_shl(width as u32)? - 1).ok()?;
            let packed = input.0;
            input.take(STRIP * width / 8)?;
            out.extend((0..wanted).map(|i| {
                let above = (load(&packed[i * width / 8..]) >> (i * width % 8)) as u64 & mask;
                value = value.wrapping_add(base).wrapping_add(above as i64);
                value
            }));
        }
    }
    Some(())
}
