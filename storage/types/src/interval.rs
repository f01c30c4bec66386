//! An interval keeps months, days and time apart, since none converts exactly to another.

use crate::{Result, err};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

const MICROS_PER_DAY: i128 = 86_400_000_000;

impl Interval {
    /// The stored form, which is also PostgreSQL's binary form: microseconds, days, months; big-endian.
    #[inline]
    pub fn to_bytes(self) -> [u8; 16] {
        let micros = self.micros as u64;
        let days = self.days as u32;
        let months = self.months as u32;
        (u128::from(micros) << 64 | u128::from(days) << 32 | u128::from(months)).to_be_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes
            .try_into()
            .map_err(|_| err!(INVALID_BINARY_REPRESENTATION, "an interval takes 16 bytes"))?;
        let bits = u128::from_be_bytes(bytes);
        Ok(Self { micros: (bits >> 64) as i64, days: (bits >> 32) as i32, months: bits as i32 })
    }

    /// The length that comparisons use, with 30 days to a month and 24 hours to a day.
    #[inline]
    pub fn span_micros(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * MICROS_PER_DAY + i128::from(self.micros)
    }
}
