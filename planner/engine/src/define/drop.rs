//! DROP, and what it takes with it.

use foldhash::HashSet;
use seine_binder::stored;
use seine_parser::syntax::{ObjectKind, QualifiedName};
use seine_tables::catalog::{
    Constraint, ConstraintKind, Dependency, DependencyKind, Object, ObjectAddress, RelationKind, oids,
};
use seine_tables::transaction::LockMode;
use seine_types::{Error, Oid, Result, SqlState, bail, err, quote_identifier};

use super::CatalogEditor;
use super::cluster::members;
use super::editor::{kind_of, noun, require_kind};

/// The most dependents that a message lists.
const MAX_LISTED: usize = 100;

#[derive(Clone, Copy, Debug)]
pub(super) struct DropOptions {
    pub(super) if_exists: bool,
    pub(super) cascade: bool,
    pub(super) with_members: bool,
    pub(super) force: bool,
}

/// One line for each, up to the limit.
pub(super) fn listing(lines: impl ExactSizeIterator<Item = String>) -> String {
    let more = lines.len().saturating_sub(MAX_LISTED);
    let rest = (more > 0).then(|| format!("and {more} other objects"));
    lines.take(MAX_LISTED).chain(rest).collect::<Vec<_>>().join("\n")
}

impl CatalogEditor {
    pub(super) fn drop(
        &mut self,
        kind: ObjectKind,
        names: &[QualifiedName],
        options: DropOptions,
    ) -> Result<()> {
        if kind == ObjectKind::Extension {
            return names.iter().try_for_each(|name| self.drop_extension(&name.name.text, options));
        }
        let mut items = Vec::new();
        for name in names {
            let Some(object) = self.lock_to_drop(kind, name)? else {
                self.skip_or_fail(options.if_exists, self.not_found(kind, name))?;
                continue;
            };
            if object.oid() < oids::FIRST_USER
                && ![oids::FIRST_PUBLIC, oids::FIRST_DATABASE].contains(&object.oid())
            {
                let object = self.describe(ObjectAddress::Object(object.oid()));
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop {object} because it is required by the database system"
                );
            }
            self.forbid_extension_member(&object)?;
            items.push(ObjectAddress::Object(object.oid()));
            match &object {
                Object::Database(database) => return self.drop_database(database, options.force),
                Object::Role(role) => {
                    items.pop();
                    self.drop_role(role)?;
                }
                Object::Relation(_) if kind == ObjectKind::Cluster && !options.with_members => {
                    return Err(err!(
                        DEPENDENT_OBJECTS_STILL_EXIST,
                        "dropping cluster \"{name}\" would drop its members"
                    )
                    .hint("Add WITH MEMBERS to drop them too, or use UNDO CLUSTER to keep them."));
                }
                Object::Relation(relation) => {
                    self.lock_dropped_members(relation)?;
                    items.extend(members(relation).iter().map(|&member| ObjectAddress::Object(member)));
                    items.extend(self.member_indexes(relation.oid).into_iter().map(ObjectAddress::Object));
                }
                Object::Schema(_) | Object::Enum(_) | Object::FileSource(_) | Object::Flow(_) => {}
            }
        }
        self.drop_items(items, options.cascade)
    }

    /// A schema's owner may drop what is in it.
    fn lock_to_drop(&mut self, kind: ObjectKind, name: &QualifiedName) -> Result<Option<Object>> {
        let mut locked = None;
        while let Some(object) = self.find(kind, name)? {
            require_kind(&object, kind).map_err(|error| match kind_of(&object) {
                ObjectKind::Cluster => error.hint("Use UNDO CLUSTER, or DROP CLUSTER ... WITH MEMBERS."),
                other => error.hint(format!("Use DROP {}.", other.keywords())),
            })?;
            let schema = object.schema().and_then(|schema| self.snapshot().object(schema));
            if schema.is_none_or(|schema| self.require_owner(schema).is_err()) {
                self.require_owner(&object)?;
            }
            if locked.replace(object.oid()) == Some(object.oid()) {
                return Ok(Some(object));
            }
            self.lock_to_change(&object)?;
        }
        Ok(None)
    }

    /// The copies of an index on a cluster that its present members have.
    fn member_indexes(&self, oid: Oid) -> Vec<Oid> {
        let snapshot = self.snapshot();
        let Some(index) = snapshot.relation(oid).and_then(|relation| relation.as_index()) else {
            return Vec::new();
        };
        let members = snapshot.relation(index.table).map_or(&[][..], |cluster| members(cluster));
        let table = |copy: Oid| snapshot.relation(copy).and_then(|copy| copy.holder());
        index
            .on_members
            .iter()
            .copied()
            .filter(|&copy| table(copy).is_some_and(|t| members.contains(&t)))
            .collect()
    }

    /// Drops objects and their dependents, if `cascade` or the kind of dependency allows it.
    pub(super) fn drop_items(&mut self, targets: Vec<ObjectAddress>, cascade: bool) -> Result<()> {
        if targets.is_empty() {
            return Ok(());
        }
        let dependents = self.lock_dependents(&targets)?;
        let all: Vec<_> =
            targets.iter().copied().chain(dependents.iter().map(|edge| edge.dependent)).collect();
        self.forbid_internal(&targets, &all)?;
        if let Some(edge) = dependents.iter().find(|edge| edge.tie == DependencyKind::Member) {
            let member = self.describe(edge.on);
            let cluster = self.describe(edge.dependent);
            return Err(err!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop {member} while it is a member of {cluster}"
            )
            .hint("Take it out with ALTER CLUSTER ... REMOVE, or use UNDO CLUSTER."));
        }
        let cascades: Vec<_> = dependents.iter().filter(|edge| edge.tie == DependencyKind::Normal).collect();
        if !cascades.is_empty() && !cascade {
            return Err(self.still_needed(&targets, &cascades));
        }
        let lines = cascades.iter().map(|edge| format!("drop cascades to {}", self.describe(edge.dependent)));
        match cascades.len() {
            0 => {}
            1 => self.context.notice(err!(SUCCESSFUL_COMPLETION, "{}", listing(lines))),
            count => {
                let notice = err!(SUCCESSFUL_COMPLETION, "drop cascades to {count} other objects");
                self.context.notice(notice.detail(listing(lines)));
            }
        }
        self.context.transaction.discard(&all)?;
        self.refresh()
    }

    /// A view that groups by a primary key may show the table's other columns, and then needs that key. The
    /// catalog does not record this, so the table's views are bound again without it.
    pub(super) fn drop_constraint(
        &mut self,
        table: Oid,
        constraint: &Constraint,
        cascade: bool,
    ) -> Result<()> {
        let item = ObjectAddress::Constraint(table, constraint.oid);
        let name = self.describe(item);
        self.drop_items(vec![item], cascade)?;
        if !matches!(constraint.kind, ConstraintKind::PrimaryKey(_)) {
            return Ok(());
        }
        let context = self.context.with(|state| state.user = oids::FIRST_ROLE);
        let needs_key =
            |view: &ObjectAddress| match context.snapshot.relation(view.object()).map(|view| &view.kind) {
                Some(RelationKind::View(query) | RelationKind::MaterializedView { query, .. }) => {
                    stored::query(query, &context)
                        .is_err_and(|error| error.state() == SqlState::GROUPING_ERROR)
                }
                _ => false,
            };
        let dependents = context
            .snapshot
            .dependents(&[ObjectAddress::Object(table)])
            .into_iter()
            .map(|edge| edge.dependent);
        let views: Vec<_> = dependents.filter(needs_key).collect();
        if !views.is_empty() && !cascade {
            let lines = views.iter().map(|&view| format!("{} depends on {name}", self.describe(view)));
            return Err(err!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop {name} because other objects depend on it"
            )
            .detail(listing(lines))
            .hint("Add CASCADE to drop those too."));
        }
        for &view in &views {
            self.context.notice(err!(SUCCESSFUL_COMPLETION, "drop cascades to {}", self.describe(view)));
        }
        self.drop_items(views, true)
    }

    /// Finds and locks everything that would be dropped. It repeats, since new dependents may appear during a wait.
    pub(super) fn lock_dependents(&mut self, targets: &[ObjectAddress]) -> Result<Vec<Dependency>> {
        let mut locked = HashSet::default();
        loop {
            let seen = self.snapshot().clone();
            let dependents = seen.dependents(targets);
            let objects =
                targets.iter().chain(dependents.iter().map(|edge| &edge.dependent)).map(|item| item.object());
            let table =
                |oid| seen.relation(oid).and_then(|relation| relation.as_index()).map(|index| index.table);
            let objects = objects.flat_map(|oid| table(oid).into_iter().chain([oid]));
            let wanted: Vec<_> = objects.filter(|&oid| locked.insert(oid)).collect();
            self.lock(wanted.iter().copied(), LockMode::Exclusive)?;
            if wanted.is_empty() || seen.has_same_definitions(self.snapshot()) {
                return Ok(dependents);
            }
        }
    }

    /// Refuses to drop the index of a key, or the sequence of an identity column, by itself.
    fn forbid_internal(&self, targets: &[ObjectAddress], all: &[ObjectAddress]) -> Result<()> {
        let snapshot = self.snapshot();
        for &target in targets {
            let holder = snapshot.relation(target.object()).and_then(|relation| relation.holder());
            let Some(table) = holder.and_then(|table| snapshot.object(table)) else { continue };
            let mut edges = table.dependencies().into_iter();
            if let Some(edge) =
                edges.find(|edge| edge.tie == DependencyKind::Internal && edge.dependent == target)
                && !all.contains(&ObjectAddress::Object(table.oid()))
            {
                let part = self.describe(target);
                let whole = self.describe(edge.on);
                return Err(err!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop {part} because {whole} requires it"
                )
                .hint(format!("Drop {whole} instead.")));
            }
        }
        Ok(())
    }

    fn still_needed(&self, targets: &[ObjectAddress], cascades: &[&Dependency]) -> Error {
        let message = match targets {
            [one] => format!("cannot drop {} because other objects depend on it", self.describe(*one)),
            _ => "cannot drop desired object(s) because other objects depend on them".to_owned(),
        };
        let line = |edge: &&Dependency| {
            format!("{} depends on {}", self.describe(edge.dependent), self.describe(edge.on))
        };
        err!(DEPENDENT_OBJECTS_STILL_EXIST, "{message}")
            .detail(listing(cascades.iter().map(line)))
            .hint("Add CASCADE to drop those too.")
    }

    /// An item as a message names it, such as `column a of table t`.
    pub(super) fn describe(&self, item: ObjectAddress) -> String {
        let snapshot = self.snapshot();
        let Some(object) = snapshot.object(item.object()) else {
            return format!("object {}", item.object().0);
        };
        let schema = object.schema().and_then(|schema| snapshot.schema(schema));
        let relation = snapshot.relation(object.oid());
        let hidden = schema.filter(|schema| !self.context.search_path().contains(&schema.oid));
        let prefix = hidden.map(|schema| format!("{}.", quote_identifier(&schema.name))).unwrap_or_default();
        let whole = format!("{} {prefix}{}", noun(kind_of(object)), quote_identifier(object.name().1));
        let column = |id| relation.and_then(|table| table.column(id)).map_or("", |column| &column.name);
        match item {
            ObjectAddress::Object(_) => whole,
            ObjectAddress::Column(_, id) => format!("column {} of {whole}", column(id)),
            ObjectAddress::Default(_, id) => format!("default value for column {} of {whole}", column(id)),
            ObjectAddress::Constraint(_, oid) => {
                let constraint = relation.and_then(|table| table.constraints.iter().find(|c| c.oid == oid));
                format!("constraint {} on {whole}", constraint.map_or("", |constraint| &constraint.name))
            }
        }
    }
}
