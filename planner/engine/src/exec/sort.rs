//! ORDER BY: each partition is sorted by itself, and the sorted runs are merged.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion_physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use futures::{StreamExt, TryStreamExt, stream};
use seine_plan::{Plan, SortKey};
use seine_types::Result;

use super::lowering::{Lowering, Wanted};
use super::sorter::Sorter;
use super::stage::Stage;
use crate::meter::{Exchange, Probe, Role};

/// Past this many rows, a heap of the best rows is slower than a full sort.
const MAX_HEAP_ROWS: usize = 100_000;

/// A column of keys, and which way to sort it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SortColumn {
    pub(crate) position: usize,
    pub(crate) descending: bool,
    pub(crate) nulls_first: bool,
}

impl Stage {
    /// Sorts each partition by itself, spilling if need be.
    pub(crate) fn sort_each(
        self,
        lowering: &Lowering,
        keys: &[SortColumn],
        first_rows: Option<usize>,
    ) -> Self {
        let Some(ordering) = self.ordering(keys) else { return self };
        let (columns, schema, partitions) = (self.columns.clone(), self.schema(), self.partitions());
        let (keys, budget) = (keys.iter().map(|key| key.position).collect(), lowering.budget(partitions));
        let sorter = Arc::new(Sorter { ordering, keys, schema: schema.clone(), first_rows, budget });
        let sorted =
            Self::custom("Sort", vec![self], columns, schema, partitions, move |partition, inputs| {
                Ok(stream::once(sorter.clone().sort(inputs.open(0, partition)?)).try_flatten().boxed())
            });
        Self { node: Probe::over(sorted.node, Role::Sort), ..sorted }
    }

    /// Sorts into one partition.
    pub(crate) fn sort_all(
        self,
        lowering: &Lowering,
        keys: &[SortColumn],
        first_rows: Option<usize>,
    ) -> Self {
        let sorted = self.sort_each(lowering, keys, first_rows);
        match sorted.ordering(keys).filter(|_| sorted.partitions() > 1) {
            Some(ordering) => {
                let merge = SortPreservingMergeExec::new(ordering, sorted.node).with_fetch(first_rows);
                Self {
                    node: Probe::over(Arc::new(merge), Role::Exchange(Exchange::Merge)),
                    columns: sorted.columns,
                }
            }
            None => sorted.gather(),
        }
    }

    fn ordering(&self, keys: &[SortColumn]) -> Option<LexOrdering> {
        LexOrdering::new(keys.iter().map(|key| {
            let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
            PhysicalSortExpr::new(self.column(key.position), options)
        }))
    }
}

impl Lowering {
    pub(super) fn sort(&self, input: &Plan, keys: &[SortKey], wanted: Wanted<'_>) -> Result<Stage> {
        if let Some(stage) = self.presorted(input, &[], keys, wanted.first_rows)? {
            return Ok(stage);
        }
        let first_rows = wanted.first_rows.filter(|rows| (1..=MAX_HEAP_ROWS).contains(rows));
        self.explain(|step| {
            step.title("Sort");
            step.note("Sort Key", step.show_order_of(input, keys));
            if let Some(rows) = first_rows {
                step.note("Keeps", format!("first {rows} rows"));
            }
        });
        let exprs: Vec<_> = keys.iter().map(|key| &key.expr).collect();
        let (stage, positions) = self.add_keys(self.lower(input)?, &exprs)?;
        if first_rows.is_none() {
            self.expect_to_hold(&stage, input)?;
        }
        let columns = keys.iter().zip(positions).map(|(key, position)| SortColumn {
            position,
            descending: key.descending,
            nulls_first: key.nulls_first,
        });
        Ok(stage.sort_all(self, &columns.collect::<Vec<_>>(), first_rows).trim())
    }
}
