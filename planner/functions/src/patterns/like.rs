//! LIKE and ILIKE.
//!
//! The `%`s cut a pattern into pieces of fixed length. The first piece must start the text and the
//! last must end it. Taking each one between at its earliest place never loses a match, so nothing
//! backtracks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use memchr::memmem::Finder;
use seine_types::ctype::Ctype;
use seine_types::{Result, Type, bail, err};

use crate::{Invocation, Operand, Table};

pub(super) fn declare(table: &mut Table) {
    for (name, negated) in [("~~", false), ("!~~", true)] {
        for signature in super::TESTS.iter().chain(&["bytea, bytea -> bool"]) {
            table.scalar(name, signature, move |call| like(call, negated, None));
        }
    }
    table.for_each_ctype(|table| {
        let ctype = table.ctype();
        for (name, negated) in [("~~*", false), ("!~~*", true)] {
            for signature in super::TESTS {
                table.scalar(name, signature, move |call| like(call, negated, Some(ctype)));
            }
        }
    });
    table.cell("like_escape", "text, text -> text", |row| {
        let pattern = with_backslashes(row.text(0).chars(), super::escape_character(row.text(1))?, '\\');
        Ok(String::from_iter(pattern).into())
    });
    table.cell("like_escape", "bytea, bytea -> bytea", |row| {
        if row.bytes(1).len() > 1 {
            bail!(INVALID_ESCAPE_SEQUENCE, "invalid escape string");
        }
        Ok(with_backslashes(row.bytes(0).iter().copied(), row.bytes(1).first().copied(), b'\\').into())
    });
}

/// Rewrites a pattern so that backslash is its escape character.
fn with_backslashes<T: Copy + Eq>(
    mut pattern: impl Iterator<Item = T>,
    escape: Option<T>,
    backslash: T,
) -> Vec<T> {
    let mut out = Vec::new();
    while let Some(unit) = pattern.next() {
        if Some(unit) == escape {
            out.push(backslash);
            out.extend(pattern.next());
        } else {
            out.extend((unit == backslash).then_some(backslash));
            out.push(unit);
        }
    }
    out
}

/// Literal runs, with one `_` between each and the next.
struct Piece {
    runs: Vec<Vec<u8>>,
    first_run: Finder<'static>,
}

struct Pattern {
    pieces: Vec<Piece>,
    /// Whether `_` is one byte, not one character.
    binary: bool,
    /// The pattern ends in a lone escape, which is an error for any text that gets that far.
    unfinished: bool,
}

impl Pattern {
    fn new(pattern: &[u8], binary: bool) -> Self {
        let (mut pieces, mut runs, mut run, mut unfinished) = (Vec::new(), Vec::new(), Vec::new(), false);
        let mut end_piece =
            |runs: Vec<Vec<u8>>| pieces.push(Piece { first_run: Finder::new(&runs[0]).into_owned(), runs });
        let mut bytes = pattern.iter();
        while let Some(&byte) = bytes.next() {
            match byte {
                b'\\' if bytes.len() > 0 => run.extend(bytes.next()),
                b'\\' => {
                    unfinished = true;
                    runs.extend([std::mem::take(&mut run), Vec::new()]);
                    end_piece(std::mem::take(&mut runs));
                }
                b'%' => {
                    runs.push(std::mem::take(&mut run));
                    end_piece(std::mem::take(&mut runs));
                }
                b'_' => runs.push(std::mem::take(&mut run)),
                _ => run.push(byte),
            }
        }
        runs.push(run);
        end_piece(runs);
        Self { pieces, binary, unfinished }
    }

    fn starts_character(&self, byte: u8) -> bool {
        self.binary || byte & 0xC0 != 0x80
    }

    fn strip_prefix<'a>(&self, piece: &Piece, mut text: &'a [u8]) -> Option<&'a [u8]> {
        for (position, run) in piece.runs.iter().enumerate() {
            if position > 0 {
                let rest = text.get(1..)?;
                text = &rest[rest.iter().take_while(|&&byte| !self.starts_character(byte)).count()..];
            }
            if !run.is_empty() {
                text = text.strip_prefix(run.as_slice())?;
            }
        }
        Some(text)
    }

    fn strip_suffix<'a>(&self, piece: &Piece, mut text: &'a [u8]) -> Option<&'a [u8]> {
        for (position, run) in piece.runs.iter().rev().enumerate() {
            if position > 0 {
                text = &text[..text.iter().rposition(|&byte| self.starts_character(byte))?];
            }
            if !run.is_empty() {
                text = text.strip_suffix(run.as_slice())?;
            }
        }
        Some(text)
    }

    /// What follows the earliest match of a piece.
    fn skip_past<'a>(&self, piece: &Piece, mut text: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            text = &text[piece.first_run.find(text)?..];
            if text.first().is_none_or(|&byte| self.starts_character(byte))
                && let Some(rest) = self.strip_prefix(piece, text)
            {
                return Some(rest);
            }
            text = text.get(1..)?;
        }
    }

    fn matches(&self, text: &[u8]) -> bool {
        match self.pieces.as_slice() {
            [first, between @ .., last] => self
                .strip_prefix(first, text)
                .and_then(|rest| self.strip_suffix(last, rest))
                .and_then(|rest| between.iter().try_fold(rest, |rest, piece| self.skip_past(piece, rest)))
                .is_some(),
            only => self.strip_prefix(&only[0], text).is_some_and(<[u8]>::is_empty),
        }
    }
}

fn bytes_of(operand: &Operand) -> BinaryViewArray {
    match operand.array.as_string_view_opt() {
        Some(text) => text.clone().to_binary_view(),
        None => operand.array.as_binary_view().clone(),
    }
}

/// ILIKE is LIKE on the lower case of both sides, by the rules of `any_case`.
fn like(call: &Invocation<'_>, negated: bool, any_case: Option<Ctype>) -> Result<ArrayRef> {
    let (subject, pattern) = (&call.arguments[0], &call.arguments[1]);
    let (texts, patterns) = (bytes_of(subject), bytes_of(pattern));
    let text_folding = any_case.zip(subject.array.as_string_view_opt());
    let pattern_folding = any_case.zip(pattern.array.as_string_view_opt());
    let compile = |row: usize| match pattern_folding {
        Some((ctype, patterns)) => Pattern::new(ctype.lower(patterns.value(row)).as_bytes(), false),
        None => Pattern::new(patterns.value(row), call.types[0] == Type::Bytea),
    };
    let mut lowered = String::new();
    let mut reached_escape = false;
    let mut test = |pattern: &Pattern, row: usize| {
        let matched = match text_folding {
            Some((ctype, texts)) => {
                lowered.clear();
                ctype.push_lower(texts.value(row), &mut lowered);
                pattern.matches(lowered.as_bytes())
            }
            None => pattern.matches(texts.value(row)),
        };
        reached_escape |= matched && pattern.unfinished;
        matched != negated
    };
    let results = if pattern.constant && patterns.is_valid(0) && !subject.constant {
        let pattern = compile(0);
        let bits = BooleanBuffer::collect_bool(call.rows, |row| texts.is_valid(row) && test(&pattern, row));
        BooleanArray::new(bits, texts.nulls().cloned())
    } else {
        let rows = (0..call.rows).map(|row| (subject.index(row), pattern.index(row)));
        rows.map(|(text, pattern)| {
            (texts.is_valid(text) && patterns.is_valid(pattern)).then(|| test(&compile(pattern), text))
        })
        .collect()
    };
    if reached_escape {
        return Err(err!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character"));
    }
    Ok(Arc::new(results))
}
