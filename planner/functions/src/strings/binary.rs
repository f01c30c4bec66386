//! Functions on bytea, digests, and the encodings between bytes and text.

use std::fmt::Write;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use md5::{Digest, Md5};
use seine_types::{Encoding, Error, Result, bail, err};
use sha2::{Sha224, Sha256, Sha384, Sha512};

use super::{overlaid, span};
use crate::Table;
use crate::cells::{Cell, Row};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

/// The bytes that fill a line of 76 base64 characters.
const BASE64_LINE_BYTES: usize = 57;

pub(super) fn declare(table: &mut Table) {
    table.cell("length", "bytea -> int4", |row| Ok(row.bytes(0).len().into()));
    table.cell("||", "bytea, bytea -> bytea", |row| Ok([row.bytes(0), row.bytes(1)].concat().into()));
    table.cell("position", "bytea, bytea -> int4", |row| {
        Ok(memchr::memmem::find(row.bytes(0), row.bytes(1)).map_or(0, |at| at + 1).into())
    });
    for name in ["substr", "substring"] {
        table.cells(name, &["bytea, int4 -> bytea", "bytea, int4, int4 -> bytea"], |row| {
            let (skip, count) = span(row.int(1), row.optional_int(2))?;
            Ok(cut(cut(row.bytes(0), skip).1, count).0.into())
        });
    }
    table.cells("overlay", &["bytea, bytea, int4 -> bytea", "bytea, bytea, int4, int4 -> bytea"], |row| {
        let (bytes, placed) = (row.bytes(0), row.bytes(1));
        let (keep, resume) = overlaid(row, placed.len())?;
        Ok([cut(bytes, keep).0, placed, cut(bytes, resume).1].concat().into())
    });
    let trim = "bytea, bytea -> bytea";
    table.cell("ltrim", trim, |row| Ok(trim_start(row.bytes(0), row.bytes(1)).into()));
    table.cell("rtrim", trim, |row| Ok(trim_end(row.bytes(0), row.bytes(1)).into()));
    table.cell(
        "btrim",
        trim,
        |row| Ok(trim_end(trim_start(row.bytes(0), row.bytes(1)), row.bytes(1)).into()),
    );
    declare_bits(table);

    table.cells("md5", &["text -> text", "bytea -> text"], |row| {
        Ok(hex::encode(Md5::digest(row.bytes(0))).into())
    });
    table.cell("sha224", "bytea -> bytea", |row| Ok(Sha224::digest(row.bytes(0)).to_vec().into()));
    table.cell("sha256", "bytea -> bytea", |row| Ok(Sha256::digest(row.bytes(0)).to_vec().into()));
    table.cell("sha384", "bytea -> bytea", |row| Ok(Sha384::digest(row.bytes(0)).to_vec().into()));
    table.cell("sha512", "bytea -> bytea", |row| Ok(Sha512::digest(row.bytes(0)).to_vec().into()));

    table.cell("encode", "bytea, text -> text", encode);
    table.cell("decode", "text, text -> bytea", decode);
    table.cell("convert_from", "bytea, name -> text", |row| {
        Ok(from_charset(row.bytes(0), row.text(1))?.into())
    });
    table.cell("convert_to", "text, name -> bytea", |row| Ok(to_charset(row.text(0), row.text(1))?.into()));
    table.cell("convert", "bytea, name, name -> bytea", |row| {
        Ok(to_charset(&from_charset(row.bytes(0), row.text(1))?, row.text(2))?.into())
    });
    table.cell("length", "bytea, name -> int4", |row| {
        Ok(from_charset(row.bytes(0), row.text(1))?.chars().count().into())
    });
}

fn declare_bits(table: &mut Table) {
    table.cell("bit_count", "bytea -> int8", |row| {
        Ok(row.bytes(0).iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>().into())
    });
    table.cell("get_byte", "bytea, int4 -> int4", |row| Ok(i64::from(row.bytes(0)[index(row, 1)?]).into()));
    table.cell("get_bit", "bytea, int8 -> int4", |row| {
        let bit = index(row, 8)?;
        Ok(i64::from(row.bytes(0)[bit / 8] >> (bit % 8) & 1).into())
    });
    table.cell("set_byte", "bytea, int4, int4 -> bytea", |row| {
        let mut bytes = row.bytes(0).to_vec();
        bytes[index(row, 1)?] = row.int(2) as u8;
        Ok(bytes.into())
    });
    table.cell("set_bit", "bytea, int8, int4 -> bytea", |row| {
        let (mut bytes, bit) = (row.bytes(0).to_vec(), index(row, 8)?);
        match row.int(2) {
            0 => bytes[bit / 8] &= !(1 << (bit % 8)),
            1 => bytes[bit / 8] |= 1 << (bit % 8),
            _ => bail!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1"),
        }
        Ok(bytes.into())
    });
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

/// The second argument, as a checked index of a byte or a bit of the first.
fn index(row: Row<'_>, per_byte: i64) -> Result<usize> {
    let (index, count) = (row.int(1), row.bytes(0).len() as i64 * per_byte);
    if !(0..count).contains(&index) {
        bail!(ARRAY_SUBSCRIPT_ERROR, "index {index} out of valid range, 0..{}", count - 1);
    }
    Ok(index as usize)
}

fn unknown_encoding(name: &str) -> Error {
    err!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{name}\"")
}

fn encode(row: Row<'_>) -> Result<Cell<'_>> {
    let (bytes, mut text) = (row.bytes(0), String::new());
    match row.text(1).to_ascii_lowercase().as_str() {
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
        _ => return Err(unknown_encoding(row.text(1))),
    }
    Ok(text.into())
}

fn decode(row: Row<'_>) -> Result<Cell<'_>> {
    let packed = || row.text(0).split_ascii_whitespace().collect::<String>();
    let bytes = match row.text(1).to_ascii_lowercase().as_str() {
        "hex" => hex::decode(packed()).map_err(|_| err!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data")),
        "base64" => BASE64.decode(packed()).map_err(|_| err!(INVALID_PARAMETER_VALUE, "invalid base64 data")),
        "escape" => unescape(row.bytes(0)),
        _ => Err(unknown_encoding(row.text(1))),
    };
    Ok(bytes?.into())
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
