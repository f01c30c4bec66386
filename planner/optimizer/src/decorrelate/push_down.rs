//! Pushes a dependent join down through a subquery, until what is left below it uses no outer value.
//!
//! Each node on the way is made to work on all outer values at once: it carries the keys, and where it looks at
//! several rows together, it looks only at those with the same keys.

use seine_functions::aggregates::WindowKind;
use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, SortKey, Var, VarSet, Vars, Window};
use seine_types::Type;

use super::domain::{Domain, equal_keys};
use super::nodes::{
    ascending, case, column_for, compare_with, distinct, exprs_of, has_order, is_not_null, named, numbered,
    ranked, relabelled, vars_of,
};
use super::pull_up::PulledUp;
use super::{Decorrelator, uses};

/// If each outer value may meet more rows than this, sorting all the pairs costs more than a subplan does.
const MAX_SORTED_ROWS_PER_KEY: f64 = 100.0;

/// The rows of a part of a subquery, for all outer values at once.
pub(super) struct Keyed {
    pub(super) plan: Plan,
    /// For each parameter, the column with the value that a row belongs to.
    pub(super) keys: Vec<Var>,
    /// The order of the rows that have the same keys. Each expression is a column.
    pub(super) order: Vec<SortKey>,
    pub(super) has_no_null_keys: bool,
    /// It has not many more rows than its inputs.
    pub(super) is_compact: bool,
}

impl Keyed {
    pub(super) fn new(plan: Plan, keys: Vec<Var>) -> Self {
        Self { plan, keys, order: Vec::new(), has_no_null_keys: false, is_compact: true }
    }

    pub(super) fn map(self, change: impl FnOnce(Plan) -> Plan) -> Self {
        Self { plan: change(self.plan), ..self }
    }
}

pub(super) struct PushDown<'a, 'b> {
    pub(super) decorrelator: &'a mut Decorrelator<'b>,
    /// The variables that stand for the outer values.
    pub(super) parameters: Vec<Var>,
    pub(super) parameter_ids: VarSet,
    pub(super) domain: Domain,
    /// Something in the subquery may fail, so it must be computed for the domain alone.
    pub(super) may_fail: bool,
}

impl<'a, 'b> PushDown<'a, 'b> {
    pub(super) fn new(
        decorrelator: &'a mut Decorrelator<'b>,
        parameters: Vec<Var>,
        domain: Domain,
        may_fail: bool,
    ) -> Self {
        let parameter_ids = parameters.iter().map(|parameter| parameter.id).collect();
        Self { decorrelator, parameters, parameter_ids, domain, may_fail }
    }

    pub(super) fn vars(&mut self) -> &mut Vars {
        self.decorrelator.vars
    }

    pub(super) fn domain(&mut self) -> Keyed {
        let (plan, keys) = self.domain.scan(self.decorrelator.vars);
        Keyed::new(plan, keys)
    }

    /// Makes expressions use the keys in place of the parameters.
    pub(super) fn bind<'e>(&self, exprs: impl IntoIterator<Item = &'e mut Expr>, keys: &[Var]) {
        exprs.into_iter().for_each(|expr| expr.substitute(&|id| self.key_for(id, keys)));
    }

    fn key_for(&self, id: seine_plan::VarId, keys: &[Var]) -> Option<Expr> {
        let (parameter, key) = self.parameters.iter().zip(keys).find(|(parameter, _)| parameter.id == id)?;
        Some(relabelled(key.expr(), &parameter.ty))
    }

    fn is_correlated(&self, plan: &Plan) -> bool {
        !plan.free_vars().is_disjoint(&self.parameter_ids)
    }

    /// The result has at least the plan's columns. It has an order only if that is needed.
    pub(super) fn rows(&mut self, plan: Plan, needs_order: bool) -> Option<Keyed> {
        if let Some(pulled) = self.decorrelator.pull_up(&plan, &self.parameter_ids) {
            return self.join_keys(pulled, JoinKind::Inner, needs_order);
        }
        match plan {
            Plan::Filter { input, mut predicate } => {
                let input = self.rows(*input, needs_order)?;
                self.bind([&mut predicate], &input.keys);
                Some(input.map(|plan| plan.filter(vec![predicate])))
            }
            Plan::Project { input, mut columns } => {
                let input = self.rows(*input, needs_order)?;
                self.bind(columns.iter_mut().map(|(_, expr)| expr), &input.keys);
                let ordering = input.order.iter().map(|key| &key.expr);
                for carried in exprs_of(&input.keys).iter().chain(ordering) {
                    let var = Var { id: carried.as_var()?, ty: carried.ty.clone() };
                    if !columns.iter().any(|(column, _)| column.id == var.id) {
                        columns.push((var, carried.clone()));
                    }
                }
                Some(input.map(|plan| plan.project(columns)))
            }
            Plan::Sort { input, .. } if !needs_order => self.rows(*input, false),
            Plan::Sort { input, keys: mut order } => {
                let input = self.rows(*input, false)?;
                self.bind(order.iter_mut().map(|key| &mut key.expr), &input.keys);
                let mut computed = Vec::new();
                for key in order.iter_mut().filter(|key| key.expr.as_var().is_none()) {
                    let column = column_for(&key.expr, self.vars());
                    computed.push((column.clone(), std::mem::replace(&mut key.expr, column.expr())));
                }
                Some(Keyed {
                    order,
                    ..input.map(|plan| if computed.is_empty() { plan } else { plan.extend(computed) })
                })
            }
            Plan::Limit { input, offset, count, ties } => self.limit(*input, offset, count, !ties.is_empty()),
            Plan::DistinctOn { input, keys: mut partition } => {
                let input = self.rows(*input, true)?;
                self.bind(&mut partition, &input.keys);
                self.keep_ranks(input, WindowKind::RowNumber, partition, Comparison::LessOrEqual, 1)
            }
            Plan::Aggregate(aggregate) => self.aggregate(aggregate),
            // Such a window goes by the order in which rows arrive.
            Plan::Window(window) if window.order.is_empty() && has_order(&window.input) => None,
            Plan::Window(mut window) => {
                let input = self.rows(window.input.take(), false).filter(|input| input.is_compact)?;
                window.partition.splice(0..0, exprs_of(&input.keys));
                let mut plan = Plan::Window(Window { input: Box::new(input.plan), ..window });
                self.bind(plan.exprs_mut(), &input.keys);
                Some(Keyed { plan, ..input })
            }
            Plan::Expand { input, mut calls, mut ordinality } => {
                let mut input = self.rows(*input, needs_order)?;
                self.bind(calls.iter_mut().map(|set| &mut set.call), &input.keys);
                if needs_order {
                    let number = ordinality.get_or_insert_with(|| self.vars().fresh("place", Type::Int8));
                    input.order.push(ascending(number.expr()));
                }
                Some(input.map(|plan| Plan::Expand { input: Box::new(plan), calls, ordinality }))
            }
            Plan::Values { columns, rows } => Some(self.values(columns, rows)),
            Plan::Union { inputs, columns } => {
                let (inputs, columns, keyed) = self.branches(inputs, columns, needs_order)?;
                Some(keyed.map(|_| Plan::Union { inputs, columns }))
            }
            Plan::SetOperation { kind, all, left, right, columns } => {
                let (inputs, columns, keyed) = self.branches(vec![*left, *right], columns, false)?;
                let [left, right] = <[_; 2]>::try_from(inputs).ok()?.map(Box::new);
                Some(keyed.map(|_| Plan::SetOperation { kind, all, left, right, columns }))
            }
            Plan::Join { kind: JoinKind::Full, left, right, on } => self.full_join(*left, *right, on),
            Plan::Join { kind, left, right, on } => self.join(kind, *left, *right, on, needs_order),
            Plan::With { id, definition, body } if !self.is_correlated(&definition) => {
                let body = self.rows(*body, needs_order)?;
                Some(body.map(|body| Plan::With { id, definition, body: Box::new(body) }))
            }
            _ => None,
        }
    }

    /// One row for each outer value for which the plan has any.
    pub(super) fn existing(&mut self, plan: Plan) -> Option<Keyed> {
        (!self.parameters.is_empty()).then_some(())?;
        let pulled = self.decorrelator.pull_up(&plan, &self.parameter_ids);
        let rows = match pulled.filter(|pulled| !pulled.has_correlated_subquery(&self.parameter_ids)) {
            Some(pulled) => self.join_keys(pulled, JoinKind::Semi, false)?,
            None => self.rows(plan, false)?,
        };
        if matches!(rows.plan, Plan::Join { kind: JoinKind::Semi, .. }) && rows.plan.columns() == rows.keys {
            return Some(rows);
        }
        let keys = named(exprs_of(&rows.keys), self.vars());
        Some(Keyed { keys: vars_of(&keys), ..rows.map(|plan| distinct(plan, keys)) })
    }

    /// The inner expression that a term equates with a parameter.
    pub(super) fn equated<'e>(&self, term: &'e Expr, parameter: &Var) -> Option<&'e Expr> {
        let ExprKind::Compare(Comparison::Equal, left, right) = &term.kind else { return None };
        let is_match = |(own, other): &(&Expr, &Expr)| {
            own.as_var() == Some(parameter.id) && !uses(other, &self.parameter_ids) && !other.has_subquery()
        };
        [(&**left, &**right), (right, left)].into_iter().find(is_match).map(|(_, other)| other)
    }

    /// Where the push-down ends: the keys are taken from the domain, or from inner columns that equal them.
    fn join_keys(&mut self, pulled: PulledUp, kind: JoinKind, needs_order: bool) -> Option<Keyed> {
        let PulledUp { mut plan, mut terms, is_safe: _ } = pulled;
        let mut order = Vec::new();
        if needs_order && has_order(&plan) {
            let place;
            (plan, place) = numbered(plan, self.vars());
            order.push(ascending(place.expr()));
        }
        let equal_to = |parameter| terms.iter().find_map(|term| self.equated(term, parameter)).cloned();
        let equated: Vec<_> = self.parameters.iter().filter_map(equal_to).collect();
        let are_all_equated = equated.len() == self.parameters.len();
        if are_all_equated && !self.may_fail {
            let is_used_up = |term: &Expr| {
                self.parameters
                    .iter()
                    .zip(&equated)
                    .any(|(parameter, key)| self.equated(term, parameter) == Some(key))
            };
            terms.retain(|term| !is_used_up(term));
            let not_null = equated.iter().cloned().map(is_not_null).collect();
            let columns = named(equated, self.vars());
            let keys = vars_of(&columns);
            self.bind(&mut terms, &keys);
            let plan = plan.filter(not_null).extend(columns).filter(terms);
            return Some(Keyed { order, has_no_null_keys: true, ..Keyed::new(plan, keys) });
        }

        let is_compact = are_all_equated || self.rows_per_key(&plan, equated)? <= MAX_SORTED_ROWS_PER_KEY;
        let Keyed { plan: domain, keys, .. } = self.domain();
        self.bind(&mut terms, &keys);
        let rejects_null = |key: &Var| terms.iter().any(|term| term.rejects_nulls(&VarSet::from([key.id])));
        let has_no_null_keys = keys.iter().all(rejects_null);
        let plan = if plan == Plan::unit() {
            domain.filter(terms)
        } else {
            domain.join(kind, plan, Expr::all(terms))
        };
        Some(Keyed { plan, keys, order, has_no_null_keys, is_compact })
    }

    fn rows_per_key(&mut self, plan: &Plan, keys: Vec<Expr>) -> Option<f64> {
        let groups = distinct(plan.clone(), named(keys, self.vars()));
        let estimator = &mut self.decorrelator.estimator;
        Some(estimator.rows(plan).ok()? / estimator.rows(&groups).ok()?)
    }

    fn limit(&mut self, input: Plan, offset: Option<Expr>, count: Option<Expr>, ties: bool) -> Option<Keyed> {
        let number = |clause: Option<Expr>| match clause {
            Some(clause) => clause.as_const()?.as_int().filter(|&number| number >= 0).map(Some),
            None => Some(None),
        };
        let offset = number(offset)?.unwrap_or(0);
        let count = number(count)?;
        let mut rows = self.rows(input, true)?;
        if let Some(count) = count {
            let kind = if ties && count > 0 { WindowKind::Rank } else { WindowKind::RowNumber };
            rows =
                self.keep_ranks(rows, kind, Vec::new(), Comparison::LessOrEqual, offset.checked_add(count)?)?;
        }
        if offset > 0 {
            rows = self.keep_ranks(rows, WindowKind::RowNumber, Vec::new(), Comparison::Greater, offset)?;
        }
        Some(rows)
    }

    /// Ranks the rows that have the same keys and `partition` by their order, and filters by the rank.
    fn keep_ranks(
        &mut self,
        rows: Keyed,
        kind: WindowKind,
        partition: Vec<Expr>,
        comparison: Comparison,
        bound: i64,
    ) -> Option<Keyed> {
        rows.is_compact.then_some(())?;
        let rank = self.vars().fresh("rank", Type::Int8);
        let partition = [exprs_of(&rows.keys), partition].concat();
        let order = rows.order.clone();
        let test = compare_with(comparison, &rank, bound);
        Some(rows.map(|plan| ranked(plan, kind, partition, order, rank).filter(vec![test])))
    }

    /// Pairs each outer value with the rows' numbers, and picks each column's expression by the number.
    fn values(&mut self, columns: Vec<Var>, mut rows: Vec<Vec<Expr>>) -> Keyed {
        let Keyed { plan: domain, keys, .. } = self.domain();
        self.bind(rows.iter_mut().flatten(), &keys);
        let number = self.vars().fresh("place", Type::Int8);
        let numbers = (0..rows.len() as i64).map(|row| vec![Expr::constant(row, Type::Int8)]).collect();
        let pick = |(position, column): (usize, Var)| {
            let arms = rows.iter_mut().zip(0..).map(|(row, at)| {
                (compare_with(Comparison::Equal, &number, at), relabelled(row[position].take(), &column.ty))
            });
            let value = case(arms.collect(), Expr::null(column.ty.clone()));
            (column, value)
        };
        let columns = columns.into_iter().enumerate().map(pick).collect();
        let numbers = Plan::Values { columns: vec![number.clone()], rows: numbers };
        let plan = domain.join(JoinKind::Inner, numbers, Expr::boolean(true)).extend(columns);
        Keyed { order: vec![ascending(number.expr())], ..Keyed::new(plan, keys) }
    }

    /// The inputs and columns of a set operation with the keys added, and all of its result but the plan.
    fn branches(
        &mut self,
        inputs: Vec<Plan>,
        mut columns: Vec<Var>,
        needs_order: bool,
    ) -> Option<(Vec<Plan>, Vec<Var>, Keyed)> {
        let keys = vars_of(&named(exprs_of(&self.parameters), self.vars()));
        columns.extend(keys.clone());
        let mut result = Keyed { has_no_null_keys: true, ..Keyed::new(Plan::unit(), keys) };
        if needs_order {
            let branch = self.vars().fresh("place", Type::Int8);
            result.order.push(ascending(branch.expr()));
            columns.push(branch);
        }
        let mut branches = Vec::new();
        for (input, number) in inputs.into_iter().zip(0_i64..) {
            if needs_order && has_order(&input) && !super::failure::has_at_most_one_row(&input) {
                return None;
            }
            let mut values = exprs_of(&input.columns());
            let rows = self.rows(input, false)?;
            values
                .extend(rows.keys.iter().zip(&result.keys).map(|(own, key)| relabelled(own.expr(), &key.ty)));
            values.extend(needs_order.then(|| Expr::constant(number, Type::Int8)));
            result.has_no_null_keys &= rows.has_no_null_keys;
            result.is_compact &= rows.is_compact;
            branches.push(rows.plan.project(named(values, self.vars())));
        }
        Some((branches, columns, result))
    }

    /// The left side gets the keys. A right side that uses them becomes lateral, and is decorrelated in its turn.
    fn join(
        &mut self,
        kind: JoinKind,
        mut left: Plan,
        mut right: Plan,
        mut on: Expr,
        needs_order: bool,
    ) -> Option<Keyed> {
        let is_lateral = !right.free_vars().is_disjoint(&left.column_ids());
        if kind == JoinKind::Inner && !is_lateral && !self.is_correlated(&left) {
            std::mem::swap(&mut left, &mut right);
        }
        let mut left = self.rows(left, needs_order)?;
        right.substitute(&|id| self.key_for(id, &left.keys));
        self.bind([&mut on], &left.keys);
        let mut terms = on.into_conjuncts();
        let left_ids = left.plan.column_ids();
        let right_ids = right.column_ids();
        left.is_compact &= !right.free_vars().is_disjoint(&left_ids)
            || terms.iter().any(|term| term.as_join_key(Comparison::Equal, &left_ids, &right_ids).is_some());

        // Joins may be reordered, so a key that may fail is computed in a projection above the join with the domain.
        let mut computed = Vec::new();
        for term in &mut terms {
            let ExprKind::Compare(_, first, second) = &mut term.kind else { continue };
            for operand in [first, second] {
                if operand.may_fail() && uses(operand, &left_ids) && !uses(operand, &right_ids) {
                    let column = column_for(operand, self.vars());
                    computed.push((column.clone(), std::mem::replace(&mut **operand, column.expr())));
                }
            }
        }
        // Join ordering does not look through a projection that computes something.
        if terms.iter().any(Expr::may_fail) {
            computed.push((self.vars().fresh("asked", Type::Bool), Expr::boolean(true)));
        }
        if !computed.is_empty() {
            left = left.map(|plan| plan.extend(computed));
        }
        Some(left.map(|plan| plan.join(kind, right, Expr::all(terms))))
    }

    fn full_join(&mut self, left: Plan, right: Plan, mut on: Expr) -> Option<Keyed> {
        let left = self.rows(left, false)?;
        let right = self.rows(right, false)?;
        self.bind([&mut on], &left.keys);
        let has_no_null_keys = left.has_no_null_keys && right.has_no_null_keys;
        let mut terms = equal_keys(exprs_of(&left.keys), exprs_of(&right.keys), has_no_null_keys);
        terms.extend(on.into_conjuncts());
        let either = |(left, right): (&Var, &Var)| Expr {
            kind: ExprKind::Coalesce(vec![left.expr(), relabelled(right.expr(), &left.ty)]),
            ty: left.ty.clone(),
        };
        let keys = named(left.keys.iter().zip(&right.keys).map(either).collect(), self.vars());
        let is_compact = left.is_compact && right.is_compact;
        let columns = vars_of(&keys);
        let plan = left.plan.join(JoinKind::Full, right.plan, Expr::all(terms)).extend(keys);
        Some(Keyed { has_no_null_keys, is_compact, ..Keyed::new(plan, columns) })
    }
}
