//! Detects a new file that is an older or a newer copy of a loaded file, in the cases that comparing byte prefixes
//! misses: the new file is the shorter one, or the bytes differ because one is compressed or both are Parquet.
//!
//! Candidates have the same first row, and the same running hash at the last checkpoint that both reach. Each is
//! then verified by reading it.

use std::collections::BTreeSet;
use std::fs::File;

use seine_tables::catalog::{FileEntry, FileOutcome, LoadRisk, Packing, RowSummary};
use seine_types::{Result, err};

use super::new_rows::{IncrementalLoad, LOAD_WHOLE, LoadResult, ReadAttempt};
use crate::sources::{FetchRequest, FileEnding, RowTracker};

/// How many loaded files with the same first row are looked at, newest first.
const MAX_CANDIDATES: usize = 100;

/// Whether the first `count` rows of two files may be the same.
fn may_share(ours: &RowSummary, theirs: &RowSummary, count: u64) -> bool {
    let checkpoint = count.checked_ilog2().map(|power| power as usize);
    checkpoint.is_some_and(|at| ours.checkpoints.get(at) == theirs.checkpoints.get(at))
}

impl<'a> IncrementalLoad<'a> {
    fn candidates(&self, rows: &RowSummary) -> Vec<(&'a FileEntry, &'a RowSummary)> {
        let loads = self.journal.loads_with_first_row(rows.first).take(MAX_CANDIDATES);
        loads.filter_map(|entry| Some((entry, entry.row_summary()?))).collect()
    }

    /// Whether a copy could have the same rows as a loaded file and yet other bytes.
    fn compares_by_rows(&self, entry: &FileEntry) -> bool {
        let theirs = entry.fate.fingerprint().map(|fingerprint| fingerprint.packing);
        matches!(
            (self.fetched.packing, theirs),
            (Packing::Compressed, _)
                | (_, Some(Packing::Compressed))
                | (Packing::Binary, Some(Packing::Binary))
        )
    }

    /// The longest earlier load that this file's rows begin with, if it has more rows than `read` skipped.
    pub(super) fn older_copy(
        &mut self,
        read: &RowTracker,
    ) -> Result<Option<(&'a FileEntry, &'a RowSummary)>> {
        let ours = &read.summary;
        let mut candidates = self.candidates(ours);
        candidates.retain(|(entry, theirs)| {
            (read.skipped_rows + 1..=ours.count).contains(&theirs.count)
                && self.compares_by_rows(entry)
                && may_share(ours, theirs, theirs.count)
        });
        candidates.sort_by_key(|(_, theirs)| theirs.count);
        while let Some((entry, theirs)) = candidates.pop() {
            if self.begins_with(self.request.path, &self.fetched.file, theirs)? {
                return Ok(Some((entry, theirs)));
            }
        }
        Ok(None)
    }

    /// The result for this file if it is a prefix of a longer file that was loaded.
    pub(super) fn as_older_copy(&mut self, read: &RowTracker) -> Result<Option<LoadResult>> {
        let ours = &read.summary;
        let bytes = self.request.stamp.bytes;
        let whole_rows = ours.count - u64::from(self.fetched.ending == FileEnding::MidLine);
        let mut candidates = self.candidates(ours);
        let mut paths = BTreeSet::new();
        candidates.retain(|(entry, theirs)| {
            theirs.count > whole_rows
                && (entry.stamp.bytes > bytes || self.compares_by_rows(entry))
                && may_share(ours, theirs, whole_rows)
                && paths.insert(entry.path.clone())
        });
        let mut result = None;
        for (longer, _) in candidates {
            // It may have grown since, which does not matter as long as what was loaded is still there.
            let sizes = |_, _| vec![bytes, longer.stamp.bytes];
            let fetch = |stamp| {
                self.host.fetch(&FetchRequest { path: &longer.path, stamp, sizes: &sizes, ..self.request })
            };
            let original = self.host.stamp(&longer.path)?.map(fetch).transpose()?.flatten();
            let Some(original) = original.filter(|original| original.prefix_of(longer).is_some()) else {
                result = Some(shares_rows(
                    longer,
                    "That file has changed or gone, so the two cannot be compared.",
                ));
                continue;
            };
            let duplicate = LoadResult::Settled(FileOutcome::Duplicate { digest: self.fetched.digest });
            if original.prefixes.iter().any(|prefix| prefix.digest == self.fetched.digest) {
                return Ok(Some(duplicate));
            }
            if self.compares_by_rows(longer) && self.begins_with(&longer.path, &original.file, ours)? {
                return Ok(Some(if read.omits_columns {
                    shares_rows(longer, OMITS_COLUMNS)
                } else {
                    duplicate
                }));
            }
        }
        Ok(result)
    }

    fn begins_with(&mut self, path: &str, file: &File, rows: &RowSummary) -> Result<bool> {
        let ReadAttempt { outcome, tracker, .. } =
            self.copy(path, file, RowTracker::verifying(rows.clone()))?;
        match tracker.mismatch(outcome.is_ok()) {
            Some(_) => Ok(false),
            None if tracker.summary.count == rows.count => Ok(true),
            None => outcome.map(|()| false),
        }
    }
}

pub(super) const OMITS_COLUMNS: &str = "The two may differ in the columns that the COPY leaves out.";

pub(super) fn shares_rows(loaded: &FileEntry, cause: &str) -> LoadResult {
    let error = err!(DATA_EXCEPTION, "the file begins with rows that were loaded from \"{}\"", loaded.path);
    LoadResult::Doubted(LoadRisk::Repeated, error.detail(cause).hint(LOAD_WHOLE))
}
