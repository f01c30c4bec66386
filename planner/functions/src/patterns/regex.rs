//! Runs regular expressions by PostgreSQL's rule for choosing among matches.
//!
//! Rust's engines take the first alternative that works. PostgreSQL takes, of the matches that start
//! earliest, the longest, or the shortest if the pattern's first quantifier is lazy. So one search
//! finds where the match starts, and a second, anchored there, finds where it ends. An unambiguous pattern needs
//! only the first. Patterns that look around or refer back, or whose groups nest or repeat, leave the second
//! search to [`super::tree`].

use std::ops::Range;

use regex_automata::Input;
use seine_types::ctype::Ctype;
use seine_types::{Result, err};

use super::automaton::{Automaton, EndSearch, MAX_AUTOMATON_BYTES, too_complex, without_groups};
use super::groups::Parts;
use super::repertoire::Repertoire;
use super::translate::{Settings, Translation, translate};
use super::tree::{Match, Places, Subject};

pub(super) struct Regex {
    translation: Translation,
    ctype: Ctype,
    is_flat: bool,
    is_unambiguous: bool,
    class: Option<AsciiClass>,
    engine: Engine,
}

enum Engine {
    /// The second search and its parts are compiled on first use, since a mere test never needs them.
    Automata { start: Box<Automaton>, end: Option<EndSearch>, parts: Option<Parts> },
    /// For back references and lookaround.
    Backtracking(fancy_regex::Regex),
}

/// A pattern such as `[0-9]+` or `\s`, which a table finds in ASCII text.
struct AsciiClass {
    members: [bool; 128],
    repeats: bool,
}

impl AsciiClass {
    #[inline]
    fn find(&self, text: &[u8], from: usize) -> Option<Range<usize>> {
        let is_member = |byte: &u8| self.members[usize::from(byte & 0x7f)];
        let start = from + text[from..].iter().position(is_member)?;
        let more = if self.repeats {
            text[start + 1..].iter().take_while(|byte| is_member(byte)).count()
        } else {
            0
        };
        Some(start..start + 1 + more)
    }
}

/// Which matches a caller wants.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    /// The byte to start at. Anchors and lookbehind still see the text before it.
    pub(super) from: usize,
    pub(super) limit: usize,
    /// If false, a match may lack its groups.
    pub(super) groups: bool,
}

impl Wanted {
    pub(super) const ALL: Self = Self { from: 0, limit: usize::MAX, groups: false };
    pub(super) const FIRST_WITH_GROUPS: Self = Self { from: 0, limit: 1, groups: true };
}

impl Regex {
    pub(super) fn compile(pattern: &str, settings: Settings) -> Result<Self> {
        let translation = translate(pattern, settings)?;
        let engine = if translation.backtracks {
            let unsupported = |cause| err!(FEATURE_NOT_SUPPORTED, "unsupported regular expression: {cause}");
            let built = fancy_regex::RegexBuilder::new(&translation.syntax)
                .delegate_size_limit(MAX_AUTOMATON_BYTES)
                .build();
            Engine::Backtracking(built.map_err(unsupported)?)
        } else {
            let start = Box::new(Automaton::leftmost_first(&translation.syntax)?);
            Engine::Automata { start, end: None, parts: None }
        };
        Ok(Self {
            ctype: settings.ctype,
            is_flat: translation.tree.is_flat(),
            is_unambiguous: translation.tree.is_unambiguous(),
            class: translation.tree.as_class().map(|(members, repeats)| AsciiClass { members, repeats }),
            translation,
            engine,
        })
    }

    /// No wider repertoire would change it.
    pub(super) fn widest(&self) -> Repertoire {
        self.translation.widest
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let own = self.translation.syntax.len();
        match &self.engine {
            Engine::Automata { start, end, parts } => {
                let end = end.as_ref().map_or(0, EndSearch::memory_bytes);
                own + start.memory_bytes() + end + parts.as_ref().map_or(0, Parts::memory_bytes)
            }
            Engine::Backtracking(_) => own + self.translation.tree.estimated_bytes().min(MAX_AUTOMATON_BYTES),
        }
    }

    #[inline]
    pub(super) fn is_match(&mut self, subject: Subject<'_>) -> Result<bool> {
        match &mut self.engine {
            Engine::Automata { start, .. } if !self.translation.omits_boundaries => {
                Ok(start.is_match(subject.text))
            }
            Engine::Backtracking(regex) if !self.translation.tree.refers_back => {
                subject.cancel.check()?;
                regex.is_match(subject.text).map_err(too_complex)
            }
            _ => Ok(self.last_match(subject, Wanted { limit: 1, ..Wanted::ALL })?.is_some()),
        }
    }

    /// The match that reaches the limit, if there are that many.
    #[inline]
    pub(super) fn last_match(&mut self, subject: Subject<'_>, wanted: Wanted) -> Result<Option<Match>> {
        let mut last = None;
        let count = self.for_each_match(subject, wanted, |found| {
            last = Some(found);
            Ok(())
        })?;
        Ok(last.filter(|_| count == wanted.limit))
    }

    /// Visits matches that do not overlap, and counts them. An empty one may come straight after another.
    #[inline]
    pub(super) fn for_each_match(
        &mut self,
        subject: Subject<'_>,
        Wanted { mut from, limit, groups }: Wanted,
        mut visit: impl FnMut(Match) -> Result<()>,
    ) -> Result<usize> {
        let text = subject.text;
        let wants_groups = groups && self.translation.groups > 0;
        let uses_class = self.class.is_some() && text.is_ascii();
        let starts = self.true_starts(subject, from);
        let tries_every_start = self.may_miss_repeats(text);
        let mut count = 0;
        while count < limit && from <= text.len() {
            let found = match (&self.class, &starts) {
                (Some(class), _) if uses_class => class.find(text.as_bytes(), from).map(without_groups),
                (_, Some(starts)) => {
                    starts.range(from..).next().and_then(|&start| self.walk_at(subject, start))
                }
                _ if tries_every_start => {
                    let starts = (from..=text.len()).take_while(|_| !subject.cancel.is_raised());
                    starts
                        .filter(|&at| text.is_char_boundary(at))
                        .find_map(|start| self.walk_at(subject, start))
                }
                _ => self.search(subject, from, wants_groups)?,
            };
            // A search that gave up has found nothing, or something wrong.
            subject.cancel.check()?;
            let Some(found) = found else { break };
            from =
                if found.whole.is_empty() { after_character(text, found.whole.end) } else { found.whole.end };
            count += 1;
            visit(found)?;
        }
        Ok(count)
    }

    fn walk_at(&self, subject: Subject<'_>, start: usize) -> Option<Match> {
        self.translation.tree.match_at(subject, start, self.translation.groups)
    }

    /// The backtracking engine takes a back reference to be as many bytes long as its group, but the two
    /// cases of a few letters, such as `İ` and `i`, differ in length.
    #[inline]
    fn may_miss_repeats(&self, text: &str) -> bool {
        let changes_length = |c: char| self.ctype.to_lower(c).len_utf8() != c.len_utf8();
        self.translation.tree.refers_back && self.translation.any_case && text.chars().any(changes_length)
    }

    /// Where the automaton lacks the word boundaries: every byte from `from` on at which a match starts.
    #[inline]
    fn true_starts(&mut self, subject: Subject<'_>, from: usize) -> Option<Places> {
        let Engine::Automata { start, .. } = &mut self.engine else { return None };
        (self.translation.omits_boundaries && from <= subject.text.len()).then(|| {
            let first = start.find(&Input::new(subject.text).range(from..), false);
            first.map_or_else(Places::new, |first| self.translation.tree.starts(subject, first.whole.start))
        })
    }

    fn search(&mut self, subject: Subject<'_>, mut from: usize, wants_groups: bool) -> Result<Option<Match>> {
        let text = subject.text;
        let Translation { syntax, shortest, tree, groups, .. } = &self.translation;
        match &mut self.engine {
            Engine::Automata { start, .. } if self.is_unambiguous => {
                Ok(start.find(&Input::new(text).range(from..), wants_groups))
            }
            Engine::Automata { start, end, parts } => {
                let Some(first) = start.find(&Input::new(text).range(from..), false) else { return Ok(None) };
                if wants_groups && !self.is_flat {
                    return Ok(tree.match_at(subject, first.whole.start, *groups));
                }
                let end = match end {
                    Some(end) => end,
                    None => end.insert(EndSearch::new(syntax, *shortest)?),
                };
                let Some(mut found) = end.run(text, first.whole.start, wants_groups) else { return Ok(None) };
                if wants_groups {
                    let parts = match parts {
                        Some(parts) => parts,
                        None => parts.insert(Parts::new(&self.translation)?),
                    };
                    let shared = parts.groups(subject, found.whole.clone());
                    found.groups = shared.filter(|shared| shared.len() == *groups).unwrap_or(found.groups);
                }
                Ok(Some(found))
            }
            Engine::Backtracking(regex) => {
                // The engines disagree on a few back references, and then the search goes on from the next character.
                while from <= text.len()
                    && let Some(first) = regex.find_from_pos(text, from).map_err(too_complex)?
                {
                    if let Some(found) = tree.match_at(subject, first.start(), *groups) {
                        return Ok(Some(found));
                    }
                    subject.cancel.check()?;
                    from = after_character(text, first.start());
                }
                Ok(None)
            }
        }
    }
}

/// The byte after the character that starts at `at`. Past the end, it is the next byte.
fn after_character(text: &str, at: usize) -> usize {
    at + text[at..].chars().next().map_or(1, char::len_utf8)
}
