//! LIKE and ILIKE.
//!
//! The `%`s cut a pattern into pieces of fixed length. The first piece must start the text and the
//! last must end it. Taking each one between at its earliest place never loses a match, so nothing
//! backtracks.

use arrow::array::ArrayRef;
use memchr::memmem::Finder;
use seine_types::ctype::Ctype;
use seine_types::{Cancel, Result, Type, bail};

use crate::{FunctionRegistry, FunctionTag, Invocation};

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for (name, negated, tag) in [("~~", false, Some(FunctionTag::Like)), ("!~~", true, None)] {
        for signature in super::TESTS.iter().chain(&["bytea, bytea -> bool"]) {
            registry.scalar(name, signature, move |call| like(call, negated)).tag(tag).compares_bytes();
        }
    }
    registry.for_each_ctype(|registry| {
        let ctype = registry.ctype();
        for (name, negated) in [("~~*", false), ("!~~*", true)] {
            for signature in super::TESTS {
                registry.scalar(name, signature, move |call| ilike(call, negated, ctype));
            }
        }
    });
    registry.scalar(
        "like_escape",
        "text, text -> text",
        kernel!(|pattern: &str, escape: &str| {
            Ok(String::from_iter(with_backslashes(pattern.chars(), super::escape_character(escape)?, '\\')))
        }),
    );
    registry.scalar(
        "like_escape",
        "bytea, bytea -> bytea",
        kernel!(|pattern: &[u8], escape: &[u8]| {
            if escape.len() > 1 {
                bail!(INVALID_ESCAPE_SEQUENCE, "invalid escape string");
            }
            Ok(with_backslashes(pattern.iter().copied(), escape.first().copied(), b'\\'))
        }),
    );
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
struct FixedPiece {
    runs: Vec<Vec<u8>>,
    first_run: Finder<'static>,
}

struct LikePattern {
    pieces: Vec<FixedPiece>,
    /// Whether `_` is one byte, not one character.
    binary: bool,
    /// The pattern ends in a lone escape, which is an error for any text that gets that far.
    unfinished: bool,
}

impl LikePattern {
    fn new(pattern: &[u8], binary: bool) -> Self {
        let mut pieces = Vec::new();
        let mut runs = Vec::new();
        let mut run = Vec::new();
        let mut unfinished = false;
        let mut end_piece = |runs: Vec<Vec<u8>>| {
            pieces.push(FixedPiece { first_run: Finder::new(&runs[0]).into_owned(), runs })
        };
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

    fn strip_prefix<'a>(&self, piece: &FixedPiece, mut text: &'a [u8]) -> Option<&'a [u8]> {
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

    fn strip_suffix<'a>(&self, piece: &FixedPiece, mut text: &'a [u8]) -> Option<&'a [u8]> {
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

    /// What follows the earliest match of a piece. One with a `_` can fail late at every place, so this gives up
    /// on a cancel.
    fn skip_past<'a>(&self, piece: &FixedPiece, mut text: &'a [u8], cancel: &Cancel) -> Option<&'a [u8]> {
        loop {
            text = &text[piece.first_run.find(text)?..];
            if text.first().is_none_or(|&byte| self.starts_character(byte))
                && let Some(rest) = self.strip_prefix(piece, text)
            {
                return Some(rest);
            }
            text = text.get(1..).filter(|_| !cancel.is_raised())?;
        }
    }

    #[inline]
    fn test(&self, text: &[u8], cancel: &Cancel) -> Result<bool> {
        let matched = self.matches(text, cancel);
        cancel.check()?;
        if matched && self.unfinished {
            bail!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character");
        }
        Ok(matched)
    }

    #[inline]
    fn matches(&self, text: &[u8], cancel: &Cancel) -> bool {
        match self.pieces.as_slice() {
            [first, between @ .., last] => self
                .strip_prefix(first, text)
                .and_then(|rest| self.strip_suffix(last, rest))
                .and_then(|rest| {
                    between.iter().try_fold(rest, |rest, piece| self.skip_past(piece, rest, cancel))
                })
                .is_some(),
            only => self.strip_prefix(&only[0], text).is_some_and(<[u8]>::is_empty),
        }
    }
}

fn like(call: &Invocation<'_>, negated: bool) -> Result<ArrayRef> {
    let binary = call.types[0] == Type::Bytea;
    let mut compiled = call.prepare(1, |pattern: &[u8]| Ok(LikePattern::new(pattern, binary)));
    let mut test = |text: &[u8], pattern: &[u8]| -> Result<bool> {
        Ok(compiled.get(pattern)?.test(text, &call.context.cancel)? != negated)
    };
    if binary {
        return call.map(|(bytes, pattern)| test(bytes, pattern));
    }
    call.map(|(text, pattern): (&str, &str)| test(text.as_bytes(), pattern.as_bytes()))
}

/// ILIKE is LIKE on the lower case of both sides.
fn ilike(call: &Invocation<'_>, negated: bool, ctype: Ctype) -> Result<ArrayRef> {
    let mut compiled =
        call.prepare(1, |pattern: &str| Ok(LikePattern::new(ctype.lower(pattern).as_bytes(), false)));
    let mut lowered = String::new();
    call.map(|(text, pattern): (&str, &str)| {
        lowered.clear();
        ctype.push_lower(text, &mut lowered);
        Ok(compiled.get(pattern)?.test(lowered.as_bytes(), &call.context.cancel)? != negated)
    })
}
