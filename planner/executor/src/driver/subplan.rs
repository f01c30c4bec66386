//! Runs subplans for expressions and lateral joins: the *apply* operator.
//!
//! A subplan runs once for each distinct set of outer values, or for each row if it has side effects. It runs only
//! when a row needs it, so a subquery in a CASE arm that no row takes raises no error.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use foldhash::HashMap;
use parking_lot::Mutex;
use seine_plan::VarId;
use seine_plan::evaluate::{Bindings, SubplanRunner};
use seine_plan::physical::{Reuse, Subplan};
use seine_types::memory::{Reservation, Tally, batch_bytes, value_bytes};
use seine_types::vector::Vector;
use seine_types::{Result, Value};

use super::executor::Executor;
use crate::runtime::Pipeline;

/// Cached answers are all forgotten once they take this much memory, or more is refused.
const MAX_CACHE_BYTES: usize = 64 << 20;
/// What an answer takes beside its columns, roughly.
const ANSWER_OVERHEAD_BYTES: usize = 256;

/// The rows of a subplan that needs no value from the current row.
pub(super) type SharedAnswer = Arc<OnceLock<Result<(RecordBatch, Reservation)>>>;

impl Bindings for Executor {
    fn outer_value(&self, id: VarId) -> Option<&Value> {
        self.scope.outer.iter().rfind(|(outer, _)| *outer == id).map(|(_, value)| value)
    }

    fn subplan(
        &self,
        subplan: &Subplan,
        position: &dyn Fn(VarId) -> Option<usize>,
    ) -> Result<Box<dyn SubplanRunner>> {
        let is_constant = subplan.outer.is_empty() && subplan.reuse == Reuse::Statement;
        let memory = self.shared().site.context.memory.budget(1).reserve();
        Ok(Box::new(Apply {
            executor: self.clone(),
            slots: subplan.outer.iter().filter_map(|&id| Some((id, position(id)?))).collect(),
            only_answer: if is_constant {
                self.shared().answers.entry(subplan.id).or_default().clone()
            } else {
                Arc::default()
            },
            cache: Mutex::new(AnswerCache { answers: HashMap::default(), tally: Tally::default(), memory }),
            subplan: subplan.clone(),
        }))
    }
}

impl Executor {
    /// Starts one run of a subplan, on one stream. All runs count towards the subplan's profile, and the first
    /// also towards those of its operators.
    pub(super) fn start_run(
        &self,
        subplan: &Subplan,
        outer: impl IntoIterator<Item = (VarId, Value)>,
    ) -> Result<Pipeline> {
        let profile = self.shared().profile.as_ref().map(|profile| profile.start(subplan.id));
        let is_first = profile.as_ref().is_some_and(|profile| profile.count_runs(1) == 0);
        let executor = self.with(|scope| {
            scope.outer.extend(outer);
            scope.is_unmeasured = !is_first;
        });
        self.measured(profile, || {
            let rows = executor.start(&subplan.plan)?.gather(&executor.context_for(&subplan.plan));
            Ok(Pipeline::serial(subplan.plan.columns.clone(), rows))
        })
    }
}

struct Apply {
    executor: Executor,
    subplan: Subplan,
    /// The outer references that the input's rows fill, and their columns there.
    slots: Vec<(VarId, usize)>,
    only_answer: SharedAnswer,
    cache: Mutex<AnswerCache>,
}

struct AnswerCache {
    answers: HashMap<Vec<Value>, RecordBatch>,
    tally: Tally,
    memory: Reservation,
}

impl Apply {
    fn run(&self, values: &[Value]) -> Result<RecordBatch> {
        let outer = self.slots.iter().map(|&(id, _)| id).zip(values.iter().cloned());
        self.executor.start_run(&self.subplan, outer)?.collect(&self.executor.serial_context())
    }

    fn only_answer(&self) -> Result<RecordBatch> {
        let answer = self.only_answer.get_or_init(|| {
            let rows = self.run(&[])?;
            let mut memory = self.executor.shared().site.context.memory.budget(1).reserve();
            memory.grow(batch_bytes(&rows))?;
            Ok((rows, memory))
        });
        answer.as_ref().map(|(rows, _)| rows.clone()).map_err(Clone::clone)
    }
}

impl SubplanRunner for Apply {
    fn is_correlated(&self) -> bool {
        !self.slots.is_empty()
    }

    fn rows_for(&self, columns: &[Vector], row: usize) -> Result<RecordBatch> {
        if self.slots.is_empty() {
            return self.only_answer();
        }
        let values = self
            .slots
            .iter()
            .map(|&(_, position)| columns[position].value(row))
            .collect::<Result<Vec<_>>>()?;
        if self.subplan.reuse == Reuse::Never {
            return self.run(&values);
        }
        if let Some(rows) = self.cache.lock().answers.get(&values) {
            return Ok(rows.clone());
        }
        let rows = self.run(&values)?;
        let cache = &mut *self.cache.lock();
        let (rows, row_bytes) = cache.tally.add(&rows)?;
        let bytes = ANSWER_OVERHEAD_BYTES + row_bytes + values.iter().map(value_bytes).sum::<usize>();
        if cache.memory.bytes() + bytes > MAX_CACHE_BYTES || !cache.memory.try_grow_at_once(bytes) {
            cache.answers = HashMap::default();
            cache.tally = Tally::default();
            cache.memory.overdraw_to(bytes);
        }
        cache.answers.insert(values, rows.clone());
        Ok(rows)
    }
}
