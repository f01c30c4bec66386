//! Type names. SQL's many spellings are normalized to the catalog's names.

use seine_types::{IntervalField, Result, err};

use super::Parser;
use crate::lexer::Kind;
use crate::syntax::{Expr, ExprKind, TypeName};

const SPELLINGS: &[(&str, &str)] = &[
    ("int", "int4"),
    ("integer", "int4"),
    ("smallint", "int2"),
    ("bigint", "int8"),
    ("real", "float4"),
    ("double precision", "float8"),
    ("float", "float"),
    ("numeric", "numeric"),
    ("decimal", "numeric"),
    ("dec", "numeric"),
    ("boolean", "bool"),
    ("varchar", "varchar"),
    ("character", "bpchar"),
    ("char", "bpchar"),
    ("nchar", "bpchar"),
    ("national character", "bpchar"),
    ("national char", "bpchar"),
    ("bit varying", "varbit"),
    ("bit", "bit"),
    ("timestamp", "timestamp"),
    ("time", "time"),
    ("interval", "interval"),
];

const INTERVAL_FIELDS: &[(&str, IntervalField)] = &[
    ("year", IntervalField::Year),
    ("month", IntervalField::Month),
    ("day", IntervalField::Day),
    ("hour", IntervalField::Hour),
    ("minute", IntervalField::Minute),
    ("second", IntervalField::Second),
];

impl Parser<'_> {
    pub(crate) fn type_name(&mut self) -> Result<TypeName> {
        self.reject_unsupported("", &["setof"])?;
        let mut ty = match self.keyword_type()? {
            Some(ty) => ty,
            None if self.next_is_function_name() => {
                let first = self.label()?;
                let name = self.rest_of_qualified_name(first)?;
                let modifiers = match name.name.text.as_str() {
                    "geometry" | "geography" if self.next_is("(") => {
                        self.parenthesized(Self::shape_modifiers)?
                    }
                    _ => self.optional_parenthesized_list(Self::integer)?,
                };
                let ty = TypeName { modifiers, ..name.into() };
                return self.array_bounds(ty);
            }
            None => return Err(self.unexpected()),
        };
        match ty.name.name.text.as_str() {
            "bpchar" | "bit" if ty.modifiers.is_empty() => ty.modifiers.push(1),
            "interval" => self.interval_fields(&mut ty)?,
            _ => {}
        }
        self.array_bounds(ty)
    }

    /// `PointZ, 4326`, as the packed kind and the SRID.
    fn shape_modifiers(&mut self) -> Result<Vec<i32>> {
        let position = self.position();
        let kind = match self.peek(0).kind {
            Kind::Integer => self.number()?,
            _ if self.next_is_string() => self.string()?,
            _ => self.label()?.text,
        };
        let kind = seine_geometry::Modifier::named(&kind)
            .map_err(|cause| seine_types::Error::from(cause).at(position))?;
        Ok([kind.packed()].into_iter().chain(self.optional(",", Self::integer::<i32>)?).collect())
    }

    /// PostgreSQL ignores the sizes and the number of dimensions.
    fn array_bounds(&mut self, mut ty: TypeName) -> Result<TypeName> {
        ty.array = self.consume("array");
        while self.consume("[") {
            ty.array = true;
            self.skip(usize::from(self.peek(0).kind == Kind::Integer));
            self.expect("]")?;
        }
        Ok(ty)
    }

    fn keyword_type(&mut self) -> Result<Option<TypeName>> {
        let position = self.position();
        let Some(mut name) = self.consume_choice(SPELLINGS) else { return Ok(None) };
        if name == "bpchar" && self.consume("varying") {
            name = "varchar";
        }
        let mut modifiers = match name {
            "int2" | "int4" | "int8" | "float4" | "float8" | "bool" => Vec::new(),
            "numeric" => self.optional_parenthesized_list(Self::integer)?,
            _ if self.next_is("(") => vec![self.parenthesized(Self::integer)?],
            _ => Vec::new(),
        };
        if name == "float" {
            name = match modifiers.pop() {
                Some(1..=24) => "float4",
                Some(25..=53) | None => "float8",
                Some(_) => {
                    let error =
                        err!(INVALID_PARAMETER_VALUE, "precision for type float must be from 1 to 53 bits");
                    return Err(error.at(position));
                }
            };
        }
        if matches!(name, "time" | "timestamp")
            && let Some(zoned) = self.consume_choice(&[("with time", true), ("without time", false)])
        {
            self.expect("zone")?;
            if zoned {
                name = if name == "time" { "timetz" } else { "timestamptz" };
            }
        }
        Ok(Some(TypeName { modifiers, ..TypeName::builtin(name, position) }))
    }

    pub(super) fn interval_fields(&mut self, ty: &mut TypeName) -> Result<()> {
        if !ty.modifiers.is_empty() {
            return Ok(());
        }
        let Some(first) = self.consume_choice(INTERVAL_FIELDS) else { return Ok(()) };
        let later = match first {
            IntervalField::Year => &INTERVAL_FIELDS[1..2],
            IntervalField::Month => &[],
            _ => &INTERVAL_FIELDS[first as usize + 1..],
        };
        let last = if self.consume("to") { self.expect_choice(later)? } else { first };
        if last == IntervalField::Second && self.next_is("(") {
            ty.modifiers.push(self.parenthesized(Self::integer)?);
        }
        ty.interval_fields = Some((first, last));
        Ok(())
    }

    /// Tells `time '10:00'` from a column named time.
    pub(super) fn next_is_keyword_typed_literal(&self) -> bool {
        let goes_on = self.peek(1).kind == Kind::String
            || matches!(
                (self.peek_syntax(1), self.peek_syntax(2)),
                ("(" | "precision" | "varying" | "character" | "char", _) | ("with" | "without", "time")
            );
        goes_on && SPELLINGS.iter().any(|(phrase, _)| self.next_is(phrase))
    }

    /// Unlike a cast, `char 'abc'` has no length of 1, and an interval's fields follow its string.
    pub(super) fn keyword_typed_literal(&mut self) -> Result<Expr> {
        let position = self.position();
        let ty = self.keyword_type()?.ok_or_else(|| self.unexpected())?;
        let mut literal = self.literal_of_type(ty, position)?;
        if let ExprKind::Cast(_, ty) = &mut literal.kind
            && ty.name.name.text == "interval"
        {
            self.interval_fields(ty)?;
        }
        Ok(literal)
    }
}
