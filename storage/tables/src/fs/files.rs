//! Small operations on the files of a data folder or a backup.

use std::io;

use seine_types::{Error, Result};

use super::{File, FileSystem};

/// A file that must appear whole is written under this name first.
pub(crate) const DRAFT_FILE: &str = "draft";

/// Makes errors of the form `could not ACTION "NAME"`.
pub(crate) fn failed(action: &str, name: &str) -> impl Fn(io::Error) -> Error {
    move |cause| Error::io(format_args!("{action} \"{name}\""), &cause)
}

/// A file's name without its subfolder.
pub(crate) fn bare_name(file: &str) -> &str {
    file.rsplit_once('/').map_or(file, |(_, name)| name)
}

/// All of a file's bytes.
pub(crate) fn read_whole(file: &dyn File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.size()? as usize];
    file.read_at(0, &mut bytes).map(|()| bytes)
}

/// Writes a small file in the top folder, whole or not at all.
pub(crate) fn replace_file(fs: &dyn FileSystem, name: &str, text: &str) -> Result<()> {
    // A crash may have left a draft. If it cannot be removed, creating the new one reports the error.
    _ = fs.remove(DRAFT_FILE);
    let file = fs.create(DRAFT_FILE).map_err(failed("make file", name))?;
    file.write_at(0, text.as_bytes()).and_then(|()| file.sync()).map_err(failed("write file", name))?;
    fs.rename(DRAFT_FILE, name).and_then(|()| fs.sync_folder("")).map_err(failed("make file", name))
}

pub(crate) fn remove_if_present(fs: &dyn FileSystem, name: &str) -> Result<()> {
    match fs.remove(name) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(failed("remove file", name)),
    }
}
