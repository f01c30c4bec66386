//! Hands a query's batches to a consumer that may stall.
//!
//! A client that stops reading would keep its query's memory from everyone else. So when memory is short, the query
//! is *evicted*: another thread runs it ahead into a scratch file, from which the client is served if it comes
//! back. An error waits there for its turn too.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use seine_types::memory::width::slices_by_bytes;
use seine_types::memory::{Evict, Page, ScratchFile};
use seine_types::vector::Batch;
use seine_types::{Result, contain_panic};

use super::executor::SharedState;
use crate::runtime::{Batches, lazily};

/// An eviction gives up once it has written this many times the memory that it set out to free. A sort or an
/// aggregate has ended by then, but a join may give rows for ever.
const MAX_EVICTED_RATIO: usize = 4;

/// A running query. It never gives an empty batch, and dropping it stops the work.
pub struct Rows(Arc<RunningQuery>);

struct RunningQuery {
    shared: Arc<SharedState>,
    state: Mutex<State>,
}

struct State {
    /// `None` once it has ended or failed.
    source: Option<Batches>,
    /// Taken from the source, and not given yet.
    pending: VecDeque<RecordBatch>,
    /// Older than those.
    evicted: VecDeque<Result<Page>>,
}

impl Rows {
    pub(super) fn new(
        shared: Arc<SharedState>,
        start: impl FnOnce() -> Result<Batches> + Send + 'static,
    ) -> Self {
        let state = State { source: Some(lazily(start)), pending: VecDeque::new(), evicted: VecDeque::new() };
        let query = Arc::new(RunningQuery { shared, state: Mutex::new(state) });
        query.shared.site.context.memory.offer(Arc::downgrade(&query) as _);
        Self(query)
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let context = &self.0.shared.site.context;
        context.memory.resume();
        let next = context.cancel.check().and_then(|()| {
            let state = &mut *self.0.state.lock();
            state.evicted.pop_front().map_or_else(|| state.pull(), |page| page?.read().map(Some))
        });
        match next {
            Ok(Some(_)) => context.memory.pause(),
            _ => context.memory.end_turn(),
        }
        next.transpose()
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.0.shared.close();
    }
}

impl State {
    fn pull(&mut self) -> Result<Option<RecordBatch>> {
        while self.pending.is_empty()
            && let Some(mut source) = self.source.take()
            && let Some(batch) = source.next().transpose()?
        {
            self.pending = bounded_batches(batch)?.into();
            self.source = Some(source);
        }
        Ok(self.pending.pop_front())
    }
}

/// A sort or a join fills its batches by rows, and whoever formats or stores one copies all of its bytes.
pub(super) fn bounded_batches(batch: Batch) -> Result<Vec<RecordBatch>> {
    Ok(if batch.is_empty() { Vec::new() } else { slices_by_bytes(batch.to_arrow()?) })
}

impl Evict for RunningQuery {
    fn evict(&self) {
        let memory = &self.shared.site.context.memory;
        // Without a file, the query just stays as it is.
        let Ok(file) = ScratchFile::create(&memory.budget(1)) else { return };
        let mut room_bytes = memory.usage().bytes() * MAX_EVICTED_RATIO;
        while room_bytes > 0 && !memory.is_small() {
            let state = &mut *self.state.lock();
            match contain_panic(|| state.pull()?.map(|batch| file.write_pages(&batch)).transpose()) {
                Ok(Some(pages)) => {
                    room_bytes = room_bytes.saturating_sub(pages.iter().map(Page::bytes).sum());
                    state.evicted.extend(pages.into_iter().map(Ok));
                }
                Ok(None) => return,
                Err(error) => {
                    state.source = None;
                    state.pending.clear();
                    return state.evicted.push_back(Err(error));
                }
            }
        }
    }
}
