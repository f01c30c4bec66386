//! Turns an exchange into a job, with all that its tasks need to know.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, SchemaRef};
use seine_plan::{Exchange, Phase, Plan, Route};
use seine_tables::catalog::Extract;
use seine_types::settings::Distributed;
use seine_types::{Oid, Result, Type, Value, err};
use serde::{Deserialize, Serialize};

use super::load::Output;
use super::{Fragment, Job, Outcome, unavailable, walk};
use crate::context::{FUNCTIONS, StatementContext};
use crate::exec::schema;

/// How long a statement that must run on workers waits for one, once the last has gone.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) struct Body {
    /// The exchanges in its fragment have numbers, and no fragments of their own.
    pub(super) exchange: Exchange,
    /// Has the small inserts and the deleted rows. The server keeps the files, by keeping its snapshot.
    pub(super) snapshot: Extract,
    /// Those that differ from their defaults.
    pub(super) settings: Vec<(String, String)>,
    pub(super) parameters: Vec<Value>,
    pub(super) parameter_types: Vec<Type>,
    pub(super) database: Oid,
    pub(super) statement_micros: i64,
    pub(super) transaction_micros: i64,
    /// Set if the task writes its rows to segments, and gives only their records.
    pub(super) output: Option<Output>,
}

impl Body {
    /// The exchange's columns, and then a hash if rows are shuffled by it or would otherwise have no column.
    pub(super) fn schema(&self) -> SchemaRef {
        if self.output.is_some() {
            return schema([Type::Bytea.layout()]);
        }
        let Exchange { columns, route, .. } = &self.exchange;
        let hash = (*route == Route::ByKeys || columns.is_empty()).then_some(DataType::UInt64);
        schema(columns.iter().map(|column| column.ty.layout()).chain(hash))
    }
}

pub(crate) fn job(exchange: &Exchange, context: &StatementContext) -> Result<Job> {
    job_with(exchange.clone(), None, context)
}

pub(super) fn job_with(
    exchange: Exchange,
    output: Option<Output>,
    context: &StatementContext,
) -> Result<Job> {
    let patience = if context.settings.distributed == Distributed::On { PATIENCE } else { Duration::ZERO };
    Ok(Job {
        query_id: context.query.id,
        patience,
        writes: output.is_some(),
        root: fragment(exchange, output, context)?,
    })
}

fn fragment(mut exchange: Exchange, output: Option<Output>, context: &StatementContext) -> Result<Fragment> {
    let mut inputs = Vec::new();
    walk::each_node_mut(&mut exchange.fragment, &mut |node| {
        if let Plan::Exchange(input) = node {
            let fragment = input.fragment.take();
            inputs.push(Exchange { fragment, ..Exchange::clone(input) });
            input.input = Some(inputs.len() - 1);
        }
    });
    let is_repeatable = inputs.is_empty() || !walk::any_node(&exchange.fragment, depends_on_order);
    let relations = walk::relations(&exchange.fragment);
    relations.iter().for_each(|&relation| context.transaction.note_read(relation));
    let changed = context.settings.all().filter(|(setting, text)| setting.default != *text);
    let body = Body {
        exchange,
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

/// It picks among ties, or may add floats or collect values as they come. Partial states may differ,
/// but they go where their keys say.
fn depends_on_order(node: &Plan) -> bool {
    match node {
        Plan::Aggregate(node) => node.calls.iter().any(|(_, call)| !matches!(call.phase, Phase::Partial(_))),
        _ => walk::picks_among_ties(node),
    }
}

/// Gives [`Outcome::Unavailable`] only if the server may do the work instead.
pub(crate) async fn run(job: Job, context: Arc<StatementContext>) -> Result<Outcome> {
    let workers = context.engine.remote.get().ok_or_else(|| err!(INTERNAL_ERROR, "a job has no workers"))?;
    let outcome = workers.run(job, context.cancel.clone()).await?;
    if let Outcome::Unavailable(reason) = &outcome {
        if context.settings.distributed == Distributed::On {
            return Err(unavailable(reason));
        }
        tracing::warn!("the server takes over a job from the workers: {reason}");
    }
    Ok(outcome)
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|cause| err!(INTERNAL_ERROR, "could not encode a task: {cause}"))
}

pub(super) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    FUNCTIONS.while_decoding(|| postcard::from_bytes(bytes)).map_err(|cause| {
        err!(INTERNAL_ERROR, "could not decode a task: {cause}")
            .hint("Run the same build of Seine on every node.")
    })
}
