//! One SELECT, clause by clause.
//!
//! Every clause is bound before any node above FROM is built, since a later clause can add to an
//! earlier node: an aggregate in ORDER BY is computed by the same node as those in the select list.

use std::ops;

use seine_parser::syntax::{self, Distinct, Query, RowLock, Select, SelectItem};
use seine_plan::{Expr, Plan, VarId, VarSet};
use seine_tables::catalog::{Privileges, RelationKind};
use seine_tables::transaction::LockMode;
use seine_types::{Result, bail, err};

use super::column_names::output_name;
use super::order::TargetList;
use crate::expression::coerce::UnknownLiterals;
use crate::privileges;
use crate::scope::pending::PendingWindow;
use crate::scope::{Binder, BoundQuery, Clause, Column, ScannedRelation};
use crate::steps::TableLock;

/// The protocol's and PostgreSQL's limit on a row's width.
const MAX_OUTPUT_COLUMNS: usize = 1664;

impl Binder<'_> {
    pub(crate) fn select(
        &mut self,
        select: &Select,
        query: &Query,
        unknowns: UnknownLiterals,
    ) -> Result<BoundQuery> {
        let Select { distinct, items, from, filter, group, group_distinct, having, windows } = select;
        let first_scanned = self.scanned.len();
        let source = self.join_trees(None, from)?;
        let scanned = first_scanned..self.scanned.len();

        self.level.clause = Clause::SELECT;
        self.declare_windows(windows)?;
        let mut targets = TargetList::from(self.select_list(items)?);
        let filter = self.filter(filter.as_ref())?;
        let grouping = self.group_by(group, *group_distinct, &mut targets)?;
        let extreme = self.extreme_of_group(select, &grouping);
        let mut having = match having {
            Some(having) => {
                vec![self.in_clause(Clause::HAVING, |binder| binder.condition("HAVING", having))?]
            }
            None => Vec::new(),
        };
        self.level.aliases.clear();
        let arrangement = self.output_clauses(query, distinct, &mut targets)?;

        // FOR UPDATE, here or in a query around this one, does not reach into the other clauses' subqueries.
        self.scanned.truncate(scanned.end);
        let grouped = !group.is_empty() || !having.is_empty() || self.level.uses.aggregates > 0;
        let mut locked_scans = VarSet::new();
        for lock in &query.locks {
            if grouped || *distinct != Distinct::No || self.level.uses.windows + self.level.uses.sets > 0 {
                bail!(FEATURE_NOT_SUPPORTED, "FOR UPDATE is not allowed with DISTINCT, grouping or windows");
            }
            self.lock_rows(lock, &scanned)?;
            for item in self.locked_items(lock, &source) {
                add_scanned_vars(item, &mut locked_scans);
            }
        }
        // Inner SELECTs finish first, so the outermost one's value is the one that stays.
        self.effects.locked_scans = locked_scans;

        let mut plan = self.add_match_markers(source).filter(filter);
        if grouped {
            let mut above: Vec<_> = targets.exprs_mut().chain(&mut having).collect();
            plan = match extreme {
                Some(measure) => self.keep_extremes(plan, grouping, measure, &mut above)?,
                None => self.group(plan, grouping, &mut above)?,
            };
        }
        plan = plan.filter(having);
        for window in PendingWindow::grouped_by_sort(std::mem::take(&mut self.level.windows)) {
            plan = window.over(plan);
        }
        self.plan_output(plan, targets, arrangement, unknowns)
    }

    /// The terms of WHERE: one or none.
    pub(crate) fn filter(&mut self, filter: Option<&syntax::Expr>) -> Result<Vec<Expr>> {
        self.in_clause(Clause::WHERE, |binder| {
            filter.iter().map(|term| binder.condition("WHERE", term)).collect()
        })
    }

    pub(crate) fn select_list(&mut self, items: &[SelectItem]) -> Result<Vec<Column>> {
        let mut columns = Vec::with_capacity(items.len());
        for SelectItem { expr, alias, span: _ } in items {
            if let Some(mut expansion) = self.expand_star(expr)? {
                columns.append(&mut expansion);
                continue;
            }
            let mut column = match &expr.kind {
                syntax::ExprKind::Column(names) => {
                    self.column(names, expr.position).map_err(|error| error.at(expr.position))?
                }
                _ => {
                    let (bound, collation) = self.collated_expr(expr)?;
                    let column = match (&expr.kind, bound.as_subquery()) {
                        // Only the bound subquery knows the name of a column that a star gave.
                        (syntax::ExprKind::Subquery(_), Some(subquery)) => {
                            Column::new(self.vars.label(subquery.plan.columns()[0].id), bound)
                        }
                        _ => Column::new(output_name(expr), bound),
                    };
                    column.collated(collation)
                }
            };
            if let Some(alias) = alias {
                column.name.clone_from(&alias.text);
            }
            columns.push(column);
        }
        if columns.len() > MAX_OUTPUT_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "target lists can have at most {MAX_OUTPUT_COLUMNS} entries");
        }
        Ok(columns)
    }

    /// The parts of `source` that a lock covers: those that it names, or else all of it.
    fn locked_items<'p>(&self, lock: &RowLock, source: &'p Plan) -> Vec<&'p Plan> {
        if lock.tables.is_empty() {
            return vec![source];
        }
        let is_named = |name: &String| lock.tables.iter().any(|table| table.name.text == *name);
        let named = self.level.ranges.iter().filter(|range| range.name.as_ref().is_some_and(is_named));
        named.filter_map(|range| origin_of(range.columns.first()?.expr.as_var()?, source)).collect()
    }

    /// Locks are per table, so FOR UPDATE keeps other writers from every row of it.
    fn lock_rows(&mut self, lock: &RowLock, scanned: &ops::Range<usize>) -> Result<()> {
        let RowLock { exclusive, tables: named, nowait, skip_locked: _, position: _ } = lock;
        let mut places: Vec<_> = if named.is_empty() { scanned.clone().collect() } else { Vec::new() };
        for name in named {
            let range = self.level.ranges.iter().find(|range| range.name.as_ref() == Some(&name.name.text));
            let Some(range) = range else {
                let error = err!(
                    UNDEFINED_TABLE,
                    "relation \"{name}\" in FOR UPDATE clause not found in FROM clause"
                );
                return Err(error.at(name.span().start));
            };
            places.extend(range.scanned.clone());
        }
        let mode = if *exclusive { LockMode::Modify } else { LockMode::Share };
        for place in places {
            let ScannedRelation { relation: table, user } = self.scanned[place];
            let relation = self.context.snapshot.require(table)?;
            if let Some(user) = user {
                privileges::require(user, relation, Privileges::UPDATE, &[], self.context)?;
            }
            match relation.kind {
                RelationKind::View(_) => {}
                RelationKind::MaterializedView { .. } => {
                    bail!(WRONG_OBJECT_TYPE, "cannot lock rows in materialized view \"{}\"", relation.name)
                }
                _ => self.effects.locks.push(TableLock { table, mode, nowait: *nowait }),
            }
        }
        Ok(())
    }
}

/// The lowest node of `plan` that gives this variable.
fn origin_of(var: VarId, plan: &Plan) -> Option<&Plan> {
    let lower = plan.inputs().into_iter().find_map(|input| origin_of(var, input));
    lower.or_else(|| plan.column_ids().contains(&var).then_some(plan))
}

fn add_scanned_vars(plan: &Plan, vars: &mut VarSet) {
    if matches!(plan, Plan::Scan(_)) {
        vars.extend(plan.column_ids());
    }
    plan.inputs().into_iter().for_each(|input| add_scanned_vars(input, vars));
}
