//! What a server asks for, and what it is told of the nodes and their tasks.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

/// How many times a job is submitted before its failure is final.
pub(crate) const MAX_SUBMISSIONS: u64 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The statement that it is for.
    pub query_id: u64,
    /// Its rows are the job's result, in the order of its tasks.
    pub root: Fragment,
    /// How long the job waits for a worker to join, once none is left.
    pub worker_timeout: Duration,
    /// Its tasks write files, so it is not over until they have stopped.
    pub writes: bool,
}

/// The work of one stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fragment {
    pub body: Vec<u8>,
    #[serde(with = "schema_bytes")]
    pub schema: SchemaRef,
    pub tasks: usize,
    /// A task gives the same rows each time it runs, in whatever order its inputs arrive.
    pub is_repeatable: bool,
    pub inputs: Vec<Input>,
}

impl Fragment {
    /// Whether its tasks may have read different versions of an input, since a lost worker's rows were
    /// made again. `runs` are those of the job that it is the root of.
    pub(crate) fn may_have_mixed_inputs(&self, runs: &[TaskRecord]) -> bool {
        let mut below = Vec::from_iter(&self.inputs);
        let mut tasks = 0;
        let mut is_repeatable = true;
        while let Some(Input { fragment, .. }) = below.pop() {
            tasks += fragment.tasks;
            is_repeatable &= fragment.is_repeatable;
            below.extend(&fragment.inputs);
        }
        let root = runs.iter().map(|run| run.stage).max();
        let done = runs.iter().filter(|run| run.state == TaskState::Done && Some(run.stage) != root);
        !is_repeatable && done.count() > tasks
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub fragment: Fragment,
    pub route: Route,
}

/// Which of the reading fragment's tasks get a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    Everyone,
    /// Rows that are equal in their last column go to the same task.
    ByLastColumn,
}

/// Why a task failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The encoded error, which is passed to the server unchanged.
    pub error: Vec<u8>,
    /// The failure may be specific to this worker or this moment, so the task is worth retrying.
    pub is_transient: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub nodes: Vec<NodeRecord>,
    pub tasks: Vec<TaskRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeRecord {
    pub name: String,
    /// Where it serves its part of the shuffle.
    pub address: String,
    /// It takes no more tasks.
    pub is_leaving: bool,
    pub slots: usize,
    pub busy_slots: usize,
    pub tasks_done: u64,
    /// Since 1970.
    pub joined_micros: i64,
}

/// One run of a task, or one that waits for a slot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRecord {
    pub query_id: u64,
    pub job: u64,
    /// From 1, with each stage after its inputs.
    pub stage: u32,
    pub state: TaskState,
    pub node: Option<String>,
    pub started_micros: Option<i64>,
    pub ended_micros: Option<i64>,
    pub rows: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskState {
    Waiting,
    Running,
    Done,
    Failed,
    Cancelled,
    /// Its worker went away while it ran.
    Lost,
}

impl TaskState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Lost => "lost",
        }
    }
}

/// A schema as an Arrow stream of no rows.
pub(crate) mod schema_bytes {
    use arrow::datatypes::SchemaRef;
    use datafusion::arrow::ipc::reader::StreamReader;
    use datafusion::arrow::ipc::writer::StreamWriter;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub(crate) fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = StreamWriter::try_new(Vec::new(), schema).and_then(StreamWriter::into_inner);
        bytes.map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        let bytes = Vec::<u8>::deserialize(deserializer)?;
        Ok(StreamReader::try_new(&bytes[..], None).map_err(de::Error::custom)?.schema())
    }
}

/// A fragment without its inputs, as it is sent to a worker.
#[derive(Serialize, Deserialize)]
pub(crate) struct FragmentSpec {
    pub(crate) body: Vec<u8>,
    #[serde(with = "schema_bytes")]
    pub(crate) schema: SchemaRef,
    pub(crate) tasks: usize,
    pub(crate) routes: Vec<Route>,
}
