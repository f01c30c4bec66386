//! Building arrays and records, and testing an array's elements.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt32Array, new_empty_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, take};
use arrow::datatypes::DataType;
use seine_functions::Operand;
use seine_types::{Result, Type, bail, err};

use super::compare::{compare_keys, key_operand};
use super::{Chunk, Compiler, Node, boolean};
use crate::{Comparison, Expr, Quantifier, Var};

/// Every element of every row's array, and the row that each came from.
struct Elements {
    values: ArrayRef,
    parents: Vec<u32>,
    arrays: Operand,
}

impl Elements {
    fn of(arrays: Operand, rows: usize) -> Result<Self> {
        let lists = arrays.array.as_list::<i32>();
        let (mut indices, mut parents) = (Vec::new(), Vec::new());
        for row in (0..rows).filter(|&row| lists.is_valid(arrays.index(row))) {
            let offsets = &lists.value_offsets()[arrays.index(row)..];
            indices.extend(offsets[0] as u32..offsets[1] as u32);
            parents.resize(indices.len(), row as u32);
        }
        Ok(Self { values: take(lists.values(), &UInt32Array::from(indices), None)?, parents, arrays })
    }

    /// Folds each row's elements' results, given a way to test them all.
    fn quantify(
        &self,
        quantifier: Quantifier,
        rows: usize,
        test: impl FnOnce() -> Result<Operand>,
    ) -> Result<Operand> {
        let deciding = quantifier == Quantifier::Any;
        let has_array = |row| self.arrays.array.is_valid(self.arrays.index(row));
        let mut results: Vec<_> = (0..rows).map(|row| has_array(row).then_some(!deciding)).collect();
        if !self.parents.is_empty() {
            let tested = test()?.expand(self.parents.len())?;
            for (&row, passed) in self.parents.iter().zip(tested.as_boolean()) {
                let result = &mut results[row as usize];
                if *result != Some(deciding) && passed != Some(!deciding) {
                    *result = passed;
                }
            }
        }
        Ok(boolean(BooleanArray::from(results), false))
    }
}

impl Compiler<'_> {
    pub(super) fn array(&mut self, items: &[Expr], ty: &Type) -> Result<Node> {
        let DataType::List(element) = ty.layout() else {
            bail!(INTERNAL_ERROR, "{ty:?} is not an array type")
        };
        let items = self.nodes(items)?;
        Ok(Box::new(move |chunk| {
            let items = items.iter().map(|item| item(chunk)).collect::<Result<Vec<_>>>()?;
            let constant = items.iter().all(|item| item.constant);
            let rows = if constant { 1 } else { chunk.rows };
            let parts: Vec<&dyn Array> = items.iter().map(|item| item.array.as_ref()).collect();
            let picks = (0..rows).flat_map(|row| items.iter().map(move |item| item.index(row)).enumerate());
            let values = match parts.is_empty() {
                true => new_empty_array(element.data_type()),
                false => interleave(&parts, &picks.collect::<Vec<_>>())?,
            };
            let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(items.len(), rows));
            Ok(Operand {
                array: Arc::new(ListArray::try_new(element.clone(), offsets, values, None)?),
                constant,
            })
        }))
    }

    pub(super) fn record(&mut self, fields: &[Expr], ty: &Type) -> Result<Node> {
        let DataType::Struct(layout) = ty.layout() else {
            bail!(INTERNAL_ERROR, "{ty:?} is not a record type")
        };
        let fields = self.nodes(fields)?;
        Ok(Box::new(move |chunk| {
            let columns =
                fields.iter().map(|field| field(chunk)?.expand(chunk.rows)).collect::<Result<_>>()?;
            Ok(Operand::column(Arc::new(StructArray::try_new_with_length(
                layout.clone(),
                columns,
                None,
                chunk.rows,
            )?)))
        }))
    }

    pub(super) fn compare_array(
        &mut self,
        comparison: Comparison,
        quantifier: Quantifier,
        value: &Expr,
        array: &Expr,
    ) -> Result<Node> {
        let element = array.ty.element().ok_or_else(|| err!(INTERNAL_ERROR, "ANY needs an array"))?.clone();
        let (value, array) = (self.key(value)?, self.node(array)?);
        Ok(Box::new(move |chunk| {
            let (mut value, elements) = (value(chunk)?, Elements::of(array(chunk)?, chunk.rows)?);
            elements.quantify(quantifier, chunk.rows, || {
                if !value.constant {
                    value.array = take(&value.array, &UInt32Array::from(elements.parents.clone()), None)?;
                }
                let keys = key_operand(Operand::column(elements.values.clone()), &element, chunk.context)?;
                Ok(boolean(compare_keys(comparison, &value, &keys)?, false))
            })
        }))
    }

    pub(super) fn test_array(
        &mut self,
        quantifier: Quantifier,
        array: &Expr,
        element: &Var,
        test: &Expr,
    ) -> Result<Node> {
        let array = self.node(array)?;
        let test = self.with_locals(std::slice::from_ref(element), |compiler| compiler.branch(test))?;
        Ok(Box::new(move |chunk| {
            let elements = Elements::of(array(chunk)?, chunk.rows)?;
            elements.quantify(quantifier, chunk.rows, || {
                let mut columns = test.columns_at(chunk, &elements.parents)?;
                columns.push(elements.values.clone().into());
                (test.node)(Chunk { columns: &columns, rows: elements.parents.len(), context: chunk.context })
            })
        }))
    }
}
