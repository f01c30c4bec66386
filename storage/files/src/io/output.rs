//! A file or an object to write, which appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use seine_types::{Cancel, Error, Result, bail};
use tempfile::NamedTempFile;

use crate::object_store::{self, S3, Upload};

/// A file being written, compressed if its name ends in `.gz` or `.zst`.
pub struct OutputFile<'a> {
    path: &'a str,
    writer: Writer,
}

enum Writer {
    Plain(Destination),
    Gzip(Box<GzEncoder<Destination>>),
    Zstd(zstd::Encoder<'static, Destination>),
}

enum Destination {
    /// A pipe or a device.
    Stream(File),
    /// A hidden file, which takes its final name once it is whole and is removed otherwise.
    File {
        staged: NamedTempFile,
        destination: PathBuf,
    },
    Object(Box<Upload>),
}

impl Destination {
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

impl Write for Destination {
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

impl<'a> OutputFile<'a> {
    pub fn create(path: &'a str, s3: &Arc<S3>, cancel: &Cancel) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("open file \"{path}\" for writing"), &cause);
        let sink = if object_store::is_url(path) {
            let object = s3.object(path)?;
            if object.to_string() != path || path.ends_with('/') {
                bail!(INVALID_NAME, "\"{path}\" is not the URL of an object");
            }
            Destination::Object(Box::new(Upload::new(object, cancel)))
        } else if Path::new(path).is_relative() {
            bail!(INVALID_NAME, "relative path not allowed for COPY to file");
        } else {
            Destination::local(Path::new(path)).map_err(failed)?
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

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = match &mut self.writer {
            Writer::Plain(sink) => sink.write_all(bytes),
            Writer::Gzip(encoder) => encoder.write_all(bytes),
            Writer::Zstd(encoder) => encoder.write_all(bytes),
        };
        written.map_err(|cause| unwritten(self.path, cause))
    }

    pub fn finish(self) -> Result<()> {
        let finished = match self.writer {
            Writer::Plain(sink) => Ok(sink),
            Writer::Gzip(encoder) => encoder.finish(),
            Writer::Zstd(encoder) => encoder.finish(),
        };
        match finished.map_err(|cause| unwritten(self.path, cause))? {
            Destination::Stream(_) => Ok(()),
            Destination::File { staged, destination } => {
                staged.persist(destination).map(drop).map_err(|failed| unwritten(self.path, failed.error))
            }
            Destination::Object(mut upload) => upload.finish(),
        }
    }
}
