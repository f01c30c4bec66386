//! The reg* types: an object's oid that is read and shown as its name.

use seine_binder::resolve_type;
use seine_parser::syntax::QualifiedName;
use seine_plan::no_relation;
use seine_tables::catalog::Relation;
use seine_types::{Error, Oid, RegKind, Result, SqlState, bail, err, quote_identifier};

use super::type_rows::PSEUDO_TYPES;
use super::{record, routines, schema_name};
use crate::context::StatementContext;

/// Reads the text of a reg* value: a name, a number or `-`.
pub(crate) fn object_oid(kind: RegKind, text: &str, context: &StatementContext) -> Result<Oid> {
    if text == "-" && !matches!(kind, RegKind::Oper | RegKind::Operator) {
        return Ok(Oid(0));
    }
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        let too_large = |_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type oid");
        return text.parse().map(Oid).map_err(too_large);
    }
    named(kind, text, context).map_err(Error::without_position)
}

/// As [`object_oid`], for a name alone, and `None` if there is no such object.
pub(super) fn find(kind: RegKind, text: &str, context: &StatementContext) -> Result<Option<Oid>> {
    use SqlState as State;
    const MISSING: [State; 5] = [
        State::UNDEFINED_TABLE,
        State::UNDEFINED_OBJECT,
        State::UNDEFINED_FUNCTION,
        State::AMBIGUOUS_FUNCTION,
        State::INVALID_SCHEMA_NAME,
    ];
    match named(kind, text, context) {
        // A type that Seine lacks is refused as such, but it does not exist either.
        Err(error) if kind == RegKind::Type && error.state() == State::FEATURE_NOT_SUPPORTED => Ok(None),
        Err(error) if MISSING.contains(&error.state()) => Ok(None),
        other => other.map(Some).map_err(Error::without_position),
    }
}

fn named(kind: RegKind, text: &str, context: &StatementContext) -> Result<Oid> {
    let bare = || match dotted(text)? {
        QualifiedName { database: None, schema: None, name } => Ok(name),
        _ => Err(invalid_name()),
    };
    match kind {
        RegKind::Class => {
            let name = dotted(text)?;
            name.schema.as_ref().map(|schema| context.schema(schema)).transpose()?;
            Ok(context.find(&name)?.ok_or_else(|| no_relation(&name))?.oid())
        }
        RegKind::Type => type_oid(text, context),
        RegKind::Namespace => Ok(context.schema(&bare()?)?.oid),
        RegKind::Role => {
            let name = bare()?;
            let missing = || err!(UNDEFINED_OBJECT, "role \"{name}\" does not exist");
            Ok(context.snapshot.role_named(&name.text).ok_or_else(missing)?.oid)
        }
        RegKind::Proc | RegKind::Oper => routine(text, text, None, context),
        RegKind::Procedure | RegKind::Operator => {
            let Some((name, parameters)) =
                text.trim_end().strip_suffix(')').and_then(|rest| rest.split_once('('))
            else {
                bail!(INVALID_TEXT_REPRESENTATION, "expected a list of types in parentheses");
            };
            let parameters = parameters.split(',').map(str::trim);
            let parameters = parameters.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("none"));
            let parameters = parameters.map(|name| type_oid(name, context)).collect::<Result<Vec<_>>>()?;
            routine(text, name, Some(&parameters), context)
        }
    }
}

fn dotted(text: &str) -> Result<QualifiedName> {
    seine_parser::qualified_name(text).map_err(|_| invalid_name())
}

fn invalid_name() -> Error {
    err!(INVALID_NAME, "invalid name syntax")
}

fn type_oid(text: &str, context: &StatementContext) -> Result<Oid> {
    let bare = text.trim_start_matches("pg_catalog.").trim_matches('"');
    match PSEUDO_TYPES.iter().find(|(.., name)| *name == bare) {
        Some((_, oid, _)) => Ok(Oid(*oid)),
        None => Ok(seine_types::oid(&resolve_type(&seine_parser::type_name(text)?, context)?, context)),
    }
}

fn routine(text: &str, name: &str, parameters: Option<&[Oid]>, context: &StatementContext) -> Result<Oid> {
    let name = name.trim().trim_start_matches("pg_catalog.").trim_matches('"').to_lowercase();
    let mut found =
        routines::named(&name).filter(|(_, found)| parameters.is_none_or(|p| p == found.parameters(context)));
    match (found.next(), found.next()) {
        (Some((oid, _)), None) => Ok(oid),
        (Some(_), Some(_)) => bail!(AMBIGUOUS_FUNCTION, "more than one function named \"{text}\""),
        (None, _) => bail!(UNDEFINED_FUNCTION, "function \"{text}\" does not exist"),
    }
}

/// The name that a reg* value shows, if the object exists. Zero shows as `-`.
pub(crate) fn object_name(kind: RegKind, oid: Oid, context: &StatementContext) -> Option<String> {
    if oid == Oid(0) {
        return Some(if matches!(kind, RegKind::Oper | RegKind::Operator) { "0" } else { "-" }.into());
    }
    match kind {
        RegKind::Class => record(oid, context).map(|found| relation(found, context)),
        RegKind::Type => type_name(oid, context),
        RegKind::Namespace => {
            context.snapshot.schema(oid).map(|schema| quote_identifier(&schema.name).into())
        }
        RegKind::Role => context.snapshot.role(oid).map(|role| quote_identifier(&role.name).into()),
        RegKind::Proc | RegKind::Oper => routines::by_oid(oid).map(|routine| routine.name.clone()),
        RegKind::Procedure | RegKind::Operator => routines::by_oid(oid)
            .map(|routine| format!("{}({})", routine.name, routine.show_parameters(",", context))),
    }
}

pub(super) fn type_name(oid: Oid, context: &StatementContext) -> Option<String> {
    match PSEUDO_TYPES.iter().find(|(_, pseudo, _)| *pseudo == oid.0) {
        Some((.., name)) => Some(quote_identifier(name).into()),
        None => seine_types::from_oid(oid, context).map(|ty| seine_types::bare_name(&ty, context)),
    }
}

/// Whether its bare name finds it.
pub(super) fn is_visible(relation: &Relation, search_path: &[Oid], context: &StatementContext) -> bool {
    context.find_in(search_path, &relation.name).is_some_and(|found| found.oid() == relation.oid)
}

/// A relation's name, with its schema only if it needs one.
pub(super) fn relation(relation: &Relation, context: &StatementContext) -> String {
    match is_visible(relation, &context.search_path(), context) {
        true => quote_identifier(&relation.name).into(),
        false => qualified(relation, context),
    }
}

pub(super) fn qualified(relation: &Relation, context: &StatementContext) -> String {
    format!(
        "{}.{}",
        quote_identifier(schema_name(relation.schema, context)),
        quote_identifier(&relation.name)
    )
}
