//! How much memory batches take.
//!
//! Arrays share buffers: a slice keeps all of its parent alive, and a filtered column of text keeps the
//! text of the rows that it dropped. So what a batch's own rows take and what it pins can differ widely.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, ListArray, MutableArrayData, RecordBatch, RecordBatchOptions,
    StructArray, make_array,
};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use foldhash::HashSet;

use super::array_bytes;
use crate::Result;

const VIEW_BYTES: usize = 16;
/// What an array takes beside its buffers, roughly.
const ARRAY_OVERHEAD_BYTES: usize = 200;
/// A column is copied if it pins this many times its own size. A batch of a whole block is not.
const MAX_PINNED_RATIO: usize = 5;
const MIN_PINNED_BYTES: usize = 4 << 10;

/// What a rearranged copy of a batch takes. The copy shares the text, and has views of its own.
pub fn view_bytes(batch: &RecordBatch) -> usize {
    let column_bytes = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View | DataType::BinaryView => column.len() * VIEW_BYTES,
        _ => array_bytes(column),
    };
    batch.columns().iter().map(column_bytes).sum()
}

/// A copy that shares nothing.
pub fn compacted(batch: &RecordBatch) -> Result<RecordBatch> {
    with_columns(batch, batch.columns().iter().map(compacted_array).collect::<Result<_>>()?)
}

fn with_columns(batch: &RecordBatch, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

fn compacted_array(array: &ArrayRef) -> Result<ArrayRef> {
    let data = array.to_data();
    let mut copy = MutableArrayData::new(vec![&data], false, data.len());
    copy.try_extend(0, 0, data.len())?;
    let copy = make_array(copy.freeze());
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(copy.as_string_view().gc()),
        DataType::BinaryView => Arc::new(copy.as_binary_view().gc()),
        DataType::List(_) => {
            let (field, offsets, values, nulls) = copy.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(field, offsets, compacted_array(&values)?, nulls)?)
        }
        DataType::Struct(_) => {
            let (fields, columns, nulls) = copy.as_struct().clone().into_parts();
            let columns = columns.iter().map(compacted_array).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields, columns, nulls, array.len())?)
        }
        _ => copy,
    })
}

/// Counts what some batches pin, each buffer once. Start a new one when they are dropped.
#[derive(Debug, Default)]
pub struct Tally {
    addresses: HashSet<usize>,
}

impl Tally {
    /// The batch to keep, which is a copy of any column that pins far more than it uses, and what it adds.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<(RecordBatch, usize)> {
        let mut columns = batch.columns().to_vec();
        let mut bytes = 0;
        let mut unseen = Vec::new();
        for column in &mut columns {
            self.find_unseen(&column.to_data(), &mut unseen);
            let pinned: usize = unseen.iter().map(|(_, bytes)| bytes).sum();
            if pinned > MIN_PINNED_BYTES && pinned > MAX_PINNED_RATIO * array_bytes(column) {
                *column = compacted_array(column)?;
                unseen.clear();
                self.find_unseen(&column.to_data(), &mut unseen);
            }
            bytes += ARRAY_OVERHEAD_BYTES;
            bytes +=
                unseen.drain(..).filter(|(at, _)| self.addresses.insert(*at)).map(|new| new.1).sum::<usize>();
        }
        Ok((with_columns(batch, columns)?, bytes.max(ARRAY_OVERHEAD_BYTES)))
    }

    /// Adds the address and size of each buffer that has not been counted.
    fn find_unseen(&self, data: &ArrayData, unseen: &mut Vec<(usize, usize)>) {
        let place = |buffer: &Buffer| (buffer.data_ptr().as_ptr().addr(), buffer.capacity());
        let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer())).map(place);
        unseen.extend(buffers.filter(|(address, _)| !self.addresses.contains(address)));
        data.child_data().iter().for_each(|child| self.find_unseen(child, unseen));
    }
}
