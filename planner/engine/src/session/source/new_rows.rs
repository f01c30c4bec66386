//! Loads those rows of one file that the source has not loaded yet.
//!
//! The file is always read from its start, so headers, encodings and compression need no care here. A
//! [`RowTracker`] holds back the rows that an earlier load took, and stops the load if they have changed.
//!
//! | The file | Then |
//! |---|---|
//! | Begins with the rows that it had when it was last loaded | The rest is loaded |
//! | Begins with the bytes of any loaded file | The same, unless those bytes ended within a row |
//! | Has other content than it had | It is loaded whole, unless it [may repeat an old row](super::rewritten) |
//! | Is an [older or a repacked copy](super::copies) of a loaded file | Only rows that the other lacks are loaded |
//!
//! A case that cannot be decided is a [`LoadRisk`]: the file fails, and a RETRY that names the file accepts the risk.

use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;
use seine_tables::catalog::{FileEntry, FileOutcome, Fingerprint, Journal, LoadRisk, RowSummary};
use seine_types::{Error, Result, err};

use super::OpenLoad;
use super::copies::{OMITS_COLUMNS, shares_rows};
use super::rewritten::RewriteCheck;
use crate::context::StatementContext;
use crate::session::{Client, CopyIn, contain_panic};
use crate::sources::{
    EarlierRows, FetchRequest, FetchedFile, FileEnding, FilePrefix, Mismatch, RowTracker, SourceHost,
    WriterStatus,
};

pub(super) enum LoadResult {
    /// It is loaded, or a duplicate.
    Settled(FileOutcome),
    Doubted(LoadRisk, Error),
}

pub(super) struct IncrementalLoad<'a> {
    pub(super) context: &'a StatementContext,
    pub(super) host: &'a dyn SourceHost,
    pub(super) open: OpenLoad<'a>,
    pub(super) client: &'a mut dyn Client,
    pub(super) journal: &'a Journal,
    pub(super) request: FetchRequest<'a>,
    pub(super) fetched: &'a FetchedFile,
    pub(super) writer: WriterStatus,
}

/// A read of a file that reached the end.
struct CompletedRead {
    tracker: RowTracker,
    loaded_rows: u64,
}

/// A run of COPY's reader over a file, which may have failed.
pub(super) struct ReadAttempt {
    /// The load, which is not finished yet.
    pub(super) copy: CopyIn,
    pub(super) outcome: Result<()>,
    pub(super) tracker: RowTracker,
}

impl CompletedRead {
    fn has_new_rows(&self) -> bool {
        self.tracker.summary.count > self.tracker.skipped_rows
    }
}

/// The file's rows were loaded, or else loading them has a risk that the user must accept.
type ReadResult = Result<CompletedRead, (LoadRisk, Error)>;

impl IncrementalLoad<'_> {
    /// Unless the file is loaded, the caller must roll back what this did.
    pub(super) fn load(&mut self) -> Result<LoadResult> {
        let approved = self.journal.approval(self.request.path, self.request.stamp);
        let previous = self.journal.previous_load(self.request.path, self.fetched.identity);
        let savepoint = self.context.transaction.savepoint();
        let outcome = match approved {
            Some(LoadRisk::Repeated) => self.load_whole(None)?,
            _ => self.load_rest(previous, approved == Some(LoadRisk::PartialRow))?,
        };
        let mut pass = match outcome {
            Ok(pass) => pass,
            Err((doubt, error)) => return Ok(LoadResult::Doubted(doubt, error)),
        };
        let policy = self.journal.policy();
        let FetchedFile { digest, identity, anchor, packing, .. } = *self.fetched;
        if !policy.loads_duplicates && approved != Some(LoadRisk::Repeated) {
            if let Some((older, rows)) = self.older_copy(&pass.tracker)? {
                if pass.tracker.omits_columns {
                    return Ok(shares_rows(older, OMITS_COLUMNS));
                }
                self.context.transaction.rollback_to(&savepoint);
                let reread = self.read(RowTracker::new(rows.clone(), false, None))?;
                pass = reread.map_err(|mismatch| doubt(mismatch, &older.path).1)?;
            }
            if !pass.has_new_rows() {
                if self.journal.load_of(self.request.stamp.bytes, &digest, self.request.path).is_some() {
                    return Ok(LoadResult::Settled(FileOutcome::Duplicate { digest }));
                }
            } else if let Some(result) = self.as_older_copy(&pass.tracker)? {
                return Ok(result);
            }
        }
        if pass.has_new_rows()
            && !policy.loads_unterminated
            && approved.is_none()
            && let Some(error) = self.unterminated(previous)
        {
            return Ok(LoadResult::Doubted(LoadRisk::Unterminated, error));
        }
        let CompletedRead { tracker, loaded_rows } = pass;
        let fingerprint = Fingerprint {
            identity,
            anchor,
            packing,
            skipped_rows: tracker.skipped_rows,
            rows: tracker.summary,
        };
        Ok(LoadResult::Settled(FileOutcome::Loaded {
            digest,
            rows: loaded_rows,
            fingerprint: Box::new(fingerprint),
        }))
    }

    /// `previous` is what was last loaded of this same file.
    fn load_rest(&mut self, previous: Option<&FileEntry>, reloads_last: bool) -> Result<ReadResult> {
        let journal = self.journal;
        let fetched = self.fetched;
        let loads_duplicates = journal.policy().loads_duplicates;
        let own_prefix = previous.and_then(|previous| fetched.prefix_of(previous));
        let any_prefix = fetched.longest_prefix(journal, self.request.path).filter(|_| !loads_duplicates);
        let reaches_further = |any: &FilePrefix| {
            own_prefix.is_none_or(|own| any.bytes > own.bytes || any.is_unpacked != own.is_unpacked)
        };
        let prefix = any_prefix.filter(|(any, _)| reaches_further(any)).or(own_prefix.zip(previous));
        let rewritten = previous.filter(|previous| own_prefix.is_none() && !previous.is_duplicate());

        // A Parquet file, or one that was compressed again, can gain rows without keeping its old bytes as a prefix.
        let prefix_rows = prefix.and_then(|(_, entry)| entry.row_summary()).map_or(0, |rows| rows.count);
        if let Some(known) =
            rewritten.and_then(FileEntry::row_summary).filter(|rows| rows.count > prefix_rows)
            && let Ok(pass) = self.read(RowTracker::new(known.clone(), false, None))?
        {
            return Ok(Ok(pass));
        }

        let is_own = own_prefix.is_some();
        let Some(last) = rewritten.filter(|_| !loads_duplicates) else {
            return self.load_from(prefix, is_own, reloads_last, None);
        };
        let rewrite = RewriteCheck::new(self.request.path, last, journal, &(self.open)()?)?;
        Ok(match self.load_from(prefix, is_own, reloads_last, Some(&rewrite.sampled_rows()))? {
            Ok(pass) => rewrite.doubt(&pass.tracker, self.context)?.map_or(Ok(pass), Err),
            doubted => doubted,
        })
    }

    /// Loads what follows a loaded prefix, or else the whole file. `is_own` says that the file has grown.
    fn load_from(
        &mut self,
        prefix: Option<(&FilePrefix, &FileEntry)>,
        is_own: bool,
        reloads_last: bool,
        earlier_rows: Option<&EarlierRows>,
    ) -> Result<ReadResult> {
        let Some((prefix, entry)) = prefix else { return self.load_whole(earlier_rows) };
        match self.load_after(prefix, entry, reloads_last, earlier_rows)? {
            // Two files that share less than one row have nothing to do with each other.
            Err(Mismatch::LastRow(1)) if !is_own => self.load_whole(earlier_rows),
            // The same bytes are other rows if the folders give a column another value.
            Err(Mismatch::KnownRows) if !is_own && !entry.is_in_partition_of(self.request.path) => {
                self.load_whole(earlier_rows)
            }
            outcome => Ok(outcome.map_err(|mismatch| doubt(mismatch, &entry.path))),
        }
    }

    fn load_whole(&mut self, earlier_rows: Option<&EarlierRows>) -> Result<ReadResult> {
        let tracker = RowTracker::new(RowSummary::default(), false, earlier_rows.cloned());
        Ok(self.read(tracker)?.map_err(|mismatch| doubt(mismatch, self.request.path)))
    }

    /// Loads the rows that follow `prefix`, whose load is `entry`.
    fn load_after(
        &mut self,
        prefix: &FilePrefix,
        entry: &FileEntry,
        reloads_last: bool,
        earlier_rows: Option<&EarlierRows>,
    ) -> Result<Result<CompletedRead, Mismatch>> {
        let tracker = |known| RowTracker::new(known, reloads_last, earlier_rows.cloned());
        if let Some(known) = entry.row_summary() {
            match self.read(tracker(known.clone()))? {
                Err(Mismatch::KnownRows) => {}
                Err(Mismatch::LastRow(_)) if prefix.ending == FileEnding::LineEnd => {}
                outcome => return Ok(outcome),
            }
        }
        // Either no hashes were kept, or the table or the options have changed. Parse the old bytes again to get
        // their rows' hashes.
        let old_bytes = self.host.copy_prefix(&self.request, self.fetched, prefix)?;
        match self.read_as(&entry.path, &old_bytes, RowTracker::dry_run())? {
            Ok(old) => self.read(tracker(old.tracker.summary)),
            mismatch => Ok(mismatch),
        }
    }

    /// Reads the file into the table. After a mismatch, nothing of it is left there.
    fn read(&mut self, tracker: RowTracker) -> Result<Result<CompletedRead, Mismatch>> {
        self.read_as(self.request.path, &self.fetched.file, tracker)
    }

    fn read_as(
        &mut self,
        path: &str,
        file: &File,
        tracker: RowTracker,
    ) -> Result<Result<CompletedRead, Mismatch>> {
        let savepoint = self.context.transaction.savepoint();
        let ReadAttempt { copy, outcome, tracker } = self.copy(path, file, tracker)?;
        if let Some(mismatch) = tracker.mismatch(outcome.is_ok()) {
            drop(copy);
            self.context.transaction.rollback_to(&savepoint);
            return Ok(Err(mismatch));
        }
        outcome?;
        Ok(Ok(CompletedRead { tracker, loaded_rows: copy.loader.finish()? }))
    }

    /// Runs COPY's reader over a file.
    pub(super) fn copy(&mut self, path: &str, file: &File, tracker: RowTracker) -> Result<ReadAttempt> {
        let file =
            file.try_clone().map_err(|cause| Error::io(format_args!("read file \"{path}\""), &cause))?;
        let tracker = Arc::new(Mutex::new(tracker));
        let mut copy = (self.open)()?;
        copy.file = Some(path.to_owned());
        copy.opened = Some(file);
        copy.tracker = Some(tracker.clone());
        let outcome = contain_panic(|| self.client.copy_in(&mut copy));
        let tracker = std::mem::take(&mut *tracker.lock());
        Ok(ReadAttempt { copy, outcome, tracker })
    }

    /// Returns an error if the last line has no line end and may be only part of a row.
    fn unterminated(&self, previous: Option<&FileEntry>) -> Option<Error> {
        if self.fetched.ending != FileEnding::MidLine {
            return None;
        }
        // `previous` passes over a content without rows, such as a header.
        let last_here =
            self.journal.history(self.request.path.clone()).find(|old| old.fate.digest().is_some());
        let own_prefix = previous.into_iter().chain(last_here).find_map(|old| self.fetched.prefix_of(old));
        let cause = match self.writer {
            WriterStatus::Unknown(reason) => {
                format!("It cannot be told whether the file is open for writing: {reason}.")
            }
            _ if own_prefix.is_some_and(|prefix| prefix.ending == FileEnding::LineEnd) => {
                "The file has grown, and it had a line end when it was last loaded.".to_owned()
            }
            _ if own_prefix.is_some_and(|prefix| prefix.ending == FileEnding::NotText) => {
                "Compressed data has been appended to the file.".to_owned()
            }
            _ => return None,
        };
        let error = err!(DATA_EXCEPTION, "the last line has no line end, and may be only part of a row");
        Some(error.detail(cause).hint(
            "It is tried again when it changes. If it is complete, ALTER SOURCE ... RETRY with its path loads it.",
        ))
    }
}

pub(super) const LOAD_WHOLE: &str =
    "ALTER SOURCE ... RETRY with the file's path loads every row of it, so delete the old ones first.";

pub(super) fn cannot_compare(cause: &str) -> (LoadRisk, Error) {
    let error =
        err!(DATA_EXCEPTION, "the file has been rewritten, and it cannot be told which of its rows are new");
    let hint = format!("{LOAD_WHOLE} If the file never repeats a row, set the source's load_duplicates.");
    (LoadRisk::Repeated, error.detail(cause).hint(hint))
}

/// `loaded` is the path that the known rows came from.
fn doubt(mismatch: Mismatch, loaded: &str) -> (LoadRisk, Error) {
    match mismatch {
        Mismatch::LastRow(row) => {
            let error = err!(DATA_EXCEPTION, "row {row} was only partly written when it was loaded from \"{loaded}\"")
                .detail("The file ended within that row, and has grown since. The table has the partial row.")
                .hint("Delete the partial row. ALTER SOURCE ... RETRY with the file's path then loads from that row on.");
            (LoadRisk::PartialRow, error)
        }
        Mismatch::KnownRows => {
            let error =
                err!(DATA_EXCEPTION, "the rows that were loaded from \"{loaded}\" read differently now")
                    .detail("The bytes that were added to the file change the meaning of the earlier ones.");
            (LoadRisk::Repeated, error.hint(LOAD_WHOLE))
        }
        Mismatch::Repeats(row) => {
            let error = err!(
                DATA_EXCEPTION,
                "the file has been rewritten or truncated, and row {row} was loaded before"
            )
            .detail("It does not begin with all the rows that it had, so it cannot be told which are new.");
            (LoadRisk::Repeated, error.hint(LOAD_WHOLE))
        }
        Mismatch::Types => cannot_compare("It was loaded into columns of other types."),
    }
}
