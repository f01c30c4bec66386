//! The thread that loads whole chunks after lookups have read a few of their pages.
//!
//! A cold lookup wants every core, so the thread waits for a lull in the requests. Under steady
//! load there is none, and each fill waits only so long.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Further fills are dropped; the next lookup that misses their chunks asks again.
const MAX_WAITING_FILLS: usize = 16_384;

const LULL: Duration = Duration::from_millis(2);
const MAX_WAIT: Duration = Duration::from_millis(500);

pub(crate) type Fill = Box<dyn FnOnce() + Send>;

#[derive(Debug, Default)]
pub(super) struct Filler {
    /// Feeds a thread that starts with the first fill and ends with the filler.
    fills: OnceLock<SyncSender<(Instant, Fill)>>,
    requests: Arc<AtomicU64>,
}

impl Filler {
    pub(super) fn queue(&self, fill: Fill) {
        let fills = self.fills.get_or_init(|| {
            let ((sender, receiver), requests) = (sync_channel(MAX_WAITING_FILLS), self.requests.clone());
            let thread = std::thread::Builder::new().name("cache-fill".into());
            if let Err(cause) = thread.spawn(move || run(receiver, &requests)) {
                tracing::warn!("could not start the thread that fills the block cache: {cause}");
            }
            sender
        });
        self.requests.fetch_add(1, Ordering::Relaxed);
        fills.try_send((Instant::now(), fill)).ok();
    }
}

fn run(fills: Receiver<(Instant, Fill)>, requests: &AtomicU64) {
    let mut seen = 0;
    for (queued, fill) in fills {
        while seen != requests.load(Ordering::Relaxed) && queued.elapsed() < MAX_WAIT {
            seen = requests.load(Ordering::Relaxed);
            std::thread::sleep(LULL);
        }
        fill();
    }
}
