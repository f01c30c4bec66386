//! The spatial join operator.
//!
//! ```text
//! hold the probes -> narrow the scan -> hold the candidates -> prepare -> search -> refine -> gather
//!  (hold, queue)        (narrow)       or a stored index's     (once)     (probe: in every partition,
//!        |                                   |                             as rows are asked for)
//!        +------------ too many -------------+-> both go to scratch files, and are joined in parts (spill)
//! ```

mod figures;
mod hold;
mod narrow;
mod prepare;
mod probe;
mod queue;
mod refine;
mod shapes;
mod side;
mod spill;
mod stored;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use seine_plan::physical::SpatialJoin;
use seine_plan::{Expr, JoinKind, QueryContext, Ranking, Var};
use seine_tables::spatial::RegionFilter;
use seine_types::Result;
use seine_types::memory::Budget;
use seine_types::settings::SpatialStrategy;
use seine_types::vector::{Batch, schema};

use super::frame::Frame;
use super::search::{Strategy, Workers};
use crate::keys::RowKeys;
use crate::runtime::{Batches, OperatorContext, Pipeline};
use figures::Figures;
use hold::Work;
use narrow::Scanned;
use probe::Prober;
use refine::{PairColumns, Ranker, Test};
use stored::Indexed;

const PROBES: usize = 0;
const CANDIDATES: usize = 1;

/// The most rows or pairs that are gathered at once.
const MAX_BATCH_ROWS: usize = 16_384;

/// Batches that have rows.
type InputBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(crate) struct JoinInputs<'a> {
    pub(crate) probes: Pipeline,
    pub(crate) candidate_columns: &'a [Var],
    /// Takes the region to which the scan may keep, and whether the run is only a trial.
    pub(crate) start_candidates: &'a dyn Fn(Option<RegionFilter>, bool) -> Result<Pipeline>,
    /// As opposed to one task's share of them.
    pub(crate) reads_whole_tables: bool,
}

/// Starts the candidates, with their coordinates. See [`JoinInputs::start_candidates`].
type StartCandidates<'a> = &'a dyn Fn(Option<RegionFilter>, bool) -> Result<InputBatches>;

/// What the partitions of one join share.
struct Join {
    context: Arc<QueryContext>,
    threads: usize,
    partitions: usize,
    kind: JoinKind,
    strategy: Option<Strategy>,
    frame: Frame,
    /// Of the probes, then of the candidates: the stage's schema, and where its coordinates are.
    sides: [(SchemaRef, Vec<usize>); 2],
    /// Where the probes' radius is, and whether it is squared.
    radius: Option<(usize, bool)>,
    groups: Option<[RowKeys; 2]>,
    /// How many passing pairs settle a probe. `None` if it needs them all.
    wanted: Option<usize>,
    /// Whether those are its nearest.
    is_by_distance: bool,
    is_filtered: bool,
    has_subquery: bool,
    /// Of candidates that are equally far, it does not matter which are given.
    takes_any_of_equals: bool,
    on: Option<Test>,
    /// `on` without the term that a search among shapes decides.
    beyond_relation: Option<Test>,
    ranker: Option<Ranker>,
    output: PairColumns,
    scanned: Option<Scanned>,
    indexed: Option<Indexed>,
    figures: Arc<Figures>,
    budget: Budget,
}

impl Join {
    fn workers(&self) -> Workers<'_> {
        Workers { threads: self.threads, cancel: &self.context.cancel }
    }
}

/// Reads and prepares both sides. The search is then done as rows are asked for, by at least `min_threads`.
pub(crate) fn spatial_join(
    context: &OperatorContext,
    SpatialJoin { join: node, candidate_scan }: &SpatialJoin,
    inputs: JoinInputs<'_>,
    min_threads: usize,
    columns: &[Var],
) -> Result<Pipeline> {
    let strategy = match context.query.settings.spatial_strategy {
        SpatialStrategy::Grid => Some(Strategy::Grid),
        SpatialStrategy::Index => Some(Strategy::Index),
        SpatialStrategy::Auto | SpatialStrategy::NestedLoop => None,
    };
    let (wanted, takes_any_of_equals) = match (&node.nearest, node.kind) {
        (Some(Ranking { order, is_by_distance, offset, count, ties, .. }), _) => {
            let is_searched = *is_by_distance || order.is_empty();
            (is_searched.then_some(offset.saturating_add(*count)), is_searched && !ties && order.len() <= 1)
        }
        (None, JoinKind::Semi | JoinKind::Anti) => (Some(1), true),
        (None, _) => (None, false),
    };
    let relation = node.relation.map(|(_, relation)| relation);
    let interchangeable_below = if takes_any_of_equals { node.exact_below } else { 0.0 };
    let mut frame = Frame::new(node.metric, relation, node.resolution, interchangeable_below);
    frame.precision.step = node.step;
    frame.precision.narrowing = node.narrowing;

    let scan = candidate_scan.as_ref().map(|candidates| {
        (
            candidates,
            if inputs.reads_whole_tables { candidates.scan.table() } else { candidates.scan.relation },
        )
    });
    let figures = Arc::new(Figures::default());
    if let Some(profile) = &context.profile {
        let figures = figures.clone();
        profile.follow_figures(move || figures.lines());
    }

    let (mut probe_values, candidate_values): (Vec<_>, Vec<_>) =
        node.axes.iter().map(|(a, b)| (a, b)).unzip();
    probe_values.extend(node.radius.as_ref().map(|radius| &radius.limit));
    let (probes, mut probe_shape) = context.add_values(inputs.probes, &probe_values)?;
    let no_candidates = Pipeline::serial(inputs.candidate_columns.to_vec(), std::iter::empty());
    let (_, candidate_shape) = context.add_values(no_candidates, &candidate_values)?;
    let radius =
        node.radius.as_ref().and_then(|radius| Some((probe_shape.positions.pop()?, radius.is_squared)));

    let sides = [&probes.columns[..], inputs.candidate_columns];
    let (probe_keys, candidate_keys): (Vec<Expr>, Vec<Expr>) = node.groups.iter().cloned().unzip();
    let beyond_relation = match node.relation {
        Some((position, _)) => {
            let mut terms = node.on.clone().into_conjuncts();
            terms.remove(position);
            Test::new(context, &Expr::all(terms), sides)?
        }
        None => None,
    };
    let join = Arc::new(Join {
        context: context.query.clone(),
        threads: context.max_threads,
        partitions: if probes.threads() > 1 { context.max_threads } else { min_threads },
        kind: node.kind,
        strategy,
        frame,
        sides: [probe_shape, candidate_shape].map(|shape| (schema(shape.layouts), shape.positions)),
        radius,
        groups: match node.groups.is_empty() {
            true => None,
            false => Some([
                RowKeys::new(context, &probe_keys, sides[0])?,
                RowKeys::new(context, &candidate_keys, sides[1])?,
            ]),
        },
        wanted,
        is_by_distance: node.nearest.as_ref().is_some_and(|nearest| nearest.is_by_distance),
        is_filtered: node.is_filtered,
        has_subquery: node.on.has_subquery(),
        takes_any_of_equals,
        on: Test::new(context, &node.on, sides)?,
        beyond_relation,
        ranker: node.nearest.as_ref().map(|nearest| Ranker::new(context, nearest, sides)).transpose()?,
        output: PairColumns::new(&columns.iter().map(|column| column.id).collect(), sides),
        scanned: scan
            .map(|(candidates, relation)| Scanned { relation, columns: candidates.axis_columns.clone() }),
        indexed: scan
            .map(|(candidates, relation)| Indexed::open(context, candidates, relation))
            .transpose()?
            .flatten(),
        figures,
        budget: context.budget(1),
    });

    let start_candidates = |reach, is_trial| {
        let (candidates, _) =
            context.add_values((inputs.start_candidates)(reach, is_trial)?, &candidate_values)?;
        Ok(with_rows(candidates.gather(context)))
    };
    let work = join.read(with_rows(probes.gather(context)), &start_candidates)?;
    let search = || -> Batches {
        match &work {
            Work::Prepared(prepared) => {
                Box::new(Prober::new(join.clone(), prepared.clone()).map(|rows| rows.map(Batch::from)))
            }
            Work::Spilled(spilled) => {
                Box::new(spilled.clone().share(join.clone()).map(|rows| rows.map(Batch::from)))
            }
        }
    };
    let found = Pipeline::parallel(join.output.vars.clone(), join.partitions, search);
    let positions = found.positions(columns)?;
    Ok(found.project(positions, columns.to_vec()))
}

fn with_rows(batches: Batches) -> InputBatches {
    Box::new(
        batches.filter(|batch| !batch.as_ref().is_ok_and(Batch::is_empty)).map(|batch| batch?.to_arrow()),
    )
}
