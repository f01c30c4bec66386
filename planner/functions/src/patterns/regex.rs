//! Runs regular expressions by PostgreSQL's rule for choosing among matches.
//!
//! Rust's engines take the first alternative that works. PostgreSQL takes, of the matches that start
//! earliest, the longest, or the shortest if the pattern's first quantifier is lazy. So one search
//! finds where the match starts, and a second, anchored there, finds where it ends. Patterns whose
//! groups nest or repeat, or that look around or refer back, leave the second search to [`super::tree`].

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use regex_automata::nfa::thompson::pikevm::{Cache, PikeVM};
use regex_automata::{Anchored, Input, MatchKind, meta};
use seine_types::ctype::Ctype;
use seine_types::{Error, Result, err};

use super::groups::Parts;
use super::repertoire::Repertoire;
use super::translate::{Flags, Settings, Translation, translate};
use super::tree::Places;

/// How many compiled patterns each thread keeps.
const KEPT_PATTERNS: usize = 32;
/// Room for a few Unicode classes at the greatest repetition count, as in `\w{1,255}`.
const MAX_AUTOMATON_BYTES: usize = 64 << 20;

thread_local! {
    /// The most recently used comes first.
    static RECENT: RefCell<Vec<Rc<Regex>>> = const { RefCell::new(Vec::new()) };
}

/// Spans are in bytes.
pub(super) struct Match {
    pub(super) whole: Range<usize>,
    pub(super) groups: Vec<Option<Range<usize>>>,
}

impl Match {
    /// Group 0 is the whole match.
    pub(super) fn group(&self, number: usize) -> Option<Range<usize>> {
        match number.checked_sub(1) {
            Some(index) => self.groups.get(index)?.clone(),
            None => Some(self.whole.clone()),
        }
    }

    fn from_spans(mut spans: impl Iterator<Item = Option<Range<usize>>>) -> Option<Self> {
        Some(Self { whole: spans.next()??, groups: spans.collect() })
    }
}

pub(super) struct Regex {
    pattern: String,
    settings: Settings,
    translation: Translation,
    is_flat: bool,
    engine: Engine,
    /// The same pattern for the common and the full repertoire, compiled on first use.
    wider: [OnceCell<Result<Rc<Regex>>>; 2],
}

enum Engine {
    /// The second search is compiled on first use, since a mere test never needs it.
    Automata { start: meta::Regex, end: OnceCell<Result<(EndSearch, Parts)>> },
    /// For back references and lookaround.
    Backtracking(fancy_regex::Regex),
}

enum EndSearch {
    Longest(meta::Regex),
    Shortest(PikeVM, Box<RefCell<Cache>>),
}

fn too_complex<E>(_: E) -> Error {
    err!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: regular expression is too complex")
}

fn automaton(syntax: &str, kind: MatchKind) -> Result<meta::Regex> {
    let config = meta::Config::new().match_kind(kind).nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
    meta::Builder::new().configure(config).build(syntax).map_err(too_complex)
}

/// A regex whose anchored searches give the longest match.
pub(super) fn longest_regex(syntax: &str) -> Result<meta::Regex> {
    automaton(syntax, MatchKind::All)
}

impl EndSearch {
    fn new(translation: &Translation) -> Result<Self> {
        if translation.shortest {
            let machine = PikeVM::new(&translation.syntax).map_err(too_complex)?;
            let cache = Box::new(RefCell::new(machine.create_cache()));
            return Ok(Self::Shortest(machine, cache));
        }
        longest_regex(&translation.syntax).map(Self::Longest)
    }

    fn run(&self, text: &str, start: usize) -> Option<Match> {
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        let mut captures;
        match self {
            Self::Longest(regex) => {
                captures = regex.create_captures();
                regex.search_captures(&input, &mut captures);
            }
            Self::Shortest(machine, cache) => {
                captures = machine.create_captures();
                machine.search(&mut cache.borrow_mut(), &input.earliest(true), &mut captures);
            }
        }
        Match::from_spans(captures.iter().map(|span| span.map(|span| span.range())))
    }
}

impl Regex {
    /// A pattern that is compiled for searching `text`, and no other.
    pub(super) fn get(pattern: &str, flags: Flags, ctype: Ctype, text: &str) -> Result<Rc<Self>> {
        let narrowest = Self::recent(pattern, Settings { flags, ctype, repertoire: Repertoire::Ascii })?;
        let repertoire = Repertoire::of(text, narrowest.translation.widest);
        let wider = match repertoire {
            Repertoire::Ascii => return Ok(narrowest),
            Repertoire::Common => &narrowest.wider[0],
            Repertoire::Full => &narrowest.wider[1],
        };
        wider
            .get_or_init(|| Self::compile(pattern, Settings { flags, ctype, repertoire }).map(Rc::new))
            .clone()
    }

    fn recent(pattern: &str, settings: Settings) -> Result<Rc<Self>> {
        RECENT.with_borrow_mut(|recent| {
            match recent.iter().position(|regex| regex.settings == settings && regex.pattern == pattern) {
                Some(position) => recent[..=position].rotate_right(1),
                None => {
                    recent.insert(0, Rc::new(Self::compile(pattern, settings)?));
                    recent.truncate(KEPT_PATTERNS);
                }
            }
            Ok(recent[0].clone())
        })
    }

    fn compile(pattern: &str, settings: Settings) -> Result<Self> {
        let translation = translate(pattern, settings)?;
        let engine = if translation.backtracks {
            let unsupported = |cause| err!(FEATURE_NOT_SUPPORTED, "unsupported regular expression: {cause}");
            let built = fancy_regex::RegexBuilder::new(&translation.syntax)
                .delegate_size_limit(MAX_AUTOMATON_BYTES)
                .build();
            Engine::Backtracking(built.map_err(unsupported)?)
        } else {
            Engine::Automata {
                start: automaton(&translation.syntax, MatchKind::LeftmostFirst)?,
                end: OnceCell::new(),
            }
        };
        Ok(Self {
            pattern: pattern.to_owned(),
            settings,
            is_flat: translation.tree.is_flat(),
            translation,
            engine,
            wider: Default::default(),
        })
    }

    pub(super) fn is_match(&self, text: &str) -> Result<bool> {
        match &self.engine {
            Engine::Automata { start, .. } if self.translation.omits_boundaries => {
                Ok(!self.true_starts(start, text, 0).is_empty())
            }
            Engine::Automata { start, .. } => Ok(start.is_match(text)),
            Engine::Backtracking(_) if self.translation.tree.refers_back => Ok(self.find(text, 0)?.is_some()),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(too_complex),
        }
    }

    /// The first match at or after a byte. Anchors and lookbehind still see the text before it.
    pub(super) fn find(&self, text: &str, from: usize) -> Result<Option<Match>> {
        self.search(text, from, self.may_miss_repeats(text))
    }

    /// The backtracking engine takes a back reference to be as many bytes long as its group, but the two
    /// cases of a few letters, such as `İ` and `i`, differ in length.
    fn may_miss_repeats(&self, text: &str) -> bool {
        let changes_length = |c: char| self.settings.ctype.to_lower(c).len_utf8() != c.len_utf8();
        self.translation.tree.refers_back && self.translation.any_case && text.chars().any(changes_length)
    }

    fn search(&self, text: &str, from: usize, tries_every_start: bool) -> Result<Option<Match>> {
        let Translation { tree, groups, .. } = &self.translation;
        match &self.engine {
            _ if self.translation.omits_boundaries => Ok(self.find_all(text, from, 1)?.pop()),
            Engine::Automata { start, end } => {
                let Some(first) = start.find(Input::new(text).range(from..)) else { return Ok(None) };
                if !self.is_flat {
                    return Ok(tree.match_at(text, first.start(), *groups));
                }
                let compile = || Ok((EndSearch::new(&self.translation)?, Parts::new(&self.translation)?));
                let (end, parts) = end.get_or_init(compile).as_ref().map_err(Error::clone)?;
                Ok(end.run(text, first.start()).map(|Match { whole, groups }| {
                    let shared =
                        parts.groups(text, whole.clone()).filter(|shared| shared.len() == groups.len());
                    Match { whole, groups: shared.unwrap_or(groups) }
                }))
            }
            Engine::Backtracking(_) if tries_every_start => {
                let mut starts = (from..=text.len()).filter(|&at| text.is_char_boundary(at));
                Ok(starts.find_map(|start| tree.match_at(text, start, *groups)))
            }
            Engine::Backtracking(regex) => {
                // The engines disagree on a few back references, and then the search goes on from the next character.
                let mut from = from;
                while from <= text.len()
                    && let Some(first) = regex.find_from_pos(text, from).map_err(too_complex)?
                {
                    if let Some(found) = tree.match_at(text, first.start(), *groups) {
                        return Ok(Some(found));
                    }
                    from = first.start() + text[first.start()..].chars().next().map_or(1, char::len_utf8);
                }
                Ok(None)
            }
        }
    }

    /// Every byte from `from` on at which a match starts, where `candidates` lacks the word boundaries.
    fn true_starts(&self, candidates: &meta::Regex, text: &str, from: usize) -> Places {
        let first = (from <= text.len()).then(|| candidates.find(Input::new(text).range(from..))).flatten();
        first.map_or_else(Places::new, |first| self.translation.tree.starts(text, first.start()))
    }

    /// Up to `limit` matches that do not overlap. An empty one may come straight after another.
    pub(super) fn find_all(&self, text: &str, mut from: usize, limit: usize) -> Result<Vec<Match>> {
        let Translation { tree, groups, omits_boundaries, .. } = &self.translation;
        let starts = match &self.engine {
            Engine::Automata { start, .. } if *omits_boundaries => Some(self.true_starts(start, text, from)),
            _ => None,
        };
        let tries_every_start = self.may_miss_repeats(text);
        let find = |from: usize| match &starts {
            Some(starts) => {
                Ok(starts.range(from..).next().and_then(|&start| tree.match_at(text, start, *groups)))
            }
            None => self.search(text, from, tries_every_start),
        };
        let mut all = Vec::new();
        while all.len() < limit
            && from <= text.len()
            && let Some(found) = find(from)?
        {
            from = found.whole.end;
            if found.whole.is_empty() {
                from += text[from..].chars().next().map_or(1, char::len_utf8);
            }
            all.push(found);
        }
        Ok(all)
    }
}
