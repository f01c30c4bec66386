//! Sources: patterns of files, each of which is to be loaded exactly once.
//!
//! ```text
//!            a watcher lists            COPY FROM SOURCE claims          its commit records
//! a file ----------------> unprocessed ------------------------> in_process -----------------> processed
//!                           |  in memory: `watch`                     |     in the catalog     duplicate
//!                           +<---------- rollback or crash -----------+                        failed
//! ```
//!
//! Only a file's final state is stored, in the same commit as its rows. The other states are derived from a listing,
//! so a crash leaves nothing to repair and an idle source writes nothing.

mod host;
mod ranges;
mod rows;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread::{self};
use std::time::Duration;

use dashmap::DashMap;
use seine_binder::rule::RuleValue;
use seine_parser::syntax::QualifiedName;
use seine_plan::QueryContext;
use seine_tables::Store;
use seine_tables::catalog::{FileSource, Namespace, Object, Privileges, Snapshot, oids};
use seine_types::{Cancel, Error, Oid, Result, Type, Value, bail, err};

pub use host::{
    FetchRequest, FetchedFile, FileEnding, FileEvents, FilePrefix, ListedFile, Lister, SourceHost,
    WriterStatus,
};
pub(crate) use ranges::are_disjoint;
pub(crate) use rows::{
    EarlierRows, MAX_KEPT_HASHES, Mismatch, RowTracker, as_hashed, hash_rows, is_fully_sampled,
    sampled_hashes,
};
pub(crate) use watch::{PendingState, SourceTotals, SourceWatcher, duplicate_entry, is_duplicate};

use crate::clock::Clock;

/// How often each thread looks for something to do.
const TICK: Duration = Duration::from_millis(200);

/// The in-memory state of all sources, and what their watchers need of the server.
#[derive(Debug)]
pub(crate) struct Sources {
    store: Arc<Store>,
    clock: Arc<Clock>,
    pub(crate) scratch_folder: PathBuf,
    /// Unset in a process that does not watch sources, such as a worker.
    pub(crate) host: OnceLock<Arc<dyn SourceHost>>,
    watches: DashMap<Oid, Arc<SourceWatcher>>,
    /// Raised when the server shuts down.
    pub(crate) stopping: Cancel,
}

impl Sources {
    pub(crate) fn new(store: Arc<Store>, clock: Arc<Clock>, scratch_folder: PathBuf) -> Self {
        Self {
            store,
            clock,
            scratch_folder,
            host: OnceLock::new(),
            watches: DashMap::new(),
            stopping: Cancel::default(),
        }
    }

    /// Forgets the sources that `snapshot` lacks, unless a transaction is using one that it has not yet committed.
    pub(crate) fn forget_dropped(&self, snapshot: &Snapshot) {
        self.watches.retain(|&oid, watch| snapshot.object(oid).is_some() || Arc::strong_count(watch) > 1);
    }

    pub(crate) fn host(&self) -> Result<&Arc<dyn SourceHost>> {
        self.host.get().ok_or_else(|| err!(FEATURE_NOT_SUPPORTED, "this process does not watch sources"))
    }

    pub(crate) fn watch(&self, source: &FileSource) -> Result<Arc<SourceWatcher>> {
        let host = self.host()?;
        Ok(self.watches.entry(source.oid).or_try_insert_with(|| SourceWatcher::new(source, host))?.clone())
    }

    /// Sleeps for a tick. False once the server is stopping.
    pub(crate) fn pause(&self) -> bool {
        thread::park_timeout(TICK);
        self.stopping.check().is_ok()
    }
}

/// A source reads files on its owner's behalf, for as long as the owner may.
pub(crate) fn require_reader(role: Oid, snapshot: &Snapshot) -> Result<()> {
    if !snapshot.has_privileges_of(role, oids::READ_SERVER_FILES) {
        bail!(
            INSUFFICIENT_PRIVILEGE,
            "the owner of a source must be superuser or have privileges of the pg_read_server_files role"
        );
    }
    Ok(())
}

/// A source that the user may load from.
pub(crate) fn usable_source(name: &QualifiedName, context: &QueryContext) -> Result<Arc<FileSource>> {
    let Some(Object::FileSource(source)) = context.find_object(Namespace::Sources, name)? else {
        return Err(err!(UNDEFINED_OBJECT, "source \"{name}\" does not exist").at(name.span().start));
    };
    context.snapshot.require_privilege(context.user, source.oid, Privileges::USAGE)?;
    Ok(source.clone())
}

/// The names that a rule may use, with their types and values.
pub(crate) fn rule_values(last_triggered: Option<i64>, source: Option<&SourceTotals>) -> Vec<RuleValue> {
    let time = |name: String, micros: Option<i64>| RuleValue {
        name,
        ty: Type::TimestampTz(None),
        value: Value::from(micros),
    };
    let number =
        |name: String, number: u64| RuleValue { name, ty: Type::Int8, value: Value::from(number as i64) };
    let mut values = vec![time("last_triggered".into(), last_triggered)];
    let Some(source) = source else { return values };
    values.push(time("last_processed".into(), source.last_processed_micros));
    values.push(number("failed_count".into(), source.failed));
    for (state, tally) in [
        ("settling", source.settling),
        ("unprocessed", source.unprocessed),
        ("in_process", source.in_process),
        ("processed", source.processed),
    ] {
        values.push(number(format!("{state}_count"), tally.count));
        values.push(number(format!("{state}_bytes"), tally.bytes));
        values.push(time(format!("{state}_oldest"), tally.oldest_micros));
        values.push(time(format!("{state}_youngest"), tally.youngest_micros));
    }
    values
}

/// Formats an error for a source's or a flow's journal.
pub(crate) fn error_text(error: &Error) -> String {
    let fields = error.fields();
    let extras = [("DETAIL", &fields.detail), ("HINT", &fields.hint), ("CONTEXT", &fields.context)];
    let extras =
        extras.into_iter().filter_map(|(label, text)| Some(format!("\n{label}: {}", text.as_ref()?)));
    let mut text: String = std::iter::once(fields.message.clone()).chain(extras).collect();
    text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
    text
}

/// An error may quote a value of any length.
const MAX_ERROR_BYTES: usize = 2000;
