//! The prefetcher: a background thread that loads whole chunks after lookups have read a few of their
//! pages.
//!
//! A lookup on a cold cache needs every core, so the thread waits for a pause in the requests. Under steady
//! load there is no pause, so each task waits at most [`MAX_WAIT`].

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Further tasks are dropped. The next lookup that misses their chunks queues them again.
const MAX_QUEUED_TASKS: usize = 16_384;

const IDLE_PAUSE: Duration = Duration::from_millis(2);
const MAX_WAIT: Duration = Duration::from_millis(500);

pub(crate) type PrefetchTask = Box<dyn FnOnce() + Send>;

#[derive(Debug, Default)]
pub(super) struct Prefetcher {
    /// The queue of the thread, which starts with the first task and ends when this is dropped.
    tasks: OnceLock<SyncSender<(Instant, PrefetchTask)>>,
    requests: Arc<AtomicU64>,
}

impl Prefetcher {
    pub(super) fn queue(&self, task: PrefetchTask) {
        let tasks = self.tasks.get_or_init(|| {
            let (sender, receiver) = sync_channel(MAX_QUEUED_TASKS);
            let requests = self.requests.clone();
            let thread = std::thread::Builder::new().name("cache-fill".into());
            if let Err(cause) = thread.spawn(move || run(receiver, &requests)) {
                tracing::warn!("could not start the thread that fills the block cache: {cause}");
            }
            sender
        });
        self.requests.fetch_add(1, Ordering::Relaxed);
        tasks.try_send((Instant::now(), task)).ok();
    }
}

fn run(tasks: Receiver<(Instant, PrefetchTask)>, requests: &AtomicU64) {
    let mut seen = 0;
    for (queued, task) in tasks {
        while seen != requests.load(Ordering::Relaxed) && queued.elapsed() < MAX_WAIT {
            seen = requests.load(Ordering::Relaxed);
            std::thread::sleep(IDLE_PAUSE);
        }
        task();
    }
}
