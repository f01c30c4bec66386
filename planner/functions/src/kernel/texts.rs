//! Loops for kernels that append each row's text, or array of texts, to the result in place.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use seine_types::memory::ResultMeter;
use seine_types::scalar::utf8;
use seine_types::{ColumnOutput, EvalContext, Result, Type, bail};

use super::{Argument, Invocation, ViewBuilder, with_nulls_at};

/// The elements of the `text[]` that is being built.
pub(crate) struct TextElements<'a> {
    texts: ViewBuilder<'a, String>,
    row: usize,
    count: usize,
    null_positions: Vec<usize>,
    meter: ResultMeter<'a>,
}

impl TextElements<'_> {
    /// A slice of the call's first argument is shared, not copied.
    #[inline]
    pub(crate) fn push(&mut self, element: Option<&str>) -> Result<()> {
        self.meter.add(size_of::<u128>())?;
        if element.is_none() {
            self.null_positions.push(self.count);
        }
        self.count += 1;
        self.texts.push_from_row(element.unwrap_or(""), self.row)
    }
}

impl<'a> Invocation<'a> {
    /// Makes text of each row that is not `skipped`. `write` appends to a buffer, and must leave what is there
    /// alone. For NULL it appends nothing and returns false.
    #[inline]
    pub(crate) fn map_text<A: Argument<'a>>(
        &'a self,
        skipped: Option<NullBuffer>,
        mut write: impl FnMut(A, &mut String) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut builder = ViewBuilder::<String>::new(self);
        let nulls = self.for_each_row(skipped, |_, arguments| {
            builder.write(|out| arguments.map_or(Ok(true), |arguments| write(arguments, out)))?
        })?;
        builder.finish(nulls)
    }

    /// Grows the buffer for `more` bytes of a text that began at `start`, unless that would be too large.
    #[inline]
    pub(crate) fn make_room(&self, out: &mut String, start: usize, more: usize) -> Result<()> {
        if out.len() + more > out.capacity() {
            self.check_size(out.len() - start + more)?;
            out.reserve(more);
        }
        Ok(())
    }

    /// [`Self::map_text`] for a strict function that never gives NULL itself.
    #[inline]
    pub(crate) fn append_text<A: Argument<'a>>(
        &'a self,
        mut write: impl FnMut(A, &mut String) -> Result<()>,
    ) -> Result<ArrayRef> {
        self.map_text(self.nulls(), |arguments, out| write(arguments, out).map(|()| true))
    }

    /// As [`Self::map_text`], for a `text[]`.
    #[inline]
    pub(crate) fn map_text_lists<A: Argument<'a>>(
        &'a self,
        skipped: Option<NullBuffer>,
        mut write: impl FnMut(A, &mut TextElements<'a>) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let mut elements = TextElements {
            texts: ViewBuilder::new(self),
            row: 0,
            count: 0,
            null_positions: Vec::new(),
            meter: ResultMeter::new(&self.context.memory),
        };
        let mut lengths = Vec::with_capacity(self.rows);
        let nulls = self.for_each_row(skipped, |row, arguments| {
            let before = elements.count;
            elements.row = row;
            let is_valid = arguments.map_or(Ok(true), |arguments| write(arguments, &mut elements));
            lengths.push(elements.count - before);
            is_valid
        })?;
        let texts = elements.texts.finish(with_nulls_at(None, &elements.null_positions, elements.count))?;
        list_array(&Type::Text, lengths, texts, nulls)
    }
}

/// Cuts a column of elements into arrays of these lengths.
pub(crate) fn list_array(
    element: &Type,
    lengths: Vec<usize>,
    elements: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if i32::try_from(elements.len()).is_err() {
        bail!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed");
    }
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(ListArray::try_new(element.list_field(), offsets, elements, nulls)?))
}

/// A column's values as a client would see them.
pub(crate) fn output_texts(values: &ArrayRef, ty: &Type, context: &EvalContext) -> Result<ArrayRef> {
    if *ty != Type::Jsonb && *values.data_type() == Type::Text.layout() {
        return Ok(values.clone());
    }
    let output = ColumnOutput::text(values, ty, context)?;
    let call = Invocation { arguments: &[], types: &[], result: &Type::Text, rows: values.len(), context };
    let mut builder = ViewBuilder::<String>::new(&call);
    let mut text = Vec::new();
    for row in 0..values.len() {
        context.cancel.check()?;
        text.clear();
        if !output.is_null(row) {
            output.write(row, &mut text)?;
        }
        builder.push(utf8(&text)?)?;
    }
    builder.finish(values.nulls().cloned())
}
