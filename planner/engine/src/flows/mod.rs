//! Flows, which run statements whenever a rule is true, and the threads of flows and sources.
//!
//! Each source and each flow has its own thread, so a slow folder or rule delays no other, and a flow cannot run
//! twice at once. A supervisor thread starts those threads as it finds their objects in the catalog.

mod schedule;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use dashmap::{DashMap, Entry};
use seine_types::{Error, Oid, Result, STACK_BYTES, err};

use self::schedule::FlowRunner;
use crate::context::Engine;
use crate::session::Client;
use crate::sources::SourceHost;

/// How long a shutdown waits for the threads, and how often it checks them.
const STOP_WAIT: Duration = Duration::from_secs(2);
const STOP_POLL: Duration = Duration::from_millis(5);

/// Makes the client that takes the results of one run of a flow.
pub type ClientFactory = Box<dyn Fn() -> Box<dyn Client> + Send + Sync>;

pub struct FlowSupervisor {
    engine: Arc<Engine>,
    new_client: ClientFactory,
    /// By the oid of the source or flow that each serves. The supervisor's own thread has oid zero.
    threads: DashMap<Oid, JoinHandle<()>>,
}

impl FlowSupervisor {
    /// Starts watching every source and scheduling every flow, including those that are created later.
    pub fn start(
        engine: &Arc<Engine>,
        host: Arc<dyn SourceHost>,
        new_client: ClientFactory,
    ) -> Result<Arc<Self>> {
        engine.sources.host.get_or_init(|| host);
        let supervisor = Arc::new(Self { engine: engine.clone(), new_client, threads: DashMap::new() });
        supervisor.spawn(Oid(0), "flows", Self::supervise)?;
        Ok(supervisor)
    }

    /// Rolls back the runs that are under way, and starts no more.
    pub fn stop(&self) {
        let reason = err!(ADMIN_SHUTDOWN, "the server is shutting down");
        self.engine.sources.stopping.raise(reason.clone());
        self.engine.flows.iter().for_each(|state| FlowRunner(state.clone()).end(reason.clone()));
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        let started = Instant::now();
        while started.elapsed() < STOP_WAIT && !self.threads.iter().all(|thread| thread.is_finished()) {
            thread::sleep(STOP_POLL);
        }
    }

    fn supervise(self: &Arc<Self>) {
        let engine = &self.engine;
        let mut seen_commits = None;
        loop {
            if seen_commits != Some(engine.store.snapshot().commits()) {
                seen_commits = self.follow_catalog().inspect_err(|error| tracing::error!("{error}")).ok();
            }
            engine.flows.iter().for_each(|state| FlowRunner(state.clone()).supervise(engine));
            if !engine.sources.pause() {
                return;
            }
        }
    }

    /// Starts an object's thread, unless it is running already.
    fn spawn(
        self: &Arc<Self>,
        oid: Oid,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let entry = self.threads.entry(oid);
        if !matches!(&entry, Entry::Occupied(thread) if !thread.get().is_finished()) {
            let supervisor = self.clone();
            let thread = thread::Builder::new()
                .name(name.into())
                .stack_size(STACK_BYTES)
                .spawn(move || work(&supervisor));
            entry.insert(thread.map_err(|cause| Error::io("start a thread", &cause))?);
        }
        Ok(())
    }

    /// Starts a thread for each new source and flow, and ends dropped ones. Returns the number of commits seen.
    fn follow_catalog(self: &Arc<Self>) -> Result<u64> {
        let engine = &self.engine;
        let snapshot = engine.store.snapshot();
        self.threads.retain(|_, thread| !thread.is_finished());
        engine.sources.forget_dropped(&snapshot);
        engine.flows.retain(|&oid, state| {
            let exists = snapshot.object(oid).is_some();
            if !exists {
                FlowRunner(state.clone()).end(err!(QUERY_CANCELED, "the flow has been dropped"));
            }
            exists
        });
        for source in snapshot.file_sources() {
            let watch = engine.sources.watch(source)?;
            self.spawn(source.oid, "source", move |supervisor| watch.serve(&supervisor.engine.sources))?;
        }
        for flow in snapshot.flows() {
            let oid = flow.oid;
            let schedule = FlowRunner(engine.flows.entry(oid).or_default().clone());
            self.spawn(oid, "flow", move |supervisor| {
                schedule.serve(oid, &supervisor.engine, &supervisor.new_client)
            })?;
        }
        Ok(snapshot.commits())
    }
}
