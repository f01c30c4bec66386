//! The files that match a pattern on this machine.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use seine_engine::sources::{FileEvents, ListedFile, Lister, WriterStatus};
use seine_files::io::Pattern;
use seine_tables::catalog::FileStamp;
use seine_types::{Cancel, Error, Result};

use super::events::{Event, FolderWatcher};
use super::writers::{self, Writers};
use super::{SECOND_MICROS, age};

/// A file's time is cut to the years 1 to 9999, since any writer can set it.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

#[derive(Debug)]
pub(super) struct Folder {
    pattern: Pattern,
    /// `None` if the system would not watch every folder of the last listing.
    watcher: Option<FolderWatcher>,
    writers: Writers,
    /// The matching paths that have changed since `events` was last called.
    changed: BTreeSet<Arc<str>>,
    /// Whether events were lost since then, so that a listing is needed.
    missed: bool,
}

pub(super) fn stamp(file: &Metadata) -> FileStamp {
    let changed_nanos =
        (file.ctime() as u64).wrapping_mul(1_000_000_000).wrapping_add(file.ctime_nsec() as u64);
    let seconds = file.mtime().clamp(*SECONDS.start(), *SECONDS.end());
    FileStamp {
        bytes: file.len(),
        modified_micros: seconds * SECOND_MICROS + file.mtime_nsec() / 1000,
        version: changed_nanos ^ file.ino().reverse_bits(),
    }
}

fn is_gone(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// `None` for anything but a regular file or a link to one.
pub(super) fn regular_file(path: &str) -> Result<Option<Metadata>> {
    match fs::metadata(path) {
        Ok(file) => Ok(file.is_file().then_some(file)),
        Err(cause) if is_gone(&cause) || fs::symlink_metadata(path).is_ok_and(|link| link.is_symlink()) => {
            Ok(None)
        }
        Err(cause) => Err(Error::io(format_args!("look at file \"{path}\""), &cause)),
    }
}

impl Folder {
    pub(super) fn new(pattern: Pattern) -> Self {
        Self { pattern, watcher: None, writers: Writers::default(), changed: BTreeSet::new(), missed: false }
    }

    fn take_events(&mut self) {
        let Some(watcher) = &mut self.watcher else {
            self.writers = Writers::default();
            return;
        };
        watcher.drain(&mut |event| match event {
            Event::File(path, change) => {
                self.writers.note(&path, change);
                if self.pattern.matches(&path) {
                    self.changed.insert(path.into());
                }
            }
            Event::Subfolder => self.missed |= self.pattern.has_subfolders(),
            Event::Lost => {
                self.writers = Writers::default();
                self.missed = true;
            }
        });
    }

    /// `folder` ends with a slash.
    fn walk(
        &mut self,
        folder: &str,
        depth: usize,
        visit: &mut dyn FnMut(ListedFile),
        cancel: &Cancel,
    ) -> Result<()> {
        let failed = |cause| Error::io(format_args!("list folder \"{folder}\""), &cause);
        let entries = match fs::read_dir(folder) {
            Err(cause) if depth > 0 && is_gone(&cause) => return Ok(()),
            entries => entries.map_err(failed)?,
        };
        // The watch starts before the first entry is read, so every change is in the listing or in an event.
        self.watcher.take_if(|watcher| watcher.watch(folder).is_err());
        let mut path = folder.to_owned();
        for entry in entries {
            cancel.check()?;
            let entry = entry.map_err(failed)?;
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
            path.replace_range(folder.len().., &name);
            // Under `**`, a link to a folder could lead in a circle.
            let may_be_folder = kind.is_dir() || kind.is_symlink() && !self.pattern.is_recursive;
            if may_be_folder && self.pattern.enters(&name, depth) {
                self.walk(&format!("{path}/"), depth + 1, visit, cancel)?;
            } else if self.pattern.matches(&path) {
                // An entry's own metadata spares the system a walk down the path.
                let file = entry.metadata().ok().filter(Metadata::is_file);
                if let Some(file) = file.map_or_else(|| regular_file(&path), |file| Ok(Some(file)))? {
                    visit(ListedFile {
                        path: path.as_str().into(),
                        stamp: stamp(&file),
                        age: age(file.ctime(), file.ctime_nsec()),
                    });
                }
            }
        }
        Ok(())
    }
}

impl Lister for Folder {
    fn list(&mut self, visit: &mut dyn FnMut(ListedFile), cancel: &Cancel) -> Result<()> {
        self.watcher = self.watcher.take().or_else(|| FolderWatcher::new().ok());
        self.walk(&self.pattern.folder.clone(), 0, visit, cancel)
    }

    fn events(&mut self) -> FileEvents {
        self.take_events();
        let changed = std::mem::take(&mut self.changed);
        let missed = std::mem::take(&mut self.missed);
        match self.watcher {
            None => FileEvents::Unsupported,
            Some(_) if missed => FileEvents::Missed,
            Some(_) => FileEvents::Paths(changed.into_iter().collect()),
        }
    }

    fn writer(&mut self, path: &str) -> WriterStatus {
        let by_lease = writers::by_lease(path);
        if !matches!(by_lease, WriterStatus::Unknown(_)) {
            return by_lease;
        }
        self.take_events();
        self.writers.writer(path).unwrap_or(by_lease)
    }
}
