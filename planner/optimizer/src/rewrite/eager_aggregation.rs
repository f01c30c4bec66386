//! Groups the rows of one side of a join before the join (Yan and Larson, "Eager Aggregation and Lazy
//! Aggregation", 1995).
//!
//! If all the aggregates' arguments come from one part of a tree of joins, that part can be grouped by the columns
//! that the rest needs of it. The joins then see one row for each group, and the grouping on top merges the partial
//! results, each as often as the joins repeat it. It pays where many rows share their join keys.

use seine_functions::aggregates::AggregateTag;
use seine_functions::{FunctionTag, is_own_key};
use seine_plan::{Aggregate, AggregateCall, Expr, ExprKind, JoinKind, Plan, Var, VarSet};
use seine_types::{NumericForm, Result, Type, Value};

use super::column_pruning::exactly;
use super::filter_pushdown::restated;
use crate::join_order::is_renaming;
use crate::state::Optimizer;

/// The early grouping must make the rows at least this many times fewer.
const MIN_ROWS_PER_GROUP: f64 = 8.0;
/// Or this many, if the grouping on top has several keys of text, which are slow to hash.
const MIN_ROWS_PER_GROUP_BY_TEXT: f64 = 4.0;
/// And the joins above it must keep at least this fraction of them, or they are the cheaper way to lose rows.
const MIN_KEPT_FRACTION: f64 = 0.5;
/// A value this long leaves room for the sum of any number of rows.
const MAX_SAFE_DIGITS: i32 = 26;
/// Each level of the tree is estimated anew, so the search ends here.
const MAX_DEPTH: usize = 32;

pub(super) fn group_before_join(optimizer: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    let Plan::Aggregate(aggregate) = plan else { return Ok(()) };
    let mut top = &*aggregate.input;
    while let Plan::Project { input, .. } = top {
        top = input;
    }
    if !matches!(top, Plan::Join { .. }) || !aggregate.calls.iter().all(|(_, call)| can_run_early(call)) {
        return Ok(());
    }
    let rows = optimizer.estimator.rows(&aggregate.input)?;
    if !optimizer.is_large(rows) || plan.is_volatile() {
        return Ok(());
    }
    let columns = plan.columns();
    let mut rewritten = plan.clone();
    skip_renamings(&mut rewritten);
    let Plan::Aggregate(Aggregate { input, keys, calls, .. }) = &mut rewritten else { return Ok(()) };
    let text_keys =
        keys.iter().filter(|(var, _)| matches!(var.ty, Type::Text | Type::Varchar(_) | Type::Char(_)));
    let min_reduction = if text_keys.count() > 2 { MIN_ROWS_PER_GROUP_BY_TEXT } else { MIN_ROWS_PER_GROUP };
    let mut search = Search { min_reduction, optimizer, calls, arguments: VarSet::new(), joined_rows: rows };
    for (_, call) in search.calls.iter() {
        call.arguments.iter().chain(&call.filter).for_each(|expr| expr.add_free_vars(&mut search.arguments));
    }
    let mut needed = VarSet::new();
    keys.iter().for_each(|(_, key)| key.add_free_vars(&mut needed));
    if search.group_within(input, &needed, false, 0)? {
        *plan = exactly(rewritten, &columns);
    }
    Ok(())
}

/// It will see rows that the joins would have dropped, so it must not fail on any.
fn can_run_early(call: &AggregateCall) -> bool {
    // A sum of decimals fails past 38 digits, which the dropped rows' values could reach if they may be long.
    let is_short = |value: &Expr| match &value.ty {
        Type::Numeric(form) => form.fixed_scale().is_none() || whole_digits(value).is_some(),
        ty => matches!(ty, Type::Int2 | Type::Int4 | Type::Int8),
    };
    let never_fails = match call.function.tag {
        Some(AggregateTag::Count | AggregateTag::Min | AggregateTag::Max) => true,
        Some(AggregateTag::Sum | AggregateTag::Average) => is_short(&call.arguments[0]),
        _ => false,
    };
    let is_safe = |expr: &Expr| (!expr.may_fail() && !expr.has_subquery()) || is_short_arithmetic(expr);
    never_fails && call.can_split() && call.arguments.iter().chain(&call.filter).all(is_safe)
}

/// Whether it is decimal arithmetic, such as `price * (1 - discount)`, whose operands are too short to overflow.
fn is_short_arithmetic(expr: &Expr) -> bool {
    if let ExprKind::Call(call) = &expr.kind
        && let (Some(FunctionTag::Divide), [dividend, divisor]) = (call.function.tag, &call.arguments[..])
    {
        let is_nonzero = matches!(divisor.as_const(), Some(Value::Decimal(digits)) if *digits != 0);
        return is_nonzero && whole_digits(dividend).is_some();
    }
    whole_digits(expr).is_some()
}

/// The most digits before the point of a sum or product of decimal columns and constants. `None` for anything else,
/// and if a step could have more than [`MAX_SAFE_DIGITS`] in all.
fn whole_digits(expr: &Expr) -> Option<i32> {
    let Type::Numeric(form) = &expr.ty else { return None };
    let scale = i32::from(form.fixed_scale()?);
    let digits = match (&expr.kind, form) {
        (ExprKind::Relabel(inner), _) => whole_digits(inner)?,
        (ExprKind::Var(_), NumericForm::Declared { precision, scale }) => {
            i32::from(*precision) - i32::from(*scale)
        }
        (ExprKind::Const(Value::Decimal(digits)), _) => {
            digits.unsigned_abs().max(1).ilog10() as i32 + 1 - scale
        }
        (ExprKind::Call(call), _) => match (call.function.tag?, &call.arguments[..]) {
            (FunctionTag::Add | FunctionTag::Subtract, [a, b]) => whole_digits(a)?.max(whole_digits(b)?) + 1,
            (FunctionTag::Multiply, [a, b]) => whole_digits(a)? + whole_digits(b)?,
            _ => return None,
        },
        _ => return None,
    };
    Some(digits.max(0)).filter(|digits| digits + scale <= MAX_SAFE_DIGITS)
}

/// Takes out the projections just below an aggregate that only rename columns.
fn skip_renamings(plan: &mut Plan) {
    while let Plan::Aggregate(aggregate) = plan
        && let Plan::Project { input, columns } = &mut *aggregate.input
        && columns.iter().all(is_renaming)
    {
        let sources = std::mem::take(columns);
        *aggregate.input = input.take();
        for expr in plan.exprs_mut() {
            *expr = restated(&[expr.take()], &sources).remove(0);
        }
    }
}

struct Search<'a, 'o> {
    optimizer: &'a mut Optimizer<'o>,
    calls: &'a mut Vec<(Var, AggregateCall)>,
    /// The variables that the calls use.
    arguments: VarSet,
    /// The rows of the whole tree.
    joined_rows: f64,
    min_reduction: f64,
}

impl Search<'_, '_> {
    /// Groups the lowest part of `plan` where that pays, if any. `needed` is what the nodes above use of it, apart
    /// from the calls. `is_padded` tells that an outer join above may put NULLs in its place.
    fn group_within(
        &mut self,
        plan: &mut Plan,
        needed: &VarSet,
        is_padded: bool,
        depth: usize,
    ) -> Result<bool> {
        match plan {
            _ if depth > MAX_DEPTH => Ok(false),
            Plan::Project { input, columns } if columns.iter().all(|(var, expr)| var.expr() == *expr) => {
                let is_grouped = self.group_within(input, needed, is_padded, depth + 1)?;
                if is_grouped {
                    *plan = input.take();
                }
                Ok(is_grouped)
            }
            Plan::Join { kind, left, right, on } if right.free_vars().is_empty() => {
                let needed = needed | &on.free_vars();
                // A padded row has no partial result, so it counts only if the calls would ignore it anyway.
                let ignores_padding = |(_, call): &(Var, AggregateCall)| {
                    call.filter.is_none()
                        && call.arguments.first().is_some_and(|value| value.as_var().is_some())
                };
                let right_padded = match kind {
                    JoinKind::Inner => Some(is_padded),
                    JoinKind::Left => self.calls.iter().all(ignores_padding).then_some(true),
                    JoinKind::Semi | JoinKind::Anti => None,
                    _ => return Ok(false),
                };
                for (side, is_padded) in [(left, Some(is_padded)), (right, right_padded)] {
                    if let Some(is_padded) = is_padded
                        && self.arguments.is_subset(&side.column_ids())
                        && (self.group_within(side, &needed, is_padded, depth + 1)?
                            || self.group(side, &needed, is_padded)?)
                    {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }

    fn group(&mut self, plan: &mut Plan, needed: &VarSet, is_padded: bool) -> Result<bool> {
        let columns = Vec::from_iter(plan.columns().into_iter().filter(|var| needed.contains(&var.id)));
        // Without a key there would be a group even of no rows. And values that are equal but not the same, as 0
        // and -0 are, could fare differently above.
        if columns.is_empty() || !columns.iter().all(|var| is_own_key(&var.ty)) {
            return Ok(false);
        }
        let keys = Vec::from_iter(columns.iter().map(Var::expr));
        let rows = self.optimizer.estimator.rows(plan)?;
        let groups = self.optimizer.estimator.groups(&keys, rows)?;
        // A join that multiplies rows makes even a small reduction worth while.
        let saved_rows = rows.max(self.joined_rows.min(rows * self.min_reduction / 2.0));
        if groups * self.min_reduction > saved_rows || self.joined_rows < rows * MIN_KEPT_FRACTION {
            return Ok(false);
        }
        let vars = &mut *self.optimizer.vars;
        let keys = Vec::from_iter(columns.iter().map(|var| (vars.twin(var, var.ty.clone()), var.expr())));
        let mut outputs = Vec::from_iter(columns.into_iter().zip(keys.iter().map(|(var, _)| var.expr())));
        let mut partial_calls = Vec::new();
        for (result, call) in self.calls.iter_mut() {
            let (state, partial) = call.split_off(result, vars);
            call.filter = is_padded.then(|| state.expr().null_test().negated());
            outputs.push((state.clone(), state.expr()));
            partial_calls.push((state, partial));
        }
        let partial = Aggregate { input: Box::new(plan.take()), keys, sets: None, calls: partial_calls };
        *plan = Plan::Aggregate(partial).project(outputs);
        Ok(true)
    }
}
