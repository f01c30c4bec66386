//! UPDATE, DELETE and MERGE: queries over row ids.

use seine_parser::syntax::{self, Assignment, FromItem, MergeAction, MergeClause, Name};
use seine_plan::{Comparison, Expr, ExprKind, JoinKind, Plan, ScanColumn, SideEffects, SortKey, Var};
use seine_tables::catalog::Privileges;
use seine_types::{Result, Type, bail, err};

use super::insert::Destination;
use super::{BoundAction, Target, WriteAction, is_always_generated};
use crate::expression::composite::field_at;
use crate::expression::window::numbered;
use crate::scope::{ALL_RANGES, Binder, Clause};

/// A bound SET list.
pub(super) struct Assignments {
    /// For each of the table's columns.
    values: Vec<Option<Expr>>,
    /// The rows of `(a, b) = (SELECT ...)`, which the values take apart.
    rows: Vec<(Var, Expr)>,
}

impl Assignments {
    pub(super) fn positions(&self) -> Vec<usize> {
        (0..self.values.len()).filter(|&position| self.values[position].is_some()).collect()
    }
}

/// The target's scan.
struct TargetScan {
    plan: Plan,
    columns: Vec<Var>,
    row_id: Var,
    table_oid: Var,
}

impl Binder<'_> {
    /// Scans the target, and puts it in scope where FROM cannot use it.
    fn scan_target(&mut self, target: &Target<'_>) -> Result<TargetScan> {
        let (mut scan, range) = self.scan(&target.table, target.label);
        scan.columns.truncate(target.table.columns.len() + 1);
        let mut columns: Vec<_> = scan.columns.iter().map(|(var, _)| var.clone()).collect();
        let table_oid = columns.remove(target.table.columns.len());
        let row_id = range.row_id.clone().unwrap_or_else(|| self.vars.fresh("row", Type::Int8));
        scan.columns.push((row_id.clone(), ScanColumn::RowId));
        let conditions = self.add_target_range(target, range)?;
        self.level.ranges[0].forbidden = true;
        Ok(TargetScan { plan: Plan::Scan(scan).filter(conditions), columns, row_id, table_oid })
    }

    /// It is a DELETE if there are no assignments.
    pub(super) fn update_or_delete(
        &mut self,
        target: &Target<'_>,
        assignments: Option<&[Assignment]>,
        from: &[FromItem],
        filter: Option<&syntax::Expr>,
    ) -> Result<BoundAction> {
        let TargetScan { plan, columns, row_id, table_oid } = self.scan_target(target)?;
        let joined = self.join_trees(Some(plan), from)?;
        self.level.ranges[0].forbidden = false;
        let filter = self.filter(filter)?;
        let new =
            assignments.map(|assignments| self.assignments(target, &columns, assignments)).transpose()?;
        if new.is_none() {
            self.require_on_target(target, Privileges::DELETE, &[])?;
        }
        // The new rows have no ids yet.
        self.level.ranges.iter_mut().for_each(|range| range.row_id = None);
        let returning =
            self.returning(target, [vec![table_oid.clone()], columns.clone()].concat(), Some(&joined))?;
        let action =
            new.as_ref().map_or(WriteAction::Delete, |new| WriteAction::Update { assigned: new.positions() });
        let values = if new.is_some() || returning.is_some() { &columns[..] } else { &[] };
        let carried = returning.as_ref().map_or(&[][..], |returning| &returning.carried);
        let rows = self.add_match_markers(joined).filter(filter);
        let source = self.changed_rows(rows, [row_id, table_oid], values, new, carried);
        Ok(BoundAction { action, source, returning })
    }

    /// Gives `rows` the columns that [`WriteAction`] describes.
    pub(super) fn changed_rows(
        &mut self,
        mut rows: Plan,
        identity: [Var; 2],
        old: &[Var],
        new: Option<Assignments>,
        carried: &[Var],
    ) -> Plan {
        let mut exprs: Vec<_> =
            identity.iter().map(Var::expr).chain([Expr::boolean(new.is_some())]).collect();
        let mut values = Vec::new();
        if let Some(new) = new {
            values = new.values;
            if !new.rows.is_empty() {
                rows = rows.extend(new.rows);
            }
        }
        values.resize(old.len(), None);
        exprs.extend(values.into_iter().zip(old).map(|(value, old)| value.unwrap_or_else(|| old.expr())));
        exprs.extend(carried.iter().map(Var::expr));
        rows.project(exprs.into_iter().map(|expr| (self.vars.fresh("new", expr.ty.clone()), expr)).collect())
    }

    /// `old` are the table's columns.
    pub(super) fn assignments(
        &mut self,
        target: &Target<'_>,
        old: &[Var],
        assignments: &[Assignment],
    ) -> Result<Assignments> {
        let table = &target.table;
        let mut bound = Assignments { values: vec![None; table.columns.len()], rows: Vec::new() };
        self.in_clause(Clause::plain("UPDATE"), |binder| {
            for assignment in assignments {
                match assignment {
                    Assignment::Column(name, expr) => {
                        let position = target.position_of(name)?;
                        let value = binder.column_value(expr, &table.columns[position])?;
                        binder.set_column(&mut bound, target, name, value)?;
                    }
                    Assignment::Element(name, subscripts, expr) => {
                        let position = target.position_of(name)?;
                        // Several elements of one array may be set in turn.
                        let array = bound.values[position].take().unwrap_or_else(|| old[position].expr());
                        let value = binder
                            .with_element(array, subscripts, expr)
                            .map_err(|error| error.at(name.span.start))?;
                        let value = binder.cast(value, &table.columns[position].ty)?;
                        binder.set_column(&mut bound, target, name, Some(value))?;
                    }
                    Assignment::Row(names, row) => {
                        let values = binder.row_values(row)?;
                        if values.len() != names.len() {
                            let error =
                                err!(SYNTAX_ERROR, "number of columns does not match number of values");
                            return Err(error.at(names[0].span.start));
                        }
                        for (name, (value, written)) in names.iter().zip(values) {
                            let column = &table.columns[target.position_of(name)?];
                            let value =
                                value.map(|value| binder.assign_column(value, column, written.position));
                            binder.set_column(&mut bound, target, name, value.transpose()?)?;
                        }
                    }
                    Assignment::Subquery(names, query) => {
                        let row = binder.row_subquery(query)?;
                        if !matches!(&row.ty, Type::Record(fields) if fields.len() == names.len()) {
                            let error =
                                err!(SYNTAX_ERROR, "number of columns does not match number of values");
                            return Err(error.at(query.position));
                        }
                        let var = binder.vars.fresh("row", row.ty.clone());
                        for (field, name) in names.iter().enumerate() {
                            let column = &table.columns[target.position_of(name)?];
                            let value =
                                binder.assign_column(field_at(var.expr(), field), column, query.position)?;
                            binder.set_column(&mut bound, target, name, Some(value))?;
                        }
                        bound.rows.push((var, row));
                    }
                }
            }
            Ok(())
        })?;
        self.require_update(target, assignments)?;
        Ok(bound)
    }

    /// Without a value, the column gets its default.
    fn set_column(
        &mut self,
        bound: &mut Assignments,
        target: &Target<'_>,
        name: &Name,
        value: Option<Expr>,
    ) -> Result<()> {
        let position = target.position_of(name)?;
        let column = &target.table.columns[position];
        let value = match value {
            Some(_) if is_always_generated(column) => {
                bail!(GENERATED_ALWAYS, "column \"{name}\" can only be updated to DEFAULT")
            }
            Some(value) => value,
            None => self.default(column)?,
        };
        if bound.values[position].replace(value).is_some() {
            bail!(SYNTAX_ERROR, "multiple assignments to same column \"{name}\"");
        }
        Ok(())
    }

    /// Joins the source to the target, numbers the clause that each row takes, and computes each
    /// column as a CASE over that number.
    pub(super) fn merge(
        &mut self,
        target: &Target<'_>,
        source: &FromItem,
        on: &syntax::Expr,
        clauses: &[MergeClause],
    ) -> Result<BoundAction> {
        if target.named.oid != target.table.oid {
            bail!(FEATURE_NOT_SUPPORTED, "cannot execute MERGE on view \"{}\"", target.named.name);
        }
        let TargetScan { plan: stored, columns, row_id, table_oid } = self.scan_target(target)?;
        let source = self.join_tree(source)?;
        self.level.ranges[0].forbidden = false;
        let on = self.in_clause(Clause::JOIN, |binder| binder.condition("JOIN/ON", on))?;

        let taken = self.vars.fresh("clause", Type::Int4);
        let mut choices = Vec::new();
        let mut deletions = Vec::new();
        let mut rows = Vec::new();
        let mut assigned = Vec::new();
        let mut arms = vec![Vec::new(); columns.len()];
        let mut matched_have_effects = false;
        for (number, MergeClause { matched, condition, action }) in clauses.iter().enumerate() {
            if clauses[..number]
                .iter()
                .any(|earlier| earlier.matched == *matched && earlier.condition.is_none())
            {
                bail!(SYNTAX_ERROR, "unreachable WHEN clause specified after unconditional WHEN clause");
            }
            // A row without a match has no target row to name.
            let visible = if *matched { ALL_RANGES } else { 1..usize::MAX };
            let (condition, new) = self.with_visible_ranges(visible, |binder| {
                let bind =
                    |binder: &mut Self| condition.iter().map(|term| binder.condition("WHEN", term)).collect();
                let condition: Vec<_> = binder.in_clause(Clause::plain("MERGE WHEN conditions"), bind)?;
                Ok((condition, binder.merge_action(target, &columns, action, &mut assigned)?))
            })?;
            let values = new.iter().flat_map(|new| new.values.iter().flatten());
            let changes_state = SideEffects::of_exprs(values.chain(&condition), self.context).changes_state();
            matched_have_effects |= *matched && changes_state;
            let is_unmatched = row_id.expr().null_test();
            let applies = if *matched { is_unmatched.negated() } else { is_unmatched };
            let number = Expr::constant(number as i32, Type::Int4);
            let is_taken = Expr::compare(Comparison::Equal, taken.expr(), number.clone());
            let choice = if *action == MergeAction::Nothing { Expr::null(Type::Int4) } else { number };
            let condition = match condition.is_empty() {
                true => applies,
                false => case(vec![(applies, Expr::all(condition))], Expr::boolean(false)),
            };
            choices.push((condition, choice));
            let Some(new) = new else {
                deletions.push(is_taken);
                continue;
            };
            for (var, row) in new.rows {
                let otherwise = Expr::null(row.ty.clone());
                rows.push((var, case(vec![(is_taken.clone(), row)], otherwise)));
            }
            for (arms, value) in arms.iter_mut().zip(new.values) {
                arms.extend(value.map(|value| (is_taken.clone(), value)));
            }
        }

        let inserts = clauses.iter().any(|clause| !clause.matched);
        let kind = if inserts { JoinKind::Left } else { JoinKind::Inner };
        let source = self.add_match_markers(source);
        let joined = if inserts && matched_have_effects {
            // An outer join outputs its unmatched rows last. Restore the source's order, since the side
            // effects would reveal the difference.
            let place = self.vars.fresh("place", Type::Int8);
            let keys = vec![SortKey { expr: place.expr(), descending: false, nulls_first: false }];
            Plan::Sort { input: Box::new(numbered(source, place).join(kind, stored, on)), keys }
        } else {
            source.join(kind, stored, on)
        };
        let chosen = joined.extend(vec![(taken.clone(), case(choices, Expr::null(Type::Int4)))]);
        let acted_on = chosen.filter(vec![taken.expr().null_test().negated()]).extend(rows);
        let head = [row_id.expr(), table_oid.expr(), Expr::any(deletions).negated()];
        let values = arms.into_iter().zip(&columns).map(|(arms, old)| case(arms, old.expr()));
        let exprs =
            head.into_iter().chain(values).map(|expr| (self.vars.fresh("new", expr.ty.clone()), expr));
        let source = acted_on.project(exprs.collect());
        Ok(BoundAction { action: WriteAction::Merge { assigned }, source, returning: None })
    }

    /// The values that a clause writes; `None` if it writes no row. Adds the columns that it names to `assigned`.
    fn merge_action(
        &mut self,
        target: &Target<'_>,
        old: &[Var],
        action: &MergeAction,
        assigned: &mut Vec<usize>,
    ) -> Result<Option<Assignments>> {
        let (names, overriding, written) = match action {
            MergeAction::Delete => {
                return self.require_on_target(target, Privileges::DELETE, &[]).map(|()| None);
            }
            // It still finds out whether rows match.
            MergeAction::Nothing => {
                return self.require_on_target(target, Privileges::SELECT, &[]).map(|()| None);
            }
            MergeAction::Update(assignments) => {
                let new = self.assignments(target, old, assignments)?;
                assigned.extend(new.positions());
                return Ok(Some(new));
            }
            MergeAction::Insert { columns, overriding, values } => (columns, *overriding, values),
        };
        let table = &target.table;
        let destination = Destination::new(target, names, overriding)?;
        let mut values = vec![None; table.columns.len()];
        let mut defaults = values.clone();
        let given = self
            .in_clause(Clause::VALUES, |binder| binder.inserted_row(&destination, written, &mut defaults))?;
        self.require_insert(target, names, given.len())?;
        for (&position, value) in destination.positions.iter().zip(given) {
            assigned.push(position);
            values[position] = Some(value);
        }
        for (value, column) in values.iter_mut().zip(&table.columns).filter(|(value, _)| value.is_none()) {
            *value = Some(self.default(column)?);
        }
        Ok(Some(Assignments { values, rows: Vec::new() }))
    }
}

fn case(arms: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    if arms.is_empty() {
        return otherwise;
    }
    Expr { ty: otherwise.ty.clone(), kind: ExprKind::Case { arms, otherwise: Box::new(otherwise) } }
}
