//! Subqueries in expressions. Each stays a plan inside its expression, correlated or not.

use seine_parser::syntax::{self, Query};
use seine_plan::{Expr, ExprKind, Plan, Subquery, SubqueryKind};
use seine_types::{Result, Type, bail};

use crate::coerce::{Unknowns, array_of};
use crate::compare::Side;
use crate::expr::{Shared, negated_if};
use crate::scope::record;
use crate::{Binder, Output};

impl Binder<'_> {
    fn subquery(&mut self, query: &Query) -> Result<Output> {
        if !self.level.clause.subqueries {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use subquery in {}", self.level.clause.name);
        }
        let output = self.query(query, Unknowns::AsText)?;
        self.level.operands.extend(output.columns.iter().map(|column| column.derivation().implicit()));
        Ok(output)
    }

    fn one_column(&mut self, query: &Query) -> Result<(Plan, Type)> {
        let Output { plan, columns } = self.subquery(query)?;
        match &columns[..] {
            [only] => Ok((plan, only.expr.ty.clone())),
            _ => bail!(SYNTAX_ERROR, "subquery must return only one column"),
        }
    }

    pub(super) fn exists(&mut self, query: &Query) -> Result<Expr> {
        Ok(subquery(SubqueryKind::Exists, self.subquery(query)?.plan, Type::Bool))
    }

    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result<Expr> {
        let (plan, ty) = self.one_column(query)?;
        Ok(subquery(SubqueryKind::Scalar, plan, ty))
    }

    pub(super) fn array_subquery(&mut self, query: &Query) -> Result<Expr> {
        let (plan, element) = self.one_column(query)?;
        Ok(subquery(SubqueryKind::Array, plan, array_of(element)?))
    }

    /// A subquery of at most one row, as a record.
    pub(super) fn row_subquery(&mut self, query: &Query) -> Result<Expr> {
        let Output { plan, columns } = self.subquery(query)?;
        let row = record(columns.into_iter().map(|column| (column.name, column.expr)));
        let var = self.vars.fresh("row", row.ty.clone());
        let ty = row.ty.clone();
        Ok(subquery(SubqueryKind::Scalar, plan.project(vec![(var, row)]), ty))
    }

    /// The fields of a subquery's row, which is compared with `count` values.
    pub(super) fn matching_fields(
        &mut self,
        count: usize,
        row: Expr,
        shared: &mut Shared,
    ) -> Result<Vec<Expr>> {
        let fields = self.fields(row, shared);
        check_width(count, fields.len())?;
        Ok(fields)
    }

    pub(super) fn quantified_query(
        &mut self,
        left: &syntax::Expr,
        operator: &str,
        all: bool,
        query: &Query,
    ) -> Result<Expr> {
        let Output { plan, columns } = self.subquery(query)?;
        let mut shared = Shared::default();
        let left = match self.shared_side(left, &mut shared)? {
            Side::Row(fields) => fields,
            Side::Value(value) => vec![value],
        };
        check_width(left.len(), columns.len())?;
        let right = columns.into_iter().map(|column| column.expr).collect();
        // `<> ALL` is NOT IN, and in that form it can be hashed.
        let not_in = all && operator == "<>";
        let test = self.sides(if not_in { "=" } else { operator }, Side::Row(left), Side::Row(right))?;
        let any = subquery(SubqueryKind::Any(negated_if(all && !not_in, test)), plan, Type::Bool);
        Ok(shared.around(negated_if(all, any)))
    }
}

fn subquery(kind: SubqueryKind, plan: Plan, ty: Type) -> Expr {
    Expr { kind: ExprKind::Subquery(Box::new(Subquery { kind, plan })), ty }
}

fn check_width(wanted: usize, given: usize) -> Result<()> {
    if given != wanted {
        bail!(SYNTAX_ERROR, "subquery has too {} columns", if given > wanted { "many" } else { "few" });
    }
    Ok(())
}
