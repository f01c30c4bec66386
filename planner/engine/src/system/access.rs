//! Roles and privileges, as the catalogs and the `has_*_privilege` functions show them.

use std::collections::BTreeMap;

use seine_functions::{FunctionRegistry, Invocation, SetRows};
use seine_plan::SystemRelation;
use seine_tables::catalog::{Grant, Object, Privileges, Relation, Role, oids};
use seine_tables::segment::ColumnId;
use seine_types::{Oid, RegKind, Result, Value, bail, err, quote_identifier};

use super::functions::{column_named, function, oid, set_of, text};
use super::rows::{Cell, row};
use super::{RelationRegistry, by_oid, names, record, relations};
use crate::context::StatementContext;

/// The system relations that hold secrets, which only a superuser may read.
const RESTRICTED: [&str; 4] = ["pg_authid", "pg_shadow", "pg_user_mapping", "pg_largeobject"];

pub(super) fn add(registry: &mut RelationRegistry) {
    fn configured(role: &Role) -> Option<Vec<String>> {
        let settings = role.settings.iter().map(|setting| format!("{}={}", setting.name, setting.value));
        Some(settings.collect::<Vec<_>>()).filter(|settings| !settings.is_empty())
    }
    registry.add(
        12000,
        "pg_roles",
        "rolname name, rolsuper bool, rolinherit bool, rolcreaterole bool, rolcreatedb bool, rolcanlogin bool,
        rolreplication bool=f, rolconnlimit int4, rolpassword text=********, rolvaliduntil timestamptz,
        rolbypassrls bool=f, rolconfig text[], oid oid",
        |context| {
            let rows = context.snapshot.roles().map(|r| {
                let limit = r.connection_limit.map_or(-1, i64::from);
                row![&r.name, r.superuser, r.inherit, r.create_role, r.create_database, r.login, limit, r.valid_until, configured(r), r.oid]
            });
            Ok(rows.collect())
        },
    );
    registry.add(
        12014,
        "pg_user",
        "usename name, usesysid oid, usecreatedb bool, usesuper bool, userepl bool=f, usebypassrls bool=f,
        passwd text=********, valuntil timestamptz, useconfig text[]",
        |context| {
            let users = context.snapshot.roles().filter(|role| role.login);
            Ok(users
                .map(|r| row![&r.name, r.oid, r.create_database, r.superuser, r.valid_until, configured(r)])
                .collect())
        },
    );
    registry.add(
        1260,
        "pg_authid",
        "oid oid, rolname name, rolsuper bool, rolinherit bool, rolcreaterole bool, rolcreatedb bool,
        rolcanlogin bool, rolreplication bool=f, rolbypassrls bool=f, rolconnlimit int4, rolpassword text,
        rolvaliduntil timestamptz",
        |context| {
            let rows = context.snapshot.roles().map(|r| {
                let limit = r.connection_limit.map_or(-1, i64::from);
                let powers = row![r.superuser, r.inherit, r.create_role, r.create_database, r.login];
                [row![r.oid, &r.name], powers, row![limit, r.verifier.as_ref(), r.valid_until]].concat()
            });
            Ok(rows.collect())
        },
    );
    registry.add(
        12005,
        "pg_shadow",
        "usename name, usesysid oid, usecreatedb bool, usesuper bool, userepl bool=f, usebypassrls bool=f,
        passwd text, valuntil timestamptz, useconfig text[]",
        |context| {
            let rows = context.snapshot.roles().filter(|role| role.login).map(|r| {
                let login = row![r.verifier.as_ref(), r.valid_until, configured(r)];
                [row![&r.name, r.oid, r.create_database, r.superuser], login].concat()
            });
            Ok(rows.collect())
        },
    );
    registry.add(12010, "pg_group", "groname name, grosysid oid, grolist oid[]", |context| {
        let rows = context.snapshot.roles().filter(|role| !role.login).map(|group| {
            let members =
                context.snapshot.roles().filter(|role| role.member_of.iter().any(|m| m.role == group.oid));
            row![&group.name, group.oid, members.map(|member| member.oid).collect::<Vec<_>>()]
        });
        Ok(rows.collect())
    });
    registry.add(2964, "pg_db_role_setting", "setdatabase oid, setrole oid, setconfig text[]", |context| {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        let of_roles =
            context.snapshot.roles().flat_map(|r| r.settings.iter().map(|s| ((oids::EVERY, r.oid), s)));
        let of_databases =
            context.snapshot.databases().flat_map(|d| d.settings.iter().map(|s| ((d.oid, s.role), s)));
        for (scope, setting) in of_roles.chain(of_databases) {
            lists.entry(scope).or_default().push(format!("{}={}", setting.name, setting.value));
        }
        Ok(lists.into_iter().map(|((database, role), list)| row![database, role, list]).collect())
    });
    registry.add(
        826,
        "pg_default_acl",
        "oid oid, defaclrole oid, defaclnamespace oid, defaclobjtype char, defaclacl text[]",
        |context| {
            let defaults = context
                .snapshot
                .database(context.database)
                .into_iter()
                .flat_map(|found| &found.default_grants);
            let rows =
                (oids::FIRST_USER.0..).zip(defaults).filter(|(_, d)| !d.grants.is_empty()).map(|(oid, d)| {
                    let (letter, own) = if d.sequences {
                        ('S', Privileges::ON_SEQUENCE)
                    } else {
                        ('r', Privileges::ON_TABLE)
                    };
                    // A list for all schemas stands in place of the built-in default, so it names the owner too.
                    let is_implied =
                        d.schema.is_none() && d.grants.iter().all(|grant| grant.grantee != d.owner);
                    let own = is_implied.then(|| grant(d.owner, d.owner, own));
                    let grants: Vec<_> = own.into_iter().chain(d.grants.iter().cloned()).collect();
                    row![oid, d.owner, d.schema.unwrap_or_default(), letter, items(&grants, context)]
                });
            Ok(rows.collect())
        },
    );
    registry.add(
        1261,
        "pg_auth_members",
        "roleid oid, member oid, grantor oid, admin_option bool",
        |context| {
            let rows = context.snapshot.roles().flat_map(|role| {
                role.member_of.iter().map(|group| row![group.role, role.oid, group.grantor, group.admin])
            });
            Ok(rows.collect())
        },
    );
}

/// An object's grants, or the defaults for its kind.
pub(super) fn grants(object: Oid, context: &StatementContext) -> Vec<Grant> {
    match context.snapshot.object(object) {
        Some(object) => object.grants().into_owned(),
        None => {
            let public = by_oid(object).filter(|relation| !RESTRICTED.contains(&relation.name));
            public.map(|_| grant(oids::EVERY, oids::FIRST_ROLE, Privileges::SELECT)).into_iter().collect()
        }
    }
}

fn grant(grantee: Oid, grantor: Oid, privileges: Privileges) -> Grant {
    Grant { grantee, grantor, privileges, grantable: Privileges::NONE }
}

/// A role's privileges on any object. Everyone may read most of the system relations.
pub(super) fn privileges_of(user: Oid, object: Oid, context: &StatementContext) -> Privileges {
    match context.snapshot.object(object) {
        Some(object) => context.snapshot.privileges(user, object),
        None if context.snapshot.is_superuser(user) => Privileges::ON_TABLE,
        None if by_oid(object).is_some_and(|relation| RESTRICTED.contains(&relation.name)) => {
            Privileges::NONE
        }
        None => Privileges::SELECT,
    }
}

pub(crate) fn require_readable(
    user: Oid,
    relation: &SystemRelation,
    context: &StatementContext,
) -> Result<()> {
    if RESTRICTED.contains(&relation.name) && !context.snapshot.is_superuser(user) {
        let noun = if relations::kind(&relation.record) == 'v' { "view" } else { "table" };
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied for {noun} {}", relation.name);
    }
    Ok(())
}

/// Whether the current user has any of these privileges.
pub(super) fn may_use(relation: &Relation, wanted: Privileges, context: &StatementContext) -> bool {
    privileges_of(context.user, relation.oid, context).shared_with(wanted) != Privileges::NONE
}

/// Grants as PostgreSQL prints an `aclitem`: `grantee=letters/grantor`.
pub(super) fn items(grants: &[Grant], context: &StatementContext) -> Vec<String> {
    let name = |oid| context.snapshot.role(oid).map(|role| quote_identifier(&role.name)).unwrap_or_default();
    let item = |grant: &Grant| {
        let mut letters = String::new();
        for (privilege, _, letter) in
            Privileges::EACH.into_iter().filter(|each| grant.privileges.contains(each.0))
        {
            letters.push(letter);
            letters.extend(grant.grantable.contains(privilege).then_some('*'));
        }
        format!("{}={letters}/{}", name(grant.grantee), name(grant.grantor))
    };
    grants.iter().map(item).collect()
}

/// An object that an argument gives by name or by oid.
pub(super) fn object(kind: RegKind, argument: &Value, context: &StatementContext) -> Result<Oid> {
    match (argument.as_text(), kind) {
        (Some("public"), RegKind::Role) => Ok(oids::EVERY),
        (Some(name), RegKind::Role | RegKind::Namespace) => {
            names::object_oid(kind, &quote_identifier(name), context)
        }
        (Some(name), _) => names::object_oid(kind, name, context),
        (None, _) => Ok(oid(argument)),
    }
}

pub(super) fn database(argument: &Value, context: &StatementContext) -> Result<Oid> {
    let Some(name) = argument.as_text() else { return Ok(oid(argument)) };
    let missing = || err!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist");
    Ok(context.snapshot.database_named(name).ok_or_else(missing)?.oid)
}

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let signatures = with_optional_user(&["text", "oid"]);
    function(registry, "has_table_privilege", &signatures, |row, context| {
        let (user, row) = user_of(row, 2, context)?;
        has(user, object(RegKind::Class, &row[0], context)?, &[], &row[1], Privileges::ON_TABLE, context)
    });
    function(registry, "has_sequence_privilege", &signatures, |row, context| {
        let (user, row) = user_of(row, 2, context)?;
        let sequence = object(RegKind::Class, &row[0], context)?;
        if let Some(other) = record(sequence, context).filter(|relation| relation.as_sequence().is_none()) {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", other.name);
        }
        has(user, sequence, &[], &row[1], Privileges::ON_SEQUENCE, context)
    });
    function(registry, "has_schema_privilege", &signatures, |row, context| {
        let (user, row) = user_of(row, 2, context)?;
        has(user, object(RegKind::Namespace, &row[0], context)?, &[], &row[1], Privileges::ON_SCHEMA, context)
    });
    function(registry, "has_database_privilege", &signatures, |row, context| {
        let (user, row) = user_of(row, 2, context)?;
        has(user, database(&row[0], context)?, &[], &row[1], Privileges::ON_DATABASE, context)
    });
    function(registry, "has_any_column_privilege", &signatures, |row, context| {
        has_on_columns(row, 2, context)
    });
    let signatures = with_optional_user(&["text, text", "text, int2", "oid, text", "oid, int2"]);
    function(registry, "has_column_privilege", &signatures, |row, context| has_on_columns(row, 3, context));
    function(registry, "pg_has_role", &with_optional_user(&["name", "oid"]), |row, context| {
        let (user, row) = user_of(row, 2, context)?;
        let role = object(RegKind::Role, &row[0], context)?;
        let mut answers = text(&row[1]).split(',').map(|word| match word.trim().to_uppercase().as_str() {
            "MEMBER" => Ok(context.snapshot.is_member(user, role)),
            "USAGE" => Ok(context.snapshot.has_privileges_of(user, role)),
            _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{}\"", word.trim()),
        });
        answers.try_fold(false, |any, answer| Ok(any | answer?)).map(Value::Bool)
    });
    let signature = "text[] -> (grantor oid, grantee oid, privilege_type text, is_grantable bool)";
    registry.set("aclexplode", signature, explode).stable();
    function(registry, "acldefault", "char, oid -> text[]", |row, context| {
        let owner = oid(&row[1]);
        let (public, own) = match text(&row[0]) {
            "r" => (Privileges::NONE, Privileges::ON_TABLE),
            "s" => (Privileges::NONE, Privileges::ON_SEQUENCE),
            "n" => (Privileges::NONE, Privileges::ON_SCHEMA),
            "d" => (Privileges::ON_DATABASE.without(Privileges::CREATE), Privileges::ON_DATABASE),
            "T" | "l" => (Privileges::USAGE, Privileges::USAGE),
            _ => (Privileges::NONE, Privileges::NONE),
        };
        let mut grants = vec![grant(oids::EVERY, owner, public), grant(owner, owner, own)];
        grants.retain(|grant| grant.privileges != Privileges::NONE);
        Ok(items(&grants, context).cell())
    });
}

/// A row for each privilege in a list that [`items`] made.
fn explode(call: &Invocation<'_>) -> Result<SetRows> {
    let role = |name: &str| {
        if name.is_empty() {
            Ok(oids::EVERY)
        } else {
            names::object_oid(RegKind::Role, name, StatementContext::of(call.context))
        }
    };
    let mut rows = Vec::new();
    for item in call.arguments[0].value(0)?.as_list().unwrap_or_default().iter().map(text) {
        let parts = item.split_once('=').and_then(|(grantee, rest)| Some((grantee, rest.split_once('/')?)));
        let (grantee, (letters, grantor)) =
            parts.ok_or_else(|| err!(INVALID_TEXT_REPRESENTATION, "invalid access privilege \"{item}\""))?;
        for (_, name, letter) in Privileges::EACH.into_iter().filter(|each| letters.contains(each.2)) {
            rows.push(row![role(grantor)?, role(grantee)?, name, letters.contains(&format!("{letter}*"))]);
        }
    }
    set_of(call, &rows)
}

/// The signatures of a test: perhaps a user, then one of these ways to name an object, then the privileges.
fn with_optional_user(objects: &[&str]) -> String {
    let each = |user| objects.iter().map(move |object| format!("{user}{object}, text -> bool"));
    ["", "name, ", "oid, "].into_iter().flat_map(each).collect::<Vec<_>>().join("|")
}

/// The user that a test is about, and the `count` arguments that follow.
fn user_of<'a>(row: &'a [Value], count: usize, context: &StatementContext) -> Result<(Oid, &'a [Value])> {
    if row.len() > count {
        Ok((object(RegKind::Role, &row[0], context)?, &row[1..]))
    } else {
        Ok((context.user, row))
    }
}

fn has_on_columns(row: &[Value], count: usize, context: &StatementContext) -> Result<Value> {
    let (user, row) = user_of(row, count, context)?;
    let Some(table) = record(object(RegKind::Class, &row[0], context)?, context) else {
        return Ok(Value::Null);
    };
    let only = match row {
        [_, Value::Text(name), _] => Some(column_named(table, name)?),
        [_, number, _] => Some(ColumnId(oid(number).0)),
        _ => None,
    };
    if only.is_some_and(|id| table.column(id).is_none()) {
        return Ok(Value::Null);
    }
    let ids = table.columns.iter().map(|column| column.id);
    let columns: Vec<_> = ids.filter(|&id| only.is_none_or(|only| only == id)).collect();
    has(user, table.oid, &columns, &row[count - 1], Privileges::ON_COLUMN, context)
}

/// Whether the user has any of the listed privileges, on the object or on one of these columns of it.
/// The list may name only those that are `possible`.
fn has(
    user: Oid,
    oid: Oid,
    columns: &[ColumnId],
    listed: &Value,
    possible: Privileges,
    context: &StatementContext,
) -> Result<Value> {
    let object = context.snapshot.current_object(oid);
    if object.is_none() && by_oid(oid).is_none() {
        return Ok(Value::Null);
    }
    let owner = object.and_then(Object::access).map_or(oids::FIRST_ROLE, |access| access.owner);
    let mut grants = object.map(|object| object.grants().into_owned()).unwrap_or_default();
    if let Some(Object::Relation(relation)) = object {
        grants.extend(
            columns.iter().filter_map(|&id| relation.column(id)).flat_map(|column| column.grants.clone()),
        );
    }
    grants.retain(|grant| {
        grant.grantee == oids::EVERY || context.snapshot.has_privileges_of(user, grant.grantee)
    });
    let mut any = false;
    for words in text(listed).split(',') {
        let words = words.trim().to_uppercase();
        let name = words.strip_suffix(" WITH GRANT OPTION");
        let to_grant = name.is_some();
        let name = name.unwrap_or(&words);
        let name = if name == "TEMP" { "TEMPORARY" } else { name };
        let Some(&(wanted, ..)) =
            Privileges::EACH.iter().find(|each| each.1 == name && possible.contains(each.0))
        else {
            bail!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{words}\"");
        };
        any |= match to_grant {
            true => {
                context.snapshot.has_privileges_of(user, owner)
                    || grants.iter().any(|g| g.grantable.contains(wanted))
            }
            false => {
                privileges_of(user, oid, context).contains(wanted)
                    || columns
                        .iter()
                        .any(|&id| context.snapshot.column_privileges(user, oid, id).contains(wanted))
            }
        };
    }
    Ok(any.into())
}
