//! A worker: it calls the scheduler, runs the tasks that it is given, and serves their output.
//!
//! When its link breaks, the scheduler gives its work to others. So it stops every task, removes its files and joins
//! again as a new worker.

mod folder;
mod task;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::serde::protobuf::TaskDefinition;
use ballista_executor::flight_service::BallistaFlightService;
use futures::StreamExt;
use prost::Message;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;

use crate::attempt::Attempt;
use crate::network::{self, FromWorker, Link, Purpose, Registration, ToWorker, Trust, greet};
use crate::work::Runner;
use folder::ShuffleFolder;
use task::TaskExecutor;

const REJOIN_PAUSE: Duration = Duration::from_millis(500);
/// How long a worker that was asked to stop stays for the jobs that need it. Docker waits 10 s.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub struct WorkerOptions {
    pub name: String,
    pub scheduler: String,
    pub listen: String,
    pub slots: usize,
    /// A folder that no other worker has, for the shuffle's files.
    pub scratch: PathBuf,
    pub task_stack_bytes: usize,
}

pub struct Worker {
    pub address: SocketAddr,
    options: WorkerOptions,
    trust: Trust,
    runner: Arc<dyn Runner>,
    leaving: watch::Sender<bool>,
    network: Runtime,
    /// A separate runtime for hashing and compressing the tasks' output, which can occupy a thread for a long time.
    shuffling: Runtime,
    folder: ShuffleFolder,
}

impl Worker {
    /// Opens the shuffle's port.
    pub fn start(options: WorkerOptions, trust: Trust, runner: Arc<dyn Runner>) -> io::Result<Self> {
        let network = network::runtime()?;
        let folder = ShuffleFolder::inside(&options.scratch);
        let shuffling = Builder::new_multi_thread()
            .worker_threads(options.slots + 1)
            .thread_name("shuffle")
            .enable_all()
            .build()?;
        let listener = network.block_on(TcpListener::bind(&options.listen))?;
        let address = listener.local_addr()?;
        let service = FlightServiceServer::new(BallistaFlightService::new(folder.jobs()));
        let listener_trust = trust.clone();
        network.spawn(async move {
            let callers = ReceiverStream::new(network::admitted(listener, listener_trust));
            let callers = callers.map(|(stream, _)| Ok::<_, io::Error>(stream));
            // Pings find a peer that vanished while rows were on their way to it, which keepalive does not.
            let server = tonic::transport::Server::builder()
                .http2_keepalive_interval(Some(network::KEEPALIVE_TIME))
                .http2_keepalive_timeout(Some(network::KEEPALIVE_TIME));
            if let Err(cause) = server.serve_with_incoming(service, callers).await {
                tracing::error!("the shuffle's port has closed: {cause}");
            }
        });
        Ok(Self {
            address,
            options,
            trust,
            runner,
            leaving: watch::Sender::new(false),
            network,
            shuffling,
            folder,
        })
    }

    /// Returns a function that makes [`Worker::run`] return, once running jobs no longer need this worker.
    pub fn leaver(&self) -> Box<dyn FnOnce() + Send> {
        let leaving = self.leaving.clone();
        Box::new(move || _ = leaving.send_replace(true))
    }

    /// Keeps calling a scheduler that cannot be reached, but fails if its first answer is a refusal.
    pub fn run(self) -> io::Result<()> {
        let outcome = self.network.block_on(async {
            tokio::select! {
                outcome = self.keep_joining() => outcome,
                () = async { self.asked_to_leave().await; sleep(LEAVING_TIMEOUT).await } => Ok(()),
            }
        });
        self.shuffling.shutdown_background();
        self.network.block_on(self.folder.clear());
        self.network.shutdown_background();
        outcome
    }

    async fn asked_to_leave(&self) {
        _ = self.leaving.subscribe().wait_for(|&leaving| leaving).await;
    }

    async fn keep_joining(&self) -> io::Result<()> {
        let WorkerOptions { name, scheduler, slots, .. } = &self.options;
        let purpose =
            Purpose::Work(Registration { name: name.clone(), listens: self.address, slots: *slots });
        let mut has_joined = false;
        let mut has_warned = false;
        while !*self.leaving.borrow() {
            match greet(&self.trust, scheduler, &purpose).await {
                Ok((stream, silence)) => {
                    tracing::info!("joined the scheduler at {scheduler}");
                    has_joined = true;
                    has_warned = false;
                    let executor = TaskExecutor::new(self.trust.clone(), silence, self.folder.jobs());
                    match self.work(Link::new(stream, silence), Arc::new(executor)).await {
                        Ok(()) => break,
                        Err(cause) => tracing::warn!("lost the scheduler at {scheduler}: {cause}"),
                    }
                    self.folder.clear().await;
                }
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && !has_joined => {
                    return Err(cause);
                }
                Err(cause) if !has_warned => {
                    tracing::warn!(
                        "cannot reach the scheduler at {scheduler}, and will keep trying: {cause}"
                    );
                    has_warned = true;
                }
                Err(_) => {}
            }
            sleep(REJOIN_PAUSE).await;
        }
        Ok(())
    }

    /// Returns only once every task has stopped.
    async fn work(
        &self,
        mut link: Link<FromWorker, ToWorker>,
        executor: Arc<TaskExecutor>,
    ) -> io::Result<()> {
        let mut attempts = HashMap::<u64, Arc<Attempt>>::new();
        let mut tasks = JoinSet::new();
        let mut has_told = false;
        let outcome = loop {
            tokio::select! {
                message = link.receive() => match message {
                    Ok(ToWorker::Start { run, serial, definition }) => {
                        let definition = match TaskDefinition::decode(&definition[..]) {
                            Ok(definition) => definition,
                            Err(cause) => break Err(cause.into()),
                        };
                        let work = self.runner.prepare();
                        let attempt = Arc::new(Attempt::new(work, serial, self.options.task_stack_bytes));
                        attempts.insert(run, attempt.clone());
                        let executor = executor.clone();
                        let task = async move { (run, executor.run(definition, attempt).await) };
                        tasks.spawn_on(task, self.shuffling.handle());
                    }
                    Ok(ToWorker::Stop { run }) => attempts.get(&run).into_iter().for_each(|attempt| attempt.stop()),
                    Ok(ToWorker::Forget { job }) => self.folder.forget(&job).await,
                    Ok(ToWorker::Dismissed) => break Ok(()),
                    Err(cause) => break Err(cause),
                },
                Some(ended) = tasks.join_next() => match ended {
                    Ok((run, (status, failure))) => {
                        attempts.remove(&run);
                        link.send(FromWorker::Ended { run, status: status.encode_to_vec(), failure });
                    }
                    Err(cause) => break Err(cause.into()),
                },
                () = self.asked_to_leave(), if !has_told => {
                    link.send(FromWorker::Leaving);
                    has_told = true;
                }
            }
        };
        drop(link);
        attempts.values().for_each(|attempt| attempt.stop());
        while tasks.join_next().await.is_some() {}
        outcome
    }
}
