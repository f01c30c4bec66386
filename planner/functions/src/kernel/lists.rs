//! Arrays as arguments. A kernel sees where a row's elements are, and copies none of them.

use std::ops::Range;

use arrow::array::{Array, AsArray, StringViewArray};
use arrow::buffer::NullBuffer;
use seine_types::Result;

use super::{Argument, Invocation};

/// Arrays can be long, so a cancel is looked for often.
const CHUNK_ROWS: usize = 16;

/// The positions of one array's elements among those of its whole column.
#[derive(Clone, Copy, Default)]
pub(crate) struct List {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl List {
    #[inline]
    pub(crate) fn len(self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub(crate) fn positions(self) -> Range<usize> {
        self.start..self.end
    }
}

pub(crate) struct ListColumn<'a> {
    offsets: &'a [i32],
    /// Turns every row number into 0, for a constant.
    mask: usize,
}

impl<'a> Argument<'a> for List {
    type Column = ListColumn<'a>;

    fn open(call: &'a Invocation<'a>, position: usize) -> ListColumn<'a> {
        let operand = &call.arguments[position];
        ListColumn {
            offsets: operand.array.as_list::<i32>().value_offsets(),
            mask: operand.index(usize::MAX),
        }
    }

    #[inline]
    fn read(column: &ListColumn<'a>, row: usize) -> Result<Self> {
        let row = row & column.mask;
        Ok(Self { start: column.offsets[row] as usize, end: column.offsets[row + 1] as usize })
    }

    fn chunk_rows(_: &ListColumn<'a>) -> usize {
        CHUNK_ROWS
    }
}

/// A `text[]`.
#[derive(Clone, Copy)]
pub(crate) struct TextList<'a> {
    list: List,
    texts: &'a StringViewArray,
}

impl<'a> TextList<'a> {
    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = Option<&'a str>> {
        let nulls: Option<&NullBuffer> = self.texts.nulls();
        self.list
            .positions()
            .map(move |at| nulls.is_none_or(|nulls| nulls.is_valid(at)).then(|| self.texts.value(at)))
    }
}

impl<'a> Argument<'a> for TextList<'a> {
    type Column = (ListColumn<'a>, &'a StringViewArray);

    fn open(call: &'a Invocation<'a>, position: usize) -> Self::Column {
        let lists = call.arguments[position].array.as_list::<i32>();
        (List::open(call, position), lists.values().as_string_view())
    }

    #[inline]
    fn read((lists, texts): &Self::Column, row: usize) -> Result<Self> {
        Ok(Self { list: List::read(lists, row)?, texts })
    }

    fn chunk_rows(_: &Self::Column) -> usize {
        CHUNK_ROWS
    }
}
