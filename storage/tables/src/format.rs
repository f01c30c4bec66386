//! The codecs of the catalog file and of index leaves, for programs that read those without opening a store.
//! docs/storage-format.md describes the bytes.

pub use crate::index::lookup::Hits;
pub use crate::index::posting::encode as encode_posting;
pub use crate::segment::codec::varint::put as put_varint;
pub use crate::wal::frame::{Frame, FrameValue, HEADER_BYTES as CATALOG_HEADER_BYTES};
pub use crate::wal::records::load as load_catalog;
