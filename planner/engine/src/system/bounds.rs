//! The least and greatest value of a column among its live rows.
//!
//! A segment's zone map covers its deleted rows too, and a deleted value must not be shown. So for a segment with
//! deletions, the zone map only says whether the segment is worth reading. If so, it is first searched for a live row
//! with the bounding value, which skips most blocks, and is read in full only if there is none.

use std::ops::Bound;

use seine_tables::subset::{Predicate, ScanRequest, ScanSource, Subset, SubsetColumn};
use seine_types::vector::schema;
use seine_types::{Result, Value};

use crate::context::StatementContext;

#[derive(Clone, Copy)]
pub(super) enum BoundKind {
    Least,
    Greatest,
}

impl BoundKind {
    fn of(self, values: impl IntoIterator<Item = Value>) -> Option<Value> {
        let values = values.into_iter().filter(|value| !value.is_null());
        match self {
            Self::Least => values.min(),
            Self::Greatest => values.max(),
        }
    }

    fn is_beyond(self, value: &Value, other: &Value) -> bool {
        match self {
            Self::Least => value < other,
            Self::Greatest => value > other,
        }
    }
}

/// One end of a column's keys. `None` if every row is NULL, or if a segment keeps no bounds for it.
pub(super) fn live_bound(
    sources: &[ScanSource],
    column: usize,
    end: BoundKind,
    context: &StatementContext,
) -> Result<Option<Value>> {
    let mut candidates = Vec::new();
    for source in sources {
        for live in &source.segments {
            let statistics = live.segment.statistics(&source.columns[column])?;
            match (statistics.range, end) {
                (Some((bound, _)), BoundKind::Least) | (Some((_, bound)), BoundKind::Greatest) => {
                    candidates.push((bound, source, live));
                }
                (None, _) if statistics.nulls < statistics.rows => return Ok(None),
                (None, _) => {}
            }
        }
    }
    candidates.sort_by(|(a, ..), (b, ..)| match end {
        BoundKind::Least => a.cmp(b),
        BoundKind::Greatest => b.cmp(a),
    });

    let mut best: Option<Value> = None;
    for (bound, source, live) in candidates {
        if best.as_ref().is_some_and(|best| !end.is_beyond(&bound, best)) {
            break;
        }
        let segment =
            ScanSource { table: source.table, columns: source.columns.clone(), segments: vec![live.clone()] };
        let only = Bound::Included(bound.clone());
        let is_bound = Predicate::Range { column, low: only.clone(), high: only };
        let is_live = || -> Result<_> {
            let mut batches = keys(&segment, column, is_bound, context)?;
            Ok(batches.find(|keys| !keys.as_ref().is_ok_and(Vec::is_empty)).transpose()?.is_some())
        };
        if live.deleted.is_none() || is_live()? {
            return Ok(Some(bound));
        }
        for keys in keys(&segment, column, Predicate::TRUE, context)? {
            best = end.of(keys?.into_iter().chain(best));
        }
    }
    Ok(best)
}

/// The keys of the live rows that match, a batch at a time.
fn keys(
    source: &ScanSource,
    column: usize,
    predicate: Predicate,
    context: &StatementContext,
) -> Result<impl Iterator<Item = Result<Vec<Value>>> + use<>> {
    let ty = source.columns[column].ty.clone();
    let request = ScanRequest {
        sources: vec![source.clone()],
        wanted: vec![SubsetColumn::Column(column)],
        schema: schema([ty.layout()]),
        predicate,
        use_indexes: context.settings.use_indexes,
        cancel: context.cancel.clone(),
    };
    let batches = Subset::new(context.transaction.store().segments(), request)?.reader();
    Ok(batches.map(move |batch| Value::all(&ty.keys(batch?.column(0))?)))
}
