//! Corrects a single damaged byte with the help of a CRC-32, by error trapping.
//!
//! The difference between the expected CRC and the computed one (the syndrome) depends only on the
//! damage. Running the CRC's shift register backwards from the syndrome reaches a one-byte value at the
//! damaged byte's position, and that value is the bits that flipped.
//!
//! Wider damage passes for one byte with a chance of 255 in 2^32 for each byte of the input. That is
//! about one in a million for a frame's head, so a start corrects those. Values are longer, and only a
//! salvage corrects them.

/// The polynomial of CRC-32, with its lowest term in the highest bit.
const POLYNOMIAL: u32 = 0xEDB8_8320;

/// Makes `bytes` have this checksum, if exactly one change of one byte does that.
pub(crate) fn correct_byte(bytes: &mut [u8], checksum: u32) -> bool {
    let mut register = crc32fast::hash(bytes) ^ checksum;
    if register == 0 {
        return false;
    }
    let mut corrections = (0..bytes.len()).rev().filter_map(|position| {
        for _ in 0..u8::BITS {
            register = if register >> 31 == 1 { (register ^ POLYNOMIAL) << 1 | 1 } else { register << 1 };
        }
        Some((position, u8::try_from(register).ok()?))
    });
    let (Some((position, flipped)), None) = (corrections.next(), corrections.next()) else { return false };
    bytes[position] ^= flipped;
    true
}

/// The same for bytes that end with their own checksum, in which the damaged byte may lie.
pub(crate) fn correct_byte_or_checksum(block: &mut [u8]) -> bool {
    let Some((bytes, stored)) = block.split_last_chunk_mut() else { return false };
    let computed = crc32fast::hash(bytes).to_le_bytes();
    if computed.iter().zip(&*stored).filter(|(computed, stored)| computed != stored).count() == 1 {
        *stored = computed;
        return true;
    }
    correct_byte(bytes, u32::from_le_bytes(*stored))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_of_one_byte_in_a_head_is_corrected() {
        let mut sound: Vec<u8> = (100..132).collect();
        sound.extend(crc32fast::hash(&sound).to_le_bytes());
        for position in 0..sound.len() {
            for flipped in 1..=u8::MAX {
                let mut block = sound.clone();
                block[position] ^= flipped;
                assert!(correct_byte_or_checksum(&mut block));
                assert_eq!(block, sound);
            }
        }
        assert!(!correct_byte_or_checksum(&mut sound));
    }
}
