//! The dependent join: finds the outer values that a subquery uses, and joins its keyed rows to the outer rows.

use seine_functions::{has_keys, is_own_key};
use seine_plan::{
    Comparison, CteId, Expr, ExprKind, JoinKind, Plan, SideEffects, SubqueryKind, Var, VarSet, Vars, cast,
};
use seine_types::{Result, Type};

use super::nodes::{
    ascending, case, column_for, distinct, exprs_of, has_order, named, numbered, subquery, vars_of,
};
use super::pull_up::is_spatial;
use super::push_down::{Keyed, PushDown};
use super::{Decorrelator, uses};
use crate::rewrite::filter_pushdown::push;

/// For up to this many outer rows, looking each one up in an index is as fast as a join, and may stop sooner.
const MAX_LOOKED_UP_ROWS: f64 = 16.0;
/// Further subqueries of one node stay subplans, which bounds the depth of the plan.
const MAX_JOINS: usize = 100;

/// The input of a node, while the node's subqueries are joined to it.
pub(super) struct OuterRows {
    pub(super) plan: Plan,
    /// Its columns that need not be kept.
    unneeded: VarSet,
    estimated_rows: f64,
    /// Neither it nor the node makes calls whose order can be told.
    pub(super) has_no_effects: bool,
    /// It is generated for a LIMIT, so it may have no end, and must not be read ahead.
    pub(super) may_be_endless: bool,
    /// Numbers the rows, if they had an order that must be restored after the joins.
    place: Option<Var>,
    joins: usize,
}

impl OuterRows {
    pub(super) fn join(&mut self, kind: JoinKind, right: Plan, on: Expr, vars: &mut Vars) {
        self.remember_order(kind, vars);
        self.plan = self.plan.take().join(kind, right, on);
    }

    fn remember_order(&mut self, kind: JoinKind, vars: &mut Vars) {
        self.joins += 1;
        let only_filters = matches!(kind, JoinKind::Semi | JoinKind::Anti);
        if self.place.is_none() && if only_filters { self.plan.is_ordered() } else { has_order(&self.plan) } {
            let (plan, place) = numbered(self.plan.take(), vars);
            self.plan = plan;
            self.place = Some(place);
        }
    }

    pub(super) fn finish(self) -> Plan {
        match self.place {
            Some(place) => Plan::Sort { input: Box::new(self.plan), keys: vec![ascending(place.expr())] },
            None => self.plan,
        }
    }
}

/// The conditions, in order, under which an outer row does not reach a subquery.
#[derive(Clone, Default)]
pub(super) struct Reach {
    exits: Vec<Expr>,
}

impl Reach {
    pub(super) fn unless(&mut self, exit: Expr) {
        self.exits.push(exit);
    }

    /// Whether the conditions can be computed a second time.
    pub(super) fn is_known(&self) -> bool {
        !self.exits.iter().any(|exit| exit.is_volatile() || exit.has_subquery())
    }

    /// `value` for the rows that get here, and NULL for the rest.
    pub(super) fn only(&self, value: Expr) -> Expr {
        case(self.exits.iter().map(|exit| (exit.clone(), Expr::null(value.ty.clone()))).collect(), value)
    }
}

/// The distinct outer values that a subquery is asked for. They are read from a CTE that holds the outer rows.
pub(super) struct Domain {
    cte: CteId,
    /// The columns of the CTE.
    columns: Vec<Var>,
    /// The position among them of each outer value.
    positions: Vec<usize>,
    /// The last column is true for the rows that reach the subquery.
    has_reach: bool,
    pub(super) is_used: bool,
}

impl Domain {
    /// Its rows and their columns, with new variables.
    pub(super) fn scan(&mut self, vars: &mut Vars) -> (Plan, Vec<Var>) {
        let (rows, values) = self.reaching_rows(vars);
        let keys = named(values, vars);
        let columns = vars_of(&keys);
        (distinct(rows, keys), columns)
    }

    fn reaching_rows(&mut self, vars: &mut Vars) -> (Plan, Vec<Expr>) {
        self.is_used = true;
        let columns: Vec<_> = self.columns.iter().map(|column| column_for(&column.expr(), vars)).collect();
        let values = self.positions.iter().map(|&position| columns[position].expr()).collect();
        let reached = columns.last().filter(|_| self.has_reach).map(Var::expr);
        (Plan::CteScan { id: self.cte, columns }.filter(Vec::from_iter(reached)), values)
    }

    /// A plan that is not even started if the domain is empty, since a join may read its inner side first.
    fn gate(&mut self, plan: Plan, vars: &mut Vars) -> Plan {
        let is_asked = subquery(SubqueryKind::Exists, self.reaching_rows(vars).0, Type::Bool);
        let count = case(vec![(is_asked, Expr::null(Type::Int8))], Expr::constant(0, Type::Int8));
        Plan::Limit { input: Box::new(plan), offset: None, count: Some(count), ties: Vec::new() }
    }
}

impl Decorrelator<'_> {
    /// `exprs` are those of the node above, which uses the columns in `used`.
    pub(super) fn outer_rows(&mut self, plan: Plan, used: &VarSet, exprs: &[&Expr]) -> Result<OuterRows> {
        let mut effects = SideEffects::of_exprs(exprs.iter().copied(), self.context);
        effects.extend(&SideEffects::of_plan(&plan, self.context));
        let mut is_generated = |node: &Plan| match node {
            Plan::Expand { input, .. } => **input == Plan::unit(),
            _ => matches!(node, Plan::Recursive { .. }),
        };
        Ok(OuterRows {
            may_be_endless: self.may_stop_early && plan.contains_node(&mut is_generated),
            unneeded: &plan.column_ids() - used,
            estimated_rows: self.estimator.rows(&plan)?,
            has_no_effects: effects.is_empty(),
            place: None,
            joins: 0,
            plan,
        })
    }

    /// Whether a subquery is to be run for each outer row.
    pub(super) fn stays_subplan(&self, plan: &Plan, outer: &OuterRows) -> bool {
        let columns = outer.plan.column_ids();
        // The catalogs have no statistics to plan joins by.
        let reads_catalog = plan
            .contains_node(&mut |node| matches!(node, Plan::System { view, .. } if view.0.spool().is_none()));
        !outer.has_no_effects
            || outer.may_be_endless
            || outer.joins >= MAX_JOINS
            || outer.estimated_rows <= 1.0
            || outer.estimated_rows <= MAX_LOOKED_UP_ROWS && self.is_looked_up(plan, &columns)
            || reads_catalog
            || plan.is_volatile()
            || plan.contains(&|expr| is_spatial(expr, &columns))
    }

    /// Whether it compares an indexed column with an outer value.
    fn is_looked_up(&self, plan: &Plan, outer: &VarSet) -> bool {
        let mut indexed = VarSet::new();
        plan.contains_node(&mut |node| {
            if let Plan::Scan(scan) = node
                && let Ok(members) = self.context.snapshot.members(scan.table())
            {
                let ids = scan.columns.iter().map(|(var, _)| var.id);
                indexed.extend(
                    ids.filter(|&id| scan.stored_position(id).is_some_and(|at| members.is_indexed(at))),
                );
            }
            false
        });
        plan.contains(&|expr| {
            matches!(expr.kind, ExprKind::Compare(..)) && uses(expr, &indexed) && uses(expr, outer)
        })
    }

    /// Joins the outer rows with what `push_down` makes of a subquery, on its keys and `on`. `None` if the subquery
    /// cannot be decorrelated, in which case the outer rows are as they were.
    pub(super) fn dependent_join(
        &mut self,
        outer: &mut OuterRows,
        kind: JoinKind,
        mut plan: Plan,
        on: Expr,
        reach: &Reach,
        push_down: impl FnOnce(&mut PushDown<'_, '_>, Plan) -> Option<Keyed>,
    ) -> Option<()> {
        let may_fail = self.plan_may_fail(&plan) || self.may_fail(&on);
        if may_fail {
            reach.is_known().then_some(())?;
            // The domain is joined where the outer values are used, which must be below what may fail.
            plan = push(plan, Vec::new());
        }
        let mut finder =
            ParameterFinder { outer: outer.plan.column_ids(), parameters: Vec::new(), vars: self.vars };
        finder.replace_in_plan(&mut plan)?;
        let parameters = finder.parameters;

        let mut computed = Vec::new();
        let mut columns = outer.plan.columns();
        columns.retain(|column| !outer.unneeded.contains(&column.id));
        let mut positions = Vec::new();
        for (var, value) in &parameters {
            positions.push(columns.iter().position(|column| column.expr() == *value).unwrap_or_else(|| {
                computed.push((var.clone(), value.clone()));
                columns.push(var.clone());
                columns.len() - 1
            }));
        }
        let has_reach = !reach.exits.is_empty() && reach.is_known();
        // The rows' numbers get their column only once the join is sure to be made.
        let needs_place = outer.place.is_none() && has_order(&outer.plan);
        let place_position = columns.len();
        if needs_place {
            columns.push(self.vars.fresh("place", Type::Int8));
        }
        if has_reach {
            let reached = self.vars.fresh("reached", Type::Bool);
            // False, since after a NULL an AND still computes its other terms.
            let exits = reach.exits.iter().map(|exit| (exit.clone(), Expr::boolean(false)));
            computed.push((reached.clone(), case(exits.collect(), Expr::boolean(true))));
            columns.push(reached);
        }

        let domain = Domain { cte: self.vars.fresh_cte(), columns, positions, has_reach, is_used: false };
        let mut pusher = PushDown::new(self, vars_of(&parameters), domain, may_fail);
        let keyed = push_down(&mut pusher, plan)?;
        let mut domain = pusher.domain;
        let on_keys = |values: Vec<Expr>| {
            let mut terms = equal_keys(values, exprs_of(&keyed.keys), keyed.has_no_null_keys);
            terms.extend(on.into_conjuncts());
            Expr::all(terms)
        };
        if !domain.is_used {
            let on = on_keys(parameters.into_iter().map(|(_, value)| value).collect());
            outer.join(kind, keyed.plan, on, self.vars);
            return Some(());
        }
        if self.is_in_recursion {
            return None;
        }

        outer.remember_order(JoinKind::Left, self.vars);
        if let Some(place) = outer.place.clone().filter(|_| needs_place) {
            domain.columns[place_position] = place;
        }
        let on = on_keys(domain.positions.iter().map(|&position| domain.columns[position].expr()).collect());
        let rows = if may_fail { domain.gate(keyed.plan, self.vars) } else { keyed.plan };
        let definition =
            outer.plan.take().extend(computed).project(named(exprs_of(&domain.columns), self.vars));
        // Only a cancel can fail here, and the next check finds that again.
        _ = self.estimator.define_cte(domain.cte, &definition);
        let body = Plan::CteScan { id: domain.cte, columns: domain.columns }.join(kind, rows, on);
        outer.plan = Plan::With { id: domain.cte, definition: Box::new(definition), body: Box::new(body) };
        Some(())
    }
}

/// NULL is an outer value like any other, but plain equality is faster where one side has none.
pub(super) fn equal_keys(left: Vec<Expr>, right: Vec<Expr>, has_no_nulls: bool) -> Vec<Expr> {
    let comparison = if has_no_nulls { Comparison::Equal } else { Comparison::NotDistinct };
    left.into_iter().zip(right).map(|(left, right)| Expr::compare(comparison, left, right)).collect()
}

/// Replaces a subquery's largest expressions of the outer row alone by *parameters*.
struct ParameterFinder<'a> {
    outer: VarSet,
    parameters: Vec<(Var, Expr)>,
    vars: &'a mut Vars,
}

impl ParameterFinder<'_> {
    /// `None` if an outer value cannot be grouped.
    fn replace_in_plan(&mut self, plan: &mut Plan) -> Option<()> {
        plan.exprs_mut().into_iter().try_for_each(|expr| self.replace(expr, false))?;
        plan.inputs_mut().into_iter().try_for_each(|input| self.replace_in_plan(input))
    }

    fn replace(&mut self, expr: &mut Expr, is_compared: bool) -> Option<()> {
        let used = expr.free_vars();
        if used.is_disjoint(&self.outer) {
            return Some(());
        }
        let can_group = has_keys(&expr.ty) && (is_compared || expr.ty != Type::Char(None));
        if used.is_subset(&self.outer) && can_group && !expr.may_fail() && !expr.has_subquery() {
            // 1.0 and 1.00 are equal, but may give different results. Their texts keep them apart in the domain.
            if !is_compared && !are_equal_values_identical(&expr.ty) {
                self.parameter_for(cast::known(expr.clone(), &Type::Text));
            }
            *expr = self.parameter_for(expr.clone());
            return Some(());
        }
        match &mut expr.kind {
            ExprKind::Var(_) => return None,
            ExprKind::Subquery(subquery) => self.replace_in_plan(&mut subquery.plan)?,
            _ => {}
        }
        let compares = matches!(expr.kind, ExprKind::Compare(..));
        expr.children_mut().into_iter().try_for_each(|child| self.replace(child, compares))
    }

    fn parameter_for(&mut self, value: Expr) -> Expr {
        if let Some((parameter, _)) = self.parameters.iter().find(|(_, known)| *known == value) {
            return parameter.expr();
        }
        let parameter = column_for(&value, self.vars);
        self.parameters.push((parameter.clone(), value));
        parameter.expr()
    }
}

fn are_equal_values_identical(ty: &Type) -> bool {
    match ty {
        Type::Array(element) => are_equal_values_identical(element),
        Type::Enum(_) | Type::Char(Some(_)) => true,
        _ => is_own_key(ty),
    }
}
