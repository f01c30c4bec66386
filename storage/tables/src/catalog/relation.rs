//! Relations: tables, views, clusters, sequences and indexes, which share one namespace in a schema.

use seine_types::collation::Collation;
use seine_types::{Oid, Type, Value};
use serde::{Deserialize, Serialize};

use super::collation::ColumnRecord;
use super::{Access, Grant, StoredSql};
use crate::id::ColumnId;
use crate::segment::MAX_PARTITIONS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub access: Access,
    pub comment: Option<String>,
    /// It lies in a temporary schema.
    pub temporary: bool,
    /// The live columns, in order. An index and a sequence have none.
    pub columns: Vec<Column>,
    /// How many columns it has ever had. The ids up to this that `columns` lacks were dropped.
    pub columns_made: u32,
    pub constraints: Vec<Constraint>,
    /// The index relations on it, oldest first.
    pub indexes: Vec<Oid>,
    pub options: TableOptions,
    pub kind: RelationKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RelationKind {
    Table(OnCommit),
    View(StoredSql),
    MaterializedView { query: StoredSql, populated: bool },
    Cluster(Cluster),
    Sequence(Sequence),
    Index(Index),
}

/// What a commit does to a temporary table. Any other table preserves its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnCommit {
    PreserveRows,
    DeleteRows,
    Drop,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableOptions {
    pub block_rows: Option<u32>,
    pub sort_by: Vec<ColumnId>,
    pub partition_by: Vec<ColumnId>,
    pub partitions: Option<u32>,
}

impl TableOptions {
    const DEFAULT_PARTITIONS: u32 = 16;

    /// Whether loads put rows in an order of their own.
    pub fn is_arranged(&self) -> bool {
        !self.sort_by.is_empty() || !self.partition_by.is_empty()
    }

    /// For each hash, a bit for every hash of its partition.
    pub(crate) fn partitions_by_hash(&self) -> [u64; MAX_PARTITIONS as usize] {
        let count = self.partitions.unwrap_or(Self::DEFAULT_PARTITIONS).clamp(1, MAX_PARTITIONS) as usize;
        std::array::from_fn(|hash| {
            (hash % count..MAX_PARTITIONS as usize).step_by(count).fold(0, |all, other| all | 1 << other)
        })
    }

    /// Removes a dropped column from the options: the sort key is cut before it, and partitioning by it
    /// ends.
    pub(crate) fn forget(&mut self, column: ColumnId) {
        self.sort_by.truncate(self.sort_by.iter().take_while(|&&id| id != column).count());
        if self.partition_by.contains(&column) {
            self.partition_by.clear();
        }
    }
}

impl Relation {
    /// A relation with no columns yet.
    pub fn new(oid: Oid, schema: &super::Schema, name: String, owner: Oid, kind: RelationKind) -> Self {
        Self {
            oid,
            schema: schema.oid,
            name,
            access: Access::owned_by(owner),
            comment: None,
            temporary: schema.temporary,
            columns: Vec::new(),
            columns_made: 0,
            constraints: Vec::new(),
            indexes: Vec::new(),
            options: TableOptions::default(),
            kind,
        }
    }

    /// A column's position among the live ones.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn position_of_id(&self, id: ColumnId) -> Option<usize> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok()
    }

    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.position_of_id(id).map(|position| &self.columns[position])
    }

    /// The names and types of its columns, which a cluster's members must share.
    pub fn shape(&self) -> impl Iterator<Item = (&str, &Type)> {
        self.columns.iter().map(|column| (column.name.as_str(), &column.ty))
    }

    /// Whether it has a cluster's shape, and allows no NULL that the cluster does not.
    pub(crate) fn fits_cluster(&self, cluster: &Self) -> bool {
        let mut columns = self.columns.iter().zip(&cluster.columns);
        self.shape().eq(cluster.shape()) && columns.all(|(own, wanted)| own.not_null || !wanted.not_null)
    }

    /// The collations of its columns, which a cluster's members must share too.
    pub fn collations(&self) -> impl Iterator<Item = Option<Collation>> {
        self.columns.iter().map(|column| column.collation)
    }

    /// The table that an index or an owned sequence belongs to.
    pub fn holder(&self) -> Option<Oid> {
        match &self.kind {
            RelationKind::Index(index) => Some(index.table),
            RelationKind::Sequence(sequence) => sequence.owned_by.map(|(table, _)| table),
            _ => None,
        }
    }

    /// Its query, defaults, generation expressions and checks.
    pub fn stored_sql(&self) -> Vec<&StoredSql> {
        let fills = self.columns.iter().filter_map(|column| match &column.fill {
            ColumnDefault::Default(sql) | ColumnDefault::Generated(sql) => Some(sql),
            ColumnDefault::Null | ColumnDefault::Identity { .. } => None,
        });
        let checks = self.constraints.iter().filter_map(|constraint| match &constraint.kind {
            ConstraintKind::Check(sql) => Some(sql),
            _ => None,
        });
        let query = match &self.kind {
            RelationKind::View(query) | RelationKind::MaterializedView { query, .. } => Some(query),
            _ => None,
        };
        fills.chain(checks).chain(query).collect()
    }

    /// Whether it has segments of its own: a table or a materialized view.
    pub fn holds_rows(&self) -> bool {
        matches!(self.kind, RelationKind::Table(_) | RelationKind::MaterializedView { .. })
    }

    pub fn as_cluster(&self) -> Option<&Cluster> {
        match &self.kind {
            RelationKind::Cluster(cluster) => Some(cluster),
            _ => None,
        }
    }

    pub fn as_sequence(&self) -> Option<&Sequence> {
        match &self.kind {
            RelationKind::Sequence(sequence) => Some(sequence),
            _ => None,
        }
    }

    pub fn as_index(&self) -> Option<&Index> {
        match &self.kind {
            RelationKind::Index(index) => Some(index),
            _ => None,
        }
    }

    /// The word for its kind in a message.
    pub fn noun(&self) -> &'static str {
        match self.kind {
            RelationKind::Table(_) => "table",
            RelationKind::View(_) => "view",
            RelationKind::MaterializedView { .. } => "materialized view",
            RelationKind::Cluster(_) => "cluster",
            RelationKind::Sequence(_) => "sequence",
            RelationKind::Index(_) => "index",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "ColumnRecord", into = "ColumnRecord")]
pub struct Column {
    /// Counts from 1 and is never reused, so it is also the column's number to clients.
    pub id: ColumnId,
    pub name: String,
    pub ty: Type,
    /// `None` for its type's own.
    pub collation: Option<Collation>,
    pub not_null: bool,
    pub fill: ColumnDefault,
    /// Its value in the segments that were written before it was added.
    pub missing: Value,
    pub grants: Vec<Grant>,
    pub comment: Option<String>,
}

/// Where a column's value comes from when a write gives none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnDefault {
    Null,
    /// A serial column's is a call of `nextval`.
    Default(StoredSql),
    Identity {
        sequence: Oid,
        always: bool,
    },
    /// Computed from the row's other columns on every write, and stored.
    Generated(StoredSql),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub oid: Oid,
    pub name: String,
    /// False after NOT VALID: older rows were not checked.
    pub validated: bool,
    pub comment: Option<String>,
    pub kind: ConstraintKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConstraintKind {
    Check(StoredSql),
    /// Enforced by this unique index, which has the constraint's name.
    PrimaryKey(Oid),
    Unique(Oid),
    /// Recorded, never enforced.
    ForeignKey(ForeignKey),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<ColumnId>,
    pub table: Oid,
    pub referenced: Vec<ColumnId>,
    /// The unique index on the referenced columns.
    pub index: Oid,
    pub match_full: bool,
    pub on_update: KeyAction,
    pub on_delete: KeyAction,
    pub deferrable: bool,
    pub initially_deferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyAction {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// A table, a materialized view or a cluster.
    pub table: Oid,
    pub method: IndexMethod,
    pub keys: Vec<IndexKey>,
    pub included: Vec<ColumnId>,

    pub unique: bool,
    pub nulls_distinct: bool,
    pub predicate: Option<StoredSql>,
    /// For an index on a cluster, the indexes that it made on members. Some may be gone by now.
    pub on_members: Vec<Oid>,
}

/// All but `Spatial` give the same index; the word is kept to show it to clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IndexMethod {
    Btree,
    Hash,
    Brin,
    Spatial,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexKey {
    pub source: KeySource,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeySource {
    Column(ColumnId),
    Expression(StoredSql),
}

impl Index {
    /// The keys that are plain columns.
    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.keys.iter().filter_map(|key| match key.source {
            KeySource::Column(id) => Some(id),
            KeySource::Expression(_) => None,
        })
    }

    /// Whether segments hold it. An expression or partial index is only recorded.
    pub fn is_built(&self) -> bool {
        self.predicate.is_none() && self.columns().count() == self.keys.len()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    /// Tables whose columns have the cluster's names, order and types. Their column ids may differ.
    pub members: Vec<Oid>,
    /// If set, writes to the cluster fill its last member up to this and then add members.
    pub rows_per_member: Option<u64>,
    /// The speed of the load that made it, by which the next is sized.
    pub rows_per_stream_second: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    /// smallint, integer or bigint.
    pub ty: Type,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycle: bool,
    /// The column that it is dropped with.
    pub owned_by: Option<(Oid, ColumnId)>,
    /// The id of the counter that holds its position, outside transactions. RESTART allocates a new
    /// counter, so that it can be rolled back.
    pub counter: Oid,
    /// The counter's position until it is first used.
    pub initial: SequencePosition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequencePosition {
    pub value: i64,
    /// If false, `value` is the next to be handed out; if true, it was the last.
    pub called: bool,
}
