//! The catalogs of relations and their parts: columns, defaults, indexes, constraints and sequences.
//!
//! A cluster shows as a view over its members, so that a dump holds each row once.

use std::borrow::Cow;

use foldhash::HashSet;
use seine_binder::stored::print_expression;
use seine_tables::catalog::{
    Column, ColumnDefault, Constraint, ConstraintKind, Index, IndexMethod, KeyAction, KeySource, Privileges,
    Relation, RelationKind, oids,
};
use seine_tables::segment::ColumnId;
use seine_types::{Oid, Result, Type, Value};

use super::rows::{RowList, plain_column, row};
use super::{RelationRegistry, access, all, definitions, role_name, schema_name, sizes, stored, type_rows};
use crate::context::StatementContext;

/// A system relation with this oid or a greater one is a view in PostgreSQL.
pub(super) const FIRST_SYSTEM_VIEW: Oid = Oid(12_000);
const PAGE_BYTES: u64 = 8192;
/// The bits that a column's number takes in the oid of its default.
const COLUMN_NUMBER_BITS: u32 = 11;

const HEAP: (u32, &str) = (2, "heap");
const METHODS: [(IndexMethod, u32, &str); 4] = [
    (IndexMethod::Btree, 403, "btree"),
    (IndexMethod::Hash, 405, "hash"),
    (IndexMethod::Spatial, 783, "gist"),
    (IndexMethod::Brin, 3580, "brin"),
];

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        1259,
        "pg_class",
        "oid oid, relname name, relnamespace oid, reltype oid, reloftype oid=0, relowner oid, relam oid,
        relfilenode oid, reltablespace oid=0, relpages int4, reltuples float4, relallvisible int4=0,
        reltoastrelid oid=0, relhasindex bool, relisshared bool=f, relpersistence char, relkind char,
        relnatts int2, relchecks int2, relhasrules bool, relhastriggers bool, relhassubclass bool=f,
        relrowsecurity bool=f, relforcerowsecurity bool=f, relispopulated bool, relreplident char,
        relispartition bool=f, relrewrite oid=0, relfrozenxid oid=0, relminmxid oid=0, relacl text[],
        reloptions text[]=null, relpartbound text=null",
        classes,
    );
    registry.add(
        1249,
        "pg_attribute",
        "attrelid oid, attname name, atttypid oid, attstattarget int4=-1, attlen int2, attnum int2,
        attndims int4, attcacheoff int4=-1, atttypmod int4, attbyval bool, attalign char=i, attstorage char,
        attcompression char=, attnotnull bool, atthasdef bool, atthasmissing bool=f, attidentity char,
        attgenerated char, attisdropped bool, attislocal bool=t, attinhcount int4=0, attcollation oid,
        attacl text[], attoptions text[]=null, attfdwoptions text[]=null, attmissingval text[]=null",
        attributes,
    );
    registry.add(2604, "pg_attrdef", "oid oid, adrelid oid, adnum int2, adbin text", defaults);
    registry.add(
        2610,
        "pg_index",
        "indexrelid oid, indrelid oid, indnatts int2, indnkeyatts int2, indisunique bool,
        indnullsnotdistinct bool, indisprimary bool, indisexclusion bool=f, indimmediate bool=t,
        indisclustered bool=f, indisvalid bool=t, indcheckxmin bool=f, indisready bool=t, indislive bool=t,
        indisreplident bool=f, indkey int2vector, indcollation oidvector, indclass oidvector,
        indoption int2vector, indexprs text, indpred text",
        indexes,
    );
    registry.add(
        2606,
        "pg_constraint",
        "oid oid, conname name, connamespace oid, contype char, condeferrable bool, condeferred bool,
        convalidated bool, conrelid oid, contypid oid=0, conindid oid, conparentid oid=0, confrelid oid,
        confupdtype char, confdeltype char, confmatchtype char, conislocal bool=t, coninhcount int4=0,
        connoinherit bool, conkey int2[], confkey int2[], conpfeqop oid[]=null, conppeqop oid[]=null,
        conffeqop oid[]=null, confdelsetcols int2[]=null, conexclop oid[]=null, conbin text",
        constraints,
    );
    registry.add(
        2224,
        "pg_sequence",
        "seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8, seqmin int8,
        seqcache int8, seqcycle bool",
        |context| {
            let sequences =
                stored(context).filter_map(|relation| Some((relation.oid, relation.as_sequence()?)));
            let rows = sequences.map(|(oid, s)| {
                row![
                    oid,
                    seine_types::oid(&s.ty, context),
                    s.start,
                    s.increment,
                    s.max,
                    s.min,
                    s.cache,
                    s.cycle
                ]
            });
            Ok(rows.collect())
        },
    );
    registry.add(2601, "pg_am", "oid oid, amname name, amhandler regproc=0, amtype char", |_| {
        let methods = METHODS.map(|(_, oid, name)| row![oid, name, 'i']);
        Ok([row![HEAP.0, HEAP.1, 't']].into_iter().chain(methods).collect())
    });
    add_summaries(registry);
}

/// The views that name relations of one kind.
fn add_summaries(registry: &mut RelationRegistry) {
    registry.add(
        12033,
        "pg_tables",
        "schemaname name, tablename name, tableowner name, tablespace name=null, hasindexes bool,
        hasrules bool=f, hastriggers bool=f, rowsecurity bool=f",
        |context| summary(context, 'r', |table| Ok(row![!table.indexes.is_empty()])),
    );
    registry.add(
        12028,
        "pg_views",
        "schemaname name, viewname name, viewowner name, definition text",
        |context| summary(context, 'v', |view| Ok(row![definitions::view(view, context)?])),
    );
    registry.add(
        12038,
        "pg_matviews",
        "schemaname name, matviewname name, matviewowner name, tablespace name=null, hasindexes bool,
        ispopulated bool, definition text",
        |context| {
            summary(context, 'm', |view| {
                Ok(row![!view.indexes.is_empty(), is_populated(view), definitions::view(view, context)?])
            })
        },
    );
    registry.add(
        12048,
        "pg_sequences",
        "schemaname name, sequencename name, sequenceowner name, data_type regtype, start_value int8,
        min_value int8, max_value int8, increment_by int8, cycle bool, cache_size int8, last_value int8",
        |context| {
            summary(context, 'S', |relation| {
                let Some(s) = relation.as_sequence() else { return Ok(Vec::new()) };
                let position = context.transaction.sequence_position(relation)?;
                let shown = position.called
                    && access::may_use(relation, Privileges::SELECT | Privileges::USAGE, context);
                let ty = seine_types::oid(&s.ty, context);
                Ok(row![
                    ty,
                    s.start,
                    s.min,
                    s.max,
                    s.increment,
                    s.cycle,
                    s.cache,
                    shown.then_some(position.value)
                ])
            })
        },
    );
    registry.add(
        12043,
        "pg_indexes",
        "schemaname name, tablename name, indexname name, tablespace name=null, indexdef text",
        |context| {
            let rows = each_index(context).map(|(table, relation, _)| {
                let definition = definitions::index(relation, false, context)?;
                Ok(row![schema_name(table.schema, context), &table.name, &relation.name, definition])
            });
            rows.collect()
        },
    );
}

/// A row for each relation of one kind: its schema, name and owner, and then `rest`.
fn summary(
    context: &StatementContext,
    letter: char,
    rest: impl Fn(&Relation) -> Result<Vec<Value>>,
) -> Result<RowList> {
    let rows = all(context).filter(|relation| kind(relation) == letter).map(|relation| {
        let first = row![
            schema_name(relation.schema, context),
            &relation.name,
            role_name(relation.access.owner, context)
        ];
        Ok([first, rest(relation)?].concat())
    });
    rows.collect()
}

/// `pg_class.relkind`.
pub(super) fn kind(relation: &Relation) -> char {
    match relation.kind {
        RelationKind::Table(_) if (FIRST_SYSTEM_VIEW..oids::FIRST_USER).contains(&relation.oid) => 'v',
        RelationKind::Table(_) => 'r',
        RelationKind::View(_) | RelationKind::Cluster(_) => 'v',
        RelationKind::MaterializedView { .. } => 'm',
        RelationKind::Sequence(_) => 'S',
        RelationKind::Index(_) => 'i',
    }
}

/// Whether PostgreSQL would keep its query as a rule.
pub(super) fn has_rule(relation: &Relation) -> bool {
    matches!(
        relation.kind,
        RelationKind::View(_) | RelationKind::MaterializedView { .. } | RelationKind::Cluster(_)
    )
}

fn is_populated(relation: &Relation) -> bool {
    !matches!(relation.kind, RelationKind::MaterializedView { populated: false, .. })
}

pub(super) fn method(index: &Index) -> (u32, &'static str) {
    METHODS.iter().find(|(method, ..)| *method == index.method).map_or(HEAP, |&(_, oid, name)| (oid, name))
}

fn classes(context: &StatementContext) -> Result<RowList> {
    let mut in_foreign_keys = HashSet::default();
    for (table, constraint) in each_constraint(context) {
        if let ConstraintKind::ForeignKey(key) = &constraint.kind {
            in_foreign_keys.extend([table.oid, key.table]);
        }
    }
    let rows = all(context).map(|relation| {
        let letter = kind(relation);
        let is_stored = matches!(letter, 'r' | 'm');
        let checks =
            relation.constraints.iter().filter(|found| matches!(found.kind, ConstraintKind::Check(_)));
        let tables = context.snapshot.tables_of(relation.oid).unwrap_or_default();
        let rows: u64 = tables.iter().map(|table| context.snapshot.contents(table.oid).rows()).sum();
        let is_counted = relation.oid >= oids::FIRST_USER && (is_stored || relation.as_cluster().is_some());
        row![
            relation.oid,
            &relation.name,
            relation.schema,
            if relation.oid >= oids::FIRST_USER && !relation.columns.is_empty() {
                seine_types::row_type::oid(relation.oid)
            } else {
                Oid(0)
            },
            relation.access.owner,
            relation.as_index().map_or(if is_stored { HEAP.0 } else { 0 }, |index| method(index).0),
            if letter == 'v' { Oid(0) } else { relation.oid },
            sizes::data_bytes(relation.oid, context).div_ceil(PAGE_BYTES).min(i32::MAX as u64),
            if is_counted { rows as f64 } else { -1.0 },
            is_stored && !relation.indexes.is_empty(),
            if relation.temporary { 't' } else { 'p' },
            letter,
            columns(relation, context).last().map_or(0, |column| column.id.0).max(relation.columns_made),
            if is_stored { checks.count() } else { 0 },
            has_rule(relation),
            // PostgreSQL keeps foreign keys with triggers, and clients look for them only where this is set.
            is_stored && in_foreign_keys.contains(&relation.oid),
            is_populated(relation),
            if is_stored { 'd' } else { 'n' },
            relation.access.grants.as_deref().map(|grants| access::items(grants, context)),
        ]
    });
    Ok(rows.collect())
}

/// A relation's columns. An index has its keys, and a sequence the columns that a query of it gives.
fn columns<'a>(relation: &'a Relation, context: &StatementContext) -> Cow<'a, [Column]> {
    let made: Vec<(&str, &Type)> = match &relation.kind {
        RelationKind::Sequence(_) => {
            vec![("last_value", &Type::Int8), ("log_cnt", &Type::Int8), ("is_called", &Type::Bool)]
        }
        RelationKind::Index(index) => {
            let table = context.snapshot.relation(index.table);
            let column = |id| table?.column(id).map(|column| (column.name.as_str(), &column.ty));
            index_columns(index).into_iter().map(|id| column(id).unwrap_or(("expr", &Type::Text))).collect()
        }
        _ => return relation.columns.as_slice().into(),
    };
    (1..).zip(made).map(|(number, (name, ty))| plain_column(number, name, ty)).collect()
}

/// The keys and then the included columns. An expression is column 0.
pub(super) fn index_columns(index: &Index) -> Vec<ColumnId> {
    let keys = index.keys.iter().map(|key| match key.source {
        KeySource::Column(id) => id,
        KeySource::Expression(_) => ColumnId(0),
    });
    keys.chain(index.included.iter().copied()).collect()
}

fn attributes(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for relation in all(context) {
        let live = columns(relation, context);
        let last = live.last().map_or(0, |column| column.id.0).max(relation.columns_made);
        let mut live = live.iter().peekable();
        for number in 1..=last {
            rows.push(match live.next_if(|column| column.id.0 == number) {
                Some(column) => attribute(relation.oid, column, false, context),
                None => {
                    let name = format!("........pg.dropped.{number}........");
                    attribute(relation.oid, &plain_column(number, &name, &Type::Int4), true, context)
                }
            });
        }
    }
    Ok(rows)
}

fn attribute(relation: Oid, column: &Column, dropped: bool, context: &StatementContext) -> Vec<Value> {
    let ty = &column.ty;
    let length = seine_types::length(ty);
    let fill = shown_default(relation, column, context);
    row![
        relation,
        &column.name,
        if dropped { Oid(0) } else { seine_types::oid(ty, context) },
        length,
        column.id,
        i32::from(matches!(ty, Type::Array(_))),
        seine_types::modifier(ty),
        type_rows::is_by_value(length),
        type_rows::storage(ty),
        column.not_null,
        matches!(fill, ColumnDefault::Default(_) | ColumnDefault::Generated(_)),
        match fill {
            ColumnDefault::Identity { always: true, .. } => "a",
            ColumnDefault::Identity { always: false, .. } => "d",
            _ => "",
        },
        if matches!(column.fill, ColumnDefault::Generated(_)) { "s" } else { "" },
        dropped,
        type_rows::collation_oid(column.effective_collation()),
        (!column.grants.is_empty()).then(|| access::items(&column.grants, context)),
    ]
}

/// A cluster shows as a view, and a dump that gave a view defaults could not be restored.
pub(super) fn shown_default<'a>(
    relation: Oid,
    column: &'a Column,
    context: &StatementContext,
) -> &'a ColumnDefault {
    let is_cluster =
        context.snapshot.relation(relation).is_some_and(|relation| relation.as_cluster().is_some());
    if is_cluster { &ColumnDefault::Null } else { &column.fill }
}

/// A default has no oid of its own, so it gets one from its column.
pub(super) fn default_oid(relation: Oid, column: ColumnId) -> Oid {
    Oid(relation.0 << COLUMN_NUMBER_BITS | column.0)
}

fn defaults(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for relation in stored(context) {
        for column in &relation.columns {
            if let ColumnDefault::Default(sql) | ColumnDefault::Generated(sql) =
                shown_default(relation.oid, column, context)
            {
                let text = print_expression(sql, context)?;
                rows.push(row![default_oid(relation.oid, column.id), relation.oid, column.id, text]);
            }
        }
    }
    Ok(rows)
}

/// Each index with its table.
pub(super) fn each_index(context: &StatementContext) -> impl Iterator<Item = (&Relation, &Relation, &Index)> {
    stored(context).flat_map(|table| {
        context.snapshot.indexes(table).map(move |(relation, index)| (&**table, &**relation, index))
    })
}

fn indexes(context: &StatementContext) -> Result<RowList> {
    let rows = each_index(context).map(|(table, relation, index)| {
        let columns = index_columns(index);
        let keys = &columns[..index.keys.len()];
        let collation = |&id| {
            type_rows::collation_oid(
                table.column(id).and_then(seine_tables::catalog::Column::effective_collation),
            )
        };
        let expressions = index.keys.iter().filter_map(|key| match &key.source {
            KeySource::Expression(sql) => Some(print_expression(sql, context)),
            KeySource::Column(_) => None,
        });
        let expressions = expressions.collect::<Result<Vec<_>>>()?;
        let options =
            index.keys.iter().map(|key| i32::from(key.descending) | i32::from(key.nulls_first) << 1);
        Ok(row![
            relation.oid,
            table.oid,
            columns.len(),
            keys.len(),
            index.unique,
            !index.nulls_distinct,
            table
                .constraints
                .iter()
                .any(|constraint| constraint.kind == ConstraintKind::PrimaryKey(relation.oid)),
            columns.clone(),
            keys.iter().map(collation).collect::<Vec<_>>(),
            vec![0; keys.len()],
            options.collect::<Vec<_>>(),
            (!expressions.is_empty()).then(|| expressions.join(", ")),
            index.predicate.as_ref().map(|sql| print_expression(sql, context)).transpose()?,
        ])
    });
    rows.collect()
}

/// The columns of its own table that a constraint is about.
pub(super) fn constrained_columns(
    table: &Relation,
    constraint: &Constraint,
    context: &StatementContext,
) -> Vec<ColumnId> {
    match &constraint.kind {
        ConstraintKind::Check(sql) => {
            let used: Vec<_> = sql.columns_of(table.oid).collect();
            table.columns.iter().map(|column| column.id).filter(|id| used.contains(id)).collect()
        }
        ConstraintKind::PrimaryKey(index) | ConstraintKind::Unique(index) => {
            let index = context.snapshot.relation(*index).and_then(|relation| relation.as_index());
            index.into_iter().flat_map(Index::columns).collect()
        }
        ConstraintKind::ForeignKey(key) => key.columns.clone(),
    }
}

/// An action's letter and its words.
pub(super) fn action(action: KeyAction) -> (char, &'static str) {
    match action {
        KeyAction::NoAction => ('a', "NO ACTION"),
        KeyAction::Restrict => ('r', "RESTRICT"),
        KeyAction::Cascade => ('c', "CASCADE"),
        KeyAction::SetNull => ('n', "SET NULL"),
        KeyAction::SetDefault => ('d', "SET DEFAULT"),
    }
}

pub(super) fn each_constraint(context: &StatementContext) -> impl Iterator<Item = (&Relation, &Constraint)> {
    stored(context).flat_map(|table| table.constraints.iter().map(move |constraint| (&**table, constraint)))
}

fn constraints(context: &StatementContext) -> Result<RowList> {
    let rows = each_constraint(context).map(|(table, constraint)| {
        let (letter, index, check, key) = match &constraint.kind {
            ConstraintKind::Check(sql) => ('c', Oid(0), Some(print_expression(sql, context)?), None),
            ConstraintKind::PrimaryKey(index) => ('p', *index, None, None),
            ConstraintKind::Unique(index) => ('u', *index, None, None),
            ConstraintKind::ForeignKey(key) => ('f', key.index, None, Some(key)),
        };
        Ok(row![
            constraint.oid,
            &constraint.name,
            table.schema,
            letter,
            key.is_some_and(|key| key.deferrable),
            key.is_some_and(|key| key.initially_deferred),
            constraint.validated,
            table.oid,
            index,
            key.map_or(Oid(0), |key| key.table),
            key.map_or(' ', |key| action(key.on_update).0),
            key.map_or(' ', |key| action(key.on_delete).0),
            key.map_or(' ', |key| if key.match_full { 'f' } else { 's' }),
            check.is_none(),
            Some(constrained_columns(table, constraint, context)).filter(|columns| !columns.is_empty()),
            key.map(|key| key.referenced.clone()),
            check,
        ])
    });
    rows.collect()
}
