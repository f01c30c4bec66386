//! How much disk relations take.

use std::sync::Arc;

use seine_functions::{FunctionRegistry, kernel};
use seine_tables::catalog::{Part, Privileges, Relation, oids};
use seine_types::scalar::out_of_range;
use seine_types::{Decimal, Oid, Result, Type, Value, err};

use super::functions::function;
use super::{record, stored};
use crate::context::StatementContext;

const UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];
/// A size moves to the next unit once it is ten of those.
const UNIT_LIMIT: i64 = 10 * 1024;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let mut size = |name, measure: fn(Oid, &StatementContext) -> u64| {
        registry
            .scalar(
                name,
                "regclass -> int8",
                kernel!(call, |oid: i64| {
                    Ok(record(Oid(oid as u32), StatementContext::of(call.context))
                        .map(|r| measure(r.oid, StatementContext::of(call.context)) as i64))
                }),
            )
            .stable();
    };
    size("pg_table_size", relation_bytes);
    size("pg_relation_size", relation_bytes);
    size("pg_indexes_size", index_bytes);
    size("pg_total_relation_size", |oid, context| relation_bytes(oid, context) + index_bytes(oid, context));
    for signature in ["name -> int8", "oid -> int8"] {
        registry
            .scalar(
                "pg_database_size",
                signature,
                kernel!(call, |row: Vec<Value>| database_bytes(&row[0], StatementContext::of(call.context))),
            )
            .stable();
    }
    // The one tablespace holds everything.
    function(registry, "pg_tablespace_size", "oid -> int8 | name -> int8", |_, context| {
        Ok(total_bytes(context.snapshot.relations(), context))
    });
    registry.scalar("pg_size_pretty", "int8 -> text", kernel!(|bytes: i64| Ok(pretty(bytes))));
    registry
        .scalar(
            "pg_size_pretty",
            "numeric -> text",
            kernel!(|bytes: Decimal| {
                if bytes.abs() < UNIT_LIMIT.into() {
                    Ok(format!("{bytes} bytes"))
                } else {
                    whole_bytes(&bytes).map(pretty)
                }
            }),
        )
        // The result is text, so the binder must not derive a scale from the operand.
        .refine(|_, text| Ok(text));
    registry.scalar("pg_size_bytes", "text -> int8", |call| call.map(parse_size));
}

/// The parts of a table, or of a cluster's members.
pub(super) fn parts(relation: Oid, context: &StatementContext) -> impl Iterator<Item = &Part> {
    let tables = context.snapshot.tables_of(relation).unwrap_or_default();
    tables.into_iter().flat_map(|table| context.snapshot.contents(table.oid).parts())
}

pub(super) fn data_bytes(relation: Oid, context: &StatementContext) -> u64 {
    parts(relation, context).map(|part| part.segment.data_bytes()).sum()
}

pub(super) fn index_bytes(relation: Oid, context: &StatementContext) -> u64 {
    parts(relation, context).map(|part| part.segment.index_bytes()).sum()
}

/// A table's indexes lie together in its segments, so each is given an equal share of them.
fn relation_bytes(relation: Oid, context: &StatementContext) -> u64 {
    let table = context
        .snapshot
        .relation(relation)
        .and_then(|found| context.snapshot.relation(found.as_index()?.table));
    match table {
        Some(table) => index_bytes(table.oid, context) / table.indexes.len().max(1) as u64,
        None => data_bytes(relation, context),
    }
}

fn database_bytes(database: &Value, context: &StatementContext) -> Result<Value> {
    let database = super::access::database(database, context)?;
    if !context.snapshot.has_privileges_of(context.user, oids::READ_ALL_STATS) {
        context.snapshot.require_privilege(context.user, database, Privileges::CONNECT)?;
    }
    let context = context.with(|state| state.database = database);
    Ok(total_bytes(stored(&context), &context))
}

fn total_bytes<'a>(relations: impl Iterator<Item = &'a Arc<Relation>>, context: &StatementContext) -> Value {
    let tables = relations.filter(|relation| relation.holds_rows());
    Value::Int(
        tables.map(|table| data_bytes(table.oid, context) + index_bytes(table.oid, context)).sum::<u64>()
            as i64,
    )
}

fn whole_bytes(bytes: &Decimal) -> Result<i64> {
    bytes.round(0).to_integer().ok_or_else(|| out_of_range(&Type::Int8))
}

fn parse_size(text: &str) -> Result<i64> {
    let invalid = || err!(INVALID_PARAMETER_VALUE, "invalid size: \"{text}\"");
    let number = text.trim_ascii_end().trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match text[number.len()..].trim_ascii_end() {
        "" => 0,
        name => UNITS.iter().position(|unit| unit.eq_ignore_ascii_case(name)).ok_or_else(invalid)?,
    };
    let number = Decimal::parse(number).map_err(|_| invalid())?;
    whole_bytes(&(&number * &1024_i64.pow(unit as u32).into()))
}

fn pretty(bytes: i64) -> String {
    let in_unit = |unit: usize| (bytes as f64 / 1024_f64.powi(unit as i32)).round() as i64;
    let last = UNITS.len() - 1;
    let unit = (0..last).find(|&unit| in_unit(unit).saturating_abs() < UNIT_LIMIT).unwrap_or(last);
    format!("{} {}", in_unit(unit), UNITS[unit])
}
