//! Name resolution in stored SQL, and the recording of the references that it needs.
//!
//! Stored SQL keeps its text as it was written, with the oid of each object that it names and the columns
//! that each relation had. When it is bound again, a name is looked up by its position in the text, and a
//! relation shows its columns as they were. So it means the same after any rename and under any search path,
//! and `*` does not pick up new columns.

use std::collections::{BTreeMap, HashMap};

use seine_parser::syntax::{Alias, Name, QualifiedName, Span, TypeName};
use seine_plan::{Expr, Found, VarId, cast, no_relation};
use seine_tables::catalog::{Relation, StoredColumn, StoredName, StoredSql};
use seine_types::{Oid, RegKind, Result, Type, Value};

use super::{Binder, Clause, Column, QueryLevel, RangeEntry};
use crate::postgis;
use crate::type_names::resolve_type;

const REGCLASS: Type = Type::Reg(RegKind::Class);

#[derive(Default)]
pub(crate) struct NameContext {
    /// The stored SQL that is being bound.
    pub(crate) stored: Option<StoredSql>,
    pub(crate) references: Option<References>,
}

/// The objects and columns that a text refers to, gathered in order to store or deparse it. Spans are
/// relative to the text.
#[derive(Default)]
pub(crate) struct References {
    pub(crate) text: String,
    /// Where the text begins in its statement.
    pub(crate) start: usize,
    pub(crate) objects: Vec<ObjectReference>,
    /// Each use of a column, with its name's span unless a star or USING stood for it.
    pub(crate) columns: Vec<(VarId, Option<Span>)>,
    /// Each use of a relation's own name to qualify a column, or for its whole row.
    pub(crate) qualifiers: Vec<(Oid, Span)>,
    /// Each of PostGIS's functions, types and operators that is named without its schema.
    pub(crate) postgis_names: Vec<Span>,
    pub(crate) probes: Option<ProbedLiterals>,
    /// For each text and type among them, the index of the first.
    pub(crate) first_probes: HashMap<(String, Type), usize>,
    /// If set, the literals that hold this are probed, and not the dates and times.
    pub(crate) probed_label: Option<String>,
}

pub(crate) struct ObjectReference {
    pub(crate) span: Span,
    pub(crate) oid: Oid,
    /// For a relation in FROM.
    pub(crate) columns: Vec<(StoredColumn, Option<VarId>)>,
    pub(crate) alias: Option<Alias>,
}

impl References {
    pub(crate) fn of(text: &str, start: usize) -> Self {
        Self { text: text.to_owned(), start, ..Self::default() }
    }

    fn within(&self, span: Span) -> Span {
        Span { start: span.start.saturating_sub(self.start), end: span.end.saturating_sub(self.start) }
    }

    fn add(&mut self, reference: ObjectReference) {
        // A window's definition, or an alias, may be bound more than once.
        if !reference.columns.is_empty() || self.objects.iter().all(|other| other.span != reference.span) {
            self.objects.push(reference);
        }
    }

    pub(crate) fn into_stored(mut self) -> StoredSql {
        self.columns.sort_unstable_by_key(|(var, _)| *var);
        let is_used = |var: VarId| self.columns.binary_search_by_key(&var, |(used, _)| *used).is_ok();
        let mut names = BTreeMap::new();
        for ObjectReference { span, oid, columns, alias: _ } in self.objects {
            let start = span.start as u32;
            let end = span.end as u32;
            if names.contains_key(&(start, end)) {
                continue;
            }
            let columns = columns
                .into_iter()
                .map(|(column, var)| StoredColumn { used: var.is_some_and(is_used), ..column });
            // Only `*` and aliases by position need the unused ones, and neither applies to a table's own expression.
            let columns = columns.filter(|column| column.used || end > 0).collect();
            names.insert((start, end), StoredName { start, end, oid, columns });
        }
        StoredSql { text: self.text, names: names.into_values().collect() }
    }
}

impl NameContext {
    fn stored_at(&self, span: Span) -> Option<&StoredName> {
        let names = &self.stored.as_ref()?.names;
        let place = names
            .binary_search_by_key(&(span.start, span.end), |name| (name.start as usize, name.end as usize));
        place.ok().map(|place| &names[place])
    }

    pub(crate) fn record_column(&mut self, var: VarId, name: Option<&Name>) {
        if let Some(references) = &mut self.references {
            let span = name.map(|name| references.within(name.span));
            references.columns.push((var, span));
        }
    }

    pub(crate) fn record_qualifier(&mut self, table: Option<Oid>, schema: Option<&Name>, name: &Name) {
        if let (Some(references), Some(table)) = (&mut self.references, table) {
            let span =
                references.within(Span { start: schema.unwrap_or(name).span.start, end: name.span.end });
            references.qualifiers.push((table, span));
        }
    }

    /// Gives a relation's range the columns that the text at `span` knows, and notes them.
    /// An empty span stands for the table that an expression belongs to.
    pub(crate) fn apply(
        &mut self,
        span: Span,
        alias: Option<&Alias>,
        relation: &Relation,
        range: &mut RangeEntry,
    ) {
        let stored = self.stored_at(span).map(|name| name.columns.clone());
        if (stored.is_some() || self.references.is_some()) && span.end > 0 {
            range.current_columns = Some(range.columns.clone());
        }
        if let Some(stored) = stored.as_ref().filter(|_| relation.as_sequence().is_none()) {
            let known = stored.iter().map(|column| match relation.position_of_id(column.id) {
                Some(position) => Column { name: column.name.clone(), ..range.columns[position].clone() },
                // It was dropped, so it is unused, but it keeps the places of those after it.
                None => Column::new(&column.name, Expr::null(Type::Text)),
            });
            range.columns = known.collect();
        }
        if let Some(references) = &mut self.references {
            let today =
                relation.columns.iter().map(|c| StoredColumn { id: c.id, name: c.name.clone(), used: false });
            let vars = range.columns.iter().map(|column| column.expr.as_var());
            let columns = stored.unwrap_or_else(|| today.collect()).into_iter().zip(vars).collect();
            references.add(ObjectReference {
                span: references.within(span),
                oid: relation.oid,
                columns,
                alias: alias.cloned(),
            });
        }
    }
}

impl Binder<'_> {
    /// Binds stored SQL in an empty scope, so that it cannot see the names of the statement that uses it.
    pub(crate) fn in_stored_sql<T>(
        &mut self,
        sql: &StoredSql,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let names =
            std::mem::replace(&mut self.names, NameContext { stored: Some(sql.clone()), references: None });
        let level = std::mem::replace(&mut self.level, QueryLevel::new(Clause::ARGUMENT));
        let outer = std::mem::take(&mut self.outer);
        let ctes = std::mem::take(&mut self.ctes);
        let result = bind(self);
        self.names = names;
        self.level = level;
        self.outer = outer;
        self.ctes = ctes;
        result.map_err(|error| error.without_position())
    }

    pub(crate) fn find_relation(&self, name: &QualifiedName) -> Result<Found> {
        if let Some(stored) = self.names.stored_at(name.span()) {
            return Ok(Found::Stored(self.context.snapshot.require(stored.oid)?.clone()));
        }
        // What stored SQL names without an oid is a system relation, which no new table may shadow.
        let system = self.names.stored.as_ref().filter(|_| name.schema.is_none()).and_then(|_| {
            use seine_tables::catalog::oids::{INFORMATION_SCHEMA, PG_CATALOG, SYS};
            self.context.find_in(&[PG_CATALOG, INFORMATION_SCHEMA, SYS], &name.name.text)
        });
        match system {
            Some(found) => Ok(found),
            None => self.context.find(name)?.ok_or_else(|| no_relation(name)),
        }
    }

    pub(crate) fn resolve_type_name(&mut self, name: &TypeName) -> Result<Type> {
        let span = name.name.span();
        let ty = match self.names.stored_at(span).filter(|_| span.end > span.start) {
            Some(stored) if name.array => Type::array_of(Type::Enum(stored.oid)),
            Some(stored) => Type::Enum(stored.oid),
            None => resolve_type(name, self.context)?,
        };
        if let (Some(references), Type::Enum(oid)) = (&mut self.names.references, ty.element().unwrap_or(&ty))
        {
            references.add(ObjectReference {
                span: references.within(span),
                oid: *oid,
                columns: Vec::new(),
                alias: None,
            });
        }
        if seine_types::geometry::is_postgis(ty.element().unwrap_or(&ty)) {
            self.record_postgis_name(&name.name);
        }
        Ok(ty)
    }

    pub(crate) fn record_postgis_name(&mut self, name: &QualifiedName) {
        if let Some(references) = self.names.references.as_mut().filter(|_| name.schema.is_none()) {
            references.postgis_names.push(references.within(name.span()));
        }
    }

    /// Binds an operator, which may be PostGIS's and have that extension's schema before its symbol.
    pub(crate) fn qualified_operator(
        &mut self,
        name: &str,
        left: Option<&seine_parser::syntax::Expr>,
        right: &seine_parser::syntax::Expr,
        position: usize,
    ) -> Result<Expr> {
        let at_home = name.rsplit_once('.').filter(|(schema, _)| postgis::is_home(schema, self.context));
        let bound = self.operator_expr(at_home.map_or(name, |(_, symbol)| symbol), left, right)?;
        let is_shape = |operand: &Expr| seine_types::geometry::is_postgis(&operand.ty);
        let is_postgis = match &bound.kind {
            seine_plan::ExprKind::Call(call) => call.arguments.iter().all(is_shape),
            seine_plan::ExprKind::Compare(_, left, _) => is_shape(left),
            _ => false,
        };
        if let Some(references) = self.names.references.as_mut().filter(|_| is_postgis) {
            let span = references.within(Span { start: position, end: position + name.len() });
            references
                .postgis_names
                .extend((references.text.get(span.start..span.end) == Some(name)).then_some(span));
        }
        Ok(bound)
    }

    /// In stored SQL a literal that is cast to regclass, as in `nextval('s')`, names a relation too.
    pub(crate) fn stored_relation_literal(&mut self, expr: &Expr, ty: &Type) -> Result<Option<Expr>> {
        let (Some(Value::Text(text)), Type::Unknown, &REGCLASS) = (expr.as_const(), &expr.ty, ty) else {
            return Ok(None);
        };
        let quoted = format!("'{}'", text.replace('\'', "''"));
        if let Some(sql) = &self.names.stored {
            let is_it =
                |name: &&StoredName| sql.text.get(name.start as usize..name.end as usize) == Some(&quoted);
            return Ok(sql.names.iter().find(is_it).map(|name| Expr::constant(name.oid, REGCLASS)));
        }
        let Some(references) = &mut self.names.references else { return Ok(None) };
        let oid = self.context.host.object_oid(RegKind::Class, text)?;
        if self.context.snapshot.relation(oid).is_none() {
            return cast::cast(expr.clone(), ty, false, self.context).map(Some);
        }
        let is_regclass = |&start: &usize| {
            let before = references.text[..start].trim_end();
            let after = references.text[start + quoted.len()..].trim_start();
            after.starts_with("::") || before.ends_with('(')
        };
        let places: Vec<_> =
            references.text.match_indices(&quoted).map(|(start, _)| start).filter(is_regclass).collect();
        for start in places {
            references.add(ObjectReference {
                span: Span { start, end: start + quoted.len() },
                oid,
                columns: Vec::new(),
                alias: None,
            });
        }
        Ok(Some(Expr::constant(oid, REGCLASS)))
    }
}

/// The literals that stand as parameters: each one's position and value, in the parameters' order.
pub(crate) type ProbedLiterals = Vec<(usize, String)>;
