//! Plans a recursive CTE.
//!
//! The step is planned as a subplan, which is started anew for each round. If it only filters, projects and joins
//! the working table, it is also planned as a *prepared step*: a chain whose expressions are compiled once, and whose
//! joins keep a hash table of the side that does not change.

use seine_plan::physical::{Join, JoinType, Operator, PhysicalPlan, Preparation, Side};
use seine_plan::{Comparison, CteId, Expr, JoinKind, Plan, SideEffects, Var};
use seine_types::Result;

use super::Planner;

/// A round that looks its keys up in an index costs about as much as hashing this many rows.
const ROWS_PER_INDEXED_ROUND: f64 = 5_000.0;
/// Any other round may read all the rows, so hashing them pays after this many.
const MAX_SCANNING_ROUNDS: f64 = 8.0;
/// The hash tables do not spill.
const MAX_HASHED_ROWS: f64 = 20_000_000.0;
/// A join without keys tests every pair.
const MAX_KEYLESS_ROWS: f64 = 100.0;

impl Planner<'_> {
    pub(super) fn recursive_union(
        &self,
        id: CteId,
        seed: &Plan,
        step: &Plan,
        all: bool,
        columns: &[Var],
    ) -> Result<PhysicalPlan> {
        let mut inputs = vec![self.plan(seed)?];
        // A prepared step runs ahead of its consumer, and a round of it may be run again.
        let can_prepare = self.context().settings.rewrites
            && !step.is_volatile()
            && SideEffects::of_plan(step, self.context()).is_empty()
            && !step.contains_node(&mut |node| matches!(node, Plan::Recursive { .. }));
        let mut preparation = Preparation { after_rounds: 1, has_constant_tables: true };
        if can_prepare {
            let in_order = step.clone().select(&step.columns());
            let chain = if let Plan::Project { .. } = step { step } else { &in_order };
            inputs.extend(self.detached().prepared_step(id, chain, &mut preparation)?);
        }
        let preparation = (inputs.len() > 1).then_some(preparation);
        let operator = Operator::RecursiveUnion { id, step: self.subplan(step)?, all, preparation };
        self.node(operator, inputs, columns.to_vec())
    }

    fn prepared_step(
        &self,
        id: CteId,
        plan: &Plan,
        preparation: &mut Preparation,
    ) -> Result<Option<PhysicalPlan>> {
        let reads_working_table = |plan: &Plan| {
            plan.contains_node(&mut |node| matches!(node, Plan::CteScan { id: read, .. } if *read == id))
        };
        let (operator, input) = match plan {
            Plan::CteScan { id: read, columns } if *read == id => {
                return self.node(Operator::CteScan(id), Vec::new(), columns.clone()).map(Some);
            }
            Plan::Filter { input, predicate } => (Operator::Filter { predicate: predicate.clone() }, input),
            Plan::Project { input, columns } => {
                (Operator::Project { exprs: columns.iter().map(|(_, expr)| expr.clone()).collect() }, input)
            }
            Plan::Join { kind, left, right, on } if right.free_vars().is_disjoint(&left.column_ids()) => {
                return match (kind, reads_working_table(left), reads_working_table(right)) {
                    (JoinKind::Full, ..) => Ok(None),
                    (_, true, false) => self.prepared_join(id, *kind, [left, right], on, preparation),
                    (JoinKind::Inner, false, true) => {
                        self.prepared_join(id, *kind, [right, left], on, preparation)
                    }
                    _ => Ok(None),
                };
            }
            _ => return Ok(None),
        };
        let Some(input) = self.prepared_step(id, input, preparation)? else { return Ok(None) };
        match operator {
            Operator::Filter { .. } => self.above(operator, input),
            _ => self.node(operator, vec![input], plan.columns()),
        }
        .map(Some)
    }

    /// It gives the probe side's columns, and then any of the build side's.
    fn prepared_join(
        &self,
        id: CteId,
        kind: JoinKind,
        [probe, build]: [&Plan; 2],
        on: &Expr,
        preparation: &mut Preparation,
    ) -> Result<Option<PhysicalPlan>> {
        let probe_ids = probe.column_ids();
        let build_ids = build.column_ids();
        let join_type = JoinType { kind, left: Side::Probe };
        let mut probe_keys = Vec::new();
        let mut build_keys = Vec::new();
        let mut rest = Vec::new();
        for term in on.clone().into_conjuncts() {
            match term.as_join_key(Comparison::Equal, &probe_ids, &build_ids) {
                Some((probe_key, build_key)) => {
                    probe_keys.push(probe_key.clone());
                    build_keys.push(build_key.clone());
                }
                None => rest.push(term),
            }
        }
        let rows = self.estimate(build)?;
        if rows > if build_keys.is_empty() { MAX_KEYLESS_ROWS } else { MAX_HASHED_ROWS } {
            return Ok(None);
        }
        let Some(probe) = self.prepared_step(id, probe, preparation)? else { return Ok(None) };

        let mut rounds = rows / ROWS_PER_INDEXED_ROUND;
        if !build_keys.iter().any(|key| self.is_indexed(build, key)) {
            rounds = rounds.min(MAX_SCANNING_ROUNDS);
        }
        preparation.after_rounds += rounds as u64;
        preparation.has_constant_tables &= build.free_vars().is_empty() && !build.reads_cte();
        let build = self.plan(build)?;
        let mut columns = probe.columns.clone();
        if join_type.gives_pairs() {
            columns.extend(build.columns.clone());
        }
        let filter = (!rest.is_empty()).then(|| Expr::all(rest));
        let join = Join { join_type, build_keys, probe_keys, nulls_match: false, filter, search: None };
        self.node(Operator::HashJoin(join), vec![build, probe], columns).map(Some)
    }

    fn is_indexed(&self, plan: &Plan, key: &Expr) -> bool {
        let Some(id) = key.as_var().and_then(|id| plan.scanned_as(id)) else { return false };
        plan.contains_node(&mut |node| {
            let Plan::Scan(scan) = node else { return false };
            let members = self.context().snapshot.members(scan.table());
            scan.stored_position(id)
                .zip(members.ok())
                .is_some_and(|(column, members)| members.is_indexed(column))
        })
    }
}
