//! Aggregates that keep one value: min and max, and the boolean and bitwise ones.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use seine_types::{Result, Type, Value};
use serde::{Deserialize, Serialize};

use super::fold::{self, Fold, Groups, byte_views, dense, each_value, reduce};
use super::sum::same_scale;
use super::{AggregateFunction, AggregateRegistry, AggregateTag, Instance};
use crate::AggregateHandle;

const ORDERED_TYPES: &[&str] = &[
    "int2",
    "int4",
    "int8",
    "oid",
    "float4",
    "float8",
    "numeric",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "interval",
    "text",
    "bpchar",
    "anyenum",
    "anyarray",
];

pub(super) fn declare(registry: &mut AggregateRegistry) {
    for (name, tag) in [("min", AggregateTag::Min), ("max", AggregateTag::Max)] {
        let greatest = tag == AggregateTag::Max;
        for &ty in ORDERED_TYPES {
            let start = move |call: &Arc<Instance>| {
                let ty = &call.arguments[0];
                Ok(match ty.layout().is_numeric() && !matches!(ty, Type::Enum(_)) {
                    true => fold::start(
                        NumberExtreme { greatest, has_two_zeros: ty.layout().is_floating() },
                        call,
                    ),
                    false => fold::start(KeyedExtreme { greatest }, call),
                })
            };
            let function =
                registry.add_custom(name, &format!("{ty} -> {ty}"), Box::new(start)).ignores_order().tag(tag);
            if ty == "numeric" {
                function.refine = Some(same_scale);
            }
        }
    }
    registry
        .add("any_value", "anyelement -> anyelement", FirstMember)
        .ignores_order()
        .tag(AggregateTag::AnyValue);
    registry.add("bool_and", "bool -> bool", Bits(|a, b| a & b));
    registry.add("every", "bool -> bool", Bits(|a, b| a & b));
    registry.add("bool_or", "bool -> bool", Bits(|a, b| a | b));
    for signature in ["int2 -> int2", "int4 -> int4", "int8 -> int8"] {
        registry.add("bit_and", signature, Bits(|a, b| a & b));
        registry.add("bit_or", signature, Bits(|a, b| a | b));
        registry.add("bit_xor", signature, Bits(|a, b| a ^ b));
    }
}

/// A number that maps to an integer of the same order, and back.
trait Ranked: Copy + PartialOrd {
    fn rank(self) -> i128;
    fn from_rank(rank: i128) -> Self;
    fn is_nan(self) -> bool {
        false
    }
}

macro_rules! ranked {
    ($($integer:ty),+; $($float:ty: $bits:ty),+) => {
        $(impl Ranked for $integer {
            fn rank(self) -> i128 {
                self.into()
            }

            fn from_rank(rank: i128) -> Self {
                rank as Self
            }
        })+
        // A negative float's bits run backwards. The one NaN is positive, and so comes last.
        $(impl Ranked for $float {
            fn rank(self) -> i128 {
                let bits = self.to_bits() as $bits;
                (if bits < 0 { bits ^ <$bits>::MAX } else { bits }).into()
            }

            fn from_rank(rank: i128) -> Self {
                Self::from_bits((if rank < 0 { rank as $bits ^ <$bits>::MAX } else { rank as $bits }) as _)
            }

            fn is_nan(self) -> bool {
                self.is_nan()
            }
        })+
    };
}

ranked!(i16, i32, i64, i128; f32: i32, f64: i64);

#[derive(Clone)]
struct NumberExtreme {
    greatest: bool,
    has_two_zeros: bool,
}

/// The greatest rank so far. For `min`, ranks are inverted.
#[derive(PartialEq, Serialize, Deserialize)]
struct Best(i128);

impl Default for Best {
    fn default() -> Self {
        Self(i128::MIN)
    }
}

macro_rules! by_layout {
    ($layout:expr, $this:ident.$method:ident($($argument:expr),*)) => {
        match $layout {
            DataType::Int16 => $this.$method::<Int16Type>($($argument),*),
            DataType::Int32 => $this.$method::<Int32Type>($($argument),*),
            DataType::Int64 => $this.$method::<Int64Type>($($argument),*),
            DataType::Float32 => $this.$method::<Float32Type>($($argument),*),
            DataType::Float64 => $this.$method::<Float64Type>($($argument),*),
            _ => $this.$method::<Decimal128Type>($($argument),*),
        }
    };
}

impl NumberExtreme {
    /// The ranks of a float's zeros are 0 and -1. They are equal, and PostgreSQL keeps the later.
    #[inline]
    fn offer(&self, best: &mut Best, rank: i128) {
        let are_zeros = self.has_two_zeros && matches!((best.0, rank), (0 | -1, 0 | -1));
        best.0 = if are_zeros { rank } else { best.0.max(rank) };
    }

    fn inversion(&self) -> i128 {
        if self.greatest { 0 } else { -1 }
    }

    fn add<T: ArrowPrimitiveType<Native: Ranked>>(
        &self,
        states: &mut [Best],
        column: &ArrayRef,
        groups: Groups<'_>,
    ) -> Result<()> {
        let inversion = self.inversion();
        let offer = |best: &mut Best, value: T::Native| self.offer(best, value.rank() ^ inversion);
        if let Groups::Each(_) = groups {
            each_value::<T, _>(column, groups, states, offer);
            return Ok(());
        }
        let column = dense::<T>(column)?;
        let values = column.values().as_ref();
        // Plain comparisons are one SIMD instruction, and pass over NaN; so it is looked for apart.
        let Some(&first) = values.iter().find(|value| !value.is_nan()).or(values.first()) else {
            return Ok(());
        };
        if self.greatest {
            offer(
                &mut states[0],
                reduce(values, first, |best, value| if value > best { value } else { best }),
            );
            if values.iter().fold(false, |found, value| found | value.is_nan()) {
                values.iter().for_each(|&value| offer(&mut states[0], value));
            }
        } else {
            offer(
                &mut states[0],
                reduce(values, first, |best, value| if value < best { value } else { best }),
            );
        }
        if self.has_two_zeros && matches!(states[0].0, 0 | -1) {
            values.iter().for_each(|&value| offer(&mut states[0], value));
        }
        Ok(())
    }

    fn results<T: ArrowPrimitiveType<Native: Ranked>>(&self, states: &[Best], layout: &DataType) -> ArrayRef {
        let values = states
            .iter()
            .map(|best| (*best != Best::default()).then(|| T::Native::from_rank(best.0 ^ self.inversion())));
        Arc::new(values.collect::<PrimitiveArray<T>>().with_data_type(layout.clone()))
    }
}

impl Fold for NumberExtreme {
    type State = Best;

    fn update(
        &self,
        _: &Instance,
        states: &mut [Best],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        by_layout!(columns[0].data_type(), self.add(states, &columns[0], groups))
    }

    fn combine(&self, best: &mut Best, later: &Best) -> Result<()> {
        self.offer(best, later.0);
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Best>) -> Result<ArrayRef> {
        let layout = call.result.layout();
        Ok(by_layout!(layout, self.results(&states, &layout)))
    }
}

#[derive(Clone)]
struct KeyedExtreme {
    greatest: bool,
}

impl KeyedExtreme {
    /// Of values that compare equal but look different, PostgreSQL keeps the last.
    fn replaces(&self, new_to_old: Ordering) -> bool {
        if self.greatest { new_to_old.is_ge() } else { new_to_old.is_le() }
    }
}

fn bytes_of(key: &Value) -> &[u8] {
    key.as_text().map(str::as_bytes).or(key.as_bytes()).unwrap_or_default()
}

impl Fold for KeyedExtreme {
    /// The key, and the value.
    type State = Option<(Value, Value)>;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let keys = call.keys(columns, 0)?;
        let views = byte_views(&keys);
        let keeps_first = !matches!(call.result, Type::Interval(_) | Type::Numeric(_) | Type::Array(_));
        for (row, group) in groups.valid(keys.nulls()) {
            if let Some((best, _)) = &states[group] {
                let ordering = match &views {
                    Some(views) => views.value(row).cmp(bytes_of(best)),
                    None => Value::at(&keys, row)?.cmp(best),
                };
                if !self.replaces(ordering) || (ordering.is_eq() && keeps_first) {
                    continue;
                }
            }
            states[group] = Some((Value::at(&keys, row)?, Value::at(&columns[0], row)?));
        }
        Ok(())
    }

    fn combine(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        if later.as_ref().is_some_and(|new| state.as_ref().is_none_or(|old| self.replaces(new.0.cmp(&old.0))))
        {
            state.clone_from(later);
        }
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef> {
        call.results(&mut states.into_iter().map(|state| Ok(state.map(|(_, value)| value).into())))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.as_ref().map_or(0, |(key, _)| 2 * bytes_of(key).len())
    }
}

/// `any_value`, which also shows a real member of a group whose key is not itself a value.
pub static MEMBER: LazyLock<AggregateHandle> =
    LazyLock::new(|| AggregateFunction::overloads("any_value")[0].clone());

#[derive(Clone)]
struct FirstMember;

impl Fold for FirstMember {
    type State = Option<Value>;

    fn update(
        &self,
        _: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        for (row, group) in groups.valid(columns[0].nulls()) {
            if states[group].is_none() {
                states[group] = Some(Value::at(&columns[0], row)?);
            }
        }
        Ok(())
    }

    fn combine(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        if state.is_none() {
            state.clone_from(later);
        }
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef> {
        call.results(&mut states.into_iter().map(|state| Ok(state.into())))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.as_ref().map_or(0, |value| bytes_of(value).len())
    }
}

/// Booleans count as the integers 0 and 1.
#[derive(Clone)]
struct Bits<F: Fn(i64, i64) -> i64>(F);

impl<F: Fn(i64, i64) -> i64> Bits<F> {
    #[inline]
    fn add(&self, state: &mut Option<i64>, value: i64) {
        *state = Some(state.map_or(value, |bits| (self.0)(bits, value)));
    }
}

impl<F: Fn(i64, i64) -> i64 + Send + 'static> Fold for Bits<F> {
    type State = Option<i64>;

    fn update(
        &self,
        _: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let column = &columns[0];
        let add = |state: &mut Self::State, value: i64| self.add(state, value);
        match column.data_type() {
            DataType::Int16 => {
                each_value::<Int16Type, _>(column, groups, states, |state, value| add(state, value.into()))
            }
            DataType::Int32 => {
                each_value::<Int32Type, _>(column, groups, states, |state, value| add(state, value.into()))
            }
            DataType::Int64 => each_value::<Int64Type, _>(column, groups, states, add),
            _ => {
                let values = column.as_boolean().values();
                groups
                    .valid(column.nulls())
                    .for_each(|(row, group)| add(&mut states[group], values.value(row).into()));
            }
        }
        Ok(())
    }

    fn combine(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        later.iter().for_each(|&bits| self.add(state, bits));
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef> {
        Ok(cast(&PrimitiveArray::<Int64Type>::from(states), &call.result.layout())?)
    }
}
