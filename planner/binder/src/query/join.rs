//! JOIN, with the columns that USING and NATURAL merge.

use seine_parser::syntax::{Join, JoinCondition, JoinKind};
use seine_plan::coerce::common_type;
use seine_plan::{Expr, ExprKind, Plan, Var, VarSet};
use seine_types::{Result, Type, bail};

use crate::scope::collation::Derivation;
use crate::scope::{Binder, Clause, Column, RangeEntry};

impl Binder<'_> {
    pub(crate) fn join(&mut self, join: &Join) -> Result<Plan> {
        let Join { kind, left, right, condition, alias, position: _ } = join;
        let start = self.level.ranges.len();
        // An alias hides the names inside the join, so they may repeat those before it.
        let namespace_start = self.level.namespace_start;
        if alias.is_some() {
            self.level.namespace_start = start;
        }
        let left = self.join_tree(left)?;
        let middle = self.level.ranges.len();
        let left_is_optional = matches!(kind, JoinKind::Right | JoinKind::Full);
        self.level.ranges[start..].iter_mut().for_each(|range| range.forbidden = left_is_optional);
        let right = self.join_tree(right)?;
        self.level.ranges[start..].iter_mut().for_each(|range| range.forbidden = false);
        let end = self.level.ranges.len();

        let on = match condition {
            JoinCondition::Cross => Expr::boolean(true),
            JoinCondition::On(on) => self.with_visible_ranges(start..end, |binder| {
                binder.in_clause(Clause::JOIN, |b| b.condition("JOIN/ON", on))
            })?,
            JoinCondition::Natural => self.join_using(*kind, [start, middle], None, None)?,
            JoinCondition::Using { columns, alias } => {
                let names = columns.iter().map(|name| name.text.clone()).collect();
                self.join_using(
                    *kind,
                    [start, middle],
                    Some(names),
                    alias.as_ref().map(|alias| alias.text.as_str()),
                )?
            }
        };
        for (position, range) in self.level.ranges[..end].iter_mut().enumerate().skip(start) {
            range.nullable |= if position < middle {
                left_is_optional
            } else {
                matches!(kind, JoinKind::Left | JoinKind::Full)
            };
        }
        if alias.is_some() {
            let columns = self.take_columns(start, self.level.ranges.len());
            for range in &mut self.level.ranges[start..] {
                range.hidden_name = range.name.take().or(range.hidden_name.take());
            }
            self.level.namespace_start = namespace_start;
            self.add_range(RangeEntry { columns, ..RangeEntry::default() }.aliased(alias.as_ref())?)?;
        }
        Ok(match kind {
            JoinKind::Inner => left.join(seine_plan::JoinKind::Inner, right, on),
            JoinKind::Left => left.join(seine_plan::JoinKind::Left, right, on),
            JoinKind::Right => right.join(seine_plan::JoinKind::Left, left, on),
            JoinKind::Full => left.join(seine_plan::JoinKind::Full, right, on),
        })
    }

    /// The columns of some ranges, which from now on are found only through a join's range.
    fn take_columns(&mut self, start: usize, end: usize) -> Vec<Column> {
        let mut columns = Vec::new();
        for range in self.level.ranges[start..end].iter_mut().filter(|range| !range.merged) {
            range.merged = true;
            columns.extend(range.columns.iter().cloned());
        }
        columns
    }

    /// Adds the join's range, and gives its condition. Without `names`, the join is NATURAL.
    fn join_using(
        &mut self,
        kind: JoinKind,
        [start, middle]: [usize; 2],
        names: Option<Vec<String>>,
        alias: Option<&str>,
    ) -> Result<Expr> {
        let mut left = self.take_columns(start, middle);
        let mut right = self.take_columns(middle, self.level.ranges.len());
        let names = names.unwrap_or_else(|| {
            let names = left.iter().map(|column| column.name.clone());
            names.filter(|name| right.iter().any(|column| column.name == *name)).collect()
        });
        let mut merged: Vec<Column> = Vec::with_capacity(names.len());
        let mut terms = Vec::with_capacity(names.len());
        for name in names {
            if merged.iter().any(|column| column.name == name) {
                bail!(DUPLICATE_COLUMN, "column name \"{name}\" appears more than once in USING clause");
            }
            let left = take_column(&mut left, &name, "left")?;
            let right = take_column(&mut right, &name, "right")?;
            for var in [&left, &right].into_iter().filter_map(|column| column.expr.as_var()) {
                self.require_readable(var)?;
                self.names.record_column(var, None);
            }
            let ty = common_type([&left.expr.ty, &right.expr.ty], "JOIN/USING", self.context)?;
            terms.push(self.operator("=", left.expr.clone(), right.expr.clone())?);
            merged.push(self.merge_columns(kind, left, right, ty)?);
        }
        if let Some(alias) = alias {
            self.add_range(RangeEntry { merged: true, ..RangeEntry::named(alias, merged.clone()) })?;
        }
        self.add_range(RangeEntry { columns: [merged, left, right].concat(), ..RangeEntry::default() })?;
        Ok(Expr::all(terms))
    }

    fn merge_columns(&mut self, kind: JoinKind, left: Column, right: Column, ty: Type) -> Result<Column> {
        let kept = match kind {
            JoinKind::Inner if left.expr.ty != ty && right.expr.ty == ty => right,
            JoinKind::Inner | JoinKind::Left => left,
            JoinKind::Right => right,
            JoinKind::Full => {
                let collation =
                    Derivation::combine([&left, &right].map(|side| side.derivation().implicit()))?;
                let sides = vec![self.cast(left.expr, &ty)?, self.cast(right.expr, &ty)?];
                return Ok(
                    Column::new(left.name, Expr { kind: ExprKind::Coalesce(sides), ty }).collated(collation)
                );
            }
        };
        if kept.expr.ty == ty {
            return Ok(kept);
        }
        let collation = kept.derivation();
        Ok(Column::new(kept.name, self.cast(kept.expr, &ty)?).collated(collation))
    }

    /// Defines the markers that whole-row references asked for, each below its outer join.
    pub(crate) fn add_match_markers(&mut self, mut plan: Plan) -> Plan {
        for range in &self.level.ranges {
            if let Some(marker) = &range.marker {
                let mut columns = VarSet::new();
                range.columns.iter().for_each(|column| column.expr.add_free_vars(&mut columns));
                mark(&mut plan, &columns, marker);
            }
        }
        plan
    }
}

/// Adds a marker to the smallest part of a join tree that has all of these columns.
fn mark(plan: &mut Plan, columns: &VarSet, marker: &Var) {
    if let Plan::Join { left, right, .. } = plan
        && let Some(side) = [left, right].into_iter().find(|side| columns.is_subset(&side.column_ids()))
    {
        return mark(side, columns, marker);
    }
    *plan = plan.take().extend(vec![(marker.clone(), Expr::boolean(true))]);
}

fn take_column(columns: &mut Vec<Column>, name: &str, side: &str) -> Result<Column> {
    let Some(position) = columns.iter().position(|column| column.name == name) else {
        bail!(UNDEFINED_COLUMN, "column \"{name}\" specified in USING clause does not exist in {side} table");
    };
    let column = columns.remove(position);
    if columns.iter().any(|other| other.name == name) {
        bail!(AMBIGUOUS_COLUMN, "common column name \"{name}\" appears more than once in {side} table");
    }
    Ok(column)
}
