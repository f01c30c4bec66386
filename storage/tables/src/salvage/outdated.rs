//! Limits the harm of a definition that is known only in an older version.
//!
//! The lost change may have taken away a privilege, added a column, or changed a column's type.

use std::sync::Arc;

use seine_types::Result;

use super::SalvageReport;
use super::definitions::renamed;
use crate::catalog::{Object, Relation, Snapshot, oids};

/// Takes away what the object lets others do. A table is renamed, so that no program reads it unchecked.
pub(super) fn distrust(mut object: Object, report: &mut SalvageReport) -> Object {
    let name = object.name().1.to_owned();
    let access = match &mut object {
        Object::Role(role) if role.oid == oids::FIRST_ROLE => {
            // The next start sets a new one.
            Arc::make_mut(role).verifier = None;
            None
        }
        Object::Role(role) => {
            let role = Arc::make_mut(role);
            role.login = false;
            role.superuser = false;
            role.create_role = false;
            role.create_database = false;
            role.member_of.clear();
            None
        }
        Object::Relation(relation) => {
            let relation = Arc::make_mut(relation);
            relation.columns.iter_mut().for_each(|column| column.grants.clear());
            Some(&mut relation.access)
        }
        Object::Database(database) => Some(&mut Arc::make_mut(database).access),
        Object::Schema(schema) => Some(&mut Arc::make_mut(schema).access),
        Object::FileSource(source) => Some(&mut Arc::make_mut(source).access),
        Object::Flow(flow) => {
            Arc::make_mut(flow).held = true;
            None
        }
        Object::Enum(_) => None,
    };
    if let Some(access) = access {
        let owner = access.owner;
        access.grants.iter_mut().for_each(|grants| grants.retain(|grant| grant.grantee == owner));
    }
    let finding = format!("the definition of \"{name}\" is damaged; an older one is used");
    match &object {
        Object::Relation(relation) if relation.holds_rows() => {
            let new_name = format!("{name}_unverified");
            report.lost.push(format!(
                "{finding}, without its grants and as \"{new_name}\"; if a column's type had changed, \
                 its values are wrong"
            ));
            return renamed(object, new_name);
        }
        Object::Role(_) => report.lost.push(format!("{finding}, without its login and privileges")),
        Object::Flow(_) => report.lost.push(format!("{finding}, and the flow is held")),
        _ => report.lost.push(format!("{finding}, without its grants")),
    }
    object
}

/// Leaves out the segments that were plainly written for other types, and keeps the ids of columns that
/// only segments know from being given to new ones.
pub(super) fn fit_segments(snapshot: &mut Snapshot, report: &mut SalvageReport) -> Result<()> {
    let before = snapshot.clone();
    for table in before.relations() {
        let columns = before.segment_columns(table);
        let mut columns_made = table.columns_made;
        for part in before.contents(table.oid).parts() {
            columns_made = columns_made.max(part.segment.last_column().map_or(0, |id| id.0));
            if !part.segment.stores_as(&columns) {
                snapshot.contents.entry(table.oid).or_default().set(part.segment.id, None);
                let rows = part.rows();
                report
                    .lost
                    .push(format!("{rows} rows of \"{}\" have other types than its definition", table.name));
            }
        }
        if columns_made > table.columns_made {
            report.lost.push(format!("\"{}\" had columns that its definition lacks", table.name));
            snapshot.put_object(Relation { columns_made, ..Relation::clone(table) }.into())?;
        }
    }
    Ok(())
}
