//! Functions on bytea, digests, and the encodings between bytes and text.

use std::fmt::Write;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use md5::{Digest, Md5};
use seine_types::{Encoding, Error, Result, bail, err};
use sha2::{Sha224, Sha256, Sha384, Sha512};

use super::{overlaid, span};
use crate::FunctionRegistry;
use crate::kernel::{Output, write_text};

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

    registry.scalar("md5", "text -> text", kernel!(|text: &str| Ok(md5(text.as_bytes())))).leakproof();
    registry.scalar("md5", "bytea -> text", kernel!(|bytes: &[u8]| Ok(md5(bytes)))).leakproof();
    registry.scalar("sha224", "bytea -> bytea", kernel!(|bytes: &[u8]| Ok(Sha224::digest(bytes).to_vec())));
    registry.scalar("sha256", "bytea -> bytea", kernel!(|bytes: &[u8]| Ok(Sha256::digest(bytes).to_vec())));
    registry.scalar("sha384", "bytea -> bytea", kernel!(|bytes: &[u8]| Ok(Sha384::digest(bytes).to_vec())));
    registry.scalar("sha512", "bytea -> bytea", kernel!(|bytes: &[u8]| Ok(Sha512::digest(bytes).to_vec())));

    registry.scalar("encode", "bytea, text -> text", kernel!(|bytes, format| encode(bytes, format)));
    registry.scalar("decode", "text, text -> bytea", kernel!(|text, format| decode(text, format)));
    registry.scalar(
        "convert_from",
        "bytea, name -> text",
        kernel!(|bytes, charset| from_charset(bytes, charset)),
    );
    registry.scalar("convert_to", "text, name -> bytea", kernel!(|text, charset| to_charset(text, charset)));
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

fn md5(bytes: &[u8]) -> impl Output {
    let digest = u128::from_be_bytes(Md5::digest(bytes).into());
    write_text(move |out| _ = write!(out, "{digest:032x}"))
}

fn cut(bytes: &[u8], at: usize) -> (&[u8], &[u8]) {
    bytes.split_at(at.min(bytes.len()))
}

fn trim_start<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[bytes.iter().take_while(|byte| set.contains(byte)).count()..]
}

fn trim_end<'a>(bytes: &'a [u8], set: &[u8]) -> &'a [u8] {
    &bytes[..bytes.iter().rposition(|byte| !set.contains(byte)).map_or(0, |last| last + 1)]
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

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    let mut text = String::new();
    match format.to_ascii_lowercase().as_str() {
        "hex" => text = hex::encode(bytes),
        "base64" => {
            for line in bytes.chunks(BASE64_LINE_BYTES) {
                BASE64.encode_string(line, &mut text);
                text.push_str(if line.len() == BASE64_LINE_BYTES { "\n" } else { "" });
            }
        }
        "escape" => bytes.iter().for_each(|&byte| match byte {
            0 | 128.. => _ = write!(text, "\\{byte:03o}"),
            b'\\' => text.push_str("\\\\"),
            _ => text.push(byte as char),
        }),
        _ => return Err(unknown_encoding(format)),
    }
    Ok(text)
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
