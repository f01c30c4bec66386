//! The items of FROM. Each gives a plan, and adds a range entry that names its columns.

use seine_functions::FunctionTag;
use seine_parser::syntax::{self, Alias, FromFunction, FromItem};
use seine_plan::{Expr, JoinKind, Plan, SetCall};
use seine_types::{Error, Result, Type, bail, err};

use super::column_names::output_name;
use crate::expression::call::{
    is_aggregate, names_its_one_column, needs_column_definitions, require_column_definitions, result_columns,
};
use crate::expression::coerce::UnknownLiterals;
use crate::scope::collation::Derivation;
use crate::scope::{ALL_RANGES, Binder, BoundQuery, Clause, Column, RangeEntry};

/// A call in FROM.
struct BoundFunction<'a> {
    name: &'a str,
    call: Expr,
    collation: Derivation,
}

impl Binder<'_> {
    /// The cross join of `first` and the items of a FROM list.
    pub(crate) fn join_trees(&mut self, first: Option<Plan>, items: &[FromItem]) -> Result<Plan> {
        let mut product = first;
        for item in items {
            let plan = self.join_tree(item)?;
            product = Some(match product {
                Some(left) => left.join(JoinKind::Inner, plan, Expr::boolean(true)),
                None => plan,
            });
        }
        Ok(product.unwrap_or_else(Plan::unit))
    }

    pub(crate) fn join_tree(&mut self, item: &FromItem) -> Result<Plan> {
        let (plan, range) = match item {
            FromItem::Join(join) => return self.join(join),
            FromItem::Table { name, alias, sample } => {
                let (plan, range) = self.table(name, alias.as_ref(), sample.as_deref())?;
                (plan, range.aliased(alias.as_ref())?)
            }
            FromItem::Subquery { lateral, query, alias } => {
                let visible = if *lateral { ALL_RANGES } else { 0..0 };
                let first_scanned = self.scanned.len();
                let BoundQuery { plan, columns } =
                    self.with_visible_ranges(visible, |binder| binder.query(query, UnknownLiterals::AsText))?;
                let scanned = first_scanned..self.scanned.len();
                (plan, RangeEntry { columns, scanned, ..RangeEntry::default() }.aliased(alias.as_ref())?)
            }
            FromItem::Functions { calls, ordinality, alias } => {
                let bind = |binder: &mut Self| binder.functions(calls, *ordinality, alias.as_ref());
                let (plan, range) = self.in_clause(Clause::FROM_FUNCTION, bind)?;
                (plan, range.aliased(alias.as_ref())?)
            }
        };
        self.add_range(range)?;
        Ok(plan)
    }

    fn functions(
        &mut self,
        written: &[FromFunction],
        ordinality: bool,
        alias: Option<&Alias>,
    ) -> Result<(Plan, RangeEntry)> {
        let mut bound = Vec::new();
        for function in written {
            let place = |error: Error| error.at(function.call.position);
            let (calls, operands) =
                self.with_operands(|binder| binder.table_function(function)).map_err(place)?;
            let collations =
                if calls.len() == 1 { vec![Derivation::combine(operands).map_err(place)?] } else { operands };
            let calls = calls.into_iter().zip(collations);
            bound.extend(calls.map(|(call, collation)| BoundFunction {
                name: output_name(&function.call),
                call,
                collation,
            }));
        }
        let name = bound.first().map_or("", |function| function.name);
        let mut range = RangeEntry::named(name, Vec::new());
        let alone = bound.len() == 1;
        let mut calls = Vec::with_capacity(bound.len());
        for BoundFunction { name, call, collation } in bound {
            range.scalar =
                alone && !ordinality && (!matches!(call.ty, Type::Record(_)) || names_its_one_column(&call));
            let name = alias.filter(|_| alone).map_or(name, |alias| &alias.name.text);
            let mut columns = Vec::new();
            for (name, ty) in result_columns(&call, name) {
                let var = self.vars.fresh(&name, ty);
                let collation = if matches!(call.ty, Type::Record(_)) {
                    collation.field(&name)
                } else {
                    collation.clone()
                };
                range.columns.push(Column::new(name, var.expr()).collated(collation));
                columns.push(var);
            }
            calls.push(SetCall { call, columns });
        }
        let ordinality = ordinality.then(|| self.vars.fresh("ordinality", Type::Int8));
        range.columns.extend(ordinality.iter().map(|var| Column::new("ordinality", var.expr())));
        Ok((Plan::Expand { input: Box::new(Plan::unit()), calls, ordinality }, range))
    }

    /// The calls that one function in FROM stands for: `unnest(a, b)` is one for each array.
    fn table_function(&mut self, function: &FromFunction) -> Result<Vec<Expr>> {
        let FromFunction { call: written, definitions } = function;
        let mut call = match &written.kind {
            syntax::ExprKind::Call(call)
                if call.arguments.len() > 1
                    && self.context.functions.has_tagged(&call.name.name.text, FunctionTag::Unnest) =>
            {
                if !definitions.is_empty() {
                    bail!(
                        SYNTAX_ERROR,
                        "UNNEST() with multiple arguments cannot have a column definition list"
                    );
                }
                let arrays = self.exprs(&call.arguments)?;
                return arrays
                    .into_iter()
                    .map(|array| self.builtin(&call.name.name.text, vec![array]))
                    .collect();
            }
            syntax::ExprKind::Call(call)
                if call.over.is_none() && !is_aggregate(call, &self.context.functions) =>
            {
                self.function_call(call)?
            }
            _ => self.typed_expr(written)?,
        };
        if !definitions.is_empty() {
            let mut fields: Vec<(String, Type)> = Vec::with_capacity(definitions.len());
            let mut collations = Vec::new();
            for syntax::FieldDefinition { name, ty, collation } in definitions {
                if fields.iter().any(|(other, _)| *other == name.text) {
                    bail!(DUPLICATE_COLUMN, "column name \"{name}\" specified more than once");
                }
                let ty = self.resolve_type_name(ty)?;
                if let Some(collation) = collation {
                    collations.push((name.text.clone(), self.explicit_collation(&ty, collation)?));
                }
                fields.push((name.text.clone(), ty));
            }
            self.level.operands = vec![Derivation::Fields(collations.into())];
            match &call.ty {
                Type::Record(_) if needs_column_definitions(&call) => {}
                Type::Record(own)
                    if own.iter().map(|field| &field.1).eq(fields.iter().map(|field| &field.1)) => {}
                _ => {
                    let message =
                        "a column definition list is only allowed for functions returning \"record\"";
                    return Err(err!(SYNTAX_ERROR, "{message}").at(definitions[0].name.span.start));
                }
            }
            call.ty = Type::Record(fields.into());
        }
        require_column_definitions(&call)?;
        Ok(vec![call])
    }
}
