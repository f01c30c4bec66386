//! Starts each kind of operator, with what the operators above it have bound.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use dashmap::DashMap;
use parking_lot::Mutex;
use seine_plan::physical::{Join, NodeId, Operator, PhysicalPlan, RemoteExchange, SpatialJoin, TableScan};
use seine_plan::{CteId, SystemRows, VarId};
use seine_tables::spatial::RegionFilter;
use seine_tables::subset::{Predicate, SharedThreshold};
use seine_types::repeats::Constants;
use seine_types::vector::{Batch, record_batch, schema};
use seine_types::{Cancel, Result, Value, err};

use super::Site;
use super::cte::CteRows;
use super::hash_lookup::LookupState;
use super::subplan::SharedAnswer;
use crate::join::{self, BuildKeys};
use crate::runtime::{OperatorContext, OperatorProfile, Pipeline, Profile, checked, flatten_results};
use crate::scan::{RuntimeInputs, table_scan};
use crate::{aggregate, sort, spatial, streaming, window};

/// What lasts for a whole execution, through every run of its subplans.
pub(super) struct SharedState {
    pub(super) site: Site,
    pub(super) profile: Option<Arc<Profile>>,
    /// Raised once no more rows are wanted.
    closed: Cancel,
    /// The rows of uncorrelated subplans.
    pub(super) answers: Lazy<DashMap<NodeId, SharedAnswer>>,
    pub(super) lookups: Lazy<DashMap<NodeId, Arc<LookupState>>>,
    /// A system view is read once, however often a subplan scans it.
    system_rows: Mutex<Vec<(SystemRows, Vec<usize>, RecordBatch)>>,
}

/// Most statements never need one of these, so none is made before it is.
type Lazy<T> = std::sync::LazyLock<T>;

impl SharedState {
    pub(super) fn new(site: Site, profile: Option<Arc<Profile>>) -> Arc<Self> {
        Arc::new(Self {
            site,
            profile,
            closed: Cancel::default(),
            answers: Lazy::new(DashMap::new),
            lookups: Lazy::new(DashMap::new),
            system_rows: Mutex::default(),
        })
    }

    /// Stops whatever other threads are still doing for it, and gives up its turn among heavy statements.
    pub(super) fn close(&self) {
        self.closed.raise(err!(QUERY_CANCELED, "the query was closed"));
        self.site.context.memory.end_turn();
    }
}

/// Starts operators at one place in a plan. An operator that binds something for its input starts that with a copy.
#[derive(Clone)]
pub(super) struct Executor {
    shared: Arc<SharedState>,
    pub(super) scope: Arc<Scope>,
}

#[derive(Clone, Default)]
pub(super) struct Scope {
    /// The parameter slots: the values of the outer references.
    pub(super) outer: Vec<(VarId, Value)>,
    pub(super) ctes: Vec<(CteId, Arc<CteRows>)>,
    /// Of the hash joins above whose probe side this is.
    build_keys: Vec<(NodeId, BuildKeys)>,
    /// Of the top-Ns above.
    thresholds: Vec<(NodeId, SharedThreshold)>,
    /// Of the merge joins above.
    range_bounds: Vec<(NodeId, Arc<OnceLock<Vec<Value>>>)>,
    /// What the probes of a spatial join above can reach, for the scan that has this column.
    reach: Option<(VarId, RegionFilter)>,
    /// The server is running a fragment itself, as if it were the only task.
    stands_in_for_workers: bool,
    /// Only a subplan's first run is measured.
    pub(super) is_unmeasured: bool,
}

impl Executor {
    pub(super) fn new(shared: Arc<SharedState>, outer: Vec<(VarId, Value)>) -> Self {
        Self { shared, scope: Arc::new(Scope { outer, ..Scope::default() }) }
    }

    pub(super) fn shared(&self) -> &Arc<SharedState> {
        &self.shared
    }

    pub(super) fn with(&self, change: impl FnOnce(&mut Scope)) -> Self {
        let mut scope = Scope::clone(&self.scope);
        change(&mut scope);
        Self { shared: self.shared.clone(), scope: Arc::new(scope) }
    }

    pub(super) fn serial_context(&self) -> OperatorContext {
        let Site { context, pool, remote: _ } = &self.shared.site;
        OperatorContext {
            query: context.clone(),
            pool: pool.clone(),
            bindings: Arc::new(self.clone()),
            max_threads: 1,
            dealt_work_per_row: None,
            profile: None,
        }
    }

    pub(super) fn context_for(&self, plan: &PhysicalPlan) -> OperatorContext {
        OperatorContext {
            max_threads: plan.max_threads,
            dealt_work_per_row: plan.dealt_work_per_row,
            ..self.serial_context()
        }
    }

    pub(super) fn start(&self, plan: &PhysicalPlan) -> Result<Pipeline> {
        Ok(self.start_unbounded(plan)?.bound_repeats(|| Constants::Flattened))
    }

    fn start_unbounded(&self, plan: &PhysicalPlan) -> Result<Pipeline> {
        let profile = self
            .shared
            .profile
            .as_ref()
            .filter(|_| !self.scope.is_unmeasured)
            .map(|profile| profile.start(plan.id));
        let context = OperatorContext { profile: profile.clone(), ..self.context_for(plan) };
        self.measured(profile, || self.start_operator(plan, &context))
    }

    /// Charges the starting of a pipeline, and then its streams, to a profile.
    pub(super) fn measured(
        &self,
        profile: Option<Arc<OperatorProfile>>,
        start: impl FnOnce() -> Result<Pipeline>,
    ) -> Result<Pipeline> {
        let context = &self.shared.site.context;
        context.cancel.check()?;
        let meter = profile.map(|profile| profile.meter.clone());
        let scope = meter.as_ref().map(|meter| meter.enter());
        let pipeline = start()?;
        if let (Some(meter), Some(scope)) = (&meter, scope) {
            let entered = scope.entered;
            meter.add_setup(scope.leave() - entered);
            meter.open_streams(pipeline.threads());
        }
        let columns = pipeline.columns.clone();
        let mut numbers = 0..;
        Ok(pipeline.each_stream(columns, |stream| {
            checked(stream, &context.memory, &self.shared.closed, meter.clone().zip(numbers.next()))
        }))
    }

    fn start_operator(&self, plan: &PhysicalPlan, context: &OperatorContext) -> Result<Pipeline> {
        let columns = &plan.columns[..];
        let input = |position: usize| {
            let rows = self.start_unbounded(&plan.inputs[position])?;
            context.deal(rows.bound_repeats(|| streaming::constants_in(&plan.operator)), 1)
        };
        match &plan.operator {
            Operator::TableScan(scan) => {
                table_scan(context, scan, columns, self.runtime_inputs(scan, context)?)
            }
            Operator::SystemScan { view, positions } => self.system_scan(context, view, positions, plan),
            Operator::Values { rows, is_row_by_row } => {
                Ok(streaming::values(context, rows, *is_row_by_row, columns))
            }
            Operator::CatalogSummary { relation, label: _, row } => {
                context.query.transaction.note_read(*relation);
                let arrays =
                    row.iter().zip(columns).map(|(value, column)| value.to_array(&column.ty.layout()));
                let row = Batch::of_arrays(arrays.collect::<Result<Vec<_>>>()?, 1);
                Ok(Pipeline::serial(columns.to_vec(), std::iter::once(Ok(row))))
            }
            Operator::Filter { predicate } => streaming::filter(context, input(0)?, predicate, columns),
            Operator::Project { exprs } => streaming::project(context, input(0)?, exprs, columns),
            Operator::ProjectSet { calls, has_ordinality } => {
                streaming::project_set(context, input(0)?, calls, *has_ordinality, columns)
            }
            Operator::Pace(pacing) => Ok(streaming::pace(context, input(0)?, *pacing)),
            Operator::HashJoin(join) | Operator::NestedLoopJoin(join) => self.hash_join(context, join, plan),
            Operator::MergeJoin(join) => {
                let executor = self.with(|scope| scope.range_bounds.push((plan.id, Arc::default())));
                // The probe side picks the ranges, since it is the one that is usually larger.
                let probe = executor.start(&plan.inputs[1])?;
                join::merge_join(context, join, executor.start(&plan.inputs[0])?, probe, columns)
            }
            Operator::AsOfJoin(join) => join::as_of_join(context, join, input(0)?, input(1)?, columns),
            Operator::LateralJoin { join_type, subplan, filter } => {
                join::lateral_join(context, *join_type, input(0)?, subplan, filter.as_ref(), columns)
            }
            Operator::SpatialJoin(join) => self.spatial_join(context, join, plan),
            Operator::HashLookup { key, value, predicate, min_runs } => {
                self.hash_lookup(context, plan, [key, value, predicate], *min_runs)
            }
            Operator::Aggregate(aggregation) => {
                let input = input(0)?;
                context
                    .expect_to_hold(&input, plan.estimated_rows.filter(|_| !aggregation.is_input_grouped))?;
                aggregate::aggregate(context, aggregation, input, columns)
            }
            Operator::Window(aggregation) => window::window(context, aggregation, input(0)?, columns),
            Operator::Sort { keys, limit } => {
                let threshold = SharedThreshold::default();
                let executor = self.with(|scope| scope.thresholds.push((plan.id, threshold.clone())));
                let input = context.deal(executor.start(&plan.inputs[0])?, 1)?;
                context.expect_to_hold(&input, plan.inputs[0].estimated_rows.filter(|_| limit.is_none()))?;
                sort::sort(context, input, keys, limit.map(|limit| (limit, threshold)))
            }
            Operator::GroupTopN(top) => aggregate::group_top_n(context, top, input(0)?),
            Operator::GatherRanges => {
                Ok(Pipeline::serial(columns.to_vec(), input(0)?.gather_in_order(context)))
            }
            Operator::Limit { offset, count, ties } => {
                streaming::limit(context, || input(0), [offset, count], ties, columns)
            }
            Operator::Unique { keys } => streaming::unique(context, input(0)?, keys),
            Operator::Append { is_lazy: false } => Ok(Pipeline::append(
                columns.to_vec(),
                (0..plan.inputs.len()).map(input).collect::<Result<_>>()?,
            )),
            Operator::Append { is_lazy: true } => {
                let executor = self.clone();
                let context = context.clone();
                let streams = plan
                    .inputs
                    .clone()
                    .into_iter()
                    .map(move |input| Ok(executor.start(&input)?.gather(&context)));
                Ok(Pipeline::serial(columns.to_vec(), flatten_results(streams)))
            }
            Operator::HashSetOperation { kind, all } => {
                aggregate::set_operation(context, *kind, *all, [input(0)?, input(1)?], columns)
            }
            Operator::With(id) => {
                self.with_cte(*id, CteRows::lazy(self, &plan.inputs[0])).start(&plan.inputs[1])
            }
            Operator::CteScan(id) => self.cte_scan(context, *id, columns),
            Operator::RecursiveUnion { id, step, all, preparation } => {
                self.recursive_union(context, plan, *id, step, *all, *preparation)
            }
            Operator::Exchange(exchange) => self.exchange(context, exchange, plan),
        }
    }

    fn runtime_inputs(&self, scan: &TableScan, context: &OperatorContext) -> Result<RuntimeInputs> {
        let scope = &*self.scope;
        let mut inputs =
            RuntimeInputs { reads_whole_table: scope.stands_in_for_workers, ..RuntimeInputs::default() };
        for filter in &scan.join_filters {
            let keys = scope
                .build_keys
                .iter()
                .rfind(|(join, _)| *join == filter.join)
                .map(|(_, keys)| &keys[filter.key]);
            inputs.join_keys.extend(keys.map(|keys| (filter.clone(), keys.clone())));
        }
        let sort = scan.threshold.as_ref().map(|threshold| threshold.sort);
        let threshold = scope.thresholds.iter().rfind(|(id, _)| Some(*id) == sort);
        inputs.threshold = threshold.map(|(_, threshold)| threshold.clone());
        let regions = scan.regions.iter().filter_map(|region| spatial::region_filter(context, region));
        let reach = scope
            .reach
            .iter()
            .filter(|(column, _)| scan.scan.columns.iter().any(|(var, _)| var.id == *column));
        inputs.predicates.extend(regions.chain(reach.map(|(_, near)| near.clone())).map(Predicate::Near));
        let merge_join = scan.order.as_ref().and_then(|order| order.ranges_shared_by);
        if let Some((_, bounds)) = scope.range_bounds.iter().rfind(|(join, _)| Some(*join) == merge_join) {
            inputs.range_bounds = bounds.clone();
        }
        Ok(inputs)
    }

    fn hash_join(&self, context: &OperatorContext, join: &Join, plan: &PhysicalPlan) -> Result<Pipeline> {
        let build = self.start(&plan.inputs[0])?;
        context.expect_to_hold(&build, plan.inputs[0].estimated_rows)?;
        let start_probe = |keys: Option<BuildKeys>| {
            self.with(|scope| scope.build_keys.extend(keys.map(|keys| (plan.id, keys))))
                .start(&plan.inputs[1])
        };
        join::hash_join(context, join, build, start_probe, &plan.columns)
    }

    fn spatial_join(
        &self,
        context: &OperatorContext,
        join: &SpatialJoin,
        plan: &PhysicalPlan,
    ) -> Result<Pipeline> {
        let scanned = join.candidate_scan.as_ref().and_then(|candidates| candidates.scan.columns.first());
        let start_candidates = |reach: Option<RegionFilter>, is_trial: bool| {
            let executor = self.with(|scope| {
                scope.reach = scanned.map(|(var, _)| var.id).zip(reach);
                scope.is_unmeasured |= is_trial;
            });
            executor.start(&plan.inputs[1])
        };
        let inputs = spatial::JoinInputs {
            probes: self.start(&plan.inputs[0])?,
            candidate_columns: &plan.inputs[1].columns,
            start_candidates: &start_candidates,
            reads_whole_tables: self.scope.stands_in_for_workers,
        };
        spatial::spatial_join(context, join, inputs, plan.expected_threads, &plan.columns)
    }

    fn system_scan(
        &self,
        context: &OperatorContext,
        view: &SystemRows,
        positions: &[usize],
        plan: &PhysicalPlan,
    ) -> Result<Pipeline> {
        let columns = plan.columns.clone();
        if let Some(rows) = view.0.spool() {
            return Ok(Pipeline::of_spool(Vec::new(), &rows, 1, context.batch_rows())
                .project(positions.to_vec(), columns));
        }
        let cache = &self.shared.system_rows;
        let known = cache
            .lock()
            .iter()
            .find(|(read, at, _)| read == view && at == positions)
            .map(|(.., rows)| rows.clone());
        let rows = match known {
            Some(rows) => rows,
            None => {
                let (count, arrays) = view.0.read(&context.query, positions)?;
                let rows =
                    record_batch(&schema(columns.iter().map(|column| column.ty.layout())), arrays, count)?;
                cache.lock().push((view.clone(), positions.to_vec(), rows.clone()));
                rows
            }
        };
        Ok(Pipeline::serial(columns, Batch::from(rows).slices(context.batch_rows()).map(Ok)))
    }

    /// The rows from workers may have further columns: the keys that they were shuffled by, or a hash of those.
    fn exchange(
        &self,
        context: &OperatorContext,
        exchange: &RemoteExchange,
        plan: &PhysicalPlan,
    ) -> Result<Pipeline> {
        let remote = self.shared.site.remote.as_ref().filter(|_| !self.scope.stands_in_for_workers);
        let rows = match remote.map(|remote| remote.read(plan)).transpose()?.flatten() {
            Some(rows) => rows,
            None => {
                let fragment =
                    plan.inputs.first().ok_or_else(|| err!(INTERNAL_ERROR, "a task lacks an input"))?;
                let executor = self.with(|scope| {
                    scope.stands_in_for_workers = true;
                    scope.outer.extend(exchange.stripe_values(0, 1));
                });
                executor.start(fragment)?.gather(context)
            }
        };
        Ok(Pipeline::serial(Vec::new(), rows)
            .project(Vec::from_iter(0..plan.columns.len()), plan.columns.clone()))
    }
}
