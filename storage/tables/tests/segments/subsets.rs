//! A subset gives exactly the rows that the model does, however it finds them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use rand::prelude::*;
use roaring::RoaringBitmap;
use seine_tables::segment::{RowId, SegmentColumn, SegmentId};
use seine_tables::subset::{LiveSegment, Predicate, ScanRequest, Subset};
use seine_types::{Cancel, Value};

use crate::model::{Folder, Table, live, value};

/// Rows, and rows in a block: inline, tiny blocks, blocks of several pages, and full ones.
const SHAPES: [(usize, usize); 5] = [(1, 10), (40, 64), (700, 16), (20_000, 9000), (70_000, 65_536)];

/// Checks each batch's values against the model, and returns its row numbers.
fn checked_rows(table: &Table, batches: &[RecordBatch]) -> Vec<usize> {
    let mut rows = Vec::new();
    for batch in batches {
        let ids = Value::all(batch.column(table.columns.len())).unwrap();
        let numbers: Vec<usize> = ids.iter().map(|id| RowId(id.as_int().unwrap()).row() as usize).collect();
        for (column, values) in table.values.iter().enumerate() {
            let expected =
                Value::array(batch.column(column).data_type(), numbers.iter().map(|&row| &values[row]));
            assert!(batch.column(column) == &expected.unwrap(), "{:?}", table.columns[column]);
        }
        rows.extend(numbers);
    }
    rows
}

fn read(subset: &Arc<Subset>) -> Vec<RecordBatch> {
    subset.reader().map(Result::unwrap).collect()
}

#[test]
fn predicates_match_the_model() {
    for (seed, &(rows, block_rows)) in (0..).zip(SHAPES.iter().chain(SHAPES[..4].iter().cycle().take(7))) {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut table = Table::new(random, rows);
        let folder = Folder::new();
        let segments = folder.open(*[0, 1 << 20, 1 << 30].choose(random).unwrap());

        // Some indexes come with the rows and some later, and one column is added afterwards.
        let early = table
            .columns
            .iter()
            .map(|c| SegmentColumn { indexed: c.indexed && random.random(), ..c.clone() });
        let segment = table.write(&segments, &early.collect(), block_rows);
        // The small segments' keys take many passes.
        let key_bytes = if rows < 1000 && seed % 4 < 3 { 10 * rows } else { usize::MAX };
        let segment = segments
            .add_indexes(&segment, &table.columns, SegmentId(2), key_bytes, &Cancel::default())
            .unwrap();
        let mut added = table.columns.choose(random).unwrap().clone();
        added.id.0 += 100;
        added.missing = if random.random() { value(&added.ty, 1) } else { Value::Null };
        table.values.push(vec![added.missing.clone(); rows]);
        table.columns = table.columns.iter().cloned().chain([added]).collect();

        let deleted: RoaringBitmap =
            (0..rows as u32).filter(|_| seed % 2 == 1 && random.random_bool(0.2)).collect();
        let segment = LiveSegment { deleted: Some(Arc::new(deleted.clone())), ..live(&segment) };
        for _ in 0..(100_000 / rows).clamp(6, 150) {
            let predicate = table.predicate(random, 2);
            let passes = |&row: &usize| !deleted.contains(row as u32) && table.passes(&predicate, row);
            let expected: Vec<usize> = (0..rows).filter(passes).collect();
            let request = ScanRequest {
                use_indexes: random.random_bool(0.8),
                ..table.request(segment.clone(), predicate.clone())
            };
            let subset = Subset::new(&segments, request).unwrap();
            assert!(subset.work(u64::MAX).unwrap() >= expected.len() as u64, "seed {seed}: {predicate:?}");
            assert!(checked_rows(&table, &read(&subset)) == expected, "seed {seed}: {predicate:?}");
            assert_eq!(subset.counters().rows_matched, expected.len() as u64);
        }
    }
}

#[test]
fn workers_share_the_rows() {
    let table = Table::new(&mut StdRng::seed_from_u64(1), 20_000);
    let folder = Folder::new();
    let segments = folder.open(1 << 30);
    let segment = table.write(&segments, &table.columns, 100);
    let subset = Subset::new(&segments, table.request(live(&segment), Predicate::TRUE)).unwrap();
    let batches: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..4).map(|_| scope.spawn(|| read(&subset))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let mut rows = checked_rows(&table, &batches);
    rows.sort_unstable();
    assert!(rows.into_iter().eq(0..table.rows()));
}

#[test]
fn rows_are_fetched_by_id_from_pages_or_whole_chunks() {
    for seed in 0..3 {
        let random = &mut StdRng::seed_from_u64(seed);
        let table = Table::new(random, 30_000);
        let folder = Folder::new();
        let segment = table.write(&folder.open(0), &table.columns, 25_000);
        for count in [0, 1, 2, 3, 500] {
            let mut rows: Vec<usize> = (0..count).map(|_| random.random_range(0..table.rows())).collect();
            rows.extend(rows.first().copied());
            let ids: Vec<RowId> = rows.iter().map(|&row| RowId::new(segment.id, row as u32)).collect();
            let subset =
                Subset::new(&folder.open(1 << 30), table.request(live(&segment), Predicate::TRUE)).unwrap();
            assert_eq!(checked_rows(&table, &[subset.fetch(&ids).unwrap()]), rows);
        }
    }
}

#[test]
fn statistics_match_the_model() {
    for seed in 0..4 {
        let table = Table::new(&mut StdRng::seed_from_u64(seed), 3000);
        let folder = Folder::new();
        let segment = table.write(&folder.open(0), &table.columns, 500);
        for (column, values) in table.columns.iter().zip(&table.values) {
            let present = values.iter().filter(|value| !value.is_null());
            let keys: BTreeSet<Value> = present.clone().map(|value| column.ty.key(value).unwrap()).collect();
            let statistics = segment.statistics(column).unwrap();
            assert_eq!(statistics.rows - statistics.nulls, present.count() as u64);
            assert!(statistics.distinct().abs_diff(keys.len() as u64) <= keys.len() as u64 / 3, "{column:?}");
            if statistics.range.is_some() || column.ty.layout().is_numeric() {
                assert_eq!(statistics.range, keys.first().cloned().zip(keys.last().cloned()));
            }
        }
    }
}

#[test]
fn the_cache_keeps_within_its_budget() {
    const BUDGET: u64 = 400_000;
    let table = Table::new(&mut StdRng::seed_from_u64(2), 20_000);
    let folder = Folder::new();
    let segments = folder.open(BUDGET);
    let segment = table.write(&segments, &table.columns, 250);
    let run = || {
        let subset = Subset::new(&segments, table.request(live(&segment), Predicate::TRUE)).unwrap();
        read(&subset);
        subset.counters()
    };
    assert_eq!(run().cache_hits, 0);
    // Evicting the least recently used would leave a repeated scan with no hits at all.
    let again = run();
    assert!(again.cache_hits > 0 && again.cache_misses > 0, "{again:?}");
    assert!(segments.cached_bytes() <= BUDGET);
}
