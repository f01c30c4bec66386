//! The regions that let a scan skip segments, blocks and rows: a filter's, and a join's.

use std::sync::{Arc, OnceLock};

use seine_geometry::Stored;
use seine_plan::cast::convert;
use seine_plan::{Expr, Scan, ScanColumn, VarId, VarSet};
use seine_tables::spatial::{Extent, Near, Place, Position, Purpose};
use seine_tables::subset::{Predicate, Source};
use seine_types::{Result, Type, Value};

use super::frame::Frame;
use super::recognize::{Distance, Limited, conjuncts, replace_subqueries};
use super::table::stored_column;
use crate::context::StatementContext;

/// A join's word to the scan of its candidates.
#[derive(Clone)]
pub(crate) struct Narrowing {
    /// Any column of the scan.
    column: VarId,
    /// Set, if at all, before the scan is started.
    near: Arc<OnceLock<Near>>,
}

impl Narrowing {
    pub(super) fn new(scan: &Scan) -> Option<Self> {
        Some(Self { column: scan.columns.first()?.0.id, near: Arc::default() })
    }

    pub(super) fn set(&self, near: Near) {
        self.near.get_or_init(|| near);
    }

    pub(crate) fn is_for(&self, scan: &Scan) -> bool {
        scan.columns.iter().any(|(var, _)| var.id == self.column)
    }

    pub(crate) fn near(&self) -> Option<Near> {
        self.near.get().cloned()
    }
}

/// Regions that hold every row that passes a scan's filter, each with its columns. The filter is what
/// storage applies `exactly`, and the `rest`. `value` computes an expression that is the same for all rows.
pub(crate) fn regions(
    scan: &Scan,
    sources: &[Source],
    exactly: &[Predicate],
    rest: &[Expr],
    context: &StatementContext,
    value: &dyn Fn(&Expr) -> Option<Value>,
) -> Result<Vec<(Near, Vec<Expr>)>> {
    let mut regions: Vec<_> = rest.iter().filter_map(|term| region_of(term, scan, context, value)).collect();
    if let Some(first) = sources.first() {
        regions.extend(Near::of_ranges(exactly, &first.columns)?);
    }
    let columns = |near: &Near| {
        let is_used =
            |column: &ScanColumn| matches!(column, ScanColumn::Stored(at) if near.columns.contains(at));
        scan.columns.iter().filter(|(_, column)| is_used(column)).map(|(var, _)| var.expr()).collect()
    };
    Ok(regions.iter().map(|near| (near.clone(), columns(near))).collect())
}

fn region_of(
    term: &Expr,
    scan: &Scan,
    context: &StatementContext,
    value: &dyn Fn(&Expr) -> Option<Value>,
) -> Option<Near> {
    if !term.contains(&Distance::is_part) {
        return None;
    }
    let mut term = term.clone();
    replace_subqueries(&mut term, &mut |subquery| {
        Some(Expr::constant(value(subquery)?, subquery.ty.clone()))
    });
    let own = scan.columns.iter().map(|(var, _)| var.id).collect();
    let Limited { distance, limit, relation } =
        conjuncts(term).iter().find_map(|term| Distance::limited(term, &VarSet::new(), &own))?;
    let columns = distance.axes.iter().map(|(_, axis)| stored_column(axis, scan)).collect::<Option<_>>()?;

    let float = |expr: &Expr| value(&convert(expr.clone(), &Type::Float8, context).ok()?)?.as_float();
    let frame = Frame::new(distance.metric, relation, distance.resolution, 0.0);
    let (extent, srid) = match distance.metric {
        None => {
            let mut at = Position::default();
            for (coordinate, (axis, _)) in at.iter_mut().zip(&distance.axes) {
                *coordinate = float(axis).filter(|coordinate| coordinate.is_finite())?;
            }
            (Extent::at(at), None)
        }
        Some(_) => {
            let Value::Bytes(bytes) = value(&distance.axes[0].0)? else { return None };
            let shape = Stored::new(&bytes);
            let extent = match frame.place(shape, None) {
                Place::Point(at) => Extent::at(at),
                Place::Shape(extent) => extent,
                Place::Unplaced | Place::Remote => return None,
            };
            (extent, frame.compares_srids().then(|| shape.srid()))
        }
    };
    // A negative limit may be an error, which only a row can raise.
    let limit = float(&limit).filter(|limit| *limit >= 0.0)? + frame.rounding(&extent);
    let squared =
        Some(if distance.is_squared { limit } else { limit * limit }).filter(|limit| limit.is_finite())?;
    Some(Near { columns, srid, region: Arc::new(frame.reach(&extent, squared)), purpose: Purpose::Filter })
}
