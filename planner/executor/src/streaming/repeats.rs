//! Cuts the batches between two operators, so that the second cannot copy a large array for thousands of rows at once.

use seine_plan::physical::Operator;
use seine_plan::{Expr, ExprKind};
use seine_types::repeats::Constants;

use crate::runtime::Pipeline;

/// What an operator does with the constant arrays and records of its input.
pub(crate) fn constants_in(operator: &Operator) -> Constants {
    let is_nested = |expr: &&Expr| expr.ty.layout().is_nested();
    let only_computes = match operator {
        Operator::Filter { .. } | Operator::Project { .. } | Operator::ProjectSet { .. } => true,
        Operator::Aggregate(aggregation) => {
            aggregation.keys.is_empty() && !operator.exprs().iter().any(is_nested)
        }
        _ => false,
    };
    let may_copy = |expr: &Expr| {
        let is_given = matches!(expr.kind, ExprKind::Var(_) | ExprKind::Const(_) | ExprKind::Relabel(_));
        !is_given && is_nested(&expr)
    };
    let keeps = only_computes && !operator.exprs().iter().any(|expr| expr.contains(&may_copy));
    if keeps { Constants::Kept } else { Constants::Flattened }
}

impl Pipeline {
    pub(crate) fn bound_repeats(self, constants: impl FnOnce() -> Constants) -> Self {
        if !self.columns.iter().any(|column| column.ty.layout().is_nested()) {
            return self;
        }
        let columns = self.columns.clone();
        let constants = constants();
        self.flat_map(columns, move |batch| Ok(batch.bounded_slices(constants).map(Ok)))
    }
}
