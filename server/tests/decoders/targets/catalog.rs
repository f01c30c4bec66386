//! Catalog records. An input is a record's number in a sound catalog, and a new value for it. If the
//! catalog still loads, every table is read.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use seine_tables::catalog::{Relation, Snapshot};
use seine_tables::format::{CATALOG_HEADER_BYTES, Frame, FrameValue, load_catalog};
use seine_tables::fs::LocalFileSystem;
use seine_tables::segment::Segments;
use seine_tables::subset::{Predicate, ScanRequest, Subset, SubsetColumn};
use seine_types::{Cancel, Result, SqlState};
use tempfile::TempDir;

use super::{Target, sandbox};

const SETUP: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TABLE t (id serial PRIMARY KEY, note text CHECK (note <> ''), m mood DEFAULT 'ok') WITH (block_rows = 64);
    INSERT INTO t (note) SELECT g % 5 FROM generate_series(1, 100) g;
    DELETE FROM t WHERE id = 7;
    ALTER TABLE t ADD tags numeric(4,2)[] DEFAULT '{1.5}';
    CREATE VIEW v AS SELECT id FROM t;
    CREATE TABLE member (a int);
    CREATE CLUSTER c FROM member;
    CREATE ROLE reader;
    GRANT SELECT ON v TO reader";

pub struct Catalog {
    records: Vec<(Vec<u8>, Vec<u8>)>,
    segments: Arc<Segments>,
    _folder: TempDir,
}

/// The keys and values that a catalog file's frames put, in order, as far as they can be read.
fn puts(file: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut offset = CATALOG_HEADER_BYTES;
    let mut puts = Vec::new();
    while let Some(frame) = Frame::parse(file, offset) {
        offset += frame.size();
        puts.extend(
            frame.value.as_ref().and_then(FrameValue::intact).map(|bytes| (frame.key, bytes.to_vec())),
        );
    }
    puts
}

impl Default for Catalog {
    fn default() -> Self {
        let (sandbox, folder) = sandbox(SETUP);
        sandbox.close().unwrap();
        let puts = puts(&fs::read(folder.path().join("catalog.data")).unwrap());
        // Every segment is small enough to lie in its record, so none needs a file.
        let empty = TempDir::new().unwrap();
        let segments = Segments::new(Arc::new(LocalFileSystem::lock(empty.path()).unwrap()), 0);
        Self {
            records: puts.into_iter().collect::<BTreeMap<_, _>>().into_iter().collect(),
            segments,
            _folder: empty,
        }
    }
}

impl Catalog {
    fn read(&self, table: &Relation, snapshot: &Snapshot, predicate: Predicate) -> Result<()> {
        let fields = table.columns.iter().map(|column| Field::new("", column.ty.layout(), true));
        let request = ScanRequest {
            sources: snapshot.sources(table.oid)?,
            wanted: (0..table.columns.len()).map(SubsetColumn::Column).collect(),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            predicate,
            use_indexes: true,
            cancel: Cancel::default(),
        };
        Subset::new(&self.segments, request)?.reader().try_for_each(|batch| batch.map(drop))
    }
}

impl Target for Catalog {
    fn samples(&mut self) -> Vec<Vec<u8>> {
        (0..).zip(&self.records).map(|(number, (_, value))| [&[number], &value[..]].concat()).collect()
    }

    fn check(&mut self, input: &[u8]) -> bool {
        puts(input);
        let [number, value @ ..] = input else { return false };
        let mut records = self.records.clone();
        records[usize::from(*number) % self.records.len()].1 = value.to_vec();
        let records = records.into_iter().map(|(key, bytes)| (key, FrameValue::new(bytes)));
        let snapshot = match load_catalog(records.collect(), &self.segments) {
            Ok(stored) => stored.snapshot,
            Err(error) => {
                assert_eq!(error.state(), SqlState::DATA_CORRUPTED, "{error}");
                return false;
            }
        };
        let mut tables = snapshot.relations().filter(|table| table.holds_rows() && !table.columns.is_empty());
        tables.all(|table| {
            let lookup = Predicate::In { column: 0, keys: vec![70.into()] };
            [Predicate::TRUE, lookup]
                .into_iter()
                .all(|predicate| self.read(table, &snapshot, predicate).is_ok())
        })
    }
}
