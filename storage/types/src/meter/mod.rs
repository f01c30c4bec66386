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

/// The rows that one thread of an operator gave.
#[derive(Debug, Default)]
struct StreamCounters {
    ended: AtomicU64,
    rows: AtomicU64,
    /// The time from the first request for rows to the last batch.
    elapsed_nanos: AtomicU64,
    /// The part of that time spent waiting for the consumer to ask for the next batch.
    wait_nanos: AtomicU64,
}

/// One request for a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pull {
    /// The time since the previous batch was returned.
    pub waited: Duration,
    pub worked: Duration,
    pub rows: u64,
    pub ended: bool,
}

/// The rows that an operator gave, over all its partitions.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowFlow {
    pub rows: u64,
    /// The longest time of any partition. The same goes for `wait`.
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
    streams: OnceLock<Box<[StreamCounters]>>,
}

impl Meter {
    /// A new meter within the statement that this thread is working for, if any.
    pub fn new() -> Arc<Self> {
        Self::within(current().and_then(|meter| meter.statement.clone()))
    }

    pub fn within(statement: Option<Arc<Usage>>) -> Arc<Self> {
        Arc::new(Self { usage: Usage::default(), statement, setup_nanos: 0.into(), streams: OnceLock::new() })
    }

    pub fn add_setup(&self, time: Duration) {
        self.setup_nanos.fetch_add(nanos(time), Relaxed);
    }

    /// Says how many threads give the operator's rows. Only the first call counts.
    pub fn open_streams(&self, count: usize) {
        self.streams.get_or_init(|| std::iter::repeat_with(StreamCounters::default).take(count).collect());
    }

    /// `None` until the operator has been started.
    pub fn streams(&self) -> Option<usize> {
        self.streams.get().map(|streams| streams.len())
    }

    pub fn record(&self, stream: usize, pull: Pull) {
        if let Some(counters) = self.streams.get().and_then(|streams| streams.get(stream)) {
            counters.elapsed_nanos.fetch_add(nanos(pull.waited + pull.worked), Relaxed);
            counters.wait_nanos.fetch_add(nanos(pull.waited), Relaxed);
            counters.rows.fetch_add(pull.rows, Relaxed);
            counters.ended.fetch_add(pull.ended.into(), Relaxed);
        }
    }

    pub fn flow(&self) -> RowFlow {
        let streams = self.streams.get().map_or(&[][..], |streams| streams);
        let most = |of: fn(&StreamCounters) -> &AtomicU64| {
            streams.iter().map(|stream| of(stream).load(Relaxed)).max().unwrap_or(0)
        };
        let rows = streams.iter().map(|stream| stream.rows.load(Relaxed)).sum::<u64>();
        let most_rows = most(|stream| &stream.rows);
        RowFlow {
            rows,
            elapsed: Duration::from_nanos(
                self.setup_nanos.load(Relaxed) + most(|stream| &stream.elapsed_nanos),
            ),
            wait: Duration::from_nanos(most(|stream| &stream.wait_nanos)),
            skew: (streams.len() > 1 && rows > 0)
                .then(|| most_rows as f64 * streams.len() as f64 / rows as f64),
            ended: !streams.is_empty() && streams.iter().all(|stream| stream.ended.load(Relaxed) > 0),
        }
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

    pub(crate) fn add_spilled(&self, bytes: u64) {
        self.charge(|usage| _ = usage.spilled_bytes.fetch_add(bytes, Relaxed));
    }
}

/// Counts bytes written to a scratch file against the operator that this thread is working for.
pub fn spilled(bytes: u64) {
    if let Some(meter) = current() {
        meter.add_spilled(bytes);
    }
}

pub fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
