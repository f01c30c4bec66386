//! The expressions that compute a part for only some rows: AND, OR, CASE and COALESCE.

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::concat;
use seine_functions::Operand;
use seine_types::Result;
use seine_types::vector::{Selector, Vector};

use super::{Chunk, Compiler, Node, VectorNode, boolean, into_vector, rows_equal};
use crate::Expr;

/// A test that cannot fail runs on every row, which saves picking rows out, unless fewer than one
/// in this many are still open.
const SPARSE_RATIO: usize = 8;

pub(super) struct Branch {
    pub(super) node: Node,
    /// The chunk's columns that the node reads.
    used: Vec<usize>,
    harmless: bool,
}

impl Branch {
    /// The chunk's columns at these rows, as far as the node reads them.
    pub(super) fn columns_at(&self, chunk: Chunk<'_>, rows: &[u32]) -> Result<Vec<Vector>> {
        let mut columns = chunk.columns.to_vec();
        let rows = UInt32Array::from(rows.to_vec());
        let mut selector = Selector::new(&rows);
        for &position in self.used.iter().filter(|&&position| position < chunk.columns.len()) {
            columns[position] = selector.select(&columns[position])?;
        }
        Ok(columns)
    }

    /// Runs on some rows, which are in order and at least one.
    pub(super) fn on(&self, chunk: Chunk<'_>, rows: &[u32]) -> Result<Operand> {
        if rows.len() == chunk.rows || self.used.is_empty() {
            return (self.node)(Chunk { rows: rows.len(), ..chunk });
        }
        (self.node)(Chunk {
            columns: &self.columns_at(chunk, rows)?,
            rows: rows.len(),
            context: chunk.context,
        })
    }

    /// Which of the open rows give `value`, and which its opposite. The rest of them give NULL.
    fn test(&self, chunk: Chunk<'_>, open: &BooleanBuffer, value: bool) -> Result<[BooleanBuffer; 2]> {
        let count = open.count_set_bits();
        if count == chunk.rows || (self.harmless && count * SPARSE_RATIO >= chunk.rows) {
            let result = (self.node)(chunk)?;
            return Ok([value, !value].map(|value| &rows_equal(&result, value, chunk.rows) & open));
        }
        let rows: Vec<_> = open.set_indices_u32().collect();
        let result = self.on(chunk, &rows)?;
        Ok([value, !value].map(|value| {
            let mut spread = BooleanBufferBuilder::new(chunk.rows);
            spread.append_n(chunk.rows, false);
            rows_equal(&result, value, count)
                .set_indices()
                .for_each(|i| spread.set_bit(rows[i] as usize, true));
            spread.finish()
        }))
    }
}

/// Gathers a result whose rows come from several branches, as a dictionary of all their values.
struct Merge {
    parts: Vec<ArrayRef>,
    entries: u32,
    codes: Vec<u32>,
}

impl Merge {
    fn new(rows: usize) -> Self {
        Self { parts: Vec::new(), entries: 0, codes: vec![0; rows] }
    }

    fn add(&mut self, rows: impl IntoIterator<Item = u32>, part: Operand) {
        let step = u32::from(!part.constant);
        let mut code = self.entries;
        for row in rows {
            self.codes[row as usize] = code;
            code += step;
        }
        self.entries += part.array.len() as u32;
        self.parts.push(part.array);
    }

    fn finish(self) -> Result<Vector> {
        let parts: Vec<&dyn Array> = self.parts.iter().map(AsRef::as_ref).collect();
        Ok(Vector::dictionary(concat(&parts)?, self.codes.into()))
    }
}

impl Compiler<'_> {
    pub(super) fn branch(&mut self, expr: &Expr) -> Result<Branch> {
        let outside = self.used.take();
        let node = self.node(expr)?;
        let used: Vec<_> = self.used.replace(outside).into_iter().collect();
        self.used.get_mut().extend(&used);
        Ok(Branch { node, used, harmless: expr.is_harmless() })
    }

    fn branches(&mut self, exprs: &[Expr]) -> Result<Vec<Branch>> {
        exprs.iter().map(|expr| self.branch(expr)).collect()
    }

    /// AND, which one false term decides, or OR, which one true term does.
    pub(super) fn junction(&mut self, terms: &[Expr], deciding: bool) -> Result<Node> {
        let terms = self.branches(terms)?;
        Ok(Box::new(move |chunk| {
            let mut open = BooleanBuffer::new_set(chunk.rows);
            let mut without_null = open.clone();
            for term in &terms {
                if open.count_set_bits() == 0 {
                    break;
                }
                chunk.context.cancel.check()?;
                let [decided, passed] = term.test(chunk, &open, deciding)?;
                open = &open & &!&decided;
                without_null = &without_null & &passed;
            }
            let decided = !&open;
            let nulls =
                Some(NullBuffer::new(&decided | &without_null)).filter(|nulls| nulls.null_count() > 0);
            Ok(boolean(BooleanArray::new(if deciding { decided } else { open }, nulls), false))
        }))
    }

    pub(super) fn case(&mut self, arms: &[(Expr, Expr)], otherwise: &Expr) -> Result<VectorNode> {
        let arms = arms.iter().map(|(when, then)| Ok((self.branch(when)?, self.branch(then)?)));
        let arms = arms.collect::<Result<Vec<_>>>()?;
        let has_constant_default = otherwise.as_const().is_some();
        let otherwise = self.branch(otherwise)?;
        Ok(Box::new(move |chunk| {
            let mut open = BooleanBuffer::new_set(chunk.rows);
            let mut merge = Merge::new(chunk.rows);
            if has_constant_default {
                // Every row has the first entry until an arm takes it.
                merge.add([], (otherwise.node)(chunk)?);
            }
            let default = (!has_constant_default).then_some((None, &otherwise));
            for (when, then) in arms.iter().map(|(when, then)| (Some(when), then)).chain(default) {
                if open.count_set_bits() == 0 {
                    break;
                }
                let [taken, _] = match when {
                    Some(when) => when.test(chunk, &open, true)?,
                    None => [open.clone(), open.clone()],
                };
                let count = taken.count_set_bits();
                if count == chunk.rows {
                    return Ok(into_vector((then.node)(chunk)?, count));
                }
                if count > 0 {
                    let mut rows = Vec::with_capacity(count);
                    rows.extend(taken.set_indices_u32());
                    let part = then.on(chunk, &rows)?;
                    merge.add(rows, part);
                    open = &open & &!&taken;
                }
            }
            merge.finish()
        }))
    }

    pub(super) fn coalesce(&mut self, items: &[Expr]) -> Result<Node> {
        let items = self.branches(items)?;
        Ok(Box::new(move |chunk| {
            let mut open: Vec<u32> = (0..chunk.rows as u32).collect();
            let mut merge = Merge::new(chunk.rows);
            for item in &items {
                let part = item.on(chunk, &open)?;
                if open.len() == chunk.rows && part.array.null_count() == 0 {
                    return Ok(part);
                }
                let nulls = open.iter().enumerate().filter(|(i, _)| part.array.is_null(part.index(*i)));
                let still_open: Vec<_> = nulls.map(|(_, &row)| row).collect();
                merge.add(open, part);
                open = still_open;
                if open.is_empty() {
                    break;
                }
            }
            merge.finish()?.flat().map(Operand::column)
        }))
    }
}
