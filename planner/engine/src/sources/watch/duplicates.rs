//! Files whose content has been loaded before, under another name or their own.

use std::sync::Arc;
use std::time::Duration;

use seine_tables::catalog::{Digest, FileEntry, FileOutcome, FileSource, FileStamp, Journal, JournalEntry};
use seine_tables::transaction::{Isolation, LockMode, LockWait};
use seine_types::{Result, SqlState};

use super::{PendingFile, SourceWatcher, is_loaded};
use crate::sources::{FetchRequest, FetchedFile, Sources};

/// Whether a file is to be left out because its very bytes have been loaded.
pub(crate) fn is_duplicate(
    journal: &Journal,
    path: &Arc<str>,
    stamp: FileStamp,
    fetched: &FetchedFile,
) -> bool {
    let is_same = |entry: &FileEntry| entry.fate.digest() == Some(&fetched.digest);
    let is_touched = journal.file(path).is_some_and(|(_, entry)| is_same(entry));
    let is_loaded = match journal.policy().loads_duplicates {
        // A file that has only been renamed is still the one that was loaded.
        true => journal.previous_load(path, fetched.identity).is_some_and(is_same),
        false => journal
            .load_of(stamp.bytes, &fetched.digest, path)
            .is_some_and(|load| load.is_in_partition_of(path)),
    };
    (is_touched || is_loaded) && journal.approval(path, stamp).is_none()
}

/// The entry, and its number, that records a file whose content has been loaded before.
pub(crate) fn duplicate_entry(
    journal: &Journal,
    path: &Arc<str>,
    stamp: FileStamp,
    digest: Digest,
    now: i64,
) -> (u64, JournalEntry) {
    let (number, entry) = match journal.file(path) {
        Some((number, same)) if same.fate.digest() == Some(&digest) => {
            (number, FileEntry { stamp, ..same.clone() })
        }
        _ => (journal.number_for(path), FileEntry::new(path, stamp, now, FileOutcome::Duplicate { digest })),
    };
    (number, JournalEntry::File(Arc::new(entry)))
}

struct DuplicateFile {
    path: Arc<str>,
    stamp: FileStamp,
    digest: Digest,
}

impl SourceWatcher {
    /// Finds the settled files whose content was loaded before, so that they do not trigger a flow.
    pub(super) fn find_duplicates(&self, source: &FileSource, sources: &Sources) -> Result<()> {
        let now = sources.clock.now_micros();
        let journal = sources.store.snapshot().journal(self.oid).clone();
        let settled: Vec<_> = {
            let state = self.state.lock();
            let files =
                state.unchecked.iter().filter_map(|path| Some((path.clone(), *state.files.get(path)?)));
            files.filter(|(_, pending)| pending.is_ready(source, now)).collect()
        };
        let mut known = Vec::new();
        for (path, PendingFile { stamp, known: mut digest, .. }) in settled {
            sources.stopping.check()?;
            if digest.is_none() && journal.has_size(stamp.bytes) && !journal.knows(&path, stamp) {
                // A file that cannot be read is left for a load to report.
                let fetched = self.host.fetch(&FetchRequest {
                    path: &path,
                    stamp,
                    is_superuser: sources.store.snapshot().is_superuser(source.access.owner),
                    sizes: &|_, _| Vec::new(),
                    unpacks: false,
                    scratch: &sources.scratch_folder,
                    cancel: &sources.stopping,
                });
                let duplicate =
                    fetched.ok().flatten().filter(|file| is_duplicate(&journal, &path, stamp, file));
                digest = duplicate.map(|file| file.digest);
            }
            let state = &mut *self.state.lock();
            let Some(pending) = state.files.get_mut(&path).filter(|pending| pending.stamp == stamp) else {
                continue;
            };
            self.note_change(pending.known.is_none());
            pending.known = digest;
            match digest {
                Some(digest) => known.push(DuplicateFile { path, stamp, digest }),
                None => _ = state.unchecked.remove(&path),
            }
        }
        if known.is_empty() { Ok(()) } else { self.record_known(known, sources) }
    }

    /// Records duplicates in the journal. If a load has the source locked, this is left for the next tick.
    fn record_known(&self, files: Vec<DuplicateFile>, sources: &Sources) -> Result<()> {
        let transaction = sources.store.begin(Isolation::ReadCommitted);
        match transaction.lock(
            self.oid,
            LockMode::Modify,
            &LockWait { timeout: Some(Duration::ZERO), ..LockWait::default() },
        ) {
            Err(error) if error.state() == SqlState::LOCK_NOT_AVAILABLE => return Ok(()),
            outcome => outcome?,
        }
        let now = sources.clock.now_micros();
        let mut journal = transaction.refresh()?.journal(self.oid).clone();
        for DuplicateFile { path, stamp, digest } in files {
            if !journal.knows(&path, stamp) && journal.approval(&path, stamp).is_none() {
                let (number, entry) = duplicate_entry(&journal, &path, stamp, digest, now);
                journal.set(number, Some(entry.clone()));
                transaction.set_entry(self.oid, number, Some(entry))?;
            }
        }
        transaction.commit()?;
        self.state.lock().retain(|path, pending| !is_loaded(&journal, path, pending.stamp));
        Ok(())
    }
}
