//! Whole rows as comparable bytes, for operators that keep or compare a few rows' keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use seine_functions::key_layout;
use seine_plan::evaluate::Evaluator;
use seine_plan::{Expr, Var};
use seine_types::Result;
use seine_types::vector::Batch;

use crate::runtime::OperatorContext;

/// Two rows get equal bytes exactly if none of their keys is distinct.
pub(crate) struct RowKeys {
    evaluators: Vec<Evaluator>,
    converter: RowConverter,
}

impl RowKeys {
    pub(crate) fn new(context: &OperatorContext, keys: &[Expr], columns: &[Var]) -> Result<Self> {
        let mut fields: Vec<_> = keys.iter().map(|key| SortField::new(key_layout(&key.ty))).collect();
        if fields.is_empty() {
            fields.push(SortField::new(DataType::Boolean));
        }
        let evaluators = context.compile_all(&Vec::from_iter(keys), columns)?;
        Ok(Self { evaluators, converter: RowConverter::new(fields)? })
    }

    pub(crate) fn of(&self, batch: &Batch) -> Result<Rows> {
        let mut keys =
            self.evaluators.iter().map(|key| key.keys(batch)).collect::<Result<Vec<ArrayRef>>>()?;
        if keys.is_empty() {
            keys.push(Arc::new(BooleanArray::new_null(batch.rows)));
        }
        Ok(self.converter.convert_columns(&keys)?)
    }
}
