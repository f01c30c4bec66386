//! One flow's thread: it tests the rule, runs the statements, and records each run.
//!
//! A run is recorded twice. Its start has a commit of its own, so that a crash leaves a trace. Its
//! success commits with its statements, so that `last_triggered` moves exactly when their work is stored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seine_tables::catalog::{Flow, FlowRun, JournalEntry, Privileges};
use seine_tables::transaction::{Isolation, Transaction};
use seine_types::{Error, Oid, Result, err};

use super::ClientFactory;
use crate::context::{Engine, FlowState, retry_micros};
use crate::session::Session;
use crate::sources::{SourceTotals, error_text, rule_values};

/// How many runs of a flow are remembered.
const MAX_RUNS: u64 = 1000;
/// The pause after a run, and between tests of a rule while nothing changes.
const PAUSE: Duration = Duration::from_secs(1);
/// A costly rule is tested less often. The pause is a multiple of its cost: the first factor while nothing changes,
/// and the second after a change.
const IDLE_COST_FACTOR: u32 = 200;
const BUSY_COST_FACTOR: u32 = 4;
const MAX_IDLE_PAUSE: Duration = Duration::from_secs(30);
/// A rule that has run this long is cancelled if other statements are queued for the memory that it was admitted to.
const MAX_CONTESTED_TEST: Duration = Duration::from_secs(5);

/// Runs one flow.
pub(super) struct FlowRunner(pub(super) Arc<Mutex<FlowState>>);

/// When the rule is next tested.
#[derive(Default)]
struct RulePacing {
    ran: Option<Instant>,
    tested: Option<Instant>,
    /// What the rule could see at its last test.
    inputs: RuleInputs,
    /// The durations of the last two tests. The shorter one counts, since a busy machine can stall either.
    costs: [Duration; 2],
}

/// While none of these changes, a rule is tested only now and then, for the passing of time.
#[derive(Clone, Copy, Default, PartialEq)]
struct RuleInputs {
    commits: u64,
    source_changes: u64,
    /// The time, if a test has set the clock.
    clock_micros: Option<i64>,
}

impl RulePacing {
    fn is_due(&self, inputs: RuleInputs) -> bool {
        let cost = self.costs[0].min(self.costs[1]);
        let pause = match inputs == self.inputs {
            true => (cost * IDLE_COST_FACTOR).clamp(PAUSE, MAX_IDLE_PAUSE),
            false => Duration::ZERO,
        };
        self.ran.is_none_or(|at| at.elapsed() >= PAUSE)
            && self.tested.is_none_or(|at| at.elapsed() >= pause.max(cost * BUSY_COST_FACTOR))
    }
}

/// False once a flow has been held, replaced, triggered, dropped or changed in any other way.
fn is_current(flow: &Flow, engine: &Engine) -> bool {
    engine.store.snapshot().flow(flow.oid).is_some_and(|now| **now == *flow)
}

/// Stores a run, and forgets the oldest.
fn record(transaction: &Transaction, flow: Oid, number: u64, run: FlowRun) -> Result<()> {
    if let Some(oldest) = number.checked_sub(MAX_RUNS) {
        transaction.set_entry(flow, oldest, None)?;
    }
    transaction.set_entry(flow, number, Some(JournalEntry::Run(Arc::new(run))))
}

fn commit(engine: &Engine, flow: Oid, number: u64, run: FlowRun) -> Result<()> {
    let transaction = engine.store.begin(Isolation::ReadCommitted);
    record(&transaction, flow, number, run)?;
    transaction.commit()
}

impl FlowRunner {
    /// Stops whatever the flow is doing, for good.
    pub(super) fn end(&self, reason: Error) {
        let mut state = self.0.lock();
        state.backend.iter().for_each(|backend| backend.end(reason.clone()));
        state.ended = Some(reason);
    }

    /// Ends the test of a rule if its flow has changed, or if it keeps other statements from running.
    pub(super) fn supervise(&self, engine: &Engine) {
        let state = self.0.lock();
        let (Some((flow, started)), Some(backend)) = (&state.testing, &state.backend) else { return };
        let has_turn = || backend.activity.lock().memory.as_ref().is_some_and(|memory| memory.has_turn());
        if !is_current(flow, engine) {
            backend.end(err!(QUERY_CANCELED, "the flow has been changed"));
        } else if started.elapsed() >= MAX_CONTESTED_TEST && engine.memory.queued() > 0 && has_turn() {
            let seconds = MAX_CONTESTED_TEST.as_secs();
            backend.end(
                err!(QUERY_CANCELED, "canceling the rule, because other statements wait for its memory")
                    .detail(format!("It has run for more than {seconds} seconds."))
                    .hint("Move the costly query into the flow's statements."),
            );
        }
    }

    /// The flow's thread, which ends with the flow.
    pub(super) fn serve(&self, oid: Oid, engine: &Arc<Engine>, new_client: &ClientFactory) {
        let mut pace = RulePacing::default();
        loop {
            let Some(flow) = engine.store.snapshot().flow(oid).cloned() else { return };
            if let Err(error) = self.step(&flow, &mut pace, engine, new_client) {
                pace.ran = Some(Instant::now());
                let mut state = self.0.lock();
                let text = error_text(&error);
                if state.ended.is_none() && state.problem.replace(text.clone()) != Some(text) {
                    tracing::warn!(flow = flow.name, "{error}");
                }
            }
            if !engine.sources.pause() {
                return;
            }
        }
    }

    fn step(
        &self,
        flow: &Arc<Flow>,
        pace: &mut RulePacing,
        engine: &Arc<Engine>,
        new_client: &ClientFactory,
    ) -> Result<()> {
        let snapshot = engine.store.snapshot();
        let number = snapshot.journal(flow.oid).next_number();
        let last = snapshot.journal(flow.oid).last_run().map(|(_, run)| run.clone()).unwrap_or_default();
        let source = flow.source.and_then(|source| snapshot.file_source(source));
        let changes =
            source.map(|source| engine.sources.watch(source)).transpose()?.map_or(0, |watch| watch.changes());
        let inputs = RuleInputs {
            commits: snapshot.commits(),
            source_changes: changes,
            clock_micros: engine.clock.set_micros(),
        };
        // A snapshot keeps old files from being removed, and a run may be long.
        drop(snapshot);

        // Read the time before the rule reads any data, so that whatever the rule misses is later than
        // `last_triggered`.
        let now = engine.clock.now_micros();
        let by_hand = flow.requests > last.requests_served;
        let is_backing_off = retry_micros(&last).is_some_and(|at| now < at);
        let run = FlowRun { by_hand, started_micros: now, finished_micros: None, error: None, ..last };
        if by_hand {
            if self.0.lock().problem.is_some() && !pace.is_due(inputs) {
                return Ok(());
            }
        } else {
            let Some(rule) =
                flow.rule.as_ref().filter(|_| !flow.held && !is_backing_off && pace.is_due(inputs))
            else {
                return Ok(());
            };
            let totals = totals(flow, engine)?;
            let started = Instant::now();
            let last_triggered = run.last_success.map(|(started, _)| started);
            let values = rule_values(last_triggered, totals.as_ref().map(|(totals, _)| totals));
            let answer = self.session(flow, engine).and_then(|mut session| {
                self.0.lock().testing = Some((flow.clone(), started));
                session.test_rule(rule, values)
            });
            self.0.lock().testing = None;
            if !is_current(flow, engine) {
                // The flow has changed, so the result and the cost of the test no longer apply.
                *pace = RulePacing { ran: pace.ran, ..RulePacing::default() };
                return Ok(());
            }
            let cost = started.elapsed() + totals.map_or(Duration::ZERO, |(_, cost)| cost);
            *pace = RulePacing {
                tested: Some(Instant::now()),
                inputs,
                costs: [cost, pace.costs[0]],
                ran: pace.ran,
            };
            match answer {
                Ok(true) => {}
                Ok(false) => {
                    let mut state = self.0.lock();
                    state.checked_micros = Some(now);
                    state.problem = None;
                    return Ok(());
                }
                Err(error) => return self.fail(flow, number, run, error.context("the flow's rule"), engine),
            }
        }
        let outcome = self.run(flow, number, run, engine, new_client);
        pace.ran = Some(Instant::now());
        if outcome.is_err() {
            self.0.lock().running_from = Some(number + 1);
        }
        outcome
    }

    fn session(&self, flow: &Flow, engine: &Arc<Engine>) -> Result<Session> {
        let session = Session::for_flow(engine, flow)?;
        let mut state = self.0.lock();
        state.backend = Some(session.backend().clone());
        state.ended.clone().map_or(Ok(session), Err)
    }

    /// Fails only if the run could not be recorded.
    fn run(
        &self,
        flow: &Flow,
        number: u64,
        run: FlowRun,
        engine: &Arc<Engine>,
        new_client: &ClientFactory,
    ) -> Result<()> {
        {
            let mut state = self.0.lock();
            state.running_from = Some(state.running_from.unwrap_or(number).min(number));
        }
        commit(engine, flow.oid, number, run.clone())?;
        {
            let mut state = self.0.lock();
            state.problem = None;
            state.checked_micros = if run.by_hand { state.checked_micros } else { Some(run.started_micros) };
        }
        let succeed = |transaction: &Transaction| {
            let finished = engine.clock.now_micros();
            let run = FlowRun {
                finished_micros: Some(finished),
                requests_served: flow.requests,
                failures: 0,
                last_success: Some((run.started_micros, finished)),
                ..run.clone()
            };
            // Its own statements may have dropped it.
            let exists = transaction.snapshot().flow(flow.oid).is_some()
                || engine.store.snapshot().flow(flow.oid).is_none();
            if exists { record(transaction, flow.oid, number, run) } else { Ok(()) }
        };
        let mut client = new_client();
        let session = self.session(flow, engine);
        let outcome = session.and_then(|mut session| session.run_flow(flow, &mut *client, &succeed));
        outcome.or_else(|error| self.fail(flow, number, run.clone(), error, engine))
    }

    fn fail(&self, flow: &Flow, number: u64, run: FlowRun, error: Error, engine: &Engine) -> Result<()> {
        // A shutdown does not count as a failure, so the flow runs again after the restart without a backoff.
        self.0.lock().ended.clone().map_or(Ok(()), Err)?;
        tracing::warn!(flow = flow.name, "a run failed: {error}");
        let run = FlowRun {
            finished_micros: Some(engine.clock.now_micros()),
            error: Some(error_text(&error)),
            requests_served: flow.requests,
            failures: run.failures.saturating_add(1),
            ..run
        };
        commit(engine, flow.oid, number, run)
    }
}

/// The files of a flow's source as they are now, and how long it took to sum them.
fn totals(flow: &Flow, engine: &Engine) -> Result<Option<(SourceTotals, Duration)>> {
    let Some(oid) = flow.source else { return Ok(None) };
    let source = engine.store.snapshot().file_source(oid).cloned();
    let source = source.ok_or_else(|| err!(UNDEFINED_OBJECT, "the flow's source has been dropped"))?;
    engine.store.snapshot().require_privilege(flow.access.owner, oid, Privileges::USAGE)?;
    let watch = engine.sources.watch(&source)?;
    watch.refresh_files(&source, false, &engine.sources, &engine.sources.stopping)?;
    let started = Instant::now();
    let totals = watch.totals(&source, engine.clock.now_micros(), || Ok(engine.store.snapshot()))?;
    Ok(Some((totals, started.elapsed())))
}
