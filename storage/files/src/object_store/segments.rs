//! Storage's file system, on the objects under one prefix.
//!
//! Storage writes a segment once from start to end and then syncs it, which becomes an upload. Its reads
//! become range requests. A request costs more than the bytes of a few pages do, so a short read also reads
//! ahead, and the next pages of the column chunk are then served from that buffer.
//!
//! Only the [owner](super::owner) removes or replaces objects. A segment's upload is conditional on its name
//! being free, so even a worker, or a server that was frozen while it lost its lease, overwrites nothing.
//! Storage removes the file of a write that failed. That never reaches an object that another process wrote.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{fmt, io};

use bytes::Bytes;
use parking_lot::Mutex;
use seine_tables::fs::{File, FileSystem};
use seine_tables::segment::{FOLDER, SegmentId};
use seine_types::{Cancel, Error, Result, SqlState};

use super::owner::Ownership;
use super::request::Failure;
use super::{Pending, S3, S3Object, Upload};

/// Opening an object reads this much of it, which has a segment's header.
const HEAD_BYTES: u64 = 64;
/// A chunk of eight-byte values that do not compress is about this long.
const READ_AHEAD_BYTES: u64 = 512 << 10;
/// A longer read is most likely a whole chunk, after which comes another column's.
const SHORT_READ_BYTES: u64 = 64 << 10;
const MAX_READ_AHEADS: usize = 32;

#[derive(Debug)]
pub struct StoredSegments {
    prefix: S3Object,
    access: Access,
    opened: AtomicU64,
    /// The latest, oldest first.
    read_ahead: Arc<Mutex<VecDeque<ReadAhead>>>,
}

type Names = Arc<Mutex<BTreeSet<String>>>;

#[derive(Clone, Debug)]
enum Access {
    Owner {
        ownership: Arc<Ownership>,
        /// The files that it has created but not uploaded. An object with such a name is another server's.
        unwritten: Names,
    },
    /// A worker or a check. It may remove only the objects that it has written.
    Guest { written: Names },
    /// The prefix holds a backup, which has no owner: one name always stands for the same bytes.
    Backup,
}

#[derive(Debug)]
struct ReadAhead {
    reader: u64,
    offset: u64,
    bytes: Bytes,
}

impl ReadAhead {
    fn slice(&self, range: &Range<u64>) -> Option<Bytes> {
        let start = range.start.checked_sub(self.offset)?;
        let end = range.end.checked_sub(self.offset)?;
        (end <= self.bytes.len() as u64).then(|| self.bytes.slice(start as usize..end as usize))
    }
}

pub(super) fn as_io(error: Error) -> io::Error {
    let kind = match error.state() {
        SqlState::UNDEFINED_FILE => io::ErrorKind::NotFound,
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, error)
}

fn unsupported(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("an object cannot be {what}"))
}

impl StoredSegments {
    /// For a process that does not own the objects.
    pub fn at(s3: &Arc<S3>, location: &str) -> Result<Arc<Self>> {
        Ok(Self::new(s3.prefix(location)?, Access::Guest { written: Names::default() }))
    }

    pub fn of_backup(s3: &Arc<S3>, url: &str) -> Result<Arc<Self>> {
        Ok(Self::new(s3.prefix(url)?, Access::Backup))
    }

    pub(super) fn owned(prefix: S3Object, ownership: Arc<Ownership>) -> Arc<Self> {
        Self::new(prefix, Access::Owner { ownership, unwritten: Names::default() })
    }

    fn new(prefix: S3Object, access: Access) -> Arc<Self> {
        Arc::new(Self { prefix, access, opened: AtomicU64::new(0), read_ahead: Arc::default() })
    }

    /// Starts an upload that replaces any object of that name.
    pub(super) fn overwrite(&self, name: &str) -> Arc<dyn File> {
        self.writer(name, Upload::new(self.prefix.join(name), &Cancel::default()))
    }

    fn writer(&self, name: &str, upload: Upload) -> Arc<dyn File> {
        Arc::new(Writer {
            name: name.to_owned(),
            access: self.access.clone(),
            upload: Mutex::new(Some(upload)),
            size: AtomicU64::new(0),
        })
    }

    fn require_lease(&self) -> io::Result<()> {
        match &self.access {
            Access::Owner { ownership, .. } => ownership.require_lease().map_err(as_io),
            Access::Guest { .. } => Err(unsupported("replaced by a process that does not own it")),
            Access::Backup => Ok(()),
        }
    }

    fn remove_now(&self, name: &str) -> io::Result<()> {
        self.prefix.join(name).remove(&Cancel::default()).map_err(as_io)
    }

    /// Removes an object in the background, retrying through an outage. Each attempt first renews the lease,
    /// which fences off every copy of the data folder that still lists the segment.
    fn remove_later(&self, name: &str, ownership: &Arc<Ownership>) {
        let asked_at = Instant::now();
        let object = self.prefix.join(name);
        let ownership = ownership.clone();
        let attempt = move || {
            let request = object.removal();
            let ownership = ownership.clone();
            async move {
                ownership.renew_since(asked_at).await.map_err(|error| match error.state() {
                    SqlState::IO_ERROR => Failure::Transient(error),
                    _ => Failure::Permanent(error),
                })?;
                request.attempt().await.map(drop)
            }
        };
        self.prefix.s3.remove_in_background(attempt, || ());
    }
}

impl FileSystem for StoredSegments {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let object = self.prefix.join(name);
        let first = object.start_range(0..HEAD_BYTES, None).and_then(|read| read.wait(&Cancel::default()));
        let first = first.map_err(as_io)?;
        Ok(Arc::new(Reader {
            object,
            // A copy, so as not to keep the connection's whole buffer.
            head: Bytes::copy_from_slice(&first.bytes),
            size: first.object_size,
            number: self.opened.fetch_add(1, Ordering::Relaxed),
            read_ahead: self.read_ahead.clone(),
        }))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        match &self.access {
            Access::Backup => return Ok(self.overwrite(name)),
            Access::Owner { unwritten, .. } => _ = unwritten.lock().insert(name.to_owned()),
            Access::Guest { .. } => {}
        }
        Ok(self.writer(name, Upload::new(self.prefix.join(name), &Cancel::default()).exclusive()))
    }

    /// A copy and a removal. A crash between them leaves the object under both names.
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.require_lease()?;
        // Where removal is denied, every start would make one more copy of a segment that it sets aside.
        // Removing a name that is not in use finds that out first.
        if from.starts_with(FOLDER) {
            self.remove_now(&format!("{from}.probe"))?;
        }
        self.prefix.join(from).copy_to(&self.prefix.join(to), &Cancel::default()).map_err(as_io)?;
        self.remove_now(from).unwrap_or_else(|cause| tracing::warn!("{cause}"));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match &self.access {
            Access::Guest { written } => {
                let is_own = written.lock().remove(name);
                if is_own { self.remove_now(name) } else { Ok(()) }
            }
            // A segment's name is never used again, so its removal can wait.
            Access::Owner { ownership, unwritten } if SegmentId::of_file(name).is_some() => {
                let is_unwritten = unwritten.lock().remove(name);
                if !is_unwritten {
                    self.remove_later(name, ownership);
                }
                Ok(())
            }
            Access::Owner { .. } | Access::Backup => {
                self.require_lease().and_then(|()| self.remove_now(name))
            }
        }
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let objects = self.prefix.join(folder).list(false, &Cancel::default()).map_err(as_io)?;
        // A new backup must not take a prefix for empty whose objects all lie deeper: it could remove them.
        if objects.is_empty() && folder.is_empty() && matches!(self.access, Access::Backup) {
            let deeper = self.prefix.any_below(&Cancel::default()).map_err(as_io)?;
            return Ok(deeper.into_iter().map(|object| object.key).collect());
        }
        Ok(objects.iter().map(|object| object.name().to_owned()).collect())
    }

    /// An object is durable once it is written.
    fn sync_folder(&self, _folder: &str) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
struct Reader {
    object: S3Object,
    head: Bytes,
    size: u64,
    /// Tells its windows from those of other readers.
    number: u64,
    read_ahead: Arc<Mutex<VecDeque<ReadAhead>>>,
}

impl Reader {
    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let request = |range| Ok(self.object.start_range(range, None)?.wait(&Cancel::default())?.bytes);
        let find =
            |buffer: &ReadAhead| if buffer.reader == self.number { buffer.slice(&range) } else { None };
        if let Some(bytes) = self.read_ahead.lock().iter().find_map(find) {
            return Ok(bytes);
        }
        if range.end - range.start > SHORT_READ_BYTES {
            return request(range);
        }
        let bytes = request(range.start..self.size.min(range.start + READ_AHEAD_BYTES))?;
        let buffer = ReadAhead { reader: self.number, offset: range.start, bytes };
        let bytes = buffer.slice(&range).unwrap_or_default();
        let mut read_ahead = self.read_ahead.lock();
        if read_ahead.len() == MAX_READ_AHEADS {
            read_ahead.pop_front();
        }
        read_ahead.push_back(buffer);
        Ok(bytes)
    }
}

impl File for Reader {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let end = offset + buffer.len() as u64;
        let bytes = if end > self.size || buffer.is_empty() {
            Bytes::new()
        } else if end <= self.head.len() as u64 {
            self.head.slice(offset as usize..end as usize)
        } else {
            self.fetch(offset..end).map_err(as_io)?
        };
        if bytes.len() != buffer.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer.copy_from_slice(&bytes);
        Ok(())
    }

    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> io::Result<()> {
        Err(unsupported("changed"))
    }

    fn resize(&self, _size: u64) -> io::Result<()> {
        Err(unsupported("changed"))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

struct Writer {
    name: String,
    access: Access,
    /// Until it is synced.
    upload: Mutex<Option<Upload>>,
    size: AtomicU64,
}

impl Writer {
    fn finish(&self, mut upload: Upload) -> Result<()> {
        let (ownership, unwritten) = match &self.access {
            Access::Owner { ownership, unwritten } => (ownership.clone(), unwritten),
            Access::Backup => return upload.finish(),
            Access::Guest { written } => {
                return upload.finish().map(|()| _ = written.lock().insert(self.name.clone()));
            }
        };
        ownership.require_lease()?;
        // The renewal outdates every copy of the folder from before this segment. It runs beside the upload.
        let now = Instant::now();
        let renewal = Pending::start(async move { ownership.renew_since(now).await })?;
        let uploaded = upload.finish();
        // After any other failure the upload may have arrived all the same.
        let is_name_taken = uploaded.as_ref().is_err_and(|error| error.state() == SqlState::DUPLICATE_FILE);
        if !is_name_taken {
            unwritten.lock().remove(&self.name);
        }
        uploaded?;
        renewal.wait(&Cancel::default())
    }
}

impl File for Writer {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size.load(Ordering::Relaxed))
    }

    fn read_at(&self, _offset: u64, _buffer: &mut [u8]) -> io::Result<()> {
        Err(unsupported("read while it is written"))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut upload = self.upload.lock();
        let is_at_end = offset == self.size.load(Ordering::Relaxed);
        let upload = upload.as_mut().filter(|_| is_at_end).ok_or_else(|| unsupported("changed"))?;
        self.size.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        upload.append(bytes).map_err(as_io)
    }

    fn resize(&self, _size: u64) -> io::Result<()> {
        Err(unsupported("resized"))
    }

    fn sync(&self) -> io::Result<()> {
        let upload = self.upload.lock().take();
        self.finish(upload.ok_or_else(|| unsupported("written twice"))?).map_err(as_io)
    }

    fn sync_is_atomic(&self) -> bool {
        true
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").finish_non_exhaustive()
    }
}
