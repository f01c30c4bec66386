//! A file or an object to read, which may be compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::bufread::MultiGzDecoder;
use seine_types::{Cancel, Error, Result, bail, err};

use super::partitions::partition_values;
use super::{ByteSource, PartitionValue, file_type};
use crate::object_store::{self, S3};

const BLOCK_BYTES: usize = 256 << 10;

/// An open file. One reader may use it at a time.
pub struct InputFile {
    pub file: File,
    name: String,
    /// Unknown for a pipe, which can be read only once.
    pub length: Option<u64>,
    /// How far the latest reader has come in the file.
    pub position: Arc<AtomicU64>,
    pub(crate) partition_values: Vec<PartitionValue>,
}

impl InputFile {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path);
        Self::of(
            file.map_err(|cause| Error::io(format_args!("open file \"{name}\" for reading"), &cause))?,
            &name,
        )
    }

    /// Opens a file, or a copy of an object in the scratch folder.
    pub fn fetch(path: &Path, s3: &Arc<S3>, scratch_folder: &Path, cancel: &Cancel) -> Result<Self> {
        let Some(url) = path.to_str().filter(|path| object_store::is_url(path)) else {
            return Self::open(path);
        };
        let object = s3.object(url)?;
        let head =
            object.head(cancel)?.ok_or_else(|| err!(UNDEFINED_FILE, "object \"{url}\" does not exist"))?;
        let copy = Self::spool(scratch_folder, &mut object.pieces(&head, cancel))?;
        Self::of(copy.file, url)
    }

    pub fn of(file: File, path: &str) -> Result<Self> {
        let name = format!("file \"{path}\"");
        let metadata = file.metadata().map_err(|cause| Error::io(format_args!("read {name}"), &cause))?;
        if metadata.is_dir() {
            bail!(WRONG_OBJECT_TYPE, "\"{path}\" is a directory");
        }
        Ok(Self {
            file,
            name,
            length: metadata.is_file().then_some(metadata.len()),
            position: Arc::default(),
            partition_values: partition_values(path),
        })
    }

    /// Keeps a stream in a nameless file, so that it can be read more than once.
    pub fn spool(folder: &Path, source: ByteSource<'_>) -> Result<Self> {
        let failed =
            |cause| Error::io(format_args!("write a scratch file in \"{}\"", folder.display()), &cause);
        let mut writer = BufWriter::new(tempfile::tempfile_in(folder).map_err(failed)?);
        let mut length = 0;
        while let Some(bytes) = source()? {
            writer.write_all(&bytes).map_err(failed)?;
            length += bytes.len() as u64;
        }
        let file = writer.into_inner().map_err(|error| failed(error.into_error()))?;
        Ok(Self {
            file,
            name: "the data".into(),
            length: Some(length),
            position: Arc::default(),
            partition_values: Vec::new(),
        })
    }

    /// Spools a pipe into `folder`.
    pub fn rereadable(self, folder: &Path) -> Result<Self> {
        if self.length.is_some() { Ok(self) } else { Self::spool(folder, &mut self.blocks()?) }
    }

    pub fn failure(&self, cause: &io::Error) -> Error {
        match cause.raw_os_error() {
            Some(_) => Error::io(format_args!("read {}", self.name), cause),
            None => err!(BAD_COPY_FILE_FORMAT, "could not decompress {}: {cause}", self.name),
        }
    }

    /// Reads from the start, and decompresses if the first bytes say gzip or zstd.
    pub fn reader(&self) -> Result<Box<dyn Read + '_>> {
        let failed = |cause| self.failure(&cause);
        if self.length.is_some() {
            (&self.file).rewind().map_err(failed)?;
        }
        self.position.store(0, Ordering::Relaxed);
        let mut reader = BufReader::with_capacity(BLOCK_BYTES, Counted(self));
        Ok(match file_type::compression(reader.fill_buf().map_err(failed)?)? {
            file_type::Compression::Gzip => Box::new(MultiGzDecoder::new(reader)),
            file_type::Compression::Zstd => Box::new(zstd::Decoder::with_buffer(reader).map_err(failed)?),
            file_type::Compression::None => Box::new(reader),
        })
    }

    /// Adds a block to `bytes`; false at the end.
    pub(crate) fn read_more(&self, reader: &mut dyn Read, bytes: &mut Vec<u8>) -> Result<bool> {
        bytes.reserve(BLOCK_BYTES);
        let length =
            reader.take(BLOCK_BYTES as u64).read_to_end(bytes).map_err(|cause| self.failure(&cause))?;
        Ok(length > 0)
    }

    pub fn blocks(&self) -> Result<impl FnMut() -> Result<Option<bytes::Bytes>>> {
        let mut reader = self.reader()?;
        Ok(move || {
            let mut block = Vec::new();
            Ok(self.read_more(&mut reader, &mut block)?.then(|| block.into()))
        })
    }
}

struct Counted<'a>(&'a InputFile);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0.file)
            .read(buffer)
            .inspect(|&length| _ = self.0.position.fetch_add(length as u64, Ordering::Relaxed))
    }
}
