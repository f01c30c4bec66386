//! The input and output of sources and flows: listing folders and buckets, reading files, and COPY.

mod content;
mod events;
mod folder;
mod writers;

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow::array::RecordBatch;
use bytes::Bytes;
use ring::digest::{SHA256, digest};
use rustix::fs::{Mode, OFlags};
use seine_engine::StatementContext;
use seine_engine::session::{Client, CopyIn, CopyOut, ResultField};
use seine_engine::sources::{
    FetchRequest, FetchedFile, FileEvents, FilePrefix, ListedFile, Lister, SourceHost, WriterStatus,
};
use seine_files::io::{InputFile, Pattern};
use seine_files::object_store::{self, ObjectMeta, S3};
use seine_parser::syntax::NamedOption;
use seine_tables::catalog::{FileStamp, Packing};
use seine_types::{Cancel, Error, EvalContext, Result, SqlState, Type, bail, err};

use crate::copy::{self, Channel};
use crate::protected;
use content::{Scan, short_hash};
use folder::Folder;

const PIECE_BYTES: u64 = 1 << 20;
const SECOND_MICROS: i64 = 1_000_000;

#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub(crate) s3: Arc<S3>,
}

impl SourceHost for Files {
    fn check_pattern(&self, text: &str, is_superuser: bool) -> Result<Option<Error>> {
        let pattern = Pattern::new(text)?;
        if object_store::is_url(text) {
            let prefix = self.s3.object(&pattern.folder)?;
            if prefix.to_string().trim_end_matches('/') != pattern.folder.trim_end_matches('/') {
                bail!(INVALID_NAME, "invalid URL \"{text}\"");
            }
            return protected::check_read(&pattern.folder, is_superuser).map(|()| None);
        }
        if !text.starts_with('/') {
            bail!(INVALID_NAME, "a source needs an absolute path or an s3:// URL");
        }
        protected::check_read(&pattern.folder, is_superuser)?;
        if !text.ends_with('/') && Path::new(text).is_dir() {
            return Err(err!(WRONG_OBJECT_TYPE, "\"{text}\" is a directory")
                .hint(format!("Write '{text}/*' for the files in it.")));
        }
        let missing = || err!(UNDEFINED_FILE, "folder \"{}\" does not exist yet", pattern.folder);
        Ok((!Path::new(&pattern.folder).is_dir()).then(missing))
    }

    fn lister(&self, text: &str) -> Result<Box<dyn Lister>> {
        let pattern = Pattern::new(text)?;
        Ok(match object_store::is_url(text) {
            true => Box::new(Objects { pattern, s3: self.s3.clone() }),
            false => Box::new(Folder::new(pattern)),
        })
    }

    fn stamp(&self, path: &str) -> Result<Option<FileStamp>> {
        if object_store::is_url(path) {
            return Ok(self.s3.object(path)?.head(&Cancel::default())?.as_ref().map(object_stamp));
        }
        Ok(folder::regular_file(path)?.as_ref().map(folder::stamp))
    }

    fn fetch(&self, request: &FetchRequest<'_>) -> Result<Option<FetchedFile>> {
        let path = &**request.path;
        protected::check_read(path, request.is_superuser)?;
        let is_url = object_store::is_url(path);
        let mut scan = Scan::new(request, false);
        let file =
            if is_url { self.download(request, &mut scan)? } else { read_through(request, &mut scan)? };
        let Some(file) = file else { return Ok(None) };
        let mut prefixes = std::mem::take(&mut scan.prefixes);
        let mut ending = scan.ending();
        // Each appended member of a compressed file is complete, but its text may end within a row.
        let has_grown = prefixes.iter().any(|prefix| prefix.bytes < request.stamp.bytes);
        if (request.unpacks || has_grown) && scan.packing() == Packing::Compressed {
            let input = input_of(&file, path)?;
            let mut blocks = input.blocks()?;
            let mut unpacked = Scan::new(request, true);
            while let Some(block) = blocks()? {
                request.cancel.check()?;
                unpacked.update(&block);
            }
            prefixes.append(&mut unpacked.prefixes);
            if has_grown {
                ending = unpacked.ending();
            }
        }
        let identity = file.metadata().ok().filter(|_| !is_url).as_ref().and_then(identity);
        Ok(Some(FetchedFile {
            file,
            digest: scan.digest(),
            identity,
            anchor: scan.anchor,
            packing: scan.packing(),
            ending,
            prefixes,
        }))
    }

    fn copy_prefix(
        &self,
        request: &FetchRequest<'_>,
        fetched: &FetchedFile,
        prefix: &FilePrefix,
    ) -> Result<File> {
        let input = input_of(&fetched.file, request.path)?;
        let mut reader: Box<dyn Read> = match prefix.is_unpacked {
            true => input.reader()?,
            false => {
                (&input.file).rewind().map_err(|cause| input.failure(&cause))?;
                Box::new(&input.file)
            }
        };
        let mut rest = reader.by_ref().take(prefix.bytes);
        let mut pieces = || {
            request.cancel.check()?;
            let mut piece = Vec::new();
            rest.by_ref().take(PIECE_BYTES).read_to_end(&mut piece).map_err(|cause| input.failure(&cause))?;
            Ok((!piece.is_empty()).then(|| piece.into()))
        };
        Ok(InputFile::spool(request.scratch, &mut pieces)?.file)
    }

    fn check_options(
        &self,
        options: &[NamedOption],
        columns: &[(String, Type)],
        context: &EvalContext,
    ) -> Result<()> {
        copy::load_options(options, columns, context).map(drop)
    }
}

impl Files {
    /// The client for one run of a flow.
    pub(crate) fn client(&self) -> Box<dyn Client> {
        Box::new(FlowClient(self.s3.clone()))
    }

    fn download(&self, request: &FetchRequest<'_>, scan: &mut Scan<'_>) -> Result<Option<File>> {
        let FetchRequest { path, stamp, scratch, cancel, .. } = *request;
        let object = self.s3.object(path)?;
        let Some(head) = object.head(cancel)?.filter(|head| object_stamp(head) == stamp) else {
            return Ok(None);
        };
        let mut pieces = object.pieces(&head, cancel);
        let mut summed = || Ok(pieces()?.inspect(|piece| scan.update(piece)));
        match InputFile::spool(scratch, &mut summed) {
            // It was replaced or removed meanwhile.
            Err(error)
                if [SqlState::SERIALIZATION_FAILURE, SqlState::UNDEFINED_FILE].contains(&error.state()) =>
            {
                Ok(None)
            }
            input => Ok(Some(input?.file)),
        }
    }
}

/// Does not block, in case a named pipe has replaced the file.
fn open(path: &str) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn input_of(file: &File, path: &str) -> Result<InputFile> {
    InputFile::of(
        file.try_clone().map_err(|cause| Error::io(format_args!("read file \"{path}\""), &cause))?,
        path,
    )
}

/// An inode's number is used again once its file is gone, so it identifies a file only with the time of birth.
fn identity(file: &Metadata) -> Option<u64> {
    let born = file.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(born.as_nanos() as u64 ^ file.ino().reverse_bits())
}

fn read_through(request: &FetchRequest<'_>, scan: &mut Scan<'_>) -> Result<Option<File>> {
    let FetchRequest { path, stamp, cancel, .. } = *request;
    let failed = |cause| Error::io(format_args!("read file \"{path}\""), &cause);
    let file = match open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.map_err(failed)?,
    };
    let is_same = || file.metadata().map(|metadata| folder::stamp(&metadata) == stamp).map_err(failed);
    if !is_same()? {
        return Ok(None);
    }
    let mut piece = Vec::with_capacity(PIECE_BYTES.min(stamp.bytes) as usize);
    while (&file).take(PIECE_BYTES).read_to_end(&mut piece).map_err(failed)? > 0 {
        cancel.check()?;
        scan.update(&piece);
        piece.clear();
    }
    Ok(is_same()?.then_some(file))
}

/// A listing gives milliseconds and a quoted ETag, where other requests may not.
fn object_stamp(object: &ObjectMeta) -> FileStamp {
    let tag = object.e_tag.as_deref().unwrap_or_default().trim_matches('"');
    let version = short_hash(digest(&SHA256, tag.as_bytes()).as_ref());
    FileStamp {
        bytes: object.size,
        modified_micros: object.last_modified.timestamp() * SECOND_MICROS,
        version,
    }
}

/// How long ago a time was.
fn age(seconds: i64, nanos: i64) -> Duration {
    let then = UNIX_EPOCH.checked_add(Duration::new(seconds.max(0) as u64, nanos as u32));
    then.and_then(|then| SystemTime::now().duration_since(then).ok()).unwrap_or_default()
}

/// The objects that match a URL.
#[derive(Debug)]
struct Objects {
    pattern: Pattern,
    s3: Arc<S3>,
}

impl Lister for Objects {
    fn list(&mut self, visit: &mut dyn FnMut(ListedFile), cancel: &Cancel) -> Result<()> {
        for (url, object) in self.pattern.objects(&self.s3.object(&self.pattern.folder)?, cancel)? {
            let age = age(object.last_modified.timestamp(), 0);
            visit(ListedFile { path: url.into(), stamp: object_stamp(&object), age });
        }
        Ok(())
    }

    fn events(&mut self) -> FileEvents {
        FileEvents::Unsupported
    }

    /// An object appears only once its upload is complete.
    fn writer(&mut self, _: &str) -> WriterStatus {
        WriterStatus::Closed
    }
}

/// A flow's client, which drops the rows of queries and has no STDIN or STDOUT.
struct FlowClient(Arc<S3>);

impl Client for FlowClient {
    fn describe(&mut self, _: &[ResultField]) {}

    fn rows(&mut self, _: &RecordBatch, _: &[ResultField], _: &StatementContext) -> Result<()> {
        Ok(())
    }

    fn complete(&mut self, _: &str) {}

    fn copy_in(&mut self, copy: &mut CopyIn) -> Result<()> {
        copy::read(copy, &self.0.clone(), self)
    }

    fn copy_out(&mut self, copy: CopyOut) -> Result<u64> {
        copy::write(copy, &self.0.clone(), self)
    }
}

fn no_channel() -> Error {
    err!(FEATURE_NOT_SUPPORTED, "a flow has no STDIN or STDOUT to COPY with")
}

impl Channel for FlowClient {
    fn begin_receiving(&mut self, _: bool, _: usize) -> Result<()> {
        Err(no_channel())
    }

    fn receive(&mut self) -> Result<Option<Bytes>> {
        Err(no_channel())
    }

    fn begin_sending(&mut self, _: bool, _: usize) -> Result<()> {
        Err(no_channel())
    }

    fn send(&mut self, _: &[u8], _: &[usize]) -> Result<()> {
        Err(no_channel())
    }
}
