//! INTERSECT and EXCEPT: counts each distinct row on either side, and gives it as often as the counts say.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, UInt32Array};
use arrow::datatypes::Int64Type;
use seine_functions::aggregates::MEMBER;
use seine_plan::{Expr, SetKind, Var};
use seine_types::Result;
use seine_types::vector::{Batch, Vector};

use super::calls::{Binding, BoundAggregate, Inputs, count_rows, instance};
use super::hash;
use crate::runtime::{OperatorContext, Pipeline};

pub(crate) fn set_operation(
    context: &OperatorContext,
    kind: SetKind,
    all: bool,
    [left, right]: [Pipeline; 2],
    columns: &[Var],
) -> Result<Pipeline> {
    let counted = count_sides(context, left, right, columns)?;
    let width = columns.len();
    let batch_rows = context.batch_rows();
    Ok(counted.flat_map(columns.to_vec(), move |mut groups| {
        let counts = groups.arrays(&[width, width + 1])?;
        let [left, right] = [0, 1].map(|side| counts[side].as_primitive::<Int64Type>().values().clone());
        groups.columns.truncate(width);
        let copies = move |row: usize| match (kind, all) {
            (SetKind::Intersect, true) => left[row].min(right[row]),
            (SetKind::Intersect, false) => i64::from(left[row] > 0 && right[row] > 0),
            (SetKind::Except, true) => (left[row] - right[row]).max(0),
            (SetKind::Except, false) => i64::from(right[row] == 0),
        };
        let max_rows = batch_rows.min(groups.max_repeated_rows());
        let mut rows =
            (0..groups.rows).flat_map(move |row| std::iter::repeat_n(row as u32, copies(row) as usize));
        Ok(std::iter::from_fn(move || {
            let given = UInt32Array::from(Vec::from_iter(rows.by_ref().take(max_rows)));
            (!given.is_empty()).then(|| groups.select(&given))
        }))
    }))
}

/// Gives each distinct row, in the form that it first had on the left, and then how often each side has it.
fn count_sides(
    context: &OperatorContext,
    left: Pipeline,
    right: Pipeline,
    columns: &[Var],
) -> Result<Pipeline> {
    let mut keys = Vec::from_iter(columns.iter().map(Var::expr));
    if keys.is_empty() {
        keys.push(Expr::boolean(true));
    }
    let renamed = |side: Pipeline| Pipeline { columns: columns.to_vec(), ..side };
    let (left, shape) = context.add_keys(renamed(left), &Vec::from_iter(&keys))?;
    let (right, _) = context.add_keys(renamed(right), &Vec::from_iter(&keys))?;
    let rows = Pipeline::append(Vec::new(), vec![with_side(left, true), with_side(right, false)]);
    let is_left = shape.layouts.len();

    let mut calls = Vec::new();
    let mut shown = Vec::from_iter(0..columns.len());
    for (position, Var { ty, .. }) in columns.iter().enumerate().filter(|(at, _)| shape.positions[*at] != *at)
    {
        shown[position] = keys.len() + calls.len();
        let member = instance(context, MEMBER.clone(), vec![ty.clone()], ty);
        calls.push(BoundAggregate::new(member, vec![position], Some(is_left)));
    }
    for side in [is_left, is_left + 1] {
        shown.push(keys.len() + calls.len());
        calls.push(BoundAggregate::new(count_rows(context)?, Vec::new(), Some(side)));
    }
    let key_layouts = shape.positions.iter().map(|&key| shape.layouts[key].clone()).collect();
    let inputs = Inputs::single(rows, Binding { keys: shape.positions, calls });
    Ok(hash::aggregate(context, inputs, key_layouts)?.project(shown, Vec::new()))
}

/// Adds two columns: whether a row is from the left, and whether it is from the right.
fn with_side(input: Pipeline, is_left: bool) -> Pipeline {
    input.map(Vec::new(), move |Batch { mut columns, rows }| {
        columns.extend(
            [is_left, !is_left].map(|mark| Vector::Flat(Arc::new(BooleanArray::from(vec![mark; rows])))),
        );
        Ok(Batch::new(columns, rows))
    })
}
