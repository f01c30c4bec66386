//! Whole queries: VALUES, set operations, and the way to SELECT.

mod aggregation;
pub(crate) mod column_names;
pub(crate) mod cte;
pub(crate) mod expand;
pub(crate) mod extremes;
mod from;
mod group;
mod join;
mod order;
mod recursive;
mod relation;
mod search_cycle;
pub(crate) mod select;

use seine_parser::syntax::{self, Query, QueryBody, SetOperator};
use seine_plan::coerce::common_type;
use seine_plan::{Aggregate, Expr, ExprKind, Plan, SetKind, Var};
use seine_types::{Result, Type, bail, err};

use crate::expression::coerce::{UnknownLiterals, start_of, type_null_fields};
use crate::scope::collation::{self, Derivation};
use crate::scope::{Binder, BoundQuery, Clause, Column, RangeEntry};

impl Binder<'_> {
    pub(crate) fn query(&mut self, query: &Query, unknowns: UnknownLiterals) -> Result<BoundQuery> {
        self.context.cancel.check()?;
        self.with_ctes(query.with.as_ref(), |binder| binder.query_under_ctes(query, unknowns))
    }

    /// Binds all of a query but its WITH.
    pub(crate) fn query_under_ctes(
        &mut self,
        query: &Query,
        unknowns: UnknownLiterals,
    ) -> Result<BoundQuery> {
        let output = match &query.body {
            QueryBody::Select(select) => {
                return self.in_level(Clause::FROM, |binder| binder.select(select, query, unknowns));
            }
            QueryBody::Values(rows) => self.in_level(Clause::VALUES, |binder| binder.values(rows))?,
            QueryBody::SetOperation { operator, all, inputs } => {
                let sides = self.set_operation_inputs(inputs)?;
                self.set_operation(*operator, *all, sides, inputs)?
            }
        };
        self.sort_and_limit(output, query)
    }

    /// Applies the clauses that follow VALUES or a set operation.
    pub(crate) fn sort_and_limit(&mut self, output: BoundQuery, query: &Query) -> Result<BoundQuery> {
        let Query { with: _, body, order, offset, limit, with_ties: _, locks, position: _ } = query;
        if !locks.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "FOR UPDATE is not allowed with VALUES, UNION, INTERSECT or EXCEPT");
        }
        if order.is_empty() && offset.is_none() && limit.is_none() {
            return Ok(output);
        }
        self.in_level(Clause::plain("ORDER BY"), |binder| {
            let BoundQuery { plan, columns } = output;
            binder.level.ranges.push(RangeEntry { columns: columns.clone(), ..RangeEntry::default() });
            let mut targets = columns.into();
            let arrangement = binder.output_clauses(query, &syntax::Distinct::No, &mut targets)?;
            if targets.has_hidden() && matches!(body, QueryBody::SetOperation { .. }) {
                return Err(err!(FEATURE_NOT_SUPPORTED, "invalid UNION/INTERSECT/EXCEPT ORDER BY clause")
                    .detail(
                        "It can name only output columns. Put the query in FROM to sort by an expression.",
                    ));
            }
            binder.plan_output(plan, targets, arrangement, UnknownLiterals::AsText)
        })
    }

    fn values(&mut self, written: &[Vec<syntax::Expr>]) -> Result<BoundQuery> {
        let (mut rows, operands) =
            self.with_operands(|binder| binder.value_rows(written, Self::exprs_with_stars))?;
        let width = rows.first().map_or(0, Vec::len);
        let mut vars = Vec::new();
        let mut columns = Vec::new();
        for position in 0..width {
            let mut cells: Vec<_> = rows.iter_mut().map(|row| &mut row[position]).collect();
            let ty = self.coerce_to_common_type(&mut cells, "VALUES", |row| written[row].get(position))?;
            let collation = Derivation::combine(operands.iter().skip(position).step_by(width).cloned())?;
            let name = format!("column{}", position + 1);
            let var = self.vars.fresh(&name, ty);
            columns.push(Column::new(name, var.expr()).collated(collation.implicit()));
            vars.push(var);
        }
        Ok(BoundQuery { plan: Plan::Values { columns: vars, rows }, columns })
    }

    /// Binds the rows of VALUES, which must be equally long.
    pub(crate) fn value_rows<T>(
        &mut self,
        written: &[Vec<syntax::Expr>],
        mut bind: impl FnMut(&mut Self, &[syntax::Expr]) -> Result<Vec<T>>,
    ) -> Result<Vec<Vec<T>>> {
        let mut rows: Vec<Vec<T>> = Vec::with_capacity(written.len());
        for row in written {
            let bound = bind(self, row)?;
            if rows.first().is_some_and(|first| first.len() != bound.len()) {
                let error = err!(SYNTAX_ERROR, "VALUES lists must all be the same length");
                return Err(error.at(row.first().map_or(0, start_of)));
            }
            rows.push(bound);
        }
        Ok(rows)
    }

    pub(crate) fn set_operation_inputs(&mut self, inputs: &[Query]) -> Result<Vec<BoundQuery>> {
        inputs.iter().map(|input| self.query(input, UnknownLiterals::Keep)).collect()
    }

    pub(crate) fn set_operation(
        &mut self,
        operator: SetOperator,
        all: bool,
        mut sides: Vec<BoundQuery>,
        written: &[Query],
    ) -> Result<BoundQuery> {
        type_null_fields_of_sides(&mut sides);
        let types = self.set_types(operator, all, &sides, written)?;
        let collations = collation::of_set_operation(&sides, !all || operator != SetOperator::Union)?;
        let names: Vec<_> = sides[0].columns.iter().map(|column| column.name.clone()).collect();
        let vars: Vec<_> =
            names.iter().zip(&types).map(|(name, ty)| self.vars.fresh(name, ty.clone())).collect();
        let mut inputs = Vec::with_capacity(sides.len());
        for (side, written) in sides.into_iter().zip(written) {
            inputs.push(self.cast_output(side, &types).map_err(|error| error.at(written.position))?);
        }
        let plan = match operator {
            SetOperator::Union if all => Plan::Union { inputs, columns: vars },
            SetOperator::Union => self.distinct(Plan::Union { inputs, columns: vars }),
            SetOperator::Intersect | SetOperator::Except => {
                let kind = if operator == SetOperator::Except { SetKind::Except } else { SetKind::Intersect };
                let Ok([left, right]) = <[Plan; 2]>::try_from(inputs) else {
                    bail!(INTERNAL_ERROR, "INTERSECT and EXCEPT take two inputs");
                };
                Plan::SetOperation { kind, all, left: Box::new(left), right: Box::new(right), columns: vars }
            }
        };
        Ok(BoundQuery::named(plan, names.into_iter().zip(collations)))
    }

    /// The type of each column of a set operation, found from left to right.
    pub(crate) fn set_types(
        &self,
        operator: SetOperator,
        all: bool,
        sides: &[BoundQuery],
        written: &[Query],
    ) -> Result<Vec<Type>> {
        let word = match operator {
            SetOperator::Union => "UNION",
            SetOperator::Intersect => "INTERSECT",
            SetOperator::Except => "EXCEPT",
        };
        let mut types: Vec<_> = sides[0].columns.iter().map(|column| column.expr.ty.clone()).collect();
        for (side, written) in sides.iter().zip(written).skip(1) {
            if side.columns.len() != types.len() {
                let error = err!(SYNTAX_ERROR, "each {word} query must have the same number of columns");
                return Err(error.at(item_position(written, 0)));
            }
            for (position, (ty, column)) in types.iter_mut().zip(&side.columns).enumerate() {
                *ty = common_type([&*ty, &column.expr.ty], word, self.context)
                    .map_err(|error| error.at(item_position(written, position)))?;
            }
        }
        if !all || operator != SetOperator::Union {
            types.iter().try_for_each(|ty| self.require_comparable(ty, "equality"))?;
        }
        Ok(types)
    }

    /// A query's plan with its columns as these types.
    pub(crate) fn cast_output(&mut self, output: BoundQuery, types: &[Type]) -> Result<Plan> {
        if output.columns.iter().map(|column| &column.expr.ty).eq(types) {
            return Ok(output.plan);
        }
        let mut columns = Vec::with_capacity(types.len());
        for (column, ty) in output.columns.into_iter().zip(types) {
            columns.push((self.vars.fresh(column.name, ty.clone()), self.cast(column.expr, ty)?));
        }
        Ok(output.plan.project(columns))
    }

    /// Removes duplicate rows. The columns keep their order, under new variables.
    pub(crate) fn distinct(&mut self, plan: Plan) -> Plan {
        let keys = plan.columns().iter().map(|var| (self.fresh_copy_of(var), var.expr())).collect();
        Plan::Aggregate(Aggregate { input: Box::new(plan), keys, sets: None, calls: Vec::new() })
    }

    /// A new variable with the same label and type.
    pub(crate) fn fresh_copy_of(&mut self, var: &Var) -> Var {
        let label = self.vars.label(var.id).to_owned();
        self.vars.fresh(label, var.ty.clone())
    }
}

impl BoundQuery {
    pub(crate) fn named(plan: Plan, names: impl IntoIterator<Item = (String, Derivation)>) -> Self {
        let columns = names.into_iter().zip(plan.columns());
        let columns =
            columns.map(|((name, collation), var)| Column::new(name, var.expr()).collated(collation));
        Self { columns: columns.collect(), plan }
    }
}

/// Lets a side that selects `ROW(NULL, ...)` take the types of its fields from the other sides.
fn type_null_fields_of_sides(sides: &mut [BoundQuery]) {
    let width = sides.iter().map(|side| side.columns.len()).min().unwrap_or(0);
    for position in 0..width {
        if !sides.iter().all(|side| matches!(side.columns[position].expr.ty, Type::Record(_) | Type::Unknown))
        {
            continue;
        }
        let mut rows = Vec::with_capacity(sides.len());
        for side in sides.iter_mut() {
            rows.push(match &mut side.plan {
                Plan::Project { columns, .. } if matches!(columns[position].1.kind, ExprKind::Record(_)) => {
                    &mut columns[position].1
                }
                _ => &mut side.columns[position].expr,
            });
        }
        type_null_fields(&mut rows);
        for side in sides.iter_mut() {
            if let Plan::Project { columns, .. } = &mut side.plan
                && let (var, row @ Expr { kind: ExprKind::Record(_), .. }) = &mut columns[position]
            {
                var.ty = row.ty.clone();
                side.columns[position].expr = var.expr();
            }
        }
    }
}

/// Where a query's output column is written, as nearly as can be told.
pub(crate) fn item_position(query: &Query, column: usize) -> usize {
    match &query.body {
        QueryBody::Select(select) => select.items.get(column).map_or(query.position, |item| item.span.start),
        _ => query.position,
    }
}

impl Binder<'_> {
    /// A query that is a whole statement, and so may have data-modifying CTEs.
    pub(crate) fn top_query(&mut self, query: &syntax::Query) -> Result<BoundQuery> {
        match &query.with {
            Some(with) if with.ctes.iter().any(|cte| matches!(cte.body, syntax::CteBody::Change(_))) => {
                self.declare_ctes(with, true)?;
                let mut output = self.query_under_ctes(query, UnknownLiterals::AsText)?;
                self.ctes_to_steps(vec![&mut output.plan]);
                Ok(output)
            }
            _ => self.query(query, UnknownLiterals::AsText),
        }
    }
}
