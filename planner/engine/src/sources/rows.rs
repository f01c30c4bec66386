//! Tracks the rows of a source's file as they are loaded. It skips the rows that were loaded before, checks that they
//! have not changed, and builds a summary of all the rows for the next load.
//!
//! It sees values, not bytes, so it works alike for every format, encoding and compression. The hashes are stored:
//! changing how they are made makes every loaded file look rewritten.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringViewArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use foldhash::HashSet;
use seine_tables::catalog::{Relation, RowSummary};
use seine_types::json::Json;
use seine_types::{EvalContext, Result, Type, Value, err};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::ranges;

const SAMPLE_ROWS: usize = 32;
/// Bounds the memory for looking up a rewritten file's rows in the table, to about 70 MB.
pub(crate) const MAX_KEPT_HASHES: usize = 3_000_000;

/// Hashes of the sampled rows that a rewritten file contained before.
#[derive(Clone, Debug)]
pub(crate) struct EarlierRows {
    /// As in a [`RowSummary`], if there is one.
    pub(crate) types: Option<u64>,
    pub(crate) hashes: HashSet<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct RowTracker {
    /// The rows that the file must begin with.
    known: RowSummary,
    /// The last known row may have changed, and is then loaded again.
    reloads_last: bool,
    /// Earlier rows, which must not appear among the new rows.
    earlier_rows: Option<EarlierRows>,
    /// The hashes of the first [`MAX_KEPT_HASHES`] new rows. They are kept only for a rewritten file.
    pub(crate) new_hashes: Vec<u64>,
    /// The table's columns that the file has, ascending. Rows are hashed in this order, whatever the file's is.
    pub(crate) positions: Vec<usize>,
    /// The place of each of those in a batch.
    places: Vec<usize>,
    /// The reading is to stop after the known rows.
    only_verifies: bool,
    /// The file has columns that are not loaded, and so not hashed.
    pub(crate) omits_columns: bool,
    pub(crate) skipped_rows: u64,
    pub(crate) summary: RowSummary,
    running_hash: u64,
    mismatch: Option<Mismatch>,
}

/// Why a tracker stopped a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mismatch {
    /// The file does not begin with the known rows.
    KnownRows,
    /// The file begins with the known rows except the last one, which has this number.
    LastRow(u64),
    /// The row with this number was in the file's earlier contents.
    Repeats(u64),
    /// The earlier rows had other types, and cannot be compared.
    Types,
}

impl RowTracker {
    pub(crate) fn new(known: RowSummary, reloads_last: bool, earlier_rows: Option<EarlierRows>) -> Self {
        Self { skipped_rows: known.count, known, reloads_last, earlier_rows, ..Self::default() }
    }

    /// A tracker that loads no row, and only builds the summary.
    pub(crate) fn dry_run() -> Self {
        Self { skipped_rows: u64::MAX, ..Self::default() }
    }

    /// A tracker that loads no row, and stops the reading with an error once it has seen the known rows.
    pub(crate) fn verifying(known: RowSummary) -> Self {
        Self { known, only_verifies: true, ..Self::dry_run() }
    }

    /// Why the load must be rolled back, if it must. `has_ended` says whether every row was read.
    pub(crate) fn mismatch(&self, has_ended: bool) -> Option<Mismatch> {
        let is_short = has_ended && self.summary.count < self.known.count;
        self.mismatch.or(is_short.then_some(Mismatch::KnownRows))
    }

    /// Takes the file's next rows, and returns how many at their start are to be left out.
    pub(crate) fn track(
        &mut self,
        batch: &RecordBatch,
        table: &Relation,
        columns: &[(String, Type)],
        context: &EvalContext,
    ) -> Result<usize> {
        let rows_before = self.summary.count;
        if rows_before == 0 {
            let mut order: Vec<_> = (columns.iter().enumerate())
                .filter_map(|(place, (name, _))| Some((table.position_of(name)?, place)))
                .collect();
            order.sort_unstable();
            (self.positions, self.places) = order.into_iter().unzip();
            self.summary.types = self.places.iter().map(|&place| &columns[place].1).fold(0, |hash, ty| {
                chain_hash(
                    chain_hash(hash, seine_types::oid(ty, context).0.into()),
                    seine_types::modifier(ty) as u64,
                )
            });
        }
        let values: Vec<_> =
            self.places.iter().map(|&place| as_hashed(batch.column(place), &columns[place].1)).collect();
        ranges::widen(&mut self.summary.ranges, &values);
        for hash in hash_rows(&values, batch.num_rows())? {
            self.add_row(hash);
            self.mismatch = self.compare_row(hash);
            if self.mismatch.is_some() || self.only_verifies && self.summary.count == self.known.count {
                return Err(err!(DATA_EXCEPTION, "the file's rows were loaded before"));
            }
        }
        Ok(self.skipped_rows.saturating_sub(rows_before).min(batch.num_rows() as u64) as usize)
    }

    fn add_row(&mut self, hash: u64) {
        let summary = &mut self.summary;
        summary.count += 1;
        if summary.count == 1 {
            summary.first = hash;
        }
        summary.last = hash;
        summary.before_last = self.running_hash;
        self.running_hash = chain_hash(self.running_hash, hash);
        if summary.count.is_power_of_two() {
            summary.checkpoints.push(self.running_hash);
        }
        if summary.sample.get(SAMPLE_ROWS - 1).is_none_or(|&greatest| hash < greatest)
            && let Err(place) = summary.sample.binary_search(&hash)
        {
            summary.sample.truncate(SAMPLE_ROWS - 1);
            summary.sample.insert(place, hash);
        }
    }

    fn compare_row(&mut self, hash: u64) -> Option<Mismatch> {
        let number = self.summary.count;
        if number == self.known.count {
            if self.summary.before_last != self.known.before_last || self.summary.types != self.known.types {
                return Some(Mismatch::KnownRows);
            }
            if hash != self.known.last {
                if !self.reloads_last {
                    return Some(Mismatch::LastRow(number));
                }
                self.skipped_rows -= 1;
            }
        }
        let earlier_rows = self.earlier_rows.as_ref().filter(|_| number > self.skipped_rows)?;
        if earlier_rows.types.is_some_and(|types| types != self.summary.types) {
            return Some(Mismatch::Types);
        }
        if self.new_hashes.len() < MAX_KEPT_HASHES {
            self.new_hashes.push(hash);
        }
        earlier_rows.hashes.contains(&hash).then_some(Mismatch::Repeats(number))
    }
}

/// The hashes that a summary has of single rows.
pub(crate) fn sampled_hashes(rows: &RowSummary) -> impl Iterator<Item = u64> {
    rows.sample.iter().copied().chain([rows.first, rows.last])
}

/// Whether a summary has the hash of every row.
pub(crate) fn is_fully_sampled(rows: &RowSummary) -> bool {
    rows.count <= SAMPLE_ROWS as u64 || rows.sample.len() < SAMPLE_ROWS
}

/// The stored hashes are of jsonb's text, whichever form a value has.
pub(crate) fn as_hashed(column: &ArrayRef, ty: &Type) -> ArrayRef {
    match ty {
        Type::Jsonb => {
            let texts = column.as_string_view().iter().map(|jsonb| Some(Json::new(jsonb?).to_text()));
            Arc::new(texts.collect::<StringViewArray>())
        }
        Type::Array(element) if **element == Type::Jsonb => {
            let (field, offsets, elements, nulls) = column.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(field, offsets, as_hashed(&elements, element), nulls))
        }
        _ => column.clone(),
    }
}

/// Takes columns from [`as_hashed`].
pub(crate) fn hash_rows(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    for column in columns {
        add_column(column.as_ref(), &mut hashes)?;
    }
    Ok(hashes)
}

#[inline]
fn chain_hash(hash: u64, next: u64) -> u64 {
    xxh3_64_with_seed(&next.to_le_bytes(), hash)
}

/// Mixes each of a column's values into its row's hash.
fn add_column(column: &dyn Array, hashes: &mut [u64]) -> Result<()> {
    match column.data_type() {
        DataType::Boolean => add(column.as_boolean().iter().map(|flag| Some([u8::from(flag?)])), hashes),
        DataType::Int16 => add_numbers::<Int16Type, _>(column, i16::to_le_bytes, hashes),
        DataType::Int32 => add_numbers::<Int32Type, _>(column, i32::to_le_bytes, hashes),
        DataType::Int64 => add_numbers::<Int64Type, _>(column, i64::to_le_bytes, hashes),
        DataType::Float32 => add_numbers::<Float32Type, _>(column, f32::to_le_bytes, hashes),
        DataType::Float64 => add_numbers::<Float64Type, _>(column, f64::to_le_bytes, hashes),
        DataType::Decimal128(..) => add_numbers::<Decimal128Type, _>(column, i128::to_le_bytes, hashes),
        DataType::Utf8View => add(column.as_string_view().iter(), hashes),
        DataType::BinaryView => add(column.as_binary_view().iter(), hashes),
        _ => {
            for (row, hash) in hashes.iter_mut().enumerate() {
                let bytes = postcard::to_stdvec(&Value::at(column, row)?)
                    .map_err(|cause| err!(INTERNAL_ERROR, "could not hash a value: {cause}"))?;
                *hash = xxh3_64_with_seed(&bytes, *hash);
            }
        }
    }
    Ok(())
}

fn add_numbers<T: ArrowPrimitiveType, Bytes: AsRef<[u8]>>(
    column: &dyn Array,
    to_bytes: impl Fn(T::Native) -> Bytes,
    hashes: &mut [u64],
) {
    add(column.as_primitive::<T>().iter().map(|number| number.map(&to_bytes)), hashes);
}

fn add(values: impl Iterator<Item = Option<impl AsRef<[u8]>>>, hashes: &mut [u64]) {
    for (value, hash) in values.zip(hashes) {
        *hash = match value {
            Some(bytes) => xxh3_64_with_seed(bytes.as_ref(), *hash),
            None => xxh3_64_with_seed(&[], !*hash),
        };
    }
}
