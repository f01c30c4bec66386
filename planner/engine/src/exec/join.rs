//! Picks how a join runs, and builds hash joins.
//!
//! The smaller side is held in a hash table and the other streams past it. If the held side is
//! small, its keys also go to the other side's scan, which then gives only the rows that can match.

use arrow::datatypes::DataType;
use datafusion_common::{JoinSide, JoinType, NullEquality};
use datafusion_physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use seine_plan::{Comparison, Expr, JoinKind, Plan, Var, VarId};
use seine_types::Result;

use super::hash_join::{Callback, HashJoin, watchful_filter};
use super::hold::Held;
use super::lowering::{Lowering, Wanted};
use super::stage::Stage;

/// Below this many rows the right side is held whatever the left's size, which keeps the left's order.
const SMALL_SIDE_ROWS: f64 = 1_000.0;
/// From this many rows, the hash table is split by key so that every thread builds a part.
const SPLIT_TABLE_ROWS: f64 = 500_000.0;

/// The keys that a join's held side turns out to have. Only rows with one of them can match.
#[derive(Clone)]
pub(super) struct JoinKeys {
    /// The scan's column that must be among the keys.
    pub(super) column: VarId,
    pub(super) rows: Held,
    pub(super) position: usize,
}

/// One input of a hash join.
struct Side<'a> {
    plan: &'a Plan,
    keys: Vec<&'a Expr>,
    rows: f64,
}

/// DataFusion plans a join in time that grows with the square of its keys. Further ones are tested on each match.
const MAX_HASHED_KEYS: usize = 100;

impl Lowering {
    pub(super) fn join(
        &self,
        kind: JoinKind,
        left: &Plan,
        right: &Plan,
        on: &Expr,
        wanted: Wanted<'_>,
    ) -> Result<Stage> {
        let (left_ids, right_ids) = (left.column_ids(), right.column_ids());
        let mut columns = left.columns();
        if !matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            columns.extend(right.columns());
        }
        let columns = wanted.keep(&columns);
        if !right.free_vars().is_disjoint(&left_ids) {
            return self.lateral_join(kind, left, right, on, columns);
        }
        let terms = on.clone().into_conjuncts();
        if let Some(stage) = self.merge_join(kind, [left, right], &terms, &columns)? {
            return Ok(stage);
        }
        let keyed = |comparison| {
            terms.iter().any(|term| term.as_join_key(comparison, &left_ids, &right_ids).is_some())
        };
        let Some(comparison) = [Comparison::Equal, Comparison::NotDistinct].into_iter().find(|&c| keyed(c))
        else {
            return self.nested_loop(kind, left, right, on, columns);
        };
        let side =
            |plan| Ok::<_, seine_types::Error>(Side { plan, keys: Vec::new(), rows: self.estimate(plan)? });
        let (mut left, mut right, mut keys, mut rest) = (side(left)?, side(right)?, Vec::new(), Vec::new());
        for term in &terms {
            match term.as_join_key(comparison, &left_ids, &right_ids).filter(|_| keys.len() < MAX_HASHED_KEYS)
            {
                Some((left_key, right_key)) => {
                    left.keys.push(left_key);
                    right.keys.push(right_key);
                    keys.push(term.clone());
                }
                None => rest.push(term.clone()),
            }
        }
        let holds_left = right.rows > SMALL_SIDE_ROWS && left.rows < right.rows;
        let (held, streamed) = if holds_left { (left, right) } else { (right, left) };
        let join_type = match (kind, holds_left) {
            (JoinKind::Inner, _) => JoinType::Inner,
            (JoinKind::Full, _) => JoinType::Full,
            (JoinKind::Left, true) => JoinType::Left,
            (JoinKind::Left, false) => JoinType::Right,
            (JoinKind::Semi, true) => JoinType::LeftSemi,
            (JoinKind::Semi, false) => JoinType::RightSemi,
            (JoinKind::Anti, true) => JoinType::LeftAnti,
            (JoinKind::Anti, false) => JoinType::RightAnti,
        };
        self.explain(|step| {
            step.title(format!("Hash {}Join", kind.word()));
            step.note("Hash Cond", step.show(&Expr::all(keys)));
            if !rest.is_empty() {
                step.note("Join Filter", step.show(&Expr::all(rest.clone())));
            }
        });
        self.hash_join(join_type, comparison, &held, &streamed, rest, columns)
    }

    fn hash_join(
        &self,
        join_type: JoinType,
        comparison: Comparison,
        held: &Side<'_>,
        streamed: &Side<'_>,
        rest: Vec<Expr>,
        columns: Vec<Var>,
    ) -> Result<Stage> {
        let (mut build, build_keys) = self.add_keys(self.lower(held.plan)?, &held.keys)?;
        self.expect_to_hold(&build, held.plan)?;
        let mut below = self.clone();
        let gives_unmatched = matches!(join_type, JoinType::Right | JoinType::Full | JoinType::RightAnti);
        let is_small = held.rows < SPLIT_TABLE_ROWS.min(streamed.rows);
        if is_small && !gives_unmatched && comparison == Comparison::Equal && self.context().settings.rewrites
        {
            let scanned = |key: &Expr| streamed.plan.scanned_as(key.as_var()?);
            if streamed.keys.iter().any(|key| scanned(key).is_some()) {
                let rows = self.hold(build.clone());
                for (key, &position) in streamed.keys.iter().zip(&build_keys) {
                    below.join_keys.extend(scanned(key).map(|column| JoinKeys {
                        column,
                        rows: rows.clone(),
                        position,
                    }));
                }
                build = Stage::of_held(build.columns.clone(), build.schema(), rows);
            }
        }
        let (mut probe, probe_keys) = self.add_keys(below.lower(streamed.plan)?, &streamed.keys)?;
        let split = self.threads > 1 && held.rows >= SPLIT_TABLE_ROWS && !self.context().settings.skewed_keys;
        if split {
            (build, probe) = (build.hash(&build_keys, self.threads)?, probe.hash(&probe_keys, self.threads)?);
        } else {
            build = build.gather();
        }
        let probe_start = match join_type {
            JoinType::RightSemi | JoinType::RightAnti => 0,
            _ => build.schema().fields().len(),
        };
        let position = |column: &Var| {
            build.position(column.id).or_else(|_| Ok(probe_start + probe.position(column.id)?))
        };
        let projection = columns.iter().map(position).collect::<Result<_>>()?;
        let nulls = match comparison {
            Comparison::Equal => NullEquality::NullEqualsNothing,
            _ => NullEquality::NullEqualsNull,
        };
        let gives_pairs =
            matches!(join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full);
        let filter = match rest.is_empty() {
            true => (!gives_pairs).then(|| watchful_filter(&self.context().memory)),
            false => Some(self.join_filter(&Expr::all(rest), &build, &probe)?),
        };
        let join = HashJoin {
            join_type,
            nulls,
            held: build.schema(),
            streamed: probe.schema(),
            held_keys: build_keys,
            streamed_keys: probe_keys,
            filter,
            projection,
            output: Stage::schema_of(&columns),
            budget: self.budget(build.partitions()),
            task: self.task().clone(),
        };
        Ok(join.stage(build, probe, columns))
    }

    pub(super) fn join_filter(&self, test: &Expr, build: &Stage, probe: &Stage) -> Result<JoinFilter> {
        let (used, mut columns, mut indices) = (test.free_vars(), Vec::new(), Vec::new());
        for (stage, side) in [(build, JoinSide::Left), (probe, JoinSide::Right)] {
            for (index, column) in
                stage.columns.iter().enumerate().filter(|(_, column)| used.contains(&column.id))
            {
                columns.push(column.clone());
                indices.push(ColumnIndex { index, side });
            }
        }
        let test = self.compile(test, &columns)?;
        let test = Callback::expression(DataType::Boolean, &self.context().memory, move |pairs| {
            test.evaluate(pairs)
        });
        Ok(JoinFilter::new(test, indices, Stage::schema_of(&columns)))
    }
}
