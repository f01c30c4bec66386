//! The threshold of a top-N: a row that sorts after the last of the best rows so far is dropped as it arrives.
//!
//! The threads share it with each other and with the scan below. It goes by the first key alone.

use arrow::array::make_comparator;
use arrow::array::{Array, ArrayRef, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt, gt_eq, lt, lt_eq};
use arrow::compute::sort_limit;
use seine_tables::subset::SharedThreshold;
use seine_types::vector::Batch;
use seine_types::{Result, Value};

use super::SortColumn;

/// A batch with this many times the limit is cut down by its keys, before its other columns are copied.
const MIN_SURPLUS_RATIO: usize = 8;

#[derive(Clone)]
pub(crate) struct TopN {
    pub(super) limit: usize,
    pub(super) first_key: SortColumn,
    /// There are further keys, so a row that equals the threshold may still be among the best.
    pub(super) keeps_ties: bool,
    pub(super) threshold: SharedThreshold,
}

impl TopN {
    /// The rows that may be among the best.
    pub(super) fn filter(&self, mut batch: Batch) -> Result<Batch> {
        let SortColumn { position, options } = self.first_key;
        let threshold = self.threshold.lock().clone();
        if let Some(threshold) = threshold {
            let threshold = threshold.to_array(batch.columns[position].layout())?;
            batch = self.rows_up_to(batch, &threshold, self.keeps_ties)?;
        }
        if batch.rows <= self.limit * MIN_SURPLUS_RATIO {
            return Ok(batch);
        }
        let best = sort_limit(&batch.columns[position].flat()?, Some(options), Some(self.limit))?;
        self.rows_up_to(batch, &best.slice(self.limit - 1, 1), true)
    }

    /// `sorted` has as many rows as the limit, and they will reach the result unless better ones do.
    pub(super) fn tighten(&self, sorted: &Batch) -> Result<()> {
        let last = sorted.columns[self.first_key.position].slice(sorted.rows - 1, 1).flat()?;
        let mut threshold = self.threshold.lock();
        if let Some(known) = &*threshold {
            let compare = make_comparator(&last, &known.to_array(last.data_type())?, self.first_key.options)?;
            if compare(0, 0).is_ge() {
                return Ok(());
            }
        }
        *threshold = Some(Value::at(&last, 0)?);
        Ok(())
    }

    /// `last` is one key.
    fn rows_up_to(&self, batch: Batch, last: &ArrayRef, keeps_ties: bool) -> Result<Batch> {
        let SortColumn { position, options } = self.first_key;
        let keys = batch.columns[position].flat()?;
        let nulls = keys.nulls().map(|nulls| !nulls.inner());
        if last.is_null(0) {
            let nulls = nulls.unwrap_or_else(|| BooleanBuffer::new_unset(keys.len()));
            return match (options.nulls_first, keeps_ties) {
                (true, true) => batch.filter(&nulls),
                (true, false) => Ok(Batch::empty()),
                (false, true) => Ok(batch),
                (false, false) => batch.filter(&!&nulls),
            };
        }
        let compare = match (options.descending, keeps_ties) {
            (true, true) => gt_eq,
            (true, false) => gt,
            (false, true) => lt_eq,
            (false, false) => lt,
        };
        let (passes, _) = compare(&keys, &Scalar::new(last))?.into_parts();
        batch.filter(&match nulls {
            None => passes,
            Some(nulls) if options.nulls_first => &passes | &nulls,
            Some(nulls) => &passes & &!&nulls,
        })
    }
}
