//! The places that SQL may not write to, and that only a superuser may read: the data folder, the scratch
//! folders, and the segments' prefix in the object store.
//!
//! A file written there could replace the catalog or be erased by the next start. The files there hold
//! password verifiers and every table's rows.
//!
//! Folders are compared by device and inode, so that a link or a second mount does not hide one.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

use seine_files::object_store;
use seine_tables::segment;
use seine_types::{Error, Result, bail, err};

use crate::scratch;

/// Linux's own limits on a path.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
const DATA_FOLDER: &str = "the data folder";
const SCRATCH_FOLDER: &str = "a scratch folder";

static PLACES: OnceLock<Places> = OnceLock::new();

struct Places {
    /// The data folder, and its folder of segments, which may be a link to another volume.
    data: [PathBuf; 2],
    /// The scratch folders that this process has claimed.
    scratch: Vec<PathBuf>,
    segments_url: Option<String>,
}

/// Names the places. The server calls it once, before it runs any statement.
pub(crate) fn protect(data: &Path, scratch: &[PathBuf], segments_url: Option<&str>) {
    PLACES.get_or_init(|| Places {
        data: [data.to_owned(), data.join(segment::FOLDER)],
        scratch: scratch.to_vec(),
        segments_url: segments_url.map(str::to_owned),
    });
}

/// Refuses a path or an `s3://` URL inside a protected place. It need not exist, and may name a folder.
pub(crate) fn check_write(target: &str) -> Result<()> {
    match place_of(target)? {
        Some(place) => Err(err!(INSUFFICIENT_PRIVILEGE, "cannot write to \"{target}\", which is in {place}")
            .hint("Choose a place that the server does not keep its own files in.")),
        None => Ok(()),
    }
}

/// As [`check_write`], for a read. A superuser may read anything.
pub(crate) fn check_read(target: &str, is_superuser: bool) -> Result<()> {
    if !is_superuser && let Some(place) = place_of(target)? {
        bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to read \"{target}\", which is in {place}");
    }
    Ok(())
}

/// The name of the protected place that a path or a URL is in.
fn place_of(target: &str) -> Result<Option<&'static str>> {
    let Some(places) = PLACES.get() else { return Ok(None) };
    if object_store::is_url(target) {
        let is_inside = places.segments_url.as_ref().is_some_and(|prefix| is_under(target, prefix));
        return Ok(is_inside.then_some("the segment store"));
    }
    let path = resolve(target)?;
    Ok(places.containing(&path).or_else(|| places.hard_linking(&path)))
}

impl Places {
    /// `path` has no links in it.
    fn containing(&self, path: &Path) -> Option<&'static str> {
        let data: Vec<_> = self.data.iter().filter_map(|folder| inode_at(folder)).collect();
        let scratch_parents: Vec<_> = self.scratch.iter().filter_map(|own| inode_at(own.parent()?)).collect();
        let is_among = |inodes: &[Inode], path: &Path| inode_at(path).is_some_and(|at| inodes.contains(&at));
        // A later start may claim, and so empty, any of the numbered folders beside this process's own.
        let is_scratch = |folder: &Path| {
            folder.file_name().is_some_and(scratch::is_claimable)
                && folder.parent().is_some_and(|parent| is_among(&scratch_parents, parent))
        };
        if path.ancestors().any(|folder| is_among(&data, folder)) {
            return Some(DATA_FOLDER);
        }
        path.ancestors().any(is_scratch).then_some(SCRATCH_FOLDER)
    }

    /// The place that has another name for the file at `path`.
    fn hard_linking(&self, path: &Path) -> Option<&'static str> {
        let file = fs::metadata(path).ok().filter(|file| file.is_file() && file.nlink() > 1)?;
        if self.data.iter().any(|folder| has_link_to(folder, &file)) {
            return Some(DATA_FOLDER);
        }
        self.scratch.iter().any(|folder| has_link_to(folder, &file)).then_some(SCRATCH_FOLDER)
    }
}

#[derive(PartialEq)]
struct Inode {
    device: u64,
    number: u64,
}

fn inode_at(path: &Path) -> Option<Inode> {
    fs::metadata(path).ok().map(|file| Inode { device: file.dev(), number: file.ino() })
}

fn has_link_to(folder: &Path, file: &Metadata) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            return has_link_to(&entry.path(), file);
        }
        entry.ino() == file.ino() && entry.metadata().is_ok_and(|found| found.dev() == file.dev())
    })
}

/// The absolute path without links or `..`. Unlike `fs::canonicalize`, it follows a link to a file that does
/// not exist yet, as creating the file would.
fn resolve(target: &str) -> Result<PathBuf> {
    if target.len() > MAX_PATH_BYTES {
        bail!(INVALID_NAME, "a path can have at most {MAX_PATH_BYTES} bytes");
    }
    let absolute =
        path::absolute(target).map_err(|cause| Error::io(format_args!("resolve \"{target}\""), &cause))?;
    let mut pending: Vec<_> = absolute.iter().rev().map(OsString::from).collect();
    let mut resolved = PathBuf::new();
    let mut links = 0;
    while let Some(name) = pending.pop() {
        if name == ".." {
            resolved.pop();
            continue;
        }
        resolved.push(name);
        if let Ok(destination) = fs::read_link(&resolved) {
            links += 1;
            if links > MAX_LINKS {
                bail!(INVALID_NAME, "\"{target}\" has too many levels of symbolic links");
            }
            resolved.pop();
            pending.extend(destination.iter().rev().map(OsString::from));
        }
    }
    Ok(resolved)
}

/// Whether a URL is a prefix or lies under it. A bucket's name may be sent as a host's, which has no case.
fn is_under(url: &str, prefix: &str) -> bool {
    const SCHEME_AND_BUCKET: usize = 2;
    let mut parts = url.split('/').filter(|part| !part.is_empty());
    prefix.split('/').filter(|part| !part.is_empty()).enumerate().all(|(position, wanted)| {
        parts.next().is_some_and(|part| {
            if position < SCHEME_AND_BUCKET { part.eq_ignore_ascii_case(wanted) } else { part == wanted }
        })
    })
}
