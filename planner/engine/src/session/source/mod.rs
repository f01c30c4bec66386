//! COPY FROM SOURCE: loads each settled file under its own savepoint, and records the outcome in the same
//! transaction.

mod copies;
mod new_rows;
mod rewritten;

use std::sync::Arc;

use seine_parser::syntax::QualifiedName;
use seine_tables::catalog::{FileEntry, FileOutcome, FileStamp, Journal, JournalEntry};
use seine_tables::transaction::LockMode;
use seine_types::{Error, Result, SqlState, err};

use super::{Client, CopyIn};
use crate::context::StatementContext;
use crate::sources::{self, FetchRequest, SourceHost, WriterStatus};
use new_rows::{IncrementalLoad, LoadResult};

/// Starts a load into the statement's table. The first call locks the table.
pub(super) type OpenLoad<'a> = &'a dyn Fn() -> Result<CopyIn>;

/// Returns the number of rows loaded.
pub(super) fn load(
    name: &QualifiedName,
    context: &StatementContext,
    open: OpenLoad<'_>,
    client: &mut dyn Client,
) -> Result<u64> {
    context.require_writable("COPY FROM SOURCE")?;
    let engine = &context.engine;
    let transaction = &context.transaction;
    let host = engine.sources.host()?;
    // Loads of one source take turns, and each sees what the last one recorded.
    let mut locked = None;
    let source = loop {
        let source = sources::usable_source(name, &context.with_snapshot(transaction.latest()?))?;
        if locked.replace(source.oid) == Some(source.oid) {
            break source;
        }
        transaction.lock(source.oid, LockMode::Modify, &context.wait())?;
    };
    // Lock the table now, so that rolling back to a file's savepoint does not release it. Check the options now, so
    // that a bad one fails the statement and not every file.
    let copy = open()?;
    host.check_options(&copy.options, copy.columns(), &copy.context)?;
    drop(copy);

    let watch = engine.sources.watch(&source)?;
    let journal = transaction.latest()?.journal(source.oid).clone();
    watch.refresh_files(&source, true, &engine.sources, &context.cancel)?;
    // This must follow the listing, which sees only committed state and so drops files that this transaction
    // approved.
    watch.requeue(&journal)?;
    let claim = watch.claim(&source, &journal, engine.clock.now_micros());
    transaction.require_at_commit(claim.clone())?;

    let is_superuser =
        [context.user, source.access.owner].iter().all(|&role| context.snapshot.is_superuser(role));
    let mut load = SourceLoad { context, host: &**host, open, client, is_superuser, journal };
    let mut entries = Vec::new();
    let mut total = 0;
    for (path, &(stamp, writer)) in &claim.files {
        context.cancel.check()?;
        let Some((number, entry)) = load.file(path, stamp, writer)? else {
            watch.recheck(path.clone(), &engine.sources)?;
            continue;
        };
        let is_new = load.journal.entry(number).is_none_or(|old| rows_of(old).is_none());
        if let Some(rows) = rows_of(&entry).filter(|_| is_new) {
            total += rows;
            claim.loaded.lock().push(path.clone());
        }
        load.journal.set(number, Some(entry.clone()));
        entries.push((number, entry));
    }
    // Record the entries last, because each refresh replays all of the transaction's changes on the newest catalog.
    transaction.refresh()?;
    for (number, entry) in entries {
        transaction.set_entry(source.oid, number, Some(entry))?;
    }
    Ok(total)
}

fn rows_of(entry: &JournalEntry) -> Option<u64> {
    if let JournalEntry::File(file) = entry { file.fate.loaded_rows() } else { None }
}

struct SourceLoad<'a> {
    context: &'a StatementContext,
    host: &'a dyn SourceHost,
    open: OpenLoad<'a>,
    client: &'a mut dyn Client,
    /// Whether both the user and the source's owner are superusers.
    is_superuser: bool,
    /// The source's journal, including the files that this statement has loaded so far.
    journal: Journal,
}

impl SourceLoad<'_> {
    /// A file's entry and its number. `None` if it has changed or gone, and is left for later.
    fn file(
        &mut self,
        path: &Arc<str>,
        stamp: FileStamp,
        writer: WriterStatus,
    ) -> Result<Option<(u64, JournalEntry)>> {
        let Self { context, host, open, .. } = *self;
        let engine = &context.engine;
        let transaction = &context.transaction;
        let cancel = &context.cancel;
        transaction.tidy(cancel)?;
        transaction.refresh()?;
        let savepoint = transaction.savepoint();
        let journal = &self.journal;
        let previous_bytes = journal.previous_load(path, None).map(|previous| previous.stamp.bytes);
        let request = FetchRequest {
            path,
            stamp,
            is_superuser: self.is_superuser,
            sizes: &|within, anchor| {
                journal.sizes(within, anchor).into_iter().chain(previous_bytes).collect()
            },
            unpacks: journal.has_plain_files,
            scratch: &engine.scratch_folder(),
            cancel,
        };
        let outcome = match host.fetch(&request) {
            Ok(None) => return Ok(None),
            Ok(Some(fetched)) if sources::is_duplicate(journal, path, stamp, &fetched) => {
                let now = engine.clock.now_micros();
                return Ok(Some(sources::duplicate_entry(journal, path, stamp, fetched.digest, now)));
            }
            Ok(Some(fetched)) => {
                let client = &mut *self.client;
                IncrementalLoad { context, host, open, client, journal, request, fetched: &fetched, writer }
                    .load()
            }
            Err(error) => Err(error),
        };
        let has_changed = host.stamp(path)? != Some(stamp);
        if has_changed || !matches!(outcome, Ok(LoadResult::Settled(FileOutcome::Loaded { .. }))) {
            transaction.rollback_to(&savepoint);
        }
        let fate = match outcome {
            Err(error) if !is_fault_of_file(error.state()) => return Err(error),
            _ if has_changed => return Ok(None),
            Ok(LoadResult::Settled(fate)) => fate,
            Ok(LoadResult::Doubted(doubt, error)) => {
                FileOutcome::Doubted { doubt, error: self.report(path, &error) }
            }
            Err(error) => FileOutcome::Failed { line: line_of(&error), error: self.report(path, &error) },
        };
        let entry = FileEntry::new(path, stamp, engine.clock.now_micros(), fate);
        Ok(Some((self.journal.number_for(path), JournalEntry::File(Arc::new(entry)))))
    }

    /// Warns the client that a file has failed, and returns the text for its entry.
    fn report(&self, path: &str, error: &Error) -> String {
        let fields = error.fields();
        let mut warning = err!(WARNING, "file \"{path}\" was not loaded: {error}");
        if let Some(detail) = &fields.detail {
            warning = warning.detail(detail);
        }
        if let Some(hint) = &fields.hint {
            warning = warning.hint(hint);
        }
        if let Some(context) = &fields.context {
            warning = warning.context(context);
        }
        self.context.warn(warning);
        sources::error_text(error)
    }
}

/// Whether an error is specific to one file. A cancel, a full disk or an outage would fail every file.
fn is_fault_of_file(state: SqlState) -> bool {
    let of_server = ["08", "25", "40", "53", "55", "57", "58"];
    // That is what a binary field of the wrong length gives, as in PostgreSQL.
    state == SqlState::PROTOCOL_VIOLATION
        || !of_server.contains(&&state.code()[..2]) && state != SqlState::DATA_CORRUPTED
}

/// From a context such as `COPY orders, line 3, column id: "x"`.
fn line_of(error: &Error) -> Option<u64> {
    let (_, rest) = error.fields().context.as_ref()?.split_once(", line ")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
