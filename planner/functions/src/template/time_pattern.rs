//! The patterns of a template for dates and times.

use super::{Piece, pieces, take_word};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Hour12,
    Hour24,
    Minute,
    Second,
    SecondOfDay,
    /// This many digits of a second.
    Fraction(u8),
    Meridiem {
        dotted: bool,
    },
    Era {
        dotted: bool,
    },
    /// This many of the year's last digits; all of them for 4.
    Year(u8),
    IsoYear(u8),
    YearWithComma,
    Century,
    Quarter,
    Month,
    MonthName {
        short: bool,
    },
    RomanMonth,
    WeekOfYear,
    IsoWeek,
    WeekOfMonth,
    DayOfYear,
    IsoDayOfYear,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    DayName {
        short: bool,
    },
    Julian,
    ZoneName,
    ZoneHour,
    ZoneMinute,
    ZoneOffset,
    /// Makes input follow the template exactly.
    Exact,
}

/// A spelling comes before any that it begins with.
const SPELLINGS: &[(&str, Field)] = &[
    ("A.D.", Field::Era { dotted: true }),
    ("A.M.", Field::Meridiem { dotted: true }),
    ("AD", Field::Era { dotted: false }),
    ("AM", Field::Meridiem { dotted: false }),
    ("B.C.", Field::Era { dotted: true }),
    ("BC", Field::Era { dotted: false }),
    ("CC", Field::Century),
    ("DAY", Field::DayName { short: false }),
    ("DDD", Field::DayOfYear),
    ("DD", Field::Day),
    ("DY", Field::DayName { short: true }),
    ("D", Field::DayOfWeek),
    ("FF1", Field::Fraction(1)),
    ("FF2", Field::Fraction(2)),
    ("FF3", Field::Fraction(3)),
    ("FF4", Field::Fraction(4)),
    ("FF5", Field::Fraction(5)),
    ("FF6", Field::Fraction(6)),
    ("FX", Field::Exact),
    ("HH24", Field::Hour24),
    ("HH12", Field::Hour12),
    ("HH", Field::Hour12),
    ("IDDD", Field::IsoDayOfYear),
    ("ID", Field::IsoDayOfWeek),
    ("IW", Field::IsoWeek),
    ("IYYY", Field::IsoYear(4)),
    ("IYY", Field::IsoYear(3)),
    ("IY", Field::IsoYear(2)),
    ("I", Field::IsoYear(1)),
    ("J", Field::Julian),
    ("MI", Field::Minute),
    ("MM", Field::Month),
    ("MONTH", Field::MonthName { short: false }),
    ("MON", Field::MonthName { short: true }),
    ("MS", Field::Fraction(3)),
    ("OF", Field::ZoneOffset),
    ("P.M.", Field::Meridiem { dotted: true }),
    ("PM", Field::Meridiem { dotted: false }),
    ("Q", Field::Quarter),
    ("RM", Field::RomanMonth),
    ("SSSSS", Field::SecondOfDay),
    ("SSSS", Field::SecondOfDay),
    ("SS", Field::Second),
    ("TZH", Field::ZoneHour),
    ("TZM", Field::ZoneMinute),
    ("TZ", Field::ZoneName),
    ("US", Field::Fraction(6)),
    ("WW", Field::WeekOfYear),
    ("W", Field::WeekOfMonth),
    ("Y,YYY", Field::YearWithComma),
    ("YYYY", Field::Year(4)),
    ("YYY", Field::Year(3)),
    ("YY", Field::Year(2)),
    ("Y", Field::Year(1)),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Case {
    Upper,
    Capitalised,
    Lower,
}

pub(super) struct Pattern {
    pub(super) field: Field,
    pub(super) spelling: &'static str,
    pub(super) case: Case,
    /// `FM`: no leading zeros or trailing spaces.
    pub(super) unpadded: bool,
    /// `TH`, and whether it was in upper case.
    pub(super) ordinal: Option<bool>,
}

pub(super) type Item = Piece<Pattern>;

pub(super) fn parse(template: &str) -> Vec<Item> {
    pieces(template, |text| {
        let unpadded = take_word(text, "FM");
        let translated = !unpadded && take_word(text, "TM");
        let (spelling, field, case) = SPELLINGS.iter().find_map(|&(spelling, field)| {
            let written =
                text.get(..spelling.len()).filter(|written| written.eq_ignore_ascii_case(spelling))?;
            let is_name = matches!(field, Field::DayName { .. } | Field::MonthName { .. });
            let case = match written.bytes().rposition(|byte| byte.is_ascii_uppercase()) {
                _ if written == spelling => Case::Upper,
                None => Case::Lower,
                Some(0) if is_name => Case::Capitalised,
                Some(_) => return None,
            };
            Some((spelling, field, case))
        })?;
        *text = &text[spelling.len()..];
        let upper = text.starts_with('T');
        let ordinal = take_word(text, "TH").then_some(upper);
        let is_name = matches!(field, Field::DayName { .. } | Field::MonthName { .. });
        Some(Pattern { field, spelling, case, unpadded: unpadded || translated && is_name, ordinal })
    })
}
