//! Turns one column of one block into pages, in whichever encoding is smallest.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::NullBuffer;
use seine_types::Result;

use super::dictionary::Dictionary;
use super::parquet::PageWriter;
use crate::coordinates::place::SpatialSummary;
use crate::segment::SegmentColumn;
use crate::segment::chunk::{self, Chunk};
use crate::segment::codec::compress::compress;
use crate::segment::codec::{delta, hybrid};
use crate::segment::directory::{ChunkEntry, Encoding};
use crate::segment::key::Keys;
use crate::segment::page_values::{PageValues, PhysicalType};
use crate::segment::statistics::{KmvSketch, ZoneMap};

/// Pages are small so that a lookup in a cold block reads and decodes little besides its row.
const MAX_PAGE_ROWS: usize = 4096;
const MAX_MEAN_PAGE_BYTES: usize = 256 << 10;
const MAX_DICTIONARY_BYTES: usize = 64 << 20;

/// Fewer bytes are not worth a call to the compressor.
const MIN_COMPRESSED_BYTES: usize = 1024;

#[derive(Debug)]
pub(super) struct EncodedChunk {
    pub bytes: Vec<u8>,
    /// The segment's writer sets its offset.
    pub entry: ChunkEntry,
    pub sketch: KmvSketch,
    /// The decoded rows, if the column is indexed.
    pub for_index: Option<Chunk>,
}

pub(super) fn encode(column: &SegmentColumn, array: &ArrayRef) -> Result<EncodedChunk> {
    let physical = PhysicalType::of(&column.ty);
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let present = match nulls {
        Some(nulls) => arrow::compute::filter(array, &BooleanArray::new(nulls.inner().clone(), None))?,
        None => array.clone(),
    };
    let stored = PageValues::new(physical, &present)?;

    let mut dictionary = Dictionary::find(&stored).filter(|found| found.firsts.len() < present.len());
    let distinct = match &dictionary {
        Some(dictionary) => chunk::take(&present, dictionary.firsts.clone())?,
        None => present.clone(),
    };
    let keys = Keys::new(&column.ty, &distinct)?;
    let mut zone_map = ZoneMap::new(array.len(), array.null_count(), keys.as_ref());
    zone_map.cover = SpatialSummary::of_column(&column.ty, &distinct)?.map(Box::new);
    let sketch = match (&keys, &stored) {
        (Some(keys), _) => KmvSketch::new(keys),
        (None, PageValues::Bytes(strings)) => KmvSketch::new(&Keys::Bytes(strings.clone())),
        (None, _) => KmvSketch::default(),
    };
    if let (Some(dictionary), Some(Keys::Numbers(numbers))) = (&mut dictionary, &keys) {
        dictionary.sort(numbers);
    }

    let pager = Pager { physical, rows: array.len(), nulls };
    let pages = match &dictionary {
        Some(dictionary) => {
            let entries = PageValues::new(physical, &chunk::take(&present, dictionary.firsts.clone())?)?;
            pager.smallest(&stored, &entries, &dictionary.codes)?
        }
        None => pager.uncoded(&stored)?,
    };
    let for_index = match dictionary {
        _ if !column.wants_index() => None,
        Some(dictionary) => Some(coded_chunk(&present, dictionary, nulls)?),
        None => Some(Chunk::plain(array.clone())),
    };
    let (bytes, pages_written) = pages.writer.finish()?;
    let encoding = pages.encoding;
    let page_rows = pages.page_rows as u32;
    let entry = ChunkEntry { zone_map, offset: 0, encoding, page_rows, pages: pages_written };
    Ok(EncodedChunk { bytes, entry, sketch, for_index })
}

fn coded_chunk(present: &ArrayRef, dictionary: Dictionary, nulls: Option<&NullBuffer>) -> Result<Chunk> {
    let Dictionary { firsts, codes } = dictionary;
    let null_code = firsts.len() as u16;
    let entries: UInt32Array = firsts.into_iter().map(Some).chain(nulls.map(|_| None)).collect();
    let codes = match nulls {
        Some(nulls) => chunk::spread(codes.into_iter(), nulls.iter(), null_code),
        None => codes,
    };
    Ok(Chunk::coded(arrow::compute::take(present, &entries, None)?, codes))
}

struct Pages {
    writer: PageWriter,
    encoding: Encoding,
    page_rows: usize,
}

/// Cuts a chunk's rows into pages.
struct Pager<'a> {
    physical: PhysicalType,
    rows: usize,
    nulls: Option<&'a NullBuffer>,
}

impl Pager<'_> {
    fn smallest(&self, values: &PageValues, entries: &PageValues, codes: &[u16]) -> Result<Pages> {
        let entry_bytes = entries.plain_bytes(self.physical);
        let coded_bytes = entry_bytes + codes.len() * bit_width(entries.len() - 1) / 8;
        if entry_bytes > MAX_DICTIONARY_BYTES {
            return self.uncoded(values);
        }
        // With so few distinct values, a dictionary is the fastest to filter, even if another encoding is
        // smaller.
        let has_few_values = entries.len() <= codes.len() / 16;
        if !has_few_values && self.physical.is_integer() {
            let deltas = self.uncoded(values)?;
            if deltas.writer.size() < coded_bytes {
                return Ok(deltas);
            }
        } else if !has_few_values && coded_bytes > values.plain_bytes(self.physical) / 4 * 3 {
            return self.uncoded(values);
        }
        self.coded(entries, codes, coded_bytes)
    }

    fn coded(&self, entries: &PageValues, codes: &[u16], coded_bytes: usize) -> Result<Pages> {
        let mut writer = PageWriter::new();
        let mut plain = Vec::with_capacity(entries.plain_bytes(self.physical));
        entries.write_plain(self.physical, 0..entries.len(), &mut plain);
        // Every page read also reads the dictionary, so compress it only if it is a large share of the
        // chunk.
        let weighs = plain.len() >= MIN_COMPRESSED_BYTES.max(coded_bytes / 4);
        let compressed = weighs.then(|| compress(&plain)).transpose()?;
        let encoding = Encoding::Dictionary(writer.dictionary(entries.len(), plain, compressed)?);
        self.cut(Pages { writer, encoding, page_rows: MAX_PAGE_ROWS }, false, &|range, out| {
            let codes = &codes[range];
            let width = bit_width(codes.iter().fold(0, |all, code| all | code).into());
            out.push(width as u8);
            hybrid::encode(codes, width, out);
        })
    }

    fn uncoded(&self, values: &PageValues) -> Result<Pages> {
        let writer = PageWriter::new();
        if let (PageValues::Words(words), true) = (values, self.physical.is_integer()) {
            let bits = 8 * self.physical.width() as u32;
            let pages = Pages { writer, encoding: Encoding::Delta, page_rows: MAX_PAGE_ROWS };
            return self.cut(pages, false, &|range, out| delta::encode(&words[range], bits, out));
        }
        let mean_bytes = values.plain_bytes(self.physical) / self.rows;
        let page_rows = (MAX_MEAN_PAGE_BYTES / mean_bytes.max(1)).clamp(1, MAX_PAGE_ROWS);
        let pages = Pages { writer, encoding: Encoding::Plain, page_rows };
        self.cut(pages, true, &|range, out| values.write_plain(self.physical, range, out))
    }

    /// `write` encodes a range of the values that are present.
    fn cut(
        &self,
        mut pages: Pages,
        mut try_compression: bool,
        write: &dyn Fn(Range<usize>, &mut Vec<u8>),
    ) -> Result<Pages> {
        let mut next_value = 0;
        let mut flags = Vec::new();
        let mut values = Vec::new();
        for start in (0..self.rows).step_by(pages.page_rows) {
            let rows = pages.page_rows.min(self.rows - start);
            let present = self.write_flags(start, rows, &mut flags);
            values.clear();
            write(next_value..next_value + present, &mut values);
            next_value += present;

            let mut compressed = None;
            if try_compression && values.len() >= MIN_COMPRESSED_BYTES {
                // If one page hardly compresses, do not try the rest.
                compressed = Some(compress(&values)?).filter(|small| small.len() < values.len() / 8 * 7);
                try_compression = compressed.is_some();
            }
            pages.writer.data(&pages.encoding, rows, present, &flags, &values, compressed)?;
        }
        Ok(pages)
    }

    /// Returns how many of the rows are present.
    fn write_flags(&self, start: usize, rows: usize, out: &mut Vec<u8>) -> usize {
        out.clear();
        let Some(nulls) = self.nulls.map(|nulls| nulls.slice(start, rows)) else {
            hybrid::encode_run(1, rows, 1, out);
            return rows;
        };
        hybrid::encode(&nulls.iter().map(u16::from).collect::<Vec<_>>(), 1, out);
        rows - nulls.null_count()
    }
}

fn bit_width(greatest: usize) -> usize {
    (usize::BITS - greatest.leading_zeros()) as usize
}
