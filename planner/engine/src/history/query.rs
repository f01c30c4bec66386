//! The record of one statement.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seine_types::meter::{Meter, RowFlow, Scope, Usage};
use seine_types::{Error, Oid, SqlState};

use super::redact;
use super::report::{Actual, OperatorReport};

/// Only this many of a statement's plans are recorded. One that fills a cluster may run many.
const MAX_PLANS: usize = 32;

/// A wait event's type and name, as in `pg_stat_activity`.
type WaitEvent = (&'static str, &'static str);

pub(crate) struct QueryRecord {
    /// Counts up from 1 at each start of the server. The console's own statements have 0.
    pub(crate) id: u64,
    pub(crate) session: u32,
    pub(crate) database: Oid,
    /// The role that logged in.
    pub(crate) login: Oid,
    /// Cut short if it is long, and without any password.
    pub(crate) text: Arc<str>,
    pub(crate) started_micros: i64,
    pub(crate) usage: Arc<Usage>,
    /// Sent to the client, or written.
    pub(crate) rows: AtomicU64,
    /// Measures the work outside operators: planning, writing and sending rows.
    meter: Arc<Meter>,
    is_traced: bool,
    is_analyzed: AtomicBool,
    state: Mutex<QueryState>,
}

#[derive(Default)]
struct QueryState {
    /// The time that it has run for, up to `resumed`. A portal's pauses do not count.
    ran: Duration,
    resumed: Option<Instant>,
    ended: bool,
    error: Option<(SqlState, String)>,
    heading: Option<String>,
    /// How long it had run when its first plan was ready.
    planning: Option<Duration>,
    plans: Vec<RecordedPlan>,
    /// How many of the samples, a second apart, found it in each wait.
    waits: BTreeMap<WaitEvent, u32>,
}

/// A plan that is running, or could run, and that can report its figures so far.
pub(crate) trait LivePlan: Send + Sync {
    fn report(&self) -> OperatorReport;
}

enum RecordedPlan {
    Live(Box<dyn LivePlan>),
    /// A live plan pins its snapshot and files, so only its report is kept once the statement has ended.
    Ended(Box<OperatorReport>),
}

impl RecordedPlan {
    fn report(&self) -> OperatorReport {
        match self {
            Self::Live(plan) => plan.report(),
            Self::Ended(report) => OperatorReport::clone(report),
        }
    }

    /// Replaces the plan with its final report, and returns the report's approximate size in bytes.
    fn end(&mut self) -> usize {
        let mut report = self.report();
        let bytes = report.shorten();
        *self = Self::Ended(Box::new(report));
        bytes
    }
}

/// A statement's status at one moment.
pub(crate) struct QueryStatus {
    pub(crate) state: &'static str,
    pub(crate) elapsed: Duration,
    pub(crate) error: Option<(SqlState, String)>,
    /// Its longest wait, and about how many seconds that took.
    pub(crate) waited: Option<(WaitEvent, u32)>,
}

impl QueryState {
    pub(crate) fn elapsed(&self) -> Duration {
        self.ran + self.resumed.map_or(Duration::ZERO, |resumed| resumed.elapsed())
    }

    pub(crate) fn name(&self) -> &'static str {
        match (&self.error, self.ended, self.resumed) {
            (Some((SqlState::QUERY_CANCELED, _)), ..) => "cancelled",
            (Some(_), ..) => "failed",
            (None, true, _) => "finished",
            (None, false, Some(_)) => "running",
            (None, false, None) => "suspended",
        }
    }
}

impl QueryRecord {
    pub(crate) fn new(id: u64, text: Arc<str>, is_traced: bool) -> Self {
        let usage = Arc::new(Usage::default());
        Self {
            id,
            session: 0,
            database: Oid(0),
            login: Oid(0),
            text,
            started_micros: 0,
            meter: Meter::within(Some(usage.clone())),
            usage,
            rows: 0.into(),
            is_traced,
            is_analyzed: false.into(),
            state: Mutex::default(),
        }
    }

    /// A placeholder that records nothing, for when no statement is running.
    pub(crate) fn none() -> Arc<Self> {
        static NONE: LazyLock<Arc<QueryRecord>> = LazyLock::new(|| {
            let none = QueryRecord::new(0, "".into(), false);
            none.state.lock().ended = true;
            Arc::new(none)
        });
        NONE.clone()
    }

    /// Charges this thread's work to the statement, until the scope is dropped.
    pub(crate) fn work(&self) -> Scope {
        self.meter.enter()
    }

    /// Starts or restarts the statement's clock.
    pub(crate) fn resume(&self, since: Instant) {
        self.state.lock().resumed = Some(since);
    }

    /// Stops the statement's clock, and records its error if it failed.
    pub(crate) fn pause(&self, error: Option<&Error>) {
        let mut state = self.state.lock();
        state.ran = state.elapsed();
        state.resumed = None;
        if let Some(error) = error {
            state.error = Some((error.state(), redact::shortened(&error.to_string()).into_owned()));
        }
    }

    /// Marks the statement as ended, and returns the approximate size of its record in bytes.
    pub(crate) fn end(&self) -> usize {
        let mut state = self.state.lock();
        state.ended = true;
        self.text.len() + state.plans.iter_mut().map(RecordedPlan::end).sum::<usize>()
    }

    /// Whether its plans are to be profiled and kept.
    pub(crate) fn records_plans(&self) -> bool {
        self.is_traced || self.is_analyzed.load(Relaxed)
    }

    pub(crate) fn is_analyzed(&self) -> bool {
        self.is_analyzed.load(Relaxed)
    }

    pub(crate) fn analyze(&self) {
        self.is_analyzed.store(true, Relaxed);
    }

    /// Names what the statement does with the rows of its plans, as in `Insert on t`.
    pub(crate) fn set_heading(&self, heading: String) {
        self.state.lock().heading = Some(heading);
    }

    /// Takes the number of rows from a command tag that ends in one.
    pub(crate) fn count_tag(&self, tag: &str) {
        if let Some(rows) = tag.rsplit(' ').next().and_then(|word| word.parse().ok()) {
            self.rows.fetch_max(rows, Relaxed);
        }
    }

    pub(crate) fn add_plan(&self, plan: impl LivePlan + 'static) {
        let mut state = self.state.lock();
        if !state.ended && state.plans.len() < MAX_PLANS {
            state.planning = state.planning.or_else(|| Some(state.elapsed()));
            state.plans.push(RecordedPlan::Live(Box::new(plan)));
        }
    }

    /// How long it took to plan, and how long it has run since.
    pub(crate) fn times(&self) -> (Duration, Duration) {
        let state = self.state.lock();
        let elapsed = state.elapsed();
        let planning = state.planning.unwrap_or_default();
        (planning, elapsed.saturating_sub(planning))
    }

    pub(crate) fn status(&self) -> QueryStatus {
        let state = self.state.lock();
        let waited =
            state.waits.iter().map(|(&wait, &seconds)| (wait, seconds)).max_by_key(|&(_, seconds)| seconds);
        QueryStatus { state: state.name(), elapsed: state.elapsed(), error: state.error.clone(), waited }
    }

    /// Counts a sampled wait. A sample represents the whole interval before it, so it is ignored for a younger
    /// statement.
    pub(crate) fn sample_wait(&self, wait: WaitEvent, interval: Duration) {
        let mut state = self.state.lock();
        if !state.ended && state.elapsed() >= interval {
            *state.waits.entry(wait).or_default() += 1;
        }
    }

    /// Its plans as one tree, with their figures so far. `None` if it has neither plan nor heading.
    pub(crate) fn report(&self) -> Option<OperatorReport> {
        let state = self.state.lock();
        let mut plans: Vec<_> = state.plans.iter().map(RecordedPlan::report).collect();
        let Some(heading) = state.heading.clone() else {
            // The plans before a query's own are those of its WITH clauses that change rows.
            let mut root = plans.pop()?;
            if !plans.is_empty() {
                let actual = plans[0].actual.map(|first| Actual { flow: first.flow, ..Actual::default() });
                root.inputs.push(OperatorReport::heading("InitPlan".into(), actual, plans));
            }
            return Some(root);
        };
        let ran = plans.is_empty() || plans.iter().any(|plan| plan.actual.is_some());
        let actual = ran.then(|| {
            let elapsed = state.elapsed().saturating_sub(state.planning.unwrap_or_default());
            let flow = RowFlow { rows: self.rows.load(Relaxed), elapsed, ..RowFlow::default() };
            Actual::new(flow, &self.meter.usage)
        });
        Some(OperatorReport::heading(heading, actual, plans))
    }
}

impl fmt::Debug for QueryRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("id", &self.id).finish_non_exhaustive()
    }
}
