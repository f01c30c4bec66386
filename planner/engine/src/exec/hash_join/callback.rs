//! Our closures as DataFusion's expressions.
//!
//! They are also how a cancel reaches DataFusion's join, which can work for a long time between batches:
//! while it builds its table, and while it goes through pairs that give no row.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_plan::joins::utils::JoinFilter;
use seine_types::Result;
use seine_types::memory::Account;

use crate::exec::operator::to_datafusion;

type Compute = dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync;

pub(in crate::exec) struct Callback {
    layout: DataType,
    account: Arc<Account>,
    compute: Box<Compute>,
}

impl Callback {
    pub(in crate::exec) fn expression(
        layout: DataType,
        account: &Arc<Account>,
        compute: impl Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Arc<dyn PhysicalExpr> {
        Arc::new(Self { layout, account: account.clone(), compute: Box::new(compute) })
    }

    pub(super) fn watchful_column(
        schema: &Schema,
        position: usize,
        account: &Arc<Account>,
    ) -> Arc<dyn PhysicalExpr> {
        let layout = schema.field(position).data_type().clone();
        Self::expression(layout, account, move |rows| Ok(rows.column(position).clone()))
    }
}

/// A filter that passes every pair.
pub(in crate::exec) fn watchful_filter(account: &Arc<Account>) -> JoinFilter {
    let all = Callback::expression(DataType::Boolean, account, |pairs| {
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::new_set(pairs.num_rows()), None)))
    });
    JoinFilter::new(all, Vec::new(), Arc::new(Schema::empty()))
}

impl PhysicalExpr for Callback {
    fn data_type(&self, _input: &Schema) -> datafusion_common::Result<DataType> {
        Ok(self.layout.clone())
    }

    fn nullable(&self, _input: &Schema) -> datafusion_common::Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, rows: &RecordBatch) -> datafusion_common::Result<ColumnarValue> {
        let values = self.account.progress(Instant::now()).and_then(|()| (self.compute)(rows));
        values.map(ColumnarValue::Array).map_err(to_datafusion)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> datafusion_common::Result<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Callback {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Callback {}

impl Hash for Callback {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl fmt::Display for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("callback")
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
