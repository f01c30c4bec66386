//! A lowered plan, and the ways to put another operator on top of it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{Partitioning, PhysicalExpr};
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion_physical_plan::repartition::RepartitionExec;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use seine_plan::{Var, VarId};
use seine_types::memory::BATCH_BYTES;
use seine_types::memory::width::widest_value_bytes;
use seine_types::{Result, err};

use super::operator::{Batches, Inputs, Operator, from_datafusion};
use crate::meter::{Exchange, Probe, Role};

/// The rows in a full batch: a few columns of it fit a core's own cache.
pub(crate) const BATCH_ROWS: usize = 16_384;

#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub(crate) node: Arc<dyn ExecutionPlan>,
    /// Names the node's first columns. Any after them are keys or other working values.
    pub(crate) columns: Vec<Var>,
}

/// A schema of these layouts. Only positions matter; the names just keep the fields apart.
pub(crate) fn schema(layouts: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = layouts.into_iter().enumerate().map(|(i, layout)| Field::new(format!("c{i}"), layout, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A batch that keeps its number of rows even if it has no columns.
pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

impl Stage {
    pub(crate) fn schema_of(columns: &[Var]) -> SchemaRef {
        schema(columns.iter().map(|column| column.ty.layout()))
    }

    /// An operator of our own. `run` is called once for each partition, when the query starts.
    pub(crate) fn custom(
        name: &'static str,
        inputs: Vec<Stage>,
        columns: Vec<Var>,
        schema: SchemaRef,
        partitions: usize,
        run: impl Fn(usize, Inputs) -> Result<Batches> + Send + Sync + 'static,
    ) -> Self {
        let inputs = inputs.into_iter().map(|input| input.node).collect();
        Self { node: Arc::new(Operator::new(name, inputs, schema, partitions, Arc::new(run))), columns }
    }

    /// One partition that gives these batches, with no column named.
    pub(super) fn of_stream(schema: SchemaRef, batches: Batches) -> Self {
        let batches = Mutex::new(Some(batches));
        Self::custom("Stream", Vec::new(), Vec::new(), schema, 1, move |_, _| {
            batches.lock().take().ok_or_else(|| err!(INTERNAL_ERROR, "a stream was opened twice"))
        })
    }

    /// Turns each batch that has rows into another.
    pub(crate) fn map(
        self,
        name: &'static str,
        columns: Vec<Var>,
        schema: SchemaRef,
        convert: Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>,
    ) -> Self {
        let partitions = self.partitions();
        Self::custom(name, vec![self], columns, schema, partitions, move |partition, inputs| {
            let convert = convert.clone();
            Ok(with_rows(inputs.open(0, partition)?).map(move |batch| convert(batch?)).boxed())
        })
    }

    /// Turns each batch that has rows into any number of others, made as they are asked for.
    pub(crate) fn flat_map(
        self,
        name: &'static str,
        columns: Vec<Var>,
        schema: SchemaRef,
        convert: Arc<dyn Fn(RecordBatch) -> Result<BatchIterator> + Send + Sync>,
    ) -> Self {
        let partitions = self.partitions();
        Self::custom(name, vec![self], columns, schema, partitions, move |partition, inputs| {
            let convert = convert.clone();
            let groups =
                with_rows(inputs.open(0, partition)?).map(move |batch| convert(batch?).map(stream::iter));
            Ok(groups.try_flatten().boxed())
        })
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        self.node.schema()
    }

    pub(crate) fn layouts(&self) -> Vec<DataType> {
        self.schema().fields().iter().map(|field| field.data_type().clone()).collect()
    }

    pub(crate) fn partitions(&self) -> usize {
        self.node.properties().partitioning.partition_count()
    }

    pub(crate) fn position(&self, id: VarId) -> Result<usize> {
        let found = self.columns.iter().position(|column| column.id == id);
        found.ok_or_else(|| err!(INTERNAL_ERROR, "the plan lacks column {}", id.0))
    }

    /// The column at a position, as DataFusion names it.
    pub(crate) fn column(&self, position: usize) -> Arc<dyn PhysicalExpr> {
        Arc::new(Column::new(self.schema().field(position).name(), position))
    }

    /// Keeps the columns at these positions, and names the first of them `columns`.
    pub(crate) fn pick(self, positions: Vec<usize>, columns: Vec<Var>) -> Self {
        let layouts = self.layouts();
        if positions.iter().copied().eq(0..layouts.len()) {
            return Self { node: self.node, columns };
        }
        let schema = schema(positions.iter().map(|&position| layouts[position].clone()));
        let output = schema.clone();
        let pick = move |input: RecordBatch| {
            batch(&output, positions.iter().map(|&i| input.column(i).clone()).collect(), input.num_rows())
        };
        self.map("Pick", columns, schema, Arc::new(pick))
    }

    /// Drops the working columns.
    pub(crate) fn trim(self) -> Self {
        let columns = self.columns.clone();
        self.pick((0..columns.len()).collect(), columns)
    }

    /// Runs the partitions in parallel and merges them into one, in no order.
    pub(crate) fn gather(self) -> Self {
        if self.partitions() == 1 {
            return self;
        }
        let gather = CoalescePartitionsExec::new(Probe::over(self.node, Role::Sender));
        Self { node: Probe::over(Arc::new(gather), Role::Exchange(Exchange::Gather)), columns: self.columns }
    }

    /// Brings rows with equal keys into the same partition.
    pub(crate) fn hash(self, keys: &[usize], partitions: usize) -> Result<Self> {
        let named = keys.iter().map(|&position| self.columns.get(position).map(|column| column.id)).collect();
        let keys = keys.iter().map(|&position| self.column(position)).collect();
        let partitioning = Partitioning::Hash(keys, partitions);
        let node = RepartitionExec::try_new(Probe::over(self.node, Role::Sender), partitioning);
        let node =
            Probe::over(Arc::new(node.map_err(from_datafusion)?), Role::Exchange(Exchange::Hash(named)));
        Ok(Self { node, columns: self.columns })
    }
}

pub(super) type BatchIterator = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(super) fn with_rows(batches: Batches) -> Batches {
    batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed()
}

/// How many rows to put in a batch that may repeat any row of these. Repeated text is shared, but an array
/// is copied each time.
pub(crate) fn rows_per_copy<'a>(batches: impl IntoIterator<Item = &'a RecordBatch>) -> usize {
    let widest_row_bytes = |batch: &RecordBatch| -> usize {
        let copied = batch.columns().iter().filter(|column| column.data_type().is_nested());
        copied.map(|column| widest_value_bytes(column)).sum()
    };
    let bytes = batches.into_iter().map(widest_row_bytes).max().unwrap_or(0);
    (BATCH_BYTES / bytes.max(1)).clamp(1, BATCH_ROWS)
}

/// Cuts a batch into batches of at most [`BATCH_ROWS`], without copying.
pub(super) fn slices(batch: RecordBatch) -> impl Iterator<Item = RecordBatch> + Send {
    slices_of(batch, BATCH_ROWS)
}

pub(super) fn slices_of(batch: RecordBatch, most_rows: usize) -> impl Iterator<Item = RecordBatch> + Send {
    let rows = batch.num_rows();
    (0..rows).step_by(most_rows).map(move |start| batch.slice(start, most_rows.min(rows - start)))
}
