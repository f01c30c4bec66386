//! `row_number`, `rank` and `dense_rank` look only at the row before, so by themselves they hold no rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::concat;
use seine_functions::aggregates::WindowKind;
use seine_types::Result;
use seine_types::vector::Batch;

use super::{Call, Function, Windowing, runs};

const KINDS: [WindowKind; 3] = [WindowKind::RowNumber, WindowKind::Rank, WindowKind::DenseRank];

pub(super) struct Ranks {
    windowing: Arc<Windowing>,
    /// For each call, its place in [`KINDS`].
    kinds: Vec<usize>,
    /// The keys of the last row, and its value of each of [`KINDS`].
    last_keys: Option<Vec<ArrayRef>>,
    last: [i64; 3],
}

impl Ranks {
    /// `None` if any call needs more.
    pub(super) fn new(windowing: &Arc<Windowing>) -> Option<Self> {
        let kind = |call: &Call| match call.function {
            Function::Only(kind) => KINDS.iter().position(|&other| other == kind),
            Function::Aggregate(_) => None,
        };
        let kinds = windowing.calls.iter().map(kind).collect::<Option<_>>()?;
        Some(Self { windowing: windowing.clone(), kinds, last_keys: None, last: [0; 3] })
    }

    /// Takes the next sorted rows, of which there must be some.
    pub(super) fn add_to(&mut self, rows: &RecordBatch) -> Result<Batch> {
        let (windowing, count) = (&self.windowing, rows.num_rows());
        let mut keys = windowing.key_columns(rows, windowing.keys.len());
        let last_keys = self.last_keys.replace(keys.iter().map(|key| key.slice(count - 1, 1)).collect());
        let carried = usize::from(last_keys.is_some());
        for (key, last) in keys.iter_mut().zip(last_keys.into_iter().flatten()) {
            *key = concat(&[&*last, &**key])?;
        }
        let starts = |keys: &[ArrayRef]| -> Result<Vec<bool>> {
            let mut starts = vec![false; carried + count];
            runs(keys, carried + count)?.into_iter().for_each(|run| starts[run.start] = true);
            Ok(starts.split_off(carried))
        };
        let (partitions, peers) = (starts(&keys[..windowing.partition_keys])?, starts(&keys)?);
        let advance = |(begins_partition, begins_peers)| {
            let [number, rank, dense] = if begins_partition { [0; 3] } else { self.last };
            self.last =
                if begins_peers { [number + 1, number + 1, dense + 1] } else { [number + 1, rank, dense] };
            self.last
        };
        let values: Vec<_> = partitions.into_iter().zip(peers).map(advance).collect();
        let mut columns = rows.columns()[..windowing.kept_columns].to_vec();
        for &kind in &self.kinds {
            columns.push(Arc::new(Int64Array::from_iter_values(values.iter().map(|row| row[kind]))));
        }
        Ok(Batch::of_arrays(columns, count))
    }
}
