//! Bytes in and out: local files and objects, their compression, and patterns that name several.

pub(crate) mod file_type;
mod input;
mod output;
mod partitions;
mod pattern;

use bytes::Bytes;
use seine_types::Result;

pub use input::InputFile;
pub use output::OutputFile;
pub(crate) use partitions::PartitionValue;
pub use pattern::{Pattern, expand};

/// Returns the next bytes of a stream, which may be cut anywhere, and `None` at its end.
pub type ByteSource<'a> = &'a mut dyn FnMut() -> Result<Option<Bytes>>;

/// Takes bytes, and the offset in them at which each row ends.
pub type ByteSink<'a> = &'a mut dyn FnMut(&[u8], &[usize]) -> Result<()>;
