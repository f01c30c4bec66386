//! Candidates that are searched where they lie, in a table's stored spatial index.
//!
//! The table is never scanned. Its rows are numbered across its segments, and columns are fetched
//! only for the rows that are part of a pair.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use parking_lot::Mutex;
use seine_plan::evaluate::Evaluator;
use seine_plan::physical::CandidateScan;
use seine_plan::{Expr, Scan, VarSet};
use seine_tables::segment::{ColumnId, RowId};
use seine_tables::spatial::SpatialSummary;
use seine_tables::subset::{LiveSegment, Predicate, ScanRequest, ScanSource, Subset};
use seine_types::memory::{BATCH_BYTES, batch_bytes};
use seine_types::vector::schema;
use seine_types::{Oid, Result};

use super::hold::BYTES_PER_ROW;
use super::prepare::{Candidates, Prepared, are_points};
use super::queue::Probes;
use super::shapes::Outlines;
use super::side::{Kinds, NO_ROW};
use super::{CANDIDATES, Join, MAX_BATCH_ROWS};
use crate::runtime::OperatorContext;
use crate::scan::stored;
use crate::spatial::search::{Deleted, Merged, Searcher};

/// What a column of strings or shapes is taken to need for each row, in the block cache.
const BYTES_PER_STRING: usize = 48;
/// A probe that finds nothing in the cache costs about as much as scanning this many candidates.
const CANDIDATES_PER_COLD_PROBE: usize = 16_384;

/// A scan whose every segment has a spatial index on just the join's axes.
pub(super) struct Indexed {
    table: Arc<Table>,
    /// For each source, the index's columns.
    keys: Vec<Vec<ColumnId>>,
    cover: SpatialSummary,
}

struct Table {
    context: OperatorContext,
    scan: Scan,
    /// The candidates' columns, from the scan's.
    outputs: Vec<Expr>,
    sources: Vec<ScanSource>,
    /// Each segment, with the number of its first row.
    segments: Vec<(u32, LiveSegment)>,
}

impl Indexed {
    /// `None` if the plan names no index, or some segment lacks it.
    pub(super) fn open(
        context: &OperatorContext,
        candidates: &CandidateScan,
        relation: Oid,
    ) -> Result<Option<Self>> {
        let Some((_, outputs)) = &candidates.index else { return Ok(None) };
        let sources = context.query.snapshot.sources(relation)?;
        let mut keys = Vec::new();
        let mut segments = Vec::new();
        let mut cover = SpatialSummary::default();
        let mut rows = 0_u32;
        for source in &sources {
            let key: Vec<_> = candidates.axis_columns.iter().map(|&at| source.columns[at].id).collect();
            for live in &source.segments {
                let next = rows.checked_add(live.segment.rows).filter(|&next| next < NO_ROW);
                let Some((own, next)) = live.segment.spatial_cover(&key).zip(next) else { return Ok(None) };
                cover.merge(own);
                segments.push((rows, live.clone()));
                rows = next;
            }
            keys.push(key);
        }
        if cover.has_shapes || segments.is_empty() {
            return Ok(None);
        }
        let table = Table {
            context: context.clone(),
            scan: candidates.scan.clone(),
            outputs: outputs.clone(),
            sources,
            segments,
        };
        Ok(Some(Self { table: Arc::new(table), keys, cover }))
    }

    /// `None` if these probes are better served by a scan.
    pub(super) fn prepare(&self, join: &Join, probes: &Arc<Probes>) -> Result<Option<Prepared>> {
        let table = &self.table;
        let segments = &join.context.segments;
        let mut kinds = Kinds { lacks_z: self.cover.lacks_z, ..Kinds::default() };
        let rows: usize = table.segments.iter().map(|(_, live)| live.segment.rows as usize).sum();
        let widths = table.scan.columns.iter().map(|(var, _)| var.ty.layout().primitive_width());
        let row_bytes =
            BYTES_PER_ROW[CANDIDATES] + widths.map(|width| width.unwrap_or(BYTES_PER_STRING)).sum::<usize>();
        let pays = (rows * row_bytes) as u64 <= segments.cache_capacity_bytes()
            || probes.queue.len() <= 1 + rows / CANDIDATES_PER_COLD_PROBE;
        if !pays
            || !self.cover.is_in(probes.side.srid)
            || !are_points(&join.frame, [&probes.side.kinds, &kinds])
        {
            return Ok(None);
        }

        let keys = table
            .sources
            .iter()
            .zip(&self.keys)
            .flat_map(|(source, key)| source.segments.iter().map(move |_| key));
        let mut indexes = Vec::new();
        for ((first_row, live), key) in table.segments.iter().zip(keys) {
            join.context.cancel.check()?;
            let Some(index) = segments.spatial_index(&live.segment, key)? else { return Ok(None) };
            let is_live = |row: &u32| live.deleted.as_ref().is_none_or(|deleted| !deleted.contains(*row));
            kinds
                .unplaced
                .extend(index.unplaced(segments)?.into_iter().filter(is_live).map(|row| first_row + row));
            kinds
                .remote
                .extend(index.remote(segments)?.into_iter().filter(is_live).map(|row| first_row + row));
            indexes.push((index, *first_row));
        }
        let side = StoredSide { table: table.clone(), kinds, fetchers: Mutex::default() };
        let reached = join.figures.note_stored(side.count());
        let merged = Merged::new(
            segments.clone(),
            indexes,
            join.frame.is_flat(),
            join.context.cancel.clone(),
            reached,
        )?;
        Ok(Some(Prepared::of(
            probes,
            Candidates::Stored(side),
            vec![Searcher::of_stored(merged)],
            Outlines::new(0),
        )))
    }
}

impl Table {
    /// A row's segment, and its number there.
    #[inline]
    fn locate(&self, row: u32) -> (&LiveSegment, u32) {
        let (first, live) = &self.segments[self.segments.partition_point(|(first, _)| *first <= row) - 1];
        (live, row - first)
    }

    fn is_deleted(&self, row: u32) -> bool {
        let (live, row) = self.locate(row);
        live.deleted.as_ref().is_some_and(|deleted| deleted.contains(row))
    }

    fn fetcher(&self, positions: &[usize]) -> Result<Fetcher> {
        let exprs: Vec<_> = positions.iter().map(|&position| &self.outputs[position]).collect();
        let used: VarSet = exprs.iter().flat_map(|expr| expr.free_vars()).collect();
        let read = self.scan.columns.iter().filter(|(var, _)| used.contains(&var.id));
        let (vars, wanted): (Vec<_>, Vec<_>) =
            read.map(|(var, column)| (var.clone(), stored(*column))).unzip();
        let context = &self.context.query;
        let request = ScanRequest {
            sources: self.sources.clone(),
            wanted,
            schema: schema(vars.iter().map(|var| var.ty.layout())),
            predicate: Predicate::TRUE,
            use_indexes: false,
            cancel: context.cancel.clone(),
        };
        Ok(Fetcher {
            positions: positions.to_vec(),
            batch_rows: AtomicUsize::new(MAX_BATCH_ROWS),
            subset: Subset::new(&context.segments, request)?,
            evaluators: exprs.iter().map(|expr| self.context.compile(expr, &vars)).collect::<Result<_>>()?,
        })
    }
}

pub(super) struct StoredSide {
    table: Arc<Table>,
    pub(super) kinds: Kinds,
    fetchers: Mutex<Vec<Arc<Fetcher>>>,
}

/// Makes some of the candidates' columns.
struct Fetcher {
    positions: Vec<usize>,
    /// How many rows to ask for, going by the width of those fetched last.
    batch_rows: AtomicUsize,
    subset: Arc<Subset>,
    evaluators: Vec<Evaluator>,
}

impl StoredSide {
    pub(super) fn count(&self) -> usize {
        let live_rows = |live: &LiveSegment| {
            u64::from(live.segment.rows) - live.deleted.as_ref().map_or(0, |rows| rows.len())
        };
        self.table.segments.iter().map(|(_, live)| live_rows(live) as usize).sum()
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = u32> {
        let all = self.table.segments.iter().flat_map(|(first, live)| *first..first + live.segment.rows);
        all.filter(|&row| !self.table.is_deleted(row))
    }

    /// `None` if no row is.
    pub(super) fn deleted(&self) -> Option<Deleted> {
        let table = self.table.clone();
        let has_any = table.segments.iter().any(|(_, live)| live.deleted.is_some());
        has_any.then(|| Arc::new(move |row| table.is_deleted(row)) as Deleted)
    }

    /// The columns at these positions, for as many of the first rows as make a batch.
    pub(super) fn gather_first(&self, positions: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        if positions.is_empty() {
            return Ok(Vec::new());
        }
        let known = self.fetchers.lock().iter().find(|fetcher| fetcher.positions == positions).cloned();
        let fetcher = match known {
            Some(fetcher) => fetcher,
            None => {
                let fetcher = Arc::new(self.table.fetcher(positions)?);
                self.fetchers.lock().push(fetcher.clone());
                fetcher
            }
        };
        let id = |&row: &u32| {
            let (live, row) = self.table.locate(row);
            RowId::new(live.segment.id, row)
        };
        let mut rows = &rows[..rows.len().min(fetcher.batch_rows.load(Ordering::Relaxed))];
        let ids: Vec<_> = rows.iter().filter(|&&row| row != NO_ROW).map(id).collect();
        let fetched =
            fetcher.subset.fetch_batches(&ids).next().unwrap_or_else(|| fetcher.subset.fetch(&[]))?;
        if let Some(row_bytes) = batch_bytes(&fetched).checked_div(fetched.num_rows()) {
            fetcher.batch_rows.store((BATCH_BYTES / row_bytes.max(1)).max(1), Ordering::Relaxed);
        }
        if fetched.num_rows() < ids.len() {
            let first_left_out = (0..rows.len()).filter(|&at| rows[at] != NO_ROW).nth(fetched.num_rows());
            rows = &rows[..first_left_out.unwrap_or(rows.len())];
        }
        let columns = fetcher.evaluators.iter().map(|evaluator| evaluator.evaluate(&(&fetched).into()));
        if fetched.num_rows() == rows.len() {
            return columns.collect();
        }
        let mut next = 0..;
        let places: UInt32Array =
            rows.iter().map(|&row| if row == NO_ROW { None } else { next.next() }).collect();
        columns.map(|column| Ok(take(&column?, &places, None)?)).collect()
    }
}
