//! Case and classes of characters, which is what `LC_CTYPE` decides in PostgreSQL.
//!
//! [`Ctype::Unicode`] is glibc's `C.UTF-8` at Unicode 14. Rust's and `regex-syntax`'s tables are newer, so
//! they are cut back to that version. Unique indexes and generated columns store what `lower` gave, and a
//! new compiler must not change it.

use std::sync::LazyLock;

use foldhash::HashMap;
use regex_syntax::hir::{Class as HirClass, ClassUnicode, HirKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ctype {
    /// Only ASCII characters have case or a class, as in the C locale.
    Ascii,
    #[default]
    Unicode,
}

/// The last character that has a case mapping.
pub const LAST_CASED: char = '\u{1E943}';

// Sets of characters, as members of a bracket expression in `regex-syntax`.
const ASSIGNED: &str = r"[\p{Age=14.0}--\p{Cn}]";
/// Marks and modifier letters that became alphabetic or lower case after Unicode 14.
const LATER_ALPHABETIC: &str = r"[\x{363}-\x{36F}\x{C04}\x{F82}\x{F83}\x{1DD3}-\x{1DE6}\x{11080}\x{11081}]";
const LATER_LOWERCASE: &str = r"[\x{10FC}\x{A7F2}-\x{A7F4}\x{AB69}]";
/// The title-case letters, such as `ǅ`, that have an upper case too.
const DIGRAPHS: &str = r"\x{1C5}\x{1C8}\x{1CB}\x{1F2}";
/// Spaces that forbid a line break do not count.
const SPACE: &str = r"[\t-\r\p{Z}--[\x{A0}\x{2007}\x{202F}]]";

static ALPHANUMERIC: LazyLock<CharacterSet> = LazyLock::new(|| CharacterSet::of_class("alnum"));
static WHITE_SPACE: LazyLock<CharacterSet> = LazyLock::new(|| CharacterSet::of_class("space"));
static LOWER_CASE: LazyLock<HashMap<char, char>> = LazyLock::new(|| case_table(simple_lower_case));
static UPPER_CASE: LazyLock<HashMap<char, char>> = LazyLock::new(|| case_table(simple_upper_case));

impl Ctype {
    /// A POSIX class such as `alpha`, as members of a bracket expression in `regex-syntax`.
    pub fn class(self, name: &str) -> Option<String> {
        let alphanumeric = || format!(r"[\p{{Alphabetic}}\p{{Nd}}&&{ASSIGNED}--{LATER_ALPHABETIC}]");
        let printing = || format!(r"[{ASSIGNED}--[\p{{Cc}}\p{{Zl}}\p{{Zp}}]]");
        Some(match (name, self) {
            // PostgreSQL does not ask the locale about these.
            ("cntrl", _) => r"\p{Cc}".to_owned(),
            ("ascii" | "blank" | "digit" | "xdigit", _)
            | (
                "alnum" | "alpha" | "graph" | "lower" | "print" | "punct" | "space" | "upper" | "word",
                Self::Ascii,
            ) => {
                format!("[:{name}:]")
            }
            ("alnum", _) => alphanumeric(),
            // The digits of other scripts count as letters.
            ("alpha", _) => format!("[{}--[0-9]]", alphanumeric()),
            ("word", _) => format!("_{}", alphanumeric()),
            ("lower", _) => format!(r"[\p{{Lowercase}}{DIGRAPHS}&&{ASSIGNED}--{LATER_LOWERCASE}]"),
            ("upper", _) => format!(r"[\p{{Uppercase}}\p{{Lt}}&&{ASSIGNED}]"),
            ("space", _) => SPACE.to_owned(),
            ("print", _) => printing(),
            ("graph", _) => format!("[{}--{SPACE}]", printing()),
            ("punct", _) => format!("[{}--{SPACE}--{}]", printing(), alphanumeric()),
            _ => return None,
        })
    }

    #[inline]
    fn is_ascii_for(self, character: char) -> bool {
        self == Self::Ascii || character.is_ascii()
    }

    #[inline]
    pub fn is_alphanumeric(self, character: char) -> bool {
        if self.is_ascii_for(character) {
            character.is_ascii_alphanumeric()
        } else {
            ALPHANUMERIC.contains(character)
        }
    }

    pub fn is_space(self, character: char) -> bool {
        if self.is_ascii_for(character) {
            matches!(character, '\t'..='\r' | ' ')
        } else {
            WHITE_SPACE.contains(character)
        }
    }

    #[inline]
    pub fn to_lower(self, character: char) -> char {
        if self.is_ascii_for(character) {
            return character.to_ascii_lowercase();
        }
        LOWER_CASE.get(&character).copied().unwrap_or(character)
    }

    #[inline]
    pub fn to_upper(self, character: char) -> char {
        if self.is_ascii_for(character) {
            return character.to_ascii_uppercase();
        }
        UPPER_CASE.get(&character).copied().unwrap_or(character)
    }

    /// Appends the lower case of a text.
    #[inline]
    pub fn push_lower(self, text: &str, out: &mut String) {
        if self == Self::Ascii || text.is_ascii() {
            let start = out.len();
            out.push_str(text);
            out[start..].make_ascii_lowercase();
        } else {
            out.extend(text.chars().map(|character| self.to_lower(character)));
        }
    }

    pub fn lower(self, text: &str) -> String {
        let mut lowered = String::with_capacity(text.len());
        self.push_lower(text, &mut lowered);
        lowered
    }

    pub fn push_upper(self, text: &str, out: &mut String) {
        if self == Self::Ascii || text.is_ascii() {
            let start = out.len();
            out.push_str(text);
            out[start..].make_ascii_uppercase();
        } else {
            out.extend(text.chars().map(|character| self.to_upper(character)));
        }
    }

    /// A word is a run of letters and digits.
    pub fn push_initcap(self, text: &str, out: &mut String) {
        let recased = text.chars().scan(false, |in_word, character| {
            let within = std::mem::replace(in_word, self.is_alphanumeric(character));
            Some(if within { self.to_lower(character) } else { self.to_upper(character) })
        });
        out.extend(recased);
    }
}

pub struct CharacterSet(ClassUnicode);

impl CharacterSet {
    /// Reads the members of a bracket expression. They are constants, so a bad one is a bug and panics.
    pub fn parse(members: &str) -> Self {
        match regex_syntax::parse(&format!("[{members}]")).map(|hir| hir.into_kind()) {
            Ok(HirKind::Class(HirClass::Unicode(class))) => Self(class),
            _ => panic!("{members} is not a set of characters"),
        }
    }

    fn of_class(name: &str) -> Self {
        Self::parse(&Ctype::Unicode.class(name).unwrap_or_default())
    }

    pub fn contains(&self, character: char) -> bool {
        let ranges = self.0.ranges();
        let position = ranges.partition_point(|range| range.end() < character);
        ranges.get(position).is_some_and(|range| range.start() <= character)
    }
}

/// The characters that a mapping changes. Unicode never pairs two characters that it has left unpaired,
/// so leaving out later characters gives exactly the older version's mapping.
fn case_table(mapping: fn(char) -> char) -> HashMap<char, char> {
    let assigned = CharacterSet::parse(ASSIGNED);
    let pairs = ('\u{80}'..=LAST_CASED).map(|character| (character, mapping(character)));
    pairs.filter(|&(from, to)| from != to && assigned.contains(from) && assigned.contains(to)).collect()
}

/// Only `İ` has a lower case of two characters, and its simple mapping is the first.
fn simple_lower_case(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// Where the full mapping has several characters, as for `ß`, there is no simple one, except for Greek
/// vowels with an iota subscript.
fn simple_upper_case(character: char) -> char {
    let shifted = |by| char::from_u32(u32::from(character) + by);
    let mut full = character.to_uppercase();
    let simple = match character {
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => shifted(8),
        'ᾳ' | 'ῃ' | 'ῳ' => shifted(9),
        _ if full.len() == 1 => full.next(),
        _ => None,
    };
    simple.unwrap_or(character)
}
