//! Scopes: what a name means at one place in a query.
//!
//! Each item of FROM adds a [`RangeEntry`] to its query's [`QueryLevel`]; PostgreSQL calls this list the
//! range table. A name is looked up in the visible entries of the innermost level, then in those of each
//! enclosing level.

mod binder;
pub(crate) mod collation;
pub(crate) mod cte;
mod lookup;
pub(crate) mod pending;
pub(crate) mod references;
pub(crate) mod whole_row;

use std::ops;

use seine_parser::syntax::{self, Alias, Name};
use seine_plan::{AggregateCall, Expr, ExprKind, SetCall, Var, VarId};
use seine_types::{Error, Oid, Result, Type, bail, err};

pub(crate) use binder::{Binder, BoundQuery, ScannedRelation, check_plan_parts};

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
        check_plan_parts(self.levels().map(|level| level.ranges.len()).sum(), "items in FROM")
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
