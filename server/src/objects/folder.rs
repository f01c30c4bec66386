//! A data folder whose segments may lie in the object store.
//!
//! No two folders may share objects, since each would remove the other's. So each gets a prefix of its own,
//! with a random name, and keeps that URL in its file `store`. A copy of the folder has the same URL, and is
//! kept out by [`Ownership`].

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use seine_storage::fs::{File, FileSystem, LocalFileSystem};
use seine_storage::segment::FOLDER;
use seine_storage::{Cancel, Error, Result, Store, StoreOptions, err};

use super::owner::Ownership;
use super::segments::as_io;
use super::{Object, S3, StoredSegments};

const STORE_FILE: &str = "store";
const DRAFT_FILE: &str = "store.draft";
const UPLOADS_FOLDER: &str = "uploads";
/// The subfolders that lie in the object store.
const STORED_FOLDERS: [&str; 2] = [FOLDER, "set-aside"];
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct DataFolder {
    local: LocalFileSystem,
    /// The URL of the segments, and the way to them.
    stored: Option<(String, Arc<StoredSegments>)>,
    /// Only while the folder is served, with its segments in the object store.
    ownership: Option<Arc<Ownership>>,
    s3: Arc<S3>,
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

/// The prefix that the first line of a file `store` names. A second slash after the bucket is not part of it.
pub(super) fn prefix_at(s3: &Arc<S3>, location: &str) -> Result<Object> {
    let mut prefix = s3.object(location)?;
    prefix.key = prefix.key.trim_start_matches('/').to_owned();
    Ok(prefix)
}

/// Whether there is a data folder at `path` that keeps its segments under `prefix`.
pub(super) fn is_folder_of(path: &Path, prefix: &Object) -> bool {
    let lines = read_store_file(path).unwrap_or_default();
    let named = lines.first().and_then(|location| prefix_at(&prefix.s3, location).ok());
    named.is_some_and(|named| named.to_string() == prefix.to_string())
}

/// An outage, or keys that are wrong, must not be taken for anything else.
fn require_answer(prefix: &Object) -> Result<()> {
    prefix.list(false, &Cancel::default()).map(drop).map_err(as_io).map_err(failed("reach the object store"))
}

impl DataFolder {
    /// Opens a folder to serve it. With `wanted`, a URL, its segments are moved there unless they are there.
    pub(crate) fn open(
        path: &Path,
        wanted: Option<&str>,
        s3: &Arc<S3>,
        options: &StoreOptions,
    ) -> Result<(Arc<Self>, Arc<Store>)> {
        let mut folder =
            Self { local: LocalFileSystem::lock(path)?, stored: None, ownership: None, s3: s3.clone() };
        let lines = read_store_file(path)?;
        let wanted = wanted.map(|url| url.trim_end_matches('/'));
        let fresh = wanted.map(|url| format!("{url}/{:032x}", rand::random::<u128>()));
        if let Some(location) = lines.first().cloned().or(fresh) {
            let prefix = prefix_at(s3, &location)?;
            if wanted
                .is_some_and(|wanted| location.rsplit_once('/').is_none_or(|(prefix, _)| prefix != wanted))
            {
                return Err(err!(CONFIG_FILE_ERROR, "the data folder keeps its segments in \"{location}\"")
                    .hint("To move them to another \"segment_store\", make a BACKUP and serve that."));
            }
            if let Some(line) = lines.get(1) {
                require_same_inode(path, line, &location)?;
            }
            require_answer(&prefix)?;
            let ownership = Ownership::acquire(&prefix, path)?;
            // A folder is tied only to a store that takes writes.
            if lines.len() != 1 {
                folder.write_store_file(&format!("{location}\n")).map_err(failed("write file \"store\""))?;
            }
            let segments = StoredSegments::owned(prefix, ownership.clone());
            folder.move_segments(&segments).map_err(failed("move the segments to the object store"))?;
            folder.stored = Some((location, segments));
            folder.ownership = Some(ownership);
        }
        s3.note_uploads_in(path.join(UPLOADS_FOLDER));
        let folder = Arc::new(folder);
        let store = Store::open_on(folder.clone(), options)?;
        folder.ownership.iter().for_each(|ownership| ownership.guard(&store));
        if let Some(location) = folder.location() {
            tracing::info!("segments are kept in {location}");
        }
        Ok((folder, store))
    }

    /// Call it once the store is closed.
    pub(crate) fn close(&self) {
        self.s3.finish_removals();
        self.ownership.iter().for_each(Ownership::release);
    }

    /// Opens a folder that no server has open, with its objects, to check or salvage it.
    pub(crate) fn for_reading(path: &Path, s3: &Arc<S3>) -> Result<Arc<dyn FileSystem>> {
        Store::require_folder(path)?;
        let local = LocalFileSystem::read_only(path)?;
        let Some(location) = read_store_file(path)?.into_iter().next() else { return Ok(Arc::new(local)) };
        require_answer(&prefix_at(s3, &location)?)?;
        let segments = StoredSegments::at(s3, &location)?;
        Ok(Arc::new(Self { local, stored: Some((location, segments)), ownership: None, s3: s3.clone() }))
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
            let file = self.local.open(&name)?;
            let object = segments.overwrite(&name);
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

    /// The object store, if a file or a subfolder lies there.
    fn store_of(&self, name: &str) -> Option<&StoredSegments> {
        let (_, segments) = self.stored.as_ref()?;
        STORED_FOLDERS.contains(&name.split('/').next()?).then_some(&**segments)
    }

    fn home(&self, name: &str) -> &dyn FileSystem {
        match self.store_of(name) {
            Some(segments) => segments,
            None => &self.local,
        }
    }

    fn fence(&self, name: &str, file: Arc<dyn File>) -> Arc<dyn File> {
        match &self.ownership {
            Some(ownership) if self.store_of(name).is_none() => {
                Arc::new(FencedFile { file, ownership: ownership.clone() })
            }
            _ => file,
        }
    }
}

/// A folder of format 1 has no owner record yet. The second line of its file `store` has its inode number.
fn require_same_inode(path: &Path, line: &str, location: &str) -> Result<()> {
    if line == format!("inode {}", fs::metadata(path).map_err(failed("open the data folder"))?.ino()) {
        return Ok(());
    }
    Err(err!(OBJECT_IN_USE, "data folder \"{}\" is a copy of the one that owns \"{location}\"", path.display())
        .detail("Two folders that share objects would remove each other's.")
        .hint("Copy with BACKUP. If the folder was moved and the original is gone, delete the second line of its file \"store\"."))
}

impl FileSystem for DataFolder {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.fence(name, self.home(name).open(name)?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.fence(name, self.home(name).create(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.home(from).rename(from, to)
    }

    fn link(&self, name: &str, link: &str) -> io::Result<()> {
        self.home(name).link(name, link)
    }

    fn are_linked(&self, name: &str, link: &str) -> bool {
        self.home(name).are_linked(name, link)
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

/// A local file that is written only while the lease holds, so that no commit is acknowledged in a folder
/// from which a copy has taken over.
#[derive(Debug)]
struct FencedFile {
    file: Arc<dyn File>,
    ownership: Arc<Ownership>,
}

impl File for FencedFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.ownership.require_lease().map_err(as_io)?;
        self.file.write_at(offset, bytes)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}
