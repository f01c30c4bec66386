//! Uses the order in which tables are stored, in place of a sort or a hash table.
//!
//! An operator first asks whether its input can come sorted ([`Planner::stored_order`]). If so, it plans the input
//! under an [`OrderDemand`], which the scan at the bottom meets. Each of the scan's threads then gives one range of
//! the first key, in order, and the ranges follow one another. Filters, projections and streaming aggregates keep
//! all that true.

use seine_plan::physical::{ColumnTest, NodeId, Operator, PhysicalPlan, ScanOrder};
use seine_plan::{Aggregate, Comparison, Expr, Plan, Scan, SortKey, Var, VarId};
use seine_tables::subset::Overlap;
use seine_types::Result;

use super::scan_conditions::ConditionFinder;
use super::{Planner, Wanted};

/// Overlapping segments are merged as they are read. The blocks that this holds may take this fraction of
/// `memory_limit`, going by a guess at a value's size. Past that, rows are sorted or hashed, which can spill.
const MEMORY_DIVISOR: u64 = 8;
const VALUE_BYTES: u64 = 16;
/// Merging more rows than this is slower than hashing them, unless there are many groups.
const CHEAP_MERGE_ROWS: u64 = 1 << 20;
const MANY_GROUPS: f64 = 100_000.0;

/// The order in which a plan's rows can come without a sort, as it bears on some keys that were asked about.
#[derive(Clone, Debug)]
pub(super) struct StoredOrder {
    /// The rows ascend by these.
    pub(super) keys: Vec<OrderedKey>,
    /// The keys asked about that have one value in every row.
    constant_keys: Vec<usize>,
    overlap: Overlap,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OrderedKey {
    /// Its position among the keys asked about.
    pub(super) key: usize,
    /// The scan's column.
    column: VarId,
}

impl StoredOrder {
    /// Whether rows that are equal in the first `keys` keys lie together.
    fn groups_by(&self, keys: usize) -> bool {
        let leading = self.keys.iter().take_while(|ordered| ordered.key < keys);
        (0..keys)
            .all(|key| self.constant_keys.contains(&key) || leading.clone().any(|ordered| ordered.key == key))
    }

    pub(super) fn is_cheap(&self) -> bool {
        self.overlap.merged_rows <= CHEAP_MERGE_ROWS
    }
}

/// Asks the scan that has these columns to give its rows in their order.
#[derive(Clone)]
pub(super) struct OrderDemand {
    columns: Vec<VarId>,
    descending: bool,
    ranges_shared_by: Option<NodeId>,
}

/// The variable whose keys an expression has.
pub(super) fn keyed_var(expr: &Expr) -> Option<VarId> {
    let inner = expr.unlabelled();
    inner.as_var().filter(|_| inner.ty.has_keys_of(&expr.ty))
}

impl Planner<'_> {
    /// `None` unless the rows can come sorted by at least one of `asked`.
    pub(super) fn stored_order(&self, plan: &Plan, asked: &[&Expr]) -> Result<Option<StoredOrder>> {
        let settings = &self.context().settings;
        // A correlated plan may be answered from a hash lookup, in no order.
        if !settings.rewrites || !settings.use_indexes || !self.outer.is_empty() {
            return Ok(None);
        }
        self.order_by_vars(plan, &Vec::from_iter(asked.iter().map(|expr| keyed_var(expr))))
    }

    fn order_by_vars(&self, plan: &Plan, asked: &[Option<VarId>]) -> Result<Option<StoredOrder>> {
        let sources = |columns: &[(Var, Expr)]| {
            let source = |id| keyed_var(&columns.iter().find(|(var, _)| var.id == id)?.1);
            Vec::from_iter(asked.iter().map(|id| id.and_then(source)))
        };
        match plan {
            _ if asked.iter().all(Option::is_none) => Ok(None),
            // Calls with side effects may have the threads' ranges gathered, in no order.
            _ if !self.effects(plan.exprs()).is_empty() => Ok(None),
            Plan::Scan(scan) => self.order_of_scan(scan, None, asked),
            Plan::Filter { input, predicate } => match &**input {
                Plan::Scan(scan) => self.order_of_scan(scan, Some(predicate), asked),
                input => self.order_by_vars(input, asked),
            },
            Plan::Project { input, columns } => self.order_by_vars(input, &sources(columns)),
            Plan::Aggregate(aggregate) if self.group_order(plan, aggregate)?.is_some() => {
                self.order_by_vars(&aggregate.input, &sources(&aggregate.keys))
            }
            _ => Ok(None),
        }
    }

    fn order_of_scan(
        &self,
        scan: &Scan,
        filter: Option<&Expr>,
        asked: &[Option<VarId>],
    ) -> Result<Option<StoredOrder>> {
        let snapshot = &self.context().snapshot;
        let first_member =
            snapshot.require(scan.table())?.as_cluster().and_then(|cluster| cluster.members.first());
        let table = snapshot.relation(first_member.copied().unwrap_or(scan.table()));
        let Some(table) = table.filter(|table| !table.options.sort_by.is_empty()) else { return Ok(None) };
        // A join's keys can spare the scan most of its rows, which is worth more than their order.
        if self
            .join_filters
            .iter()
            .any(|filter| filter.is_small && scan.stored_position(filter.column).is_some())
        {
            return Ok(None);
        }

        let constant_columns = self.constant_columns(scan, filter);
        let asked_positions = Vec::from_iter(asked.iter().map(|id| scan.stored_position((*id)?)));
        let mut keys = Vec::new();
        let mut relied_on = Vec::new();
        for position in table.options.sort_by.iter().map_while(|&id| table.position_of_id(id)) {
            if !constant_columns.contains(&position) {
                let key = asked_positions.iter().position(|asked| *asked == Some(position));
                let Some((key, column)) = key.and_then(|key| Some((key, asked[key]?))) else { break };
                keys.push(OrderedKey { key, column });
            }
            relied_on.push(position);
        }
        let Some(first) = keys.first().and_then(|ordered| asked_positions[ordered.key]) else {
            return Ok(None);
        };

        let sources = snapshot.sources(scan.table())?;
        for source in &sources {
            let ids: Vec<_> = relied_on.iter().map(|&position| source.columns[position].id).collect();
            if !source.segments.iter().all(|live| live.segment.is_sorted_by(&ids)) {
                return Ok(None);
            }
        }
        let overlap = Overlap::of(&sources, first)?;
        let merge_bytes = overlap.held_rows * VALUE_BYTES * (scan.columns.len() * self.threads) as u64;
        let fits = overlap.merged_rows == 0
            || merge_bytes <= self.context().memory.limit_bytes() as u64 / MEMORY_DIVISOR;
        let is_constant =
            |key: &usize| asked_positions[*key].is_some_and(|position| constant_columns.contains(&position));
        let constant_keys = (0..asked.len()).filter(is_constant).collect();
        Ok(fits.then_some(StoredOrder { keys, constant_keys, overlap }))
    }

    /// The stored columns in which a filter lets only one key through.
    fn constant_columns(&self, scan: &Scan, filter: Option<&Expr>) -> Vec<usize> {
        let finder = ConditionFinder { scan, context: self.context() };
        let constant_column = |term: Expr| match finder.exact_test(&term, true)? {
            ColumnTest::Compare {
                column, comparison: Comparison::Equal | Comparison::NotDistinct, ..
            }
            | ColumnTest::IsNull { column, negated: false } => Some(column),
            ColumnTest::In { column, items, negated: false } if items.len() == 1 => Some(column),
            _ => None,
        };
        filter.cloned().into_iter().flat_map(Expr::into_conjuncts).filter_map(constant_column).collect()
    }

    /// The order that lets an aggregate finish each group before it starts the next, if that pays.
    pub(super) fn group_order(&self, plan: &Plan, aggregate: &Aggregate) -> Result<Option<StoredOrder>> {
        // Distinct values can outgrow memory in one group. Hashing spills them.
        if aggregate.sets.is_some() || aggregate.calls.iter().any(|(_, call)| call.distinct) {
            return Ok(None);
        }
        let keys: Vec<_> = aggregate.keys.iter().map(|(_, key)| key).collect();
        let order = self.stored_order(&aggregate.input, &keys)?;
        let Some(order) = order.filter(|order| order.groups_by(keys.len())) else { return Ok(None) };
        let pays = order.is_cheap() || self.estimate(plan)? >= MANY_GROUPS;
        Ok(pays.then_some(order))
    }

    /// The planner under which a plan comes in this order.
    pub(super) fn in_order(
        &self,
        order: &StoredOrder,
        descending: bool,
        ranges_shared_by: Option<NodeId>,
    ) -> Self {
        let columns = order.keys.iter().map(|ordered| ordered.column).collect();
        let mut planner = self.clone();
        planner.orders.push(OrderDemand { columns, descending, ranges_shared_by });
        planner
    }

    /// Like [`Planner::in_order`], in the direction and ranges that an operator above has demanded, if one has.
    pub(super) fn in_order_as_above(&self, order: &StoredOrder) -> Self {
        match self.orders.iter().rfind(|demand| demand.columns[0] == order.keys[0].column) {
            Some(above) => self.in_order(order, above.descending, above.ranges_shared_by),
            None => self.in_order(order, false, None),
        }
    }

    pub(super) fn demanded_order(&self, scan: &Scan) -> Option<ScanOrder> {
        let demand = self.orders.iter().rfind(|demand| scan.stored_position(demand.columns[0]).is_some())?;
        Some(ScanOrder {
            columns: demand.columns.iter().filter_map(|&id| scan.stored_position(id)).collect(),
            descending: demand.descending,
            ranges_shared_by: demand.ranges_shared_by,
        })
    }

    /// `input` in the order of `order` within each group of `partition`, if it is stored so. Each group is in one
    /// thread's stream; without groups there is just one stream.
    pub(super) fn presorted(
        &self,
        input: &Plan,
        partition: &[Expr],
        order: &[SortKey],
        first_rows: Option<usize>,
    ) -> Result<Option<PhysicalPlan>> {
        let asked: Vec<_> = partition.iter().chain(order.iter().map(|key| &key.expr)).collect();
        let stored = self.stored_order(input, &asked)?;
        let Some(stored) = stored.filter(|stored| stored.groups_by(partition.len())) else { return Ok(None) };

        let varying: Vec<_> =
            (partition.len()..asked.len()).filter(|key| !stored.constant_keys.contains(key)).collect();
        let following =
            stored.keys.iter().map(|ordered| ordered.key).skip_while(|&key| key < partition.len());
        let mut directions = varying.iter().map(|key| &order[key - partition.len()]);
        let descending = directions.clone().any(|key| key.descending);
        if !following.eq(varying.iter().copied())
            || directions.any(|key| key.descending != descending || key.nulls_first != descending)
        {
            return Ok(None);
        }

        let mut planner = self.in_order(&stored, descending, None);
        if first_rows.is_some() {
            // The first rows would all be in the first thread's range.
            planner.threads = 1;
        }
        let sorted = planner.plan_wanted(input, Wanted { columns: None, first_rows })?;
        let ranges_cut_groups = stored.keys[0].key >= partition.len();
        Ok(Some(if ranges_cut_groups { self.above(Operator::GatherRanges, sorted)? } else { sorted }))
    }
}
