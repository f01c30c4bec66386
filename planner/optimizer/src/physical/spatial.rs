//! Plans spatial joins, and the regions to which a distance in a filter keeps a scan.

use seine_plan::cast::convert;
use seine_plan::physical::{CandidateScan, Operator, PhysicalPlan, ScanRegion, SpatialJoin};
use seine_plan::{Expr, ExprKind, Spatial, Var, VarSet};
use seine_tables::catalog::IndexMethod;
use seine_types::settings::SpatialStrategy;
use seine_types::{Result, Type};

use super::Planner;
use super::scan_conditions::ConditionFinder;
use crate::spatial::{CoordinateSource, Distance, Limited, conjuncts, stored_column};

/// A join with at most this many probes, and this many candidates, is not worth more than one thread.
const FEW_PROBES: f64 = 4096.0;
const FEW_CANDIDATES: f64 = 100_000.0;

impl Planner<'_> {
    pub(super) fn spatial_join(&self, logical: &Spatial, columns: Vec<Var>) -> Result<PhysicalPlan> {
        if let Some(ranking) = logical.as_of_ranking() {
            return self.as_of_join(logical, ranking, columns);
        }
        let mut join = logical.without_inputs();
        let candidate_axes = join.axes.iter().map(|(_, axis)| axis.clone()).collect();
        let source = CoordinateSource::of(&logical.candidates, candidate_axes);
        let source = source.filter(|_| self.context().settings.use_indexes);
        let candidate_scan = source.map(|source| self.candidate_scan(source, &mut join)).transpose()?;

        let probes = self.plan(&logical.probes)?;
        // Rows that a join above would not want may still be the nearest, so its keys do not filter them.
        let candidates = Self { join_filters: Vec::new(), orders: Vec::new(), ..self.clone() }
            .plan(&logical.candidates)?;
        let probe_rows = self.estimate(&logical.probes)?;
        let is_large = probe_rows > FEW_PROBES
            || (probe_rows > 1.0 && self.estimate(&logical.candidates)? > FEW_CANDIDATES);
        let operator = Operator::SpatialJoin(Box::new(SpatialJoin { join, candidate_scan }));
        let node = self.node(operator, vec![probes, candidates], columns)?;
        Ok(PhysicalPlan { expected_threads: if is_large { self.threads } else { 1 }, ..node })
    }

    /// If a stored index may be searched, the join's axes are put in its order.
    fn candidate_scan(&self, source: CoordinateSource<'_>, join: &mut Spatial<()>) -> Result<CandidateScan> {
        let mut found =
            CandidateScan { scan: source.scan.clone(), axis_columns: source.columns, index: None };
        let tests_shapes = join.relation.is_some_and(|(_, relation)| relation.tests_shapes());
        let may_use_index = self.context().settings.spatial_strategy != SpatialStrategy::Grid
            && join.groups.is_empty()
            && !tests_shapes;
        let snapshot = &self.context().snapshot;
        let tables = snapshot.tables_of(source.scan.table())?;
        let (Some(outputs), Some(table)) = (source.outputs.filter(|_| may_use_index), tables.first()) else {
            return Ok(found);
        };
        let indexes = snapshot
            .indexes(table)
            .filter(|(_, index)| index.method == IndexMethod::Spatial && index.is_built());
        for (relation, index) in indexes {
            let axis_of =
                |id| found.axis_columns.iter().position(|&position| table.columns[position].id == id);
            let Some(order) = index.columns().map(axis_of).collect::<Option<Vec<_>>>() else { continue };
            if order.len() == join.axes.len() && (0..order.len()).all(|axis| order.contains(&axis)) {
                join.axes = order.iter().map(|&axis| join.axes[axis].clone()).collect();
                if let Some(narrowing) = &mut join.narrowing {
                    narrowing.axis = order.iter().take_while(|&&axis| axis != narrowing.axis).count();
                }
                found.axis_columns = order.iter().map(|&axis| found.axis_columns[axis]).collect();
                found.index = Some((relation.name.clone(), outputs));
                break;
            }
        }
        Ok(found)
    }

    /// Regions that hold every row that passes these terms.
    pub(super) fn scan_regions(&self, finder: &ConditionFinder<'_>, terms: &[Expr]) -> Vec<ScanRegion> {
        let distances = terms.iter().filter(|term| term.contains(&Distance::is_part));
        distances.filter_map(|term| self.scan_region(finder, term.clone())).collect()
    }

    fn scan_region(&self, finder: &ConditionFinder<'_>, mut term: Expr) -> Option<ScanRegion> {
        let mut subplans = Vec::new();
        self.hide_subplans(finder, &mut term, &mut subplans);
        let own = finder.scan.columns.iter().map(|(var, _)| var.id).collect();
        let limited =
            conjuncts(term).iter().find_map(|term| Limited::of(term, &VarSet::new(), &own, self.context()));
        let Limited { distance, radius, relation } = limited.filter(|limited| limited.distance.is_plain())?;

        let restored = |expr: &Expr| {
            let mut expr = expr.clone();
            expr.substitute(&|id| Some(subplans.iter().find(|(var, _)| var.id == id)?.1.clone()));
            finder.is_row_independent(&expr).then_some(expr)
        };
        let float = |expr: &Expr| convert(restored(expr)?, &Type::Float8, self.context()).ok();
        let origin = distance.axes.iter().map(|(axis, _)| match distance.metric {
            None => float(axis),
            Some(_) => restored(axis),
        });
        Some(ScanRegion {
            columns: distance
                .axes
                .iter()
                .map(|(_, axis)| stored_column(axis, finder.scan))
                .collect::<Option<_>>()?,
            origin: origin.collect::<Option<_>>()?,
            radius: restored(&radius)?,
            is_radius_squared: distance.growth.is_squared,
            metric: distance.metric,
            relation,
            resolution: distance.resolution,
        })
    }

    /// Puts a variable in place of each uncorrelated subplan, since a distance is recognised only without them.
    fn hide_subplans(&self, finder: &ConditionFinder<'_>, expr: &mut Expr, hidden: &mut Vec<(Var, Expr)>) {
        if !matches!(expr.kind, ExprKind::Subplan(_)) {
            expr.children_mut().into_iter().for_each(|child| self.hide_subplans(finder, child, hidden));
        } else if finder.is_row_independent(expr) {
            let var = self.statement.vars.borrow_mut().fresh("?column?", expr.ty.clone());
            let subplan = std::mem::replace(expr, var.expr());
            hidden.push((var, subplan));
        }
    }
}
