//! Row-at-a-time kernels that borrow their text and bytes instead of copying them into values.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanArray, BooleanBuilder, Int32Builder,
    StringViewArray, StringViewBuilder,
};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use seine_types::ctype::Ctype;
use seine_types::memory::{ResultMeter, value_bytes};
use seine_types::{Result, Value, bail};

use crate::{Function, Invocation, SetRows, Table};

/// The longest text or bytea that a function may make.
const MAX_VALUE_BYTES: usize = (1 << 30) - 5;

/// Refuses a value before the memory for it is asked for.
pub fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "requested length too large: a value can have at most 1 GB");
    }
    Ok(())
}

enum Column<'a> {
    Text(&'a StringViewArray),
    Bytes(&'a BinaryViewArray),
    Int4(&'a [i32]),
    Int8(&'a [i64]),
    Bool(&'a BooleanArray),
    Other,
}

/// One row of arguments. The signature fixes their types, so asking for another is a bug and panics.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) call: &'a Invocation<'a>,
    pub(super) ctype: Ctype,
    columns: &'a [Column<'a>],
    number: usize,
}

impl<'a> Row<'a> {
    #[inline]
    fn place(self, argument: usize) -> (&'a Column<'a>, usize) {
        (&self.columns[argument], self.call.arguments[argument].index(self.number))
    }

    /// Whether the call has this argument, and it is not NULL.
    pub(super) fn has(self, argument: usize) -> bool {
        self.call.arguments.get(argument).is_some_and(|given| given.array.is_valid(given.index(self.number)))
    }

    #[inline]
    pub(super) fn text(self, argument: usize) -> &'a str {
        match self.place(argument) {
            (Column::Text(array), at) => array.value(at),
            _ => unreachable!("the argument is declared as text"),
        }
    }

    pub(super) fn optional_text(self, argument: usize) -> Option<&'a str> {
        self.has(argument).then(|| self.text(argument))
    }

    /// The bytes of a bytea or of text.
    #[inline]
    pub(super) fn bytes(self, argument: usize) -> &'a [u8] {
        match self.place(argument) {
            (Column::Bytes(array), at) => array.value(at),
            _ => self.text(argument).as_bytes(),
        }
    }

    #[inline]
    pub(super) fn int(self, argument: usize) -> i64 {
        match self.place(argument) {
            (Column::Int4(values), at) => values[at].into(),
            (Column::Int8(values), at) => values[at],
            _ => unreachable!("the argument is declared as an integer"),
        }
    }

    pub(super) fn optional_int(self, argument: usize) -> Option<i64> {
        self.has(argument).then(|| self.int(argument))
    }

    pub(super) fn bool(self, argument: usize) -> bool {
        matches!(self.place(argument), (Column::Bool(array), at) if array.value(at))
    }

    pub(super) fn value(self, argument: usize) -> Result<Value> {
        self.call.arguments[argument].value(self.number)
    }

    pub(super) fn list_length(self, argument: usize) -> usize {
        let operand = &self.call.arguments[argument];
        operand.array.as_list::<i32>().value_length(operand.index(self.number)) as usize
    }

    /// An array's elements; none if it is NULL.
    pub(super) fn list(self, argument: usize) -> Result<Arc<[Value]>> {
        Ok(if let Value::List(elements) = self.value(argument)? { elements } else { Arc::default() })
    }

    /// An argument of any type as a client would see it.
    pub(super) fn shown(self, argument: usize) -> Result<Option<Cow<'a, str>>> {
        Ok(match self.place(argument) {
            _ if !self.has(argument) => None,
            (Column::Text(array), at) => Some(array.value(at).into()),
            _ => Some(
                seine_types::to_text(&self.value(argument)?, &self.call.types[argument], self.call.context)?
                    .into(),
            ),
        })
    }
}

/// One row's result.
pub(super) enum Cell<'a> {
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Other(Value),
}

impl Cell<'_> {
    pub(super) const NULL: Self = Self::Other(Value::Null);
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),+) => {$(
        impl<'a> From<$from> for Cell<'a> {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

conversions!(&'a str => Text, String => Text, Cow<'a, str> => Text, &'a [u8] => Bytes, Vec<u8> => Bytes);
conversions!(bool => Other, i64 => Other, Vec<Value> => Other, Value => Other);

impl From<usize> for Cell<'_> {
    fn from(count: usize) -> Self {
        (count as i64).into()
    }
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::NULL, Into::into)
    }
}

enum Output {
    Text(StringViewBuilder),
    Bytes(BinaryViewBuilder),
    Int4(Int32Builder),
    Bool(BooleanBuilder),
    Values(Vec<Value>),
}

impl Output {
    fn new(layout: &DataType, rows: usize) -> Self {
        match layout {
            DataType::Utf8View => Self::Text(StringViewBuilder::with_capacity(rows)),
            DataType::BinaryView => Self::Bytes(BinaryViewBuilder::with_capacity(rows)),
            DataType::Int32 => Self::Int4(Int32Builder::with_capacity(rows)),
            DataType::Boolean => Self::Bool(BooleanBuilder::with_capacity(rows)),
            _ => Self::Values(Vec::with_capacity(rows)),
        }
    }

    #[inline]
    fn push(&mut self, cell: Cell<'_>) -> Result<()> {
        match (self, cell) {
            (Self::Text(out), Cell::Text(text)) => {
                check_length(text.len())?;
                out.append_value(text);
            }
            (Self::Bytes(out), Cell::Bytes(bytes)) => {
                check_length(bytes.len())?;
                out.append_value(bytes);
            }
            (Self::Text(out), Cell::Other(value)) => out.append_option(value.as_text()),
            (Self::Bytes(out), Cell::Other(value)) => out.append_option(value.as_bytes()),
            (Self::Int4(out), Cell::Other(value)) => out.append_option(value.as_int().map(|int| int as i32)),
            (Self::Bool(out), Cell::Other(value)) => out.append_option(value.as_bool()),
            (Self::Values(out), Cell::Other(value)) => out.push(value),
            _ => bail!(INTERNAL_ERROR, "a function's result does not have its declared type"),
        }
        Ok(())
    }

    fn finish(self, layout: &DataType) -> Result<ArrayRef> {
        Ok(match self {
            Self::Text(mut out) => Arc::new(out.finish()),
            Self::Bytes(mut out) => Arc::new(out.finish()),
            Self::Int4(mut out) => Arc::new(out.finish()),
            Self::Bool(mut out) => Arc::new(out.finish()),
            Self::Values(values) => Value::array(layout, &values)?,
        })
    }
}

type CellKernel = for<'a> fn(Row<'a>) -> Result<Cell<'a>>;

/// Gives the values of each column of a set.
type ColumnsKernel = fn(Row<'_>) -> Result<Vec<Vec<Value>>>;

fn columns<'a>(call: &Invocation<'a>) -> Vec<Column<'a>> {
    let column = |array: &'a ArrayRef| match array.data_type() {
        DataType::Utf8View => Column::Text(array.as_string_view()),
        DataType::BinaryView => Column::Bytes(array.as_binary_view()),
        DataType::Int32 => Column::Int4(array.as_primitive::<Int32Type>().values()),
        DataType::Int64 => Column::Int8(array.as_primitive::<Int64Type>().values()),
        DataType::Boolean => Column::Bool(array.as_boolean()),
        _ => Column::Other,
    };
    call.arguments.iter().map(|argument| column(&argument.array)).collect()
}

/// Runs a kernel on every row, or if `strict` on those without a NULL.
fn each_cell(call: &Invocation<'_>, strict: bool, ctype: Ctype, kernel: CellKernel) -> Result<ArrayRef> {
    let (columns, layout) = (columns(call), call.result.layout());
    let skipped = if strict { call.nulls() } else { None };
    let mut output = Output::new(&layout, call.rows);
    let mut meter = ResultMeter::new(&call.context.memory);
    for number in 0..call.rows {
        call.context.cancel.check()?;
        let skip = skipped.as_ref().is_some_and(|nulls| nulls.is_null(number));
        let cell = if skip { Cell::NULL } else { kernel(Row { call, ctype, columns: &columns, number })? };
        meter.add(match &cell {
            Cell::Text(text) => text.len(),
            Cell::Bytes(bytes) => bytes.len(),
            Cell::Other(value) => value_bytes(value),
        })?;
        output.push(cell)?;
    }
    output.finish(&layout)
}

fn set_rows(call: &Invocation<'_>, strict: bool, ctype: Ctype, kernel: ColumnsKernel) -> Result<SetRows> {
    if strict && call.nulls().is_some_and(|nulls| nulls.is_null(0)) {
        return Ok(Box::new(std::iter::empty()));
    }
    let layouts = match call.result.layout() {
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type().clone()).collect(),
        single => vec![single],
    };
    let values = kernel(Row { call, ctype, columns: &columns(call), number: 0 })?;
    let arrays = layouts.iter().zip(&values).map(|(layout, values)| Value::array(layout, values));
    Ok(Box::new(std::iter::once(arrays.collect())))
}

impl Table {
    /// Declares a strict function, once for each signature.
    pub(super) fn cells(&mut self, name: &'static str, signatures: &[&str], kernel: CellKernel) {
        for signature in signatures {
            self.cell(name, signature, kernel);
        }
    }

    pub(super) fn cell(&mut self, name: &'static str, signature: &str, kernel: CellKernel) -> &mut Function {
        let ctype = self.ctype();
        self.scalar(name, signature, move |call| each_cell(call, true, ctype, kernel))
    }

    pub(super) fn cell_with_nulls(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: CellKernel,
    ) -> &mut Function {
        let ctype = self.ctype();
        self.scalar(name, signature, move |call| each_cell(call, false, ctype, kernel)).takes_nulls()
    }

    /// Declares a strict set-returning function whose rows are no bigger than its arguments.
    pub(super) fn cell_set(
        &mut self,
        name: &'static str,
        signature: &str,
        kernel: ColumnsKernel,
    ) -> &mut Function {
        let ctype = self.ctype();
        self.set(name, signature, move |call| set_rows(call, true, ctype, kernel))
    }

    pub(super) fn cell_set_with_nulls(&mut self, name: &'static str, signature: &str, kernel: ColumnsKernel) {
        let ctype = self.ctype();
        self.set(name, signature, move |call| set_rows(call, false, ctype, kernel)).takes_nulls();
    }
}
