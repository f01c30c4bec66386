//! Views, indexes and constraints as SQL that PostgreSQL can run.

use std::fmt::Write;

use seine_binder::stored::{print_expression, print_query};
use seine_tables::catalog::{
    Constraint, ConstraintKind, Index, IndexKey, KeyAction, KeySource, Relation, RelationKind,
};
use seine_tables::segment::ColumnId;
use seine_types::{Result, quote_identifier};

use super::{names, relations};
use crate::context::StatementContext;

/// The query of a view, a materialized view or a cluster. `pg_dump` counts on the semicolon.
pub(super) fn view(relation: &Relation, context: &StatementContext) -> Result<Option<String>> {
    let query = match &relation.kind {
        RelationKind::View(query) | RelationKind::MaterializedView { query, .. } => {
            print_query(relation, query, context)?
        }
        RelationKind::Cluster(cluster) if cluster.members.is_empty() => {
            let nulls = relation.columns.iter().map(|column| {
                format!(
                    "NULL::{} AS {}",
                    seine_types::name(&column.ty, context),
                    quote_identifier(&column.name)
                )
            });
            format!("SELECT {} WHERE false", nulls.collect::<Vec<_>>().join(", "))
        }
        RelationKind::Cluster(_) => {
            let ids: Vec<_> = relation.columns.iter().map(|column| column.id).collect();
            let columns = column_list(relation, &ids);
            let members = context.snapshot.tables_of(relation.oid)?.into_iter();
            let selects =
                members.map(|member| format!("SELECT {columns} FROM {}", names::relation(member, context)));
            selects.collect::<Vec<_>>().join("\nUNION ALL\n ")
        }
        _ => return Ok(None),
    };
    Ok(Some(format!(" {query};")))
}

fn column_list(table: &Relation, ids: &[ColumnId]) -> String {
    let names = ids.iter().filter_map(|&id| table.column(id)).map(|column| quote_identifier(&column.name));
    names.collect::<Vec<_>>().join(", ")
}

/// CREATE INDEX. Unless `pretty`, the table's name has its schema even if the search path finds it.
pub(super) fn index(relation: &Relation, pretty: bool, context: &StatementContext) -> Result<Option<String>> {
    let Some(index) = relation.as_index() else { return Ok(None) };
    let table = context.snapshot.require(index.table)?;
    let keys = index.keys.iter().map(|key| {
        let order = match (key.descending, key.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        Ok(key_source(table, key, context)? + order)
    });
    let mut sql = format!(
        "CREATE {}INDEX {} ON {} USING {} ({}){}{}",
        if index.unique { "UNIQUE " } else { "" },
        quote_identifier(&relation.name),
        if pretty { names::relation(table, context) } else { names::qualified(table, context) },
        relations::method(index).1,
        keys.collect::<Result<Vec<_>>>()?.join(", "),
        included(table, index),
        null_treatment(index),
    );
    if let Some(predicate) = &index.predicate {
        _ = write!(sql, " WHERE {}", condition(&print_expression(predicate, context)?, pretty));
    }
    Ok(Some(sql))
}

/// One key or included column of an index, counting from 0; empty if there is none.
pub(super) fn index_column(index: &Index, position: usize, context: &StatementContext) -> Result<String> {
    let table = context.snapshot.require(index.table)?;
    match index.keys.get(position) {
        Some(key) => key_source(table, key, context),
        None => Ok(column_list(table, index.included.get(position - index.keys.len()).copied().as_slice())),
    }
}

fn key_source(table: &Relation, key: &IndexKey, context: &StatementContext) -> Result<String> {
    Ok(match &key.source {
        KeySource::Column(id) => column_list(table, &[*id]),
        KeySource::Expression(sql) => format!("({})", condition(&print_expression(sql, context)?, true)),
    })
}

fn included(table: &Relation, index: &Index) -> String {
    match index.included.as_slice() {
        [] => String::new(),
        columns => format!(" INCLUDE ({})", column_list(table, columns)),
    }
}

fn null_treatment(index: &Index) -> &'static str {
    if index.nulls_distinct { "" } else { " NULLS NOT DISTINCT" }
}

/// The pretty form lacks parentheses around the whole.
fn condition(text: &str, pretty: bool) -> &str {
    let inside = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    inside.filter(|inside| pretty && seine_parser::expression(inside).is_ok()).unwrap_or(text)
}

/// What follows a constraint's name in ALTER TABLE.
pub(super) fn constraint(
    table: &Relation,
    constraint: &Constraint,
    pretty: bool,
    context: &StatementContext,
) -> Result<String> {
    let columns = column_list(table, &relations::constrained_columns(table, constraint, context));
    let index = |oid| context.snapshot.relation(oid).and_then(|relation| relation.as_index());
    let extra = |oid| index(oid).map(|index| included(table, index)).unwrap_or_default();
    let mut sql = match &constraint.kind {
        ConstraintKind::Check(sql) => {
            format!("CHECK ({})", condition(&print_expression(sql, context)?, pretty))
        }
        ConstraintKind::PrimaryKey(oid) => format!("PRIMARY KEY ({columns}){}", extra(*oid)),
        ConstraintKind::Unique(oid) => {
            format!("UNIQUE{} ({columns}){}", index(*oid).map_or("", null_treatment), extra(*oid))
        }
        ConstraintKind::ForeignKey(key) => {
            let target = context.snapshot.require(key.table)?;
            let name = names::relation(target, context);
            let referenced = column_list(target, &key.referenced);
            let mut sql = format!("FOREIGN KEY ({columns}) REFERENCES {name}({referenced})");
            sql.extend(key.match_full.then_some(" MATCH FULL"));
            for (event, action) in [("UPDATE", key.on_update), ("DELETE", key.on_delete)] {
                if action != KeyAction::NoAction {
                    _ = write!(sql, " ON {event} {}", relations::action(action).1);
                }
            }
            sql.extend(key.deferrable.then_some(" DEFERRABLE"));
            sql.extend(key.initially_deferred.then_some(" INITIALLY DEFERRED"));
            sql
        }
    };
    sql.extend((!constraint.validated).then_some(" NOT VALID"));
    Ok(sql)
}
