//! The members of a cluster that a filter on `tableoid` leaves.

use seine_plan::{Comparison, Expr, ExprKind, Scan, ScanColumn};
use seine_types::Oid;

/// The tables that the first term such as `tableoid = 'jan'::regclass` lists. The term must still be applied.
pub(super) fn named_tables(scan: &Scan, terms: &[Expr]) -> Option<Vec<Oid>> {
    let (var, _) = scan.columns.iter().find(|(_, column)| matches!(column, ScanColumn::TableOid))?;
    let listed = |value: &Expr, items: &[Expr]| {
        let oid = |item: &Expr| u32::try_from(item.unlabelled().as_const()?.as_int()?).ok().map(Oid);
        (value.unlabelled().as_var() == Some(var.id)).then(|| items.iter().map(oid).collect()).flatten()
    };
    terms.iter().find_map(|term| match &term.kind {
        ExprKind::Compare(Comparison::Equal, left, right) => {
            listed(left, std::slice::from_ref(right)).or_else(|| listed(right, std::slice::from_ref(left)))
        }
        ExprKind::InList(value, items) => listed(value, items),
        _ => None,
    })
}
