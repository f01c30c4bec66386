//! A folder on this machine's disk.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use seine_types::{Error, Result, err};

use super::{File, FileSystem, SyncNotAttempted};

const LOCK_FILE: &str = "lock";

/// The folder holds password verifiers and every table, so only its owner may access it.
pub const FOLDER_MODE: u32 = 0o700;
pub const FILE_MODE: u32 = 0o600;
const GROUP_AND_OTHERS: u32 = 0o077;
/// Marks a folder that users share, such as `/tmp`.
const STICKY: u32 = 0o1000;

/// The files whose permissions are restricted at startup, since format 1 or a copy may have left them
/// readable by other users. Other files in the folder may not belong to Seine.
const OWN_FILES: [&str; 5] = [LOCK_FILE, "format", "catalog.data", "store", "run"];
const OWN_SUBFOLDERS: [&str; 5] = ["segments", "uncommitted", "set-aside", "uploads", "scratch"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OpenMode {
    Owner,
    /// May add files, but opens those that exist for reading only.
    Worker,
    ReadOnly,
}

#[derive(Debug)]
pub struct LocalFileSystem {
    root: PathBuf,
    access: OpenMode,
    /// The owner keeps the folder open, so that the sync after a rename needs no free file descriptor.
    root_handle: Option<fs::File>,
    /// The subfolders whose entries in the root folder are known to be synced.
    synced_subfolders: Mutex<BTreeSet<String>>,
    /// The system frees the lock when the process ends, however it ends.
    _lock: Option<fs::File>,
}

impl LocalFileSystem {
    /// The folder of a running server, as its workers see it. Only a load needs it to be writable.
    pub fn shared(root: &Path) -> Self {
        Self::new(root, OpenMode::Worker, None)
    }

    /// Makes the folder if need be, and keeps other processes out of it until this is dropped.
    pub fn lock(root: &Path) -> Result<Self> {
        let failed = |cause| cannot_open(root, &cause);
        make_folder(root).map_err(failed)?;
        let mut options = OpenOptions::new();
        options.create(true).append(true).mode(FILE_MODE);
        let lock = options.open(root.join(LOCK_FILE)).map_err(failed)?;
        lock.try_lock().map_err(|refusal| cannot_lock(root, refusal))?;
        restrict_to_owner(root);
        let root_handle = Some(fs::File::open(root).map_err(failed)?);
        Ok(Self { root_handle, ..Self::new(root, OpenMode::Owner, Some(lock)) })
    }

    /// Opens a folder without making or changing anything, so it may be on a read-only volume. Fails if a
    /// server has the folder, and keeps servers out of it until this is dropped.
    pub fn read_only(root: &Path) -> Result<Self> {
        let lock = match fs::File::open(root.join(LOCK_FILE)) {
            Ok(lock) => Some(lock),
            // A server creates the lock file first, so no server is using this folder.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => return Err(cannot_open(root, &cause)),
        };
        if let Some(lock) = &lock {
            lock.try_lock_shared().map_err(|refusal| cannot_lock(root, refusal))?;
        }
        Ok(Self::new(root, OpenMode::ReadOnly, lock))
    }

    fn new(root: &Path, access: OpenMode, lock: Option<fs::File>) -> Self {
        Self {
            root: root.to_owned(),
            access,
            root_handle: None,
            synced_subfolders: Mutex::default(),
            _lock: lock,
        }
    }

    /// The path of a file that is about to be made. Makes its subfolder.
    fn new_path(&self, name: &str) -> io::Result<PathBuf> {
        self.require_writable()?;
        if let Some((folder, _)) = name.rsplit_once('/') {
            DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(self.root.join(folder))?;
        }
        Ok(self.root.join(name))
    }

    fn require_writable(&self) -> io::Result<()> {
        match self.access {
            OpenMode::Owner | OpenMode::Worker => Ok(()),
            OpenMode::ReadOnly => Err(io::ErrorKind::ReadOnlyFilesystem.into()),
        }
    }

    /// Removes the lock file and any empty subfolder, and with `whole` the folder too if that empties it.
    pub(crate) fn abandon(&self, whole: bool) {
        _ = fs::remove_file(self.root.join(LOCK_FILE));
        let inside = fs::read_dir(&self.root).into_iter().flatten().flatten().map(|entry| entry.path());
        inside.chain(whole.then(|| self.root.clone())).for_each(|folder| _ = fs::remove_dir(folder));
    }
}

fn cannot_open(root: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("open data folder \"{}\"", root.display()), cause)
}

fn cannot_lock(root: &Path, refusal: TryLockError) -> Error {
    match refusal {
        TryLockError::WouldBlock => {
            err!(OBJECT_IN_USE, "data folder \"{}\" is in use by another process", root.display())
                .hint("Stop the server that has it open, or choose another folder.")
        }
        TryLockError::Error(cause) => cannot_open(root, &cause),
    }
}

/// Takes away other users' access to a data folder and its files. A volume's root often belongs to
/// another user, so a failure is only logged.
fn restrict_to_owner(root: &Path) {
    let subfolders = OWN_SUBFOLDERS.map(|name| root.join(name));
    let entries = subfolders.iter().flat_map(fs::read_dir).flatten().flatten();
    let inner_files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let paths = [root.to_owned()]
        .into_iter()
        .chain(OWN_FILES.map(|name| root.join(name)))
        .chain(subfolders.clone())
        .chain(inner_files.map(|entry| entry.path()));
    let mut is_logged = false;
    for path in paths {
        let Ok(mode) = fs::metadata(&path).map(|metadata| metadata.permissions().mode()) else { continue };
        if mode & GROUP_AND_OTHERS != 0
            && mode & STICKY == 0
            && let Err(cause) = fs::set_permissions(&path, Permissions::from_mode(mode & !GROUP_AND_OTHERS))
            && !is_logged
        {
            tracing::warn!("could not take away other users' access to \"{}\": {cause}", path.display());
            is_logged = true;
        }
    }
}

/// Makes a folder and its missing parents, durably.
fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    make_folder(parent)?;
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)?;
    fs::File::open(parent)?.sync_all()
}

impl FileSystem for LocalFileSystem {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let is_writable = self.access == OpenMode::Owner;
        Ok(Arc::new(OpenOptions::new().read(true).write(is_writable).open(self.root.join(name))?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(FILE_MODE);
        Ok(Arc::new(options.open(self.new_path(name)?)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.new_path(to)?)
    }

    fn link(&self, name: &str, link: &str) -> io::Result<()> {
        fs::hard_link(self.root.join(name), self.new_path(link)?)
    }

    fn are_linked(&self, name: &str, link: &str) -> bool {
        let inode =
            |name| fs::metadata(self.root.join(name)).map(|file| (file.dev(), file.ino(), file.nlink()));
        // Some network file systems give all files one number, but then they count no links.
        matches!((inode(name), inode(link)), (Ok(one), Ok(other)) if one == other && one.2 > 1)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.require_writable()?;
        fs::remove_file(self.root.join(name))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(self.root.join(folder)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names = Vec::new();
        for entry in entries {
            let entry = entry?;
            if !entry.file_type()?.is_dir() {
                names.extend(entry.file_name().into_string());
            }
        }
        Ok(names)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        if !folder.is_empty() && !self.synced_subfolders.lock().contains(folder) {
            self.sync_folder("")?;
            self.synced_subfolders.lock().insert(folder.to_owned());
        }
        match &self.root_handle {
            Some(root) if folder.is_empty() => root.sync_all(),
            _ => fs::File::open(self.root.join(folder)).map_err(SyncNotAttempted::wrap)?.sync_all(),
        }
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
