//! Builds an index from a segment's chunks, as they go by.
//!
//! Each row is recorded as the id of its key. At the end the keys are sorted, and a counting sort groups
//! the rows by key. The keys of a dictionary-encoded chunk are processed once each, not once per row.
//!
//! An index that is added later may have more bytes of keys than memory allows. It is then built in
//! passes over the column, each of which keeps the least keys that fit and have not been written yet.

use arrow::array::Array;
use arrow::datatypes::DataType;
use foldhash::HashMap;
use seine_types::{Result, Type, bail};

use super::posting::{self, RowAddress};
use super::{IndexDirectory, LeafEntry};
use crate::segment::IndexLocation;
use crate::segment::blob::BlobWriter;
use crate::segment::chunk::Chunk;
use crate::segment::codec::varint;
use crate::segment::key::{Keys, number_bytes};

/// A lookup reads and scans a whole leaf, so leaves are small. A larger posting list gets a leaf to itself.
const LEAF_BYTES: usize = 4096;

/// The id, and the rank, that stands for NULL.
const NULL: u32 = 0;
/// The id of every key that belongs to another pass.
const OTHER_PASS: u32 = 1;
const FIRST_KEY: u32 = 2;

/// About what a hash table and the allocator spend on each string.
const STRING_OVERHEAD_BYTES: usize = 48;

/// The memory for one row: its key id and, at worst, a number, a rank, a count and an address.
const ROW_BYTES: usize = 32;

#[derive(Debug)]
pub(crate) struct IndexBuilder {
    ty: Type,
    /// Keys of up to 64 bits, each packed above its id. Sorting finds duplicates faster than hashing would.
    numbers: Vec<i128>,
    /// Other keys, with their ids.
    strings: HashMap<Box<[u8]>, u32>,
    string_bytes: usize,
    most_string_bytes: usize,
    /// Numbers are kept as strings, which is slower but can be done in passes.
    hashes_numbers: bool,
    /// Earlier passes have written the strings up to this one.
    written_up_to: Option<Box<[u8]>>,
    /// The strings past this one are left to a later pass.
    kept_up_to: Option<Box<[u8]>>,
    next_id: u32,
    /// For each block, the id of each row's key.
    blocks: Vec<Vec<u32>>,
}

impl IndexBuilder {
    pub(crate) fn new(ty: &Type) -> Self {
        Self {
            ty: ty.clone(),
            numbers: Vec::new(),
            strings: HashMap::default(),
            string_bytes: 0,
            most_string_bytes: usize::MAX,
            hashes_numbers: matches!(ty.key_type().map(|ty| ty.layout()), Some(DataType::Decimal128(..))),
            written_up_to: None,
            kept_up_to: None,
            next_id: FIRST_KEY,
            blocks: Vec::new(),
        }
    }

    /// Builds an index while holding about `most_string_bytes` of keys. For each pass, `add_blocks` must
    /// add all of the column's blocks.
    pub(crate) fn build_in_passes(
        ty: &Type,
        rows: usize,
        most_string_bytes: usize,
        blob: &mut BlobWriter,
        add_blocks: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<IndexLocation> {
        let mut writer = IndexWriter::new(blob);
        let mut written_up_to = None;
        loop {
            let mut pass = Self { most_string_bytes, written_up_to, ..Self::new(ty) };
            pass.hashes_numbers |= rows * ROW_BYTES / 2 > most_string_bytes;
            add_blocks(&mut pass)?;
            written_up_to = pass.kept_up_to.take();
            pass.write_leaves(&mut writer, blob)?;
            if written_up_to.is_none() {
                return writer.finish(blob);
            }
        }
    }

    /// About the most memory that an index takes to build, given the bytes of its column's strings, if any.
    pub(crate) fn peak_bytes(rows: usize, string_bytes: usize) -> usize {
        let most_strings = rows.min(string_bytes / size_of::<u32>());
        rows * ROW_BYTES + string_bytes + most_strings * STRING_OVERHEAD_BYTES
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let ids: usize = self.blocks.iter().map(|ids| size_of_val(ids.as_slice())).sum();
        ids + size_of_val(self.numbers.as_slice()) + self.string_bytes
    }

    pub(crate) fn add_block(&mut self, chunk: &Chunk) -> Result<()> {
        let Some(keys) = Keys::new(&self.ty, &chunk.values)? else {
            bail!(INTERNAL_ERROR, "{:?} cannot be indexed", self.ty);
        };
        let nulls = chunk.values.nulls();
        let ids = (0..chunk.values.len()).map(|position| match &keys {
            _ if nulls.is_some_and(|nulls| nulls.is_null(position)) => NULL,
            Keys::Numbers(numbers) if self.hashes_numbers => self.string_id(&number_bytes(numbers[position])),
            Keys::Numbers(numbers) => self.number_id(numbers[position]),
            Keys::Bytes(strings) => self.string_id(strings.value(position)),
        });
        let ids: Vec<u32> = ids.collect();
        self.blocks.push(match &chunk.codes {
            Some(codes) => codes.iter().map(|&code| ids[usize::from(code)]).collect(),
            None => ids,
        });
        Ok(())
    }

    fn new_id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id - 1
    }

    fn number_id(&mut self, number: i128) -> u32 {
        let id = self.new_id();
        self.numbers.push(number << u32::BITS | i128::from(id));
        id
    }

    fn string_id(&mut self, string: &[u8]) -> u32 {
        if self.written_up_to.as_deref().is_some_and(|written| string <= written)
            || self.kept_up_to.as_deref().is_some_and(|kept| string > kept)
        {
            return OTHER_PASS;
        }
        if let Some(&id) = self.strings.get(string) {
            return id;
        }
        let id = self.new_id();
        self.strings.insert(string.into(), id);
        self.string_bytes += string.len() + STRING_OVERHEAD_BYTES;
        if self.string_bytes > self.most_string_bytes && self.strings.len() > 1 {
            self.defer_greatest_strings();
        }
        id
    }

    /// Leaves about a quarter of the keys, and at least one, to a later pass.
    fn defer_greatest_strings(&mut self) {
        let mut keys: Vec<&[u8]> = self.strings.keys().map(|key| &**key).collect();
        let kept_keys = keys.len() * 3 / 4;
        let last_kept = Box::<[u8]>::from(*keys.select_nth_unstable(kept_keys - 1).1);
        self.strings.retain(|key, _| *key <= last_kept);
        self.string_bytes = self.strings.keys().map(|key| key.len() + STRING_OVERHEAD_BYTES).sum();
        self.kept_up_to = Some(last_kept);
    }

    /// Writes the leaves, then their directory.
    pub(crate) fn finish(self, blob: &mut BlobWriter) -> Result<IndexLocation> {
        let mut writer = IndexWriter::new(blob);
        self.write_leaves(&mut writer, blob)?;
        writer.finish(blob)
    }

    fn write_leaves(self, writer: &mut IndexWriter, blob: &mut BlobWriter) -> Result<()> {
        let Self { mut numbers, strings, blocks, written_up_to, next_id, .. } = self;
        let mut strings: Vec<_> = strings.into_iter().collect();
        strings.sort_unstable();
        numbers.sort_unstable();
        let equal_numbers = || numbers.chunk_by(|a, b| a >> u32::BITS == b >> u32::BITS);

        // Only one of the two kinds of key is in use. The rows of other passes rank last, and are not
        // written.
        let mut ranks = vec![next_id - 1; next_id as usize];
        ranks[NULL as usize] = NULL;
        for (rank, equal) in (1..).zip(equal_numbers()) {
            equal.iter().for_each(|&number| ranks[number as u32 as usize] = rank);
        }
        for (rank, (_, id)) in (1..).zip(&strings) {
            ranks[*id as usize] = rank;
        }
        let (addresses, ends) = group_rows(blocks, &ranks);
        let mut postings = ends.windows(2).map(|ends| &addresses[ends[0] as usize..ends[1] as usize]);

        let IndexWriter { leaves, directory, .. } = writer;
        if ends[0] > 0 && written_up_to.is_none() {
            leaves.add(blob, &[], &addresses[..ends[0] as usize])?;
            directory.nulls = leaves.finish(blob)?.pop();
        }
        for (equal, rows) in equal_numbers().zip(&mut postings) {
            leaves.add(blob, &number_bytes(equal[0] >> u32::BITS), rows)?;
        }
        for ((string, _), rows) in strings.iter().zip(&mut postings) {
            leaves.add(blob, string, rows)?;
        }
        Ok(())
    }
}

/// An index whose leaves are being written.
struct IndexWriter {
    /// Where it starts in its blob.
    offset: u64,
    leaves: LeafWriter,
    directory: IndexDirectory,
}

impl IndexWriter {
    fn new(blob: &BlobWriter) -> Self {
        Self { offset: blob.size(), leaves: LeafWriter::default(), directory: IndexDirectory::default() }
    }

    fn finish(mut self, blob: &mut BlobWriter) -> Result<IndexLocation> {
        self.directory.leaves = self.leaves.finish(blob)?;
        let directory = blob.append_record(&self.directory)?;
        Ok(IndexLocation { blob: blob.id(), directory, bytes: blob.size() - self.offset })
    }
}

/// Every row's address in order of its key's rank, and where each rank's rows end.
fn group_rows(mut blocks: Vec<Vec<u32>>, ranks: &[u32]) -> (Vec<RowAddress>, Vec<u32>) {
    let mut next = vec![0; ranks.len()];
    for ids in &mut blocks {
        for id in ids {
            *id = ranks[*id as usize];
            next[*id as usize] += 1;
        }
    }
    let mut rows = 0;
    for count in &mut next {
        rows += std::mem::replace(count, rows);
    }
    let mut addresses = vec![0; rows as usize];
    for (block, ranks) in blocks.into_iter().enumerate() {
        for (row, rank) in ranks.into_iter().enumerate() {
            let slot = &mut next[rank as usize];
            addresses[*slot as usize] = (block << 16 | row) as RowAddress;
            *slot += 1;
        }
    }
    (addresses, next)
}

/// Packs keys, given in order, into leaves.
#[derive(Default)]
struct LeafWriter {
    leaves: Vec<LeafEntry>,
    leaf: Vec<u8>,
    separator: Vec<u8>,
    row_sets: u32,
    previous_key: Vec<u8>,
    posting: Vec<u8>,
}

impl LeafWriter {
    fn add(&mut self, blob: &mut BlobWriter, key: &[u8], rows: &[RowAddress]) -> Result<()> {
        self.posting.clear();
        let row_sets = posting::encode(rows, &mut self.posting);
        if self.leaf.len() + self.posting.len() > LEAF_BYTES {
            self.close_leaf(blob)?;
        }
        let mut shared = key.iter().zip(&self.previous_key).take_while(|(a, b)| a == b).count();
        if self.leaf.is_empty() {
            // The separator is the shortest prefix of the key that sorts after the previous key.
            self.separator = key[..key.len().min(shared + 1)].to_vec();
            shared = 0;
        }
        varint::put(&mut self.leaf, shared as u64);
        varint::put(&mut self.leaf, (key.len() - shared) as u64);
        self.leaf.extend_from_slice(&key[shared..]);
        varint::put(&mut self.leaf, rows.len() as u64);
        varint::put(&mut self.leaf, self.posting.len() as u64);
        self.leaf.extend_from_slice(&self.posting);
        self.row_sets += row_sets;
        key.clone_into(&mut self.previous_key);
        Ok(())
    }

    fn close_leaf(&mut self, blob: &mut BlobWriter) -> Result<()> {
        if !self.leaf.is_empty() {
            let separator = std::mem::take(&mut self.separator);
            let row_sets = std::mem::take(&mut self.row_sets);
            self.leaves.push(LeafEntry { separator, span: blob.append_span(&self.leaf)?, row_sets });
            self.leaf.clear();
        }
        Ok(())
    }

    /// Gives the leaves so far, and starts afresh.
    fn finish(&mut self, blob: &mut BlobWriter) -> Result<Vec<LeafEntry>> {
        self.close_leaf(blob)?;
        Ok(std::mem::take(self).leaves)
    }
}
