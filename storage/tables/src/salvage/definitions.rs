//! Restores consistency among the definitions that survived.
//!
//! A lost role, database or schema gets a stand-in, so that the tables in it are kept. Whatever needs any
//! other lost object is left out, as by DROP ... CASCADE.

use std::sync::Arc;

use seine_types::{Oid, Result};

use super::SalvageReport;
use crate::catalog::{
    Access, ColumnDefault, Database, Dependency, DependencyKind, Namespace, Object, ObjectAddress, Relation,
    RelationKind, Role, Schema, Snapshot, oids,
};
use crate::folder::first_objects;

/// Adds an object. Objects come oldest first, and an older one with this name lost its DROP or its RENAME.
pub(super) fn add(snapshot: &mut Snapshot, object: Object, report: &mut SalvageReport) -> Result<()> {
    let (namespace, name) = object.name();
    if let Some(older) = snapshot.find(namespace, name).and_then(|oid| snapshot.object(oid)) {
        let new_name = format!("{name}_{}", older.oid().0);
        report.lost.push(format!("two objects are named \"{name}\"; the older is now \"{new_name}\""));
        snapshot.put_object(renamed(older.clone(), new_name))?;
    }
    snapshot.put_object(object)
}

pub(super) fn renamed(mut object: Object, name: String) -> Object {
    match &mut object {
        Object::Database(database) => Arc::make_mut(database).name = name,
        Object::Role(role) => Arc::make_mut(role).name = name,
        Object::Schema(schema) => Arc::make_mut(schema).name = name,
        Object::Relation(relation) => Arc::make_mut(relation).name = name,
        Object::Enum(enumeration) => Arc::make_mut(enumeration).name = name,
        Object::FileSource(source) => Arc::make_mut(source).name = name,
        Object::Flow(flow) => Arc::make_mut(flow).name = name,
    }
    object
}

pub(super) fn repair(snapshot: &mut Snapshot, report: &mut SalvageReport) -> Result<()> {
    while let Some(placeholder) = next_placeholder(snapshot) {
        let name = placeholder.name().1;
        report.lost.push(format!(
            "the object with oid {} is lost; \"{name}\" stands in for it",
            placeholder.oid().0
        ));
        add(snapshot, placeholder, report)?;
    }
    loop {
        let is_broken = |edge: &Dependency| !snapshot.has(edge.on) || !snapshot.has(edge.dependent);
        let broken: Vec<_> = snapshot.dependencies().filter(is_broken).collect();
        if broken.is_empty() {
            break;
        }
        broken.into_iter().try_for_each(|edge| cut(snapshot, edge, report))?;
    }
    repair_lists(snapshot, report)
}

/// A role, database or schema that is needed and missing.
fn next_placeholder(snapshot: &Snapshot) -> Option<Object> {
    let owner = oids::FIRST_ROLE;
    let is_missing = |oid: &Oid| *oid != oids::EVERY && snapshot.object(*oid).is_none();
    let lost_name = |oid: Oid| format!("lost_{}", oid.0);
    let placeholder = |object: &Object| -> Option<Object> {
        if let Some(role) = object.roles().into_iter().find(is_missing) {
            return Some(Role::new(role, lost_name(role)).into());
        }
        match object.name().0 {
            Namespace::Schemas(database) if is_missing(&database) => {
                // Its grants are unknown, so only superusers may connect.
                let access = Access { owner, grants: Some(Vec::new()) };
                Some(Database::new(database, lost_name(database), access).into())
            }
            _ => {
                let oid = object.schema().filter(is_missing)?;
                let database = snapshot.databases().next().map_or(oids::FIRST_DATABASE, |first| first.oid);
                let schema = Schema::public(oid, database, owner);
                Some(Schema { name: lost_name(oid), access: Access::owned_by(owner), ..schema }.into())
            }
        }
    };
    // The first database and its schema `public` may have been dropped, unlike the other first objects.
    let may_be_dropped = [oids::FIRST_DATABASE, oids::FIRST_PUBLIC];
    let may_be_dropped = if snapshot.databases().next().is_some() { &may_be_dropped[..] } else { &[] };
    let mut built_in = first_objects().into_iter().filter(|object| is_missing(&object.oid()));
    let needed = snapshot.objects().find_map(placeholder);
    let is_needed = |oid| needed.as_ref().is_some_and(|needed| needed.oid() == oid);
    built_in.find(|object| !may_be_dropped.contains(&object.oid()) || is_needed(object.oid())).or(needed)
}

/// Removes the item that states a dependency of which one end is lost.
fn cut(snapshot: &mut Snapshot, edge: Dependency, report: &mut SalvageReport) -> Result<()> {
    // An identity column declares its sequence's dependency on it, and a key constraint declares its
    // index's.
    let item = match edge.on {
        _ if snapshot.has(edge.dependent) => edge.dependent,
        ObjectAddress::Column(table, column) if edge.tie == DependencyKind::Internal => {
            ObjectAddress::Default(table, column)
        }
        ObjectAddress::Constraint(..) if edge.tie == DependencyKind::Internal => edge.on,
        _ => return Ok(()),
    };
    let Some(object) = snapshot.object(item.object()).cloned() else { return Ok(()) };
    let name = object.name().1.to_owned();
    let what = match (item, object) {
        (ObjectAddress::Object(oid), _) if edge.tie != DependencyKind::Member => {
            snapshot.remove_object(oid);
            format!("\"{name}\"")
        }
        (_, Object::Relation(relation)) => {
            let mut relation = Arc::unwrap_or_clone(relation);
            let Some(part) = remove_part(&mut relation, item, edge.on.object()) else { return Ok(()) };
            snapshot.put_object(relation.into())?;
            format!("{part} of \"{name}\"")
        }
        _ => return Ok(()),
    };
    report.lost.push(format!("{what} needs a lost object, and is left out"));
    Ok(())
}

/// Gives the name of what it removed. For a cluster as a whole, that is its member `lost`.
fn remove_part(relation: &mut Relation, item: ObjectAddress, lost: Oid) -> Option<String> {
    match item {
        ObjectAddress::Object(_) => {
            let RelationKind::Cluster(cluster) = &mut relation.kind else { return None };
            cluster.members.retain(|&member| member != lost);
            Some("a member".to_owned())
        }
        ObjectAddress::Column(_, id) => {
            let column = relation.columns.remove(relation.position_of_id(id)?);
            relation.options.forget(id);
            Some(format!("column \"{}\"", column.name))
        }
        ObjectAddress::Default(_, id) => {
            let position = relation.position_of_id(id)?;
            relation.columns[position].fill = ColumnDefault::Null;
            Some(format!("the default of column \"{}\"", relation.columns[position].name))
        }
        ObjectAddress::Constraint(_, oid) => {
            let position = relation.constraints.iter().position(|constraint| constraint.oid == oid)?;
            Some(format!("constraint \"{}\"", relation.constraints.remove(position).name))
        }
    }
}

/// Makes each relation list just the indexes that are on it, and each cluster just the tables that fit it.
fn repair_lists(snapshot: &mut Snapshot, report: &mut SalvageReport) -> Result<()> {
    let before = snapshot.clone();
    let mut indexes = foldhash::HashMap::<Oid, Vec<Oid>>::default();
    for relation in before.relations() {
        relation
            .as_index()
            .into_iter()
            .for_each(|index| indexes.entry(index.table).or_default().push(relation.oid));
    }
    let mut members = foldhash::HashSet::default();
    for original in before.relations() {
        let mut relation = Relation::clone(original);
        relation.indexes = indexes.remove(&relation.oid).unwrap_or_default();
        if original.indexes.iter().any(|index| !relation.indexes.contains(index)) {
            report.lost.push(format!("an index of \"{}\" is lost", relation.name));
        }
        if let RelationKind::Cluster(cluster) = &mut relation.kind {
            cluster.members.retain(|&member| {
                let Some(table) = before.relation(member) else { return false };
                let fits = table.fits_cluster(original) && members.insert(member);
                if !fits {
                    report
                        .lost
                        .push(format!("\"{}\" no longer fits cluster \"{}\"", table.name, original.name));
                }
                fits
            });
        }
        snapshot.put_object(relation.into())?;
    }
    Ok(())
}
