//! A statement's account, as the pool of DataFusion's own operators.
//!
//! Two of these can hold many rows. The exchange between threads does when one of its readers lags, and
//! spills when it is refused. The merge join does in a long run of equal keys. It spills too, but reads the
//! whole run back without asking, so it is stopped at the limit. The merge of sorted partitions holds only
//! a batch of each, and is not counted.
//!
//! The exchange, that merge and the joins fill their batches by rows alone. So a statement that scans wide rows gives
//! them a smaller batch size.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion_common::{Result, resources_err};
use datafusion_execution::TaskContext;
use datafusion_execution::memory_pool::{MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use seine_tables::segment::Segments;
use seine_tables::subset::Members;
use seine_types::Oid;
use seine_types::memory::{Account, BATCH_BYTES, Budget, Reservation};

#[derive(Debug)]
pub(crate) struct Exchanges {
    pub(crate) account: Arc<Account>,
    memory: Mutex<Reservation>,
    widths: Mutex<Widths>,
}

/// Some stored columns that a statement reads.
#[derive(Debug)]
pub(crate) struct ScannedColumns {
    pub(crate) members: Arc<Members>,
    pub(crate) positions: Vec<usize>,
    pub(crate) segments: Arc<Segments>,
}

/// Measuring reads directories, so it is left until an exchange starts. Most statements have none.
#[derive(Debug, Default)]
struct Widths {
    /// By relation and positions, since a correlated subquery notes its scans again for each outer row.
    unmeasured: BTreeMap<(Oid, Vec<usize>), ScannedColumns>,
    widest_row_bytes: usize,
}

impl Exchanges {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self {
            account: budget.account().clone(),
            memory: Mutex::new(budget.reserve()),
            widths: Mutex::default(),
        }
    }

    pub(crate) fn note_scan(task: &TaskContext, relation: Oid, columns: ScannedColumns) {
        if let Some(exchanges) = task.memory_pool().downcast_ref::<Self>() {
            exchanges.widths.lock().unmeasured.insert((relation, columns.positions.clone()), columns);
        }
    }

    /// The context for an exchange or a join: the same, but with a batch size that suits the widest scanned rows.
    pub(crate) fn sized(task: Arc<TaskContext>) -> Arc<TaskContext> {
        let Some(exchanges) = task.memory_pool().downcast_ref::<Self>() else { return task };
        let batch_rows = (BATCH_BYTES / exchanges.widest_row_bytes().max(1)).max(1);
        if batch_rows >= task.session_config().batch_size() {
            return task;
        }
        let config = task.session_config().clone().with_batch_size(batch_rows);
        Arc::new(TaskContext::default().with_session_config(config).with_runtime(task.runtime_env()))
    }

    fn widest_row_bytes(&self) -> usize {
        let widths = &mut *self.widths.lock();
        while let Some((_, ScannedColumns { members, positions, segments })) = widths.unmeasured.pop_first() {
            // If the scan needs a segment that cannot be read, it will say so.
            let row_bytes = members.string_bytes_per_row(&positions, &segments).unwrap_or(0);
            widths.widest_row_bytes = widths.widest_row_bytes.max(row_bytes);
        }
        widths.widest_row_bytes
    }
}

fn is_counted(reservation: &MemoryReservation) -> bool {
    !reservation.consumer().name().starts_with("SortPreservingMerge")
}

impl MemoryPool for Exchanges {
    fn name(&self) -> &str {
        "exchanges"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            let memory = &mut *self.memory.lock();
            memory.overdraw_to(memory.bytes() + bytes);
            let pool = &self.account.pool;
            if reservation.consumer().name().starts_with("SMJ") && memory.bytes() > pool.limit_bytes() {
                let hint =
                    "One key of a merge join has too many rows. SET seine.skewed_keys = on to avoid it.";
                self.account.cancel.raise(pool.exhausted(memory.bytes()).hint(hint));
            }
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            let memory = &mut *self.memory.lock();
            memory.shrink_to(memory.bytes().saturating_sub(bytes));
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if is_counted(reservation) && !self.memory.lock().try_grow_at_once(bytes) {
            return resources_err!("{} was refused {bytes} bytes", reservation.consumer().name());
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.memory.lock().bytes()
    }
}

impl fmt::Display for Exchanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
