//! Computes in one pass the SHA-256 of a file, and of each of its prefixes that may be a file which was loaded
//! before. A match shows that the file has only grown.

use ring::digest::{Context, SHA256};
use seine_engine::sources::{FetchRequest, FileEnding, FilePrefix};
use seine_tables::catalog::{Digest, Packing};

/// The first bytes of COPY's binary format and of Parquet.
const BINARY: [&[u8]; 2] = [b"PGCOPY\n\xFF", b"PAR1\x15"];
const HEAD_BYTES: usize = 8;

pub(super) struct Scan<'a> {
    request: &'a FetchRequest<'a>,
    /// Whether the bytes are what a compressed file holds.
    is_unpacked: bool,
    sum: Context,
    length: u64,
    head: Vec<u8>,
    tail: [u8; 2],
    /// The next power of two, at which an anchor is taken.
    next_anchor: u64,
    /// The lengths before that at which a prefix is taken, greatest first.
    stops: Vec<u64>,
    pub(super) anchor: u64,
    pub(super) prefixes: Vec<FilePrefix>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(request: &'a FetchRequest<'a>, is_unpacked: bool) -> Self {
        Self {
            request,
            is_unpacked,
            sum: Context::new(&SHA256),
            length: 0,
            head: Vec::new(),
            tail: [0; 2],
            next_anchor: 1,
            stops: Vec::new(),
            anchor: 0,
            prefixes: Vec::new(),
        }
    }

    pub(super) fn update(&mut self, mut bytes: &[u8]) {
        self.head.extend(bytes.iter().take(HEAD_BYTES - self.head.len()));
        while !bytes.is_empty() {
            let stop = self.stops.last().copied().unwrap_or(self.next_anchor);
            let (piece, rest) = bytes.split_at((stop - self.length).min(bytes.len() as u64) as usize);
            bytes = rest;
            self.sum.update(piece);
            self.length += piece.len() as u64;
            self.tail = piece.last_chunk().copied().unwrap_or([self.tail[1], piece[0]]);
            if self.length == self.next_anchor {
                self.take_anchor();
            }
            if self.stops.pop_if(|stop| *stop == self.length).is_some() {
                self.prefixes.push(FilePrefix {
                    bytes: self.length,
                    digest: self.digest(),
                    ending: self.ending(),
                    is_unpacked: self.is_unpacked,
                });
            }
        }
    }

    fn take_anchor(&mut self) {
        self.anchor = short_hash(&self.digest());
        self.next_anchor *= 2;
        let sizes = self.length..self.next_anchor;
        self.stops = (self.request.sizes)(sizes.clone(), self.anchor);
        self.stops.retain(|size| sizes.contains(size));
        self.stops.sort_unstable_by(|a, b| b.cmp(a));
        self.stops.dedup();
    }

    /// Of the bytes so far.
    pub(super) fn digest(&self) -> Digest {
        let mut digest = Digest::default();
        digest.copy_from_slice(self.sum.clone().finish().as_ref());
        digest
    }

    pub(super) fn packing(&self) -> Packing {
        if infer::archive::is_gz(&self.head) || infer::archive::is_zst(&self.head) {
            return Packing::Compressed;
        }
        if BINARY.iter().any(|magic| self.head.starts_with(magic)) { Packing::Binary } else { Packing::Text }
    }

    pub(super) fn ending(&self) -> FileEnding {
        if self.packing() != Packing::Text {
            return FileEnding::NotText;
        }
        match self.tail {
            // The second is little-endian UTF-16.
            [_, b'\n' | b'\r'] | [b'\n' | b'\r', 0] => FileEnding::LineEnd,
            _ => FileEnding::MidLine,
        }
    }
}

/// The start of a SHA-256.
pub(super) fn short_hash(digest: &[u8]) -> u64 {
    digest.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}
