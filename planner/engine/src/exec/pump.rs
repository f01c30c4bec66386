//! Pulls a query's batches for a consumer that may stall.
//!
//! A client that stops reading would keep its query's memory from everyone else. So when memory is
//! short, the query is *evicted*: another thread runs it ahead into a scratch file, from which the
//! client is served if it comes back. An error waits there for its turn too.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use seine_types::memory::width::slices_by_bytes;
use seine_types::memory::{Evict, Page, ScratchFile};
use seine_types::{Cancel, Result};

use super::operator::Batches;
use crate::context::StatementContext;
use crate::session::contain_panic;

/// An eviction gives up once it has written this many times the memory that it set out to free. A sort
/// or an aggregate has ended by then, but a join may give rows for ever.
const MAX_EVICTED_RATIO: usize = 4;

/// Dropping it stops the work.
pub(super) struct Pump(Arc<Shared>);

struct Shared {
    context: Arc<StatementContext>,
    state: Mutex<State>,
    dropped: Cancel,
}

struct State {
    /// `None` once it has ended or failed.
    source: Option<Batches>,
    ahead: VecDeque<Result<Page>>,
}

impl Pump {
    pub(super) fn new(source: Batches, context: &Arc<StatementContext>) -> Self {
        // A sort or a join fills its batches by rows, and whoever formats one copies all of its bytes.
        let source =
            source.map_ok(|batch| stream::iter(slices_by_bytes(batch)).map(Ok)).try_flatten().boxed();
        let state = Mutex::new(State { source: Some(source), ahead: VecDeque::new() });
        let shared = Arc::new(Shared { context: context.clone(), state, dropped: Cancel::default() });
        context.memory.offer(Arc::downgrade(&shared) as _);
        Self(shared)
    }

    /// Never gives an empty batch.
    pub(super) fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Shared { context, state, .. } = &*self.0;
        let next = context.cancel.check().and_then(|()| context.memory.resume()).and_then(|()| {
            let state = &mut *state.lock();
            state.ahead.pop_front().map_or_else(|| self.0.pull(state), |page| page?.read().map(Some))
        });
        match next {
            Ok(Some(_)) => context.memory.pause(),
            _ => context.memory.end_turn(),
        }
        next
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            self.0.dropped.raise(seine_types::err!(QUERY_CANCELED, "the query was closed"));
        }
        self.0.context.memory.end_turn();
    }
}

impl Shared {
    fn pull(&self, state: &mut State) -> Result<Option<RecordBatch>> {
        let Some(mut source) = state.source.take() else { return Ok(None) };
        let next = wait_for_rows(&mut source, &self.context, &self.dropped)?;
        state.source = next.is_some().then_some(source);
        Ok(next)
    }
}

impl Evict for Shared {
    fn evict(&self) {
        let memory = &self.context.memory;
        // Without a file, the query just stays as it is.
        let Ok(file) = ScratchFile::create(&memory.budget(1)) else { return };
        let mut room_bytes = memory.usage().bytes() * MAX_EVICTED_RATIO;
        while room_bytes > 0 && !memory.is_small() {
            let state = &mut *self.state.lock();
            match contain_panic(|| self.pull(state)?.map(|batch| file.write_pages(&batch)).transpose()) {
                Ok(Some(pages)) => {
                    room_bytes = room_bytes.saturating_sub(pages.iter().map(Page::bytes).sum());
                    state.ahead.extend(pages.into_iter().map(Ok));
                }
                Ok(None) => return,
                Err(error) => {
                    state.source = None;
                    return state.ahead.push_back(Err(error));
                }
            }
        }
    }
}

/// The next batch that has rows. A cancel or `stop` ends the wait at once, whatever the compute threads
/// are busy with.
pub(super) fn wait_for_rows(
    batches: &mut Batches,
    context: &StatementContext,
    stop: &Cancel,
) -> Result<Option<RecordBatch>> {
    loop {
        context.cancel.check()?;
        stop.check()?;
        let next = context.engine.compute.block_on(poll_fn(|task| match batches.poll_next_unpin(task) {
            Poll::Ready(next) => Poll::Ready(next.transpose()),
            Poll::Pending => {
                let stopped = context.cancel.check_or_wake(task).and_then(|()| stop.check_or_wake(task));
                stopped.map_or_else(|reason| Poll::Ready(Err(reason)), |()| Poll::Pending)
            }
        }))?;
        if next.as_ref().is_none_or(|batch| batch.num_rows() > 0) {
            return Ok(next);
        }
    }
}
