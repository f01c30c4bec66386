//! Sources, which track files, and flows, which run statements when a rule is true.
//!
//! ```text
//!            a watcher lists            COPY FROM SOURCE claims          its commit records
//! a file ----------------> unprocessed ------------------------> in_process -----------------> processed
//!                           |  in memory: `watch`                     |     in the catalog     duplicate
//!                           +<---------- rollback or crash -----------+                        failed
//! ```
//!
//! Only a file's last state is stored, in the commit that stores its rows. The others are worked out
//! from a listing, so a crash leaves nothing to repair and an idle source writes nothing.
//!
//! Each source and each flow has a thread. So a slow folder or rule holds up no other, and a flow
//! cannot run twice at once.

mod host;
mod ranges;
mod rows;
mod schedule;
mod watch;

use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use dashmap::{DashMap, Entry};
use seine_binder::rule::RuleValue;
use seine_parser::syntax::{QualifiedName, Statement};
use seine_tables::catalog::{FileSource, Namespace, Object, Privileges, Snapshot, oids};
use seine_types::{Cancel, Error, Oid, Result, STACK_BYTES, Type, Value, bail, err};

pub use host::{Ending, Fetch, Fetched, Host, Lister, News, Prefix, Sighting, Writer};
pub(crate) use ranges::are_disjoint;
pub(crate) use rows::{
    ForeignRows, MAX_KEPT_HASHES, Mismatch, RowTracker, hash_rows, is_fully_sampled, sampled_hashes,
};
pub(crate) use schedule::{Schedule, retry_micros};
pub(crate) use watch::{Standing, Waiting, Watch, is_duplicate, judge_known};

use crate::context::StatementContext;
use crate::session::Engine;

/// How often each thread looks for something to do.
const TICK: Duration = Duration::from_millis(200);
/// How long a shutdown waits for the threads, and how often it looks.
const STOP_WAIT: Duration = Duration::from_secs(2);
const STOP_POLL: Duration = Duration::from_millis(5);

/// What is known of sources and flows beyond the catalog.
#[derive(Debug, Default)]
pub(crate) struct Flows {
    host: OnceLock<Arc<dyn Host>>,
    watches: DashMap<Oid, Arc<Watch>>,
    schedules: DashMap<Oid, Arc<Schedule>>,
    /// By the source or flow that each serves. The one that starts the others has oid zero.
    threads: DashMap<Oid, JoinHandle<()>>,
    stopping: Cancel,
}

/// Starts watching every source and scheduling every flow, present and future.
pub fn start(engine: &Arc<Engine>, host: Arc<dyn Host>) -> Result<()> {
    engine.flows.host.get_or_init(|| host);
    spawn(engine, Oid(0), "flows", |engine| {
        let mut seen = None;
        loop {
            if seen != Some(engine.store.snapshot().commits()) {
                seen = follow_catalog(engine).inspect_err(|error| tracing::error!("{error}")).ok();
            }
            engine.flows.schedules.iter().for_each(|schedule| schedule.supervise(engine));
            if !engine.flows.pause() {
                return;
            }
        }
    })
}

/// Rolls back the runs that are under way, and starts no more.
pub fn stop(engine: &Engine) {
    let (flows, reason) = (&engine.flows, err!(ADMIN_SHUTDOWN, "the server is shutting down"));
    flows.stopping.raise(reason.clone());
    flows.schedules.iter().for_each(|schedule| schedule.end(reason.clone()));
    flows.threads.iter().for_each(|thread| thread.thread().unpark());
    let started = Instant::now();
    while started.elapsed() < STOP_WAIT && !flows.threads.iter().all(|thread| thread.is_finished()) {
        thread::sleep(STOP_POLL);
    }
}

/// Starts an object's thread, unless it has one.
fn spawn(
    engine: &Arc<Engine>,
    oid: Oid,
    name: &str,
    work: impl FnOnce(&Arc<Engine>) + Send + 'static,
) -> Result<()> {
    let entry = engine.flows.threads.entry(oid);
    if !matches!(&entry, Entry::Occupied(thread) if !thread.get().is_finished()) {
        let engine = engine.clone();
        let thread =
            thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || work(&engine));
        entry.insert(thread.map_err(|cause| Error::io("start a thread", &cause))?);
    }
    Ok(())
}

/// Gives each new source and flow its thread, and lets go of dropped ones. Gives the count of commits seen.
fn follow_catalog(engine: &Arc<Engine>) -> Result<u64> {
    let (flows, snapshot) = (&engine.flows, engine.store.snapshot());
    flows.threads.retain(|_, thread| !thread.is_finished());
    // A transaction may be using a source that it has not yet committed.
    flows.watches.retain(|&oid, watch| snapshot.object(oid).is_some() || Arc::strong_count(watch) > 1);
    flows.schedules.retain(|&oid, schedule| {
        let exists = snapshot.object(oid).is_some();
        if !exists {
            schedule.end(err!(QUERY_CANCELED, "the flow has been dropped"));
        }
        exists
    });
    for source in snapshot.file_sources() {
        let watch = flows.watch(source)?;
        spawn(engine, source.oid, "source", move |engine| watch.serve(engine))?;
    }
    for flow in snapshot.flows() {
        let (oid, schedule) = (flow.oid, flows.schedules.entry(flow.oid).or_default().clone());
        spawn(engine, oid, "flow", move |engine| schedule.serve(oid, engine))?;
    }
    Ok(snapshot.commits())
}

impl Flows {
    pub(crate) fn host(&self) -> Result<&Arc<dyn Host>> {
        self.host.get().ok_or_else(|| err!(FEATURE_NOT_SUPPORTED, "this process does not watch sources"))
    }

    pub(crate) fn watch(&self, source: &FileSource) -> Result<Arc<Watch>> {
        let host = self.host()?;
        Ok(self.watches.entry(source.oid).or_try_insert_with(|| Watch::new(source, host))?.clone())
    }

    pub(crate) fn schedule(&self, flow: Oid) -> Option<Arc<Schedule>> {
        self.schedules.get(&flow).map(|schedule| schedule.clone())
    }

    /// Sleeps for a tick. False once the server is stopping.
    fn pause(&self) -> bool {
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
pub(crate) fn usable_source(name: &QualifiedName, context: &StatementContext) -> Result<Arc<FileSource>> {
    let Some(Object::FileSource(source)) = context.find_object(Namespace::Sources, name)? else {
        return Err(err!(UNDEFINED_OBJECT, "source \"{name}\" does not exist").at(name.span().start));
    };
    context.snapshot.require_privilege(context.user, source.oid, Privileges::USAGE)?;
    Ok(source.clone())
}

/// Whether a statement cannot be part of a longer transaction.
pub(crate) fn runs_alone(statement: &Statement) -> bool {
    matches!(statement, Statement::Vacuum { vacuum: true, .. } | Statement::Backup { .. })
}

/// The names that a rule may use, with their types and values.
pub(crate) fn rule_values(last_triggered: Option<i64>, source: Option<&Standing>) -> Vec<RuleValue> {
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

/// An error as a journal keeps it.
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
