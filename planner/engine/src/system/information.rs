//! `information_schema`. It shows a user only the relations that they have some privilege on.

use std::collections::BTreeSet;

use seine_storage::Result;
use seine_storage::catalog::{
    Collation, Column, Constraint, ConstraintKind, Fill, Privileges, Relation, RelationKind, oids,
};
use seine_storage::types::{NumericForm, Type, Value};

use super::rows::{Rows, row};
use super::{Registry, access, all, definitions, relations, role_name, schema_name, schemas};
use crate::bind::change;
use crate::bind::stored::print_expression;
use crate::env::Env;
use crate::types::ctype::Ctype;
use crate::types::{self, BUILTINS, IntervalModifier};

/// What `character_octet_length` gives for text of any length.
const MAX_TEXT_BYTES: i64 = 1 << 30;
const MAX_CHARACTER_BYTES: i64 = 4;

pub(super) fn add(registry: &mut Registry) {
    registry.add(
        13382,
        "information_schema.schemata",
        "catalog_name name, schema_name name, schema_owner name, default_character_set_catalog name=null,
        default_character_set_schema name=null, default_character_set_name name=null, sql_path varchar=null",
        |env| {
            let usable =
                schemas(env).filter(|schema| access::held(env.user, schema.oid, env) != Privileges::NONE);
            Ok(usable
                .map(|schema| row![env.database_name(), &schema.name, role_name(schema.access.owner, env)])
                .collect())
        },
    );
    registry.add(
        13425,
        "information_schema.tables",
        "table_catalog name, table_schema name, table_name name, table_type varchar,
        self_referencing_column_name name=null, reference_generation varchar=null,
        user_defined_type_catalog name=null, user_defined_type_schema name=null, user_defined_type_name name=null,
        is_insertable_into varchar, is_typed varchar=NO, commit_action varchar=null",
        |env| {
            let rows = shown("rv", env).map(|table| {
                let kind = match relations::kind(table) {
                    'v' => "VIEW",
                    _ if table.temporary => "LOCAL TEMPORARY",
                    _ => "BASE TABLE",
                };
                [place(table, &table.name, env), row![kind, yes(writable_columns(table, env).is_some())]].concat()
            });
            Ok(rows.collect())
        },
    );
    registry.add(
        13483,
        "information_schema.views",
        "table_catalog name, table_schema name, table_name name, view_definition varchar,
        check_option varchar=NONE, is_updatable varchar, is_insertable_into varchar,
        is_trigger_updatable varchar=NO, is_trigger_deletable varchar=NO, is_trigger_insertable_into varchar=NO",
        |env| {
            let rows = shown("v", env).map(|view| {
                let writable = yes(writable_columns(view, env).is_some());
                Ok([place(view, &view.name, env), row![definitions::view(view, env)?, writable, writable]].concat())
            });
            rows.collect()
        },
    );
    registry.add(
        13295,
        "information_schema.columns",
        "table_catalog name, table_schema name, table_name name, column_name name, ordinal_position int4,
        column_default varchar, is_nullable varchar, data_type varchar, character_maximum_length int4,
        character_octet_length int4, numeric_precision int4, numeric_precision_radix int4, numeric_scale int4,
        datetime_precision int4, interval_type varchar, interval_precision int4=null,
        character_set_catalog name=null, character_set_schema name=null, character_set_name name=null,
        collation_catalog name, collation_schema name, collation_name name,
        domain_catalog name=null, domain_schema name=null, domain_name name=null, udt_catalog name,
        udt_schema name, udt_name name, scope_catalog name=null, scope_schema name=null, scope_name name=null,
        maximum_cardinality int4=null, dtd_identifier name, is_self_referencing varchar=NO, is_identity varchar,
        identity_generation varchar, identity_start varchar, identity_increment varchar,
        identity_maximum varchar, identity_minimum varchar, identity_cycle varchar, is_generated varchar,
        generation_expression varchar, is_updatable varchar",
        columns,
    );
    registry.add(
        13386,
        "information_schema.sequences",
        "sequence_catalog name, sequence_schema name, sequence_name name, data_type varchar,
        numeric_precision int4, numeric_precision_radix int4, numeric_scale int4, start_value varchar,
        minimum_value varchar, maximum_value varchar, increment varchar, cycle_option varchar",
        sequences,
    );
    for (oid, name) in
        [(13416, "information_schema.table_privileges"), (13421, "information_schema.role_table_grants")]
    {
        registry.add(
            oid,
            name,
            "grantor name, grantee name, table_catalog name, table_schema name, table_name name,
        privilege_type varchar, is_grantable varchar, with_hierarchy varchar",
            table_privileges,
        );
    }
    registry.add(
        13478,
        "information_schema.view_table_usage",
        "view_catalog name, view_schema name, view_name name, table_catalog name, table_schema name,
        table_name name",
        |env| {
            let mut rows = Rows::new();
            for view in shown("v", env) {
                let used: BTreeSet<_> = match &view.kind {
                    RelationKind::View(query) => query.names.iter().map(|name| name.oid).collect(),
                    _ => {
                        view.as_cluster().iter().flat_map(|cluster| cluster.members.iter().copied()).collect()
                    }
                };
                for table in used.into_iter().filter_map(|oid| env.snapshot.relation(oid)) {
                    rows.push([place(view, &view.name, env), place(table, &table.name, env)].concat());
                }
            }
            Ok(rows)
        },
    );
    registry.add(
        13250,
        "information_schema.character_sets",
        "character_set_catalog name=null, character_set_schema name=null, character_set_name name=UTF8,
        character_repertoire name=UCS, form_of_use name=UTF8, default_collate_catalog name,
        default_collate_schema name=pg_catalog, default_collate_name name",
        |env| {
            let collation = match types::collation::ctype(Collation::Default, env) {
                Ctype::Ascii => Collation::C,
                Ctype::Unicode => Collation::CUtf8,
            };
            Ok(vec![row![env.database_name(), types::collation::name(collation)]])
        },
    );
    add_constraints(registry);
}

fn add_constraints(registry: &mut Registry) {
    registry.add(
        13411,
        "information_schema.table_constraints",
        "constraint_catalog name, constraint_schema name, constraint_name name, table_catalog name,
        table_schema name, table_name name, constraint_type varchar, is_deferrable varchar,
        initially_deferred varchar, enforced varchar, nulls_distinct varchar",
        table_constraints,
    );
    registry.add(
        13329,
        "information_schema.key_column_usage",
        "constraint_catalog name, constraint_schema name, constraint_name name, table_catalog name,
        table_schema name, table_name name, column_name name, ordinal_position int4,
        position_in_unique_constraint int4",
        key_column_usage,
    );
    registry.add(
        13300,
        "information_schema.constraint_column_usage",
        "table_catalog name, table_schema name, table_name name, column_name name, constraint_catalog name,
        constraint_schema name, constraint_name name",
        constraint_column_usage,
    );
    registry.add(
        13339,
        "information_schema.referential_constraints",
        "constraint_catalog name, constraint_schema name, constraint_name name, unique_constraint_catalog name,
        unique_constraint_schema name, unique_constraint_name name, match_option varchar, update_rule varchar,
        delete_rule varchar",
        |env| {
            let mut rows = Rows::new();
            for (table, constraint) in constraints(env) {
                let ConstraintKind::ForeignKey(key) = &constraint.kind else { continue };
                let index = env.snapshot.require(key.index)?;
                let (update, delete) = (relations::action(key.on_update).1, relations::action(key.on_delete).1);
                let rules = row![if key.match_full { "FULL" } else { "NONE" }, update, delete];
                rows.push([place(table, &constraint.name, env), place(index, &index.name, env), rules].concat());
            }
            Ok(rows)
        },
    );
    registry.add(
        13260,
        "information_schema.check_constraints",
        "constraint_catalog name, constraint_schema name, constraint_name name, check_clause varchar",
        |env| {
            let mut rows = Rows::new();
            for (table, constraint) in constraints(env) {
                if let ConstraintKind::Check(sql) = &constraint.kind {
                    let clause = format!("({})", print_expression(sql, env)?);
                    rows.push([place(table, &constraint.name, env), row![clause]].concat());
                }
            }
            for (table, column, name) in not_null_constraints(env) {
                rows.push([place(table, &name, env), row![format!("{} IS NOT NULL", column.name)]].concat());
            }
            Ok(rows)
        },
    );
}

fn yes(condition: bool) -> &'static str {
    if condition { "YES" } else { "NO" }
}

/// The three parts of the name of a relation, or of something in its schema.
fn place(relation: &Relation, name: &str, env: &Env) -> Vec<Value> {
    row![env.database_name(), schema_name(relation.schema, env), name]
}

/// The relations whose kind is one of these letters, less other sessions' temporary ones.
fn shown<'a>(kinds: &'static str, env: &'a Env) -> impl Iterator<Item = &'a Relation> {
    let own_temporary = env.temporary_schema().map(|schema| schema.oid);
    all(env).map(|relation| &**relation).filter(move |relation| {
        kinds.contains(relations::kind(relation))
            && (!relation.temporary || Some(relation.schema) == own_temporary)
            && (access::held(env.user, relation.oid, env) != Privileges::NONE
                || relation.columns.iter().any(|column| is_granted(relation, column, env)))
    })
}

/// Whether the user has any privilege on a column of a stored relation.
fn is_granted(relation: &Relation, column: &Column, env: &Env) -> bool {
    let held = env.snapshot.column_privileges(env.user, relation.oid, column.id);
    held.shared_with(Privileges::ON_COLUMN) != Privileges::NONE
}

/// For each column, whether a change can write it. `None` if the relation takes no INSERT or UPDATE.
fn writable_columns(relation: &Relation, env: &Env) -> Option<Vec<bool>> {
    let relation = env.snapshot.relation(relation.oid)?;
    match relation.kind {
        RelationKind::View(_) => {
            Some(change::writable_columns(relation, env)).filter(|each| each.contains(&true))
        }
        _ => Some(vec![true; relation.columns.len()]),
    }
}

fn columns(env: &Env) -> Result<Rows> {
    let mut rows = Rows::new();
    for table in shown("rv", env) {
        let shows_all = access::may_use(table, Privileges::ON_COLUMN, env)
            || env.snapshot.has_privileges_of(env.user, table.access.owner);
        let writable = writable_columns(table, env).unwrap_or_default();
        for (position, each) in table.columns.iter().enumerate() {
            if shows_all || is_granted(table, each, env) {
                rows.push(column(table, each, writable.get(position) == Some(&true), env)?);
            }
        }
    }
    Ok(rows)
}

/// A number type's precision, its radix and its scale.
fn precision(ty: &Type) -> Vec<Value> {
    let (digits, radix, scale): (Option<i32>, Option<i32>, Option<i32>) = match ty {
        Type::Int2 | Type::Int4 | Type::Int8 => (Some(i32::from(types::length(ty)) * 8), Some(2), Some(0)),
        Type::Float4 => (Some(f32::MANTISSA_DIGITS as i32), Some(2), None),
        Type::Float8 => (Some(f64::MANTISSA_DIGITS as i32), Some(2), None),
        Type::Numeric(NumericForm::Declared { precision, scale }) => {
            (Some((*precision).into()), Some(10), Some((*scale).into()))
        }
        Type::Numeric(_) => (None, Some(10), None),
        _ => (None, None, None),
    };
    row![digits, radix, scale]
}

fn column(table: &Relation, column: &Column, is_writable: bool, env: &Env) -> Result<Vec<Value>> {
    let ty = &column.ty;
    let (length, bytes) = match ty {
        Type::Varchar(Some(length)) | Type::Char(Some(length)) => {
            (Some(*length), Some(i64::from(*length) * MAX_CHARACTER_BYTES))
        }
        Type::Varchar(None) | Type::Char(None) | Type::Text => (None, Some(MAX_TEXT_BYTES)),
        _ => (None, None),
    };
    let second_digits = match ty {
        Type::Date => Some(0),
        Type::Time(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) => {
            Some(digits.map_or(6, i32::from))
        }
        Type::Interval(modifier) => {
            Some(modifier.and_then(|bits| IntervalModifier::unpack(bits).digits).map_or(6, i32::from))
        }
        _ => None,
    };
    let interval_type = match ty {
        Type::Interval(Some(bits)) => {
            IntervalModifier::unpack(*bits).to_string().strip_prefix(' ').map(str::to_uppercase)
        }
        _ => None,
    };
    let data_type = match ty {
        Type::Enum(_) | Type::Geometry(_) | Type::Geography(_) | Type::Box2d | Type::Box3d => {
            "USER-DEFINED".into()
        }
        _ if ty.element().is_some() => "ARRAY".into(),
        _ => types::bare_name(ty, env),
    };
    let (default, generated, identity) = match &column.fill {
        Fill::Null => (None, None, None),
        Fill::Default(sql) => (Some(print_expression(sql, env)?), None, None),
        Fill::Generated(sql) => (None, Some(print_expression(sql, env)?), None),
        Fill::Identity { sequence, always } => {
            (None, None, env.snapshot.require(*sequence)?.as_sequence().zip(Some(*always)))
        }
    };
    let counts =
        identity.map(|(s, _)| [s.start, s.increment, s.max, s.min].map(|number| number.to_string().into()));
    let collation = types::collation::of_column(column).filter(|&collation| collation != Collation::Default);
    let parts = [
        place(table, &table.name, env),
        row![&column.name, column.id, default, yes(!column.not_null), data_type, length, bytes],
        precision(ty),
        row![second_digits, interval_type],
        row![
            collation.map(|_| env.database_name()),
            collation.map(|_| "pg_catalog"),
            collation.map(types::collation::name)
        ],
        row![env.database_name()],
        catalog_type_name(ty, env),
        row![
            column.id.0.to_string(),
            yes(identity.is_some()),
            identity.map(|(_, always)| if always { "ALWAYS" } else { "BY DEFAULT" }),
        ],
        counts.unwrap_or([const { Value::Null }; 4]).to_vec(),
        row![
            yes(identity.is_some_and(|(sequence, _)| sequence.cycle)),
            if generated.is_some() { "ALWAYS" } else { "NEVER" },
            generated,
            yes(is_writable),
        ],
    ];
    Ok(parts.concat())
}

/// The type's schema and its name in `pg_type`.
fn catalog_type_name(ty: &Type, env: &Env) -> Vec<Value> {
    let (prefix, ty) = if let Type::Array(element) | Type::ZeroBasedArray(element) = ty {
        ("_", &**element)
    } else {
        ("", ty)
    };
    let oid = types::oid(ty, env);
    let (schema, name) = match env.snapshot.enumeration(oid) {
        Some(enumeration) => (enumeration.schema, enumeration.name.as_str()),
        None => (
            oids::PG_CATALOG,
            BUILTINS.iter().find(|found| found.oid == oid.0).map_or("record", |found| found.name),
        ),
    };
    row![schema_name(schema, env), format!("{prefix}{name}")]
}

fn sequences(env: &Env) -> Result<Rows> {
    let rows = shown("S", env).filter_map(|relation| {
        let s = relation.as_sequence()?;
        let owner = s.owned_by.and_then(|(table, id)| env.snapshot.relation(table)?.column(id));
        if owner.is_some_and(|column| matches!(column.fill, Fill::Identity { .. })) {
            return None;
        }
        let numbers = [s.start, s.min, s.max, s.increment].map(|number| number.to_string().into()).to_vec();
        let ty = row![types::name(&s.ty, env)];
        Some(
            [place(relation, &relation.name, env), ty, precision(&s.ty), numbers, row![yes(s.cycle)]]
                .concat(),
        )
    });
    Ok(rows.collect())
}

fn table_privileges(env: &Env) -> Result<Rows> {
    let mut rows = Rows::new();
    for table in shown("rv", env) {
        for grant in access::grants(table.oid, env) {
            let grantee = if grant.grantee == oids::EVERY { "PUBLIC" } else { role_name(grant.grantee, env) };
            for (privilege, name, _) in
                Privileges::EACH.into_iter().filter(|each| grant.privileges.contains(each.0))
            {
                let grantable = grant.grantee == table.access.owner || grant.grantable.contains(privilege);
                let rest = row![name, yes(grantable), yes(privilege == Privileges::SELECT)];
                rows.push(
                    [row![role_name(grant.grantor, env), grantee], place(table, &table.name, env), rest]
                        .concat(),
                );
            }
        }
    }
    Ok(rows)
}

fn constraints(env: &Env) -> impl Iterator<Item = (&Relation, &Constraint)> {
    shown("r", env).flat_map(|table| table.constraints.iter().map(move |constraint| (table, constraint)))
}

/// The standard counts NOT NULL as a check, with a name made from numbers.
fn not_null_constraints(env: &Env) -> impl Iterator<Item = (&Relation, &Column, String)> {
    shown("r", env).flat_map(|table| {
        let columns = table.columns.iter().filter(|column| column.not_null);
        columns.map(move |column| {
            (table, column, format!("{}_{}_{}_not_null", table.schema.0, table.oid.0, column.id.0))
        })
    })
}

fn table_constraints(env: &Env) -> Result<Rows> {
    let mut rows = Rows::new();
    let mut add = |table: &Relation, name: &str, rest| {
        rows.push([place(table, name, env), place(table, &table.name, env), rest].concat());
    };
    let enforced =
        |kind: &str, nulls_distinct: Option<bool>| row![kind, "NO", "NO", "YES", nulls_distinct.map(yes)];
    for (table, constraint) in constraints(env) {
        let rest = match &constraint.kind {
            ConstraintKind::Check(_) => enforced("CHECK", None),
            ConstraintKind::PrimaryKey(_) => enforced("PRIMARY KEY", None),
            ConstraintKind::Unique(index) => {
                enforced("UNIQUE", env.snapshot.require(*index)?.as_index().map(|index| index.nulls_distinct))
            }
            ConstraintKind::ForeignKey(key) => {
                row!["FOREIGN KEY", yes(key.deferrable), yes(key.initially_deferred), "NO", Value::Null]
            }
        };
        add(table, &constraint.name, rest);
    }
    not_null_constraints(env).for_each(|(table, _, name)| add(table, &name, enforced("CHECK", None)));
    Ok(rows)
}

fn key_column_usage(env: &Env) -> Result<Rows> {
    let mut rows = Rows::new();
    for (table, constraint) in
        constraints(env).filter(|(_, found)| !matches!(found.kind, ConstraintKind::Check(_)))
    {
        for (position, id) in relations::constrained_columns(table, constraint, env).into_iter().enumerate() {
            let in_target = match &constraint.kind {
                ConstraintKind::ForeignKey(key) => {
                    let index = env.snapshot.require(key.index)?.as_index();
                    index.and_then(|index| {
                        index.columns().position(|id| Some(&id) == key.referenced.get(position))
                    })
                }
                _ => None,
            };
            let rest =
                row![table.column(id).map(|column| &column.name), position + 1, in_target.map(|at| at + 1)];
            rows.push([place(table, &constraint.name, env), place(table, &table.name, env), rest].concat());
        }
    }
    Ok(rows)
}

/// A foreign key shows with the columns that it refers to.
fn constraint_column_usage(env: &Env) -> Result<Rows> {
    let mut rows = Rows::new();
    for (table, constraint) in constraints(env) {
        let (used, ids) = match &constraint.kind {
            ConstraintKind::ForeignKey(key) => (&**env.snapshot.require(key.table)?, key.referenced.clone()),
            _ => (table, relations::constrained_columns(table, constraint, env)),
        };
        for column in ids.into_iter().filter_map(|id| used.column(id)) {
            rows.push(
                [place(used, &used.name, env), row![&column.name], place(table, &constraint.name, env)]
                    .concat(),
            );
        }
    }
    Ok(rows)
}
