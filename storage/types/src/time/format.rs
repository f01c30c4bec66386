//! Writes dates, times and timestamps in the session's DateStyle.

use jiff::tz::TimeZone;

use super::calendar::{WEEKDAYS, signed_year, weekday};
use super::{Civil, Clock, is_finite, is_finite_date, zone};
use crate::scalar::write_integer;
use crate::settings::{DateOrder, DateStyle, Settings};

#[inline]
fn two_digits(value: i64) -> [u8; 2] {
    let value = value as u8;
    [b'0' + value / 10, b'0' + value % 10]
}

#[inline]
fn write_year(year: i64, out: &mut Vec<u8>) {
    match signed_year(year).abs() {
        year @ ..10_000 => {
            out.extend_from_slice([two_digits(year / 100), two_digits(year % 100)].as_flattened())
        }
        year => write_integer(year, out),
    }
}

#[inline]
fn write_era(year: i64, out: &mut Vec<u8>) {
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

fn write_infinity(negative: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if negative { b"-infinity" } else { b"infinity" });
}

#[inline]
fn write_day(civil: Civil, style: DateStyle, order: DateOrder, out: &mut Vec<u8>) {
    let month = two_digits(civil.month);
    let day = two_digits(civil.day);
    let separator = match style {
        DateStyle::Iso => {
            write_year(civil.year, out);
            return out.extend_from_slice(&[b'-', month[0], month[1], b'-', day[0], day[1]]);
        }
        DateStyle::Sql => b'/',
        DateStyle::Postgres => b'-',
        DateStyle::German => b'.',
    };
    let day_first = style == DateStyle::German || order == DateOrder::Dmy;
    for [tens, ones] in if day_first { [day, month] } else { [month, day] } {
        out.extend([tens, ones, separator]);
    }
    write_year(civil.year, out);
}

#[inline]
pub fn date(date: i32, settings: &Settings, out: &mut Vec<u8>) {
    if !is_finite_date(date) {
        return write_infinity(date < 0, out);
    }
    let civil = Civil::of(date.into());
    write_day(civil, settings.date_style, settings.date_order, out);
    write_era(civil.year, out);
}

#[inline]
pub fn time(micros: i64, out: &mut Vec<u8>) {
    let Clock { hour, minute, second, micro } = Clock::of(micros);
    let [hour, minute, second] = [hour, minute, second].map(two_digits);
    out.extend_from_slice(&[hour[0], hour[1], b':', minute[0], minute[1], b':', second[0], second[1]]);
    if micro != 0 {
        out.push(b'.');
        out.extend_from_slice(
            [micro / 10_000, micro / 100 % 100, micro % 100].map(two_digits).as_flattened(),
        );
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// Writes `+05`, `+05:30` or `+05:30:15`, whichever is the shortest that is exact.
pub fn offset(seconds_east: i64, out: &mut Vec<u8>) {
    let seconds = seconds_east.abs();
    out.push(if seconds_east < 0 { b'-' } else { b'+' });
    out.extend(two_digits(seconds / 3600));
    for (remainder, part) in [(seconds % 3600, seconds / 60 % 60), (seconds % 60, seconds % 60)] {
        if remainder != 0 {
            out.push(b':');
            out.extend(two_digits(part));
        }
    }
}

/// Writes a timestamptz if there is a zone.
pub fn timestamp(timestamp: i64, zone: Option<&TimeZone>, settings: &Settings, out: &mut Vec<u8>) {
    if !is_finite(timestamp) {
        return write_infinity(timestamp < 0, out);
    }
    let (days, micros) = zone::local_day_and_time(zone, timestamp);
    let civil = Civil::of(days);
    if settings.date_style == DateStyle::Postgres {
        let name = &WEEKDAYS[weekday(days) as usize][..3];
        let month = &civil.month_name()[..3];
        let day = civil.day;
        out.extend_from_slice(
            match settings.date_order {
                DateOrder::Dmy => format!("{name} {day:02} {month} "),
                DateOrder::Mdy | DateOrder::Ymd => format!("{name} {month} {day:02} "),
            }
            .as_bytes(),
        );
        time(micros, out);
        out.push(b' ');
        write_year(civil.year, out);
    } else {
        write_day(civil, settings.date_style, settings.date_order, out);
        out.push(b' ');
        time(micros, out);
    }
    match zone {
        Some(zone) if settings.date_style == DateStyle::Iso => offset(zone::offset_at(zone, timestamp), out),
        Some(zone) => out.extend_from_slice(format!(" {}", zone::label_at(zone, timestamp)).as_bytes()),
        None => {}
    }
    write_era(civil.year, out);
}
