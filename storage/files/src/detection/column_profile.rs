//! Column profiling: gathers, from every row, what a column's cells show about its type and format.
//!
//! One `25/12/2024` anywhere in a column proves that `03/04/2024` is in April, and one `0,5` proves that
//! `1,234` has a decimal comma. Without such proof, an ambiguous value is an error.

use seine_types::{Error, Result, err};

use super::totals::Amount;
use super::values::{self, Date, Kind, Number};
use crate::batches::builder::for_display;
use crate::options::{DateOrder, DecimalMark};

/// Amounts with at most this many decimals are kept exactly; measurements with more become floats.
const MAX_EXACT_SCALE: usize = 4;
const BIGINT_DIGITS: usize = 18;
/// A double keeps any number of this many digits, and some of up to 17.
const SAFE_DOUBLE_DIGITS: usize = 15;
const SECOND_DIGITS: usize = 6;
const DECIMAL_DIGITS: usize = 38;

/// The line and text of the first cell that had some property.
#[derive(Clone, Default)]
pub(super) struct Example(Option<(u64, String)>);

impl Example {
    pub(super) fn offer(&mut self, line: u64, text: &str) {
        self.0.get_or_insert_with(|| (line, for_display(text.as_bytes())));
    }

    pub(super) fn merge(&mut self, later: Self, lines_before: u64) {
        self.0 = self.0.take().or(later.0.map(|(line, text)| (lines_before + line, text)));
    }

    pub(super) fn contains(&self, character: char) -> bool {
        self.0.as_ref().is_some_and(|(_, text)| text.contains(character))
    }

    /// Whether it is a number with a currency or a percent sign.
    fn has_unit(&self) -> bool {
        let is_number =
            |text: &str| Kind::of(text.trim_matches(['$', '€', '£', '¥', '%', ' '])) == Kind::Number;
        self.0.as_ref().is_some_and(|(_, text)| is_number(text))
    }

    pub(super) fn describe(&self) -> Option<String> {
        self.0.as_ref().map(|(line, text)| format!("\"{text}\" on line {line}"))
    }
}

/// The evidence for a choice between two interpretations, such as day first or month first.
#[derive(Clone, Default)]
pub(super) struct Ambiguity {
    /// For each interpretation, a cell that is valid only under it.
    proofs: [Example; 2],
    /// A cell that is valid under both, with different values.
    pub(super) ambiguous: Example,
}

impl Ambiguity {
    fn merge(&mut self, later: Self, lines_before: u64) {
        self.proofs.iter_mut().zip(later.proofs).for_each(|(proof, later)| proof.merge(later, lines_before));
        self.ambiguous.merge(later.ambiguous, lines_before);
    }

    /// Whether any cell depends on the choice.
    pub(super) fn matters(&self) -> bool {
        self.proofs.iter().chain([&self.ambiguous]).any(|example| example.0.is_some())
    }

    /// The index of the interpretation that the cells prove, if they prove one.
    pub(super) fn proven(&self, column: &str) -> Result<Option<usize>> {
        match self.proofs.each_ref().map(Example::describe) {
            [Some(first), Some(second)] => Err(err!(
                BAD_COPY_FILE_FORMAT,
                "column \"{column}\" mixes two spellings: {first} and {second}"
            )
            .hint("Spell the column one way, or load it into a text column.")),
            proofs => Ok(proofs.iter().position(Option::is_some)),
        }
    }

    pub(super) fn ambiguity(&self, column: &str, readings: &str) -> Option<Error> {
        let example = self.ambiguous.describe()?;
        Some(err!(BAD_COPY_FILE_FORMAT, "{example} in column \"{column}\" is ambiguous: {readings}"))
    }
}

/// The most digits on each side of the decimal mark, and in all.
#[derive(Clone, Copy, Default)]
pub(super) struct Digits {
    pub(super) whole: usize,
    pub(super) fraction: usize,
    pub(super) significant: usize,
}

impl Digits {
    fn widen(&mut self, other: Self) {
        self.whole = self.whole.max(other.whole);
        self.fraction = self.fraction.max(other.fraction);
        self.significant = self.significant.max(other.significant);
    }
}

/// Evidence that a column's trailing zeros are significant, as in the versions 1.1 and 1.10.
#[derive(Clone, Default)]
struct TrailingZeros {
    /// A number such as `1.10`.
    padded: Example,
    /// Two bit sets, of the numbers seen in the form `1.1` and in the form `1.10`. Each is indexed by the
    /// tenths, and then by the whole part modulo 128.
    seen: [[u128; 10]; 2],
    /// Some number is negative, or has thousands or a fraction such as `.05`.
    are_amounts: bool,
}

impl TrailingZeros {
    fn observe(&mut self, number: &Number<'_>, text: &str, line: u64) {
        let whole = number.whole.parse::<usize>();
        match (number.fraction.as_bytes(), whole) {
            ([b'0', b'1'..=b'9'], _) | (_, Err(_)) => self.are_amounts = true,
            _ if number.negative => self.are_amounts = true,
            ([digit], Ok(whole)) => self.seen[0][usize::from(digit - b'0')] |= 1 << (whole % 128),
            ([digit @ b'1'..=b'9', b'0'] | [digit @ b'1'..=b'9', b'0', b'0'], Ok(whole)) => {
                self.seen[1][usize::from(digit - b'0')] |= 1 << (whole % 128);
                self.padded.offer(line, text);
            }
            _ => {}
        }
    }

    fn merge(&mut self, later: Self, lines_before: u64) {
        self.padded.merge(later.padded, lines_before);
        let later_seen = later.seen.as_flattened();
        self.seen.as_flattened_mut().iter_mut().zip(later_seen).for_each(|(seen, later)| *seen |= later);
        self.are_amounts |= later.are_amounts;
    }

    /// Whether a common scale would hide that some numbers were written with a last zero and others without.
    fn vary(&self) -> bool {
        !self.are_amounts && self.seen.iter().all(|seen| seen.iter().any(|&bits| bits != 0))
    }

    /// Whether two different cells would be one number.
    fn collide(&self) -> bool {
        !self.are_amounts && self.seen[0].iter().zip(self.seen[1]).any(|(short, padded)| short & padded != 0)
    }
}

const KINDS: [Kind; 5] = [Kind::Number, Kind::Date, Kind::Time, Kind::Boolean, Kind::Text];
pub(super) const DECIMAL_MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
pub(super) const DATE_ORDERS: [DateOrder; 2] = [DateOrder::Dmy, DateOrder::Mdy];

#[derive(Clone, Default)]
pub(super) struct ColumnProfile {
    /// By `Kind`: how many cells, and the first.
    kinds: [(u64, Example); KINDS.len()],
    /// The choice between the `DECIMAL_MARKS`.
    pub(super) mark: Ambiguity,
    /// The digit counts under each of the `DECIMAL_MARKS`.
    digits: [Digits; 2],
    /// A number with a leading zero, such as a postcode.
    pub(super) code: Example,
    /// Such as `+4412345`, `555 123`, `10.100.100.100` or `12E3`: a code, unless the column has fractions.
    looks_like_code: bool,
    needs_float: bool,
    /// Whether to gather `exceeds_double` and `zeros`, which are slow and needed only to infer a new table's
    /// types.
    chooses_type: bool,
    /// A double would change some number.
    exceeds_double: bool,
    zeros: TrailingZeros,
    pub(super) sum: Amount,
    /// The choice between the `DATE_ORDERS`.
    pub(super) order: Ambiguity,
    /// A date of unknown order whose year could be any part.
    pub(super) short_year: Example,
    /// A date of unknown order that is not written with dots.
    pub(super) has_undotted_date: bool,
    /// A date with a time of day other than midnight.
    pub(super) with_time_of_day: Example,
    has_time: bool,
    pub(super) with_zone: Example,
    has_no_zone: bool,
    /// A time with a part of a microsecond.
    pub(super) sub_microsecond: Example,
}

impl ColumnProfile {
    /// Only evidence `for_new_table` can choose a type.
    pub(super) fn new(for_new_table: bool) -> Self {
        Self { chooses_type: for_new_table, ..Self::default() }
    }

    pub(super) fn observe(&mut self, text: &str, line: u64) {
        let kind = if self.observe_number(text, line) {
            Kind::Number
        } else if let Some(date) = Date::read(text) {
            self.observe_date(&date, text, line);
            Kind::Date
        } else {
            Kind::of_other(text)
        };
        if kind == Kind::Time {
            self.observe_seconds(text, text, line);
        }
        let (count, example) = &mut self.kinds[kind as usize];
        *count += 1;
        example.offer(line, text);
    }

    fn observe_number(&mut self, text: &str, line: u64) -> bool {
        let point = Number::read(text, DecimalMark::Point);
        let has_mark = text.bytes().any(|byte| matches!(byte, b'.' | b','));
        let readings = [point, if has_mark { Number::read(text, DecimalMark::Comma) } else { point }];
        match &readings {
            [None, None] => {
                let is_float = values::is_float_word(text);
                self.needs_float |= is_float;
                return is_float;
            }
            [Some(_), None] => self.mark.proofs[0].offer(line, text),
            [None, Some(_)] => self.mark.proofs[1].offer(line, text),
            [Some(point), Some(comma)] if point.fraction != comma.fraction => {
                self.mark.ambiguous.offer(line, text)
            }
            [Some(_), Some(_)] => {}
        }
        if let Some(number) = point.filter(|_| has_mark && self.chooses_type) {
            self.zeros.observe(&number, text, line);
        }
        for ((digits, sum), number) in self.digits.iter_mut().zip(&mut self.sum).zip(&readings) {
            let Some(number) = number else { continue };
            *sum += number.value();
            let whole = number.whole_digits();
            let fraction = number.fraction.len();
            let below_one = matches!(number.whole, "" | "0");
            let significant =
                if below_one { number.fraction.trim_start_matches('0').len() } else { whole + fraction };
            digits.widen(Digits { whole, fraction, significant });
            // An exponent of three digits may be out of range.
            let is_risky = significant > SAFE_DOUBLE_DIGITS
                || number.exponent.len() > 3 && number.exponent[1..].trim_start_matches(['+', '-']).len() > 2;
            if is_risky && self.chooses_type && !self.exceeds_double {
                self.exceeds_double = !values::is_printed_double(text) && !number.survives_double();
            }
            if whole > 1 && number.whole.starts_with('0') {
                self.code.offer(line, text);
            }
            let bare_exponent = !number.exponent.is_empty() && !number.exponent.contains(['+', '-']);
            let like_address = whole + 3 == number.whole.len() && number.whole.contains('.');
            self.looks_like_code |= like_address
                || text.starts_with('+')
                || whole < number.whole.len() && number.whole.contains(' ')
                || bare_exponent;
            self.needs_float |= !number.exponent.is_empty();
        }
        true
    }

    fn observe_date(&mut self, date: &Date<'_>, text: &str, line: u64) {
        self.has_time |= !date.time.is_empty();
        if values::clock(date.time) == Some(true) {
            self.with_zone.offer(line, text);
        } else {
            self.has_no_zone = true;
        }
        if self.with_time_of_day.0.is_none()
            && date
                .time
                .bytes()
                .take_while(|byte| !b"+-".contains(byte))
                .any(|byte| matches!(byte, b'1'..=b'9'))
        {
            self.with_time_of_day.offer(line, text);
        }
        self.observe_seconds(date.time, text, line);
        if date.order.is_some() {
            return;
        }
        self.has_undotted_date |= !date.dotted;
        match DATE_ORDERS.map(|order| date.day(order)) {
            _ if date.short_year => self.short_year.offer(line, text),
            [Some(_), None] => self.order.proofs[0].offer(line, text),
            [None, Some(_)] => self.order.proofs[1].offer(line, text),
            [day_first, month_first] if day_first != month_first => self.order.ambiguous.offer(line, text),
            _ => {}
        }
    }

    fn observe_seconds(&mut self, time: &str, text: &str, line: u64) {
        let fraction = time.bytes().skip_while(|&byte| byte != b'.').skip(1).take_while(u8::is_ascii_digit);
        if fraction.skip(SECOND_DIGITS).any(|digit| digit != b'0') {
            self.sub_microsecond.offer(line, text);
        }
    }

    pub(super) fn merge(&mut self, later: Self, lines_before: u64) {
        let Self {
            kinds,
            mark,
            digits,
            code,
            looks_like_code,
            needs_float,
            order,
            short_year,
            has_undotted_date,
            has_time,
            with_zone,
            has_no_zone,
            with_time_of_day,
            sub_microsecond,
            chooses_type: _,
            exceeds_double,
            zeros,
            sum,
        } = later;
        for ((count, example), later) in self.kinds.iter_mut().zip(kinds) {
            *count += later.0;
            example.merge(later.1, lines_before);
        }
        self.mark.merge(mark, lines_before);
        self.digits.iter_mut().zip(digits).for_each(|(digits, later)| digits.widen(later));
        self.code.merge(code, lines_before);
        self.order.merge(order, lines_before);
        self.short_year.merge(short_year, lines_before);
        self.looks_like_code |= looks_like_code;
        self.needs_float |= needs_float;
        self.has_undotted_date |= has_undotted_date;
        self.has_time |= has_time;
        self.with_zone.merge(with_zone, lines_before);
        self.has_no_zone |= has_no_zone;
        self.with_time_of_day.merge(with_time_of_day, lines_before);
        self.sub_microsecond.merge(sub_microsecond, lines_before);
        self.exceeds_double |= exceeds_double;
        self.zeros.merge(zeros, lines_before);
        self.sum.iter_mut().zip(sum).for_each(|(sum, later)| *sum += later);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kinds.iter().all(|(count, _)| *count == 0)
    }

    pub(super) fn count(&self, kind: Kind) -> u64 {
        self.kinds[kind as usize].0
    }

    pub(super) fn digits(&self, mark: DecimalMark) -> Digits {
        self.digits[mark as usize]
    }

    /// The kind that every cell has, or else text. The string describes the cell that forced a column to be
    /// text.
    pub(super) fn kind(&self) -> (Kind, Option<String>) {
        let count = |kind: &Kind| self.count(*kind);
        let commonest = KINDS.into_iter().max_by_key(count).unwrap_or(Kind::Text);
        let odd = KINDS.into_iter().find(|kind| *kind != commonest && count(kind) > 0);
        match (commonest, odd) {
            (Kind::Text, _) => {
                let first = &self.kinds[Kind::Text as usize].1;
                (Kind::Text, first.describe().filter(|_| first.has_unit()))
            }
            (_, Some(odd)) => (Kind::Text, self.kinds[odd as usize].1.describe()),
            (Kind::Number, None) if self.code.0.is_some() => (Kind::Text, self.code.describe()),
            (Kind::Number, None)
                if self.looks_like_code && self.digits.iter().all(|digits| digits.fraction == 0) =>
            {
                (Kind::Text, None)
            }
            // Only words such as `Inf`.
            (Kind::Number, None) if self.digits.iter().all(|digits| digits.whole + digits.fraction == 0) => {
                (Kind::Text, None)
            }
            (Kind::Number, None) if self.zeros.collide() => {
                let describe = |example| format!("numbers that differ only in a last zero, as in {example}");
                (Kind::Text, self.zeros.padded.describe().map(describe))
            }
            (Kind::Date, None) if self.has_no_zone && self.with_zone.0.is_some() => {
                let describe = |example| format!("{example}, which has a time zone while others have none");
                (Kind::Text, self.with_zone.describe().map(describe))
            }
            (Kind::Date | Kind::Time, None) if self.sub_microsecond.0.is_some() => {
                let describe = |example| format!("{example}, which is finer than a microsecond");
                (Kind::Text, self.sub_microsecond.describe().map(describe))
            }
            (kind, None) => (kind, None),
        }
    }

    /// The SQL type that holds every cell.
    pub(super) fn type_name(&self, mark: DecimalMark) -> String {
        let Digits { whole, fraction, .. } = self.digits(mark);
        let exact = !self.needs_float && fraction <= MAX_EXACT_SCALE;
        match self.kind().0 {
            // Without a scale, each number keeps its own.
            Kind::Number if exact && self.zeros.vary() => "numeric",
            Kind::Number if exact && fraction == 0 && whole <= BIGINT_DIGITS => "bigint",
            Kind::Number if exact && whole + fraction <= DECIMAL_DIGITS => {
                let precision =
                    if whole + fraction <= BIGINT_DIGITS { BIGINT_DIGITS } else { DECIMAL_DIGITS };
                return format!("numeric({precision}, {fraction})");
            }
            Kind::Number if !self.exceeds_double => "double precision",
            Kind::Number => "numeric",
            Kind::Date if self.with_zone.0.is_some() => "timestamptz",
            Kind::Date if self.has_time => "timestamp",
            Kind::Date => "date",
            Kind::Time => "time",
            Kind::Boolean => "boolean",
            Kind::Text => "text",
        }
        .to_owned()
    }
}
