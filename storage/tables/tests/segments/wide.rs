//! However wide the rows are and however they are stored, a batch of them has a few megabytes.

use std::ops::{Bound, Range};
use std::sync::Arc;

use arrow::array::{AsArray, BinaryViewArray, Int64Array, RecordBatch};
use arrow::datatypes::{Field, Int64Type, Schema};
use seine_tables::segment::{ColumnId, RowId, Segment, SegmentColumn, SegmentId, Segments};
use seine_tables::subset::{
    LiveSegment, Predicate, ScanRequest, ScanSource, Subset, SubsetColumn, SubsetOrder,
};
use seine_tables::writer::EncodedBlock;
use seine_types::memory::batch_bytes;
use seine_types::{Cancel, Oid, Result, Type, Value};

use crate::model::{Folder, live};

/// Twice what readers aim for, since the last block's matches join a batch that is nearly full.
const MAX_BATCH_BYTES: usize = 8 << 20;
const VALUE_BYTES: usize = 100_000;
const ROWS: i64 = 240;
const CACHE_SIZES: [u64; 2] = [0, 1 << 30];

/// Gives the value of the row with an id.
type ValueOf = fn(i64) -> Vec<u8>;

fn column(id: u32, ty: Type, missing: Value) -> SegmentColumn {
    SegmentColumn { id: ColumnId(id), ty, missing, indexed: false, spatial: Vec::new() }
}

fn columns() -> Vec<SegmentColumn> {
    vec![column(1, Type::Int8, Value::Null), column(2, Type::Bytea, Value::Null)]
}

fn schema(columns: &[SegmentColumn]) -> Arc<Schema> {
    let fields = columns.iter().map(|column| Field::new("", column.ty.layout(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn distinct(id: i64) -> Vec<u8> {
    [&id.to_be_bytes()[..], &vec![0; VALUE_BYTES]].concat()
}

fn repeated(id: i64) -> Vec<u8> {
    distinct(id % 2)
}

/// Nearly all of the bytes are in a few neighbouring rows.
fn skewed(id: i64) -> Vec<u8> {
    if (100..120).contains(&id) { distinct(id).repeat(10) } else { id.to_be_bytes().to_vec() }
}

fn write(segments: &Segments, number: u64, ids: &[i64], block_rows: usize, value: ValueOf) -> Segment {
    let mut writer = segments.writer(SegmentId(number), columns().into());
    for ids in ids.chunks(block_rows) {
        let values = BinaryViewArray::from_iter_values(ids.iter().map(|&id| value(id)));
        let arrays = vec![Arc::new(Int64Array::from(ids.to_vec())) as _, Arc::new(values) as _];
        let batch = RecordBatch::try_new(schema(&columns()), arrays).unwrap();
        writer.append(EncodedBlock::new(&columns(), &[batch]).unwrap()).unwrap();
    }
    writer.finish().unwrap()
}

fn subset(
    store: &Arc<Segments>,
    columns: Vec<SegmentColumn>,
    segments: Vec<LiveSegment>,
    predicate: Predicate,
) -> Arc<Subset> {
    let request = ScanRequest {
        wanted: (0..columns.len()).map(SubsetColumn::Column).collect(),
        schema: schema(&columns),
        sources: vec![ScanSource { table: Oid(1), columns: columns.into(), segments }],
        predicate,
        use_indexes: true,
        cancel: Cancel::default(),
    };
    Subset::new(store, request).unwrap()
}

/// Checks each batch's size and values, and gives the rows' ids.
#[track_caller]
fn checked_ids(batches: impl Iterator<Item = Result<RecordBatch>>, value: ValueOf) -> Vec<i64> {
    let mut all = Vec::new();
    for batch in batches.map(Result::unwrap) {
        assert!(batch_bytes(&batch) <= MAX_BATCH_BYTES, "a batch has {} bytes", batch_bytes(&batch));
        let ids = batch.column(0).as_primitive::<Int64Type>().values();
        let values = batch.column(1).as_binary_view();
        assert!(ids.iter().zip(values).all(|(&id, found)| found == Some(&value(id))));
        all.extend_from_slice(ids);
    }
    all
}

fn ids(range: Range<i64>) -> Vec<i64> {
    range.collect()
}

#[test]
fn scans_and_fetches_are_cut_by_bytes() {
    let layouts: [(usize, ValueOf); 4] = [(10, distinct), (240, distinct), (240, repeated), (240, skewed)];
    for (block_rows, value) in layouts {
        let folder = Folder::new();
        let segment = write(&folder.open(0), 1, &ids(0..ROWS), block_rows, value);
        let deleted = Some(Arc::new((0..ROWS as u32).step_by(7).collect()));
        let thinned = LiveSegment { deleted, ..live(&segment) };
        let kept = || (0..ROWS).filter(|id| id % 7 != 0);
        for segments in CACHE_SIZES.map(|bytes| folder.open(bytes)) {
            let whole = subset(&segments, columns(), vec![live(&segment)], Predicate::TRUE);
            assert_eq!(checked_ids(whole.reader(), value), ids(0..ROWS));

            let backward: Vec<_> = (0..ROWS as u32).rev().map(|row| RowId::new(segment.id, row)).collect();
            assert!(checked_ids(whole.fetch_batches(&backward), value).into_iter().eq((0..ROWS).rev()));

            let least = value(1);
            let low = Bound::Excluded(Value::Bytes(least.clone().into()));
            let filter = Predicate::Range { column: 1, low, high: Bound::Unbounded };
            let filtered = subset(&segments, columns(), vec![thinned.clone()], filter);
            assert!(
                checked_ids(filtered.reader(), value).into_iter().eq(kept().filter(|&id| value(id) > least))
            );
        }
    }
}

#[test]
fn a_block_too_large_for_the_cache_is_never_decoded_whole() {
    let folder = Folder::new();
    let segment = write(&folder.open(0), 1, &ids(0..ROWS), ROWS as usize, distinct);
    let segments = folder.open(64 << 20);
    for batch in subset(&segments, columns(), vec![live(&segment)], Predicate::TRUE).reader() {
        assert!(batch.unwrap().get_array_memory_size() <= MAX_BATCH_BYTES);
    }
    assert!(segments.cached_bytes() < 1 << 20);
}

#[test]
fn a_merge_in_key_order_is_cut_by_bytes() {
    const SEGMENTS: i64 = 3;
    let folder = Folder::new();
    let share = |first: i64| {
        let ids: Vec<_> = (first..2 * ROWS).step_by(SEGMENTS as usize).collect();
        live(&write(&folder.open(0), first as u64 + 1, &ids, ids.len(), distinct))
    };
    let overlapping: Vec<_> = (0..SEGMENTS).map(share).collect();
    for (cache_bytes, descending) in [(0, false), (0, true), (1 << 30, true)] {
        let subset = subset(&folder.open(cache_bytes), columns(), overlapping.clone(), Predicate::TRUE);
        let reader = subset.ordered(&SubsetOrder { columns: vec![0], descending }, &[], 0).unwrap();
        let mut found = checked_ids(reader, distinct);
        if descending {
            found.reverse();
        }
        assert_eq!(found, ids(0..2 * ROWS));
    }
}

#[test]
fn an_index_built_in_passes_finds_every_key() {
    let value = |id: i64| distinct(id * 37 % 100)[..1000].to_vec();
    let folder = Folder::new();
    let segments = folder.open(0);
    let segment = write(&segments, 1, &ids(0..3000), 500, value);
    let mut indexed = columns();
    indexed[1].indexed = true;
    let build = |side, key_bytes| {
        segments.add_indexes(&segment, &indexed, SegmentId(side), key_bytes, &Cancel::default()).unwrap()
    };
    let at_once = build(2, usize::MAX);
    for (side, key_bytes) in [(3, 0), (4, 20_000)] {
        let in_passes = build(side, key_bytes);
        assert_eq!(in_passes.index_bytes(), at_once.index_bytes());
        for first in 0..100 {
            let lookup = Predicate::In { column: 1, keys: vec![Value::Bytes(value(first).into())] };
            let subset = subset(&segments, indexed.clone(), vec![live(&in_passes)], lookup);
            assert!(checked_ids(subset.reader(), value).into_iter().eq((first..3000).step_by(100)));
            assert_eq!(subset.counters().indexes, [1]);
        }
    }
}

#[test]
fn a_large_default_is_repeated_a_batch_at_a_time() {
    let folder = Folder::new();
    let segments = folder.open(0);
    let segment = write(&segments, 1, &ids(0..3000), 3000, |_| Vec::new());
    let defaults = [
        (Type::Bytea, Value::Bytes(distinct(0).into())),
        (Type::array_of(Type::Int8), Value::List((0..1000).map(Value::Int).collect())),
    ];
    for (ty, missing) in defaults {
        let columns = vec![column(1, Type::Int8, Value::Null), column(3, ty, missing.clone())];
        let mut rows = 0;
        for batch in subset(&segments, columns, vec![live(&segment)], Predicate::TRUE).reader() {
            let batch = batch.unwrap();
            assert!(batch_bytes(&batch) <= MAX_BATCH_BYTES);
            assert!(Value::at(batch.column(1), batch.num_rows() - 1).unwrap() == missing);
            rows += batch.num_rows();
        }
        assert_eq!(rows, 3000);
    }
}
