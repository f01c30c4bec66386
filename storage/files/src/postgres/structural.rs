//! Finds the structural characters of a chunk: delimiters, quotes or backslashes, and line breaks.
//!
//! Fields are short, so a `memchr` for each would be dominated by its setup. Instead, as in simdjson
//! (Langdale and Lemire, 2019), 64 bytes at a time are classified into a bit mask, and counting its trailing
//! zeros finds the next structural character.

const WINDOW_BYTES: usize = u64::BITS as usize;
/// Multiplying eight bytes of 0 or 1 by this gathers them into the top byte.
const GATHER: u64 = 0x0102_0408_1020_4080;

pub(super) struct StructuralScanner<'a> {
    data: &'a [u8],
    delimiter: u8,
    opener: u8,
    /// The window that `mask` describes, by number.
    window: usize,
    mask: u64,
}

impl<'a> StructuralScanner<'a> {
    pub(super) fn new(data: &'a [u8], delimiter: u8, opener: u8) -> Self {
        Self { data, delimiter, opener, window: usize::MAX, mask: 0 }
    }

    /// The position of the first structural character at or after `from`, or else the end of the data.
    #[inline(always)]
    pub(super) fn find(&mut self, mut from: usize) -> usize {
        while from < self.data.len() {
            if from / WINDOW_BYTES != self.window {
                self.load(from / WINDOW_BYTES);
            }
            let ahead = self.mask >> (from % WINDOW_BYTES);
            if ahead != 0 {
                return from + ahead.trailing_zeros() as usize;
            }
            from = (self.window + 1) * WINDOW_BYTES;
        }
        self.data.len()
    }

    fn load(&mut self, window: usize) {
        let delimiter = self.delimiter;
        let opener = self.opener;
        // Without branches, so that it compiles to vector instructions.
        let is_structural =
            |byte: u8| u8::from((byte == delimiter) | (byte == opener) | (byte == b'\n') | (byte == b'\r'));
        let rest = &self.data[window * WINDOW_BYTES..];
        let mut flags = [0; WINDOW_BYTES];
        match rest.first_chunk::<WINDOW_BYTES>() {
            Some(bytes) => flags.iter_mut().zip(bytes).for_each(|(flag, &byte)| *flag = is_structural(byte)),
            None => flags.iter_mut().zip(rest).for_each(|(flag, &byte)| *flag = is_structural(byte)),
        }
        let bits = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56;
        self.mask = flags.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | bits(eight));
        self.window = window;
    }
}
