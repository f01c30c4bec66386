//! The two faces of an aggregate: the [`Fold`] that defines it, and the [`Accumulator`] that
//! operators drive, a batch at a time, without knowing the state's type.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, PrimitiveArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{filter, prep_null_mask_filter};
use arrow::datatypes::ArrowPrimitiveType;
use seine_types::memory::Budget;
use seine_types::{Error, Result, Value, err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Instance;

/// The group of each row of a batch.
#[derive(Clone, Copy)]
pub enum Groups<'a> {
    /// All are in group 0.
    One {
        rows: usize,
    },
    Each(&'a [u32]),
}

impl Groups<'_> {
    pub(super) fn rows(self) -> usize {
        match self {
            Self::One { rows } => rows,
            Self::Each(groups) => groups.len(),
        }
    }

    #[inline]
    pub(super) fn of(self, row: usize) -> usize {
        match self {
            Self::One { .. } => 0,
            Self::Each(groups) => groups[row] as usize,
        }
    }

    /// Each row that is not NULL, and its group.
    pub(super) fn valid(self, nulls: Option<&NullBuffer>) -> impl Iterator<Item = (usize, usize)> {
        let rows = (0..self.rows()).filter(move |&row| nulls.is_none_or(|nulls| nulls.is_valid(row)));
        rows.map(move |row| (row, self.of(row)))
    }
}

/// Holds a state for each group, by number.
pub trait Accumulator: Send {
    /// Makes sure that there are at least this many groups.
    fn reserve(&mut self, groups: usize);

    fn update(&mut self, columns: &[ArrayRef], groups: Groups<'_>) -> Result<()>;

    /// Removes all the groups, and gives their states as they are.
    fn take_all(&mut self) -> Box<dyn MovedStates>;

    /// Adds states that `take_all` gave. A group that is one past the last is added.
    fn absorb(&mut self, states: Box<dyn MovedStates>, groups: Groups<'_>) -> Result<()>;

    /// Moves what it can of its large states to scratch files.
    fn spill(&mut self, budget: &Budget) -> Result<()>;

    /// Adds states that `take_states` gave.
    fn merge(&mut self, states: &ArrayRef, groups: Groups<'_>) -> Result<()>;

    /// For each pair in turn, adds the second group's rows after the first's.
    fn combine(&mut self, pairs: &[[usize; 2]]) -> Result<()>;

    /// Removes the first groups, and gives their states as a LargeBinary array.
    fn take_states(&mut self, groups: usize) -> Result<ArrayRef>;

    /// Removes the first groups, and gives their results.
    fn take_results(&mut self, groups: usize) -> Result<ArrayRef>;

    fn groups(&self) -> usize;

    fn bytes(&self) -> usize;
}

/// The states of some groups, on their way from one accumulator to another of the same call.
pub trait MovedStates: Any + Send {
    /// Puts each state in its part, given how many each part gets.
    fn divide(self: Box<Self>, part_of_state: &[u8], sizes: &[usize]) -> Vec<Box<dyn MovedStates>>;
}

impl<S: Send + 'static> MovedStates for Vec<S> {
    fn divide(self: Box<Self>, part_of_state: &[u8], sizes: &[usize]) -> Vec<Box<dyn MovedStates>> {
        let mut parts = Vec::from_iter(sizes.iter().map(|&size| Self::with_capacity(size)));
        self.into_iter().zip(part_of_state).for_each(|(state, &part)| parts[usize::from(part)].push(state));
        parts.into_iter().map(|part| Box::new(part) as Box<dyn MovedStates>).collect()
    }
}

impl dyn Accumulator {
    /// Updates with the rows for which `kept` is true.
    pub fn update_where(
        &mut self,
        columns: &[ArrayRef],
        groups: Groups<'_>,
        kept: Option<&BooleanArray>,
    ) -> Result<()> {
        let Some(kept) = kept.filter(|kept| kept.true_count() < kept.len()) else {
            return self.update(columns, groups);
        };
        let kept = if kept.null_count() > 0 { prep_null_mask_filter(kept) } else { kept.clone() };
        let columns = columns.iter().map(|column| filter(column, &kept)).collect::<Result<Vec<_>, _>>()?;
        match groups {
            Groups::One { .. } => self.update(&columns, Groups::One { rows: kept.true_count() }),
            Groups::Each(groups) => {
                let groups: Vec<_> = kept.values().set_indices().map(|row| groups[row]).collect();
                self.update(&columns, Groups::Each(&groups))
            }
        }
    }
}

pub(super) trait Fold: Send + 'static {
    /// The default is the state of no rows.
    type State: Default + Serialize + DeserializeOwned + Send + 'static;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()>;

    /// `later` holds rows that come after those of `state`.
    fn combine(&self, state: &mut Self::State, later: &Self::State) -> Result<()>;

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef>;

    /// Roughly what a state holds outside itself. Must take constant time.
    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }

    /// Moves a state's values to the call's scratch pages, if it is able to and they are many.
    fn spill(_call: &Instance, _state: &mut Self::State, _budget: &Budget) -> Result<()> {
        Ok(())
    }
}

/// Bytes in a state, which are passed on in one piece instead of one by one.
#[derive(Default)]
pub(super) struct Buffer(pub(super) Vec<u8>);

impl Serialize for Buffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.to_vec()))
    }
}

pub(super) fn start<F: Fold>(fold: F, call: &Arc<Instance>) -> Box<dyn Accumulator> {
    Box::new(Folding { fold, call: call.clone(), states: Vec::new(), heap_bytes: 0, rows_unmeasured: 0 })
}

/// Memory is measured again once there has been a new row for every so many groups.
const GROUPS_MEASURED_PER_ROW: usize = 8;

struct Folding<F: Fold> {
    fold: F,
    call: Arc<Instance>,
    states: Vec<F::State>,
    heap_bytes: usize,
    rows_unmeasured: usize,
}

impl<F: Fold> Folding<F> {
    fn measure(&mut self, changed_rows: usize) {
        self.rows_unmeasured += changed_rows;
        if self.rows_unmeasured * GROUPS_MEASURED_PER_ROW >= self.states.len() {
            self.heap_bytes = self.states.iter().map(F::heap_bytes).sum();
            self.rows_unmeasured = 0;
        }
    }

    fn take(&mut self, groups: usize) -> Vec<F::State> {
        let rest = self.states.split_off(groups);
        let taken = std::mem::replace(&mut self.states, rest);
        self.measure(groups);
        taken
    }
}

pub(super) fn broken_state(cause: impl std::fmt::Display) -> Error {
    err!(INTERNAL_ERROR, "could not pass on an aggregate's state: {cause}")
}

impl<F: Fold> Accumulator for Folding<F> {
    fn reserve(&mut self, groups: usize) {
        self.states.resize_with(groups.max(self.states.len()), F::State::default);
    }

    fn update(&mut self, columns: &[ArrayRef], groups: Groups<'_>) -> Result<()> {
        self.fold.update(&self.call, &mut self.states, columns, groups)?;
        self.measure(groups.rows());
        Ok(())
    }

    fn take_all(&mut self) -> Box<dyn MovedStates> {
        Box::new(self.take(self.states.len()))
    }

    fn absorb(&mut self, states: Box<dyn MovedStates>, groups: Groups<'_>) -> Result<()> {
        let states = (states as Box<dyn Any>).downcast::<Vec<F::State>>();
        for (row, later) in states.map_err(|_| broken_state("it is of another call"))?.into_iter().enumerate()
        {
            match self.states.get_mut(groups.of(row)) {
                Some(state) => self.fold.combine(state, &later)?,
                None => self.states.push(later),
            }
        }
        self.measure(groups.rows());
        Ok(())
    }

    fn spill(&mut self, budget: &Budget) -> Result<()> {
        self.states.iter_mut().try_for_each(|state| F::spill(&self.call, state, budget))?;
        self.measure(self.states.len());
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups<'_>) -> Result<()> {
        let encoded = states.as_binary::<i64>();
        for row in 0..groups.rows() {
            let later = postcard::from_bytes(encoded.value(row)).map_err(broken_state)?;
            self.fold.combine(&mut self.states[groups.of(row)], &later)?;
        }
        self.measure(groups.rows());
        Ok(())
    }

    fn combine(&mut self, pairs: &[[usize; 2]]) -> Result<()> {
        for &pair in pairs {
            let [state, later] = self.states.get_disjoint_mut(pair).map_err(broken_state)?;
            self.fold.combine(state, later)?;
        }
        self.measure(pairs.len());
        Ok(())
    }

    fn take_states(&mut self, groups: usize) -> Result<ArrayRef> {
        let mut bytes = Vec::new();
        let mut offsets = Vec::with_capacity(groups + 1);
        offsets.push(0);
        for state in self.take(groups) {
            bytes = postcard::to_extend(&state, bytes).map_err(broken_state)?;
            offsets.push(bytes.len() as i64);
        }
        Ok(Arc::new(LargeBinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)?))
    }

    fn take_results(&mut self, groups: usize) -> Result<ArrayRef> {
        let states = self.take(groups);
        self.fold.finish(&self.call, states)
    }

    fn groups(&self) -> usize {
        self.states.len()
    }

    fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<F::State>() + self.heap_bytes
    }
}

/// Calls `add` with each value that is not NULL, and its group's state.
#[inline]
pub(super) fn each_value<T: ArrowPrimitiveType, S>(
    column: &ArrayRef,
    groups: Groups<'_>,
    states: &mut [S],
    mut add: impl FnMut(&mut S, T::Native),
) {
    let column = column.as_primitive::<T>();
    let values = column.values().as_ref();
    match (groups, column.nulls().filter(|nulls| nulls.null_count() > 0)) {
        (Groups::Each(groups), None) => {
            values.iter().zip(groups).for_each(|(&value, &group)| add(&mut states[group as usize], value))
        }
        (_, Some(nulls)) => {
            nulls.valid_indices().for_each(|row| add(&mut states[groups.of(row)], values[row]))
        }
        (_, None) => values.iter().for_each(|&value| add(&mut states[0], value)),
    }
}

/// The column without its NULLs, for loops that take several values at a step.
pub(super) fn dense<T: ArrowPrimitiveType>(column: &ArrayRef) -> Result<PrimitiveArray<T>> {
    Ok(match column.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => {
            filter(column, &BooleanArray::new(nulls.inner().clone(), None))?.as_primitive().clone()
        }
        None => column.as_primitive().clone(),
    })
}

/// How many independent running values a tight loop keeps, so that the compiler can use SIMD.
pub(super) const LANES: usize = 8;

/// Reduces values in no particular order. `start` must be harmless to count more than once.
#[inline]
pub(super) fn reduce<T: Copy>(values: &[T], start: T, step: impl Fn(T, T) -> T) -> T {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], chunk[lane]);
        }
    }
    lanes.iter().chain(rest).fold(start, |sofar, &value| step(sofar, value))
}

impl Instance {
    /// Builds the result column from one value for each group.
    pub(super) fn results(&self, values: &mut dyn Iterator<Item = Result<Value>>) -> Result<ArrayRef> {
        Value::array(&self.result.layout(), &values.collect::<Result<Vec<_>>>()?)
    }

    /// The keys of one argument's column.
    pub(super) fn keys(&self, columns: &[ArrayRef], argument: usize) -> Result<ArrayRef> {
        crate::keys(&self.arguments[argument], &columns[argument], &self.context)
    }
}

/// A column of text or bytes, as bytes.
pub(super) fn byte_views(column: &ArrayRef) -> Option<arrow::array::BinaryViewArray> {
    match column.as_string_view_opt() {
        Some(text) => Some(text.clone().to_binary_view()),
        None => column.as_binary_view_opt().cloned(),
    }
}
