//! The choices that `FORMAT auto` lets a statement make in place of detection.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

/// No line contains a newline, so as a delimiter it makes each line one cell.
pub(crate) const NO_DELIMITER: u8 = b'\n';
/// UTF-8 has no such byte, so it makes every quote plain text.
pub(crate) const NO_QUOTE: u8 = 0xFF;
/// The most rows that FOOTER leaves out, all of which are quoted.
pub(crate) const MAX_FOOTER_ROWS: usize = 100;

/// The options of `FORMAT auto`. What is `None` is detected.
#[derive(Clone, Debug)]
pub(crate) struct AutoOptions {
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) quote: Option<u8>,
    pub(crate) escape: Option<u8>,
    /// A spelling of NULL, besides the empty cell.
    pub(crate) null: String,
    pub(crate) header: Option<bool>,
    /// Lines above the header, or above the data if there is none.
    pub(crate) skip: Option<u64>,
    /// How many of the last rows are no data.
    pub(crate) footer: Option<usize>,
    pub(crate) decimal: Option<DecimalMark>,
    pub(crate) date_order: Option<DateOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

pub(crate) fn is_utf16(encoding: &'static Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}
