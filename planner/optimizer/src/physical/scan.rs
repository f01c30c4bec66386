//! Plans a table scan: what storage tests, which joins filter it, and how many rows it will touch.

use std::sync::Arc;

use seine_functions::is_own_key;
use seine_plan::physical::{JoinFilter, Operator, PhysicalPlan, TableScan};
use seine_plan::{Expr, QueryContext, Scan};
use seine_tables::subset::{Members, Predicate, ScanRequest, Subset};
use seine_types::Result;
use seine_types::vector::schema;

use super::scan_conditions::ConditionFinder;
use super::{Estimates, Planner, Wanted, free_vars};

impl Planner<'_> {
    pub(super) fn scan(
        &self,
        scan: &Scan,
        filter: Option<&Expr>,
        wanted: Wanted<'_>,
    ) -> Result<PhysicalPlan> {
        let context = self.context();
        let finder = ConditionFinder { scan, context };
        let members = context.snapshot.members(scan.table())?;

        let mut conditions = Vec::new();
        let mut rest = Vec::new();
        for mut term in filter.cloned().into_iter().flat_map(Expr::into_conjuncts) {
            self.plan_subqueries(&mut term)?;
            let condition = context.settings.rewrites.then(|| finder.condition(&term)).flatten();
            if !condition.as_ref().is_some_and(|condition| condition.is_exact) {
                rest.push(term);
            }
            conditions.extend(condition);
        }
        let prunes = context.settings.use_indexes && context.settings.rewrites;
        let mut table_scan = TableScan {
            scan: scan.clone(),
            conditions,
            regions: if prunes { self.scan_regions(&finder, &rest) } else { Vec::new() },
            members: finder.named_members(&rest).filter(|_| prunes),
            filter: rest,
            join_filters: self.usable_join_filters(&finder, &members)?,
            threshold: None,
            limit: wanted.first_rows.filter(|_| context.settings.rewrites),
            order: self.demanded_order(scan),
        };

        let all_columns: Vec<_> = scan.columns.iter().map(|(var, _)| var.clone()).collect();
        let mut columns = wanted.keep(&all_columns);
        // Calls with side effects may need their rows paced, which takes a filter of its own.
        let mut paced_filter = None;
        if !self.effects(&table_scan.filter).is_empty() {
            let used = free_vars(&table_scan.filter);
            columns = all_columns
                .into_iter()
                .filter(|var| used.contains(&var.id) || columns.contains(var))
                .collect();
            table_scan.limit = None;
            paced_filter = Some(Expr::all(std::mem::take(&mut table_scan.filter)));
        }

        let stops_early = wanted.first_rows.is_some() && filter.is_none();
        let max_threads = if stops_early { 1 } else { self.threads };
        let expected_threads = self.expected_scan_threads(&table_scan, max_threads)?;
        let node = self.node(Operator::TableScan(Box::new(table_scan)), Vec::new(), columns)?;
        let node = PhysicalPlan { max_threads, expected_threads, ..node };
        match paced_filter {
            Some(predicate) => self.filter_above(node, predicate, wanted),
            None => Ok(node),
        }
    }

    fn usable_join_filters(
        &self,
        finder: &ConditionFinder<'_>,
        members: &Members,
    ) -> Result<Vec<JoinFilter>> {
        let mut filters = Vec::new();
        for pending in &self.join_filters {
            let mut vars = finder.scan.columns.iter().map(|(var, _)| var);
            let var = vars.find(|var| var.id == pending.column && is_own_key(&var.ty));
            let Some(column) = var.and_then(|var| finder.keyed_column(&var.expr())) else { continue };
            let is_indexed = self.context().settings.use_indexes && members.is_indexed(column);
            let mut estimator = self.statement.estimator.borrow_mut();
            let max_values = estimator.useful_keys((finder.scan.table(), column), is_indexed)?;
            let max_values = if pending.is_small { max_values } else { 0 };
            filters.push(JoinFilter { join: pending.join, key: pending.key, column, max_values });
        }
        Ok(filters)
    }

    fn expected_scan_threads(&self, scan: &TableScan, max_threads: usize) -> Result<usize> {
        let context = self.context();
        let morsel_rows = context.settings.morsel_rows as u64;
        let rows = match self.statement.estimates {
            _ if max_threads == 1 => 0,
            Estimates::Needed | Estimates::Analyzed => context.snapshot.rows(scan.scan.table())?,
            Estimates::Shown => touched_rows(scan, morsel_rows * max_threads as u64, context)?,
        };
        Ok(((rows / morsel_rows) as usize).clamp(1, max_threads))
    }
}

/// About how many rows a plan's scans will touch. Counting may stop once it is past `enough`.
pub fn rows_to_scan(plan: &PhysicalPlan, enough: u64, context: &Arc<QueryContext>) -> Result<u64> {
    let mut rows = 0;
    if let Operator::TableScan(scan) = &plan.operator {
        let members = context.snapshot.members(scan.scan.table())?;
        let is_looked_up =
            scan.join_filters.iter().any(|filter| filter.max_values > 0 && members.is_indexed(filter.column));
        // A scan that the planner keeps to one thread, while others may have more, stops early.
        let stops_early = plan.max_threads < context.settings.threads;
        if !is_looked_up && !stops_early {
            rows += touched_rows(scan, enough, context)?;
        }
    }
    let subplans = plan.operator.called_subplans().into_iter().filter(|subplan| subplan.outer.is_empty());
    for input in plan.inputs.iter().chain(subplans.map(|subplan| &subplan.plan)) {
        rows += rows_to_scan(input, enough, context)?;
    }
    Ok(rows)
}

/// Asks bounds and indexes about the conditions whose values are constants.
fn touched_rows(scan: &TableScan, enough: u64, context: &QueryContext) -> Result<u64> {
    let constant = |expr: &Expr| expr.as_const().cloned();
    let tests = scan.conditions.iter().filter_map(|condition| condition.test.to_predicate(&constant));
    let predicate = Predicate::And(tests.collect());
    let members = context.snapshot.members(scan.scan.table())?;
    let request = ScanRequest {
        sources: members.select(&predicate, scan.members.as_deref())?.0,
        wanted: Vec::new(),
        schema: schema([]),
        predicate,
        use_indexes: context.settings.use_indexes,
        cancel: context.cancel.clone(),
    };
    Subset::new(&context.segments, request)?.work(enough)
}
