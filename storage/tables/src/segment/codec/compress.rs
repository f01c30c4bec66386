//! Zstandard, with one context a thread: making a context costs more than a small page does.

use std::cell::RefCell;

use seine_types::{Error, Result};
use zstd::bulk::{Compressor, Decompressor};

/// The fastest level that still uses entropy coding.
const LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

pub(crate) fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    let compressed = COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(LEVEL)?;
        compressor.compress(bytes)
    });
    compressed.map_err(|cause| Error::io("compress a page", &cause))
}

pub(crate) fn decompress(bytes: &[u8], size: usize) -> Option<Vec<u8>> {
    let expanded = DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(bytes, size));
    expanded.ok().filter(|expanded| expanded.len() == size)
}
