//! Primary expressions: literals, columns, parentheses, CASE, arrays and rows.

use seine_types::keywords::KeywordCategory;
use seine_types::{Result, err};

use super::Parser;
use super::expr::{number_literal, string_literal};
use crate::lexer::Kind;
use crate::syntax::{Expr, ExprKind, FunctionCall, Literal, Subscript, TypeName};

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = 65_535;

impl Parser<'_> {
    pub(super) fn operand(&mut self) -> Result<Expr> {
        let position = self.position();
        let kind = match self.peek(0).kind {
            Kind::Integer | Kind::Number => {
                let literal = number_literal(&self.peek(0).text);
                self.skip(1);
                ExprKind::Literal(literal)
            }
            Kind::String => ExprKind::Literal(Literal::String(self.take_text())),
            Kind::Parameter => {
                let digits = self.take_text();
                let number = digits.parse().ok().filter(|number| (1..=MAX_PARAMETERS).contains(number));
                let number = number.ok_or_else(|| {
                    err!(UNDEFINED_PARAMETER, "there is no parameter ${digits}").at(position)
                })?;
                return self.indirection(Expr { kind: ExprKind::Parameter(number), position });
            }
            Kind::Punctuation => return self.parenthesized_operand(),
            Kind::Word { .. } | Kind::QuotedName => return self.word_operand(),
            Kind::Operator | Kind::End => return Err(self.unexpected()),
        };
        Ok(Expr { kind, position })
    }

    fn parenthesized_operand(&mut self) -> Result<Expr> {
        let position = self.position();
        if self.peek(0).opens_query {
            let kind = ExprKind::Subquery(self.subquery()?);
            return self.indirection(Expr { kind, position });
        }
        match <[Expr; 1]>::try_from(self.parenthesized_list(Self::expr)?) {
            Ok([inner]) => self.indirection(inner),
            Err(fields) => self.row(fields, position),
        }
    }

    fn row(&mut self, fields: Vec<Expr>, position: usize) -> Result<Expr> {
        if self.next_is("overlaps") {
            self.overlaps(fields)
        } else {
            Ok(Expr { kind: ExprKind::Row(fields), position })
        }
    }

    fn word_operand(&mut self) -> Result<Expr> {
        let position = self.position();
        let keyword = self.category() != Some(KeywordCategory::Unreserved);
        if keyword && let Some(kind) = self.keyword_operand()? {
            return Ok(Expr { kind, position });
        }
        if self.consume("row (") {
            let fields = if self.next_is(")") { Vec::new() } else { self.list(Self::expr)? };
            self.expect(")")?;
            return self.row(fields, position);
        }
        if self.next_is_keyword_typed_literal() {
            return self.keyword_typed_literal();
        }
        if keyword && let Some(call) = self.special_call()? {
            return Ok(call);
        }
        self.named_operand()
    }

    fn keyword_operand(&mut self) -> Result<Option<ExprKind>> {
        Ok(Some(if self.consume("null") {
            ExprKind::Literal(Literal::Null)
        } else if let Some(value) = self.consume_choice(&[("true", true), ("false", false)]) {
            ExprKind::Literal(Literal::Bool(value))
        } else if self.consume("default") {
            ExprKind::Default
        } else if self.consume("case") {
            self.case()?
        } else if self.consume("array") {
            if self.next_is("(") { ExprKind::ArrayQuery(self.subquery()?) } else { self.array()?.kind }
        } else if self.next_is("exists (") {
            self.skip(1);
            ExprKind::Exists(self.subquery()?)
        } else {
            return Ok(None);
        }))
    }

    /// A column, a call, or a literal after its type's name.
    fn named_operand(&mut self) -> Result<Expr> {
        let position = self.position();
        let names_column = self.next_is_name();
        let names_function = self.next_is_function_name();
        let first = self.unreserved_name()?;
        let parts = if names_column { self.rest_of_dotted_name(first)? } else { vec![first] };
        if (names_function || parts.len() > 1) && (self.next_is("(") || self.next_is_string()) {
            let name = self.qualify(parts)?;
            if self.next_is_string() {
                return self.literal_of_type(name.into(), position);
            }
            let call = self.call(name)?;
            if self.next_is_string() {
                let ty = type_with_modifiers(call).ok_or_else(|| self.unexpected())?;
                return self.literal_of_type(ty, position);
            }
            return Ok(Expr { kind: ExprKind::Call(Box::new(call)), position });
        }
        if !names_column {
            return Err(self.unexpected());
        }
        if self.consume(". *") {
            return Ok(Expr { kind: ExprKind::Star(parts), position });
        }
        self.indirection(Expr { kind: ExprKind::Column(parts), position })
    }

    pub(super) fn literal_of_type(&mut self, ty: TypeName, position: usize) -> Result<Expr> {
        let string_position = self.position();
        let string = string_literal(self.string()?, string_position);
        Ok(Expr { kind: ExprKind::Cast(Box::new(string), Box::new(ty)), position })
    }

    /// Any subscripts and field selections after a value.
    fn indirection(&mut self, mut value: Expr) -> Result<Expr> {
        let position = value.position;
        loop {
            let kind = if self.next_is("[") {
                let mut subscripts = Vec::new();
                while self.consume("[") {
                    subscripts.push(self.subscript()?);
                    self.expect("]")?;
                }
                ExprKind::Subscript(Box::new(value), subscripts)
            } else if self.consume(". *") {
                return Ok(Expr { kind: ExprKind::AllFields(Box::new(value)), position });
            } else if self.consume(".") {
                ExprKind::Field(Box::new(value), self.label()?)
            } else {
                return Ok(value);
            };
            self.count_level()?;
            value = Expr { kind, position };
        }
    }

    pub(super) fn subscript(&mut self) -> Result<Subscript> {
        let mut low = None;
        if !self.consume(":") {
            let index = self.expr()?;
            if !self.consume(":") {
                return Ok(Subscript::Index(index));
            }
            low = Some(index);
        }
        Ok(Subscript::Slice(low, if self.next_is("]") { None } else { Some(self.expr()?) }))
    }

    fn array(&mut self) -> Result<Expr> {
        let position = self.position();
        self.expect("[")?;
        let items = match self.peek_syntax(0) {
            "]" => Vec::new(),
            "[" => self.nested(|parser| parser.list(Self::array))?,
            _ => self.list(Self::expr)?,
        };
        self.expect("]")?;
        Ok(Expr { kind: ExprKind::Array(items), position })
    }

    fn case(&mut self) -> Result<ExprKind> {
        let operand = if self.next_is("when") { None } else { Some(Box::new(self.expr()?)) };
        let mut arms = Vec::new();
        while arms.is_empty() || self.next_is("when") {
            self.expect("when")?;
            let test = self.expr()?;
            self.expect("then")?;
            arms.push((test, self.expr()?));
        }
        let otherwise = self.optional("else", Self::expr)?.map(Box::new);
        self.expect("end")?;
        Ok(ExprKind::Case { operand, arms, otherwise })
    }
}

/// In `timestamptz(3) '...'`, what began like a call turns out to be a type.
fn type_with_modifiers(call: FunctionCall) -> Option<TypeName> {
    let modifier = |argument: &Expr| match argument.kind {
        ExprKind::Literal(Literal::Integer(value)) => i32::try_from(value).ok(),
        _ => None,
    };
    let modifiers: Vec<_> = call.arguments.iter().map(modifier).collect::<Option<_>>()?;
    let plain =
        !modifiers.is_empty() && call == FunctionCall::plain(call.name.clone(), call.arguments.clone());
    plain.then(|| TypeName { modifiers, ..call.name.into() })
}
