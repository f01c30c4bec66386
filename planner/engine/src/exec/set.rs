//! UNION ALL, INTERSECT and EXCEPT. Plain UNION is an aggregate over the first.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, Int64Type};
use futures::{StreamExt, TryStreamExt, stream};
use seine_plan::{Plan, SetKind, Var};
use seine_types::Result;

use super::aggregate::count_sides;
use super::lowering::Lowering;
use super::stage::{BATCH_ROWS, BatchIterator, Stage, batch, schema};

impl Lowering {
    pub(super) fn union(&self, inputs: &[Plan], columns: &[Var]) -> Result<Stage> {
        self.explain(|step| step.title("Append"));
        let stages = inputs.iter().map(|input| self.lower(input)).collect::<Result<Vec<_>>>()?;
        Ok(append(stages, columns))
    }

    /// Counts each distinct row on either side, with an aggregate, and gives it as often as the counts say.
    pub(super) fn set_operation(
        &self,
        kind: SetKind,
        all: bool,
        left: &Plan,
        right: &Plan,
        columns: &[Var],
    ) -> Result<Stage> {
        self.explain(|step| step.title(format!("HashSetOp {kind:?}{}", if all { " All" } else { "" })));
        let sides = vec![with_side(self.lower(left)?, true), with_side(self.lower(right)?, false)];
        let (counted, schema) = (count_sides(self, append(sides, columns))?, Stage::schema_of(columns));
        let output = schema.clone();
        let repeat = move |rows: RecordBatch| {
            let (output, width) = (output.clone(), output.fields().len());
            let counts = |side: usize| rows.column(width + side).as_primitive::<Int64Type>().values().clone();
            let (left, right) = (counts(0), counts(1));
            let copies = move |row: usize| match (kind, all) {
                (SetKind::Intersect, true) => left[row].min(right[row]),
                (SetKind::Intersect, false) => i64::from(left[row] > 0 && right[row] > 0),
                (SetKind::Except, true) => (left[row] - right[row]).max(0),
                (SetKind::Except, false) => i64::from(right[row] == 0),
            };
            let mut given = (0..rows.num_rows())
                .flat_map(move |row| std::iter::repeat_n(row as u32, copies(row) as usize));
            let next = move || {
                let given = UInt32Array::from(Vec::from_iter(given.by_ref().take(BATCH_ROWS)));
                let taken =
                    || batch(&output, take_arrays(&rows.columns()[..width], &given, None)?, given.len());
                (!given.is_empty()).then(taken)
            };
            Ok(Box::new(std::iter::from_fn(next)) as BatchIterator)
        };
        Ok(counted.flat_map("SetOp", columns.to_vec(), schema, Arc::new(repeat)))
    }
}

/// Each partition reads its share of the inputs in turn, so small inputs keep their order.
fn append(stages: Vec<Stage>, columns: &[Var]) -> Stage {
    let (count, partitions) = (stages.len(), stages.iter().map(Stage::partitions).max().unwrap_or(1));
    let schema = stages.first().map_or_else(|| Stage::schema_of(columns), |first| schema(first.layouts()));
    Stage::custom("Append", stages, columns.to_vec(), schema.clone(), partitions, move |partition, inputs| {
        let schema = schema.clone();
        let sharing: Vec<_> = (0..count).filter(|&input| partition < inputs.partitions(input)).collect();
        let shares = sharing.into_iter().map(move |input| inputs.open(input, partition));
        let renamed = stream::iter(shares).try_flatten().map(move |input| {
            let input = input?;
            batch(&schema, input.columns().to_vec(), input.num_rows())
        });
        Ok(renamed.boxed())
    })
}

/// Adds two columns: whether a row is from the left, and whether it is from the right.
fn with_side(input: Stage, is_left: bool) -> Stage {
    let schema = schema(input.layouts().into_iter().chain([DataType::Boolean, DataType::Boolean]));
    let output = schema.clone();
    let mark = move |rows: RecordBatch| {
        let marks =
            [is_left, !is_left].map(|mark| Arc::new(BooleanArray::from(vec![mark; rows.num_rows()])) as _);
        batch(&output, [rows.columns(), &marks].concat(), rows.num_rows())
    };
    input.map("Side", Vec::new(), schema, Arc::new(mark))
}
