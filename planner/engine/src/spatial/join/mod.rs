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

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use seine_plan::{Expr, JoinKind, Ranking, Spatial, Var};
use seine_types::memory::Budget;
use seine_types::settings::SpatialStrategy;
use seine_types::{Error, Result};
use tokio::sync::OnceCell;

use super::frame::Frame;
use super::search::{PROBES_PER_TASK, Strategy, Workers};
use super::table::trace;
use crate::context::StatementContext;
use crate::exec::{Lowering, RowKeys, Stage};
use figures::Figures;
use hold::Work;
use narrow::Scanned;
use probe::Prober;
use refine::{PairColumns, Ranker, Test};
use stored::Indexed;

const PROBES: usize = 0;
const CANDIDATES: usize = 1;

/// With fewer candidates than this, and few probes, a join is not worth more than one thread.
const CANDIDATES_WORTH_THREADS: f64 = 100_000.0;

/// What the partitions of one join share.
struct Join {
    context: Arc<StatementContext>,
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

/// The stage has `columns`, which are some of the node's, in its order.
pub(crate) fn lower(lowering: &Lowering, node: &Spatial, columns: Vec<Var>) -> Result<Stage> {
    let context = lowering.context();
    let strategy = match context.settings.spatial_strategy {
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
    let frame = Frame::new(node.metric, relation, node.resolution, interchangeable_below);

    let mut axes = node.axes.clone();
    let traced = trace(&node.candidates, axes.iter().map(|(_, axis)| axis.clone()).collect());
    let mut traced = traced.filter(|_| context.settings.use_indexes);
    let indexed = match &mut traced {
        Some(traced)
            if strategy != Some(Strategy::Grid) && node.groups.is_empty() && !frame.tests_shapes() =>
        {
            Indexed::find(lowering, traced, &mut axes)?
        }
        _ => None,
    };
    let scanned = traced.and_then(|traced| Scanned::new(lowering, &traced, &node.candidates, &axes));
    let figures = Arc::new(Figures::default());
    let index = indexed.as_ref().map(|indexed| indexed.name(context)).transpose()?;
    lowering.explain(|step| figures::describe(step, node, index, figures.clone()));

    let (mut of_probes, of_candidates): (Vec<_>, Vec<_>) = axes.iter().map(|(a, b)| (a, b)).unzip();
    of_probes.extend(node.radius.as_ref().map(|radius| &radius.limit));
    let (probes, mut probe_axes) = lowering.add_values(lowering.lower(&node.probes)?, &of_probes)?;
    let narrowed = lowering.narrowed(scanned.as_ref().map(|scanned| scanned.narrowing.clone()));
    let (candidates, candidate_axes) =
        lowering.add_values(narrowed.lower(&node.candidates)?, &of_candidates)?;
    let radius = node.radius.as_ref().and_then(|radius| Some((probe_axes.pop()?, radius.is_squared)));
    let sides = [&probes, &candidates];

    let (probe_keys, candidate_keys): (Vec<Expr>, Vec<Expr>) = node.groups.iter().cloned().unzip();
    let keys = |keys: &[Expr], side: &Stage| RowKeys::new(lowering, keys, &side.columns);
    let beyond_relation = match node.relation {
        Some((position, _)) => {
            let mut terms = node.on.clone().into_conjuncts();
            terms.remove(position);
            Test::new(lowering, &Expr::all(terms), sides)?
        }
        None => None,
    };
    let expected_probes = lowering.estimate(&node.probes)?;
    let is_large = probes.partitions() > 1
        || expected_probes > PROBES_PER_TASK as f64
        || (expected_probes > 1.0 && lowering.estimate(&node.candidates)? > CANDIDATES_WORTH_THREADS);
    let partitions = if is_large { lowering.threads() } else { 1 };
    let join = Arc::new(Join {
        context: context.clone(),
        threads: lowering.threads(),
        partitions,
        kind: node.kind,
        strategy,
        frame,
        sides: [(probes.schema(), probe_axes), (candidates.schema(), candidate_axes)],
        radius,
        groups: match node.groups.is_empty() {
            true => None,
            false => Some([keys(&probe_keys, &probes)?, keys(&candidate_keys, &candidates)?]),
        },
        wanted,
        is_by_distance: node.nearest.as_ref().is_some_and(|nearest| nearest.is_by_distance),
        is_filtered: node.is_filtered,
        has_subquery: node.on.has_subquery(),
        takes_any_of_equals,
        on: Test::new(lowering, &node.on, sides)?,
        beyond_relation,
        ranker: node.nearest.as_ref().map(|nearest| Ranker::new(lowering, nearest, sides)).transpose()?,
        output: PairColumns::new(&columns.iter().map(|column| column.id).collect(), sides),
        scanned,
        indexed,
        figures,
        budget: lowering.budget(1),
    });

    let (inputs, schema) = (vec![probes.gather(), candidates.gather()], join.output.schema.clone());
    let work = Arc::new(OnceCell::new());
    Ok(Stage::custom("SpatialJoin", inputs, columns, schema, partitions, move |_, inputs| {
        let (join, work) = (join.clone(), work.clone());
        let batches = async move {
            Ok::<_, Error>(match work.get_or_init(|| join.read(inputs)).await.clone()? {
                Work::Prepared(prepared) => stream::iter(Prober::new(join, prepared)).boxed(),
                Work::Spilled(spilled) => stream::iter(spilled.share(join)).boxed(),
            })
        };
        Ok(stream::once(batches).try_flatten().boxed())
    }))
}
