//! Parallel work whose results must form one ordered stream.

use std::sync::Arc;

use seine_types::Result;
use seine_types::vector::Batch;

use super::{Batches, OperatorContext, flatten_results};

/// Threads wait for each other at the end of a round, so each has several items in one.
const ITEMS_PER_THREAD: usize = 4;

impl OperatorContext {
    /// The batches that `work` makes of each item, in order. Threads work on a few items at a time.
    pub(crate) fn map_in_order<I: Send + 'static>(
        &self,
        mut items: impl Iterator<Item = I> + Send + 'static,
        threads: usize,
        work: impl Fn(I) -> Result<Vec<Batch>> + Send + Sync + 'static,
    ) -> Batches {
        let context = self.clone();
        let work = Arc::new(work);
        flatten_results(std::iter::from_fn(move || {
            let round: Vec<_> = items.by_ref().take(threads * ITEMS_PER_THREAD).collect();
            let work = work.clone();
            (!round.is_empty()).then(|| {
                let results = context.parallel_map(round, threads, move |item| work(item))?;
                Ok(results.into_iter().flatten().map(Ok))
            })
        }))
    }
}
