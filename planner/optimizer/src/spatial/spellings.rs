//! Restates tests of shapes and distances in the forms that a search knows.
//!
//! | Written | Becomes |
//! |---|---|
//! | `test IS TRUE`, `test = true` | `test` |
//! | `NOT ST_Disjoint(a, b)` | `ST_Intersects(a, b)` |
//! | `NOT (d > r)` | `d <= r` |
//! | `ST_Relate(a, b, pattern)` | The predicate with that pattern, or else also `ST_Intersects(a, b)` if it implies that |
//! | `a ~ b`, `a @ b` | Also `a && b` |
//!
//! Some are NULL where what was written is false, so only the terms of conditions are changed.

use seine_functions::FunctionTag;
use seine_geometry::Predicate;
use seine_plan::{Comparison, Expr, ExprKind, Plan, QueryContext};
use seine_types::{Type, Value};

use super::distance::Distance;
use super::shapes;

const NAMED_PATTERNS: [(&str, Predicate); 3] = [
    ("T*****FF*", Predicate::Contains),
    ("T**FF*FF*", Predicate::ContainsProperly),
    ("T*F**F***", Predicate::Within),
];
/// Where a pattern speaks of the interiors and boundaries of both shapes.
const MEETING_CELLS: [usize; 4] = [0, 1, 3, 4];

pub(super) fn restate_conditions(plan: &mut Plan, context: &QueryContext) {
    if let Plan::Filter { predicate, .. } | Plan::Join { on: predicate, .. } = plan {
        restate_term(predicate, context);
    }
    plan.exprs_mut().into_iter().for_each(|expr| within_subqueries(expr, context));
    plan.inputs_mut().into_iter().for_each(|input| restate_conditions(input, context));
}

fn within_subqueries(expr: &mut Expr, context: &QueryContext) {
    if let ExprKind::Subquery(subquery) = &mut expr.kind {
        restate_conditions(&mut subquery.plan, context);
    }
    expr.children_mut().into_iter().for_each(|child| within_subqueries(child, context));
}

fn restate_term(term: &mut Expr, context: &QueryContext) {
    match &mut term.kind {
        ExprKind::And(terms) => {
            terms.iter_mut().for_each(|term| restate_term(term, context));
            // A subquery's plan is restated again when it is optimized by itself.
            let mut terms = term.take().into_conjuncts();
            terms.dedup_by(|a, b| a == b && !a.is_volatile());
            *term = Expr::all(terms);
        }
        ExprKind::Or(terms) => terms.iter_mut().for_each(|term| restate_term(term, context)),
        _ => {
            if !term.contains(&Distance::is_part) {
                return;
            }
            if let Some(plainer) = without_logic(term, context) {
                *term = plainer;
                restate_term(term, context);
            } else if let Some(restated) = with_searchable_test(term, context) {
                *term = restated;
            }
        }
    }
}

fn without_logic(term: &Expr, context: &QueryContext) -> Option<Expr> {
    match &term.kind {
        ExprKind::Compare(Comparison::NotDistinct | Comparison::Equal, test, truth) => {
            match truth.as_const()? {
                Value::Bool(true) => Some(Expr::clone(test)),
                Value::Bool(false) => Some(test.clone().negated()),
                _ => None,
            }
        }
        ExprKind::Not(test) => match (&test.kind, shapes::operands(test)) {
            (ExprKind::Compare(comparison, a, b), _) if a.ty != Type::Bool => {
                Some(Expr::compare(comparison.negated(), Expr::clone(a), Expr::clone(b)))
            }
            (_, Some((Some(FunctionTag::Relates(Predicate::Disjoint)), a, b, []))) => {
                test_of(FunctionTag::Relates(Predicate::Intersects), a, b, context)
            }
            _ => None,
        },
        _ => None,
    }
}

fn with_searchable_test(term: &Expr, context: &QueryContext) -> Option<Expr> {
    let (tag, a, b, rest) = shapes::operands(term).filter(|_| !term.is_volatile() && !term.has_subquery())?;
    let implied = match (tag?, rest) {
        (FunctionTag::BoxesNest, []) => FunctionTag::BoxesOverlap,
        (FunctionTag::RelatesByPattern, [pattern]) => {
            let Value::Text(pattern) = pattern.as_const()? else { return None };
            let pattern = pattern.to_ascii_uppercase();
            if let Some((_, predicate)) = NAMED_PATTERNS.iter().find(|(named, _)| *named == pattern) {
                return test_of(FunctionTag::Relates(*predicate), a, b, context);
            }
            let is_valid = pattern.len() == 9 && pattern.bytes().all(|cell| b"TF012*".contains(&cell));
            let must_meet =
                is_valid && MEETING_CELLS.iter().any(|&cell| b"T012".contains(&pattern.as_bytes()[cell]));
            must_meet.then_some(FunctionTag::Relates(Predicate::Intersects))?
        }
        _ => return None,
    };
    Some(Expr::all(vec![test_of(implied, a, b, context)?, term.clone()]))
}

fn test_of(tag: FunctionTag, a: &Expr, b: &Expr, context: &QueryContext) -> Option<Expr> {
    let function = context.functions.tagged(tag, &[&a.ty, &b.ty])?;
    Some(Expr::call(function, vec![a.clone(), b.clone()], Type::Bool))
}
