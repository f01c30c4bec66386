//! Turns SQL text into the syntax tree, by PostgreSQL 15's grammar.
//!
//! The lexer cuts the whole text into tokens, and a recursive descent reads them with a few tokens of
//! look-ahead. It never backs up, so its time is linear in the text. It also bounds the tree's height,
//! so that later stages may recurse over it.
//!
//! Text that is not SQL is a syntax error (42601). SQL that PostgreSQL has and Seine lacks is refused as
//! unsupported (0A000), so that a user can tell a typing mistake from a limit.

mod alter;
mod call;
mod change;
mod copy;
mod create;
mod expr;
mod flow;
mod from;
mod lexer;
mod operand;
mod parser;
mod query;
mod quoted;
mod role;
pub mod secret;
mod session;
mod statement;
pub mod syntax;
mod table;
mod type_name;

use seine_types::Result;

use parser::Parser;
use syntax::{Expr, QualifiedName, Query, Sourced, Statement, TypeName};

/// The statements of a text, without the empty ones.
pub fn statements(text: &str) -> Result<Vec<Sourced<Statement>>> {
    whole(text, |parser| {
        let mut statements = Vec::new();
        loop {
            while parser.eat(";") {}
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
    whole(text, Parser::expr)
}

pub fn query(text: &str) -> Result<Query> {
    whole(text, Parser::query)
}

pub fn type_name(text: &str) -> Result<TypeName> {
    whole(text, Parser::type_name)
}

/// A dotted name, as in a cast to regclass. Keywords need no quotes.
pub fn qualified_name(text: &str) -> Result<QualifiedName> {
    whole(text, |parser| {
        let first = parser.label()?;
        parser.rest_of_qualified_name(first)
    })
}

fn whole<'a, T>(text: &'a str, rule: impl FnOnce(&mut Parser<'a>) -> Result<T>) -> Result<T> {
    let mut parser = Parser::new(text)?;
    let node = rule(&mut parser)?;
    if parser.peek(0).kind == lexer::Kind::End { Ok(node) } else { Err(parser.unexpected()) }
}
