//! Incremental backups, kept in generations.
//!
//! ```text
//! format
//! generations/000007-20300101T020000.000000Z.catalog     a catalog file for each backup
//! files/000000000042-1048576-9f3a01bc.parquet            the segment files of all of them
//! ```
//!
//! Segment files never change, so a generation copies only those that no earlier one had. A file's name
//! has its size and checksum beside its id, since a restored server gives out the same ids again.

mod add;
mod restore;
mod serve;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use seine_types::{Error, Result, err};

pub use add::BackupOptions;

use crate::fs::FileSystem;
use crate::fs::files::{bare_name, failed, read_whole};
use crate::segment::{SegmentFile, Segments};
use crate::wal::records::{self, RecordKey, StoredCatalog};
use crate::wal::replay::Replay;

const GENERATIONS_FOLDER: &str = "generations";
const FILES_FOLDER: &str = "files";
const FINISHED_EXTENSION: &str = "catalog";
const UNFINISHED_EXTENSION: &str = "unfinished";
/// Ends the name of a file that was damaged already when it was first backed up.
const DAMAGED_SUFFIX: &str = ".damaged";
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.6fZ";

/// The place that holds a backup's generations.
#[derive(Debug)]
pub struct Backup {
    fs: Arc<dyn FileSystem>,
    medium: Medium,
}

/// The kind of storage that holds a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A file may be cut short or decay, so each generation rereads those that it takes over.
    Disk,
    /// The store checks an object's bytes, so a generation compares only the sizes of those that it takes
    /// over.
    ObjectStore,
}

/// One backup: all that was committed at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    pub number: u64,
    pub time: Timestamp,
    /// An unfinished one is under way, or was cut short by a crash. It keeps its files from being removed.
    is_finished: bool,
}

impl Generation {
    fn file(&self) -> String {
        let extension = if self.is_finished { FINISHED_EXTENSION } else { UNFINISHED_EXTENSION };
        format!("{GENERATIONS_FOLDER}/{:06}-{}.{extension}", self.number, self.time.strftime(TIME_FORMAT))
    }

    fn of_file(name: &str) -> Option<Self> {
        let (stem, extension) = name.rsplit_once('.')?;
        let (number, time) = stem.split_once('-')?;
        let time = DateTime::strptime(TIME_FORMAT, time).ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp();
        let generation =
            Self { number: number.parse().ok()?, time, is_finished: extension == FINISHED_EXTENSION };
        (bare_name(&generation.file()) == name).then_some(generation)
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "generation {} of {}", self.number, self.time)
    }
}

/// Where a backup keeps a segment file.
fn backup_name(file: &SegmentFile) -> String {
    let (id, extension) = bare_name(&file.name).split_once('.').unwrap_or_default();
    format!("{FILES_FOLDER}/{id}-{}-{:08x}.{extension}", file.size, file.checksum)
}

/// Whether a bare name has the form that [`backup_name`] gives. Any other file is not ours to remove.
fn is_backup_name(name: &str) -> bool {
    let parts: Vec<_> = name.trim_end_matches(DAMAGED_SUFFIX).split(['-', '.']).collect();
    let [id, size, checksum, "parquet" | "index"] = parts[..] else { return false };
    id.parse::<u64>().is_ok() && size.parse::<u64>().is_ok() && u32::from_str_radix(checksum, 16).is_ok()
}

impl Backup {
    pub fn new(fs: Arc<dyn FileSystem>, medium: Medium) -> Self {
        Self { fs, medium }
    }

    /// The finished generations, oldest first.
    pub fn generations(&self) -> Result<Vec<Generation>> {
        Ok(self.all_generations()?.into_iter().filter(|generation| generation.is_finished).collect())
    }

    fn all_generations(&self) -> Result<Vec<Generation>> {
        let names = self.fs.list(GENERATIONS_FOLDER).map_err(failed("list folder", GENERATIONS_FOLDER))?;
        let mut generations: Vec<_> = names.iter().filter_map(|name| Generation::of_file(name)).collect();
        generations.sort();
        Ok(generations)
    }

    /// The full names of the segment files that it has.
    fn files(&self) -> Result<BTreeSet<String>> {
        let names = self.fs.list(FILES_FOLDER).map_err(failed("list folder", FILES_FOLDER))?;
        let own = names.iter().filter(|name| is_backup_name(name));
        Ok(own.map(|name| format!("{FILES_FOLDER}/{name}")).collect())
    }

    fn read(&self, generation: Generation) -> Result<GenerationCatalog> {
        let name = generation.file();
        let bytes = self.fs.open(&name).and_then(|file| read_whole(&*file));
        let load = |mut replay: Replay| {
            // A damaged record of rows fails only its table, and is left for a salvage to correct.
            let definitions = replay.records.iter_mut().filter(|(key, _)| !is_of_rows(key));
            let mut is_corrected = replay.has_corrections;
            definitions.for_each(|(_, value)| is_corrected |= value.repair());
            let stored = records::load(replay.records, &Segments::new(self.fs.clone(), 0))?;
            let correction = is_corrected
                .then(|| err!(WARNING, "file \"{name}\" has a wrong byte, which its checksum corrects"));
            Ok(GenerationCatalog { stored, correction })
        };
        Replay::of(bytes.map_err(failed("read file", &name))?).and_then(load).map_err(|error| {
            Error::new(error.state(), format!("file \"{name}\" is damaged"))
                .detail(error.to_string())
                .hint("Restore another generation.")
        })
    }
}

struct GenerationCatalog {
    stored: StoredCatalog,
    /// A warning, if the file could be read only by correcting it.
    correction: Option<Error>,
}

fn is_of_rows(key: &[u8]) -> bool {
    matches!(RecordKey::parse(key), Some(RecordKey::Part(..) | RecordKey::Deleted(..)))
}
