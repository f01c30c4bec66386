//! Turns an exchange into a job, with all that its tasks need to know.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;
use seine_executor::{Batches, RemoteRows};
use seine_functions::FunctionCatalog;
use seine_plan::physical::{NodeId, Operator, PhysicalPlan, RemoteExchange};
use seine_plan::{Phase, Route};
use seine_tables::catalog::SnapshotExtract;
use seine_types::settings::Distributed;
use seine_types::vector::{Batch, schema};
use seine_types::{Oid, Result, Type, Value, err};
use serde::{Deserialize, Serialize};

use super::unavailable;
use crate::context::StatementContext;
use crate::remote::{Fragment, Job, JobOutcome, TaskRun};

/// How long a statement that must run on workers waits for one, once the last has gone.
const WORKER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(crate) struct TaskBody {
    pub(crate) exchange: RemoteExchange,
    pub(crate) fragment: Arc<PhysicalPlan>,
    /// How many of the fragment's columns are sent on. The others are the keys that rows are shuffled by.
    pub(crate) width: usize,
    /// The exchanges in the fragment, in the order of the task's inputs.
    pub(crate) inputs: Vec<NodeId>,
    /// The catalog entries, unmerged inserts and deletions of the tables read. The server's own snapshot keeps their
    /// files from being removed.
    pub(crate) snapshot: SnapshotExtract,
    /// The settings that differ from their defaults.
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) parameters: Vec<Value>,
    pub(crate) parameter_types: Vec<Type>,
    pub(crate) database: Oid,
    pub(crate) statement_micros: i64,
    pub(crate) transaction_micros: i64,
    /// For a load: the encoded instructions for writing the rows to segments. The task then returns only the
    /// segments' records.
    pub(crate) output: Option<Vec<u8>>,
}

impl TaskBody {
    /// The exchange's columns, and then a hash if rows are shuffled by it or would otherwise have no column.
    pub(crate) fn schema(&self) -> SchemaRef {
        if self.output.is_some() {
            return schema([Type::Bytea.layout()]);
        }
        let columns = &self.fragment.columns[..self.width];
        let hash = (self.exchange.route == Route::ByKeys || columns.is_empty()).then_some(DataType::UInt64);
        schema(columns.iter().map(|column| column.ty.layout()).chain(hash))
    }
}

/// Runs a statement's jobs, and remembers who ran their tasks.
pub(crate) struct RemoteJobs {
    context: Arc<StatementContext>,
    /// The task runs of each exchange. An empty list means that the server did the work itself.
    tasks: Mutex<Vec<(NodeId, Vec<TaskRun>)>>,
}

impl RemoteJobs {
    pub(crate) fn new(context: &Arc<StatementContext>) -> Self {
        Self { context: context.clone(), tasks: Mutex::default() }
    }

    pub(crate) fn tasks_of(&self, exchange: NodeId) -> Option<Vec<TaskRun>> {
        self.tasks.lock().iter().find(|(id, _)| *id == exchange).map(|(_, tasks)| tasks.clone())
    }
}

impl RemoteRows for RemoteJobs {
    fn read(&self, exchange: &PhysicalPlan) -> Result<Option<Batches>> {
        let (batches, tasks) = match run(exchange, None, &self.context)? {
            JobOutcome::Done { batches, tasks } => (Some(batches), tasks),
            JobOutcome::Unavailable(_) => (None, Vec::new()),
        };
        if self.tasks_of(exchange.id).is_none() {
            self.tasks.lock().push((exchange.id, tasks));
        }
        Ok(batches.map(|batches| Box::new(batches.map(|batch| batch.map(Batch::from))) as Batches))
    }
}

fn fragment(plan: &PhysicalPlan, output: Option<Vec<u8>>, context: &StatementContext) -> Result<Fragment> {
    let (Operator::Exchange(exchange), [root]) = (&plan.operator, &plan.inputs[..]) else {
        return Err(err!(INTERNAL_ERROR, "a job does not start at an exchange"));
    };
    let mut inputs: Vec<&PhysicalPlan> = Vec::new();
    let mut relations = BTreeSet::new();
    let mut is_order_dependent = false;
    root.visit_fragment(&mut |node| {
        is_order_dependent |= depends_on_order(&node.operator);
        match &node.operator {
            Operator::Exchange(_) if inputs.iter().all(|input| input.id != node.id) => inputs.push(node),
            Operator::TableScan(scan) => _ = relations.insert(scan.scan.table()),
            Operator::CatalogSummary { relation, .. } => _ = relations.insert(*relation),
            _ => {}
        }
    });
    let is_repeatable = inputs.is_empty() || !is_order_dependent;
    relations.iter().for_each(|&relation| context.transaction.note_read(relation));
    let changed = context.settings.all().filter(|(setting, text)| setting.default != *text);
    let body = TaskBody {
        exchange: exchange.clone(),
        fragment: root.clone(),
        width: plan.columns.len(),
        inputs: inputs.iter().map(|input| input.id).collect(),
        snapshot: context.snapshot.extract(&relations)?,
        settings: changed.map(|(setting, text)| (setting.name.to_owned(), text.to_owned())).collect(),
        parameters: context.parameters.clone(),
        parameter_types: context.parameter_types.clone(),
        database: context.database,
        statement_micros: context.statement_micros,
        transaction_micros: context.transaction_micros,
        output,
    };
    Ok(Fragment {
        body: encode(&body)?,
        schema: body.schema(),
        tasks: body.exchange.tasks,
        is_shuffled: body.exchange.route == Route::ByKeys,
        is_repeatable,
        inputs: inputs.into_iter().map(|input| fragment(input, None, context)).collect::<Result<_>>()?,
    })
}

/// Whether an operator's output can depend on the order of its input, because it picks among ties, sums floats or
/// collects values. Partial aggregates do not count: their states may differ, but are still routed by their keys.
fn depends_on_order(operator: &Operator) -> bool {
    match operator {
        Operator::Aggregate(aggregation) => aggregation
            .calls
            .iter()
            .any(|call| !matches!(call.phase, Phase::Partial(_) | Phase::Intermediate(..))),
        _ => matches!(
            operator,
            Operator::Limit { .. } | Operator::Unique { .. } | Operator::Window(_) | Operator::SpatialJoin(_)
        ),
    }
}

/// Gives [`JobOutcome::Unavailable`] only if the server may do the work instead.
pub(crate) fn run(
    exchange: &PhysicalPlan,
    output: Option<Vec<u8>>,
    context: &StatementContext,
) -> Result<JobOutcome> {
    let job = Job {
        query_id: context.query.id,
        worker_timeout: if context.settings.distributed == Distributed::On {
            WORKER_TIMEOUT
        } else {
            Duration::ZERO
        },
        writes: output.is_some(),
        root: fragment(exchange, output, context)?,
    };
    let workers = context.engine.remote.get().ok_or_else(|| err!(INTERNAL_ERROR, "a job has no workers"))?;
    let outcome = futures::executor::block_on(workers.run(job, context.cancel.clone()))?;
    if let JobOutcome::Unavailable(reason) = &outcome {
        if context.settings.distributed == Distributed::On {
            return Err(unavailable(reason));
        }
        tracing::warn!("the server takes over a job from the workers: {reason}");
    }
    Ok(outcome)
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|cause| err!(INTERNAL_ERROR, "could not encode a task: {cause}"))
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(
    bytes: &[u8],
    functions: &Arc<FunctionCatalog>,
) -> Result<T> {
    functions.while_decoding(|| postcard::from_bytes(bytes)).map_err(|cause| {
        err!(INTERNAL_ERROR, "could not decode a task: {cause}")
            .hint("Run the same build of Seine on every node.")
    })
}
