//! The plan that a prepared query keeps, so that it is not bound and optimized for each execution.
//!
//! A generic plan is first put on trial: it is kept only if it comes to the same plan as optimizing with the
//! parameters' values does, several times in a row. It is dropped when anything that binding depends on has changed.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use seine_binder::BoundStatement;
use seine_optimizer::{GenericPlan, optimize};
use seine_parser::syntax::Query;
use seine_plan::{CallOrder, Plan};
use seine_tables::catalog::Definitions;
use seine_types::Result;
use seine_types::settings::Settings;

use super::ResultField;
use super::rows::ResultRows;
use crate::context::{PlanCounts, StatementContext};
use crate::write;

const TRIALS: u32 = 2;

#[derive(Debug)]
pub(super) struct PlanCache {
    entry: Mutex<Option<Entry>>,
    counts: Arc<PlanCounts>,
}

#[derive(Debug)]
struct Entry {
    /// These cover tables, views, types, roles and privileges.
    definitions: Definitions,
    /// These cover the role and the search path. Any SET makes new ones.
    settings: Arc<Settings>,
    state: State,
}

#[derive(Debug)]
enum State {
    /// The query has run once. Most never run again, so nothing is spent on them.
    Untried,
    OnTrial {
        plan: GenericPlan,
        passed: u32,
    },
    Kept {
        plan: GenericPlan,
        fields: Vec<ResultField>,
    },
    /// Each execution gets a plan of its own.
    Refused,
}

impl PlanCache {
    pub(super) fn new(counts: Arc<PlanCounts>) -> Self {
        Self { entry: Mutex::new(None), counts }
    }

    pub(super) fn discard(&self) {
        *self.entry.lock() = None;
    }

    pub(super) fn start(&self, query: &Query, context: Arc<StatementContext>) -> Result<ResultRows> {
        // A failed execution leaves no entry.
        let mut entry = self.entry.lock().take().filter(|entry| entry.is_valid(&context));
        if let Some(Entry { state: State::Kept { plan, fields }, .. }) = &entry {
            self.counts.generic.fetch_add(1, Ordering::Relaxed);
            let (plan, vars) = plan.instantiate(&context.query_context)?;
            let rows = ResultRows::of_optimized(plan, vars, fields.clone(), context);
            *self.entry.lock() = entry;
            return rows;
        }

        self.counts.custom.fetch_add(1, Ordering::Relaxed);
        if let Some(Entry { state: state @ State::Untried, .. }) = &mut entry {
            *state = State::first_trial(
                &seine_binder::query(query, &context.parameter_types, &context)?,
                &context,
            );
        }
        let (bound, context) = write::bind_and_lock(query, &context.parameter_types, &context)?;
        let fields = ResultField::all(&bound.columns, &context);
        let mut vars = bound.vars;
        let plan = optimize(bound.plan, &mut vars, &context.query_context)?;
        *self.entry.lock() = match entry {
            Some(entry) => Some(Entry { state: entry.state.after_trial(&plan, &fields, &context), ..entry }),
            None => context.snapshot.definitions().map(|definitions| Entry {
                definitions,
                settings: context.settings.clone(),
                state: State::Untried,
            }),
        };
        ResultRows::of_optimized(plan, vars, fields, context)
    }
}

impl Entry {
    fn is_valid(&self, context: &StatementContext) -> bool {
        Arc::ptr_eq(&self.settings, &context.settings)
            && context.snapshot.has_definitions(&self.definitions)
            && match &self.state {
                State::OnTrial { plan, .. } | State::Kept { plan, .. } => plan.suits_sizes(context),
                State::Untried | State::Refused => true,
            }
    }
}

impl State {
    fn first_trial(bound: &BoundStatement, context: &StatementContext) -> Self {
        let effects = &bound.effects;
        let only_reads =
            effects.locks.is_empty() && effects.steps.is_empty() && effects.calls == CallOrder::default();
        match only_reads.then(|| GenericPlan::new(&bound.plan, &bound.vars, context)).flatten() {
            Some(plan) => Self::OnTrial { plan, passed: 0 },
            None => Self::Refused,
        }
    }

    fn after_trial(self, custom: &Plan, fields: &[ResultField], context: &StatementContext) -> Self {
        match self {
            Self::OnTrial { plan, .. } if !plan.is_as_good_as(custom, &context.query_context) => {
                Self::Refused
            }
            Self::OnTrial { plan, passed } if passed + 1 < TRIALS => {
                Self::OnTrial { plan, passed: passed + 1 }
            }
            Self::OnTrial { plan, .. } => Self::Kept { plan, fields: fields.to_vec() },
            other => other,
        }
    }
}
