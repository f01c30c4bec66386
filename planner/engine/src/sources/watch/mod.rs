//! The files of one source that are not loaded yet.
//!
//! A watcher learns of files from the operating system's notifications, where there are any, and from listings, which
//! become rarer as the folder grows. Neither affects correctness: a load reads each file's stamp itself, and only the
//! journal says what has been loaded.

mod duplicates;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seine_tables::catalog::{Digest, FileSource, FileStamp, FileTotals, Journal, Snapshot};
use seine_tables::transaction::Precondition;
use seine_types::{Cancel, Error, Oid, Result, err};

pub(crate) use duplicates::{duplicate_entry, is_duplicate};

use super::{FileEvents, Lister, SourceHost, Sources, WriterStatus, require_reader};

/// Listing a file costs a few microseconds, so this much pause for each keeps a watcher far under 1% of a core.
const PAUSE_PER_FILE: Duration = Duration::from_millis(1);
/// With notifications, listings only catch what those miss, such as another machine's writes to a share.
const NOTIFIED_PAUSE_FACTOR: u32 = 3;
/// A file that has been unchanged since then has settled, whatever its source's `settle`.
const LONG_AGO_MICROS: i64 = i64::MIN / 2;

#[derive(Debug)]
pub(crate) struct SourceWatcher {
    oid: Oid,
    host: Arc<dyn SourceHost>,
    /// Locked while the folder is being listed. Lock this before `state`.
    listing: Mutex<Listing>,
    state: Mutex<WatcherState>,
    /// Rises with each change that a rule might see.
    changes: AtomicU64,
}

#[derive(Debug)]
struct Listing {
    lister: Box<dyn Lister>,
    /// When the last listing ended, and how many files it had.
    last: Option<(Instant, u32)>,
    has_succeeded: bool,
    /// When the files that were open for writing were last probed.
    reprobed: Instant,
}

#[derive(Debug, Default)]
struct WatcherState {
    /// Failed files stay here, so that RETRY needs no listing.
    files: BTreeMap<Arc<str>, PendingFile>,
    /// Those of `files` whose content has not been compared with what is loaded.
    unchecked: BTreeSet<Arc<str>>,
    /// Those of `files` that may be open for writing.
    unprobed: BTreeSet<Arc<str>>,
    claims: Vec<Weak<FileClaim>>,
    /// Why the last listing failed.
    error: Option<Error>,
}

#[derive(Clone, Copy, Debug)]
struct PendingFile {
    stamp: FileStamp,
    /// Since when it has had this stamp.
    since_micros: i64,
    /// Set if the content is a duplicate that the journal has not recorded yet.
    known: Option<Digest>,
    /// `None` until it has been probed.
    writer: Option<WriterStatus>,
}

/// The state of a file that is not in the journal yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PendingState {
    /// It may still be written to, or may turn out to be a duplicate.
    Settling,
    /// It has not changed recently, but is open for writing.
    Open,
    Unprocessed,
    InProcess,
    Duplicate,
}

/// A source's files, summed by state.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceTotals {
    pub(crate) settling: FileTotals,
    pub(crate) unprocessed: FileTotals,
    pub(crate) in_process: FileTotals,
    pub(crate) processed: FileTotals,
    pub(crate) duplicates: u64,
    pub(crate) failed: u64,
    pub(crate) last_processed_micros: Option<i64>,
}

/// The files that a statement has claimed. They count as in process until its transaction drops the claim.
#[derive(Debug)]
pub(crate) struct FileClaim {
    watch: Arc<SourceWatcher>,
    pub(crate) files: BTreeMap<Arc<str>, (FileStamp, WriterStatus)>,
    /// The claimed files whose rows the transaction has written.
    pub(crate) loaded: Mutex<Vec<Arc<str>>>,
}

impl FileClaim {
    fn stamp(&self, path: &str) -> Option<FileStamp> {
        self.files.get(path).map(|&(stamp, _)| stamp)
    }
}

impl Precondition for FileClaim {
    fn check(&self) -> Result<()> {
        for path in self.loaded.lock().iter() {
            if self.watch.host.stamp(path)? != self.stamp(path) {
                return Err(err!(SERIALIZATION_FAILURE, "file \"{path}\" has changed since it was read")
                    .hint("Load it again once it has settled. Its source may need a longer settle."));
            }
        }
        Ok(())
    }
}

impl Drop for FileClaim {
    fn drop(&mut self) {
        self.watch.changes.fetch_add(1, Ordering::Relaxed);
    }
}

fn is_loaded(journal: &Journal, path: &Arc<str>, stamp: FileStamp) -> bool {
    journal.file(path).is_some_and(|(_, file)| file.stamp == stamp && file.fate.digest().is_some())
}

impl PendingFile {
    fn is_settled(&self, source: &FileSource, now: i64) -> bool {
        source.settle_micros == 0 || now - self.since_micros >= source.settle_micros
    }

    /// Whether a load may take it.
    fn is_ready(&self, source: &FileSource, now: i64) -> bool {
        self.is_settled(source, now) && self.writer.is_some_and(|writer| writer != WriterStatus::Open)
    }
}

impl WatcherState {
    /// Records a file that is not loaded, or with no stamp, that it is gone. Returns whether anything changed.
    fn note(&mut self, path: Arc<str>, stamp: Option<FileStamp>, since_micros: i64) -> bool {
        if self.files.get(&path).map(|pending| pending.stamp) == stamp {
            return false;
        }
        if let Some(stamp) = stamp {
            self.files.insert(path.clone(), PendingFile { stamp, since_micros, known: None, writer: None });
            self.unprobed.insert(path.clone());
            self.unchecked.insert(path);
        } else {
            self.files.remove(&path);
            self.unchecked.remove(&path);
            self.unprobed.remove(&path);
        }
        true
    }

    fn retain(&mut self, mut stays: impl FnMut(&Arc<str>, &PendingFile) -> bool) -> bool {
        let before = self.files.len();
        self.files.retain(|path, pending| stays(path, pending));
        self.unchecked.retain(|path| self.files.contains_key(path));
        self.unprobed.retain(|path| self.files.contains_key(path));
        self.files.len() < before
    }
}

impl SourceWatcher {
    pub(super) fn new(source: &FileSource, host: &Arc<dyn SourceHost>) -> Result<Arc<Self>> {
        let listing = Listing {
            lister: host.lister(&source.pattern)?,
            last: None,
            has_succeeded: false,
            reprobed: Instant::now(),
        };
        let listing = Mutex::new(listing);
        let state = Mutex::default();
        let changes = AtomicU64::new(0);
        Ok(Arc::new(Self { oid: source.oid, host: host.clone(), listing, state, changes }))
    }

    pub(crate) fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    fn note_change(&self, changed: bool) {
        self.changes.fetch_add(changed.into(), Ordering::Relaxed);
    }

    pub(crate) fn error(&self) -> Option<Error> {
        self.state.lock().error.clone()
    }

    /// Whether a listing has been tried since the server started.
    pub(crate) fn has_listed(&self) -> bool {
        self.changes() > 0
    }

    /// The watcher's thread, which ends with the source.
    pub(crate) fn serve(&self, sources: &Sources) {
        let mut loaded = (0, 0);
        let mut reported = None;
        let mut requeued = Vec::new();
        loop {
            let Some(source) = sources.store.snapshot().file_source(self.oid).cloned() else { return };
            let cancel = &sources.stopping;
            let outcome = self
                .refresh_files(&source, false, sources, cancel)
                .and_then(|()| self.find_duplicates(&source, sources));
            let problem = outcome.err().filter(|_| cancel.check().is_ok()).map(|error| error.to_string());
            if let Some(problem) = problem.as_ref().filter(|_| problem != reported) {
                tracing::warn!(source = source.name, "{problem}");
            }
            reported = problem;
            let journal = sources.store.snapshot().journal(self.oid).clone();
            let now_loaded = (journal.processed.count, journal.duplicates);
            if std::mem::replace(&mut loaded, now_loaded) != now_loaded {
                self.state.lock().retain(|path, pending| !is_loaded(&journal, path, pending.stamp));
            }
            let approved: Vec<_> =
                journal.approved().map(|file| (file.path.clone(), file.settled_micros)).collect();
            if approved != requeued && self.requeue(&journal).is_ok() {
                requeued = approved;
            }
            if !sources.pause() {
                return;
            }
        }
    }

    /// Queues the files that a RETRY has approved. They have not changed, so no notification reports them.
    pub(crate) fn requeue(&self, journal: &Journal) -> Result<()> {
        for file in journal.approved() {
            // A listing that began before the RETRY would forget the file again.
            let mut listing = self.listing.lock();
            let is_queued = |pending: &PendingFile| pending.stamp == file.stamp && pending.known.is_none();
            if !self.state.lock().files.get(&file.path).is_some_and(is_queued)
                && self.host.stamp(&file.path)? == Some(file.stamp)
            {
                let writer = Some(listing.lister.writer(&file.path));
                let pending =
                    PendingFile { stamp: file.stamp, since_micros: LONG_AGO_MICROS, known: None, writer };
                let mut state = self.state.lock();
                state.files.insert(file.path.clone(), pending);
                state.unprobed.insert(file.path.clone());
                self.note_change(true);
            }
        }
        Ok(())
    }

    /// Updates the list of files, and probes which of the settled ones are open for writing.
    pub(crate) fn refresh_files(
        &self,
        source: &FileSource,
        urgent: bool,
        sources: &Sources,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut listing = self.listing.lock();
        self.update_listing(&mut listing, source, urgent, sources, cancel)?;
        self.probe(&mut listing, source, urgent, sources.clock.now_micros(), cancel)
    }

    /// Applies the notifications, and lists the folder if a listing is due. With `urgent`, a listing is always due
    /// for a folder that sends no notifications.
    fn update_listing(
        &self,
        listing: &mut Listing,
        source: &FileSource,
        urgent: bool,
        sources: &Sources,
        cancel: &Cancel,
    ) -> Result<()> {
        if let Err(error) = require_reader(source.access.owner, &sources.store.snapshot()) {
            listing.last = None;
            self.state.lock().error = Some(error.clone());
            return Err(error);
        }
        let events = listing.lister.events();
        let failed = self.error().is_some();
        let is_notified = matches!(events, FileEvents::Paths(_)) && !failed;
        let due = listing.last.is_none_or(|(at, files)| {
            let pause = PAUSE_PER_FILE * files * if is_notified { NOTIFIED_PAUSE_FACTOR } else { 1 };
            at.elapsed() >= pause.max(Duration::from_micros(source.poll_micros as u64))
        });
        match events {
            FileEvents::Paths(paths) if !due && !failed => {
                return paths
                    .into_iter()
                    .try_for_each(|path| self.recheck(path, sources))
                    .inspect_err(|_| listing.last = None);
            }
            FileEvents::Unsupported | FileEvents::Paths(_) if !due && !urgent => {
                return self.error().map_or(Ok(()), Err);
            }
            _ => listing.last = None,
        }
        let outcome = self.list(listing, sources, cancel);
        cancel.check()?;
        listing.last = Some((Instant::now(), *outcome.as_ref().unwrap_or(&0)));
        self.state.lock().error = outcome.as_ref().err().cloned();
        self.note_change(failed != outcome.is_err() || !self.has_listed());
        outcome.map(drop)
    }

    /// Returns the number of files.
    fn list(&self, listing: &mut Listing, sources: &Sources, cancel: &Cancel) -> Result<u32> {
        let journal = sources.store.snapshot().journal(self.oid).clone();
        let mut found = BTreeMap::new();
        let mut count = 0_u32;
        let mut visit = |file: super::ListedFile| {
            count = count.saturating_add(1);
            if !is_loaded(&journal, &file.path, file.stamp) {
                found.insert(file.path, (file.stamp, file.age));
            }
        };
        listing.lister.list(&mut visit, cancel)?;
        // A file's timestamps may come from another machine's clock, so they are used only in the first listing.
        let trusts_ages = !std::mem::replace(&mut listing.has_succeeded, true);
        let now = sources.clock.now_micros();
        let mut state = self.state.lock();
        let mut changed = state.retain(|path, _| found.contains_key(path));
        for (path, (stamp, age)) in found {
            changed |=
                state.note(path, Some(stamp), if trusts_ages { now - age.as_micros() as i64 } else { now });
        }
        self.note_change(changed);
        Ok(count)
    }

    /// Looks at one path again.
    pub(crate) fn recheck(&self, path: Arc<str>, sources: &Sources) -> Result<()> {
        let stamp = self.host.stamp(&path)?;
        let stamp =
            stamp.filter(|&stamp| !is_loaded(sources.store.snapshot().journal(self.oid), &path, stamp));
        let changed = self.state.lock().note(path, stamp, sources.clock.now_micros());
        self.note_change(changed);
        Ok(())
    }

    /// Claims every ready file that is not in the journal. The caller holds the source's lock.
    pub(crate) fn claim(
        self: &Arc<Self>,
        source: &FileSource,
        journal: &Journal,
        now: i64,
    ) -> Arc<FileClaim> {
        let mut state = self.state.lock();
        let ready = state
            .files
            .iter()
            .filter(|(path, pending)| pending.is_ready(source, now) && !journal.knows(path, pending.stamp));
        let files = ready
            .filter_map(|(path, pending)| Some((path.clone(), (pending.stamp, pending.writer?))))
            .collect();
        let claim = Arc::new(FileClaim { watch: self.clone(), files, loaded: Mutex::default() });
        state.claims.retain(|claim| claim.strong_count() > 0);
        state.claims.push(Arc::downgrade(&claim));
        self.note_change(true);
        claim
    }

    /// Visits the files that the journal lacks, and returns that journal. The catalog is read last, so a
    /// file whose load commits meanwhile shows as in process or as processed, and never as new or not at all.
    pub(crate) fn visit_pending(
        &self,
        source: &FileSource,
        now: i64,
        latest: impl FnOnce() -> Result<Snapshot>,
        mut visit: impl FnMut(&Arc<str>, FileStamp, PendingState),
    ) -> Result<Journal> {
        let state = self.state.lock();
        let claims: Vec<_> = state.claims.iter().filter_map(Weak::upgrade).collect();
        let journal = latest()?.journal(self.oid).clone();
        for (path, pending) in
            state.files.iter().filter(|(path, pending)| !journal.knows(path, pending.stamp))
        {
            let may_be_known = || state.unchecked.contains(path) && journal.has_size(pending.stamp.bytes);
            let waiting = match pending.known {
                _ if claims.iter().any(|claim| claim.stamp(path) == Some(pending.stamp)) => {
                    PendingState::InProcess
                }
                Some(digest)
                    if journal.file(path).is_some_and(|(_, old)| old.fate.digest() == Some(&digest)) =>
                {
                    continue;
                }
                Some(_) => PendingState::Duplicate,
                None if pending.writer == Some(WriterStatus::Open) => PendingState::Open,
                None if !pending.is_settled(source, now) || may_be_known() => PendingState::Settling,
                None => PendingState::Unprocessed,
            };
            visit(path, pending.stamp, waiting);
        }
        Ok(journal)
    }

    pub(crate) fn totals(
        &self,
        source: &FileSource,
        now: i64,
        latest: impl FnOnce() -> Result<Snapshot>,
    ) -> Result<SourceTotals> {
        let mut sums = SourceTotals::default();
        let journal = self.visit_pending(source, now, latest, |_, stamp, waiting| match waiting {
            PendingState::Settling | PendingState::Open => {
                sums.settling.add(stamp.bytes, stamp.modified_micros)
            }
            PendingState::Unprocessed => sums.unprocessed.add(stamp.bytes, stamp.modified_micros),
            PendingState::InProcess => sums.in_process.add(stamp.bytes, stamp.modified_micros),
            PendingState::Duplicate => sums.duplicates += 1,
        })?;
        Ok(SourceTotals {
            processed: journal.processed,
            duplicates: sums.duplicates + journal.duplicates,
            failed: journal.failed().len() as u64,
            last_processed_micros: journal.last_processed_micros,
            ..sums
        })
    }
}
