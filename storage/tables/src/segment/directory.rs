//! A column's directory: each block's zone map and the locations of its pages.
//!
//! It repeats what Parquet's footer and page headers say, with checksums, and in a form that is
//! read one column at a time. Seine itself never reads those.

use serde::{Deserialize, Serialize};

use super::blob::Span;
use super::statistics::ZoneMap;

pub(crate) type ChunkDirectory = Vec<ChunkEntry>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ChunkEntry {
    pub zone_map: ZoneMap,
    /// Where the chunk starts in its blob. Its pages' offsets count from here.
    pub(crate) offset: u64,
    pub(crate) encoding: Encoding,
    /// The rows in each page but the last.
    pub(crate) page_rows: u32,
    pub(crate) pages: Vec<Page>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Encoding {
    Plain,
    Delta,
    /// The pages hold codes, and this page the plain values that they stand for.
    Dictionary(Page),
}

/// A page without its header: NULL flags, then the values that are present.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Page {
    pub span: Span,
    pub flag_bytes: u32,
    pub values: u32,
    /// If the values are compressed, their size before that.
    pub expanded_bytes: Option<u32>,
}

impl Page {
    pub(crate) fn expanded_bytes(&self) -> usize {
        self.expanded_bytes.unwrap_or(self.span.size) as usize
    }
}

impl ChunkEntry {
    pub(crate) fn size(&self) -> u64 {
        self.pages.last().map_or(0, |page| page.span.end())
    }

    pub(crate) fn dictionary(&self) -> Option<&Page> {
        match &self.encoding {
            Encoding::Dictionary(page) => Some(page),
            Encoding::Plain | Encoding::Delta => None,
        }
    }

    /// How many values a scan must test: those of the dictionary, or else every row's.
    pub(crate) fn values(&self) -> u32 {
        self.dictionary().map_or(self.zone_map.rows, |page| page.values)
    }

    /// The size of the pages without compression.
    pub(crate) fn expanded_bytes(&self) -> usize {
        self.dictionary().into_iter().chain(&self.pages).map(Page::expanded_bytes).sum()
    }

    /// The pages that hold `rows`, which are in order.
    pub(crate) fn pages_of(&self, rows: &[u16]) -> Vec<usize> {
        let mut pages: Vec<usize> =
            rows.iter().map(|&row| usize::from(row) / self.page_rows as usize).collect();
        pages.dedup();
        pages
    }

    pub(crate) fn rows_in(&self, page: usize) -> usize {
        (self.zone_map.rows as usize - page * self.page_rows as usize).min(self.page_rows as usize)
    }
}
