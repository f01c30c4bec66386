//! Meters: where a statement's time and memory go.
//!
//! At any moment a thread works for at most one meter. An operator's meter is entered while the
//! operator is asked for rows, and left while it asks its own input, so each is charged only for
//! itself. Every charge also goes to the total of the statement that the meter was made in.
//!
//! ```text
//! thread:  [ statement [ sort [ scan ] sort [ scan ] sort ] statement ]
//! ```
//!
//! Meters bear on no result. They are always on, so they take no lock and make no system call for
//! each batch.

mod charge;
mod clock;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use charge::Charge;
pub use clock::{Scope, current, process_cpu};

/// What an operator or a whole statement has used.
#[derive(Debug, Default)]
pub struct Usage {
    cpu_nanos: AtomicU64,
    memory_bytes: AtomicU64,
    peak_bytes: AtomicU64,
    spilled_bytes: AtomicU64,
}

impl Usage {
    pub fn cpu(&self) -> Duration {
        Duration::from_nanos(self.cpu_nanos.load(Relaxed))
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(Relaxed)
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.spilled_bytes.load(Relaxed)
    }
}

/// The rows that one partition of an operator gave.
#[derive(Debug, Default)]
pub struct Lane {
    pub opened: AtomicU64,
    pub ended: AtomicU64,
    pub rows: AtomicU64,
    /// From being opened to giving its last row.
    pub elapsed_nanos: AtomicU64,
    /// The part of that between giving a batch and being asked for the next.
    pub wait_nanos: AtomicU64,
}

/// The rows that an operator gave, over all its partitions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub rows: u64,
    /// Of the partition that took longest, as is `wait`.
    pub elapsed: Duration,
    pub wait: Duration,
    /// The fullest partition's rows over the mean. `None` with one partition or no row.
    pub skew: Option<f64>,
    /// Every partition was read to its end.
    pub ended: bool,
}

#[derive(Debug)]
pub struct Meter {
    pub usage: Usage,
    statement: Option<Arc<Usage>>,
    /// Spent before the first row was asked for, as when a scan looks its keys up.
    setup_nanos: AtomicU64,
    pub lanes: OnceLock<Box<[Lane]>>,
}

impl Meter {
    /// For the statement that this thread is working for, if any.
    pub fn new() -> Arc<Self> {
        Self::within(current().and_then(|meter| meter.statement.clone()))
    }

    pub fn within(statement: Option<Arc<Usage>>) -> Arc<Self> {
        Arc::new(Self { usage: Usage::default(), statement, setup_nanos: 0.into(), lanes: OnceLock::new() })
    }

    pub fn add_setup(&self, time: Duration) {
        self.setup_nanos.fetch_add(nanos(time), Relaxed);
    }

    /// `None` if the operator was never started.
    pub fn flow(&self) -> Option<Flow> {
        let lanes =
            self.lanes.get().filter(|lanes| lanes.iter().any(|lane| lane.opened.load(Relaxed) > 0))?;
        let most = |of: fn(&Lane) -> &AtomicU64| lanes.iter().map(|lane| of(lane).load(Relaxed)).max();
        let rows = lanes.iter().map(|lane| lane.rows.load(Relaxed)).sum::<u64>();
        let fullest = most(|lane| &lane.rows)?;
        Some(Flow {
            rows,
            elapsed: Duration::from_nanos(self.setup_nanos.load(Relaxed) + most(|lane| &lane.elapsed_nanos)?),
            wait: Duration::from_nanos(most(|lane| &lane.wait_nanos)?),
            skew: (lanes.len() > 1 && rows > 0).then(|| fullest as f64 * lanes.len() as f64 / rows as f64),
            ended: lanes.iter().all(|lane| lane.ended.load(Relaxed) > 0),
        })
    }

    fn charge(&self, charge: impl Fn(&Usage)) {
        charge(&self.usage);
        self.statement.as_deref().map(charge);
    }

    pub fn hold(&self, bytes: u64) {
        self.charge(|usage| {
            usage.peak_bytes.fetch_max(usage.memory_bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        });
    }

    pub fn release(&self, bytes: u64) {
        self.charge(|usage| _ = usage.memory_bytes.fetch_sub(bytes, Relaxed));
    }

    pub fn add_spilled(&self, bytes: u64) {
        self.charge(|usage| _ = usage.spilled_bytes.fetch_add(bytes, Relaxed));
    }
}

/// Counts bytes written to a scratch file against the operator that this thread is working for.
/// DataFusion's operators need not call it.
pub fn spilled(bytes: u64) {
    if let Some(meter) = current() {
        meter.add_spilled(bytes);
    }
}

pub fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
