//! Turns day numbers into years, months and days, and microseconds into a clock's reading.
//!
//! The conversions count in years that begin in March, which puts the leap day last, and in eras
//! of 400 years, after which the calendar repeats. They need no table and no branch, and they
//! serve millions of years, where date libraries stop at 9999.

use super::{HOUR, MINUTE, SECOND};

pub const DAYS_PER_ERA: i64 = 146_097;
/// From 1 March of year 0 to 1970-01-01.
const DAYS_TO_1970: i64 = 719_468;
/// Added so that every day that an `i32` can name is counted upward from zero.
const ERAS_BEFORE_ZERO: i64 = 15_000;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Civil {
    #[inline]
    pub fn new(year: i64, month: i64, day: i64) -> Self {
        Self { year, month, day }
    }

    #[inline]
    pub fn of(days: i64) -> Self {
        let quarter_days = 4 * (days + DAYS_TO_1970 + ERAS_BEFORE_ZERO * DAYS_PER_ERA) as u64 + 3;
        let century = quarter_days / DAYS_PER_ERA as u64;
        let in_century = (quarter_days % DAYS_PER_ERA as u64) as u32 | 3;
        let year = in_century / 1461;
        let day_of_year = in_century % 1461 / 4;
        let month = (5 * day_of_year + 2) / 153;
        let day = day_of_year - (153 * month + 2) / 5 + 1;
        let after_december = u32::from(month >= 10);
        Self {
            year: century as i64 * 100 + i64::from(year + after_december) - ERAS_BEFORE_ZERO * 400,
            month: (month + 3 - 12 * after_december).into(),
            day: day.into(),
        }
    }

    /// The day number. A day past the month's end runs on into the next.
    #[inline]
    pub fn days(self) -> i64 {
        let before_march = i64::from(self.month <= 2);
        let year = self.year - before_march;
        let month = self.month - 3 + 12 * before_march;
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        year * 365 + leap_days + (153 * month + 2) / 5 + self.day - 1 - DAYS_TO_1970
    }

    #[inline]
    pub fn is_valid(self) -> bool {
        (1..=12).contains(&self.month) && (1..=self.days_in_month()).contains(&self.day)
    }

    #[inline]
    pub fn days_in_month(self) -> i64 {
        match self.month {
            2 => 28 + i64::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    /// Keeps the day, unless the new month is too short for it.
    #[inline]
    pub fn add_months(self, months: i64) -> Self {
        let total = self.year * 12 + self.month - 1 + months;
        let moved = Self::new(total.div_euclid(12), total.rem_euclid(12) + 1, self.day);
        Self { day: moved.day.min(moved.days_in_month()), ..moved }
    }

    #[inline]
    pub fn day_of_year(self) -> i64 {
        self.days() - Self::new(self.year, 1, 0).days()
    }

    pub fn month_name(self) -> &'static str {
        MONTHS[self.month as usize - 1]
    }
}

/// A year as people count them: 1 BC is -1, and there is no year 0.
#[inline]
pub fn signed_year(year: i64) -> i64 {
    year - i64::from(year <= 0)
}

/// Sunday is 0.
#[inline]
pub fn weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

/// The Monday of this day's week.
#[inline]
pub fn week_start(days: i64) -> i64 {
    days - (days + 3).rem_euclid(7)
}

/// The ISO year and week: a week belongs to the year that has its Thursday.
#[inline]
pub fn iso_week(days: i64) -> (i64, i64) {
    let thursday = Civil::of(week_start(days) + 3);
    (thursday.year, (thursday.day_of_year() + 6) / 7)
}

/// The Monday of an ISO year's first week.
pub fn iso_year_start(year: i64) -> i64 {
    week_start(Civil::new(year, 1, 4).days())
}

/// A span of time in a clock's units. All have its sign, and the hours do not wrap.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub micro: i64,
}

impl Clock {
    #[inline]
    pub fn of(micros: i64) -> Self {
        Self {
            hour: micros / HOUR,
            minute: micros / MINUTE % 60,
            second: micros / SECOND % 60,
            micro: micros % SECOND,
        }
    }
}
