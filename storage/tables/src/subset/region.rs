//! Turns range predicates on the columns of a spatial index into a search for a box.

use std::ops::Bound;
use std::sync::Arc;

use seine_types::{Result, Type, Value};

use super::Predicate;
use crate::segment::key::Key;
use crate::segment::{SegmentColumn, spatial_keys};
use crate::spatial::{Extent, RegionFilter, RegionUse, of_key};

/// The relative margin added to a range's ends. It exceeds the error of converting a number to float8.
const RANGE_SLACK: f64 = 1e-12;

impl RegionFilter {
    /// The box that these predicates, which all hold, put around two or three columns of a spatial index.
    pub fn of_ranges(predicates: &[Predicate], table: &[SegmentColumn]) -> Result<Option<Self>> {
        for key in spatial_keys(table).filter(|key| key.len() > 1) {
            let mut columns = Vec::new();
            let mut extent = Extent::EVERYWHERE;
            for (position, column) in table.iter().enumerate().filter(|(_, column)| key.contains(&column.id))
            {
                let [low, high] = interval(predicates, position, &column.ty)?;
                if low > f64::NEG_INFINITY || high < f64::INFINITY {
                    extent.low[columns.len()] = low;
                    extent.high[columns.len()] = high;
                    columns.push(position);
                }
            }
            if columns.len() > 1 {
                return Ok(Some(Self {
                    columns,
                    srid: None,
                    region: Arc::new(extent),
                    purpose: RegionUse::Ranges,
                }));
            }
        }
        Ok(None)
    }
}

/// An interval that contains every value of one column that passes all the predicates.
fn interval(predicates: &[Predicate], position: usize, ty: &Type) -> Result<[f64; 2]> {
    let end = |bound: Bound<&Value>, outwards: f64| -> Result<f64> {
        let (Bound::Included(value) | Bound::Excluded(value)) = bound else {
            return Ok(outwards * f64::INFINITY);
        };
        let Some(key) = Key::new(ty, value)? else { return Ok(outwards * f64::INFINITY) };
        let end = of_key(&key, ty)?;
        Ok(if end.is_finite() { end + outwards * end.abs() * RANGE_SLACK } else { end })
    };
    let mut all = [f64::NEG_INFINITY, f64::INFINITY];
    for predicate in predicates {
        let [low, high] = match predicate {
            Predicate::And(parts) => interval(parts, position, ty)?,
            Predicate::Range { column, low, high } if *column == position => {
                [end(low.as_ref(), -1.0)?, end(high.as_ref(), 1.0)?]
            }
            Predicate::In { column, keys } if *column == position && keys.len() == 1 => {
                [end(Bound::Included(&keys[0]), -1.0)?, end(Bound::Included(&keys[0]), 1.0)?]
            }
            _ => continue,
        };
        all = [all[0].max(low), all[1].min(high)];
    }
    Ok(all)
}
