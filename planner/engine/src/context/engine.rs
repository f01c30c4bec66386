//! What all sessions share: the store, the compute threads, the memory pool and each other.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use parking_lot::Mutex;
use seine_executor::ComputePool;
use seine_tables::catalog::{Role, oids};
use seine_tables::transaction::{Isolation, LockMode, LockWait};
use seine_tables::{BackupOptions, Store};
use seine_types::memory::Pool;
use seine_types::settings::Settings;
use seine_types::{Cancel, Error, Oid, Result, bail, err};

use super::resources::ResourceMonitor;
use super::timeouts::TimeoutThread;
use super::{Backend, FlowState, StatementContext, SystemCatalog};
use crate::clock::{Clock, now_micros};
use crate::history::{History, HistoryOptions};
use crate::remote::Workers;
use crate::sources::Sources;

#[derive(Clone, Debug)]
pub struct EngineOptions {
    pub threads: usize,
    /// For all running queries together.
    pub memory_limit_bytes: u64,
    /// Where queries spill.
    pub scratch_dirs: Vec<PathBuf>,
    pub max_connections: usize,
    pub offers_tls: bool,
    pub history: HistoryOptions,
    /// Holds the time, in place of the system's clock.
    pub clock_file: Option<PathBuf>,
    /// What to store for a password, which may be a verifier already.
    pub verifier_of: fn(&str) -> String,
}

/// Adds an empty last member to a cluster, and returns it. A write needs this when the last member is full, but it
/// is DDL, which is built on writes.
pub(crate) type AddClusterMember = fn(Oid, &StatementContext) -> Result<Oid>;

#[derive(Debug)]
pub struct Engine {
    pub(crate) store: Arc<Store>,
    /// Runs parallel operators.
    pub(crate) compute: Arc<ComputePool>,
    pub memory: Arc<Pool>,
    pub(crate) options: EngineOptions,
    pub(crate) started_micros: i64,
    pub(crate) history: History,
    pub(crate) resources: ResourceMonitor,
    pub(crate) clock: Arc<Clock>,
    pub(crate) sources: Sources,
    /// The state of each flow's thread, by the flow's oid.
    pub(crate) flows: DashMap<Oid, Arc<Mutex<FlowState>>>,
    pub(crate) system_catalog: Box<dyn SystemCatalog>,
    pub(crate) add_cluster_member: AddClusterMember,
    /// The connection to the workers, if the server has a scheduler.
    pub remote: OnceLock<Arc<dyn Workers>>,
    pub backup_targets: OnceLock<Box<dyn BackupTargets>>,
    pub(crate) defaults: Settings,
    pub(crate) timeouts: TimeoutThread,
    sessions: Mutex<Sessions>,
}

#[derive(Debug, Default)]
struct Sessions {
    open: BTreeMap<u32, Arc<Backend>>,
    /// The role of each session that counts towards the limits on connections. A flow's does not.
    limited: BTreeMap<u32, Oid>,
    last_id: u32,
    closed: bool,
}

impl Engine {
    pub(crate) fn new(
        store: Arc<Store>,
        options: EngineOptions,
        system_catalog: Box<dyn SystemCatalog>,
        add_cluster_member: AddClusterMember,
    ) -> Result<Arc<Self>> {
        let mut defaults = Settings::default();
        defaults.assign("seine.threads", &options.threads.to_string())?;
        defaults.assign("max_connections", &options.max_connections.to_string())?;
        defaults.assign("ssl", &options.offers_tls.to_string())?;
        let clock = Arc::new(Clock::new(options.clock_file.as_deref())?);
        let scratch_folder = options.scratch_dirs.first().cloned().unwrap_or_else(std::env::temp_dir);
        let engine = Arc::new(Self {
            sources: Sources::new(store.clone(), clock.clone(), scratch_folder),
            history: History::new(options.history),
            resources: ResourceMonitor::default(),
            store,
            compute: ComputePool::start(options.threads)?,
            memory: Pool::new(
                options.memory_limit_bytes as usize,
                options.threads,
                options.scratch_dirs.clone(),
            ),
            clock,
            flows: DashMap::new(),
            system_catalog,
            add_cluster_member,
            options,
            started_micros: now_micros(),
            remote: OnceLock::new(),
            backup_targets: OnceLock::new(),
            defaults,
            timeouts: TimeoutThread::start()?,
            sessions: Mutex::default(),
        });
        engine.store.limit_loads(engine.memory.load_bytes());
        ResourceMonitor::watch(&engine)?;
        Ok(engine)
    }

    /// Where a statement may keep a temporary file.
    pub fn scratch_folder(&self) -> PathBuf {
        self.sources.scratch_folder.clone()
    }

    /// The stored SCRAM verifier of a role, unless its password has lapsed.
    pub fn verifier(&self, user: &str) -> Option<String> {
        let snapshot = self.store.snapshot();
        let role = snapshot.role_named(user)?;
        role.verifier.clone().filter(|_| role.valid_until.is_none_or(|until| until > now_micros()))
    }

    /// The superuser that the data folder was made with.
    pub fn first_role(&self) -> Result<Arc<Role>> {
        let role = self.store.snapshot().role(oids::FIRST_ROLE).cloned();
        role.ok_or_else(|| err!(DATA_CORRUPTED, "the catalog lacks its first role"))
    }

    pub fn set_first_verifier(&self, verifier: String) -> Result<()> {
        let transaction = self.store.begin(Isolation::ReadCommitted);
        transaction.lock(oids::FIRST_ROLE, LockMode::Exclusive, &LockWait::default())?;
        transaction.refresh()?;
        transaction.put(Role { verifier: Some(verifier), ..Role::clone(&*self.first_role()?) })?;
        transaction.commit()
    }

    /// Handles a cancel request. A wrong key is silently ignored, so that keys cannot be probed.
    pub fn cancel(&self, id: u32, secret: u32) {
        if let Some(backend) = self.backend(id).filter(|backend| backend.secret == secret) {
            backend.interrupt(cancelled());
        }
    }

    /// Tells every session to end, and admits no more.
    pub fn end_sessions(&self) {
        self.sessions.lock().closed = true;
        self.backends().iter().for_each(|backend| backend.end(terminated()));
    }

    pub(crate) fn backend(&self, id: u32) -> Option<Arc<Backend>> {
        self.sessions.lock().open.get(&id).cloned()
    }

    /// Every open session.
    pub fn backends(&self) -> Vec<Arc<Backend>> {
        self.sessions.lock().open.values().cloned().collect()
    }

    /// Registers a new session under a free id. Only a `limited` session is subject to the connection limits.
    pub(crate) fn register_session(
        &self,
        role: &Role,
        limited: bool,
        make: impl FnOnce(u32) -> Backend,
    ) -> Result<Arc<Backend>> {
        let mut sessions = self.sessions.lock();
        if sessions.closed {
            bail!(ADMIN_SHUTDOWN, "the database system is shutting down");
        }
        if limited && sessions.limited.len() >= self.options.max_connections {
            let limit = self.options.max_connections;
            return Err(err!(TOO_MANY_CONNECTIONS, "sorry, too many clients already")
                .detail(format!("The setting max_connections is {limit}.")));
        }
        let of_role = || sessions.limited.values().filter(|&&login| login == role.oid).count();
        if limited
            && !role.superuser
            && role.connection_limit.is_some_and(|limit| of_role() >= limit as usize)
        {
            bail!(TOO_MANY_CONNECTIONS, "too many connections for role \"{}\"", role.name);
        }
        // Clients read an id as a positive int4.
        let next = |id: u32| id % i32::MAX.unsigned_abs() + 1;
        let mut id = next(sessions.last_id);
        while sessions.open.contains_key(&id) {
            id = next(id);
        }
        let backend = Arc::new(make(id));
        sessions.last_id = id;
        sessions.open.insert(id, backend.clone());
        sessions.limited.extend(limited.then_some((id, role.oid)));
        Ok(backend)
    }

    pub(crate) fn unregister_session(&self, id: u32) {
        let mut sessions = self.sessions.lock();
        sessions.open.remove(&id);
        sessions.limited.remove(&id);
    }
}

pub(crate) fn cancelled() -> Error {
    err!(QUERY_CANCELED, "canceling statement due to user request")
}

pub(crate) fn terminated() -> Error {
    err!(ADMIN_SHUTDOWN, "terminating connection due to administrator command")
}

/// The destinations of BACKUP. The server implements this, since it has the code for folders and object stores.
pub trait BackupTargets: Debug + Send + Sync {
    /// Adds a generation to the backup at a path or a URL, and returns [its warnings](Store::back_up).
    fn back_up(
        &self,
        store: &Store,
        target: &str,
        options: BackupOptions,
        cancel: &Cancel,
    ) -> Result<Vec<Error>>;
}
