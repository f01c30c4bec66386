//! An aggregate in two halves, so that its states can travel between machines as ordinary values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, LargeBinaryArray};
use seine_types::memory::Budget;
use seine_types::{Result, Type};
use serde::{Deserialize, Serialize};

use super::{Accumulator, Groups, Instance, MovedStates};

/// How much of an aggregate one call computes. It is split to run on workers, before a join, or for grouping sets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Whole,
    /// Gives its state as a bytea, in place of a result of this type.
    Partial(Type),
    /// Its one argument is such a state, made from arguments of these types.
    Final(Vec<Type>),
    /// Takes states as `Final` does, and gives one as `Partial` does.
    Intermediate(Vec<Type>, Type),
}

struct Half {
    whole: Box<dyn Accumulator>,
    takes_states: bool,
    gives_states: bool,
}

pub(super) fn start(call: &Instance) -> Result<Box<dyn Accumulator>> {
    let mut whole = Instance { phase: Phase::Whole, ..call.clone() };
    match &call.phase {
        Phase::Whole => {}
        Phase::Partial(result) => whole.result = result.clone(),
        Phase::Final(arguments) => whole.arguments = arguments.clone(),
        Phase::Intermediate(arguments, result) => {
            whole.arguments = arguments.clone();
            whole.result = result.clone();
        }
    }
    Ok(Box::new(Half {
        whole: Arc::new(whole).start()?,
        takes_states: !matches!(call.phase, Phase::Partial(_)),
        gives_states: !matches!(call.phase, Phase::Final(_)),
    }))
}

impl Accumulator for Half {
    fn reserve(&mut self, groups: usize) {
        self.whole.reserve(groups);
    }

    fn update(&mut self, columns: &[ArrayRef], groups: Groups<'_>) -> Result<()> {
        if !self.takes_states {
            return self.whole.update(columns, groups);
        }
        let states: ArrayRef = Arc::new(LargeBinaryArray::from_iter(columns[0].as_binary_view()));
        self.whole.merge(&states, groups)
    }

    fn take_all(&mut self) -> Box<dyn MovedStates> {
        self.whole.take_all()
    }

    fn absorb(&mut self, states: Box<dyn MovedStates>, groups: Groups<'_>) -> Result<()> {
        self.whole.absorb(states, groups)
    }

    /// Another machine could not read this one's scratch files.
    fn spill(&mut self, _: &Budget) -> Result<()> {
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups<'_>) -> Result<()> {
        self.whole.merge(states, groups)
    }

    fn combine(&mut self, pairs: &[[usize; 2]]) -> Result<()> {
        self.whole.combine(pairs)
    }

    fn take_states(&mut self, groups: usize) -> Result<ArrayRef> {
        self.whole.take_states(groups)
    }

    fn take_results(&mut self, groups: usize) -> Result<ArrayRef> {
        if !self.gives_states {
            return self.whole.take_results(groups);
        }
        Ok(Arc::new(BinaryViewArray::from(self.whole.take_states(groups)?.as_binary::<i64>())))
    }

    fn groups(&self) -> usize {
        self.whole.groups()
    }

    fn bytes(&self) -> usize {
        self.whole.bytes()
    }
}
