//! Functions on bytea, digests, and the encodings between bytes and text.

use std::fmt::Write;

use arrow::array::ArrayRef;
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use md5::{Digest, Md5};
use seine_types::scalar::utf8;
use seine_types::{Encoding, Error, Result, bail, err};
use sha2::{Sha224, Sha256, Sha384, Sha512};

use super::{overlaid, span};
use crate::{FunctionRegistry, Invocation};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// The bytes that fill a line of 76 base64 characters.
const BASE64_LINE_BYTES: usize = 57;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    registry.scalar("length", "bytea -> int4", kernel!(|bytes: &[u8]| Ok(bytes.len() as i32))).leakproof();
    registry
        .scalar(
            "||",
            "bytea, bytea -> bytea",
            kernel!(|left: &[u8], right: &[u8]| Ok([left, right].concat())),
        )
        .infallible();
    registry.scalar(
        "position",
        "bytea, bytea -> int4",
        kernel!(|bytes: &[u8], part: &[u8]| {
            Ok(memchr::memmem::find(bytes, part).map_or(0, |at| at as i32 + 1))
        }),
    );
    for name in ["substr", "substring"] {
        for signature in ["bytea, int4 -> bytea", "bytea, int4, int4 -> bytea"] {
            registry.scalar(
                name,
                signature,
                kernel!(|bytes: &[u8], start: i32, length: Option<i32>| {
                    let (skip, count) = span(start, length)?;
                    Ok(cut(cut(bytes, skip).1, count).0)
                }),
            );
        }
    }
    for signature in ["bytea, bytea, int4 -> bytea", "bytea, bytea, int4, int4 -> bytea"] {
        registry.scalar(
            "overlay",
            signature,
            kernel!(|bytes: &[u8], placed: &[u8], start: i32, length: Option<i32>| {
                let (keep, resume) = overlaid(start, length, placed.len())?;
                Ok([cut(bytes, keep).0, placed, cut(bytes, resume).1].concat())
            }),
        );
    }
    let trim = "bytea, bytea -> bytea";
    registry.scalar("ltrim", trim, kernel!(|bytes, set| Ok(trim_start(bytes, set))));
    registry.scalar("rtrim", trim, kernel!(|bytes, set| Ok(trim_end(bytes, set))));
    registry
        .scalar("btrim", trim, kernel!(|bytes, set| Ok(trim_end(trim_start(bytes, set), set))))
        .leakproof();
    declare_bits(registry);

    registry
        .scalar("md5", "text -> text", |call| {
            call.append_text(|text: &str, out| push_hex(&Md5::digest(text), out))
        })
        .leakproof();
    registry
        .scalar("md5", "bytea -> text", |call| {
            call.append_text(|bytes: &[u8], out| push_hex(&Md5::digest(bytes), out))
        })
        .leakproof();
    registry.scalar(
        "sha224",
        "bytea -> bytea",
        kernel!(|bytes: &[u8]| Ok(<[u8; 28]>::from(Sha224::digest(bytes)))),
    );
    registry.scalar(
        "sha256",
        "bytea -> bytea",
        kernel!(|bytes: &[u8]| Ok(<[u8; 32]>::from(Sha256::digest(bytes)))),
    );
    registry.scalar(
        "sha384",
        "bytea -> bytea",
        kernel!(|bytes: &[u8]| Ok(<[u8; 48]>::from(Sha384::digest(bytes)))),
    );
    registry.scalar(
        "sha512",
        "bytea -> bytea",
        kernel!(|bytes: &[u8]| Ok(<[u8; 64]>::from(Sha512::digest(bytes)))),
    );

    registry.scalar("encode", "bytea, text -> text", encode);
    registry.scalar("decode", "text, text -> bytea", kernel!(|text, format| decode(text, format)));
    registry.scalar(
        "convert_from",
        "bytea, name -> text",
        kernel!(|bytes, charset| from_charset(bytes, charset)),
    );
    registry.scalar("convert_to", "text, name -> bytea", |call| {
        let mut encoding = call.prepare(1, encoding_named);
        call.map(|(text, charset): (&str, &str)| encoding.get(charset)?.encode(text))
    });
    registry.scalar(
        "convert",
        "bytea, name, name -> bytea",
        kernel!(|bytes, from, to| to_charset(&from_charset(bytes, from)?, to)),
    );
    registry.scalar(
        "length",
        "bytea, name -> int4",
        kernel!(|bytes, charset| Ok(from_charset(bytes, charset)?.chars().count() as i32)),
    );
}

fn declare_bits(registry: &mut FunctionRegistry) {
    registry.scalar(
        "bit_count",
        "bytea -> int8",
        kernel!(|bytes: &[u8]| Ok(bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>())),
    );
    registry.scalar(
        "get_byte",
        "bytea, int4 -> int4",
        kernel!(|bytes: &[u8], at: i32| Ok(i32::from(bytes[index(at.into(), bytes.len())?]))),
    );
    registry.scalar(
        "get_bit",
        "bytea, int8 -> int4",
        kernel!(|bytes: &[u8], at: i64| {
            let bit = index(at, bytes.len() * 8)?;
            Ok(i32::from(bytes[bit / 8] >> (bit % 8) & 1))
        }),
    );
    registry.scalar(
        "set_byte",
        "bytea, int4, int4 -> bytea",
        kernel!(|bytes: &[u8], at: i32, value: i32| {
            let mut changed = bytes.to_vec();
            changed[index(at.into(), bytes.len())?] = value as u8;
            Ok(changed)
        }),
    );
    registry.scalar(
        "set_bit",
        "bytea, int8, int4 -> bytea",
        kernel!(|bytes: &[u8], at: i64, value: i32| {
            let bit = index(at, bytes.len() * 8)?;
            let mut changed = bytes.to_vec();
            match value {
                0 => changed[bit / 8] &= !(1 << (bit % 8)),
                1 => changed[bit / 8] |= 1 << (bit % 8),
                _ => bail!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1"),
            }
            Ok(changed)
        }),
    );
}

fn push_hex(bytes: &[u8], out: &mut String) -> Result<()> {
    let digit = |half: u8| half + if half < 10 { b'0' } else { b'a' - 10 };
    let mut pairs = [[0; 2]; 32];
    for chunk in bytes.chunks(pairs.len()) {
        for (pair, byte) in pairs.iter_mut().zip(chunk) {
            *pair = [digit(byte >> 4), digit(byte & 15)];
        }
        out.push_str(utf8(pairs[..chunk.len()].as_flattened())?);
    }
    Ok(())
}

fn push_base64(bytes: &[u8], out: &mut String) -> Result<()> {
    let mut characters = [0; BASE64_LINE_BYTES / 3 * 4];
    for line in bytes.chunks(BASE64_LINE_BYTES) {
        let length =
            BASE64.encode_slice(line, &mut characters).map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?;
        out.push_str(utf8(&characters[..length])?);
        out.extend((line.len() == BASE64_LINE_BYTES).then_some('\n'));
    }
    Ok(())
}

fn push_escaped(bytes: &[u8], out: &mut String) -> Result<()> {
    for &byte in bytes {
        match byte {
            0 | 128.. => _ = write!(out, "\\{byte:03o}"),
            b'\\' => out.push_str("\\\\"),
            _ => out.push(byte as char),
        }
    }
    Ok(())
}

fn cut(bytes: &[u8], at: usize) -> (&[u8], &[u8]) {
    bytes.split_at(at.min(bytes.len()))
}

fn byte_set(members: &[u8]) -> impl Fn(&u8) -> bool {
    let mut is_member = [false; 256];
    members.iter().for_each(|&member| is_member[usize::from(member)] = true);
    move |&byte| is_member[usize::from(byte)]
}

fn trim_start<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    let is_trimmed = byte_set(set);
    &bytes[bytes.iter().take_while(|byte| is_trimmed(byte)).count()..]
}

fn trim_end<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    let is_trimmed = byte_set(set);
    &bytes[..bytes.iter().rposition(|byte| !is_trimmed(byte)).map_or(0, |last| last + 1)]
}

/// Checks an index among `count` bytes or bits.
fn index(index: i64, count: usize) -> Result<usize> {
    let count = count as i64;
    if !(0..count).contains(&index) {
        bail!(ARRAY_SUBSCRIPT_ERROR, "index {index} out of valid range, 0..{}", count - 1);
    }
    Ok(index as usize)
}

fn unknown_encoding(name: &str) -> Error {
    err!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{name}\"")
}

fn encode(call: &Invocation<'_>) -> Result<ArrayRef> {
    type Encoder = fn(&[u8], &mut String) -> Result<()>;
    let mut encoder = call.prepare(1, |format: &str| -> Result<Encoder> {
        match format.to_ascii_lowercase().as_str() {
            "hex" => Ok(push_hex),
            "base64" => Ok(push_base64),
            "escape" => Ok(push_escaped),
            _ => Err(unknown_encoding(format)),
        }
    });
    call.append_text(|(bytes, format): (&[u8], &str), out| encoder.get(format)?(bytes, out))
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    let packed = || text.split_ascii_whitespace().collect::<String>();
    match format.to_ascii_lowercase().as_str() {
        "hex" => hex::decode(packed()).map_err(|_| err!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data")),
        "base64" => BASE64.decode(packed()).map_err(|_| err!(INVALID_PARAMETER_VALUE, "invalid base64 data")),
        "escape" => unescape(text.as_bytes()),
        _ => Err(unknown_encoding(format)),
    }
}

fn unescape(mut rest: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(rest.len());
    loop {
        let (byte, after) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, after)
            }
            [b'\\', ..] => bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea"),
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

fn encoding_named(name: &str) -> Result<Encoding> {
    Encoding::parse(name).ok_or_else(|| {
        err!(FEATURE_NOT_SUPPORTED, "conversion with encoding \"{name}\" is not supported")
            .hint(Encoding::hint())
    })
}

fn from_charset(bytes: &[u8], charset: &str) -> Result<String> {
    let encoding = encoding_named(charset)?;
    if bytes.contains(&0) {
        bail!(
            CHARACTER_NOT_IN_REPERTOIRE,
            "invalid byte sequence for encoding \"{}\": 0x00",
            encoding.name()
        );
    }
    Ok(encoding.decode(bytes)?.into_owned())
}

fn to_charset(text: &str, charset: &str) -> Result<Vec<u8>> {
    Ok(encoding_named(charset)?.encode(text)?.into_owned())
}
