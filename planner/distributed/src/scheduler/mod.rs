//! The scheduler: Ballista's, in pull mode, behind our listener.
//!
//! A worker keeps one link open, and the scheduler polls Ballista on its behalf whenever there may be work, so a
//! stage starts without waiting for a polling interval. A server opens a link for each job.

mod jobs;
mod ledger;
mod workers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::{JobIdGenerator, SchedulerServer};
use datafusion::prelude::SessionContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::job::Report;
use crate::network::{self, Link, Purpose, Stream, Trust, VERSION, Welcome, read_message, write_message};
use crate::stage::{Codec, session_config};
use ledger::Ledger;

/// How often a link checks for changes that Ballista does not signal.
const TICK: Duration = Duration::from_millis(250);
/// A closed link shows that a worker is gone, so Ballista's own timeouts for that are disabled with this value.
const NEVER_SECONDS: u64 = 365 * 24 * 3600;
/// How long Ballista remembers a job that has ended.
const FINISHED_JOB_SECONDS: u64 = 5;

/// A running scheduler, which serves until it is dropped.
pub struct Scheduler {
    pub address: SocketAddr,
    _runtime: Runtime,
}

struct SchedulerShared {
    ballista: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    session: Arc<SessionContext>,
    ledger: Mutex<Ledger>,
    /// Locked from a job's submission until the ledger has recorded it, and while tasks are assigned to a worker.
    binding: tokio::sync::Mutex<()>,
    /// Signalled when there may be work to hand out, or the ledger has changed.
    changed: watch::Sender<()>,
    silence: Duration,
}

impl Scheduler {
    /// A node that has been silent for `silence` counts as lost.
    pub fn start(listen: &str, trust: Trust, silence: Duration) -> io::Result<Self> {
        let runtime = network::runtime()?;
        let listener = runtime.block_on(TcpListener::bind(listen))?;
        let address = listener.local_addr()?;
        let shared = Arc::new(runtime.block_on(SchedulerShared::new(silence)).map_err(io::Error::other)?);
        runtime.spawn(async move {
            let mut callers = network::admitted(listener, trust);
            while let Some((stream, peer)) = callers.recv().await {
                let shared = shared.clone();
                tokio::spawn(async move {
                    if let Err(cause) = shared.serve(stream.into(), peer).await {
                        tracing::debug!("the link to {peer} broke: {cause}");
                    }
                });
            }
        });
        Ok(Self { address, _runtime: runtime })
    }
}

impl SchedulerShared {
    async fn new(silence: Duration) -> ballista_core::error::Result<Self> {
        let changed = watch::Sender::new(());
        let signal = changed.clone();
        let config = SchedulerConfig {
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            executor_timeout_seconds: NEVER_SECONDS,
            no_executors_grace_period_seconds: NEVER_SECONDS,
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: FINISHED_JOB_SECONDS,
            override_physical_codec: Some(Arc::new(Codec::default())),
            // Even in pull mode, Ballista would connect to workers, without authentication, to cancel their tasks.
            override_create_grpc_client_endpoint: Some(Arc::new(|_| Err("workers take no calls".into()))),
            on_work_available: Some(Arc::new(move |_| signal.send_replace(()))),
            job_id_generator: Some(Arc::new(JobNumbers::default())),
            ..SchedulerConfig::default()
        };
        let cluster = BallistaCluster::new_from_config(&config).await?;
        let session = cluster.job_state().create_or_update_session("seine", &session_config()).await?;
        let ballista = create_scheduler(cluster, Arc::new(config)).await?;
        Ok(Self {
            ballista,
            session,
            ledger: Mutex::default(),
            binding: Default::default(),
            changed,
            silence,
        })
    }

    async fn serve(&self, mut stream: Stream, peer: SocketAddr) -> io::Result<()> {
        let version: String = read_message(&mut stream, self.silence).await?;
        let purpose = match read_message(&mut stream, self.silence).await {
            _ if version != VERSION => Err(format!("the scheduler runs Seine {VERSION}, not {version}")),
            Ok(Purpose::Work(worker)) if worker.listens.ip().is_loopback() && !peer.ip().is_loopback() => {
                Err(format!("other machines cannot reach a worker that listens on {}", worker.listens))
            }
            purpose => Ok(purpose?),
        };
        let welcome = match &purpose {
            Ok(_) => Welcome::Admitted { silence: self.silence },
            Err(why) => Welcome::Refused(why.clone()),
        };
        write_message(&mut stream, &welcome, self.silence).await?;
        match purpose {
            Ok(Purpose::Work(worker)) => {
                workers::serve(self, Link::new(stream, self.silence), worker, peer).await
            }
            Ok(Purpose::RunJob) => jobs::serve(self, Link::new(stream, self.silence)).await,
            Ok(Purpose::WatchSlots) => self.tell_slots(Link::new(stream, self.silence)).await,
            Ok(Purpose::Report) => write_message(&mut stream, &self.report().await, self.silence).await,
            Err(why) => {
                tracing::warn!("refused {peer}: {why}");
                Ok(())
            }
        }
    }

    async fn tell_slots(&self, mut link: Link<usize, ()>) -> io::Result<()> {
        let mut changed = self.changed.subscribe();
        let mut told = None;
        loop {
            let slots = self.ledger.lock().slots();
            if told.replace(slots) != Some(slots) {
                link.send(slots);
            }
            tokio::select! {
                _ = changed.changed() => {}
                closed = link.receive() => return closed,
            }
        }
    }

    async fn report(&self) -> Report {
        let mut report = self.ledger.lock().report();
        for (job, cached) in self.ballista.state.task_manager.get_running_job_cache().iter() {
            let graph = cached.execution_graph.read().await;
            for (&stage, state) in graph.stages() {
                if let ballista_scheduler::state::execution_stage::ExecutionStage::Running(running) = state {
                    let waiting = self.ledger.lock().waiting(job.as_str(), stage as u32);
                    report.tasks.extend(waiting.iter().cycle().take(running.available_tasks()).cloned());
                }
            }
        }
        report
    }

    fn signal(&self) {
        self.changed.send_replace(());
    }
}

#[derive(Default)]
struct JobNumbers(AtomicU64);

#[async_trait::async_trait]
impl JobIdGenerator for JobNumbers {
    async fn next_id(&self) -> String {
        (self.0.fetch_add(1, Ordering::Relaxed) + 1).to_string()
    }
}
