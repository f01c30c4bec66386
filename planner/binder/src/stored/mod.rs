//! SQL that the catalog keeps: views, defaults, checks, generated columns and index expressions.
//!
//! `scope::references` describes how it survives renames.

pub(crate) mod canonical_dates;
mod deparse;
mod enum_labels;

use std::sync::Arc;

use seine_functions::Volatility;
use seine_parser::syntax::{self, Literal, Span, WithSource};
use seine_plan::evaluate::Evaluator;
use seine_plan::{Expr, ExprKind, QueryContext, Var};
use seine_tables::catalog::{self, ColumnDefault, ConstraintKind, Index, KeySource, Relation, StoredSql};
use seine_types::{RegKind, Result, SqlState, Type, Value, bail, err};

pub use deparse::{print_expression, print_query};
pub use enum_labels::EnumLabelRename;

use crate::expression::coerce::{UnknownLiterals, start_of};
use crate::scope::references::References;
use crate::scope::{Binder, Clause};
use crate::statement::{BoundStatement, OutputColumn};
use canonical_dates::with_canonical_dates;

/// What a stored expression is for. `table` need not be in the snapshot yet.
#[derive(Clone, Copy, Debug)]
pub enum ExprPurpose<'a> {
    Default { column: &'a str, ty: &'a Type },
    Generated { table: &'a Relation, column: &'a str, ty: &'a Type },
    Check { table: &'a Relation },
    IndexKey { table: &'a Relation },
    IndexPredicate { table: &'a Relation },
}

impl<'a> ExprPurpose<'a> {
    fn table(self) -> Option<&'a Relation> {
        match self {
            Self::Default { .. } => None,
            Self::Generated { table, .. }
            | Self::Check { table }
            | Self::IndexKey { table }
            | Self::IndexPredicate { table } => Some(table),
        }
    }

    fn clause(self) -> Clause {
        Clause::closed(match self {
            Self::Default { .. } => "DEFAULT expression",
            Self::Generated { .. } => "column generation expression",
            Self::Check { .. } => "check constraint",
            Self::IndexKey { .. } => "index expression",
            Self::IndexPredicate { .. } => "index predicate",
        })
    }
}

/// Checks the query of a view or materialized view, and notes what it names.
pub fn record_query(
    query: &WithSource<syntax::Query>,
    context: &QueryContext,
) -> Result<(StoredSql, Vec<OutputColumn>)> {
    let mut binder = Binder::unchecked(context, None);
    binder.names.references = Some(References::of(&query.text, query.start));
    let output = binder.query(&query.node, UnknownLiterals::AsText)?;
    if let Some(text) = with_canonical_dates(query, context, |binder| {
        binder.query(&query.node, UnknownLiterals::AsText).map(drop)
    })? {
        return record_query(&WithSource { node: seine_parser::query(&text)?, text, start: 0 }, context)
            .map_err(|error| error.without_position());
    }
    let stored = binder.names.references.take().unwrap_or_default().into_stored();
    Ok((stored, binder.finish(output)?.columns))
}

/// Checks an expression against the rules of its purpose, and notes what it names.
pub fn record_expression(
    expr: &WithSource<syntax::Expr>,
    purpose: ExprPurpose<'_>,
    context: &QueryContext,
) -> Result<StoredSql> {
    let mut binder = Binder::new(context, None);
    binder.names.references = Some(References::of(&expr.text, expr.start));
    let (vars, bound) = binder.table_expression(&expr.node, purpose, None)?;
    check_purpose(&bound, &vars, purpose).map_err(|error| error.at(start_of(&expr.node)))?;
    let mut references = binder.names.references.take().unwrap_or_default();

    let respelled = with_canonical_dates(expr, context, |binder| {
        binder.table_expression(&expr.node, purpose, None).map(drop)
    })?;
    let text = match (respelled, &expr.node.kind, purpose) {
        (Some(text), ..) => text,
        // Add a cast to the column's current type, as clients that read defaults expect.
        (_, syntax::ExprKind::Literal(Literal::String(_)), ExprPurpose::Default { ty, .. })
            if may_name(ty, context) =>
        {
            let name = match ty {
                Type::Char(_) => "bpchar".to_owned(),
                _ => binder.type_name(ty),
            };
            format!("{}::{name}", expr.text)
        }
        _ if references.qualifiers.is_empty() => return Ok(references.into_stored()),
        // Strip the table's name from column references, so that the text survives a rename of the table.
        _ => {
            references.qualifiers.sort_unstable_by_key(|(_, span)| std::cmp::Reverse(span.start));
            references.qualifiers.dedup();
            for (_, span) in references.qualifiers {
                let Some(rest) = references.text[span.end..]
                    .trim_start()
                    .strip_prefix('.')
                    .filter(|r| !r.starts_with('*'))
                else {
                    bail!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot use a whole-row reference in {}",
                        purpose.clause().name
                    );
                };
                references.text = [&references.text[..span.start], rest].concat();
            }
            references.text
        }
    };
    let plainer = WithSource { node: seine_parser::expression(&text)?, text, start: 0 };
    record_expression(&plainer, purpose, context).map_err(|error| error.without_position())
}

/// Whether the user may write a type's name, which for an enum takes USAGE on its schema.
fn may_name(ty: &Type, context: &QueryContext) -> bool {
    let &Type::Enum(oid) = ty.element().unwrap_or(ty) else { return true };
    let schema = context.snapshot.object(oid).and_then(|object| context.snapshot.schema(object.schema()?));
    schema.is_some_and(|schema| context.require_usage(schema).is_ok())
}

fn check_purpose(expr: &Expr, vars: &[Var], purpose: ExprPurpose<'_>) -> Result<()> {
    let varies = |expr: &Expr| matches!(&expr.kind, ExprKind::Call(call) if call.function.volatility != Volatility::Immutable);
    if !matches!(purpose, ExprPurpose::Default { .. } | ExprPurpose::Check { .. }) && expr.contains(&varies) {
        bail!(INVALID_OBJECT_DEFINITION, "functions in {} must be immutable", purpose.clause().name);
    }
    if let ExprPurpose::Generated { table, column: own, .. } = purpose {
        let used = expr.free_vars();
        let is_generated = |column: &catalog::Column| {
            column.name == own || matches!(column.fill, ColumnDefault::Generated(_))
        };
        if let Some((column, _)) =
            table.columns.iter().zip(vars).find(|(c, var)| is_generated(c) && used.contains(&var.id))
        {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "cannot use generated column \"{}\" in column generation expression",
                column.name
            );
        }
    }
    Ok(())
}

/// Binds a materialized view's query, to fill it.
pub fn query(sql: &StoredSql, context: &QueryContext) -> Result<BoundStatement> {
    let mut binder = Binder::new(context, None);
    let output = binder.in_stored_sql(sql, |binder| {
        binder.query(&seine_parser::query(&sql.text)?, UnknownLiterals::AsText)
    })?;
    binder.finish(output)
}

/// The one value that a default gives every row of a new column; `None` if it is volatile.
pub fn default_value(sql: &StoredSql, ty: &Type, context: &QueryContext) -> Result<Option<Value>> {
    let default =
        Binder::new(context, None).stored_expression(sql, ExprPurpose::Default { column: "", ty }, &[])?;
    if default.is_volatile() {
        Ok(None)
    } else {
        Evaluator::constant(&default, &Arc::new(context.clone())).map(Some)
    }
}

/// What a column gets when a write leaves it out. It is NULL for a generated column.
pub fn default(column: &catalog::Column, context: &QueryContext) -> Result<Expr> {
    Binder::new(context, None).default(column)
}

/// The generated columns and check constraints of a table, bound over one row.
pub struct RowRules {
    /// The table's columns, as the expressions know them.
    pub columns: Vec<Var>,
    /// By the column's position.
    pub generated: Vec<(usize, Expr)>,
    /// By name, which is the order that PostgreSQL tests them in.
    pub checks: Vec<(String, Expr)>,
}

pub fn row_rules(table: &Relation, context: &QueryContext) -> Result<RowRules> {
    let mut binder = Binder::new(context, None);
    let columns: Vec<_> =
        table.columns.iter().map(|column| binder.vars.fresh("", column.ty.clone())).collect();
    let mut generated = Vec::new();
    for (position, column) in table.columns.iter().enumerate() {
        if let ColumnDefault::Generated(sql) = &column.fill {
            let purpose = ExprPurpose::Generated { table, column: &column.name, ty: &column.ty };
            generated.push((position, binder.stored_expression(sql, purpose, &columns)?));
        }
    }
    let mut checks = Vec::new();
    for constraint in &table.constraints {
        if let ConstraintKind::Check(sql) = &constraint.kind {
            checks.push((
                constraint.name.clone(),
                binder.stored_expression(sql, ExprPurpose::Check { table }, &columns)?,
            ));
        }
    }
    checks.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(RowRules { columns, generated, checks })
}

/// The key expressions and the predicate of an index, bound over one row of its table.
pub struct IndexRules {
    pub keys: Vec<Expr>,
    pub predicate: Option<Expr>,
}

/// Also gives the table's columns, as the expressions know them.
pub fn index_rules(
    table: &Relation,
    index: &Index,
    context: &QueryContext,
) -> Result<(Vec<Var>, IndexRules)> {
    let mut binder = Binder::new(context, None);
    let columns: Vec<_> =
        table.columns.iter().map(|column| binder.vars.fresh("", column.ty.clone())).collect();
    let rules = binder.index_rules(table, index, &columns)?;
    Ok((columns, rules))
}

/// Checks the USING of ALTER COLUMN TYPE, which must give one value from each row alone.
pub fn check_transform(table: &Relation, using: &syntax::Expr, context: &QueryContext) -> Result<()> {
    Binder::new(context, None).in_level(Clause::closed("transform expression"), |binder| {
        let (_, range) = binder.relation_range(table, &table.name);
        binder.add_range(range)?;
        binder.expr(using).map(|_| ())
    })
}

/// The WHERE of COPY FROM, and the table's columns as it knows them.
pub fn row_filter(
    table: &Relation,
    filter: &syntax::Expr,
    context: &QueryContext,
) -> Result<(Vec<Var>, Expr)> {
    Binder::new(context, None).in_level(Clause::closed("COPY FROM WHERE conditions"), |binder| {
        let (vars, range) = binder.relation_range(table, &table.name);
        binder.add_range(range)?;
        let filter = binder.condition("WHERE", filter)?;
        let used = filter.free_vars();
        // The filter runs before they are computed.
        for (column, var) in table.columns.iter().zip(&vars) {
            if matches!(column.fill, ColumnDefault::Generated(_)) && used.contains(&var.id) {
                let message = "generated columns are not supported in COPY FROM WHERE conditions";
                return Err(err!(INVALID_COLUMN_REFERENCE, "{message}")
                    .detail(format!("Column \"{}\" is a generated column.", column.name)));
            }
        }
        Ok((vars, filter))
    })
}

impl Binder<'_> {
    pub(crate) fn default(&mut self, column: &catalog::Column) -> Result<Expr> {
        match &column.fill {
            ColumnDefault::Null | ColumnDefault::Generated(_) => Ok(Expr::null(column.ty.clone())),
            ColumnDefault::Default(sql) => self.stored_expression(
                sql,
                ExprPurpose::Default { column: &column.name, ty: &column.ty },
                &[],
            ),
            ColumnDefault::Identity { sequence, always: _ } => {
                let next = self
                    .builtin("next_identity", vec![Expr::constant(*sequence, Type::Reg(RegKind::Class))])?;
                self.cast(next, &column.ty)
            }
        }
    }

    pub(crate) fn index_rules(
        &mut self,
        table: &Relation,
        index: &Index,
        columns: &[Var],
    ) -> Result<IndexRules> {
        let keys = index.keys.iter().map(|key| match &key.source {
            KeySource::Column(id) => table
                .position_of_id(*id)
                .map(|position| columns[position].expr())
                .ok_or_else(|| err!(INTERNAL_ERROR, "an index names a column that is gone")),
            KeySource::Expression(sql) => {
                self.stored_expression(sql, ExprPurpose::IndexKey { table }, columns)
            }
        });
        let keys = keys.collect::<Result<_>>()?;
        let bind = |sql| self.stored_expression(sql, ExprPurpose::IndexPredicate { table }, columns);
        Ok(IndexRules { keys, predicate: index.predicate.as_ref().map(bind).transpose()? })
    }

    /// `columns` stand for those of the purpose's table.
    fn stored_expression(
        &mut self,
        sql: &StoredSql,
        purpose: ExprPurpose<'_>,
        columns: &[Var],
    ) -> Result<Expr> {
        self.in_stored_sql(sql, |binder| {
            Ok(binder.table_expression(&seine_parser::expression(&sql.text)?, purpose, Some(columns))?.1)
        })
    }

    /// Binds an expression over one row of its table, whose columns are `columns` or else new variables.
    pub(crate) fn table_expression(
        &mut self,
        expr: &syntax::Expr,
        purpose: ExprPurpose<'_>,
        columns: Option<&[Var]>,
    ) -> Result<(Vec<Var>, Expr)> {
        self.in_level(purpose.clause(), |binder| {
            let mut vars = Vec::new();
            if let Some(table) = purpose.table() {
                let mut range;
                (vars, range) = binder.relation_range(table, &table.name);
                range.columns.iter_mut().zip(columns.unwrap_or_default()).for_each(|(c, var)| c.expr = var.expr());
                range.schema = binder.context.snapshot.schema(table.schema).map(|schema| schema.name.clone());
                binder.names.apply(Span::default(), None, table, &mut range);
                binder.add_range(range)?;
            }
            let bound = match purpose {
                ExprPurpose::Check { .. } => binder.condition("CHECK", expr)?,
                ExprPurpose::IndexPredicate { .. } => binder.condition("WHERE", expr)?,
                ExprPurpose::IndexKey { .. } => binder.typed_expr(expr)?,
                ExprPurpose::Default { column, ty } | ExprPurpose::Generated { column, ty, .. } => {
                    let bound = binder.expr(expr).map_err(|error| match (error.state(), purpose) {
                        (SqlState::UNDEFINED_COLUMN, ExprPurpose::Default { .. }) => {
                            let position = error.fields().position.unwrap_or(expr.position);
                            err!(FEATURE_NOT_SUPPORTED, "cannot use column reference in DEFAULT expression").at(position)
                        }
                        _ => error,
                    })?;
                    binder.assign(bound, ty, |wanted, found| {
                        format!("column \"{column}\" is of type {wanted} but default expression is of type {found}") }).map_err(|error| error.at(start_of(expr)))?
                }
            };
            Ok((vars, bound))
        })
    }
}
