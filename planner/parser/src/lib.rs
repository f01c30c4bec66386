//! Turns SQL text into the syntax tree, by PostgreSQL 15's grammar.
//!
//! The lexer splits the whole text into tokens. A recursive-descent parser reads them with a few tokens of
//! lookahead, and parses operators by precedence climbing. It never backtracks, so its time is linear in the
//! length of the text. It also limits the tree's height, so that later stages may recurse over it.
//!
//! Text that is not SQL is a syntax error (42601). SQL that PostgreSQL has and Seine lacks is refused as
//! unsupported (0A000), so that a user can tell a typing mistake from a limit.

mod grammar;
mod lexer;
pub mod secret;
pub mod syntax;

use seine_types::Result;

use grammar::Parser;
use syntax::{Expr, QualifiedName, Query, Statement, TypeName, WithSource};

/// The statements of a text, without the empty ones.
pub fn statements(text: &str) -> Result<Vec<WithSource<Statement>>> {
    parse_all(text, |parser| {
        let mut statements = Vec::new();
        loop {
            while parser.consume(";") {}
            if parser.at_statement_end() {
                return Ok(statements);
            }
            statements.push(parser.sourced(Parser::statement)?);
            if !parser.at_statement_end() {
                return Err(parser.unexpected());
            }
        }
    })
    .map_err(|error| secret::without_password(error, text))
}

pub fn expression(text: &str) -> Result<Expr> {
    parse_all(text, Parser::expr)
}

pub fn query(text: &str) -> Result<Query> {
    parse_all(text, Parser::query)
}

pub fn type_name(text: &str) -> Result<TypeName> {
    parse_all(text, Parser::type_name)
}

/// A dotted name, as in a cast to regclass. Keywords need no quotes.
pub fn qualified_name(text: &str) -> Result<QualifiedName> {
    parse_all(text, |parser| {
        let first = parser.label()?;
        parser.rest_of_qualified_name(first)
    })
}

/// Applies a rule that must consume the whole text.
fn parse_all<'a, T>(text: &'a str, rule: impl FnOnce(&mut Parser<'a>) -> Result<T>) -> Result<T> {
    let mut parser = Parser::new(text)?;
    let node = rule(&mut parser)?;
    if parser.peek(0).kind == lexer::Kind::End { Ok(node) } else { Err(parser.unexpected()) }
}
