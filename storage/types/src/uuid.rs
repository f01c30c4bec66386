//! The forms of a uuid, which is stored as its 16 bytes.

use crate::Result;
use crate::data_type::ByteCodec;
use crate::input::sized;
use crate::scalar::{HEX_DIGITS, hex_value, invalid_text};

pub(crate) const CODEC: ByteCodec = ByteCodec { parse_text, parse_binary, write_text };

/// Takes braces around the digits, and a hyphen after any group of four.
fn parse_text(text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let read = || {
        let mut rest = text.strip_prefix(b"{").map_or(Some(text), |inner| inner.strip_suffix(b"}"))?;
        let mut bytes = [0; 16];
        for (position, byte) in bytes.iter_mut().enumerate() {
            if position > 0 && position % 2 == 0 {
                rest = rest.strip_prefix(b"-").unwrap_or(rest);
            }
            let ([high, low], after) = rest.split_first_chunk()?;
            *byte = hex_value(*high)? << 4 | hex_value(*low)?;
            rest = after;
        }
        rest.is_empty().then_some(bytes)
    };
    out.extend(read().ok_or_else(|| invalid_text("uuid", text))?);
    Ok(())
}

fn parse_binary(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.extend(sized::<16>(bytes)?);
    Ok(())
}

fn write_text(bytes: &[u8], out: &mut Vec<u8>) {
    const PLACES: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    let mut text = [b'-'; 36];
    for (place, byte) in PLACES.into_iter().zip(bytes) {
        text[place] = HEX_DIGITS[usize::from(byte >> 4)];
        text[place + 1] = HEX_DIGITS[usize::from(byte & 15)];
    }
    out.extend_from_slice(&text);
}
