//! Builds the nodes and expressions that decorrelated plans are made of.

use foldhash::HashMap;
use seine_functions::AggregateHandle;
use seine_functions::aggregates::{AggregateFunction, AggregateTag, WindowFunction, WindowKind};
use seine_plan::{
    Aggregate, AggregateCall, Comparison, Expr, ExprKind, Frame, FrameBound, FrameExclusion, FrameUnit,
    Phase, Plan, SortKey, Subquery, SubqueryKind, Var, VarId, Vars, Window, WindowCall,
};
use seine_types::Type;

/// ROWS UNBOUNDED PRECEDING.
pub(super) const ROWS_SO_FAR: Frame = Frame {
    unit: FrameUnit::Rows,
    start: FrameBound::Unbounded,
    end: FrameBound::CurrentRow,
    exclude: FrameExclusion::NoOthers,
};

pub(super) fn ascending(expr: Expr) -> SortKey {
    SortKey { expr, descending: false, nulls_first: false }
}

pub(super) fn exprs_of(columns: &[Var]) -> Vec<Expr> {
    columns.iter().map(Var::expr).collect()
}

/// The same bits under another type of the same layout.
pub(super) fn relabelled(expr: Expr, ty: &Type) -> Expr {
    if expr.ty == *ty { expr } else { Expr { kind: ExprKind::Relabel(Box::new(expr)), ty: ty.clone() } }
}

pub(super) fn case(arms: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    if arms.is_empty() {
        return otherwise;
    }
    let ty = otherwise.ty.clone();
    Expr { kind: ExprKind::Case { arms, otherwise: Box::new(otherwise) }, ty }
}

pub(super) fn is_not_null(expr: Expr) -> Expr {
    expr.null_test().negated()
}

pub(super) fn compare_with(comparison: Comparison, count: &Var, number: i64) -> Expr {
    Expr::compare(comparison, count.expr(), Expr::constant(number, count.ty.clone()))
}

pub(super) fn subquery(kind: SubqueryKind, plan: Plan, ty: Type) -> Expr {
    Expr { kind: ExprKind::Subquery(Box::new(Subquery { kind, plan })), ty }
}

/// A new variable for an expression's value, under the same label if it is a column.
pub(super) fn column_for(expr: &Expr, vars: &mut Vars) -> Var {
    let label = expr.unlabelled().as_var().map_or("key", |id| vars.label(id)).to_owned();
    vars.fresh(label, expr.ty.clone())
}

/// Each expression, with a new variable for it.
pub(super) fn named(exprs: Vec<Expr>, vars: &mut Vars) -> Vec<(Var, Expr)> {
    exprs.into_iter().map(|expr| (column_for(&expr, vars), expr)).collect()
}

pub(super) fn vars_of<T>(columns: &[(Var, T)]) -> Vec<Var> {
    columns.iter().map(|(var, _)| var.clone()).collect()
}

pub(super) fn aggregate_call(function: &AggregateHandle, arguments: Vec<Expr>) -> AggregateCall {
    AggregateCall {
        function: function.clone(),
        arguments,
        distinct: false,
        order: Vec::new(),
        filter: None,
        phase: Phase::Whole,
    }
}

/// `count(*)`, or the count of an argument's values.
pub(super) fn count(argument: Option<Expr>, vars: &mut Vars) -> (Var, AggregateCall) {
    let arguments = Vec::from_iter(argument);
    let function = AggregateFunction::tagged(AggregateTag::Count)
        .find(|function| function.signature.parameters.len() == arguments.len())
        .expect("count is declared with and without an argument");
    (vars.fresh("count", Type::Int8), aggregate_call(function, arguments))
}

pub(super) fn ungrouped(input: Plan, calls: Vec<(Var, AggregateCall)>) -> Aggregate {
    Aggregate { input: Box::new(input), keys: Vec::new(), sets: None, calls }
}

pub(super) fn distinct(input: Plan, keys: Vec<(Var, Expr)>) -> Plan {
    Plan::Aggregate(Aggregate { keys, ..ungrouped(input, Vec::new()) })
}

/// Adds `row_number()` or `rank()` to the rows.
pub(super) fn ranked(
    input: Plan,
    kind: WindowKind,
    partition: Vec<Expr>,
    order: Vec<SortKey>,
    rank: Var,
) -> Plan {
    let call = WindowCall {
        function: WindowFunction::builtin(kind),
        arguments: Vec::new(),
        filter: None,
        frame: ROWS_SO_FAR,
    };
    Plan::Window(Window { input: Box::new(input), partition, order, calls: vec![(rank, call)] })
}

/// Numbers the rows in the order in which they come.
pub(super) fn numbered(input: Plan, vars: &mut Vars) -> (Plan, Var) {
    let place = vars.fresh("place", Type::Int8);
    (ranked(input, WindowKind::RowNumber, Vec::new(), Vec::new(), place.clone()), place)
}

/// Whether the rows have an order that queries rely on: that of an ORDER BY, or of a function or a list in FROM.
pub(super) fn has_order(plan: &Plan) -> bool {
    match plan {
        Plan::Values { rows, .. } => rows.len() > 1,
        Plan::Recursive { .. } => true,
        Plan::Expand { input, .. } => **input == Plan::unit() || has_order(input),
        Plan::Filter { input, .. } | Plan::Project { input, .. } | Plan::Limit { input, .. } => {
            has_order(input)
        }
        _ => plan.is_ordered(),
    }
}

/// A copy of a plan without subqueries, and of an expression over it, that has variables of its own.
pub(super) fn copy(plan: &Plan, expr: &Expr, vars: &mut Vars) -> (Plan, Expr) {
    let mut plan = plan.clone();
    let mut expr = expr.clone();
    let mut renamed = HashMap::default();
    rename_columns(&mut plan, &mut renamed, vars);
    let replace = |id| renamed.get(&id).map(Var::expr);
    plan.substitute(&replace);
    expr.substitute(&replace);
    (plan, expr)
}

fn rename_columns(plan: &mut Plan, renamed: &mut HashMap<VarId, Var>, vars: &mut Vars) {
    fn firsts<T>(pairs: &mut [(Var, T)]) -> impl Iterator<Item = &mut Var> {
        pairs.iter_mut().map(|(var, _)| var)
    }
    let defined: Vec<_> = match plan {
        Plan::Scan(scan) => firsts(&mut scan.columns).collect(),
        Plan::System { columns, .. } => firsts(columns).collect(),
        Plan::Project { columns, .. } => firsts(columns).collect(),
        Plan::Values { columns, .. }
        | Plan::Union { columns, .. }
        | Plan::SetOperation { columns, .. }
        | Plan::CteScan { columns, .. }
        | Plan::Recursive { columns, .. } => columns.iter_mut().collect(),
        Plan::Aggregate(Aggregate { input: _, keys, sets, calls }) => {
            firsts(keys).chain(sets.as_mut().map(|sets| &mut sets.number)).chain(firsts(calls)).collect()
        }
        Plan::Window(window) => firsts(&mut window.calls).collect(),
        Plan::Expand { input: _, calls, ordinality } => {
            calls.iter_mut().flat_map(|call| &mut call.columns).chain(ordinality).collect()
        }
        _ => Vec::new(),
    };
    for var in defined {
        var.id = renamed.entry(var.id).or_insert_with(|| column_for(&var.expr(), vars)).id;
    }
    plan.inputs_mut().into_iter().for_each(|input| rename_columns(input, renamed, vars));
}
