//! A seeded table, held both as values and as a segment.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use rand::prelude::*;
use seine_tables::fs::LocalFileSystem;
use seine_tables::segment::{ColumnId, Segment, SegmentColumn, SegmentId, Segments};
use seine_tables::subset::{LiveSegment, Predicate, ScanRequest, ScanSource, SubsetColumn};
use seine_tables::writer::EncodedBlock;
use seine_types::{Cancel, Interval, NumericForm, Oid, Type, Value};
use tempfile::TempDir;

pub(crate) struct Table {
    pub columns: Arc<[SegmentColumn]>,
    /// By column, then by row.
    pub values: Vec<Vec<Value>>,
}

fn types() -> Vec<Type> {
    vec![
        Type::Bool,
        Type::Int2,
        Type::Int4,
        Type::Int8,
        Type::Float4,
        Type::Float8,
        Type::Numeric(NumericForm::Declared { precision: 18, scale: 2 }),
        Type::Numeric(NumericForm::Scaled(3)),
        Type::Text,
        Type::Char(Some(8)),
        Type::Bytea,
        Type::INTERVAL,
        Type::Json,
        Type::array_of(Type::Text),
    ]
}

/// The value of a type that a number picks. The first few are its awkward ones.
pub(crate) fn value(ty: &Type, pick: u64) -> Value {
    let scrambled = pick.wrapping_mul(0x9e37_79b9_7f4a_7c15) as i64;
    let integer = |spare_bits: u32| match pick {
        0 => i64::MIN >> spare_bits,
        1 => i64::MAX >> spare_bits,
        2..1000 => pick as i64 - 10,
        _ => scrambled >> spare_bits,
    };
    let floats = [f64::NAN, -0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY, 5e-324, -5e-324];
    let float = floats.get(pick as usize).copied().unwrap_or(integer(40) as f64 / 8.0);
    let text = match pick {
        0 => String::new(),
        1 => "é".repeat(200),
        _ if pick.is_multiple_of(3) => format!("{}", pick / 3),
        _ => format!("https://example.com/{pick}"),
    };
    match (ty, ty.layout()) {
        (Type::Char(_), _) => format!("{:8}", pick % 100_000).into(),
        (Type::Interval(_), _) => {
            let interval = Interval {
                months: (pick % 2) as i32,
                days: (pick / 2 % 3 * 30) as i32,
                micros: (pick / 6) as i64,
            };
            interval.to_bytes().as_slice().into()
        }
        (Type::Numeric(NumericForm::Scaled(_)), _) => {
            Value::Decimal(i128::from(integer(0)) << (pick % 2 * 50))
        }
        (_, DataType::Decimal128(..)) => Value::Decimal(integer(5).into()),
        (_, DataType::Boolean) => (pick % 2 == 1).into(),
        (_, DataType::Int16) => integer(48).into(),
        (_, DataType::Int32) => integer(32).into(),
        (_, DataType::Int64) => integer(0).into(),
        (_, DataType::Float32) => f64::from(float as f32).into(),
        (_, DataType::Float64) => float.into(),
        (_, DataType::Utf8View) => text.into(),
        (_, DataType::BinaryView) if pick < 5 => vec![0u8; pick as usize].into(),
        (_, DataType::BinaryView) => text.into_bytes().into(),
        _ => [text.into(), Value::Null].into_iter().take(pick as usize % 3).collect::<Vec<Value>>().into(),
    }
}

impl Table {
    /// A column of each type, each with its own spread of values and of NULLs.
    pub(crate) fn new(random: &mut StdRng, rows: usize) -> Self {
        let columns = types().into_iter().zip(1..).map(|(ty, id)| SegmentColumn {
            id: ColumnId(id),
            ty,
            missing: Value::Null,
            indexed: random.random_bool(0.7),
            spatial: Vec::new(),
        });
        let columns: Arc<[SegmentColumn]> = columns.collect();
        let values = columns.iter().map(|column| {
            let distinct = *[1, 3, 12, 300, 5000, u64::MAX].choose(random).unwrap();
            let run = *[1, 1, 5, 400].choose(random).unwrap();
            let null_share = *[0.0, 0.0, 0.0, 0.01, 0.5, 1.0].choose(random).unwrap();
            let ascends = random.random_bool(0.2);
            let mut current = Value::Null;
            let next = |row: usize| {
                if row.is_multiple_of(run) {
                    let pick = if ascends { (row / run) as u64 } else { random.random_range(0..distinct) };
                    current =
                        if random.random_bool(null_share) { Value::Null } else { value(&column.ty, pick) };
                }
                current.clone()
            };
            (0..rows).map(next).collect()
        });
        Self { values: values.collect(), columns }
    }

    pub(crate) fn rows(&self) -> usize {
        self.values[0].len()
    }

    pub(crate) fn write(
        &self,
        segments: &Segments,
        columns: &Arc<[SegmentColumn]>,
        block_rows: usize,
    ) -> Segment {
        let arrays = columns.iter().zip(&self.values);
        let arrays =
            arrays.map(|(column, values)| ("", Value::array(&column.ty.layout(), values).unwrap(), true));
        let batch = RecordBatch::try_from_iter_with_nullable(arrays).unwrap();
        let mut writer = segments.writer(SegmentId(1), columns.clone());
        for start in (0..self.rows()).step_by(block_rows) {
            let rows = block_rows.min(self.rows() - start);
            let halves = [batch.slice(start, rows / 2), batch.slice(start + rows / 2, rows - rows / 2)];
            writer.append(EncodedBlock::new(columns, &halves).unwrap()).unwrap();
        }
        writer.finish().unwrap()
    }

    /// Asks for every column and then the row id.
    pub(crate) fn request(&self, segment: LiveSegment, predicate: Predicate) -> ScanRequest {
        let layouts = self.columns.iter().map(|column| column.ty.layout()).chain([DataType::Int64]);
        ScanRequest {
            sources: vec![ScanSource {
                table: Oid(1),
                columns: self.columns.clone(),
                segments: vec![segment],
            }],
            wanted: (0..self.columns.len()).map(SubsetColumn::Column).chain([SubsetColumn::RowId]).collect(),
            schema: Arc::new(Schema::new(
                layouts.map(|layout| Field::new("", layout, true)).collect::<Vec<_>>(),
            )),
            predicate,
            use_indexes: true,
            cancel: Cancel::default(),
        }
    }

    pub(crate) fn predicate(&self, random: &mut StdRng, depth: u32) -> Predicate {
        if depth > 0 && random.random_bool(0.6) {
            let parts = (0..random.random_range(0..4)).map(|_| self.predicate(random, depth - 1)).collect();
            return if random.random() { Predicate::And(parts) } else { Predicate::Or(parts) };
        }
        // Tests often share a column, so that they get merged.
        let column = if random.random_bool(0.3) { 3 } else { random.random_range(0..self.columns.len()) };
        let ty = &self.columns[column].ty;
        let key = |random: &mut StdRng| match random.random_range(0..20) {
            0 if ty.layout().is_integer() => Value::Int(i64::MIN),
            1..4 => ty.key(&value(ty, random.random_range(0..20))).unwrap(),
            _ => ty.key(self.values[column].choose(random).unwrap()).unwrap(),
        };
        let keys =
            |random: &mut StdRng| (0..*[1, 1, 3, 60].choose(random).unwrap()).map(|_| key(random)).collect();
        let bound = |random: &mut StdRng| match random.random_range(0..3) {
            0 => Bound::Included(key(random)),
            1 => Bound::Excluded(key(random)),
            _ => Bound::Unbounded,
        };
        match random.random_range(0..if ty.key_type().is_some() { 12 } else { 2 }) {
            0 => Predicate::IsNull { column },
            1 => Predicate::IsNotNull { column },
            2..7 => Predicate::In { column, keys: keys(random) },
            7 => Predicate::NotIn { column, keys: keys(random) },
            _ => Predicate::Range { column, low: bound(random), high: bound(random) },
        }
    }

    pub(crate) fn passes(&self, predicate: &Predicate, row: usize) -> bool {
        let key = |column: usize| {
            Some(self.columns[column].ty.key(&self.values[column][row]).unwrap()).filter(|key| !key.is_null())
        };
        let is_null = |bound: &Bound<Value>| {
            matches!(bound, Bound::Included(Value::Null) | Bound::Excluded(Value::Null))
        };
        match predicate {
            Predicate::And(parts) => parts.iter().all(|part| self.passes(part, row)),
            Predicate::Or(parts) => parts.iter().any(|part| self.passes(part, row)),
            Predicate::In { column, keys } => key(*column).is_some_and(|key| keys.contains(&key)),
            Predicate::NotIn { column, keys } => {
                key(*column).is_some_and(|key| !keys.contains(&key) && !keys.contains(&Value::Null))
            }
            Predicate::Range { column, low, high } => key(*column).is_some_and(|key| {
                !is_null(low) && !is_null(high) && (low.as_ref(), high.as_ref()).contains(&key)
            }),
            Predicate::IsNull { column } => key(*column).is_none(),
            Predicate::IsNotNull { column } => key(*column).is_some(),
            Predicate::Near(_) => unreachable!("the model makes no regions"),
        }
    }
}

pub(crate) struct Folder {
    pub path: TempDir,
    fs: Arc<LocalFileSystem>,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let path = TempDir::new().unwrap();
        Self { fs: Arc::new(LocalFileSystem::lock(path.path()).unwrap()), path }
    }

    /// The folder as a server that has just started sees it.
    pub(crate) fn open(&self, cache_bytes: u64) -> Arc<Segments> {
        Segments::new(self.fs.clone(), cache_bytes)
    }
}

pub(crate) fn live(segment: &Segment) -> LiveSegment {
    LiveSegment { segment: Arc::new(segment.clone()), deleted: None }
}
