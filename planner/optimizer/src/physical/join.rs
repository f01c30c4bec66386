//! Chooses a join's algorithm and its build side.
//!
//! | The join has | Algorithm |
//! |---|---|
//! | A right side that uses the left side's columns | Lateral join |
//! | Equal keys, in whose order both sides are stored | Merge join |
//! | Equal keys | Hash join, built on the smaller side |
//! | Bounds, or an OR of keys or bounds | Range join, built on the smaller side |
//! | None of these | Nested loop |
//!
//! A hash or merge join that also has bounds searches by them, if its keys turn out to leave large groups.

use seine_plan::physical::{Join, JoinType, NodeId, Operator, PairSearch, PhysicalPlan, Side};
use seine_plan::{Comparison, Expr, JoinKind, Plan, SideEffects, Var, VarId};
use seine_types::Result;

use super::Planner;
use crate::bounds::BoundFinder;

/// Below this many rows the right side is built whatever the left's size, which keeps the left's order.
const SMALL_HASH_BUILD_ROWS: f64 = 1_000.0;
const SMALL_LOOP_BUILD_ROWS: f64 = 16_384.0;
/// The keys of a build side of up to this many rows are worth more to a scan than its stored order.
const MAX_FILTERING_ROWS: f64 = 500_000.0;
/// A side that is this many times smaller than the other does better in a hash join, where it filters the other.
const MAX_MERGE_RATIO: f64 = 16.0;

/// A join above offers its build side's keys to the scan that has this column.
#[derive(Clone)]
pub(super) struct PendingJoinFilter {
    pub(super) join: NodeId,
    pub(super) key: usize,
    pub(super) column: VarId,
    pub(super) is_small: bool,
}

struct JoinInput<'a> {
    plan: &'a Plan,
    keys: Vec<Expr>,
    rows: f64,
}

/// A join whose condition is split into equal keys and the rest.
struct EquiJoin<'a> {
    kind: JoinKind,
    left: JoinInput<'a>,
    right: JoinInput<'a>,
    nulls_match: bool,
    filter: Option<Expr>,
}

impl Planner<'_> {
    pub(super) fn join(
        &self,
        kind: JoinKind,
        left: &Plan,
        right: &Plan,
        on: &Expr,
        columns: Vec<Var>,
    ) -> Result<PhysicalPlan> {
        if !right.free_vars().is_disjoint(&left.column_ids()) {
            return self.lateral_join(kind, left, right, on, columns);
        }
        let join = self.find_keys(kind, left, right, on)?;
        match self.merge_join(&join, &columns)? {
            Some(merged) => Ok(merged),
            None => self.build_and_probe(join, columns),
        }
    }

    fn find_keys<'p>(
        &self,
        kind: JoinKind,
        left: &'p Plan,
        right: &'p Plan,
        on: &Expr,
    ) -> Result<EquiJoin<'p>> {
        let left_ids = left.column_ids();
        let right_ids = right.column_ids();
        let terms = on.clone().into_conjuncts();
        let has_equality =
            terms.iter().any(|term| term.as_join_key(Comparison::Equal, &left_ids, &right_ids).is_some());
        let comparison = if has_equality { Comparison::Equal } else { Comparison::NotDistinct };

        let mut left = JoinInput { plan: left, keys: Vec::new(), rows: self.estimate(left)? };
        let mut right = JoinInput { plan: right, keys: Vec::new(), rows: self.estimate(right)? };
        let mut rest = Vec::new();
        for term in terms {
            match term.as_join_key(comparison, &left_ids, &right_ids) {
                Some((left_key, right_key)) => {
                    left.keys.push(left_key.clone());
                    right.keys.push(right_key.clone());
                }
                None => rest.push(term),
            }
        }
        let filter = (!rest.is_empty()).then(|| Expr::all(rest));
        Ok(EquiJoin { kind, left, right, nulls_match: !has_equality, filter })
    }

    fn search(&self, build: &Plan, probe: &Plan, filter: Option<&Expr>) -> Option<PairSearch> {
        let filter = filter.filter(|_| self.context().settings.rewrites)?;
        BoundFinder { build: &build.column_ids(), probe: &probe.column_ids(), context: self.context() }
            .search(filter)
    }

    /// A hash join or, without keys, a range join or a nested loop.
    fn build_and_probe(&self, join: EquiJoin<'_>, columns: Vec<Var>) -> Result<PhysicalPlan> {
        let EquiJoin { kind, left, right, nulls_match, filter } = join;
        let has_keys = !left.keys.is_empty();
        let builds_left = match has_keys || self.search(right.plan, left.plan, filter.as_ref()).is_some() {
            true => right.rows > left.rows.max(SMALL_HASH_BUILD_ROWS),
            false => kind == JoinKind::Inner && right.rows > left.rows.max(SMALL_LOOP_BUILD_ROWS),
        };
        let join_type = JoinType { kind, left: if builds_left { Side::Build } else { Side::Probe } };
        let (build, probe) = if builds_left { (left, right) } else { (right, left) };

        let id = self.next_id();
        let mut probe_planner = self.clone();
        let may_filter =
            !nulls_match && !join_type.gives_unmatched(Side::Probe) && self.context().settings.rewrites;
        if may_filter && build.rows < probe.rows {
            for (key, expr) in probe.keys.iter().enumerate() {
                let column = expr.as_var().and_then(|id| probe.plan.scanned_as(id));
                probe_planner.join_filters.extend(column.map(|column| PendingJoinFilter {
                    join: id,
                    key,
                    column,
                    is_small: build.rows < MAX_FILTERING_ROWS,
                }));
            }
        }
        let build_input = PhysicalPlan { estimated_rows: Some(build.rows), ..self.plan(build.plan)? };
        let inputs = vec![build_input, probe_planner.plan(probe.plan)?];
        let search = self.search(build.plan, probe.plan, filter.as_ref());
        let join =
            Join { join_type, build_keys: build.keys, probe_keys: probe.keys, nulls_match, filter, search };
        let operator = if has_keys { Operator::HashJoin(join) } else { Operator::NestedLoopJoin(join) };
        Ok(PhysicalPlan { id, ..self.node(operator, inputs, columns)? })
    }

    /// `None` if the inputs are not stored in a fitting order, or a hash join is better.
    fn merge_join(&self, join: &EquiJoin<'_>, columns: &[Var]) -> Result<Option<PhysicalPlan>> {
        let EquiJoin { kind, left, right, nulls_match, filter } = join;
        let have_same_keys = left.keys.iter().zip(&right.keys).all(|(a, b)| a.ty.has_keys_of(&b.ty));
        if *nulls_match || !have_same_keys {
            return Ok(None);
        }
        let Some(left_order) = self.stored_order(left.plan, &Vec::from_iter(&left.keys))? else {
            return Ok(None);
        };
        let Some(right_order) = self.stored_order(right.plan, &Vec::from_iter(&right.keys))? else {
            return Ok(None);
        };
        let in_step = left_order.keys.iter().zip(&right_order.keys).take_while(|(a, b)| a.key == b.key);
        let merged: Vec<_> = in_step.map(|(ordered, _)| ordered.key).collect();

        let fewer = left.rows.min(right.rows);
        let is_balanced = fewer * MAX_MERGE_RATIO >= left.rows.max(right.rows);
        let is_cheap = is_balanced && left_order.is_cheap() && right_order.is_cheap();
        // On only some of the keys, a run of equal ones could be most of both inputs.
        if merged.len() < left.keys.len() || !(is_cheap || fewer >= MAX_FILTERING_ROWS) {
            return Ok(None);
        }

        let id = self.next_id();
        let inputs = vec![
            self.in_order(&right_order, false, Some(id)).plan(right.plan)?,
            self.in_order(&left_order, false, Some(id)).plan(left.plan)?,
        ];
        let in_order = |keys: &[Expr]| merged.iter().map(|&key| keys[key].clone()).collect();
        let join = Join {
            join_type: JoinType { kind: *kind, left: Side::Probe },
            build_keys: in_order(&right.keys),
            probe_keys: in_order(&left.keys),
            nulls_match: false,
            filter: filter.clone(),
            search: self.search(right.plan, left.plan, filter.as_ref()),
        };
        Ok(Some(PhysicalPlan { id, ..self.node(Operator::MergeJoin(join), inputs, columns.to_vec())? }))
    }

    pub(super) fn lateral_join(
        &self,
        kind: JoinKind,
        left: &Plan,
        right: &Plan,
        on: &Expr,
        columns: Vec<Var>,
    ) -> Result<PhysicalPlan> {
        let effects = SideEffects::of_plan(right, self.context());
        let input = self.pace(self.beneath(&effects).plan(left)?, &effects)?;
        let operator = Operator::LateralJoin {
            join_type: JoinType { kind, left: Side::Probe },
            subplan: self.subplan(right)?,
            filter: (*on != Expr::boolean(true)).then(|| on.clone()),
        };
        self.node(operator, vec![input], columns)
    }
}
