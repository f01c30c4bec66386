//! Passes a top-N's threshold to the scan that has its first key, and finds minimums and maximums as top-Ns.

use std::sync::Arc;

use seine_functions::aggregates::{AggregateTag, Phase};
use seine_functions::is_own_key;
use seine_plan::physical::{
    Aggregation, Join, JoinType, Operator, PhysicalPlan, ScanThreshold, Side, TableScan,
};
use seine_plan::{Aggregate, AggregateCall, Expr, JoinKind, Plan, SortKey, Var, VarId};
use seine_types::{Result, Type};

use super::order::keyed_var;
use super::scan_conditions::ConditionFinder;
use super::{Planner, Wanted, free_vars};

/// A table of less than a full block has little to skip. It is read in stored order, which ties then keep.
const MIN_TABLE_ROWS: u64 = 1 << 16;
/// Each call takes a scan of its own.
const MAX_EXTREME_CALLS: usize = 2;

impl Planner<'_> {
    /// Gives the same sort, whose scan may now skip the rows that cannot be among its first.
    pub(super) fn with_scan_threshold(&self, mut sort: PhysicalPlan) -> Result<PhysicalPlan> {
        let settings = &self.context().settings;
        if let Operator::Sort { keys, limit: Some(_) } = &sort.operator
            && let Some(key) = keys.first().filter(|key| has_ordered_bounds(&key.expr.ty))
            && let Some(column) = keyed_var(&key.expr)
            && settings.rewrites
            && settings.use_indexes
            && !keys.iter().any(|key| key.expr.is_volatile())
            && let Some((scan, column)) = source_scan(Arc::make_mut(&mut sort.inputs[0]), column)
            && self.context().snapshot.rows(scan.scan.table())? >= MIN_TABLE_ROWS
        {
            let SortKey { expr: _, descending, nulls_first } = *key;
            let keeps_ties = keys.len() > 1;
            scan.threshold =
                Some(ScanThreshold { sort: sort.id, column, descending, nulls_first, keeps_ties });
        }
        Ok(sort)
    }

    /// `min` and `max` of a large table's stored columns, each as the first row in its order. `None` for any other
    /// aggregate.
    pub(super) fn extremes(&self, aggregate: &Aggregate) -> Result<Option<PhysicalPlan>> {
        let Aggregate { input, keys, sets, calls } = aggregate;
        let input = match &**input {
            Plan::Project { input, columns }
                if columns.iter().all(|(var, expr)| expr.as_var() == Some(var.id)) =>
            {
                input
            }
            _ => input,
        };
        let (scan, filter) = match &**input {
            Plan::Scan(scan) => (scan, None),
            Plan::Filter { input, predicate } if let Plan::Scan(scan) = &**input => (scan, Some(predicate)),
            _ => return Ok(None),
        };
        let context = self.context();
        let sort_key = |(_, call): &(Var, AggregateCall)| {
            extreme_key(call)
                .filter(|key| key.expr.as_var().and_then(|id| scan.stored_position(id)).is_some())
        };
        let Some(sort_keys) = calls.iter().map(sort_key).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let finder = ConditionFinder { scan, context };
        let members = context.snapshot.members(scan.table())?;
        // A second scan repeats the filter's work, which is most of the work if an index answers it.
        let is_cheap = |filter: &Expr| {
            let test = finder.exact_test(filter, true).filter(|_| !filter.has_subquery());
            test.is_some_and(|test| !test.uses_column(&|column| members.is_indexed(column)))
        };
        let applies = keys.is_empty()
            && sets.is_none()
            && scan.sample.is_none()
            && context.settings.rewrites
            && context.settings.use_indexes
            && self.outer.is_empty()
            && !input.is_volatile()
            && (calls.len() == 1 || calls.len() <= MAX_EXTREME_CALLS && filter.is_none_or(is_cheap));
        if !applies || context.snapshot.rows(scan.table())? < MIN_TABLE_ROWS {
            return Ok(None);
        }

        let mut joined: Option<PhysicalPlan> = None;
        for ((result, call), key) in calls.iter().zip(sort_keys) {
            let rows = self.plan_wanted(input, Wanted::only(&free_vars([&key.expr])))?;
            let first = self
                .with_scan_threshold(self.above(Operator::Sort { keys: vec![key], limit: Some(1) }, rows)?)?;
            let aggregation = Aggregation {
                keys: Vec::new(),
                sets: None,
                calls: vec![call.clone()],
                is_input_grouped: false,
            };
            let extreme = self.node(Operator::Aggregate(aggregation), vec![first], vec![result.clone()])?;
            joined = Some(match joined {
                Some(earlier) => self.side_by_side(earlier, extreme)?,
                None => extreme,
            });
        }
        Ok(joined)
    }

    /// Joins two plans of one row each.
    fn side_by_side(&self, left: PhysicalPlan, right: PhysicalPlan) -> Result<PhysicalPlan> {
        let columns = [&left.columns[..], &right.columns[..]].concat();
        let join = Join {
            join_type: JoinType { kind: JoinKind::Inner, left: Side::Probe },
            build_keys: Vec::new(),
            probe_keys: Vec::new(),
            nulls_match: false,
            filter: None,
            search: None,
        };
        self.node(Operator::NestedLoopJoin(join), vec![right, left], columns)
    }
}

/// An enum is stored as its label's oid, which says nothing of its order.
fn has_ordered_bounds(ty: &Type) -> bool {
    ty.key_type().is_some() && !matches!(ty, Type::Enum(_))
}

/// The order in which a call's result comes first, if it is a plain `min` or `max`.
fn extreme_key(call: &AggregateCall) -> Option<SortKey> {
    let descending = match call.function.tag? {
        AggregateTag::Min => false,
        AggregateTag::Max => true,
        _ => return None,
    };
    let is_plain = call.filter.is_none() && call.order.is_empty() && call.phase == Phase::Whole;
    let argument = call.arguments.first().filter(|argument| is_plain && is_own_key(&argument.ty))?;
    Some(SortKey { expr: argument.clone(), descending, nulls_first: false })
}

/// The scan and the stored column that a column of this pipeline copies, if dropping a row there drops only rows
/// with the same value here.
fn source_scan(plan: &mut PhysicalPlan, column: VarId) -> Option<(&mut TableScan, usize)> {
    if plan.operator.exprs().into_iter().any(Expr::is_volatile) {
        return None;
    }
    let (input, column) = match &mut plan.operator {
        Operator::TableScan(scan) => {
            let position = scan.scan.stored_position(column).filter(|_| scan.order.is_none())?;
            return Some((scan, position));
        }
        Operator::Filter { .. } => (0, column),
        Operator::Project { exprs } => {
            (0, keyed_var(&exprs[plan.columns.iter().position(|var| var.id == column)?])?)
        }
        Operator::HashJoin(join) | Operator::NestedLoopJoin(join)
            if !join.join_type.tracks_matches(Side::Build) =>
        {
            (1, column)
        }
        _ => return None,
    };
    source_scan(Arc::make_mut(&mut plan.inputs[input]), column)
}
