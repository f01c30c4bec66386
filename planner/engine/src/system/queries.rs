//! The views of what the server is doing and has done: statements, their operators, and resources.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use seine_tables::catalog::oids;
use seine_tables::subset::ScanCounters;
use seine_types::{Oid, Result, SqlState};

use super::RelationRegistry;
use super::rows::{RowList, row};
use crate::context::StatementContext;
use crate::explain::advise;
use crate::history::QueryRecord;
use crate::history::report::OperatorReport;

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        14010,
        "sys.queries",
        "query_id int8, session_id int4, user_name text, database_name text, query text, state text,
        waiting_for text, waited_for text, waited_seconds int4,
        started timestamptz, elapsed_ms float8, cpu_ms float8, peak_bytes int8,
        spilled_bytes int8, row_count int8, progress float8, sqlstate text, error text",
        queries,
    );
    registry.add(
        14011,
        "sys.query_operators",
        "query_id int8, operator_id int4, parent_id int4, operator text, detail text, added bool,
        partitions int4, nodes text, output text, row_count int8, loops int8, elapsed_ms float8, cpu_ms float8,
        wait_ms float8, peak_bytes int8, spilled_bytes int8, skew float8, segments_total int8,
        segments_selected int8, blocks_total int8, blocks_selected int8, indexes text[], cache_hits int8,
        cache_misses int8, advice text, remedy text",
        |context| {
            let mut rows = RowList::new();
            for query in visible(context) {
                rows.extend(query.report().into_iter().flat_map(|root| operators(query.id, &root, context)));
            }
            Ok(rows)
        },
    );
    registry.add(
        14012,
        "sys.resources",
        "sampled timestamptz, seconds float8, cpu_percent float8, resident_bytes int8, query_bytes int8,
        cache_bytes int8, disk_read_bytes int8, disk_written_bytes int8, disk_free_bytes int8,
        network_received_bytes int8, network_sent_bytes int8, sessions int4, running_queries int4,
        ended_queries int8",
        resources,
    );
}

/// A user sees the statements of other roles only with `pg_read_all_stats`.
pub(super) fn visible(context: &StatementContext) -> impl Iterator<Item = Arc<QueryRecord>> {
    let sees = |role| context.snapshot.has_privileges_of(context.user, role);
    let sees_all = sees(oids::READ_ALL_STATS);
    context.engine.history.all().into_iter().filter(move |query| sees_all || sees(query.login))
}

/// The SQLSTATEs, or their classes, of errors about the server's state: connections, transactions,
/// resources, locks and cancels. Their messages quote no value.
const OPERATIONAL_ERRORS: [&str; 6] = ["08", "25", "40", "53", "55P03", "57"];

/// Any other error may quote a value from a table, so it is only for those who can act as `role`.
fn shown_error<'a>(state: SqlState, message: &'a str, role: Oid, context: &StatementContext) -> &'a str {
    let may_quote_data = !OPERATIONAL_ERRORS.iter().any(|prefix| state.code().starts_with(prefix));
    if may_quote_data && !context.snapshot.has_privileges_of(context.user, role) {
        "<insufficient privilege>"
    } else {
        message
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

fn queries(context: &StatementContext) -> Result<RowList> {
    let rows = visible(context).map(|query| {
        let status = query.status();
        let backend = (status.state == "running").then(|| context.engine.backend(query.session)).flatten();
        let waiting = backend.as_ref().and_then(|backend| backend.wait_event(&context.engine));
        let copy = backend.and_then(|backend| backend.copying.lock().upgrade());
        let copied = copy.as_ref().and_then(|copy| {
            let total = Some(copy.total_bytes.load(Relaxed)).filter(|&total| total > 0)?;
            Some((copy.bytes.load(Relaxed) as f64 / total as f64).min(1.0))
        });
        let progress = match status.state {
            "finished" => Some(1.0),
            _ => copied.or_else(|| query.report()?.progress()),
        };
        row![
            query.id,
            query.session,
            context.snapshot.role(query.login).map(|role| &role.name),
            context.snapshot.database(query.database).map(|database| &database.name),
            &*query.text,
            status.state,
            waiting.map(|(kind, event)| format!("{kind}: {event}")),
            status.waited.map(|((kind, event), _)| format!("{kind}: {event}")),
            status.waited.map(|(_, seconds)| seconds),
            query.started_micros,
            milliseconds(status.elapsed),
            milliseconds(query.usage.cpu()),
            query.usage.peak_bytes(),
            query.usage.spilled_bytes(),
            query.rows.load(Relaxed).max(copy.map_or(0, |copy| copy.rows.load(Relaxed))),
            progress,
            status.error.as_ref().map(|(state, _)| state.code()),
            status.error.as_ref().map(|(state, message)| shown_error(*state, message, query.login, context)),
        ]
    });
    Ok(rows.collect())
}

/// Numbered from 1, each before its inputs.
fn operators(query_id: u64, root: &OperatorReport, context: &StatementContext) -> RowList {
    let mut rows = RowList::new();
    let mut ancestors = Vec::new();
    root.visit(&mut |operator, depth| {
        let id = rows.len() + 1;
        ancestors.truncate(depth);
        let notes = operator.notes.iter().chain(&operator.figures);
        let detail = lines(notes.map(|(label, text)| format!("{label}: {text}")));
        let actual = operator.actual;
        let advice = advise(operator, context);
        let scanned =
            |count: fn(&ScanCounters) -> u64| operator.scan.as_ref().map(|scan| count(&scan.counters));
        rows.push(row![
            query_id,
            id,
            ancestors.last().copied(),
            &operator.title,
            detail,
            operator.added,
            operator.partitions,
            &operator.machines,
            &operator.output,
            actual.map(|actual| actual.flow.rows),
            actual.map_or(0, |actual| actual.loops.unwrap_or(1)),
            actual.map(|actual| milliseconds(actual.flow.elapsed)),
            actual.map(|actual| milliseconds(actual.cpu)),
            actual.map(|actual| milliseconds(actual.flow.wait)),
            actual.map(|actual| actual.peak_bytes),
            actual.map(|actual| actual.spilled_bytes),
            actual.and_then(|actual| actual.flow.skew),
            scanned(|counters| counters.segments_total),
            scanned(|counters| counters.segments_selected),
            scanned(|counters| counters.blocks_total),
            scanned(|counters| counters.blocks_selected),
            operator.scan.as_ref().map(|_| operator.indexes()),
            scanned(|counters| counters.cache_hits),
            scanned(|counters| counters.cache_misses),
            lines(advice.iter().map(|advice| advice.reason.clone())),
            lines(advice.iter().map(|advice| advice.remedy.clone())),
        ]);
        ancestors.push(id);
    });
    rows
}

fn lines(lines: impl Iterator<Item = String>) -> Option<String> {
    lines.reduce(|text, line| text + "\n" + &line)
}

/// A row for the time between each two samples.
fn resources(context: &StatementContext) -> Result<RowList> {
    let samples = context.engine.resources.samples();
    let rows = samples.iter().zip(samples.iter().skip(1)).map(|(before, now)| {
        let seconds = (now.taken - before.taken).as_secs_f64();
        let grown = |before: Option<u64>, now: Option<u64>| Some(now?.saturating_sub(before?));
        row![
            now.taken_micros,
            (seconds * 1e3).round() / 1e3,
            (now.cpu.saturating_sub(before.cpu).as_secs_f64() / seconds * 1e3).round() / 10.0,
            now.resident_bytes,
            now.query_bytes,
            now.cache_bytes,
            grown(before.disk_bytes[0], now.disk_bytes[0]),
            grown(before.disk_bytes[1], now.disk_bytes[1]),
            now.disk_free_bytes,
            grown(before.network_bytes[0], now.network_bytes[0]),
            grown(before.network_bytes[1], now.network_bytes[1]),
            now.sessions,
            now.running,
            now.statements - before.statements,
        ]
    });
    Ok(rows.collect())
}
