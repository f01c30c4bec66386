//! The top of a query: the select list, DISTINCT, ORDER BY and LIMIT.

use seine_parser::syntax::{self, Distinct, ExprKind, Literal, OrderItem, Query};
use seine_plan::{Expr, Plan, SortKey, Var};
use seine_types::{Result, Type, Value, bail, err};

use crate::coerce::{Unknowns, start_of};
use crate::same::same;
use crate::scope::{Clause, Column};
use crate::select::expand;
use crate::{Binder, Output};

/// The select list, followed by what ORDER BY and DISTINCT ON need beyond it.
pub(super) struct Targets {
    columns: Vec<Column>,
    shown: usize,
}

impl From<Vec<Column>> for Targets {
    fn from(columns: Vec<Column>) -> Self {
        Self { shown: columns.len(), columns }
    }
}

impl Targets {
    pub(super) fn has_hidden(&self) -> bool {
        self.columns.len() > self.shown
    }

    /// The first target that means the same as `expr`.
    pub(super) fn position_of(&self, expr: &Expr) -> Option<usize> {
        self.columns.iter().position(|column| same(&column.expr, expr))
    }

    pub(super) fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.columns.iter_mut().map(|column| &mut column.expr)
    }
}

/// A sort key, by its position among the targets.
#[derive(Clone, Copy)]
struct Ordering {
    target: usize,
    descending: bool,
    nulls_first: bool,
}

/// Which of a query's rows are given, and in what order.
#[derive(Default)]
pub(super) struct Arrangement {
    order: Vec<Ordering>,
    /// The query has an ORDER BY. DISTINCT ON sorts even without one.
    has_order_by: bool,
    distinct: bool,
    distinct_on: Vec<usize>,
    offset: Option<Expr>,
    count: Option<Expr>,
    /// How many of the sort keys decide a tie for WITH TIES.
    tie_keys: usize,
}

impl Binder<'_> {
    /// A sort key inside a call or a window, where a name or number never means an output column.
    pub(super) fn sort_key(&mut self, item: &OrderItem) -> Result<SortKey> {
        let OrderItem { expr, descending, nulls_first } = item;
        let bound = self.known_expr(expr)?;
        self.require_keys(&bound.ty, "ordering").map_err(|error| error.at(start_of(expr)))?;
        Ok(SortKey { expr: bound, descending: *descending, nulls_first: nulls_first.unwrap_or(*descending) })
    }

    /// The output column that a bare name or a number stands for in `clause`, with its type settled.
    pub(super) fn named_target<'t>(
        &mut self,
        clause: &str,
        expr: &syntax::Expr,
        targets: &'t mut Targets,
    ) -> Result<Option<(usize, &'t Expr)>> {
        let shown = &targets.columns[..targets.shown];
        let found = match &expr.kind {
            ExprKind::Column(names) if names.len() == 1 => {
                let name = &names[0];
                let mut named = shown.iter().enumerate().filter(|(_, column)| column.name == name.text);
                let Some((position, first)) = named.next() else { return Ok(None) };
                if named.any(|(_, other)| !same(&other.expr, &first.expr)) {
                    return Err(err!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous").at(expr.position));
                }
                position
            }
            ExprKind::Literal(Literal::Integer(number)) if i32::try_from(*number).is_ok() => {
                let position = usize::try_from(number - 1).ok().filter(|&position| position < shown.len());
                let missing =
                    || err!(INVALID_COLUMN_REFERENCE, "{clause} position {number} is not in select list");
                position.ok_or_else(|| missing().at(expr.position))?
            }
            ExprKind::Literal(_) => {
                return Err(err!(SYNTAX_ERROR, "non-integer constant in {clause}").at(expr.position));
            }
            _ => return Ok(None),
        };
        let target = &mut targets.columns[found].expr;
        *target = self.known(target.take())?;
        Ok(Some((found, target)))
    }

    /// The target that an item of ORDER BY or DISTINCT ON means, added if need be.
    fn target(&mut self, clause: &str, expr: &syntax::Expr, targets: &mut Targets) -> Result<usize> {
        let position = match self.named_target(clause, expr, targets)? {
            Some((position, _)) => position,
            None => {
                let bound = self.known_expr(expr)?;
                targets.position_of(&bound).unwrap_or_else(|| {
                    targets.columns.push(Column::new(super::naming::output_name(expr), bound));
                    targets.columns.len() - 1
                })
            }
        };
        self.require_keys(&targets.columns[position].expr.ty, "ordering")
            .map_err(|e| e.at(start_of(expr)))?;
        Ok(position)
    }

    pub(super) fn arrangement(
        &mut self,
        query: &Query,
        distinct: &Distinct,
        targets: &mut Targets,
    ) -> Result<Arrangement> {
        let mut arranged = Arrangement { has_order_by: !query.order.is_empty(), ..Arrangement::default() };
        for OrderItem { expr, descending, nulls_first } in &query.order {
            let target = self.target("ORDER BY", expr, targets)?;
            if *distinct == Distinct::Rows && target >= targets.shown {
                let message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
                return Err(err!(INVALID_COLUMN_REFERENCE, "{message}").at(start_of(expr)));
            }
            if arranged.order.iter().all(|key| key.target != target) {
                let nulls_first = nulls_first.unwrap_or(*descending);
                arranged.order.push(Ordering { target, descending: *descending, nulls_first });
            }
        }
        arranged.tie_keys = if query.with_ties { arranged.order.len() } else { 0 };
        match distinct {
            Distinct::No => {}
            Distinct::Rows => {
                arranged.distinct = true;
                for target in targets.exprs_mut() {
                    *target = self.known(target.take())?;
                    self.require_keys(&target.ty, "equality")?;
                }
            }
            Distinct::On(keys) => self.distinct_on(keys, targets, &mut arranged)?,
        }
        arranged.offset = query.offset.as_ref().map(|offset| self.row_count("OFFSET", offset)).transpose()?;
        arranged.count = query.limit.as_ref().map(|limit| self.row_count("LIMIT", limit)).transpose()?;
        if query.with_ties && arranged.count.as_ref().and_then(Expr::as_const) == Some(&Value::Null) {
            bail!(
                INVALID_ROW_COUNT_IN_LIMIT_CLAUSE,
                "row count cannot be null in FETCH FIRST ... WITH TIES clause"
            );
        }
        Ok(arranged)
    }

    fn distinct_on(
        &mut self,
        keys: &[syntax::Expr],
        targets: &mut Targets,
        arranged: &mut Arrangement,
    ) -> Result<()> {
        for key in keys {
            arranged.distinct_on.push(self.target("DISTINCT ON", key, targets)?);
        }
        let leading =
            arranged.order.iter().take_while(|key| arranged.distinct_on.contains(&key.target)).count();
        let all_lead = leading == arranged.order.len();
        for (key, &target) in keys.iter().zip(&arranged.distinct_on) {
            match arranged.order.iter().position(|sorted| sorted.target == target) {
                Some(place) if place < leading || all_lead => {}
                None if all_lead => {
                    arranged.order.push(Ordering { target, descending: false, nulls_first: false })
                }
                _ => {
                    let message = "SELECT DISTINCT ON expressions must match initial ORDER BY expressions";
                    return Err(err!(INVALID_COLUMN_REFERENCE, "{message}").at(start_of(key)));
                }
            }
        }
        Ok(())
    }

    /// The bigint of LIMIT, OFFSET or a frame.
    pub(super) fn row_count(&mut self, clause: &'static str, expr: &syntax::Expr) -> Result<Expr> {
        self.without_columns(clause, expr, |binder| binder.argument_of(clause, expr, &Type::Int8))
    }

    /// Binds an argument that is computed once for a query, and so may name only outer columns.
    pub(super) fn without_columns(
        &mut self,
        clause: &'static str,
        expr: &syntax::Expr,
        bind: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let before = self.level.uses.columns;
        let bound = self.in_clause(Clause::plain(clause), bind)?;
        if self.level.uses.columns > before {
            let error = err!(INVALID_COLUMN_REFERENCE, "argument of {clause} must not contain variables");
            return Err(error.at(start_of(expr)));
        }
        Ok(bound)
    }

    /// Builds the nodes above grouping and windows.
    pub(super) fn arrange(
        &mut self,
        mut plan: Plan,
        targets: Targets,
        arranged: Arrangement,
        unknowns: Unknowns,
    ) -> Result<Output> {
        let Targets { mut columns, shown } = targets;
        let mut computed = Vec::with_capacity(columns.len());
        for column in &mut columns {
            let kept = unknowns == Unknowns::Keep && column.expr.ty == Type::Unknown;
            let expr = if kept { Expr::null(Type::Text) } else { self.known(column.expr.take())? };
            let var = self.vars.fresh(&column.name, expr.ty.clone());
            if !kept {
                column.expr = var.expr();
            }
            computed.push((var, expr));
        }
        let mut vars: Vec<Var> = computed.iter().map(|(var, _)| var.clone()).collect();
        let mut sets = std::mem::take(&mut self.level.sets);
        let is_key = |target: usize| arranged.order.iter().any(|key| key.target == target);
        let uses_set = |expr: &Expr| {
            !sets.is_empty()
                && sets.iter().flat_map(|set| &set.columns).any(|var| expr.free_vars().contains(&var.id))
        };

        // What has effects, or makes rows, is computed after sorting if it can be: `nextval` then
        // numbers rows in their order, and a set's rows stay together in theirs.
        // So is the statement's own output under a LIMIT, so that a row that is not given cannot fail.
        let is_limited = arranged.count.is_some() && self.outer.len() == 1;
        let waits = |expr: &Expr| expr.is_volatile() || is_limited && !expr.is_harmless();
        let targets = || computed.iter().map(|(_, expr)| expr).enumerate();
        let mut late = arranged.has_order_by
            && !arranged.distinct
            && !targets().any(|(target, expr)| is_key(target) && uses_set(expr))
            && (!sets.is_empty() || targets().any(|(target, expr)| !is_key(target) && waits(expr)));
        if late {
            let keys = computed.iter_mut().enumerate().filter(|(target, _)| is_key(*target));
            plan = plan.extend(
                keys.map(|(_, (var, expr))| (var.clone(), std::mem::replace(expr, var.expr()))).collect(),
            );
        } else {
            plan = expand(plan, std::mem::take(&mut sets)).project(std::mem::take(&mut computed));
        }
        if arranged.distinct {
            plan = self.distinct(plan);
            vars = plan.columns();
            columns.iter_mut().zip(&vars).for_each(|(column, var)| column.expr = var.expr());
        }

        let key = |&Ordering { target, descending, nulls_first }: &Ordering| SortKey {
            expr: vars[target].expr(),
            descending,
            nulls_first,
        };
        if !arranged.order.is_empty() {
            plan = Plan::Sort { input: Box::new(plan), keys: arranged.order.iter().map(key).collect() };
        }
        if !arranged.distinct_on.is_empty() {
            let keys = arranged.order.iter().filter(|key| arranged.distinct_on.contains(&key.target));
            plan = Plan::DistinctOn {
                input: Box::new(plan),
                keys: keys.map(|key| vars[key.target].expr()).collect(),
            };
        }
        plan = expand(plan, sets);
        // The rows that OFFSET skips still have their effects.
        if late && arranged.offset.is_some() && computed.iter().any(|(_, expr)| expr.is_volatile()) {
            plan = plan.project(std::mem::take(&mut computed));
            late = false;
        }
        if arranged.offset.is_some() || arranged.count.is_some() {
            let ties =
                arranged.order[..arranged.tie_keys].iter().map(|key| vars[key.target].expr()).collect();
            plan =
                Plan::Limit { input: Box::new(plan), offset: arranged.offset, count: arranged.count, ties };
        }
        if late {
            computed.truncate(shown);
            plan = plan.project(computed);
        } else if vars.len() > shown {
            plan = plan.select(&vars[..shown]);
        }
        columns.truncate(shown);
        Ok(Output { plan, columns })
    }
}
