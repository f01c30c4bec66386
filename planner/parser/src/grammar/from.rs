//! FROM items: tables, subqueries, functions and joins.

use seine_types::{Result, err};

use super::Parser;
use crate::syntax::{
    Alias, Expr, ExprKind, FieldDefinition, FromFunction, FromItem, Join, JoinCondition, JoinKind, Sample,
};

const JOIN_KINDS: &[(&str, JoinKind)] = &[
    ("inner", JoinKind::Inner),
    ("left outer", JoinKind::Left),
    ("left", JoinKind::Left),
    ("right outer", JoinKind::Right),
    ("right", JoinKind::Right),
    ("full outer", JoinKind::Full),
    ("full", JoinKind::Full),
];

impl Parser<'_> {
    /// One item of a FROM list, with all that is joined to it.
    pub(super) fn table_reference(&mut self) -> Result<FromItem> {
        self.nested(|parser| {
            let mut left = parser.table_primary()?;
            while matches!(
                parser.peek_syntax(0),
                "join" | "inner" | "left" | "right" | "full" | "cross" | "natural"
            ) {
                left = parser.join(left)?;
                parser.count_level()?;
            }
            Ok(left)
        })
    }

    fn join(&mut self, left: FromItem) -> Result<FromItem> {
        let position = self.position();
        let cross = self.consume("cross");
        let natural = !cross && self.consume("natural");
        let kind = if cross { None } else { self.consume_choice(JOIN_KINDS) }.unwrap_or(JoinKind::Inner);
        self.expect("join")?;
        let (right, condition) = if cross || natural {
            (self.table_primary()?, if cross { JoinCondition::Cross } else { JoinCondition::Natural })
        } else {
            // In `a JOIN b JOIN c ON p ON q`, the right side is itself a join.
            (self.table_reference()?, self.join_condition()?)
        };
        Ok(FromItem::Join(Box::new(Join { kind, left, right, condition, alias: None, position })))
    }

    fn join_condition(&mut self) -> Result<JoinCondition> {
        if self.consume("using") {
            let columns = self.parenthesized_list(Self::name)?;
            return Ok(JoinCondition::Using { columns, alias: self.optional("as", Self::name)? });
        }
        self.expect("on")?;
        self.expr().map(JoinCondition::On)
    }

    fn table_primary(&mut self) -> Result<FromItem> {
        let lateral = self.consume("lateral");
        if self.peek(0).opens_query {
            return Ok(FromItem::Subquery { lateral, query: self.subquery()?, alias: self.alias()? });
        }
        if !lateral && self.consume("(") {
            let FromItem::Join(mut join) = self.table_reference()? else { return Err(self.unexpected()) };
            self.expect(")")?;
            join.alias = self.alias()?.or(join.alias);
            return Ok(FromItem::Join(join));
        }
        if self.consume("rows from") {
            let calls = self.parenthesized_list(|parser| {
                let call = parser.function()?;
                let definitions =
                    parser.optional("as", |parser| parser.parenthesized_list(Self::field_definition))?;
                Ok(FromFunction { call, definitions: definitions.unwrap_or_default() })
            })?;
            return self.functions(calls);
        }
        if lateral || self.next_is_call() || !(self.next_is_name() || self.next_is("only")) {
            let call = self.function()?;
            return self.functions(vec![FromFunction { call, definitions: Vec::new() }]);
        }
        let name = self.relation()?;
        let alias = self.alias()?;
        let sample = self.optional("tablesample", Self::sample)?.map(Box::new);
        Ok(FromItem::Table { name, alias, sample })
    }

    /// A name, with any qualifiers, and then a parenthesis.
    pub(super) fn next_is_call(&self) -> bool {
        let dots = (0..3).take_while(|dot| self.peek_syntax(2 * dot + 1) == ".").count();
        self.peek_syntax(2 * dots + 1) == "(" && !self.next_is("only")
    }

    /// A call, or one of the forms that look like one.
    pub(super) fn function(&mut self) -> Result<Expr> {
        if let Some(call) = self.special_call()? {
            return Ok(call);
        }
        let position = self.position();
        let first = if self.next_is_function_name() { self.label()? } else { self.name()? };
        let name = self.rest_of_qualified_name(first)?;
        Ok(Expr { kind: ExprKind::Call(Box::new(self.call(name)?)), position })
    }

    /// What follows the functions of a FROM item. Its alias may give the columns' types too.
    fn functions(&mut self, mut calls: Vec<FromFunction>) -> Result<FromItem> {
        let ordinality = self.consume("with ordinality");
        let unnamed = self.next_is("as (");
        let name =
            if self.consume("as") && !unnamed || self.next_is_name() { Some(self.name()?) } else { None };
        let mut columns = Vec::new();
        if unnamed || name.is_some() && self.next_is("(") && !matches!(self.peek_syntax(2), "," | ")") {
            match calls.as_mut_slice() {
                [call] if call.definitions.is_empty() => {
                    call.definitions = self.parenthesized_list(Self::field_definition)?
                }
                _ => {
                    let error = err!(
                        SYNTAX_ERROR,
                        "a column definition list must follow its own function in ROWS FROM()"
                    );
                    return Err(error.at(self.position()));
                }
            }
        } else if name.is_some() {
            columns = self.optional_parenthesized_list(Self::name)?;
        }
        Ok(FromItem::Functions { calls, ordinality, alias: name.map(|name| Alias { name, columns }) })
    }

    fn field_definition(&mut self) -> Result<FieldDefinition> {
        Ok(FieldDefinition {
            name: self.name()?,
            ty: self.type_name()?,
            collation: self.optional("collate", Self::qualified_name)?,
        })
    }

    fn alias(&mut self) -> Result<Option<Alias>> {
        if !self.consume("as") && !self.next_is_name() {
            return Ok(None);
        }
        Ok(Some(Alias { name: self.name()?, columns: self.optional_parenthesized_list(Self::name)? }))
    }

    fn sample(&mut self) -> Result<Sample> {
        let method = self.qualified_name()?;
        let arguments = self.parenthesized_list(Self::expr)?;
        let seed = self.optional("repeatable", |parser| parser.parenthesized(Self::expr))?;
        Ok(Sample { method, arguments, seed })
    }
}
