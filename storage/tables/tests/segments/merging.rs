//! Merging ends: each merge lowers the table's debt, whatever the table holds and however little memory
//! there is. `MERGE_SEEDS` sets how many histories are drawn.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryViewArray, Int64Array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use rand::prelude::*;
use seine_tables::catalog::{
    Column, ColumnDefault, Index, IndexKey, IndexMethod, KeySource, OnCommit, Relation, RelationKind,
    TableOptions, oids,
};
use seine_tables::fs::LocalFileSystem;
use seine_tables::segment::{ColumnId, RowId, SegmentId};
use seine_tables::subset::{Predicate, ScanRequest, Subset, SubsetColumn};
use seine_tables::transaction::{Isolation, LockWait, MergeMode, Transaction};
use seine_tables::{Store, StoreOptions};
use seine_types::{Cancel, Oid, Type, Value};
use tempfile::TempDir;

const ID: ColumnId = ColumnId(1);
const BODY: ColumnId = ColumnId(2);
const EFFORTS: [MergeMode; 4] = [
    MergeMode::Routine,
    MergeMode::Settle { commits: 1 },
    MergeMode::Settle { commits: 1000 },
    MergeMode::Thorough,
];

struct Table {
    store: Arc<Store>,
    oid: Oid,
    _folder: TempDir,
}

fn new_relation(transaction: &Transaction, name: &str, kind: RelationKind) -> Relation {
    let schema = transaction.snapshot().schema(oids::FIRST_PUBLIC).unwrap().clone();
    Relation::new(transaction.new_oid().unwrap(), &schema, name.to_owned(), oids::FIRST_ROLE, kind)
}

impl Table {
    fn new(load_bytes: usize, indexed: Option<ColumnId>) -> Self {
        let folder = TempDir::new().unwrap();
        let fs = Arc::new(LocalFileSystem::lock(folder.path()).unwrap());
        let store = Store::open_in(fs, &StoreOptions { cache_bytes: 16 << 20 }).unwrap();
        store.limit_loads(load_bytes);
        let transaction = store.begin(Isolation::ReadCommitted);
        let mut table = new_relation(&transaction, "t", RelationKind::Table(OnCommit::PreserveRows));
        table.columns.extend([(ID, Type::Int8), (BODY, Type::Bytea)].map(|(id, ty)| Column {
            id,
            name: format!("c{}", id.0),
            ty,
            collation: None,
            not_null: false,
            fill: ColumnDefault::Null,
            missing: Value::Null,
            grants: Vec::new(),
            comment: None,
        }));
        let oid = table.oid;
        if let Some(column) = indexed {
            let index = Index {
                table: oid,
                method: IndexMethod::Btree,
                keys: vec![IndexKey {
                    source: KeySource::Column(column),
                    descending: false,
                    nulls_first: false,
                }],
                included: Vec::new(),
                unique: false,
                nulls_distinct: true,
                predicate: None,
                on_members: Vec::new(),
            };
            let index = new_relation(&transaction, "i", RelationKind::Index(index));
            table.indexes.push(index.oid);
            transaction.put(index).unwrap();
        }
        transaction.put(table).unwrap();
        transaction.commit().unwrap();
        Self { store, oid, _folder: folder }
    }

    fn change(&self, change: impl FnOnce(&Arc<Transaction>)) {
        let transaction = self.store.begin(Isolation::ReadCommitted);
        change(&transaction);
        transaction.commit().unwrap();
    }

    fn set_options(&self, options: TableOptions) {
        let table = Relation { options, ..Relation::clone(self.store.snapshot().require(self.oid).unwrap()) };
        self.change(|transaction| transaction.put(table).unwrap());
    }

    /// The bodies differ, and compress to almost nothing.
    fn append(&self, ids: Range<i64>, body_bytes: usize) {
        let body = |id: i64| [&id.to_le_bytes()[..], &vec![0; body_bytes]].concat();
        let bodies = BinaryViewArray::from_iter_values(ids.clone().map(body));
        let rows = bodies.len();
        self.change(|transaction| {
            let appender = transaction.appender(self.oid, &Cancel::default()).unwrap();
            appender.append(&[Arc::new(Int64Array::from_iter_values(ids)), Arc::new(bodies)], rows).unwrap();
            appender.finish().unwrap();
        });
    }

    fn rows(&self) -> Vec<(i64, RowId)> {
        let snapshot = self.store.snapshot();
        let request = ScanRequest {
            sources: snapshot.sources(self.oid).unwrap(),
            wanted: vec![SubsetColumn::Column(0), SubsetColumn::RowId],
            schema: Arc::new(Schema::new(vec![Field::new("", DataType::Int64, true); 2])),
            predicate: Predicate::TRUE,
            use_indexes: false,
            cancel: Cancel::default(),
        };
        let mut rows = Vec::new();
        for batch in Subset::new(self.store.segments(), request).unwrap().reader().map(Result::unwrap) {
            let column = |position: usize| batch.column(position).as_primitive::<Int64Type>().values();
            rows.extend(column(0).iter().zip(column(1)).map(|(&id, &row)| (id, RowId(row))));
        }
        rows
    }

    fn segments(&self) -> Vec<SegmentId> {
        self.store.snapshot().contents(self.oid).parts().map(|part| part.segment.id).collect()
    }

    /// Merges until a merge finds nothing to do. Gives how many did something.
    fn merge_to_rest(&self, effort: MergeMode) -> usize {
        let debt = || self.store.begin(Isolation::ReadCommitted).merge_debt(self.oid).unwrap();
        let mut merges = 0;
        loop {
            let segments_before = self.segments();
            let debt_before = debt();
            self.store.merge(self.oid, effort, &LockWait::default()).unwrap();
            if self.segments() == segments_before {
                return merges;
            }
            assert!(debt() < debt_before, "{effort:?} took {debt_before:?} to {:?}", debt());
            merges += 1;
        }
    }
}

fn draw_options(random: &mut StdRng) -> TableOptions {
    TableOptions {
        // With blocks of one row, a segment stops being small at 64 rows, and is full at 1,024.
        block_rows: *[None, None, Some(1), Some(8)].choose(random).unwrap(),
        sort_by: Vec::from_iter(random.random_bool(0.4).then_some(ID)),
        partition_by: Vec::from_iter(random.random_bool(0.5).then_some(ID)),
        partitions: *[None, Some(1), Some(3), Some(64)].choose(random).unwrap(),
    }
}

#[test]
fn every_merge_lowers_the_debt_and_keeps_the_rows() {
    let seeds = std::env::var("MERGE_SEEDS").map_or(12, |text| text.parse().unwrap());
    let mut merges = 0;
    for seed in 0..seeds {
        let random = &mut StdRng::seed_from_u64(seed);
        let table =
            Table::new(*[1, usize::MAX].choose(random).unwrap(), random.random_bool(0.5).then_some(ID));
        table.set_options(draw_options(random));
        let mut expected = BTreeSet::new();
        let mut next_id = 0;
        for _ in 0..16 {
            match random.random_range(0..8) {
                0 => table.set_options(draw_options(random)),
                1 => {
                    let factor = random.random_range(2..12);
                    let doomed = table.rows().into_iter().filter(|(id, _)| id % factor == 0);
                    table.change(|transaction| {
                        _ = transaction.delete(table.oid, doomed.map(|row| row.1)).unwrap()
                    });
                    expected.retain(|id| id % factor != 0);
                }
                2..5 => merges += table.merge_to_rest(*EFFORTS.choose(random).unwrap()),
                _ => {
                    let (loads, rows) = *[(1, 1), (17, 2), (2, 70), (1, 600)].choose(random).unwrap();
                    for _ in 0..loads {
                        table.append(next_id..next_id + rows, 10);
                        expected.extend(next_id..next_id + rows);
                        next_id += rows;
                    }
                }
            }
        }
        merges += EFFORTS.map(|effort| table.merge_to_rest(effort)).iter().sum::<usize>();
        let mut ids: Vec<_> = table.rows().into_iter().map(|(id, _)| id).collect();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(expected), "seed {seed}");
    }
    assert!(merges as u64 > seeds);
}

#[test]
fn segments_that_are_small_only_when_compressed_are_left_alone() {
    let table = Table::new(usize::MAX, None);
    table.append(0..34, 1 << 20);
    table.append(34..68, 1 << 20);
    assert!(
        table.store.snapshot().contents(table.oid).parts().all(|part| part.segment.data_bytes() < 1 << 20)
    );
    assert_eq!(EFFORTS.map(|effort| table.merge_to_rest(effort)), [0; 4]);
}

#[test]
fn an_index_on_wide_values_ends_segments_early_but_never_small() {
    let sorted = TableOptions { sort_by: vec![ID], ..TableOptions::default() };
    for options in [TableOptions::default(), sorted] {
        let table = Table::new(1, Some(BODY));
        table.set_options(options);
        (0..3).for_each(|load| table.append(14 * load..14 * (load + 1), 1 << 20));
        assert_eq!(table.merge_to_rest(MergeMode::Thorough), 1);
        assert_eq!(table.segments().len(), 2);
        assert!(table.rows().into_iter().map(|(id, _)| id).eq(0..42));
    }
}
