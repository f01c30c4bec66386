//! Matches by walking a pattern's tree, where no faster engine chooses as PostgreSQL does.
//!
//! One operation does the work: given a set of places in the text, find every place that a node can
//! reach from them, forwards or backwards. A span is then shared out from the top. The left part of a
//! sequence takes the longest (or shortest) piece that ends where the rest can begin.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use regex_automata::{Anchored, Input, meta};
use seine_types::Cancel;
use seine_types::ctype::Ctype;

/// The text being searched. Once the cancel is raised a search gives up, and its result means nothing.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) text: &'a str,
    pub(super) cancel: &'a Cancel,
}

/// Spans are in bytes.
pub(super) struct Match {
    pub(super) whole: Range<usize>,
    pub(super) groups: GroupSpans,
}

impl Match {
    /// Group 0 is the whole match.
    pub(super) fn group(&self, number: usize) -> Option<Range<usize>> {
        match number.checked_sub(1) {
            Some(index) => self.groups.get(index)?.clone(),
            None => Some(self.whole.clone()),
        }
    }
}

/// Whether part of a pattern prefers the longest match or the shortest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Preference {
    Longest,
    Shortest,
}

pub(super) struct Node {
    kind: Kind,
    pub(super) preference: Option<Preference>,
    /// It holds a group or a back reference, so it matters how its span is shared out.
    captures: bool,
    pub(super) refers_back: bool,
    /// It holds parts of both preferences.
    is_mixed: bool,
}

pub(super) enum Kind {
    Character(Test),
    /// An anchor or a word boundary.
    Place(Test),
    /// A word boundary in Unicode text that Rust's engines would misplace.
    WordBoundary(WordSides),
    Sequence(Vec<Node>),
    Alternatives(Vec<Node>),
    /// Numbered from 0.
    Group(usize, Arc<Node>),
    Repeat(Box<Node>, Count),
    Lookaround {
        node: Box<Node>,
        ahead: bool,
        wanted: bool,
    },
    /// `group` is the pattern that the text must at least match.
    BackReference {
        number: usize,
        group: Arc<Node>,
        any_case: Option<Ctype>,
    },
}

/// Judges a place by whether the characters before and after it are in words.
pub(super) type WordSides = fn(bool, bool) -> bool;

#[derive(Clone, Copy)]
pub(super) struct Count {
    pub(super) least: u32,
    pub(super) most: Option<u32>,
    pub(super) preference: Option<Preference>,
}

/// A piece of a pattern in the syntax of Rust's engines, compiled on first use.
pub(super) struct Test(String, OnceLock<Option<meta::Regex>>);

impl Test {
    pub(super) fn new(syntax: &str) -> Self {
        Self(syntax.to_owned(), OnceLock::new())
    }

    fn holds(&self, text: &str, span: Range<usize>) -> bool {
        let regex = self.1.get_or_init(|| meta::Regex::new(&self.0).ok());
        regex
            .as_ref()
            .is_some_and(|regex| regex.is_match(Input::new(text).range(span).anchored(Anchored::Yes)))
    }
}

impl Count {
    fn one_less(self) -> Self {
        Self {
            least: self.least.saturating_sub(1),
            most: self.most.map(|most| most.saturating_sub(1)),
            ..self
        }
    }
}

impl Kind {
    fn children(&self) -> &[Node] {
        match self {
            Self::Sequence(nodes) | Self::Alternatives(nodes) => nodes,
            Self::Group(_, node) => std::slice::from_ref(node),
            Self::Repeat(node, _) => std::slice::from_ref(node),
            _ => &[],
        }
    }
}

impl Node {
    /// A sequence has the preference of its first part that has one. Alternatives prefer the longest.
    pub(super) fn new(kind: Kind) -> Self {
        let children = kind.children();
        let own = match &kind {
            Kind::Alternatives(_) => Some(Preference::Longest),
            Kind::Repeat(_, count) => count.preference,
            _ => None,
        };
        let preference = own.or_else(|| children.iter().find_map(|child| child.preference));
        let refers_back =
            matches!(kind, Kind::BackReference { .. }) || children.iter().any(|child| child.refers_back);
        Self {
            captures: refers_back
                || matches!(kind, Kind::Group(..))
                || children.iter().any(|child| child.captures),
            is_mixed: children.iter().any(|child| child.is_mixed || child.clashes_with(preference)),
            refers_back,
            preference,
            kind,
        }
    }

    fn clashes_with(&self, other: Option<Preference>) -> bool {
        self.preference.zip(other).is_some_and(|(own, other)| own != other)
    }

    /// A character or a place, perhaps repeated.
    fn is_simple(&self) -> bool {
        match &self.kind {
            Kind::Repeat(node, _) => matches!(node.kind, Kind::Character(_)),
            other => matches!(other, Kind::Character(_) | Kind::Place(_)),
        }
    }

    /// Whether the faster engines are sure to share a match out rightly among the groups: the
    /// parentheses do not nest or repeat, and all parts prefer the same.
    pub(super) fn is_flat(&self) -> bool {
        fn holds_simple_parts(node: &Node) -> bool {
            match &node.kind {
                Kind::Alternatives(branches) => branches.iter().all(holds_simple_parts),
                other => other.children().iter().all(Node::is_simple),
            }
        }
        fn is_flat_part(node: &Node) -> bool {
            match &node.kind {
                _ if node.is_simple() => true,
                Kind::Group(_, inner) => holds_simple_parts(inner),
                Kind::Repeat(inner, Count { most: Some(1), .. }) => {
                    !inner.captures && holds_simple_parts(inner)
                }
                Kind::Sequence(_) => holds_simple_parts(node),
                _ => false,
            }
        }
        let is_sequence = matches!(self.kind, Kind::Sequence(_));
        !self.captures || is_sequence && !self.is_mixed && self.kind.children().iter().all(is_flat_part)
    }

    /// Whether a match's start and length settle all of it, and the longest is wanted. That is so if there are no
    /// alternatives, and only one character can repeat a varying number of times. Rust's first match is then
    /// PostgreSQL's too.
    pub(super) fn is_unambiguous(&self) -> bool {
        fn varying_parts(node: &Node) -> usize {
            match &node.kind {
                Kind::Repeat(_, count) if node.is_simple() => usize::from(count.most != Some(count.least)),
                _ if node.is_simple() => 0,
                Kind::Sequence(_) | Kind::Group(..) => node.kind.children().iter().map(varying_parts).sum(),
                _ => 2,
            }
        }
        self.preference != Some(Preference::Shortest) && !self.is_mixed && varying_parts(self) <= 1
    }

    /// If the pattern is one class of characters, alone or with `+`: its ASCII members, and whether it repeats.
    pub(super) fn as_class(&self) -> Option<([bool; 128], bool)> {
        match &self.kind {
            Kind::Sequence(nodes) if let [only] = &nodes[..] => only.as_class(),
            Kind::Character(test) => {
                let is_member = |code: usize| test.holds(char::from(code as u8).encode_utf8(&mut [0]), 0..1);
                Some((std::array::from_fn(is_member), false))
            }
            Kind::Repeat(node, Count { least: 1, most: None, preference: Some(Preference::Longest) })
                if self.is_simple() =>
            {
                node.as_class().map(|(members, _)| (members, true))
            }
            _ => None,
        }
    }

    /// A rough size of its automata, for engines that do not report theirs.
    pub(super) fn estimated_bytes(&self) -> usize {
        const UNICODE_CLASS_BYTES: usize = 32 << 10;
        const CLASS_BYTES: usize = 1 << 10;
        match &self.kind {
            Kind::Character(Test(syntax, _)) if syntax.contains("\\p{") => UNICODE_CLASS_BYTES,
            Kind::Repeat(node, count) => {
                node.estimated_bytes().saturating_mul(count.most.unwrap_or(count.least).max(1) as usize)
            }
            Kind::Lookaround { node, .. } => node.estimated_bytes(),
            other => {
                other.children().iter().map(Self::estimated_bytes).fold(CLASS_BYTES, usize::saturating_add)
            }
        }
    }

    /// Every byte from `from` on at which a match starts, in one pass backwards. It must not refer back.
    pub(super) fn starts(&self, subject: Subject<'_>, from: usize) -> Places {
        let [_, backward] = walks(subject, &(from..subject.text.len()));
        backward.reach(
            self,
            (from..=subject.text.len()).filter(|&at| subject.text.is_char_boundary(at)).collect(),
        )
    }

    /// The match that starts at a byte, of a pattern with this many groups.
    pub(super) fn match_at(&self, subject: Subject<'_>, start: usize, groups: usize) -> Option<Match> {
        let walk = Walk {
            text: subject.text,
            cancel: subject.cancel,
            bounds: start..subject.text.len(),
            forward: true,
            tests_places: true,
        };
        let mut groups = vec![None; groups];
        let ends = in_order(walk.reach(self, [start].into()), self.preference);
        let end = ends
            .into_iter()
            .find(|&end| attempt(&mut groups, |groups| share(self, subject, start..end, groups)))?;
        Some(Match { whole: start..end, groups })
    }
}

pub(super) type Places = BTreeSet<usize>;
type GroupSpans = Vec<Option<Range<usize>>>;

#[derive(Clone)]
struct Walk<'a> {
    text: &'a str,
    cancel: &'a Cancel,
    bounds: Range<usize>,
    forward: bool,
    /// False within a back reference, whose text need not stand in the same kind of place as its group's.
    tests_places: bool,
}

impl Walk<'_> {
    /// A back reference is taken to match whatever its group could.
    fn reach(&self, node: &Node, mut from: Places) -> Places {
        match &node.kind {
            _ if from.is_empty() || self.cancel.is_raised() => Places::new(),
            Kind::Character(test) => from
                .into_iter()
                .take_while(|_| !self.cancel.is_raised())
                .filter_map(|at| self.step(test, at))
                .collect(),
            Kind::Place(_) | Kind::WordBoundary(_) | Kind::Lookaround { .. } if !self.tests_places => from,
            Kind::Place(test) => {
                from.retain(|&at| test.holds(self.text, at..at));
                from
            }
            Kind::WordBoundary(sides) => {
                let is_word = |c: char| c == '_' || Ctype::Unicode.is_alphanumeric(c);
                from.retain(|&at| {
                    sides(self.text[..at].ends_with(is_word), self.text[at..].starts_with(is_word))
                });
                from
            }
            Kind::Lookaround { node, ahead, wanted } => {
                let around = Self { bounds: 0..self.text.len(), forward: *ahead, ..self.clone() };
                from.retain(|&at| around.reach(node, [at].into()).is_empty() != *wanted);
                from
            }
            Kind::Sequence(nodes) => self.through(nodes, from),
            Kind::Alternatives(nodes) => {
                nodes.iter().flat_map(|node| self.reach(node, from.clone())).collect()
            }
            Kind::Group(_, node) => self.reach(node, from),
            Kind::Repeat(node, count) => self.repeated(node, *count, from),
            Kind::BackReference { group, .. } => {
                Self { tests_places: false, ..self.clone() }.reach(group, from)
            }
        }
    }

    fn step(&self, test: &Test, at: usize) -> Option<usize> {
        let span = match self.forward {
            true => at..at + self.text[at..self.bounds.end].chars().next()?.len_utf8(),
            false => at - self.text[self.bounds.start..at].chars().next_back()?.len_utf8()..at,
        };
        test.holds(self.text, span.clone()).then_some(if self.forward { span.end } else { span.start })
    }

    fn through(&self, nodes: &[Node], from: Places) -> Places {
        let pass = |places, node| self.reach(node, places);
        if self.forward { nodes.iter().fold(from, pass) } else { nodes.iter().rev().fold(from, pass) }
    }

    fn repeated(&self, node: &Node, count: Count, from: Places) -> Places {
        let mut reached = (0..count.least).fold(from, |places, _| self.reach(node, places));
        let mut newest = reached.clone();
        let mut rounds = count.least;
        while !newest.is_empty() && count.most != Some(rounds) {
            newest = self.reach(node, newest);
            newest.retain(|&at| reached.insert(at));
            rounds += 1;
        }
        reached
    }
}

/// A walk forwards and a walk backwards, which both stay within a span.
fn walks<'a>(subject: Subject<'a>, span: &Range<usize>) -> [Walk<'a>; 2] {
    [true, false].map(|forward| Walk {
        text: subject.text,
        cancel: subject.cancel,
        bounds: span.clone(),
        forward,
        tests_places: true,
    })
}

fn in_order(places: Places, preference: Option<Preference>) -> Vec<usize> {
    match preference {
        Some(Preference::Shortest) => places.into_iter().collect(),
        _ => places.into_iter().rev().collect(),
    }
}

/// Leaves the groups as they were if the attempt fails.
fn attempt(groups: &mut GroupSpans, share: impl FnOnce(&mut GroupSpans) -> bool) -> bool {
    let before = groups.clone();
    share(groups) || {
        *groups = before;
        false
    }
}

/// Gives the groups in a node their parts of a span that it reaches over. Only a back reference can fail.
fn share(node: &Node, subject: Subject<'_>, span: Range<usize>, groups: &mut GroupSpans) -> bool {
    match &node.kind {
        _ if subject.cancel.is_raised() => false,
        _ if !node.captures => true,
        Kind::Group(number, inner) => {
            groups[*number] = Some(span.clone());
            share(inner, subject, span, groups)
        }
        Kind::BackReference { number, any_case, .. } => groups[*number].clone().is_some_and(|earlier| {
            let earlier = &subject.text[earlier];
            let own = &subject.text[span];
            earlier == own || any_case.is_some_and(|ctype| ctype.lower(earlier) == ctype.lower(own))
        }),
        Kind::Alternatives(branches) => branches.iter().any(|branch| {
            let [forward, _] = walks(subject, &span);
            forward.reach(branch, [span.start].into()).contains(&span.end)
                && attempt(groups, |groups| share(branch, subject, span.clone(), groups))
        }),
        Kind::Sequence(nodes) => share_sequence(nodes, subject, span, groups),
        Kind::Repeat(inner, count) => share_repeat(inner, *count, subject, span, groups),
        Kind::Character(_) | Kind::Place(_) | Kind::WordBoundary(_) | Kind::Lookaround { .. } => true,
    }
}

fn share_sequence(nodes: &[Node], subject: Subject<'_>, span: Range<usize>, groups: &mut GroupSpans) -> bool {
    if let [only] = nodes {
        return share(only, subject, span, groups);
    }
    if !nodes.iter().any(|node| node.captures) {
        return true;
    }
    // Leading parts that capture nothing and agree in their preference count as one.
    let mut preference = None;
    let joins = |node: &&Node| {
        let joins = !node.captures && !node.is_mixed && !node.clashes_with(preference);
        preference = preference.or(node.preference.filter(|_| joins));
        joins
    };
    let (left, rest) = nodes.split_at(nodes.iter().take_while(joins).count().max(1));
    let [forward, backward] = walks(subject, &span);
    let middles = &forward.through(left, [span.start].into()) & &backward.through(rest, [span.end].into());
    in_order(middles, preference.or(left[0].preference)).into_iter().any(|middle| {
        attempt(groups, |groups| {
            share(&left[0], subject, span.start..middle, groups)
                && share_sequence(rest, subject, middle..span.end, groups)
        })
    })
}

/// The groups keep what they took in the last round.
fn share_repeat(
    node: &Node,
    mut count: Count,
    subject: Subject<'_>,
    span: Range<usize>,
    groups: &mut GroupSpans,
) -> bool {
    let [forward, backward] = walks(subject, &span);
    if count.most == Some(0) {
        return true;
    }
    if matches!(node.kind, Kind::BackReference { number, .. } if groups[number].is_none()) {
        return false;
    }
    // If there must be a round, the earlier ones together choose where the last begins.
    if count.least > 0 && !node.refers_back {
        let earlier = forward.repeated(node, count.one_less(), [span.start].into());
        let middles = &earlier & &backward.reach(node, [span.end].into());
        let middle = in_order(middles, count.preference.or(node.preference)).into_iter().next();
        return middle.is_some_and(|middle| share(node, subject, middle..span.end, groups));
    }
    let outside = groups.clone();
    let mut at = span.start;
    if span.is_empty() {
        let is_lazy = node.preference == Some(Preference::Shortest);
        let takes_round = (count.least > 0 || !is_lazy) && !forward.reach(node, [at].into()).is_empty();
        return takes_round && attempt(groups, |groups| share(node, subject, at..at, groups))
            || count.least == 0;
    }
    let mut viable = Places::new();
    // Rounds do not depend on each other, but one with a back reference can fail, and then an earlier
    // one must give way. So these are the rounds so far, each with the ends that it has yet to try.
    let mut rounds = Vec::new();
    let mut tried = BTreeSet::new();
    while at < span.end || count.least > 0 {
        if tried.insert((at, count.least, count.most)) {
            if at == span.start || count.least > 0 || count.most.is_some() {
                viable = backward.repeated(node, count.one_less(), [span.end].into());
            }
            let mut ends = forward.reach(node, [at].into());
            ends.retain(|end| viable.contains(end) && (*end > at || at == span.end));
            rounds.push((at, count, in_order(ends, node.preference).into_iter()));
        }
        (at, count) = loop {
            let Some((start, count, ends)) = rounds.last_mut() else { return false };
            let takes = |&end: &usize| {
                groups.clone_from(&outside);
                share(node, subject, *start..end, groups)
            };
            match ends.find(takes) {
                Some(end) => break (end, count.one_less()),
                None => drop(rounds.pop()),
            }
        };
        if !node.refers_back {
            rounds.clear();
        }
    }
    true
}
