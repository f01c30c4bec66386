//! Computes what is constant, and puts conditions in the forms that later passes look for.
//!
//! As in PostgreSQL, an immutable expression of constants fails here even if no row would reach it,
//! unless a constant condition cuts it off first.

use std::sync::Arc;

use seine_functions::{Body, Volatility};
use seine_plan::evaluate::Evaluator;
use seine_plan::{Comparison, Expr, ExprKind, Plan, Quantifier, QueryContext, SubqueryKind};
use seine_types::{Result, Value};

use super::cast_unwrapping::unwrap_cast;

/// Looking for terms that every arm of an OR shares takes time in the square of their number.
const MAX_FACTORED_TERMS: usize = 64;

pub fn fold(plan: &mut Plan, context: &Arc<QueryContext>) -> Result<()> {
    Folder { context, compute: &|expr| Evaluator::constant(expr, context) }.plan(plan)
}

struct Folder<'a> {
    context: &'a QueryContext,
    compute: &'a dyn Fn(&Expr) -> Result<Value>,
}

impl Folder<'_> {
    fn plan(&self, plan: &mut Plan) -> Result<()> {
        plan.exprs_mut().into_iter().try_for_each(|expr| self.expr(expr))?;
        plan.inputs_mut().into_iter().try_for_each(|input| self.plan(input))
    }

    fn expr(&self, expr: &mut Expr) -> Result<()> {
        match &mut expr.kind {
            ExprKind::Var(_) | ExprKind::Const(_) => {}
            ExprKind::Parameter(index) => {
                if let Some(value) = self.context.parameters.get(*index) {
                    expr.kind = ExprKind::Const(value.clone());
                }
            }
            ExprKind::And(terms) => *expr = self.junction(std::mem::take(terms), false)?,
            ExprKind::Or(terms) => *expr = self.junction(std::mem::take(terms), true)?,
            ExprKind::Case { arms, otherwise } => {
                self.case(arms, otherwise)?;
                if arms.is_empty() {
                    let chosen = otherwise.take();
                    replace(expr, chosen);
                }
            }
            ExprKind::Coalesce(items) => {
                for i in 0..items.len() {
                    self.expr(&mut items[i])?;
                    if items[i].as_const().is_some_and(|value| !value.is_null()) {
                        items.truncate(i + 1);
                        break;
                    }
                }
                self.compute(expr)?;
            }
            ExprKind::Let { var, value, body } => {
                self.expr(value)?;
                if value.as_const().is_none() && value.as_var().is_none() {
                    return self.expr(body);
                }
                let mut body = body.take();
                body.substitute(&|id| (id == var.id).then(|| Expr::clone(value)));
                self.expr(&mut body)?;
                replace(expr, body);
            }
            ExprKind::Subquery(subquery) => {
                if subquery.kind == SubqueryKind::Exists {
                    // Its select list is never computed, so `EXISTS (SELECT 1 / 0)` must not fail.
                    subquery.plan = super::column_pruning::exactly(subquery.plan.take(), &[]);
                }
                self.plan(&mut subquery.plan)?;
                expr.children_mut().into_iter().try_for_each(|child| self.expr(child))?;
            }
            _ => {
                expr.children_mut().into_iter().try_for_each(|child| self.expr(child))?;
                self.compute(expr)?;
                simplify(expr);
                unwrap_cast(expr, self.compute);
            }
        }
        Ok(())
    }

    /// Replaces an expression of constants by its value.
    fn compute(&self, expr: &mut Expr) -> Result<()> {
        let volatility = match &expr.kind {
            ExprKind::Call(call) if matches!(call.function.body, Body::Set(_)) => Volatility::Volatile,
            ExprKind::Call(call) => call.function.volatility,
            _ => Volatility::Immutable,
        };
        let is_strict = match &expr.kind {
            ExprKind::Call(call) => call.function.strict && matches!(call.function.body, Body::Scalar(_)),
            ExprKind::Compare(comparison, ..) => {
                !matches!(comparison, Comparison::Distinct | Comparison::NotDistinct)
            }
            _ => false,
        };
        if is_strict && expr.children().iter().any(|child| child.as_const() == Some(&Value::Null)) {
            expr.kind = ExprKind::Const(Value::Null);
            return Ok(());
        }
        if volatility == Volatility::Volatile
            || (volatility == Volatility::Stable && self.context.calls.changes_settings)
            || expr.children().iter().any(|child| child.as_const().is_none())
        {
            return Ok(());
        }
        match (self.compute)(expr) {
            Ok(value) => expr.kind = ExprKind::Const(value),
            Err(error) if volatility == Volatility::Immutable => return Err(error),
            // A stable function fails only if a row reaches it.
            Err(_) => {}
        }
        Ok(())
    }

    /// AND, which one false term decides, or OR, which one true term does.
    fn junction(&self, terms: Vec<Expr>, deciding: bool) -> Result<Expr> {
        let mut kept = Vec::with_capacity(terms.len());
        for mut term in terms {
            self.expr(&mut term)?;
            match term.kind {
                ExprKind::Const(Value::Bool(value)) if value == deciding => return Ok(term),
                ExprKind::Const(Value::Bool(_)) => {}
                ExprKind::And(nested) if !deciding => kept.extend(nested),
                ExprKind::Or(nested) if deciding => kept.extend(nested),
                _ => kept.push(term),
            }
        }
        Ok(if deciding { factor(merge_equalities(kept)) } else { Expr::all(kept) })
    }

    fn case(&self, arms: &mut Vec<(Expr, Expr)>, otherwise: &mut Expr) -> Result<()> {
        for (mut when, mut then) in std::mem::take(arms) {
            self.expr(&mut when)?;
            match when.as_const() {
                Some(Value::Bool(true)) => {
                    *otherwise = then;
                    break;
                }
                Some(_) => {}
                None => {
                    self.expr(&mut then)?;
                    arms.push((when, then));
                }
            }
        }
        self.expr(otherwise)
    }
}

/// Puts in an expression of the same layout, keeping the type.
fn replace(expr: &mut Expr, with: Expr) {
    let keeps_meaning = with.ty == expr.ty || with.as_const().is_some();
    expr.kind = if keeps_meaning { with.kind } else { ExprKind::Relabel(Box::new(with)) };
}

fn simplify(expr: &mut Expr) {
    match &mut expr.kind {
        ExprKind::Not(inner) => {
            if let ExprKind::Not(twice) = &mut inner.kind {
                *expr = twice.take();
            }
        }
        ExprKind::Compare(Comparison::Equal, test, truth)
            if matches!(test.kind, ExprKind::Call(_)) && truth.as_const() == Some(&Value::Bool(true)) =>
        {
            *expr = test.take();
        }
        ExprKind::CompareArray(comparison, quantifier, value, array) => {
            let Some(items @ [_, ..]) = array.as_const().and_then(Value::as_list) else { return };
            let negated = match (comparison, quantifier) {
                (Comparison::Equal, Quantifier::Any) => false,
                (Comparison::NotEqual, Quantifier::All) => true,
                _ => return,
            };
            let items = items.iter().map(|item| Expr::constant(item.clone(), value.ty.clone())).collect();
            let among = Expr::predicate(ExprKind::InList(Box::new(value.take()), items));
            *expr = if negated { among.negated() } else { among };
        }
        _ => {}
    }
}

/// Turns `x = 1 OR x = 2` into `x IN (1, 2)`.
pub(super) fn merge_equalities(arms: Vec<Expr>) -> Vec<Expr> {
    let is_plain =
        |value: &Expr, item: &Expr| value.unlabelled().as_var().is_some() && item.as_const().is_some();
    let mut merged: Vec<Expr> = Vec::new();
    for arm in arms {
        if let ExprKind::Compare(Comparison::Equal, value, item) = &arm.kind
            && is_plain(value, item)
            && let Some(last) = merged.last_mut()
        {
            match &mut last.kind {
                ExprKind::InList(earlier, items) if earlier == value => {
                    items.push(Expr::clone(item));
                    continue;
                }
                ExprKind::Compare(Comparison::Equal, earlier, first)
                    if earlier == value && is_plain(earlier, first) =>
                {
                    last.kind = ExprKind::InList(value.clone(), vec![first.take(), Expr::clone(item)]);
                    continue;
                }
                _ => {}
            }
        }
        merged.push(arm);
    }
    merged
}

/// Turns `(a AND b) OR (a AND c)` into `a AND (b OR c)`, since `a` may be a join's key.
fn factor(arms: Vec<Expr>) -> Expr {
    let Some(ExprKind::And(first)) = arms.first().map(|arm| &arm.kind) else { return Expr::any(arms) };
    let has = |arm: &Expr, term: &Expr| matches!(&arm.kind, ExprKind::And(terms) if terms.contains(term));
    let is_shared = |term: &&Expr| term.is_harmless() && arms[1..].iter().all(|arm| has(arm, term));
    let mut shared: Vec<_> = first.iter().take(MAX_FACTORED_TERMS).filter(is_shared).cloned().collect();
    if shared.is_empty() {
        return Expr::any(arms);
    }
    let rest = |arm: Expr| {
        Expr::all(arm.into_conjuncts().into_iter().filter(|term| !shared.contains(term)).collect())
    };
    let rests = Expr::any(arms.into_iter().map(rest).collect());
    shared.push(rests);
    Expr::all(shared)
}
