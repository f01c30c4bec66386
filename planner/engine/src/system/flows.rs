//! The views of sources and flows. Like `pg_stat_activity`, they show the present at any isolation level.

use std::sync::Arc;

use seine_tables::catalog::{
    FileOutcome, FileSource, Flow, FlowRun, JournalEntry, Privileges, Snapshot, oids,
};
use seine_types::{Interval, Result, Value};

use super::rows::{RowList, row};
use super::{RelationRegistry, in_database, role_name, schema_name};
use crate::context::{StatementContext, retry_micros};
use crate::history::without_passwords;
use crate::sources::{PendingState, SourceWatcher};

pub(super) fn add(registry: &mut RelationRegistry) {
    registry.add(
        14040,
        "sys.sources",
        "schema_name text, source_name text, owner text, pattern text, settle interval, settling_count int8,
        unprocessed_count int8, in_process_count int8, processed_count int8, duplicate_count int8,
        failed_count int8, last_processed timestamptz, error text",
        source_rows,
    );
    registry.add(
        14041,
        "sys.files",
        "schema_name text, source_name text, path text, state text, settled bool, bytes int8,
        modified timestamptz, processed timestamptz, row_count int8, error_line int8, error text,
        skipped_rows int8",
        file_rows,
    );
    registry.add(
        14042,
        "sys.flows",
        "schema_name text, flow_name text, owner text, source_name text, state text, rule text, statements text,
        last_checked timestamptz, last_triggered timestamptz, last_succeeded timestamptz, failures int8,
        retry_at timestamptz, error text",
        flow_rows,
    );
    registry.add(
        14043,
        "sys.flow_runs",
        "schema_name text, flow_name text, run_id int8, cause text, state text, started timestamptz,
        finished timestamptz, error text",
        run_rows,
    );
}

/// The sources that the user may load from. An error may quote a file, so no others are shown.
fn sources(context: &StatementContext) -> Result<Vec<(&Arc<FileSource>, Arc<SourceWatcher>)>> {
    let usable = context.snapshot.file_sources().filter(|source| {
        in_database(source.schema, context)
            && context.snapshot.require_privilege(context.user, source.oid, Privileges::USAGE).is_ok()
    });
    let watched = usable.map(|source| {
        let watch = context.engine.sources.watch(source)?;
        // A source that cannot be listed says why in its row.
        if !watch.has_listed()
            && watch.refresh_files(source, false, &context.engine.sources, &context.cancel).is_err()
        {
            context.cancel.check()?;
        }
        Ok((source, watch))
    });
    watched.collect()
}

fn source_rows(context: &StatementContext) -> Result<RowList> {
    let row = |(source, watch): (&Arc<FileSource>, Arc<SourceWatcher>)| {
        let totals =
            watch.totals(source, context.engine.clock.now_micros(), || context.transaction.latest())?;
        let settle = Interval { micros: source.settle_micros, ..Interval::default() };
        Ok(row![
            schema_name(source.schema, context),
            &source.name,
            role_name(source.access.owner, context),
            &source.pattern,
            Value::Bytes(settle.to_bytes().as_slice().into()),
            totals.settling.count,
            totals.unprocessed.count,
            totals.in_process.count,
            totals.processed.count,
            totals.duplicates,
            totals.failed,
            totals.last_processed_micros,
            watch.error().map(|error| error.to_string()),
        ])
    };
    sources(context)?.into_iter().map(row).collect()
}

fn file_rows(context: &StatementContext) -> Result<RowList> {
    let mut rows = RowList::new();
    for (source, watch) in sources(context)? {
        let names = row![schema_name(source.schema, context), &source.name];
        let mut waiting = RowList::new();
        let now = context.engine.clock.now_micros();
        let journal = watch.visit_pending(
            source,
            now,
            || context.transaction.latest(),
            |path, stamp, state| {
                let word = match state {
                    PendingState::Settling | PendingState::Open | PendingState::Unprocessed => "unprocessed",
                    PendingState::InProcess => "in_process",
                    PendingState::Duplicate => "duplicate",
                };
                let is_settled = !matches!(state, PendingState::Settling | PendingState::Open);
                let known = row![&**path, word, is_settled, stamp.bytes, stamp.modified_micros];
                let error = (state == PendingState::Open).then_some("the file is open for writing");
                let unknown = vec![Value::Null; 3];
                waiting.push([names.clone(), known, unknown, row![error, None::<u64>]].concat());
            },
        )?;
        for (_, entry) in journal.entries() {
            let JournalEntry::File(file) = entry else { continue };
            let (word, count, line, error) = match &file.fate {
                FileOutcome::Processed { rows, .. } | FileOutcome::Loaded { rows, .. } => {
                    ("processed", Some(*rows), None, None)
                }
                FileOutcome::Duplicate { .. } => ("duplicate", None, None, None),
                FileOutcome::Failed { line, error } => ("failed", None, *line, Some(error)),
                FileOutcome::Doubted { error, .. } => ("failed", None, None, Some(error)),
                // The watcher lists it among the pending files.
                FileOutcome::Approved { .. } => continue,
            };
            let bytes = file.stamp.bytes;
            let modified = file.modified_micros;
            let settled = file.settled_micros;
            let skipped = count.map(|_| file.fate.fingerprint().map_or(0, |loaded| loaded.skipped_rows));
            let own = row![&*file.path, word, true, bytes, modified, settled, count, line, error, skipped];
            rows.push([names.clone(), own].concat());
        }
        rows.append(&mut waiting);
    }
    Ok(rows)
}

/// Each flow, and whether the user may see its text. Anyone may see its state, since their own flows may depend on
/// it.
fn each_flow<'a>(
    latest: &'a Snapshot,
    context: &'a StatementContext,
) -> impl Iterator<Item = (&'a Arc<Flow>, bool)> {
    latest.flows().filter(|flow| in_database(flow.schema, context)).map(|flow| {
        let roles = [flow.access.owner, oids::READ_ALL_STATS];
        (flow, roles.iter().any(|&role| latest.has_privileges_of(context.user, role)))
    })
}

/// An error may quote rows, so it is only for those who can act as the flow's owner.
fn shown_error(flow: &Flow, error: String, context: &StatementContext) -> String {
    if context.snapshot.has_privileges_of(context.user, flow.access.owner) {
        error
    } else {
        "<insufficient privilege>".to_owned()
    }
}

fn run_state(flow: &Flow, number: u64, run: &FlowRun, context: &StatementContext) -> &'static str {
    match (run.finished_micros, &run.error) {
        (Some(_), None) => "succeeded",
        (Some(_), Some(_)) => "failed",
        _ if context.engine.flows.get(&flow.oid).is_some_and(|state| state.lock().is_running(number)) => {
            "running"
        }
        _ => "interrupted",
    }
}

fn flow_rows(context: &StatementContext) -> Result<RowList> {
    let latest = context.transaction.latest()?;
    let rows = each_flow(&latest, context).map(|(flow, shown)| {
        let schedule = context.engine.flows.get(&flow.oid).map(|state| state.clone());
        let last = latest.journal(flow.oid).last_run();
        let run = last.map(|(_, run)| run.clone()).unwrap_or_default();
        let retry = retry_micros(&run).filter(|&at| at > context.engine.clock.now_micros());
        let state = match last {
            Some((number, run)) if run_state(flow, number, run, context) == "running" => "running",
            _ if flow.held => "held",
            _ if retry.is_some() => "backing_off",
            _ => "waiting",
        };
        row![
            schema_name(flow.schema, context),
            &flow.name,
            role_name(flow.access.owner, context),
            flow.source.and_then(|source| latest.file_source(source)).map(|source| &source.name),
            state,
            flow.rule.as_ref().filter(|_| shown),
            shown.then(|| without_passwords(&flow.statements).into_owned()),
            schedule.as_ref().and_then(|schedule| schedule.lock().checked_micros),
            run.last_success.map(|(started, _)| started),
            run.last_success.map(|(_, finished)| finished),
            run.failures,
            retry,
            schedule
                .and_then(|schedule| schedule.lock().problem.clone())
                .or(run.error)
                .filter(|_| shown)
                .map(|error| shown_error(flow, error, context)),
        ]
    });
    Ok(rows.collect())
}

fn run_rows(context: &StatementContext) -> Result<RowList> {
    let latest = context.transaction.latest()?;
    let mut rows = RowList::new();
    for (flow, _) in each_flow(&latest, context) {
        for (number, entry) in latest.journal(flow.oid).entries() {
            let JournalEntry::Run(run) = entry else { continue };
            rows.push(row![
                schema_name(flow.schema, context),
                &flow.name,
                number,
                if run.by_hand { "trigger" } else { "rule" },
                run_state(flow, number, run, context),
                run.started_micros,
                run.finished_micros,
                run.error.clone().map(|error| shown_error(flow, error, context)),
            ]);
        }
    }
    Ok(rows)
}
