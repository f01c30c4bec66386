//! Follows coordinates down to the stored columns that they are.

use seine_plan::cast::is_cast;
use seine_plan::{Expr, ExprKind, Plan, Scan, ScanColumn};
use seine_types::{NumericForm, Type};

use super::restate;

/// A plan that only filters the rows of one scan, and computes columns from them.
pub(crate) struct CoordinateSource<'a> {
    pub(crate) scan: &'a Scan,
    /// The position of each axis among the relation's columns.
    pub(crate) columns: Vec<usize>,
    /// The plan's columns as expressions over the scan's, if it keeps every row and runs no subquery.
    pub(crate) outputs: Option<Vec<Expr>>,
}

impl<'a> CoordinateSource<'a> {
    pub(crate) fn of(plan: &'a Plan, mut axes: Vec<Expr>) -> Option<Self> {
        let mut outputs: Vec<_> = plan.columns().iter().map(|var| var.expr()).collect();
        let mut below = plan;
        let mut is_plain = true;
        let scan = loop {
            match below {
                Plan::Scan(scan) if scan.sample.is_none() && !plan.is_volatile() => break scan,
                Plan::Project { input, columns } => {
                    axes.iter_mut().chain(&mut outputs).for_each(|expr| restate(expr, columns));
                    is_plain &= !columns.iter().any(|(_, expr)| expr.has_subquery());
                    below = input;
                }
                Plan::Filter { input, .. } => (below, is_plain) = (input, false),
                _ => return None,
            }
        };
        let columns = axes.iter().map(|axis| stored_column(axis, scan)).collect::<Option<_>>()?;
        Some(Self { scan, columns, outputs: is_plain.then_some(outputs) })
    }
}

/// The position of the stored column that a coordinate is, to within float8's rounding.
pub(crate) fn stored_column(axis: &Expr, scan: &Scan) -> Option<usize> {
    let column = axis.unlabelled();
    if let ExprKind::Call(call) = &column.kind {
        let operand = call.arguments.first().filter(|_| is_cast(column))?;
        let is_whole = matches!(operand.ty, Type::Int2 | Type::Int4 | Type::Int8);
        let keeps_value = match (&operand.ty, &column.ty) {
            (Type::Float4 | Type::Numeric(_), Type::Float8) => true,
            (Type::Numeric(_), Type::Numeric(NumericForm::Free)) => true,
            (_, Type::Numeric(NumericForm::Declared { .. })) => false,
            (_, Type::Int4 | Type::Int8 | Type::Float8 | Type::Numeric(_)) => is_whole,
            _ => false,
        };
        return stored_column(operand, scan).filter(|_| keeps_value);
    }
    let id = column.as_var()?;
    scan.columns.iter().find_map(|(var, stored)| match stored {
        ScanColumn::Stored(position) if var.id == id && is_coordinate(&var.ty) => Some(*position),
        _ => None,
    })
}

fn is_coordinate(ty: &Type) -> bool {
    matches!(ty, Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric(_))
        || matches!(ty, Type::Geometry(_) | Type::Geography(_))
}
