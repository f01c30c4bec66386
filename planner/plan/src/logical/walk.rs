//! Walks over plans and expressions. Each list of children is written once, for both kinds of borrow.

use std::collections::BTreeSet;

use seine_functions::Volatility;

use crate::{
    Aggregate, Expr, ExprKind, FrameBound, Plan, Spatial, Subquery, SubqueryKind, Var, VarId, Window,
};

pub type VarSet = BTreeSet<VarId>;

macro_rules! expr_children {
    ($name:ident $(, $m:tt)?) => {
        /// The expressions directly below this one, not counting those in a subquery's plan.
        pub fn $name(& $($m)? self) -> Vec<& $($m)? Expr> {
            match & $($m)? self.kind {
                ExprKind::Var(_) | ExprKind::Const(_) | ExprKind::Parameter(_) => Vec::new(),
                ExprKind::Call(call) => (& $($m)? call.arguments).into_iter().collect(),
                ExprKind::Relabel(a)
                | ExprKind::Not(a)
                | ExprKind::IsNull(a)
                | ExprKind::Field(a, _) | ExprKind::Catch(a) => vec![a],
                ExprKind::Compare(_, a, b)
                | ExprKind::CompareArray(_, _, a, b)
                | ExprKind::TestArray { array: a, test: b, .. }
                | ExprKind::OnlyRow { rows: a, value: b }
                | ExprKind::Let { value: a, body: b, .. } => vec![a, b],
                ExprKind::InList(value, list) => [& $($m)? **value].into_iter().chain(list).collect(),
                ExprKind::And(items)
                | ExprKind::Or(items)
                | ExprKind::Coalesce(items)
                | ExprKind::Array(items)
                | ExprKind::Record(items) => items.into_iter().collect(),
                ExprKind::Case { arms, otherwise } => {
                    let arms = arms.into_iter().flat_map(|(when, then)| [when, then]);
                    arms.chain([& $($m)? **otherwise]).collect()
                }
                ExprKind::Subquery(subquery) => match & $($m)? subquery.kind {
                    SubqueryKind::Any(test) => vec![test],
                    SubqueryKind::Scalar | SubqueryKind::Exists | SubqueryKind::Array => Vec::new(),
                },
                ExprKind::Subplan(call) => match & $($m)? call.kind {
                    SubqueryKind::Any(test) => vec![test],
                    SubqueryKind::Scalar | SubqueryKind::Exists | SubqueryKind::Array => Vec::new(),
                },
            }
        }
    };
}

macro_rules! plan_children {
    ($inputs:ident, $exprs:ident $(, $m:tt)?) => {
        pub fn $inputs(& $($m)? self) -> Vec<& $($m)? Plan> {
            match self {
                Self::Scan(_) | Self::System { .. } | Self::Values { .. } | Self::CteScan { .. } => Vec::new(),
                Self::Exchange(_) => Vec::new(),
                Self::Filter { input, .. }
                | Self::Project { input, .. }
                | Self::Aggregate(Aggregate { input, .. })
                | Self::Window(Window { input, .. })
                | Self::Sort { input, .. }
                | Self::Limit { input, .. }
                | Self::DistinctOn { input, .. }
                | Self::Expand { input, .. } => vec![input],
                Self::Join { left, right, .. }
                | Self::SetOperation { left, right, .. }
                | Self::With { definition: left, body: right, .. }
                | Self::Recursive { seed: left, step: right, .. } => vec![left, right],
                Self::Spatial(join) => vec![& $($m)? join.probes, & $($m)? join.candidates],
                Self::Union { inputs, .. } => inputs.into_iter().collect(),
            }
        }

        /// This node's own expressions.
        pub fn $exprs(& $($m)? self) -> Vec<& $($m)? Expr> {
            let mut found: Vec<& $($m)? Expr> = Vec::new();
            match self {
                Self::Scan(scan) => {
                    if let Some(sample) = & $($m)? scan.sample {
                        found.push(& $($m)? sample.percent);
                        found.extend(& $($m)? sample.seed);
                    }
                }
                Self::Values { rows, .. } => found.extend(rows.into_iter().flatten()),
                Self::Filter { predicate, .. } | Self::Join { on: predicate, .. } => found.push(predicate),
                Self::Project { columns, .. } => found.extend(columns.into_iter().map(|(_, expr)| expr)),
                Self::Aggregate(Aggregate { input: _, keys, sets: _, calls }) => {
                    found.extend(keys.into_iter().map(|(_, expr)| expr));
                    for (_, call) in calls {
                        found.extend(& $($m)? call.arguments);
                        found.extend((& $($m)? call.order).into_iter().map(|key| & $($m)? key.expr));
                        found.extend(& $($m)? call.filter);
                    }
                }
                Self::Window(Window { input: _, partition, order, calls }) => {
                    found.extend(partition);
                    found.extend(order.into_iter().map(|key| & $($m)? key.expr));
                    for (_, call) in calls {
                        found.extend(& $($m)? call.arguments);
                        found.extend(& $($m)? call.filter);
                        for bound in [& $($m)? call.frame.start, & $($m)? call.frame.end] {
                            if let FrameBound::Preceding(offset) | FrameBound::Following(offset) = bound {
                                found.push(offset);
                            }
                        }
                    }
                }
                Self::Spatial(join) => found = join.$exprs(),
                Self::Sort { keys, .. } => found.extend(keys.into_iter().map(|key| & $($m)? key.expr)),
                Self::Limit { input: _, offset, count, ties } => {
                    found.extend(offset.into_iter().chain(count).chain(ties));
                }
                Self::DistinctOn { keys, .. } => found.extend(keys),
                Self::Expand { calls, .. } => found.extend(calls.into_iter().map(|set| & $($m)? set.call)),
                Self::System { .. }
                | Self::Union { .. }
                | Self::SetOperation { .. }
                | Self::With { .. }
                | Self::CteScan { .. }
                | Self::Exchange(_)
                | Self::Recursive { .. } => {}
            }
            found
        }
    };
}

macro_rules! spatial_exprs {
    ($name:ident $(, $m:tt)?) => {
        pub fn $name(& $($m)? self) -> Vec<& $($m)? Expr> {
            let mut found: Vec<& $($m)? Expr> = Vec::new();
            found.push(& $($m)? self.on);
            if let Some(nearest) = & $($m)? self.nearest {
                found.extend((& $($m)? nearest.order).into_iter().map(|key| & $($m)? key.expr));
                found.push(& $($m)? nearest.after);
                if let Some(then) = & $($m)? nearest.then {
                    found.extend((& $($m)? then.order).into_iter().map(|key| & $($m)? key.expr));
                    found.push(& $($m)? then.after);
                }
            }
            let pairs = (& $($m)? self.axes).into_iter().chain(& $($m)? self.groups);
            found.extend(pairs.flat_map(|(probe, candidate)| [probe, candidate]));
            if let Some(radius) = & $($m)? self.radius {
                found.push(& $($m)? radius.limit);
            }
            found
        }
    };
}

impl<Input> Spatial<Input> {
    spatial_exprs!(exprs);
    spatial_exprs!(exprs_mut, mut);
}

impl Expr {
    expr_children!(children);
    expr_children!(children_mut, mut);

    pub fn as_subquery(&self) -> Option<&Subquery> {
        match &self.kind {
            ExprKind::Subquery(subquery) => Some(subquery),
            _ => None,
        }
    }

    /// Whether this or any expression in it passes the test, those in subqueries' plans included.
    pub fn contains(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self)
            || self.children().into_iter().any(|child| child.contains(test))
            || self.as_subquery().is_some_and(|subquery| subquery.plan.contains(test))
            || matches!(&self.kind, ExprKind::Subplan(call) if call.subplan.plan.contains(test))
    }

    pub fn is_volatile(&self) -> bool {
        self.contains(&calls_volatile)
    }

    pub fn has_subquery(&self) -> bool {
        self.contains(&|expr| matches!(expr.kind, ExprKind::Subquery(_) | ExprKind::Subplan(_)))
    }

    /// The variables that this expression needs from outside itself.
    pub fn free_vars(&self) -> VarSet {
        let mut vars = VarSet::new();
        self.add_free_vars(&mut vars);
        vars
    }

    /// Relies on variables being unique: one that is bound in here is in use nowhere else.
    pub fn add_free_vars(&self, vars: &mut VarSet) {
        self.children().into_iter().for_each(|child| child.add_free_vars(vars));
        match &self.kind {
            ExprKind::Var(id) => _ = vars.insert(*id),
            ExprKind::Let { var, .. } | ExprKind::TestArray { element: var, .. } => _ = vars.remove(&var.id),
            ExprKind::Subquery(subquery) => {
                add_outer_vars(&subquery.plan.free_vars(), &subquery.plan.columns(), vars)
            }
            ExprKind::Subplan(call) => add_outer_vars(&call.subplan.outer, &call.subplan.plan.columns, vars),
            _ => {}
        }
    }

    /// Replaces variables, inside subqueries too.
    pub fn substitute(&mut self, replace: &impl Fn(VarId) -> Option<Expr>) {
        match &mut self.kind {
            ExprKind::Var(id) => {
                if let Some(replacement) = replace(*id) {
                    *self = replacement;
                }
                return;
            }
            ExprKind::Subquery(subquery) => subquery.plan.substitute(replace),
            _ => {}
        }
        self.children_mut().into_iter().for_each(|child| child.substitute(replace));
    }

    /// Moves the expression out, leaving NULL.
    pub fn take(&mut self) -> Expr {
        let null = Expr::null(self.ty.clone());
        std::mem::replace(self, null)
    }
}

/// A subquery's own columns are bound within it, unless it only passes an outer reference on.
fn add_outer_vars(outer: &VarSet, columns: &[Var], vars: &mut VarSet) {
    columns.iter().for_each(|column| _ = vars.remove(&column.id));
    vars.extend(outer);
}

fn calls_volatile(expr: &Expr) -> bool {
    matches!(&expr.kind, ExprKind::Call(call) if call.function.volatility == Volatility::Volatile)
}

impl Plan {
    plan_children!(inputs, exprs);
    plan_children!(inputs_mut, exprs_mut, mut);

    /// Visits every node, those in subqueries too. A node's first input comes right after it.
    pub fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Plan)) {
        fn within<'a>(expr: &'a Expr, visit: &mut dyn FnMut(&'a Plan)) {
            expr.as_subquery().into_iter().for_each(|subquery| subquery.plan.visit(visit));
            expr.children().into_iter().for_each(|child| within(child, visit));
        }
        visit(self);
        self.inputs().into_iter().for_each(|input| input.visit(visit));
        self.exprs().into_iter().for_each(|expr| within(expr, visit));
    }

    /// Visits every node after all that is in it, so what `visit` puts in its place is left alone.
    pub fn visit_mut(&mut self, visit: &mut dyn FnMut(&mut Plan)) {
        fn within(expr: &mut Expr, visit: &mut dyn FnMut(&mut Plan)) {
            if let ExprKind::Subquery(subquery) = &mut expr.kind {
                subquery.plan.visit_mut(visit);
            }
            expr.children_mut().into_iter().for_each(|child| within(child, visit));
        }
        self.exprs_mut().into_iter().for_each(|expr| within(expr, visit));
        self.inputs_mut().into_iter().for_each(|input| input.visit_mut(visit));
        visit(self);
    }

    /// Whether any expression in the whole plan passes the test.
    pub fn contains(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        self.exprs().into_iter().any(|expr| expr.contains(test))
            || self.inputs().into_iter().any(|input| input.contains(test))
    }

    /// Whether any node passes the test, those of subqueries included.
    pub fn contains_node(&self, test: &mut dyn FnMut(&Plan) -> bool) -> bool {
        fn in_expr(expr: &Expr, test: &mut dyn FnMut(&Plan) -> bool) -> bool {
            expr.as_subquery().is_some_and(|subquery| subquery.plan.contains_node(test))
                || expr.children().into_iter().any(|child| in_expr(child, test))
        }
        test(self)
            || self.exprs().into_iter().any(|expr| in_expr(expr, test))
            || self.inputs().into_iter().any(|input| input.contains_node(test))
    }

    pub fn is_volatile(&self) -> bool {
        self.contains(&calls_volatile)
    }

    pub fn column_ids(&self) -> VarSet {
        self.columns().into_iter().map(|var| var.id).collect()
    }

    /// The outer references of the whole plan.
    pub fn free_vars(&self) -> VarSet {
        let mut vars = VarSet::new();
        self.exprs().into_iter().for_each(|expr| expr.add_free_vars(&mut vars));
        // Last input first, since a join's right side may use its left side's columns.
        for input in self.inputs().into_iter().rev() {
            if !vars.is_empty() {
                input.columns().iter().for_each(|column| _ = vars.remove(&column.id));
            }
            vars.extend(input.free_vars());
        }
        vars
    }

    /// Replaces uses of variables throughout the plan.
    pub fn substitute(&mut self, replace: &impl Fn(VarId) -> Option<Expr>) {
        self.exprs_mut().into_iter().for_each(|expr| expr.substitute(replace));
        self.inputs_mut().into_iter().for_each(|input| input.substitute(replace));
    }

    /// Moves the plan out, leaving an empty one.
    pub fn take(&mut self) -> Plan {
        std::mem::replace(self, Self::Values { columns: Vec::new(), rows: Vec::new() })
    }
}
