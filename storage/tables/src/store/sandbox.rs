//! The catalog's records without the checksums that guard them, for property tests and fuzz targets.

use std::sync::Arc;

use seine_types::Result;

use super::frame::{Frame, HEADER_BYTES, Value};
use super::records;
use crate::catalog::Snapshot;
use crate::segment::Segments;

/// The keys and values that a catalog file's frames put, in order, as far as they can be read.
pub fn puts(file: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut offset = HEADER_BYTES;
    let mut puts = Vec::new();
    while let Some(frame) = Frame::parse(file, offset) {
        offset += frame.size();
        puts.extend(frame.value.as_ref().and_then(Value::intact).map(|bytes| (frame.key, bytes.to_vec())));
    }
    puts
}

/// Reads keys and values as a start of the server does.
pub fn load(puts: Vec<(Vec<u8>, Vec<u8>)>, segments: &Arc<Segments>) -> Result<Snapshot> {
    let records = puts.into_iter().map(|(key, bytes)| (key, Value::new(bytes)));
    Ok(records::load(records.collect(), segments)?.snapshot)
}
