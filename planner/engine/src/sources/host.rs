//! The file access that sources need. The server implements it, since it has the code for folders, object stores and
//! COPY's formats.

use std::fmt::Debug;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use seine_parser::syntax::NamedOption;
use seine_tables::catalog::{Digest, FileEntry, FileStamp, Journal, Packing};
use seine_types::{Cancel, Error, EvalContext, Result, Type};

pub trait SourceHost: Debug + Send + Sync {
    /// Fails for a pattern that can never be listed, and returns a warning for one that cannot be listed now.
    fn check_pattern(&self, pattern: &str, is_superuser: bool) -> Result<Option<Error>>;
    fn lister(&self, pattern: &str) -> Result<Box<dyn Lister>>;
    /// `None` if no regular file has this path.
    fn stamp(&self, path: &str) -> Result<Option<FileStamp>>;
    /// Opens a file and reads it through. `None` if it is gone, or its stamp is no longer this one.
    fn fetch(&self, request: &FetchRequest<'_>) -> Result<Option<FetchedFile>>;
    /// Copies a prefix of a file to a scratch file.
    fn copy_prefix(
        &self,
        request: &FetchRequest<'_>,
        fetched: &FetchedFile,
        prefix: &FilePrefix,
    ) -> Result<File>;
    /// Fails on options that no file could be loaded with.
    fn check_options(
        &self,
        options: &[NamedOption],
        columns: &[(String, Type)],
        context: &EvalContext,
    ) -> Result<()>;
}

/// Finds the files that match one pattern.
pub trait Lister: Debug + Send {
    fn list(&mut self, visit: &mut dyn FnMut(ListedFile), cancel: &Cancel) -> Result<()>;
    /// The file system events since the last call or listing.
    fn events(&mut self) -> FileEvents;
    fn writer(&mut self, path: &str) -> WriterStatus;
}

/// Whether any process has a file open for writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriterStatus {
    Open,
    Closed,
    /// It cannot be determined, for this reason.
    Unknown(&'static str),
}

#[derive(Debug)]
pub struct ListedFile {
    pub path: Arc<str>,
    pub stamp: FileStamp,
    /// How long ago the file last changed, according to its own timestamps.
    pub age: Duration,
}

#[derive(Debug)]
pub enum FileEvents {
    /// These paths have been written, made or removed.
    Paths(Vec<Arc<str>>),
    /// Events were lost, so the folder must be listed again.
    Missed,
    /// This location sends no notifications.
    Unsupported,
}

#[derive(Clone, Copy)]
pub struct FetchRequest<'a> {
    pub path: &'a Arc<str>,
    pub stamp: FileStamp,
    /// Whether the server's own files may be read.
    pub is_superuser: bool,
    /// Returns the lengths of the prefixes to digest, within a range of lengths that starts at a power of two. Its
    /// second argument is the anchor: a hash of the file's bytes up to that start.
    pub sizes: &'a dyn Fn(Range<u64>, u64) -> Vec<u64>,
    /// Whether prefixes of what a compressed file holds are wanted too.
    pub unpacks: bool,
    pub scratch: &'a Path,
    pub cancel: &'a Cancel,
}

#[derive(Debug)]
pub struct FetchedFile {
    /// The file itself, or a local copy.
    pub file: File,
    pub digest: Digest,
    /// These three are as in a `Fingerprint`.
    pub identity: Option<u64>,
    pub anchor: u64,
    pub packing: Packing,
    pub ending: FileEnding,
    /// Shortest first, and the unpacked ones after the others.
    pub prefixes: Vec<FilePrefix>,
}

/// The start of a file, or all of it.
#[derive(Debug)]
pub struct FilePrefix {
    pub bytes: u64,
    pub digest: Digest,
    pub ending: FileEnding,
    /// It is the start of what the file holds once it is decompressed.
    pub is_unpacked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileEnding {
    LineEnd,
    MidLine,
    /// The bytes are compressed or binary, so their reader can tell if they are cut short.
    NotText,
}

impl FetchedFile {
    /// The prefix that an entry loaded, if the file begins with it.
    pub(crate) fn prefix_of(&self, entry: &FileEntry) -> Option<&FilePrefix> {
        self.prefixes.iter().find(|prefix| entry.fate.digest() == Some(&prefix.digest))
    }

    /// The longest prefix of this file that was loaded before, with the entry of that load. `path` is this file's.
    pub(crate) fn longest_prefix<'a>(
        &'a self,
        journal: &'a Journal,
        path: &str,
    ) -> Option<(&'a FilePrefix, &'a FileEntry)> {
        let load =
            |prefix: &'a FilePrefix| Some((prefix, journal.load_of(prefix.bytes, &prefix.digest, path)?));
        let loaded = self.prefixes.iter().filter_map(load);
        let is_near = |entry: &FileEntry| entry.is_in_partition_of(path);
        loaded.max_by_key(|(_, entry)| {
            (is_near(entry), entry.row_summary().map(|rows| rows.count).or(entry.fate.loaded_rows()))
        })
    }
}
