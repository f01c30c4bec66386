//! `to_char` for numbers, and `to_number`.
//!
//! Each `9` or `0` is a place for one digit. A number is aligned on the point; unused places before
//! it are spaces, or zeros from the first `0` on. The sign floats up against the first digit.

use std::borrow::Cow;

use seine_types::{Decimal, Result, bail, err};

use super::{Piece, ordinal_suffix, pieces, roman, take_word};

const ROMAN_WIDTH: usize = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Symbol {
    Nine,
    Zero,
    Point,
    Comma,
    Currency,
    /// `S`: a sign next to the digits.
    Sign,
    /// `MI`, `PL` and `SG`: a sign at just this place.
    Minus,
    Plus,
    FixedSign,
    Brackets,
    UpperRoman,
    LowerRoman,
    UpperOrdinal,
    LowerOrdinal,
    /// `V`: the places after it multiply the number by ten each.
    Shift,
    Exponent,
    Unpadded,
    Ignored,
}

#[derive(Default)]
pub(super) struct NumberTemplate {
    pieces: Vec<Piece<Symbol>>,
    /// A bit for each symbol that it has.
    symbols: u32,
    /// The places before and after the point.
    whole: usize,
    fraction: usize,
    shift: usize,
    /// The first place that is a `0`, if it is before the point.
    first_zero: Option<usize>,
    /// The places after the point up to the last `0`.
    kept_fraction: usize,
    sign_leads: bool,
}

/// What fills the places of a template: blanks, zeros, the whole digits, the point and the fraction.
struct Places<'a> {
    blanks: usize,
    /// The number of places before the point.
    width: usize,
    whole: Cow<'a, str>,
    has_point: bool,
    fraction: Cow<'a, str>,
}

impl Places<'_> {
    fn count(&self) -> usize {
        self.width + usize::from(self.has_point) + self.fraction.len()
    }

    /// For a place after the blanks.
    fn character(&self, place: usize) -> char {
        char::from(match place.checked_sub(self.width) {
            None => (place + self.whole.len())
                .checked_sub(self.width)
                .map_or(b'0', |at| self.whole.as_bytes()[at]),
            Some(0) if self.has_point => b'.',
            Some(after) => self.fraction.as_bytes()[after - usize::from(self.has_point)],
        })
    }
}

fn symbol(text: &mut &str) -> Option<Symbol> {
    use Symbol::*;
    let upper = text.starts_with(char::is_uppercase);
    #[rustfmt::skip]
    let spellings = [
        ("9", Nine), ("0", Zero), (".", Point), ("D", Point), (",", Comma), ("G", Comma), ("L", Currency),
        ("SG", FixedSign), ("SP", Ignored), ("S", Sign), ("MI", Minus), ("PL", Plus), ("PR", Brackets),
        ("RN", if upper { UpperRoman } else { LowerRoman }), ("TH", if upper { UpperOrdinal } else { LowerOrdinal }),
        ("V", Shift), ("EEEE", Exponent), ("FM", Unpadded),
        ("B", Ignored), ("C", Ignored),
    ];
    spellings.into_iter().find(|(spelling, _)| take_word(text, spelling)).map(|(_, symbol)| symbol)
}

impl NumberTemplate {
    pub(super) fn parse(text: &str) -> Result<Self> {
        use Symbol::*;
        let mut template = Self::default();
        let mut places_before_sign = None;
        for piece in pieces(text, symbol) {
            if let Piece::Pattern(symbol) = piece {
                template.check(symbol)?;
                match symbol {
                    Nine | Zero if template.has(Shift) => template.shift += 1,
                    Nine | Zero if template.has(Point) => template.fraction += 1,
                    Nine | Zero => template.whole += 1,
                    Sign if !template.has(Point) => places_before_sign = Some(template.whole),
                    _ => {}
                }
                if symbol == Zero && template.has(Point) {
                    template.kept_fraction = template.fraction;
                } else if symbol == Zero {
                    template.first_zero.get_or_insert((template.whole + template.shift).saturating_sub(1));
                }
                template.symbols |= 1 << symbol as u32;
            }
            template.pieces.push(piece);
        }
        template.sign_leads =
            places_before_sign.is_some_and(|places| places < template.whole + template.shift);
        Ok(template)
    }

    fn has(&self, wanted: Symbol) -> bool {
        self.symbols & 1 << wanted as u32 != 0
    }

    fn has_any(&self, wanted: &[Symbol]) -> bool {
        wanted.iter().any(|symbol| self.has(*symbol))
    }

    /// Refuses a symbol that cannot follow those so far.
    fn check(&self, symbol: Symbol) -> Result<()> {
        use Symbol::*;
        let problem = match symbol {
            _ if self.has(Exponent) => "\"EEEE\" must be the last pattern used",
            Nine | Zero if self.has(Brackets) => "digits must be ahead of \"PR\"",
            Point if self.has(Point) => "multiple decimal points",
            Point | Shift if self.has(if symbol == Point { Shift } else { Point }) => {
                "cannot use \"V\" and decimal point together"
            }
            Sign | Brackets if self.has_any(&[Sign, Minus, Plus, FixedSign, Brackets]) => {
                "cannot use two signs together"
            }
            Minus | Plus | FixedSign if self.has(Sign) => "cannot use two signs together",
            Exponent if self.has_any(&[Unpadded, Sign, Minus, Plus, FixedSign, Brackets, Shift]) => {
                "\"EEEE\" is incompatible with other formats"
            }
            _ => return Ok(()),
        };
        bail!(SYNTAX_ERROR, "{problem}")
    }

    fn is_roman(&self) -> bool {
        self.has_any(&[Symbol::UpperRoman, Symbol::LowerRoman])
    }

    /// A float shows no more than its `sure_digits`, and rounds as its binary value does.
    pub(super) fn write_float(&self, value: f64, sure_digits: u32, out: &mut String) -> Result<()> {
        if !value.is_finite() && self.has(Symbol::Exponent) {
            return self.write(&Decimal::from_f64(value)?, out);
        }
        let places_after =
            |whole: &str| self.fraction.min((sure_digits as usize).saturating_sub(whole.len()));
        if !value.is_finite() {
            let word = if value.is_nan() { "NaN" } else { "Infinity" };
            self.lay_out(word, places_after(word), value < 0.0, out);
        } else if self.has(Symbol::Exponent) {
            let rounded = Decimal::parse(format!("{value:.0$e}", self.fraction.min(u16::MAX.into())))?;
            out.push_str(&self.scientific(&rounded, value.is_sign_negative())?);
        } else {
            let factor = 10_f64.powi(self.shift as i32);
            let value = if sure_digits == f32::DIGITS {
                f64::from(value as f32 * factor as f32)
            } else {
                value * factor
            };
            let places = places_after(&format!("{:.0}", value.abs()));
            self.lay_out(&format!("{:.places$}", value.abs()), places, value.is_sign_negative(), out);
        }
        Ok(())
    }

    pub(super) fn write_integer(&self, number: i64, out: &mut String) -> Result<()> {
        if self.has(Symbol::Exponent) || self.shift > 0 || self.fraction > 0 {
            return self.write(&number.into(), out);
        }
        self.lay_out(itoa::Buffer::new().format(number.unsigned_abs()), 0, number < 0, out);
        Ok(())
    }

    pub(super) fn write(&self, number: &Decimal, out: &mut String) -> Result<()> {
        if self.has(Symbol::Exponent) {
            out.push_str(&self.scientific(number, number.signum() < 0)?);
            return Ok(());
        }
        let number = match self.shift {
            0 => number.round(self.fraction as i32),
            shift => (number * &Decimal::parse(format!("1e{shift}"))?).round(self.fraction as i32),
        };
        self.lay_out(&number.abs().to_string(), self.fraction, number.signum() < 0, out);
        Ok(())
    }

    fn scientific(&self, number: &Decimal, negative: bool) -> Result<String> {
        if !number.is_finite() {
            return Ok(format!(" {}.{}", "#".repeat(self.whole), "#".repeat(self.fraction + 4)));
        }
        let exponent = if number.is_zero() { 0 } else { number.whole_digits() - 1 };
        let mantissa =
            (&number.abs() * &Decimal::parse(format!("1e{}", -exponent))?).round(self.fraction as i32);
        Ok(format!("{}{mantissa}e{exponent:+03}", if negative { "-" } else { " " }))
    }

    /// Puts the digits of a magnitude, already rounded to `decimals` places, into the template.
    fn lay_out(&self, digits: &str, decimals: usize, negative: bool, out: &mut String) {
        use Symbol::*;
        let padding = (!self.has(Unpadded)).then_some(' ');
        let places = self.places(digits, decimals);
        let (sign_before, sign_after) = self.clinging_signs(negative);
        let is_roman = self.is_roman();
        let start = out.len();
        let mut place = 0;
        let mut begun = false;
        for piece in &self.pieces {
            match *piece {
                Piece::Literal { character, .. } => out.push(character),
                Piece::Pattern(symbol) => match symbol {
                    // With no digit to follow the point, PostgreSQL's text ends there.
                    Point if !is_roman && !digits.contains('.') && digits.len() <= self.whole => break,
                    Nine | Zero | Point if !is_roman && place < places.count() => {
                        if place < places.blanks {
                            out.extend(padding);
                        } else {
                            out.extend(sign_before.filter(|_| place == places.blanks));
                            let character = places.character(place);
                            begun |= character != '.';
                            out.push(character);
                        }
                        place += 1;
                        out.extend(sign_after.filter(|_| place == places.count()));
                    }
                    Comma => out.extend(if begun { Some(',') } else { padding }),
                    Currency => out.push(' '),
                    Minus | FixedSign if negative => out.push('-'),
                    Plus | FixedSign if !negative => out.push('+'),
                    Minus | Plus => out.extend(padding),
                    UpperOrdinal | LowerOrdinal
                        if !negative && !is_roman && !self.has(Point) && !out[start..].contains('#') =>
                    {
                        out.push_str(&ordinal_suffix(digits, symbol == UpperOrdinal));
                    }
                    UpperRoman | LowerRoman => {
                        let number =
                            digits.parse().ok().filter(|number| !negative && (1..4000).contains(number));
                        let letters = number.map_or("#".repeat(ROMAN_WIDTH), roman);
                        let letters = if symbol == UpperRoman { letters } else { letters.to_lowercase() };
                        out.push_str(&format!("{letters:>0$}", padding.map_or(0, |_| ROMAN_WIDTH)));
                    }
                    _ => {}
                },
            }
        }
    }

    fn places<'a>(&self, digits: &'a str, decimals: usize) -> Places<'a> {
        let unpadded = self.has(Symbol::Unpadded);
        let width = self.whole + self.shift;
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let overflows = whole.len() > width;
        let mut whole = if overflows { "#".repeat(width).into() } else { Cow::from(whole) };
        let fraction = match (overflows, unpadded) {
            (true, _) => "#".repeat(decimals).into(),
            (_, true) => {
                let kept = fraction.trim_end_matches('0').len().max(self.kept_fraction);
                fraction[..kept.min(fraction.len())].into()
            }
            _ => Cow::from(fraction),
        };
        // A lone zero before the point is left out, unless nothing else would show.
        if whole == "0" && self.fraction > 0 && !(unpadded && fraction.is_empty()) {
            whole = "".into();
        }
        let has_point = self.has(Symbol::Point) && !whole.starts_with(char::is_alphabetic);
        let blanks = self.first_zero.unwrap_or(width).min(width - whole.len());
        Places { blanks, width, whole, has_point, fraction }
    }

    /// The signs that go just before the first place in use, and just after the last.
    fn clinging_signs(&self, negative: bool) -> (Option<char>, Option<char>) {
        use Symbol::*;
        let blank = (!self.has(Unpadded)).then_some(' ');
        let sign = Some(if negative { '-' } else { '+' });
        match (self.has(Sign), self.has(Brackets), negative) {
            (true, ..) if self.sign_leads => (sign, None),
            (true, ..) => (None, sign),
            (_, true, true) => (Some('<'), Some('>')),
            (_, true, false) => (blank, blank),
            _ if self.has_any(&[Minus, FixedSign]) => (None, None),
            _ => (if negative { sign } else { blank }, None),
        }
    }

    /// Each place takes one character of the text, and keeps it if it is a digit, a point or a sign.
    pub(super) fn read(&self, text: &str) -> Result<Decimal> {
        use Symbol::*;
        if self.is_roman() || self.has(Exponent) {
            bail!(FEATURE_NOT_SUPPORTED, "\"RN\" and \"EEEE\" are not supported for input");
        }
        let mut input = text.chars().peekable();
        let is_data = |c: &char| c.is_ascii_digit() || ".,+-".contains(*c);
        let mut digits = String::new();
        let mut negative = false;
        for piece in &self.pieces {
            match piece {
                Piece::Pattern(Nine | Zero | Point) => {
                    input.next_if_eq(&' ');
                    if digits.is_empty() {
                        negative |= input
                            .next_if(|c| "+-".contains(*c) || *c == '<' && self.has(Brackets))
                            .is_some_and(|c| c != '+');
                    }
                    let fraction = digits.split_once('.').map(|(_, fraction)| fraction.len());
                    match input.next() {
                        Some(digit @ '0'..='9') if fraction.is_none_or(|length| length < self.fraction) => {
                            digits.push(digit)
                        }
                        Some('.') if fraction.is_none() && self.has(Point) => digits.push('.'),
                        Some('-') if self.has_any(&[Minus, Plus, FixedSign]) => negative = true,
                        _ => continue,
                    }
                    negative |= self.has(Sign) && input.next_if_eq(&'-').is_some();
                }
                Piece::Pattern(Comma) => _ = input.next_if_eq(&','),
                Piece::Pattern(Minus | Plus | FixedSign) => {
                    negative |= input.next_if(|c| !is_data(c) || "+-".contains(*c)) == Some('-');
                }
                Piece::Pattern(Currency) => _ = input.next_if(|c| !is_data(c)),
                Piece::Pattern(UpperOrdinal | LowerOrdinal) => {
                    (0..2).for_each(|_| _ = input.next_if(|c| !is_data(c)))
                }
                Piece::Pattern(_) => {}
                Piece::Literal { .. } => _ = input.next(),
            }
        }
        let number =
            Decimal::parse(format!("{}{digits}", if negative { "-" } else { "" })).map_err(|_| {
                err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type numeric: \"{text}\"")
            })?;
        if !self.has(Shift) {
            return Ok(number);
        }
        Ok(&number * &Decimal::from(10).power(&(-(self.shift as i64)).into())?)
    }
}
