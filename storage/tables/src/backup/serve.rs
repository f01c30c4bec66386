//! Serving a backup's folder in place.
//!
//! The newest generation is unpacked beside the backup's own files, by hard links where the file system
//! has them. The folder is then a data folder too, and what its server does leaves the generations as they
//! are. The file `served` has the number of the generation that it began as.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use seine_types::{Cancel, Error, Result};

use super::restore::best_copy;
use super::{Backup, FILES_FOLDER, GENERATIONS_FOLDER, Generation, Medium};
use crate::folder::copy::{ExpectedFile, IfDamaged};
use crate::folder::unlisted::SET_ASIDE_FOLDER;
use crate::folder::{self, FORMAT_FILE};
use crate::fs::files::{remove_if_present, replace_file};
use crate::fs::{FOLDER_MODE, LocalFileSystem};
use crate::wal::frame::CATALOG_FILE;

const SERVED_FILE: &str = "served";

impl Backup {
    /// Makes a backup's folder a data folder that holds the newest generation, unless it began as that one.
    /// Does nothing to any other folder.
    pub fn prepare_to_serve(path: &Path) -> Result<()> {
        if !Self::lies_in(path) {
            return Ok(());
        }
        let backup = Self::new(Arc::new(LocalFileSystem::lock(path)?), Medium::Disk);
        let served =
            fs::read_to_string(path.join(SERVED_FILE)).ok().and_then(|text| text.trim().parse::<u64>().ok());
        let is_data_folder = path.join(CATALOG_FILE).exists();
        if is_data_folder {
            let newest = backup.generations()?.last().map(|generation| generation.number);
            if served.is_none() || served >= newest {
                return Ok(());
            }
        }
        let newest = backup.generation_at(None)?;
        if let Some(served) = served {
            set_data_aside(path, served).map_err(|cause| {
                Error::io("set aside what the backup's folder was last served as", &cause)
            })?;
        }
        backup.unpack(newest)?;
        tracing::info!("the data folder is a backup: opening {newest}");
        Ok(())
    }

    /// The catalog comes last, so the next start repeats an unpacking that a crash cut short.
    fn unpack(&self, generation: Generation) -> Result<()> {
        let mut stored = self.read(generation)?.stored;
        let present = self.files()?;
        replace_file(&*self.fs, SERVED_FILE, &format!("{}\n", generation.number))?;
        for (_, file) in stored.files() {
            let name = best_copy(&file, &present);
            remove_if_present(&*self.fs, &file.name)?;
            if self.fs.link(&name, &file.name).is_err() {
                let original = ExpectedFile { fs: &*self.fs, name: &name, expected: &file };
                original.copy(&*self.fs, &file.name, IfDamaged::CopyAsItIs, &Cancel::default())?;
            }
        }
        folder::complete(&self.fs, &mut stored)
    }
}

/// Moves the data folder that an earlier generation became, with whatever was committed to it, into a
/// subfolder that can be served by itself.
fn set_data_aside(path: &Path, served: u64) -> io::Result<()> {
    let aside = path.join(SET_ASIDE_FOLDER).join(format!("served-from-generation-{served}"));
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&aside)?;
    fs::copy(path.join(FORMAT_FILE), aside.join(FORMAT_FILE))?;
    let staying = [FILES_FOLDER, GENERATIONS_FOLDER, FORMAT_FILE, SERVED_FILE, SET_ASIDE_FOLDER];
    for entry in fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()? {
        let name = entry.file_name().to_string_lossy().into_owned();
        if staying.contains(&name.as_str()) || folder::is_incidental(&name) {
            continue;
        }
        let mut to = aside.join(&name);
        while to.exists() {
            to.as_mut_os_string().push("_");
        }
        fs::rename(entry.path(), to)?;
    }
    [&aside, path].into_iter().try_for_each(|folder| fs::File::open(folder)?.sync_all())?;
    tracing::warn!("the folder as it was last served has been moved to {}", aside.display());
    Ok(())
}
