//! INSERT, and ON CONFLICT.

use seine_parser::syntax::{self, ConflictTarget, Insert, Name, OnConflict, Overriding, Query, QueryBody};
use seine_plan::{Expr, Plan, Var};
use seine_tables::catalog::{self, ColumnDefault, ConstraintKind, Privileges, Relation};
use seine_types::{Oid, Result, Type, bail, err};

use super::{BoundAction, Conflict, Target, Upsert, WriteAction, is_always_generated, position_of};
use crate::expression::coerce::{UnknownLiterals, start_of};
use crate::expression::equivalence::equivalent;
use crate::materialized::MaterializedRows;
use crate::query::expand::expand;
use crate::query::item_position;
use crate::scope::{Binder, BoundQuery, Clause};
use crate::stored::IndexRules;

/// The positions of the columns that a list names.
pub fn listed_columns(table: &Relation, names: &[Name]) -> Result<Vec<usize>> {
    let mut positions = Vec::with_capacity(names.len());
    for name in names {
        let position = position_of(table, name)?;
        if positions.contains(&position) {
            return Err(
                err!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once").at(name.span.start)
            );
        }
        positions.push(position);
    }
    Ok(positions)
}

/// Where an INSERT's values go.
pub(super) struct Destination<'t> {
    table: &'t Relation,
    names: &'t [Name],
    /// The listed columns, or else all.
    pub(super) positions: Vec<usize>,
    overriding: Option<Overriding>,
}

impl<'t> Destination<'t> {
    pub(super) fn new(
        target: &'t Target<'_>,
        names: &'t [Name],
        overriding: Option<Overriding>,
    ) -> Result<Self> {
        listed_columns(&target.named, names)?;
        let positions: Vec<_> = match names {
            [] => target.positions.iter().map_while(|position| *position).collect(),
            _ => names.iter().map(|name| target.position_of(name)).collect::<Result<_>>()?,
        };
        // A view may show one column twice.
        if target.named.oid != target.table.oid
            && let Some(place) =
                (0..positions.len()).find(|&place| positions[..place].contains(&positions[place]))
        {
            bail!(
                SYNTAX_ERROR,
                "multiple assignments to same column \"{}\"",
                target.table.columns[positions[place]].name
            );
        }
        Ok(Self { table: &target.table, names, positions, overriding })
    }

    /// `position` tells where a value is written, by its place in the row.
    fn check_width(&self, width: usize, position: impl FnOnce(usize) -> usize) -> Result<()> {
        if width > self.positions.len() {
            let error = err!(SYNTAX_ERROR, "INSERT has more expressions than target columns");
            return Err(error.at(position(self.positions.len())));
        }
        match self.names.get(width) {
            Some(name) => {
                Err(err!(SYNTAX_ERROR, "INSERT has more target columns than expressions").at(name.span.start))
            }
            None => Ok(()),
        }
    }

    /// Whether a value that is given for a column is used, rather than its default.
    fn takes_value(&self, column: &catalog::Column) -> Result<bool> {
        match (&column.fill, self.overriding) {
            (ColumnDefault::Identity { .. }, Some(overriding)) => Ok(overriding == Overriding::SystemValue),
            _ if is_always_generated(column) => {
                let error = err!(
                    GENERATED_ALWAYS,
                    "cannot insert a non-DEFAULT value into column \"{}\"",
                    column.name
                );
                Err(match column.fill {
                    ColumnDefault::Identity { .. } => {
                        error.hint("OVERRIDING SYSTEM VALUE allows it for an identity column.")
                    }
                    _ => error,
                })
            }
            _ => Ok(true),
        }
    }
}

impl Binder<'_> {
    pub(super) fn insert(&mut self, target: &Target<'_>, insert: &Insert) -> Result<BoundAction> {
        let Insert { columns, overriding, source, on_conflict } = insert;
        let destination = Destination::new(target, columns, *overriding)?;
        let source = match source {
            None => Plan::unit(),
            Some(Query {
                body: QueryBody::Values(rows),
                with: None,
                order,
                offset: None,
                limit: None,
                locks,
                ..
            }) if order.is_empty() && locks.is_empty() => self.insert_values(&destination, rows)?,
            Some(query) => self.insert_query(&destination, query)?,
        };
        let mut columns = destination.positions;
        columns.truncate(source.columns().len());
        self.require_insert(target, &insert.columns, columns.len())?;
        let conflict = on_conflict.as_ref().map(|conflict| self.conflict(target, conflict)).transpose()?;
        let mut returning = None;
        if !target.returning.is_empty() {
            let row = self.target_row(target)?;
            returning = self.returning(target, row, None)?;
        }
        Ok(BoundAction { action: WriteAction::Insert { columns, conflict }, source, returning })
    }

    /// Puts the target in scope without a scan, and gives its oid and then its columns.
    fn target_row(&mut self, target: &Target<'_>) -> Result<Vec<Var>> {
        let (mut vars, mut range) = self.relation_range(&target.table, target.label);
        let table_oid = self.vars.fresh("tableoid", Type::Oid);
        self.mark_unreadable(&target.table, vars.iter().chain([&table_oid]));
        vars.insert(0, table_oid);
        range.table_oid = Some(vars[0].expr());
        self.add_target_range(target, range)?;
        Ok(vars)
    }

    fn insert_values(
        &mut self,
        destination: &Destination<'_>,
        written: &[Vec<syntax::Expr>],
    ) -> Result<Plan> {
        // One row is like a select list, and may call a set-returning function.
        let clause = Clause { sets: written.len() == 1, ..Clause::VALUES };
        let mut defaults = vec![None; destination.positions.len()];
        let bind_row =
            |binder: &mut Self, row: &[syntax::Expr]| binder.inserted_row(destination, row, &mut defaults);
        let mut rows = self.in_clause(clause, |binder| binder.value_rows(written, bind_row))?;
        let columns = self.inserted_vars(destination, rows.first().map_or(0, Vec::len));
        if self.level.sets.is_empty() {
            return Ok(Plan::Values { columns, rows });
        }
        let expanded = expand(Plan::unit(), std::mem::take(&mut self.level.sets));
        Ok(expanded.project(columns.into_iter().zip(rows.remove(0)).collect()))
    }

    /// One row of VALUES, as its columns' types. `defaults` keeps each column's once it is bound.
    pub(super) fn inserted_row(
        &mut self,
        destination: &Destination<'_>,
        row: &[syntax::Expr],
        defaults: &mut [Option<Expr>],
    ) -> Result<Vec<Expr>> {
        let given = self.row_values(row)?;
        destination.check_width(given.len(), |place| start_of(given[place].1))?;
        let mut values = Vec::with_capacity(given.len());
        for (((value, written), &position), default) in
            given.into_iter().zip(&destination.positions).zip(defaults)
        {
            let column = &destination.table.columns[position];
            let value =
                value.map(|value| self.assign_column(value, column, start_of(written))).transpose()?;
            values.push(match (value, default) {
                (Some(value), _) if destination.takes_value(column)? => value,
                (_, Some(default)) => default.clone(),
                (_, unbound) => unbound.insert(self.default(column)?).clone(),
            });
        }
        Ok(values)
    }

    fn insert_query(&mut self, destination: &Destination<'_>, query: &Query) -> Result<Plan> {
        let BoundQuery { plan, columns } = self.query(query, UnknownLiterals::Keep)?;
        destination.check_width(columns.len(), |place| item_position(query, place))?;
        let vars = self.inserted_vars(destination, columns.len());
        let mut values = Vec::with_capacity(columns.len());
        for (place, (given, &position)) in columns.into_iter().zip(&destination.positions).enumerate() {
            let column = &destination.table.columns[position];
            let value = self.assign_column(given.expr, column, item_position(query, place))?;
            values.push(if destination.takes_value(column)? { value } else { self.default(column)? });
        }
        Ok(plan.project(vars.into_iter().zip(values).collect()))
    }

    fn inserted_vars(&mut self, destination: &Destination<'_>, width: usize) -> Vec<Var> {
        let columns =
            destination.positions[..width].iter().map(|&position| &destination.table.columns[position]);
        columns.map(|column| self.vars.fresh(&column.name, column.ty.clone())).collect()
    }

    fn conflict(&mut self, target: &Target<'_>, conflict: &OnConflict) -> Result<Conflict> {
        let OnConflict { target: written, assignments, filter, position } = conflict;
        if target.table.as_cluster().is_some() {
            return Err(err!(FEATURE_NOT_SUPPORTED, "ON CONFLICT is not supported for a cluster")
                .hint("Unique keys hold within a member. Insert into the member."));
        }
        if *written == ConflictTarget::Any && !assignments.is_empty() {
            let message = "ON CONFLICT DO UPDATE requires inference specification or constraint name";
            return Err(err!(SYNTAX_ERROR, "{message}").at(*position));
        }
        self.in_level(Clause::plain("UPDATE"), |binder| {
            let mut stored = binder.target_row(target)?;
            let table_oid = stored.remove(0);
            let arbiters = binder.arbiters(target, &stored, written)?;
            if assignments.is_empty() {
                return Ok(Conflict { arbiters, update: None });
            }
            let (proposed, excluded) = binder.relation_range(&target.table, "excluded");
            binder.mark_unreadable(&target.table, &proposed);
            binder.add_target_range(target, excluded)?;
            let row_id = binder.vars.fresh("row", Type::Int8);
            let place = binder.vars.fresh("place", Type::Int8);
            let stored_columns =
                [vec![row_id.clone()], stored.clone(), proposed, vec![place.clone()]].concat();
            let conflicts = MaterializedRows::new("conflicts", self.context);

            let new = binder.assignments(target, &stored, assignments)?;
            let oid = (table_oid.clone(), Expr::constant(target.table.oid, Type::Oid));
            let rows =
                conflicts.scan(stored_columns).extend(vec![oid]).filter(binder.filter(filter.as_ref())?);
            let assigned = new.positions();
            let source = binder.changed_rows(rows, [row_id, table_oid], &stored, Some(new), &[place]);
            Ok(Conflict { arbiters, update: Some(Box::new(Upsert { conflicts, source, assigned })) })
        })
    }

    fn arbiters(
        &mut self,
        target: &Target<'_>,
        columns: &[Var],
        written: &ConflictTarget,
    ) -> Result<Option<Vec<Oid>>> {
        let table = &target.table;
        let (keys, predicate) = match written {
            ConflictTarget::Any => return Ok(None),
            ConflictTarget::Index { keys, predicate } => (keys, predicate),
            ConflictTarget::Constraint(name) => {
                let table = &target.named;
                let constraint = table.constraints.iter().find(|constraint| constraint.name == name.text);
                return match constraint.map(|constraint| &constraint.kind) {
                    Some(ConstraintKind::PrimaryKey(index) | ConstraintKind::Unique(index)) => {
                        // Whether a row conflicts tells what the key's columns hold.
                        let key = self.context.snapshot.require(*index)?.as_index();
                        let key = key.iter().flat_map(|index| index.columns());
                        let positions: Vec<_> = key.filter_map(|id| table.position_of_id(id)).collect();
                        self.require(table, Privileges::SELECT, &positions)?;
                        Ok(Some(vec![*index]))
                    }
                    Some(_) => {
                        bail!(WRONG_OBJECT_TYPE, "constraint in ON CONFLICT clause has no associated index")
                    }
                    None => bail!(
                        UNDEFINED_OBJECT,
                        "constraint \"{name}\" for table \"{}\" does not exist",
                        table.name
                    ),
                };
            }
        };
        let given = Expr::all(self.filter(predicate.as_ref())?).into_conjuncts();
        let wanted = keys.iter().map(|key| self.expr(&key.expr.node)).collect::<Result<Vec<_>>>()?;
        let all_among = |some: &[Expr], others: &[Expr]| {
            some.iter().all(|one| others.iter().any(|other| equivalent(one, other)))
        };
        let mut found = Vec::new();
        for (relation, index) in self.context.snapshot.indexes(table).filter(|(_, index)| index.unique) {
            let IndexRules { keys, predicate } =
                self.acting_as(None, |binder| binder.index_rules(table, index, columns))?;
            let needed = predicate.map_or_else(Vec::new, Expr::into_conjuncts);
            if all_among(&keys, &wanted) && all_among(&wanted, &keys) && all_among(&needed, &given) {
                found.push(relation.oid);
            }
        }
        if found.is_empty() {
            bail!(
                INVALID_COLUMN_REFERENCE,
                "there is no unique or exclusion constraint matching the ON CONFLICT specification"
            );
        }
        Ok(Some(found))
    }
}
