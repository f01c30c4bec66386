//! The binary form of a jsonb array or object.
//!
//! ```text
//! tag | count | end of each child | children
//! ```
//!
//! An array's children are its elements. An object's are its keys, unquoted and sorted by length and then by
//! bytes, and then its values in the same order. So an element is found at once, and a key by binary search.
//! A scalar or an empty container is stored as its output text.
//!
//! The tag is a control character, with which no JSON text begins. It gives the kind, and the width of the
//! numbers that follow. These have seven bits in each byte, lowest first, so that the whole value is valid UTF-8
//! and can share the layout and the encodings of text.

use std::cmp::Ordering;

const ARRAY_TAG: u8 = 0x00;
const OBJECT_TAG: u8 = 0x10;
const WIDTH_MASK: u8 = 0x07;
const DIGIT_BITS: usize = 7;

#[inline]
pub(super) fn is_array_tag(byte: u8) -> bool {
    byte & !WIDTH_MASK == ARRAY_TAG
}

#[inline]
pub(super) fn is_object_tag(byte: u8) -> bool {
    byte & !WIDTH_MASK == OBJECT_TAG
}

#[inline]
pub(super) fn key_order(a: &[u8], b: &[u8]) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.iter().cmp(b))
}

#[inline]
fn read_number(digits: &[u8]) -> usize {
    match digits {
        [only] => usize::from(*only),
        _ => digits.iter().rev().fold(0, |number, &digit| number << DIGIT_BITS | usize::from(digit)),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Container<'a> {
    /// Of elements or of members.
    pub(super) count: usize,
    width: usize,
    ends: &'a [u8],
    children: &'a str,
}

impl<'a> Container<'a> {
    /// `None` if the value is text.
    #[inline]
    pub(super) fn open(value: &'a str) -> Option<Self> {
        let (&tag, rest) = value.as_bytes().split_first()?;
        if !is_array_tag(tag) && !is_object_tag(tag) {
            return None;
        }
        let width = usize::from(tag & WIDTH_MASK);
        let (count, rest) = rest.split_at(width);
        let count = read_number(count);
        let ends = &rest[..(count * width) << usize::from(is_object_tag(tag))];
        Some(Self { count, width, ends, children: &value[1 + width + ends.len()..] })
    }

    #[inline]
    pub(super) fn child(self, position: usize) -> &'a str {
        let end = |position: usize| read_number(&self.ends[position * self.width..][..self.width]);
        &self.children[position.checked_sub(1).map_or(0, end)..end(position)]
    }

    /// The value of an object's member.
    #[inline]
    pub(super) fn find(self, key: &str) -> Option<&'a str> {
        let mut candidates = 0..self.count;
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            match key_order(self.child(middle).as_bytes(), key.as_bytes()) {
                Ordering::Less => candidates.start = middle + 1,
                Ordering::Greater => candidates.end = middle,
                Ordering::Equal => return Some(self.child(self.count + middle)),
            }
        }
        None
    }
}

/// Appends a container that has at least one child.
pub(super) fn write_container<'a>(
    is_object: bool,
    children: impl Iterator<Item = &'a str> + Clone,
    out: &mut String,
) {
    let (count, bytes) =
        children.clone().fold((0, 0), |(count, bytes), child| (count + 1, bytes + child.len()));
    // No value is empty, so the count fits wherever the last end does.
    let width = usize::ilog2(bytes) as usize / DIGIT_BITS + 1;
    out.push(char::from(if is_object { OBJECT_TAG } else { ARRAY_TAG } | width as u8));
    let mut write_number = |number: usize| {
        (0..width).for_each(|digit| out.push(char::from((number >> (digit * DIGIT_BITS)) as u8 & 0x7f)));
    };
    write_number(if is_object { count / 2 } else { count });
    let mut end = 0;
    for child in children.clone() {
        end += child.len();
        write_number(end);
    }
    out.extend(children);
}
