//! The name of an output column that has no alias.

use seine_parser::syntax::{Expr, ExprKind, Query, QueryBody};

pub const UNNAMED: &str = "?column?";

pub(crate) fn output_name(expr: &Expr) -> &str {
    strong_name(expr).unwrap_or_else(|| weak_name(expr))
}

/// A name that an enclosing cast does not replace with its type's name.
fn strong_name(expr: &Expr) -> Option<&str> {
    Some(match &expr.kind {
        ExprKind::Column(names) | ExprKind::Star(names) => &names.last()?.text,
        ExprKind::Field(_, name) => &name.text,
        ExprKind::Call(call) => &call.name.name.text,
        ExprKind::Special(value, _) => value.name(),
        ExprKind::Cast(inner, _)
        | ExprKind::Collate(inner, _)
        | ExprKind::Subscript(inner, _)
        | ExprKind::Case { otherwise: Some(inner), .. } => strong_name(inner)?,
        ExprKind::Subquery(query) => first_column(query),
        ExprKind::Exists(_) => "exists",
        ExprKind::Array(_) | ExprKind::ArrayQuery(_) => "array",
        ExprKind::Row(_) => "row",
        ExprKind::Coalesce(_) => "coalesce",
        ExprKind::Greatest(_) => "greatest",
        ExprKind::Least(_) => "least",
        ExprKind::NullIf(..) => "nullif",
        ExprKind::Grouping(_) => "grouping",
        _ => return None,
    })
}

fn weak_name(expr: &Expr) -> &str {
    match &expr.kind {
        ExprKind::Cast(_, ty) => &ty.name.name.text,
        ExprKind::Collate(inner, _) | ExprKind::Subscript(inner, _) => weak_name(inner),
        ExprKind::Case { .. } => "case",
        _ => UNNAMED,
    }
}

fn first_column(query: &Query) -> &str {
    match &query.body {
        QueryBody::Select(select) => select.items.first().map_or(UNNAMED, |item| match &item.alias {
            Some(alias) => &alias.text,
            None => output_name(&item.expr),
        }),
        QueryBody::Values(_) => "column1",
        QueryBody::SetOperation { inputs, .. } => inputs.first().map_or(UNNAMED, first_column),
    }
}
