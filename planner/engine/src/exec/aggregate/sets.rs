//! Grouping sets: each row is copied once for each set, with the keys outside the set made NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int32Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use seine_types::Result;

use crate::exec::{Stage, batch, schema};

struct Copier {
    sets: Vec<Vec<usize>>,
    /// For each of the first columns, the key that it belongs to.
    key_of_column: Vec<usize>,
    output: SchemaRef,
}

impl Copier {
    fn copy(&self, columns: &[ArrayRef], rows: usize, set: usize, real: bool) -> Result<RecordBatch> {
        let mut columns = columns.to_vec();
        for (column, key) in columns.iter_mut().zip(&self.key_of_column) {
            if !self.sets[set].contains(key) {
                *column = new_null_array(column.data_type(), rows);
            }
        }
        columns.push(Arc::new(Int32Array::from_value(set as i32, rows)));
        columns.push(Arc::new(BooleanArray::from(vec![real; rows])));
        batch(&self.output, columns, rows)
    }
}

/// Adds two columns: the set's number, and whether the row is real. An empty set has its group even
/// without rows, so it gets one row that is not real, and which every call must filter out.
pub(super) fn copy_for_each(input: Stage, sets: &[Vec<usize>], key_of_column: Vec<usize>) -> Stage {
    let nulls: Vec<_> = input.layouts().iter().map(|layout| new_null_array(layout, 1)).collect();
    let output = schema(input.layouts().into_iter().chain([DataType::Int32, DataType::Boolean]));
    let (copier, partitions) =
        (Arc::new(Copier { sets: sets.to_vec(), key_of_column, output: output.clone() }), input.partitions());
    Stage::custom("GroupingSets", vec![input], Vec::new(), output, partitions, move |partition, inputs| {
        let empty_sets = (0..copier.sets.len()).filter(|&set| copier.sets[set].is_empty());
        let placeholders: Vec<_> = empty_sets.map(|set| copier.copy(&nulls, 1, set, false)).collect();
        let copier = copier.clone();
        let copies = inputs.open(0, partition)?.map_ok(move |rows| {
            let copier = copier.clone();
            stream::iter(
                (0..copier.sets.len())
                    .map(move |set| copier.copy(rows.columns(), rows.num_rows(), set, true)),
            )
        });
        Ok(copies.try_flatten().chain(stream::iter(placeholders)).boxed())
    })
}
