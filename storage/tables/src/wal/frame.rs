//! The bytes of the catalog file: a header, then a frame for each record that was put or removed.
//!
//! ```text
//! header   magic │ sealed bytes │ CRC
//! frame    flags │ key size │ value size │ value's CRC │ key │ CRC of the head │ value
//! ```
//!
//! A value has a checksum apart from its head, so a damaged one still says whose it is, and the
//! frames after it can still be found.

use std::collections::BTreeMap;
use std::fmt::Display;

use seine_types::{Error, Result, bail, err};

use super::repair;

pub(crate) const CATALOG_FILE: &str = "catalog.data";
const MAGIC: &[u8; 8] = b"SEINECAT";
pub const HEADER_BYTES: u64 = 20;
/// The part of a head that comes before the key.
const FIXED_BYTES: usize = 11;
const KEY_BYTES: usize = 13;
const CHECKSUM_BYTES: usize = 4;
const HEAD_BYTES: usize = FIXED_BYTES + KEY_BYTES + CHECKSUM_BYTES;
const PUTS: u8 = 1;
const ENDS_COMMIT: u8 = 2;

/// A key with its new value, or with none to remove it.
pub(crate) type Update = (Vec<u8>, Option<FrameValue>);
pub(crate) type Records = BTreeMap<Vec<u8>, FrameValue>;

pub(crate) fn damaged(detail: impl Display) -> Error {
    err!(DATA_CORRUPTED, "file \"{CATALOG_FILE}\" is damaged: {detail}")
        .hint("Restore the data folder from a backup, or copy what can be read with seine check --salvage.")
}

/// Encodes a header which records that the file's first `sealed` bytes have been synced.
pub(crate) fn header(sealed: u64) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &sealed.to_le_bytes()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The synced length that a file's header records, if the header is intact.
pub(crate) fn sealed_bytes(file: &[u8]) -> Option<u64> {
    let bytes = file.get(..HEADER_BYTES as usize)?;
    let sealed = u64::from_le_bytes(*bytes.strip_prefix(MAGIC)?.first_chunk()?);
    (bytes == header(sealed) && sealed >= HEADER_BYTES).then_some(sealed)
}

/// Corrects one damaged byte in the header of a file.
pub(crate) fn repair_header(file: &mut [u8]) -> bool {
    file.get_mut(..HEADER_BYTES as usize).is_some_and(repair::correct_byte_or_checksum)
}

/// Corrects one damaged byte in the head of the frame at `offset`.
pub(crate) fn repair_head(file: &mut [u8], offset: u64) -> bool {
    let Some(head) = file.get_mut(offset as usize..offset as usize + HEAD_BYTES) else { return false };
    let offset = offset.to_le_bytes();
    let mut checked = [&offset[..], head].concat();
    let is_repaired = repair::correct_byte_or_checksum(&mut checked) && checked.starts_with(&offset);
    if is_repaired {
        head.copy_from_slice(&checked[offset.len()..]);
    }
    is_repaired
}

/// A value with the checksum that it was first given, so that a copy of a damaged one is damaged too.
#[derive(Clone, Debug, PartialEq)]
pub struct FrameValue {
    bytes: Vec<u8>,
    checksum: u32,
}

impl FrameValue {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { checksum: crc32fast::hash(&bytes), bytes }
    }

    pub fn intact(&self) -> Option<&[u8]> {
        (crc32fast::hash(&self.bytes) == self.checksum).then_some(&self.bytes)
    }

    /// Corrects one damaged byte, if exactly one such correction fits the checksum.
    pub(crate) fn repair(&mut self) -> bool {
        repair::correct_byte(&mut self.bytes, self.checksum)
    }
}

#[derive(Debug)]
pub struct Frame {
    pub key: Vec<u8>,
    /// `None` removes the key.
    pub value: Option<FrameValue>,
    pub(crate) ends_commit: bool,
}

/// The checksum covers the frame's offset, so a frame is valid only at its own position.
fn head_checksum(offset: u64, fixed: &[u8], key: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    [&offset.to_le_bytes()[..], fixed, key].into_iter().for_each(|bytes| hasher.update(bytes));
    hasher.finalize().to_le_bytes()
}

/// Adds a frame to `out`, whose first byte will lie at the offset `start`.
pub(crate) fn append(
    out: &mut Vec<u8>,
    start: u64,
    key: &[u8],
    value: Option<&FrameValue>,
    ends_commit: bool,
) -> Result<()> {
    let (bytes, checksum) = value.map_or((&[][..], 0), |value| (&value.bytes[..], value.checksum));
    let (Ok(key_size), Ok(value_size)) = (u16::try_from(key.len()), u32::try_from(bytes.len())) else {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a catalog record is too large");
    };
    let first = out.len();
    out.push(PUTS * u8::from(value.is_some()) + ENDS_COMMIT * u8::from(ends_commit));
    out.extend_from_slice(&key_size.to_le_bytes());
    out.extend_from_slice(&value_size.to_le_bytes());
    out.extend_from_slice(&checksum.to_le_bytes());
    let head = head_checksum(start + first as u64, &out[first..], key);
    [key, &head, bytes].into_iter().for_each(|bytes| out.extend_from_slice(bytes));
    Ok(())
}

/// The bytes that a frame takes.
pub(crate) fn size(key: &[u8], value: Option<&FrameValue>) -> u64 {
    (FIXED_BYTES + key.len() + CHECKSUM_BYTES + value.map_or(0, |value| value.bytes.len())) as u64
}

impl Frame {
    pub(crate) fn is_intact(&self) -> bool {
        self.value.as_ref().is_none_or(|value| value.intact().is_some())
    }

    pub fn size(&self) -> u64 {
        size(&self.key, self.value.as_ref())
    }

    /// The frame at `offset` in a file. `None` unless it has a sound head and lies wholly in the file.
    pub fn parse(file: &[u8], offset: u64) -> Option<Self> {
        let (fixed, rest) = file.get(offset as usize..)?.split_first_chunk::<FIXED_BYTES>()?;
        let (key, rest) = rest.split_first_chunk::<KEY_BYTES>()?;
        let (head, rest) = rest.split_first_chunk::<CHECKSUM_BYTES>()?;
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
        // The test of the key's size also keeps the zeros after the last frame from passing for one.
        if number(&fixed[1..3]) as usize != KEY_BYTES || *head != head_checksum(offset, fixed, key) {
            return None;
        }
        let flags = fixed[0];
        let bytes = rest.get(..number(&fixed[3..7]) as usize)?;
        Some(Self {
            key: key.to_vec(),
            value: (flags & PUTS != 0)
                .then(|| FrameValue { bytes: bytes.to_vec(), checksum: number(&fixed[7..]) }),
            ends_commit: flags & ENDS_COMMIT != 0,
        })
    }
}
