//! Functions and operators on json and jsonb. Those that only take a document apart serve both.

mod build;
mod edit;
mod path;
mod records;

use arrow::array::ArrayRef;
use seine_types::json::{Json, Kind, sort_key};
use seine_types::{Cancel, Result, Value, bail};

pub use build::write_key;
pub(crate) use seine_types::json::write_value;

use crate::kernel::{Cell, Row, TextList};
use crate::{FunctionRegistry, Invocation};

/// The name of a function for json, and of its twin for jsonb.
macro_rules! twins {
    ($name:literal) => {
        [("json", concat!("json_", $name)), ("jsonb", concat!("jsonb_", $name))]
    };
}
use twins;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    build::declare(registry);
    edit::declare(registry);
    path::declare(registry);
    records::declare(registry);
    declare_lookups(registry);
    declare_sets(registry);
    declare_tests(registry);
}

fn declare_lookups(registry: &mut FunctionRegistry) {
    for ty in ["json", "jsonb"] {
        registry.scalar(
            "->",
            &format!("{ty}, text -> {ty}"),
            kernel!(|document: &str, key: &str| Ok(Json::new(document).member(key)?.map(Json::source))),
        );
        registry.scalar(
            "->>",
            &format!("{ty}, text -> text"),
            kernel!(|document: &str, key: &str| Json::new(document)
                .member(key)?
                .map_or(Ok(None), Json::text)),
        );
        let is_jsonb = ty == "jsonb";
        registry.scalar(
            "->",
            &format!("{ty}, int4 -> {ty}"),
            kernel!(|document: &str, index: i32| Ok(element(document, index, is_jsonb).map(Json::source))),
        );
        registry.scalar(
            "->>",
            &format!("{ty}, int4 -> text"),
            kernel!(
                |document: &str, index: i32| element(document, index, is_jsonb).map_or(Ok(None), Json::text)
            ),
        );
        registry.scalar(
            "#>",
            &format!("{ty}, text[] -> {ty}"),
            kernel!(|document: &str, path: TextList<'_>| {
                Ok(follow(Json::new(document), path.iter())?.map(Json::source))
            }),
        );
        registry.scalar(
            "#>>",
            &format!("{ty}, text[] -> text"),
            kernel!(|document: &str, path: TextList<'_>| {
                follow(Json::new(document), path.iter())?.map_or(Ok(None), Json::text)
            }),
        );
    }
    for (ty, name) in twins!("extract_path") {
        registry.dynamic(name, &format!("{ty}, text... -> {ty}"), |row| as_json(follow_arguments(row)?));
    }
    for (ty, name) in twins!("extract_path_text") {
        registry.dynamic(name, &format!("{ty}, text... -> text"), |row| as_text(follow_arguments(row)?));
    }
    registry
        .dynamic("jsonb_subscript", "jsonb, text -> jsonb", |row| as_json(step(json(row, 0), row.text(1))?));
    registry.dynamic("jsonb_subscript", "jsonb, int4 -> jsonb", |row| {
        as_json(step(json(row, 0), &row.int(1).to_string())?)
    });
    for (ty, name) in twins!("typeof") {
        registry.scalar(
            name,
            &format!("{ty} -> text"),
            kernel!(|document: &str| Ok(Json::new(document).kind().name())),
        );
    }
    for (ty, name) in twins!("array_length") {
        registry.scalar(
            name,
            &format!("{ty} -> int4"),
            kernel!(|document: &str| {
                Ok(require(Json::new(document), Kind::Array, "get array length of")?.count() as i32)
            }),
        );
    }
}

fn declare_sets(registry: &mut FunctionRegistry) {
    for (ty, name) in twins!("array_elements") {
        registry.dynamic_set(name, &format!("{ty} -> (value {ty})"), |row| {
            Ok(vec![elements(row)?.map(|json| json.source().into()).collect()])
        });
    }
    for (ty, name) in twins!("array_elements_text") {
        registry.dynamic_set(name, &format!("{ty} -> (value text)"), |row| {
            Ok(vec![elements(row)?.map(text_value).collect::<Result<_>>()?])
        });
    }
    for (ty, name) in twins!("object_keys") {
        registry.dynamic_set(name, &format!("{ty} -> text"), |row| members(row, |_| Ok(Value::Null)));
    }
    for (ty, name) in twins!("each") {
        registry.dynamic_set(name, &format!("{ty} -> (key text, value {ty})"), |row| {
            members(row, |json| Ok(json.source().into()))
        });
    }
    for (ty, name) in twins!("each_text") {
        registry
            .dynamic_set(name, &format!("{ty} -> (key text, value text)"), |row| members(row, text_value));
    }
}

fn declare_tests(registry: &mut FunctionRegistry) {
    for name in ["@>", "jsonb_contains"] {
        registry.scalar(
            name,
            "jsonb, jsonb -> bool",
            kernel!(call, |outer: &str, inner: &str| document_contains(outer, inner, &call.context.cancel)),
        );
    }
    for name in ["<@", "jsonb_contained"] {
        registry.scalar(
            name,
            "jsonb, jsonb -> bool",
            kernel!(call, |inner: &str, outer: &str| document_contains(outer, inner, &call.context.cancel)),
        );
    }
    // The names serve drivers that take `?` for a parameter.
    for name in ["?", "jsonb_exists"] {
        registry.scalar(
            name,
            "jsonb, text -> bool",
            kernel!(|document: &str, key: &str| has_key(Json::new(document), key)),
        );
    }
    for name in ["?|", "jsonb_exists_any"] {
        registry.scalar(name, "jsonb, text[] -> bool", |call| has_keys(call, true));
    }
    for name in ["?&", "jsonb_exists_all"] {
        registry.scalar(name, "jsonb, text[] -> bool", |call| has_keys(call, false));
    }
}

fn json(row: Row<'_>, argument: usize) -> Json<'_> {
    Json::new(row.text(argument))
}

fn as_json(found: Option<Json<'_>>) -> Result<Cell<'_>> {
    Ok(found.map(Json::source).into())
}

fn as_text(found: Option<Json<'_>>) -> Result<Cell<'_>> {
    Ok(found.map(Json::text).transpose()?.flatten().into())
}

fn text_value(json: Json<'_>) -> Result<Value> {
    Ok(json.text()?.as_deref().into())
}

/// `action` completes "cannot ... a scalar".
fn require<'a>(json: Json<'a>, wanted: Kind, action: &str) -> Result<Json<'a>> {
    let found = match json.kind() {
        kind if kind == wanted => return Ok(json),
        Kind::Array => "an array",
        Kind::Object => "an object",
        _ => "a scalar",
    };
    bail!(INVALID_PARAMETER_VALUE, "cannot {action} {found}")
}

/// A jsonb scalar acts as an array of itself, as it does in PostgreSQL.
fn element(document: &str, index: i32, is_jsonb: bool) -> Option<Json<'_>> {
    let document = Json::new(document);
    let is_wrapped = is_jsonb && document.kind().is_scalar();
    if is_wrapped { matches!(index, 0 | -1).then_some(document) } else { document.element(index.into()) }
}

/// A step of a path names an array's element only if it is an integer.
fn index_of(step: &str) -> Option<i64> {
    step.trim_ascii_start().parse::<i32>().ok().map(i64::from)
}

fn step<'a>(json: Json<'a>, name: &str) -> Result<Option<Json<'a>>> {
    if json.kind() == Kind::Array {
        Ok(index_of(name).and_then(|index| json.element(index)))
    } else {
        json.member(name)
    }
}

fn follow<'a, 'p>(
    json: Json<'a>,
    mut path: impl Iterator<Item = Option<&'p str>>,
) -> Result<Option<Json<'a>>> {
    path.try_fold(Some(json), |json, name| json.zip(name).map_or(Ok(None), |(json, name)| step(json, name)))
}

fn follow_arguments(row: Row<'_>) -> Result<Option<Json<'_>>> {
    follow(json(row, 0), (1..row.call.arguments.len()).map(|argument| row.optional_text(argument)))
}

fn elements(row: Row<'_>) -> Result<impl Iterator<Item = Json<'_>>> {
    Ok(require(json(row, 0), Kind::Array, "extract elements from")?.elements())
}

/// A column of keys, and one of values.
fn members(row: Row<'_>, convert: fn(Json<'_>) -> Result<Value>) -> Result<Vec<Vec<Value>>> {
    let members = require(json(row, 0), Kind::Object, "list the members of")?.members();
    let pairs =
        members.map(|member| member.and_then(|(key, value)| Ok((Value::from(&*key), convert(value)?))));
    let (keys, values) = pairs.collect::<Result<(Vec<_>, Vec<_>)>>()?;
    Ok(vec![keys, values])
}

fn is_string(json: Json<'_>, text: &str) -> Result<bool> {
    Ok(json.kind() == Kind::String && json.text()?.as_deref() == Some(text))
}

fn has_key(json: Json<'_>, key: &str) -> Result<bool> {
    match json.kind() {
        Kind::Object => Ok(json.member(key)?.is_some()),
        Kind::Array => any(json.elements(), |element| is_string(element, key)),
        _ => is_string(json, key),
    }
}

/// Whether a document has any of the keys, or else all of them.
fn has_keys(call: &Invocation<'_>, any_will_do: bool) -> Result<ArrayRef> {
    call.map(|(document, keys): (&str, TextList<'_>)| {
        let is_decisive = |key| {
            call.context.cancel.check()?;
            Ok(has_key(Json::new(document), key)? == any_will_do)
        };
        Ok(any(keys.iter().flatten(), is_decisive)? == any_will_do)
    })
}

fn any<T>(mut items: impl Iterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    items.find_map(|item| Some(test(item)).filter(|result| !matches!(result, Ok(false)))).unwrap_or(Ok(false))
}

/// Only at the top level does an array contain a bare scalar.
fn document_contains(outer: &str, inner: &str, cancel: &Cancel) -> Result<bool> {
    let outer = Json::new(outer);
    let inner = Json::new(inner);
    if outer.kind() == Kind::Array && inner.kind().is_scalar() {
        return any(outer.elements(), |element| contains(element, inner, cancel));
    }
    contains(outer, inner, cancel)
}

fn contains(outer: Json<'_>, inner: Json<'_>, cancel: &Cancel) -> Result<bool> {
    /// Equal jsonb numbers differ only in the zeros that end their fractions.
    fn significant(number: &str) -> &str {
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
    }
    match inner.kind() {
        kind if kind != outer.kind() => Ok(false),
        Kind::Array => {
            for wanted in inner.elements() {
                cancel.check()?;
                if !any(outer.elements(), |element| contains(element, wanted, cancel))? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        Kind::Object => {
            for member in inner.members() {
                cancel.check()?;
                let (key, wanted) = member?;
                if !outer.member(&key)?.map_or(Ok(false), |value| contains(value, wanted, cancel))? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        Kind::Number => Ok(significant(outer.source()) == significant(inner.source())),
        _ => Ok(outer.source() == inner.source()),
    }
}

fn key_of(jsonb: Json<'_>) -> Result<Vec<u8>> {
    let mut key = Vec::new();
    sort_key(jsonb.source(), &mut key)?;
    Ok(key)
}
