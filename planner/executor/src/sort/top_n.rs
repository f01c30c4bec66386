//! The threshold of a top-N: a row that sorts after the last of the best rows so far is dropped as it arrives.

use arrow::array::{Array, ArrayRef, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use seine_types::Result;
use seine_types::vector::Batch;

use super::SortColumn;

/// It goes by the first key alone, so rows that tie in that pass.
pub(super) struct Threshold {
    key: SortColumn,
    /// One row long.
    value: ArrayRef,
}

impl Threshold {
    pub(super) fn of_last_row(sorted: &Batch, key: SortColumn) -> Result<Self> {
        Ok(Self { key, value: sorted.columns[key.position].slice(sorted.rows - 1, 1).flat()? })
    }

    pub(super) fn filter(&self, batch: Batch) -> Result<Batch> {
        let options = self.key.options;
        let keys = batch.columns[self.key.position].flat()?;
        let nulls = keys.nulls().map(|nulls| !nulls.inner());
        if self.value.is_null(0) {
            // Either NULLs are last, and no row sorts after one, or every other row does.
            return match options.nulls_first {
                false => Ok(batch),
                true => batch.filter(&nulls.unwrap_or_else(|| BooleanBuffer::new_unset(keys.len()))),
            };
        }
        let compare = if options.descending { gt_eq } else { lt_eq };
        let (passes, _) = compare(&keys, &Scalar::new(&self.value))?.into_parts();
        batch.filter(&match nulls {
            None => passes,
            Some(nulls) if options.nulls_first => &passes | &nulls,
            Some(nulls) => &passes & &!&nulls,
        })
    }
}
