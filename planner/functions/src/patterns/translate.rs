//! Rewrites PostgreSQL's regular expressions in the syntax of Rust's engines.
//!
//! The two look alike but differ in many corners, so nothing is passed through: each literal is
//! written as a code point, and each class as its members. Classes and case are those of the collation.

use std::fmt::Write;
use std::sync::Arc;

use seine_types::ctype::{Ctype, LAST_CASED};
use seine_types::{Error, Result, bail, err};

use super::repertoire::Repertoire;
use super::tree::{Count, Kind, Node, Preference, Test, WordSides};

const MAX_REPEAT: u32 = 255;
const MAX_NESTING: usize = 60;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Flags {
    pub(super) global: bool,
    any_case: bool,
    /// `.` and negated brackets do not match a newline.
    newline_stops: bool,
    /// `^` and `$` match at a newline.
    newline_anchors: bool,
    /// White space and comments are ignored.
    expanded: bool,
    literal: bool,
}

impl Flags {
    pub(super) fn parse(letters: &str) -> Result<Self> {
        let mut flags = Self::default();
        for letter in letters.chars() {
            if letter == 'g' {
                flags.global = true;
            } else if !flags.set(letter)? {
                bail!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{letter}\"");
            }
        }
        Ok(flags)
    }

    pub(super) fn without_global(letters: &str) -> Result<Self> {
        let flags = Self::parse(letters)?;
        if flags.global {
            bail!(INVALID_PARAMETER_VALUE, "this function does not support the \"global\" option");
        }
        Ok(flags)
    }

    /// Tells whether the letter is an option.
    fn set(&mut self, letter: char) -> Result<bool> {
        match letter {
            'c' | 'i' => self.any_case = letter == 'i',
            't' | 'x' => self.expanded = letter == 'x',
            'm' | 'n' | 'p' | 's' | 'w' => {
                self.newline_stops = matches!(letter, 'm' | 'n' | 'p');
                self.newline_anchors = matches!(letter, 'm' | 'n' | 'w');
            }
            'q' => self.literal = true,
            'b' | 'e' => {
                bail!(FEATURE_NOT_SUPPORTED, "regular expression option \"{letter}\" is not supported")
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// All that a translation depends on, besides the pattern.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Settings {
    pub(super) flags: Flags,
    pub(super) ctype: Ctype,
    pub(super) repertoire: Repertoire,
}

pub(super) struct Translation {
    pub(super) syntax: String,
    /// The pattern as a whole prefers its shortest match.
    pub(super) shortest: bool,
    pub(super) any_case: bool,
    /// It has back references or lookaround.
    pub(super) backtracks: bool,
    /// Only `tree` has the word boundaries, so a match of `syntax` is just a candidate.
    pub(super) omits_boundaries: bool,
    /// Where each part of varying length starts, and whether it is lazy. Empty unless alternatives
    /// inside the pattern could leave its groups in doubt.
    pub(super) parts: Vec<(usize, bool)>,
    pub(super) tree: Node,
    pub(super) groups: usize,
    /// No wider repertoire would change the translation.
    pub(super) widest: Repertoire,
}

fn invalid(reason: &str) -> Error {
    err!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {reason}")
}

pub(super) fn translate(mut pattern: &str, mut settings: Settings) -> Result<Translation> {
    let flags = &mut settings.flags;
    if !flags.literal {
        if let Some(rest) = pattern.strip_prefix("***=") {
            (pattern, flags.literal) = (rest, true);
        } else {
            pattern = embedded_options(pattern.strip_prefix("***:").unwrap_or(pattern), flags)?;
        }
    }
    // The backtracking engine spells word boundaries differently, so needing it means starting again.
    let translation = Translator::run(pattern, settings, false)?;
    if translation.backtracks { Translator::run(pattern, settings, true) } else { Ok(translation) }
}

fn embedded_options<'a>(pattern: &'a str, flags: &mut Flags) -> Result<&'a str> {
    let options =
        pattern.strip_prefix("(?").filter(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()));
    let Some(options) = options else { return Ok(pattern) };
    let (letters, rest) = options.split_once(')').ok_or_else(|| invalid("invalid embedded option"))?;
    for letter in letters.chars() {
        if !flags.set(letter)? {
            return Err(invalid("invalid embedded option"));
        }
    }
    Ok(rest)
}

enum Atom {
    /// Matches a place, not a character, and so takes no quantifier.
    Constraint(Kind),
    Repeatable(Node),
}

/// A member of a bracket expression, or the meaning of an escape.
enum Member {
    Character(char),
    Class(String),
}

struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    ctype: Ctype,
    repertoire: Repertoire,
    widest: Repertoire,
    out: String,
    backtracks: bool,
    omits_boundaries: bool,
    /// For each group so far, what it holds, once it has been closed.
    groups: Vec<Option<Arc<Node>>>,
    /// Groups inside lookaround capture nothing.
    lookaround_depth: usize,
    parts: Vec<(usize, bool)>,
    /// The least depth at which there is a `|`.
    alternation_depth: Option<usize>,
}

impl Translator<'_> {
    fn run(rest: &str, settings: Settings, backtracks: bool) -> Result<Translation> {
        let Settings { flags, ctype, repertoire } = settings;
        let mut this = Translator {
            rest,
            flags,
            ctype,
            repertoire,
            widest: Repertoire::Ascii,
            out: String::new(),
            backtracks,
            omits_boundaries: false,
            groups: Vec::new(),
            lookaround_depth: 0,
            parts: vec![(0, false)],
            alternation_depth: None,
        };
        let tree = if flags.literal {
            rest.chars().for_each(|character| this.literal(character));
            Node::new(Kind::Sequence(Vec::new()))
        } else {
            let tree = this.alternatives(0)?;
            if !this.rest.is_empty() {
                return Err(invalid("parentheses () not balanced"));
            }
            tree
        };
        let in_doubt = !this.groups.is_empty() && this.alternation_depth.is_some_and(|depth| depth > 0);
        Ok(Translation {
            parts: if in_doubt { this.parts } else { Vec::new() },
            syntax: this.out,
            shortest: tree.preference == Some(Preference::Shortest),
            any_case: flags.any_case,
            backtracks: this.backtracks,
            omits_boundaries: this.omits_boundaries,
            groups: this.groups.len(),
            widest: if ctype == Ctype::Ascii { Repertoire::Ascii } else { this.widest },
            tree,
        })
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn number(&mut self, radix: u32, least_digits: usize, most_digits: usize) -> Option<u32> {
        let length = self.rest.chars().take(most_digits).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        (length >= least_digits).then(|| u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
    }

    fn skip_comments(&mut self) {
        loop {
            if self.flags.expanded {
                self.rest = self.rest.trim_start_matches(|c| self.ctype.is_space(c));
            }
            let end = match () {
                () if self.eat("(?#") => ')',
                () if self.flags.expanded && self.eat("#") => '\n',
                () => return,
            };
            self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn alternatives(&mut self, depth: usize) -> Result<Node> {
        if depth > MAX_NESTING {
            return Err(invalid("regular expression is too complex"));
        }
        let mut branches = Vec::new();
        let mut nodes = Vec::new();
        loop {
            self.skip_comments();
            if self.rest.is_empty() || self.rest.starts_with(')') {
                let last = Node::new(Kind::Sequence(nodes));
                if branches.is_empty() {
                    return Ok(last);
                }
                branches.push(last);
                return Ok(Node::new(Kind::Alternatives(branches)));
            }
            if self.eat("|") {
                self.out.push('|');
                self.alternation_depth = Some(self.alternation_depth.map_or(depth, |least| least.min(depth)));
                branches.push(Node::new(Kind::Sequence(std::mem::take(&mut nodes))));
                continue;
            }
            let start = self.out.len();
            let node = match self.atom(depth)? {
                Atom::Constraint(kind) => Node::new(kind),
                Atom::Repeatable(node) => {
                    self.skip_comments();
                    match self.quantifier(start)? {
                        Some(count) => Node::new(Kind::Repeat(Box::new(node), count)),
                        None => node,
                    }
                }
            };
            self.parts.extend(
                node.preference.filter(|_| depth == 0).map(|own| (start, own == Preference::Shortest)),
            );
            nodes.push(node);
        }
    }

    fn at_bound(&self) -> bool {
        matches!(self.rest.as_bytes(), [b'{', b'0'..=b'9', ..])
    }

    fn quantifier(&mut self, atom_start: usize) -> Result<Option<Count>> {
        let mut exact = false;
        let mut once = false;
        let (least, most);
        if self.at_bound() {
            self.next();
            least = self.number(10, 1, usize::MAX).unwrap_or(0);
            exact = !self.eat(",");
            most = if exact { Some(least) } else { self.number(10, 1, usize::MAX) };
            if self.rest.is_empty() {
                return Err(invalid("braces {} not balanced"));
            }
            if !self.eat("}") || !(least..=MAX_REPEAT).contains(&most.unwrap_or(least)) {
                return Err(invalid("invalid repetition count(s)"));
            }
            once = !exact && least == 1 && most == Some(1);
            _ = write!(self.out, "{{{least},{}}}", most.map_or(String::new(), |most| most.to_string()));
        } else if self.rest.starts_with(['*', '+', '?']) {
            let quantifier = self.next();
            self.out.extend(quantifier);
            (least, most) = (u32::from(quantifier == Some('+')), (quantifier == Some('?')).then_some(1));
        } else {
            return Ok(None);
        }
        let lazy = self.eat("?");
        if lazy && once {
            // `{1,1}?` is the idiom for making a whole group lazy.
            self.out.insert_str(atom_start, "(?U:");
            self.out.push(')');
        } else if lazy {
            self.out.push('?');
        }
        let preference = (!exact).then_some(if lazy { Preference::Shortest } else { Preference::Longest });
        Ok(Some(Count { least, most, preference }))
    }

    fn atom(&mut self, depth: usize) -> Result<Atom> {
        if self.at_bound() || self.rest.starts_with(['*', '+', '?']) {
            return Err(invalid("quantifier operand invalid"));
        }
        if let Some(kind) = self.constraint() {
            return Ok(Atom::Constraint(kind));
        }
        let start = self.out.len();
        match self.next().unwrap_or_default() {
            '(' => return self.group(depth),
            '[' => self.bracket()?,
            '.' => self.out.push_str(if self.flags.newline_stops { "." } else { "(?s:.)" }),
            '\\' if let Some(kind) = self.back_reference()? => return Ok(Atom::Repeatable(Node::new(kind))),
            '\\' => match self.escape()? {
                Member::Character(character) => self.literal(character),
                Member::Class(ranges) => _ = write!(self.out, "[{ranges}]"),
            },
            character => self.literal(character),
        }
        Ok(Atom::Repeatable(Node::new(Kind::Character(Test::new(&self.out[start..])))))
    }

    fn constraint(&mut self) -> Option<Kind> {
        let (start, end) = if self.flags.newline_anchors { ("(?m:^)", "(?m:$)") } else { ("\\A", "\\z") };
        let anchors = [("^", start), ("$", end), ("\\A", "\\A"), ("\\Z", "\\z")];
        if let Some((_, syntax)) = anchors.into_iter().find(|(written, _)| self.eat(written)) {
            self.out.push_str(syntax);
            return Some(Kind::Place(Test::new(syntax)));
        }
        let word_start: (_, _, WordSides) = ("\\b{start}", "(?<!w)(?=w)", |before, after| !before && after);
        let word_end: (_, _, WordSides) = ("\\b{end}", "(?<=w)(?!w)", |before, after| before && !after);
        let boundaries = [
            ("\\m", word_start),
            ("[[:<:]]", word_start),
            ("\\M", word_end),
            ("[[:>:]]", word_end),
            ("\\y", ("\\b", "(?<!w)(?=w)|(?<=w)(?!w)", |before, after| before != after)),
            ("\\Y", ("\\B", "(?<=w)(?=w)|(?<!w)(?!w)", |before, after| before == after)),
        ];
        let (_, (plain, lookaround, sides)) =
            boundaries.into_iter().find(|(written, _)| self.eat(written))?;
        let word = self.class("word")?;
        let lookaround = format!("(?:{})", lookaround.replace('w', &format!("[{word}]")));
        self.widest = Repertoire::Full;
        let plain =
            if self.repertoire == Repertoire::Ascii { format!("(?-u:{plain})") } else { plain.to_owned() };
        let is_plain_exact = self.repertoire != Repertoire::Full;
        self.out.push_str(match self.backtracks {
            true => &lookaround,
            false if is_plain_exact => &plain,
            false => "(?:)",
        });
        self.omits_boundaries |= !self.backtracks && !is_plain_exact;
        Some(if is_plain_exact { Kind::Place(Test::new(&plain)) } else { Kind::WordBoundary(sides) })
    }

    /// A POSIX class, as members of a bracket expression.
    fn class(&mut self, name: &str) -> Option<String> {
        let ascii = Ctype::Ascii.class(name)?;
        let exact = self.ctype.class(name)?;
        if exact != ascii {
            self.widest = self.widest.max(Repertoire::Common);
        }
        Some(if self.repertoire == Repertoire::Ascii { ascii } else { exact })
    }

    fn group(&mut self, depth: usize) -> Result<Atom> {
        let lookaround = ["?=", "?!", "?<=", "?<!"].into_iter().find(|opening| self.eat(opening));
        let captures = lookaround.is_none() && !self.eat("?:") && self.lookaround_depth == 0;
        let number = self.groups.len();
        self.groups.extend(captures.then_some(None));
        self.out.extend(["(", lookaround.unwrap_or(if captures { "" } else { "?:" })]);
        self.backtracks |= lookaround.is_some();
        self.lookaround_depth += usize::from(lookaround.is_some());
        let node = self.alternatives(depth + 1)?;
        self.lookaround_depth -= usize::from(lookaround.is_some());
        if !self.eat(")") {
            return Err(invalid("parentheses () not balanced"));
        }
        self.out.push(')');
        Ok(match lookaround {
            Some(opening) => Atom::Constraint(Kind::Lookaround {
                node: Box::new(node),
                ahead: !opening.contains('<'),
                wanted: opening.ends_with('='),
            }),
            None if captures => Atom::Repeatable(Node::new(Kind::Group(
                number,
                self.groups[number].insert(Arc::new(node)).clone(),
            ))),
            None => Atom::Repeatable(node),
        })
    }

    /// After a backslash. Several digits that name no group are an octal code instead.
    fn back_reference(&mut self) -> Result<Option<Kind>> {
        let before = self.rest;
        let number = self.number(10, 1, usize::MAX).map_or(0, |number| number as usize);
        if before.starts_with('0') || number == 0 || number > self.groups.len().max(9) {
            self.rest = before;
            return Ok(None);
        }
        let group = self.groups.get(number - 1).cloned().flatten().filter(|_| self.lookaround_depth == 0);
        let group = group.ok_or_else(|| invalid("invalid backreference number"))?;
        self.backtracks = true;
        _ = write!(self.out, "(?{}:\\{number})", if self.flags.any_case { "i" } else { "" });
        Ok(Some(Kind::BackReference {
            number: number - 1,
            group,
            any_case: self.flags.any_case.then_some(self.ctype),
        }))
    }

    /// After a backslash.
    fn escape(&mut self) -> Result<Member> {
        let classes = [('d', "digit"), ('s', "space"), ('w', "word")];
        let letter = self.rest.chars().next().unwrap_or_default();
        if let Some((_, name)) = classes.into_iter().find(|(short, _)| short.eq_ignore_ascii_case(&letter))
            && let Some(members) = self.class(name)
        {
            self.next();
            return Ok(Member::Class(if letter.is_ascii_uppercase() {
                format!("[^{members}]")
            } else {
                members
            }));
        }
        let code = if self.rest.starts_with(|c: char| c.is_digit(8)) {
            self.number(8, 1, 3)
        } else {
            match self.next() {
                Some('a') => Some(7),
                Some('b') => Some(8),
                Some('t') => Some(9),
                Some('n') => Some(10),
                Some('v') => Some(11),
                Some('f') => Some(12),
                Some('r') => Some(13),
                Some('e') => Some(27),
                Some('B') => Some('\\'.into()),
                Some('c') => self.next().map(|character| u32::from(character) & 0x1F),
                Some('u') => self.number(16, 4, 4),
                Some('U') => self.number(16, 8, 8),
                Some('x') => self.number(16, 1, usize::MAX),
                other => other.filter(|character| !character.is_ascii_alphanumeric()).map(u32::from),
            }
        };
        code.and_then(char::from_u32)
            .map(Member::Character)
            .ok_or_else(|| invalid("invalid escape \\ sequence"))
    }

    fn literal(&mut self, character: char) {
        if self.cases(character) == [character; 2] {
            self.code_point(character);
        } else {
            self.out.push('[');
            self.single(character);
            self.out.push(']');
        }
    }

    fn code_point(&mut self, character: char) {
        _ = write!(self.out, "\\x{{{:x}}}", u32::from(character));
    }

    /// What a character matches. As in PostgreSQL, a title-case letter such as `ǅ` is not among its own cases.
    fn cases(&self, character: char) -> [char; 2] {
        if self.flags.any_case {
            [self.ctype.to_lower(character), self.ctype.to_upper(character)]
        } else {
            [character; 2]
        }
    }

    /// A character in a bracket expression.
    fn single(&mut self, character: char) {
        self.cases(character).into_iter().for_each(|case| self.code_point(case));
    }

    fn range(&mut self, low: char, high: char) {
        self.code_point(low);
        self.out.push('-');
        self.code_point(high);
        if self.flags.any_case {
            for character in low..=high.min(LAST_CASED) {
                let outside = self.cases(character).into_iter().filter(|case| !(low..=high).contains(case));
                outside.for_each(|case| self.code_point(case));
            }
        }
    }

    fn bracket(&mut self) -> Result<()> {
        let opening = match self.eat("^") {
            true if self.flags.newline_stops => "[^\\n",
            true => "[^",
            false => "[",
        };
        self.out.push_str(opening);
        loop {
            let first = self.member()?;
            let last = (!self.rest.starts_with("-]") && self.eat("-")).then(|| self.member()).transpose()?;
            let dash_follows = self.rest.starts_with('-') && !self.rest.starts_with("-]");
            match (first, last) {
                (Member::Class(ranges), None) => self.out.push_str(&ranges),
                (Member::Character(only), None) => self.single(only),
                (Member::Character(low), Some(Member::Character(high))) if low <= high && !dash_follows => {
                    self.range(low, high);
                }
                _ => return Err(invalid("invalid character range")),
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn member(&mut self) -> Result<Member> {
        let unbalanced = || invalid("brackets [] not balanced");
        let named = [("[:", ":]"), ("[.", ".]"), ("[=", "=]")].into_iter().find(|(open, _)| self.eat(open));
        let Some((_, close)) = named else {
            return match self.next().ok_or_else(unbalanced)? {
                '\\' => self.escape(),
                character => Ok(Member::Character(character)),
            };
        };
        let (name, rest) = self.rest.split_once(close).ok_or_else(unbalanced)?;
        self.rest = rest;
        if close != ":]" {
            return name.parse().map(Member::Character).map_err(|_| invalid("invalid collating element"));
        }
        let name = if self.flags.any_case && matches!(name, "lower" | "upper") { "alpha" } else { name };
        self.class(name).map(Member::Class).ok_or_else(|| invalid("invalid character class"))
    }
}
