//! Journals: the files that a source has dealt with, and the runs of a flow.
//!
//! Each entry is a catalog record of its own, so a commit writes only those that it adds, however
//! many there are already. An entry commits with the rest of its transaction. That is all there is
//! to "exactly once": a file's rows and its entry are both stored, or neither is.

use std::ops::Range;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Fingerprint, RowSummary};

/// The SHA-256 of a file's bytes.
pub type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JournalEntry {
    File(Arc<FileEntry>),
    Run(Arc<FlowRun>),
    /// Its number is [`LoadPolicy::NUMBER`].
    Policy(LoadPolicy),
}

/// The options by which a source loads files that it would otherwise leave out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadPolicy {
    /// Another file's content, or a rewritten file's rows, count as new.
    pub loads_duplicates: bool,
    /// A last line without a line end counts as complete.
    pub loads_unterminated: bool,
}

impl LoadPolicy {
    /// Files are numbered from 1.
    pub const NUMBER: u64 = 0;
}

/// A file's metadata from a listing. If it is unchanged, the content is taken to be unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    pub bytes: u64,
    pub modified_micros: i64,
    /// A hash of what a writer cannot set back: the inode and its change time, or an object's ETag.
    pub version: u64,
}

/// The journal's entry for one version of one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub path: Arc<str>,
    /// As it was last seen. A file that is touched keeps its entry, with a new stamp.
    pub stamp: FileStamp,
    /// When the file was modified, and when its outcome was recorded, as timestamptz.
    pub modified_micros: i64,
    pub settled_micros: i64,
    pub fate: FileOutcome,
}

impl FileEntry {
    pub fn new(path: &Arc<str>, stamp: FileStamp, settled_micros: i64, fate: FileOutcome) -> Self {
        Self { path: path.clone(), stamp, modified_micros: stamp.modified_micros, settled_micros, fate }
    }

    pub fn row_summary(&self) -> Option<&RowSummary> {
        self.fate.fingerprint().map(|fingerprint| &fingerprint.rows)
    }

    /// Whether another path has the same folders of the form `key=value`. If not, equal bytes may be other
    /// rows.
    pub fn is_in_partition_of(&self, path: &str) -> bool {
        partition_of(&self.path) == partition_of(path)
    }

    pub fn is_duplicate(&self) -> bool {
        matches!(self.fate, FileOutcome::Duplicate { .. })
    }

    /// Whether it is the load of a file that had any rows.
    fn had_rows(&self) -> bool {
        self.row_summary().map(|rows| rows.count).or(self.fate.loaded_rows()).is_some_and(|rows| rows > 0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileOutcome {
    /// A load of a whole file, as format 1 recorded it.
    Processed {
        digest: Digest,
        rows: u64,
    },
    Duplicate {
        digest: Digest,
    },
    Failed {
        line: Option<u64>,
        error: String,
    },
    /// `digest` is of the whole file, and `rows` counts only those that this load added.
    Loaded {
        digest: Digest,
        rows: u64,
        fingerprint: Box<Fingerprint>,
    },
    /// The file was rejected, because loading it might have repeated a row or loaded part of one.
    Doubted {
        doubt: LoadRisk,
        error: String,
    },
    /// RETRY has approved the file, so it is loaded despite the risk, unless it changes first.
    Approved {
        doubt: LoadRisk,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoadRisk {
    /// Some or all of its rows may have been loaded before.
    Repeated,
    /// The last row that was loaded from it was not complete.
    PartialRow,
    /// Its last line may not be complete.
    Unterminated,
}

impl FileOutcome {
    /// The content, if it is one that has been loaded.
    pub fn digest(&self) -> Option<&Digest> {
        match self {
            Self::Processed { digest, .. } | Self::Loaded { digest, .. } | Self::Duplicate { digest } => {
                Some(digest)
            }
            Self::Failed { .. } | Self::Doubted { .. } | Self::Approved { .. } => None,
        }
    }

    /// How many rows it added to a table, if it is a load.
    pub fn loaded_rows(&self) -> Option<u64> {
        match self {
            Self::Processed { rows, .. } | Self::Loaded { rows, .. } => Some(*rows),
            Self::Duplicate { .. } | Self::Failed { .. } | Self::Doubted { .. } | Self::Approved { .. } => {
                None
            }
        }
    }

    pub fn fingerprint(&self) -> Option<&Fingerprint> {
        if let Self::Loaded { fingerprint, .. } = self { Some(fingerprint) } else { None }
    }
}

/// A run of a flow. It carries forward what the flow needs of earlier runs, so that those can go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowRun {
    pub by_hand: bool,
    pub started_micros: i64,
    /// `None` while it runs, and for good if the server stopped meanwhile.
    pub finished_micros: Option<i64>,
    pub error: Option<String>,
    /// How many of the flow's requests have had a run that finished.
    pub requests_served: u64,
    /// How many runs have failed since one succeeded.
    pub failures: u32,
    /// The start and the end of the last run that succeeded.
    pub last_success: Option<(i64, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ContentKey {
    bytes: u64,
    digest: Digest,
    /// See [`partition_of`].
    partition: u64,
}

/// Totals over a set of files.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileTotals {
    pub count: u64,
    pub bytes: u64,
    /// The least and greatest of their times of modification.
    pub oldest_micros: Option<i64>,
    pub youngest_micros: Option<i64>,
}

impl FileTotals {
    pub fn add(&mut self, bytes: u64, modified_micros: i64) {
        self.count += 1;
        self.bytes += bytes;
        self.oldest_micros = Some(self.oldest_micros.map_or(modified_micros, |at| at.min(modified_micros)));
        self.youngest_micros = self.youngest_micros.max(Some(modified_micros));
    }
}

/// A journal's entries by number, with secondary indexes and totals so that no lookup scans them all.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    entries: OrdMap<u64, JournalEntry>,
    by_path: OrdMap<(Arc<str>, u64), ()>,
    /// The number of each load, by the file's content.
    contents: OrdMap<ContentKey, u64>,
    /// The anchor and the size of each loaded file. Format 1 kept no anchors.
    sizes: OrdMap<(Option<u64>, u64), ()>,
    /// The number of the last load of each inode that had rows.
    by_identity: OrdMap<u64, u64>,
    /// The hash of each loaded file's first row, and the load's number.
    by_first_row: OrdMap<(u64, u64), ()>,
    failed: OrdSet<u64>,
    approved: OrdSet<u64>,
    /// Whether it has loaded a file that is not compressed, going by the names.
    pub has_plain_files: bool,
    pub processed: FileTotals,
    pub duplicates: u64,
    pub last_processed_micros: Option<i64>,
}

impl Journal {
    /// Oldest first.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (u64, &JournalEntry)> {
        self.entries.iter().map(|(number, entry)| (*number, entry))
    }

    pub fn entry(&self, number: u64) -> Option<&JournalEntry> {
        self.entries.get(&number)
    }

    pub fn next_number(&self) -> u64 {
        self.entries.get_max().map_or(1, |(number, _)| number + 1)
    }

    pub fn policy(&self) -> LoadPolicy {
        if let Some(JournalEntry::Policy(policy)) = self.entry(LoadPolicy::NUMBER) {
            *policy
        } else {
            LoadPolicy::default()
        }
    }

    pub fn file_entry(&self, number: u64) -> Option<&FileEntry> {
        if let JournalEntry::File(file) = self.entry(number)? { Some(file) } else { None }
    }

    /// The number for a path's new content. It takes the place of one that was not loaded.
    pub fn number_for(&self, path: &Arc<str>) -> u64 {
        let unloaded = self.file(path).filter(|(_, file)| file.fate.digest().is_none());
        unloaded.map_or_else(|| self.next_number(), |(number, _)| number)
    }

    pub fn last_run(&self) -> Option<(u64, &FlowRun)> {
        match self.entries.get_max()? {
            (number, JournalEntry::Run(run)) => Some((*number, run)),
            _ => None,
        }
    }

    /// The newest entry for a path.
    pub fn file(&self, path: &Arc<str>) -> Option<(u64, &FileEntry)> {
        let ((found, number), ()) = self.by_path.get_prev(&(path.clone(), u64::MAX))?;
        Some((*number, self.file_entry(*number).filter(|_| found == path)?))
    }

    /// The entries for a path, newest first.
    pub fn history(&self, path: Arc<str>) -> impl Iterator<Item = &FileEntry> {
        let found = self.by_path.range((path.clone(), 0)..=(path, u64::MAX)).rev();
        found.filter_map(|((_, number), ())| self.file_entry(*number))
    }

    /// Whether a file has been dealt with, as it now is.
    pub fn knows(&self, path: &Arc<str>, stamp: FileStamp) -> bool {
        self.file(path).is_some_and(|(_, file)| {
            file.stamp == stamp && !matches!(file.fate, FileOutcome::Approved { .. })
        })
    }

    /// The risk that RETRY has accepted for this version of a file.
    pub fn approval(&self, path: &Arc<str>, stamp: FileStamp) -> Option<LoadRisk> {
        match self.file(path)? {
            (_, FileEntry { stamp: then, fate: FileOutcome::Approved { doubt }, .. }) if *then == stamp => {
                Some(*doubt)
            }
            _ => None,
        }
    }

    /// The entries that have an approval.
    pub fn approved(&self) -> impl Iterator<Item = &FileEntry> {
        self.approved.iter().filter_map(|&number| self.file_entry(number))
    }

    /// The entry that loaded this content, preferring one in the same partition as `path`.
    pub fn load_of(&self, bytes: u64, digest: &Digest, path: &str) -> Option<&FileEntry> {
        let key = |partition| ContentKey { bytes, digest: *digest, partition };
        let elsewhere = || self.contents.range(key(0)..=key(u64::MAX)).next();
        let number = self.contents.get(&key(partition_of(path)));
        self.file_entry(*number.or_else(|| Some(elsewhere()?.1))?)
    }

    /// The latest load of an earlier version of a file. It is found by inode, then by path, then by the
    /// path with a `.gz` or `.zst` suffix added or removed. For a duplicate that was only a prefix of a
    /// loaded file, it is the duplicate's own entry.
    pub fn previous_load(&self, path: &Arc<str>, identity: Option<u64>) -> Option<&FileEntry> {
        let at_path = |path: Arc<str>| {
            let mut loads = self.history(path).map(|file| match &file.fate {
                FileOutcome::Duplicate { digest } => {
                    self.load_of(file.stamp.bytes, digest, &file.path).unwrap_or(file)
                }
                _ => file,
            });
            loads.find(|load| load.had_rows() || load.is_duplicate())
        };
        let by_identity = identity.and_then(|identity| self.file_entry(*self.by_identity.get(&identity)?));
        by_identity.or_else(|| at_path(path.clone())).or_else(|| match without_compression(path) {
            Some(plain) => at_path(plain.into()),
            None => COMPRESSED_SUFFIXES.iter().find_map(|suffix| at_path(format!("{path}{suffix}").into())),
        })
    }

    /// Newest first.
    pub fn loads_with_first_row(&self, hash: u64) -> impl Iterator<Item = &FileEntry> {
        let found = self.by_first_row.range((hash, 0)..=(hash, u64::MAX)).rev();
        found.filter_map(|((_, number), ())| self.file_entry(*number))
    }

    /// The sizes within a range of the loaded files that may have this [anchor](Fingerprint::anchor).
    pub fn sizes(&self, within: Range<u64>, anchor: u64) -> Vec<u64> {
        let with = |anchor| self.sizes.range((anchor, within.start)..(anchor, within.end));
        with(None).chain(with(Some(anchor))).map(|((_, size), ())| *size).collect()
    }

    /// A file of any other size need not be read to tell that its content is new.
    pub fn has_size(&self, bytes: u64) -> bool {
        let first = ContentKey { bytes, digest: Digest::default(), partition: 0 };
        self.contents.get_next(&first).is_some_and(|(found, _)| found.bytes == bytes)
    }

    /// The numbers of the failed files.
    pub fn failed(&self) -> impl ExactSizeIterator<Item = u64> {
        self.failed.iter().copied()
    }

    /// Adds, replaces or removes an entry. A processed file's entry may change only in its stamp.
    pub fn set(&mut self, number: u64, entry: Option<JournalEntry>) {
        if let Some(JournalEntry::File(old)) = self.entries.remove(&number) {
            self.by_path.remove(&(old.path.clone(), number));
            match old.fate {
                FileOutcome::Processed { .. } | FileOutcome::Loaded { .. } => {
                    self.processed.count -= 1;
                    self.processed.bytes -= old.stamp.bytes;
                }
                FileOutcome::Duplicate { .. } => self.duplicates -= 1,
                FileOutcome::Failed { .. } | FileOutcome::Doubted { .. } => _ = self.failed.remove(&number),
                FileOutcome::Approved { .. } => _ = self.approved.remove(&number),
            }
        }
        if let Some(JournalEntry::File(file)) = &entry {
            self.by_path.insert((file.path.clone(), number), ());
            match file.fate {
                FileOutcome::Processed { digest, .. } | FileOutcome::Loaded { digest, .. } => {
                    self.add_load(number, file, digest)
                }
                FileOutcome::Duplicate { .. } => self.duplicates += 1,
                FileOutcome::Failed { .. } | FileOutcome::Doubted { .. } => _ = self.failed.insert(number),
                FileOutcome::Approved { .. } => _ = self.approved.insert(number),
            }
        }
        self.entries.extend(entry.map(|entry| (number, entry)));
    }

    fn add_load(&mut self, number: u64, file: &FileEntry, digest: Digest) {
        let fingerprint = file.fate.fingerprint();
        let content = ContentKey { bytes: file.stamp.bytes, digest, partition: partition_of(&file.path) };
        self.contents.insert(content, number);
        self.sizes.insert((fingerprint.map(|fingerprint| fingerprint.anchor), file.stamp.bytes), ());
        if let Some(fingerprint) = fingerprint.filter(|_| file.had_rows()) {
            self.by_first_row.insert((fingerprint.rows.first, number), ());
            if let Some(identity) = fingerprint.identity {
                let latest = self.by_identity.entry(identity).or_default();
                *latest = number.max(*latest);
            }
        }
        self.has_plain_files |= without_compression(&file.path).is_none();
        self.processed.add(file.stamp.bytes, file.modified_micros);
        self.last_processed_micros = self.last_processed_micros.max(Some(file.settled_micros));
    }
}

/// A hash of a path's folders of the form `key=value`, which may give columns their values.
fn partition_of(path: &str) -> u64 {
    let folders = path.rsplit('/').skip(1).filter(|folder| folder.contains('='));
    folders.fold(0, |hash, folder| xxh3_64_with_seed(folder.as_bytes(), hash))
}

const COMPRESSED_SUFFIXES: [&str; 2] = [".gz", ".zst"];

fn without_compression(path: &str) -> Option<&str> {
    COMPRESSED_SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix))
}
