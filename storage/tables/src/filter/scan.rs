//! Testing a chunk's rows against a set of keys, when no index has the answer.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    ArrowNativeType, DataType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};
use seine_types::{Result, Type};

use super::key_set::{KeySet, ZoneMatch};
use super::selection::Mask;
use crate::segment::chunk::{self, Chunk};
use crate::segment::key::{self, INFINITY, Key, NAN};
use crate::segment::{MAX_BLOCK_ROWS, ZoneMap};

/// Many numbers within this distance of each other are looked up in a bitmap.
const MAX_BITMAP_SPAN: i128 = 1 << 24;

/// A bitmap is made only if it has no more bits than this for each edge, to keep it quick to make.
const MAX_BITS_PER_EDGE: i128 = 4096;

/// A test of one column's values. Each entry of a dictionary is tested once.
pub(crate) trait ValueTest {
    /// The column's position.
    fn column(&self) -> usize;

    fn zone_match(&self, zone_map: &ZoneMap) -> ZoneMatch;

    fn values(&self, ty: &Type, values: &ArrayRef) -> Result<Mask>;

    /// Which of a chunk's rows pass.
    fn all_rows(&self, ty: &Type, chunk: &Chunk) -> Result<Mask> {
        let passed = self.values(ty, &chunk.values)?;
        Ok(match &chunk.codes {
            Some(codes) => by_code(codes, &passed, chunk.values.len()),
            None => passed,
        })
    }

    /// A bit for each of `rows`: whether it passes.
    fn some_rows(&self, ty: &Type, chunk: &Chunk, rows: &[u16]) -> Result<Mask> {
        let positions = chunk.positions(rows);
        if chunk.values.len() > positions.len() {
            return self.values(ty, &chunk::take(&chunk.values, positions)?);
        }
        let passed = self.values(ty, &chunk.values)?;
        Ok(Mask::of(&positions, |position| passed.get(position as usize)))
    }
}

/// The condition on one column.
#[derive(Debug)]
pub(crate) struct ColumnFilter {
    pub column: usize,
    pub keys: KeySet,
    numbers: NumberMatcher,
}

/// The fastest representation for testing whether an odd number of edges lie at or below a number.
#[derive(Debug)]
enum NumberMatcher {
    /// Both ends are included.
    Range(i128, i128),
    Bitmap {
        least: i128,
        bits: Mask,
    },
    Edges(Vec<i128>),
}

impl NumberMatcher {
    fn new(keys: &KeySet) -> Self {
        let number = |key: &Key| if let Key::Number(number) = key { Some(*number) } else { None };
        let edges: Vec<i128> = keys.edges.iter().filter_map(number).collect();
        let most = MAX_BITMAP_SPAN.min(MAX_BITS_PER_EDGE * edges.len() as i128);
        match edges[..] {
            [start] => Self::Range(start, i128::MAX),
            [start, end] => Self::Range(start, end - 1),
            [least, .., end] if edges.len().is_multiple_of(2) && end.saturating_sub(least) <= most => {
                let mut bits = Mask::none((end - least) as usize);
                for [start, end] in edges.as_chunks().0 {
                    bits.set_run((start - least) as usize, (end - 1 - least) as usize);
                }
                Self::Bitmap { least, bits }
            }
            _ => Self::Edges(edges),
        }
    }

    #[inline]
    fn crosses(&self, number: i128) -> bool {
        match self {
            Self::Range(first, last) => (*first..=*last).contains(&number),
            Self::Bitmap { least, bits } => {
                let bit = number.wrapping_sub(*least) as u128;
                bit < 64 * bits.words.len() as u128 && bits.get(bit as usize)
            }
            Self::Edges(edges) => edges.partition_point(|&edge| edge <= number) % 2 == 1,
        }
    }

    fn integers<T: ArrowNativeType + Ord + Into<i128> + TryFrom<i128>>(
        &self,
        values: &[T],
        least: T,
        greatest: T,
    ) -> Mask {
        // Within these limits, a difference that wraps around 64 bits cannot land in the bitmap.
        if let Self::Bitmap { least: start, bits } = self
            && size_of::<T>() <= size_of::<i64>()
            && start.unsigned_abs() < 1 << 62
        {
            return bits.look_up(values, |value| (value.into() as u64).wrapping_sub(*start as u64));
        }
        let &Self::Range(first, last) = self else {
            return Mask::of(values, |value| self.crosses(value.into()));
        };
        match (T::try_from(first.max(least.into())), T::try_from(last.min(greatest.into()))) {
            (Ok(first), Ok(last)) => Mask::of(values, |value| (value >= first) & (value <= last)),
            _ => Mask::none(values.len()),
        }
    }

    fn floats<T: Copy + Into<f64>>(&self, values: &[T]) -> Mask {
        let &Self::Range(first, last) = self else {
            return Mask::of(values, |value| self.crosses(key::float_number(value.into()).into()));
        };
        let has_nan = self.crosses(NAN.into());
        // A start above infinity or an end below minus infinity becomes NaN, so that no value compares as
        // inside.
        let first = key::number_float(first.clamp((-INFINITY).into(), NAN.into()) as i64);
        let last = key::number_float(last.clamp((-NAN).into(), INFINITY.into()) as i64);
        Mask::of(values, |value| {
            let value: f64 = value.into();
            (value >= first) & (value <= last) | has_nan & value.is_nan()
        })
    }
}

impl ColumnFilter {
    pub(crate) fn new(column: usize, keys: KeySet) -> Self {
        Self { column, numbers: NumberMatcher::new(&keys), keys }
    }

    /// About the nanoseconds that it takes to test one value.
    pub(crate) fn cost(&self) -> u64 {
        let search_steps = u64::from((self.keys.edges.len() + 1).ilog2());
        match (self.keys.edges.first(), &self.numbers) {
            (None, _) | (_, NumberMatcher::Range(..)) => 1,
            (_, NumberMatcher::Bitmap { .. }) => 4,
            (Some(Key::Number(_)), _) => 4 * search_steps,
            (Some(Key::Bytes(_)), _) => 10 * search_steps,
        }
    }

    /// Which keys have an odd number of edges at or below them.
    fn crossed(&self, keys: &ArrayRef) -> Result<Mask> {
        let numbers = &self.numbers;
        Ok(match keys.data_type() {
            DataType::Boolean => {
                let flags: Vec<i16> = keys.as_boolean().values().iter().map(i16::from).collect();
                numbers.integers(&flags, 0, 1)
            }
            DataType::Int16 => {
                numbers.integers(keys.as_primitive::<Int16Type>().values(), i16::MIN, i16::MAX)
            }
            DataType::Int32 => {
                numbers.integers(keys.as_primitive::<Int32Type>().values(), i32::MIN, i32::MAX)
            }
            DataType::Int64 => {
                numbers.integers(keys.as_primitive::<Int64Type>().values(), i64::MIN, i64::MAX)
            }
            DataType::Decimal128(..) => {
                numbers.integers(keys.as_primitive::<Decimal128Type>().values(), i128::MIN, i128::MAX)
            }
            DataType::Float32 => numbers.floats(keys.as_primitive::<Float32Type>().values()),
            DataType::Float64 => numbers.floats(keys.as_primitive::<Float64Type>().values()),
            _ => self.crossed_strings(keys)?,
        })
    }

    fn crossed_strings(&self, keys: &ArrayRef) -> Result<Mask> {
        let strings = key::as_bytes(keys)?;
        let edges = &self.keys.edges;
        let mut crossed = Mask::none(strings.len());
        match &edges[..] {
            [Key::Bytes(only), Key::Bytes(next)] if next.strip_suffix(&[0]) == Some(only) => {
                let candidates =
                    strings.lengths().enumerate().filter(|&(_, length)| length as usize == only.len());
                candidates
                    .filter(|&(row, _)| strings.value(row) == &**only)
                    .for_each(|(row, _)| crossed.set(row));
            }
            _ => {
                let below = |row| edges.partition_point(|edge| edge.cmp_stored(strings.value(row)).is_le());
                (0..strings.len()).filter(|&row| below(row) % 2 == 1).for_each(|row| crossed.set(row));
            }
        }
        Ok(crossed)
    }
}

impl ValueTest for ColumnFilter {
    fn column(&self) -> usize {
        self.column
    }

    fn zone_match(&self, zone_map: &ZoneMap) -> ZoneMatch {
        self.keys.zone_match(zone_map)
    }

    fn values(&self, ty: &Type, values: &ArrayRef) -> Result<Mask> {
        let crossed = match self.keys.edges[..] {
            [] => Mask::none(values.len()),
            _ => self.crossed(&key::key_array(ty, values)?)?,
        };
        let passed = if self.keys.starts_inside { crossed.inverted() } else { crossed };
        Ok(passed.with_nulls_as(values.nulls(), self.keys.has_null()))
    }
}

/// Which rows have a code that `passed`, out of a dictionary of `entries`.
fn by_code(codes: &[u16], passed: &Mask, entries: usize) -> Mask {
    let Some((first, last)) = passed.extent() else {
        return Mask::none(codes.len());
    };
    if passed.count() == last - first + 1 {
        let span = (last - first) as u16;
        let first = first as u16;
        return Mask::of(codes, |code| code.wrapping_sub(first) <= span);
    }
    // With a place for every possible code, a lookup needs no bounds check.
    let mut table = [false; MAX_BLOCK_ROWS as usize];
    table.iter_mut().take(entries).enumerate().for_each(|(code, passes)| *passes = passed.get(code));
    Mask::of(codes, |code| table[usize::from(code)])
}
