//! Shares a match out among a pattern's groups, where alternatives leave more than one way.
//!
//! Each part of the pattern, from the left, takes as much as it can (or as little, if lazy) while
//! the parts after it can still match the rest. So `(Mr|Mrs)(.*)` finds "Mrs" in "Mrs Lee".

use std::ops::Range;

use regex_automata::{Anchored, Input, meta};
use seine_types::Result;

use super::automaton::longest_regex;
use super::translate::Translation;
use super::tree::Subject;

pub(super) struct Parts(Vec<Part>);

struct Part {
    own: meta::Regex,
    following: meta::Regex,
    shortest: bool,
}

fn longest_end(regex: &meta::Regex, text: &str, span: Range<usize>) -> Option<usize> {
    Some(regex.search_half(&Input::new(text).range(span).anchored(Anchored::Yes))?.offset())
}

impl Parts {
    pub(super) fn new(Translation { syntax, parts, .. }: &Translation) -> Result<Self> {
        let ends = parts.iter().skip(1).map(|&(start, _)| start).chain([syntax.len()]);
        let parts = parts.iter().zip(ends).map(|(&(start, shortest), end)| {
            Ok(Part {
                own: longest_regex(&syntax[start..end])?,
                following: longest_regex(&syntax[end..])?,
                shortest,
            })
        });
        parts.collect::<Result<_>>().map(Self)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.0.iter().map(|part| part.own.memory_usage() + part.following.memory_usage()).sum()
    }

    pub(super) fn groups(
        &self,
        Subject { text, cancel }: Subject<'_>,
        mut rest: Range<usize>,
    ) -> Option<Vec<Option<Range<usize>>>> {
        let mut groups = Vec::new();
        for Part { own, following, shortest } in &self.0 {
            let lets_rest_match =
                |&end: &usize| longest_end(following, text, end..rest.end) == Some(rest.end);
            let end = if *shortest {
                let ends = (rest.start..=rest.end)
                    .take_while(|_| !cancel.is_raised())
                    .filter(|&end| text.is_char_boundary(end));
                ends.filter(lets_rest_match)
                    .find(|&end| longest_end(own, text, rest.start..end) == Some(end))?
            } else {
                let shorter = |&end: &usize| {
                    (end > rest.start && !cancel.is_raised())
                        .then(|| longest_end(own, text, rest.start..end - 1))?
                };
                std::iter::successors(longest_end(own, text, rest.clone()), shorter).find(lets_rest_match)?
            };
            let mut captures = own.create_captures();
            own.search_captures(
                &Input::new(text).range(rest.start..end).anchored(Anchored::Yes),
                &mut captures,
            );
            groups.extend(captures.iter().skip(1).map(|span| span.map(|span| span.range())));
            rest.start = end;
        }
        Some(groups)
    }
}
