//! COPY. Options in the old syntax are translated to the new one.

use seine_types::{Result, err};

use super::Parser;
use crate::syntax::{
    CopyDirection, CopyStatement, Expr, ExprKind, FromItem, Name, NamedOption, OptionValue, QualifiedName,
    Query, QueryBody, Select, SelectItem, Span, Statement,
};

impl Parser<'_> {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        self.expect("copy")?;
        let copy = if self.next_is("(") { self.copy_query()? } else { self.copy_table()? };
        Ok(Statement::Copy(Box::new(copy)))
    }

    fn copy_query(&mut self) -> Result<CopyStatement> {
        let statement = self.parenthesized(Self::query_or_change)?;
        self.expect("to")?;
        let file = self.copy_file()?;
        Ok(CopyStatement {
            direction: CopyDirection::To { statement, table: None },
            file,
            options: self.copy_options()?,
        })
    }

    fn copy_table(&mut self) -> Result<CopyStatement> {
        let mut options = Vec::new();
        if self.next_is("binary") {
            options.extend(self.old_copy_option()?);
        }
        let table = self.qualified_name()?;
        let columns = self.optional_parenthesized_list(Self::name)?;
        let loads = self.expect_choice(&[("from", true), ("to", false)])?;
        let source = if loads { self.optional("source", Self::qualified_name)? } else { None };
        let file = if source.is_some() { None } else { self.copy_file()? };
        options.extend(self.copy_options()?);
        let direction = if loads {
            CopyDirection::From { table, columns, source, filter: self.optional("where", Self::expr)? }
        } else if self.next_is("where") {
            let error = err!(SYNTAX_ERROR, "WHERE clause not allowed with COPY TO");
            return Err(error.hint("Write COPY (SELECT ... WHERE ...) TO.").at(self.position()));
        } else {
            CopyDirection::To { statement: select_columns(&table, columns), table: Some(table) }
        };
        Ok(CopyStatement { direction, file, options })
    }

    fn copy_file(&mut self) -> Result<Option<String>> {
        self.reject_unsupported("COPY with ", &["program"])?;
        if self.consume_any(&["stdin", "stdout"]) { Ok(None) } else { self.string().map(Some) }
    }

    fn copy_options(&mut self) -> Result<Vec<NamedOption>> {
        let mut options = Vec::new();
        if self.next_is("delimiters") || self.next_is("using delimiters") {
            self.consume("using");
            options.extend(self.old_copy_option()?);
        }
        self.consume("with");
        if self.next_is("(") {
            options.extend(self.parenthesized_list(Self::generic_option)?);
        } else {
            while let Some(option) = self.old_copy_option()? {
                options.push(option);
            }
        }
        Ok(options)
    }

    fn old_copy_option(&mut self) -> Result<Option<NamedOption>> {
        let position = self.position();
        let flags = [("freeze", "freeze"), ("header", "header")];
        let texts = [
            ("delimiter", "delimiter"),
            ("delimiters", "delimiter"),
            ("null", "null"),
            ("quote", "quote"),
            ("escape", "escape"),
            ("encoding", "encoding"),
        ];
        let lists = [
            ("force quote", "force_quote"),
            ("force not null", "force_not_null"),
            ("force null", "force_null"),
        ];
        let (name, value) = if matches!(self.peek_syntax(0), "binary" | "csv") {
            ("format", OptionValue::Text(self.take_text()))
        } else if let Some(name) = self.consume_choice(&flags) {
            (name, OptionValue::Absent)
        } else if let Some(name) = self.consume_choice(&texts) {
            self.consume("as");
            (name, OptionValue::Text(self.string()?))
        } else if let Some(name) = self.consume_choice(&lists) {
            (
                name,
                if self.consume("*") { OptionValue::Star } else { OptionValue::List(self.list(Self::name)?) },
            )
        } else {
            return Ok(None);
        };
        Ok(Some(NamedOption { name: Name::implied(name, position), value }))
    }
}

fn select_columns(table: &QualifiedName, columns: Vec<Name>) -> Statement {
    let item = |kind, span: Span| SelectItem { expr: Expr { kind, position: span.start }, alias: None, span };
    let mut items: Vec<_> =
        columns.into_iter().map(|name| item(ExprKind::Column(vec![name.clone()]), name.span)).collect();
    if items.is_empty() {
        items.push(item(ExprKind::Star(Vec::new()), table.span()));
    }
    let from = vec![FromItem::Table { name: table.clone(), alias: None, sample: None }];
    let select = Select { items, from, ..Select::default() };
    Statement::Query(Box::new(Query::of(QueryBody::Select(Box::new(select)), table.span().start)))
}
