//! Speeds up a correlated plan that keeps reading the same input for another key.
//!
//! `WHERE u.k = t.k` in a subquery would read all of `u` for each row of `t`. Once it has done so a
//! few times, `u` is read one last time into a hash table, where later runs find their rows.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use foldhash::HashMap;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use seine_plan::{Comparison, Expr, Plan};
use seine_types::memory::{Reservation, Tally, array_bytes, view_bytes};
use seine_types::{Result, err};

use super::keys::RowKeys;
use super::lowering::Lowering;
use super::stage::{Stage, batch, with_rows};

/// A table is built after this many plain runs, and one more for each [`ROWS_PER_RUN`] that it would hold.
const MIN_RUNS: f64 = 4.0;
const ROWS_PER_RUN: f64 = 5_000.0;
/// A table does not spill, so a larger input keeps being scanned.
const MAX_ROWS: f64 = 5_000_000.0;
/// What a row takes in a table, beside its values and its key.
const ROW_OVERHEAD_BYTES: usize = 128;

struct Table {
    rows: RecordBatch,
    by_key: HashMap<Box<[u8]>, Vec<u32>>,
    _memory: Reservation,
}

/// Gives `None` if memory is refused.
type Building = Shared<BoxFuture<'static, Result<Option<Arc<Table>>>>>;

struct Entry {
    input: Plan,
    key: Expr,
    runs: f64,
    table: Option<Building>,
}

/// The lookups of one statement.
#[derive(Default)]
pub(super) struct Lookups(Mutex<Vec<Entry>>);

impl Lowering {
    /// The rows of `input` whose key is the one that `predicate` asks for, if a table is worth it by now.
    pub(super) fn look_up(&self, input: &Plan, predicate: &Expr) -> Result<Option<Stage>> {
        if self.outer.is_empty() || !self.will_run() || !self.context().settings.rewrites {
            return Ok(None);
        }
        let (inner, outer) = (input.column_ids(), self.outer.iter().map(|(id, _)| *id).collect());
        let terms = predicate.clone().into_conjuncts();
        let is_plain = |expr: &Expr| expr.unlabelled().as_var().is_some();
        let mut keys = terms.iter().filter_map(|term| term.as_join_key(Comparison::Equal, &inner, &outer));
        let Some((key, wanted)) = keys.find(|(key, wanted)| is_plain(key) && is_plain(wanted)) else {
            return Ok(None);
        };
        let Some(table) = self.table(input, key)? else { return Ok(None) };
        let plain = match table.peek() {
            Some(Ok(None)) => return Ok(None),
            Some(_) => None,
            None => Some((self.nested(), Arc::new(input.clone()))),
        };
        self.explain(|step| step.title("Hash Lookup"));
        let unit = batch(&Stage::schema_of(&[]), Vec::new(), 1)?;
        let wanted: Arc<[u8]> =
            RowKeys::new(self, std::slice::from_ref(wanted), &[])?.of(&unit)?.row(0).data().into();
        let columns = input.columns();
        let schema = Stage::schema_of(&columns);
        Ok(Some(Stage::custom("Lookup", Vec::new(), columns, schema.clone(), 1, move |_, _| {
            let (table, wanted, schema, plain) =
                (table.clone(), wanted.clone(), schema.clone(), plain.clone());
            let found = async move {
                let Some(table) = table.await? else {
                    let (lowering, input) =
                        plain.ok_or_else(|| err!(INTERNAL_ERROR, "a lookup lost its table"))?;
                    return lowering.open(&lowering.lower(&input)?.gather(), 0);
                };
                let rows = UInt32Array::from(table.by_key.get(&*wanted).cloned().unwrap_or_default());
                let found = batch(&schema, take_arrays(table.rows.columns(), &rows, None)?, rows.len());
                Ok(stream::iter([found]).boxed())
            };
            Ok(stream::once(found).try_flatten().boxed())
        })))
    }

    fn table(&self, input: &Plan, key: &Expr) -> Result<Option<Building>> {
        let lookups = &self.statement.lookups.0;
        let (position, runs) = {
            let mut entries = lookups.lock();
            let known = entries.iter().position(|entry| entry.key == *key && entry.input == *input);
            let position = known.unwrap_or_else(|| {
                entries.push(Entry { input: input.clone(), key: key.clone(), runs: 0.0, table: None });
                entries.len() - 1
            });
            let entry = &mut entries[position];
            if entry.table.is_some() {
                return Ok(entry.table.clone());
            }
            entry.runs += 1.0;
            (position, entry.runs)
        };
        if runs < MIN_RUNS || !input.free_vars().is_empty() || input.is_volatile() || input.reads_cte() {
            return Ok(None);
        }
        let rows = self.estimate(input)?;
        if rows > MAX_ROWS || runs < MIN_RUNS + rows / ROWS_PER_RUN {
            return Ok(None);
        }
        // The statement will hold the table, so what builds the table must not hold the statement.
        let builder = Lowering::new(self.context());
        let stage = builder.lower(input)?.gather();
        let keys = RowKeys::new(&builder, std::slice::from_ref(key), &stage.columns)?;
        let (mut memory, key_column) = (self.budget(1).reserve(), key.unlabelled().as_var());
        let key_column = key_column.map(|id| stage.position(id)).transpose()?;
        let table = async move {
            let (mut input, mut batches, mut tally) =
                (with_rows(builder.open(&stage, 0)?), Vec::new(), Tally::default());
            while let Some(batch) = input.try_next().await? {
                let (batch, bytes) = tally.add(&batch)?;
                let key_bytes = key_column.map_or(0, |key| 2 * array_bytes(batch.column(key)));
                if !memory.try_grow(
                    bytes + view_bytes(&batch) + key_bytes + batch.num_rows() * ROW_OVERHEAD_BYTES,
                )? {
                    return Ok(None);
                }
                batches.push(batch);
            }
            let (mut by_key, mut numbers) = (HashMap::<Box<[u8]>, Vec<u32>>::default(), 0..);
            for batch in &batches {
                for (key, row) in keys.of(batch)?.iter().zip(&mut numbers) {
                    by_key.entry(key.data().into()).or_default().push(row);
                }
            }
            Ok(Some(Arc::new(Table {
                rows: concat_batches(&stage.schema(), &batches)?,
                by_key,
                _memory: memory,
            })))
        };
        Ok(Some(lookups.lock()[position].table.get_or_insert(table.boxed().shared()).clone()))
    }
}
