//! The views of how tables are stored: Seine's own, and `pg_stats`.

use seine_binder::privileges::has_column_privilege;
use seine_tables::catalog::{self, Privileges, Relation};
use seine_tables::segment::{ColumnId, SegmentColumn, Statistics};
use seine_types::{Result, quote_identifier};

use super::bounds::{BoundKind, live_bound};
use super::rows::{RowList, row};
use super::{RelationRegistry, access, schema_name, sizes, stored};
use crate::context::StatementContext;

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        14000,
        "sys.tables",
        "schema_name text, table_name text, kind text, row_count int8, segments int8, blocks int8,
        data_bytes int8, index_bytes int8, sort_by text, partition_by text",
        |context| {
            let tables =
                stored(context).filter(|relation| relation.holds_rows() || relation.as_cluster().is_some());
            let rows = tables.map(|table| {
                let parts = || sizes::parts(table.oid, context);
                row![
                    schema_name(table.schema, context),
                    &table.name,
                    table.noun(),
                    parts().map(|part| part.rows()).sum::<u64>(),
                    parts().count(),
                    parts().map(|part| u64::from(part.segment.blocks)).sum::<u64>(),
                    sizes::data_bytes(table.oid, context),
                    sizes::index_bytes(table.oid, context),
                    column_list(table, &table.options.sort_by),
                    column_list(table, &table.options.partition_by),
                ]
            });
            Ok(rows.collect())
        },
    );
    registry.add(
        14001,
        "sys.columns",
        "schema_name text, table_name text, column_name text, type text, indexed bool, null_count int8,
        distinct_estimate int8, min_value text, max_value text, index_bytes int8",
        columns,
    );
    registry.add(
        12053,
        "pg_stats",
        "schemaname name, tablename name, attname name, inherited bool=f, null_frac float4, avg_width int4=null,
        n_distinct float4, most_common_vals text[]=null, most_common_freqs float4[]=null,
        histogram_bounds text[]=null, correlation float4=null, most_common_elems text[]=null,
        most_common_elem_freqs float4[]=null, elem_count_histogram float4[]=null",
        planner_statistics,
    );
    registry.add(
        14002,
        "sys.segments",
        "schema_name text, table_name text, segment_id int8, row_count int8, deleted_rows int8, blocks int8,
        data_bytes int8, index_bytes int8, files text[]",
        |context| {
            let rows = tables(context).flat_map(|table| {
                context.snapshot.contents(table.oid).parts().map(move |part| {
                    let segment = &part.segment;
                    row![
                        schema_name(table.schema, context),
                        &table.name,
                        segment.id.0,
                        part.rows(),
                        u64::from(segment.rows) - part.rows(),
                        segment.blocks,
                        segment.data_bytes(),
                        segment.index_bytes(),
                        segment.files(),
                    ]
                })
            });
            Ok(rows.collect())
        },
    );
    registry.add(
        14003,
        "sys.cluster_members",
        "schema_name text, cluster_name text, position int4, member_name text, row_count int8,
        member_schema text, segments int8, data_bytes int8, index_bytes int8",
        |context| {
            let mut rows = RowList::new();
            for cluster in stored(context).filter(|relation| relation.as_cluster().is_some()) {
                for (position, member) in (1..).zip(context.snapshot.tables_of(cluster.oid)?) {
                    let count = context.snapshot.contents(member.oid).rows();
                    rows.push(row![
                        schema_name(cluster.schema, context),
                        &cluster.name,
                        position,
                        &member.name,
                        count,
                        schema_name(member.schema, context),
                        sizes::parts(member.oid, context).count(),
                        sizes::data_bytes(member.oid, context),
                        sizes::index_bytes(member.oid, context),
                    ]);
                }
            }
            Ok(rows)
        },
    );
}

/// As the table's option is written. `None` if it is not set.
fn column_list(table: &Relation, ids: &[ColumnId]) -> Option<String> {
    let columns = ids.iter().filter_map(|&id| table.columns.iter().find(|column| column.id == id));
    let names: Vec<_> = columns.map(|column| quote_identifier(&column.name)).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn tables(context: &StatementContext) -> impl Iterator<Item = &Relation> {
    stored(context).filter(|relation| relation.holds_rows()).map(|relation| &**relation)
}

/// The counts are estimates, which include deleted rows until those are merged away. The bounds are exact.
fn columns(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for table in stored(context).filter(|relation| relation.holds_rows() || relation.as_cluster().is_some()) {
        let members = context.snapshot.tables_of(table.oid)?;
        let members: Vec<_> =
            members.iter().map(|member| (member, context.snapshot.segment_columns(member))).collect();
        let own = context.snapshot.segment_columns(table);
        // A table with a damaged segment has no bounds to show.
        let sources = context.snapshot.sources(table.oid).unwrap_or_default();
        for (position, column) in readable(table, context) {
            let mut total = None;
            let mut index_bytes = 0;
            for (member, columns) in &members {
                add_statistics(&mut total, member, &columns[position], context)?;
                let parts = sizes::parts(member.oid, context);
                index_bytes +=
                    parts.map(|part| part.segment.index_bytes_of(columns[position].id)).sum::<u64>();
            }
            let is_plain = column.ty.key_type().is_some_and(|key| key.layout() == column.ty.layout());
            let show = |end| -> Result<_> {
                let bound = if is_plain { live_bound(&sources, position, end, context)? } else { None };
                Ok(bound.and_then(|bound| seine_types::to_text(&bound, &column.ty, context).ok()))
            };
            rows.push(row![
                schema_name(table.schema, context),
                &table.name,
                &column.name,
                seine_types::name(&column.ty, context),
                members
                    .iter()
                    .map(|(_, columns)| columns[position].indexed)
                    .min()
                    .unwrap_or(own[position].indexed),
                total.as_ref().map_or(0, |total| total.nulls),
                total.as_ref().map_or(0, Statistics::distinct),
                show(BoundKind::Least)?,
                show(BoundKind::Greatest)?,
                index_bytes,
            ]);
        }
    }
    Ok(rows)
}

/// The columns that a query of the user's could read, with their positions.
fn readable<'a>(table: &'a Relation, context: &StatementContext) -> Vec<(usize, &'a catalog::Column)> {
    let may_use_schema = match table.temporary {
        true => context.temporary_schema().is_some_and(|own| own.oid == table.schema),
        false => access::privileges_of(context.user, table.schema, context).contains(Privileges::USAGE),
    };
    let may_read = |position| {
        may_use_schema && has_column_privilege(context.user, table, position, Privileges::SELECT, context)
    };
    table.columns.iter().enumerate().filter(|&(position, _)| may_read(position)).collect()
}

/// `total` stays `None` while no table has a segment.
fn add_statistics(
    total: &mut Option<Statistics>,
    table: &Relation,
    column: &SegmentColumn,
    context: &StatementContext,
) -> Result<()> {
    for part in context.snapshot.contents(table.oid).parts() {
        let statistics = part.segment.statistics(column)?;
        match total {
            Some(total) => total.merge(&statistics),
            None => *total = Some(statistics),
        }
    }
    Ok(())
}

/// The part of `pg_stats` that segments can tell.
fn planner_statistics(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for table in tables(context) {
        let stored = context.snapshot.segment_columns(table);
        for (position, column) in readable(table, context) {
            let mut total = None;
            add_statistics(&mut total, table, &stored[position], context)?;
            rows.extend(total.map(|total| {
                let null_share = total.nulls as f64 / total.rows as f64;
                row![
                    schema_name(table.schema, context),
                    &table.name,
                    &column.name,
                    null_share,
                    total.distinct() as f64
                ]
            }));
        }
    }
    Ok(rows)
}
