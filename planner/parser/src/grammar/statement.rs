//! Tells statements apart by their first word, and reads the lists of options that many share.

use seine_types::Result;

use super::Parser;
use crate::syntax::{CreateTableAs, DdlStatement, Name, NamedOption, OptionValue, Statement};

const UNSUPPORTED_STATEMENTS: &[&str] = &[
    "call",
    "cluster",
    "commit prepared",
    "do",
    "import foreign schema",
    "load",
    "notify",
    "rollback prepared",
    "security label",
];

impl Parser<'_> {
    pub(crate) fn statement(&mut self) -> Result<Statement> {
        let rule: fn(&mut Self) -> Result<DdlStatement> = match self.peek_syntax(0) {
            "select" | "with" | "(" | "values" | "table" | "insert" | "update" | "delete" | "merge" => {
                return self.query_statement();
            }
            "create" => Self::create,
            "alter" => Self::alter,
            "drop" => Self::drop_objects,
            "undo" => Self::undo_cluster,
            "trigger" => Self::trigger_flow,
            "truncate" => Self::truncate,
            "comment" => Self::comment,
            "refresh" => Self::refresh,
            "grant" | "revoke" => Self::grant,
            "reassign" => Self::reassign_owned,
            "copy" => return self.copy(),
            "explain" => return self.explain(),
            _ => {
                self.reject_unsupported("", UNSUPPORTED_STATEMENTS)?;
                return self.session_statement();
            }
        };
        Ok(Statement::Define(Box::new(rule(self)?)))
    }

    /// A query, a change, or SELECT INTO.
    fn query_statement(&mut self) -> Result<Statement> {
        let start = self.position();
        self.into_allowed = true;
        Ok(match (self.query_or_change()?, self.into.take()) {
            (Statement::Query(query), Some(table)) => {
                let query = self.with_source(*query, start);
                let create = CreateTableAs { table, columns: Vec::new(), query, with_data: true };
                Statement::Define(Box::new(DdlStatement::CreateTableAs(create)))
            }
            (statement, _) => statement,
        })
    }

    fn explain(&mut self) -> Result<Statement> {
        self.expect("explain")?;
        let options = self.utility_options(&["analyze", "analyse", "verbose"])?;
        let explainable = self.next_is_query()
            || matches!(
                self.peek_syntax(0),
                "insert" | "update" | "delete" | "merge" | "create" | "refresh" | "declare" | "execute"
            );
        if !explainable {
            return Err(self.unexpected());
        }
        Ok(Statement::Explain { options, statement: Box::new(self.statement()?) })
    }

    /// `(name value, ...)`, or else the bare keywords of the statement's older form.
    pub(super) fn utility_options(&mut self, keywords: &[&str]) -> Result<Vec<NamedOption>> {
        let mut options = if self.next_is_query() {
            Vec::new()
        } else {
            self.optional_parenthesized_list(Self::generic_option)?
        };
        if options.is_empty() {
            while keywords.contains(&self.peek_syntax(0)) {
                options.push(NamedOption { name: self.label()?, value: OptionValue::Absent });
            }
        }
        for option in options.iter_mut().filter(|option| option.name.text == "analyse") {
            option.name.text = "analyze".into();
        }
        Ok(options)
    }

    /// `name [value]`
    pub(super) fn generic_option(&mut self) -> Result<NamedOption> {
        let name = self.label()?;
        let value = match self.peek_syntax(0) {
            "," | ")" => OptionValue::Absent,
            "(" => OptionValue::List(self.parenthesized_list(Self::name_or_string)?),
            "*" => self.expect("*").map(|()| OptionValue::Star)?,
            _ => OptionValue::Text(self.option_text()?),
        };
        Ok(NamedOption { name, value })
    }

    /// `(name [= value], ...)`
    pub(super) fn definition_list(&mut self) -> Result<Vec<NamedOption>> {
        self.parenthesized_list(|parser| {
            let name = parser.option_name()?;
            let value =
                parser.optional("=", Self::option_text)?.map_or(OptionValue::Absent, OptionValue::Text);
            Ok(NamedOption { name, value })
        })
    }

    /// A name whose text keeps any dots.
    pub(super) fn option_name(&mut self) -> Result<Name> {
        let mut name = self.label()?;
        while let Some(part) = self.optional(".", Self::label)? {
            name.text.push('.');
            name.text += &part.text;
            name.span.end = part.span.end;
        }
        Ok(name)
    }

    pub(super) fn option_text(&mut self) -> Result<String> {
        if self.next_is_number() { self.number() } else { Ok(self.name_or_string()?.text) }
    }

    pub(super) fn name_or_string(&mut self) -> Result<Name> {
        if !self.next_is_string() {
            return self.label();
        }
        let start = self.position();
        Ok(Name { text: self.take_text(), span: self.span_from(start) })
    }
}
