//! Errors kept as values, for rows that a query computes but may turn out not to need.
//!
//! The value is text: the five characters of the SQLSTATE, and then the message.

use std::sync::Arc;

use arrow::array::{StringViewArray, new_null_array};
use seine_functions::Operand;
use seine_types::{Result, Type};

use super::branch::Branch;
use super::{Chunk, Compiler, Node};
use crate::Expr;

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
