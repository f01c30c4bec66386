//! DDL: statements that change the catalog.
//!
//! Every statement follows the same steps: lock what it will change, look it up again (it may have changed during the
//! wait), check, and put new records in the transaction. A statement that fails part-way needs no cleanup, since its
//! transaction or savepoint is then rolled back.

mod alter;
mod cluster;
mod column;
mod comment;
mod constraint;
mod drop;
mod editor;
mod enumeration;
mod extension;
mod flow;
mod grant;
mod index;
mod naming;
mod options;
mod reference_systems;
mod retype;
mod role;
mod schema;
mod sequence;
mod sizing;
mod table;
mod view;

use std::sync::Arc;

use seine_parser::syntax::{DdlStatement, FlowAction, GrantObjects};
use seine_types::{Oid, Result};

pub(crate) use extension::{has_old_extension, upgrade_extension};
pub(crate) use flow::runs_alone;
pub(crate) use reference_systems::{IS_BUILT_IN, copy_over_built_in_systems};

use crate::context::StatementContext;
use editor::CatalogEditor;

/// Runs a statement in the context's transaction, and returns its command tag.
pub(crate) fn run(statement: &DdlStatement, context: &Arc<StatementContext>) -> Result<String> {
    let mut editor = CatalogEditor::new(context.clone());
    let (outcome, tag) = match statement {
        DdlStatement::CreateTable(create) => (editor.create_table(create), "CREATE TABLE"),
        DdlStatement::CreateTableAs(create) => {
            return Ok(filled(editor.create_table_as(create)?, "CREATE TABLE AS"));
        }
        DdlStatement::CreateView(create) => (editor.create_view(create), "CREATE VIEW"),
        DdlStatement::CreateMaterializedView(create) => {
            return Ok(filled(editor.create_materialized_view(create)?, "CREATE MATERIALIZED VIEW"));
        }
        DdlStatement::RefreshMaterializedView { name, with_data } => {
            (editor.refresh_materialized_view(name, *with_data), "REFRESH MATERIALIZED VIEW")
        }
        DdlStatement::CreateIndex(create) => (editor.create_index(create), "CREATE INDEX"),
        DdlStatement::CreateSequence { name, temporary, if_not_exists, options } => {
            (editor.create_sequence(name, *temporary, *if_not_exists, options), "CREATE SEQUENCE")
        }
        DdlStatement::AlterSequence { name, if_exists, options } => {
            (editor.alter_sequence(name, *if_exists, options), "ALTER SEQUENCE")
        }
        DdlStatement::CreateSchema { name, owner, if_not_exists } => {
            (editor.create_schema(name.as_ref(), owner.as_ref(), *if_not_exists), "CREATE SCHEMA")
        }
        DdlStatement::CreateDatabase { name, options } => {
            (editor.create_database(name, options), "CREATE DATABASE")
        }
        DdlStatement::CreateEnum { name, labels } => (editor.create_enum(name, labels), "CREATE TYPE"),
        DdlStatement::AlterEnum { name, action } => (editor.alter_enum(name, action), "ALTER TYPE"),
        DdlStatement::CreateExtension { name, schema, if_not_exists } => {
            (editor.create_extension(name, schema.as_ref(), *if_not_exists), "CREATE EXTENSION")
        }
        DdlStatement::CreateCluster(create) => {
            return Ok(filled(editor.create_cluster(create)?, "CREATE CLUSTER"));
        }
        DdlStatement::AlterCluster { name, action } => (editor.alter_cluster(name, action), "ALTER CLUSTER"),
        DdlStatement::UndoCluster { name, if_exists, cascade } => {
            (editor.undo_cluster(name, *if_exists, *cascade), "UNDO CLUSTER")
        }
        DdlStatement::CreateSource(create) => (editor.create_source(create), "CREATE SOURCE"),
        DdlStatement::RetrySource { name, if_exists, path } => {
            (editor.retry_source(name, *if_exists, path.as_deref()), "ALTER SOURCE")
        }
        DdlStatement::CreateFlow(create) => (editor.create_flow(create), "CREATE FLOW"),
        DdlStatement::ControlFlow { name, if_exists, action } => (
            editor.control_flow(name, *if_exists, *action),
            if *action == FlowAction::Trigger { "TRIGGER FLOW" } else { "ALTER FLOW" },
        ),
        DdlStatement::Alter { kind, name, if_exists, actions } => {
            editor.alter(*kind, name, *if_exists, actions)?;
            return Ok(format!("ALTER {}", kind.keywords()));
        }
        DdlStatement::Drop { kind, names, if_exists, cascade, with_members, force } => {
            let options = drop::DropOptions {
                if_exists: *if_exists,
                cascade: *cascade,
                with_members: *with_members,
                force: *force,
            };
            editor.drop(*kind, names, options)?;
            return Ok(format!("DROP {}", kind.keywords()));
        }
        DdlStatement::Truncate { tables, restart_identity, cascade } => {
            (editor.truncate(tables, *restart_identity, *cascade), "TRUNCATE TABLE")
        }
        DdlStatement::Comment { target, text } => (editor.comment(target, text.as_deref()), "COMMENT"),
        DdlStatement::CreateRole { name, options } => (editor.create_role(name, options), "CREATE ROLE"),
        DdlStatement::AlterRole { name, options } => (editor.alter_role(name, options), "ALTER ROLE"),
        DdlStatement::AlterSetting { role, database, name, values } => (
            editor.alter_setting(role.as_ref(), database.as_ref(), name.as_deref(), values),
            if role.is_some() { "ALTER ROLE" } else { "ALTER DATABASE" },
        ),
        DdlStatement::Grant(grant) => (
            editor.grant(grant),
            match grant.objects {
                GrantObjects::Future { .. } => "ALTER DEFAULT PRIVILEGES",
                _ if grant.revoke => "REVOKE",
                _ => "GRANT",
            },
        ),
        DdlStatement::GrantRole { revoke, roles, members, admin_option } => (
            editor.grant_roles(*revoke, roles, members, *admin_option),
            if *revoke { "REVOKE ROLE" } else { "GRANT ROLE" },
        ),
        DdlStatement::ReassignOwned { from, to } => (editor.reassign_owned(from, to), "REASSIGN OWNED"),
        DdlStatement::DropOwned { roles, cascade } => (editor.drop_owned(roles, *cascade), "DROP OWNED"),
    };
    outcome.map(|()| tag.to_owned())
}

/// Gives a cluster that is locked for writing an empty last member.
pub(crate) fn add_member(cluster: Oid, context: &StatementContext) -> Result<Oid> {
    CatalogEditor::new(context.refreshed()?).add_member(cluster)
}

/// The tag of a statement that may have stored a query's rows.
fn filled(rows: Option<u64>, otherwise: &str) -> String {
    rows.map_or_else(|| otherwise.to_owned(), |rows| format!("SELECT {rows}"))
}
