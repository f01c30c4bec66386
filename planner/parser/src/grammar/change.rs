//! INSERT, UPDATE, DELETE and MERGE.

use seine_types::{Result, err};

use super::Parser;
use crate::syntax::{
    Assignment, Change, ChangeAction, ConflictTarget, Expr, ExprKind, Insert, MergeAction, MergeClause, Name,
    OnConflict, Overriding, With,
};

impl Parser<'_> {
    pub(super) fn change(&mut self, with: Option<With>) -> Result<Change> {
        self.into_allowed = false;
        let verb = self.take_text();
        let (preposition, action): (_, fn(&mut Self) -> Result<ChangeAction>) = match verb.as_str() {
            "insert" => (Some("into"), Self::insert),
            "update" => (None, Self::update),
            "delete" => (Some("from"), Self::delete),
            _ => (Some("into"), Self::merge),
        };
        preposition.map(|word| self.expect(word)).transpose()?;
        let table = self.relation()?;
        let aliased = self.consume("as") || (verb != "insert" && self.next_is_name() && !self.next_is("set"));
        let alias = if aliased { Some(self.name()?) } else { None };
        let action = action(self)?;
        let returning =
            if verb == "merge" { Vec::new() } else { self.list_after("returning", Self::select_item)? };
        Ok(Change { with, table, alias, action, returning })
    }

    fn insert(&mut self) -> Result<ChangeAction> {
        let columns = if self.next_is_query() {
            Vec::new()
        } else {
            self.optional_parenthesized_list(Self::target_column)?
        };
        let overriding = self.overriding();
        let source =
            if columns.is_empty() && self.consume("default values") { None } else { Some(self.query()?) };
        let on_conflict = if self.next_is("on") { Some(self.on_conflict()?) } else { None };
        Ok(ChangeAction::Insert(Insert { columns, overriding, source, on_conflict }))
    }

    fn target_column(&mut self) -> Result<Name> {
        let name = self.name()?;
        match self.peek_syntax(0) {
            "[" => Err(self.unsupported("assigning to part of an array")),
            // No column has fields, so this is the common mistake of `SET t.a = 1`.
            "." => Err(err!(UNDEFINED_COLUMN, "column \"{name}\" of the target relation does not exist")
                .hint("A target column takes no table name before it.")
                .at(name.span.start)),
            _ => Ok(name),
        }
    }

    fn overriding(&mut self) -> Option<Overriding> {
        self.consume_choice(&[
            ("overriding system value", Overriding::SystemValue),
            ("overriding user value", Overriding::UserValue),
        ])
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        let position = self.position();
        self.expect("on conflict")?;
        let target = if self.consume("on constraint") {
            ConflictTarget::Constraint(self.name()?)
        } else if self.next_is("(") {
            let keys = self.parenthesized_list(Self::index_key)?;
            ConflictTarget::Index { keys, predicate: self.optional("where", Self::expr)? }
        } else {
            ConflictTarget::Any
        };
        self.expect("do")?;
        if self.consume("nothing") {
            return Ok(OnConflict { target, assignments: Vec::new(), filter: None, position });
        }
        self.expect("update")?;
        if target == ConflictTarget::Any {
            let error = err!(
                SYNTAX_ERROR,
                "ON CONFLICT DO UPDATE requires inference specification or constraint name"
            );
            return Err(error.hint("Name the key's columns, as in ON CONFLICT (id).").at(position));
        }
        let assignments = self.assignments()?;
        Ok(OnConflict { target, assignments, filter: self.optional("where", Self::expr)?, position })
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("set")?;
        Ok(self.list(Self::assignment)?.into_iter().flatten().collect())
    }

    fn assignment(&mut self) -> Result<Vec<Assignment>> {
        if self.peek_syntax(1) == "[" {
            let column = self.name()?;
            let mut subscripts = Vec::new();
            while self.consume("[") {
                subscripts.push(self.subscript()?);
                self.expect("]")?;
            }
            self.expect("=")?;
            return Ok(vec![Assignment::Element(column, subscripts, self.expr()?)]);
        }
        if !self.next_is("(") {
            let column = self.target_column()?;
            self.expect("=")?;
            return Ok(vec![Assignment::Column(column, self.expr()?)]);
        }
        let columns = self.parenthesized_list(Self::target_column)?;
        self.expect("=")?;
        let Expr { kind, position } = self.expr()?;
        match kind {
            ExprKind::Subquery(query) => Ok(vec![Assignment::Subquery(columns, query)]),
            ExprKind::Row(values)
                if values
                    .iter()
                    .any(|value| matches!(value.kind, ExprKind::Star(_) | ExprKind::AllFields(_))) =>
            {
                Ok(vec![Assignment::Row(columns, values)])
            }
            ExprKind::Row(values) if values.len() == columns.len() => Ok(columns
                .into_iter()
                .zip(values)
                .map(|(column, value)| Assignment::Column(column, value))
                .collect()),
            ExprKind::Row(_) => {
                Err(err!(SYNTAX_ERROR, "number of columns does not match number of values").at(position))
            }
            _ => Err(err!(FEATURE_NOT_SUPPORTED, "several columns can be set only from a row or a subquery")
                .at(position)),
        }
    }

    fn change_filter(&mut self) -> Result<Option<Expr>> {
        self.reject_unsupported("", &["where current of"])?;
        self.optional("where", Self::expr)
    }

    fn update(&mut self) -> Result<ChangeAction> {
        let assignments = self.assignments()?;
        let from = self.list_after("from", Self::table_reference)?;
        Ok(ChangeAction::Update { assignments, from, filter: self.change_filter()? })
    }

    fn delete(&mut self) -> Result<ChangeAction> {
        let using = self.list_after("using", Self::table_reference)?;
        Ok(ChangeAction::Delete { using, filter: self.change_filter()? })
    }

    fn merge(&mut self) -> Result<ChangeAction> {
        self.expect("using")?;
        let source = self.table_reference()?;
        self.expect("on")?;
        let on = self.expr()?;
        let mut clauses = vec![self.merge_clause()?];
        while self.next_is("when") {
            clauses.push(self.merge_clause()?);
        }
        Ok(ChangeAction::Merge { source, on, clauses })
    }

    fn merge_clause(&mut self) -> Result<MergeClause> {
        self.expect("when")?;
        let matched = !self.consume("not");
        self.expect("matched")?;
        let condition = self.optional("and", Self::expr)?;
        self.expect("then")?;
        let action = if self.consume("do nothing") {
            MergeAction::Nothing
        } else if !matched {
            self.merge_insert()?
        } else if self.consume("delete") {
            MergeAction::Delete
        } else {
            self.expect("update")?;
            MergeAction::Update(self.assignments()?)
        };
        Ok(MergeClause { matched, condition, action })
    }

    fn merge_insert(&mut self) -> Result<MergeAction> {
        self.expect("insert")?;
        if self.consume("default values") {
            return Ok(MergeAction::Insert { columns: Vec::new(), overriding: None, values: Vec::new() });
        }
        let columns = self.optional_parenthesized_list(Self::target_column)?;
        let overriding = self.overriding();
        self.expect("values")?;
        Ok(MergeAction::Insert { columns, overriding, values: self.parenthesized_list(Self::expr)? })
    }
}
