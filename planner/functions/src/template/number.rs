//! `to_char` for numbers, and `to_number`.
//!
//! Each `9` or `0` is a place for one digit. A number is aligned on the point; unused places before
//! it are spaces, or zeros from the first `0` on. The sign floats up against the first digit.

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
    Roman {
        upper: bool,
    },
    Ordinal {
        upper: bool,
    },
    /// `V`: the places after it multiply the number by ten each.
    Shift,
    Exponent,
    Unpadded,
    Ignored,
}

#[derive(Default)]
pub(super) struct NumberTemplate {
    pieces: Vec<Piece<Symbol>>,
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

fn symbol(text: &mut &str) -> Option<Symbol> {
    use Symbol::*;
    let upper = text.starts_with(char::is_uppercase);
    #[rustfmt::skip]
    let spellings = [
        ("9", Nine), ("0", Zero), (".", Point), ("D", Point), (",", Comma), ("G", Comma), ("L", Currency),
        ("SG", FixedSign), ("SP", Ignored), ("S", Sign), ("MI", Minus), ("PL", Plus), ("PR", Brackets),
        ("RN", Roman { upper }), ("TH", Ordinal { upper }), ("V", Shift), ("EEEE", Exponent), ("FM", Unpadded),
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
            }
            template.pieces.push(piece);
        }
        template.sign_leads =
            places_before_sign.is_some_and(|places| places < template.whole + template.shift);
        Ok(template)
    }

    fn has(&self, wanted: Symbol) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Pattern(symbol) if *symbol == wanted))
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
        self.has_any(&[Symbol::Roman { upper: true }, Symbol::Roman { upper: false }])
    }

    /// A float shows no more than its `sure_digits`, and rounds as its binary value does.
    pub(super) fn write_float(&self, value: f64, sure_digits: u32) -> Result<String> {
        if !value.is_finite() && self.has(Symbol::Exponent) {
            return self.write(&Decimal::from_f64(value)?);
        }
        if !value.is_finite() {
            let word = if value.is_nan() { "NaN" } else { "Infinity" };
            return Ok(self.lay_out(
                word,
                self.fraction.min((sure_digits as usize).saturating_sub(word.len())),
                value < 0.0,
            ));
        }
        if self.has(Symbol::Exponent) {
            let rounded = Decimal::parse(format!("{value:.0$e}", self.fraction.min(u16::MAX.into())))?;
            return self.scientific(&rounded, value.is_sign_negative());
        }
        let factor = 10_f64.powi(self.shift as i32);
        let value =
            if sure_digits == f32::DIGITS { f64::from(value as f32 * factor as f32) } else { value * factor };
        let places =
            self.fraction.min((sure_digits as usize).saturating_sub(format!("{:.0}", value.abs()).len()));
        Ok(self.lay_out(&format!("{:.places$}", value.abs()), places, value.is_sign_negative()))
    }

    pub(super) fn write(&self, number: &Decimal) -> Result<String> {
        if self.has(Symbol::Exponent) {
            return self.scientific(number, number.signum() < 0);
        }
        let number = (number * &Decimal::parse(format!("1e{}", self.shift))?).round(self.fraction as i32);
        Ok(self.lay_out(&number.abs().to_string(), self.fraction, number.signum() < 0))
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
    fn lay_out(&self, digits: &str, decimals: usize, negative: bool) -> String {
        use Symbol::*;
        let padding = if self.has(Unpadded) { "" } else { " " };
        let places = self.places(digits, decimals, negative);
        let mut places = places.iter();
        let mut text = String::new();
        let mut begun = false;
        let is_roman = self.is_roman();
        for piece in &self.pieces {
            match *piece {
                Piece::Literal { character, .. } => text.push(character),
                Piece::Pattern(symbol) => match symbol {
                    // With no digit to follow the point, PostgreSQL's text ends there.
                    Point if !is_roman && !digits.contains('.') && digits.len() <= self.whole => break,
                    Nine | Zero | Point if !is_roman => {
                        let place = places.next().map_or("", String::as_str);
                        begun |= place.contains(|c: char| c.is_ascii_alphanumeric() || c == '#');
                        text += place;
                    }
                    Comma => text += if begun { "," } else { padding },
                    Currency => text.push(' '),
                    Minus | FixedSign if negative => text.push('-'),
                    Plus | FixedSign if !negative => text.push('+'),
                    Minus | Plus => text += padding,
                    Ordinal { upper }
                        if !negative && !is_roman && !self.has(Point) && !text.contains('#') =>
                    {
                        text += &ordinal_suffix(digits, upper);
                    }
                    Roman { upper } => {
                        let number =
                            digits.parse().ok().filter(|number| !negative && (1..4000).contains(number));
                        let letters = number.map_or("#".repeat(ROMAN_WIDTH), roman);
                        let letters = if upper { letters } else { letters.to_lowercase() };
                        text += &format!("{letters:>0$}", ROMAN_WIDTH * padding.len());
                    }
                    _ => {}
                },
            }
        }
        text
    }

    /// The text of each place and of the point, with the signs that cling to them.
    fn places(&self, digits: &str, decimals: usize, negative: bool) -> Vec<String> {
        use Symbol::*;
        let unpadded = self.has(Unpadded);
        let width = self.whole + self.shift;
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let mut whole = whole.to_owned();
        let mut fraction = fraction.to_owned();
        if whole.len() > width {
            (whole, fraction) = ("#".repeat(width), "#".repeat(decimals));
        }
        if unpadded {
            fraction.truncate(fraction.trim_end_matches('0').len().max(self.kept_fraction));
        }
        // A lone zero before the point is left out, unless nothing else would show.
        if whole == "0" && self.fraction > 0 && !(unpadded && fraction.is_empty()) {
            whole.clear();
        }
        let point = (self.has(Point) && !whole.starts_with(char::is_alphabetic)).then_some('.');
        let start = self.first_zero.unwrap_or(width).min(width - whole.len());
        let mut places = vec![if unpadded { "" } else { " " }.to_owned(); start];
        places.resize(width - whole.len(), "0".into());
        places.extend(whole.chars().chain(point).chain(fraction.chars()).map(String::from));
        let blank = if unpadded { "" } else { " " };
        let (before, after) = match (self.has(Sign), self.has(Brackets), negative) {
            (true, ..) if self.sign_leads => (if negative { "-" } else { "+" }, ""),
            (true, ..) => ("", if negative { "-" } else { "+" }),
            (_, true, true) => ("<", ">"),
            (_, true, false) => (blank, blank),
            _ if self.has_any(&[Minus, FixedSign]) => ("", ""),
            _ => (if negative { "-" } else { blank }, ""),
        };
        if let Some(first) = places.get_mut(start) {
            first.insert_str(0, before);
        }
        if let Some(last) = places.last_mut() {
            last.push_str(after);
        }
        places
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
                Piece::Pattern(Ordinal { .. }) => (0..2).for_each(|_| _ = input.next_if(|c| !is_data(c))),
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
