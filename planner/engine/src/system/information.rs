//! `information_schema`. It shows a user only the relations that they have some privilege on.

use std::collections::BTreeSet;

use seine_binder::change;
use seine_binder::stored::print_expression;
use seine_tables::catalog::{
    Column, ColumnDefault, Constraint, ConstraintKind, Privileges, Relation, RelationKind, oids,
};
use seine_types::collation::Collation;
use seine_types::ctype::Ctype;
use seine_types::{BUILTINS, IntervalModifier, NumericForm, Result, Type, Value};

use super::rows::{RowList, row};
use super::{RelationRegistry, access, all, definitions, relations, role_name, schema_name, schemas};
use crate::context::StatementContext;

/// What `character_octet_length` gives for text of any length.
const MAX_TEXT_BYTES: i64 = 1 << 30;
const MAX_CHARACTER_BYTES: i64 = 4;

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        13382,
        "information_schema.schemata",
        "catalog_name name, schema_name name, schema_owner name, default_character_set_catalog name=null,
        default_character_set_schema name=null, default_character_set_name name=null, sql_path varchar=null",
        |context| {
            let usable = schemas(context).filter(|schema| {
                access::privileges_of(context.user, schema.oid, context) != Privileges::NONE
            });
            Ok(usable
                .map(|schema| {
                    row![context.database_name(), &schema.name, role_name(schema.access.owner, context)]
                })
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
        |context| {
            let rows = shown("rv", context).map(|table| {
                let kind = match relations::kind(table) {
                    'v' => "VIEW",
                    _ if table.temporary => "LOCAL TEMPORARY",
                    _ => "BASE TABLE",
                };
                [name_parts(table, &table.name, context), row![kind, yes(writable_columns(table, context).is_some())]].concat()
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
        |context| {
            let rows = shown("v", context).map(|view| {
                let writable = yes(writable_columns(view, context).is_some());
                Ok([name_parts(view, &view.name, context), row![definitions::view(view, context)?, writable, writable]].concat())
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
        |context| {
            let mut rows = RowList::new();
            for view in shown("v", context) {
                let used: BTreeSet<_> = match &view.kind {
                    RelationKind::View(query) => query.names.iter().map(|name| name.oid).collect(),
                    _ => {
                        view.as_cluster().iter().flat_map(|cluster| cluster.members.iter().copied()).collect()
                    }
                };
                for table in used.into_iter().filter_map(|oid| context.snapshot.relation(oid)) {
                    rows.push(
                        [name_parts(view, &view.name, context), name_parts(table, &table.name, context)]
                            .concat(),
                    );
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
        |context| {
            let collation = match seine_types::collation::ctype(Collation::Default, context) {
                Ctype::Ascii => Collation::C,
                Ctype::Unicode => Collation::CUtf8,
            };
            Ok(vec![row![context.database_name(), seine_types::collation::name(collation)]])
        },
    );
    add_constraints(registry);
}

fn add_constraints(registry: &mut RelationRegistry) {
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
        |context| {
            let mut rows = RowList::new();
            for (table, constraint) in constraints(context) {
                let ConstraintKind::ForeignKey(key) = &constraint.kind else { continue };
                let index = context.snapshot.require(key.index)?;
                let update = relations::action(key.on_update).1;
                let delete = relations::action(key.on_delete).1;
                let rules = row![if key.match_full { "FULL" } else { "NONE" }, update, delete];
                rows.push([name_parts(table, &constraint.name, context), name_parts(index, &index.name, context), rules].concat());
            }
            Ok(rows)
        },
    );
    registry.add(
        13260,
        "information_schema.check_constraints",
        "constraint_catalog name, constraint_schema name, constraint_name name, check_clause varchar",
        |context| {
            let mut rows = RowList::new();
            for (table, constraint) in constraints(context) {
                if let ConstraintKind::Check(sql) = &constraint.kind {
                    let clause = format!("({})", print_expression(sql, context)?);
                    rows.push([name_parts(table, &constraint.name, context), row![clause]].concat());
                }
            }
            for (table, column, name) in not_null_constraints(context) {
                rows.push(
                    [name_parts(table, &name, context), row![format!("{} IS NOT NULL", column.name)]]
                        .concat(),
                );
            }
            Ok(rows)
        },
    );
}

fn yes(condition: bool) -> &'static str {
    if condition { "YES" } else { "NO" }
}

/// The three parts of the name of a relation, or of something in its schema.
fn name_parts(relation: &Relation, name: &str, context: &StatementContext) -> Vec<Value> {
    row![context.database_name(), schema_name(relation.schema, context), name]
}

/// The relations whose kind is one of these letters, less other sessions' temporary ones.
fn shown<'a>(kinds: &'static str, context: &'a StatementContext) -> impl Iterator<Item = &'a Relation> {
    let own_temporary = context.temporary_schema().map(|schema| schema.oid);
    all(context).map(|relation| &**relation).filter(move |relation| {
        kinds.contains(relations::kind(relation))
            && (!relation.temporary || Some(relation.schema) == own_temporary)
            && (access::privileges_of(context.user, relation.oid, context) != Privileges::NONE
                || relation.columns.iter().any(|column| is_granted(relation, column, context)))
    })
}

/// Whether the user has any privilege on a column of a stored relation.
fn is_granted(relation: &Relation, column: &Column, context: &StatementContext) -> bool {
    let granted = context.snapshot.column_privileges(context.user, relation.oid, column.id);
    granted.shared_with(Privileges::ON_COLUMN) != Privileges::NONE
}

/// For each column, whether a change can write it. `None` if the relation takes no INSERT or UPDATE.
fn writable_columns(relation: &Relation, context: &StatementContext) -> Option<Vec<bool>> {
    let relation = context.snapshot.relation(relation.oid)?;
    match relation.kind {
        RelationKind::View(_) => {
            Some(change::writable_columns(relation, context)).filter(|each| each.contains(&true))
        }
        _ => Some(vec![true; relation.columns.len()]),
    }
}

fn columns(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for table in shown("rv", context) {
        let shows_all = access::may_use(table, Privileges::ON_COLUMN, context)
            || context.snapshot.has_privileges_of(context.user, table.access.owner);
        let writable = writable_columns(table, context).unwrap_or_default();
        for (position, each) in table.columns.iter().enumerate() {
            if shows_all || is_granted(table, each, context) {
                rows.push(column(table, each, writable.get(position) == Some(&true), context)?);
            }
        }
    }
    Ok(rows)
}

/// A number type's precision, its radix and its scale.
fn precision(ty: &Type) -> Vec<Value> {
    let (digits, radix, scale): (Option<i32>, Option<i32>, Option<i32>) = match ty {
        Type::Int2 | Type::Int4 | Type::Int8 => {
            (Some(i32::from(seine_types::length(ty)) * 8), Some(2), Some(0))
        }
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

fn column(
    table: &Relation,
    column: &Column,
    is_writable: bool,
    context: &StatementContext,
) -> Result<Vec<Value>> {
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
        _ => seine_types::bare_name(ty, context),
    };
    let (default, generated, identity) = match &column.fill {
        ColumnDefault::Null => (None, None, None),
        ColumnDefault::Default(sql) => (Some(print_expression(sql, context)?), None, None),
        ColumnDefault::Generated(sql) => (None, Some(print_expression(sql, context)?), None),
        ColumnDefault::Identity { sequence, always } => {
            (None, None, context.snapshot.require(*sequence)?.as_sequence().zip(Some(*always)))
        }
    };
    let counts =
        identity.map(|(s, _)| [s.start, s.increment, s.max, s.min].map(|number| number.to_string().into()));
    let collation = column.effective_collation().filter(|&collation| collation != Collation::Default);
    let parts = [
        name_parts(table, &table.name, context),
        row![&column.name, column.id, default, yes(!column.not_null), data_type, length, bytes],
        precision(ty),
        row![second_digits, interval_type],
        row![
            collation.map(|_| context.database_name()),
            collation.map(|_| "pg_catalog"),
            collation.map(seine_types::collation::name)
        ],
        row![context.database_name()],
        catalog_type_name(ty, context),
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
fn catalog_type_name(ty: &Type, context: &StatementContext) -> Vec<Value> {
    let (prefix, ty) = if let Type::Array(element) | Type::ZeroBasedArray(element) = ty {
        ("_", &**element)
    } else {
        ("", ty)
    };
    let oid = seine_types::oid(ty, context);
    let (schema, name) = match context.snapshot.enumeration(oid) {
        Some(enumeration) => (enumeration.schema, enumeration.name.as_str()),
        None => (
            oids::PG_CATALOG,
            BUILTINS.iter().find(|found| found.oid == oid.0).map_or("record", |found| found.name),
        ),
    };
    row![schema_name(schema, context), format!("{prefix}{name}")]
}

fn sequences(context: &StatementContext) -> Result<RowList> {
    let rows = shown("S", context).filter_map(|relation| {
        let s = relation.as_sequence()?;
        let owner = s.owned_by.and_then(|(table, id)| context.snapshot.relation(table)?.column(id));
        if owner.is_some_and(|column| matches!(column.fill, ColumnDefault::Identity { .. })) {
            return None;
        }
        let numbers = [s.start, s.min, s.max, s.increment].map(|number| number.to_string().into()).to_vec();
        let ty = row![seine_types::name(&s.ty, context)];
        Some(
            [
                name_parts(relation, &relation.name, context),
                ty,
                precision(&s.ty),
                numbers,
                row![yes(s.cycle)],
            ]
            .concat(),
        )
    });
    Ok(rows.collect())
}

fn table_privileges(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for table in shown("rv", context) {
        for grant in access::grants(table.oid, context) {
            let grantee =
                if grant.grantee == oids::EVERY { "PUBLIC" } else { role_name(grant.grantee, context) };
            for (privilege, name, _) in
                Privileges::EACH.into_iter().filter(|each| grant.privileges.contains(each.0))
            {
                let grantable = grant.grantee == table.access.owner || grant.grantable.contains(privilege);
                let rest = row![name, yes(grantable), yes(privilege == Privileges::SELECT)];
                rows.push(
                    [
                        row![role_name(grant.grantor, context), grantee],
                        name_parts(table, &table.name, context),
                        rest,
                    ]
                    .concat(),
                );
            }
        }
    }
    Ok(rows)
}

fn constraints(context: &StatementContext) -> impl Iterator<Item = (&Relation, &Constraint)> {
    shown("r", context).flat_map(|table| table.constraints.iter().map(move |constraint| (table, constraint)))
}

/// The standard counts NOT NULL as a check, with a name made from numbers.
fn not_null_constraints(context: &StatementContext) -> impl Iterator<Item = (&Relation, &Column, String)> {
    shown("r", context).flat_map(|table| {
        let columns = table.columns.iter().filter(|column| column.not_null);
        columns.map(move |column| {
            (table, column, format!("{}_{}_{}_not_null", table.schema.0, table.oid.0, column.id.0))
        })
    })
}

fn table_constraints(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    let mut add = |table: &Relation, name: &str, rest| {
        rows.push([name_parts(table, name, context), name_parts(table, &table.name, context), rest].concat());
    };
    let enforced =
        |kind: &str, nulls_distinct: Option<bool>| row![kind, "NO", "NO", "YES", nulls_distinct.map(yes)];
    for (table, constraint) in constraints(context) {
        let rest = match &constraint.kind {
            ConstraintKind::Check(_) => enforced("CHECK", None),
            ConstraintKind::PrimaryKey(_) => enforced("PRIMARY KEY", None),
            ConstraintKind::Unique(index) => enforced(
                "UNIQUE",
                context.snapshot.require(*index)?.as_index().map(|index| index.nulls_distinct),
            ),
            ConstraintKind::ForeignKey(key) => {
                row!["FOREIGN KEY", yes(key.deferrable), yes(key.initially_deferred), "NO", Value::Null]
            }
        };
        add(table, &constraint.name, rest);
    }
    not_null_constraints(context).for_each(|(table, _, name)| add(table, &name, enforced("CHECK", None)));
    Ok(rows)
}

fn key_column_usage(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for (table, constraint) in
        constraints(context).filter(|(_, found)| !matches!(found.kind, ConstraintKind::Check(_)))
    {
        for (position, id) in
            relations::constrained_columns(table, constraint, context).into_iter().enumerate()
        {
            let in_target = match &constraint.kind {
                ConstraintKind::ForeignKey(key) => {
                    let index = context.snapshot.require(key.index)?.as_index();
                    index.and_then(|index| {
                        index.columns().position(|id| Some(&id) == key.referenced.get(position))
                    })
                }
                _ => None,
            };
            let rest =
                row![table.column(id).map(|column| &column.name), position + 1, in_target.map(|at| at + 1)];
            rows.push(
                [name_parts(table, &constraint.name, context), name_parts(table, &table.name, context), rest]
                    .concat(),
            );
        }
    }
    Ok(rows)
}

/// A foreign key shows with the columns that it refers to.
fn constraint_column_usage(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for (table, constraint) in constraints(context) {
        let (used, ids) = match &constraint.kind {
            ConstraintKind::ForeignKey(key) => {
                (&**context.snapshot.require(key.table)?, key.referenced.clone())
            }
            _ => (table, relations::constrained_columns(table, constraint, context)),
        };
        for column in ids.into_iter().filter_map(|id| used.column(id)) {
            rows.push(
                [
                    name_parts(used, &used.name, context),
                    row![&column.name],
                    name_parts(table, &constraint.name, context),
                ]
                .concat(),
            );
        }
    }
    Ok(rows)
}
