//! The functions that describe catalog objects. Each returns NULL for an oid that names nothing.

use std::iter;

use arrow::array::ArrayRef;
use foldhash::HashMap;
use seine_binder::postgis;
use seine_functions::{FunctionRegistry, Invocation, SetRows, kernel};
use seine_tables::catalog::{Object, Relation};
use seine_tables::segment::ColumnId;
use seine_types::keywords::{Keyword, KeywordCategory};
use seine_types::{Encoding, Oid, RegKind, Result, Type, Value, bail};

use super::rows::{Cell, row};
use super::{access, activity, definitions, names, record, relations, routines, sizes, stored};
use crate::context::StatementContext;

/// Computes one row from arguments that are not NULL.
type Compute = fn(&[Value], &StatementContext) -> Result<Value>;

/// Declares a stable function under each of its signatures, which `|` divides.
pub(super) fn function(
    registry: &mut FunctionRegistry,
    name: &'static str,
    signatures: &str,
    compute: Compute,
) {
    for signature in signatures.split('|') {
        registry
            .scalar(
                name,
                signature,
                kernel!(call, |row: Vec<Value>| compute(&row, StatementContext::of(call.context))),
            )
            .stable();
    }
}

pub(super) fn oid(value: &Value) -> Oid {
    Oid(value.as_int().unwrap_or_default() as u32)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_text().unwrap_or_default()
}

fn is_pretty(row: &[Value]) -> bool {
    row.last() == Some(&Value::Bool(true))
}

pub(crate) fn declare(registry: &mut FunctionRegistry) {
    super::locks::declare(registry);
    access::declare(registry);
    activity::declare(registry);
    sizes::declare(registry);
    declare_names(registry);
    declare_definitions(registry);
    declare_comments(registry);
    declare_absent(registry);

    function(registry, "pg_encoding_to_char", "int4 -> name", |row, _| {
        let found = Encoding::ALL.into_iter().find(|encoding| row[0] == encoding.number().into());
        Ok(found.map_or("", Encoding::name).into())
    });
    function(registry, "pg_char_to_encoding", "name -> int4", |row, _| {
        Ok(Encoding::parse(text(&row[0])).map_or(-1, Encoding::number).into())
    });
    function(registry, "pg_tablespace_location", "oid -> text", |_, _| Ok("".into()));
    registry.set(
        "pg_get_keywords",
        "-> (word text, catcode char, barelabel bool, catdesc text, baredesc text)",
        keywords,
    );
    registry.set("pg_options_to_table", "text[] -> (option_name text, option_value text)", |call| {
        let options = call.arguments[0].value(0)?;
        let rows =
            options.as_list().unwrap_or_default().iter().map(|option| match text(option).split_once('=') {
                Some((name, value)) => row![name, value],
                None => row![option.clone(), Value::Null],
            });
        set_of(call, &rows.collect::<Vec<_>>())
    });
    registry
        .set("_pg_expandarray", "anyarray -> record", |call| {
            let array = call.arguments[0].value(0)?;
            let numbered = array.as_list().unwrap_or_default().iter().enumerate();
            set_of(call, &numbered.map(|(position, x)| row![x.clone(), position + 1]).collect::<Vec<_>>())
        })
        .refine(|arguments, _| {
            let element = arguments[0].ty.element().cloned().unwrap_or(Type::Text);
            Ok(Type::Record([("x".into(), element), ("n".into(), Type::Int4)].into()))
        });
}

fn declare_names(registry: &mut FunctionRegistry) {
    for (name, kind, signature) in [
        ("to_regclass", RegKind::Class, "text -> regclass"),
        ("to_regtype", RegKind::Type, "text -> regtype"),
        ("to_regproc", RegKind::Proc, "text -> regproc"),
        ("to_regnamespace", RegKind::Namespace, "text -> regnamespace"),
        ("to_regrole", RegKind::Role, "text -> regrole"),
    ] {
        registry
            .scalar(
                name,
                signature,
                kernel!(call, |row: Vec<Value>| {
                    Ok(Value::from(names::find(kind, text(&row[0]), StatementContext::of(call.context))?))
                }),
            )
            .stable();
    }
    registry
        .scalar("format_type", "oid, int4 -> text", |call| {
            call.map_with_nulls(|row: Vec<Value>| Ok(format_type(&row, StatementContext::of(call.context))))
        })
        .takes_nulls()
        .stable();
    registry
        .scalar("pg_table_is_visible", "oid -> bool", |call| {
            let context = StatementContext::of(call.context);
            let path = StatementContext::of(call.context).search_path();
            call.map(|row: Vec<Value>| {
                Ok(record(oid(&row[0]), context).map(|found| names::is_visible(found, &path, context)))
            })
        })
        .stable();
    function(registry, "pg_type_is_visible", "oid -> bool", |row, context| {
        let Some(ty) = seine_types::from_oid(oid(&row[0]), context) else {
            return Ok(names::type_name(oid(&row[0]), context).map(|_| true).into());
        };
        let Some(own) = context.snapshot.enumeration(seine_types::oid(ty.element().unwrap_or(&ty), context))
        else {
            return Ok(true.into());
        };
        let first = context
            .search_path()
            .into_iter()
            .find_map(|schema| context.snapshot.enumeration_named(schema, &own.name));
        Ok(first.is_some_and(|first| first.oid == own.oid).into())
    });
    for name in ["pg_function_is_visible", "pg_operator_is_visible"] {
        function(registry, name, "oid -> bool", |row, _| {
            Ok(routines::by_oid(oid(&row[0])).map(|_| true).into())
        });
    }
    // Only pg_catalog, which is always searched, can hold these.
    for name in [
        "pg_collation_is_visible",
        "pg_conversion_is_visible",
        "pg_opclass_is_visible",
        "pg_opfamily_is_visible",
        "pg_statistics_obj_is_visible",
        "pg_ts_config_is_visible",
    ] {
        function(registry, name, "oid -> bool", |_, _| Ok(true.into()));
    }
    // `name[n]` is a byte of a name, counting from 0.
    registry.scalar(
        "name_subscript",
        "name, int4 -> char",
        kernel!(|name: &str, at: i32| {
            Ok(usize::try_from(at).ok().map(|at| name.get(at..=at).unwrap_or_default().to_owned()))
        }),
    );
    function(registry, "pg_is_other_temp_schema", "oid -> bool", |row, context| {
        let schema = context.snapshot.schema(oid(&row[0]));
        Ok((schema.is_some_and(|schema| schema.temporary) && schema != context.temporary_schema()).into())
    });
    function(registry, "pg_get_userbyid", "oid -> name", |row, context| {
        let oid = oid(&row[0]);
        Ok(context
            .snapshot
            .role(oid)
            .map_or_else(|| format!("unknown (OID={})", oid.0), |role| role.name.clone())
            .into())
    });
    function(registry, "pg_get_serial_sequence", "text, text -> text", |row, context| {
        let owner = context.snapshot.require(names::object_oid(RegKind::Class, text(&row[0]), context)?)?;
        let column = Some((owner.oid, column_named(owner, text(&row[1]))?));
        let sequence =
            stored(context).find(|found| found.as_sequence().is_some_and(|s| s.owned_by == column));
        Ok(sequence.map(|sequence| names::qualified(sequence, context)).into())
    });
}

fn declare_definitions(registry: &mut FunctionRegistry) {
    // The catalogs hold expressions as SQL already.
    function(registry, "pg_get_expr", "text, oid -> text | text, oid, bool -> text", |row, _| {
        Ok(row[0].clone())
    });
    let signatures =
        "oid -> text | oid, bool -> text | oid, int4 -> text | text -> text | text, bool -> text";
    function(registry, "pg_get_viewdef", signatures, |row, context| {
        let view = record(access::object(RegKind::Class, &row[0], context)?, context);
        Ok(view.map(|view| definitions::view(view, context)).transpose()?.cell())
    });
    function(registry, "pg_get_ruledef", "oid -> text | oid, bool -> text", |row, context| {
        let Some(view) = record(oid(&row[0]), context) else { return Ok(Value::Null) };
        let name = names::qualified(view, context);
        let rule = |query| format!("CREATE RULE \"_RETURN\" AS\n    ON SELECT TO {name} DO INSTEAD {query}");
        Ok(definitions::view(view, context)?.map(rule).into())
    });
    function(registry, "pg_get_indexdef", "oid -> text | oid, int4, bool -> text", |row, context| {
        let Some(relation) = record(oid(&row[0]), context) else { return Ok(Value::Null) };
        Ok(match (relation.as_index(), row.get(1).and_then(Value::as_int)) {
            (Some(index), Some(number @ 1..)) => {
                definitions::index_column(index, number as usize - 1, context)?.into()
            }
            _ => definitions::index(relation, is_pretty(row), context)?.into(),
        })
    });
    for signature in ["oid -> text", "oid, bool -> text"] {
        registry.scalar("pg_get_constraintdef", signature, constraint_definitions).stable();
    }
    for name in ["pg_get_function_arguments", "pg_get_function_identity_arguments"] {
        function(registry, name, "oid -> text", |row, context| {
            Ok(routines::by_oid(oid(&row[0])).map(|routine| routine.show_parameters(", ", context)).into())
        });
    }
    function(registry, "pg_get_function_result", "oid -> text", |row, context| {
        Ok(routines::by_oid(oid(&row[0])).and_then(|routine| routine.show_result(context)).into())
    });
}

fn constraint_definitions(call: &Invocation<'_>) -> Result<ArrayRef> {
    let by_oid: HashMap<_, _> = relations::each_constraint(StatementContext::of(call.context))
        .map(|found| (found.1.oid, found))
        .collect();
    call.map(|row: Vec<Value>| match by_oid.get(&oid(&row[0])) {
        Some((table, found)) => {
            Ok(definitions::constraint(table, found, is_pretty(&row), StatementContext::of(call.context))?
                .into())
        }
        None => Ok(Value::Null),
    })
}

fn declare_comments(registry: &mut FunctionRegistry) {
    function(registry, "obj_description", "oid -> text | oid, name -> text", comment);
    function(registry, "shobj_description", "oid, name -> text", comment);
    function(registry, "col_description", "oid, int4 -> text", |row, context| {
        let comment = record(oid(&row[0]), context).and_then(|relation| match oid(&row[1]).0 {
            0 => relation.comment.as_ref(),
            number => relation.column(ColumnId(number))?.comment.as_ref(),
        });
        Ok(comment.cell())
    });
}

/// The functions about objects that Seine never has.
fn declare_absent(registry: &mut FunctionRegistry) {
    for name in [
        "pg_get_triggerdef",
        "pg_get_partkeydef",
        "pg_get_partition_constraintdef",
        "pg_get_statisticsobjdef",
        "pg_get_statisticsobjdef_columns",
        "pg_get_function_sqlbody",
    ] {
        function(registry, name, "oid -> text | oid, bool -> text", |_, _| Ok(Value::Null));
    }
    // Scans are not counted.
    function(registry, "pg_stat_get_numscans", "oid -> int8", |_, _| Ok(Value::Null));
    function(registry, "pg_relation_is_publishable", "regclass -> bool", |_, _| Ok(false.into()));
    registry.set("pg_partition_ancestors", "regclass -> (relid regclass)", |_| Ok(Box::new(iter::empty())));
}

/// The comment of an object, which must be in the catalog that a second argument names.
fn comment(row: &[Value], context: &StatementContext) -> Result<Value> {
    let wanted = oid(&row[0]);
    let (catalog, comment) = match context.snapshot.object(wanted) {
        Some(Object::Database(database)) => ("pg_database", database.comment.as_ref()),
        Some(Object::Role(role)) => ("pg_authid", role.comment.as_ref()),
        Some(Object::Schema(schema)) => ("pg_namespace", schema.comment.as_ref()),
        Some(Object::Relation(relation)) => ("pg_class", relation.comment.as_ref()),
        Some(Object::Enum(enumeration)) => ("pg_type", enumeration.comment.as_ref()),
        Some(Object::FileSource(source)) => ("sources", source.comment.as_ref()),
        Some(Object::Flow(flow)) => ("flows", flow.comment.as_ref()),
        None if let Some(found) = postgis::extension(context).filter(|found| found.oid == wanted) => {
            ("pg_extension", found.comment.as_ref())
        }
        None => {
            let found = relations::each_constraint(context).find(|(_, constraint)| constraint.oid == wanted);
            ("pg_constraint", found.and_then(|(_, constraint)| constraint.comment.as_ref()))
        }
    };
    Ok(comment.filter(|_| row.get(1).is_none_or(|asked| text(asked) == catalog)).cell())
}

pub(super) fn column_named(relation: &Relation, name: &str) -> Result<ColumnId> {
    match relation.position_of(name) {
        Some(position) => Ok(relation.columns[position].id),
        None => bail!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", relation.name),
    }
}

fn format_type(row: &[Value], context: &StatementContext) -> Value {
    if row[0].is_null() {
        return Value::Null;
    }
    match (seine_types::from_oid(oid(&row[0]), context), row[1].as_int()) {
        (Some(ty), Some(modifier)) => {
            seine_types::name(&seine_types::with_modifier(ty, modifier as i32), context).into()
        }
        _ if oid(&row[0]) == Oid(0) => "-".into(),
        _ => names::type_name(oid(&row[0]), context).unwrap_or_else(|| "???".into()).into(),
    }
}

fn keywords(call: &Invocation<'_>) -> Result<SetRows> {
    let mut keywords: Vec<_> = seine_types::keywords::keywords().collect();
    keywords.sort_by_key(|keyword| keyword.word);
    let rows = keywords.into_iter().map(|Keyword { word, category, bare_label }| {
        let (letter, words) = match category {
            KeywordCategory::Unreserved => ('U', "unreserved"),
            KeywordCategory::ColumnName => ('C', "unreserved (cannot be function or type name)"),
            KeywordCategory::TypeOrFunctionName => ('T', "reserved (can be function or type name)"),
            KeywordCategory::Reserved => ('R', "reserved"),
        };
        row![word, letter, bare_label, words, if bare_label { "can be bare label" } else { "requires AS" }]
    });
    set_of(call, &rows.collect::<Vec<_>>())
}

/// The whole result of a function that returns records.
pub(super) fn set_of(call: &Invocation<'_>, rows: &[Vec<Value>]) -> Result<SetRows> {
    let Type::Record(fields) = call.result else {
        bail!(INTERNAL_ERROR, "the function does not return records")
    };
    let columns = fields
        .iter()
        .enumerate()
        .map(|(at, (_, ty))| Value::array(&ty.layout(), rows.iter().map(|row| &row[at])));
    Ok(Box::new(iter::once(columns.collect())))
}
