//! Turns `a = b OR (a IS NULL AND b IS NULL)`, which BI tools write, into `a IS NOT DISTINCT FROM b`, which can be
//! a hash join's key. The first is NULL where the second is false, so only a condition's own terms are changed.

use seine_plan::{Comparison, Expr, ExprKind, Plan};

use crate::bounds::arithmetic::uncast;

pub(crate) fn rewrite(plan: &mut Plan) {
    if let Plan::Filter { predicate, .. } | Plan::Join { on: predicate, .. } = plan {
        rewrite_term(predicate);
    }
    plan.inputs_mut().into_iter().for_each(rewrite);
}

fn rewrite_term(term: &mut Expr) {
    match &mut term.kind {
        ExprKind::And(terms) => terms.iter_mut().for_each(rewrite_term),
        ExprKind::Or(arms) => {
            if let [a, b] = &arms[..]
                && let Some(rewritten) = not_distinct(a, b).or_else(|| not_distinct(b, a))
            {
                *term = rewritten;
            }
        }
        _ => {}
    }
}

fn not_distinct(equality: &Expr, both_null: &Expr) -> Option<Expr> {
    let (ExprKind::Compare(Comparison::Equal, a, b), ExprKind::And(tests)) =
        (&equality.kind, &both_null.kind)
    else {
        return None;
    };
    let [first, second] = &tests[..] else { return None };
    let tests_null = |test: &Expr, operand| matches!(&test.kind, ExprKind::IsNull(value) if uncast(value) == uncast(operand));
    let is_same =
        tests_null(first, a) && tests_null(second, b) || tests_null(first, b) && tests_null(second, a);
    // A column that is compared with a constant or a parameter is better served by its index as it is.
    let has_columns = !a.free_vars().is_empty() && !b.free_vars().is_empty();
    (is_same && has_columns && !equality.is_volatile())
        .then(|| Expr::compare(Comparison::NotDistinct, Expr::clone(a), Expr::clone(b)))
}
