//! Resolves column references, table qualifiers, stars and whole-row references against the range tables.

use seine_parser::syntax::Name;
use seine_plan::{Expr, ExprKind, Var};
use seine_types::{Error, Result, Type, bail, err};

use super::collation::Derivation;
use super::{Binder, Column, ColumnMatch, RangeEntry, RangeIndex, record};

impl Binder<'_> {
    /// `a`, `t.a`, `schema.t.a`, or `t` for a whole row.
    pub(crate) fn column(&mut self, names: &[Name], position: usize) -> Result<Column> {
        let Some((name, qualifier)) = names.split_last() else {
            bail!(SYNTAX_ERROR, "a column needs a name")
        };
        if !qualifier.is_empty() {
            let at = self.range(qualifier)?;
            let Some(found) = self.range_at(at).find(&name.text)? else {
                bail!(UNDEFINED_COLUMN, "column {}.{name} does not exist", qualifier[qualifier.len() - 1]);
            };
            return self.use_column(at, found, position, Some(name));
        }
        for depth in (0..=self.outer.len()).rev() {
            if let Some((range, found)) = self.level_at(depth).find(&name.text)? {
                return self.use_column(RangeIndex { depth, position: range }, found, position, Some(name));
            }
        }
        if let Some(at) = self.find_range(None, name)? {
            return Ok(Column { name: name.text.clone(), ..self.whole_row(at, position)? });
        }
        if let Some(alias) = self.level.aliases.iter().position(|(alias, _)| *alias == name.text) {
            let aliases = std::mem::take(&mut self.level.aliases);
            let bound = self.collated_expr(&aliases[alias].1);
            self.level.aliases = aliases;
            let (expr, collation) = bound?;
            return Ok(Column::new(&name.text, expr).collated(collation));
        }
        bail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist")
    }

    fn use_column(
        &mut self,
        at: RangeIndex,
        found: ColumnMatch,
        position: usize,
        name: Option<&Name>,
    ) -> Result<Column> {
        let range = self.range_at(at);
        if range.forbidden {
            let name = range.name.as_deref().unwrap_or_default();
            return Err(err!(
                INVALID_COLUMN_REFERENCE,
                "invalid reference to FROM-clause entry for table \"{name}\""
            )
            .detail("LATERAL cannot reach the table being changed, or across a RIGHT or FULL join."));
        }
        if let ColumnMatch::Column(position) = found
            && let Some(&Some(relation)) = range.unreadable.get(position)
        {
            return Err(self.context.snapshot.denied(relation));
        }
        let column = match (found, range.table_oid.clone()) {
            (ColumnMatch::Column(position), _) => {
                let column = &range.columns[position];
                column.clone().collated(column.collation.clone().implicit())
            }
            (ColumnMatch::RowId, _) => {
                Column::new("ctid", range.row_id.as_ref().map_or(Expr::null(Type::Int8), Var::expr))
            }
            (ColumnMatch::TableOid, Some(oid)) if oid.as_var().is_some() => Column::new("tableoid", oid),
            (ColumnMatch::TableOid, oid) => Column::new(
                "tableoid",
                self.null_if_unmatched(at, oid.unwrap_or_else(|| Expr::null(Type::Oid))),
            ),
        };
        column.expr.as_var().map_or(Ok(()), |var| self.require_readable(var))?;
        let level = self.level_at_mut(at.depth);
        level.uses.columns += 1;
        if let Some(var) = column.expr.as_var() {
            if level.clause.aggregates {
                level.column_positions.push((var, position));
            }
            self.names.record_column(var, name);
        }
        Ok(column)
    }

    fn find_range(&mut self, schema: Option<&Name>, name: &Name) -> Result<Option<RangeIndex>> {
        let matches = |range: &RangeEntry| {
            range.name.as_ref() == Some(&name.text)
                && schema.is_none_or(|schema| range.schema.as_ref() == Some(&schema.text))
        };
        for depth in (0..=self.outer.len()).rev() {
            let mut found = self.level_at(depth).visible_ranges().filter(|(_, range)| matches(range));
            if let Some((position, range)) = found.next() {
                if found.next().is_some() {
                    bail!(AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous");
                }
                let table = range.table.filter(|_| range.schema.is_some());
                drop(found);
                self.names.record_qualifier(table, schema, name);
                return Ok(Some(RangeIndex { depth, position }));
            }
        }
        Ok(None)
    }

    /// The range that `[[database.]schema.]table` names.
    pub(crate) fn range(&mut self, qualifier: &[Name]) -> Result<RangeIndex> {
        let dotted = || qualifier.iter().map(|name| name.text.as_str()).collect::<Vec<_>>().join(".");
        let (schema, name) = match qualifier {
            [name] => (None, name),
            [schema, name] => (Some(schema), name),
            [database, schema, name] => {
                if database.text != self.context.database_name() {
                    bail!(
                        FEATURE_NOT_SUPPORTED,
                        "cross-database references are not implemented: {}",
                        dotted()
                    );
                }
                (Some(schema), name)
            }
            _ => bail!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {}", dotted()),
        };
        self.find_range(schema, name)?.ok_or_else(|| self.missing_range(&name.text))
    }

    fn missing_range(&self, name: &str) -> Error {
        let mut ranges = self.levels().flat_map(|level| &level.ranges);
        let named = |range: &&RangeEntry| {
            [&range.name, &range.hidden_name].iter().any(|n| n.as_deref() == Some(name))
        };
        let Some(range) = ranges.find(named) else {
            return err!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{name}\"");
        };
        let error = err!(UNDEFINED_TABLE, "invalid reference to FROM-clause entry for table \"{name}\"");
        match range.name.as_deref().filter(|alias| *alias != name) {
            Some(alias) => error.hint(format!("The table goes by its alias \"{alias}\" here.")),
            None => error.hint("The table is in the query, but this part of it cannot see the table."),
        }
    }

    /// The columns of `*` or `t.*`.
    pub(crate) fn star(&mut self, qualifier: &[Name], position: usize) -> Result<Vec<Column>> {
        if !qualifier.is_empty() {
            let at = self.range(qualifier)?;
            return self.all_columns(at, position);
        }
        let unmerged = self.level.visible_ranges().filter(|(_, range)| !range.merged);
        let ranges: Vec<_> =
            unmerged.map(|(range, _)| RangeIndex { depth: self.outer.len(), position: range }).collect();
        if ranges.is_empty() {
            bail!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid");
        }
        let mut columns = Vec::new();
        for at in ranges {
            columns.append(&mut self.all_columns(at, position)?);
        }
        Ok(columns)
    }

    pub(crate) fn range_at_mut(&mut self, at: RangeIndex) -> &mut RangeEntry {
        &mut self.level_at_mut(at.depth).ranges[at.position]
    }

    pub(crate) fn all_columns(&mut self, at: RangeIndex, position: usize) -> Result<Vec<Column>> {
        let count = self.range_at(at).columns.len();
        (0..count).map(|column| self.use_column(at, ColumnMatch::Column(column), position, None)).collect()
    }

    pub(crate) fn whole_row(&mut self, at: RangeIndex, position: usize) -> Result<Column> {
        let mut columns = self.row_columns(at, position)?;
        let range = self.range_at(at);
        if range.scalar {
            return Ok(Column { origin: None, ..columns.remove(0) });
        }
        let collation = Derivation::of_fields(&range.columns);
        // A table's row has the table's type, whose fields no alias renames.
        let table = range.table.and_then(|table| self.context.snapshot.relation(table));
        for (column, declared) in columns.iter_mut().zip(table.iter().flat_map(|table| &table.columns)) {
            column.name.clone_from(&declared.name);
        }
        let mut row = record(columns.into_iter().map(|column| (column.name, column.expr)));
        if let Type::Record(fields) = &mut row.ty {
            fields.relation = table.map(|table| table.oid);
        }
        Ok(Column::new("row", self.null_if_unmatched(at, row)).collated(collation))
    }

    /// Makes `value` NULL where an outer join found no row of the range.
    fn null_if_unmatched(&mut self, at: RangeIndex, value: Expr) -> Expr {
        let range = self.range_at(at);
        if !range.nullable || range.columns.is_empty() {
            return value;
        }
        let marker = match (range.table_oid.clone(), range.marker.clone()) {
            (Some(oid), _) if oid.as_var().is_some() => oid,
            (_, Some(marker)) => marker.expr(),
            _ => {
                let marker = self.vars.fresh("present", Type::Bool);
                self.range_at_mut(at).marker.insert(marker).expr()
            }
        };
        let ty = value.ty.clone();
        let arms = vec![(marker.null_test(), Expr::null(ty.clone()))];
        Expr { kind: ExprKind::Case { arms, otherwise: Box::new(value) }, ty }
    }
}
