//! GROUP BY and grouping sets, and the rule that expressions above the aggregation use only grouped columns.

use seine_functions::Volatility;
use seine_functions::aggregates::AggregateKind;
use seine_parser::syntax::{self, GroupItem};
use seine_plan::{
    Aggregate, AggregateCall, Comparison, Expr, ExprKind, GroupingSets, Plan, SetCall, Var, VarId, VarSet,
    cast,
};
use seine_types::{Result, Type, bail, err};

use super::expand::expand;
use super::order::TargetList;
use crate::Binder;
use crate::expression::coerce::start_of;
use crate::expression::equivalence::equivalent;
use crate::scope::pending::GroupingCall;
use crate::scope::{Clause, QueryLevel};

/// PostgreSQL's limits.
const MAX_GROUPING_SETS: usize = 4096;
const MAX_CUBE_ELEMENTS: usize = 12;

/// The keys of one grouping set, as ascending positions in `Grouping::keys`.
type GroupingSet = Vec<usize>;

#[derive(Default)]
pub(crate) struct Grouping {
    pub(crate) keys: Vec<Expr>,
    /// For each key, its place in the select list, if it has one. Two places are two keys even if their
    /// expressions are equal, so a set may have one without the other.
    targets: Vec<Option<usize>>,
    /// There is at least one set. If there is only one, it has every key.
    pub(crate) sets: Vec<GroupingSet>,
}

impl Grouping {
    /// The key that an expression is equivalent to; of several, the first in the select list. A constant
    /// matches no key, or else a constant key would replace every equal constant in the query.
    fn key_of(&self, expr: &Expr) -> Option<usize> {
        let equal = (0..self.keys.len()).filter(|&key| equivalent(&self.keys[key], expr));
        equal.min_by_key(|&key| self.targets[key]).filter(|_| !is_constant(expr))
    }

    /// Replaces the keys that a set lacks by NULL.
    fn null_missing_keys(&self, expr: &mut Expr, set: &GroupingSet) {
        match self.key_of(expr) {
            Some(key) if set.contains(&key) => {}
            Some(_) => *expr = Expr::null(expr.ty.clone()),
            None => {
                if let ExprKind::Subquery(subquery) = &mut expr.kind {
                    subquery.plan.substitute(&|id| {
                        let key = self.keys.iter().position(|key| key.as_var() == Some(id))?;
                        (!set.contains(&key)).then(|| Expr::null(self.keys[key].ty.clone()))
                    });
                }
                expr.children_mut().into_iter().for_each(|child| self.null_missing_keys(child, set));
            }
        }
    }

    /// Whether an expression is functionally dependent on the grouping keys, and so has one value for each
    /// group.
    pub(crate) fn determines(&self, expr: &Expr, level: &QueryLevel) -> bool {
        let own =
            |var| level.ranges.iter().flat_map(|range| &range.columns).any(|c| c.expr.as_var() == Some(var));
        self.keys.iter().any(|key| equivalent(key, expr))
            || match &expr.kind {
                ExprKind::Var(var) => !own(*var) || self.has_primary_key_for(*var, level),
                ExprKind::Subquery(_) => expr.free_vars().into_iter().all(|var| {
                    self.determines(&Expr { kind: ExprKind::Var(var), ty: Type::Unknown }, level)
                        || self.keys.iter().any(|key| key.as_var() == Some(var))
                }),
                _ => expr.children().into_iter().all(|child| self.determines(child, level)),
            }
    }

    /// Whether every set has the primary key of the table that a column is from.
    fn has_primary_key_for(&self, column: VarId, level: &QueryLevel) -> bool {
        let in_every_set = |var: &VarId| {
            self.sets.iter().all(|set| set.iter().any(|&key| self.keys[key].as_var() == Some(*var)))
        };
        level.ranges.iter().any(|range| {
            !range.primary_key.is_empty()
                && range
                    .columns
                    .iter()
                    .map(|c| &c.expr)
                    .chain(&range.table_oid)
                    .any(|c| c.as_var() == Some(column))
                && range.primary_key.iter().all(in_every_set)
        })
    }
}

impl Binder<'_> {
    pub(crate) fn group_by(
        &mut self,
        items: &[GroupItem],
        distinct: bool,
        targets: &mut TargetList,
    ) -> Result<Grouping> {
        let mut grouping = Grouping::default();
        let mut sets = vec![GroupingSet::new()];
        for item in items {
            let factor =
                self.in_clause(Clause::GROUP_BY, |binder| binder.sets_of(item, &mut grouping, targets))?;
            if sets.len() * factor.len() > MAX_GROUPING_SETS {
                bail!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {MAX_GROUPING_SETS})");
            }
            sets = sets
                .iter()
                .flat_map(|set| factor.iter().map(move |more| [&set[..], more].concat()))
                .collect();
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        if distinct {
            sets.sort();
            sets.dedup();
        }
        Ok(Grouping { sets, ..grouping })
    }

    fn sets_of(
        &mut self,
        item: &GroupItem,
        grouping: &mut Grouping,
        targets: &mut TargetList,
    ) -> Result<Vec<GroupingSet>> {
        let mut set = |exprs: &Vec<syntax::Expr>| -> Result<GroupingSet> {
            exprs
                .iter()
                .map(|expr| self.group_key(expr, grouping, targets).map_err(|e| e.at(start_of(expr))))
                .collect()
        };
        Ok(match item {
            GroupItem::Keys(exprs) => vec![set(exprs)?],
            GroupItem::Rollup(elements) => {
                let elements = elements.iter().map(set).collect::<Result<Vec<_>>>()?;
                (0..=elements.len()).rev().map(|length| elements[..length].concat()).collect()
            }
            GroupItem::Cube(elements) => {
                if elements.len() > MAX_CUBE_ELEMENTS {
                    bail!(TOO_MANY_COLUMNS, "CUBE is limited to {MAX_CUBE_ELEMENTS} elements");
                }
                let elements = elements.iter().map(set).collect::<Result<Vec<_>>>()?;
                let subset = |mask: usize| {
                    let chosen = elements.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
                    chosen.flat_map(|(_, element)| element).copied().collect()
                };
                (0..1 << elements.len()).rev().map(subset).collect()
            }
            GroupItem::Sets(items) => {
                let mut sets = Vec::new();
                for item in items {
                    sets.append(&mut self.sets_of(item, grouping, targets)?);
                }
                sets
            }
        })
    }

    /// The position of a key, added if it is new.
    fn group_key(
        &mut self,
        expr: &syntax::Expr,
        grouping: &mut Grouping,
        targets: &mut TargetList,
    ) -> Result<usize> {
        // Unlike in ORDER BY, an input column comes before an output column of the same name.
        let is_input = match &expr.kind {
            syntax::ExprKind::Column(names) if names.len() == 1 => self.level.has_column(&names[0].text)?,
            _ => false,
        };
        let target = if is_input { None } else { self.named_target("GROUP BY", expr, targets)? };
        let (place, key) = match target {
            Some((place, target)) => {
                let used = target.free_vars();
                let aggregates = self.level.aggregates.iter().map(|(var, _)| var);
                if aggregates
                    .chain(self.level.groupings.iter().map(|call| &call.var))
                    .any(|v| used.contains(&v.id))
                {
                    bail!(GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY");
                }
                if self.level.windows.iter().any(|window| window.defines_any(&used)) {
                    bail!(WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
                }
                (Some(place), target.clone())
            }
            None => {
                let key = self.typed_expr(expr)?;
                (targets.position_of(&key), key)
            }
        };
        self.require_comparable(&key.ty, "equality")?;
        let mut known = grouping.keys.iter().zip(&grouping.targets);
        let found =
            known.position(|(other, at)| *at == place && (place.is_some() || equivalent(other, &key)));
        Ok(found.unwrap_or_else(|| {
            grouping.keys.push(key);
            grouping.targets.push(place);
            grouping.keys.len() - 1
        }))
    }

    /// Runs the set-returning calls that the keys need, which come before grouping.
    pub(crate) fn expand_for_keys(&mut self, plan: Plan, keys: &[Expr]) -> Plan {
        if self.level.sets.is_empty() {
            return plan;
        }
        let mut needed = VarSet::new();
        keys.iter().for_each(|key| key.add_free_vars(&mut needed));
        let is_needed = |set: &SetCall, needed: &VarSet| set.columns.iter().any(|c| needed.contains(&c.id));
        for set in self.level.sets.iter().rev() {
            if is_needed(set, &needed) {
                set.call.add_free_vars(&mut needed);
            }
        }
        expand(plan, self.level.sets.extract_if(.., |set| is_needed(set, &needed)).collect())
    }

    /// Groups `plan`, and rewrites the expressions above it in terms of the groups. The select list is first.
    pub(crate) fn group(&mut self, plan: Plan, grouping: Grouping, above: &mut [&mut Expr]) -> Result<Plan> {
        let mut plan = self.expand_for_keys(plan, &grouping.keys);
        // A FILTER is evaluated once for the arguments and once for the call, so a volatile one is computed
        // beforehand as a column.
        let filters = self.level.aggregates.iter_mut().filter_map(|(_, call)| call.filter.as_mut());
        for filter in filters.filter(|filter| filter.is_volatile()) {
            let passes = self.vars.fresh("filter", Type::Bool);
            let test = std::mem::replace(filter, passes.expr());
            plan = plan.extend(vec![(passes, test)]);
        }
        for (_, call) in
            self.level.aggregates.iter().filter(|(_, call)| call.function.kind != AggregateKind::Plain)
        {
            let direct = &call.arguments[..call.arguments.len() - call.order.len()];
            if !direct.iter().all(|argument| grouping.determines(argument, &self.level)) {
                bail!(
                    GROUPING_ERROR,
                    "direct arguments of {} must use only grouped columns",
                    call.function.name
                );
            }
        }
        let label = |key: &Expr| key.as_var().map_or("key", |var| self.vars.label(var)).to_owned();
        let labels: Vec<_> = grouping.keys.iter().map(label).collect();
        let vars =
            labels.into_iter().zip(&grouping.keys).map(|(label, key)| self.vars.fresh(label, key.ty.clone()));
        let vars: Vec<_> = vars.collect();

        let mut windows = std::mem::take(&mut self.level.windows);
        let mut sets = std::mem::take(&mut self.level.sets);
        let mut rewriter = GroupRewriter {
            binder: self,
            grouping: &grouping,
            vars: &vars,
            input: plan.column_ids(),
            implied: Vec::new(),
        };
        for (place, expr) in above.iter_mut().enumerate() {
            match grouping.targets.iter().position(|target| *target == Some(place)) {
                Some(key) => **expr = vars[key].expr(),
                None => rewriter.rewrite(expr)?,
            }
        }
        for expr in windows.iter_mut().flat_map(|window| window.exprs_mut()) {
            rewriter.rewrite(expr)?;
        }
        for set in &mut sets {
            rewriter.rewrite(&mut set.call)?;
        }
        let implied = rewriter.implied;
        self.level.windows = windows;
        self.level.sets = sets;

        let number = (grouping.sets.len() > 1).then(|| self.vars.fresh("set", Type::Int4));
        let mut by_set = match &number {
            Some(number) => self.split_ordered_set_calls(&grouping, number),
            None => Vec::new(),
        };
        for GroupingCall { var, arguments, position } in std::mem::take(&mut self.level.groupings) {
            by_set.push((
                var,
                grouping_mask(&arguments, &grouping, number.as_ref()).map_err(|e| e.at(position))?,
            ));
        }
        let Grouping { keys, targets: _, mut sets } = grouping;
        sets.iter_mut().for_each(|set| set.extend(keys.len()..keys.len() + implied.len()));
        let plan = Plan::Aggregate(Aggregate {
            input: Box::new(plan),
            keys: vars.into_iter().zip(keys).chain(implied).collect(),
            sets: number.map(|number| GroupingSets { sets, number }),
            calls: std::mem::take(&mut self.level.aggregates),
        });
        Ok(if by_set.is_empty() { plan } else { plan.extend(by_set) })
    }

    /// In an ordered-set aggregate under grouping sets, a direct argument sees NULL for the keys that its set
    /// lacks, while the aggregated arguments see the rows' values. So the call is split into one for each
    /// distinct form of its direct arguments, and a CASE on the set's number picks the result.
    fn split_ordered_set_calls(&mut self, grouping: &Grouping, number: &Var) -> Vec<(Var, Expr)> {
        let has_direct_keys = |(_, call): &mut (Var, AggregateCall)| {
            call.function.kind != AggregateKind::Plain
                && !call.arguments[..call.arguments.len() - call.order.len()].iter().all(is_constant)
        };
        let calls: Vec<_> = self.level.aggregates.extract_if(.., has_direct_keys).collect();
        let mut choices = Vec::new();
        for (var, call) in calls {
            let mut forms: Vec<(Var, AggregateCall)> = Vec::new();
            let mut results = Vec::new();
            for set in &grouping.sets {
                let mut form = call.clone();
                let direct = &mut form.arguments[..call.arguments.len() - call.order.len()];
                direct.iter_mut().for_each(|argument| grouping.null_missing_keys(argument, set));
                let known = forms.iter().position(|(_, other)| *other == form).unwrap_or_else(|| {
                    forms.push((self.fresh_copy_of(&var), form));
                    forms.len() - 1
                });
                results.push(forms[known].0.expr());
            }
            self.level.aggregates.append(&mut forms);
            let choice = choose_by_set(number, results, var.ty.clone());
            choices.push((var, choice));
        }
        choices
    }
}

fn is_constant(expr: &Expr) -> bool {
    !expr.contains(&|part| match &part.kind {
        ExprKind::Call(call) => call.function.volatility != Volatility::Immutable,
        kind => matches!(kind, ExprKind::Var(_) | ExprKind::Subquery(_)),
    })
}

/// A CASE that picks one of `values` by the number of the row's grouping set.
fn choose_by_set(number: &Var, values: Vec<Expr>, ty: Type) -> Expr {
    let is_set =
        |index: i32| Expr::compare(Comparison::Equal, number.expr(), Expr::constant(index, Type::Int4));
    let arms = (0..).map(is_set).zip(values).collect();
    Expr { kind: ExprKind::Case { arms, otherwise: Box::new(Expr::null(ty.clone())) }, ty }
}

/// `grouping(...)`: a bit for each argument that a row's set lacks, the last argument lowest.
fn grouping_mask(arguments: &[Expr], grouping: &Grouping, number: Option<&Var>) -> Result<Expr> {
    let position = |argument| grouping.keys.iter().position(|key| equivalent(key, argument));
    let Some(keys) = arguments.iter().map(position).collect::<Option<Vec<_>>>() else {
        bail!(
            GROUPING_ERROR,
            "arguments to GROUPING must be grouping expressions of the associated query level"
        );
    };
    let Some(number) = number else { return Ok(Expr::constant(0, Type::Int4)) };
    let masks = grouping.sets.iter().map(|set| {
        let mask = keys.iter().fold(0, |mask, key| mask << 1 | i32::from(!set.contains(key)));
        Expr::constant(mask, Type::Int4)
    });
    Ok(choose_by_set(number, masks.collect(), Type::Int4))
}

/// Rewrites the expressions above an aggregation to use its key columns, and rejects ungrouped columns.
struct GroupRewriter<'r, 'a> {
    binder: &'r mut Binder<'a>,
    grouping: &'r Grouping,
    /// One for each key.
    vars: &'r [Var],
    /// The columns below the grouping, which nothing above it may name.
    input: VarSet,
    /// Columns that are functionally dependent on a grouped primary key. They are added as keys, which does
    /// not change the groups.
    implied: Vec<(Var, Expr)>,
}

impl GroupRewriter<'_, '_> {
    fn rewrite(&mut self, expr: &mut Expr) -> Result<()> {
        if let Some(key) = self.grouping.key_of(expr) {
            *expr = self.vars[key].expr();
            return Ok(());
        }
        // A cast that only relabels vanishes under the cast back: `k::varchar = 'a'` compares `k` itself.
        let relabels = |key: &Expr| matches!(&key.kind, ExprKind::Relabel(inner) if equivalent(inner, expr));
        if let Some(key) = self.grouping.keys.iter().position(relabels) {
            expr.kind = ExprKind::Relabel(Box::new(self.vars[key].expr()));
            return Ok(());
        }
        match &mut expr.kind {
            ExprKind::Var(var) if self.input.contains(var) => {
                *expr = self.implied_key(*var, expr.ty.clone())?;
                return Ok(());
            }
            ExprKind::Subquery(subquery) => self.rewrite_plan(&mut subquery.plan)?,
            _ => {}
        }
        expr.children_mut().into_iter().try_for_each(|child| self.rewrite(child))
    }

    fn rewrite_plan(&mut self, plan: &mut Plan) -> Result<()> {
        for expr in plan.exprs_mut() {
            if !expr.free_vars().is_disjoint(&self.input) {
                self.rewrite(expr)?;
            }
        }
        plan.inputs_mut().into_iter().try_for_each(|input| self.rewrite_plan(input))
    }

    fn implied_key(&mut self, column: VarId, ty: Type) -> Result<Expr> {
        let Binder { level, vars, context, .. } = &mut *self.binder;
        if !self.grouping.has_primary_key_for(column, level) {
            let error = err!(
                GROUPING_ERROR,
                "column \"{}\" must appear in the GROUP BY clause or be used in an aggregate function",
                level.describe(column)
            );
            return Err(match level.column_positions.iter().find(|(var, _)| *var == column) {
                Some(&(_, position)) => error.at(position),
                None => error,
            });
        }
        let source = Var { id: column, ty };
        // json cannot be a key, but its text can.
        let key = if seine_functions::has_keys(&source.ty) {
            source.expr()
        } else {
            cast::cast(source.expr(), &Type::Text, true, context)?
        };
        let position = self.implied.iter().position(|(_, other)| *other == key).unwrap_or_else(|| {
            let label = vars.label(column).to_owned();
            self.implied.push((vars.fresh(label, key.ty.clone()), key));
            self.implied.len() - 1
        });
        cast::cast(self.implied[position].0.expr(), &source.ty, true, context)
    }
}
