//! Answers `= ANY` of an array that many rows share from a hash set of its elements.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use parking_lot::Mutex;
use seine_functions::keys;
use seine_types::memory::{Reservation, array_bytes};
use seine_types::{Result, Type};

use super::Chunk;
use super::key_set::{KeySet, MEMBER_OVERHEAD_BYTES};

/// Building a set costs about as much as comparing this many rows with every element.
const MIN_TESTED_ROWS: usize = 8;
/// Fewer elements than this are compared faster than a key is hashed.
const MIN_ELEMENTS: usize = 4;

/// Remembers the last array that an expression has met.
#[derive(Default)]
pub(super) struct ElementSet(Mutex<Option<LastArray>>);

struct LastArray {
    elements: ArrayRef,
    tested_rows: usize,
    set: Option<Arc<KeySet>>,
    memory: Reservation,
}

impl ElementSet {
    /// `None` while it is not worth building, or if there is no memory for it.
    pub(super) fn of(&self, elements: &ArrayRef, ty: &Type, chunk: Chunk<'_>) -> Result<Option<Arc<KeySet>>> {
        if elements.len() < MIN_ELEMENTS {
            return Ok(None);
        }
        let mut last = self.0.lock();
        last.take_if(|last| !last.elements.to_data().ptr_eq(&elements.to_data()));
        let last = last.get_or_insert_with(|| LastArray {
            elements: elements.clone(),
            tested_rows: 0,
            set: None,
            memory: chunk.context.memory.budget(1).reserve(),
        });
        last.tested_rows += chunk.rows;
        if last.set.is_none()
            && last.tested_rows >= MIN_TESTED_ROWS
            && last.memory.try_grow_at_once(array_bytes(elements) + elements.len() * MEMBER_OVERHEAD_BYTES)
        {
            last.set = Some(Arc::new(KeySet::new(&keys(ty, elements, chunk.context)?)?));
        }
        Ok(last.set.clone())
    }
}
