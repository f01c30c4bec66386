//! Deserialisers for the kinds of value that a setting can have.
//!
//! Each reads text, so the file and the environment take the same spellings. An error says only what is wanted,
//! as in "a size such as 256MB", and never quotes the value.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use seine_files::object_store::is_region;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::Url;

const NODE_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

fn parsed<'de, D: Deserializer<'de>, T>(
    input: D,
    wanted: impl Display,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, D::Error> {
    String::deserialize(input).ok().and_then(|text| parse(&text)).ok_or_else(|| D::Error::custom(wanted))
}

/// Empty text gives `None`. Any other must be valid.
fn optional<'de, D: Deserializer<'de>>(
    input: D,
    wanted: &str,
    is_valid: impl FnOnce(&str) -> bool,
) -> Result<Option<String>, D::Error> {
    parsed(input, wanted, |text| {
        if text.is_empty() { Some(None) } else { is_valid(text).then(|| Some(text.into())) }
    })
}

pub(super) fn number<'de, D: Deserializer<'de>, const MIN: usize, const MAX: usize>(
    input: D,
) -> Result<usize, D::Error> {
    parsed(input, format_args!("a number from {MIN} to {MAX}"), |text| {
        text.parse().ok().filter(|number| (MIN..=MAX).contains(number))
    })
}

pub(super) fn some_number<'de, D: Deserializer<'de>, const MIN: usize, const MAX: usize>(
    input: D,
) -> Result<Option<usize>, D::Error> {
    number::<D, MIN, MAX>(input).map(Some)
}

pub(super) fn boolean<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    parsed(input, "true or false", |text| text.parse().ok())
}

pub(super) fn is_json<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    parsed(input, "text or json", |text| ["text", "json"].contains(&text).then_some(text == "json"))
}

pub(super) fn size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    parsed(input, "a size such as 256MB", parse_size)
}

pub(super) fn time_or_off<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    parsed(input, "off or a time such as 500ms", |text| {
        if text == "off" { Some(None) } else { parse_time(text).map(Some) }
    })
}

pub(super) fn node_timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    parsed(input, "a time from 1s to 1h", |text| parse_time(text).filter(|time| NODE_TIMEOUTS.contains(time)))
}

pub(super) fn name<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    parsed(input, "a name", |text| (!text.is_empty()).then(|| Some(text.into())))
}

pub(super) fn text_or_none<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    optional(input, "a string", |_| true)
}

/// A list, or text with commas between the paths.
pub(super) fn paths<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<PathBuf>, D::Error> {
    let value = config::Value::deserialize(input)?;
    let items = value.clone().into_array().unwrap_or_else(|_| vec![value]);
    let items: Result<Vec<_>, _> = items.into_iter().map(config::Value::into_string).collect();
    let text = items.map_err(|_| D::Error::custom("a list of folders"))?.join(",");
    Ok(text.split(',').map(str::trim).filter(|path| !path.is_empty()).map(PathBuf::from).collect())
}

/// A URL is refused here, since it may hold a password, which an error from the socket would quote.
fn is_address(text: &str) -> bool {
    !text.contains(['@', '/'])
}

pub(super) fn address<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    parsed(input, "HOST:PORT", |text| is_address(text).then(|| text.into()))
}

pub(super) fn address_or_none<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    optional(input, "HOST:PORT", is_address)
}

pub(super) fn address_with_port<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    parsed(input, "HOST:PORT", |text| {
        let (_, port) = text.rsplit_once(':')?;
        (is_address(text) && port.parse::<u16>().is_ok()).then(|| Some(text.into()))
    })
}

fn fits_header(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Text that goes into the headers of an HTTP request.
pub(super) fn header_text<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    optional(input, "ASCII without spaces or line breaks", fits_header)
}

pub(super) fn endpoint<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let is_plain = |url: Url| {
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
    };
    optional(input, "an http:// or https:// URL without a user, a password or a query", |text| {
        fits_header(text) && Url::parse(text).is_ok_and(is_plain)
    })
}

pub(super) fn region<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    optional(input, "a name such as eu-west-1", |text| text.split('.').all(is_region))
}

/// Units are powers of 1,024, as in PostgreSQL.
fn parse_size(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "kb" | "kib" => 10,
        "mb" | "mib" => 20,
        "gb" | "gib" => 30,
        "tb" | "tib" => 40,
        _ => return None,
    };
    number.trim().parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// A bare number is of milliseconds, as in PostgreSQL.
fn parse_time(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit_seconds = match &text[number.len()..] {
        "" | "ms" => 1e-3,
        "s" => 1.0,
        "min" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit_seconds).ok()
}
