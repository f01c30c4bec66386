//! Tells whether a file that was written anew repeats a row of its earlier contents.
//!
//! The journal cannot keep a hash of every row, so there are three tests, cheapest first:
//!
//! 1. The load stops at a row that is in the sample of an earlier content. That settles a small content.
//! 2. A content is ruled out if its range of values in some column does not meet the file's.
//! 3. Otherwise the table is scanned once for the file's rows. That is proof only if the table still has the rows of
//!    the last content, which its sample attests. If it has not, the file fails.

use foldhash::HashSet;
use seine_binder::privileges;
use seine_tables::catalog::{FileEntry, Journal, LoadRisk, Privileges, RowSummary, Snapshot};
use seine_tables::subset::{Predicate, ScanRequest, Subset, SubsetColumn};
use seine_types::vector::schema;
use seine_types::{Error, Oid, Result, err};

use super::new_rows::{LOAD_WHOLE, cannot_compare};
use crate::context::StatementContext;
use crate::session::CopyIn;
use crate::sources::{self, EarlierRows, MAX_KEPT_HASHES, RowTracker};

/// How many of a path's earlier loads are looked at, newest first.
const MAX_EARLIER_LOADS: usize = 100;

pub(super) struct RewriteCheck<'a> {
    /// The rows of the last content. Format 1 kept no summary.
    last: Option<&'a RowSummary>,
    /// The rows of every earlier content that was loaded into the same types.
    earlier: Vec<&'a RowSummary>,
    journal: &'a Journal,
    table: Oid,
    has_filter: bool,
    /// From before the file's rows reached the table.
    snapshot: Snapshot,
}

/// The result of scanning the table for a rewritten file's rows.
#[derive(Default)]
struct TableScanResult {
    rows: u64,
    has_repeat: bool,
    /// The sampled rows of the file's previous content that the scan found.
    sampled_found: HashSet<u64>,
}

impl<'a> RewriteCheck<'a> {
    /// Must be called before the file is loaded. `last` is the load of its last content.
    pub(super) fn new(path: &str, last: &'a FileEntry, journal: &'a Journal, copy: &CopyIn) -> Result<Self> {
        let last = last.row_summary();
        let older = journal.history(path.into()).take(MAX_EARLIER_LOADS).filter_map(FileEntry::row_summary);
        let comparable = older.filter(|rows| last.is_some_and(|last| last.types == rows.types));
        Ok(Self {
            last,
            earlier: last.into_iter().chain(comparable).collect(),
            journal,
            table: copy.table_oid,
            has_filter: copy.has_filter,
            snapshot: copy.context.transaction.latest()?,
        })
    }

    pub(super) fn sampled_rows(&self) -> EarlierRows {
        EarlierRows {
            types: self.last.map(|rows| rows.types),
            hashes: self.earlier.iter().flat_map(|rows| sources::sampled_hashes(rows)).collect(),
        }
    }

    /// The remaining risk, if any, for a file that was read to its end and has none of the sampled rows.
    pub(super) fn doubt(
        &self,
        read: &RowTracker,
        context: &StatementContext,
    ) -> Result<Option<(LoadRisk, Error)>> {
        let may_overlap = |theirs: &RowSummary| {
            !sources::is_fully_sampled(theirs) && !sources::are_disjoint(&read.summary.ranges, &theirs.ranges)
        };
        let needs_proof = self.last.is_none_or(may_overlap);
        let is_worth_a_scan = needs_proof || self.earlier.iter().any(|rows| may_overlap(rows));
        if read.new_hashes.is_empty() || !is_worth_a_scan {
            return Ok(None);
        }
        let unproven = |obstacle: &str| {
            let cause = match self.last {
                Some(_) => "No column's range of values sets its rows apart from the old ones",
                None => "An earlier release loaded it, and kept no hashes of its rows",
            };
            Ok(needs_proof.then(|| cannot_compare(&format!("{cause}, and {obstacle}."))))
        };
        if read.summary.count - read.skipped_rows > MAX_KEPT_HASHES as u64 {
            return unproven(&format!("it has more than {MAX_KEPT_HASHES} rows to look for in the table"));
        }
        // Without SELECT, whether the file fails would reveal what the table holds.
        let table = self.snapshot.require(self.table)?;
        if privileges::require(context.user, table, Privileges::SELECT, &read.positions, context).is_err() {
            return unproven("the loading user may not read the table to compare them");
        }
        let scan = self.scan(read, context)?;
        if scan.has_repeat {
            let error = err!(
                DATA_EXCEPTION,
                "the file has been rewritten, and has a row that is in the table"
            )
            .detail("It does not begin with all the rows that it had, so it cannot be told which are new.");
            return Ok(Some((LoadRisk::Repeated, error.hint(LOAD_WHOLE))));
        }
        if self.has_old_rows(&scan) { Ok(None) } else { unproven("the table no longer has those to compare") }
    }

    fn scan(&self, read: &RowTracker, context: &StatementContext) -> Result<TableScanResult> {
        let table = self.snapshot.require(self.table)?;
        let columns = read.positions.iter().filter_map(|&position| table.columns.get(position));
        let request = ScanRequest {
            sources: self.snapshot.sources(self.table)?,
            wanted: read.positions.iter().copied().map(SubsetColumn::Column).collect(),
            schema: schema(columns.clone().map(|column| column.ty.layout())),
            predicate: Predicate::TRUE,
            use_indexes: false,
            cancel: context.cancel.clone(),
        };
        let new_rows: HashSet<u64> = read.new_hashes.iter().copied().collect();
        let sampled: HashSet<u64> = self.last.into_iter().flat_map(sources::sampled_hashes).collect();
        let mut scan = TableScanResult::default();
        for batch in Subset::new(context.transaction.store().segments(), request)?.reader() {
            let batch = batch?;
            let typed = batch.columns().iter().zip(columns.clone());
            let values: Vec<_> =
                typed.map(|(values, column)| sources::as_hashed(values, &column.ty)).collect();
            let hashes = sources::hash_rows(&values, batch.num_rows())?;
            scan.rows += hashes.len() as u64;
            scan.sampled_found.extend(hashes.iter().filter(|hash| sampled.contains(*hash)));
            scan.has_repeat = hashes.iter().any(|hash| new_rows.contains(hash));
            if scan.has_repeat {
                break;
            }
        }
        Ok(scan)
    }

    /// Whether the table still has the rows of the last content, as far as can be told.
    fn has_old_rows(&self, scan: &TableScanResult) -> bool {
        match self.last {
            Some(_) if self.has_filter => !scan.sampled_found.is_empty(),
            Some(last) => sources::sampled_hashes(last).all(|hash| scan.sampled_found.contains(&hash)),
            None => scan.rows >= self.journal.entries().filter_map(|(_, entry)| super::rows_of(entry)).sum(),
        }
    }
}
