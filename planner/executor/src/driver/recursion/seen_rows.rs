//! The rows that a recursive UNION has given. Their keys lie end to end in one buffer, and cannot spill.

use std::hash::BuildHasher;

use arrow::buffer::BooleanBuffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use seine_plan::Var;
use seine_types::memory::{Budget, Reservation};
use seine_types::vector::Batch;
use seine_types::{Result, err};

use crate::keys::RowKeys;
use crate::runtime::OperatorContext;

pub(super) struct SeenRows {
    keys: RowKeys,
    bytes: Vec<u8>,
    /// Where each row's key starts in `bytes`, and then where the last one ends.
    starts: Vec<usize>,
    /// The rows' numbers.
    table: HashTable<u32>,
    hasher: RandomState,
    memory: Reservation,
}

impl SeenRows {
    pub(super) fn new(context: &OperatorContext, columns: &[Var], budget: &Budget) -> Result<Self> {
        Ok(Self {
            keys: RowKeys::new(context, &Vec::from_iter(columns.iter().map(Var::expr)), columns)?,
            bytes: Vec::new(),
            starts: vec![0],
            table: HashTable::new(),
            hasher: RandomState::default(),
            memory: budget.reserve(),
        })
    }

    pub(super) fn keep_new(&mut self, batch: Batch) -> Result<Batch> {
        if u32::try_from(self.starts.len() + batch.rows).is_err() {
            return Err(err!(
                PROGRAM_LIMIT_EXCEEDED,
                "a recursive UNION cannot give more than {} rows",
                u32::MAX
            ));
        }
        let keys = self.keys.of(&batch)?;
        let is_new = BooleanBuffer::collect_bool(batch.rows, |row| self.insert(keys.row(row).data()));
        let held = self.bytes.capacity()
            + self.starts.capacity() * size_of::<usize>()
            + self.table.allocation_size();
        if held > self.memory.bytes() {
            self.memory.grow(held - self.memory.bytes())?;
        }
        batch.filter(&is_new)
    }

    fn insert(&mut self, key: &[u8]) -> bool {
        let key_of = |row: &u32| &self.bytes[self.starts[*row as usize]..self.starts[*row as usize + 1]];
        let hash = self.hasher.hash_one(key);
        let entry = self.table.entry(hash, |row| key_of(row) == key, |row| self.hasher.hash_one(key_of(row)));
        let Entry::Vacant(entry) = entry else { return false };
        entry.insert(self.starts.len() as u32 - 1);
        self.bytes.extend_from_slice(key);
        self.starts.push(self.bytes.len());
        true
    }
}
