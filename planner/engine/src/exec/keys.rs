//! Whole rows as comparable bytes, for the operators that match rows on several keys at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use seine_functions::key_layout;
use seine_plan::{Expr, Var};
use seine_types::Result;

use super::evaluate::Evaluator;
use super::lowering::Lowering;

/// Two rows get equal bytes exactly if none of their keys is distinct.
pub(crate) struct RowKeys {
    evaluators: Vec<Evaluator>,
    converter: RowConverter,
}

impl RowKeys {
    pub(crate) fn new(lowering: &Lowering, keys: &[Expr], columns: &[Var]) -> Result<Self> {
        let mut fields: Vec<_> = keys.iter().map(|key| SortField::new(key_layout(&key.ty))).collect();
        if fields.is_empty() {
            fields.push(SortField::new(DataType::Boolean));
        }
        let evaluators = Evaluator::compile_all(lowering, &keys.iter().collect::<Vec<_>>(), columns)?;
        Ok(Self { evaluators, converter: RowConverter::new(fields)? })
    }

    /// Every column is a key.
    pub(crate) fn of_columns(lowering: &Lowering, columns: &[Var]) -> Result<Self> {
        Self::new(lowering, &columns.iter().map(Var::expr).collect::<Vec<_>>(), columns)
    }

    pub(crate) fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        let mut keys =
            self.evaluators.iter().map(|key| key.keys(batch)).collect::<Result<Vec<ArrayRef>>>()?;
        if keys.is_empty() {
            keys.push(Arc::new(BooleanArray::new_null(batch.num_rows())));
        }
        Ok(self.converter.convert_columns(&keys)?)
    }
}
