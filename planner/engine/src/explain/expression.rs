//! Shows a bound expression as SQL, for a person to read. Nothing parses it again.

use seine_plan::cast::is_cast;
use seine_plan::{Comparison, Expr, ExprKind, Quantifier, SortKey, SubqueryKind, Vars};
use seine_types::{Type, Value};

use crate::context::StatementContext;

/// A longer list is cut short.
const MAX_ITEMS: usize = 20;
/// So is a longer constant.
const MAX_CONSTANT_BYTES: usize = 200;

#[derive(Clone, Copy)]
pub(super) struct Printer<'a> {
    pub(super) vars: &'a Vars,
    pub(super) context: &'a StatementContext,
}

impl Printer<'_> {
    /// The terms joined by AND. Empty if there are none.
    pub(super) fn conjunction<'a>(&self, terms: impl IntoIterator<Item = &'a Expr>) -> String {
        let terms = Vec::from_iter(terms);
        let list = self.list(terms.iter().copied(), " AND ");
        if terms.len() > 1 { format!("({list})") } else { list }
    }

    pub(super) fn order(&self, keys: &[SortKey]) -> String {
        let show = |SortKey { expr, descending, nulls_first }: &SortKey| {
            let direction = match (descending, nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            self.show(expr) + direction
        };
        keys.iter().map(show).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn list<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>, separator: &str) -> String {
        let mut exprs = exprs.into_iter();
        let mut shown: Vec<_> = exprs.by_ref().take(MAX_ITEMS).map(|expr| self.show(expr)).collect();
        match exprs.count() {
            0 => {}
            more => shown.push(format!("... {more} more")),
        }
        shown.join(separator)
    }

    pub(super) fn show(&self, expr: &Expr) -> String {
        let show = |expr| self.show(expr);
        match &expr.kind {
            ExprKind::Var(id) => self.vars.label(*id).to_owned(),
            ExprKind::Const(value) => self.constant(value, &expr.ty),
            ExprKind::Parameter(index) => format!("${}", index + 1),
            ExprKind::Call(call) if is_cast(expr) => {
                format!("{}::{}", show(&call.arguments[0]), seine_types::name(&expr.ty, self.context))
            }
            ExprKind::Call(call) => match (call.function.name, &call.arguments[..]) {
                (name, arguments) if name.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
                    format!("{name}({})", self.list(arguments, ", "))
                }
                (symbol, [operand]) => format!("({symbol} {})", show(operand)),
                (symbol, operands) => format!("({})", self.list(operands, &format!(" {symbol} "))),
            },
            ExprKind::Relabel(inner) => show(inner),
            ExprKind::Compare(comparison, a, b) => {
                ["(", &show(a), " ", symbol(*comparison), " ", &show(b), ")"].concat()
            }
            ExprKind::InList(value, items) => format!("({} IN ({}))", show(value), self.list(items, ", ")),
            ExprKind::CompareArray(comparison, quantifier, value, array) => {
                format!("({} {} {} ({}))", show(value), symbol(*comparison), word(*quantifier), show(array))
            }
            ExprKind::TestArray { quantifier, array, element, test } => {
                format!(
                    "({} {} IN {}: {})",
                    word(*quantifier),
                    self.vars.label(element.id),
                    show(array),
                    show(test)
                )
            }
            ExprKind::And(terms) => format!("({})", self.list(terms, " AND ")),
            ExprKind::Or(terms) => format!("({})", self.list(terms, " OR ")),
            ExprKind::Not(inner) => format!("(NOT {})", show(inner)),
            ExprKind::IsNull(inner) => format!("({} IS NULL)", show(inner)),
            ExprKind::Case { arms, otherwise } => {
                let arms: String = arms
                    .iter()
                    .map(|(when, then)| format!(" WHEN {} THEN {}", show(when), show(then)))
                    .collect();
                format!("CASE{arms} ELSE {} END", show(otherwise))
            }
            ExprKind::Coalesce(items) => format!("COALESCE({})", self.list(items, ", ")),
            ExprKind::Let { var, value, body } => {
                format!("({} WITH {} = {})", show(body), self.vars.label(var.id), show(value))
            }
            ExprKind::Array(items) => format!("ARRAY[{}]", self.list(items, ", ")),
            ExprKind::Record(fields) => format!("ROW({})", self.list(fields, ", ")),
            ExprKind::Field(record, index) => format!("({}).f{}", show(record), index + 1),
            ExprKind::Catch(attempted) => format!("CATCH({})", show(attempted)),
            ExprKind::OnlyRow { rows, value } => format!("ONLY_ROW({}, {})", show(rows), show(value)),
            ExprKind::Subquery(_) => "(SubQuery)".to_owned(),
            ExprKind::Subplan(call) => match &call.kind {
                SubqueryKind::Scalar => "(SubPlan)".to_owned(),
                SubqueryKind::Exists => "EXISTS(SubPlan)".to_owned(),
                SubqueryKind::Array => "ARRAY(SubPlan)".to_owned(),
                SubqueryKind::Any(test) => format!("ANY(SubPlan: {})", show(test)),
            },
        }
    }

    fn constant(&self, value: &Value, ty: &Type) -> String {
        match (value, ty) {
            (Value::Null, _) => "NULL".to_owned(),
            (Value::Bool(value), _) => value.to_string(),
            // The history shows every statement's constants, so the commonest go without an array.
            (Value::Int(value), Type::Int2 | Type::Int4 | Type::Int8) => value.to_string(),
            (Value::Float(value), Type::Float8) if *value == f64::from(*value as i32) => {
                (*value as i32).to_string()
            }
            (Value::Text(text), Type::Text) if text.len() <= MAX_CONSTANT_BYTES && !text.contains('\'') => {
                ["'", text, "'"].concat()
            }
            _ => {
                let long =
                    value.as_list().filter(|items| items.len() > MAX_ITEMS && matches!(ty, Type::Array(_)));
                let first = long.map(|items| Value::List(items[..MAX_ITEMS].into()));
                let text = seine_types::to_text(first.as_ref().unwrap_or(value), ty, self.context);
                let mut text = text.unwrap_or_else(|_| "?".to_owned());
                if first.is_some() || text.len() > MAX_CONSTANT_BYTES {
                    text.truncate(text.floor_char_boundary(MAX_CONSTANT_BYTES));
                    text += "...";
                }
                let is_number = matches!(
                    ty,
                    Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Float8 | Type::Numeric(_)
                );
                if is_number { text } else { format!("'{}'", text.replace('\'', "''")) }
            }
        }
    }
}

fn symbol(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "=",
        Comparison::NotEqual => "<>",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
        Comparison::Distinct => "IS DISTINCT FROM",
        Comparison::NotDistinct => "IS NOT DISTINCT FROM",
    }
}

fn word(quantifier: Quantifier) -> &'static str {
    if quantifier == Quantifier::Any { "ANY" } else { "ALL" }
}
