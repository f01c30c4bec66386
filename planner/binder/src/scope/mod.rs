//! Scopes: what a name means at one place in a query.
//!
//! Each item of FROM adds a [`RangeEntry`] to its query's [`QueryLevel`]; PostgreSQL calls this list the
//! range table. A name is looked up in the visible entries of the innermost level, then in those of each
//! enclosing level.

pub(crate) mod collation;
pub(crate) mod pending;
pub(crate) mod references;
pub(crate) mod whole_row;

use std::ops;

use seine_parser::syntax::{self, Alias, Name};
use seine_plan::{AggregateCall, Expr, ExprKind, SetCall, Var, VarId};
use seine_types::{Error, Oid, Result, Type, bail, err};

use crate::Binder;
use collation::Derivation;
use pending::{GroupingCall, PendingWindow};

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// A variable, unless USING merged two columns into this one.
    pub(crate) expr: Expr,
    pub(crate) origin: Option<(Oid, i16)>,
    pub(crate) collation: Derivation,
}

impl Column {
    pub(crate) fn new(name: impl Into<String>, expr: Expr) -> Self {
        Self { name: name.into(), expr, origin: None, collation: Derivation::None }
    }
}

/// An entry of the range table: a table, subquery, function or join in FROM.
#[derive(Clone, Debug, Default)]
pub(crate) struct RangeEntry {
    /// The name that qualifies its columns: its alias, or else its own name.
    pub(crate) name: Option<String>,
    pub(crate) columns: Vec<Column>,
    /// Inside a view's query, the relation's current columns. `columns` are then those that it had when the
    /// view was created.
    pub(crate) current_columns: Option<Vec<Column>>,
    /// Whether a join's entry exposes its columns, so that here they are found only by a qualified name.
    pub(crate) merged: bool,
    /// The schema, if the entry is a relation without an alias.
    pub(crate) schema: Option<String>,
    /// The relation's own name, where an alias hides it.
    pub(crate) hidden_name: Option<String>,
    pub(crate) table: Option<Oid>,
    pub(crate) table_oid: Option<Expr>,
    pub(crate) row_id: Option<Var>,
    pub(crate) primary_key: Vec<VarId>,
    /// For each column of a view that is being changed, the relation on which reading it is denied.
    pub(crate) unreadable: Vec<Option<Oid>>,
    /// Its entries in the binder's `scanned`.
    pub(crate) scanned: ops::Range<usize>,
    /// Whether it is a function with one result column, which the entry's bare name then refers to.
    pub(crate) scalar: bool,
    /// Whether a LATERAL reference to it is an error, as it is to the left side of a RIGHT JOIN.
    pub(crate) forbidden: bool,
    /// Whether it is on the nullable side of an outer join.
    pub(crate) nullable: bool,
    /// A column that is NULL exactly where an outer join found no match in this entry. It is added only for a
    /// whole-row reference.
    pub(crate) marker: Option<Var>,
}

impl RangeEntry {
    pub(crate) fn named(name: &str, columns: Vec<Column>) -> Self {
        Self { name: Some(name.to_owned()), columns, ..Self::default() }
    }

    pub(crate) fn aliased(mut self, alias: Option<&Alias>) -> Result<Self> {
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

    fn find(&self, name: &str) -> Result<Option<ColumnMatch>> {
        let mut positions = self.columns.iter().enumerate().filter(|(_, column)| column.name == name);
        match (positions.next(), positions.next()) {
            (Some(_), Some(_)) => Err(ambiguous(name)),
            (Some((position, _)), None) => Ok(Some(ColumnMatch::Column(position))),
            _ if name == "ctid" && self.row_id.is_some() => Ok(Some(ColumnMatch::RowId)),
            _ => Ok((name == "tableoid" && self.table_oid.is_some()).then_some(ColumnMatch::TableOid)),
        }
    }
}

#[derive(Clone, Copy)]
enum ColumnMatch {
    Column(usize),
    TableOid,
    RowId,
}

/// Locates a range entry by its query level, counted from the outermost, and its position in that level.
#[derive(Clone, Copy)]
pub(crate) struct RangeIndex {
    depth: usize,
    position: usize,
}

/// The part of a statement that is being bound, and what may appear in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Clause {
    /// Completes "... are not allowed in".
    pub(crate) name: &'static str,
    pub(crate) aggregates: bool,
    pub(crate) windows: bool,
    pub(crate) sets: bool,
    pub(crate) subqueries: bool,
}

impl Clause {
    pub(crate) const SELECT: Self =
        Self { name: "SELECT", aggregates: true, windows: true, sets: true, subqueries: true };
    pub(crate) const WHERE: Self = Self::plain("WHERE");
    pub(crate) const JOIN: Self = Self::plain("JOIN conditions");
    pub(crate) const FROM: Self = Self::plain("FROM clause of their own query level");
    pub(crate) const FROM_FUNCTION: Self = Self::plain("functions in FROM");
    pub(crate) const GROUP_BY: Self = Self { sets: true, ..Self::plain("GROUP BY") };
    pub(crate) const HAVING: Self = Self { aggregates: true, ..Self::plain("HAVING") };
    pub(crate) const WINDOW: Self = Self { aggregates: true, ..Self::plain("window definitions") };
    pub(crate) const VALUES: Self = Self::plain("VALUES");
    pub(crate) const ARGUMENT: Self = Self::closed("EXECUTE parameters");

    /// A clause that allows subqueries, but no aggregates, window functions or set-returning functions.
    pub(crate) const fn plain(name: &'static str) -> Self {
        Self { name, aggregates: false, windows: false, sets: false, subqueries: true }
    }

    /// As [`Self::plain`], without subqueries either.
    pub(crate) const fn closed(name: &'static str) -> Self {
        Self { subqueries: false, ..Self::plain(name) }
    }
}

/// Counts of the references and calls bound so far in a level. Comparing the counts before and after binding
/// an expression tells what it contains.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UseCounts {
    pub(crate) columns: usize,
    pub(crate) aggregates: usize,
    pub(crate) windows: usize,
    pub(crate) sets: usize,
}

/// One query's range table, and the calls that are queued until its plan nodes are built.
#[derive(Debug)]
pub(crate) struct QueryLevel {
    pub(crate) ranges: Vec<RangeEntry>,
    /// The positions of the ranges that names may refer to just now.
    pub(crate) visible: ops::Range<usize>,
    /// A new entry's name must differ from those of the entries from this position on.
    pub(crate) namespace_start: usize,
    pub(crate) clause: Clause,
    pub(crate) uses: UseCounts,
    /// Where columns were named outside any aggregate, for the error about an ungrouped one.
    pub(crate) column_positions: Vec<(VarId, usize)>,
    pub(crate) aggregates: Vec<(Var, AggregateCall)>,
    /// Calls of `GROUPING(...)`.
    pub(crate) groupings: Vec<GroupingCall>,
    pub(crate) windows: Vec<PendingWindow>,
    pub(crate) named_windows: Vec<(Name, syntax::Window)>,
    /// Calls of set-returning functions, inner ones first.
    pub(crate) sets: Vec<SetCall>,
    /// Output names that may stand for their expressions. Only the extension in `query::extremes` sets them.
    pub(crate) aliases: Vec<(String, syntax::Expr)>,
    /// The collations of the operands that have been bound so far in the current expression.
    pub(crate) operands: Vec<Derivation>,
}

pub(crate) const ALL_RANGES: ops::Range<usize> = 0..usize::MAX;

impl QueryLevel {
    pub(crate) fn new(clause: Clause) -> Self {
        Self {
            ranges: Vec::new(),
            visible: ALL_RANGES,
            namespace_start: 0,
            clause,
            uses: UseCounts::default(),
            column_positions: Vec::new(),
            aggregates: Vec::new(),
            groupings: Vec::new(),
            windows: Vec::new(),
            named_windows: Vec::new(),
            sets: Vec::new(),
            aliases: Vec::new(),
            operands: Vec::new(),
        }
    }

    fn visible_ranges(&self) -> impl Iterator<Item = (usize, &RangeEntry)> {
        self.ranges.iter().enumerate().take(self.visible.end).skip(self.visible.start)
    }

    fn find(&self, name: &str) -> Result<Option<(usize, ColumnMatch)>> {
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

    pub(crate) fn has_column(&self, name: &str) -> Result<bool> {
        Ok(self.find(name)?.is_some())
    }

    /// `range.column`, for a message.
    pub(crate) fn describe(&self, var: VarId) -> String {
        let described = self.ranges.iter().find_map(|range| {
            let column = range.columns.iter().find(|column| column.expr.as_var() == Some(var))?;
            Some(format!("{}.{}", range.name.as_deref().or(range.hidden_name.as_deref())?, column.name))
        });
        described.unwrap_or_else(|| "*".to_owned())
    }
}

impl Binder<'_> {
    pub(crate) fn in_level<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.outer.push(std::mem::replace(&mut self.level, QueryLevel::new(clause)));
        let result = bind(self);
        if let Some(level) = self.outer.pop() {
            self.level = level;
        }
        result
    }

    pub(crate) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let previous = std::mem::replace(&mut self.level.clause, clause);
        let result = bind(self);
        self.level.clause = previous;
        result
    }

    pub(crate) fn with_visible_ranges<T>(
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
    pub(crate) fn levels(&self) -> impl Iterator<Item = &QueryLevel> {
        self.outer.iter().chain([&self.level])
    }

    pub(crate) fn level_at(&self, depth: usize) -> &QueryLevel {
        self.outer.get(depth).unwrap_or(&self.level)
    }

    pub(crate) fn level_at_mut(&mut self, depth: usize) -> &mut QueryLevel {
        self.outer.get_mut(depth).unwrap_or(&mut self.level)
    }

    pub(crate) fn range_at(&self, RangeIndex { depth, position }: RangeIndex) -> &RangeEntry {
        &self.level_at(depth).ranges[position]
    }

    pub(crate) fn add_range(&mut self, range: RangeEntry) -> Result<()> {
        // Two tables may have the same name if they are from different schemas.
        let clashes = |other: &RangeEntry| {
            other.name == range.name
                && (other.schema.is_none() || range.schema.is_none() || other.schema == range.schema)
        };
        if let Some(name) = &range.name
            && self.level.ranges[self.level.namespace_start..].iter().any(clashes)
        {
            bail!(DUPLICATE_ALIAS, "table name \"{name}\" specified more than once");
        }
        self.level.ranges.push(range);
        crate::check_plan_parts(self.levels().map(|level| level.ranges.len()).sum(), "items in FROM")
    }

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

pub(crate) fn record(fields: impl IntoIterator<Item = (String, Expr)>) -> Expr {
    let (types, values): (Vec<_>, _) =
        fields.into_iter().map(|(name, expr)| ((name, expr.ty.clone()), expr)).unzip();
    Expr { kind: ExprKind::Record(values), ty: Type::Record(types.into()) }
}

fn ambiguous(name: &str) -> Error {
    err!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous")
}
