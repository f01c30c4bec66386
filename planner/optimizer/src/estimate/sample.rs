//! Estimates a table's filter by running it on the table's sample.
//!
//! That sees what statistics do not: common values, patterns, and columns that go together. Where too few rows of
//! the sample pass to tell, the statistics decide, below the bound that the sample sets.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use seine_functions::{Cost, Volatility};
use seine_plan::evaluate::Evaluator;
use seine_plan::{Expr, ExprKind, QueryContext, Scan, ScanColumn};
use seine_tables::subset::Members;
use seine_types::vector::Batch;
use seine_types::{Result, Value};

use super::Estimator;
use super::column::{Column, number};
use super::selectivity::{conjuncts, listed_values};

/// Fewer passing rows than this say little about how many pass.
const MIN_HITS: usize = 4;
/// Fewer than this say little about where in a column's range they lie, and more are not looked at.
const MIN_RANGE_HITS: usize = 8;
const MAX_RANGE_HITS: usize = 512;
/// The terms of a longer filter are left to the statistics.
const MAX_TERMS: usize = 16;

pub(super) struct SampledFilter {
    predicate: Expr,
    members: Arc<Members>,
    pub(super) selectivity: f64,
    /// The rows of the sample that pass each term that could be tried, and last those that pass all.
    passing: Vec<BooleanBuffer>,
}

/// Whether computing it for rows that the query may never reach is quick, and cannot be noticed.
fn can_try(term: &Expr) -> bool {
    !term.contains(&|expr| match &expr.kind {
        ExprKind::Call(call) => {
            let function = &call.function;
            function.volatility == Volatility::Volatile
                || function.needs_server
                || function.cost == Cost::High
        }
        ExprKind::Subquery(_) | ExprKind::Subplan(_) | ExprKind::Parameter(_) => true,
        _ => false,
    })
}

/// A sample that cannot be read is no reason to fail. If the query needs the same rows, its scan will say so.
fn sample_of(members: &Members, position: usize, context: &QueryContext) -> Option<ArrayRef> {
    members.sample(position, &context.segments).ok()?
}

/// `None` if it uses a column that has no sample, or fails for some row.
fn try_term(
    term: &Expr,
    scan: &Scan,
    members: &Members,
    context: &Arc<QueryContext>,
) -> Option<BooleanBuffer> {
    let mut vars = Vec::new();
    let mut arrays = Vec::new();
    for id in term.free_vars() {
        let (var, ScanColumn::Stored(position)) = scan.columns.iter().find(|(var, _)| var.id == id)? else {
            return None;
        };
        vars.push(var.clone());
        arrays.push(sample_of(members, *position, context)?);
    }
    let rows = arrays.first()?.len();
    Evaluator::new(term, &vars, context).ok()?.matches(&Batch::of_arrays(arrays, rows)).ok()
}

impl Estimator {
    pub(super) fn sampled_filter(
        &mut self,
        scan: &Scan,
        predicate: &Expr,
    ) -> Result<Option<Arc<SampledFilter>>> {
        let Some((first, _)) = scan.columns.first() else { return Ok(None) };
        if let Some(known) = self.sampled_filters.get(&first.id).filter(|known| known.predicate == *predicate)
        {
            return Ok(Some(known.clone()));
        }
        let terms = conjuncts(predicate);
        for (id, _) in terms.iter().filter_map(listed_values) {
            // A lookup by key needs no sample, and must stay quick.
            if self.variable(id)?.is_some_and(|column| column.is_nearly_unique()) {
                return Ok(None);
            }
        }
        let members = self.members(scan.table())?;
        let mut passing = Vec::new();
        let mut untried = Vec::new();
        let mut rare = Vec::new();
        let mut independent = 1.0;
        for (position, term) in terms.iter().enumerate() {
            let is_tried = position < MAX_TERMS && can_try(term);
            let Some(rows) = is_tried.then(|| try_term(term, scan, &members, &self.context)).flatten() else {
                untried.push(term);
                continue;
            };
            match rows.count_set_bits() {
                hits if hits < MIN_HITS => rare.push(term),
                hits => independent *= hits as f64 / rows.len() as f64,
            }
            passing.push(rows);
        }
        let Some(joint) = passing.iter().cloned().reduce(|all, rows| &all & &rows) else { return Ok(None) };
        let hits = joint.count_set_bits() as f64;
        let size = joint.len() as f64;
        let is_whole_table = size >= self.context.snapshot.rows(scan.table())? as f64;
        let tried = if hits >= MIN_HITS as f64 || is_whole_table {
            hits / size
        } else {
            let by_term = independent * self.conjunction_selectivity(rare)?;
            let by_statistics = self.conjunction_selectivity(terms)?;
            let most = (hits + 1.0) / size;
            // The two bounds of a narrow range each pass many rows, which only the statistics see through.
            (if by_term <= most { by_term } else { by_statistics }).clamp(hits / size / 2.0, most)
        };
        passing.push(joint);
        let selectivity = tried * self.conjunction_selectivity(untried)?;
        let filter = Arc::new(SampledFilter { predicate: predicate.clone(), members, selectivity, passing });
        self.sampled_filters.insert(first.id, filter.clone());
        Ok(Some(filter))
    }
}

impl SampledFilter {
    /// Finds where in a key's range the passing rows lie. One year of a calendar is a small part of the calendar,
    /// but may be a large part of the days that a fact table refers to.
    pub(super) fn narrow_key(&self, mut key: Column, position: usize, context: &QueryContext) -> Column {
        if key.range.is_none() || !key.is_nearly_unique() {
            return key;
        }
        let is_telling = |rows: &&BooleanBuffer| {
            (MIN_RANGE_HITS..=MAX_RANGE_HITS.min(rows.len() / 2)).contains(&rows.count_set_bits())
        };
        let telling = self.passing.iter().filter(is_telling).min_by_key(|rows| rows.count_set_bits());
        let whole_domain = key.domain;
        if let Some(rows) = telling
            && let Some(values) = sample_of(&self.members, position, context)
        {
            let numbers = rows.set_indices().filter_map(|row| number(&Value::at(&values, row).ok()?));
            let (low, high) = numbers.fold((f64::MAX, f64::MIN), |(low, high), n| (low.min(n), high.max(n)));
            let gap = (high - low) / rows.count_set_bits() as f64;
            let narrowed = key.within(low - gap, high + gap);
            // The blocks of a large table's sample are too far apart to show the ends of a range.
            key = Column { domain: narrowed.domain.max(key.distinct), distinct: key.distinct, ..narrowed };
        }
        let is_rare = self.passing.last().is_some_and(|joint| joint.count_set_bits() < MIN_RANGE_HITS);
        if is_rare && key.domain * 2.0 > whole_domain {
            // Nothing shows where they lie. A query mostly asks for keys that the other side has.
            key = Column { domain: key.distinct, range: None, ..key };
        }
        key
    }
}
