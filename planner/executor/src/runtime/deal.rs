//! Deals a single stream's rows to several threads, when there turns out to be enough work for them.
//!
//! So parallelism does not depend on the size of a pipeline's source. A small table before an expanding join, a
//! set-returning function and a grouping's result are all dealt.

use seine_types::Result;
use seine_types::memory::{BATCH_BYTES, array_bytes};
use seine_types::vector::{Batch, Vector};

use super::{OperatorContext, Pipeline, SharedQueue, flatten_results};

/// However small `seine.morsel_rows` is, less work than this is not worth a thread.
const MIN_WORK_PER_THREAD: usize = 10_000;
/// Rows that take more than this are worth dealing, however few they are.
const MAX_READ_AHEAD_BYTES: usize = 2 * BATCH_BYTES;
/// The work that a thread is worth is dealt in this many pieces, to even out the threads.
const PIECES_PER_THREAD: usize = 4;

impl OperatorContext {
    /// Prepares an operator's streaming input, of whose rows each becomes about `fanout` rows.
    pub(crate) fn deal(&self, input: Pipeline, fanout: usize) -> Result<Pipeline> {
        let Some(work_per_row) = self.dealt_work_per_row.filter(|_| input.threads() == 1) else {
            return Ok(input);
        };
        let work_per_thread = self.query.settings.morsel_rows.max(MIN_WORK_PER_THREAD);
        let rows_per_thread = (work_per_thread / (work_per_row * fanout).max(1)).max(1);

        let Pipeline { columns, mut streams } = input;
        let mut rest = streams.remove(0);
        let mut ahead = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while rows < 2 * rows_per_thread && bytes < MAX_READ_AHEAD_BYTES {
            let Some(batch) = rest.next().transpose()? else {
                return Ok(Pipeline::serial(columns, ahead.into_iter().map(Ok)));
            };
            if !batch.is_empty() {
                rows += batch.rows;
                bytes += batch.columns.iter().map(|column| self.own_bytes(column)).sum::<usize>();
                ahead.push(batch);
            }
        }

        let piece_rows = rows_per_thread.div_ceil(PIECES_PER_THREAD);
        let cut = move |batch: Result<Batch>| Ok(batch?.slices(piece_rows).map(Ok));
        let pieces = SharedQueue::new(flatten_results(ahead.into_iter().map(Ok).chain(rest).map(cut)));
        if let Some(profile) = &self.profile {
            profile.note_dealt(self.max_threads);
        }
        Ok(Pipeline::parallel(columns, self.max_threads, || Box::new(pieces.clone())))
    }

    /// Shared entries, and those of more than a batch, belong to the block cache or to an operator's table.
    fn own_bytes(&self, column: &Vector) -> usize {
        match column {
            Vector::Dictionary(dictionary)
                if dictionary.has_shared_entries || dictionary.values.len() > self.batch_rows() =>
            {
                array_bytes(&dictionary.codes)
            }
            _ => array_bytes(column.values()),
        }
    }
}
