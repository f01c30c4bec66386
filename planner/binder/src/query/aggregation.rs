//! Builds a query's `Aggregate` node, and checks that the expressions above it use only grouped columns.

use seine_functions::aggregates::AggregateKind;
use seine_plan::{
    Aggregate, AggregateCall, Comparison, Expr, ExprKind, GroupingSets, Plan, SetCall, Var, VarId, VarSet,
    cast,
};
use seine_types::{Result, Type, bail, err};

use super::expand::expand;
use super::group::{Grouping, is_constant};
use crate::expression::equivalence::equivalent;
use crate::scope::Binder;
use crate::scope::pending::GroupingCall;

impl Binder<'_> {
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
