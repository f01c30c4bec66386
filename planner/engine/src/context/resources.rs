//! The server's use of CPU, memory, disk and network, and its statements' waits, sampled once a second.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fs, thread};

use parking_lot::Mutex;
use seine_types::meter::process_cpu;
use seine_types::{Error, Result};

use super::Engine;
use crate::clock::now_micros;

const INTERVAL: Duration = Duration::from_secs(1);
const MAX_SAMPLES: usize = 3600;

/// The counters at one moment. Those that come from Linux's `/proc` are `None` elsewhere.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResourceSample {
    pub(crate) taken: Instant,
    pub(crate) taken_micros: i64,
    pub(crate) cpu: Duration,
    pub(crate) resident_bytes: Option<u64>,
    pub(crate) query_bytes: u64,
    pub(crate) cache_bytes: u64,
    /// What this process has read from and written to disks.
    pub(crate) disk_bytes: [Option<u64>; 2],
    pub(crate) disk_free_bytes: Option<u64>,
    /// What the interfaces of this machine or container have received and sent.
    pub(crate) network_bytes: [Option<u64>; 2],
    pub(crate) sessions: usize,
    pub(crate) running: usize,
    pub(crate) statements: u64,
}

#[derive(Debug, Default)]
pub(crate) struct ResourceMonitor {
    samples: Mutex<VecDeque<ResourceSample>>,
}

impl ResourceMonitor {
    /// Samples until the engine is gone.
    pub(crate) fn watch(engine: &Arc<Engine>) -> Result<()> {
        let engine: Weak<Engine> = Arc::downgrade(engine);
        let watch = move || {
            while let Some(engine) = engine.upgrade() {
                engine.resources.add(ResourceSample::take(&engine));
                sample_waits(&engine);
                drop(engine);
                thread::sleep(INTERVAL);
            }
        };
        let started = thread::Builder::new().name("resources".into()).spawn(watch);
        started.map(drop).map_err(|cause| Error::io("start a thread", &cause))
    }

    /// The oldest first.
    pub(crate) fn samples(&self) -> Vec<ResourceSample> {
        self.samples.lock().iter().copied().collect()
    }

    fn add(&self, sample: ResourceSample) {
        let mut samples = self.samples.lock();
        if samples.len() > MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(sample);
    }
}

impl ResourceSample {
    pub(super) fn take(engine: &Engine) -> Self {
        let [status, io, network] = ["status", "io", "net/dev"]
            .map(|file| fs::read_to_string(Path::new("/proc/self").join(file)).unwrap_or_default());
        let mut backends = engine.backends();
        backends.retain(|backend| !backend.activity.lock().is_monitor);
        Self {
            taken: Instant::now(),
            taken_micros: now_micros(),
            cpu: process_cpu(),
            resident_bytes: labelled(&status, "VmRSS:").map(|kilobytes| kilobytes * 1024),
            query_bytes: engine.memory.used_bytes() as u64,
            cache_bytes: engine.store.segments().cached_bytes(),
            disk_bytes: ["read_bytes:", "write_bytes:"].map(|label| labelled(&io, label)),
            disk_free_bytes: free_bytes(&engine.scratch_folder()),
            network_bytes: [0, 8].map(|field| over_interfaces(&network, field)),
            sessions: backends.len(),
            running: backends.iter().filter(|backend| backend.is_running()).count(),
            statements: engine.history.totals.statements(),
        }
    }
}

/// Samples each statement's wait event. Unlike timing every wait, this costs the statements nothing.
fn sample_waits(engine: &Engine) {
    for backend in engine.backends() {
        let query = backend.activity.lock().query.clone();
        if let Some((query, wait)) = query.zip(backend.wait_event(engine)) {
            query.sample_wait(wait, INTERVAL);
        }
    }
}

fn labelled(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

fn over_interfaces(text: &str, field: usize) -> Option<u64> {
    let count = |line: &str| line.rsplit_once(':')?.1.split_whitespace().nth(field)?.parse::<u64>().ok();
    text.lines().filter_map(count).reduce(u64::saturating_add)
}

fn free_bytes(folder: &Path) -> Option<u64> {
    let system = rustix::fs::statvfs(folder).ok()?;
    system.f_bavail.checked_mul(system.f_frsize)
}
