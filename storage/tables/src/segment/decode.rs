//! Turns pages back into a chunk: all of a block's pages, or only those that a lookup needs.

use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use seine_types::Result;
use seine_types::memory::width;

use super::blob::{Blob, BlobReader, Span};
use super::chunk::{self, Chunk};
use super::codec::compress::decompress;
use super::codec::hybrid;
use super::directory::{ChunkEntry, Encoding, Page};
use super::page_values::{DecodedValues, PhysicalType};

/// A chunk that is still in its blob.
pub(super) struct StoredChunk<'a> {
    pub blobs: &'a BlobReader,
    pub blob: &'a Blob,
    pub entry: &'a ChunkEntry,
    pub physical: PhysicalType,
    pub layout: &'a DataType,
}

impl StoredChunk<'_> {
    pub(super) fn read_whole(&self) -> Result<Chunk> {
        let bytes = self.blobs.read_unchecked(self.blob, self.entry.offset, self.entry.size() as usize)?;
        let pages: Vec<usize> = (0..self.entry.pages.len()).collect();
        self.decode(&pages, &|page| {
            let body = bytes.slice_with_length(page.span.offset as usize, page.span.size as usize);
            self.blob.check(self.span(page), &body)?;
            Ok(body)
        })
    }

    /// The pages that hold `rows`, which are in order, if reading just those saves most of the work.
    pub(super) fn few_pages(&self, rows: &[u16]) -> Option<Vec<usize>> {
        let pages = self.entry.pages_of(rows);
        // The bytes to decompress, and two for each row to decode.
        let work = |page: &Page| page.expanded_bytes() + 2 * page.values as usize;
        let dictionary = self.entry.dictionary().map_or(0, work);
        let needed = dictionary + pages.iter().map(|&page| work(&self.entry.pages[page])).sum::<usize>();
        let whole = dictionary + self.entry.pages.iter().map(work).sum::<usize>();
        (needed <= whole / 2).then_some(pages)
    }

    /// A chunk of `rows` alone, from the pages that [`Self::few_pages`] chose.
    pub(super) fn read_rows(&self, pages: &[usize], rows: &[u16]) -> Result<Chunk> {
        let partial = self.decode(pages, &|page| self.blobs.read(self.blob, self.span(page)))?;
        let moved = rows.iter().map(|&row| {
            let page = usize::from(row) / self.page_rows();
            let within = usize::from(row) % self.page_rows();
            (pages.partition_point(|&read| read < page) * self.page_rows() + within) as u16
        });
        Ok(Chunk::plain(width::compact(partial.take(&moved.collect::<Vec<_>>())?)))
    }

    fn page_rows(&self) -> usize {
        self.entry.page_rows as usize
    }

    fn span(&self, page: &Page) -> Span {
        Span { offset: self.entry.offset + page.span.offset, ..page.span }
    }

    fn decode(&self, pages: &[usize], read: &dyn Fn(&Page) -> Result<Buffer>) -> Result<Chunk> {
        let dictionary = self.entry.dictionary().map(read).transpose()?;
        let bodies = pages.iter().map(|&page| read(&self.entry.pages[page])).collect::<Result<Vec<_>>>()?;
        self.assemble(dictionary, pages, bodies).ok_or_else(|| self.blob.malformed(self.entry.offset))
    }

    fn assemble(&self, dictionary: Option<Buffer>, pages: &[usize], bodies: Vec<Buffer>) -> Option<Chunk> {
        let entry = self.entry;
        let rows: usize = pages.iter().map(|&page| entry.rows_in(page)).sum();
        let present: usize = pages.iter().map(|&page| entry.pages[page].values as usize).sum();
        let has_nulls = present < rows;
        let entries = entry.dictionary().map_or(present, |page| page.values as usize);

        let mut values = DecodedValues::new(self.physical, entries + usize::from(has_nulls));
        let mut codes = Vec::new();
        let mut flags = Vec::new();
        if let Some((page, body)) = entry.dictionary().zip(dictionary) {
            values.read_plain(contents(page, &body)?, entries)?;
            codes.reserve_exact(present);
        }
        for (&number, body) in pages.iter().zip(&bodies) {
            let page = &entry.pages[number];
            if has_nulls {
                hybrid::decode(body.get(..page.flag_bytes as usize)?, 1, entry.rows_in(number), &mut flags)?;
            }
            let bytes = contents(page, body)?;
            let count = page.values as usize;
            match entry.encoding {
                Encoding::Plain => values.read_plain(bytes, count)?,
                Encoding::Delta => values.read_delta(&bytes, count)?,
                Encoding::Dictionary(_) => {
                    let (&width, packed) = bytes.split_first()?;
                    hybrid::decode(packed, width.into(), count, &mut codes)?;
                }
            }
        }

        let values = values.finish(self.layout, has_nulls)?;
        let flags = flags.iter().map(|&flag| flag == 1);
        if entry.dictionary().is_some() {
            if usize::from(codes.iter().fold(0, |greatest, &code| code.max(greatest))) >= entries {
                return None;
            }
            if has_nulls {
                codes = chunk::spread(codes.into_iter(), flags, entries as u16);
            }
            codes.shrink_to_fit();
            return Some(Chunk::coded(values, codes));
        }
        if !has_nulls {
            return Some(Chunk::plain(values));
        }
        let codes = chunk::spread(0..present as u16, flags, present as u16);
        Chunk::coded(values, codes).all().ok().map(Chunk::plain)
    }
}

/// What follows a page's NULL flags, decompressed.
fn contents(page: &Page, body: &Buffer) -> Option<Buffer> {
    let stored = body.get(page.flag_bytes as usize..)?;
    Some(match page.expanded_bytes {
        Some(size) => Buffer::from_vec(decompress(stored, size as usize)?),
        None => body.slice(page.flag_bytes as usize),
    })
}
