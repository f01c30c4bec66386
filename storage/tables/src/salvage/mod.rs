//! Copies all that can be read of a damaged data folder into a new one.
//!
//! 1. [`frames`] finds the records that the catalog file still has.
//! 2. [`definitions`] mends or leaves out the objects that need a lost one, and [`outdated`] limits the
//!    harm of those that are known only in an older version.
//! 3. Sound segment files are copied, and [`rows`] writes the readable rows of the others anew.
//!
//! The damaged folder is only read.

mod definitions;
mod frames;
mod outdated;
mod rows;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use seine_types::{Cancel, Oid, Result};

use crate::catalog::{Part, Snapshot, oids};
use crate::folder;
use crate::folder::copy::{ExpectedFile, IfDamaged, of_table};
use crate::folder::unlisted::SET_ASIDE_FOLDER;
use crate::fs::FileSystem;
use crate::fs::files::{failed, read_whole, remove_if_present};
use crate::id::SegmentId;
use crate::segment::{self, SegmentFile, Segments};
use crate::store::{Store, StoreOptions};
use crate::wal::frame::CATALOG_FILE;
use crate::wal::records::{RecordKey, StoredCatalog};

/// Keeps a chunk decoded while the pages of a damaged block are tried in turn.
const CACHE_BYTES: u64 = 64 << 20;
/// How much memory the rewriting of a damaged segment may take.
const LOAD_BYTES: usize = 512 << 20;
/// Constraints, enum labels and counters have oids too, which may be above every object's. So if the record
/// of the next free oid may be lost, this many are skipped.
const OID_MARGIN: u64 = 1 << 16;

/// What a salvage found, a sentence for each finding.
#[derive(Debug, Default)]
pub struct SalvageReport {
    /// Damage that cost nothing.
    pub repaired: Vec<String>,
    /// What the new folder lacks, or may have wrong.
    pub lost: Vec<String>,
}

/// A segment whose files could not be copied as they are.
struct DamagedSegment {
    table: Oid,
    part: Part,
    cause: String,
}

impl Store {
    /// [`Store::salvage`] into a folder that is missing or empty.
    pub fn salvage_to_folder(source: Arc<dyn FileSystem>, path: &Path) -> Result<SalvageReport> {
        folder::fill_new(path, |target| Self::salvage(source, target))
    }

    /// Makes a sound data folder in an empty file system.
    pub fn salvage(source: Arc<dyn FileSystem>, target: Arc<dyn FileSystem>) -> Result<SalvageReport> {
        let mut report = SalvageReport::default();
        folder::refuse_newer_format(&*source)?;
        let segments = Segments::new(source.clone(), CACHE_BYTES);
        let mut stored = read_catalog(&*source, &segments, &mut report)?;
        if !report.lost.is_empty() {
            raise_next_ids(&mut stored, &*source)?;
            copy_unlisted(&stored, &*source, &*target, &mut report)?;
        }
        let damaged = copy_segments(&mut stored, &*source, &*target, &segments)?;
        folder::complete(&target, &mut stored)?;

        let store = Self::open_in(target, &StoreOptions { cache_bytes: CACHE_BYTES })?;
        store.limit_loads(LOAD_BYTES);
        for DamagedSegment { table, part, cause } in damaged {
            let rescued = rows::rescue(&part, &segments, table, &store)?;
            match part.rows() - rescued {
                0 => report.repaired.push(format!("{cause}; all of its {rescued} rows were read")),
                lost => report.lost.push(format!("{cause}; {lost} of its {} rows are lost", part.rows())),
            }
        }
        store.close()?;
        Ok(report)
    }
}

fn read_catalog(
    source: &dyn FileSystem,
    segments: &Arc<Segments>,
    report: &mut SalvageReport,
) -> Result<StoredCatalog> {
    let file = match source.open(CATALOG_FILE).and_then(|file| read_whole(&*file)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        file => file.map_err(failed("read file", CATALOG_FILE))?,
    };
    let found = frames::scan(file, report);
    if found.records.is_empty() {
        report.lost.push(format!(
            "file \"{CATALOG_FILE}\" is missing or has no records, so every definition is lost"
        ));
    }
    let records =
        found.records.iter().filter_map(|(key, value)| Some((RecordKey::parse(key)?, value.intact()?)));
    let (objects, others): (Vec<_>, Vec<_>) =
        records.partition(|(key, _)| matches!(key, RecordKey::Object(_)));

    let mut stored = StoredCatalog::default();
    for (key, value) in objects {
        match key.decode(value) {
            Ok(object) if found.unreadable.contains(&key) => {
                let object = outdated::distrust(object, report);
                definitions::add(&mut stored.snapshot, object, report)?;
            }
            Ok(object) => definitions::add(&mut stored.snapshot, object, report)?,
            Err(error) => report.lost.push(error.to_string()),
        }
    }
    definitions::repair(&mut stored.snapshot, report)?;
    let mut unusable = BTreeSet::new();
    for (key, value) in others {
        if stored.add(key, value, segments).is_err() {
            unusable.insert(format!("{} is left out", describe(key, &stored.snapshot)));
        }
    }
    report.lost.extend(unusable);
    outdated::fit_segments(&mut stored.snapshot, report)?;
    report_damaged_records(&found, &stored.snapshot, report);
    Ok(stored)
}

/// Says of each damaged record what it was about, and what its loss means.
fn report_damaged_records(found: &frames::RecoveredRecords, snapshot: &Snapshot, report: &mut SalvageReport) {
    let damaged = |key| format!("{} is damaged in \"{CATALOG_FILE}\"", describe(key, snapshot));
    for &key in &found.corrected {
        report.repaired.push(format!("{}; one byte was corrected", damaged(key)));
    }
    for &key in &found.unreadable {
        let outcome = match key {
            RecordKey::Marks => "it was made anew",
            RecordKey::Deleted(..) => {
                "deleted and replaced rows may be back, so unique keys may no longer hold"
            }
            RecordKey::Counter(_) => "it may repeat values until it is set with setval",
            RecordKey::Entry(..) => "a source may load a file again",
            // `outdated::distrust` has reported it.
            RecordKey::Object(_) if found.records.contains_key(&key.bytes()) => continue,
            _ if found.records.contains_key(&key.bytes()) => "an older version of the record is used",
            _ => "it is lost",
        };
        report.lost.push(format!("{}; {outcome}", damaged(key)));
    }
}

/// What a record is about, for someone who knows only the names.
fn describe(key: RecordKey, snapshot: &Snapshot) -> String {
    let name = |oid: Oid| match snapshot.object(oid) {
        Some(object) => format!("\"{}\"", object.name().1),
        None => format!("the lost object with oid {}", oid.0),
    };
    match key {
        RecordKey::Marks => "the record of the next free ids".to_owned(),
        RecordKey::Identity => "the identity of the data folder".to_owned(),
        RecordKey::Object(oid) => format!("the definition of {}", name(oid)),
        RecordKey::Part(table, id) => format!("segment {} of {}", id.0, name(table)),
        RecordKey::Deleted(table, id) => {
            format!("the list of deleted rows in segment {} of {}", id.0, name(table))
        }
        RecordKey::Entry(owner, _) => format!("an entry in the journal of {}", name(owner)),
        RecordKey::Counter(counter) => {
            let mut relations = snapshot.relations();
            let sequence =
                relations.find(|relation| relation.as_sequence().is_some_and(|s| s.counter == counter));
            format!("the position of sequence {}", name(sequence.map_or(counter, |sequence| sequence.oid)))
        }
    }
}

/// Moves the next free oid and segment id past all that are in use, since their last record may be lost.
fn raise_next_ids(stored: &mut StoredCatalog, source: &dyn FileSystem) -> Result<()> {
    let oids = stored.snapshot.objects().map(|object| object.oid()).chain([oids::FIRST_USER]);
    let last_oid = oids.map(|oid| u64::from(oid.0)).fold(stored.next_ids.next_oid, u64::max);
    let files = source.list(segment::FOLDER).map_err(failed("list folder", segment::FOLDER))?;
    let parts = stored.snapshot.contents.values().flat_map(|contents| contents.parts());
    let ids = parts
        .flat_map(|part| part.segment.blob_ids())
        .chain(files.iter().filter_map(|name| SegmentId::of_file(name)));
    let last_segment =
        ids.map(|id| id.0).filter(|&id| id < SegmentId::LIMIT).fold(stored.next_ids.next_segment, u64::max);
    stored.next_ids.next_oid = last_oid + OID_MARGIN;
    stored.next_ids.next_segment = last_segment + 1;
    Ok(())
}

/// Copies the files whose records may be the lost ones. They are Parquet, so other tools read them.
fn copy_unlisted(
    stored: &StoredCatalog,
    source: &dyn FileSystem,
    target: &dyn FileSystem,
    report: &mut SalvageReport,
) -> Result<()> {
    let listed: BTreeSet<_> = stored.files().map(|(_, file)| file.name).collect();
    for name in source.list(segment::FOLDER).map_err(failed("list folder", segment::FOLDER))? {
        // With no record, there is nothing to check it against.
        let file = SegmentFile { name: format!("{}/{name}", segment::FOLDER), size: 0, checksum: 0 };
        if !listed.contains(&file.name) {
            let copy = format!("{SET_ASIDE_FOLDER}/{name}");
            let original = ExpectedFile { fs: source, name: &file.name, expected: &file };
            original.copy(target, &copy, IfDamaged::CopyAsItIs, &Cancel::default())?;
            report.lost.push(format!(
                "no readable record lists file \"{}\"; it was copied to \"{copy}\"",
                file.name
            ));
        }
    }
    Ok(())
}

/// Copies the sound segments, and takes the others out of `stored`.
fn copy_segments(
    stored: &mut StoredCatalog,
    source: &dyn FileSystem,
    target: &dyn FileSystem,
    segments: &Segments,
) -> Result<Vec<DamagedSegment>> {
    let snapshot = stored.snapshot.clone();
    let mut damaged = Vec::new();
    for table in snapshot.relations() {
        for part in snapshot.contents(table.oid).parts() {
            let mut damage =
                if part.segment.is_inline() { segments.verify(&part.segment).err() } else { None };
            for file in part.segment.described_files() {
                let original = ExpectedFile { fs: source, name: &file.name, expected: &file };
                damage =
                    damage.or(original.copy(target, &file.name, IfDamaged::LeaveOut, &Cancel::default())?);
            }
            let Some(error) = damage else { continue };
            part.segment.files().iter().try_for_each(|name| remove_if_present(target, name))?;
            stored.snapshot.contents.entry(table.oid).or_default().set(part.segment.id, None);
            let cause = of_table(table, &error).to_string();
            damaged.push(DamagedSegment { table: table.oid, part: part.clone(), cause });
        }
    }
    Ok(damaged)
}
