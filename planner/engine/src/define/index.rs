//! CREATE INDEX.
//!
//! An index relation only says which columns are indexed. Segments hold one index for each such
//! column, however many index relations name it.

use seine_binder::stored::{self, ExprPurpose};
use seine_parser::syntax::{self, CreateIndex, ExprKind, Name, NamedOption};
use seine_tables::catalog::{
    ConstraintKind, Index, IndexKey, IndexMethod, KeySource, Namespace, Relation, RelationKind, StoredSql,
};
use seine_tables::segment::ColumnId;
use seine_tables::spatial::AXES;
use seine_tables::transaction::LockMode;
use seine_types::{Category, Oid, Result, Type, bail, err};

use super::CatalogEditor;
use crate::write::ConstraintCheck;

const MAX_KEYS: usize = 32;
/// Options of PostgreSQL's own indexes, which change no result.
const IGNORED_OPTIONS: [&str; 5] =
    ["fillfactor", "deduplicate_items", "pages_per_range", "autosummarize", "buffering"];

pub(super) fn plain_index(table: Oid, columns: Vec<ColumnId>) -> Index {
    let key = |id| IndexKey { source: KeySource::Column(id), descending: false, nulls_first: false };
    Index {
        table,
        method: IndexMethod::Btree,
        keys: columns.into_iter().map(key).collect(),
        included: Vec::new(),
        unique: false,
        nulls_distinct: true,
        predicate: None,
        on_members: Vec::new(),
    }
}

pub(super) fn check_options(options: &[NamedOption]) -> Result<()> {
    if let Some(option) = options.iter().find(|option| !IGNORED_OPTIONS.contains(&option.name.text.as_str()))
    {
        bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{}\"", option.name);
    }
    Ok(())
}

fn column_id(table: &Relation, name: &Name) -> Result<ColumnId> {
    let position = table.position_of(&name.text);
    Ok(table.columns[position.ok_or_else(|| err!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"))?].id)
}

/// Maps column references from one relation to another, to copy an index, a check or a generated column.
pub(super) struct ColumnMapping<'a> {
    pub(super) from: &'a Relation,
    pub(super) to: Oid,
    /// The id in `to` of each column of `from`.
    pub(super) ids: &'a [ColumnId],
}

impl ColumnMapping<'_> {
    fn column(&self, id: ColumnId) -> Option<ColumnId> {
        self.from.position_of_id(id).map(|position| self.ids[position])
    }

    pub(super) fn sql(&self, sql: &StoredSql) -> StoredSql {
        let mut sql = sql.clone();
        for name in sql.names.iter_mut().filter(|name| name.oid == self.from.oid) {
            name.oid = self.to;
            name.columns.retain_mut(|column| self.column(column.id).map(|id| column.id = id).is_some());
        }
        sql
    }

    fn index(&self, index: &Index) -> Index {
        let mut index = Index { table: self.to, on_members: Vec::new(), ..index.clone() };
        for key in &mut index.keys {
            match &mut key.source {
                KeySource::Column(id) => *id = self.column(*id).unwrap_or(*id),
                KeySource::Expression(sql) => *sql = self.sql(sql),
            }
        }
        index.included = index.included.iter().filter_map(|&id| self.column(id)).collect();
        index.predicate = index.predicate.as_ref().map(|sql| self.sql(sql));
        index
    }
}

impl CatalogEditor {
    pub(super) fn create_index(&mut self, create: &CreateIndex) -> Result<()> {
        let CreateIndex {
            name,
            if_not_exists,
            unique,
            nulls_distinct,
            table,
            method,
            keys,
            include,
            options,
            predicate,
        } = create;
        let table = self.lock_existing_relation(table)?;
        if !table.holds_rows() && table.as_cluster().is_none() {
            bail!(WRONG_OBJECT_TYPE, "cannot create index on relation \"{}\"", table.name);
        }
        self.require_create_in(&*self.schema_of(&table)?)?;
        check_options(options)?;
        let record = |expr| {
            stored::record_expression(expr, ExprPurpose::IndexPredicate { table: &table }, &self.context)
        };
        let index = Index {
            table: table.oid,
            method: match method.as_ref().map_or("btree", |method| &method.text) {
                "btree" => IndexMethod::Btree,
                "hash" => IndexMethod::Hash,
                "brin" => IndexMethod::Brin,
                "gist" => IndexMethod::Spatial,
                other @ ("gin" | "spgist") => {
                    bail!(FEATURE_NOT_SUPPORTED, "access method \"{other}\" is not supported")
                }
                other => bail!(UNDEFINED_OBJECT, "access method \"{other}\" does not exist"),
            },
            keys: keys.iter().map(|key| self.index_key(&table, key)).collect::<Result<_>>()?,
            included: include.iter().map(|name| column_id(&table, name)).collect::<Result<_>>()?,
            unique: *unique,
            nulls_distinct: *nulls_distinct,
            predicate: predicate.as_ref().map(record).transpose()?,
            on_members: Vec::new(),
        };
        if *unique && index.method != IndexMethod::Btree {
            bail!(FEATURE_NOT_SUPPORTED, "a unique index must be a btree");
        }
        if index.method == IndexMethod::Spatial && keys.len() > AXES {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "a spatial index needs two or three columns of numbers, or one of shapes"
            );
        }
        let name = match name {
            Some(name) => match self.reserved_name(self.schema_of(&table)?, &name.text, *if_not_exists)? {
                Some(reserved_name) => reserved_name.name,
                None => return Ok(()),
            },
            None => {
                let words = keys.iter().map(|key| match &key.expr.node.kind {
                    ExprKind::Column(names) => names.last().map_or("", |name| &name.text),
                    ExprKind::Call(call) => &call.name.name.text,
                    _ => "expr",
                });
                let words: Vec<_> = words.chain(include.iter().map(|name| name.text.as_str())).collect();
                self.derived_name(&table, &words, "idx")?
            }
        };
        if !index.is_built() {
            let status = if *unique { "enforced" } else { "recorded" };
            self.context.notice(
                err!(SUCCESSFUL_COMPLETION, "index \"{name}\" is {status}, but queries will not use it")
                    .detail("Only indexes on plain columns, with no WHERE clause, are built."),
            );
        }
        self.add_index(name, index).map(|_| ())
    }

    fn index_key(&self, table: &Relation, key: &syntax::IndexKey) -> Result<IndexKey> {
        let syntax::IndexKey { expr, descending, nulls_first } = key;
        let source = match &expr.node.kind {
            ExprKind::Column(names) if names.len() == 1 => KeySource::Column(column_id(table, &names[0])?),
            _ => KeySource::Expression(stored::record_expression(
                expr,
                ExprPurpose::IndexKey { table },
                &self.context,
            )?),
        };
        Ok(IndexKey { source, descending: *descending, nulls_first: nulls_first.unwrap_or(*descending) })
    }

    /// Makes the index that the table option `index_on` asks for.
    pub(super) fn index_on(&mut self, oid: Oid, columns: &[Name]) -> Result<()> {
        let table = self.snapshot().require(oid)?.clone();
        for columns in columns.chunks(MAX_KEYS) {
            let ids = columns.iter().map(|name| column_id(&table, name)).collect::<Result<_>>()?;
            let words: Vec<_> = columns.iter().map(|name| name.text.as_str()).collect();
            let name = self.derived_name(&table, &words, "idx")?;
            self.add_index(name, plain_index(oid, ids))?;
        }
        Ok(())
    }

    pub(super) fn require_indexable(&self, ty: &Type, index: &Index) -> Result<()> {
        let is_shape = matches!(ty, Type::Geometry(_) | Type::Geography(_));
        let (fits, method) = match index.method {
            IndexMethod::Spatial if is_shape && index.keys.len() > 1 => {
                bail!(FEATURE_NOT_SUPPORTED, "a spatial index on a shape can have no other column")
            }
            IndexMethod::Spatial if index.keys.len() == 1 => (is_shape, "gist"),
            IndexMethod::Spatial => (seine_types::category(ty) == Category::Numeric, "gist"),
            IndexMethod::Btree | IndexMethod::Hash | IndexMethod::Brin => {
                (seine_functions::has_keys(ty), "btree")
            }
        };
        if !fits {
            let ty = seine_types::name(ty, &self.context);
            bail!(
                UNDEFINED_OBJECT,
                "data type {ty} has no default operator class for access method \"{method}\""
            );
        }
        Ok(())
    }

    /// Stores an index on a locked relation and builds it, on every member if that is a cluster.
    pub(super) fn add_index(&mut self, name: String, index: Index) -> Result<Oid> {
        let table = self.snapshot().require(index.table)?.clone();
        if index.keys.len() + index.included.len() > MAX_KEYS {
            bail!(TOO_MANY_COLUMNS, "cannot use more than {MAX_KEYS} columns in an index");
        }
        for column in index.columns().filter_map(|id| table.column(id)) {
            self.require_indexable(&column.ty, &index)?;
        }
        let unique = index.unique;
        if unique && table.as_cluster().is_some() {
            return Err(err!(FEATURE_NOT_SUPPORTED, "cluster \"{}\" cannot have a unique key", table.name)
                .hint("A key holds within one member. Add it to each member."));
        }
        let namespace = Namespace::Relations(table.schema);
        if self.reserve(namespace, &name)?.is_some() {
            return Err(namespace.duplicate(&name));
        }
        let oid = self.new_oid()?;
        self.put(Relation::new(
            oid,
            &*self.schema_of(&table)?,
            name,
            table.access.owner,
            RelationKind::Index(index),
        ))?;
        self.edit(table.oid, |table| table.indexes.push(oid))?;
        match table.as_cluster() {
            Some(cluster) => {
                self.lock(cluster.members.iter().copied(), LockMode::Exclusive)?;
                self.extend_index(oid, &cluster.members)?;
            }
            None => self.context.transaction.build_indexes(table.oid, &self.context.memory)?,
        }
        self.refresh()?;
        if unique {
            self.validate(table.oid, ConstraintCheck::Unique(oid))?;
        }
        Ok(oid)
    }

    /// Gives locked members their own copies of an index on their cluster.
    pub(super) fn extend_index(&mut self, index: Oid, members: &[Oid]) -> Result<()> {
        let snapshot = self.snapshot().clone();
        let Some(cluster) = snapshot.require(index)?.holder() else { return Ok(()) };
        let mut copies = Vec::new();
        for &member in members {
            self.context.cancel.check()?;
            let ids: Vec<_> = snapshot.require(member)?.columns.iter().map(|column| column.id).collect();
            copies.push(self.copy_index(
                index,
                &ColumnMapping { from: snapshot.require(cluster)?, to: member, ids: &ids },
            )?);
        }
        self.edit(index, |relation| {
            if let RelationKind::Index(index) = &mut relation.kind {
                index.on_members.extend(copies);
            }
        })
    }

    /// Copies an index to another table, with the key constraint that it enforces.
    pub(super) fn copy_index(&mut self, oid: Oid, mapping: &ColumnMapping<'_>) -> Result<Oid> {
        let original = self.snapshot().require(oid)?.clone();
        let original =
            original.as_index().ok_or_else(|| err!(INTERNAL_ERROR, "\"{}\" is no index", original.name))?;
        let index = mapping.index(original);
        for constraint in &mapping.from.constraints {
            match constraint.kind {
                ConstraintKind::PrimaryKey(key) if key == oid => {
                    return self.add_key(index.table, None, index, true);
                }
                ConstraintKind::Unique(key) if key == oid => {
                    return self.add_key(index.table, None, index, false);
                }
                _ => {}
            }
        }
        let table = self.snapshot().require(index.table)?.clone();
        let words = index.keys.iter().map(|key| match key.source {
            KeySource::Column(id) => table.column(id).map_or("", |column| &column.name),
            KeySource::Expression(_) => "expr",
        });
        let name = self.derived_name(&table, &words.collect::<Vec<_>>(), "idx")?;
        self.add_index(name, index)
    }
}
