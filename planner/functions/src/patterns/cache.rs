//! Keeps compiled regular expressions between batches.
//!
//! A kernel takes the patterns that it needs out of one cache for the whole process, and puts them back when its
//! batch is done. So a search takes no lock, and two threads that need one pattern have a copy each. Patterns in
//! use count towards their statement's memory, and the cache has a fixed bound.

use std::collections::VecDeque;

use parking_lot::Mutex;
use seine_types::ctype::Ctype;
use seine_types::memory::ResultMeter;
use seine_types::{EvalContext, Result};

use super::regex::Regex;
use super::repertoire::Repertoire;
use super::translate::{Flags, Settings};
use super::tree::Subject;

const MAX_CACHED_PATTERNS: usize = 512;
const MAX_CACHED_BYTES: usize = 16 << 20;
/// The most that one kernel holds, where the pattern varies from row to row.
const MAX_HELD_PATTERNS: usize = 32;

/// The least recently used comes first.
static CACHE: Mutex<VecDeque<Box<Pattern>>> = Mutex::new(VecDeque::new());

struct Pattern {
    source: String,
    flags: Flags,
    ctype: Ctype,
    ascii: Regex,
    /// The same pattern for the common and the full repertoire, compiled on first use.
    wider: [Option<Regex>; 2],
    /// As last measured. Searches grow the lazy automata.
    bytes: usize,
}

impl Pattern {
    #[inline]
    fn is(&self, source: &str, flags: Flags, ctype: Ctype) -> bool {
        self.flags == flags && self.ctype == ctype && self.source == source
    }

    fn measure(&mut self) -> usize {
        let wider: usize = self.wider.iter().flatten().map(Regex::memory_bytes).sum();
        self.bytes = self.source.len() + self.ascii.memory_bytes() + wider;
        self.bytes
    }
}

fn take(source: &str, flags: Flags, ctype: Ctype) -> Option<Box<Pattern>> {
    let mut cache = CACHE.lock();
    let position = cache.iter().rposition(|pattern| pattern.is(source, flags, ctype))?;
    cache.remove(position)
}

fn put_back(mut pattern: Box<Pattern>) {
    if pattern.measure() > MAX_CACHED_BYTES {
        return;
    }
    let mut cache = CACHE.lock();
    cache.push_back(pattern);
    let mut bytes: usize = cache.iter().map(|pattern| pattern.bytes).sum();
    while (bytes > MAX_CACHED_BYTES || cache.len() > MAX_CACHED_PATTERNS)
        && let Some(oldest) = cache.pop_front()
    {
        bytes -= oldest.bytes;
    }
}

/// The patterns that one kernel is using.
pub(super) struct Matcher<'a> {
    ctype: Ctype,
    context: &'a EvalContext,
    /// The most recently used comes first.
    held: VecDeque<Box<Pattern>>,
    meter: ResultMeter<'a>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(ctype: Ctype, context: &'a EvalContext) -> Self {
        Self { ctype, context, held: VecDeque::new(), meter: ResultMeter::new(&context.memory) }
    }

    /// A pattern that is compiled for searching this text, and no other.
    #[inline]
    pub(super) fn get<'t>(
        &mut self,
        source: &str,
        flags: Flags,
        text: &'t str,
    ) -> Result<(&mut Regex, Subject<'t>)>
    where
        'a: 't,
    {
        if !self.held.front().is_some_and(|pattern| pattern.is(source, flags, self.ctype)) {
            self.bring_to_front(source, flags)?;
        }
        let subject = Subject { text, cancel: &self.context.cancel };
        let pattern = &mut *self.held[0];
        let repertoire = Repertoire::of(text, pattern.ascii.widest());
        let wider = match repertoire {
            Repertoire::Ascii => return Ok((&mut pattern.ascii, subject)),
            Repertoire::Common => &mut pattern.wider[0],
            Repertoire::Full => &mut pattern.wider[1],
        };
        let regex = match wider {
            Some(regex) => regex,
            None => {
                let regex = Regex::compile(source, Settings { flags, ctype: self.ctype, repertoire })?;
                self.meter.add(regex.memory_bytes())?;
                wider.insert(regex)
            }
        };
        Ok((regex, subject))
    }

    #[cold]
    fn bring_to_front(&mut self, source: &str, flags: Flags) -> Result<()> {
        let ctype = self.ctype;
        let position = self.held.iter().position(|pattern| pattern.is(source, flags, ctype));
        if let Some(pattern) = position.and_then(|position| self.held.remove(position)) {
            self.held.push_front(pattern);
            return Ok(());
        }
        self.context.cancel.check()?;
        let pattern = match take(source, flags, ctype) {
            Some(pattern) => pattern,
            None => {
                let ascii = Regex::compile(source, Settings { flags, ctype, repertoire: Repertoire::Ascii })?;
                Box::new(Pattern {
                    source: source.to_owned(),
                    flags,
                    ctype,
                    ascii,
                    wider: [None, None],
                    bytes: 0,
                })
            }
        };
        self.held.push_front(pattern);
        let mut bytes: usize = self.held.iter_mut().map(|pattern| pattern.measure()).sum();
        while (self.held.len() > MAX_HELD_PATTERNS || bytes > MAX_CACHED_BYTES && self.held.len() > 1)
            && let Some(oldest) = self.held.pop_back()
        {
            bytes -= oldest.bytes;
            put_back(oldest);
        }
        self.meter = ResultMeter::new(&self.context.memory);
        self.meter.add(bytes)
    }
}

impl Drop for Matcher<'_> {
    fn drop(&mut self) {
        // A panic may have left a search's scratch space half written.
        if !std::thread::panicking() {
            self.held.drain(..).rev().for_each(put_back);
        }
    }
}
