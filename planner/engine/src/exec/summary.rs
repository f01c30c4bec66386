//! Whole-table counts, minimums and maximums that the catalog can give without reading a row.

use seine_functions::is_own_key;
use seine_plan::{Aggregate, AggregateCall, Expr, Phase, Plan, Scan, ScanColumn};
use seine_tables::segment::Statistics;
use seine_tables::subset::Source;
use seine_types::{Oid, Result, Type, Value};

use super::lowering::Lowering;
use super::stage::Stage;

impl Lowering {
    pub(super) fn relation_rows(&self, relation: Oid) -> Result<u64> {
        crate::optimize::relation_rows(self.context(), relation)
    }

    /// The aggregate's one row, if the catalog knows every value in it.
    pub(super) fn summary(
        &self,
        Aggregate { input, keys, sets, calls }: &Aggregate,
    ) -> Result<Option<Stage>> {
        let (Plan::Scan(scan @ Scan { sample: None, .. }), [], None) = (&**input, &keys[..], sets) else {
            return Ok(None);
        };
        if !self.context().settings.rewrites {
            return Ok(None);
        }
        let mut row = Vec::new();
        for (var, call) in calls {
            let Some(value) = self.known(scan, call, &var.ty)? else { return Ok(None) };
            row.push(Expr::constant(value, var.ty.clone()));
        }
        self.context().transaction.note_read(scan.relation);
        let stage = self.values(&calls.iter().map(|(var, _)| var.clone()).collect::<Vec<_>>(), &[row])?;
        self.explain(|step| step.title(format!("Catalog Summary of {}", scan.label)));
        Ok(Some(stage))
    }

    fn known(&self, scan: &Scan, call: &AggregateCall, result: &Type) -> Result<Option<Value>> {
        let AggregateCall {
            function,
            arguments,
            distinct: false,
            order: _,
            filter: None,
            phase: Phase::Whole,
        } = call
        else {
            return Ok(None);
        };
        let argument = match (function.name, &arguments[..]) {
            ("count", []) => return Ok(Some((self.relation_rows(scan.relation)? as i64).into())),
            ("count" | "min" | "max", [argument]) if self.context().settings.use_indexes => argument,
            _ => return Ok(None),
        };
        let column = scan.columns.iter().find(|(var, _)| Some(var.id) == argument.as_var());
        let Some((_, ScanColumn::Stored(position))) = column else { return Ok(None) };
        let Some(statistics) = exact_statistics(&self.context().snapshot.sources(scan.relation)?, *position)?
        else {
            return Ok(None);
        };
        // Bounds are keys, which for some types are not the values. A float's zero has lost its sign.
        let is_value = |bound: &Value| {
            argument.ty.layout() == result.layout()
                && match bound {
                    Value::Float(number) => *number != 0.0,
                    _ => is_own_key(&argument.ty),
                }
        };
        Ok(match (function.name, statistics.range) {
            ("count", _) => Some(((statistics.rows - statistics.nulls) as i64).into()),
            ("min", Some((least, _))) if is_value(&least) => Some(least),
            ("max", Some((_, greatest))) if is_value(&greatest) => Some(greatest),
            _ => None,
        })
    }
}

/// A column's statistics, unless deleted rows are counted in them.
fn exact_statistics(sources: &[Source], position: usize) -> Result<Option<Statistics>> {
    let mut merged = Statistics::default();
    for source in sources {
        for live in &source.segments {
            if live.deleted.is_some() {
                return Ok(None);
            }
            merged.merge(&live.segment.statistics(&source.columns[position])?);
        }
    }
    Ok(Some(merged))
}
