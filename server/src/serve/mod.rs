//! A running server: its data folder, its listening socket and a thread for each connection.

mod clients;
mod trim;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};
use seine_engine::Engine;
use seine_engine::flows::FlowSupervisor;
use seine_files::object_store::{DataFolder, S3};
use seine_tables::{Backup, Store, StoreOptions};
use seine_types::{Error, Result, STACK_BYTES, bail};

use crate::config::Config;
use crate::flows::Files;
use crate::http::Http;
use crate::process::{Signals, engine_options, raise_open_file_limit, start_bulk_pool};
use crate::protocol::{self, Context, Tls, Verifier};
use crate::{backup, scratch};
use clients::Clients;

const PASSWORD_LENGTH: usize = 20;
/// Where queries spill by default, inside the data folder.
const SCRATCH_FOLDER: &str = "scratch";
/// How many connections may be logging in, beyond those that `max_connections` allows.
const MAX_LOGINS: usize = 1000;
/// How long a shutdown waits for sessions to end. Supervisors commonly allow ten seconds in all.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(5);
/// The pause after a failed accept, which is most likely for want of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) http: Option<Http>,
    /// The superuser's name and password, if this start made the password up.
    pub(crate) new_login: Option<(String, String)>,
    folder: Arc<DataFolder>,
    store: Arc<Store>,
    engine: Arc<Engine>,
    flows: Arc<FlowSupervisor>,
    clients: Arc<Clients>,
    acceptor: JoinHandle<()>,
}

impl Server {
    pub(crate) fn start(config: &Config) -> Result<Self> {
        raise_open_file_limit();
        let tls = match (&config.tls_cert, &config.tls_key) {
            (Some(certificate), Some(key)) => Some(Tls::load(certificate, key, config.require_tls)?),
            (None, None) if !config.require_tls => None,
            _ => bail!(CONFIG_FILE_ERROR, "TLS needs both \"tls_cert\" and \"tls_key\""),
        };
        let cannot_listen = |cause| Error::io(format_args!("listen on {}", config.listen), &cause);
        let listener = TcpListener::bind(&config.listen).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        start_bulk_pool(config.threads);

        Backup::prepare_to_serve(&config.data)?;
        let s3 = S3::new(&config.s3());
        let options = StoreOptions { cache_bytes: config.cache_bytes };
        let (folder, store) = DataFolder::open(&config.data, config.segment_store.as_deref(), &s3, &options)?;
        let scratch_dirs = scratch_dirs(config)?;
        crate::protected::protect(&config.data, &scratch_dirs, folder.location());
        let engine = seine_engine::start(store.clone(), engine_options(config, scratch_dirs, tls.is_some()))?;
        engine.backup_targets.get_or_init(|| Box::new(backup::Targets::new(s3.clone())));
        crate::workers::connect(&engine, config, folder.location())?;
        seine_engine::session::upgrade_extensions(&engine);
        let new_login = ensure_password(&engine, config.password.as_deref())?;

        let http =
            config.http.as_ref().map(|listen| Http::start(listen, &engine, tls.as_ref())).transpose()?;
        let files = Files { s3: s3.clone() };
        let flows =
            FlowSupervisor::start(&engine, Arc::new(files.clone()), Box::new(move || files.client()))?;

        let threads = config.threads;
        let memory = config.memory_limit_bytes >> 20;
        let cache = config.cache_bytes >> 20;
        tracing::info!("starting with threads {threads}, memory_limit {memory}MB and cache_size {cache}MB");

        trim::start(&engine, config.memory_limit_bytes.saturating_add(config.cache_bytes))?;
        let clients = Clients::start(config.max_connections + MAX_LOGINS, config.keepalive())?;
        let context = Arc::new(Context { engine: engine.clone(), s3, tls, mock_key: rand::random() });
        let acceptor = spawn("acceptor", {
            let clients = clients.clone();
            move || accept(&listener, &context, &clients)
        })?;
        Ok(Self { address, http, new_login, folder, store, engine, flows, clients, acceptor })
    }

    /// Serves until SIGINT or SIGTERM. Calls `announce` once a signal would stop it in good order.
    pub(crate) fn announce_and_run(self, announce: impl FnOnce(&Self)) -> Result<()> {
        let signals = Signals::catch().map_err(|cause| Error::io("catch signals", &cause))?;
        announce(&self);
        signals.wait();
        tracing::info!("shutting down");
        self.stop()
    }

    /// Ends every session, rolling back what is not committed, and closes the data folder.
    pub(crate) fn stop(self) -> Result<()> {
        self.clients.close();
        self.flows.stop();
        self.engine.end_sessions();
        if let Some(http) = self.http {
            http.stop();
        }
        // The acceptor is blocked in accept, so connect to it to wake it.
        let mut own = self.address;
        if own.ip().is_unspecified() {
            own.set_ip(if own.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        if TcpStream::connect_timeout(&own, SHUTDOWN_WAIT).is_ok() {
            _ = self.acceptor.join();
        }
        if !self.clients.wait_for_sessions(SHUTDOWN_WAIT) {
            tracing::warn!("some sessions did not end in time");
        }
        self.store.close().inspect(|()| self.folder.close())
    }
}

fn accept(listener: &TcpListener, context: &Arc<Context>, clients: &Arc<Clients>) {
    for socket in listener.incoming() {
        if clients.is_closed() {
            return;
        }
        let started = socket.map(Arc::new).and_then(|socket| {
            let registration = clients.register(socket.clone())?;
            let context = context.clone();
            let serve = move || protocol::serve(socket, &context, |backend| registration.watch(backend));
            thread::Builder::new().name("session".into()).stack_size(STACK_BYTES).spawn(serve)
        });
        if let Err(cause) = started {
            tracing::warn!("could not accept a connection: {cause}");
            thread::sleep(ACCEPT_RETRY);
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work).map_err(|cause| Error::io("start a thread", &cause))
}

/// A configured password always wins, which is also how to recover from a lost one.
fn ensure_password(engine: &Engine, configured: Option<&str>) -> Result<Option<(String, String)>> {
    let role = engine.first_role()?;
    let stored = role.verifier.as_deref().and_then(Verifier::parse);
    let password = match (configured, stored) {
        (Some(password), Some(stored)) if stored.matches(password) => return Ok(None),
        (None, Some(_)) => return Ok(None),
        (Some(password), _) => password.to_owned(),
        (None, None) => Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH),
    };
    engine.set_first_verifier(Verifier::new(&password).to_string())?;
    Ok(configured.is_none().then(|| (role.name.clone(), password)))
}

fn scratch_dirs(config: &Config) -> Result<Vec<PathBuf>> {
    let default = [config.data.join(SCRATCH_FOLDER)];
    let parents = if config.scratch_dirs.is_empty() { &default[..] } else { &config.scratch_dirs };
    parents.iter().map(|parent| scratch::claim(parent)).collect()
}
