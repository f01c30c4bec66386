//! Functions that give a changed copy of a document. They write it as text, and encoding that as jsonb puts the
//! keys in order and lets the last of equal keys win.

use std::borrow::Cow;

use foldhash::HashSet;
use seine_types::json::{Json, Kind, to_jsonb, write_string};
use seine_types::{Result, Type, Value, bail, err};

use super::{index_of, json, twins};
use crate::FunctionRegistry;
use crate::kernel::{Cell, Row};

const MAX_PADDED_ELEMENTS: usize = 1 << 20;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for name in ["||", "jsonb_concat"] {
        registry.dynamic(name, "jsonb, jsonb -> jsonb", concatenate).infallible();
    }
    registry.dynamic("-", "jsonb, text -> jsonb", |row| remove_keys(json(row, 0), &[row.value(1)?]));
    registry.dynamic("-", "jsonb, text[] -> jsonb", |row| remove_keys(json(row, 0), &row.list(1)?));
    registry.dynamic("-", "jsonb, int4 -> jsonb", |row| {
        let array = super::require(json(row, 0), Kind::Array, "delete by position from")?;
        Ok(to_jsonb(&edit(array, &[row.int(1).to_string().into()], 0, Edit::Remove)?)?.into())
    });
    registry.dynamic("#-", "jsonb, text[] -> jsonb", |row| edit_document(row, Edit::Remove));
    registry
        .dynamic("jsonb_set", "jsonb, text[], jsonb, bool -> jsonb", |row| {
            edit_document(row, Edit::Set { value: &json(row, 2).to_text(), creates: row.bool(3) })
        })
        .names(&["jsonb_in", "path", "replacement", "create_if_missing"])
        .defaults([true.into()]);
    registry
        .dynamic_with_nulls("jsonb_set_lax", "jsonb, text[], jsonb, bool, text -> jsonb", set_lax)
        .names(&["jsonb_in", "path", "replacement", "create_if_missing", "null_value_treatment"])
        .defaults([true.into(), "use_json_null".into()]);
    registry
        .dynamic("jsonb_insert", "jsonb, text[], jsonb, bool -> jsonb", |row| {
            edit_document(row, Edit::Insert { value: &json(row, 2).to_text(), after: row.bool(3) })
        })
        .names(&["jsonb_in", "path", "replacement", "insert_after"])
        .defaults([false.into()]);
    registry.dynamic_with_nulls("jsonb_assign", "jsonb, jsonb, any... -> jsonb", assign);
    for (ty, name) in twins!("strip_nulls") {
        registry.dynamic(name, &format!("{ty} -> {ty}"), |row| {
            let stripped = without_nulls(json(row, 0))?;
            Ok(if *row.call.result == Type::Jsonb { to_jsonb(&stripped)? } else { stripped }.into())
        });
    }
    registry.dynamic("jsonb_pretty", "jsonb -> text", |row| Ok(pretty(json(row, 0), "\n")?.into()));
}

fn quoted(text: &str) -> String {
    let mut out = String::new();
    write_string(text, &mut out);
    out
}

fn member(key: &str, value: &str) -> String {
    format!("{}:{value}", quoted(key))
}

fn container(kind: Kind, items: &[String]) -> String {
    if kind == Kind::Object { format!("{{{}}}", items.join(",")) } else { format!("[{}]", items.join(",")) }
}

/// Two objects merge. Anything else that is not an array counts as an array of itself.
fn concatenate(row: Row<'_>) -> Result<Cell<'_>> {
    let sides = [json(row, 0), json(row, 1)];
    let kind = if sides.iter().all(|side| side.kind() == Kind::Object) { Kind::Object } else { Kind::Array };
    let insides = sides.map(|side| match side.to_text() {
        text if side.kind() == kind => text[1..text.len() - 1].to_owned(),
        text => text.into_owned(),
    });
    let items: Vec<_> = insides.into_iter().filter(|inside| !inside.is_empty()).collect();
    Ok(to_jsonb(&container(kind, &items))?.into())
}

/// Removes an object's members with these keys, or an array's elements that are these strings.
fn remove_keys<'a>(json: Json<'_>, keys: &[Value]) -> Result<Cell<'a>> {
    if json.kind().is_scalar() {
        bail!(INVALID_PARAMETER_VALUE, "cannot delete from scalar");
    }
    let keys: HashSet<_> = keys.iter().filter_map(Value::as_text).collect();
    let mut items = Vec::new();
    for found in json.members() {
        let (key, value) = found?;
        items.extend((!keys.contains(&*key)).then(|| member(&key, &value.to_text())));
    }
    for element in json.elements() {
        if element.kind() != Kind::String || !keys.contains(&*element.text()?.unwrap_or_default()) {
            items.push(element.to_text().into());
        }
    }
    Ok(to_jsonb(&container(json.kind(), &items))?.into())
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Remove,
    Set { value: &'a str, creates: bool },
    Insert { value: &'a str, after: bool },
}

impl<'a> Edit<'a> {
    /// What to add where the path's last step finds nothing.
    fn created(self) -> Option<&'a str> {
        match self {
            Self::Set { value, creates: true } | Self::Insert { value, .. } => Some(value),
            _ => None,
        }
    }
}

fn edit_document<'a>(row: Row<'a>, change: Edit<'_>) -> Result<Cell<'a>> {
    if json(row, 0).kind().is_scalar() {
        bail!(INVALID_PARAMETER_VALUE, "cannot change a path in a scalar");
    }
    // With nothing to change or add, PostgreSQL does not look at the path.
    if matches!(row.text(0), "[]" | "{}") && change.created().is_none() {
        return Ok(row.text(0).into());
    }
    Ok(to_jsonb(&edit(json(row, 0), &row.list(1)?, 0, change)?)?.into())
}

/// A path that leads nowhere before its last step changes nothing.
fn edit(json: Json<'_>, path: &[Value], depth: usize, change: Edit<'_>) -> Result<String> {
    let Some(step) = path.get(depth) else { return Ok(json.to_text().into()) };
    let position = depth + 1;
    let is_last = depth + 1 == path.len();
    let step = step
        .as_text()
        .ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "path element at position {position} is null"))?;
    let mut items = Vec::new();
    match json.kind() {
        Kind::Object => {
            for found in json.members() {
                let (key, value) = found?;
                items.extend((key != step).then(|| member(&key, &value.to_text())));
            }
            let new = match (json.member(step)?, change) {
                (None, _) => change.created().filter(|_| is_last).map(str::to_owned),
                (Some(old), _) if !is_last => Some(edit(old, path, position, change)?),
                (_, Edit::Remove) => None,
                (_, Edit::Set { value, .. }) => Some(value.into()),
                (_, Edit::Insert { .. }) => {
                    return Err(
                        err!(INVALID_PARAMETER_VALUE, "cannot replace existing key").hint("Use jsonb_set.")
                    );
                }
            };
            items.extend(new.map(|value| member(step, &value)));
        }
        Kind::Array => {
            let Some(index) = index_of(step) else {
                bail!(
                    INVALID_TEXT_REPRESENTATION,
                    "path element at position {position} is not an integer: \"{step}\""
                );
            };
            items.extend(json.elements().map(|element| element.to_text().into_owned()));
            let count = items.len() as i64;
            let at = (if index < 0 { index + count } else { index }).clamp(0, count) as usize;
            match (json.element(index), change) {
                (None, _) => {
                    _ = items.splice(at..at, change.created().filter(|_| is_last).map(str::to_owned))
                }
                (Some(old), _) if !is_last => items[at] = edit(old, path, position, change)?,
                (_, Edit::Remove) => _ = items.remove(at),
                (_, Edit::Set { value, .. }) => items[at] = value.into(),
                (_, Edit::Insert { value, after }) => items.insert(at + usize::from(after), value.into()),
            }
        }
        _ => return Ok(json.to_text().into()),
    }
    Ok(container(json.kind(), &items))
}

/// `document[step]... = value`, with the value as the second argument.
fn assign(row: Row<'_>) -> Result<Cell<'_>> {
    let step = |argument| {
        row.shown(argument)?
            .ok_or_else(|| err!(NULL_VALUE_NOT_ALLOWED, "jsonb subscript in assignment must not be null"))
    };
    let path = (2..row.call.arguments.len()).map(step).collect::<Result<Vec<_>>>()?;
    let empty = if matches!(row.call.types[2], Type::Int2 | Type::Int4) { "[]" } else { "{}" };
    let document = Json::new(row.optional_text(0).unwrap_or(empty));
    let value = Json::new(row.optional_text(1).unwrap_or("null")).to_text();
    Ok(to_jsonb(&assigned(Some(document), &path, &value)?)?.into())
}

/// Unlike `edit`, this makes the containers that are missing, and pads arrays with nulls.
fn assigned(json: Option<Json<'_>>, path: &[Cow<'_, str>], value: &str) -> Result<String> {
    let [step, rest @ ..] = path else { return Ok(value.into()) };
    let json = json.unwrap_or_else(|| Json::new(if index_of(step).is_some() { "[]" } else { "{}" }));
    let mut items = Vec::new();
    match json.kind() {
        Kind::Object => {
            for found in json.members() {
                let (key, old) = found?;
                items.push(member(&key, &old.to_text()));
            }
            items.push(member(step, &assigned(json.member(step)?, rest, value)?));
        }
        Kind::Array => {
            let Some(index) = index_of(step) else {
                bail!(INVALID_TEXT_REPRESENTATION, "path element is not an integer: \"{step}\"");
            };
            items.extend(json.elements().map(|element| element.to_text().into_owned()));
            let Ok(at) = usize::try_from(if index < 0 { index + items.len() as i64 } else { index }) else {
                bail!(INVALID_PARAMETER_VALUE, "path element is out of range: {index}");
            };
            if at >= MAX_PADDED_ELEMENTS.max(items.len()) {
                bail!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "a jsonb array can be padded to at most {MAX_PADDED_ELEMENTS} elements"
                );
            }
            items.resize(items.len().max(at + 1), "null".to_owned());
            items[at] = assigned(json.element(index), rest, value)?;
        }
        _ => {
            return Err(err!(INVALID_PARAMETER_VALUE, "cannot replace existing key")
                .detail("The path leads into a scalar."));
        }
    }
    Ok(container(json.kind(), &items))
}

fn set_lax(row: Row<'_>) -> Result<Cell<'_>> {
    if !(row.has(0) && row.has(1) && row.has(3)) {
        return Ok(Cell::NULL);
    }
    let value = match (row.optional_text(2), row.optional_text(4)) {
        (Some(value), Some(_)) => value,
        (_, Some("use_json_null")) => "null",
        (_, Some("delete_key")) => return edit_document(row, Edit::Remove),
        (_, Some("return_target")) => return Ok(row.text(0).into()),
        (_, Some("raise_exception")) => bail!(NULL_VALUE_NOT_ALLOWED, "JSON value must not be null"),
        _ => bail!(
            INVALID_PARAMETER_VALUE,
            "null_value_treatment must be \"delete_key\", \"return_target\", \"use_json_null\" or \"raise_exception\""
        ),
    };
    edit_document(row, Edit::Set { value: &Json::new(value).to_text(), creates: row.bool(3) })
}

fn without_nulls(json: Json<'_>) -> Result<String> {
    let items = match json.kind() {
        Kind::Array => json.elements().map(without_nulls).collect::<Result<Vec<_>>>()?,
        Kind::Object => json
            .members()
            .filter(|found| !matches!(found, Ok((_, value)) if value.kind() == Kind::Null))
            .map(|found| found.and_then(|(key, value)| Ok(member(&key, &without_nulls(value)?))))
            .collect::<Result<_>>()?,
        Kind::String => return to_jsonb(json.source()),
        _ => return Ok(json.to_text().into()),
    };
    Ok(container(json.kind(), &items))
}

/// `newline` is a line break with the value's own indent.
fn pretty(json: Json<'_>, newline: &str) -> Result<String> {
    if json.kind().is_scalar() {
        return Ok(json.source().into());
    }
    let inner = format!("{newline}    ");
    let elements = json.elements().map(|element| Ok(inner.clone() + &pretty(element, &inner)?));
    let members = json.members().map(|found| {
        found.and_then(|(key, value)| Ok(format!("{inner}{}: {}", quoted(&key), pretty(value, &inner)?)))
    });
    let items = elements.chain(members).collect::<Result<Vec<_>>>()?;
    let (open, close) = if json.kind() == Kind::Object { ("{", "}") } else { ("[", "]") };
    Ok([open, &items.join(","), newline, close].concat())
}
