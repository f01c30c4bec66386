//! Keeps rows for later: all of a stage's, to be read again, or a few, until they make a full batch.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use seine_plan::Var;
use seine_types::memory::{Spool, Tally, view_bytes};
use seine_types::{Result, Value};

use super::lowering::Lowering;
use super::operator::{Batches, open};
use super::stage::{BATCH_ROWS, Stage, batch, slices, with_rows};

/// Small batches are joined until they have this many bytes, if not yet the rows that were asked for.
const MAX_JOINED_BYTES: usize = 1 << 20;

/// All the rows of a stage. They are computed when first awaited, and only once.
pub(super) type Held = Shared<BoxFuture<'static, Result<Arc<Spool>>>>;

impl Lowering {
    /// Keeps a stage's rows, in scratch files if need be.
    pub(super) fn hold(&self, stage: Stage) -> Held {
        let (stage, task, mut spool) = (stage.gather(), self.task().clone(), Spool::new(&self.budget(1)));
        self.explain(|step| step.holds(&stage));
        let held = async move {
            let mut batches = fuller(open(&stage.node, 0, &task)?, BATCH_ROWS / 2);
            while let Some(batch) = batches.try_next().await? {
                spool.push(batch)?;
            }
            Ok(Arc::new(spool))
        };
        held.boxed().shared()
    }

    /// Runs a stage and joins its rows into one batch, which must fit in memory. Whoever keeps the batch
    /// must count it from then on.
    pub(crate) fn collect(&self, stage: Stage) -> BoxFuture<'static, Result<RecordBatch>> {
        let (stage, task, mut memory) = (stage.gather(), self.task().clone(), self.budget(1).reserve());
        self.explain(|step| step.holds(&stage));
        async move {
            let mut input = with_rows(open(&stage.node, 0, &task)?);
            let (mut batches, mut tally) = (Vec::new(), Tally::default());
            while let Some(batch) = input.try_next().await? {
                let (batch, bytes) = tally.add(&batch)?;
                memory.grow(bytes + view_bytes(&batch))?;
                batches.push(batch);
            }
            Ok(concat_batches(&stage.schema(), &batches)?)
        }
        .boxed()
    }
}

impl Stage {
    /// One partition that reads rows which others may read too.
    pub(super) fn of_held(columns: Vec<Var>, schema: SchemaRef, rows: Held) -> Self {
        Self::custom("Held", Vec::new(), columns, schema.clone(), 1, move |_, _| {
            let schema = schema.clone();
            let positions = Vec::from_iter(0..schema.fields().len());
            Ok(stream::once(rows.clone().map(move |rows| rows.map(|rows| read(&rows, positions, schema))))
                .try_flatten()
                .boxed())
        })
    }
}

/// The columns of a spool at these positions, as batches of this schema.
pub(super) fn read(rows: &Arc<Spool>, positions: Vec<usize>, schema: SchemaRef) -> Batches {
    let pieces = stream::iter(rows.batches()).map(move |piece| {
        let piece = piece?;
        let columns = positions.iter().map(|&position| piece.column(position).clone()).collect();
        batch(&schema, columns, piece.num_rows()).map(|rows| stream::iter(slices(rows).map(Ok)))
    });
    pieces.try_flatten().boxed()
}

/// Every value of one column, unless there are more than `most` or they have been spilled.
pub(super) fn few_values(rows: &Spool, position: usize, most: usize) -> Result<Option<Vec<Value>>> {
    let Some(batches) = rows.in_memory().filter(|_| rows.rows() <= most) else { return Ok(None) };
    let mut values = Vec::with_capacity(rows.rows());
    for batch in batches {
        values.append(&mut Value::all(batch.column(position))?);
    }
    Ok(Some(values))
}

/// Joins small batches into ones of at least `min_rows`, unless the rows are wide. Gives no empty batch.
pub(super) fn fuller(input: Batches, min_rows: usize) -> Batches {
    let joined = stream::try_unfold(with_rows(input).fuse(), move |mut input| async move {
        let (mut parts, mut tally, mut rows, mut bytes) = (Vec::new(), Tally::default(), 0, 0);
        while rows < min_rows
            && bytes < MAX_JOINED_BYTES
            && let Some(part) = input.try_next().await?
        {
            let (part, added) = if part.num_rows() >= min_rows { (part, 0) } else { tally.add(&part)? };
            (rows, bytes) = (rows + part.num_rows(), bytes + added);
            parts.push(part);
        }
        Result::<_>::Ok(match &parts[..] {
            [] => None,
            [only] => Some((only.clone(), input)),
            [first, ..] => Some((concat_batches(first.schema_ref(), &parts)?, input)),
        })
    });
    joined.boxed()
}
