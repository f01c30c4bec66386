//! The parser's state, and the combinators that the grammar's rules are built from.
//!
//! Rules match *phrases*: lower-case keywords and symbols separated by single spaces, such as `"if not
//! exists"`. `next_is` tests for a phrase, `consume` also moves past it, and `expect` fails if it is absent.

mod alter;
mod call;
mod change;
mod copy;
mod create;
mod expr;
mod flow;
mod from;
mod operand;
mod query;
mod role;
mod session;
mod statement;
mod table;
mod type_name;

use seine_types::keywords::KeywordCategory;
use seine_types::{Error, Result, err};

use crate::lexer::{self, Kind, Token};
use crate::syntax::{Name, NewTable, QualifiedName, Span, WithSource};

/// The greatest height of a syntax tree. Later stages recurse over it.
const MAX_NESTING: usize = 1000;
/// An operator takes little stack in those stages, and a sum may have a term for every column of a
/// table. So this many operators in a chain count as one level.
const OPERATORS_PER_LEVEL: usize = 4;

/// One level of nesting never needs more stack than this, even in a debug build.
const STACK_MARGIN_BYTES: usize = 256 << 10;
const STACK_GROWTH_BYTES: usize = 4 << 20;

pub(crate) struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token<'a>>,
    next: usize,
    /// The nesting depth of the rule that is running. It and `max_depth` are counted in operators,
    /// [`OPERATORS_PER_LEVEL`] to a level.
    depth: usize,
    /// The depth of the deepest node that the running rule has built, counted from the root.
    max_depth: usize,
    /// Whether the next SELECT may have an INTO clause.
    into_allowed: bool,
    into: Option<NewTable>,
}

impl<'a> Parser<'a> {
    pub(crate) fn new(text: &'a str) -> Result<Self> {
        Ok(Self {
            text,
            tokens: lexer::tokens(text)?,
            next: 0,
            depth: 0,
            max_depth: 0,
            into_allowed: false,
            into: None,
        })
    }

    pub(crate) fn peek(&self, ahead: usize) -> &Token<'a> {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    /// The keyword or symbol that is `ahead` tokens on, or "" for any other token.
    fn peek_syntax(&self, ahead: usize) -> &str {
        self.peek(ahead).syntax()
    }

    fn position(&self) -> usize {
        self.peek(0).start
    }

    /// From `start` to the end of the last token taken.
    fn span_from(&self, start: usize) -> Span {
        Span { start, end: self.tokens[self.next.saturating_sub(1)].end.max(start) }
    }

    fn skip(&mut self, tokens: usize) {
        self.next = (self.next + tokens).min(self.tokens.len() - 1);
    }

    fn take_text(&mut self) -> String {
        let text = self.peek(0).text.as_ref().to_owned();
        self.skip(1);
        text
    }

    /// How many tokens the phrase takes, if it comes next.
    fn phrase_length(&self, phrase: &str) -> Option<usize> {
        let mut rest = phrase.as_bytes();
        let mut tokens = 0;
        loop {
            let after = rest.strip_prefix(self.peek_syntax(tokens).as_bytes())?;
            tokens += 1;
            match after {
                [] => return Some(tokens),
                [b' ', tail @ ..] => rest = tail,
                _ => return None,
            }
        }
    }

    fn next_is(&self, phrase: &str) -> bool {
        self.phrase_length(phrase).is_some()
    }

    pub(crate) fn consume(&mut self, phrase: &str) -> bool {
        self.phrase_length(phrase).inspect(|&tokens| self.skip(tokens)).is_some()
    }

    fn consume_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.consume(phrase))
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.consume(phrase) || phrase.split(' ').all(|word| self.consume(word)) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    /// Consumes the first of the phrases that comes next, and returns its value.
    fn consume_choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.consume(phrase)).map(|(_, value)| *value)
    }

    fn expect_choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.consume_choice(choices).ok_or_else(|| self.unexpected())
    }

    pub(crate) fn at_statement_end(&self) -> bool {
        self.peek(0).kind == Kind::End || self.next_is(";")
    }

    pub(crate) fn unexpected(&self) -> Error {
        let token = self.peek(0);
        match token.kind {
            Kind::End => err!(SYNTAX_ERROR, "syntax error at end of input"),
            _ => err!(SYNTAX_ERROR, "syntax error at or near \"{}\"", &self.text[token.start..token.end]),
        }
        .at(token.start)
    }

    fn unsupported(&self, feature: &str) -> Error {
        err!(FEATURE_NOT_SUPPORTED, "{feature} is not supported").at(self.position())
    }

    /// Fails as unsupported if one of the phrases comes next. The message names it after `prefix`.
    fn reject_unsupported(&self, prefix: &str, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.next_is(phrase)) {
            Some(phrase) => Err(self.unsupported(&format!("{prefix}{}", phrase.to_uppercase()))),
            None => Ok(()),
        }
    }

    /// Runs a rule that may recurse, checking the nesting limit and growing the stack if need be.
    fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer_max_depth = std::mem::replace(&mut self.max_depth, self.depth);
        self.depth += OPERATORS_PER_LEVEL;
        self.count_level()?;
        let node = stacker::maybe_grow(STACK_MARGIN_BYTES, STACK_GROWTH_BYTES, || rule(self));
        self.depth -= OPERATORS_PER_LEVEL;
        self.max_depth = self.max_depth.max(outer_max_depth);
        node
    }

    /// Counts a node that a loop puts above what it has parsed so far, as in a chain of joins.
    fn count_level(&mut self) -> Result<()> {
        self.max_depth += OPERATORS_PER_LEVEL - 1;
        self.count_operator()
    }

    fn count_operator(&mut self) -> Result<()> {
        self.max_depth += 1;
        if self.max_depth <= MAX_NESTING * OPERATORS_PER_LEVEL {
            return Ok(());
        }
        let error =
            err!(STATEMENT_TOO_COMPLEX, "statement is too deeply nested: the limit is {MAX_NESTING} levels");
        let detail = format!(
            "Each parenthesis, call, join and subquery is a level, and so is a chain of {OPERATORS_PER_LEVEL} operators."
        );
        Err(error.detail(detail).at(self.position()))
    }

    /// Runs a rule, and keeps the text that it consumed with its node.
    pub(crate) fn sourced<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<WithSource<T>> {
        let start = self.position();
        let node = rule(self)?;
        Ok(self.with_source(node, start))
    }

    fn with_source<T>(&self, node: T, start: usize) -> WithSource<T> {
        WithSource { node, text: self.text[start..self.span_from(start).end].to_owned(), start }
    }

    /// If the phrase comes next, consumes it and runs the rule.
    fn optional<T>(&mut self, phrase: &str, rule: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.consume(phrase) { rule(self).map(Some) } else { Ok(None) }
    }

    /// One or more items, separated by commas.
    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.consume(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list if the phrase introduces one, else no items.
    fn list_after<T>(&mut self, phrase: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.consume(phrase) { self.list(item) } else { Ok(Vec::new()) }
    }

    fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let node = rule(self)?;
        self.expect(")")?;
        Ok(node)
    }

    fn parenthesized_list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|parser| parser.list(item))
    }

    fn optional_parenthesized_list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.next_is("(") { self.parenthesized_list(item) } else { Ok(Vec::new()) }
    }

    /// The keyword category of the next token, which says where it may be used as a name. `None` unless it is
    /// a word or a quoted name.
    fn category(&self) -> Option<KeywordCategory> {
        match self.peek(0).kind {
            Kind::Word { category, .. } => Some(category),
            Kind::QuotedName => Some(KeywordCategory::Unreserved),
            _ => None,
        }
    }

    fn next_is_name(&self) -> bool {
        matches!(self.category(), Some(KeywordCategory::Unreserved | KeywordCategory::ColumnName))
    }

    fn next_is_function_name(&self) -> bool {
        matches!(self.category(), Some(KeywordCategory::Unreserved | KeywordCategory::TypeOrFunctionName))
    }

    /// The name of a column, a table or most other objects: `ColId` in PostgreSQL's grammar.
    fn name(&mut self) -> Result<Name> {
        if self.next_is_name() { self.label() } else { Err(self.unexpected()) }
    }

    fn unreserved_name(&mut self) -> Result<Name> {
        if self.category() == Some(KeywordCategory::Reserved) { Err(self.unexpected()) } else { self.label() }
    }

    /// A name where even a reserved word is allowed: `ColLabel` in PostgreSQL's grammar.
    pub(crate) fn label(&mut self) -> Result<Name> {
        self.category().ok_or_else(|| self.unexpected())?;
        let span = Span { start: self.position(), end: self.peek(0).end };
        Ok(Name { text: self.take_text(), span })
    }

    fn dotted_name(&mut self) -> Result<Vec<Name>> {
        let first = self.name()?;
        self.rest_of_dotted_name(first)
    }

    /// Stops before `.*`.
    fn rest_of_dotted_name(&mut self, first: Name) -> Result<Vec<Name>> {
        let mut parts = vec![first];
        while !self.next_is(". *") && self.consume(".") {
            parts.push(self.label()?);
        }
        Ok(parts)
    }

    fn qualified_name(&mut self) -> Result<QualifiedName> {
        let parts = self.dotted_name()?;
        self.qualify(parts)
    }

    pub(crate) fn rest_of_qualified_name(&mut self, first: Name) -> Result<QualifiedName> {
        let parts = self.rest_of_dotted_name(first)?;
        self.qualify(parts)
    }

    fn qualify(&self, mut parts: Vec<Name>) -> Result<QualifiedName> {
        if parts.len() > 3 {
            let texts: Vec<_> = parts.iter().map(|part| part.text.as_str()).collect();
            let error =
                err!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {}", texts.join("."));
            return Err(error.at(parts[0].span.start));
        }
        let name = parts.pop().ok_or_else(|| self.unexpected())?;
        let schema = parts.pop();
        Ok(QualifiedName { database: parts.pop(), schema, name })
    }

    /// `table.column`
    fn column_of_table(&mut self) -> Result<(QualifiedName, Name)> {
        let mut parts = self.dotted_name()?;
        match parts.pop() {
            Some(column) if !parts.is_empty() => Ok((self.qualify(parts)?, column)),
            _ => Err(err!(SYNTAX_ERROR, "column name must be qualified")),
        }
    }

    /// A table's name, with any ONLY or `*`. They mean nothing, since no table inherits.
    fn relation(&mut self) -> Result<QualifiedName> {
        if self.consume("only") {
            return if self.next_is("(") {
                self.parenthesized(Self::qualified_name)
            } else {
                self.qualified_name()
            };
        }
        let name = self.qualified_name()?;
        self.consume("*");
        Ok(name)
    }

    fn next_is_string(&self) -> bool {
        self.peek(0).kind == Kind::String
    }

    fn string(&mut self) -> Result<String> {
        if self.next_is_string() { Ok(self.take_text()) } else { Err(self.unexpected()) }
    }

    fn next_is_number(&self) -> bool {
        let signs = usize::from(matches!(self.peek_syntax(0), "+" | "-"));
        matches!(self.peek(signs).kind, Kind::Integer | Kind::Number)
    }

    /// A number's text, with any minus sign.
    fn number(&mut self) -> Result<String> {
        let sign = self.consume_choice(&[("-", "-"), ("+", "")]).unwrap_or_default();
        match self.peek(0).kind {
            Kind::Integer | Kind::Number => Ok(format!("{sign}{}", self.take_text())),
            _ => Err(self.unexpected()),
        }
    }

    /// A whole number with any sign, which must fit its type.
    fn integer<T: std::str::FromStr>(&mut self) -> Result<T> {
        let sign = self.consume_choice(&[("-", "-"), ("+", "")]).unwrap_or_default();
        if self.peek(0).kind != Kind::Integer {
            return Err(self.unexpected());
        }
        let position = self.position();
        let text = format!("{sign}{}", self.take_text());
        text.parse()
            .map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range").at(position))
    }

    /// CASCADE, RESTRICT or neither.
    fn cascade(&mut self) -> bool {
        self.consume_choice(&[("cascade", true), ("restrict", false)]).unwrap_or(false)
    }
}
