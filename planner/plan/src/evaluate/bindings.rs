//! What an expression needs from whoever runs it: the values of outer references, and a way to run subplans.

use arrow::array::RecordBatch;
use seine_types::vector::Vector;
use seine_types::{Result, Value, bail};

use crate::VarId;
use crate::physical::Subplan;

pub trait Bindings: Send + Sync {
    fn outer_value(&self, id: VarId) -> Option<&Value>;

    /// `position` tells where the current row has an outer reference of the subplan, if it has.
    fn subplan(
        &self,
        subplan: &Subplan,
        position: &dyn Fn(VarId) -> Option<usize>,
    ) -> Result<Box<dyn SubplanRunner>>;
}

pub trait SubplanRunner: Send + Sync {
    /// Whether its rows depend on the current row.
    fn is_correlated(&self) -> bool;

    fn rows_for(&self, columns: &[Vector], row: usize) -> Result<RecordBatch>;
}

/// For an expression that stands in no plan, such as a default or a check.
pub(super) struct Standalone;

impl Bindings for Standalone {
    fn outer_value(&self, _: VarId) -> Option<&Value> {
        None
    }

    fn subplan(&self, _: &Subplan, _: &dyn Fn(VarId) -> Option<usize>) -> Result<Box<dyn SubplanRunner>> {
        bail!(INTERNAL_ERROR, "a subplan stands outside a plan")
    }
}
