//! Computes an expression of one column once for each entry of that column's dictionary, instead of for each row.
//!
//! An entry is computed when a row first uses it, so one that no row uses raises no error. The results are
//! remembered for later batches with the same dictionary: the rest of a block, or of a join's output.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{concat, take};
use parking_lot::Mutex;
use seine_functions::Cost;
use seine_types::Result;
use seine_types::memory::width::widest_value_bytes;
use seine_types::memory::{BATCH_BYTES, Reservation, array_bytes};
use seine_types::vector::{Dictionary, Vector};

use super::{Chunk, Compiler, Node, VectorNode, into_vector, is_pure};
use crate::{Expr, ExprKind};

/// A costly expression gains from a dictionary with up to this many entries for each row of a batch, since later
/// batches use it too. A cheap one needs this many rows for each entry.
const MAX_ENTRIES_PER_ROW: usize = 16;
const MIN_ROWS_PER_ENTRY: usize = 4;
/// Larger results are forgotten after their batch.
const MAX_MEMO_BYTES: usize = 2 * BATCH_BYTES;
const NOT_COMPUTED: u32 = u32::MAX;

/// What an expression reads, and what it costs.
#[derive(Default)]
struct Survey {
    column: Option<usize>,
    is_worthwhile: bool,
    is_costly: bool,
}

struct PerEntry {
    column: usize,
    node: Node,
    is_costly: bool,
    /// The latest is last. A thread takes one out while it uses it.
    memos: Mutex<Vec<Memo>>,
}

/// The results so far for one dictionary.
struct Memo {
    entries: ArrayRef,
    /// For each entry, and then for a NULL code, the position of its result.
    positions: Vec<u32>,
    results: ArrayRef,
    /// Every entry has its result at its own position, so the codes serve as they are.
    is_aligned: bool,
    memory: Reservation,
}

impl Compiler<'_> {
    /// `None` unless the expression reads just one column, and may gain from that column's dictionary.
    pub(super) fn per_entry(&mut self, expr: &Expr) -> Result<Option<VectorNode>> {
        let is_leaf = expr.unlabelled().as_var().is_some() || expr.as_const().is_some();
        let mut survey = Survey::default();
        if is_leaf || self.is_per_entry || !self.context.settings.rewrites || !self.survey(expr, &mut survey)
        {
            return Ok(None);
        }
        let Survey { column: Some(column), is_worthwhile: true, is_costly } = survey else { return Ok(None) };
        self.is_per_entry = true;
        let node = self.node(expr)?;
        self.is_per_entry = false;
        let per_entry = PerEntry { column, node, is_costly, memos: Mutex::default() };
        Ok(Some(Box::new(move |chunk| per_entry.run(chunk))))
    }

    /// False if the expression reads several columns, or must be computed for each row.
    fn survey(&self, expr: &Expr, survey: &mut Survey) -> bool {
        match &expr.kind {
            ExprKind::Var(id) => {
                let Some(&column) = self.positions.get(id) else { return true };
                survey.is_worthwhile |= !expr.ty.layout().is_primitive();
                return *survey.column.get_or_insert(column) == column;
            }
            ExprKind::Call(call) => {
                let handles_strings =
                    || call.arguments.iter().chain([expr]).any(|e| !e.ty.layout().is_primitive());
                survey.is_worthwhile |= call.function.cost > Cost::Low;
                survey.is_costly |= call.function.cost == Cost::High || handles_strings();
            }
            ExprKind::InList(..) | ExprKind::CompareArray(..) | ExprKind::Case { .. } => {
                survey.is_worthwhile = true
            }
            _ => {}
        }
        is_pure(expr, self.context) && expr.children().into_iter().all(|child| self.survey(child, survey))
    }
}

impl PerEntry {
    fn run(&self, chunk: Chunk<'_>) -> Result<Vector> {
        if let Vector::Dictionary(dictionary) = &chunk.columns[self.column]
            && let Some(mut memo) = self.memo_for(dictionary, chunk)
        {
            let results = memo.results_for(&dictionary.codes, |entries| self.compute(entries, chunk))?;
            self.remember(memo, chunk);
            // Arrays and records are copied for each row, and only a kernel counts the memory for that.
            let values = results.values();
            if !values.data_type().is_nested() || widest_value_bytes(values) * chunk.rows <= BATCH_BYTES {
                return Ok(results);
            }
        }
        Ok(into_vector((self.node)(chunk)?, chunk.rows))
    }

    fn compute(&self, entries: ArrayRef, chunk: Chunk<'_>) -> Result<ArrayRef> {
        let rows = entries.len();
        let mut columns = chunk.columns.to_vec();
        columns[self.column] = Vector::Flat(entries);
        (self.node)(Chunk { columns: &columns, rows, ..chunk })?.expand(rows)
    }

    fn memo_for(&self, dictionary: &Dictionary, chunk: Chunk<'_>) -> Option<Memo> {
        let entries = &dictionary.values;
        let mut memos = self.memos.lock();
        if let Some(known) = memos.iter().rposition(|memo| Arc::ptr_eq(&memo.entries, entries)) {
            return Some(memos.remove(known));
        }
        drop(memos);
        let max_entries = match self.is_costly && dictionary.has_shared_entries {
            true => chunk.rows * MAX_ENTRIES_PER_ROW,
            false => chunk.rows / MIN_ROWS_PER_ENTRY,
        };
        (entries.len() <= max_entries).then(|| Memo {
            entries: entries.clone(),
            positions: vec![NOT_COMPUTED; entries.len() + 1],
            results: new_empty_array(entries.data_type()),
            is_aligned: false,
            memory: chunk.context.memory.budget(1).reserve(),
        })
    }

    fn remember(&self, mut memo: Memo, chunk: Chunk<'_>) {
        let bytes = array_bytes(&memo.results) + size_of_val(&memo.positions[..]);
        if bytes <= MAX_MEMO_BYTES && memo.memory.try_grow_at_once(bytes.saturating_sub(memo.memory.bytes()))
        {
            let mut memos = self.memos.lock();
            memos.push(memo);
            if memos.len() > chunk.context.settings.threads {
                memos.remove(0);
            }
        }
    }
}

impl Memo {
    fn results_for(
        &mut self,
        codes: &UInt32Array,
        compute: impl FnOnce(ArrayRef) -> Result<ArrayRef>,
    ) -> Result<Vector> {
        let null_code = self.entries.len() as u32;
        let has_nulls = codes.null_count() > 0;
        let codes: ScalarBuffer<u32> = match has_nulls {
            true => codes.iter().map(|code| code.unwrap_or(null_code)).collect(),
            false => codes.values().clone(),
        };
        if has_nulls || !self.is_aligned {
            let new = self.claim_positions(&codes);
            if !new.is_empty() {
                let new =
                    UInt32Array::from_iter(new.into_iter().map(|code| (code != null_code).then_some(code)));
                let results = compute(take(&self.entries, &new, None)?)?;
                self.results =
                    if self.results.is_empty() { results } else { concat(&[&self.results, &results])? };
                self.align_if_complete()?;
            }
        }
        let positions = match self.is_aligned {
            true => codes,
            false => Vec::from_iter(codes.iter().map(|&code| self.positions[code as usize])).into(),
        };
        Ok(Vector::shared_dictionary(self.results.clone(), UInt32Array::new(positions, None)))
    }

    /// The codes that have no result yet, in the order of their first rows, so that the same row fails first.
    fn claim_positions(&mut self, codes: &[u32]) -> Vec<u32> {
        let known = self.results.len();
        let mut new = vec![0; codes.len()];
        let mut count = 0;
        // No branch depends on a code, since whether one is new cannot be predicted.
        for &code in codes {
            let position = &mut self.positions[code as usize];
            let is_new = *position == NOT_COMPUTED;
            *position = (*position).min((known + count) as u32);
            new[count] = code;
            count += usize::from(is_new);
        }
        new.truncate(count);
        new
    }

    fn align_if_complete(&mut self) -> Result<()> {
        if self.is_aligned || self.positions[..self.entries.len()].contains(&NOT_COMPUTED) {
            return Ok(());
        }
        // NULL's result, if there is one, stays last.
        let known = &mut self.positions[..self.results.len()];
        self.results = take(&self.results, &UInt32Array::from(known.to_vec()), None)?;
        known.iter_mut().zip(0..).for_each(|(position, own)| *position = own);
        self.is_aligned = true;
        Ok(())
    }
}
