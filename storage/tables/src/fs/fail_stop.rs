//! Stops all writing after a failed sync.
//!
//! When a sync fails, the system may drop the unwritten pages and report success the next time. From
//! then on nothing says what the disk holds, and only recovery at the next start can find out.

use std::sync::{Arc, OnceLock};
use std::{error, fmt, io};

use super::{File, FileSystem};

/// A folder could not be opened to be synced. Nothing is in doubt then, and a later sync can do the job.
#[derive(Debug)]
pub(super) struct SyncNotAttempted(pub(super) io::Error);

impl SyncNotAttempted {
    pub(super) fn wrap(cause: io::Error) -> io::Error {
        io::Error::new(cause.kind(), Self(cause))
    }

    pub(super) fn inside(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl fmt::Display for SyncNotAttempted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl error::Error for SyncNotAttempted {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&self.0)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Fuse(Arc<OnceLock<String>>);

impl Fuse {
    /// The first reason stands.
    pub(crate) fn blow(&self, reason: String) {
        self.0.get_or_init(|| {
            tracing::error!("{reason}; nothing more will be written until the server is restarted");
            reason
        });
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        match self.0.get() {
            None => Ok(()),
            Some(reason) => {
                Err(io::Error::other(format!("writing has stopped until a restart, since {reason}")))
            }
        }
    }

    fn watch(&self, name: &str, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.check()?;
        sync().inspect_err(|cause| {
            if SyncNotAttempted::inside(cause).is_none() {
                self.blow(format!("a sync of \"{name}\" failed: {cause}"));
            }
        })
    }

    /// The same folder, behind this fuse.
    pub(crate) fn protect(&self, inner: Arc<dyn FileSystem>) -> Arc<dyn FileSystem> {
        Arc::new(FusedFolder { inner, fuse: self.clone() })
    }
}

#[derive(Debug)]
struct FusedFolder {
    inner: Arc<dyn FileSystem>,
    fuse: Fuse,
}

impl FusedFolder {
    fn wrap(&self, name: &str, inner: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(FusedFile { inner, name: name.to_owned(), fuse: self.fuse.clone() })
    }
}

impl FileSystem for FusedFolder {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(name, self.inner.open(name)?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.fuse.check()?;
        Ok(self.wrap(name, self.inner.create(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.fuse.check()?;
        // Unless it was for want of room, nothing says which file now has the name. That matters for the
        // catalog, at the top. A segment that is moved between subfolders is found in either.
        self.inner.rename(from, to).inspect_err(|cause| {
            if !to.contains('/')
                && !matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            {
                self.fuse.blow(format!("replacing \"{to}\" failed: {cause}"));
            }
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.fuse.check()?;
        self.inner.remove(name)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.inner.list(folder)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.fuse.watch(&format!("{folder}/"), || self.inner.sync_folder(folder))
    }
}

#[derive(Debug)]
struct FusedFile {
    inner: Arc<dyn File>,
    name: String,
    fuse: Fuse,
}

impl File for FusedFile {
    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.inner.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.fuse.check()?;
        self.inner.write_at(offset, bytes)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.fuse.check()?;
        self.inner.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        if self.inner.sync_is_atomic() {
            return self.fuse.check().and_then(|()| self.inner.sync());
        }
        self.fuse.watch(&self.name, || self.inner.sync())
    }
}
