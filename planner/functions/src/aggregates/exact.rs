//! Sums, means and variances of exact numbers of any scale.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use seine_types::numeric::ShortDecimal;
use seine_types::{Decimal, DecimalBuilder, DecimalColumn, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Instance;
use super::fold::{Fold, Groups};

/// A variance, or with `root` a standard deviation.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub(super) sample: bool,
    pub(super) root: bool,
}

#[derive(Clone, Copy)]
pub(super) enum ExactStatistic {
    Sum,
    Mean,
    Spread(Spread),
}

/// A sum in two parts, so that long arithmetic is needed only when the short part overflows.
#[derive(Default, Serialize, Deserialize)]
struct Total {
    short: ShortDecimal,
    long: Option<Box<LongTotal>>,
}

/// It is serialised as text, which keeps the scale.
#[derive(Default)]
struct LongTotal(Decimal);

impl Serialize for LongTotal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_string())
    }
}

impl<'de> Deserialize<'de> for LongTotal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Decimal::parse(<&str>::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Total {
    #[inline(always)]
    fn add_short(&mut self, number: ShortDecimal) {
        match self.short.plus(number) {
            Some(sum) => self.short = sum,
            None => self.start_again_from(number),
        }
    }

    #[cold]
    fn start_again_from(&mut self, number: ShortDecimal) {
        let full = std::mem::replace(&mut self.short, number);
        self.add_long(&full.into());
    }

    #[cold]
    fn add_long(&mut self, number: &Decimal) {
        let long = self.long.get_or_insert_default();
        long.0 = &long.0 + number;
    }

    fn add_total(&mut self, other: &Self) {
        self.add_short(other.short);
        other.long.iter().for_each(|long| self.add_long(&long.0));
    }

    fn value(&self) -> Decimal {
        self.long.as_ref().map_or(self.short.into(), |long| &long.0 + &self.short.into())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ExactSums {
    count: i64,
    sum: Total,
    squares: Total,
}

impl ExactSums {
    #[inline(always)]
    fn add_short(&mut self, number: ShortDecimal, with_squares: bool) {
        self.count += 1;
        self.sum.add_short(number);
        if with_squares {
            match number.times(number) {
                Some(square) => self.squares.add_short(square),
                None => self.squares.add_long(&(&Decimal::from(number) * &number.into())),
            }
        }
    }

    #[cold]
    fn add_long(&mut self, number: &Decimal, with_squares: bool) {
        self.count += 1;
        self.sum.add_long(number);
        if with_squares {
            self.squares.add_long(&(number * number));
        }
    }

    fn spread(&self, Spread { sample, root }: Spread) -> Result<Option<Decimal>> {
        let count = Decimal::from(self.count);
        let freedom = self.count - i64::from(sample);
        let sum = self.sum.value();
        if freedom == 0 || !sum.is_finite() {
            return Ok((freedom > 0).then_some(Decimal::NaN));
        }
        let numerator = &(&count * &self.squares.value()) - &(&sum * &sum);
        if numerator.is_zero() {
            return Ok(Some(Decimal::ZERO));
        }
        let variance = numerator.divide(&(&count * &freedom.into()))?;
        Ok(Some(if root { variance.sqrt_to(variance.scale())? } else { variance }))
    }
}

/// Adds the mean of `count` numbers with this sum.
#[inline]
pub(super) fn push_mean(results: &mut DecimalBuilder, sum: &Decimal, count: i64) -> Result<()> {
    match sum.to_short().and_then(|sum| sum.divide(count.into())) {
        Some(mean) => results.push_short(mean),
        None => results.push(&sum.divide(&count.into())?),
    }
}

#[derive(Clone)]
pub(super) struct ExactMoments(pub(super) ExactStatistic);

impl Fold for ExactMoments {
    type State = ExactSums;

    fn update(
        &self,
        call: &Instance,
        states: &mut [ExactSums],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let with_squares = matches!(self.0, ExactStatistic::Spread(_));
        let column = &columns[0];
        if column.data_type().is_integer() {
            let column = cast(column, &DataType::Int64)?;
            let values = column.as_primitive::<Int64Type>().values();
            for (row, group) in groups.valid(column.nulls()) {
                states[group].add_short(values[row].into(), with_squares);
            }
            return Ok(());
        }
        let values = DecimalColumn::new(column);
        for (row, group) in groups.valid(column.nulls()) {
            match values.short(row) {
                Some(number) => states[group].add_short(number, with_squares),
                None => {
                    call.context.cancel.check()?;
                    states[group].add_long(&values.value(row)?, with_squares);
                }
            }
        }
        Ok(())
    }

    fn combine(&self, sums: &mut ExactSums, later: &ExactSums) -> Result<()> {
        sums.count += later.count;
        sums.sum.add_total(&later.sum);
        sums.squares.add_total(&later.squares);
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<ExactSums>) -> Result<ArrayRef> {
        let mut results = DecimalBuilder::new(&call.result, states.len());
        for sums in states {
            call.context.cancel.check()?;
            match self.0 {
                _ if sums.count == 0 => results.push_null(),
                ExactStatistic::Sum if sums.sum.long.is_none() => results.push_short(sums.sum.short)?,
                ExactStatistic::Sum => results.push(&sums.sum.value())?,
                ExactStatistic::Mean => push_mean(&mut results, &sums.sum.value(), sums.count)?,
                ExactStatistic::Spread(spread) => match sums.spread(spread)? {
                    Some(spread) => results.push(&spread)?,
                    None => results.push_null(),
                },
            }
        }
        Ok(results.finish())
    }
}
