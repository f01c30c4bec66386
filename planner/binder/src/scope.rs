//! Scopes: what a name means at one place in a query.
//!
//! Each item of FROM adds a [`Range`] to its query's [`Level`]. A name is looked for in the visible
//! ranges of the innermost level, then in those of each level around it.

use std::ops;

use seine_parser::syntax::{self, Alias, Name};
use seine_plan::{AggregateCall, Expr, ExprKind, SetCall, Var, VarId};
use seine_types::{Error, Oid, Result, Type, bail, err};

use crate::Binder;
use crate::collation::Derivation;
use crate::window::PendingWindow;

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub(super) name: String,
    /// A variable, unless USING merged two columns into this one.
    pub(super) expr: Expr,
    pub(super) origin: Option<(Oid, i16)>,
    pub(super) collation: Derivation,
}

impl Column {
    pub(super) fn new(name: impl Into<String>, expr: Expr) -> Self {
        Self { name: name.into(), expr, origin: None, collation: Derivation::None }
    }
}

/// A table, subquery, function or join in FROM.
#[derive(Clone, Debug, Default)]
pub(super) struct Range {
    /// What qualifies its columns.
    pub(super) name: Option<String>,
    pub(super) columns: Vec<Column>,
    /// In a view, the columns that the relation has today. `columns` are those that the view knows.
    pub(super) current_columns: Option<Vec<Column>>,
    /// A join has taken its columns over, so they are found only with its name.
    pub(super) merged: bool,
    /// The relation's own name and schema, where it is one and has no alias.
    pub(super) schema: Option<String>,
    /// The relation's own name, where an alias hides it.
    pub(super) hidden_name: Option<String>,
    pub(super) table: Option<Oid>,
    pub(super) table_oid: Option<Expr>,
    pub(super) row_id: Option<Var>,
    pub(super) primary_key: Vec<VarId>,
    /// For each column of a view that is being changed, the relation on which reading it is denied.
    pub(super) unreadable: Vec<Option<Oid>>,
    /// Its entries in the binder's `scanned`.
    pub(super) scanned: ops::Range<usize>,
    /// A function of one column, whose name alone means that column.
    pub(super) scalar: bool,
    /// In scope for LATERAL, but an error to use, as the left side of a RIGHT JOIN is.
    pub(super) forbidden: bool,
    /// An outer join may fill it with NULLs.
    pub(super) nullable: bool,
    /// A column that is NULL just where an outer join found no row of this range. Made on demand.
    pub(super) marker: Option<Var>,
}

impl Range {
    pub(super) fn named(name: &str, columns: Vec<Column>) -> Self {
        Self { name: Some(name.to_owned()), columns, ..Self::default() }
    }

    pub(super) fn aliased(mut self, alias: Option<&Alias>) -> Result<Self> {
        let Some(Alias { name, columns }) = alias else { return Ok(self) };
        if columns.len() > self.columns.len() {
            let available = self.columns.len();
            let specified = columns.len();
            bail!(
                INVALID_COLUMN_REFERENCE,
                "table \"{name}\" has {available} columns available but {specified} columns specified"
            );
        }
        for (column, name) in self.columns.iter_mut().zip(columns) {
            column.name.clone_from(&name.text);
        }
        self.hidden_name = self.name.replace(name.text.clone());
        self.schema = None;
        Ok(self)
    }

    fn find(&self, name: &str) -> Result<Option<Found>> {
        let mut positions = self.columns.iter().enumerate().filter(|(_, column)| column.name == name);
        match (positions.next(), positions.next()) {
            (Some(_), Some(_)) => Err(ambiguous(name)),
            (Some((position, _)), None) => Ok(Some(Found::Column(position))),
            _ if name == "ctid" && self.row_id.is_some() => Ok(Some(Found::RowId)),
            _ => Ok((name == "tableoid" && self.table_oid.is_some()).then_some(Found::TableOid)),
        }
    }
}

#[derive(Clone, Copy)]
enum Found {
    Column(usize),
    TableOid,
    RowId,
}

/// A range's level, counted from the outermost, and its position there.
#[derive(Clone, Copy)]
pub(super) struct RangeAt(usize, usize);

/// The part of a statement that is being bound, and what may appear in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Clause {
    /// Completes "... are not allowed in".
    pub(super) name: &'static str,
    pub(super) aggregates: bool,
    pub(super) windows: bool,
    pub(super) sets: bool,
    pub(super) subqueries: bool,
}

impl Clause {
    pub(super) const SELECT: Self =
        Self { name: "SELECT", aggregates: true, windows: true, sets: true, subqueries: true };
    pub(super) const WHERE: Self = Self::plain("WHERE");
    pub(super) const JOIN: Self = Self::plain("JOIN conditions");
    pub(super) const FROM: Self = Self::plain("FROM clause of their own query level");
    pub(super) const FROM_FUNCTION: Self = Self::plain("functions in FROM");
    pub(super) const GROUP_BY: Self = Self { sets: true, ..Self::plain("GROUP BY") };
    pub(super) const HAVING: Self = Self { aggregates: true, ..Self::plain("HAVING") };
    pub(super) const WINDOW: Self = Self { aggregates: true, ..Self::plain("window definitions") };
    pub(super) const VALUES: Self = Self::plain("VALUES");
    pub(super) const ARGUMENT: Self = Self::closed("EXECUTE parameters");

    pub(super) const fn plain(name: &'static str) -> Self {
        Self { name, aggregates: false, windows: false, sets: false, subqueries: true }
    }

    pub(super) const fn closed(name: &'static str) -> Self {
        Self { subqueries: false, ..Self::plain(name) }
    }
}

/// How much of a level has been used so far. Comparing two tells what an expression holds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Uses {
    pub(super) columns: usize,
    pub(super) aggregates: usize,
    pub(super) windows: usize,
    pub(super) sets: usize,
}

/// One query's names, and the calls that wait for its plan nodes.
#[derive(Debug)]
pub(super) struct Level {
    pub(super) ranges: Vec<Range>,
    /// The positions of the ranges that names may refer to just now.
    pub(super) visible: ops::Range<usize>,
    /// The position of the first range whose name a new range may not repeat.
    pub(super) first_rival: usize,
    pub(super) clause: Clause,
    pub(super) uses: Uses,
    /// Where columns were named outside any aggregate, for the error about an ungrouped one.
    pub(super) mentions: Vec<(VarId, usize)>,
    pub(super) aggregates: Vec<(Var, AggregateCall)>,
    /// Calls of `grouping()`, with their arguments and positions.
    pub(super) groupings: Vec<(Var, Vec<Expr>, usize)>,
    pub(super) windows: Vec<PendingWindow>,
    pub(super) named_windows: Vec<(Name, syntax::Window)>,
    /// Calls of set-returning functions, inner ones first.
    pub(super) sets: Vec<SetCall>,
    /// Output names that stand for their expressions. Only `extremes` allows that.
    pub(super) aliases: Vec<(String, syntax::Expr)>,
    /// The collations of the operands so far of the expression that is being bound.
    pub(super) operands: Vec<Derivation>,
}

pub(super) const ALL_RANGES: ops::Range<usize> = 0..usize::MAX;

impl Level {
    pub(super) fn new(clause: Clause) -> Self {
        Self {
            ranges: Vec::new(),
            visible: ALL_RANGES,
            first_rival: 0,
            clause,
            uses: Uses::default(),
            mentions: Vec::new(),
            aggregates: Vec::new(),
            groupings: Vec::new(),
            windows: Vec::new(),
            named_windows: Vec::new(),
            sets: Vec::new(),
            aliases: Vec::new(),
            operands: Vec::new(),
        }
    }

    fn visible_ranges(&self) -> impl Iterator<Item = (usize, &Range)> {
        self.ranges.iter().enumerate().take(self.visible.end).skip(self.visible.start)
    }

    fn find(&self, name: &str) -> Result<Option<(usize, Found)>> {
        let mut found = None;
        for (position, range) in self.visible_ranges().filter(|(_, range)| !range.merged) {
            if let Some(column) = range.find(name)?
                && found.replace((position, column)).is_some()
            {
                return Err(ambiguous(name));
            }
        }
        Ok(found)
    }

    pub(super) fn has_column(&self, name: &str) -> Result<bool> {
        Ok(self.find(name)?.is_some())
    }

    /// `range.column`, for a message.
    pub(super) fn describe(&self, var: VarId) -> String {
        let described = self.ranges.iter().find_map(|range| {
            let column = range.columns.iter().find(|column| column.expr.as_var() == Some(var))?;
            Some(format!("{}.{}", range.name.as_deref().or(range.hidden_name.as_deref())?, column.name))
        });
        described.unwrap_or_else(|| "*".to_owned())
    }
}

impl Binder<'_> {
    pub(super) fn in_level<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.outer.push(std::mem::replace(&mut self.level, Level::new(clause)));
        let result = bind(self);
        if let Some(level) = self.outer.pop() {
            self.level = level;
        }
        result
    }

    pub(super) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let previous = std::mem::replace(&mut self.level.clause, clause);
        let result = bind(self);
        self.level.clause = previous;
        result
    }

    pub(super) fn seeing<T>(
        &mut self,
        visible: ops::Range<usize>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let previous = std::mem::replace(&mut self.level.visible, visible);
        let result = bind(self);
        self.level.visible = previous;
        result
    }

    /// Outermost first.
    pub(super) fn levels(&self) -> impl Iterator<Item = &Level> {
        self.outer.iter().chain([&self.level])
    }

    pub(super) fn level_at(&self, depth: usize) -> &Level {
        self.outer.get(depth).unwrap_or(&self.level)
    }

    pub(super) fn level_at_mut(&mut self, depth: usize) -> &mut Level {
        self.outer.get_mut(depth).unwrap_or(&mut self.level)
    }

    pub(super) fn range_at(&self, RangeAt(depth, position): RangeAt) -> &Range {
        &self.level_at(depth).ranges[position]
    }

    pub(super) fn add_range(&mut self, range: Range) -> Result<()> {
        // Tables of one name from different schemas may stand together.
        let clashes = |other: &Range| {
            other.name == range.name
                && (other.schema.is_none() || range.schema.is_none() || other.schema == range.schema)
        };
        if let Some(name) = &range.name
            && self.level.ranges[self.level.first_rival..].iter().any(clashes)
        {
            bail!(DUPLICATE_ALIAS, "table name \"{name}\" specified more than once");
        }
        self.level.ranges.push(range);
        super::check_plan_parts(self.levels().map(|level| level.ranges.len()).sum(), "items in FROM")
    }

    /// `a`, `t.a`, `schema.t.a`, or `t` for a whole row.
    pub(super) fn column(&mut self, names: &[Name], position: usize) -> Result<Column> {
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
                return self.use_column(RangeAt(depth, range), found, position, Some(name));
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
        at: RangeAt,
        found: Found,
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
        if let Found::Column(position) = found
            && let Some(&Some(relation)) = range.unreadable.get(position)
        {
            return Err(self.context.snapshot.denied(relation));
        }
        let column = match (found, range.table_oid.clone()) {
            (Found::Column(position), _) => {
                let column = &range.columns[position];
                column.clone().collated(column.collation.clone().implicit())
            }
            (Found::RowId, _) => {
                Column::new("ctid", range.row_id.as_ref().map_or(Expr::null(Type::Int8), Var::expr))
            }
            (Found::TableOid, Some(oid)) if oid.as_var().is_some() => Column::new("tableoid", oid),
            (Found::TableOid, oid) => {
                Column::new("tableoid", self.where_present(at, oid.unwrap_or_else(|| Expr::null(Type::Oid))))
            }
        };
        column.expr.as_var().map_or(Ok(()), |var| self.require_readable(var))?;
        let level = self.level_at_mut(at.0);
        level.uses.columns += 1;
        if let Some(var) = column.expr.as_var() {
            if level.clause.aggregates {
                level.mentions.push((var, position));
            }
            self.names.note_column(var, name);
        }
        Ok(column)
    }

    fn find_range(&mut self, schema: Option<&Name>, name: &Name) -> Result<Option<RangeAt>> {
        let matches = |range: &Range| {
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
                self.names.note_qualifier(table, schema, name);
                return Ok(Some(RangeAt(depth, position)));
            }
        }
        Ok(None)
    }

    /// The range that `[[database.]schema.]table` names.
    pub(super) fn range(&mut self, qualifier: &[Name]) -> Result<RangeAt> {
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
        let named =
            |range: &&Range| [&range.name, &range.hidden_name].iter().any(|n| n.as_deref() == Some(name));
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
    pub(super) fn star(&mut self, qualifier: &[Name], position: usize) -> Result<Vec<Column>> {
        if !qualifier.is_empty() {
            let at = self.range(qualifier)?;
            return self.all_columns(at, position);
        }
        let unmerged = self.level.visible_ranges().filter(|(_, range)| !range.merged);
        let ranges: Vec<_> = unmerged.map(|(range, _)| RangeAt(self.outer.len(), range)).collect();
        if ranges.is_empty() {
            bail!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid");
        }
        let mut columns = Vec::new();
        for at in ranges {
            columns.append(&mut self.all_columns(at, position)?);
        }
        Ok(columns)
    }

    pub(super) fn range_at_mut(&mut self, at: RangeAt) -> &mut Range {
        &mut self.level_at_mut(at.0).ranges[at.1]
    }

    pub(super) fn all_columns(&mut self, at: RangeAt, position: usize) -> Result<Vec<Column>> {
        let count = self.range_at(at).columns.len();
        (0..count).map(|column| self.use_column(at, Found::Column(column), position, None)).collect()
    }

    pub(super) fn whole_row(&mut self, at: RangeAt, position: usize) -> Result<Column> {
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
        Ok(Column::new("row", self.where_present(at, row)).collated(collation))
    }

    /// Makes `value` NULL where an outer join found no row of the range.
    fn where_present(&mut self, at: RangeAt, value: Expr) -> Expr {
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

pub(super) fn record(fields: impl IntoIterator<Item = (String, Expr)>) -> Expr {
    let (types, values): (Vec<_>, _) =
        fields.into_iter().map(|(name, expr)| ((name, expr.ty.clone()), expr)).unzip();
    Expr { kind: ExprKind::Record(values), ty: Type::Record(types.into()) }
}

fn ambiguous(name: &str) -> Error {
    err!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous")
}
