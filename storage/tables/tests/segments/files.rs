//! Segment files are Parquet, and damage to them never passes for data.

use std::fs;

use arrow::array::RecordBatch;
use arrow::compute::{cast, concat_batches};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rand::prelude::*;
use seine_tables::segment::{FOLDER, Segment, SegmentId};
use seine_tables::subset::{Predicate, Subset};
use seine_tables::writer::EncodedBlock;
use seine_types::{Result, Value};

use crate::model::{Folder, Table, live};

fn read(
    folder: &Folder,
    table: &Table,
    segment: &Segment,
    predicate: &Predicate,
) -> Result<Vec<RecordBatch>> {
    Subset::new(&folder.open(0), table.request(live(segment), predicate.clone()))?.reader().collect()
}

#[test]
fn the_parquet_crate_reads_a_segment() {
    for seed in 0..8 {
        let table = Table::new(&mut StdRng::seed_from_u64(seed), 12_000);
        let folder = Folder::new();
        let segment = table.write(&folder.open(0), &table.columns, 9001);
        let file = fs::File::open(folder.path.path().join(&segment.files()[0])).unwrap();
        let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
        let schema = reader.schema().clone();
        let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
        let whole = concat_batches(&schema, &batches).unwrap();
        for ((column, values), array) in table.columns.iter().zip(&table.values).zip(whole.columns()) {
            // Arrays are strings in a form of our own.
            if column.ty.element().is_none() {
                let array = cast(array, &column.ty.layout()).unwrap();
                assert!(Value::all(&array).unwrap() == *values, "seed {seed}: {column:?}");
            }
        }
    }
}

#[test]
fn a_flipped_bit_gives_an_error_or_changes_nothing() {
    let random = &mut StdRng::seed_from_u64(3);
    let table = Table::new(random, 600);
    let folder = Folder::new();
    let segment = table.write(&folder.open(0), &table.columns, 300);
    let name = &segment.files()[0];
    let path = folder.path.path().join(name);
    let sound = fs::read(&path).unwrap();
    let mut noticed = 0;
    for offset in (12..sound.len()).step_by(sound.len() / 200) {
        let predicate = Predicate::Or(vec![table.predicate(random, 0), table.predicate(random, 0)]);
        fs::write(&path, &sound).unwrap();
        let expected = read(&folder, &table, &segment, &predicate).unwrap();

        let mut damaged = sound.clone();
        damaged[offset] ^= 1 << (offset % 8);
        fs::write(&path, damaged).unwrap();
        let error = folder.open(0).verify(&segment).unwrap_err();
        assert_eq!((error.state().code(), error.to_string().contains(name)), ("XX001", true));
        match read(&folder, &table, &segment, &predicate) {
            Ok(batches) => assert!(batches == expected, "offset {offset}"),
            Err(error) => {
                assert_eq!((error.state().code(), error.to_string().contains(name)), ("XX001", true));
                noticed += 1;
            }
        }
    }
    assert!(noticed > 0);
}

#[test]
fn a_short_file_and_a_newer_format_are_refused() {
    let table = Table::new(&mut StdRng::seed_from_u64(4), 600);
    let folder = Folder::new();
    let segment = table.write(&folder.open(0), &table.columns, 600);
    let path = folder.path.path().join(&segment.files()[0]);
    let mut bytes = fs::read(&path).unwrap();
    folder.open(0).verify(&segment).unwrap();

    for size in [0, bytes.len() - 1] {
        fs::write(&path, &bytes[..size]).unwrap();
        assert_eq!(read(&folder, &table, &segment, &Predicate::TRUE).unwrap_err().state().code(), "XX001");
    }
    bytes[8] = 7;
    fs::write(&path, bytes).unwrap();
    let error = read(&folder, &table, &segment, &Predicate::TRUE).unwrap_err();
    assert!(error.to_string().contains("has segment format 7"), "{error}");
}

#[test]
fn tiny_and_abandoned_segments_leave_no_file() {
    let table = Table::new(&mut StdRng::seed_from_u64(5), 3);
    let folder = Folder::new();
    let segments = folder.open(0);
    assert!(table.write(&segments, &table.columns, 10).is_inline());

    let mut random = StdRng::seed_from_u64(5);
    let noise: Vec<Value> = (0..65_536).map(|_| random.random::<i64>().into()).collect();
    let columns = &table.columns[3..4];
    let batch =
        RecordBatch::try_from_iter([("", Value::array(&columns[0].ty.layout(), &noise).unwrap())]).unwrap();
    let mut writer = segments.writer(SegmentId(2), columns.into());
    for _ in 0..3 {
        writer.append(EncodedBlock::new(columns, std::slice::from_ref(&batch)).unwrap()).unwrap();
    }
    let files = || fs::read_dir(folder.path.path().join(FOLDER)).unwrap().count();
    assert_eq!(files(), 1);
    drop(writer);
    assert_eq!(files(), 0);
}
