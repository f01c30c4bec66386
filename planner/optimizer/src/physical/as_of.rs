//! Plans as-of joins.

use seine_plan::physical::{AsOfJoin, Operator, PhysicalPlan};
use seine_plan::{Expr, Plan, Ranking, Spatial, Var};
use seine_types::{Result, Type};

use super::Planner;
use crate::bounds::BoundFinder;
use crate::rewrite::filter_pushdown;

/// For this many probes, a scan for each, which may use an index, beats sorting all the candidates.
const FEW_PROBES: f64 = 4.0;

impl Planner<'_> {
    pub(super) fn as_of_join(
        &self,
        join: &Spatial,
        ranking: &Ranking,
        columns: Vec<Var>,
    ) -> Result<PhysicalPlan> {
        let Spatial { kind, probes, candidates, on, .. } = join;
        let Ranking { order, offset, count, .. } = ranking;
        if self.estimate(probes)? <= FEW_PROBES {
            let rows = |count: usize| Some(Expr::constant(count as i64, Type::Int8));
            let matches = filter_pushdown::push(candidates.clone(), on.clone().into_conjuncts());
            let input = Box::new(Plan::Sort { input: Box::new(matches), keys: order.clone() });
            let first = Plan::Limit { input, offset: rows(*offset), count: rows(*count), ties: Vec::new() };
            return self.lateral_join(*kind, probes, &first, &Expr::boolean(true), columns);
        }

        let finder = BoundFinder {
            build: &candidates.column_ids(),
            probe: &probes.column_ids(),
            context: self.context(),
        };
        let mut search = finder.single_arm(on);
        search.ranges.sort_by_key(|range| !range.leads(order));
        // Rows that a join above would not want may still come first, so its keys do not filter them.
        let build = Self { join_filters: Vec::new(), orders: Vec::new(), ..self.clone() }.plan(candidates)?;
        let inputs = vec![build, self.plan(probes)?];
        let join = AsOfJoin {
            kind: *kind,
            search,
            filter: on.clone(),
            order: order.clone(),
            offset: *offset,
            count: *count,
        };
        self.node(Operator::AsOfJoin(Box::new(join)), inputs, columns)
    }
}
