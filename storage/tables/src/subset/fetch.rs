//! Reading rows by their ids. The request's predicate and the deletions play no part.

use arrow::array::RecordBatch;
use seine_types::memory::BATCH_BYTES;
use seine_types::{Result, bail, err};

use super::coalesce::BatchCoalescer;
use super::matches::{MatchedRows, batch};
use super::{ScanCounters, Subset};
use crate::id::RowId;
use crate::segment::chunk;

impl Subset {
    /// The wanted columns of the given rows, in the given order, repeats included.
    pub fn fetch(&self, rows: &[RowId]) -> Result<RecordBatch> {
        self.fetch_within(rows, usize::MAX)?.ok_or_else(|| err!(INTERNAL_ERROR, "a fetch was cut short"))
    }

    /// The same rows, in as many batches as their bytes call for.
    pub fn fetch_batches<'a>(
        &'a self,
        mut rows: &'a [RowId],
    ) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
        let mut step = rows.len();
        std::iter::from_fn(move || {
            while !rows.is_empty() {
                let (next, later) = rows.split_at(step.min(rows.len()));
                let most_bytes = if next.len() == 1 { usize::MAX } else { 2 * BATCH_BYTES };
                if let Some(fetched) = self.fetch_within(next, most_bytes).transpose() {
                    rows = later;
                    return Some(fetched);
                }
                step = next.len() / 2;
            }
            None
        })
    }

    /// `None` if the rows take more than `most_bytes`.
    fn fetch_within(&self, rows: &[RowId], most_bytes: usize) -> Result<Option<RecordBatch>> {
        let task_by_id = self.task_by_id.get_or_init(|| {
            (0..self.tasks.len()).map(|task| (self.live_segment(task).1.segment.id, task)).collect()
        });
        let mut sorted: Vec<(RowId, usize)> = rows.iter().copied().zip(0..).collect();
        sorted.sort_unstable();
        let mut coalescer = BatchCoalescer::new(&self.request);
        let mut counters = ScanCounters::default();
        let mut rest = sorted.as_slice();
        while let Some(&(first, _)) = rest.first() {
            self.request.cancel.check()?;
            let found =
                task_by_id.get(&first.segment()).map(|&task| (task, &self.live_segment(task).1.segment));
            let Some((task, segment)) = found.filter(|(_, segment)| first.row() < segment.rows) else {
                bail!(INTERNAL_ERROR, "no row has the id {}", first.0);
            };
            let mut block = self.block(task, segment.block_of(first.row()), &mut counters);
            let range = block.rows();
            let is_here = |(id, _): &(RowId, usize)| id.segment() == segment.id && id.row() < range.end;
            let (here, later) = rest.split_at(rest.partition_point(is_here));
            let here = here.iter().map(|(id, _)| (id.row() - range.start) as u16).collect();
            let matches = MatchedRows::fetch(&self.request, &mut block, Some(here))?;
            if coalescer.bytes() + matches.bytes > most_bytes {
                return Ok(None);
            }
            coalescer.add(matches)?;
            rest = later;
        }
        self.count(counters);

        let mut places = vec![0; rows.len()];
        sorted.iter().zip(0..).for_each(|(&(_, given), place)| places[given] = place);
        let gathered = coalescer.finish(&self.request)?;
        let columns = gathered.columns().iter().map(|column| chunk::take(column, places.clone()));
        batch(&self.request, columns.collect::<Result<_>>()?, rows.len()).map(Some)
    }
}
