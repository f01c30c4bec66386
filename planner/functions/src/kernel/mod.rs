//! Scalar kernels. A kernel is a Rust function of one row, whose types are those of its SQL signature:
//!
//! ```text
//! registry.scalar("strpos", "text, text -> int4", kernel!(|text: &str, part: &str| Ok(...)));
//! ```
//!
//! [`Invocation::map`] makes a monomorphic loop of it, which skips NULLs, reads columns and constants
//! alike, and looks for a cancel between chunks of rows. `argument` and `output` list the types.
//!
//! [`kernel!`] is short for `|call| call.map(...)`. Write that out to do something once for a batch, such as
//! to choose a loop, or to parse a constant pattern or unit with [`Invocation::prepare`].
//!
//! A kernel that builds text, or an array of texts, appends to the result in place: see `texts`.
//! Arithmetic on fixed-width values has loops without branches, in `vectorized`. Polymorphic and variadic
//! functions take a [`Row`], whose types are known only at run time.

mod argument;
mod decimal;
mod dynamic;
mod interrupt;
mod lists;
mod output;
mod texts;
mod vectorized;
mod views;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, Datum};
use arrow::buffer::NullBuffer;
use seine_types::memory::ResultMeter;
use seine_types::vector::Vector;
use seine_types::{EvalContext, Result, Type, Value};

pub(crate) use argument::{Argument, Native};
pub(crate) use dynamic::{Cell, Row, RowKernel, SetKernel, dynamic_rows, dynamic_set};
pub(crate) use interrupt::{COSTLY_VALUE_BYTES, LARGE_VALUE_BYTES, interruptible, run_detached};
pub(crate) use lists::{List, TextList};
pub(crate) use output::Output;
pub(crate) use texts::{list_array, output_texts};
pub use views::check_length;
pub(crate) use views::{ViewBuilder, write_text};

/// Makes a kernel of a closure whose parameters are the SQL function's, and which returns a `Result`.
/// A name before the closure is bound to the [`Invocation`].
#[macro_export]
macro_rules! kernel {
    ($call:ident, || $body:expr) => {
        move |$call: &$crate::Invocation<'_>| $call.map(|()| $body)
    };
    ($call:ident, |$($name:tt $(: $ty:ty)?),+| $body:expr) => {
        move |$call: &$crate::Invocation<'_>| {
            $call.map(|($($name,)+): ($($crate::kernel!(@type $($ty)?),)+)| $body)
        }
    };
    (@type $ty:ty) => { $ty };
    (@type) => { _ };
    (| $($closure:tt)+) => { $crate::kernel!(call, | $($closure)+) };
    (|| $body:expr) => { $crate::kernel!(call, || $body) };
}

/// The rows of a set-returning function for one row of arguments, a chunk of columns at a time.
pub type SetRows = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send>;

/// The rows of a set-returning function for some of the first rows of its arguments.
pub struct SetBatch {
    /// How many rows each row of arguments gives. Empty if the first gives too many to make at once.
    pub lengths: Vec<usize>,
    pub columns: Vec<ArrayRef>,
}

impl SetBatch {
    /// A kernel takes no more rows of arguments once it has made this many rows.
    pub(crate) const FULL_ROWS: usize = 8192;
}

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
        Vector::Constant { value: self.array.clone(), rows }.flat()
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

    /// Computes each row in which no argument is NULL. The others give NULL.
    #[inline]
    pub fn map<A: Argument<'a>, R: Output>(
        &'a self,
        compute: impl FnMut(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        self.map_except(self.nulls(), compute)
    }

    /// Computes every row, for a function that is not strict. Each parameter must be able to hold a NULL.
    #[inline]
    pub fn map_with_nulls<A: Argument<'a>, R: Output>(
        &'a self,
        compute: impl FnMut(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        self.map_except(None, compute)
    }

    fn map_except<A: Argument<'a>, R: Output>(
        &'a self,
        skipped: Option<NullBuffer>,
        mut compute: impl FnMut(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        let mut builder = R::builder(self);
        let nulls = self.for_each_row(skipped, |_, arguments| match arguments {
            Some(arguments) => compute(arguments)?.append_to(&mut builder),
            None => {
                R::push_placeholder(&mut builder);
                Ok(true)
            }
        })?;
        R::finish(builder, nulls, self.result)
    }

    /// Visits each row with its arguments, or with `None` if it is `skipped`. Gives the result's NULLs: the skipped
    /// rows, and those for which `visit` returned false.
    #[inline]
    pub(crate) fn for_each_row<A: Argument<'a>>(
        &'a self,
        skipped: Option<NullBuffer>,
        mut visit: impl FnMut(usize, Option<A>) -> Result<bool>,
    ) -> Result<Option<NullBuffer>> {
        let columns = A::open(self, 0);
        let chunk_rows = A::chunk_rows(&columns);
        let mut null_results = Vec::new();
        for start in (0..self.rows).step_by(chunk_rows) {
            self.context.cancel.check()?;
            for row in start..self.rows.min(start + chunk_rows) {
                let is_skipped = skipped.as_ref().is_some_and(|skipped| skipped.is_null(row));
                if !visit(row, if is_skipped { None } else { Some(A::read(&columns, row)?) })? {
                    null_results.push(row);
                }
            }
        }
        Ok(with_nulls_at(skipped, &null_results, self.rows))
    }

    /// Refuses a result that is too long, or that would not fit in memory, before it is made.
    #[inline]
    pub(crate) fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes < LARGE_VALUE_BYTES {
            return Ok(());
        }
        check_length(bytes)?;
        self.context.cancel.check()?;
        ResultMeter::new(&self.context.memory).add(bytes)
    }

    /// The prepare step for one argument, such as a pattern, a unit or a format.
    pub fn prepare<T, F>(&self, position: usize, prepare: F) -> PreparedArgument<T, F> {
        PreparedArgument { constant: self.arguments[position].constant, last: None, prepare }
    }

    /// The prepare step for the arguments from this one on, which may be none.
    pub fn prepare_rest<T, F>(&self, position: usize, prepare: F) -> PreparedArgument<T, F> {
        let constant = self.arguments[position..].iter().all(|argument| argument.constant);
        PreparedArgument { constant, last: None, prepare }
    }
}

/// Prepares a constant argument once for a batch, and any other for each row. It waits for the first row
/// that needs it, so that a bad constant raises no error in a batch of NULLs.
pub struct PreparedArgument<T, F> {
    constant: bool,
    last: Option<T>,
    prepare: F,
}

impl<T, F> PreparedArgument<T, F> {
    #[inline]
    pub fn get<A>(&mut self, argument: A) -> Result<&T>
    where
        F: FnMut(A) -> Result<T>,
    {
        if !self.constant {
            self.last = None;
        }
        Ok(match &mut self.last {
            Some(prepared) => prepared,
            empty => empty.insert((self.prepare)(argument)?),
        })
    }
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
