//! Uses the order in which tables are stored, in place of a sort or a hash table.
//!
//! An operator first asks whether its input can come sorted ([`Lowering::stored_order`]). If so, it
//! lowers the input under a [`Demand`], which the scan at the bottom meets. Each of the scan's
//! partitions then gives one range of the first key, in order, and the ranges follow one another.
//! Filters, projections and streaming aggregates keep all that true.

use std::sync::{Arc, OnceLock};

use futures::{StreamExt, stream};
use seine_plan::{Aggregate, Expr, Plan, Scan, ScanColumn, SortKey, Var, VarId};
use seine_tables::subset::{Order, Overlap, Predicate, Subset};
use seine_types::{Result, Value, err};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::lowering::{Lowering, Wanted};
use super::predicate::Translator;
use super::stage::{Stage, with_rows};
use crate::meter::{Exchange, Probe, Role};

/// The blocks that a merge of segments holds may take this share of `memory_limit`, going by this guess
/// at a value's size. Past that, rows are sorted or hashed as usual, which can spill.
const MEMORY_SHARE: u64 = 8;
const VALUE_BYTES: u64 = 16;

/// Merging more rows than this is slower than hashing them, unless there are as many groups.
const CHEAP_MERGE_ROWS: u64 = 1 << 20;
const MANY_GROUPS: f64 = 100_000.0;

/// How far a range may get ahead of its turn.
const BATCHES_AHEAD: usize = 16;

/// How a plan's rows can come at no cost, as it bears on some keys that were asked about.
#[derive(Clone, Debug)]
pub(super) struct StoredOrder {
    /// The rows ascend by these: each is a position among the keys asked about, and the scan's variable.
    pub(super) keys: Vec<(usize, VarId)>,
    /// The keys asked about that have one value in every row.
    fixed: Vec<usize>,
    pub(super) overlap: Overlap,
}

impl StoredOrder {
    /// Whether rows that are equal in the first `keys` keys lie together, and no others lie between.
    fn groups(&self, keys: usize) -> bool {
        let leading = self.keys.iter().take_while(|(key, _)| *key < keys);
        (0..keys).all(|key| self.fixed.contains(&key) || leading.clone().any(|(found, _)| *found == key))
    }

    pub(super) fn is_cheap(&self) -> bool {
        self.overlap.merged_rows <= CHEAP_MERGE_ROWS
    }
}

/// Asks the scan that has these variables to give its rows in their order.
#[derive(Clone)]
pub(super) struct Demand {
    keys: Vec<VarId>,
    descending: bool,
    /// The keys between its partitions. The first scan to need them picks them.
    splits: Splits,
}

pub(super) type Splits = Arc<OnceLock<Vec<Value>>>;

impl Demand {
    pub(super) fn of<'a>(demands: &'a [Self], scan: &Scan) -> Option<&'a Self> {
        demands.iter().rfind(|demand| stored_at(scan, demand.keys[0]).is_some())
    }

    pub(super) fn shown(&self, scan: &Scan) -> Vec<SortKey> {
        let vars = self.keys.iter().filter_map(|id| scan.columns.iter().find(|(var, _)| var.id == *id));
        let Self { descending, .. } = *self;
        vars.map(|(var, _)| SortKey { expr: var.expr(), descending, nulls_first: descending }).collect()
    }

    /// The scan, with at most `partitions` partitions unless they were settled before.
    pub(super) fn meet(&self, scan: &Scan, subset: Arc<Subset>, unordered: Stage) -> Result<Stage> {
        let columns = self.keys.iter().filter_map(|&id| stored_at(scan, id)).collect();
        let order = Order { columns, descending: self.descending };
        if self.splits.get().is_none() {
            self.splits.set(subset.split_keys(order.columns[0], unordered.partitions())?).ok();
        }
        let (splits, schema) = (self.splits.get().cloned().unwrap_or_default(), unordered.schema());
        Ok(Stage::custom("Scan", Vec::new(), unordered.columns, schema, splits.len() + 1, move |range, _| {
            Ok(super::scan::in_batches(subset.ordered(&order, &splits, range)?, super::BATCH_ROWS))
        }))
    }
}

fn stored_at(scan: &Scan, id: VarId) -> Option<usize> {
    scan.columns.iter().find_map(|(var, column)| match column {
        ScanColumn::Stored(position) if var.id == id => Some(*position),
        _ => None,
    })
}

/// The variable whose keys an expression has.
fn keyed_var(expr: &Expr) -> Option<VarId> {
    let inner = expr.unlabelled();
    inner.as_var().filter(|_| inner.ty.has_keys_of(&expr.ty))
}

impl Lowering {
    /// `None` unless the rows can come sorted by at least one of `asked`.
    pub(super) fn stored_order(&self, plan: &Plan, asked: &[&Expr]) -> Result<Option<StoredOrder>> {
        let settings = &self.context().settings;
        // A correlated plan may be answered from a lookup table, in no order.
        if !settings.rewrites || !settings.use_indexes || !self.outer.is_empty() {
            return Ok(None);
        }
        self.order_by_vars(plan, &asked.iter().map(|expr| keyed_var(expr)).collect::<Vec<_>>())
    }

    fn order_by_vars(&self, plan: &Plan, asked: &[Option<VarId>]) -> Result<Option<StoredOrder>> {
        let sources = |columns: &[(Var, Expr)]| {
            let source = |id| keyed_var(&columns.iter().find(|(var, _)| var.id == id)?.1);
            asked.iter().map(|id| id.and_then(source)).collect::<Vec<_>>()
        };
        match plan {
            _ if asked.iter().all(Option::is_none) => Ok(None),
            Plan::Scan(scan) => self.order_of_scan(scan, None, asked),
            Plan::Filter { input, predicate } => match &**input {
                Plan::Scan(scan) => self.order_of_scan(scan, Some(predicate), asked),
                input => self.order_by_vars(input, asked),
            },
            Plan::Project { input, columns } => self.order_by_vars(input, &sources(columns)),
            Plan::Aggregate(node) if self.group_order(node)?.is_some() => {
                self.order_by_vars(&node.input, &sources(&node.keys))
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
        let first = snapshot.require(scan.relation)?.as_cluster().and_then(|cluster| cluster.members.first());
        let Some(table) = snapshot
            .relation(first.copied().unwrap_or(scan.relation))
            .filter(|table| !table.options.sort_by.is_empty())
        else {
            return Ok(None);
        };
        // A join's keys can spare the scan most of its rows, which is worth more than their order.
        if self.join_keys.iter().any(|keys| stored_at(scan, keys.column).is_some()) {
            return Ok(None);
        }
        let fixed = self.fixed_columns(scan, filter);
        let asked: Vec<_> =
            asked.iter().map(|id| id.and_then(|id| Some((id, stored_at(scan, id)?)))).collect();
        let (mut keys, mut relied_on, mut first) = (Vec::new(), Vec::new(), None);
        for column in table.options.sort_by.iter().map_while(|&id| table.position_of_id(id)) {
            if !fixed.contains(&column) {
                let mut matches = asked.iter().enumerate().filter_map(|(key, at)| Some((key, (*at)?)));
                let Some((key, (id, _))) = matches.find(|(_, (_, at))| *at == column) else { break };
                keys.push((key, id));
                first.get_or_insert(column);
            }
            relied_on.push(column);
        }
        let Some(first) = first else { return Ok(None) };
        let sources = snapshot.sources(scan.relation)?;
        for source in &sources {
            let ids: Vec<_> = relied_on.iter().map(|&column| source.columns[column].id).collect();
            if !source.segments.iter().all(|live| live.segment.is_sorted_by(&ids)) {
                return Ok(None);
            }
        }
        let overlap = Overlap::of(&sources, first)?;
        let held_bytes = overlap.held_rows * VALUE_BYTES * (scan.columns.len() * self.threads) as u64;
        let is_fixed = |key: &usize| asked[*key].is_some_and(|(_, column)| fixed.contains(&column));
        let order = StoredOrder { keys, fixed: (0..asked.len()).filter(is_fixed).collect(), overlap };
        let fits = overlap.merged_rows == 0
            || held_bytes <= self.context().engine.options.memory_limit_bytes / MEMORY_SHARE;
        Ok(fits.then_some(order))
    }

    /// The stored columns in which a filter lets only one key through.
    fn fixed_columns(&self, scan: &Scan, filter: Option<&Expr>) -> Vec<usize> {
        let translator = Translator { lowering: self, scan };
        let terms = filter.cloned().into_iter().flat_map(Expr::into_conjuncts);
        let fixed = |term: Expr| match translator.exact(&term, true)? {
            Predicate::In { column, keys } if keys.len() == 1 => Some(column),
            Predicate::IsNull { column } => Some(column),
            _ => None,
        };
        terms.filter(|term| !term.has_subquery()).filter_map(fixed).collect()
    }

    /// The order that lets an aggregate finish each group before it starts the next, if that pays.
    pub(super) fn group_order(&self, node: &Aggregate) -> Result<Option<StoredOrder>> {
        let keys: Vec<_> = node.keys.iter().map(|(_, key)| key).collect();
        let order = self.stored_order(&node.input, &keys)?;
        let Some(order) = order.filter(|order| node.sets.is_none() && order.groups(keys.len())) else {
            return Ok(None);
        };
        // Distinct values, and rows kept in order, can outgrow memory in one group. Hashing spills them.
        if node.calls.iter().any(|(_, call)| call.distinct) {
            return Ok(None);
        }
        let pays = order.is_cheap() || self.estimate(&Plan::Aggregate(node.clone()))? >= MANY_GROUPS;
        Ok(pays.then_some(order))
    }

    /// The lowering under which a plan comes in this order. Without `splits`, it goes on with what an
    /// operator above has demanded, if any has.
    pub(super) fn in_order(&self, keys: &[(usize, VarId)], demanded: Option<(bool, Splits)>) -> Self {
        let keys: Vec<_> = keys.iter().map(|(_, id)| *id).collect();
        let above = self.demands.iter().rfind(|demand| demand.keys[0] == keys[0]);
        let above = above.map(|demand| (demand.descending, demand.splits.clone()));
        let (descending, splits) = demanded.or(above).unwrap_or_default();
        let mut lowering = self.clone();
        lowering.demands.push(Demand { keys, descending, splits });
        lowering
    }

    /// `input` in the order of `order`, within each group of `partition`, if it is stored so. Each group
    /// is in one partition of the stage; without groups there is just one.
    pub(super) fn presorted(
        &self,
        input: &Plan,
        partition: &[Expr],
        order: &[SortKey],
        first_rows: Option<usize>,
    ) -> Result<Option<Stage>> {
        let asked: Vec<_> = partition.iter().chain(order.iter().map(|key| &key.expr)).collect();
        let Some(stored) = self.stored_order(input, &asked)?.filter(|stored| stored.groups(partition.len()))
        else {
            return Ok(None);
        };
        let varying: Vec<_> =
            (partition.len()..asked.len()).filter(|key| !stored.fixed.contains(key)).collect();
        let following = stored.keys.iter().map(|(key, _)| *key).skip_while(|&key| key < partition.len());
        let directions = varying.iter().map(|key| &order[key - partition.len()]);
        let descending = directions.clone().any(|key| key.descending);
        if !following.eq(varying.iter().copied())
            || directions.clone().any(|key| key.descending != descending || key.nulls_first != descending)
        {
            return Ok(None);
        }
        // The first rows are all in the first range.
        let splits =
            Arc::new(if first_rows.is_some() { OnceLock::from(Vec::new()) } else { OnceLock::new() });
        let below = self.in_order(&stored.keys, Some((descending, splits)));
        let stage = below.lower_wanted(input, Wanted { columns: None, first_rows })?;
        let splits_groups = stored.keys[0].0 >= partition.len();
        Ok(Some(if splits_groups { stage.in_sequence() } else { stage }))
    }
}

impl Stage {
    /// Runs the partitions in parallel, and gives their rows one partition after another.
    fn in_sequence(self) -> Self {
        let (columns, schema, partitions) = (self.columns.clone(), self.schema(), self.partitions());
        if partitions == 1 {
            return self;
        }
        let sender = Self { node: Probe::over(self.node, Role::Sender), columns: self.columns };
        let stage = Self::custom("InSequence", vec![sender], columns, schema, 1, move |_, inputs| {
            let mut turns = Vec::new();
            for partition in 0..partitions {
                let mut batches = with_rows(inputs.open(0, partition)?);
                let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
                // Dropping the set stops the task.
                let mut task = JoinSet::new();
                task.spawn(async move {
                    while let Some(batch) = batches.next().await
                        && sender.send(batch).await.is_ok()
                    {}
                });
                turns.push(stream::unfold((receiver, task), |(mut receiver, mut task)| async {
                    let batch = match receiver.recv().await {
                        Some(batch) => batch,
                        None => Err(err!(INTERNAL_ERROR, "{}", task.join_next().await?.err()?)),
                    };
                    Some((batch, (receiver, task)))
                }));
            }
            Ok(stream::iter(turns).flatten().boxed())
        });
        Self { node: Probe::over(stage.node, Role::Exchange(Exchange::Merge)), columns: stage.columns }
    }
}
