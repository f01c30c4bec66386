//! The columns and batches that flow between operators.
//!
//! A [`Vector`] is an Arrow array in one of three encodings. Filters and joins do not copy the rows that they
//! keep: they give a dictionary vector, whose codes select from the input. The copy is made by whoever first
//! needs a flat array, so a column is never copied for rows that a later operator drops. A scan gives
//! a column that is stored with a dictionary in that form too.

use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, RecordBatch,
    RecordBatchOptions, UInt32Array, downcast_primitive_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::memory::width::{BATCH_BYTES, check_repeats, widest_value_bytes};
use crate::{Result, Value, bits};

#[derive(Clone, Debug)]
pub enum Vector {
    Flat(ArrayRef),
    /// One value for every row. The array is one row long.
    Constant {
        value: ArrayRef,
        rows: usize,
    },
    Dictionary(Arc<Dictionary>),
}

/// Row `i` is `values[codes[i]]`, or NULL if the code is. Values may repeat, and some may go unused.
#[derive(Debug)]
pub struct Dictionary {
    pub values: ArrayRef,
    pub codes: UInt32Array,
    /// Many rows share each entry, in this batch or in others with the same `values`. That is so for a stored
    /// dictionary and for a join's build side, but not for the rows that a filter kept.
    pub has_shared_entries: bool,
    flat: OnceLock<ArrayRef>,
}

impl Dictionary {
    /// Arrow's `take` gathers bits one at a time, which for NULLs and booleans takes longer than for values.
    fn decode(&self) -> Result<ArrayRef> {
        fn gather<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, codes: &[u32], null: u32) -> ArrayRef {
            let entries = &values.values()[..];
            let gathered = Vec::from_iter(codes.iter().map(|&code| entries[code as usize]));
            let nulls = NullBuffer::new(bits::pack(codes, |code| code != null));
            let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
            Arc::new(
                PrimitiveArray::<T>::new(gathered.into(), nulls).with_data_type(values.data_type().clone()),
            )
        }
        let values = self.values.as_ref();
        let codes = &self.codes.values()[..];
        let has_null_codes = self.codes.null_count() > 0;
        if let Some(flags) =
            values.as_boolean_opt().filter(|_| !has_null_codes && values.len() <= codes.len())
        {
            let gather_bits = |entries: &BooleanBuffer| {
                let entries = Vec::from_iter(entries);
                bits::pack(codes, |code| entries[code as usize])
            };
            let nulls = flags.nulls().map(|nulls| NullBuffer::new(gather_bits(nulls.inner())));
            return Ok(Arc::new(BooleanArray::new(gather_bits(flags.values()), nulls)));
        }
        // A stored dictionary has its NULL last, and a CASE has it first.
        if !has_null_codes
            && values.null_count() == 1
            && let Some(null) = [values.len() - 1, 0].into_iter().find(|&entry| values.is_null(entry))
        {
            let null = null as u32;
            downcast_primitive_array! {
                values => return Ok(gather(values, codes, null)),
                _ => {}
            }
        }
        Ok(take(&self.values, &self.codes, None)?)
    }
}

impl Vector {
    pub fn dictionary(values: ArrayRef, codes: UInt32Array) -> Self {
        Self::encoded(values, codes, false)
    }

    /// A dictionary whose entries many rows share.
    pub fn shared_dictionary(values: ArrayRef, codes: UInt32Array) -> Self {
        Self::encoded(values, codes, true)
    }

    fn encoded(values: ArrayRef, codes: UInt32Array, has_shared_entries: bool) -> Self {
        if values.len() == 1 && codes.null_count() == 0 {
            return Self::Constant { value: values, rows: codes.len() };
        }
        Self::Dictionary(Arc::new(Dictionary { values, codes, has_shared_entries, flat: OnceLock::new() }))
    }

    fn has_shared_entries(&self) -> bool {
        matches!(self, Self::Dictionary(dictionary) if dictionary.has_shared_entries)
    }

    pub fn nulls(layout: &DataType, rows: usize) -> Self {
        Self::Constant { value: new_null_array(layout, 1), rows }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Flat(array) => array.len(),
            Self::Constant { rows, .. } => *rows,
            Self::Dictionary(dictionary) => dictionary.codes.len(),
        }
    }

    /// The array that holds its values, whatever the encoding.
    pub fn values(&self) -> &ArrayRef {
        match self {
            Self::Flat(array) | Self::Constant { value: array, .. } => array,
            Self::Dictionary(dictionary) => &dictionary.values,
        }
    }

    pub fn layout(&self) -> &DataType {
        self.values().data_type()
    }

    /// An array with one element for each row. A dictionary is decoded at most once.
    pub fn flat(&self) -> Result<ArrayRef> {
        match self {
            Self::Flat(array) | Self::Constant { value: array, rows: 1 } => Ok(array.clone()),
            Self::Constant { value, rows } if value.is_null(0) => {
                Ok(new_null_array(value.data_type(), *rows))
            }
            Self::Constant { value, rows } => {
                check_repeats(value, std::iter::repeat_n(0, *rows))?;
                Ok(take(value, &UInt32Array::from(vec![0; *rows]), None)?)
            }
            Self::Dictionary(dictionary) => {
                if let Some(flat) = dictionary.flat.get() {
                    return Ok(flat.clone());
                }
                check_repeats(
                    &dictionary.values,
                    dictionary.codes.iter().flatten().map(|code| code as usize),
                )?;
                let flat = dictionary.decode()?;
                Ok(dictionary.flat.get_or_init(|| flat).clone())
            }
        }
    }

    pub fn value(&self, row: usize) -> Result<Value> {
        match self {
            Self::Flat(array) => Value::at(array, row),
            Self::Constant { value, .. } => Value::at(value, 0),
            Self::Dictionary(dictionary) if dictionary.codes.is_null(row) => Ok(Value::Null),
            Self::Dictionary(dictionary) => {
                Value::at(&dictionary.values, dictionary.codes.value(row) as usize)
            }
        }
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        match self {
            Self::Flat(array) => Self::Flat(array.slice(start, rows)),
            Self::Constant { value, .. } => Self::Constant { value: value.clone(), rows },
            Self::Dictionary(dictionary) => {
                let codes = dictionary.codes.slice(start, rows);
                Self::encoded(dictionary.values.clone(), codes, dictionary.has_shared_entries)
            }
        }
    }

    /// The rows at these positions. A NULL position gives NULL.
    pub fn select(&self, positions: &UInt32Array) -> Result<Self> {
        Selector::new(positions).select(self)
    }
}

impl From<ArrayRef> for Vector {
    fn from(array: ArrayRef) -> Self {
        Self::Flat(array)
    }
}

/// Selects the same rows from several vectors. Those that shared their codes before share them afterwards.
pub struct Selector<'a> {
    positions: &'a UInt32Array,
    /// Codes, and what the selection makes of them.
    composed: Vec<(UInt32Array, UInt32Array)>,
    repeats_rows: bool,
}

impl<'a> Selector<'a> {
    pub fn new(positions: &'a UInt32Array) -> Self {
        Self { positions, composed: Vec::new(), repeats_rows: false }
    }

    /// For rows that are selected again and again, as those of a join's build side are.
    pub fn repeating(positions: &'a UInt32Array) -> Self {
        Self { repeats_rows: true, ..Self::new(positions) }
    }

    pub fn select(&mut self, vector: &Vector) -> Result<Vector> {
        let codes = match vector {
            Vector::Flat(_) => self.positions.clone(),
            Vector::Constant { value, .. } if self.positions.null_count() == 0 => {
                return Ok(Vector::Constant { value: value.clone(), rows: self.positions.len() });
            }
            Vector::Constant { .. } => self.positions.unary(|_| 0),
            Vector::Dictionary(dictionary) => self.compose(&dictionary.codes)?,
        };
        Ok(Vector::encoded(vector.values().clone(), codes, self.repeats_rows || vector.has_shared_entries()))
    }

    fn compose(&mut self, codes: &UInt32Array) -> Result<UInt32Array> {
        let is_same =
            |known: &UInt32Array| known.values().ptr_eq(codes.values()) && known.nulls() == codes.nulls();
        if let Some((_, composed)) = self.composed.iter().find(|(known, _)| is_same(known)) {
            return Ok(composed.clone());
        }
        let composed = UInt32Array::from(take(codes, self.positions, None)?.into_data());
        self.composed.push((codes.clone(), composed.clone()));
        Ok(composed)
    }
}

/// Some rows, by column. Columns are known by position alone.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub columns: Vec<Vector>,
    pub rows: usize,
}

impl Batch {
    pub fn new(columns: Vec<Vector>, rows: usize) -> Self {
        Self { columns, rows }
    }

    pub fn of_arrays(arrays: impl IntoIterator<Item = ArrayRef>, rows: usize) -> Self {
        Self::new(arrays.into_iter().map(Vector::Flat).collect(), rows)
    }

    /// No rows. It need not have its stream's columns, so test for it before reading any.
    pub fn empty() -> Self {
        Self::default()
    }

    /// One row of no columns: the input of an expression that uses none.
    pub fn unit() -> Self {
        Self::new(Vec::new(), 1)
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The columns at these positions.
    pub fn project(&self, positions: &[usize]) -> Self {
        Self::new(positions.iter().map(|&position| self.columns[position].clone()).collect(), self.rows)
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        if rows == self.rows {
            return self.clone();
        }
        Self::new(self.columns.iter().map(|column| column.slice(start, rows)).collect(), rows)
    }

    /// Cuts it into batches of at most `max_rows`, without copying.
    pub fn slices(self, max_rows: usize) -> impl Iterator<Item = Self> + Send {
        (0..self.rows).step_by(max_rows).map(move |start| self.slice(start, max_rows.min(self.rows - start)))
    }

    /// The rows at these positions. A NULL position gives a row of NULLs.
    pub fn select(&self, positions: &UInt32Array) -> Result<Self> {
        let mut selector = Selector::new(positions);
        let columns = self.columns.iter().map(|column| selector.select(column));
        Ok(Self::new(columns.collect::<Result<_>>()?, positions.len()))
    }

    /// The rows whose bit is set.
    pub fn filter(self, kept: &BooleanBuffer) -> Result<Self> {
        let rows = kept.count_set_bits();
        if rows == self.rows {
            return Ok(self);
        }
        if rows == 0 || self.columns.is_empty() {
            return Ok(Self::new(Vec::new(), rows));
        }
        let mut positions = Vec::with_capacity(rows);
        positions.extend(kept.set_indices_u32());
        self.select(&positions.into())
    }

    /// The flat arrays of the columns at these positions.
    pub fn arrays(&self, positions: &[usize]) -> Result<Vec<ArrayRef>> {
        positions.iter().map(|&position| self.columns[position].flat()).collect()
    }

    pub fn flattened(&self) -> Result<Self> {
        let columns = self.columns.iter().map(|column| column.flat().map(Vector::Flat));
        Ok(Self::new(columns.collect::<Result<_>>()?, self.rows))
    }

    pub fn to_arrow(&self) -> Result<RecordBatch> {
        let schema = schema(self.columns.iter().map(|column| column.layout().clone()));
        record_batch(&schema, self.columns.iter().map(Vector::flat).collect::<Result<_>>()?, self.rows)
    }

    /// As [`Batch::max_repeated_rows`], for a batch that is selected from this one. A single value stays one.
    pub fn max_selected_rows(&self) -> usize {
        let varying =
            self.columns.iter().filter(|column| column.layout().is_nested() && column.values().len() > 1);
        Self::new(varying.cloned().collect(), self.rows).max_repeated_rows()
    }

    /// How many rows may go in a batch that repeats any row of this one. Repeated text is shared when the batch
    /// is flattened, but arrays and records are copied.
    pub fn max_repeated_rows(&self) -> usize {
        let copied = self.columns.iter().filter(|column| column.layout().is_nested());
        match copied.map(|column| widest_value_bytes(column.values())).sum() {
            0 => usize::MAX,
            row_bytes => (BATCH_BYTES / row_bytes).max(1),
        }
    }
}

impl From<RecordBatch> for Batch {
    fn from(batch: RecordBatch) -> Self {
        let (_, arrays, rows) = batch.into_parts();
        Self::of_arrays(arrays, rows)
    }
}

impl From<&RecordBatch> for Batch {
    fn from(batch: &RecordBatch) -> Self {
        Self::of_arrays(batch.columns().iter().cloned(), batch.num_rows())
    }
}

/// A schema of these layouts. Only positions matter; the names just keep the fields apart.
pub fn schema(layouts: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = layouts.into_iter().enumerate().map(|(i, layout)| Field::new(format!("c{i}"), layout, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// An Arrow batch that keeps its number of rows even if it has no columns.
pub fn record_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
