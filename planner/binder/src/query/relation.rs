//! A name in FROM: a CTE, a table, a cluster, a view, a sequence or a system relation.

use std::sync::Arc;

use arrow::array::ArrayRef;
use seine_parser::syntax::{self, Alias, QualifiedName};
use seine_plan::{
    Expr, Found, Plan, QueryContext, RowSource, Sample, Scan, ScanColumn, SystemRelation, SystemRows, Var,
};
use seine_tables::catalog::{ConstraintKind, Privileges, Relation, RelationKind, StoredSql};
use seine_types::{Result, Type, Value, bail, err};

use crate::expression::coerce::UnknownLiterals;
use crate::scope::collation::Derivation;
use crate::scope::{Binder, Clause, Column, RangeEntry, ScannedRelation};

/// Views are bound by recursion, which must not use up the stack.
const MAX_VIEW_DEPTH: usize = 200;

const SEQUENCE_COLUMNS: [(&str, Type); 3] =
    [("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)];

impl Binder<'_> {
    /// The range comes back without its alias.
    pub(crate) fn table(
        &mut self,
        name: &QualifiedName,
        alias: Option<&Alias>,
        sample: Option<&syntax::Sample>,
    ) -> Result<(Plan, RangeEntry)> {
        let first_scanned = self.scanned.len();
        let (mut plan, mut range) =
            self.named_relation(name, alias).map_err(|error| error.at(name.span().start))?;
        range.scanned = first_scanned..self.scanned.len();
        match (&mut plan, sample) {
            (_, None) => {}
            (Plan::Scan(scan), Some(sample)) => scan.sample = Some(self.sample(sample)?),
            (_, Some(_)) => {
                let message = "TABLESAMPLE clause can only be applied to tables and materialized views";
                return Err(err!(FEATURE_NOT_SUPPORTED, "{message}").at(name.span().start));
            }
        }
        Ok((plan, range))
    }

    fn named_relation(&mut self, name: &QualifiedName, alias: Option<&Alias>) -> Result<(Plan, RangeEntry)> {
        if let Some(cte) = self.cte_reference(name)? {
            return Ok(cte);
        }
        let label = alias.map_or(&name.name.text, |alias| &alias.name.text);
        let relation = match self.find_relation(name)? {
            Found::Stored(relation) => relation,
            Found::System(relation) => {
                self.privileges
                    .user
                    .iter()
                    .try_for_each(|&user| self.context.query_host.require_readable(user, relation))?;
                let (plan, range) = self.system_relation(relation, label);
                let schema = name.schema.as_ref().map_or("pg_catalog", |schema| &schema.text);
                return Ok((plan, RangeEntry { schema: Some(schema.to_owned()), ..range }));
            }
        };
        if relation.as_index().is_none() {
            self.require(&relation, Privileges::SELECT, &[])?;
        }
        let (plan, mut range) = match &relation.kind {
            // Defining a view over an unpopulated materialized view is allowed.
            RelationKind::MaterializedView { populated: false, .. } if self.names.references.is_none() => {
                let error = err!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "materialized view \"{}\" has not been populated",
                    relation.name
                );
                return Err(error.hint("Use REFRESH MATERIALIZED VIEW."));
            }
            RelationKind::Table(_) | RelationKind::Cluster(_) | RelationKind::MaterializedView { .. } => {
                let (scan, range) = self.scan(&relation, label);
                (Plan::Scan(scan), range)
            }
            RelationKind::View(sql) => self.view(&relation, sql)?,
            RelationKind::Sequence(_) => {
                let rows = SystemRows(Arc::new(SequenceRow(relation.clone())));
                self.source_rows(rows, &SEQUENCE_COLUMNS, label)
            }
            RelationKind::Index(_) => bail!(WRONG_OBJECT_TYPE, "\"{}\" is an index", relation.name),
        };
        range.name = Some(name.name.text.clone());
        range.schema = match &name.schema {
            Some(schema) => Some(schema.text.clone()),
            None => self.context.snapshot.schema(relation.schema).map(|schema| schema.name.clone()),
        };
        range.table = Some(relation.oid);
        self.names.apply(name.span(), alias, &relation, &mut range);
        Ok((plan, range))
    }

    /// A range over new variables, one for each of a relation's columns.
    pub(crate) fn relation_range(&mut self, relation: &Relation, label: &str) -> (Vec<Var>, RangeEntry) {
        let mut vars = Vec::with_capacity(relation.columns.len());
        let mut columns = Vec::with_capacity(relation.columns.len());
        for column in &relation.columns {
            let var = self.vars.fresh([label, ".", &column.name].concat(), column.ty.clone());
            let origin = i16::try_from(column.id.0).ok().map(|number| (relation.oid, number));
            let collation = Derivation::of_stored(column);
            columns.push(Column { name: column.name.clone(), expr: var.expr(), origin, collation });
            vars.push(var);
        }
        (vars, RangeEntry { table: Some(relation.oid), ..RangeEntry::named(label, columns) })
    }

    /// Reads every column, and then the table's oid. The optimizer drops those that go unused.
    pub(crate) fn scan(&mut self, relation: &Relation, label: &str) -> (Scan, RangeEntry) {
        self.scanned.push(ScannedRelation { relation: relation.oid, user: self.privileges.user });
        let (vars, mut range) = self.relation_range(relation, label);
        let primary_key = relation.constraints.iter().find_map(|constraint| match constraint.kind {
            ConstraintKind::PrimaryKey(index) => self.context.snapshot.relation(index)?.as_index(),
            _ => None,
        });
        let key_columns = primary_key.into_iter().flat_map(|index| index.columns());
        range.primary_key =
            key_columns.filter_map(|id| Some(vars[relation.position_of_id(id)?].id)).collect();
        let table_oid = self.vars.fresh("tableoid", Type::Oid);
        range.table_oid = Some(table_oid.expr());
        range.row_id = self.allows_ctid.then(|| self.vars.fresh("ctid", Type::Int8));
        self.mark_unreadable(relation, vars.iter().chain([&table_oid]).chain(&range.row_id));
        let row_id = range.row_id.clone().map(|var| (var, ScanColumn::RowId));
        let stored = vars.into_iter().zip((0..).map(ScanColumn::Stored));
        let scan = Scan {
            relation: relation.oid,
            label: if label == relation.name {
                label.to_owned()
            } else {
                format!("{} {label}", relation.name)
            },
            columns: stored.chain([(table_oid, ScanColumn::TableOid)]).chain(row_id).collect(),
            sample: None,
        };
        (scan, range)
    }

    fn view(&mut self, view: &Relation, sql: &StoredSql) -> Result<(Plan, RangeEntry)> {
        if self.open_views.contains(&view.oid) {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "infinite recursion detected in rules for relation \"{}\"",
                view.name
            );
        }
        if self.open_views.len() >= MAX_VIEW_DEPTH {
            bail!(STATEMENT_TOO_COMPLEX, "views are nested more than {MAX_VIEW_DEPTH} deep");
        }
        self.open_views.push(view.oid);
        self.scanned.push(ScannedRelation { relation: view.oid, user: self.privileges.user });
        let output = self.acting_as(self.view_owner(view), |binder| {
            binder.in_stored_sql(sql, |binder| {
                binder.query(&seine_parser::query(&sql.text)?, UnknownLiterals::AsText)
            })
        });
        self.open_views.pop();
        let output = output?;
        let (vars, mut range) = self.relation_range(view, &view.name);
        self.mark_unreadable(view, &vars);
        let mut columns = Vec::with_capacity(vars.len());
        for ((var, column), shown) in vars.into_iter().zip(output.columns).zip(&mut range.columns) {
            shown.collation = column.collation;
            let expr = self.cast(column.expr, &var.ty)?;
            columns.push((var, expr));
        }
        Ok((output.plan.project(columns), range))
    }

    fn system_relation(&mut self, relation: &SystemRelation, label: &str) -> (Plan, RangeEntry) {
        let (plan, mut range) = self.source_rows(relation.rows.clone(), &relation.columns, label);
        for ((column, stored), number) in range.columns.iter_mut().zip(&relation.record.columns).zip(1..) {
            column.collation = Derivation::of_stored(stored);
            column.origin = Some((relation.oid, number));
        }
        range.name = Some(relation.name.to_owned());
        range.table_oid = Some(Expr::constant(relation.oid, Type::Oid));
        // Clients' queries group by a catalog's `oid`, and rely on its being the primary key.
        let oid = range.columns.first().filter(|column| column.name == "oid");
        range.primary_key.extend(oid.and_then(|column| column.expr.as_var()));
        (plan, range)
    }

    fn source_rows(&mut self, view: SystemRows, columns: &[(&str, Type)], label: &str) -> (Plan, RangeEntry) {
        let vars = columns.iter().map(|(name, ty)| self.vars.fresh([label, ".", name].concat(), ty.clone()));
        let vars: Vec<_> = vars.collect();
        let named = columns.iter().zip(&vars).map(|((name, _), var)| Column::new(*name, var.expr()));
        let range = RangeEntry::named(label, named.collect());
        (Plan::System { view, columns: vars.into_iter().zip(0..).collect() }, range)
    }

    fn sample(&mut self, sample: &syntax::Sample) -> Result<Sample> {
        let syntax::Sample { method, arguments, seed } = sample;
        let position = method.span().start;
        if !matches!(method.name.text.as_str(), "bernoulli" | "system") {
            return Err(err!(UNDEFINED_OBJECT, "tablesample method {method} does not exist").at(position));
        }
        let [percent] = &arguments[..] else {
            let error = err!(INVALID_TABLESAMPLE_ARGUMENT, "tablesample method {method} requires 1 argument");
            return Err(error.at(position));
        };
        let mut number = |construct, expr| {
            let bind = |binder: &mut Self| binder.argument_of(construct, expr, &Type::Float8);
            self.with_visible_ranges(0..0, |binder| binder.in_clause(Clause::FROM_FUNCTION, bind))
        };
        let percent = number("TABLESAMPLE", percent)?;
        Ok(Sample { percent, seed: seed.as_ref().map(|seed| number("REPEATABLE", seed)).transpose()? })
    }
}

/// The one row that a sequence shows.
#[derive(Debug)]
struct SequenceRow(Arc<Relation>);

impl RowSource for SequenceRow {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn read(&self, context: &QueryContext, positions: &[usize]) -> Result<(usize, Vec<ArrayRef>)> {
        let position = context.transaction.sequence_position(&self.0)?;
        let reserved = context.transaction.reserved_values(&self.0)?;
        let row = [Value::Int(position.value), Value::Int(reserved as i64), Value::Bool(position.called)];
        let columns =
            positions.iter().map(|&column| row[column].to_array(&SEQUENCE_COLUMNS[column].1.layout()));
        Ok((1, columns.collect::<Result<_>>()?))
    }
}
