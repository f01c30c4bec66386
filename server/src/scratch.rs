//! The folders that this process spills to.
//!
//! Servers and workers may be given the same `scratch_dirs`. Each locks a numbered folder inside for as
//! long as it lives, so what it finds there at the start is what a crash left, and can go.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use seine_tables::fs::FOLDER_MODE;
use seine_types::{Error, Result};

/// Far more than the processes that one machine would run.
const MAX_SHARERS: usize = 1000;
const NAME_PREFIX: &str = "seine-";

/// An empty folder of this process's own inside `parent`, which is made if need be.
pub(crate) fn claim(parent: &Path) -> Result<PathBuf> {
    let failed = |cause| Error::io(format_args!("use the scratch folder {}", parent.display()), &cause);
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(parent).map_err(failed)?;
    for number in 0..MAX_SHARERS {
        let folder = parent.join(format!("{NAME_PREFIX}{number}"));
        match DirBuilder::new().mode(FOLDER_MODE).create(&folder) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(failed(cause)),
            _ => {}
        }
        // Another user's folder cannot be opened, and a link could lead to anything.
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = rustix::fs::open(&folder, flags, Mode::empty()).map(File::from);
        let Some(lock) = opened.ok().filter(|lock| lock.try_lock().is_ok()) else { continue };
        clear(&folder).map_err(failed)?;
        std::mem::forget(lock);
        return Ok(folder);
    }
    Err(failed(io::Error::other("every folder in it is taken")))
}

/// Whether [`claim`] may empty a folder of this name.
pub(crate) fn is_claimable(name: &OsStr) -> bool {
    let number = name.to_str().and_then(|name| name.strip_prefix(NAME_PREFIX)?.parse::<usize>().ok());
    number.is_some_and(|number| number < MAX_SHARERS)
}

fn clear(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())
        } else {
            fs::remove_file(entry.path())
        }
    })
}
