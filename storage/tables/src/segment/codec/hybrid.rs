//! Parquet's RLE/bit-packing hybrid encoding, for dictionary codes and NULL flags.

use super::varint::{self, ByteReader};

const GROUP: usize = 8;

/// A shorter run saves few bytes, and breaking up the groups for it slows decoding.
const MIN_RUN_BITS: usize = 256;

/// Appends `values`, which fit in `width` bits.
pub(crate) fn encode(values: &[u16], width: usize, out: &mut Vec<u8>) {
    let min_run = MIN_RUN_BITS.checked_div(width).unwrap_or(0).max(GROUP);
    let mut packed_from = 0;
    let mut at = 0;
    while let Some(group) = values[at..].first_chunk::<GROUP>() {
        let value = group[0];
        if *group != [value; GROUP] {
            at += GROUP;
            continue;
        }
        let run = values[at..].iter().take_while(|&&other| other == value).count();
        if run < min_run {
            at += run / GROUP * GROUP;
            continue;
        }
        pack(&values[packed_from..at], width, out);
        encode_run(value, run, width, out);
        at += run;
        packed_from = at;
    }
    pack(&values[packed_from..], width, out);
}

pub(crate) fn encode_run(value: u16, count: usize, width: usize, out: &mut Vec<u8>) {
    varint::put(out, (count as u64) << 1);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

fn pack(values: &[u16], width: usize, out: &mut Vec<u8>) {
    if values.is_empty() {
        return;
    }
    varint::put(out, (values.len().div_ceil(GROUP) as u64) << 1 | 1);
    let half = |four: &[u16]| four.iter().rev().fold(0, |bits, &value| bits << width | u64::from(value));
    let mut put = |group: &[u16; GROUP]| {
        let bits = u128::from(half(&group[4..])) << (4 * width) | u128::from(half(&group[..4]));
        // Copying a fixed size and cutting back is quicker than a copy of varying size.
        let end = out.len() + width;
        out.extend_from_slice(&bits.to_le_bytes());
        out.truncate(end);
    };
    let (groups, rest) = values.as_chunks::<GROUP>();
    groups.iter().for_each(&mut put);
    if !rest.is_empty() {
        put(&std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0)));
    }
}

/// Appends `count` values.
pub(crate) fn decode(bytes: &[u8], width: usize, count: usize, out: &mut Vec<u16>) -> Option<()> {
    let unpack = UNPACK.get(width)?;
    let mut input = ByteReader(bytes);
    let end = out.len() + count;
    while out.len() < end {
        let header = input.size()?;
        let from = out.len();
        let length = header >> 1;
        if header & 1 == 0 {
            let value = load(input.take(width.div_ceil(8))?) as u16;
            out.resize(from + length.min(end - from), value);
        } else {
            if length > (end - from).div_ceil(GROUP) {
                return None;
            }
            out.resize(from + length * GROUP, 0);
            let rest = input.0;
            input.take(length * width)?;
            unpack(rest, &mut out[from..]);
        }
    }
    out.truncate(end);
    Some(())
}

type Unpack = fn(&[u8], &mut [u16]);

macro_rules! for_widths {
    ($($width:literal)+) => { [$(unpack::<$width>),+] };
}

/// A loop for each width, since shifts by a constant are much the quicker.
const UNPACK: [Unpack; 17] = for_widths!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);

fn unpack<const WIDTH: usize>(bytes: &[u8], out: &mut [u16]) {
    for (number, group) in out.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let bits = load(&bytes[number * WIDTH..]);
        *group = std::array::from_fn(|i| (bits >> (i * WIDTH) & ((1 << WIDTH) - 1)) as u16);
    }
}

/// The first sixteen bytes as a little-endian number, padded with zeros.
#[inline]
pub(super) fn load(bytes: &[u8]) -> u128 {
    match bytes.first_chunk() {
        Some(whole) => u128::from_le_bytes(*whole),
        None => bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
    }
}
