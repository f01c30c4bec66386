//! The steps of a workload: each is one transaction, with its effect on the model.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::Int64Array;
use rand::Rng;
use rand::seq::IteratorRandom;
use seine_tables::Store;
use seine_tables::catalog::{
    Access, Cluster, Column, ColumnDefault, FileEntry, FileOutcome, FileSource, FileStamp, Index, IndexKey,
    IndexMethod, JournalEntry, KeySource, ObjectAddress, OnCommit, Relation, RelationKind, oids,
};
use seine_tables::subset::Predicate;
use seine_tables::transaction::{Isolation, LockWait, MergeMode, Transaction};
use seine_types::{Cancel, Oid, Result, Type, Value};

use crate::model::{COLUMN, Model, PARITY, Table, rows};

const TABLES: [&str; 3] = ["a", "b", "c"];
const SORTED_TABLE: &str = "c";
const CLUSTER: &str = "all";
/// Just too many rows to be inline.
const LOAD_ROWS: i64 = 520;
/// A table is emptied once it has more, which keeps the checks quick.
const MAX_ROWS: usize = 1700;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// With its first rows.
    Create(&'static str, Range<i64>),
    Append(&'static str, Range<i64>),
    /// An append that is rolled back.
    Abandon(&'static str, Range<i64>),
    /// An append with a source's record of the file, as a flow commits them.
    Flow(&'static str, Range<i64>),
    /// Deletes the multiples of a number.
    Delete(&'static str, i64),
    /// Gives the multiples of a number new values, counting up from the last field.
    Update(&'static str, i64, i64),
    Truncate(&'static str),
    Index(&'static str),
    DropIndex(&'static str),
    Merge(&'static str),
    Drop(&'static str),
    /// Makes, alters or, with no members, undoes the cluster.
    Cluster(Vec<&'static str>),
    CompactCatalog,
}

impl Step {
    /// A step that the model allows. No two rows ever get the same value.
    pub(crate) fn draw(random: &mut impl Rng, model: &Model, next_value: &mut i64) -> Self {
        let first = *next_value;
        *next_value += 2 * MAX_ROWS as i64;
        let load = first..first + LOAD_ROWS;
        let few = first..first + random.random_range(1..4);
        let name = TABLES.into_iter().choose(random).unwrap();
        let Some(table) = model.tables.get(name) else { return Self::Create(name, load) };
        match random.random_range(0..20) {
            _ if table.values.len() > MAX_ROWS => Self::Truncate(name),
            0..2 => Self::Append(name, load),
            2..5 => Self::Append(name, few),
            5 => Self::Abandon(name, load),
            6 => Self::Flow(name, load),
            7 => Self::Flow(name, few),
            8 => Self::Delete(name, random.random_range(2..9)),
            9..11 => Self::Update(name, random.random_range(1..4), first),
            11..13 if table.indexed => Self::DropIndex(name),
            11..13 => Self::Index(name),
            13..15 => Self::Merge(name),
            15 if !model.members.iter().any(|member| member == name) => Self::Drop(name),
            15..18 => {
                let present = TABLES.into_iter().filter(|name| model.tables.contains_key(*name));
                Self::Cluster(present.filter(|_| random.random_bool(0.6)).collect())
            }
            _ => Self::CompactCatalog,
        }
    }

    pub(crate) fn expected(&self, before: &Model) -> Model {
        let mut model = before.clone();
        fn table<'a>(model: &'a mut Model, name: &str) -> &'a mut Table {
            model.tables.entry(name.to_owned()).or_default()
        }
        match self {
            Self::Create(name, range) | Self::Append(name, range) => {
                table(&mut model, name).values.extend(range.clone());
            }
            Self::Flow(name, range) => {
                table(&mut model, name).values.extend(range.clone());
                model.files.push(range.start.to_string());
            }
            Self::Delete(name, factor) => table(&mut model, name).values.retain(|value| value % factor != 0),
            Self::Update(name, factor, first) => {
                let values = &mut table(&mut model, name).values;
                let count = values.extract_if(.., |value| *value % factor == 0).count();
                values.extend((*first..).take(count));
            }
            Self::Truncate(name) => table(&mut model, name).values.clear(),
            Self::Index(name) => table(&mut model, name).indexed = true,
            Self::DropIndex(name) => table(&mut model, name).indexed = false,
            Self::Drop(name) => _ = model.tables.remove(*name),
            Self::Cluster(members) => model.members = members.iter().map(|&name| name.to_owned()).collect(),
            Self::Abandon(..) | Self::Merge(_) | Self::CompactCatalog => {}
        }
        model
    }

    pub(crate) fn run(&self, store: &Arc<Store>) -> Result<()> {
        let transaction = store.begin(Isolation::ReadCommitted);
        let snapshot = transaction.refresh()?;
        let find = |name: &str| snapshot.relation_named(oids::FIRST_PUBLIC, name);
        let table = |name: &str| Relation::clone(find(name).unwrap());
        let delete = |name: &str, factor: i64| {
            let (values, ids) = rows(store, &snapshot, table(name).oid, Predicate::TRUE)?;
            let doomed = values.into_iter().zip(ids).filter(|(value, _)| value % factor == 0);
            transaction.delete(table(name).oid, doomed.map(|(_, id)| id))
        };
        let discard = |oids: &[Oid]| {
            transaction.discard(&Vec::from_iter(oids.iter().copied().map(ObjectAddress::Object)))
        };
        match self {
            Self::Create(name, range) => {
                let mut table =
                    new_relation(&transaction, name, RelationKind::Table(OnCommit::PreserveRows))?;
                table.options.sort_by.extend((*name == SORTED_TABLE).then_some(COLUMN));
                transaction.put(table.clone())?;
                append(&transaction, table.oid, range.clone())?;
            }
            Self::Append(name, range) => append(&transaction, table(name).oid, range.clone())?,
            Self::Abandon(name, range) => return append(&transaction, table(name).oid, range.clone()),
            Self::Flow(name, range) => {
                append(&transaction, table(name).oid, range.clone())?;
                record_file(&transaction, &range.start.to_string())?;
            }
            Self::Delete(name, factor) => _ = delete(name, *factor)?,
            Self::Update(name, factor, first) => {
                let count = delete(name, *factor)? as i64;
                append(&transaction, table(name).oid, *first..first + count)?;
            }
            Self::Truncate(name) => transaction.truncate(table(name).oid)?,
            Self::Index(name) => build_indexes(&transaction, table(name))?,
            Self::DropIndex(name) => discard(&table(name).indexes)?,
            Self::Merge(name) => {
                return store.merge(table(name).oid, MergeMode::Thorough, &LockWait::default());
            }
            Self::Drop(name) => discard(&[table(name).indexes, vec![table(name).oid]].concat())?,
            Self::Cluster(members) => {
                find(CLUSTER).map(|cluster| transaction.remove(cluster.oid)).transpose()?;
                if !members.is_empty() {
                    let members = members.iter().map(|name| table(name).oid).collect();
                    let cluster = Cluster { members, rows_per_member: None, rows_per_stream_second: None };
                    transaction.put(new_relation(&transaction, CLUSTER, RelationKind::Cluster(cluster))?)?;
                }
            }
            Self::CompactCatalog => return store.compact_catalog(),
        }
        transaction.commit()
    }
}

/// Runs steps that must succeed.
pub(crate) fn run_all(store: &Arc<Store>, steps: &[Step]) -> Model {
    steps.iter().fold(Model::shown(store).unwrap(), |model, step| {
        step.run(store).unwrap();
        step.expected(&model)
    })
}

fn new_relation(transaction: &Transaction, name: &str, kind: RelationKind) -> Result<Relation> {
    let schema = transaction.snapshot().schema(oids::FIRST_PUBLIC).unwrap().clone();
    let mut relation =
        Relation::new(transaction.new_oid()?, &schema, name.to_owned(), oids::FIRST_ROLE, kind);
    if relation.as_index().is_none() {
        relation.columns.extend([COLUMN, PARITY].map(|id| Column {
            id,
            name: format!("c{}", id.0),
            ty: Type::Int8,
            collation: None,
            not_null: false,
            fill: ColumnDefault::Null,
            missing: Value::Null,
            grants: Vec::new(),
            comment: None,
        }));
        relation.columns_made = PARITY.0;
    }
    Ok(relation)
}

fn append(transaction: &Arc<Transaction>, table: Oid, values: Range<i64>) -> Result<()> {
    let appender = transaction.appender(table, &Cancel::default())?;
    let parities = Int64Array::from_iter_values(values.clone().map(|value| value % 2));
    let rows = parities.len();
    appender.append(&[Arc::new(Int64Array::from_iter_values(values)), Arc::new(parities)], rows)?;
    appender.finish().map(|_| ())
}

/// An ordinary index and a spatial one.
fn build_indexes(transaction: &Transaction, mut table: Relation) -> Result<()> {
    let oid = table.oid;
    for (method, columns) in [(IndexMethod::Btree, &[COLUMN][..]), (IndexMethod::Spatial, &[COLUMN, PARITY])]
    {
        let key = |&id| IndexKey { source: KeySource::Column(id), descending: false, nulls_first: false };
        let index = Index {
            table: oid,
            method,
            keys: columns.iter().map(key).collect(),
            included: Vec::new(),
            unique: false,
            nulls_distinct: true,
            predicate: None,
            on_members: Vec::new(),
        };
        let name = format!("{}_{method:?}", table.name);
        let index = new_relation(transaction, &name, RelationKind::Index(index))?;
        table.indexes.push(index.oid);
        transaction.put(index)?;
    }
    transaction.put(table)?;
    transaction.build_indexes(
        oid,
        &seine_types::memory::Pool::new(1 << 30, 1, Vec::new()).account(&Cancel::default()),
    )
}

/// Makes the source too, if need be.
fn record_file(transaction: &Transaction, path: &str) -> Result<()> {
    let snapshot = transaction.snapshot();
    let source = match snapshot.file_sources().next() {
        Some(source) => source.oid,
        None => {
            let oid = transaction.new_oid()?;
            transaction.put(FileSource {
                oid,
                schema: oids::FIRST_PUBLIC,
                name: "inbox".to_owned(),
                access: Access::owned_by(oids::FIRST_ROLE),
                comment: None,
                pattern: "/inbox/*".to_owned(),
                settle_micros: 0,
                poll_micros: 0,
            })?;
            oid
        }
    };
    let number = snapshot.journal(source).next_number();
    let file = FileEntry {
        path: path.into(),
        stamp: FileStamp { bytes: number, modified_micros: 0, version: 0 },
        modified_micros: 0,
        settled_micros: 0,
        fate: FileOutcome::Processed { digest: Default::default(), rows: 0 },
    };
    transaction.set_entry(source, number, Some(JournalEntry::File(Arc::new(file))))
}
