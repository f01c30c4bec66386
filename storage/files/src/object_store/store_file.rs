//! A data folder's file `store`, which has the URL of its segments if they lie in the object store.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use seine_tables::fs::FileSystem;
use seine_types::{Error, Result, bail, err};

use super::{S3Object, is_url};

const NAME: &str = "store";
const DRAFT_NAME: &str = "store.draft";

pub(super) struct StoreFile {
    pub(super) location: String,
    /// Format 1 had no ownership tokens, and told a copy from its original by the folder's inode number.
    inode_line: Option<String>,
}

impl StoreFile {
    /// `None` if the folder's segments are local.
    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        let text = match fs::read_to_string(folder.join(NAME)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|cause| Error::io(format_args!("read file \"{NAME}\""), &cause))?,
        };
        let mut lines = text.lines().map(str::to_owned);
        let Some(location) = lines.next().filter(|line| is_url(line)) else {
            bail!(DATA_CORRUPTED, "file \"{NAME}\" is damaged: it does not start with a URL");
        };
        Ok(Some(Self { location, inode_line: lines.next() }))
    }

    /// Replaces the file, whole or not at all.
    pub(super) fn write(folder: &dyn FileSystem, location: &str) -> Result<()> {
        // A crash may have left one.
        _ = folder.remove(DRAFT_NAME);
        let replace = || {
            let file = folder.create(DRAFT_NAME)?;
            file.write_at(0, format!("{location}\n").as_bytes())?;
            file.sync()?;
            folder.rename(DRAFT_NAME, NAME)?;
            folder.sync_folder("")
        };
        replace().map_err(|cause| Error::io(format_args!("write file \"{NAME}\""), &cause))
    }

    pub(super) fn is_of_format_1(&self) -> bool {
        self.inode_line.is_some()
    }

    /// Refuses a copy of a folder of format 1.
    pub(super) fn require_same_inode(&self, folder: &Path) -> Result<()> {
        let Some(line) = &self.inode_line else { return Ok(()) };
        let inode = fs::metadata(folder).map_err(|cause| Error::io("open the data folder", &cause))?.ino();
        if *line == format!("inode {inode}") {
            return Ok(());
        }
        Err(copy_error(folder, &self.location)
            .detail("Two folders that share objects would remove each other's.")
            .hint(
                "Copy with BACKUP. If the folder was moved and the original is gone, \
                 delete the second line of its file \"store\".",
            ))
    }
}

/// Whether there is a data folder at `path` that keeps its segments under `prefix`.
pub(super) fn is_folder_of(path: &Path, prefix: &S3Object) -> bool {
    let Ok(Some(file)) = StoreFile::read(path) else { return false };
    prefix.s3.prefix(&file.location).is_ok_and(|named| named.to_string() == prefix.to_string())
}

pub(super) fn copy_error(folder: &Path, location: &str) -> Error {
    err!(OBJECT_IN_USE, "data folder \"{}\" is a copy of the one that owns \"{location}\"", folder.display())
}
