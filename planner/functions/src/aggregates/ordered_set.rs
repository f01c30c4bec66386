//! WITHIN GROUP: percentiles, the mode, and the rank that a row would have.
//!
//! Direct arguments arrive as columns like any other, and are the same throughout a group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, SortField};
use foldhash::HashSet;
use seine_types::time::interval;
use seine_types::{Interval, Result, Type, Value, bail};
use serde::{Deserialize, Serialize};

use super::collect::Collect;
use super::fold::{self, Fold, Groups};
use super::{AggregateKind, AggregateRegistry, Instance, WindowKind, sorted};
use crate::{key_layout, keys};

pub(super) fn declare(registry: &mut AggregateRegistry) {
    for signature in ["float8, float8 -> float8", "float8[], float8 -> float8[]"] {
        registry.add("percentile_cont", signature, Continuous).kind = AggregateKind::OrderedSet { direct: 1 };
    }
    let sorting = [
        ("percentile_cont", "float8, interval -> interval", 1, Collect(continuous_interval)),
        ("percentile_cont", "float8[], interval -> interval[]", 1, Collect(continuous_interval)),
        ("percentile_disc", "float8, anyelement -> anyelement", 1, Collect(discrete)),
        ("percentile_disc", "float8[], anyelement -> anyarray", 1, Collect(discrete)),
        ("mode", "anyelement -> anyelement", 0, Collect(mode)),
    ];
    for (name, signature, direct, collect) in sorting {
        let start = move |call: &Arc<Instance>| {
            let collect = collect.clone();
            sorted::start(call, move |call| Ok(fold::start(collect.clone(), call)))
        };
        registry.add_custom(name, signature, Box::new(start)).kind = AggregateKind::OrderedSet { direct };
    }
    let ranks = [
        ("rank", "any... -> int8", WindowKind::Rank),
        ("dense_rank", "any... -> int8", WindowKind::DenseRank),
        ("percent_rank", "any... -> float8", WindowKind::PercentRank),
        ("cume_dist", "any... -> float8", WindowKind::CumeDist),
    ];
    for (name, signature, kind) in ranks {
        registry.add(name, signature, Hypothetical(kind)).kind = AggregateKind::Hypothetical;
    }
}

/// Gives the percentile at a fraction, or at each of an array of them, among `count` values.
fn percentiles(fractions: &Value, count: usize, at: &mut dyn FnMut(f64) -> Result<Value>) -> Result<Value> {
    match *fractions {
        Value::Float(fraction) if !(0.0..=1.0).contains(&fraction) => {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1")
        }
        _ if count == 0 => Ok(Value::Null),
        Value::Float(fraction) => at(fraction),
        Value::List(ref list) => {
            Ok(list.iter().map(|each| percentiles(each, count, at)).collect::<Result<Vec<_>>>()?.into())
        }
        _ => Ok(Value::Null),
    }
}

/// The values that are not NULL, from rows of a fraction and a value.
fn ordered_values(rows: &[Value]) -> Vec<&Value> {
    rows.iter().skip(1).step_by(2).filter(|value| !value.is_null()).collect()
}

fn discrete(_: &Instance, rows: Vec<Value>) -> Result<Value> {
    let values = ordered_values(&rows);
    percentiles(&rows[0], values.len(), &mut |fraction| {
        Ok(values[((fraction * values.len() as f64).ceil() as usize).saturating_sub(1)].clone())
    })
}

fn continuous_interval(_: &Instance, rows: Vec<Value>) -> Result<Value> {
    let values = ordered_values(&rows);
    percentiles(&rows[0], values.len(), &mut |fraction| {
        let place = fraction * (values.len() - 1) as f64;
        let at = |place: f64| Interval::from_bytes(values[place as usize].as_bytes().unwrap_or_default());
        let (low, high) = (at(place.floor())?, at(place.ceil())?);
        let between = interval::add(interval::multiply(interval::subtract(high, low)?, place.fract())?, low)?;
        Ok(between.to_bytes().as_slice().into())
    })
}

/// Of equally frequent values, the first in the order.
fn mode(call: &Instance, mut values: Vec<Value>) -> Result<Value> {
    values.retain(|value| !value.is_null());
    let ty: &Type = &call.arguments[0];
    let runs = arrow::compute::partition(&[keys(ty, &Value::array(&ty.layout(), &values)?, &call.context)?])?
        .ranges();
    Ok(runs.iter().rev().max_by_key(|run| run.len()).map_or(Value::Null, |run| values[run.start].clone()))
}

/// `percentile_cont` of floats, which selects the values it needs instead of sorting.
#[derive(Clone)]
struct Continuous;

impl Fold for Continuous {
    /// The fractions, and the values.
    type State = (Option<Value>, Vec<f64>);

    fn update(
        &self,
        _: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let values = columns[1].as_primitive::<Float64Type>();
        for (row, group) in groups.valid(values.nulls()) {
            let (fractions, kept) = &mut states[group];
            if fractions.is_none() {
                *fractions = Some(Value::at(&columns[0], row)?);
            }
            kept.push(values.value(row));
        }
        Ok(())
    }

    fn combine(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        state.0 = state.0.take().or_else(|| later.0.clone());
        state.1.extend_from_slice(&later.1);
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef> {
        let descending = call.order.iter().any(|(_, options)| options.descending);
        let order = move |a: &f64, b: &f64| if descending { b.total_cmp(a) } else { a.total_cmp(b) };
        call.results(&mut states.into_iter().map(|(fractions, mut values)| {
            percentiles(&fractions.into(), values.len(), &mut |fraction| {
                let place = fraction * (values.len() - 1) as f64;
                let (_, &mut low, after) = values.select_nth_unstable_by(place as usize, order);
                let high = after.iter().copied().min_by(order).filter(|_| place.fract() > 0.0);
                Ok(high.map_or(low, |high| low + place.fract() * (high - low)).into())
            })
        }))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.1.capacity() * size_of::<f64>()
    }
}

/// Needs no sort: it counts the rows on each side of the hypothetical one.
#[derive(Clone)]
struct Hypothetical(WindowKind);

#[derive(Default, Serialize, Deserialize)]
struct Standing {
    rows: i64,
    before: i64,
    tied: i64,
    /// Kept only for the dense rank.
    keys_before: HashSet<Vec<u8>>,
}

impl Fold for Hypothetical {
    type State = Standing;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Standing],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let width = call.order.len();
        let fields =
            call.order.iter().map(|(ty, options)| SortField::new_with_options(key_layout(ty), *options));
        let converter = RowConverter::new(fields.collect())?;
        let all = (0..2 * width).map(|argument| call.keys(columns, argument)).collect::<Result<Vec<_>>>()?;
        let (supposed, real) =
            (converter.convert_columns(&all[..width])?, converter.convert_columns(&all[width..])?);
        for (row, group) in groups.valid(None) {
            let (standing, ordering) = (&mut states[group], real.row(row).cmp(&supposed.row(row)));
            standing.rows += 1;
            standing.before += i64::from(ordering.is_lt());
            standing.tied += i64::from(ordering.is_eq());
            if ordering.is_lt() && self.0 == WindowKind::DenseRank {
                standing.keys_before.insert(real.row(row).data().to_vec());
            }
        }
        Ok(())
    }

    fn combine(&self, standing: &mut Standing, later: &Standing) -> Result<()> {
        standing.rows += later.rows;
        standing.before += later.before;
        standing.tied += later.tied;
        standing.keys_before.extend(later.keys_before.iter().cloned());
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Standing>) -> Result<ArrayRef> {
        call.results(&mut states.into_iter().map(|Standing { rows, before, tied, keys_before }| {
            Ok(match self.0 {
                WindowKind::DenseRank => (keys_before.len() as i64 + 1).into(),
                WindowKind::PercentRank => (before as f64 / rows.max(1) as f64).into(),
                WindowKind::CumeDist => ((before + tied + 1) as f64 / (rows + 1) as f64).into(),
                _ => (before + 1).into(),
            })
        }))
    }

    fn heap_bytes(standing: &Standing) -> usize {
        standing.keys_before.capacity() * 2 * size_of::<Vec<u8>>()
    }
}
