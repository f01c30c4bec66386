//! Replaces `currval` and `lastval` by the value that the same row is known to have drawn.
//!
//! What is left no longer observes the sequence, so `nextval` can draw for a whole batch at once.

use seine_functions::FunctionTag;
use seine_tables::catalog::Privileges;
use seine_types::Oid;

use crate::{Expr, ExprKind, QueryContext};

/// A value that the current row drew from a sequence.
pub struct Draw {
    sequence: Oid,
    /// As int8.
    value: Expr,
}

impl Draw {
    /// If `call` draws from a constant sequence, with `value` as its result.
    pub fn of(call: &Expr, value: Expr) -> Option<Self> {
        Some(Self { sequence: constant_sequence(call, FunctionTag::NextValue)?, value })
    }
}

impl Expr {
    /// `draws` are in the order in which they were made, and nothing else may have changed a sequence since
    /// the first. Subqueries are left alone, since they need not run for each row.
    pub fn reuse_draws(&mut self, draws: &[Draw], context: &QueryContext) {
        let observed = match &self.kind {
            ExprKind::Subquery(_) | ExprKind::Subplan(_) => return,
            ExprKind::Call(call) if call.function.tag == Some(FunctionTag::LastValue) => draws.last(),
            _ => constant_sequence(self, FunctionTag::CurrentValue)
                .and_then(|sequence| draws.iter().rfind(|draw| draw.sequence == sequence)),
        };
        // Without the privilege the call stays, and raises its error.
        let may_read = |draw: &&Draw| {
            let wanted = Privileges::USAGE | Privileges::SELECT;
            context
                .snapshot
                .relation(draw.sequence)
                .is_some_and(|found| context.require_any(found, wanted).is_ok())
        };
        match observed.filter(may_read) {
            Some(draw) => *self = draw.value.clone(),
            None => self.children_mut().into_iter().for_each(|child| child.reuse_draws(draws, context)),
        }
    }
}

/// The sequence that a call of the tagged function names.
fn constant_sequence(expr: &Expr, tag: FunctionTag) -> Option<Oid> {
    let ExprKind::Call(call) = &expr.kind else { return None };
    let named = call.arguments.first().filter(|_| call.function.tag == Some(tag))?;
    Some(Oid(named.unlabelled().as_const()?.as_int()? as u32))
}
