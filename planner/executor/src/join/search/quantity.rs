//! Computes a search's keys and bounds. A value of any type becomes an *ordinal*: an `i64` in the same order.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type};
use seine_plan::evaluate::Evaluator;
use seine_plan::physical::Quantity;
use seine_plan::{Expr, ExprKind, Var};
use seine_types::vector::Batch;
use seine_types::{Result, Type, bail};

use crate::keys::{KeyColumn, KeyValues, ordered_64};
use crate::runtime::OperatorContext;
use crate::sort::sorted_rows;

/// An expression that is computed for rows that the query may never compute it for, and so must not fail.
pub(super) struct Speculative {
    value: Evaluator,
    recovery: Option<Recovery>,
}

struct Recovery {
    /// Each row's error, or NULL.
    errors: Evaluator,
    /// The value, or NULL where there is an error.
    guarded: Evaluator,
}

impl Speculative {
    pub(super) fn new(context: &OperatorContext, expr: &Expr, columns: &[Var]) -> Result<Self> {
        let recovery = || -> Result<Recovery> {
            let errors = Expr { kind: ExprKind::Catch(Box::new(expr.clone())), ty: Type::Text };
            let guarded = expr.clone().only_if(Some(errors.clone().null_test()));
            Ok(Recovery {
                errors: context.compile(&errors, columns)?,
                guarded: context.compile(&guarded, columns)?,
            })
        };
        Ok(Self {
            value: context.compile(expr, columns)?,
            recovery: expr.may_fail().then(recovery).transpose()?,
        })
    }

    /// Marks the rows for which it fails as unbounded.
    pub(super) fn keys(&self, batch: &Batch, unbounded: &mut [bool]) -> Result<ArrayRef> {
        match (self.value.keys(batch), &self.recovery) {
            (Err(_), Some(Recovery { errors, guarded })) => {
                let errors = errors.evaluate(batch)?;
                unbounded.iter_mut().enumerate().for_each(|(row, flag)| *flag |= errors.is_valid(row));
                guarded.keys(batch)
            }
            (keys, _) => keys,
        }
    }
}

pub(super) enum CompiledQuantity {
    Exact(Speculative),
    Sum { terms: Vec<CompiledTerm>, tolerance: f64 },
}

pub(super) struct CompiledTerm {
    factor: f64,
    value: Speculative,
    must_be_finite: bool,
}

/// Which way a sum is moved to make up for rounding.
#[derive(Clone, Copy)]
pub(super) enum Rounding {
    Down,
    None,
    Up,
}

pub(super) struct Ordinals {
    pub(super) values: ScalarBuffer<i64>,
    /// The rows that pass no comparison.
    pub(super) nulls: Option<NullBuffer>,
}

/// How keys become ordinals. The build side's keys decide it.
pub(super) enum Scale {
    /// A key is its own ordinal. A wide one is clamped, and no build key lies at either end.
    Direct,
    /// The build side's keys, and its rows in their order. A key whose first place there is `n` has the ordinal
    /// `2n + 1`, and one that would go before that place has `2n`.
    Ranks { keys: KeyValues, sorted: Vec<u32> },
}

impl CompiledQuantity {
    pub(super) fn new(context: &OperatorContext, quantity: &Quantity, columns: &[Var]) -> Result<Self> {
        Ok(match quantity {
            Quantity::Exact(expr) => Self::Exact(Speculative::new(context, expr, columns)?),
            Quantity::Sum { terms, tolerance } => {
                let terms = terms.iter().map(|term| {
                    let value = Speculative::new(context, &term.value, columns)?;
                    Ok(CompiledTerm { factor: term.factor, value, must_be_finite: term.must_be_finite })
                });
                Self::Sum { terms: terms.collect::<Result<_>>()?, tolerance: *tolerance }
            }
        })
    }

    pub(super) fn of_build_rows(
        &self,
        context: &OperatorContext,
        rows: &Batch,
        rounding: Rounding,
        unbounded: &mut [bool],
    ) -> Result<(Ordinals, Scale)> {
        let Self::Exact(value) = self else {
            return Ok((self.ordinals(rows, &Scale::Direct, rounding, unbounded)?, Scale::Direct));
        };
        let array = value.keys(rows, unbounded)?;
        let column = KeyColumn::new(&array)?;
        let is_direct = match &column.values {
            KeyValues::Narrow(_) => true,
            KeyValues::Wide(keys) => keys.iter().all(|key| key.unsigned_abs() < i64::MAX as u128),
            KeyValues::Bytes(_) => false,
        };
        if is_direct {
            return Ok((Scale::Direct.ordinals(column)?, Scale::Direct));
        }
        let order = SortOptions { descending: false, nulls_first: false };
        let valid_rows = array.len() - array.null_count();
        let is_parallel = context.threads_for(rows.rows) > 1;
        let mut sorted = sorted_rows(&[(array, order)], rows.rows, is_parallel, &context.query.cancel)?;
        sorted.truncate(valid_rows);
        let KeyColumn { values: keys, nulls, .. } = column;
        let mut values = vec![0; rows.rows];
        let mut place = 0;
        for ties in sorted.chunk_by(|&a, &b| compare(&keys, a as usize, &keys, b as usize).is_eq()) {
            ties.iter().for_each(|&row| values[row as usize] = 2 * place + 1);
            place += ties.len() as i64;
        }
        Ok((Ordinals { values: values.into(), nulls }, Scale::Ranks { keys, sorted }))
    }

    pub(super) fn ordinals(
        &self,
        rows: &Batch,
        scale: &Scale,
        rounding: Rounding,
        unbounded: &mut [bool],
    ) -> Result<Ordinals> {
        match self {
            Self::Exact(value) => scale.ordinals(KeyColumn::new(&value.keys(rows, unbounded)?)?),
            Self::Sum { terms, tolerance } => sum(terms, *tolerance, rounding, rows, unbounded),
        }
    }
}

fn sum(
    terms: &[CompiledTerm],
    tolerance: f64,
    rounding: Rounding,
    rows: &Batch,
    unbounded: &mut [bool],
) -> Result<Ordinals> {
    let direction = match rounding {
        Rounding::Down => -1.0,
        Rounding::None => 0.0,
        Rounding::Up => 1.0,
    };
    // Near zero, rounding is not relative.
    let mut sums = vec![direction * f64::from(f32::MIN_POSITIVE); rows.rows];
    let mut is_valid = vec![true; rows.rows];
    for term in terms {
        let values = cast(&term.value.keys(rows, unbounded)?, &DataType::Float64)?;
        for (row, value) in values.as_primitive::<Float64Type>().iter().enumerate() {
            match value {
                Some(value) if value.is_finite() => {
                    let scaled = value * term.factor;
                    sums[row] += scaled + scaled.abs() * tolerance * direction;
                }
                Some(_) if !term.must_be_finite => unbounded[row] = true,
                _ => is_valid[row] = false,
            }
        }
    }
    unbounded.iter_mut().zip(&sums).for_each(|(flag, sum)| *flag |= !sum.is_finite());
    Ok(Ordinals {
        values: sums.into_iter().map(|sum| ordered_64(sum.to_bits() as i64)).collect(),
        nulls: Some(NullBuffer::from(is_valid)).filter(|nulls| nulls.null_count() > 0),
    })
}

impl Scale {
    fn ordinals(&self, column: KeyColumn) -> Result<Ordinals> {
        let values = match (self, &column.values) {
            (Self::Direct, KeyValues::Narrow(keys)) => keys.clone(),
            (Self::Direct, KeyValues::Wide(keys)) => {
                keys.iter().map(|&key| key.clamp(i64::MIN.into(), i64::MAX.into()) as i64).collect()
            }
            (Self::Ranks { keys, sorted }, KeyValues::Wide(own)) => ranks(keys, sorted, &column, own.len()),
            (Self::Ranks { keys, sorted }, KeyValues::Bytes(own)) => ranks(keys, sorted, &column, own.len()),
            _ => bail!(INTERNAL_ERROR, "the sides of a range have different layouts"),
        };
        Ok(Ordinals { values, nulls: column.nulls })
    }
}

fn ranks(keys: &KeyValues, sorted: &[u32], column: &KeyColumn, rows: usize) -> ScalarBuffer<i64> {
    let rank = |row| {
        let order = |build_row: &u32| compare(keys, *build_row as usize, &column.values, row);
        let place = sorted.partition_point(|build_row| order(build_row).is_lt());
        2 * place as i64 + i64::from(sorted.get(place).is_some_and(|build_row| order(build_row).is_eq()))
    };
    (0..rows).map(|row| if column.is_null(row) { 0 } else { rank(row) }).collect()
}

fn compare(keys: &KeyValues, row: usize, other_keys: &KeyValues, other_row: usize) -> Ordering {
    match (keys, other_keys) {
        (KeyValues::Wide(a), KeyValues::Wide(b)) => a[row].cmp(&b[other_row]),
        (KeyValues::Bytes(a), KeyValues::Bytes(b)) => a.value(row).cmp(b.value(other_row)),
        _ => Ordering::Equal,
    }
}
