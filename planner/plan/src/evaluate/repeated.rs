//! Common subexpression elimination: a part that some expressions repeat is computed once.
//!
//! Only a part that every row reaches is taken out, so none is computed for a row that a CASE or an AND shields
//! from it.

use crate::{Expr, ExprKind, QueryContext, Var, VarId};

use super::is_pure;

/// The search compares every pair of parts, so it is not made among more than this many.
const MAX_PARTS: usize = 400;

/// The ids of the new variables start here. A statement's own count up from 0.
pub(super) const FIRST_PROJECTION_VAR: u32 = 1 << 31;
const FIRST_LOCAL_VAR: u32 = 1 << 30;

pub(super) struct Factored {
    /// Each may use the variables before it.
    pub(super) shared: Vec<(Var, Expr)>,
    pub(super) exprs: Vec<Expr>,
}

/// `None` if nothing is repeated.
pub(super) fn factor(exprs: &[&Expr], first_var: u32, context: &QueryContext) -> Option<Factored> {
    let repeated = next_repeated(exprs, context).filter(|_| context.settings.rewrites)?.clone();
    let mut factored = Factored { shared: Vec::new(), exprs: exprs.iter().copied().cloned().collect() };
    let mut next = Some(repeated);
    while let Some(part) = next {
        let var = Var { id: VarId(first_var + factored.shared.len() as u32), ty: part.ty.clone() };
        factored.exprs.iter_mut().for_each(|expr| replace(expr, &part, &var));
        factored.shared.push((var, part));
        next = next_repeated(&Vec::from_iter(&factored.exprs), context).cloned();
    }
    Some(factored)
}

/// The expression with its repeated parts bound to local variables. `None` if it has none.
pub(super) fn with_shared_locals(expr: &Expr, context: &QueryContext) -> Option<Expr> {
    let Factored { shared, mut exprs } = factor(&[expr], FIRST_LOCAL_VAR, context)?;
    Some(shared.into_iter().rfold(exprs.pop()?, |body, (var, value)| Expr {
        ty: body.ty.clone(),
        kind: ExprKind::Let { var, value: Box::new(value), body: Box::new(body) },
    }))
}

struct Part<'a> {
    expr: &'a Expr,
    is_unconditional: bool,
}

/// The innermost one comes first.
fn next_repeated<'a>(exprs: &[&'a Expr], context: &QueryContext) -> Option<&'a Expr> {
    let mut parts = Vec::new();
    exprs.iter().for_each(|expr| _ = collect_parts(expr, true, context, &mut parts));
    let is_repeated =
        |part: &&Part<'_>| parts.iter().filter(|other| other.expr == part.expr).nth(1).is_some();
    let mut candidates = parts.iter().filter(|part| part.is_unconditional && parts.len() <= MAX_PARTS);
    candidates.find(|part| is_repeated(part) && !part.expr.free_vars().is_empty()).map(|part| part.expr)
}

/// Adds the pure calls and CASEs, and tells whether the whole expression is pure.
fn collect_parts<'a>(
    expr: &'a Expr,
    is_unconditional: bool,
    context: &QueryContext,
    parts: &mut Vec<Part<'a>>,
) -> bool {
    let unconditional_children = match expr.kind {
        ExprKind::Call(_)
        | ExprKind::Relabel(_)
        | ExprKind::Compare(..)
        | ExprKind::Not(_)
        | ExprKind::IsNull(_)
        | ExprKind::Array(_)
        | ExprKind::Record(_)
        | ExprKind::Field(..) => usize::MAX,
        ExprKind::And(_)
        | ExprKind::Or(_)
        | ExprKind::Case { .. }
        | ExprKind::Coalesce(_)
        | ExprKind::InList(..)
        | ExprKind::Let { .. } => 1,

        _ => 0,
    };
    let mut is_whole_pure = is_pure(expr, context);
    for (number, child) in expr.children().into_iter().enumerate() {
        is_whole_pure &=
            collect_parts(child, is_unconditional && number < unconditional_children, context, parts);
    }
    if is_whole_pure && matches!(expr.kind, ExprKind::Call(_) | ExprKind::Case { .. }) {
        parts.push(Part { expr, is_unconditional });
    }
    is_whole_pure
}

fn replace(expr: &mut Expr, part: &Expr, var: &Var) {
    if expr == part {
        *expr = var.expr();
    } else {
        expr.children_mut().into_iter().for_each(|child| replace(child, part, var));
    }
}
