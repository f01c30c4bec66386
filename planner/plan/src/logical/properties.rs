//! Facts about expressions and plans that decide whether a rewrite is safe. Each errs on the safe side.

use seine_functions::Fallibility;
use seine_types::Type;

use crate::cast::{self, Context};
use crate::{Aggregate, Call, Comparison, Expr, ExprKind, JoinKind, Plan, Var, VarId, VarSet};

impl JoinKind {
    /// What EXPLAIN puts before "Join".
    pub fn word(self) -> String {
        if self == Self::Inner { String::new() } else { format!("{self:?} ") }
    }
}

impl Expr {
    /// The expression whose bits these are.
    pub fn unlabelled(&self) -> &Expr {
        match &self.kind {
            ExprKind::Relabel(inner) => inner.unlabelled(),
            _ => self,
        }
    }

    /// Whether it is cheap and cannot fail, so that it may be computed for rows that do not need it.
    pub fn is_harmless(&self) -> bool {
        !self.contains(&|expr| {
            matches!(
                expr.kind,
                ExprKind::Call(_) | ExprKind::Subquery(_) | ExprKind::Subplan(_) | ExprKind::OnlyRow { .. }
            )
        })
    }

    /// Whether a call in it may raise an error for some rows and not for others.
    pub fn may_fail(&self) -> bool {
        self.contains(&|expr| match &expr.kind {
            ExprKind::Call(call) if cast::is_cast(expr) => !is_total_cast(&call.arguments[0].ty, &expr.ty),
            ExprKind::Call(call) => !is_total(call),
            kind => matches!(kind, ExprKind::OnlyRow { .. }),
        })
    }

    /// The left and the right key, if this compares something from each side of a join.
    pub fn as_join_key(
        &self,
        comparison: Comparison,
        left: &VarSet,
        right: &VarSet,
    ) -> Option<(&Expr, &Expr)> {
        let ExprKind::Compare(found, a, b) = &self.kind else { return None };
        if *found != comparison || self.is_volatile() {
            return None;
        }
        let sides = |expr: &Expr| {
            let used = expr.free_vars();
            (!used.is_disjoint(left), !used.is_disjoint(right))
        };
        match (sides(a), sides(b)) {
            ((true, false), (false, true)) => Some((a, b)),
            ((false, true), (true, false)) => Some((b, a)),
            _ => None,
        }
    }

    /// Whether it cannot be true when all of these variables are NULL.
    pub fn rejects_nulls(&self, nulls: &VarSet) -> bool {
        match &self.kind {
            ExprKind::And(terms) => terms.iter().any(|term| term.rejects_nulls(nulls)),
            ExprKind::Or(terms) => terms.iter().all(|term| term.rejects_nulls(nulls)),
            ExprKind::Not(inner) => match &inner.kind {
                ExprKind::IsNull(value) => value.is_null_with(nulls),
                _ => inner.is_null_with(nulls),
            },
            _ => self.is_null_with(nulls),
        }
    }

    fn is_null_with(&self, nulls: &VarSet) -> bool {
        match &self.kind {
            ExprKind::Var(id) => nulls.contains(id),
            ExprKind::Relabel(inner) | ExprKind::Not(inner) | ExprKind::InList(inner, _) => {
                inner.is_null_with(nulls)
            }
            ExprKind::Compare(Comparison::Distinct | Comparison::NotDistinct, ..) => false,
            ExprKind::Compare(_, a, b) => a.is_null_with(nulls) || b.is_null_with(nulls),
            ExprKind::Call(call) => {
                call.function.strict && call.arguments.iter().any(|a| a.is_null_with(nulls))
            }
            _ => false,
        }
    }
}

fn is_total_cast(from: &Type, to: &Type) -> bool {
    *to == Type::Text
        || matches!(from, Type::Timestamp(_) | Type::TimestampTz(_))
        // Text becomes a `regclass` implicitly, and may name nothing.
        || cast::context(from, to) == Some(Context::Implicit) && !matches!(to, Type::Reg(_))
}

/// Whether a call gives a result for every row, if it gives one for any.
fn is_total(call: &Call) -> bool {
    let mut texts = call.arguments.iter().filter(|argument| argument.ty == Type::Text);
    match call.function.fallibility {
        Fallibility::Never => true,
        Fallibility::UnlessTextIsConstant => texts.all(|text| text.as_const().is_some()),
        Fallibility::UnlessTestingConstants => tests_against_constants(call),
        Fallibility::Possible => false,
    }
}

/// As `name LIKE 'a%'` does. Scans use such tests to skip rows, so they must stay plain filters.
fn tests_against_constants(call: &Call) -> bool {
    let varying = call.arguments.iter().filter(|argument| argument.as_const().is_none()).count();
    // Text that varies in a later place may be a pattern, and a malformed one.
    varying == 1
        && (call.arguments[0].as_const().is_none() || call.arguments.iter().all(|a| a.ty != Type::Text))
}

impl Plan {
    /// Whether it gives rows in the order of an ORDER BY, which its consumer may be relying on.
    pub fn is_ordered(&self) -> bool {
        match self {
            Self::Sort { .. } => true,
            Self::Filter { input, .. }
            | Self::Project { input, .. }
            | Self::Limit { input, .. }
            | Self::DistinctOn { input, .. }
            | Self::Expand { input, .. }
            | Self::With { body: input, .. } => input.is_ordered(),
            _ => false,
        }
    }

    /// The scan's column that this one copies, if leaving rows out there only leaves out rows with the
    /// same values here.
    pub fn scanned_as(&self, id: VarId) -> Option<VarId> {
        let source = |columns: &[(Var, Expr)]| {
            columns.iter().find(|(var, expr)| var.id == id && var.ty == expr.ty)?.1.as_var()
        };
        match self {
            Self::Scan(scan) => scan.columns.iter().any(|(var, _)| var.id == id).then_some(id),
            Self::Project { input, columns } => input.scanned_as(source(columns)?),
            Self::Aggregate(Aggregate { input, keys, sets: None, calls: _ }) => {
                input.scanned_as(source(keys)?)
            }
            Self::Join { kind: JoinKind::Inner, left, right, .. } => {
                left.scanned_as(id).or_else(|| right.scanned_as(id))
            }
            Self::Filter { input, .. }
            | Self::Join { kind: JoinKind::Left | JoinKind::Semi | JoinKind::Anti, left: input, .. } => {
                input.scanned_as(id)
            }
            _ => None,
        }
    }

    pub fn has_join(&self) -> bool {
        matches!(self, Self::Join { .. }) || self.inputs().into_iter().any(Self::has_join)
    }

    /// Whether it reads a CTE anywhere. Such a plan can give other rows with the same outer values.
    pub fn reads_cte(&self) -> bool {
        let in_subquery = |expr: &Expr| expr.as_subquery().is_some_and(|subquery| subquery.plan.reads_cte());
        matches!(self, Self::CteScan { .. })
            || self.inputs().into_iter().any(Self::reads_cte)
            || self.exprs().into_iter().any(|expr| expr.contains(&in_subquery))
    }
}
