//! What an interval type says after its name: `interval day to second(3)`.

use std::fmt;

use super::interval;
use crate::names::MAX_SECOND_DIGITS;
use crate::{Interval, Type};

/// Each field with its name and its bit in PostgreSQL's modifier, from the coarsest.
const FIELDS: [(IntervalField, &str, u32); 6] = [
    (IntervalField::Year, "year", 1 << 2),
    (IntervalField::Month, "month", 1 << 1),
    (IntervalField::Day, "day", 1 << 3),
    (IntervalField::Hour, "hour", 1 << 10),
    (IntervalField::Minute, "minute", 1 << 11),
    (IntervalField::Second, "second", 1 << 12),
];
const ANY_FIELDS: u32 = 0x7fff;
const ANY_DIGITS: u32 = 0xffff;

#[derive(Clone, Copy, Default)]
pub struct IntervalModifier {
    /// The first and the last.
    pub fields: Option<(IntervalField, IntervalField)>,
    pub digits: Option<u8>,
}

impl IntervalModifier {
    /// That of an interval type. Any other type has none.
    pub fn of(ty: &Type) -> Self {
        if let Type::Interval(Some(bits)) = ty { Self::unpack(*bits) } else { Self::default() }
    }

    pub fn unpack(bits: u32) -> Self {
        let mask = bits >> 16;
        let listed = || {
            FIELDS.iter().filter(|(.., bit)| mask != ANY_FIELDS && mask & bit != 0).map(|(field, ..)| *field)
        };
        Self {
            fields: listed().next().zip(listed().next_back()),
            digits: u8::try_from(bits & ANY_DIGITS).ok(),
        }
    }

    pub fn into_type(self) -> Type {
        let mask = self.fields.map_or(ANY_FIELDS, |(first, last)| {
            FIELDS[first as usize..=last as usize].iter().map(|(.., bit)| bit).sum()
        });
        let bits = mask << 16 | self.digits.map_or(ANY_DIGITS, u32::from);
        Type::Interval((self.fields.is_some() || self.digits.is_some()).then_some(bits))
    }

    /// Drops what is finer than the last field, and rounds to the digits.
    pub fn apply(self, value: Interval) -> Interval {
        let last = self.fields.map_or(IntervalField::Second, |(_, last)| last);
        interval::restrict(value, last, self.digits.unwrap_or(MAX_SECOND_DIGITS).min(MAX_SECOND_DIGITS))
    }
}

/// As it follows the word `interval`.
impl fmt::Display for IntervalModifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((first, last)) = self.fields {
            write!(f, " {}", FIELDS[first as usize].1)?;
            if first != last {
                write!(f, " to {}", FIELDS[last as usize].1)?;
            }
        }
        self.digits.map_or(Ok(()), |digits| write!(f, "({digits})"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IntervalField {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}
