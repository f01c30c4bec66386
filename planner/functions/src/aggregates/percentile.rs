//! Percentiles. They select the values that they need (Hoare's quickselect), and sort nothing.
//!
//! A group that outgrows its memory moves its values to a scratch file. A rank is then found in a few passes over
//! the file, each of which narrows its range to that between two values of a sample.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use seine_types::memory::{Budget, value_bytes};
use seine_types::time::interval;
use seine_types::{Interval, Result, Value, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fold::{self, Accumulator, Fold, Groups};
use super::{AggregateKind, AggregateRegistry, Instance};
use crate::is_own_key;

/// A group with less than this stays in memory, and is spilled with the other groups of its table.
const MIN_SPILLED_BYTES: usize = 32 << 10;
const PAGE_BYTES: usize = 128 << 10;
/// How many values a pass over a spilled group keeps.
const SAMPLE_VALUES: usize = 4096;

pub(super) fn declare(registry: &mut AggregateRegistry) {
    let overloads = [
        ("percentile_cont", "float8, float8 -> float8", true),
        ("percentile_cont", "float8[], float8 -> float8[]", true),
        ("percentile_cont", "float8, interval -> interval", true),
        ("percentile_cont", "float8[], interval -> interval[]", true),
        ("percentile_disc", "float8, anyelement -> anyelement", false),
        ("percentile_disc", "float8[], anyelement -> anyarray", false),
    ];
    for (name, signature, is_continuous) in overloads {
        let function =
            registry.add_custom(name, signature, Box::new(move |call| Ok(start(call, is_continuous))));
        function.kind = AggregateKind::OrderedSet { direct: 1 };
    }
}

fn start(call: &Arc<Instance>, is_continuous: bool) -> Box<dyn Accumulator> {
    let ty = &call.arguments[1];
    match ty.layout() {
        DataType::Decimal128(..) => {
            fold::start(Percentile::<i128> { is_continuous, kept: PhantomData }, call)
        }
        layout if layout.is_floating() || layout.is_integer() && is_own_key(ty) => {
            fold::start(Percentile::<i64> { is_continuous, kept: PhantomData }, call)
        }
        _ => fold::start(Percentile::<KeyedValue> { is_continuous, kept: PhantomData }, call),
    }
}

/// The form in which a value is kept. Its order is the value's.
trait Ordered: Ord + Clone + Serialize + DeserializeOwned + Send + 'static {
    /// One for each row of the ordered argument, with any in the place of a NULL.
    fn of_rows(call: &Instance, columns: &[ArrayRef]) -> Result<Vec<Self>>;

    fn into_value(self, layout: &DataType) -> Value;

    fn heap_bytes(&self) -> usize {
        0
    }
}

/// Makes a float's bits order as an integer. It is its own inverse.
fn ordered_bits(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Ordered for i64 {
    fn of_rows(_: &Instance, columns: &[ArrayRef]) -> Result<Vec<Self>> {
        if columns[1].data_type().is_integer() {
            return Ok(cast(&columns[1], &DataType::Int64)?.as_primitive::<Int64Type>().values().to_vec());
        }
        let floats = cast(&columns[1], &DataType::Float64)?;
        Ok(floats
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .map(|float| ordered_bits(float.to_bits() as i64))
            .collect())
    }

    fn into_value(self, layout: &DataType) -> Value {
        if layout.is_integer() {
            Value::Int(self)
        } else {
            Value::Float(f64::from_bits(ordered_bits(self) as u64))
        }
    }
}

impl Ordered for i128 {
    fn of_rows(_: &Instance, columns: &[ArrayRef]) -> Result<Vec<Self>> {
        Ok(columns[1].as_primitive::<Decimal128Type>().values().to_vec())
    }

    fn into_value(self, _: &DataType) -> Value {
        Value::Decimal(self)
    }
}

/// A key, and its value unless that is the same.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct KeyedValue(Value, Option<Value>);

impl Ordered for KeyedValue {
    fn of_rows(call: &Instance, columns: &[ArrayRef]) -> Result<Vec<Self>> {
        let keys = call.keys(columns, 1)?;
        let needs_value = !is_own_key(&call.arguments[1]);
        let value = |row| needs_value.then(|| Value::at(&columns[1], row)).transpose();
        (0..keys.len()).map(|row| Ok(Self(Value::at(&keys, row)?, value(row)?))).collect()
    }

    fn into_value(self, _: &DataType) -> Value {
        self.1.unwrap_or(self.0)
    }

    fn heap_bytes(&self) -> usize {
        value_bytes(&self.0) + self.1.as_ref().map_or(0, value_bytes)
    }
}

struct Percentile<T> {
    is_continuous: bool,
    kept: PhantomData<T>,
}

/// A group's values that are not NULL.
#[derive(Serialize, Deserialize)]
struct Population<T> {
    /// The direct argument.
    fractions: Option<Value>,
    values: Vec<T>,
    heap_bytes: usize,
    /// The numbers of the call's scratch pages that hold the other values.
    pages: Vec<usize>,
    spilled_values: usize,
}

impl<T> Default for Population<T> {
    fn default() -> Self {
        Self { fractions: None, values: Vec::new(), heap_bytes: 0, pages: Vec::new(), spilled_values: 0 }
    }
}

impl<T: Ordered> Fold for Percentile<T> {
    type State = Population<T>;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let nulls = columns[1].nulls();
        for (row, value) in T::of_rows(call, columns)?.into_iter().enumerate() {
            let population = &mut states[groups.of(row)];
            if population.fractions.is_none() {
                population.fractions = Some(Value::at(&columns[0], row)?);
            }
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                population.heap_bytes += value.heap_bytes();
                population.values.push(value);
            }
        }
        Ok(())
    }

    fn combine(&self, population: &mut Self::State, later: &Self::State) -> Result<()> {
        population.fractions = population.fractions.take().or_else(|| later.fractions.clone());
        population.values.extend_from_slice(&later.values);
        population.heap_bytes += later.heap_bytes;
        population.pages.extend(&later.pages);
        population.spilled_values += later.spilled_values;
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef> {
        call.results(&mut states.into_iter().map(|mut population| {
            let fractions = population.fractions.take().into();
            self.at_fractions(call, &mut population, &fractions)
        }))
    }

    fn heap_bytes(population: &Self::State) -> usize {
        population.values.capacity() * size_of::<T>() + population.heap_bytes
    }

    fn spill(call: &Instance, population: &mut Self::State, budget: &Budget) -> Result<()> {
        let bytes = size_of_val(&population.values[..]) + population.heap_bytes;
        if bytes < MIN_SPILLED_BYTES {
            return Ok(());
        }
        let values = std::mem::take(&mut population.values);
        for page in values.chunks(values.len().div_ceil(bytes.div_ceil(PAGE_BYTES))) {
            population.pages.push(call.scratch.write(page, budget)?);
        }
        population.spilled_values += values.len();
        population.heap_bytes = 0;
        Ok(())
    }
}

impl<T: Ordered> Percentile<T> {
    /// The percentile at a fraction, or at each of an array of them.
    fn at_fractions(
        &self,
        call: &Instance,
        population: &mut Population<T>,
        fractions: &Value,
    ) -> Result<Value> {
        call.context.cancel.check()?;
        match *fractions {
            Value::Float(fraction) if !(0.0..=1.0).contains(&fraction) => {
                bail!(NUMERIC_VALUE_OUT_OF_RANGE, "percentile value {fraction} is not between 0 and 1")
            }
            _ if population.len() == 0 => Ok(Value::Null),
            Value::Float(fraction) => self.at(call, population, fraction),
            Value::List(ref list) => {
                let each = list.iter().map(|fraction| self.at_fractions(call, population, fraction));
                Ok(each.collect::<Result<Vec<_>>>()?.into())
            }
            _ => Ok(Value::Null),
        }
    }

    fn at(&self, call: &Instance, population: &mut Population<T>, fraction: f64) -> Result<Value> {
        let count = population.len();
        let place = match self.is_continuous {
            true => fraction * (count - 1) as f64,
            false => ((fraction * count as f64).ceil() - 1.0).max(0.0),
        };
        let is_between = place.fract() > 0.0;
        let is_descending = call.order.iter().any(|(_, options)| options.descending);
        let rank = if is_descending { count - 1 - place.ceil() as usize } else { place as usize };
        let layout = call.arguments[1].layout();
        let (lesser, greater) = population.select(call, rank, is_between)?;
        let lesser = lesser.into_value(&layout);
        let Some(greater) = greater.map(|greater| greater.into_value(&layout)) else { return Ok(lesser) };
        match is_descending {
            true => interpolate(&greater, &lesser, place.fract()),
            false => interpolate(&lesser, &greater, place.fract()),
        }
    }
}

fn interpolate(from: &Value, to: &Value, part: f64) -> Result<Value> {
    if let (Value::Float(from), Value::Float(to)) = (from, to) {
        return Ok((from + part * (to - from)).into());
    }
    let from = Interval::from_bytes(from.as_bytes().unwrap_or_default())?;
    let to = Interval::from_bytes(to.as_bytes().unwrap_or_default())?;
    let between = interval::add(interval::multiply(interval::subtract(to, from)?, part)?, from)?;
    Ok(between.to_bytes().as_slice().into())
}

impl<T: Ordered> Population<T> {
    fn len(&self) -> usize {
        self.values.len() + self.spilled_values
    }

    /// The value that has `rank` others below it, and if asked the next one.
    fn select(&mut self, call: &Instance, rank: usize, with_next: bool) -> Result<(T, Option<T>)> {
        if !self.pages.is_empty() {
            let next = with_next.then(|| self.select_spilled(call, rank + 1)).transpose()?;
            return Ok((self.select_spilled(call, rank)?, next));
        }
        let (_, value, above) = self.values.select_nth_unstable(rank);
        Ok((value.clone(), with_next.then(|| above.iter().min().cloned()).flatten()))
    }

    fn select_spilled(&self, call: &Instance, mut rank: usize) -> Result<T> {
        let mut range = (Bound::Unbounded, Bound::Unbounded);
        let mut count = self.len();
        loop {
            let step = count.div_ceil(SAMPLE_VALUES);
            let mut sample = Vec::new();
            let mut seen = 0;
            self.each_within(call, &range, |value| {
                sample.extend((seen % step == 0).then(|| value.clone()));
                seen += 1;
            })?;
            sample.sort_unstable();
            if step == 1 {
                return Ok(sample.swap_remove(rank));
            }
            sample.dedup();
            // Bucket `2i + 1` counts the values equal to the sample's `i`th, and bucket `2i` those just below.
            let mut buckets = vec![0; 2 * sample.len() + 1];
            self.each_within(call, &range, |value| {
                buckets[sample.binary_search(value).map_or_else(|above| 2 * above, |at| 2 * at + 1)] += 1;
            })?;
            let mut bucket = 0;
            while rank >= buckets[bucket] {
                rank -= buckets[bucket];
                bucket += 1;
            }
            if bucket % 2 == 1 {
                return Ok(sample.swap_remove(bucket / 2));
            }
            let pivot = |position: Option<usize>| Some(Bound::Excluded(sample.get(position?)?.clone()));
            range = (
                pivot((bucket / 2).checked_sub(1)).unwrap_or(range.0),
                pivot(Some(bucket / 2)).unwrap_or(range.1),
            );
            count = buckets[bucket];
        }
    }

    fn each_within(
        &self,
        call: &Instance,
        range: &(Bound<T>, Bound<T>),
        mut visit: impl FnMut(&T),
    ) -> Result<()> {
        let mut visit_all =
            |values: &[T]| values.iter().filter(|value| range.contains(*value)).for_each(&mut visit);
        for &page in &self.pages {
            call.context.cancel.check()?;
            visit_all(&call.scratch.read(page)?);
        }
        visit_all(&self.values);
        Ok(())
    }
}
