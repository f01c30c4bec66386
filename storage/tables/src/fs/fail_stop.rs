//! Fail-stop: after a failed sync, all further writes are refused.
//!
//! When a sync fails, the system may drop the unwritten pages and report success the next time. From
//! then on nothing says what the disk holds, and only recovery at the next start can find out.

use std::sync::{Arc, OnceLock};
use std::{error, fmt, io};

use super::{File, FileSystem};

/// A folder could not be opened for a sync. No data is in doubt, and a later sync can still succeed.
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
pub(crate) struct FailStop(Arc<OnceLock<String>>);

impl FailStop {
    /// Refuses all further writes. Only the first reason is kept.
    pub(crate) fn trip(&self, reason: String) {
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
                self.trip(format!("a sync of \"{name}\" failed: {cause}"));
            }
        })
    }

    /// Wraps a file system so that its failed syncs trip this, and its writes fail once it has tripped.
    pub(crate) fn protect(&self, inner: Arc<dyn FileSystem>) -> Arc<dyn FileSystem> {
        Arc::new(FailStopFolder { inner, fail_stop: self.clone() })
    }
}

#[derive(Debug)]
struct FailStopFolder {
    inner: Arc<dyn FileSystem>,
    fail_stop: FailStop,
}

impl FailStopFolder {
    fn wrap(&self, name: &str, inner: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(FailStopFile { inner, name: name.to_owned(), fail_stop: self.fail_stop.clone() })
    }
}

impl FileSystem for FailStopFolder {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(name, self.inner.open(name)?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.fail_stop.check()?;
        Ok(self.wrap(name, self.inner.create(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.fail_stop.check()?;
        // After a rename fails for any reason but a full disk, it is unknown which file has the name. That
        // matters for the catalog file, in the top folder. A segment file that moves between subfolders is
        // found in either.
        self.inner.rename(from, to).inspect_err(|cause| {
            if !to.contains('/')
                && !matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            {
                self.fail_stop.trip(format!("replacing \"{to}\" failed: {cause}"));
            }
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.fail_stop.check()?;
        self.inner.remove(name)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.inner.list(folder)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.fail_stop.watch(&format!("{folder}/"), || self.inner.sync_folder(folder))
    }
}

#[derive(Debug)]
struct FailStopFile {
    inner: Arc<dyn File>,
    name: String,
    fail_stop: FailStop,
}

impl File for FailStopFile {
    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.inner.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.fail_stop.check()?;
        self.inner.write_at(offset, bytes)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.fail_stop.check()?;
        self.inner.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        if self.inner.sync_is_atomic() {
            return self.fail_stop.check().and_then(|()| self.inner.sync());
        }
        self.fail_stop.watch(&self.name, || self.inner.sync())
    }
}
