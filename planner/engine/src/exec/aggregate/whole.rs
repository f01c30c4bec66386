//! Aggregation without keys: no hashing, and always exactly one row.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use seine_functions::aggregates::Groups;
use seine_types::Result;
use seine_types::memory::Reservation;

use super::{Call, peak_bytes};
use crate::exec::{Batches, Lowering, Stage, batch, schema};

#[derive(Clone, Copy)]
struct Step {
    reads_states: bool,
    gives_states: bool,
}

pub(super) fn aggregate(lowering: &Lowering, mut input: Stage, calls: Vec<Call>) -> Stage {
    let (calls, parallel) = (Arc::from(calls), input.partitions() > 1);
    if parallel {
        input = add_step(input, &calls, Step { reads_states: false, gives_states: true }, lowering).gather();
    }
    add_step(input, &calls, Step { reads_states: parallel, gives_states: false }, lowering)
}

fn add_step(input: Stage, calls: &Arc<[Call]>, step: Step, lowering: &Lowering) -> Stage {
    let layout =
        |call: &Call| if step.gives_states { DataType::LargeBinary } else { call.instance.result.layout() };
    let (schema, partitions) = (schema(calls.iter().map(layout)), input.partitions());
    let (calls, budget, output) = (calls.clone(), lowering.budget(partitions), schema.clone());
    Stage::custom("Aggregate", vec![input], Vec::new(), schema, partitions, move |partition, inputs| {
        let row = run(inputs.open(0, partition)?, calls.clone(), step, output.clone(), budget.reserve());
        Ok(stream::once(row).boxed())
    })
}

async fn run(
    mut input: Batches,
    calls: Arc<[Call]>,
    step: Step,
    output: SchemaRef,
    mut memory: Reservation,
) -> Result<RecordBatch> {
    let mut accumulators = calls.iter().map(|call| call.instance.start()).collect::<Result<Vec<_>>>()?;
    accumulators.iter_mut().for_each(|accumulator| accumulator.reserve(1));
    let mut columns = Vec::new();
    while let Some(rows) = input.try_next().await? {
        let groups = Groups::One { rows: rows.num_rows() };
        for (position, (call, accumulator)) in calls.iter().zip(&mut accumulators).enumerate() {
            if step.reads_states {
                accumulator.merge(rows.column(position), groups)?;
                continue;
            }
            columns.clear();
            columns.extend(call.inputs.iter().map(|&input| rows.column(input).clone()));
            accumulator.update_where(
                &columns,
                groups,
                call.filter.map(|filter| rows.column(filter).as_boolean()),
            )?;
        }
        memory.resize(peak_bytes(&accumulators))?;
    }
    let columns = accumulators.iter_mut().map(|accumulator| match step.gives_states {
        true => accumulator.take_states(1),
        false => accumulator.take_results(1),
    });
    batch(&output, columns.collect::<Result<_>>()?, 1)
}
