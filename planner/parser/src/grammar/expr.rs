//! Operators, by precedence climbing.

use seine_types::{Result, err};

use super::Parser;
use crate::lexer::Kind;
use crate::syntax::{Expr, ExprKind, FunctionCall, IsTest, Literal, QualifiedName};

/// From the loosest to the tightest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Lowest,
    Or,
    And,
    Not,
    Is,
    Comparison,
    /// BETWEEN, IN, LIKE, ILIKE and SIMILAR TO.
    Membership,
    /// Every operator that SQL itself does not rank, such as `||`.
    Other,
    Sum,
    Product,
    Power,
    TimeZone,
    Collate,
    Sign,
    Cast,
}

/// Where a keyword may follow an expression, as in `DEFAULT 0 NOT NULL`, SQL allows only the operators
/// that are symbols, and IS DISTINCT FROM.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operators {
    All,
    Symbols,
}

pub(super) fn builtin_call(name: &str, arguments: Vec<Expr>, position: usize) -> Expr {
    let call = FunctionCall::plain(QualifiedName::builtin(name, position), arguments);
    Expr { kind: ExprKind::Call(Box::new(call)), position }
}

pub(super) fn string_literal(text: impl Into<String>, position: usize) -> Expr {
    Expr { kind: ExprKind::Literal(Literal::String(text.into())), position }
}

pub(super) fn number_literal(text: &str) -> Literal {
    text.parse().map_or_else(|_| Literal::Number(text.to_owned()), Literal::Integer)
}

fn negated_if(negated: bool, expr: Expr) -> ExprKind {
    if negated { ExprKind::Not(Box::new(expr)) } else { expr.kind }
}

/// Folds a minus sign into a numeric literal, so that `-2147483648` is an integer and not a bigint.
fn negative(operand: Expr) -> ExprKind {
    let text = match operand.kind {
        ExprKind::Literal(Literal::Integer(value)) => value.to_string(),
        ExprKind::Literal(Literal::Number(text)) => text,
        _ => return ExprKind::Operator { name: "-".into(), left: None, right: Box::new(operand) },
    };
    ExprKind::Literal(
        text.strip_prefix('-').map_or_else(|| number_literal(&format!("-{text}")), number_literal),
    )
}

impl Parser<'_> {
    pub(crate) fn expr(&mut self) -> Result<Expr> {
        self.expr_above(Precedence::Lowest, Operators::All)
    }

    /// An expression that stops before any keyword operator: `b_expr` in PostgreSQL's grammar.
    pub(super) fn restricted_expr(&mut self) -> Result<Expr> {
        self.expr_above(Precedence::Lowest, Operators::Symbols)
    }

    /// Takes only the operators that bind tighter than `floor`.
    fn expr_above(&mut self, floor: Precedence, operators: Operators) -> Result<Expr> {
        self.nested(|parser| {
            let mut left = parser.prefix_expr(operators)?;
            while let Some(precedence) = parser.next_precedence(operators).filter(|&next| next > floor) {
                left = parser.infix(left, precedence, operators)?;
                parser.count_operator()?;
            }
            Ok(left)
        })
    }

    fn right_operand(&mut self, precedence: Precedence, operators: Operators) -> Result<Box<Expr>> {
        let right = self.expr_above(precedence, operators)?;
        let chains = !matches!(precedence, Precedence::Is | Precedence::Comparison | Precedence::Membership);
        if chains || self.next_precedence(operators) != Some(precedence) {
            Ok(Box::new(right))
        } else {
            Err(self.unexpected())
        }
    }

    fn next_precedence(&self, operators: Operators) -> Option<Precedence> {
        Some(match self.peek_syntax(0) {
            "," | ")" | "" => return None,
            "::" => Precedence::Cast,
            "^" => Precedence::Power,
            "*" | "/" | "%" => Precedence::Product,
            "+" | "-" => Precedence::Sum,
            "=" | "<" | ">" | "<=" | ">=" | "<>" => Precedence::Comparison,
            _ if self.peek(0).kind == Kind::Operator || self.next_is("operator (") => Precedence::Other,
            "is" if self.next_is("is distinct") || self.next_is("is not distinct") => Precedence::Is,
            _ if operators == Operators::Symbols => return None,
            "or" => Precedence::Or,
            "and" => Precedence::And,
            "is" | "isnull" | "notnull" => Precedence::Is,
            "between" | "in" | "like" | "ilike" => Precedence::Membership,
            "similar" if self.peek_syntax(1) == "to" => Precedence::Membership,
            "not" if matches!(self.peek_syntax(1), "between" | "in" | "like" | "ilike" | "similar") => {
                Precedence::Membership
            }
            "at" if self.peek_syntax(1) == "time" => Precedence::TimeZone,
            "collate" => Precedence::Collate,
            _ => return None,
        })
    }

    fn prefix_expr(&mut self, operators: Operators) -> Result<Expr> {
        let position = self.position();
        let kind = if operators == Operators::All && self.consume("not") {
            ExprKind::Not(self.right_operand(Precedence::Not, operators)?)
        } else if self.consume("-") {
            negative(self.expr_above(Precedence::Sign, operators)?)
        } else if self.consume("+") {
            ExprKind::Operator {
                name: "+".into(),
                left: None,
                right: self.right_operand(Precedence::Sign, operators)?,
            }
        } else if self.next_precedence(operators) == Some(Precedence::Other) {
            let name = self.operator_name()?;
            ExprKind::Operator { name, left: None, right: self.right_operand(Precedence::Other, operators)? }
        } else {
            return self.operand();
        };
        Ok(Expr { kind, position })
    }

    /// A symbol, or `OPERATOR(schema.symbol)`.
    pub(super) fn operator_name(&mut self) -> Result<String> {
        let enclosed = self.consume("operator (");
        let mut name = String::new();
        while enclosed && self.next_is_name() {
            name += &self.name()?.text;
            name.push('.');
            self.expect(".")?;
        }
        if name == "pg_catalog." {
            name.clear();
        }
        if self.peek(0).kind != Kind::Operator {
            return Err(self.unexpected());
        }
        name += &self.take_text();
        if enclosed {
            self.expect(")")?;
        }
        Ok(name)
    }

    fn infix(&mut self, left: Expr, precedence: Precedence, operators: Operators) -> Result<Expr> {
        let position = self.position();
        let kind = match precedence {
            Precedence::Or => ExprKind::Or(self.chain(left, "or", precedence)?),
            Precedence::And => ExprKind::And(self.chain(left, "and", precedence)?),
            Precedence::Is => self.is_test(left, operators)?,
            Precedence::Membership => self.membership(left)?,
            Precedence::TimeZone => {
                self.expect("at time zone")?;
                let zone = self.expr_above(precedence, operators)?;
                return Ok(builtin_call("timezone", vec![zone, left], position));
            }
            Precedence::Collate => {
                self.skip(1);
                ExprKind::Collate(Box::new(left), Box::new(self.qualified_name()?))
            }
            Precedence::Cast => {
                self.skip(1);
                ExprKind::Cast(Box::new(left), Box::new(self.type_name()?))
            }
            _ => {
                let name = self.operator_name()?;
                match self.quantifier() {
                    Some(all) => self.quantified(left, name, all)?,
                    None => {
                        let right = self.right_operand(precedence, operators)?;
                        ExprKind::Operator { name, left: Some(Box::new(left)), right }
                    }
                }
            }
        };
        Ok(Expr { kind, position })
    }

    fn chain(&mut self, first: Expr, keyword: &str, precedence: Precedence) -> Result<Vec<Expr>> {
        let mut terms = match (first.kind, precedence) {
            (ExprKind::And(terms), Precedence::And) | (ExprKind::Or(terms), Precedence::Or) => terms,
            (kind, _) => vec![Expr { kind, position: first.position }],
        };
        while self.consume(keyword) {
            terms.push(self.expr_above(precedence, Operators::All)?);
        }
        Ok(terms)
    }

    /// Whether the quantifier is ALL, if one comes next.
    fn quantifier(&mut self) -> Option<bool> {
        self.consume_choice(&[("any", false), ("some", false), ("all", true)])
    }

    fn quantified(&mut self, left: Expr, operator: String, all: bool) -> Result<ExprKind> {
        let left = Box::new(left);
        Ok(if self.peek(0).opens_query {
            ExprKind::QuantifiedQuery { left, operator, all, query: self.subquery()? }
        } else {
            ExprKind::QuantifiedArray {
                left,
                operator,
                all,
                array: Box::new(self.parenthesized(Self::expr)?),
            }
        })
    }

    fn is_test(&mut self, value: Expr, operators: Operators) -> Result<ExprKind> {
        let position = self.position();
        if let Some(negated) = self.consume_choice(&[("isnull", false), ("notnull", true)]) {
            return Ok(ExprKind::Is { value: Box::new(value), test: IsTest::Null, negated });
        }
        self.skip(1);
        let negated = self.consume("not");
        let tests = [
            ("null", IsTest::Null),
            ("true", IsTest::True),
            ("false", IsTest::False),
            ("unknown", IsTest::Unknown),
        ];
        if let Some(test) = self.consume_choice(&tests) {
            return Ok(ExprKind::Is { value: Box::new(value), test, negated });
        }
        if self.consume("distinct") {
            self.expect("from")?;
            let right = self.right_operand(Precedence::Is, operators)?;
            return Ok(ExprKind::IsDistinct { left: Box::new(value), right, negated });
        }
        self.reject_unsupported("IS ", &["document"])?;
        let arguments = [value].into_iter().chain(self.normal_form()).collect();
        self.expect("normalized")?;
        Ok(negated_if(negated, builtin_call("is_normalized", arguments, position)))
    }

    pub(super) fn normal_form(&mut self) -> Option<Expr> {
        let position = self.position();
        let form =
            self.consume_choice(&[("nfc", "NFC"), ("nfd", "NFD"), ("nfkc", "NFKC"), ("nfkd", "NFKD")])?;
        Some(string_literal(form, position))
    }

    fn membership(&mut self, value: Expr) -> Result<ExprKind> {
        let position = self.position();
        let negated = self.consume("not");
        if self.consume("between") {
            let symmetric =
                self.consume_choice(&[("symmetric", true), ("asymmetric", false)]).unwrap_or(false);
            let low = Box::new(self.restricted_expr()?);
            self.expect("and")?;
            let high = self.right_operand(Precedence::Membership, Operators::All)?;
            return Ok(ExprKind::Between { value: Box::new(value), low, high, symmetric, negated });
        }
        if self.consume("in") {
            if self.peek(0).opens_query {
                return Ok(negated_if(
                    negated,
                    Expr { kind: self.quantified(value, "=".into(), false)?, position },
                ));
            }
            return Ok(ExprKind::InList {
                value: Box::new(value),
                list: self.parenthesized_list(Self::expr)?,
                negated,
            });
        }
        let symbol = self.expect_choice(&[("like", "~~"), ("ilike", "~~*"), ("similar to", "~")])?;
        let similar = symbol == "~";
        let name = if negated { format!("!{symbol}") } else { symbol.to_owned() };
        if !similar && let Some(all) = self.quantifier() {
            return self.quantified(value, name, all);
        }
        let mut right = self.right_operand(Precedence::Membership, Operators::All)?;
        let escape =
            self.optional("escape", |parser| parser.right_operand(Precedence::Membership, Operators::All))?;
        if similar || escape.is_some() {
            let arguments = [*right].into_iter().chain(escape.map(|escape| *escape)).collect();
            let function = if similar { "similar_to_escape" } else { "like_escape" };
            right = Box::new(builtin_call(function, arguments, position));
        }
        Ok(ExprKind::Operator { name, left: Some(Box::new(value)), right })
    }

    /// `(a, b) OVERLAPS (c, d)`, from the keyword on.
    pub(super) fn overlaps(&mut self, left: Vec<Expr>) -> Result<Expr> {
        let position = self.position();
        self.expect("overlaps")?;
        self.consume("row");
        let right = self.parenthesized_list(Self::expr)?;
        for (side, row) in [("left", &left), ("right", &right)] {
            if row.len() != 2 {
                let error =
                    err!(SYNTAX_ERROR, "wrong number of parameters on {side} side of OVERLAPS expression");
                return Err(error.at(position));
            }
        }
        Ok(builtin_call("overlaps", left.into_iter().chain(right).collect(), position))
    }
}
