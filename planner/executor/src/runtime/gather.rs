//! Runs several tasks in parallel, and hands what they give to one consumer.
//!
//! A task is an iterator, and is advanced one step at a time by whichever thread is free: one of the pool's, or
//! the consumer's own while it has nothing to take. A task whose output is not being taken holds no thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use seine_types::meter::Charge;
use seine_types::{Cancel, Error, Result, contain_panic};

use super::pool::{ComputePool, JobQueue};

/// How long one statement keeps a compute thread while others wait for one.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// How often a waiting consumer looks for a cancel.
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How many outputs a task may be ahead of the consumer.
const MAX_AHEAD: usize = 2;
const MAX_AHEAD_IN_ORDER: usize = 16;

/// Gives `None` for a step that has no output.
pub(super) type Task<T> = Box<dyn Iterator<Item = Result<Option<T>>> + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    /// Outputs as they come.
    Unordered,
    /// All of one task's outputs before any of the next one's.
    InOrder,
    /// As `Unordered`, for a consumer that does little with them, and so works as one of the threads.
    Results,
}

/// Dropping it stops the tasks after their current steps.
pub(super) struct Gather<T> {
    shared: Arc<Shared<T>>,
    cancel: Cancel,
    last_run: usize,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    delivery: Delivery,
    queue: Arc<JobQueue>,
    charge: Charge,
}

struct State<T> {
    slots: Vec<Slot<T>>,
    /// Jobs that are in the pool's queue or running.
    helpers: usize,
    error: Option<Error>,
    is_stopped: bool,
}

struct Slot<T> {
    /// `None` while a thread runs it, and once it has ended.
    task: Option<Task<T>>,
    has_ended: bool,
    outputs: VecDeque<T>,
}

impl<T: Send + 'static> Gather<T> {
    /// No task starts before the first output is asked for.
    pub(super) fn new(tasks: Vec<Task<T>>, delivery: Delivery, pool: &ComputePool, cancel: &Cancel) -> Self {
        let slot = |task| Slot { task: Some(task), has_ended: false, outputs: VecDeque::new() };
        let state = State {
            slots: tasks.into_iter().map(slot).collect(),
            helpers: 0,
            error: None,
            is_stopped: false,
        };
        let shared = Shared {
            state: Mutex::new(state),
            changed: Condvar::new(),
            delivery,
            queue: pool.queue().clone(),
            charge: Charge::current(),
        };
        Self { shared: Arc::new(shared), cancel: cancel.clone(), last_run: 0 }
    }

    fn next_output(&mut self) -> Result<Option<T>> {
        let shared = &self.shared;
        let mut state = shared.state.lock();
        loop {
            if let Some(error) = &state.error {
                return Err(error.clone());
            }
            self.cancel.check()?;
            let Some(first) = state.slots.iter().position(|slot| !slot.has_ended || !slot.outputs.is_empty())
            else {
                return Ok(None);
            };
            let eligible = if shared.delivery == Delivery::InOrder {
                first..first + 1
            } else {
                first..state.slots.len()
            };
            let fullest = state.slots[eligible.clone()].iter_mut().max_by_key(|slot| slot.outputs.len());
            let output = fullest.and_then(|slot| slot.outputs.pop_front());
            shared.call_helpers(&mut state);
            if output.is_some() {
                return Ok(output);
            }
            let mut candidates =
                [self.last_run].into_iter().filter(|last| eligible.contains(last)).chain(eligible.clone());
            match candidates.find(|&slot| state.slots[slot].task.is_some()) {
                Some(slot) => {
                    self.last_run = slot;
                    shared.step(&mut state, slot);
                }
                None => _ = shared.changed.wait_for(&mut state, CANCEL_POLL_INTERVAL),
            }
        }
    }
}

impl<T: Send + 'static> Iterator for Gather<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.next_output().transpose()
    }
}

impl<T> Drop for Gather<T> {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.is_stopped = true;
        let idle: Vec<_> = state.slots.iter_mut().map(|slot| slot.task.take()).collect();
        drop(state);
        drop(idle);
    }
}

impl<T: Send + 'static> Shared<T> {
    fn can_run(&self, slot: &Slot<T>) -> bool {
        let max_ahead = if self.delivery == Delivery::InOrder { MAX_AHEAD_IN_ORDER } else { MAX_AHEAD };
        slot.task.is_some() && slot.outputs.len() < max_ahead
    }

    fn call_helpers(self: &Arc<Self>, state: &mut State<T>) {
        let has_work = |slot: &&Slot<T>| self.can_run(slot) || (slot.task.is_none() && !slot.has_ended);
        let own_threads = usize::from(self.delivery == Delivery::Results);
        let wanted = state.slots.iter().filter(has_work).count().saturating_sub(own_threads);
        let runnable = state.slots.iter().filter(|slot| self.can_run(slot)).count();
        for _ in 0..wanted.saturating_sub(state.helpers).min(runnable) {
            state.helpers += 1;
            self.clone().submit_helper();
        }
    }

    fn submit_helper(self: Arc<Self>) {
        self.queue.clone().submit(Box::new(move || self.charge.clone().run(|| self.help())));
    }

    /// Keeps to one task for as long as it can run, so that the task's state stays in this core's cache.
    fn help(self: Arc<Self>) {
        let mut slice_began = Instant::now();
        let mut state = self.state.lock();
        let mut current = None;
        while !state.is_stopped {
            let mut candidates = current.into_iter().chain(0..state.slots.len());
            current = candidates.find(|&slot| self.can_run(&state.slots[slot]));
            let Some(slot) = current else { break };
            self.step(&mut state, slot);
            if slice_began.elapsed() >= TIME_SLICE {
                if self.queue.has_waiting_jobs() {
                    drop(state);
                    return self.submit_helper();
                }
                slice_began = Instant::now();
            }
        }
        state.helpers -= 1;
    }

    /// Advances a task once, without the lock.
    fn step(&self, state: &mut MutexGuard<'_, State<T>>, slot: usize) {
        let Some(mut task) = state.slots[slot].task.take() else { return };
        let outcome = MutexGuard::unlocked(state, || {
            contain_panic(move || Ok(task.next().transpose()?.map(|output| (output, task))))
        });
        match outcome {
            Ok(Some((output, task))) => {
                let has_output = output.is_some();
                state.slots[slot].outputs.extend(output);
                state.slots[slot].task = Some(task);
                if !has_output {
                    return;
                }
            }
            Ok(None) => state.slots[slot].has_ended = true,
            Err(error) => {
                state.error.get_or_insert(error);
                state.is_stopped = true;
            }
        }
        self.changed.notify_one();
    }
}
