//! Grouping sets: each row is copied once for each set, with the keys outside the set made NULL.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int32Array};
use arrow::datatypes::DataType;
use seine_types::vector::{Batch, Vector};

use crate::runtime::Pipeline;

struct SetCopier {
    sets: Vec<Vec<usize>>,
    /// For each of the first columns, the key that it belongs to.
    key_of_column: Vec<usize>,
}

impl SetCopier {
    fn copy(&self, batch: &Batch, set: usize, is_real: bool) -> Batch {
        let Batch { mut columns, rows } = batch.clone();
        for (column, key) in columns.iter_mut().zip(&self.key_of_column) {
            if !self.sets[set].contains(key) {
                *column = Vector::nulls(column.layout(), rows);
            }
        }
        columns.push(Vector::Constant { value: Arc::new(Int32Array::from(vec![set as i32])), rows });
        columns.push(Vector::Flat(Arc::new(BooleanArray::from(vec![is_real; rows]))));
        Batch::new(columns, rows)
    }
}

/// Adds two columns: the set's number, and whether the row is real. An empty set has its group even without rows,
/// so it gets one row that is not real, and which every call must filter out.
pub(super) fn copy_for_each_set(
    input: Pipeline,
    layouts: &[DataType],
    sets: &[Vec<usize>],
    key_of_column: Vec<usize>,
) -> Pipeline {
    let copier = Arc::new(SetCopier { sets: sets.to_vec(), key_of_column });
    let nulls = Batch::new(layouts.iter().map(|layout| Vector::nulls(layout, 1)).collect(), 1);
    let empty_sets = (0..sets.len()).filter(|&set| sets[set].is_empty());
    let placeholders: Vec<_> = empty_sets.map(|set| Ok(copier.copy(&nulls, set, false))).collect();
    let copies = input.flat_map(Vec::new(), move |batch| {
        let copier = copier.clone();
        Ok((0..copier.sets.len()).map(move |set| Ok(copier.copy(&batch, set, true))))
    });
    let mut placeholders = Some(placeholders);
    copies.each_stream(Vec::new(), |stream| Box::new(stream.chain(placeholders.take().into_iter().flatten())))
}
