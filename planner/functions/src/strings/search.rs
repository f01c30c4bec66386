//! Finds one text in another, or characters in a set.

use memchr::{memchr, memchr_iter, memmem};

/// In a text this short, trying each place that has the right first byte beats setting up a linear-time search.
const SHORT_TEXT_BYTES: usize = 128;

/// The byte at which `part` first occurs. A match of valid UTF-8 always starts at a character.
#[inline]
pub(super) fn find(text: &str, part: &str) -> Option<usize> {
    let text = text.as_bytes();
    match part.as_bytes() {
        [] => Some(0),
        [only] => memchr(*only, text),
        part if text.len() <= SHORT_TEXT_BYTES => {
            memchr_iter(part[0], text).find(|&at| text[at..].starts_with(part))
        }
        part => memmem::find(text, part),
    }
}

/// The pieces between occurrences of a separator, which must not be empty.
#[inline]
pub(super) fn split<'a>(text: &'a str, separator: &str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = find(text, separator);
        rest = end.map(|end| &text[end + separator.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// A map from characters, with a table for ASCII and binary search for the others.
pub(super) struct CharacterMap<T> {
    ascii: [Option<T>; 128],
    others: Vec<(char, T)>,
}

impl<T: Copy> CharacterMap<T> {
    /// Of equal characters the first counts.
    pub(super) fn new(entries: impl Iterator<Item = (char, T)>) -> Self {
        let mut map = Self { ascii: [None; 128], others: Vec::new() };
        for (character, value) in entries {
            match map.ascii.get_mut(character as usize) {
                Some(slot) => _ = slot.get_or_insert(value),
                None => map.others.push((character, value)),
            }
        }
        map.others.sort_by_key(|&(character, _)| character);
        map.others.dedup_by_key(|&mut (character, _)| character);
        map
    }

    #[inline]
    pub(super) fn get(&self, character: char) -> Option<T> {
        match self.ascii.get(character as usize) {
            Some(&value) => value,
            None => Some(self.others[self.others.binary_search_by_key(&character, |&(key, _)| key).ok()?].1),
        }
    }
}
