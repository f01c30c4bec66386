//! Computes grouping sets from the groups of a finer set, in place of adding every row to each of them.
//!
//! Where the finest grouping has few groups, it runs first, and the sets are made of its partial results. Where it
//! has many, each set is made of the smallest set that contains it (the *smallest parent* of Gray et al., "Data
//! Cube", 1997), so that ROLLUP is a cascade:
//!
//! ```text
//! rows -> (a, b, c) -> (a, b) -> (a) -> ()
//!             |          |        |      |
//!             +----------+--------+------+--> UNION ALL
//! ```

use std::cmp::Reverse;
use std::collections::BTreeSet;

use seine_plan::{Aggregate, AggregateCall, CteId, Expr, GroupingSets, Plan, Var, Vars};
use seine_types::Result;

use crate::state::Optimizer;

/// Each level of a cascade is an operator of its own.
const MAX_CASCADED_SETS: usize = 32;

/// Positions among the keys.
type KeySet = BTreeSet<usize>;

pub(super) fn roll_up_sets(optimizer: &mut Optimizer<'_>, plan: &mut Plan) -> Result<()> {
    let Plan::Aggregate(Aggregate { input, keys, sets: Some(sets), calls }) = &*plan else { return Ok(()) };
    let can_roll_up = |(_, call): &(Var, AggregateCall)| call.can_split() && call.function.ignores_order;
    if keys.is_empty() || sets.sets.len() < 2 || !calls.iter().all(can_roll_up) || plan.is_volatile() {
        return Ok(());
    }
    let rows = optimizer.estimator.rows(input)?;
    if !optimizer.is_large(rows) {
        return Ok(());
    }
    let groups = optimizer.estimator.groups(keys.iter().map(|(_, key)| key), rows)?;
    let set_count = sets.sets.len();
    let has_finest = sets.sets.iter().any(|set| KeySet::from_iter(set.iter().copied()).len() == keys.len());
    let cascades = has_finest && set_count <= MAX_CASCADED_SETS && groups * set_count as f64 > rows / 2.0;
    let columns = plan.columns();
    let Plan::Aggregate(aggregate) = plan else { return Ok(()) };
    if cascades && let Some(sets) = aggregate.sets.take() {
        *plan = cascade(aggregate, &sets, columns, optimizer.vars);
    } else if groups * 2.0 <= rows {
        group_by_all_keys_first(aggregate, optimizer.vars);
    }
    Ok(())
}

fn group_by_all_keys_first(aggregate: &mut Aggregate, vars: &mut Vars) {
    let mut keys = Vec::new();
    for (var, key) in &mut aggregate.keys {
        let finest = vars.twin(var, var.ty.clone());
        keys.push((finest.clone(), std::mem::replace(key, finest.expr())));
    }
    let calls = aggregate.calls.iter_mut().map(|(result, call)| call.split_off(result, vars)).collect();
    let input = Box::new(aggregate.input.take());
    *aggregate.input = Plan::Aggregate(Aggregate { input, keys, sets: None, calls });
}

/// One set's groups, kept as a CTE.
struct Level {
    id: CteId,
    set: KeySet,
    /// Its columns are the set's keys, then each call's result, and then any partial results that differ from those.
    plan: Plan,
    /// For each call, the position of its partial result, and the call that merges those. Empty if no set needs them.
    merges: Vec<(usize, AggregateCall)>,
}

impl Level {
    fn scan(&self, vars: &mut Vars) -> (Plan, Vec<Var>) {
        let columns = Vec::from_iter(self.plan.columns().iter().map(|var| vars.twin(var, var.ty.clone())));
        (Plan::CteScan { id: self.id, columns: columns.clone() }, columns)
    }

    fn key<'a>(&self, key: usize, columns: &'a [Var]) -> Option<&'a Var> {
        self.set.iter().position(|&own| own == key).map(|position| &columns[position])
    }
}

fn cascade(whole: &mut Aggregate, sets: &GroupingSets, columns: Vec<Var>, vars: &mut Vars) -> Plan {
    let listed = Vec::from_iter(sets.sets.iter().map(|set| KeySet::from_iter(set.iter().copied())));
    let mut distinct = Vec::from_iter(BTreeSet::from_iter(listed.iter().cloned()));
    distinct.sort_by_key(|set| Reverse(set.len()));
    let mut levels: Vec<Level> = Vec::new();
    for (position, set) in distinct.iter().enumerate() {
        let mut grouping = match levels.iter().rfind(|level| level.set.is_superset(set)) {
            Some(parent) => regroup(parent, set, whole, vars),
            None => Aggregate { input: Box::new(whole.input.take()), ..whole.clone() },
        };
        let defined = grouping.keys.iter_mut().map(|(var, _)| var);
        for var in defined.chain(grouping.calls.iter_mut().map(|(var, _)| var)) {
            *var = vars.twin(var, var.ty.clone());
        }
        let may_be_parent = distinct[position + 1..].iter().any(|later| set.is_superset(later));
        let merges = if may_be_parent { add_partial_results(&mut grouping, vars) } else { Vec::new() };
        levels.push(Level {
            id: vars.fresh_cte(),
            set: set.clone(),
            plan: Plan::Aggregate(grouping),
            merges,
        });
    }
    let mut branches = Vec::new();
    for (number, set) in listed.iter().enumerate() {
        let Some(level) = levels.iter().find(|level| level.set == *set) else { continue };
        let (scan, scanned) = level.scan(vars);
        let keys = whole.keys.iter().enumerate().map(|(key, (var, _))| {
            level.key(key, &scanned).map_or_else(|| Expr::null(var.ty.clone()), Var::expr)
        });
        let number = Expr::constant(number as i64, sets.number.ty.clone());
        let values = keys.chain([number]).chain(scanned[set.len()..].iter().map(Var::expr));
        branches.push(
            scan.project(columns.iter().map(|var| vars.twin(var, var.ty.clone())).zip(values).collect()),
        );
    }
    levels.into_iter().rfold(Plan::Union { inputs: branches, columns }, |body, level| Plan::With {
        id: level.id,
        definition: Box::new(level.plan),
        body: Box::new(body),
    })
}

/// Groups a parent's groups by fewer keys.
fn regroup(parent: &Level, set: &KeySet, whole: &Aggregate, vars: &mut Vars) -> Aggregate {
    let (scan, scanned) = parent.scan(vars);
    let keys =
        set.iter().filter_map(|&key| Some((whole.keys[key].0.clone(), parent.key(key, &scanned)?.expr())));
    let calls = whole.calls.iter().zip(&parent.merges).map(|((result, _), (position, merge))| {
        (result.clone(), AggregateCall { arguments: vec![scanned[*position].expr()], ..merge.clone() })
    });
    Aggregate { input: Box::new(scan), keys: keys.collect(), sets: None, calls: calls.collect() }
}

/// Gives [`Level::merges`].
fn add_partial_results(grouping: &mut Aggregate, vars: &mut Vars) -> Vec<(usize, AggregateCall)> {
    let mut merges = Vec::new();
    for position in 0..grouping.calls.len() {
        let (result, call) = &grouping.calls[position];
        let mut merge = call.clone();
        let (state, partial) = merge.split_off(result, vars);
        if partial == *call {
            merges.push((grouping.keys.len() + position, merge));
        } else {
            merges.push((grouping.keys.len() + grouping.calls.len(), merge));
            grouping.calls.push((state, partial));
        }
    }
    merges
}
