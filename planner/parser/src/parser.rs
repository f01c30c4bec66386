//! The parser's place in the tokens, and the small rules that all others are made of.
//!
//! Rules match *phrases*: keywords in lower case and symbols, parted by single spaces.

use seine_types::keywords::KeywordCategory;
use seine_types::{Error, Result, err};

use crate::lexer::{self, Kind, Token};
use crate::syntax::{Name, NewTable, QualifiedName, Sourced, Span};

/// The greatest height of a syntax tree. Later stages recurse over it.
const MAX_NESTING: usize = 1000;
/// An operator takes little stack in those stages, and a sum may have a term for every column of a
/// table. So this many operators in a chain count as one level.
const OPERATORS_PER_LEVEL: usize = 4;

/// One level of nesting never needs more stack than this, even in a debug build.
const STACK_MARGIN_BYTES: usize = 256 << 10;
const STACK_GROWTH_BYTES: usize = 4 << 20;

pub(super) struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token<'a>>,
    next: usize,
    /// How many nested rules are running. This and `reach` are counted in operators.
    depth: usize,
    /// How deep the tree of the innermost of them reaches, counted from the root.
    reach: usize,
    /// Set while the next SELECT is one that may say INTO.
    pub(super) into_allowed: bool,
    pub(super) into: Option<NewTable>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str) -> Result<Self> {
        Ok(Self {
            text,
            tokens: lexer::tokens(text)?,
            next: 0,
            depth: 0,
            reach: 0,
            into_allowed: false,
            into: None,
        })
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token<'a> {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    /// The keyword or symbol so many tokens ahead, or "" for anything else.
    pub(super) fn word(&self, ahead: usize) -> &str {
        self.peek(ahead).syntax()
    }

    pub(super) fn position(&self) -> usize {
        self.peek(0).start
    }

    /// From `start` to the end of the last token taken.
    pub(super) fn span_from(&self, start: usize) -> Span {
        Span { start, end: self.tokens[self.next.saturating_sub(1)].end.max(start) }
    }

    pub(super) fn skip(&mut self, tokens: usize) {
        self.next = (self.next + tokens).min(self.tokens.len() - 1);
    }

    pub(super) fn take_text(&mut self) -> String {
        let text = self.peek(0).text.as_ref().to_owned();
        self.skip(1);
        text
    }

    /// How many tokens the phrase takes, if it comes next.
    fn measure(&self, phrase: &str) -> Option<usize> {
        let mut rest = phrase.as_bytes();
        let mut tokens = 0;
        loop {
            let after = rest.strip_prefix(self.word(tokens).as_bytes())?;
            tokens += 1;
            match after {
                [] => return Some(tokens),
                [b' ', tail @ ..] => rest = tail,
                _ => return None,
            }
        }
    }

    pub(super) fn sees(&self, phrase: &str) -> bool {
        self.measure(phrase).is_some()
    }

    pub(super) fn eat(&mut self, phrase: &str) -> bool {
        self.measure(phrase).inspect(|&tokens| self.skip(tokens)).is_some()
    }

    pub(super) fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub(super) fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) || phrase.split(' ').all(|word| self.eat(word)) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    /// Takes the first of the phrases that comes next, and gives its value.
    pub(super) fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|(_, value)| *value)
    }

    pub(super) fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.choose(choices).ok_or_else(|| self.unexpected())
    }

    pub(super) fn at_statement_end(&self) -> bool {
        self.peek(0).kind == Kind::End || self.sees(";")
    }

    pub(super) fn unexpected(&self) -> Error {
        let token = self.peek(0);
        match token.kind {
            Kind::End => err!(SYNTAX_ERROR, "syntax error at end of input"),
            _ => err!(SYNTAX_ERROR, "syntax error at or near \"{}\"", &self.text[token.start..token.end]),
        }
        .at(token.start)
    }

    pub(super) fn unsupported(&self, feature: &str) -> Error {
        err!(FEATURE_NOT_SUPPORTED, "{feature} is not supported").at(self.position())
    }

    /// Fails as unsupported if one of the phrases comes next. The message names it after `prefix`.
    pub(super) fn refuse(&self, prefix: &str, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.sees(phrase)) {
            Some(phrase) => Err(self.unsupported(&format!("{prefix}{}", phrase.to_uppercase()))),
            None => Ok(()),
        }
    }

    /// Runs a rule that may recurse.
    pub(super) fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer_reach = std::mem::replace(&mut self.reach, self.depth);
        self.depth += OPERATORS_PER_LEVEL;
        self.deepen()?;
        let node = stacker::maybe_grow(STACK_MARGIN_BYTES, STACK_GROWTH_BYTES, || rule(self));
        self.depth -= OPERATORS_PER_LEVEL;
        self.reach = self.reach.max(outer_reach);
        node
    }

    /// Counts a node that a loop puts above what it has parsed so far, as in a chain of joins.
    pub(super) fn deepen(&mut self) -> Result<()> {
        self.reach += OPERATORS_PER_LEVEL - 1;
        self.count_operator()
    }

    pub(super) fn count_operator(&mut self) -> Result<()> {
        self.reach += 1;
        if self.reach <= MAX_NESTING * OPERATORS_PER_LEVEL {
            return Ok(());
        }
        let error =
            err!(STATEMENT_TOO_COMPLEX, "statement is too deeply nested: the limit is {MAX_NESTING} levels");
        let detail = format!(
            "Each parenthesis, call, join and subquery is a level, and so is a chain of {OPERATORS_PER_LEVEL} operators."
        );
        Err(error.detail(detail).at(self.position()))
    }

    pub(super) fn sourced<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<Sourced<T>> {
        let start = self.position();
        let node = rule(self)?;
        Ok(self.with_source(node, start))
    }

    pub(super) fn with_source<T>(&self, node: T, start: usize) -> Sourced<T> {
        Sourced { node, text: self.text[start..self.span_from(start).end].to_owned(), start }
    }

    /// Runs the rule if the phrase introduces it.
    pub(super) fn after<T>(&mut self, phrase: &str, rule: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.eat(phrase) { rule(self).map(Some) } else { Ok(None) }
    }

    /// One or more items, parted by commas.
    pub(super) fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list if the phrase introduces one, else no items.
    pub(super) fn list_after<T>(&mut self, phrase: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.eat(phrase) { self.list(item) } else { Ok(Vec::new()) }
    }

    pub(super) fn enclosed<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let node = rule(self)?;
        self.expect(")")?;
        Ok(node)
    }

    pub(super) fn enclosed_list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.enclosed(|parser| parser.list(item))
    }

    pub(super) fn optional_enclosed_list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.sees("(") { self.enclosed_list(item) } else { Ok(Vec::new()) }
    }

    /// How freely the next token serves as a name, if it is a word or a quoted name.
    pub(super) fn category(&self) -> Option<KeywordCategory> {
        match self.peek(0).kind {
            Kind::Word { category, .. } => Some(category),
            Kind::QuotedName => Some(KeywordCategory::Unreserved),
            _ => None,
        }
    }

    pub(super) fn sees_name(&self) -> bool {
        matches!(self.category(), Some(KeywordCategory::Unreserved | KeywordCategory::ColumnName))
    }

    pub(super) fn sees_function_name(&self) -> bool {
        matches!(self.category(), Some(KeywordCategory::Unreserved | KeywordCategory::TypeOrFunctionName))
    }

    /// The name of a column, a table or most other things.
    pub(super) fn name(&mut self) -> Result<Name> {
        if self.sees_name() { self.label() } else { Err(self.unexpected()) }
    }

    pub(super) fn unreserved_name(&mut self) -> Result<Name> {
        if self.category() == Some(KeywordCategory::Reserved) { Err(self.unexpected()) } else { self.label() }
    }

    /// A name in a place where even a reserved word will do.
    pub(super) fn label(&mut self) -> Result<Name> {
        self.category().ok_or_else(|| self.unexpected())?;
        let span = Span { start: self.position(), end: self.peek(0).end };
        Ok(Name { text: self.take_text(), span })
    }

    pub(super) fn dotted_name(&mut self) -> Result<Vec<Name>> {
        let first = self.name()?;
        self.rest_of_dotted_name(first)
    }

    /// Stops before `.*`.
    pub(super) fn rest_of_dotted_name(&mut self, first: Name) -> Result<Vec<Name>> {
        let mut parts = vec![first];
        while !self.sees(". *") && self.eat(".") {
            parts.push(self.label()?);
        }
        Ok(parts)
    }

    pub(super) fn qualified_name(&mut self) -> Result<QualifiedName> {
        let parts = self.dotted_name()?;
        self.qualify(parts)
    }

    pub(super) fn rest_of_qualified_name(&mut self, first: Name) -> Result<QualifiedName> {
        let parts = self.rest_of_dotted_name(first)?;
        self.qualify(parts)
    }

    pub(super) fn qualify(&self, mut parts: Vec<Name>) -> Result<QualifiedName> {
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
    pub(super) fn column_of_table(&mut self) -> Result<(QualifiedName, Name)> {
        let mut parts = self.dotted_name()?;
        match parts.pop() {
            Some(column) if !parts.is_empty() => Ok((self.qualify(parts)?, column)),
            _ => Err(err!(SYNTAX_ERROR, "column name must be qualified")),
        }
    }

    /// A table's name, with any ONLY or `*`. They mean nothing, since no table inherits.
    pub(super) fn relation(&mut self) -> Result<QualifiedName> {
        if self.eat("only") {
            return if self.sees("(") { self.enclosed(Self::qualified_name) } else { self.qualified_name() };
        }
        let name = self.qualified_name()?;
        self.eat("*");
        Ok(name)
    }

    pub(super) fn sees_string(&self) -> bool {
        self.peek(0).kind == Kind::String
    }

    pub(super) fn string(&mut self) -> Result<String> {
        if self.sees_string() { Ok(self.take_text()) } else { Err(self.unexpected()) }
    }

    pub(super) fn sees_number(&self) -> bool {
        let signs = usize::from(matches!(self.word(0), "+" | "-"));
        matches!(self.peek(signs).kind, Kind::Integer | Kind::Number)
    }

    /// A number's text, with any minus sign.
    pub(super) fn number(&mut self) -> Result<String> {
        let sign = self.choose(&[("-", "-"), ("+", "")]).unwrap_or_default();
        match self.peek(0).kind {
            Kind::Integer | Kind::Number => Ok(format!("{sign}{}", self.take_text())),
            _ => Err(self.unexpected()),
        }
    }

    /// A whole number with any sign, which must fit its type.
    pub(super) fn integer<T: std::str::FromStr>(&mut self) -> Result<T> {
        let sign = self.choose(&[("-", "-"), ("+", "")]).unwrap_or_default();
        if self.peek(0).kind != Kind::Integer {
            return Err(self.unexpected());
        }
        let position = self.position();
        let text = format!("{sign}{}", self.take_text());
        text.parse()
            .map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range").at(position))
    }

    /// CASCADE, RESTRICT or neither.
    pub(super) fn cascade(&mut self) -> bool {
        self.choose(&[("cascade", true), ("restrict", false)]).unwrap_or(false)
    }
}
