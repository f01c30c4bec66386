//! The title and the notes of each kind of operator.

use seine_plan::physical::{
    ColumnTest, Join, JoinFilter, Operator, PhysicalPlan, Quantity, SearchArm, Side, SpatialJoin, TableScan,
};
use seine_plan::{Comparison, Expr, Ranking, ScanColumn, SortKey};
use seine_tables::spatial::RegionFilter;
use seine_tables::subset::Members;

use super::advice::wanted_order;
use super::expression::Printer;
use super::report::{OperatorReport, RelationColumns};

/// An operator that is left without a title is shown as part of its input.
pub(super) fn describe(plan: &PhysicalPlan, printer: &Printer<'_>, report: &mut OperatorReport) {
    let mut note = |label, text: String| report.notes.extend((!text.is_empty()).then_some((label, text)));
    report.title = match &plan.operator {
        Operator::TableScan(scan) => table_scan(scan, printer, report),
        Operator::SystemScan { view, positions: _ } => view.0.title(),
        Operator::Values { rows, is_row_by_row: _ } => {
            if rows.len() > 1 { "Values Scan" } else { "Result" }.into()
        }
        Operator::CatalogSummary { label, .. } => format!("Catalog Summary of {label}"),
        Operator::Filter { predicate } => {
            note("Filter", printer.show(predicate));
            String::new()
        }
        Operator::Project { .. }
        | Operator::Pace(_)
        | Operator::GatherRanges
        | Operator::HashLookup { .. } => String::new(),
        // Its title depends on where it runs, which the caller knows.
        Operator::Exchange(_) => String::new(),
        Operator::ProjectSet { calls, has_ordinality: _ } => {
            note("Function Call", printer.list(calls.iter().map(|set| &set.call), ", "));
            "Function Scan".into()
        }
        Operator::HashJoin(join) => keyed_join("Hash", "Hash Cond", join, printer, report),
        Operator::MergeJoin(join) => keyed_join("Merge", "Merge Cond", join, printer, report),
        Operator::NestedLoopJoin(join) if join.search.is_some() => {
            keyed_join("Range", "", join, printer, report)
        }
        Operator::AsOfJoin(join) => {
            note("Search", searched(&join.search, printer));
            note("Join Filter", printer.show(&join.filter));
            note("Sort Key", printer.order(&join.order));
            note("Keeps", format!("first {} rows", join.offset.saturating_add(join.count)));
            format!("As-Of {}Join", join.kind.word())
        }
        Operator::NestedLoopJoin(join) => keyed_join("Nested Loop", "", join, printer, report),
        Operator::LateralJoin { join_type, subplan: _, filter } => {
            note("Join Filter", printer.list(filter, ""));
            format!("Apply {}Join", join_type.kind.word())
        }
        Operator::SpatialJoin(join) => spatial_join(join, printer, report),
        Operator::Aggregate(aggregation) => {
            note("Group Key", printer.list(&aggregation.keys, ", "));
            note(
                "Grouping Sets",
                aggregation.sets.as_ref().map(|sets| sets.sets.len().to_string()).unwrap_or_default(),
            );
            let method = if aggregation.is_input_grouped { "GroupAggregate" } else { "HashAggregate" };
            if aggregation.keys.is_empty() { "Aggregate" } else { method }.into()
        }
        Operator::Window(window) => {
            note("Partition Key", printer.list(&window.partition, ", "));
            note("Sort Key", printer.order(&window.order));
            "WindowAgg".into()
        }
        Operator::Sort { keys, limit } => {
            note("Sort Key", printer.order(&spelled_out(keys, &plan.inputs[0], printer)));
            note("Keeps", limit.map(|rows| format!("first {rows} rows")).unwrap_or_default());
            report.wanted_order = wanted_order(&plan.inputs[0], &[], keys, printer.context);
            "Sort".into()
        }
        Operator::GroupTopN(top) => {
            note("Partition Key", printer.list(&top.partition, ", "));
            note("Sort Key", printer.order(std::slice::from_ref(&top.key)));
            note("Keeps", format!("first {} of each group, with ties", top.count));
            "Group Top-N".into()
        }
        Operator::Limit { .. } => "Limit".into(),
        Operator::Unique { keys } => {
            note("Key", printer.list(keys, ", "));
            "Unique".into()
        }
        Operator::Append { .. } => "Append".into(),
        Operator::HashSetOperation { kind, all } => {
            format!("HashSetOp {kind:?}{}", if *all { " All" } else { "" })
        }
        Operator::With(id) => format!("With CTE {}", id.0),
        Operator::CteScan(id) => format!("CTE Scan on CTE {}", id.0),
        Operator::RecursiveUnion { id, preparation, .. } => {
            note(
                "Prepared After Rounds",
                preparation.map_or_else(String::new, |plan| plan.after_rounds.to_string()),
            );
            format!("Recursive Union of CTE {}", id.0)
        }
    };
}

/// A key that the input computes, and that has no name, is shown as its expression.
fn spelled_out(keys: &[SortKey], input: &PhysicalPlan, printer: &Printer<'_>) -> Vec<SortKey> {
    let Operator::Project { exprs } = &input.operator else { return keys.to_vec() };
    let spelled = |key: &SortKey| {
        let unnamed = key.expr.as_var().filter(|&id| printer.vars.label(id) == seine_binder::UNNAMED);
        let computed = input.columns.iter().position(|column| Some(column.id) == unnamed);
        SortKey { expr: computed.map_or(&key.expr, |position| &exprs[position]).clone(), ..*key }
    };
    keys.iter().map(spelled).collect()
}

fn keyed_join(
    method: &str,
    label: &'static str,
    join: &Join,
    printer: &Printer<'_>,
    report: &mut OperatorReport,
) -> String {
    let comparison = if join.nulls_match { Comparison::NotDistinct } else { Comparison::Equal };
    let (left, right) = match join.join_type.left {
        Side::Build => (&join.build_keys, &join.probe_keys),
        Side::Probe => (&join.probe_keys, &join.build_keys),
    };
    if !left.is_empty() {
        let terms = left
            .iter()
            .zip(right)
            .map(|(left, right)| Expr::compare(comparison, left.clone(), right.clone()));
        report.notes.push((label, printer.show(&Expr::all(terms.collect()))));
    }
    let arms = join.search.iter().flat_map(|search| &search.arms);
    report.notes.extend(arms.map(|arm| ("Search", searched(arm, printer))));
    report.notes.extend(join.filter.as_ref().map(|filter| ("Join Filter", printer.show(filter))));
    format!("{method} {}Join", join.join_type.kind.word())
}

/// The build side's values by which one arm of a search finds its rows.
fn searched(arm: &SearchArm, printer: &Printer<'_>) -> String {
    let keys = arm.keys.iter().map(|key| {
        let tested = if key.build == Expr::boolean(true) { &key.probe } else { &key.build };
        format!("key {}", printer.show(tested))
    });
    let ranges = arm.ranges.iter().map(|range| match &range.value {
        Quantity::Exact(value) => format!("range of {}", printer.show(value)),
        Quantity::Sum { terms, .. } => {
            format!("range of {}", printer.list(terms.iter().map(|term| &term.value), " and "))
        }
    });
    Vec::from_iter(keys.chain(ranges)).join(", ")
}

fn table_scan(plan: &TableScan, printer: &Printer<'_>, report: &mut OperatorReport) -> String {
    let context = printer.context;
    let scan = &plan.scan;
    let members = context.snapshot.members(scan.table()).ok();
    let is_indexed = |column| {
        context.settings.use_indexes && members.as_ref().is_some_and(|members| members.is_indexed(column))
    };
    let var_at = |position: &usize| {
        scan.columns
            .iter()
            .find(|(_, column)| *column == ScanColumn::Stored(*position))
            .map(|(var, _)| var.expr())
    };
    let columns =
        |positions: &[usize]| printer.list(&Vec::from_iter(positions.iter().filter_map(var_at)), ", ");
    let mut note = |label, text: String| report.notes.extend((!text.is_empty()).then_some((label, text)));

    let (by_index, by_block): (Vec<_>, Vec<_>) =
        plan.conditions.iter().partition(|condition| condition.test.uses_column(&is_indexed));
    let mut uses_index = !by_index.is_empty()
        || plan.join_filters.iter().any(|filter| filter.max_values > 0 && is_indexed(filter.column));
    note("Index Cond", printer.conjunction(by_index.iter().map(|condition| &condition.term)));
    note(
        "Block Cond",
        printer.conjunction(
            by_block.iter().filter(|condition| condition.is_exact).map(|condition| &condition.term),
        ),
    );
    for (mut positions, has_index) in
        members.iter().flat_map(|members| spatial_columns(plan, members, printer))
    {
        uses_index |= has_index;
        positions.sort_unstable();
        note(if has_index { "Spatial Index On" } else { "Spatial Bounds On" }, columns(&positions));
    }
    let mut joined: Vec<_> = plan.join_filters.iter().map(|filter| filter.column).collect();
    joined.sort_unstable();
    joined.dedup();
    note("Join Keys Filter", columns(&joined));
    note("Top-N Filter", columns(&Vec::from_iter(plan.threshold.iter().map(|threshold| threshold.column))));
    if let Some(order) = &plan.order {
        let key = |expr| SortKey { expr, descending: order.descending, nulls_first: order.descending };
        note(
            "Stored Order",
            printer.order(&Vec::from_iter(order.columns.iter().filter_map(var_at).map(key))),
        );
    }
    note("Filter", printer.conjunction(&plan.filter));

    let narrows_by = |position: usize| {
        let narrows =
            |test: &ColumnTest| !test.is_exclusion() && test.uses_column(&|column| column == position);
        let is_looked_up = |filter: &JoinFilter| filter.column == position && filter.max_values > 0;
        plan.join_filters.iter().any(is_looked_up)
            || plan.conditions.iter().any(|condition| narrows(&condition.test))
    };
    let positions = scan
        .columns
        .iter()
        .filter_map(|(var, _)| scan.stored_position(var.id))
        .filter(|&at| narrows_by(at))
        .collect();
    report.tested = context
        .snapshot
        .relation(scan.table())
        .map(|relation| RelationColumns { relation: relation.clone(), positions });
    format!("{} on {}", if uses_index { "Index Scan" } else { "Scan" }, scan.label)
}

/// The columns of each region that a scan keeps to, and whether they have a spatial index.
fn spatial_columns(plan: &TableScan, members: &Members, printer: &Printer<'_>) -> Vec<(Vec<usize>, bool)> {
    let mut regions: Vec<_> = plan.regions.iter().map(|region| region.columns.clone()).collect();
    if let Some(first) =
        members.all().first().filter(|_| printer.context.settings.use_indexes && plan.conditions.len() > 1)
    {
        let constant = |expr: &Expr| expr.as_const().cloned();
        let predicates: Vec<_> =
            plan.conditions.iter().filter_map(|condition| condition.test.to_predicate(&constant)).collect();
        regions.extend(
            RegionFilter::of_ranges(&predicates, &first.columns).ok().flatten().map(|near| near.columns),
        );
    }
    let has_index = |columns: &[usize]| {
        members.all().iter().any(|source| RegionFilter::is_indexed(columns, &source.columns))
    };
    regions.into_iter().map(|columns| (columns.clone(), has_index(&columns))).collect()
}

fn spatial_join(
    SpatialJoin { join, candidate_scan }: &SpatialJoin,
    printer: &Printer<'_>,
    report: &mut OperatorReport,
) -> String {
    let mut note = |label, text: String| report.notes.push((label, text));
    let probe = printer.list(join.axes.iter().map(|(probe, _)| probe), ", ");
    let candidate = printer.list(join.axes.iter().map(|(_, candidate)| candidate), ", ");
    note("Distance", format!("({probe}) to ({candidate})"));
    if let Some((index, _)) = candidate_scan.as_ref().and_then(|scan| scan.index.as_ref()) {
        note("Stored Index", index.clone());
    }
    if let Some((position, _)) = join.relation.filter(|(_, relation)| relation.tests_shapes()) {
        note("Shapes", printer.show(&join.on.clone().into_conjuncts()[position]));
    } else if let Some(radius) = &join.radius {
        note(if radius.is_squared { "Squared Radius" } else { "Radius" }, printer.show(&radius.limit));
    }
    if !join.groups.is_empty() {
        note("Within", printer.list(join.groups.iter().map(|(_, candidate)| candidate), ", "));
    }
    if join.is_filtered {
        note("Join Filter", printer.show(&join.on));
    }
    if let Some(Ranking { order, is_by_distance, offset, count, ties, after, then }) = &join.nearest {
        let skipped = if *offset > 0 { format!(" after {offset}") } else { String::new() };
        note(
            if *is_by_distance { "Nearest" } else { "First" },
            format!("{count}{skipped}{}", if *ties { " with ties" } else { "" }),
        );
        if let keys @ [_, ..] = &order[usize::from(*is_by_distance)..] {
            note(if *is_by_distance { "Then By" } else { "By" }, printer.order(keys));
        }
        if *after != Expr::boolean(true) {
            note("Filter On Nearest", printer.show(after));
        }
        if let Some(then) = then {
            note("Of Those", format!("{} by {}", then.count, printer.order(&then.order)));
        }
    }
    format!("Spatial {}Join", join.kind.word())
}
