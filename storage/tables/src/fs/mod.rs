//! The file system interface through which all access to a data folder goes. Tests substitute a faulty
//! disk.

mod descriptors;
mod fail_stop;
pub(crate) mod files;
mod local;

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

pub(crate) use descriptors::descriptor_limit;
pub(crate) use fail_stop::FailStop;
pub use local::{FILE_MODE, FOLDER_MODE, LocalFileSystem};

use fail_stop::SyncNotAttempted;

/// A folder of files. Names are relative, with `/` between a subfolder and a file.
pub trait FileSystem: Debug + Send + Sync {
    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Makes an empty file, and its subfolder if need be. The name must be new.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Replaces any file at `to`, and makes its subfolder if need be.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// The bare names of the files in a subfolder; none if it is missing.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Makes the creations, renames and removals in a subfolder (`""` is the top) durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    /// Gives a file a second name, as a hard link, and makes its subfolder if need be.
    fn link(&self, _name: &str, _link: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Whether two names are known to be those of one file.
    fn are_linked(&self, _name: &str, _link: &str) -> bool {
        false
    }
}

pub trait File: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills the whole buffer or fails.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Makes every earlier write durable.
    fn sync(&self) -> io::Result<()>;
    /// Whether a failed sync puts nothing in doubt but this file, as when the sync is an upload.
    fn sync_is_atomic(&self) -> bool {
        false
    }
}
