//! How many bytes rows take in memory, for cutting batches and blocks by bytes as well as by rows.
//!
//! A value counts in full each time that a row has it, even if the rows share one copy, since whoever
//! formats or encodes the rows will copy it each time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, ListArray, RecordBatch};
use arrow::datatypes::{ByteViewType, DataType};

use crate::{Result, err};

/// A batch of wide rows has at most this many bytes, unless it is one row.
pub const BATCH_BYTES: usize = 4 << 20;

/// Rows up to this wide are never measured one by one: a limit on their number bounds them well enough.
pub const NARROW_ROW_BYTES: usize = 256;

const MAX_REPEATED_BYTES: usize = 8 * BATCH_BYTES;

const VIEW_BYTES: usize = size_of::<u128>();

/// An array is worth copying if it keeps alive this many times its own size, or this many bytes more.
const MAX_PINNED_RATIO: usize = 5;
const MAX_UNUSED_BYTES: usize = 2 * BATCH_BYTES;

/// The size of an array's own rows. Arrow's figure counts all of every buffer that it shares.
pub fn array_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().total_buffer_bytes_used() + array.len() * VIEW_BYTES,
        DataType::BinaryView => array.as_binary_view().total_buffer_bytes_used() + array.len() * VIEW_BYTES,
        DataType::List(_) => list_bytes(array.as_list(), 0..array.len()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| array_bytes(field)).sum(),
        layout => match layout.primitive_width() {
            Some(width) => array.len() * width,
            None => array.to_data().get_slice_memory_size().unwrap_or_default(),
        },
    }
}

fn list_bytes(lists: &ListArray, rows: Range<usize>) -> usize {
    let first = lists.offsets()[rows.start] as usize;
    let items = lists.offsets()[rows.end] as usize - first;
    let item_bytes = match lists.values().data_type().primitive_width() {
        Some(width) => items * width,
        None => array_bytes(&lists.values().slice(first, items)),
    };
    item_bytes + rows.len() * size_of::<i32>()
}

/// What a copy of some rows takes. It shares their text.
pub fn copied_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    match array.data_type() {
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let items = lists.offsets()[rows.start] as usize..lists.offsets()[rows.end] as usize;
            rows.len() * size_of::<i32>() + copied_bytes(lists.values(), items)
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| copied_bytes(field, rows.clone())).sum()
        }
        layout => rows.len() * layout.primitive_width().unwrap_or(VIEW_BYTES),
    }
}

/// Refuses to copy the arrays or records at these positions if their repeats would take far more than a batch may.
/// An expression that fails so is computed again for fewer rows.
pub fn check_repeats(values: &dyn Array, positions: impl Iterator<Item = usize>) -> Result<()> {
    if !values.data_type().is_nested() {
        return Ok(());
    }
    let bytes: usize = positions.map(|at| copied_bytes(values, at..at + 1)).sum();
    if bytes > copied_bytes(values, 0..values.len()) + MAX_REPEATED_BYTES {
        return Err(err!(OUT_OF_MEMORY, "out of memory")
            .detail(format!("Repeating a large value for many rows needs {} kB at once.", bytes >> 10)));
    }
    Ok(())
}

/// The size of a batch's own rows.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_bytes(column)).sum()
}

/// Tells `visit` the size of the value at each position.
pub fn each_value_bytes(
    array: &dyn Array,
    positions: impl Iterator<Item = usize>,
    mut visit: impl FnMut(usize),
) {
    let views = match array.data_type() {
        DataType::Utf8View => array.as_string_view().views(),
        DataType::BinaryView => array.as_binary_view().views(),
        DataType::List(_) => {
            let lists = array.as_list();
            return positions.for_each(|at| visit(list_bytes(lists, at..at + 1)));
        }
        DataType::Struct(_) => return positions.for_each(|at| visit(array_bytes(&array.slice(at, 1)))),
        other => {
            let bytes = other.primitive_width().unwrap_or(1);
            return positions.for_each(|_| visit(bytes));
        }
    };
    // A view starts with its value's length.
    positions.for_each(|at| visit(VIEW_BYTES + views[at] as u32 as usize));
}

/// Adds the size of the value at each position to that of its row.
pub fn add_value_bytes(array: &dyn Array, positions: impl Iterator<Item = usize>, rows: &mut [usize]) {
    let mut row = 0;
    each_value_bytes(array, positions, |bytes| {
        rows[row] += bytes;
        row += 1;
    });
}

/// The size of the largest value.
pub fn widest_value_bytes(array: &dyn Array) -> usize {
    array.data_type().primitive_width().unwrap_or_else(|| {
        let mut widest = 0;
        each_value_bytes(array, 0..array.len(), |bytes| widest = widest.max(bytes));
        widest
    })
}

/// Cuts a batch of wide rows into slices of a few megabytes, without copying.
pub fn slices_by_bytes(batch: RecordBatch) -> Vec<RecordBatch> {
    if batch_bytes(&batch) <= BATCH_BYTES {
        return vec![batch];
    }
    let mut sizes = vec![0; batch.num_rows()];
    batch.columns().iter().for_each(|column| add_value_bytes(column, 0..batch.num_rows(), &mut sizes));
    cut(&sizes).into_iter().map(|rows| batch.slice(rows.start, rows.len())).collect()
}

/// Cuts rows of these sizes into batches of at most [`BATCH_BYTES`].
pub fn cut(row_bytes: &[usize]) -> Vec<Range<usize>> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut total = 0;
    for (row, &bytes) in row_bytes.iter().enumerate() {
        if total + bytes > BATCH_BYTES && row > start {
            batches.push(start..row);
            start = row;
            total = 0;
        }
        total += bytes;
    }
    batches.push(start..row_bytes.len());
    batches
}

/// Copies strings out of the bigger buffers that they would otherwise keep alive.
pub fn compact(array: ArrayRef) -> ArrayRef {
    /// A copy has each repeated string again, so it may be the larger.
    fn copy_if_smaller<T: ByteViewType>(strings: &GenericByteViewArray<T>) -> Option<ArrayRef> {
        let pinned: usize = strings.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
        (strings.total_buffer_bytes_used() < pinned).then(|| Arc::new(strings.gc()) as ArrayRef)
    }
    let copy = match array.data_type() {
        DataType::Utf8View => copy_if_smaller(array.as_string_view()),
        DataType::BinaryView => copy_if_smaller(array.as_binary_view()),
        DataType::List(_) => {
            let (field, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            Some(Arc::new(ListArray::new(field, offsets, compact(items), nulls)) as ArrayRef)
        }
        _ => None,
    };
    copy.unwrap_or(array)
}

/// Compacts an array of `own_bytes` only if it keeps much more alive, as the rows that a filter left do.
pub fn release_unused(array: &ArrayRef, own_bytes: usize) -> ArrayRef {
    let pinned = array.get_buffer_memory_size();
    let is_wasteful = pinned > MAX_PINNED_RATIO * own_bytes || pinned > 2 * own_bytes + MAX_UNUSED_BYTES;
    if is_wasteful { compact(array.clone()) } else { array.clone() }
}
