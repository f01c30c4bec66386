//! Results of text and bytes. A slice of the first argument shares that argument's buffer, and
//! [`write_text`] appends to the result's own, so neither allocates for a row.

use std::borrow::Cow;
use std::cell::RefMut;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, GenericByteViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{BinaryViewType, ByteViewType, StringViewType};
use seine_types::memory::ResultMeter;
use seine_types::{EvalContext, Interval, Result, Type, bail};

use super::{Invocation, Output};

/// A view holds a value of this many bytes itself.
const INLINE_BYTES: usize = 12;
/// When a block reaches this size, its memory is counted and a cancel is looked for.
const BLOCK_BYTES: usize = 256 << 10;

/// The longest text or bytea that a function may make.
const MAX_VALUE_BYTES: usize = (1 << 30) - 5;

/// Refuses a value before the memory for it is asked for.
pub fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "requested length too large: a value can have at most 1 GB");
    }
    Ok(())
}

/// Arrow's view of a value that is at this place, if it is not inline. Arrow's own `make_view` jumps on the exact
/// length, which is mispredicted where lengths vary. This reads two words that may overlap.
#[inline]
fn view_of(bytes: &[u8], buffer: u32, offset: u32) -> u128 {
    let length = bytes.len();
    let word = |word: &[u8; 4]| u64::from(u32::from_le_bytes(*word));
    let content = match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), _) if length > INLINE_BYTES => {
            u128::from(word(first)) | u128::from(buffer) << 32 | u128::from(offset) << 64
        }
        (_, Some(last)) if let Some(first) = bytes.first_chunk() => {
            u128::from(u64::from_le_bytes(*first))
                | u128::from(word(last) >> (8 * (INLINE_BYTES - length))) << 64
        }
        (Some(first), Some(last)) => u128::from(word(first) | word(last) << (8 * (length - 4))),
        _ => u128::from(bytes.iter().rev().fold(0, |content, &byte| content << 8 | u32::from(byte))),
    };
    content << 32 | length as u128
}

/// The block being filled. Text goes in a `String`, so that it is UTF-8 by construction.
pub trait Block: Default + AsRef<[u8]> + Into<Vec<u8>> {
    type Layout: ByteViewType;
    type Slice: AsRef<[u8]> + ?Sized;
    fn append(&mut self, value: &Self::Slice);
    fn truncate(&mut self, length: usize);
}

impl Block for String {
    type Layout = StringViewType;
    type Slice = str;

    #[inline]
    fn append(&mut self, value: &str) {
        self.push_str(value);
    }

    #[inline]
    fn truncate(&mut self, length: usize) {
        self.truncate(length);
    }
}

impl Block for Vec<u8> {
    type Layout = BinaryViewType;
    type Slice = [u8];

    #[inline]
    fn append(&mut self, value: &[u8]) {
        self.extend_from_slice(value);
    }

    #[inline]
    fn truncate(&mut self, length: usize) {
        self.truncate(length);
    }
}

pub struct ViewBuilder<'a, B: Block> {
    views: Vec<u128>,
    sealed: Vec<Buffer>,
    block: B,
    /// The first argument, if it has the result's layout and a value for each row.
    source: Option<&'a GenericByteViewArray<B::Layout>>,
    /// Where the source's buffers start in `sealed`, once a result has shared one.
    shared_from: Option<usize>,
    meter: ResultMeter<'a>,
    context: &'a EvalContext,
}

impl<'a, B: Block> ViewBuilder<'a, B> {
    pub(crate) fn new(call: &Invocation<'a>) -> Self {
        let first = call.arguments.first().filter(|first| !first.constant);
        Self {
            views: Vec::with_capacity(call.rows),
            sealed: Vec::new(),
            block: B::default(),
            source: first.and_then(|first| first.array.as_byte_view_opt()),
            shared_from: None,
            meter: ResultMeter::new(&call.context.memory),
            context: call.context,
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, value: &B::Slice) -> Result<()> {
        self.push_from_row(value, self.views.len())
    }

    /// Adds a value that may be a slice of this row of the first argument.
    #[inline]
    pub(super) fn push_from_row(&mut self, value: &B::Slice, row: usize) -> Result<()> {
        let bytes = value.as_ref();
        if bytes.len() <= INLINE_BYTES {
            self.views.push(view_of(bytes, 0, 0));
            return Ok(());
        }
        if let Some((buffer, offset)) = self.find_in_source(bytes, row) {
            let first = match self.shared_from {
                Some(first) => first,
                None => self.share_source()?,
            };
            self.views.push(view_of(bytes, (first + buffer) as u32, offset));
            return Ok(());
        }
        check_length(bytes.len())?;
        self.write(|block| block.append(value))
    }

    #[inline]
    pub(crate) fn push_placeholder(&mut self) {
        self.views.push(0);
    }

    /// The buffer and offset of these bytes, if they lie in the buffer of this row's first argument.
    #[inline]
    fn find_in_source(&self, bytes: &[u8], row: usize) -> Option<(usize, u32)> {
        let source = self.source?;
        let index = (source.views()[row] >> 64) as u32 as usize;
        let buffer = source.data_buffers().get(index)?;
        let offset = u32::try_from(bytes.as_ptr().addr().checked_sub(buffer.as_ptr().addr())?).ok()?;
        (offset as usize + bytes.len() <= buffer.len()).then_some((index, offset))
    }

    #[cold]
    fn share_source(&mut self) -> Result<usize> {
        self.seal()?;
        let first = self.sealed.len();
        self.sealed.extend(self.source.iter().flat_map(|source| source.data_buffers().iter().cloned()));
        Ok(*self.shared_from.insert(first))
    }

    /// The next value is whatever `append` adds to the block.
    #[inline]
    pub(super) fn write<T>(&mut self, append: impl FnOnce(&mut B) -> T) -> Result<T> {
        let start = self.block.as_ref().len();
        let outcome = append(&mut self.block);
        let bytes = &self.block.as_ref()[start..];
        self.views.push(view_of(bytes, self.sealed.len() as u32, start as u32));
        if bytes.len() <= INLINE_BYTES {
            self.block.truncate(start);
        } else if start + bytes.len() >= BLOCK_BYTES {
            check_length(bytes.len())?;
            self.seal()?;
        }
        Ok(outcome)
    }

    #[cold]
    fn seal(&mut self) -> Result<()> {
        let mut bytes: Vec<u8> = std::mem::take(&mut self.block).into();
        if !bytes.is_empty() {
            bytes.shrink_to_fit();
            self.meter.add(bytes.len())?;
            self.sealed.push(Buffer::from_vec(bytes));
        }
        self.context.cancel.check()
    }

    pub(crate) fn finish(mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        self.seal()?;
        // SAFETY: `view_of` made each view from the bytes that it points to, and blocks are only appended
        // to. For text, those bytes were a whole `str`. Checking takes over a quarter of the time of
        // `max(upper(name))` and `max(left(name, 5))`.
        Ok(Arc::new(unsafe {
            GenericByteViewArray::<B::Layout>::new_unchecked(self.views.into(), self.sealed, nulls)
        }))
    }
}

/// A text result that `append` adds to the end of the output buffer. It must leave what is there alone.
pub(crate) fn write_text<F: FnOnce(&mut String)>(append: F) -> WrittenText<F> {
    WrittenText(append)
}

pub(crate) struct WrittenText<F>(F);

macro_rules! outputs {
    ($({$($generics:tt)*} $block:ty, $rust:ty: |$value:ident, $builder:ident| $push:expr;)+) => {$(
        impl<$($generics)*> Output for $rust {
            type Builder<'a> = ViewBuilder<'a, $block>;

            fn builder<'a>(call: &Invocation<'a>) -> Self::Builder<'a> {
                ViewBuilder::new(call)
            }

            #[inline]
            fn append_to(self, $builder: &mut Self::Builder<'_>) -> Result<bool> {
                let $value = self;
                $push.map(|()| true)
            }

            #[inline]
            fn push_placeholder(builder: &mut Self::Builder<'_>) {
                builder.push_placeholder();
            }

            fn finish(builder: Self::Builder<'_>, nulls: Option<NullBuffer>, _: &Type) -> Result<ArrayRef> {
                builder.finish(nulls)
            }
        }
    )+};
}

outputs! {
    {} String, &str: |text, builder| builder.push(text);
    {} String, String: |text, builder| builder.push(&text);
    {} String, Cow<'_, str>: |text, builder| builder.push(&text);
    {F: FnOnce(&mut String)} String, WrittenText<F>: |text, builder| builder.write(text.0);
    {} Vec<u8>, &[u8]: |bytes, builder| builder.push(bytes);
    {} Vec<u8>, Vec<u8>: |bytes, builder| builder.push(&bytes);
    {} Vec<u8>, RefMut<'_, Vec<u8>>: |bytes, builder| builder.push(&bytes);
    {const N: usize} Vec<u8>, [u8; N]: |bytes, builder| builder.push(&bytes);
    {} Vec<u8>, Cow<'_, [u8]>: |bytes, builder| builder.push(&bytes);
    {} Vec<u8>, Interval: |interval, builder| builder.write(|block| block.extend_from_slice(&interval.to_bytes()));
}
