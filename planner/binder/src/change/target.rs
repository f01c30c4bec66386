//! The target of a change: a table, or a simple view of one.
//!
//! A view that only selects rows and columns of one relation is automatically updatable, as in PostgreSQL.
//! The change is made to the table, with the view's columns in scope as expressions and its WHERE added to
//! the change's.

use std::sync::Arc;

use seine_parser::syntax::{
    Alias, Change, Distinct, FromItem, Name, QualifiedName, Query, QueryBody, Select, SelectItem,
};
use seine_plan::{Expr, Found, QueryContext};
use seine_tables::catalog::{Relation, RelationKind};
use seine_types::{Error, Result, bail, err};

use crate::scope::{Binder, Clause, RangeEntry};

pub(super) struct Target<'t> {
    /// What the statement names.
    pub(super) named: Arc<Relation>,
    /// The table or cluster that is written.
    pub(super) table: Arc<Relation>,
    /// The views that lead to the table, outermost first.
    pub(super) views: Vec<View>,
    /// For each of the named relation's columns, the position of the table's column that it is.
    pub(super) positions: Vec<Option<usize>>,
    pub(super) label: &'t str,
    pub(super) returning: &'t [SelectItem],
}

pub(super) struct View {
    pub(super) relation: Arc<Relation>,
    /// For each of its columns, the position of the column that it is in the relation below.
    pub(super) positions: Vec<Option<usize>>,
}

/// For each of a view's columns, whether a change can write it. Empty if the view cannot be changed.
pub fn writable_columns(view: &Arc<Relation>, context: &QueryContext) -> Vec<bool> {
    let target = Binder::new(context, None).resolve_target(view.clone(), &view.name, &[]);
    target.map(|target| target.positions.iter().map(Option::is_some).collect()).unwrap_or_default()
}

impl Target<'_> {
    /// The relation that one of the views selects from.
    pub(super) fn below(&self, level: usize) -> &Relation {
        self.views.get(level + 1).map_or(&self.table, |view| &view.relation)
    }

    /// The position in the table of a column that is to be written.
    pub(super) fn position_of(&self, name: &Name) -> Result<usize> {
        self.positions[super::position_of(&self.named, name)?].ok_or_else(|| {
            err!(FEATURE_NOT_SUPPORTED, "cannot change column \"{name}\" of view \"{}\"", self.named.name)
                .detail("It is not a plain column of the view's table.")
        })
    }
}

impl Binder<'_> {
    pub(super) fn change_target<'t>(&mut self, change: &'t Change) -> Result<Target<'t>> {
        let label = &change.alias.as_ref().unwrap_or(&change.table.name).text;
        self.resolve_target(self.context.relation(&change.table)?, label, &change.returning)
    }

    fn resolve_target<'t>(
        &mut self,
        named: Arc<Relation>,
        label: &'t str,
        returning: &'t [SelectItem],
    ) -> Result<Target<'t>> {
        let mut table = named.clone();
        let mut views = Vec::new();
        while let RelationKind::View(sql) = &table.kind {
            let query = seine_parser::query(&sql.text)?;
            let SimpleView { source, .. } = simple_view(&query).ok_or_else(|| not_updatable(&table))?;
            match self.in_stored_sql(sql, |binder| binder.find_relation(source))? {
                Found::Stored(source) if !views.contains(&source) => {
                    views.push(std::mem::replace(&mut table, source))
                }
                _ => return Err(not_updatable(&table)),
            }
        }
        if !matches!(table.kind, RelationKind::Table(_) | RelationKind::Cluster(_)) {
            return Err(match views.last() {
                Some(view) => not_updatable(view),
                None => err!(WRONG_OBJECT_TYPE, "cannot change {} \"{}\"", table.noun(), table.name),
            });
        }
        let mut positions: Vec<_> = (0..table.columns.len()).map(Some).collect();
        let mut levels: Vec<View> = Vec::with_capacity(views.len());
        for relation in views.into_iter().rev() {
            let source = levels.last().map_or(&table, |view| &view.relation);
            let own = self.source_positions(&relation, source)?;
            positions = own.iter().map(|&position| positions[position?]).collect();
            levels.push(View { relation, positions: own });
        }
        levels.reverse();
        Ok(Target { named, table, views: levels, positions, label, returning })
    }

    /// For each of a view's columns, the position of the source's column that it is.
    fn source_positions(&mut self, view: &Relation, source: &Relation) -> Result<Vec<Option<usize>>> {
        let (vars, range) = self.relation_range(source, &source.name);
        let range =
            self.acting_as(None, |binder| binder.through_view(view, source, range, &mut Vec::new()))?;
        let position = |expr: &Expr| vars.iter().position(|var| Some(var.id) == expr.as_var());
        Ok(range.columns.iter().map(|column| position(&column.expr)).collect())
    }

    /// Puts a range of the table in scope as the statement sees it, and gives the views' conditions.
    pub(super) fn add_target_range(&mut self, target: &Target<'_>, range: RangeEntry) -> Result<Vec<Expr>> {
        let (mut range, conditions) = self.through_views(target, range)?;
        if range.name.as_ref() == Some(&target.named.name) {
            range.schema =
                self.context.snapshot.schema(target.named.schema).map(|schema| schema.name.clone());
        } else if range.name.as_deref() == Some(target.label) {
            range.hidden_name = Some(target.named.name.clone());
        }
        self.add_range(range)?;
        Ok(conditions)
    }

    fn through_views(
        &mut self,
        target: &Target<'_>,
        mut range: RangeEntry,
    ) -> Result<(RangeEntry, Vec<Expr>)> {
        let mut conditions = Vec::new();
        if target.views.is_empty() {
            return Ok((range, conditions));
        }
        let columns = range.columns.iter().map(|column| &column.expr).chain(&range.table_oid);
        self.mark_readable(columns.filter_map(Expr::as_var));
        for (level, view) in target.views.iter().enumerate().rev() {
            range = self.through_view(&view.relation, target.below(level), range, &mut conditions)?;
        }
        range.unreadable = self.unreadable_through_views(target);
        Ok((range, conditions))
    }

    /// The range of a view, given that of its source.
    fn through_view(
        &mut self,
        view: &Relation,
        source: &Relation,
        mut range: RangeEntry,
        conditions: &mut Vec<Expr>,
    ) -> Result<RangeEntry> {
        let RelationKind::View(sql) = &view.kind else { return Err(not_updatable(view)) };
        let query = seine_parser::query(&sql.text)?;
        let SimpleView { select, source: name, alias } =
            simple_view(&query).ok_or_else(|| not_updatable(view))?;
        let label = range.name.replace(name.name.text.clone());
        range.schema = name.schema.as_ref().map(|schema| schema.text.clone());
        let bind = |binder: &mut Self| {
            binder.names.apply(name.span(), alias, source, &mut range);
            binder.add_range(range.aliased(alias)?)?;
            conditions.extend(binder.filter(select.filter.as_ref())?);
            let columns = binder.in_clause(Clause::SELECT, |binder| binder.select_list(&select.items))?;
            let uses = binder.level.uses;
            if uses.aggregates + uses.windows + uses.sets > 0 {
                Err(not_updatable(view))
            } else {
                Ok(columns)
            }
        };
        let mut columns = self.acting_as(self.view_owner(view), |binder| binder.in_stored_sql(sql, bind))?;
        for (column, declared) in columns.iter_mut().zip(&view.columns) {
            if column.expr.has_subquery() {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot change view \"{}\", whose select list has a subquery",
                    view.name
                );
            }
            column.name.clone_from(&declared.name);
            column.expr = self.cast(column.expr.take(), &declared.ty)?;
        }
        Ok(RangeEntry { name: label, columns, ..RangeEntry::default() })
    }
}

/// The query of an automatically updatable view.
struct SimpleView<'q> {
    select: &'q Select,
    /// The one relation in its FROM clause.
    source: &'q QualifiedName,
    alias: Option<&'q Alias>,
}

/// The SELECT of a view over one relation that neither groups nor limits its rows, and that relation.
fn simple_view(query: &Query) -> Option<SimpleView<'_>> {
    let Query { with: None, body: QueryBody::Select(select), offset: None, limit: None, .. } = query else {
        return None;
    };
    let Select { distinct: Distinct::No, from, group, having: None, .. } = &**select else { return None };
    match &from[..] {
        [FromItem::Table { name, alias, sample: None }] if group.is_empty() => {
            Some(SimpleView { select, source: name, alias: alias.as_ref() })
        }
        _ => None,
    }
}

fn not_updatable(view: &Relation) -> Error {
    err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot change view \"{}\"", view.name)
        .detail("Only a view of one table, without grouping, DISTINCT, WITH or LIMIT, can be changed.")
}
