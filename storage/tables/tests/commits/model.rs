//! What a folder should show, and what it does show.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use seine_tables::catalog::{JournalEntry, Snapshot};
use seine_tables::segment::{ColumnId, RowId};
use seine_tables::subset::{Predicate, ScanRequest, Subset, SubsetColumn};
use seine_tables::{Store, StoreOptions};
use seine_types::{Cancel, Oid, Result, Value, bail};

use crate::disk::Disk;

pub(crate) const CATALOG: &str = "catalog.data";
pub(crate) const SET_ASIDE: &str = "set-aside/";
pub(crate) const COLUMN: ColumnId = ColumnId(1);
/// Each table's second column is there to make its rows points.
pub(crate) const PARITY: ColumnId = ColumnId(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Model {
    pub(crate) tables: BTreeMap<String, Table>,
    /// The members of the one cluster; none without it.
    pub(crate) members: Vec<String>,
    /// The files that the one source has processed.
    pub(crate) files: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Table {
    pub(crate) values: Vec<i64>,
    pub(crate) indexed: bool,
}

pub(crate) fn open(disk: &Disk) -> Result<Arc<Store>> {
    Store::open_in(Arc::new(disk.clone()), &StoreOptions { cache_bytes: 0 })
}

/// The values that pass, and their rows' ids.
pub(crate) fn rows(
    store: &Store,
    snapshot: &Snapshot,
    table: Oid,
    predicate: Predicate,
) -> Result<(Vec<i64>, Vec<RowId>)> {
    let fields = ["value", "id"].map(|name| Field::new(name, DataType::Int64, true));
    let request = ScanRequest {
        sources: snapshot.sources(table)?,
        wanted: vec![SubsetColumn::Column(0), SubsetColumn::RowId],
        schema: Arc::new(Schema::new(fields.to_vec())),
        predicate,
        use_indexes: true,
        cancel: Cancel::default(),
    };
    let mut values = Vec::new();
    let mut ids = Vec::new();
    for batch in Subset::new(store.segments(), request)?.reader() {
        let batch = batch?;
        let column = |position: usize| batch.column(position).as_primitive::<Int64Type>().values();
        values.extend_from_slice(column(0));
        ids.extend(column(1).iter().map(|&id| RowId(id)));
    }
    Ok((values, ids))
}

impl Table {
    /// Reads every byte of it, and one value through its index.
    pub(crate) fn shown(store: &Store, snapshot: &Snapshot, table: Oid) -> Result<Self> {
        let indexed = !snapshot.require(table)?.indexes.is_empty();
        let (values, _) = rows(store, snapshot, table, Predicate::TRUE)?;
        let columns = snapshot.segment_columns(snapshot.require(table)?);
        for part in snapshot.contents(table).parts() {
            store.segments().verify(&part.segment)?;
            if part.segment.has_index(COLUMN) != indexed || part.segment.lacks_indexes(&columns) {
                bail!(INTERNAL_ERROR, "a segment's indexes are not its table's");
            }
        }
        if let Some(&middle) = values.get(values.len() / 2).filter(|_| indexed) {
            let key = Bound::Included(Value::Int(middle));
            let lookup = Predicate::Range { column: 0, low: key.clone(), high: key };
            if rows(store, snapshot, table, lookup)?.0 != [middle] {
                bail!(INTERNAL_ERROR, "an index gives other rows than a scan");
            }
        }
        Ok(Self { values, indexed })
    }
}

impl Model {
    pub(crate) fn shown(store: &Store) -> Result<Self> {
        let snapshot = store.snapshot();
        let mut model = Self::default();
        for relation in snapshot.relations() {
            if relation.holds_rows() {
                model.tables.insert(relation.name.clone(), Table::shown(store, &snapshot, relation.oid)?);
            }
            for &member in relation.as_cluster().iter().flat_map(|cluster| &cluster.members) {
                model.members.push(snapshot.require(member)?.name.clone());
            }
        }
        for source in snapshot.file_sources() {
            for (_, entry) in snapshot.journal(source.oid).entries() {
                let JournalEntry::File(file) = entry else { continue };
                model.files.push(file.path.to_string());
            }
        }
        Ok(model)
    }

    /// Opens a folder, which must show one of the `allowed` models and have no other files than it needs
    /// or has set aside.
    pub(crate) fn recover(disk: &Disk, allowed: &[Self]) -> Result<(Arc<Store>, Self)> {
        let store = open(disk)?;
        let snapshot = store.snapshot();
        let parts = snapshot.relations().flat_map(|table| snapshot.contents(table.oid).parts());
        let listed = parts.flat_map(|part| part.segment.files());
        let listed: BTreeSet<_> = listed.chain([CATALOG, "format"].map(str::to_owned)).collect();
        let mut names = disk.names();
        names.retain(|name| !name.starts_with(SET_ASIDE));
        if names != listed {
            bail!(INTERNAL_ERROR, "the files are {names:?} and not {listed:?}");
        }
        let shown = Self::shown(&store)?;
        if !allowed.contains(&shown) {
            bail!(INTERNAL_ERROR, "it shows something that was not committed, or lacks something that was");
        }
        Ok((store, shown))
    }
}
