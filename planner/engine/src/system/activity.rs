//! The views of the server's own state: sessions, settings, prepared statements and time zones.

use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use jiff::tz::{self, TimeZone};
use seine_functions::FunctionRegistry;
use seine_tables::catalog::{RelationKind, oids};
use seine_types::settings::{Access, Kind};
use seine_types::{Interval, Result, Value};

use super::functions::set_of;
use super::rows::{RowList, row};
use super::{RelationRegistry, relations, role_name, schema_name, stored};
use crate::context::{SessionStatus, StatementContext};
use crate::history::without_passwords;

const TIME_ZONE_COLUMNS: &str = "name text, abbrev text, utc_offset interval, is_dst bool";

pub(super) fn declare(registry: &mut FunctionRegistry) {
    let signature = format!("-> ({TIME_ZONE_COLUMNS})");
    registry
        .set("pg_timezone_names", &signature, |call| {
            set_of(call, &time_zones(StatementContext::of(call.context)))
        })
        .stable();
}

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        12222,
        "pg_stat_activity",
        "datid oid, datname name, pid int4, leader_pid int4=null, usesysid oid, usename name,
        application_name text, client_addr text, client_hostname text=null, client_port int4,
        backend_start timestamptz, xact_start timestamptz, query_start timestamptz,
        state_change timestamptz, wait_event_type text, wait_event text, state text,
        backend_xid oid=null, backend_xmin oid=null, query_id int8, query text,
        backend_type text=client backend",
        sessions,
    );
    registry.add(
        12324,
        "pg_stat_progress_copy",
        "pid int4, datid oid, datname name, relid oid, command text, type text, bytes_processed int8,
        bytes_total int8, tuples_processed int8, tuples_excluded int8=null",
        copies,
    );
    registry.add(
        12104,
        "pg_settings",
        "name text, setting text, unit text, category text=null, short_desc text, extra_desc text=null,
        context text, vartype text, source text, min_val text, max_val text, enumvals text[], boot_val text,
        reset_val text, sourcefile text=null, sourceline int4=null, pending_restart bool=f",
        settings,
    );
    registry.add(
        12095,
        "pg_prepared_statements",
        "name text, statement text, prepare_time timestamptz, parameter_types regtype[], from_sql bool,
        generic_plans int8, custom_plans int8",
        |context| {
            let prepared = context.backend.prepared.lock();
            let rows = prepared.iter().map(|(name, p)| {
                row![
                    name,
                    &*without_passwords(&p.text),
                    p.prepared_micros,
                    p.parameter_oids.clone(),
                    p.from_sql,
                    p.plans.generic.load(Ordering::Relaxed),
                    p.plans.custom.load(Ordering::Relaxed)
                ]
            });
            Ok(rows.collect())
        },
    );
    add_counters(registry);
    registry.add(12126, "pg_timezone_names", TIME_ZONE_COLUMNS, |context| Ok(time_zones(context)));
    for (oid, name) in [(12142, "pg_stat_all_tables"), (12161, "pg_stat_user_tables")] {
        registry.add(oid, name,
        "relid oid, schemaname name, relname name, seq_scan int8=null, seq_tup_read int8=null,
        idx_scan int8=null, idx_tup_fetch int8=null, n_tup_ins int8=null, n_tup_upd int8=null,
        n_tup_del int8=null, n_tup_hot_upd int8=null, n_live_tup int8, n_dead_tup int8,
        n_mod_since_analyze int8=0, n_ins_since_vacuum int8=null, last_vacuum timestamptz=null,
        last_autovacuum timestamptz=null, last_analyze timestamptz=null, last_autoanalyze timestamptz=null,
        vacuum_count int8=null, autovacuum_count int8=null, analyze_count int8=null, autoanalyze_count int8=null",
        |context| {
            let tables = stored(context).filter(|relation| {
                matches!(relation.kind, RelationKind::Table(_) | RelationKind::MaterializedView { .. })
            });
            let rows = tables.map(|table| {
                let contents = context.snapshot.contents(table.oid);
                let written: u64 = contents.parts().map(|part| u64::from(part.segment.rows)).sum();
                row![table.oid, schema_name(table.schema, context), &table.name, contents.rows(), written - contents.rows()]
            });
            Ok(rows.collect())
        },
    );
    }
}

/// Monitoring tools join to these. Seine keeps none of their counters.
fn add_counters(registry: &mut RelationRegistry) {
    for (oid, name) in [(12183, "pg_stat_all_indexes"), (12192, "pg_stat_user_indexes")] {
        let columns = "relid oid, indexrelid oid, schemaname name, relname name, indexrelname name,
            idx_scan int8=null, idx_tup_read int8=null, idx_tup_fetch int8=null";
        registry.add(oid, name, columns, |context| {
            let rows = relations::each_index(context).map(|(table, index, _)| {
                row![table.oid, index.oid, schema_name(table.schema, context), &table.name, &index.name]
            });
            Ok(rows.collect())
        });
    }
    registry.add(
        12266,
        "pg_stat_database",
        "datid oid, datname name, numbackends int4, xact_commit int8=null, xact_rollback int8=null,
        blks_read int8=null, blks_hit int8=null, tup_returned int8=null, tup_fetched int8=null,
        tup_inserted int8=null, tup_updated int8=null, tup_deleted int8=null, conflicts int8=null,
        temp_files int8=null, temp_bytes int8=null, deadlocks int8=null, checksum_failures int8=null,
        checksum_last_failure timestamptz=null, blk_read_time float8=null, blk_write_time float8=null,
        session_time float8=null, active_time float8=null, idle_in_transaction_time float8=null,
        sessions int8=null, sessions_abandoned int8=null, sessions_fatal int8=null,
        sessions_killed int8=null, stats_reset timestamptz=null",
        |context| {
            let backends = context.engine.backends();
            let rows = context.snapshot.databases().map(|database| {
                let connected = backends.iter().filter(|backend| backend.database == database.oid);
                row![database.oid, &database.name, connected.count()]
            });
            Ok(rows.collect())
        },
    );
}

/// A user sees what the sessions of other roles are doing only with `pg_read_all_stats`.
fn sessions(context: &StatementContext) -> Result<RowList> {
    let rows = context.engine.backends().into_iter().map(|backend| {
        let activity = backend.activity.lock().clone();
        let shown = [backend.login, oids::READ_ALL_STATS]
            .iter()
            .any(|&role| context.snapshot.has_privileges_of(context.user, role));
        let state = match (&activity.running, activity.status) {
            (Some(_), _) => "active",
            (None, SessionStatus::Idle) => "idle",
            (None, SessionStatus::InTransaction) => "idle in transaction",
            (None, SessionStatus::Failed) => "idle in transaction (aborted)",
        };
        let wait = match activity.running {
            Some(_) => backend.wait_event(&context.engine),
            None => Some(("Client", "ClientRead")),
        };
        Ok(row![
            backend.database,
            context.snapshot.database(backend.database).map(|database| &database.name),
            backend.id,
            backend.login,
            role_name(backend.login, context),
            backend.settings().get("application_name")?,
            shown.then(|| backend.client.ip().to_string()),
            shown.then_some(i32::from(backend.client.port())),
            shown.then_some(backend.started_micros),
            activity.transaction_micros.filter(|_| shown),
            activity.query_micros.filter(|_| shown),
            activity.changed_micros.filter(|_| shown),
            wait.filter(|_| shown).map(|(kind, _)| kind),
            wait.filter(|_| shown).map(|(_, event)| event),
            shown.then_some(state),
            activity.query.as_ref().filter(|_| shown).map(|query| query.id),
            if shown {
                activity.query.as_ref().map_or("", |query| &query.text)
            } else {
                "<insufficient privilege>"
            },
        ])
    });
    rows.collect()
}

fn copies(context: &StatementContext) -> Result<RowList> {
    let rows = context.engine.backends().into_iter().filter_map(|backend| {
        let copy = backend.copying.lock().upgrade()?;
        let shown = [backend.login, oids::READ_ALL_STATS]
            .iter()
            .any(|&role| context.snapshot.has_privileges_of(context.user, role));
        let count = |counter: &AtomicU64| shown.then(|| counter.load(Ordering::Relaxed) as i64);
        Some(row![
            backend.id,
            backend.database,
            context.snapshot.database(backend.database).map(|database| &database.name),
            shown.then_some(copy.table),
            shown.then_some(if copy.is_load { "COPY FROM" } else { "COPY TO" }),
            shown.then_some(if copy.uses_file { "FILE" } else { "PIPE" }),
            count(&copy.bytes),
            count(&copy.total_bytes),
            count(&copy.rows),
        ])
    });
    Ok(rows.collect())
}

fn settings(context: &StatementContext) -> Result<RowList> {
    let variables = context.backend.variables.lock().clone();
    let both = variables.current.all().zip(variables.initial.all());
    let rows = both.map(|((definition, value), (_, initial))| {
        let kind = definition.kind;
        let (setting, unit) = kind.in_base_unit(value);
        let (bounds, choices) = match kind {
            Kind::Integer(min, max) => (Some((min, max)), None),
            Kind::Choice(choices) => (None, Some(choices.to_vec())),
            _ => (None, None),
        };
        row![
            definition.name,
            setting,
            unit,
            definition.description,
            match definition.access {
                Access::User => "user",
                Access::Superuser => "superuser",
                Access::Fixed => "internal",
            },
            kind.name(),
            if value == initial { "default" } else { "session" },
            bounds.map(|(min, _)| min.to_string()),
            bounds.map(|(_, max)| max.to_string()),
            choices,
            kind.in_base_unit(definition.default).0,
            kind.in_base_unit(initial).0,
        ]
    });
    Ok(rows.collect())
}

fn time_zones(context: &StatementContext) -> RowList {
    let now = Timestamp::from_microsecond(context.transaction_micros).unwrap_or_default();
    let rows = tz::db().available().filter_map(|name| {
        let zone = TimeZone::get(name.as_str()).ok()?;
        let info = zone.to_offset_info(now);
        let offset =
            Interval { micros: i64::from(info.offset().seconds()) * 1_000_000, ..Interval::default() };
        Some(row![
            name.as_str(),
            info.abbreviation(),
            Value::from(&offset.to_bytes()[..]),
            info.dst().is_dst()
        ])
    });
    rows.collect()
}
