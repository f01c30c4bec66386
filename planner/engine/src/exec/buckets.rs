//! Divides rows by the hash of their keys among buckets in a scratch file.
//!
//! Rows with equal keys share a bucket and keep their order, so a join or an aggregate that does not fit
//! in memory can be done a bucket at a time. A bucket that is still too large is divided again, with
//! another hash.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use datafusion_common::hash_utils::{RandomState, create_hashes};
use futures::{StreamExt, TryStreamExt, stream};
use seine_types::Result;
use seine_types::memory::{Account, Budget, Page, ScratchFile};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::hold::fuller;
use super::operator::{Batches, from_datafusion, paced};
use super::stage::BATCH_ROWS;

const BUCKETS: usize = 16;
/// Rows that this many divisions have not told apart are taken to have one key.
pub(super) const MAX_DEPTH: u64 = 8;
/// Rows are divided this many at a time, so that pages are not tiny.
const DIVIDED_ROWS: usize = 4 * BATCH_ROWS;

pub(super) struct Buckets {
    keys: Vec<usize>,
    /// How often the rows have been divided before.
    depth: u64,
    file: ScratchFile,
    pages: Vec<Vec<Page>>,
}

impl Buckets {
    pub(super) fn new(keys: &[usize], depth: u64, budget: &Budget) -> Result<Self> {
        let file = ScratchFile::create(budget)?;
        Ok(Self { keys: keys.to_vec(), depth, file, pages: vec![Vec::new(); BUCKETS] })
    }

    /// The buckets of all of a stream's rows.
    pub(super) async fn of(
        input: Batches,
        keys: &[usize],
        depth: u64,
        budget: &Budget,
    ) -> Result<Vec<Vec<Page>>> {
        let (mut buckets, mut input) = (Self::new(keys, depth, budget)?, fuller(input, DIVIDED_ROWS));
        while let Some(batch) = input.try_next().await? {
            buckets.add(&batch)?;
        }
        Ok(buckets.finish())
    }

    pub(super) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(DIVIDED_ROWS) {
            let batch = batch.slice(start, DIVIDED_ROWS.min(batch.num_rows() - start));
            let (keys, mut hashes) =
                (self.keys.iter().map(|&key| batch.column(key)), vec![0; batch.num_rows()]);
            create_hashes(keys, &RandomState::with_seed(self.depth), &mut hashes).map_err(from_datafusion)?;
            let mut rows = vec![Vec::new(); BUCKETS];
            for (hash, row) in hashes.into_iter().zip(0_u32..) {
                // Mixed again, or a bucket would follow from the partition that an exchange chose.
                rows[xxh3_64_with_seed(&hash.to_le_bytes(), self.depth) as usize % BUCKETS].push(row);
            }
            for (pages, rows) in self.pages.iter_mut().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
                pages.extend(self.file.write_pages(&take_record_batch(&batch, &UInt32Array::from(rows))?)?);
            }
        }
        Ok(())
    }

    /// The pages of each bucket, empty ones included.
    pub(super) fn finish(self) -> Vec<Vec<Page>> {
        self.pages
    }
}

/// Reads pages in order.
pub(super) fn read_pages(pages: Vec<Page>, account: &Arc<Account>) -> Batches {
    let batches = stream::iter(pages).map(|page| page.read()).boxed();
    fuller(paced(batches, Some(account.clone())), BATCH_ROWS / 2)
}

pub(super) fn rows_of(pages: &[Page]) -> usize {
    pages.iter().map(Page::rows).sum()
}
