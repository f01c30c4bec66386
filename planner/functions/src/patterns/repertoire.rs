//! Which characters a compiled pattern must be ready for.
//!
//! Unicode's classes make automata that are hundreds of times bigger than ASCII's, and an exact word
//! boundary needs a walk of the tree. So a pattern that uses either is compiled for the narrowest
//! repertoire that holds the text in hand. The choice bears only on speed.

use std::sync::LazyLock;

use seine_types::ctype::{CharacterSet, Ctype};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Repertoire {
    Ascii,
    /// The characters for which the `\b` of Rust's engines is PostgreSQL's word boundary.
    Common,
    Full,
}

/// In words for only one of PostgreSQL and Rust's engines: mostly combining marks and joiners.
static DISPUTED: LazyLock<CharacterSet> = LazyLock::new(|| {
    CharacterSet::parse(&format!(r"\w~~[{}]", Ctype::Unicode.class("word").unwrap_or_default()))
});

impl Repertoire {
    /// The narrowest that holds a text, or `widest` if that is narrower.
    pub(super) fn of(text: &str, widest: Self) -> Self {
        if widest == Self::Ascii || text.is_ascii() {
            Self::Ascii
        } else if widest == Self::Full && text.chars().any(|c| !c.is_ascii() && DISPUTED.contains(c)) {
            Self::Full
        } else {
            Self::Common
        }
    }
}
