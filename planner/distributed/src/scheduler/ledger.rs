//! The scheduler's record of who runs what. Ballista decides; this only remembers, for `sys.nodes`,
//! `sys.tasks` and EXPLAIN.

use std::collections::{BTreeMap, HashMap};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::job::{Failure, MAX_SUBMISSIONS, NodeRecord, Report, TaskRecord, TaskState};

/// How many runs of tasks are remembered, unless more than that are running.
const MAX_REMEMBERED_RUNS: usize = 10_000;

#[derive(Default)]
pub(super) struct Ledger {
    nodes: BTreeMap<u64, NodeRecord>,
    /// The jobs whose servers are still connected, by Ballista's ids.
    jobs: HashMap<String, OpenJob>,
    runs: BTreeMap<u64, TaskRecord>,
    /// How many tasks are running, for each job that has any. It outlives the job's entry in `jobs`.
    running: HashMap<u64, usize>,
    last_id: u64,
}

struct OpenJob {
    number: u64,
    query_id: u64,
    submission: u64,
    /// How many runs each stage has had.
    started: HashMap<u32, u64>,
    failure: Option<Failure>,
}

fn now_micros() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

impl Ledger {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// A worker gets a new id each time it joins, since it comes without the files that it had.
    pub(super) fn join(&mut self, name: String, address: String, slots: usize) -> u64 {
        let id = self.new_id();
        let joined_micros = now_micros();
        let node = NodeRecord {
            name,
            address,
            is_leaving: false,
            slots,
            busy_slots: 0,
            tasks_done: 0,
            joined_micros,
        };
        self.nodes.insert(id, node);
        id
    }

    pub(super) fn set_leaving(&mut self, node: u64) {
        self.nodes.entry(node).and_modify(|node| node.is_leaving = true);
    }

    pub(super) fn leave(&mut self, node: u64) {
        self.nodes.remove(&node);
    }

    pub(super) fn slots(&self) -> usize {
        self.nodes.values().filter(|node| !node.is_leaving).map(|node| node.slots).sum()
    }

    /// Returns the job's number.
    pub(super) fn open(&mut self, job: &str, query_id: u64, submission: u64) -> u64 {
        let number = job.parse().unwrap_or_default();
        let open = OpenJob { number, query_id, submission, started: HashMap::new(), failure: None };
        self.jobs.insert(job.to_owned(), open);
        number
    }

    pub(super) fn is_open(&self, job: &str) -> bool {
        self.jobs.contains_key(job)
    }

    pub(super) fn close(&mut self, job: &str) {
        self.jobs.remove(job);
    }

    pub(super) fn is_running(&self, job: u64) -> bool {
        self.running.contains_key(&job)
    }

    /// Records a task's failure. A permanent one is never replaced by a later one, which it may have caused.
    pub(super) fn note_failure(&mut self, job: &str, failure: Failure) {
        if let Some(job) = self.jobs.get_mut(job)
            && job.failure.as_ref().is_none_or(|earlier| earlier.is_transient)
        {
            job.failure = Some(failure);
        }
    }

    pub(super) fn failure(&self, job: &str) -> Option<Failure> {
        self.jobs.get(job)?.failure.clone()
    }

    pub(super) fn waiting(&self, job: &str, stage: u32) -> Option<TaskRecord> {
        let job = self.jobs.get(job)?;
        Some(TaskRecord {
            query_id: job.query_id,
            job: job.number,
            stage,
            state: TaskState::Waiting,
            node: None,
            started_micros: None,
            ended_micros: None,
            rows: None,
        })
    }

    /// Returns the run's id and its serial, unless the job has ended.
    pub(super) fn start(&mut self, job: &str, stage: u32, node: u64) -> Option<(u64, u64)> {
        let run = self.new_id();
        let waiting = self.waiting(job, stage)?;
        let job = self.jobs.get_mut(job)?;
        let node = self.nodes.get_mut(&node)?;
        let started = job.started.entry(stage).or_default();
        let serial = *started * MAX_SUBMISSIONS + job.submission;
        *started += 1;
        node.busy_slots += 1;
        *self.running.entry(job.number).or_default() += 1;
        let node = Some(node.name.clone());
        let started_micros = Some(now_micros());
        self.runs.insert(run, TaskRecord { state: TaskState::Running, node, started_micros, ..waiting });
        if self.runs.len() > MAX_REMEMBERED_RUNS
            && let Some((&oldest, _)) = self.runs.iter().find(|(_, run)| run.state != TaskState::Running)
        {
            self.runs.remove(&oldest);
        }
        Some((run, serial))
    }

    pub(super) fn end(&mut self, run: u64, node: u64, state: TaskState, rows: Option<u64>) {
        let (Some(run), Some(node)) = (self.runs.get_mut(&run), self.nodes.get_mut(&node)) else { return };
        run.state = state;
        run.ended_micros = Some(now_micros());
        run.rows = rows;
        node.busy_slots -= 1;
        node.tasks_done += u64::from(state == TaskState::Done);
        if let Some(others) =
            self.running.remove(&run.job).map(|running| running - 1).filter(|&others| others > 0)
        {
            self.running.insert(run.job, others);
        }
    }

    pub(super) fn runs_of(&self, job: u64) -> Vec<TaskRecord> {
        self.runs.values().filter(|run| run.job == job).cloned().collect()
    }

    pub(super) fn report(&self) -> Report {
        Report { nodes: self.nodes.values().cloned().collect(), tasks: self.runs.values().cloned().collect() }
    }
}
