//! Files to copy from and to, which may be compressed, on this machine or in the object store.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use seine_engine::StatementContext;
use seine_types::{Cancel, Error, Result, bail, err};
use tempfile::NamedTempFile;

use super::file_type;
use super::matching::{FolderValue, folder_values};
use super::pattern::{Pattern, WILDCARDS};
use crate::objects::{self, S3, Upload};

const BLOCK_BYTES: usize = 256 << 10;

/// The file of that name, or else those that it matches as a pattern, in the order of their names.
pub(super) fn matching(pattern: &str, s3: &Arc<S3>, cancel: &Cancel) -> Result<Vec<PathBuf>> {
    let is_url = objects::is_url(pattern);
    if !pattern.contains(WILDCARDS)
        || if is_url { s3.object(pattern)?.head(cancel)?.is_some() } else { Path::new(pattern).exists() }
    {
        return Ok(vec![pattern.into()]);
    }
    let paths = if is_url { matching_objects(pattern, s3, cancel)? } else { matching_files(pattern)? };
    if paths.is_empty() {
        bail!(UNDEFINED_FILE, "no file matches \"{pattern}\"");
    }
    Ok(paths)
}

fn matching_objects(pattern: &str, s3: &Arc<S3>, cancel: &Cancel) -> Result<Vec<PathBuf>> {
    let pattern = Pattern::new(pattern)?;
    let objects = pattern.objects(&s3.object(&pattern.folder)?, cancel)?;
    let mut urls: Vec<_> = objects.into_iter().map(|(url, _)| PathBuf::from(url)).collect();
    urls.sort();
    Ok(urls)
}

fn matching_files(pattern: &str) -> Result<Vec<PathBuf>> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(pattern, options).map_err(|cause| {
        err!(INVALID_PARAMETER_VALUE, "invalid file pattern \"{pattern}\": {}", cause.msg)
    })?;
    let mut paths = paths
        .map(|path| {
            path.map_err(|cause| {
                Error::io(format_args!("list \"{}\"", cause.path().display()), cause.error())
            })
        })
        .collect::<Result<Vec<_>>>()?;
    paths.retain(|path| !path.is_dir());
    Ok(paths)
}

/// An open file. One reader may use it at a time.
pub(crate) struct Input {
    pub(crate) file: File,
    name: String,
    /// Unknown for a pipe, which can be read only once.
    pub(crate) length: Option<u64>,
    /// How far the latest reader has come in the file.
    pub(super) position: Arc<AtomicU64>,
    pub(super) folder_values: Vec<FolderValue>,
}

impl Input {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path);
        Self::of(
            file.map_err(|cause| Error::io(format_args!("open file \"{name}\" for reading"), &cause))?,
            &name,
        )
    }

    /// Opens a file, or a copy of an object in the scratch folder.
    pub(super) fn fetch(path: &Path, s3: &Arc<S3>, context: &StatementContext) -> Result<Self> {
        let Some(url) = path.to_str().filter(|path| objects::is_url(path)) else { return Self::open(path) };
        let object = s3.object(url)?;
        let head = object
            .head(&context.cancel)?
            .ok_or_else(|| err!(UNDEFINED_FILE, "object \"{url}\" does not exist"))?;
        let copy = Self::spool(&context.engine.scratch_folder(), &mut object.pieces(&head, &context.cancel))?;
        Self::of(copy.file, url)
    }

    pub(crate) fn of(file: File, path: &str) -> Result<Self> {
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
            folder_values: folder_values(path),
        })
    }

    /// Keeps a stream in a nameless file, so that it can be read more than once.
    pub(crate) fn spool(folder: &Path, source: super::chunks::Source<'_>) -> Result<Self> {
        let failed =
            |cause| Error::io(format_args!("write a scratch file in \"{}\"", folder.display()), &cause);
        let (mut writer, mut length) = (BufWriter::new(tempfile::tempfile_in(folder).map_err(failed)?), 0);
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
            folder_values: Vec::new(),
        })
    }

    /// Spools a pipe into `folder`.
    pub(crate) fn rereadable(self, folder: &Path) -> Result<Self> {
        if self.length.is_some() { Ok(self) } else { Self::spool(folder, &mut self.blocks()?) }
    }

    pub(crate) fn failure(&self, cause: &io::Error) -> Error {
        match cause.raw_os_error() {
            Some(_) => Error::io(format_args!("read {}", self.name), cause),
            None => err!(BAD_COPY_FILE_FORMAT, "could not decompress {}: {cause}", self.name),
        }
    }

    /// Reads from the start, and decompresses if the first bytes say gzip or zstd.
    pub(crate) fn reader(&self) -> Result<Box<dyn Read + '_>> {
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
    pub(super) fn read_more(&self, reader: &mut dyn Read, bytes: &mut Vec<u8>) -> Result<bool> {
        bytes.reserve(BLOCK_BYTES);
        let length =
            reader.take(BLOCK_BYTES as u64).read_to_end(bytes).map_err(|cause| self.failure(&cause))?;
        Ok(length > 0)
    }

    pub(crate) fn blocks(&self) -> Result<impl FnMut() -> Result<Option<bytes::Bytes>>> {
        let mut reader = self.reader()?;
        Ok(move || {
            let mut block = Vec::new();
            Ok(self.read_more(&mut reader, &mut block)?.then(|| block.into()))
        })
    }
}

struct Counted<'a>(&'a Input);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0.file)
            .read(buffer)
            .inspect(|&length| _ = self.0.position.fetch_add(length as u64, Ordering::Relaxed))
    }
}

/// A file being written, compressed if its name ends in `.gz` or `.zst`.
pub(super) struct Output<'a> {
    path: &'a str,
    writer: Writer,
}

enum Writer {
    Plain(Sink),
    Gzip(Box<GzEncoder<Sink>>),
    Zstd(zstd::Encoder<'static, Sink>),
}

enum Sink {
    /// A pipe or a device.
    Stream(File),
    /// A hidden file, which takes its final name once it is whole and is removed otherwise.
    File {
        staged: NamedTempFile,
        destination: PathBuf,
    },
    Object(Box<Upload>),
}

impl Sink {
    fn local(path: &Path) -> io::Result<Self> {
        // Opening checks that a file may be replaced, and leaves it as it is.
        let (destination, old_permissions) = match File::options().write(true).open(path) {
            Ok(stream) if !stream.metadata()?.is_file() => return Ok(Self::Stream(stream)),
            Ok(old) => (fs::canonicalize(path)?, Some(old.metadata()?.permissions())),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => (path.to_owned(), None),
            Err(cause) => return Err(cause),
        };
        let staged = tempfile::Builder::new()
            .prefix(".seine-export-")
            .permissions(old_permissions.clone().unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(destination.parent().unwrap_or(path))?;
        // The umask applies to a new file, but not to one that is replaced.
        old_permissions.map(|old| staged.as_file().set_permissions(old)).transpose()?;
        Ok(Self::File { staged, destination })
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Stream(stream) => stream.write(bytes),
            Self::File { staged, .. } => staged.as_file_mut().write(bytes),
            // The error keeps its SQLSTATE on its way through a compressor.
            Self::Object(upload) => upload.append(bytes).map(|()| bytes.len()).map_err(io::Error::other),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn unwritten(path: &str, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| Error::io(format_args!("write to file \"{path}\""), &cause))
}

impl<'a> Output<'a> {
    pub(super) fn create(path: &'a str, s3: &Arc<S3>, cancel: &Cancel) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("open file \"{path}\" for writing"), &cause);
        let sink = if objects::is_url(path) {
            let object = s3.object(path)?;
            if object.to_string() != path || path.ends_with('/') {
                bail!(INVALID_NAME, "\"{path}\" is not the URL of an object");
            }
            Sink::Object(Box::new(Upload::new(object, cancel)))
        } else if Path::new(path).is_relative() {
            bail!(INVALID_NAME, "relative path not allowed for COPY to file");
        } else {
            Sink::local(Path::new(path)).map_err(failed)?
        };
        let writer =
            match path.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).as_deref() {
                Some("gz") => Writer::Gzip(Box::new(GzEncoder::new(sink, Compression::default()))),
                Some("zst") => {
                    Writer::Zstd(zstd::Encoder::new(sink, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(failed)?)
                }
                _ => Writer::Plain(sink),
            };
        Ok(Self { path, writer })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = match &mut self.writer {
            Writer::Plain(sink) => sink.write_all(bytes),
            Writer::Gzip(encoder) => encoder.write_all(bytes),
            Writer::Zstd(encoder) => encoder.write_all(bytes),
        };
        written.map_err(|cause| unwritten(self.path, cause))
    }

    pub(super) fn finish(self) -> Result<()> {
        let finished = match self.writer {
            Writer::Plain(sink) => Ok(sink),
            Writer::Gzip(encoder) => encoder.finish(),
            Writer::Zstd(encoder) => encoder.finish(),
        };
        match finished.map_err(|cause| unwritten(self.path, cause))? {
            Sink::Stream(_) => Ok(()),
            Sink::File { staged, destination } => {
                staged.persist(destination).map(drop).map_err(|failed| unwritten(self.path, failed.error))
            }
            Sink::Object(mut upload) => upload.finish(),
        }
    }
}
