//! Blobs: the byte strings that make up a segment, each in a file or inline in the catalog.
//!
//! A blob is read only by [`Span`]s, and each span carries the checksum of its bytes. The catalog holds the
//! spans of the directories, which hold the spans of pages and leaves. As in a Merkle tree, every byte is
//! verified by a checksum that was itself verified, so a stale or misplaced file is detected.

use std::io;
use std::sync::Arc;

use arrow::buffer::Buffer;
use quick_cache::sync::Cache;
use seine_types::{Error, Result, bail, err, is_out_of_descriptors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::FOLDER;
use crate::fs::{File, FileSystem, descriptor_limit};
use crate::id::SegmentId;

/// The version of the layout of blobs.
const FORMAT: u32 = 1;

/// Parquet's magic, then ours. The format's version follows.
const MAGIC: &[u8; 8] = b"PAR1SEIN";
const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>();

const MAX_INLINE_BYTES: usize = 32 << 10;

/// The files that stay open between reads take at most one file descriptor in this many. The rest are
/// for connections, spills and loads.
const DESCRIPTOR_SHARE: usize = 16;
const MAX_OPEN_FILES: usize = 256;

/// How much is written, or read for a check, at a time.
const BUFFER_BYTES: usize = 1 << 20;

/// Some bytes of a blob, and their CRC-32.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub offset: u64,
    pub size: u32,
    pub checksum: u32,
}

impl Span {
    pub(crate) fn new(offset: u64, bytes: &[u8]) -> Result<Self> {
        let Ok(size) = i32::try_from(bytes.len()) else {
            bail!(PROGRAM_LIMIT_EXCEEDED, "values are too large to store in one page");
        };
        Ok(Self { offset, size: size as u32, checksum: crc32fast::hash(bytes) })
    }

    pub(crate) fn end(&self) -> u64 {
        self.offset + u64::from(self.size)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BlobKind {
    /// The rows, and the indexes that were built with them.
    Rows,
    /// Indexes that were built later.
    Side,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub id: SegmentId,
    kind: BlobKind,
    pub size: u64,
    /// The CRC-32 of the whole blob. Only `seine check` and backups read all of it.
    pub checksum: u32,
    inline: Option<Arc<[u8]>>,
}

impl Blob {
    pub(crate) fn file(&self) -> Option<String> {
        self.inline.is_none().then(|| file_name(self.id, self.kind))
    }

    pub(crate) fn damaged(&self, detail: impl Into<String>) -> Error {
        let error = match self.file() {
            Some(name) => err!(DATA_CORRUPTED, "file \"{name}\" is damaged"),
            None => err!(DATA_CORRUPTED, "inline segment {} is damaged", self.id.0),
        };
        error.detail(detail).hint("Restore the data folder from a backup.")
    }

    /// The error for bytes that pass their checksum but cannot be decoded.
    pub(crate) fn malformed(&self, offset: u64) -> Error {
        self.damaged(format!("The bytes at offset {offset} cannot be decoded."))
    }

    pub(crate) fn check(&self, span: Span, bytes: &[u8]) -> Result<()> {
        if crc32fast::hash(bytes) == span.checksum {
            return Ok(());
        }
        Err(self.damaged(format!("The {} bytes at offset {} fail their checksum.", span.size, span.offset)))
    }

    fn check_header(&self, header: &[u8]) -> Result<()> {
        let format = header.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).map(|v| u32::from_le_bytes(*v));
        match format {
            Some(FORMAT) => Ok(()),
            Some(newer) if newer > FORMAT => Err(err!(
                FEATURE_NOT_SUPPORTED,
                "file \"{}\" has segment format {newer}, but this version of Seine reads format {FORMAT}",
                file_name(self.id, self.kind)
            )
            .hint("Use the newer version of Seine that wrote it.")),
            _ => Err(self.damaged("It does not start with a segment's header.")),
        }
    }
}

fn file_name(id: SegmentId, kind: BlobKind) -> String {
    let extension = if kind == BlobKind::Rows { "parquet" } else { "index" };
    format!("{FOLDER}/{:012}.{extension}", id.0)
}

/// Reads blobs, with a cache of open files that clones share.
#[derive(Clone, Debug)]
pub(crate) struct BlobReader {
    fs: Arc<dyn FileSystem>,
    open: Arc<Cache<SegmentId, Arc<dyn File>>>,
}

impl BlobReader {
    pub(crate) fn new(fs: Arc<dyn FileSystem>) -> Self {
        let most_files = (descriptor_limit() / DESCRIPTOR_SHARE).clamp(1, MAX_OPEN_FILES);
        Self { fs, open: Arc::new(Cache::new(most_files)) }
    }

    /// Opens a file. If no descriptor is left, it closes the files that were kept open and tries once more.
    fn with_descriptor(&self, open: impl Fn() -> io::Result<Arc<dyn File>>) -> io::Result<Arc<dyn File>> {
        match open() {
            Err(cause) if is_out_of_descriptors(&cause) => {
                self.close_all();
                open()
            }
            outcome => outcome,
        }
    }

    pub(crate) fn writer(&self, id: SegmentId, kind: BlobKind) -> BlobWriter {
        let buffer = [MAGIC.as_slice(), &FORMAT.to_le_bytes()].concat();
        let checksum = crc32fast::Hasher::new();
        BlobWriter { blobs: self.clone(), id, kind, file: None, flushed: 0, buffer, checksum }
    }

    pub(crate) fn read(&self, blob: &Blob, span: Span) -> Result<Buffer> {
        let bytes = self.read_unchecked(blob, span.offset, span.size as usize)?;
        blob.check(span, &bytes)?;
        Ok(bytes)
    }

    pub(crate) fn read_record<T: DeserializeOwned>(&self, blob: &Blob, span: Span) -> Result<T> {
        postcard::from_bytes(&self.read(blob, span)?).map_err(|_| blob.malformed(span.offset))
    }

    /// Reads several spans at once. The caller must [`Blob::check`] each before using it.
    pub(crate) fn read_unchecked(&self, blob: &Blob, offset: u64, size: usize) -> Result<Buffer> {
        if let Some(inline) = &blob.inline {
            blob.check_header(inline)?;
            let bytes = inline.get(offset as usize..offset as usize + size);
            return bytes.map(Buffer::from).ok_or_else(|| blob.malformed(offset));
        }
        let file = self.open.get_or_insert_with(&blob.id, || self.open_file(blob))?;
        read_file(blob, &*file, offset, size).map(Buffer::from_vec)
    }

    fn open_file(&self, blob: &Blob) -> Result<Arc<dyn File>> {
        let name = file_name(blob.id, blob.kind);
        let failed = |cause| Error::io(format_args!("open file \"{name}\""), &cause);
        let file = self.with_descriptor(|| self.fs.open(&name)).map_err(failed)?;
        blob.check_header(&read_file(blob, &*file, 0, HEADER_BYTES)?)?;
        let size = file.size().map_err(failed)?;
        if size != blob.size {
            return Err(blob.damaged(format!("It has {size} bytes instead of {}.", blob.size)));
        }
        Ok(file)
    }

    pub(crate) fn verify(&self, blob: &Blob) -> Result<()> {
        self.open.remove(&blob.id);
        let mut checksum = crc32fast::Hasher::new();
        for offset in (0..blob.size).step_by(BUFFER_BYTES) {
            let size = BUFFER_BYTES.min((blob.size - offset) as usize);
            checksum.update(&self.read_unchecked(blob, offset, size)?);
        }
        if checksum.finalize() != blob.checksum {
            return Err(blob.damaged("Its contents fail their checksum."));
        }
        Ok(())
    }

    pub(crate) fn close_all(&self) {
        self.open.clear();
    }

    /// Returns the id of the blob that the file held, if its name is a blob's.
    pub(crate) fn remove(&self, name: &str) -> Result<Option<SegmentId>> {
        let id = SegmentId::of_file(name);
        if let Some(id) = id {
            self.open.remove(&id);
        }
        self.fs.remove(name).map_err(|cause| Error::io(format_args!("remove file \"{name}\""), &cause))?;
        Ok(id)
    }
}

fn read_file(blob: &Blob, file: &dyn File, offset: u64, size: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    file.read_at(offset, &mut bytes).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => blob.damaged("It has been cut short."),
        _ => Error::io(format_args!("read file \"{}\"", file_name(blob.id, blob.kind)), &cause),
    })?;
    Ok(bytes)
}

/// Appends to a new blob. Dropped unfinished, it removes its file.
#[derive(Debug)]
pub(crate) struct BlobWriter {
    blobs: BlobReader,
    id: SegmentId,
    kind: BlobKind,
    file: Option<Arc<dyn File>>,
    flushed: u64,
    buffer: Vec<u8>,
    checksum: crc32fast::Hasher,
}

impl BlobWriter {
    pub(crate) fn id(&self) -> SegmentId {
        self.id
    }

    pub(crate) fn size(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    pub(crate) fn fits_inline(&self) -> bool {
        self.size() <= MAX_INLINE_BYTES as u64
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        // In pieces, so that one large chunk does not leave the buffer large.
        for piece in bytes.chunks(BUFFER_BYTES) {
            self.buffer.extend_from_slice(piece);
            if self.buffer.len() >= BUFFER_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub(crate) fn append_span(&mut self, bytes: &[u8]) -> Result<Span> {
        let span = Span::new(self.size(), bytes)?;
        self.append(bytes)?;
        Ok(span)
    }

    pub(crate) fn append_record(&mut self, record: &impl Serialize) -> Result<Span> {
        let bytes = postcard::to_stdvec(record).map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?;
        self.append_span(&bytes)
    }

    fn flush(&mut self) -> Result<Arc<dyn File>> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => {
                let name = file_name(self.id, self.kind);
                let file = self.blobs.with_descriptor(|| self.blobs.fs.create(&name));
                let file = file.map_err(|cause| self.failed("create", &cause))?;
                self.file.insert(file).clone()
            }
        };
        file.write_at(self.flushed, &self.buffer).map_err(|cause| self.failed("write", &cause))?;
        self.checksum.update(&self.buffer);
        self.flushed = self.size();
        self.buffer.clear();
        Ok(file)
    }

    fn failed(&self, action: &str, cause: &io::Error) -> Error {
        Error::io(format_args!("{action} file \"{}\"", file_name(self.id, self.kind)), cause)
    }

    /// Ends a blob that [`Self::fits_inline`], without a file.
    pub(crate) fn finish_inline(self) -> Blob {
        let checksum = crc32fast::hash(&self.buffer);
        let inline = Some(self.buffer.as_slice().into());
        Blob { id: self.id, kind: self.kind, size: self.size(), checksum, inline }
    }

    pub(crate) fn finish_file(mut self) -> Result<Blob> {
        self.flush()?.sync().map_err(|cause| self.failed("sync", &cause))?;
        self.file = None;
        let checksum = self.checksum.clone().finalize();
        Ok(Blob { id: self.id, kind: self.kind, size: self.size(), checksum, inline: None })
    }
}

impl Drop for BlobWriter {
    fn drop(&mut self) {
        if self.file.take().is_some()
            && let Err(cause) = self.blobs.fs.remove(&file_name(self.id, self.kind))
        {
            tracing::warn!("{}", self.failed("remove", &cause));
        }
    }
}
