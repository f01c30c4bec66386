//! Arguments and results whose types are known only at run time, for polymorphic and variadic functions, and
//! for those whose own work dwarfs a type check. All such kernels share one compiled loop.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use seine_types::ctype::Ctype;
use seine_types::json::Json;
use seine_types::memory::{BATCH_BYTES, value_bytes};
use seine_types::{Result, Type, Value, bail};

use super::output::ValueBuilder;
use super::{Argument, Invocation, Output, SetBatch, ViewBuilder};

pub(crate) type RowKernel = for<'a> fn(Row<'a>) -> Result<Cell<'a>>;

/// Gives the values of each column of a set.
pub(crate) type SetKernel = fn(Row<'_>) -> Result<Vec<Vec<Value>>>;

/// One row of arguments. The signature fixes their types, so asking for another is a bug and panics.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) call: &'a Invocation<'a>,
    pub(crate) ctype: Ctype,
    pub(crate) number: usize,
}

impl<'a> Argument<'a> for Row<'a> {
    type Column = &'a Invocation<'a>;

    fn open(call: &'a Invocation<'a>, _: usize) -> Self::Column {
        call
    }

    #[inline]
    fn read(call: &Self::Column, number: usize) -> Result<Self> {
        Ok(Self { call, ctype: Ctype::default(), number })
    }

    fn chunk_rows(_: &Self::Column) -> usize {
        1
    }
}

impl<'a> Row<'a> {
    /// An argument's array, and this row's position in it.
    #[inline]
    pub(crate) fn slot(self, argument: usize) -> (&'a ArrayRef, usize) {
        let operand = &self.call.arguments[argument];
        (&operand.array, operand.index(self.number))
    }

    /// Whether the call has this argument, and it is not NULL.
    #[inline]
    pub(crate) fn has(self, argument: usize) -> bool {
        self.call.arguments.get(argument).is_some_and(|given| given.array.is_valid(given.index(self.number)))
    }

    #[inline]
    pub(crate) fn text(self, argument: usize) -> &'a str {
        let (array, at) = self.slot(argument);
        array.as_string_view().value(at)
    }

    #[inline]
    pub(crate) fn optional_text(self, argument: usize) -> Option<&'a str> {
        self.has(argument).then(|| self.text(argument))
    }

    /// The bytes of a bytea or of text.
    pub(crate) fn bytes(self, argument: usize) -> &'a [u8] {
        let (array, at) = self.slot(argument);
        array.as_binary_view_opt().map_or_else(|| self.text(argument).as_bytes(), |bytes| bytes.value(at))
    }

    #[inline]
    pub(crate) fn int(self, argument: usize) -> i64 {
        let (array, at) = self.slot(argument);
        match array.as_primitive_opt::<Int32Type>() {
            Some(integers) => integers.value(at).into(),
            None => array.as_primitive::<Int64Type>().value(at),
        }
    }

    pub(crate) fn optional_int(self, argument: usize) -> Option<i64> {
        self.has(argument).then(|| self.int(argument))
    }

    pub(crate) fn bool(self, argument: usize) -> bool {
        let (array, at) = self.slot(argument);
        array.as_boolean_opt().is_some_and(|booleans| booleans.value(at))
    }

    pub(crate) fn value(self, argument: usize) -> Result<Value> {
        self.call.arguments[argument].value(self.number)
    }

    pub(crate) fn list_length(self, argument: usize) -> usize {
        let operand = &self.call.arguments[argument];
        operand.array.as_list::<i32>().value_length(operand.index(self.number)) as usize
    }

    /// An array's elements; none if it is NULL.
    pub(crate) fn list(self, argument: usize) -> Result<Arc<[Value]>> {
        Ok(if let Value::List(elements) = self.value(argument)? { elements } else { Arc::default() })
    }

    /// An argument of any type as a client would see it.
    pub(crate) fn shown(self, argument: usize) -> Result<Option<Cow<'a, str>>> {
        if !self.has(argument) {
            return Ok(None);
        }
        let (array, at) = self.slot(argument);
        Ok(Some(match array.as_string_view_opt() {
            Some(texts) if self.call.types[argument] == Type::Jsonb => Json::new(texts.value(at)).to_text(),
            Some(texts) => texts.value(at).into(),
            None => {
                seine_types::to_text(&self.value(argument)?, &self.call.types[argument], self.call.context)?
                    .into()
            }
        }))
    }
}

/// One row's result.
pub(crate) enum Cell<'a> {
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Other(Value),
}

impl Cell<'_> {
    pub(crate) const NULL: Self = Self::Other(Value::Null);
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

pub(crate) enum CellBuilder<'a> {
    Text(ViewBuilder<'a, String>),
    Bytes(ViewBuilder<'a, Vec<u8>>),
    Other(ValueBuilder<'a>),
}

impl Output for Cell<'_> {
    type Builder<'a> = CellBuilder<'a>;

    fn builder<'a>(call: &Invocation<'a>) -> CellBuilder<'a> {
        match call.result.layout() {
            DataType::Utf8View => CellBuilder::Text(ViewBuilder::new(call)),
            DataType::BinaryView => CellBuilder::Bytes(ViewBuilder::new(call)),
            _ => CellBuilder::Other(Value::builder(call)),
        }
    }

    fn append_to(self, builder: &mut CellBuilder<'_>) -> Result<bool> {
        match (builder, self) {
            (CellBuilder::Text(out), Self::Text(text)) => text.append_to(out),
            (CellBuilder::Bytes(out), Self::Bytes(bytes)) => bytes.as_ref().append_to(out),
            (CellBuilder::Text(out), Self::Other(value)) => value.as_text().append_to(out),
            (CellBuilder::Bytes(out), Self::Other(value)) => value.as_bytes().append_to(out),
            (CellBuilder::Other(out), Self::Other(value)) => value.append_to(out),
            _ => bail!(INTERNAL_ERROR, "a function's result does not have its declared type"),
        }
    }

    fn push_placeholder(builder: &mut CellBuilder<'_>) {
        match builder {
            CellBuilder::Text(out) => out.push_placeholder(),
            CellBuilder::Bytes(out) => out.push_placeholder(),
            CellBuilder::Other(out) => Value::push_placeholder(out),
        }
    }

    fn finish(builder: CellBuilder<'_>, nulls: Option<NullBuffer>, ty: &Type) -> Result<ArrayRef> {
        match builder {
            CellBuilder::Text(out) => out.finish(nulls),
            CellBuilder::Bytes(out) => out.finish(nulls),
            CellBuilder::Other(out) => Value::finish(out, nulls, ty),
        }
    }
}

/// Runs a kernel on every row, or if `strict` on those without a NULL.
pub(crate) fn dynamic_rows(
    call: &Invocation<'_>,
    strict: bool,
    ctype: Ctype,
    kernel: RowKernel,
) -> Result<ArrayRef> {
    call.map_except(call.nulls().filter(|_| strict), |row| kernel(Row { ctype, ..row }))
}

pub(crate) fn dynamic_set(
    call: &Invocation<'_>,
    strict: bool,
    ctype: Ctype,
    kernel: SetKernel,
) -> Result<SetBatch> {
    let layouts = match call.result.layout() {
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type().clone()).collect(),
        single => vec![single],
    };
    let skipped = call.nulls().filter(|_| strict);
    let mut columns = vec![Vec::new(); layouts.len()];
    let mut lengths = Vec::new();
    let mut rows = 0;
    let mut bytes = 0;
    for number in 0..call.rows {
        call.context.cancel.check()?;
        let is_skipped = skipped.as_ref().is_some_and(|nulls| nulls.is_null(number));
        let set = if is_skipped { Vec::new() } else { kernel(Row { call, ctype, number })? };
        let length = set.first().map_or(0, Vec::len);
        lengths.push(length);
        rows += length;
        bytes += set.iter().flatten().map(value_bytes).sum::<usize>();
        columns.iter_mut().zip(set).for_each(|(column, values)| column.extend(values));
        if rows >= SetBatch::FULL_ROWS || bytes >= BATCH_BYTES {
            break;
        }
    }
    let columns = layouts.iter().zip(&columns).map(|(layout, values)| Value::array(layout, values));
    Ok(SetBatch { lengths, columns: columns.collect::<Result<_>>()? })
}
