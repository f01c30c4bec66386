//! Subqueries in expressions. Each stays a plan inside its expression, correlated or not.

use seine_parser::syntax::{self, Query};
use seine_plan::{Expr, ExprKind, Plan, Subquery, SubqueryKind};
use seine_types::{Result, Type, bail};

use super::coerce::{UnknownLiterals, array_of};
use super::compare::Operand;
use super::{LetBindings, negated_if};
use crate::scope::{Binder, BoundQuery, record};

impl Binder<'_> {
    fn subquery(&mut self, query: &Query) -> Result<BoundQuery> {
        if !self.level.clause.subqueries {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use subquery in {}", self.level.clause.name);
        }
        let output = self.query(query, UnknownLiterals::AsText)?;
        self.level.operands.extend(output.columns.iter().map(|column| column.derivation().implicit()));
        Ok(output)
    }

    fn one_column(&mut self, query: &Query) -> Result<(Plan, Type)> {
        let BoundQuery { plan, columns } = self.subquery(query)?;
        match &columns[..] {
            [only] => Ok((plan, only.expr.ty.clone())),
            _ => bail!(SYNTAX_ERROR, "subquery must return only one column"),
        }
    }

    pub(crate) fn exists(&mut self, query: &Query) -> Result<Expr> {
        Ok(subquery(SubqueryKind::Exists, self.subquery(query)?.plan, Type::Bool))
    }

    pub(crate) fn scalar_subquery(&mut self, query: &Query) -> Result<Expr> {
        let (plan, ty) = self.one_column(query)?;
        Ok(subquery(SubqueryKind::Scalar, plan, ty))
    }

    pub(crate) fn array_subquery(&mut self, query: &Query) -> Result<Expr> {
        let (plan, element) = self.one_column(query)?;
        Ok(subquery(SubqueryKind::Array, plan, array_of(element)?))
    }

    /// A subquery of at most one row, as a record.
    pub(crate) fn row_subquery(&mut self, query: &Query) -> Result<Expr> {
        let BoundQuery { plan, columns } = self.subquery(query)?;
        let row = record(columns.into_iter().map(|column| (column.name, column.expr)));
        let var = self.vars.fresh("row", row.ty.clone());
        let ty = row.ty.clone();
        Ok(subquery(SubqueryKind::Scalar, plan.project(vec![(var, row)]), ty))
    }

    /// The fields of a subquery's row, which is compared with `count` values.
    pub(crate) fn matching_fields(
        &mut self,
        count: usize,
        row: Expr,
        shared: &mut LetBindings,
    ) -> Result<Vec<Expr>> {
        let fields = self.fields(row, shared);
        check_width(count, fields.len())?;
        Ok(fields)
    }

    pub(crate) fn quantified_query(
        &mut self,
        left: &syntax::Expr,
        operator: &str,
        all: bool,
        query: &Query,
    ) -> Result<Expr> {
        let BoundQuery { plan, columns } = self.subquery(query)?;
        let mut shared = LetBindings::default();
        let left = match self.reusable_operand(left, &mut shared)? {
            Operand::Row(fields) => fields,
            Operand::Value(value) => vec![value],
        };
        check_width(left.len(), columns.len())?;
        let right = columns.into_iter().map(|column| column.expr).collect();
        // `<> ALL` is NOT IN, and in that form it can be hashed.
        let not_in = all && operator == "<>";
        let test = self.compare_operands(
            if not_in { "=" } else { operator },
            Operand::Row(left),
            Operand::Row(right),
        )?;
        let any = subquery(SubqueryKind::Any(negated_if(all && !not_in, test)), plan, Type::Bool);
        Ok(shared.wrap(negated_if(all, any)))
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
