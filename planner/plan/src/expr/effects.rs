//! Which calls of a statement can tell the order in which they are made.
//!
//! Expressions are computed a column at a time, where PostgreSQL finishes each row before the next. Only
//! two calls that share state which one of them changes can tell, as `nextval('s')` and `currval('s')`
//! do. Such calls *interfere*, and the optimizer's `physical::pacing` has them run row by row.

use std::cell::RefCell;

use seine_functions::{Effect, State, Volatility};

use crate::{Expr, ExprKind, Plan, QueryContext};

/// What the whole statement means for the order of its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallOrder {
    /// It calls `set_config`, so a stable function may change its answer.
    pub changes_settings: bool,
    /// It calls `setseed`.
    pub changes_seed: bool,
    /// Whoever takes the plan's rows acts between them, or may stop at any, so none is computed early.
    pub row_by_row: bool,
}

/// One call's use of the session's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Access {
    state: State,
    /// The sequence's oid, if the call can name only one.
    sequence: Option<i64>,
    changes: bool,
}

impl Access {
    fn of(expr: &Expr, context: &QueryContext) -> Option<Self> {
        let ExprKind::Call(call) = &expr.kind else { return None };
        let is_stable = call.function.volatility == Volatility::Stable;
        let (state, changes) = match call.function.effect {
            Some(Effect::Reads(State::Settings)) | None => {
                (is_stable && context.calls.changes_settings).then_some((State::Settings, false))?
            }
            Some(Effect::Reads(state)) => (state, false),
            Some(Effect::Changes(state)) => (state, true),
            Some(Effect::Draws) => {
                let is_seeded = context.calls.changes_seed || context.host.seeded_random().lock().is_some();
                is_seeded.then_some((State::Seed, true))?
            }
        };
        let named = call.arguments.first().filter(|_| state == State::Sequences);
        let sequence = named.and_then(|sequence| sequence.unlabelled().as_const()?.as_int());
        Some(Self { state, sequence, changes })
    }

    fn interferes_with(&self, other: &Self) -> bool {
        let may_be_same = self.sequence.zip(other.sequence).is_none_or(|(own, other)| own == other);
        self.state == other.state && may_be_same && (self.changes || other.changes)
    }
}

/// The state that some calls read or change.
#[derive(Clone, Debug, Default)]
pub struct SideEffects {
    /// Without repeats.
    accesses: Vec<Access>,
    interfere: bool,
}

impl SideEffects {
    /// Includes the calls in subqueries.
    pub fn of_exprs<'e>(exprs: impl IntoIterator<Item = &'e Expr>, context: &QueryContext) -> Self {
        let effects = RefCell::new(Self::default());
        let note = |expr: &Expr| {
            if let Some(access) = Access::of(expr, context) {
                effects.borrow_mut().add(access);
            }
            false
        };
        exprs.into_iter().for_each(|expr| _ = expr.contains(&note));
        effects.into_inner()
    }

    pub fn of_plan(plan: &Plan, context: &QueryContext) -> Self {
        let mut effects = Self::of_exprs(plan.exprs(), context);
        plan.inputs().into_iter().for_each(|input| effects.extend(&Self::of_plan(input, context)));
        effects
    }

    fn add(&mut self, access: Access) {
        self.interfere |= self.accesses.iter().any(|other| other.interferes_with(&access));
        if !self.accesses.contains(&access) {
            self.accesses.push(access);
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.interfere |= other.interfere;
        other.accesses.iter().for_each(|&access| self.add(access));
    }

    pub fn is_empty(&self) -> bool {
        self.accesses.is_empty()
    }

    pub fn changes_state(&self) -> bool {
        self.accesses.iter().any(|access| access.changes)
    }

    pub fn changes(&self, state: State) -> bool {
        self.accesses.iter().any(|access| access.changes && access.state == state)
    }

    pub fn uses(&self, state: State) -> bool {
        self.accesses.iter().any(|access| access.state == state)
    }

    /// Whether two of these calls interfere.
    pub fn interfere(&self) -> bool {
        self.interfere
    }

    /// Whether one of these calls only reads what one of the others changes.
    pub fn observe(&self, others: &Self) -> bool {
        let mut reads = self.accesses.iter().filter(|access| !access.changes);
        reads.any(|read| others.accesses.iter().any(|other| read.interferes_with(other)))
    }

    pub fn interfere_with(&self, others: &Self) -> bool {
        self.accesses.iter().any(|own| others.accesses.iter().any(|other| own.interferes_with(other)))
    }
}

impl Expr {
    /// Whether this node is a call that, in some statement, could interfere with another.
    pub fn declares_effect(&self) -> bool {
        matches!(&self.kind, ExprKind::Call(call) if call.function.effect.is_some())
    }
}
