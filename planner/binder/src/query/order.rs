//! The top of a query: the select list, DISTINCT, ORDER BY and LIMIT.

use seine_parser::syntax::{self, Distinct, ExprKind, Literal, OrderItem, Query};
use seine_plan::{Expr, Plan, SortKey, Var};
use seine_types::{Result, Type, Value, bail, err};

use super::expand::expand;
use crate::expression::coerce::{UnknownLiterals, start_of};
use crate::expression::equivalence::equivalent;
use crate::scope::{Binder, BoundQuery, Clause, Column};

/// The select list's `output_count` columns, followed by the extra ones that ORDER BY and DISTINCT ON need
/// (PostgreSQL's "resjunk" columns).
pub(crate) struct TargetList {
    columns: Vec<Column>,
    output_count: usize,
}

impl From<Vec<Column>> for TargetList {
    fn from(columns: Vec<Column>) -> Self {
        Self { output_count: columns.len(), columns }
    }
}

impl TargetList {
    pub(crate) fn has_hidden(&self) -> bool {
        self.columns.len() > self.output_count
    }

    /// The first target that means the same as `expr`.
    pub(crate) fn position_of(&self, expr: &Expr) -> Option<usize> {
        self.columns.iter().position(|column| equivalent(&column.expr, expr))
    }

    pub(crate) fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.columns.iter_mut().map(|column| &mut column.expr)
    }
}

/// A sort key, by its position among the targets.
#[derive(Clone, Copy)]
struct SortTarget {
    target: usize,
    descending: bool,
    nulls_first: bool,
}

/// A query's bound DISTINCT, ORDER BY, OFFSET and LIMIT.
#[derive(Default)]
pub(crate) struct OutputClauses {
    order: Vec<SortTarget>,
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
    pub(crate) fn sort_key(&mut self, item: &OrderItem) -> Result<SortKey> {
        let OrderItem { expr, descending, nulls_first } = item;
        let bound = self.typed_expr(expr)?;
        self.require_comparable(&bound.ty, "ordering").map_err(|error| error.at(start_of(expr)))?;
        Ok(SortKey { expr: bound, descending: *descending, nulls_first: nulls_first.unwrap_or(*descending) })
    }

    /// The output column that a bare name or a number stands for in `clause`, with its type settled.
    pub(crate) fn named_target<'t>(
        &mut self,
        clause: &str,
        expr: &syntax::Expr,
        targets: &'t mut TargetList,
    ) -> Result<Option<(usize, &'t Expr)>> {
        let output_count = &targets.columns[..targets.output_count];
        let found = match &expr.kind {
            ExprKind::Column(names) if names.len() == 1 => {
                let name = &names[0];
                let mut named =
                    output_count.iter().enumerate().filter(|(_, column)| column.name == name.text);
                let Some((position, first)) = named.next() else { return Ok(None) };
                if named.any(|(_, other)| !equivalent(&other.expr, &first.expr)) {
                    return Err(err!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous").at(expr.position));
                }
                position
            }
            ExprKind::Literal(Literal::Integer(number)) if i32::try_from(*number).is_ok() => {
                let position =
                    usize::try_from(number - 1).ok().filter(|&position| position < output_count.len());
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
        *target = self.unknown_as_text(target.take())?;
        Ok(Some((found, target)))
    }

    /// The target that an item of ORDER BY or DISTINCT ON means, added if need be.
    fn target(&mut self, clause: &str, expr: &syntax::Expr, targets: &mut TargetList) -> Result<usize> {
        let position = match self.named_target(clause, expr, targets)? {
            Some((position, _)) => position,
            None => {
                let bound = self.typed_expr(expr)?;
                targets.position_of(&bound).unwrap_or_else(|| {
                    targets.columns.push(Column::new(super::column_names::output_name(expr), bound));
                    targets.columns.len() - 1
                })
            }
        };
        self.require_comparable(&targets.columns[position].expr.ty, "ordering")
            .map_err(|e| e.at(start_of(expr)))?;
        Ok(position)
    }

    pub(crate) fn output_clauses(
        &mut self,
        query: &Query,
        distinct: &Distinct,
        targets: &mut TargetList,
    ) -> Result<OutputClauses> {
        let mut clauses = OutputClauses { has_order_by: !query.order.is_empty(), ..OutputClauses::default() };
        for OrderItem { expr, descending, nulls_first } in &query.order {
            let target = self.target("ORDER BY", expr, targets)?;
            if *distinct == Distinct::Rows && target >= targets.output_count {
                let message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
                return Err(err!(INVALID_COLUMN_REFERENCE, "{message}").at(start_of(expr)));
            }
            if clauses.order.iter().all(|key| key.target != target) {
                let nulls_first = nulls_first.unwrap_or(*descending);
                clauses.order.push(SortTarget { target, descending: *descending, nulls_first });
            }
        }
        clauses.tie_keys = if query.with_ties { clauses.order.len() } else { 0 };
        match distinct {
            Distinct::No => {}
            Distinct::Rows => {
                clauses.distinct = true;
                for target in targets.exprs_mut() {
                    *target = self.unknown_as_text(target.take())?;
                    self.require_comparable(&target.ty, "equality")?;
                }
            }
            Distinct::On(keys) => self.distinct_on(keys, targets, &mut clauses)?,
        }
        clauses.offset = query.offset.as_ref().map(|offset| self.row_count("OFFSET", offset)).transpose()?;
        clauses.count = query.limit.as_ref().map(|limit| self.row_count("LIMIT", limit)).transpose()?;
        if query.with_ties && clauses.count.as_ref().and_then(Expr::as_const) == Some(&Value::Null) {
            bail!(
                INVALID_ROW_COUNT_IN_LIMIT_CLAUSE,
                "row count cannot be null in FETCH FIRST ... WITH TIES clause"
            );
        }
        Ok(clauses)
    }

    fn distinct_on(
        &mut self,
        keys: &[syntax::Expr],
        targets: &mut TargetList,
        clauses: &mut OutputClauses,
    ) -> Result<()> {
        for key in keys {
            clauses.distinct_on.push(self.target("DISTINCT ON", key, targets)?);
        }
        let leading =
            clauses.order.iter().take_while(|key| clauses.distinct_on.contains(&key.target)).count();
        let all_lead = leading == clauses.order.len();
        for (key, &target) in keys.iter().zip(&clauses.distinct_on) {
            match clauses.order.iter().position(|sorted| sorted.target == target) {
                Some(place) if place < leading || all_lead => {}
                None if all_lead => {
                    clauses.order.push(SortTarget { target, descending: false, nulls_first: false })
                }
                _ => {
                    let message = "SELECT DISTINCT ON expressions must match initial ORDER BY expressions";
                    return Err(err!(INVALID_COLUMN_REFERENCE, "{message}").at(start_of(key)));
                }
            }
        }
        Ok(())
    }

    /// Binds the bigint argument of LIMIT, OFFSET or a window frame.
    pub(crate) fn row_count(&mut self, clause: &'static str, expr: &syntax::Expr) -> Result<Expr> {
        self.without_columns(clause, expr, |binder| binder.argument_of(clause, expr, &Type::Int8))
    }

    /// Binds an argument that is computed once for a query, and so may name only outer columns.
    pub(crate) fn without_columns(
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
    pub(crate) fn plan_output(
        &mut self,
        mut plan: Plan,
        targets: TargetList,
        clauses: OutputClauses,
        unknowns: UnknownLiterals,
    ) -> Result<BoundQuery> {
        let TargetList { mut columns, output_count } = targets;
        let mut computed = Vec::with_capacity(columns.len());
        for column in &mut columns {
            let kept = unknowns == UnknownLiterals::Keep && column.expr.ty == Type::Unknown;
            let expr = if kept { Expr::null(Type::Text) } else { self.unknown_as_text(column.expr.take())? };
            let var = self.vars.fresh(&column.name, expr.ty.clone());
            if !kept {
                column.expr = var.expr();
            }
            computed.push((var, expr));
        }
        let mut vars: Vec<Var> = computed.iter().map(|(var, _)| var.clone()).collect();
        let mut sets = std::mem::take(&mut self.level.sets);
        let is_key = |target: usize| clauses.order.iter().any(|key| key.target == target);
        let uses_set = |expr: &Expr| {
            !sets.is_empty()
                && sets.iter().flat_map(|set| &set.columns).any(|var| expr.free_vars().contains(&var.id))
        };

        // Volatile and set-returning expressions are computed after the sort where possible, as in
        // PostgreSQL. `nextval` then numbers the rows in sorted order, and the rows of a set stay together.
        // Under a LIMIT, outputs that can fail are postponed too, so that a row that is cut off raises no
        // error.
        let is_limited = clauses.count.is_some() && self.outer.len() == 1;
        let is_postponed = |expr: &Expr| expr.is_volatile() || is_limited && !expr.is_harmless();
        let targets = || computed.iter().map(|(_, expr)| expr).enumerate();
        let mut projects_after_sort = clauses.has_order_by
            && !clauses.distinct
            && !targets().any(|(target, expr)| is_key(target) && uses_set(expr))
            && (!sets.is_empty() || targets().any(|(target, expr)| !is_key(target) && is_postponed(expr)));
        if projects_after_sort {
            let keys = computed.iter_mut().enumerate().filter(|(target, _)| is_key(*target));
            plan = plan.extend(
                keys.map(|(_, (var, expr))| (var.clone(), std::mem::replace(expr, var.expr()))).collect(),
            );
        } else {
            plan = expand(plan, std::mem::take(&mut sets)).project(std::mem::take(&mut computed));
        }
        if clauses.distinct {
            plan = self.distinct(plan);
            vars = plan.columns();
            columns.iter_mut().zip(&vars).for_each(|(column, var)| column.expr = var.expr());
        }

        let key = |&SortTarget { target, descending, nulls_first }: &SortTarget| SortKey {
            expr: vars[target].expr(),
            descending,
            nulls_first,
        };
        if !clauses.order.is_empty() {
            plan = Plan::Sort { input: Box::new(plan), keys: clauses.order.iter().map(key).collect() };
        }
        if !clauses.distinct_on.is_empty() {
            let keys = clauses.order.iter().filter(|key| clauses.distinct_on.contains(&key.target));
            plan = Plan::DistinctOn {
                input: Box::new(plan),
                keys: keys.map(|key| vars[key.target].expr()).collect(),
            };
        }
        plan = expand(plan, sets);
        // The rows that OFFSET skips still have their effects.
        if projects_after_sort
            && clauses.offset.is_some()
            && computed.iter().any(|(_, expr)| expr.is_volatile())
        {
            plan = plan.project(std::mem::take(&mut computed));
            projects_after_sort = false;
        }
        if clauses.offset.is_some() || clauses.count.is_some() {
            let ties = clauses.order[..clauses.tie_keys].iter().map(|key| vars[key.target].expr()).collect();
            plan = Plan::Limit { input: Box::new(plan), offset: clauses.offset, count: clauses.count, ties };
        }
        if projects_after_sort {
            computed.truncate(output_count);
            plan = plan.project(computed);
        } else if vars.len() > output_count {
            plan = plan.select(&vars[..output_count]);
        }
        columns.truncate(output_count);
        Ok(BoundQuery { plan, columns })
    }
}
