//! The SEARCH and CYCLE clauses, which add columns to a recursive CTE that record how each row was reached.
//!
//! The recursive term is made to pass on these columns of the row that it read, and a projection
//! over it computes the new row's from them.

use seine_parser::syntax::{self, Cte, FromItem, Name, Query, QueryBody, SelectItem};
use seine_plan::{Comparison, Expr, ExprKind, Plan, Quantifier};
use seine_types::{Result, Type, bail, err};

use crate::expression::composite::field_at;
use crate::scope::collation::Derivation;
use crate::scope::{Binder, BoundQuery, Column, record};

/// The names of the added columns, in order.
pub(crate) fn added_columns(cte: &Cte) -> Vec<&Name> {
    let cycle = cte.cycle.iter().flat_map(|cycle| [&cycle.mark, &cycle.path]);
    cte.search.iter().map(|search| &search.order).chain(cycle).collect()
}

/// Rejects SEARCH and CYCLE on a CTE that is not recursive.
pub(crate) fn refuse(cte: &Cte) -> Result<()> {
    if added_columns(cte).is_empty() {
        Ok(())
    } else {
        Err(err!(SYNTAX_ERROR, "WITH query is not recursive").at(cte.name.span.start))
    }
}

/// The recursive term, with the added columns of the row that it reads at the end of its select list.
pub(crate) fn pass_columns_through(cte: &Cte, term: &Query) -> Result<Query> {
    fn label<'a>(item: &'a FromItem, cte: &Name) -> Option<&'a Name> {
        match item {
            FromItem::Table { name, alias, .. } if name.schema.is_none() && name.name.text == cte.text => {
                Some(alias.as_ref().map_or(&name.name, |alias| &alias.name))
            }
            FromItem::Join(join) => label(&join.left, cte).or_else(|| label(&join.right, cte)),
            _ => None,
        }
    }
    let mut term = term.clone();
    if added_columns(cte).is_empty() {
        return Ok(term);
    }
    if let QueryBody::Select(select) = &mut term.body
        && let Some(label) = select.from.iter().find_map(|item| label(item, &cte.name))
    {
        for name in added_columns(cte) {
            let kind = syntax::ExprKind::Column(vec![label.clone(), name.clone()]);
            let expr = syntax::Expr { kind, position: name.span.start };
            select.items.push(SelectItem { expr, alias: None, span: name.span });
        }
        return Ok(term);
    }
    bail!(
        FEATURE_NOT_SUPPORTED,
        "with SEARCH or CYCLE, the recursive term of \"{}\" must be a SELECT with it in FROM",
        cte.name
    )
}

impl Binder<'_> {
    /// Adds the columns to one term. `columns` are the CTE's own, and the term has their types. A recursive
    /// term also outputs the added columns of the parent row, which the new ones replace.
    pub(crate) fn add_search_cycle_columns(
        &mut self,
        cte: &Cte,
        columns: &[Column],
        mut plan: Plan,
    ) -> Result<BoundQuery> {
        let own = columns.iter().map(|column| (column.name.clone(), column.collation.clone()));
        if added_columns(cte).is_empty() {
            return Ok(BoundQuery::named(plan, own));
        }
        let mut vars = plan.columns();
        let mut before = vars.split_off(columns.len()).into_iter().map(|var| var.expr());
        let fields = |names: &[Name]| -> Result<Vec<(String, Expr)>> {
            let field =
                |name: &Name| match columns.iter().position(|column| column.name == name.text) {
                    Some(position) => Ok((name.text.clone(), vars[position].expr())),
                    None => Err(err!(SYNTAX_ERROR, "column \"{name}\" not in WITH query column list")
                        .at(name.span.start)),
                };
            names.iter().map(field).collect()
        };
        let mut added = Vec::new();
        if let Some(search) = &cte.search {
            added.push(match (search.depth_first, before.next()) {
                (true, path) => self.path_to(path, record(fields(&search.keys)?))?,
                (false, order) => {
                    let depth = match order {
                        Some(order) => {
                            self.operator("+", field_at(order, 0), Expr::constant(1, Type::Int8))?
                        }
                        None => Expr::constant(0, Type::Int8),
                    };
                    record([("depth".to_owned(), depth)].into_iter().chain(fields(&search.keys)?))
                }
            });
        }
        if let Some(cycle) = &cte.cycle {
            let (marks, ty) = self.exprs_of_common_type(&cycle.values, "CYCLE")?;
            let found = marks[0].clone();
            let not_found = marks[1].clone();
            let mark = before.next();
            let path = before.next();
            let row = record(fields(&cycle.keys)?);
            self.require_comparable(&row.ty, "equality")?;
            added.push(match mark.zip(path.clone()) {
                Some((mark, path)) => {
                    plan = plan.filter(vec![self.operator("<>", mark, found.clone())?]);
                    let seen = ExprKind::CompareArray(
                        Comparison::Equal,
                        Quantifier::Any,
                        row.clone().into(),
                        path.into(),
                    );
                    let arms = vec![(Expr::predicate(seen), found)];
                    Expr { kind: ExprKind::Case { arms, otherwise: Box::new(not_found) }, ty }
                }
                None => not_found,
            });
            added.push(self.path_to(path, row)?);
        }
        let names: Vec<_> = own
            .chain(added_columns(cte).into_iter().map(|name| (name.text.clone(), Derivation::None)))
            .collect();
        let exprs = names.iter().map(|(name, _)| name).zip(vars.iter().map(|var| var.expr()).chain(added));
        let projected = exprs.map(|(name, expr)| (self.vars.fresh(name, expr.ty.clone()), expr)).collect();
        Ok(BoundQuery::named(plan.project(projected), names))
    }

    fn path_to(&mut self, path: Option<Expr>, row: Expr) -> Result<Expr> {
        match path {
            Some(path) => self.builtin("array_append", vec![path, row]),
            None => Ok(Expr { ty: Type::array_of(row.ty.clone()), kind: ExprKind::Array(vec![row]) }),
        }
    }
}
