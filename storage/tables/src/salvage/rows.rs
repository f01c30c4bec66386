//! Writes the readable rows of a damaged segment anew.
//!
//! Each page has a checksum of its own, so damage costs only the rows that have a value in the damaged pages.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use roaring::RoaringBitmap;
use seine_types::{Cancel, Oid, Result};

use crate::catalog::Part;
use crate::segment::{SegmentColumn, Segments};
use crate::store::Store;
use crate::subset::{LiveSegment, Predicate, ScanRequest, ScanSource, Subset, SubsetColumn};
use crate::transaction::Isolation;

/// A range of rows that cannot be read is halved until it is this short.
const MIN_RANGE_ROWS: usize = 256;

/// Appends them to the table in `store`, and gives their number.
pub(super) fn rescue(part: &Part, segments: &Arc<Segments>, table: Oid, store: &Arc<Store>) -> Result<u64> {
    let transaction = store.begin(Isolation::ReadCommitted);
    let snapshot = transaction.refresh()?;
    let columns = snapshot.segment_columns(snapshot.require(table)?);
    let appender = transaction.appender(table, &Cancel::default())?;
    let mut ranges: Vec<_> =
        (0..part.segment.blocks).rev().map(|block| part.segment.block_rows(block)).collect();
    while let Some(rows) = ranges.pop() {
        match read(part, segments, table, &columns, rows.clone()) {
            Ok(batches) => {
                batches.iter().try_for_each(|batch| appender.append(batch.columns(), batch.num_rows()))?
            }
            Err(_) if rows.len() > MIN_RANGE_ROWS => {
                let middle = rows.start + (rows.len() as u32).next_power_of_two() / 2;
                ranges.extend([middle..rows.end, rows.start..middle]);
            }
            Err(_) => {}
        }
    }
    let rescued = appender.finish()?;
    transaction.commit()?;
    Ok(rescued)
}

/// The live rows in a range of one block.
fn read(
    part: &Part,
    segments: &Arc<Segments>,
    table: Oid,
    columns: &Arc<[SegmentColumn]>,
    rows: Range<u32>,
) -> Result<Vec<RecordBatch>> {
    let mut skipped: RoaringBitmap = part.deleted.as_deref().cloned().unwrap_or_default();
    skipped.insert_range(0..rows.start);
    skipped.insert_range(rows.end..part.segment.rows);
    let segment = LiveSegment { segment: part.segment.clone(), deleted: Some(Arc::new(skipped)) };
    let fields: Vec<_> = columns.iter().map(|column| Field::new("", column.ty.layout(), true)).collect();
    let request = ScanRequest {
        sources: vec![ScanSource { table, columns: columns.clone(), segments: vec![segment] }],
        wanted: (0..columns.len()).map(SubsetColumn::Column).collect(),
        schema: Arc::new(Schema::new(fields)),
        predicate: Predicate::TRUE,
        use_indexes: false,
        cancel: Cancel::default(),
    };
    Subset::new(segments, request)?.reader().collect()
}
