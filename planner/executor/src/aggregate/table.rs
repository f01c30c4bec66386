//! Some groups and their states, and the forms in which they enter and leave a table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use seine_functions::aggregates::{Groups, Instance, MovedStates};
use seine_types::Result;
use seine_types::memory::{Budget, Reservation, array_bytes};
use seine_types::vector::{Batch, Vector};

use super::calls::{AggregateStates, Binding};
use super::group_table::GroupTable;
use crate::keys::Division;
use crate::runtime::OperatorContext;

/// Keys take this many times their size while their table grows.
const PEAK_RATIO: usize = 2;

pub(super) struct TableShape {
    key_layouts: Vec<DataType>,
    calls: Vec<Arc<Instance>>,
    most_bytes: usize,
}

impl TableShape {
    pub(super) fn new(context: &OperatorContext, binding: &Binding, key_layouts: Vec<DataType>) -> Self {
        let most_bytes = context.budget(context.max_threads).most_bytes();
        Self { key_layouts, calls: binding.instances(), most_bytes }
    }

    pub(super) fn key_count(&self) -> usize {
        self.key_layouts.len()
    }
}

pub(super) struct AggregateTable {
    keys: GroupTable,
    states: AggregateStates,
    /// The group of each row of the last batch.
    groups: Vec<u32>,
    added_rows: usize,
    memory: Reservation,
}

/// Groups on their way from one table to another.
pub(super) struct MovedGroups {
    keys: Batch,
    /// For each call.
    states: Vec<Box<dyn MovedStates>>,
}

impl AggregateTable {
    pub(super) fn new(shape: &TableShape, budget: &Budget) -> Result<Self> {
        Ok(Self {
            keys: GroupTable::new(&shape.key_layouts, shape.most_bytes),
            states: AggregateStates::new(&shape.calls)?,
            groups: Vec::new(),
            added_rows: 0,
            memory: budget.reserve(),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn is_hashed(&self) -> bool {
        self.keys.is_hashed()
    }

    pub(super) fn added_rows(&self) -> usize {
        self.added_rows
    }

    pub(super) fn state_bytes(&self) -> usize {
        self.states.bytes()
    }

    fn find_groups<'a>(&mut self, keys: impl Iterator<Item = &'a Vector>, rows: usize) -> Result<()> {
        self.added_rows += rows;
        self.keys.find_or_add(&Vec::from_iter(keys), rows, &mut self.groups)
    }

    pub(super) fn add_rows(&mut self, binding: &Binding, batch: &Batch) -> Result<()> {
        self.find_groups(binding.keys.iter().map(|&key| &batch.columns[key]), batch.rows)?;
        self.states.reserve(self.keys.len());
        self.states.update(binding, batch, Groups::Each(&self.groups))
    }

    /// Adds what [`AggregateTable::into_serialised`] gave.
    pub(super) fn add_serialised(&mut self, batch: &Batch) -> Result<()> {
        let (keys, states) = batch.columns.split_at(batch.columns.len() - self.states.calls());
        self.find_groups(keys.iter(), batch.rows)?;
        self.states.reserve(self.keys.len());
        self.states.merge(states, Groups::Each(&self.groups))
    }

    pub(super) fn add_groups(&mut self, groups: MovedGroups) -> Result<()> {
        if groups.len() == 0 {
            return Ok(());
        }
        self.find_groups(groups.keys.columns.iter(), groups.len())?;
        self.states.absorb(groups.states, Groups::Each(&self.groups))
    }

    /// Returns false if the table should be spilled. If it cannot be, it fails instead.
    pub(super) fn reserve_memory(&mut self, budget: &Budget, can_spill: bool) -> Result<bool> {
        let key_bytes = PEAK_RATIO * self.keys.bytes();
        let fits = self.states.try_fit(&mut self.memory, key_bytes, budget)?;
        if !fits && !can_spill {
            self.memory.resize(key_bytes + self.states.peak_bytes())?;
        }
        Ok(fits || !can_spill)
    }

    pub(super) fn into_groups(mut self) -> Result<(MovedGroups, Reservation)> {
        let count = self.len();
        let state_bytes = self.states.bytes();
        let keys = self.keys.into_keys()?;
        self.memory.overdraw_to(state_bytes + bytes_of(&keys));
        Ok((MovedGroups { keys: Batch::of_arrays(keys, count), states: self.states.take_all() }, self.memory))
    }

    /// The keys, and then a column of states for each call.
    pub(super) fn into_serialised(self) -> Result<(Batch, Reservation)> {
        self.into_batch(AggregateStates::take_states)
    }

    /// The keys, and then each call's results.
    pub(super) fn into_results(self, shape: &TableShape) -> Result<(Batch, Reservation)> {
        let (mut batch, memory) = self.into_batch(AggregateStates::take_results)?;
        for (key, layout) in batch.columns.iter_mut().zip(&shape.key_layouts) {
            if *layout == DataType::Utf8View {
                *key = Vector::Flat(Arc::new(key.values().as_binary_view().clone().to_string_view()?));
            }
        }
        Ok((batch, memory))
    }

    fn into_batch(
        mut self,
        take: fn(&mut AggregateStates, usize) -> Result<Vec<ArrayRef>>,
    ) -> Result<(Batch, Reservation)> {
        let count = self.len();
        if count == 0 {
            return Ok((Batch::empty(), self.memory));
        }
        self.memory.overdraw_to(PEAK_RATIO * self.keys.bytes() + self.states.peak_bytes());
        let mut columns = self.keys.into_keys()?;
        columns.extend(take(&mut self.states, count)?);
        self.memory.overdraw_to(bytes_of(&columns));
        Ok((Batch::of_arrays(columns, count), self.memory))
    }
}

fn bytes_of(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| array_bytes(column)).sum()
}

impl MovedGroups {
    pub(super) fn len(&self) -> usize {
        self.keys.rows
    }

    /// Divides the groups as a `Partitioner` of this depth divides rows. Gives no partitions if there is no group.
    pub(super) fn partition(self, depth: u64) -> Result<Vec<Self>> {
        if self.len() == 0 {
            return Ok(Vec::new());
        }
        let keys = self.keys.arrays(&Vec::from_iter(0..self.keys.columns.len()))?;
        let division = Division::new(&keys, self.len(), depth)?;
        let ordered = self.keys.select(&division.order())?.flattened()?;
        let part = |rows: std::ops::Range<usize>| Self {
            keys: ordered.slice(rows.start, rows.len()),
            states: Vec::new(),
        };
        let mut parts = Vec::from_iter(division.ranges().map(part));
        let sizes = Vec::from_iter(parts.iter().map(Self::len));
        for states in self.states {
            let divided = states.divide(&division.partition_of_row, &sizes);
            parts.iter_mut().zip(divided).for_each(|(part, states)| part.states.push(states));
        }
        Ok(parts)
    }
}
