//! FROM items: tables, subqueries, functions and joins.

use seine_types::{Result, err};

use crate::parser::Parser;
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
    pub(super) fn joined_item(&mut self) -> Result<FromItem> {
        self.nested(|parser| {
            let mut left = parser.single_item()?;
            while matches!(parser.word(0), "join" | "inner" | "left" | "right" | "full" | "cross" | "natural")
            {
                left = parser.join(left)?;
                parser.deepen()?;
            }
            Ok(left)
        })
    }

    fn join(&mut self, left: FromItem) -> Result<FromItem> {
        let position = self.position();
        let cross = self.eat("cross");
        let natural = !cross && self.eat("natural");
        let kind = if cross { None } else { self.choose(JOIN_KINDS) }.unwrap_or(JoinKind::Inner);
        self.expect("join")?;
        let (right, condition) = if cross || natural {
            (self.single_item()?, if cross { JoinCondition::Cross } else { JoinCondition::Natural })
        } else {
            // In `a JOIN b JOIN c ON p ON q`, the right side is itself a join.
            (self.joined_item()?, self.join_condition()?)
        };
        Ok(FromItem::Join(Box::new(Join { kind, left, right, condition, alias: None, position })))
    }

    fn join_condition(&mut self) -> Result<JoinCondition> {
        if self.eat("using") {
            let columns = self.enclosed_list(Self::name)?;
            return Ok(JoinCondition::Using { columns, alias: self.after("as", Self::name)? });
        }
        self.expect("on")?;
        self.expr().map(JoinCondition::On)
    }

    fn single_item(&mut self) -> Result<FromItem> {
        let lateral = self.eat("lateral");
        if self.peek(0).opens_query {
            return Ok(FromItem::Subquery { lateral, query: self.subquery()?, alias: self.alias()? });
        }
        if !lateral && self.eat("(") {
            let FromItem::Join(mut join) = self.joined_item()? else { return Err(self.unexpected()) };
            self.expect(")")?;
            join.alias = self.alias()?.or(join.alias);
            return Ok(FromItem::Join(join));
        }
        if self.eat("rows from") {
            let calls = self.enclosed_list(|parser| {
                let call = parser.function()?;
                let definitions =
                    parser.after("as", |parser| parser.enclosed_list(Self::field_definition))?;
                Ok(FromFunction { call, definitions: definitions.unwrap_or_default() })
            })?;
            return self.functions(calls);
        }
        if lateral || self.sees_call() || !(self.sees_name() || self.sees("only")) {
            let call = self.function()?;
            return self.functions(vec![FromFunction { call, definitions: Vec::new() }]);
        }
        let name = self.relation()?;
        let alias = self.alias()?;
        let sample = self.after("tablesample", Self::sample)?.map(Box::new);
        Ok(FromItem::Table { name, alias, sample })
    }

    /// A name, with any qualifiers, and then a parenthesis.
    pub(super) fn sees_call(&self) -> bool {
        let dots = (0..3).take_while(|dot| self.word(2 * dot + 1) == ".").count();
        self.word(2 * dots + 1) == "(" && !self.sees("only")
    }

    /// A call, or one of the forms that look like one.
    pub(super) fn function(&mut self) -> Result<Expr> {
        if let Some(call) = self.special_call()? {
            return Ok(call);
        }
        let position = self.position();
        let first = if self.sees_function_name() { self.label()? } else { self.name()? };
        let name = self.rest_of_qualified_name(first)?;
        Ok(Expr { kind: ExprKind::Call(Box::new(self.call(name)?)), position })
    }

    /// What follows the functions of a FROM item. Its alias may give the columns' types too.
    fn functions(&mut self, mut calls: Vec<FromFunction>) -> Result<FromItem> {
        let ordinality = self.eat("with ordinality");
        let unnamed = self.sees("as (");
        let name = if self.eat("as") && !unnamed || self.sees_name() { Some(self.name()?) } else { None };
        let mut columns = Vec::new();
        if unnamed || name.is_some() && self.sees("(") && !matches!(self.word(2), "," | ")") {
            match calls.as_mut_slice() {
                [call] if call.definitions.is_empty() => {
                    call.definitions = self.enclosed_list(Self::field_definition)?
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
            columns = self.optional_enclosed_list(Self::name)?;
        }
        Ok(FromItem::Functions { calls, ordinality, alias: name.map(|name| Alias { name, columns }) })
    }

    fn field_definition(&mut self) -> Result<FieldDefinition> {
        Ok(FieldDefinition {
            name: self.name()?,
            ty: self.type_name()?,
            collation: self.after("collate", Self::qualified_name)?,
        })
    }

    fn alias(&mut self) -> Result<Option<Alias>> {
        if !self.eat("as") && !self.sees_name() {
            return Ok(None);
        }
        Ok(Some(Alias { name: self.name()?, columns: self.optional_enclosed_list(Self::name)? }))
    }

    fn sample(&mut self) -> Result<Sample> {
        let method = self.qualified_name()?;
        let arguments = self.enclosed_list(Self::expr)?;
        let seed = self.after("repeatable", |parser| parser.enclosed(Self::expr))?;
        Ok(Sample { method, arguments, seed })
    }
}
