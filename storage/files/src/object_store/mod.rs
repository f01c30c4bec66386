//! An S3-compatible object store, for segments, backups and COPY's files.
//!
//! Storage and sessions are synchronous, and may be running inside the query engine's own runtime.
//! So requests run on a small runtime that does nothing else, and callers wait on a channel.

mod credentials;
mod folder;
mod http;
mod object;
mod owner;
mod request;
mod segments;
mod settings;
mod store_file;
mod upload;

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use object_store::client::HttpClient;
use parking_lot::Mutex;
use seine_types::{Cancel, Error, Result, SqlState, err};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

pub use folder::DataFolder;
pub use object::{ObjectMeta, S3Object};
pub use segments::StoredSegments;
pub use settings::{S3Settings, is_region};
pub use upload::Upload;

use credentials::Credentials;
use request::Failure;

const SCHEME: &str = "s3://";
const THREADS: usize = 2;
/// How often a waiter looks at its cancel flag.
const POLL: Duration = Duration::from_millis(50);
/// How many background removals are sent at once, and the pause before one that failed is sent again.
const MAX_REMOVALS: usize = 8;
const REMOVAL_RETRY: Duration = Duration::from_secs(2);
/// How long a shutdown waits for removals. The next start does the rest.
const REMOVAL_WAIT: Duration = Duration::from_secs(2);

static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    let runtime =
        Builder::new_multi_thread().worker_threads(THREADS).thread_name("objects").enable_all().build();
    runtime.map_err(|cause| Error::io("start the object store's threads", &cause))
});

pub fn is_url(path: &str) -> bool {
    path.starts_with(SCHEME)
}

pub struct S3 {
    settings: S3Settings,
    /// Made on first use, since most servers have no object store.
    client: Mutex<Option<Arc<Client>>>,
    removals: Semaphore,
    /// The folder in which unfinished multipart uploads are recorded, if any.
    upload_records: OnceLock<PathBuf>,
}

struct Client {
    http: HttpClient,
    credentials: Credentials,
    /// Set once the store has answered a conditional write with "not implemented".
    lacks_conditions: AtomicBool,
    /// The buckets that the store has said are not in `s3_region`, and the region of each.
    regions: DashMap<Arc<str>, String>,
}

impl S3 {
    pub fn new(settings: &S3Settings) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            client: Mutex::default(),
            removals: Semaphore::new(MAX_REMOVALS),
            upload_records: OnceLock::new(),
        })
    }

    /// Sends nothing. It fails if the settings give no credentials.
    fn client(&self) -> Result<Arc<Client>> {
        let mut cached = self.client.lock();
        if let Some(client) = &*cached {
            return Ok(client.clone());
        }
        let client = Client {
            credentials: Credentials::new(&self.settings)?,
            http: http::client(http::Route::Proxied)?,
            lacks_conditions: AtomicBool::new(false),
            regions: DashMap::new(),
        };
        Ok(cached.insert(Arc::new(client)).clone())
    }

    /// Tries a removal in the background until the store does it or refuses it. Calls `done` if it is done.
    fn remove_in_background<F: Future<Output = Result<(), Failure>> + Send>(
        self: &Arc<Self>,
        attempt: impl Fn() -> F + Send + 'static,
        done: impl FnOnce() + Send + 'static,
    ) {
        let Ok(runtime) = RUNTIME.as_ref() else { return };
        let s3 = self.clone();
        runtime.spawn(async move {
            let _permit = s3.removals.acquire().await;
            let mut is_logged = false;
            loop {
                let outcome = attempt();
                match outcome.await {
                    Ok(()) => return done(),
                    Err(Failure::Permanent(error)) if error.state() == SqlState::UNDEFINED_FILE => {
                        return done();
                    }
                    Err(Failure::Permanent(error)) => {
                        return tracing::warn!("{error}; the next start will try again");
                    }
                    Err(Failure::Transient(_)) if is_logged => {}
                    Err(Failure::Transient(error)) => {
                        tracing::warn!("{error}; it will be tried again until the store answers");
                        is_logged = true;
                    }
                }
                tokio::time::sleep(REMOVAL_RETRY).await;
            }
        });
    }

    /// Gives removals that are under way a moment to end.
    fn finish_removals(&self) {
        let started = Instant::now();
        while self.removals.available_permits() < MAX_REMOVALS && started.elapsed() < REMOVAL_WAIT {
            std::thread::sleep(POLL);
        }
    }
}

impl fmt::Debug for S3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

/// Requests under way. Dropping it abandons them.
struct Pending<T> {
    answer: Receiver<Result<T>>,
    task: AbortHandle,
}

impl<T: Send + 'static> Pending<T> {
    fn start(requests: impl Future<Output = Result<T>> + Send + 'static) -> Result<Self> {
        let (sender, answer) = mpsc::sync_channel(1);
        let task = RUNTIME.as_ref().map_err(Error::clone)?.spawn(async move {
            _ = sender.send(requests.await);
        });
        Ok(Self { answer, task: task.abort_handle() })
    }

    fn wait(self, cancel: &Cancel) -> Result<T> {
        loop {
            match self.answer.recv_timeout(POLL) {
                Ok(answer) => return answer,
                Err(RecvTimeoutError::Timeout) => cancel.check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(err!(IO_ERROR, "a request to the object store failed unexpectedly"));
                }
            }
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Runs requests, and blocks until they end or `cancel` is raised.
fn wait_for<T: Send + 'static>(
    requests: impl Future<Output = Result<T>> + Send + 'static,
    cancel: &Cancel,
) -> Result<T> {
    Pending::start(requests)?.wait(cancel)
}
