//! PostgreSQL's own COPY formats: text, CSV and binary. They are read and written as streams.

mod binary;
mod chunks;
mod error_hints;
mod read;
mod records;
mod structural;
mod write;

pub(crate) use chunks::{MAX_RECORD_BYTES, closing_quote};
pub(crate) use read::load;
pub(crate) use write::export;
