//! Proof that a segment file was never committed, so that a start may delete what a crash left.
//!
//! A new segment file gets a second name, a hard link in `uncommitted/`. The link is removed, durably,
//! before any commit lists the file. So a file that still has its link is in no catalog, older or newer.
//! The proof is part of the file itself: putting back an older copy of `uncommitted/` links nothing.
//!
//! Where there are no hard links, as in an object store, there is no proof, and leftovers are set aside.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use seine_types::Result;

use crate::fs::files::{bare_name, failed, remove_if_present};
use crate::fs::{File, FileSystem};
use crate::segment;

const FOLDER: &str = "uncommitted";

fn link_name(file: &str) -> String {
    format!("{FOLDER}/{}", bare_name(file))
}

/// A data folder that links each new segment file.
#[derive(Debug)]
pub(crate) struct UncommittedLinks {
    inner: Arc<dyn FileSystem>,
    /// The segment files that have a link.
    linked: Mutex<BTreeSet<String>>,
}

impl UncommittedLinks {
    pub(crate) fn new(inner: Arc<dyn FileSystem>) -> Self {
        Self { inner, linked: Mutex::default() }
    }

    /// Durably removes the links of files that a commit is about to list.
    pub(crate) fn release(&self, files: &[String]) -> Result<()> {
        let linked: Vec<_> = files.iter().filter(|file| self.linked.lock().contains(*file)).collect();
        if linked.is_empty() {
            return Ok(());
        }
        linked.iter().try_for_each(|file| remove_if_present(&*self.inner, &link_name(file)))?;
        self.inner.sync_folder(FOLDER).map_err(failed("sync folder", FOLDER))?;
        linked.into_iter().for_each(|file| _ = self.linked.lock().remove(file));
        Ok(())
    }
}

/// Whether a file still has its link, which proves that no commit has listed it.
pub(crate) fn has_link(fs: &dyn FileSystem, file: &str) -> bool {
    fs.are_linked(file, &link_name(file))
}

/// Removes the links that an earlier run left.
pub(crate) fn clear(fs: &dyn FileSystem) -> Result<()> {
    let names = fs.list(FOLDER).map_err(failed("list folder", FOLDER))?;
    names.iter().try_for_each(|name| remove_if_present(fs, &link_name(name)))
}

impl FileSystem for UncommittedLinks {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let file = self.inner.create(name)?;
        if name.starts_with(segment::FOLDER) {
            // A link that reports an I/O error may have been made all the same.
            let is_refused = |cause: io::Error| cause.kind() == io::ErrorKind::Unsupported;
            if !self.inner.link(name, &link_name(name)).is_err_and(is_refused) {
                self.linked.lock().insert(name.to_owned());
            }
        }
        Ok(file)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.inner.remove(name)?;
        if self.linked.lock().remove(name) {
            // The next start removes a link that stays.
            _ = self.inner.remove(&link_name(name));
        }
        Ok(())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.inner.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.inner.rename(from, to)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.inner.list(folder)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.inner.sync_folder(folder)
    }
}
