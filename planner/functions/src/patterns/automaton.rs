//! The finite automata of `regex-automata`, each with the scratch space that its searches need.

use std::ops::Range;

use regex_automata::nfa::thompson::pikevm::{self, PikeVM};
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input, MatchKind, meta};
use seine_types::{Error, Result, err};

use super::tree::Match;

/// Room for a few Unicode classes at the greatest repetition count, as in `\w{1,255}`.
pub(super) const MAX_AUTOMATON_BYTES: usize = 64 << 20;

pub(super) fn too_complex<E>(_: E) -> Error {
    err!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: regular expression is too complex")
}

fn compile(syntax: &str, kind: MatchKind) -> Result<meta::Regex> {
    let config = meta::Config::new().match_kind(kind).nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
    meta::Builder::new().configure(config).build(syntax).map_err(too_complex)
}

/// A regex whose anchored searches give the longest match.
pub(super) fn longest_regex(syntax: &str) -> Result<meta::Regex> {
    compile(syntax, MatchKind::All)
}

fn captured(captures: &Captures) -> Option<Match> {
    let span = |number| captures.get_group(number).map(|span| span.range());
    Some(Match { whole: span(0)?, groups: (1..captures.group_len()).map(span).collect() })
}

pub(super) fn without_groups(whole: Range<usize>) -> Match {
    Match { whole, groups: Vec::new() }
}

pub(super) struct Automaton {
    regex: meta::Regex,
    cache: meta::Cache,
    captures: Captures,
}

impl Automaton {
    fn new(regex: meta::Regex) -> Self {
        Self { cache: regex.create_cache(), captures: regex.create_captures(), regex }
    }

    /// One that takes the first alternative that works.
    pub(super) fn leftmost_first(syntax: &str) -> Result<Self> {
        compile(syntax, MatchKind::LeftmostFirst).map(Self::new)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.regex.memory_usage() + self.cache.memory_usage()
    }

    #[inline]
    pub(super) fn is_match(&mut self, text: &str) -> bool {
        self.regex.search_half_with(&mut self.cache, &Input::new(text).earliest(true)).is_some()
    }

    #[inline]
    pub(super) fn find(&mut self, input: &Input<'_>, wants_groups: bool) -> Option<Match> {
        if !wants_groups {
            return Some(without_groups(self.regex.search_with(&mut self.cache, input)?.range()));
        }
        self.regex.search_captures_with(&mut self.cache, input, &mut self.captures);
        captured(&self.captures)
    }
}

/// Finds where a match ends, given where it starts.
pub(super) enum EndSearch {
    Longest(Box<Automaton>),
    Shortest(PikeVM, Box<pikevm::Cache>),
}

impl EndSearch {
    pub(super) fn new(syntax: &str, shortest: bool) -> Result<Self> {
        if shortest {
            let machine = PikeVM::new(syntax).map_err(too_complex)?;
            let cache = Box::new(machine.create_cache());
            return Ok(Self::Shortest(machine, cache));
        }
        Ok(Self::Longest(Box::new(Automaton::new(longest_regex(syntax)?))))
    }

    pub(super) fn memory_bytes(&self) -> usize {
        match self {
            Self::Longest(automaton) => automaton.memory_bytes(),
            Self::Shortest(machine, cache) => machine.get_nfa().memory_usage() + cache.memory_usage(),
        }
    }

    pub(super) fn run(&mut self, text: &str, start: usize, wants_groups: bool) -> Option<Match> {
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        match self {
            Self::Longest(automaton) if wants_groups => automaton.find(&input, true),
            Self::Longest(automaton) => {
                let end = automaton.regex.search_half_with(&mut automaton.cache, &input)?;
                Some(without_groups(start..end.offset()))
            }
            Self::Shortest(machine, cache) => {
                let mut captures = machine.create_captures();
                machine.search(cache, &input.earliest(true), &mut captures);
                captured(&captures)
            }
        }
    }
}
