//! What sources and flows need of the world: listings, files' contents, and a client that is not there.

mod folder;
mod notify;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow::array::RecordBatch;
use bytes::Bytes;
use ring::digest::{Context, SHA256};
use seine_planner::Env;
use seine_planner::flows::{Fetched, Host, Lister, News, Sighting};
use seine_planner::session::{Client, CopyIn, CopyOut, Field};
use seine_storage::catalog::{Digest, Stamp};
use seine_storage::{Cancel, Error, Result, SqlState, bail, err};

use crate::copy::{self, Channel, Input, Pattern};
use crate::objects::{self, ObjectMeta, S3};
use folder::Folder;

const PIECE_BYTES: u64 = 1 << 20;
const SECOND_MICROS: i64 = 1_000_000;

#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub(crate) s3: Arc<S3>,
}

impl Host for Files {
    fn check_pattern(&self, text: &str) -> Result<Option<Error>> {
        let pattern = Pattern::new(text)?;
        if objects::is_url(text) {
            let prefix = self.s3.object(&pattern.folder)?;
            if prefix.to_string().trim_end_matches('/') != pattern.folder.trim_end_matches('/') {
                bail!(INVALID_NAME, "invalid URL \"{text}\"");
            }
            return Ok(None);
        }
        if !text.starts_with('/') {
            bail!(INVALID_NAME, "a source needs an absolute path or an s3:// URL");
        }
        if !text.ends_with('/') && Path::new(text).is_dir() {
            return Err(err!(WRONG_OBJECT_TYPE, "\"{text}\" is a directory")
                .hint(format!("Write '{text}/*' for the files in it.")));
        }
        let missing = || err!(UNDEFINED_FILE, "folder \"{}\" does not exist yet", pattern.folder);
        Ok((!Path::new(&pattern.folder).is_dir()).then(missing))
    }

    fn lister(&self, text: &str) -> Result<Box<dyn Lister>> {
        let pattern = Pattern::new(text)?;
        Ok(match objects::is_url(text) {
            true => Box::new(Prefix { pattern, s3: self.s3.clone() }),
            false => Box::new(Folder::new(pattern)),
        })
    }

    fn stamp(&self, path: &str) -> Result<Option<Stamp>> {
        if objects::is_url(path) {
            return Ok(self.s3.object(path)?.head(&Cancel::default())?.as_ref().map(object_stamp));
        }
        Ok(folder::regular_file(path)?.as_ref().map(folder::stamp))
    }

    fn fetch(&self, path: &str, stamp: Stamp, scratch: &Path, cancel: &Cancel) -> Result<Option<Fetched>> {
        let mut sum = Context::new(&SHA256);
        let file = match objects::is_url(path) {
            true => self.download(path, stamp, scratch, &mut sum, cancel)?,
            false => read_through(path, stamp, &mut sum, cancel)?,
        };
        let mut digest = Digest::default();
        digest.copy_from_slice(sum.finish().as_ref());
        Ok(file.map(|file| Fetched { file, digest }))
    }

    fn check_options(&self, copy: &CopyIn) -> Result<()> {
        copy::check_options(copy)
    }

    fn client(&self) -> Box<dyn Client> {
        Box::new(Nobody(self.s3.clone()))
    }
}

impl Files {
    fn download(
        &self,
        url: &str,
        stamp: Stamp,
        scratch: &Path,
        sum: &mut Context,
        cancel: &Cancel,
    ) -> Result<Option<File>> {
        let object = self.s3.object(url)?;
        let Some(head) = object.head(cancel)?.filter(|head| object_stamp(head) == stamp) else {
            return Ok(None);
        };
        let mut pieces = object.pieces(&head, cancel);
        let mut summed = || Ok(pieces()?.inspect(|piece| sum.update(piece)));
        match Input::spool(scratch, &mut summed) {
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

fn read_through(path: &str, stamp: Stamp, sum: &mut Context, cancel: &Cancel) -> Result<Option<File>> {
    let failed = |cause| Error::io(format_args!("read file \"{path}\""), &cause);
    // A pipe may have taken the file's place, and must not be waited for.
    let file = match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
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
        sum.update(&piece);
        piece.clear();
    }
    Ok(is_same()?.then_some(file))
}

/// A listing gives milliseconds and a quoted ETag, where other requests may not.
fn object_stamp(object: &ObjectMeta) -> Stamp {
    let tag = ring::digest::digest(
        &SHA256,
        object.e_tag.as_deref().unwrap_or_default().trim_matches('"').as_bytes(),
    );
    let version = tag.as_ref().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    Stamp { bytes: object.size, modified_micros: object.last_modified.timestamp() * SECOND_MICROS, version }
}

/// How long ago a time was.
fn age(seconds: i64, nanos: i64) -> Duration {
    let then = UNIX_EPOCH.checked_add(Duration::new(seconds.max(0) as u64, nanos as u32));
    then.and_then(|then| SystemTime::now().duration_since(then).ok()).unwrap_or_default()
}

/// The objects that match a URL.
#[derive(Debug)]
struct Prefix {
    pattern: Pattern,
    s3: Arc<S3>,
}

impl Lister for Prefix {
    fn list(&mut self, visit: &mut dyn FnMut(Sighting), cancel: &Cancel) -> Result<()> {
        for (url, object) in self.pattern.objects(&self.s3.object(&self.pattern.folder)?, cancel)? {
            let age = age(object.last_modified.timestamp(), 0);
            visit(Sighting { path: url.into(), stamp: object_stamp(&object), age });
        }
        Ok(())
    }

    fn news(&mut self) -> News {
        News::Silent
    }
}

/// A flow's client, which drops the rows of queries and has no STDIN or STDOUT.
struct Nobody(Arc<S3>);

impl Client for Nobody {
    fn describe(&mut self, _: &[Field]) {}

    fn rows(&mut self, _: &RecordBatch, _: &[Field], _: &Env) -> Result<()> {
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

impl Channel for Nobody {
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
