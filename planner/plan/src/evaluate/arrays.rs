//! Building arrays and records, and testing an array's elements.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt32Array, new_empty_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, not, take};
use arrow::datatypes::DataType;
use seine_functions::Operand;
use seine_types::memory::ResultMeter;
use seine_types::memory::width::copied_bytes;
use seine_types::{Result, Type, bail, err};

use super::compare::{compare_keys, key_operand};
use super::element_set::ElementSet;
use super::{Chunk, Compiler, Node, boolean};
use crate::{Comparison, Expr, ExprKind, Quantifier, Var};

/// Rows are tested together until they have this many elements.
const FULL_ELEMENTS: usize = 1 << 16;

/// Whether an expression copies a subquery's array or record for each row.
pub(super) fn repeats_subquery(expr: &Expr) -> bool {
    let copies = matches!(
        expr.kind,
        ExprKind::Case { .. } | ExprKind::Coalesce(_) | ExprKind::Array(_) | ExprKind::Record(_)
    );
    let is_nested = |expr: &Expr| expr.ty.layout().is_nested();
    let is_subquery =
        |child: &&Expr| matches!(child.unlabelled().kind, ExprKind::Subplan(_)) && is_nested(child);
    copies && expr.children().iter().any(is_subquery)
}

/// Folds the results of each row's elements. `test` is given some elements, and the row that each came from.
fn quantify(
    quantifier: Quantifier,
    arrays: &Operand,
    chunk: Chunk<'_>,
    test: impl Fn(ArrayRef, &[u32]) -> Result<Operand>,
) -> Result<Operand> {
    let deciding = quantifier == Quantifier::Any;
    let lists = arrays.array.as_list::<i32>();
    let mut results: Vec<_> =
        (0..chunk.rows).map(|row| lists.is_valid(arrays.index(row)).then_some(!deciding)).collect();
    let mut indices = Vec::new();
    let mut parents = Vec::new();
    for row in 0..chunk.rows {
        if results[row].is_some() {
            let offsets = &lists.value_offsets()[arrays.index(row)..];
            indices.extend(offsets[0] as u32..offsets[1] as u32);
            parents.resize(indices.len(), row as u32);
        }
        if indices.len() < FULL_ELEMENTS && row + 1 < chunk.rows || indices.is_empty() {
            continue;
        }
        chunk.context.cancel.check()?;
        let elements = take(lists.values(), &UInt32Array::from(std::mem::take(&mut indices)), None)?;
        let tested = test(elements, &parents)?.expand(parents.len())?;
        for (row, passed) in parents.drain(..).zip(tested.as_boolean()) {
            let result = &mut results[row as usize];
            if *result != Some(deciding) && passed != Some(!deciding) {
                *result = passed;
            }
        }
    }
    Ok(boolean(BooleanArray::from(results), false))
}

/// Counts the copies that an array or a record makes of its parts that are constant.
fn count_copies<'a>(parts: &[Operand], rows: usize, chunk: Chunk<'a>) -> Result<ResultMeter<'a>> {
    let mut meter = ResultMeter::new(&chunk.context.memory);
    let constants = parts.iter().filter(|part| part.constant);
    meter.add(constants.map(|part| copied_bytes(&part.array, 0..1) * rows).sum())?;
    Ok(meter)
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
            let _memory = count_copies(&items, rows, chunk)?;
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
            let fields = fields.iter().map(|field| field(chunk)).collect::<Result<Vec<_>>>()?;
            let constant = fields.iter().all(|field| field.constant);
            let rows = if constant { 1 } else { chunk.rows };
            let _memory = count_copies(&fields, rows, chunk)?;
            let copy = |field: &Operand| match field.constant {
                true => take(&field.array, &UInt32Array::from(vec![0; rows]), None),
                false => Ok(field.array.clone()),
            };
            let columns = fields.iter().map(copy).collect::<Result<_, _>>()?;
            Ok(Operand {
                array: Arc::new(StructArray::try_new_with_length(layout.clone(), columns, None, rows)?),
                constant,
            })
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
        let value = self.key(value)?;
        let array = self.node(array)?;
        let is_membership = self.context.settings.rewrites
            && matches!(
                (comparison, quantifier),
                (Comparison::Equal, Quantifier::Any) | (Comparison::NotEqual, Quantifier::All)
            );
        let members = ElementSet::default();
        Ok(Box::new(move |chunk| {
            let value = value(chunk)?;
            let arrays = array(chunk)?;
            if is_membership
                && arrays.constant
                && arrays.array.is_valid(0)
                && let Some(set) = members.of(&arrays.array.as_list::<i32>().value(0), &element, chunk)?
            {
                let found = set.contains(&value.array)?;
                return Ok(boolean(
                    if quantifier == Quantifier::Any { found } else { not(&found)? },
                    value.constant,
                ));
            }
            quantify(quantifier, &arrays, chunk, |elements, parents| {
                let mut value = value.clone();
                if !value.constant {
                    value.array = take(&value.array, &UInt32Array::from(parents.to_vec()), None)?;
                }
                let keys = key_operand(Operand::column(elements), &element, chunk.context)?;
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
            quantify(quantifier, &array(chunk)?, chunk, |elements, parents| {
                let mut columns = test.columns_at(chunk, parents)?;
                columns.push(elements.into());
                (test.node)(Chunk { columns: &columns, rows: parents.len(), context: chunk.context })
            })
        }))
    }
}
