//! Joins two inputs that are stored in the order of the join's keys, by walking them side by side.
//!
//! Both are cut at the same keys, so each partition joins one range and no rows move between threads.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion_common::{JoinType, NullEquality};
use datafusion_physical_plan::joins::SortMergeJoinExec;
use futures::StreamExt;
use seine_plan::{Comparison, Expr, JoinKind, Plan, Var};
use seine_types::Result;

use super::lowering::Lowering;
use super::operator::{Inputs, from_datafusion};
use super::order::Splits;
use super::stage::Stage;

/// A side that is this much smaller than the other, and small enough to hold, does better in a hash
/// join, where its keys narrow the other's scan.
const LOPSIDED: f64 = 16.0;
const HELD_ROWS: f64 = 500_000.0;

impl Lowering {
    /// `None` if the inputs are not stored in a fitting order, or a hash join is better.
    pub(super) fn merge_join(
        &self,
        kind: JoinKind,
        [left, right]: [&Plan; 2],
        terms: &[Expr],
        columns: &[Var],
    ) -> Result<Option<Stage>> {
        // It must hold all the rows of one key, where a hash join can spill them.
        if self.context().settings.skewed_keys {
            return Ok(None);
        }
        let (left_ids, right_ids) = (left.column_ids(), right.column_ids());
        let pairs = terms.iter().enumerate().filter_map(|(at, term)| {
            let (left, right) = term.as_join_key(Comparison::Equal, &left_ids, &right_ids)?;
            left.ty.has_keys_of(&right.ty).then_some((at, (left, right)))
        });
        let (keyed, (left_keys, right_keys)): (Vec<_>, (Vec<_>, Vec<_>)) = pairs.unzip();
        let Some(left_order) = self.stored_order(left, &left_keys)? else { return Ok(None) };
        let Some(right_order) = self.stored_order(right, &right_keys)? else { return Ok(None) };
        let in_step = left_order.keys.iter().zip(&right_order.keys).take_while(|(a, b)| a.0 == b.0);
        let merged: Vec<_> = in_step.map(|((key, _), _)| *key).collect();
        let (left_rows, right_rows) = (self.estimate(left)?, self.estimate(right)?);
        let (fewer, more) = (left_rows.min(right_rows), left_rows.max(right_rows));
        let is_cheap = fewer * LOPSIDED >= more && left_order.is_cheap() && right_order.is_cheap();
        // On only some of the keys, a run of equal ones could be most of both inputs, all paired up.
        if merged.len() < keyed.len() || !(is_cheap || fewer >= HELD_ROWS) {
            return Ok(None);
        }
        let rest = terms.iter().enumerate().filter(|(at, _)| !keyed.contains(at));
        let rest: Vec<_> = rest.map(|(_, term)| term.clone()).collect();
        self.explain(|step| {
            step.title(format!("Merge {}Join", kind.word()));
            let tests = merged.iter().map(|&key| terms[keyed[key]].clone());
            step.note("Merge Cond", step.show(&Expr::all(tests.collect())));
            if !rest.is_empty() {
                step.note("Join Filter", step.show(&Expr::all(rest.clone())));
            }
        });

        let splits = Splits::default();
        let side = |plan, order, keys: &[&Expr]| {
            let stage = self.in_order(order, Some((false, splits.clone()))).lower(plan)?;
            self.add_keys(stage, &merged.iter().map(|&key| keys[key]).collect::<Vec<_>>())
        };
        let (left, left_keys) = side(left, &left_order.keys, &left_keys)?;
        let (right, right_keys) = side(right, &right_order.keys, &right_keys)?;
        let on =
            left_keys.iter().zip(&right_keys).map(|(&a, &b)| (left.column(a), right.column(b))).collect();
        let filter =
            (!rest.is_empty()).then(|| self.join_filter(&Expr::all(rest), &left, &right)).transpose()?;
        let right_start = left.schema().fields().len();
        let position =
            |var: &Var| left.position(var.id).or_else(|_| Ok(right_start + right.position(var.id)?));
        let positions = columns.iter().map(position).collect::<Result<Vec<_>>>()?;
        let join_type = match kind {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
        };
        let order = vec![SortOptions { descending: false, nulls_first: false }; merged.len()];
        let nulls = NullEquality::NullEqualsNothing;
        let node = SortMergeJoinExec::try_new(left.node, right.node, on, filter, join_type, order, nulls);
        let joined = Stage { node: Arc::new(node.map_err(from_datafusion)?), columns: Vec::new() };

        // A join can give rows for a long time without reading any, so it must look for a cancel itself.
        let (schema, cancel) = (Stage::schema_of(columns), self.context().cancel.clone());
        let output = schema.clone();
        let pick = move |rows: arrow::array::RecordBatch| {
            cancel.check()?;
            super::batch(
                &output,
                positions.iter().map(|&at| rows.column(at).clone()).collect(),
                rows.num_rows(),
            )
        };
        let partitions = joined.partitions();
        let run = move |partition, inputs: Inputs| {
            let pick = pick.clone();
            Ok(inputs.sized().open(0, partition)?.map(move |rows| pick(rows?)).boxed())
        };
        Ok(Some(Stage::custom("Joined", vec![joined], columns.to_vec(), schema, partitions, run)))
    }
}
