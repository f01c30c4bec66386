//! What a kernel is given, and three ways to write one, from the plainest to the fastest:
//!
//! | Method | Works on | For |
//! |---|---|---|
//! | `each_row` | `Value`s | Functions off the hot path; the quickest to compile |
//! | `map1`, `map2`, `map3` | Rust types (see `column`) | Most: `call.map1(\|text: &str\| Ok(text.len() as i32))` |
//! | `tight1`, `tight2` | Slices, without branches | Arithmetic that the compiler can vectorise |

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, Datum, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use seine_types::memory::{ResultMeter, value_bytes};
use seine_types::{EvalContext, Result, Type, Value};

use crate::column::{Argument, Native, Outcome};

/// A column of arguments, or one value that stands for every row.
#[derive(Clone, Debug)]
pub struct Operand {
    /// One row long, if constant.
    pub array: ArrayRef,
    pub constant: bool,
}

impl Operand {
    pub fn column(array: ArrayRef) -> Self {
        Self { array, constant: false }
    }

    pub fn constant(array: ArrayRef) -> Self {
        Self { array, constant: true }
    }

    /// Where a row's value is in the array.
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub fn value(&self, row: usize) -> Result<Value> {
        Value::at(&self.array, self.index(row))
    }

    /// The operand as a full column.
    pub fn expand(&self, rows: usize) -> Result<ArrayRef> {
        if !self.constant || rows == 1 {
            return Ok(self.array.clone());
        }
        Ok(take(&self.array, &UInt32Array::from(vec![0; rows]), None)?)
    }
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.constant)
    }
}

/// One call of a function over a batch of at least one row. If every argument is constant, the
/// batch has exactly one row, unless the function is volatile.
pub struct Invocation<'a> {
    pub arguments: &'a [Operand],
    pub types: &'a [Type],
    pub result: &'a Type,
    pub rows: usize,
    pub context: &'a EvalContext,
}

impl Invocation<'_> {
    /// Computes a row at a time, giving NULL where an argument is NULL. For functions off the hot path.
    pub fn each_row(&self, mut compute: impl FnMut(&[Value]) -> Result<Value>) -> Result<ArrayRef> {
        self.each_row_with_nulls(
            |row| if row.iter().any(Value::is_null) { Ok(Value::Null) } else { compute(row) },
        )
    }

    pub fn each_row_with_nulls(
        &self,
        mut compute: impl FnMut(&[Value]) -> Result<Value>,
    ) -> Result<ArrayRef> {
        let mut results = Vec::with_capacity(self.rows);
        let mut values = vec![Value::Null; self.arguments.len()];
        let mut meter = ResultMeter::new(&self.context.memory);
        for row in 0..self.rows {
            self.context.cancel.check()?;
            for (value, argument) in values.iter_mut().zip(self.arguments) {
                if row == 0 || !argument.constant {
                    *value = argument.value(row)?;
                }
            }
            let result = compute(&values)?;
            meter.add(value_bytes(&result))?;
            results.push(result);
        }
        Value::array(&self.result.layout(), &results)
    }
}

impl<'a> Invocation<'a> {
    /// The rows in which some argument is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        let mut nulls = None;
        for argument in self.arguments.iter().filter(|argument| argument.array.null_count() > 0) {
            if argument.constant {
                return Some(NullBuffer::new_null(self.rows));
            }
            nulls = NullBuffer::union(nulls.as_ref(), argument.array.nulls());
        }
        nulls
    }

    /// A way to read one argument by row number, in rows where it is not NULL.
    pub fn reader<A: Argument<'a>>(&self, position: usize) -> impl Fn(usize) -> Result<A> + use<'a, A> {
        let operand = &self.arguments[position];
        let column = A::column(&operand.array);
        let mask = if operand.constant { 0 } else { usize::MAX };
        move |row| A::read(&column, row & mask)
    }

    /// Computes each row, given its number, in which no argument is NULL. `None` gives NULL too.
    pub fn map_rows<R: Outcome>(&self, mut compute: impl FnMut(usize) -> Result<R>) -> Result<ArrayRef> {
        let nulls = self.nulls();
        let mut builder = R::builder(self.result, self.rows);
        let mut added_nulls = Vec::new();
        for row in 0..self.rows {
            if row % ROWS_BETWEEN_CANCEL_CHECKS == 0 {
                self.context.cancel.check()?;
            }
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                R::skip(&mut builder);
                continue;
            }
            let value = compute(row)?;
            if value.is_null() {
                added_nulls.push(row);
            }
            value.append_to(&mut builder)?;
        }
        Ok(R::finish(builder, with_nulls_at(nulls, &added_nulls, self.rows), self.result))
    }

    pub fn map1<A: Argument<'a>, R: Outcome>(
        &self,
        mut compute: impl FnMut(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        let a = self.reader(0);
        self.map_rows(|row| compute(a(row)?))
    }

    pub fn map2<A: Argument<'a>, B: Argument<'a>, R: Outcome>(
        &self,
        mut compute: impl FnMut(A, B) -> Result<R>,
    ) -> Result<ArrayRef> {
        let (a, b) = (self.reader(0), self.reader(1));
        self.map_rows(|row| compute(a(row)?, b(row)?))
    }

    pub fn map3<A: Argument<'a>, B: Argument<'a>, C: Argument<'a>, R: Outcome>(
        &self,
        mut compute: impl FnMut(A, B, C) -> Result<R>,
    ) -> Result<ArrayRef> {
        let (a, b, c) = (self.reader(0), self.reader(1), self.reader(2));
        self.map_rows(|row| compute(a(row)?, b(row)?, c(row)?))
    }

    /// Runs `quick` over every slot, those of NULLs included, so it must not panic. It gives a
    /// result and whether that is in doubt. Only if one is, `careful` computes all the rows again.
    #[inline]
    pub fn tight1<A: Native + Argument<'a>, R: Native + Outcome>(
        &self,
        quick: impl Fn(A) -> (R, bool),
        careful: &dyn Fn(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        let values = A::slice(&self.arguments[0].array);
        match fill(values.iter().map(|&a| quick(a))) {
            Some(results) if results.len() == self.rows => Ok(R::array(results, self.nulls(), self.result)),
            _ => self.map1(careful),
        }
    }

    /// Like `tight1`, for a function that cannot fail.
    #[inline]
    pub fn total1<A: Native, R: Native>(&self, compute: impl Fn(A) -> R) -> Result<ArrayRef> {
        let results = A::slice(&self.arguments[0].array).iter().map(|&a| compute(a)).collect();
        Ok(R::array(results, self.nulls(), self.result))
    }

    /// Like `tight1`, for two arguments.
    #[inline]
    pub fn tight2<A: Native + Argument<'a>, B: Native + Argument<'a>, R: Native + Outcome>(
        &self,
        quick: impl Fn(A, B) -> (R, bool),
        careful: &dyn Fn(A, B) -> Result<R>,
    ) -> Result<ArrayRef> {
        let (left, right) = (&self.arguments[0], &self.arguments[1]);
        let results = match (A::slice(&left.array), B::slice(&right.array)) {
            (&[a], all) if left.constant => fill(all.iter().map(|&b| quick(a, b))),
            (all, &[b]) if right.constant => fill(all.iter().map(|&a| quick(a, b))),
            (left, right) => fill(left.iter().zip(right).map(|(&a, &b)| quick(a, b))),
        };
        match results {
            Some(results) if results.len() == self.rows => Ok(R::array(results, self.nulls(), self.result)),
            _ => self.map2(careful),
        }
    }
}

const ROWS_BETWEEN_CANCEL_CHECKS: usize = 64;

/// The results, unless one is in doubt.
#[inline]
fn fill<R: Native>(outcomes: impl ExactSizeIterator<Item = (R, bool)>) -> Option<Vec<R>> {
    let mut results = vec![R::default(); outcomes.len()];
    let mut doubt = false;
    for (slot, (result, doubtful)) in results.iter_mut().zip(outcomes) {
        *slot = result;
        doubt |= doubtful;
    }
    (!doubt).then_some(results)
}

fn with_nulls_at(nulls: Option<NullBuffer>, positions: &[usize], rows: usize) -> Option<NullBuffer> {
    if positions.is_empty() {
        return nulls;
    }
    let mut valid = BooleanBufferBuilder::new(rows);
    valid.append_n(rows, true);
    positions.iter().for_each(|&row| valid.set_bit(row, false));
    NullBuffer::union(nulls.as_ref(), Some(&valid.finish().into()))
}
