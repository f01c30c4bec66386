//! Parquet's page encodings.
//!
//! They are written here rather than called in the `parquet` crate, whose readers and writers hide
//! a block's dictionary codes. Those codes are found once and then serve the pages, the bounds, the
//! indexes and the block cache alike.
//!
//! A decoder returns `None` for malformed input. Its caller reports the error, since it knows the file.

pub(crate) mod compress;
pub(crate) mod delta;
pub(crate) mod hybrid;
pub(crate) mod varint;
