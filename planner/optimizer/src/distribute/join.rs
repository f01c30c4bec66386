//! Distributed joins.
//!
//! A broadcast join sends all of one side to every task, which is correct if the join never returns that side's
//! unmatched rows. Otherwise, or if that side is large, both sides are hash-partitioned by their keys.
//!
//! A spatial join partitions only its probes, and every task sees every candidate. So there is no boundary at which a
//! neighbour could be missed.

use seine_functions::aggregates::{WindowFunction, WindowKind};
use seine_plan::{
    Comparison, Expr, Frame, FrameBound, FrameExclusion, FrameUnit, JoinKind, Plan, SortKey, Spatial, Window,
    WindowCall,
};
use seine_types::{Result, Type};

use super::cut::{Fragmenter, PlacedPlan};
use super::{portable, walk};

/// A side with at most the first number of rows is always broadcast. One with more than the second is never broadcast
/// if the join has keys, since every task would have to hold it.
const SMALL_SIDE_ROWS: f64 = 10_000.0;
const MAX_BROADCAST_ROWS: f64 = 4_000_000.0;
/// Fewer probes than this are not worth several readings of the candidates.
const MIN_PARTITIONED_PROBES: f64 = 1_000.0;
/// Each task sorts all the probes to find its stripe, so there must not be more than this.
const MAX_STRIPED_PROBES: f64 = 4_000_000.0;

impl Fragmenter<'_> {
    pub(super) fn join(
        &mut self,
        kind: JoinKind,
        left: Plan,
        right: Plan,
        on: Expr,
        rows: f64,
    ) -> Result<PlacedPlan> {
        let is_lateral = !right.free_vars().is_empty();
        let (left_keys, right_keys) = keys(&on, &left, &right);
        let left = self.place(left)?;
        let right = self.place_input(right)?;
        let is_portable = left.is_portable && right.is_portable;
        let right_may_go = is_portable && left.is_partitioned && kind != JoinKind::Full;
        let left_may_go = is_portable && right.is_partitioned && kind == JoinKind::Inner;
        let sends_right = right_may_go && (!left_may_go || right.rows <= left.rows.max(SMALL_SIDE_ROWS));
        let sent_rows = if sends_right { right.rows } else { left.rows };
        let can_shuffle = is_portable
            && (left.is_partitioned || right.is_partitioned)
            && !is_lateral
            && !left_keys.is_empty();
        let shuffle_rows = (left.rows + right.rows) / self.tasks as f64;
        let broadcasts = (right_may_go || left_may_go)
            && (!can_shuffle || sent_rows <= shuffle_rows.clamp(SMALL_SIDE_ROWS, MAX_BROADCAST_ROWS));
        let (left, right) = match () {
            _ if broadcasts && is_lateral => (left.plan, right.plan),
            _ if broadcasts && sends_right => (left.plan, self.broadcast(right)?),
            _ if broadcasts => (self.broadcast(left)?, right.plan),
            _ if can_shuffle => {
                (self.shuffled(left, &left_keys).plan, self.shuffled(right, &right_keys).plan)
            }
            _ => (self.gathered(left).plan, self.gathered(right).plan),
        };
        Ok(PlacedPlan {
            plan: left.join(kind, right, on),
            is_partitioned: broadcasts || can_shuffle,
            is_portable,
            rows,
        })
    }

    pub(super) fn spatial_join(&mut self, mut join: Spatial, rows: f64) -> Result<PlacedPlan> {
        let probe_rows = self.estimator.rows(&join.probes)?;
        let candidate_rows = self.table_rows(&join.candidates)?;
        let is_portable = portable::tree(&join.probes) && portable::tree(&join.candidates);
        let is_heavy = is_portable && candidate_rows >= self.min_rows && probe_rows >= MIN_PARTITIONED_PROBES;
        let has_few_probes = probe_rows <= MAX_STRIPED_PROBES.min(candidate_rows as f64 / self.tasks as f64);
        // Shapes have no order that keeps neighbours together.
        let probes = match join.axes.first().filter(|_| join.metric.is_none()) {
            Some((axis, _)) if is_heavy && has_few_probes && self.tasks > 1 && is_plain(&join.probes) => {
                let plan = self.striped(join.probes.take(), axis)?;
                PlacedPlan { plan, is_partitioned: true, is_portable, rows: probe_rows }
            }
            _ => {
                // The candidates are what makes the join costly, so even a small table of probes is partitioned.
                let min_rows = if is_heavy { 0 } else { self.min_rows };
                let usual = std::mem::replace(&mut self.min_rows, min_rows);
                let probes = self.place(join.probes.take());
                self.min_rows = usual;
                probes?
            }
        };
        let is_partitioned = is_portable && probes.is_partitioned;
        join.probes = if is_partitioned { probes.plan } else { self.gathered(probes).plan };
        // A table is read where the join runs, so that its spatial index serves.
        if !is_plain(&join.candidates) {
            let candidates = self.place(join.candidates.take())?;
            join.candidates =
                if is_partitioned { self.broadcast(candidates)? } else { self.gathered(candidates).plan };
        }
        Ok(PlacedPlan { plan: Plan::Spatial(Box::new(join)), is_partitioned, is_portable, rows })
    }

    /// Gives each task an equal stripe of the probes along one axis. The join then drops the candidates
    /// that are out of that stripe's reach before it builds anything on them. Probes that tie on the
    /// axis are in one stripe, so every task agrees on where each belongs.
    fn striped(&mut self, probes: Plan, axis: &Expr) -> Result<Plan> {
        let function = WindowFunction::builtin(WindowKind::CumeDist);
        let start = FrameBound::Unbounded;
        let end = FrameBound::CurrentRow;
        let frame = Frame { unit: FrameUnit::Range, start, end, exclude: FrameExclusion::NoOthers };
        let columns = probes.columns();
        let place = self.vars.fresh("cume_dist", Type::Float8);
        let window = Plan::Window(Window {
            input: Box::new(probes),
            partition: Vec::new(),
            order: vec![SortKey { expr: axis.clone(), descending: false, nulls_first: false }],
            calls: vec![(place.clone(), WindowCall { function, arguments: Vec::new(), filter: None, frame })],
        });
        let bounds = || ["stripe_start", "stripe_end"].map(|label| self.vars.fresh(label, Type::Float8));
        let [start, end] = self.stripe.get_or_insert_with(bounds);
        let terms = vec![
            Expr::compare(Comparison::Greater, place.expr(), start.expr()),
            Expr::compare(Comparison::LessOrEqual, place.expr(), end.expr()),
        ];
        Ok(window.filter(terms).select(&columns))
    }
}

/// Whether it only reads tables, a row at a time.
fn is_plain(plan: &Plan) -> bool {
    use Plan::{Filter, Project, Scan, Union};
    !walk::any_node(plan, |node| !matches!(node, Scan(_) | Filter { .. } | Project { .. } | Union { .. }))
}

/// The equi-join keys of each side.
fn keys(on: &Expr, left: &Plan, right: &Plan) -> (Vec<Expr>, Vec<Expr>) {
    let left = left.column_ids();
    let right = right.column_ids();
    let terms = on.clone().into_conjuncts();
    let pairs = terms.iter().filter_map(|term| {
        let mut comparisons = [Comparison::Equal, Comparison::NotDistinct].into_iter();
        comparisons.find_map(|comparison| term.as_join_key(comparison, &left, &right))
    });
    pairs.map(|(left, right)| (left.clone(), right.clone())).unzip()
}
