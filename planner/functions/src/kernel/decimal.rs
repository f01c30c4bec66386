//! The loop of a numeric function, which takes a fast path for each row whose numbers are short.

use arrow::array::ArrayRef;
use seine_types::numeric::ShortDecimal;
use seine_types::{Decimal, DecimalBuilder, DecimalColumn, Result};

use super::Invocation;

impl Invocation<'_> {
    /// Computes a numeric from the first `N` arguments, which are numerics of any form. `exact` is asked for each
    /// row for which `short` gives nothing, and for every row if rewrites are off.
    #[inline]
    pub fn map_decimals<const N: usize>(
        &self,
        short: impl Fn([ShortDecimal; N]) -> Option<ShortDecimal>,
        exact: &dyn Fn([Decimal; N]) -> Result<Decimal>,
    ) -> Result<ArrayRef> {
        let columns: [_; N] =
            std::array::from_fn(|position| DecimalColumn::new(&self.arguments[position].array));
        let masks: [_; N] = std::array::from_fn(|position| self.arguments[position].index(usize::MAX));
        let nulls = self.nulls();
        let tries_short = self.context.settings.rewrites;
        let mut results = DecimalBuilder::new(self.result, self.rows);
        for row in 0..self.rows {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                results.push_null();
                continue;
            }
            let mut numbers = [ShortDecimal::default(); N];
            let mut are_short = tries_short;
            for position in 0..N {
                match columns[position].short(row & masks[position]) {
                    Some(number) => numbers[position] = number,
                    None => are_short = false,
                }
            }
            match if are_short { short(numbers) } else { None } {
                Some(result) => results.push_short(result)?,
                None => results.push(&self.exact_row(&columns, row, exact)?)?,
            }
        }
        Ok(results.finish())
    }

    /// Long arithmetic is slow, so it looks for a cancel each time.
    #[cold]
    fn exact_row<const N: usize>(
        &self,
        columns: &[DecimalColumn<'_>; N],
        row: usize,
        exact: &dyn Fn([Decimal; N]) -> Result<Decimal>,
    ) -> Result<Decimal> {
        self.context.cancel.check()?;
        let mut numbers = [Decimal::ZERO; N];
        for ((number, column), argument) in numbers.iter_mut().zip(columns).zip(self.arguments) {
            *number = column.value(argument.index(row))?;
        }
        exact(numbers)
    }
}
