//! Clusters: tables read as one. Changing a cluster changes its record and touches no rows.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use seine_parser::syntax::{
    ClusterAction, ClusterSource, CreateCluster, Name, NamedOption, ObjectKind, QualifiedName,
};
use seine_plan::Found;
use seine_tables::catalog::{
    Cluster, ColumnDefault, Namespace, Object, ObjectAddress, OnCommit, Relation, RelationKind,
};
use seine_tables::transaction::LockMode;
use seine_types::{Oid, Result, bail, err};

use super::CatalogEditor;
use super::column::push_column;
use super::editor::{ReservedName, require_kind};
use super::options::{ColumnOptions, count_option};
use super::sizing::read_sizing;
use super::table::push_query_columns;
use crate::write;
use crate::write::cluster::PreviousLoad;

pub(super) fn members(cluster: &Relation) -> &[Oid] {
    cluster.as_cluster().map_or(&[], |cluster| &cluster.members)
}

impl CatalogEditor {
    /// Returns the number of rows stored, if a query was run.
    pub(super) fn create_cluster(&mut self, create: &CreateCluster) -> Result<Option<u64>> {
        let CreateCluster { name, or_replace, if_not_exists, options, source } = create;
        let schema = self.creation_schema(name, false)?;
        if schema.temporary {
            bail!(FEATURE_NOT_SUPPORTED, "a cluster cannot be temporary");
        }
        let mut old = None;
        if *or_replace && self.reserve(Namespace::Relations(schema.oid), &name.name.text)?.is_some() {
            let exact = QualifiedName { schema: Some(Name::implied(&schema.name, 0)), ..name.clone() };
            old = self.lock_cluster(&exact, false)?;
        }
        let reserved_name = match old {
            Some(_) => Some(ReservedName { schema, name: name.name.text.clone() }),
            None => self.reserved_name(schema, &name.name.text, *if_not_exists)?,
        };
        let Some(reserved_name) = reserved_name else { return Ok(None) };
        let (sizing, options) = read_sizing(options)?;
        let record = Cluster {
            members: Vec::new(),
            rows_per_member: sizing.rows_per_member(),
            rows_per_stream_second: None,
        };
        let (mut cluster, named) =
            self.with_options(reserved_name, RelationKind::Cluster(record), &options)?;
        let loads = sizing.size.is_some() && sizing.rows_per_member().is_none()
            || !sizing.split_by.is_empty()
            || sizing.max_streams.is_some();
        if loads && !matches!(source, ClusterSource::Query(_)) {
            bail!(
                INVALID_PARAMETER_VALUE,
                "a cluster that is not made AS a query takes no sizing option but rows_per_member"
            );
        }
        match source {
            ClusterSource::Members(names) => {
                let tables = self.lock_members(names)?;
                let staying: HashSet<_> = tables.iter().map(|table| table.oid).collect();
                for member in old.iter().flat_map(|old| members(old)).filter(|oid| !staying.contains(oid)) {
                    self.context.transaction.require_seen_rows(*member)?;
                }
                for column in tables.iter().take(1).flat_map(|first| &first.columns) {
                    push_column(&mut cluster, &column.name, column.ty.clone())?.collation = column.collation;
                }
                let cluster = self.replacement_record(old.as_deref(), cluster)?;
                let oid = cluster.oid;
                self.set_members(cluster, &tables, tables.iter().map(|table| table.oid).collect())?;
                self.apply_cluster_options(oid, &named).map(|()| None)
            }
            ClusterSource::Columns(elements) => {
                if let Some(old) = &old {
                    self.lock_dropped_members(old)?;
                    cluster.access = old.access.clone();
                    cluster.comment = old.comment.clone();
                    self.drop_items(
                        [old.oid].iter().chain(members(old)).map(|&oid| ObjectAddress::Object(oid)).collect(),
                        false,
                    )?;
                }
                let oid = cluster.oid;
                self.put_with_elements(cluster, elements)?;
                let cluster = self.snapshot().require(oid)?;
                if !cluster.constraints.is_empty()
                    || cluster.columns.iter().any(|c| matches!(c.fill, ColumnDefault::Generated(_)))
                {
                    return Err(err!(
                        FEATURE_NOT_SUPPORTED,
                        "a cluster cannot have constraints or generated columns"
                    )
                    .hint("Add them to its members."));
                }
                self.apply_cluster_options(oid, &named).map(|()| None)
            }
            ClusterSource::Query(query) => {
                old.iter().try_for_each(|old| self.lock_dropped_members(old))?;
                let (bound, source) =
                    write::bind_and_lock(query, &self.context.parameter_types, &self.context)?;
                push_query_columns(&mut cluster, &bound.columns, &[])?;
                let retired = old.as_deref().map_or(&[][..], members);
                let rows = retired.iter().map(|&member| self.snapshot().contents(member).rows()).sum();
                let rate = old.as_ref().and_then(|old| old.as_cluster()?.rows_per_stream_second);
                let mut cluster = self.replacement_record(old.as_deref(), cluster)?;
                cluster.columns.iter_mut().for_each(|column| column.not_null = false);
                let oid = cluster.oid;
                self.put(cluster)?;
                self.drop_items(
                    retired.iter().map(|&member| ObjectAddress::Object(member)).collect(),
                    false,
                )?;
                self.apply_cluster_options(oid, &named)?;
                self.load_cluster(
                    oid,
                    bound,
                    &source,
                    &sizing,
                    rate.map(|rows_per_stream_second| PreviousLoad { rows, rows_per_stream_second }),
                )
                .map(Some)
            }
        }
    }

    /// Locks the members that DROP or CREATE OR REPLACE will drop. It fails (40001) rather than drop rows that
    /// the transaction's snapshot does not show.
    pub(super) fn lock_dropped_members(&mut self, cluster: &Relation) -> Result<()> {
        self.lock(members(cluster).iter().copied(), LockMode::Exclusive)?;
        self.require_members_owner(cluster)?;
        members(cluster).iter().try_for_each(|&member| self.context.transaction.require_seen_rows(member))
    }

    /// A member may have been given away since it joined.
    fn require_members_owner(&self, cluster: &Relation) -> Result<()> {
        let mut tables = members(cluster).iter().filter_map(|&member| self.snapshot().object(member));
        tables.try_for_each(|table| self.require_owner(table))
    }

    /// Sets `rows_per_member`. It is the only option that can change, since it affects only future rows.
    pub(super) fn set_cluster_options(&mut self, oid: Oid, options: &[NamedOption]) -> Result<()> {
        for option in options {
            if option.name.text != "rows_per_member" {
                return Err(err!(
                    FEATURE_NOT_SUPPORTED,
                    "a cluster's option \"{}\" cannot be changed",
                    option.name
                )
                .hint("Change it on the members, or use CREATE OR REPLACE CLUSTER."));
            }
            let rows = count_option(option, i64::MAX as u64)?;
            self.edit(oid, |cluster| {
                if let RelationKind::Cluster(record) = &mut cluster.kind {
                    record.rows_per_member = Some(rows);
                }
            })?;
        }
        Ok(())
    }

    /// Applies a cluster's options, skipping the `index_on` columns whose index was inherited from a replaced
    /// cluster.
    fn apply_cluster_options(&mut self, oid: Oid, named: &ColumnOptions) -> Result<()> {
        self.apply_layout_options(oid, named)?;
        let cluster = self.snapshot().require(oid)?;
        let known = self.snapshot().segment_columns(cluster);
        let lacks_index =
            |name: &&Name| cluster.position_of(&name.text).is_none_or(|position| !known[position].indexed);
        self.index_on(oid, &named.index_on.iter().filter(lacks_index).cloned().collect::<Vec<_>>())
    }

    /// Gives a cluster an empty last member, with its columns, options and indexes.
    pub(super) fn add_member(&mut self, oid: Oid) -> Result<Oid> {
        let mut cluster = self.copy(oid)?;
        let name = self.member_name(&cluster, members(&cluster).len() + 1)?;
        let kind = RelationKind::Table(OnCommit::PreserveRows);
        let mut member =
            Relation::new(self.new_oid()?, &*self.schema_of(&cluster)?, name, cluster.access.owner, kind);
        member.options = cluster.options.clone();
        for column in &cluster.columns {
            let copy = push_column(&mut member, &column.name, column.ty.clone())?;
            copy.collation = column.collation;
            copy.not_null = column.not_null;
        }
        let added = member.oid;
        let indexes = cluster.indexes.clone();
        if let RelationKind::Cluster(record) = &mut cluster.kind {
            record.members.push(added);
        }
        self.put(member)?;
        self.put(cluster)?;
        indexes.into_iter().try_for_each(|index| self.extend_index(index, &[added]))?;
        Ok(added)
    }

    /// The record that CREATE OR REPLACE stores. A cluster of the same shape keeps its oid, grants,
    /// indexes and the views on it. One of another shape is dropped first.
    fn replacement_record(&mut self, old: Option<&Relation>, new: Relation) -> Result<Relation> {
        match old {
            None => Ok(new),
            Some(old) if old.shape().eq(new.shape()) && old.collations().eq(new.collations()) => {
                Ok(Relation { kind: new.kind, options: new.options, ..old.clone() })
            }
            Some(old) => {
                self.drop_items(vec![ObjectAddress::Object(old.oid)], false)?;
                Ok(Relation { access: old.access.clone(), comment: old.comment.clone(), ..new })
            }
        }
    }

    fn lock_cluster(&mut self, name: &QualifiedName, if_exists: bool) -> Result<Option<Arc<Relation>>> {
        let Some(object) = self.find_and_lock(ObjectKind::Cluster, name)? else {
            return self.skip_or_fail(if_exists, self.not_found(ObjectKind::Cluster, name)).map(|()| None);
        };
        require_kind(&object, ObjectKind::Cluster)?;
        Ok(self.snapshot().relation(object.oid()).cloned())
    }

    /// Locks tables that are about to join a cluster. Their readers and writers go on meanwhile.
    fn lock_members(&mut self, names: &[QualifiedName]) -> Result<Vec<Arc<Relation>>> {
        let mut locked = Vec::new();
        loop {
            let seen = self.snapshot().clone();
            let path = self.context.search_path();
            let find = |name: &QualifiedName| {
                // Working out the search path for each of a thousand names would cost more than the commit.
                let table = match name
                    .schema
                    .is_none()
                    .then(|| self.context.find_in(&path, &name.name.text))
                    .flatten()
                {
                    Some(Found::Stored(table)) => table,
                    _ => self.context.relation(name)?,
                };
                let object = Object::Relation(table.clone());
                require_kind(&object, ObjectKind::Table)?;
                // The cluster's owner reads and changes the members' rows, and may drop them.
                self.require_owner(&object)?;
                if table.temporary {
                    bail!(
                        INVALID_TABLE_DEFINITION,
                        "temporary table \"{}\" cannot be a member of a cluster",
                        table.name
                    );
                }
                Ok(table)
            };
            let tables = names.iter().map(find).collect::<Result<Vec<_>>>()?;
            if tables.iter().map(|table| table.oid).eq(locked.iter().copied()) {
                return Ok(tables);
            }
            locked = tables.iter().map(|table| table.oid).collect();
            self.lock(locked.iter().copied(), LockMode::Maintain)?;
            if seen.has_same_definitions(self.snapshot()) {
                return Ok(tables);
            }
        }
    }

    /// Stores a cluster with a new list of members. `joining` are the new ones among them.
    fn set_members(
        &mut self,
        mut cluster: Relation,
        joining: &[Arc<Relation>],
        listed: Vec<Oid>,
    ) -> Result<()> {
        let mut seen = HashSet::default();
        if let Some(&twice) = listed.iter().find(|&&member| !seen.insert(member)) {
            let table = &self.snapshot().require(twice)?.name;
            bail!(DUPLICATE_OBJECT, "table \"{table}\" would be in cluster \"{}\" twice", cluster.name);
        }
        let others = self.snapshot().relations().filter(|other| other.oid != cluster.oid);
        let taken: HashMap<_, _> = others
            .flat_map(|other| members(other).iter().map(move |&member| (member, &other.name)))
            .collect();
        for table in joining {
            if let Some(other) = taken.get(&table.oid) {
                bail!(OBJECT_IN_USE, "table \"{}\" is already a member of cluster \"{other}\"", table.name);
            }
            self.context.transaction.require_current_definition(table.oid)?;
            self.require_shape(&cluster, table)?;
            if let Some((column, _)) =
                cluster.columns.iter().zip(&table.columns).find(|(ours, its)| ours.not_null && !its.not_null)
            {
                bail!(
                    DATATYPE_MISMATCH,
                    "column \"{}\" of table \"{}\" must be NOT NULL, as in the cluster",
                    column.name,
                    table.name
                );
            }
        }
        if let RelationKind::Cluster(record) = &mut cluster.kind {
            record.members = listed;
        }
        self.put(cluster)
    }

    fn require_shape(&self, cluster: &Relation, table: &Relation) -> Result<()> {
        let mut wanted = cluster.shape();
        let mut found = table.shape();
        let type_name = |ty| seine_types::name(ty, &self.context);
        let problem = loop {
            break match (wanted.next(), found.next()) {
                (None, None) => {
                    let mut pairs = cluster.collations().zip(table.collations());
                    let Some(position) = pairs.position(|(ours, its)| ours != its) else { return Ok(()) };
                    format!("its column \"{}\" has another collation", table.columns[position].name)
                }
                (wanted, found) if wanted == found => continue,
                (Some((name, ty)), None) => format!("it lacks column \"{name}\" of type {}", type_name(ty)),
                (None, Some((name, ty))) => {
                    format!("it has an extra column \"{name}\" of type {}", type_name(ty))
                }
                (Some((name, ty)), Some((other, other_ty))) => format!(
                    "it has column \"{other}\" of type {} where the cluster has \"{name}\" of type {}",
                    type_name(other_ty),
                    type_name(ty)
                ),
            };
        };
        Err(err!(
            DATATYPE_MISMATCH,
            "table \"{}\" does not fit cluster \"{}\": {problem}",
            table.name,
            cluster.name
        )
        .hint("Members must have the same column names, order, types and collations."))
    }

    pub(super) fn alter_cluster(&mut self, name: &QualifiedName, action: &ClusterAction) -> Result<()> {
        let Some(cluster) = self.lock_cluster(name, false)? else { return Ok(()) };
        let mut listed = members(&cluster).to_vec();
        let mut joining = Vec::new();
        match action {
            ClusterAction::Add(names) => {
                joining = self.lock_members(names)?;
                listed.extend(joining.iter().map(|table| table.oid));
            }
            ClusterAction::Remove(names) => {
                for name in names {
                    listed.remove(self.member_position(&cluster, &listed, name)?);
                }
            }
            ClusterAction::Replace { old, new } => {
                joining = self.lock_members(std::slice::from_ref(new))?;
                let position = self.member_position(&cluster, &listed, old)?;
                self.context.transaction.require_seen_rows(listed[position])?;
                let rows = self.snapshot().contents(listed[position]).rows();
                let new_rows = self.snapshot().contents(joining[0].oid).rows();
                listed[position] = joining[0].oid;
                if rows > 0 && new_rows == 0 {
                    self.context.warn(
                        err!(WARNING, "member \"{old}\" of cluster \"{name}\" is replaced with the empty table \"{new}\"")
                            .detail(format!("Rows that leave the cluster: {rows}.")),
                    );
                }
            }
        }
        self.set_members(Relation::clone(&cluster), &joining, listed)
    }

    fn member_position(&self, cluster: &Relation, listed: &[Oid], name: &QualifiedName) -> Result<usize> {
        let table = self.context.relation(name)?;
        let position = listed.iter().position(|&member| member == table.oid);
        position.ok_or_else(|| {
            err!(UNDEFINED_OBJECT, "\"{}\" is not a member of cluster \"{}\"", table.name, cluster.name)
        })
    }

    pub(super) fn undo_cluster(
        &mut self,
        name: &QualifiedName,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let Some(cluster) = self.lock_cluster(name, if_exists)? else { return Ok(()) };
        self.drop_items(vec![ObjectAddress::Object(cluster.oid)], cascade)
    }

    /// Refuses a change to the columns of a table that is in a cluster.
    pub(super) fn forbid_member(&self, table: Oid) -> Result<()> {
        let Some(cluster) = self.snapshot().cluster_of(table) else { return Ok(()) };
        let table = &self.snapshot().require(table)?.name;
        let cluster = &cluster.name;
        Err(err!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "cannot change the columns of table \"{table}\" while it is a member of cluster \"{cluster}\""
        )
        .hint("Take it out with ALTER CLUSTER ... REMOVE, or use UNDO CLUSTER."))
    }
}
