//! Errors kept as values, for rows that a query computes but may turn out not to need.
//!
//! The value is text: the five characters of the SQLSTATE, and then the message.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringViewArray, new_null_array};
use seine_functions::Operand;
use seine_types::{Error, Result, SqlState, Type};

use super::branch::Branch;
use super::{Chunk, Compiler, Node};
use crate::Expr;

const SQLSTATE_LENGTH: usize = 5;

impl Compiler<'_> {
    pub(super) fn catch(&mut self, attempted: &Expr) -> Result<Node> {
        let attempted = self.branch(attempted)?;
        let no_error = Operand::constant(new_null_array(&Type::Text.layout(), 1));
        Ok(Box::new(move |chunk| {
            if (attempted.node)(chunk).is_ok() {
                return Ok(no_error.clone());
            }
            let mut errors = Vec::with_capacity(chunk.rows);
            find_errors(&attempted, chunk, &Vec::from_iter(0..chunk.rows as u32), &mut errors)?;
            Ok(Operand::column(Arc::new(StringViewArray::from(errors))))
        }))
    }

    pub(super) fn rethrow(&mut self, error: &Expr, value: &Expr) -> Result<Node> {
        let error = self.node(error)?;
        let value = self.node(value)?;
        Ok(Box::new(move |chunk| {
            let errors = error(chunk)?.array;
            if errors.null_count() == errors.len() {
                return value(chunk);
            }
            let first = errors.as_string_view().iter().flatten().next().unwrap_or_default();
            let (code, message) = first.split_at_checked(SQLSTATE_LENGTH).unwrap_or_default();
            Err(Error::new(SqlState::from_code(code).unwrap_or(SqlState::INTERNAL_ERROR), message))
        }))
    }
}

/// Adds each row's error, or `None`, by bisection.
fn find_errors(
    attempted: &Branch,
    chunk: Chunk<'_>,
    rows: &[u32],
    errors: &mut Vec<Option<String>>,
) -> Result<()> {
    chunk.context.cancel.check()?;
    match attempted.on(chunk, rows) {
        Ok(_) => errors.extend(rows.iter().map(|_| None)),
        Err(error) if rows.len() == 1 => {
            errors.push(Some([error.state().code(), &error.fields().message].concat()))
        }
        Err(_) => {
            let (first, second) = rows.split_at(rows.len() / 2);
            find_errors(attempted, chunk, first, errors)?;
            find_errors(attempted, chunk, second, errors)?;
        }
    }
    Ok(())
}
