//! A data folder whose segments may lie in the object store.
//!
//! No two folders may share objects, since each would remove the other's. So each gets a prefix of its own,
//! with a random name, and keeps that URL in its [`StoreFile`]. A copy of the folder has the same URL, and is
//! kept out by [`Ownership`].

use std::io;
use std::path::Path;
use std::sync::Arc;

use seine_tables::fs::{File, FileSystem, LocalFileSystem};
use seine_tables::segment::FOLDER;
use seine_tables::{Store, StoreOptions};
use seine_types::{Cancel, Error, Result, err};

use super::owner::Ownership;
use super::segments::as_io;
use super::store_file::StoreFile;
use super::{S3, S3Object, StoredSegments};

const UPLOADS_FOLDER: &str = "uploads";
/// The subfolders that lie in the object store.
const STORED_FOLDERS: [&str; 2] = [FOLDER, "set-aside"];
const PIECE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct DataFolder {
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

/// Checks that the store answers, so that an outage or wrong keys are reported as such.
fn require_answer(prefix: &S3Object) -> Result<()> {
    prefix.list(false, &Cancel::default()).map(drop).map_err(as_io).map_err(failed("reach the object store"))
}

impl DataFolder {
    /// Opens a folder to serve it. With `wanted`, a URL, its segments are moved there unless they are there.
    pub fn open(
        path: &Path,
        wanted: Option<&str>,
        s3: &Arc<S3>,
        options: &StoreOptions,
    ) -> Result<(Arc<Self>, Arc<Store>)> {
        let mut folder =
            Self { local: LocalFileSystem::lock(path)?, stored: None, ownership: None, s3: s3.clone() };
        Store::refuse_newer_format(&folder.local)?;
        folder.attach_store(path, wanted.map(|url| url.trim_end_matches('/')))?;
        s3.record_uploads_in(path.join(UPLOADS_FOLDER));
        let folder = Arc::new(folder);
        let store = Store::open_on(folder.clone(), options)?;
        folder.ownership.iter().for_each(|ownership| ownership.guard(&store));
        if let Some(location) = folder.location() {
            tracing::info!("segments are kept in {location}");
        }
        Ok((folder, store))
    }

    /// Becomes the owner of the folder's prefix, or of a new one under `wanted`, and moves local segments
    /// there. Does nothing if the segments are to stay local.
    fn attach_store(&mut self, path: &Path, wanted: Option<&str>) -> Result<()> {
        let recorded = StoreFile::read(path)?;
        let location = match (&recorded, wanted) {
            (Some(file), _) => file.location.clone(),
            (None, Some(url)) => format!("{url}/{:032x}", rand::random::<u128>()),
            (None, None) => return Ok(()),
        };
        let prefix = self.s3.prefix(&location)?;
        let parent = location.rsplit_once('/').map(|(parent, _)| parent);
        if wanted.is_some() && wanted != parent {
            return Err(err!(CONFIG_FILE_ERROR, "the data folder keeps its segments in \"{location}\"")
                .hint("To move them to another \"segment_store\", make a BACKUP and serve that."));
        }
        if let Some(file) = &recorded {
            file.require_same_inode(path)?;
        }
        require_answer(&prefix)?;
        let ownership = Ownership::acquire(&prefix, path)?;
        // Only now, so that a folder is never tied to a store that takes no writes.
        if recorded.is_none_or(|file| file.is_of_format_1()) {
            StoreFile::write(&self.local, &location)?;
        }
        let segments = StoredSegments::owned(prefix, ownership.clone());
        self.move_segments(&segments).map_err(failed("move the segments to the object store"))?;
        self.stored = Some((location, segments));
        self.ownership = Some(ownership);
        Ok(())
    }

    /// Call it once the store is closed.
    pub fn close(&self) {
        self.s3.finish_removals();
        self.ownership.iter().for_each(Ownership::release);
    }

    /// Opens a folder that no server has open, with its objects, to check or salvage it.
    pub fn for_reading(path: &Path, s3: &Arc<S3>) -> Result<Arc<dyn FileSystem>> {
        Store::require_folder(path)?;
        let local = LocalFileSystem::read_only(path)?;
        let Some(StoreFile { location, .. }) = StoreFile::read(path)? else { return Ok(Arc::new(local)) };
        require_answer(&s3.prefix(&location)?)?;
        let segments = StoredSegments::at(s3, &location)?;
        Ok(Arc::new(Self { local, stored: Some((location, segments)), ownership: None, s3: s3.clone() }))
    }

    /// The URL of the segments, if they are in the object store.
    pub fn location(&self) -> Option<&str> {
        self.stored.as_ref().map(|(location, _)| location.as_str())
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
