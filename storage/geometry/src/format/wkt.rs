//! Well-known text, in the standard's dialect, `POINT Z (1 2 3)`, and in PostGIS's extended one,
//! `SRID=4326;POINT(1 2 3)`.

use crate::error::{error, no_measures};
use crate::modifier::kind_word;
use crate::number::write_number;
use crate::shape::{MAX_NESTING, ends, ring_fault, too_deep};
use crate::{Coord, Error, Geometry, Kind, Result, Shape, checked_srid};

/// How much of the text an error quotes.
const QUOTED_CHARACTERS: usize = 30;

/// Takes `SRID=4326;` off the front, and any spaces.
pub(super) fn split_srid(text: &str) -> Result<(Option<i32>, &str)> {
    let text = text.trim_start();
    let Some((_, rest)) = text.split_at_checked(5).filter(|(tag, _)| tag.eq_ignore_ascii_case("srid="))
    else {
        return Ok((None, text));
    };
    match rest.split_once(';').and_then(|(number, rest)| Some((number.trim().parse().ok()?, rest))) {
        Some((srid, rest)) => Ok((Some(checked_srid(srid)?), rest.trim_start())),
        None => Err(WktReader { rest, has_z: None }.fault("expected an SRID and a semicolon")),
    }
}

pub fn read(text: &str) -> Result<Geometry> {
    let (srid, rest) = split_srid(text)?;
    let mut reader = WktReader { rest, has_z: None };
    let shape = reader.tagged(0)?;
    if !reader.rest.trim_start().is_empty() {
        return Err(reader.fault("expected the end"));
    }
    Ok(Geometry { srid: srid.unwrap_or(0), has_z: reader.has_z == Some(true), shape })
}

struct WktReader<'a> {
    rest: &'a str,
    /// Settled by the first coordinate or `Z`.
    has_z: Option<bool>,
}

impl<'a> WktReader<'a> {
    fn fault(&self, what: &str) -> Error {
        match self.rest.trim_start().chars().take(QUOTED_CHARACTERS).collect::<String>() {
            rest if rest.is_empty() => error!(Text, "invalid geometry: {what} at the end of the text"),
            rest => error!(Text, "invalid geometry: {what} at \"{rest}\""),
        }
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.fault(&format!("expected \"{symbol}\""))) }
    }

    /// The next run of letters, and what follows it.
    fn word(&self) -> (&'a str, &'a str) {
        let rest = self.rest.trim_start();
        rest.split_at(rest.bytes().take_while(u8::is_ascii_alphabetic).count())
    }

    fn eat_word(&mut self, wanted: &str) -> bool {
        let (word, rest) = self.word();
        word.eq_ignore_ascii_case(wanted).then(|| self.rest = rest).is_some()
    }

    fn settle_z(&mut self, has_z: bool) -> Result<()> {
        if *self.has_z.get_or_insert(has_z) == has_z {
            return Ok(());
        }
        Err(self.fault("only some coordinates have Z"))
    }

    fn number(&mut self) -> Option<f64> {
        let rest = self.rest.trim_start();
        let (value, length) = fast_float2::parse_partial::<f64, _>(rest).ok()?;
        let after = rest.get(length..)?;
        let stands_alone =
            after.chars().next().is_none_or(|next| next.is_whitespace() || ",)".contains(next));
        stands_alone.then(|| self.rest = after).map(|()| value)
    }

    fn coord(&mut self) -> Result<Coord> {
        let x = self.number().ok_or_else(|| self.fault("expected a number"))?;
        let y = self.number().ok_or_else(|| self.fault("expected a number"))?;
        let z = self.number();
        if z.is_some() && self.number().is_some() {
            return Err(no_measures());
        }
        self.settle_z(z.is_some())?;
        Ok(Coord { x, y, z: z.unwrap_or(0.0) })
    }

    fn list<T>(&mut self, item: &mut dyn FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect('(')?;
        let mut items = vec![item(self)?];
        while self.eat(',') {
            items.push(item(self)?);
        }
        self.expect(')')?;
        Ok(items)
    }

    fn ring(&mut self) -> Result<Vec<Coord>> {
        let ring = self.list(&mut Self::coord)?;
        ring_fault(ends(&ring), ring.len())
            .map_or(Ok(ring), |fault| Err(error!(Text, "invalid geometry: {fault}")))
    }

    fn tagged(&mut self, depth: usize) -> Result<Shape> {
        let (word, rest) = self.word();
        let Some((Some(kind), has_z)) = kind_word(word)? else {
            return Err(self.fault("expected a type such as POINT"));
        };
        self.rest = rest;
        if self.eat_word("m") || self.eat_word("zm") {
            return Err(no_measures());
        }
        if has_z || self.eat_word("z") {
            self.settle_z(true)?;
        }
        self.body(kind, depth)
    }

    fn body(&mut self, kind: Kind, depth: usize) -> Result<Shape> {
        if kind.has_parts() && depth == MAX_NESTING {
            return Err(too_deep());
        } else if self.eat_word("empty") {
            return Ok(Shape::empty(kind));
        }
        Ok(match kind {
            Kind::Point => {
                self.expect('(')?;
                let point = self.coord()?;
                self.expect(')')?;
                Shape::Point(Some(point))
            }
            Kind::LineString => match self.list(&mut Self::coord)? {
                points if points.len() > 1 => Shape::Line(points),
                _ => return Err(error!(Text, "invalid geometry: a line needs at least two points")),
            },
            Kind::Polygon => Shape::Polygon(self.list(&mut Self::ring)?),
            _ => Shape::Parts(kind, self.list(&mut |reader| reader.part(kind, depth + 1))?),
        })
    }

    fn part(&mut self, whole: Kind, depth: usize) -> Result<Shape> {
        let is_bare =
            !self.rest.trim_start().starts_with('(') && !self.word().0.eq_ignore_ascii_case("empty");
        match whole.part() {
            // The points of a MULTIPOINT need no parentheses.
            Some(Kind::Point) if is_bare => Ok(Shape::Point(Some(self.coord()?))),
            Some(kind) => self.body(kind, depth),
            None => self.tagged(depth),
        }
    }
}

/// With at most so many decimals. Only the extended dialect has the SRID.
pub fn write(geometry: &Geometry, extended: bool, decimals: i32) -> String {
    let out = if extended && geometry.srid != 0 { format!("SRID={};", geometry.srid) } else { String::new() };
    let mut writer = WktWriter { extended, has_z: geometry.has_z, decimals, out };
    writer.tagged(&geometry.shape);
    writer.out
}

struct WktWriter {
    extended: bool,
    has_z: bool,
    decimals: i32,
    out: String,
}

impl WktWriter {
    fn tagged(&mut self, shape: &Shape) {
        self.out.extend(shape.kind().name().chars().map(|letter| letter.to_ascii_uppercase()));
        if self.has_z && !self.extended {
            self.out.push_str(" Z ");
        } else if is_bare(shape) {
            self.out.push(' ');
        }
        self.body(shape);
    }

    fn list<T>(&mut self, items: &[T], write: fn(&mut Self, &T)) {
        for (position, item) in items.iter().enumerate() {
            self.out.push(if position == 0 { '(' } else { ',' });
            write(self, item);
        }
        self.out.push(')');
    }

    fn coord(&mut self, coord: &Coord) {
        for (axis, &value) in coord.xyz()[..2 + usize::from(self.has_z)].iter().enumerate() {
            self.out.push_str(if axis == 0 { "" } else { " " });
            write_number(value, self.decimals, &mut self.out);
        }
    }

    fn body(&mut self, shape: &Shape) {
        match shape {
            _ if is_bare(shape) => self.out.push_str("EMPTY"),
            Shape::Point(point) => self.list(point.as_slice(), Self::coord),
            Shape::Line(points) => self.list(points, Self::coord),
            Shape::Polygon(rings) => self.list(rings, |writer, ring| writer.list(ring, Self::coord)),
            Shape::Parts(Kind::Collection, parts) => self.list(parts, Self::tagged),
            Shape::Parts(_, parts) => self.list(parts, |writer, part| match part {
                Shape::Point(Some(point)) if writer.extended => writer.coord(point),
                _ => writer.body(part),
            }),
        }
    }
}

/// Whether there is nothing to put in parentheses, not even an empty part.
fn is_bare(shape: &Shape) -> bool {
    if let Shape::Parts(_, parts) = shape { parts.is_empty() } else { shape.is_empty() }
}
