//! A data folder whose segments may lie in the object store.
//!
//! A start removes every segment that the catalog does not list, so no two folders may share objects.
//! Each gets a prefix of its own, with a random name, and keeps it in its file `store`:
//!
//! ```text
//! s3://bucket/prefix/8c1f...    where the segments are
//! inode 52461                   the folder's own, by which a copy of it is told from it
//! ```

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use seine_storage::fs::{File, FileSystem, LocalFileSystem};
use seine_storage::segment::FOLDER;
use seine_storage::{Error, Result, Store, StoreOptions, err};

use super::{S3, StoredSegments};

const STORE_FILE: &str = "store";
const DRAFT_FILE: &str = "store.draft";
const UPLOADS_FOLDER: &str = "uploads";
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct DataFolder {
    local: LocalFileSystem,
    /// The URL of the segments, and the way to them.
    stored: Option<(String, Arc<StoredSegments>)>,
}

fn failed(action: &str) -> impl Fn(io::Error) -> Error {
    move |cause| Error::io(action, &cause)
}

/// The lines of the folder's file `store`; none if its segments are local.
fn read_store_file(folder: &Path) -> Result<Vec<String>> {
    match fs::read_to_string(folder.join(STORE_FILE)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        text => {
            let text = text.map_err(failed("read file \"store\""))?;
            if !super::is_url(&text) {
                return Err(err!(
                    DATA_CORRUPTED,
                    "file \"{STORE_FILE}\" is damaged: it does not start with a URL"
                ));
            }
            Ok(text.lines().map(str::to_owned).collect())
        }
    }
}

impl DataFolder {
    /// Opens a folder to serve it. With `wanted`, a URL, its segments are moved there unless they are there.
    pub(crate) fn open(
        path: &Path,
        wanted: Option<&str>,
        s3: &Arc<S3>,
        options: &StoreOptions,
    ) -> Result<(Arc<Self>, Arc<Store>)> {
        let mut folder = Self { local: LocalFileSystem::lock(path)?, stored: None };
        let (lines, wanted) = (read_store_file(path)?, wanted.map(|url| url.trim_end_matches('/')));
        let fresh = wanted.map(|url| format!("{url}/{:032x}", rand::random::<u128>()));
        if let Some(location) = lines.first().cloned().or(fresh) {
            let segments = StoredSegments::at(s3, &location)?;
            if wanted
                .is_some_and(|wanted| location.rsplit_once('/').is_none_or(|(prefix, _)| prefix != wanted))
            {
                return Err(err!(CONFIG_FILE_ERROR, "the data folder keeps its segments in \"{location}\"")
                    .hint("To move them to another \"segment_store\", make a BACKUP and serve that."));
            }
            let inode =
                format!("inode {}", fs::metadata(path).map_err(failed("open the data folder"))?.ino());
            match lines.get(1) {
                Some(known) if *known == inode => {}
                Some(_) => return Err(copied(path, &location)),
                None => {
                    // A folder is tied only to a store that answers.
                    segments.list(FOLDER).map_err(failed("reach the object store"))?;
                    folder
                        .write_store_file(&format!("{location}\n{inode}\n"))
                        .map_err(failed("write file \"store\""))?;
                }
            }
            folder.move_segments(&segments).map_err(failed("move the segments to the object store"))?;
            folder.stored = Some((location, segments));
        }
        s3.note_uploads_in(path.join(UPLOADS_FOLDER));
        let folder = Arc::new(folder);
        let store = Store::open_on(folder.clone(), options)?;
        folder.stored.iter().for_each(|(_, segments)| segments.remove_in_background());
        if let Some(location) = folder.location() {
            tracing::info!("segments are kept in {location}");
        }
        Ok((folder, store))
    }

    /// Verifies a folder that no server has open, and its objects. Gives what is damaged.
    pub(crate) fn check(path: &Path, s3: &Arc<S3>) -> Result<Vec<Error>> {
        let Some(location) = read_store_file(path)?.into_iter().next() else { return Store::check(path) };
        let (local, segments) = (LocalFileSystem::read_only(path)?, StoredSegments::at(s3, &location)?);
        // An outage is no damage.
        segments.list(FOLDER).map_err(failed("reach the object store"))?;
        Store::check_on(Arc::new(Self { local, stored: Some((location, segments)) }))
    }

    /// The URL of the segments, if they are in the object store.
    pub(crate) fn location(&self) -> Option<&str> {
        self.stored.as_ref().map(|(location, _)| location.as_str())
    }

    fn write_store_file(&self, text: &str) -> io::Result<()> {
        // A crash may have left one.
        _ = self.local.remove(DRAFT_FILE);
        let file = self.local.create(DRAFT_FILE)?;
        file.write_at(0, text.as_bytes())?;
        file.sync()?;
        self.local.rename(DRAFT_FILE, STORE_FILE)?;
        self.local.sync_folder("")
    }

    /// A file goes only once its object is whole, so the next start finishes what a crash cuts short.
    fn move_segments(&self, segments: &StoredSegments) -> io::Result<()> {
        let names = self.local.list(FOLDER)?;
        for name in names.iter().map(|name| format!("{FOLDER}/{name}")) {
            let (file, object) = (self.local.open(&name)?, segments.create(&name)?);
            let size = file.size()?;
            for offset in (0..size).step_by(PIECE_BYTES as usize) {
                let mut piece = vec![0; PIECE_BYTES.min(size - offset) as usize];
                file.read_at(offset, &mut piece)?;
                object.write_at(offset, &piece)?;
            }
            object.sync()?;
            self.local.remove(&name)?;
        }
        // Or else a crash could bring back a file whose name the store has since used again.
        if names.is_empty() { Ok(()) } else { self.local.sync_folder(FOLDER) }
    }

    /// Where a file or a subfolder lies.
    fn home(&self, name: &str) -> &dyn FileSystem {
        match &self.stored {
            Some((_, segments)) if name.split('/').next() == Some(FOLDER) => &**segments,
            _ => &self.local,
        }
    }
}

fn copied(path: &Path, location: &str) -> Error {
    err!(OBJECT_IN_USE, "data folder \"{}\" is a copy of the one that owns \"{location}\"", path.display())
        .detail("Two folders that share objects would remove each other's.")
        .hint("Copy with BACKUP. If the folder was moved and the original is gone, delete the second line of its file \"store\".")
}

impl FileSystem for DataFolder {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.home(name).open(name)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.home(name).create(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.home(from).rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.home(name).remove(name)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.home(folder).list(folder)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.home(folder).sync_folder(folder)
    }
}
