//! Writes intervals in each of the four IntervalStyles.

use super::{Clock, MINUTE, SECOND};
use crate::Interval;
use crate::settings::IntervalStyle;

pub fn format(interval: Interval, style: IntervalStyle) -> String {
    let Interval { months, days, micros } = interval;
    let date = [months / 12, months % 12, days].map(i64::from);
    match style {
        IntervalStyle::Postgres => postgres(date, micros),
        IntervalStyle::PostgresVerbose => verbose(date, micros),
        IntervalStyle::SqlStandard => sql_standard(date, micros),
        IntervalStyle::Iso8601 => iso_8601(date, micros),
    }
}

/// The seconds within the minute, without a sign or trailing zeros.
fn seconds(micros: i64, width: usize) -> String {
    let micros = (micros % MINUTE).abs();
    let fraction = format!(".{:06}", micros % SECOND);
    format!("{:0width$}{}", micros / SECOND, fraction.trim_end_matches('0').trim_end_matches('.'))
}

fn unsigned_time(micros: i64, hour_width: usize) -> String {
    let Clock { hour, minute, .. } = Clock::of(micros);
    format!("{:0hour_width$}:{:02}:{}", hour.abs(), minute.abs(), seconds(micros, 2))
}

fn plural(count: i64) -> &'static str {
    if count == 1 { "" } else { "s" }
}

/// A part that follows a negative one shows its sign even if that is plus.
fn postgres(date: [i64; 3], micros: i64) -> String {
    let mut words = Vec::new();
    let mut plus = "";
    for (count, unit) in date.into_iter().zip(["year", "mon", "day"]).filter(|(count, _)| *count != 0) {
        words.push(format!("{}{count} {unit}{}", if count > 0 { plus } else { "" }, plural(count)));
        plus = if count < 0 { "+" } else { "" };
    }
    if words.is_empty() || micros != 0 {
        words.push(format!("{}{}", if micros < 0 { "-" } else { plus }, unsigned_time(micros, 2)));
    }
    words.join(" ")
}

/// If the first part is negative, all are turned round and `ago` is added.
fn verbose([years, months, days]: [i64; 3], micros: i64) -> String {
    let Some(sign) = [years, months, days, micros].into_iter().map(i64::signum).find(|sign| *sign != 0)
    else {
        return "@ 0".into();
    };
    let Clock { hour, minute, .. } = Clock::of(micros);
    let mut text = String::from("@");
    for (count, unit) in [(years, "year"), (months, "mon"), (days, "day"), (hour, "hour"), (minute, "min")] {
        if count != 0 {
            text += &format!(" {} {unit}{}", count * sign, plural(count * sign));
        }
    }
    let rest = micros % MINUTE * sign;
    if rest != 0 {
        let ending = if rest.abs() == SECOND { "" } else { "s" };
        text += &format!(" {}{} sec{ending}", if rest < 0 { "-" } else { "" }, seconds(rest, 1));
    }
    if sign < 0 { text + " ago" } else { text }
}

/// The standard has only year-month and day-time intervals of one sign. Others show all their signs.
fn sql_standard([years, months, days]: [i64; 3], micros: i64) -> String {
    let all = [years, months, days, micros];
    let (negative, positive) = (all.iter().any(|part| *part < 0), all.iter().any(|part| *part > 0));
    let (has_months, has_time) = (years != 0 || months != 0, days != 0 || micros != 0);
    let (year_month, time) = (format!("{}-{}", years.abs(), months.abs()), unsigned_time(micros, 1));
    if negative && positive || has_months && has_time {
        let sign = |part: i64| if part < 0 { '-' } else { '+' };
        return format!("{}{year_month} {days:+} {}{time}", sign(years + months), sign(micros));
    }
    let sign = if negative { "-" } else { "" };
    match (has_months, has_time) {
        (false, false) => "0".into(),
        (true, _) => format!("{sign}{year_month}"),
        _ if days == 0 => format!("{sign}{time}"),
        _ => format!("{sign}{} {time}", days.abs()),
    }
}

fn iso_8601([years, months, days]: [i64; 3], micros: i64) -> String {
    if [years, months, days, micros] == [0; 4] {
        return "PT0S".into();
    }
    let parts = |parts: &[(i64, char)]| -> String {
        parts.iter().filter(|(count, _)| *count != 0).map(|(count, unit)| format!("{count}{unit}")).collect()
    };
    let mut text = format!("P{}", parts(&[(years, 'Y'), (months, 'M'), (days, 'D')]));
    if micros != 0 {
        let Clock { hour, minute, .. } = Clock::of(micros);
        text += &format!("T{}", parts(&[(hour, 'H'), (minute, 'M')]));
    }
    if micros % MINUTE != 0 {
        text += &format!("{}{}S", if micros < 0 { "-" } else { "" }, seconds(micros, 1));
    }
    text
}
