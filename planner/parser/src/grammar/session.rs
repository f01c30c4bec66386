//! Statements about the session: transactions, settings, prepared statements, cursors and locks.

use seine_types::{Result, err};

use super::Parser;
use crate::lexer::Kind;
use crate::syntax::{
    DeclareCursor, Discard, FetchDirection, IsolationLevel, LockMode, Name, SetValue, Statement,
    TransactionControl, TransactionModes, TypeName,
};

const ISOLATION_LEVELS: &[(&str, IsolationLevel)] = &[
    ("read uncommitted", IsolationLevel::ReadUncommitted),
    ("read committed", IsolationLevel::ReadCommitted),
    ("repeatable read", IsolationLevel::RepeatableRead),
    ("serializable", IsolationLevel::Serializable),
];

/// Longer phrases come before their prefixes.
const LOCK_MODES: &[(&str, LockMode)] = &[
    ("access share", LockMode::AccessShare),
    ("row share", LockMode::RowShare),
    ("row exclusive", LockMode::RowExclusive),
    ("share update exclusive", LockMode::ShareUpdateExclusive),
    ("share row exclusive", LockMode::ShareRowExclusive),
    ("share", LockMode::Share),
    ("exclusive", LockMode::Exclusive),
    ("access exclusive", LockMode::AccessExclusive),
];

const DISCARDS: &[(&str, Discard)] = &[
    ("all", Discard::All),
    ("plans", Discard::Plans),
    ("sequences", Discard::Sequences),
    ("temp", Discard::Temporary),
    ("temporary", Discard::Temporary),
];

impl Parser<'_> {
    pub(super) fn session_statement(&mut self) -> Result<Statement> {
        if let Some(control) = self.transaction_control()? {
            return Ok(Statement::Transaction(control));
        }
        let rule: fn(&mut Self) -> Result<Statement> = match self.peek_syntax(0) {
            "set" => Self::set,
            "reset" => |parser| parser.setting_or_all().map(Statement::Reset),
            "show" => |parser| parser.setting_or_all().map(Statement::Show),
            "discard" => |parser| parser.expect_choice(DISCARDS).map(Statement::Discard),
            "prepare" => Self::prepare,
            "execute" => |parser| {
                Ok(Statement::Execute {
                    name: parser.name()?,
                    arguments: parser.optional_parenthesized_list(Self::expr)?,
                })
            },
            "deallocate" => |parser| {
                parser.consume("prepare");
                parser.name_or("all").map(Statement::Deallocate)
            },
            "declare" => Self::declare,
            "fetch" => |parser| parser.fetch(false),
            "move" => |parser| parser.fetch(true),
            "close" => |parser| parser.name_or("all").map(Statement::Close),
            "lock" => Self::lock,
            "vacuum" => |parser| parser.vacuum(true, &["full", "freeze", "verbose", "analyze", "analyse"]),
            "analyze" | "analyse" => |parser| parser.vacuum(false, &["verbose"]),
            "reindex" => Self::reindex,
            "checkpoint" => |_| Ok(Statement::Checkpoint),
            "backup" => |parser| {
                parser.expect("to")?;
                let target = parser.string()?;
                Ok(Statement::Backup { target, options: parser.storage_options()? })
            },
            "listen" => |parser| parser.name().map(Statement::Listen),
            "unlisten" => |parser| parser.name_or("*").map(Statement::Unlisten),
            _ => return Err(self.unexpected()),
        };
        self.skip(1);
        rule(self)
    }

    /// None for the word that stands for all names.
    fn name_or(&mut self, everything: &str) -> Result<Option<Name>> {
        if self.consume(everything) { Ok(None) } else { self.name().map(Some) }
    }

    fn transaction_control(&mut self) -> Result<Option<TransactionControl>> {
        const NOISE: &[&str] = &["work", "transaction"];
        Ok(Some(if self.consume("begin") {
            self.consume_any(NOISE);
            TransactionControl::Begin { modes: self.transaction_modes()?, start: false }
        } else if self.consume("start transaction") {
            TransactionControl::Begin { modes: self.transaction_modes()?, start: true }
        } else if self.consume_any(&["commit", "end"]) {
            self.consume_any(NOISE);
            TransactionControl::Commit { chain: self.and_chain() }
        } else if self.consume_any(&["rollback", "abort"]) {
            self.consume_any(NOISE);
            match self.optional("to", Self::savepoint_name)? {
                Some(name) => TransactionControl::RollbackTo(name),
                None => TransactionControl::Rollback { chain: self.and_chain() },
            }
        } else if self.consume("savepoint") {
            TransactionControl::Savepoint(self.name()?)
        } else if self.consume("release") {
            TransactionControl::Release(self.savepoint_name()?)
        } else if self.consume_any(&["set transaction", "set local transaction", "set session transaction"]) {
            self.reject_unsupported("SET TRANSACTION ", &["snapshot"])?;
            TransactionControl::Set(self.transaction_modes()?)
        } else if self.consume("set session characteristics as transaction") {
            TransactionControl::SetDefault(self.transaction_modes()?)
        } else if self.consume("set constraints") {
            let names = if self.consume("all") { Vec::new() } else { self.list(Self::qualified_name)? };
            TransactionControl::SetConstraints {
                names,
                deferred: self.expect_choice(&[("deferred", true), ("immediate", false)])?,
            }
        } else {
            return Ok(None);
        }))
    }

    fn and_chain(&mut self) -> bool {
        self.consume_choice(&[("and chain", true), ("and no chain", false)]).unwrap_or(false)
    }

    fn savepoint_name(&mut self) -> Result<Name> {
        if self.peek(1).kind != Kind::End && self.peek_syntax(1) != ";" {
            self.consume("savepoint");
        }
        self.name()
    }

    fn transaction_modes(&mut self) -> Result<TransactionModes> {
        let mut modes = TransactionModes::default();
        while !self.at_statement_end() {
            if modes != TransactionModes::default() {
                self.consume(",");
            }
            if self.consume("isolation level") {
                modes.isolation = Some(self.expect_choice(ISOLATION_LEVELS)?);
            } else if self.consume("read") {
                modes.read_only = Some(self.expect_choice(&[("only", true), ("write", false)])?);
            } else {
                modes.deferrable =
                    Some(self.expect_choice(&[("deferrable", true), ("not deferrable", false)])?);
            }
        }
        Ok(modes)
    }

    fn set(&mut self) -> Result<Statement> {
        let scoped =
            !self.next_is("session authorization") && !matches!(self.peek_syntax(1), "." | "=" | "to");
        let local = scoped && self.consume_choice(&[("local", true), ("session", false)]).unwrap_or(false);
        let (name, values) = self.setting()?;
        Ok(Statement::Set { name, values, local })
    }

    /// A setting's name and its new values, of which there are none for its default.
    pub(super) fn setting(&mut self) -> Result<(String, Vec<SetValue>)> {
        if self.consume("time zone") {
            return Ok(("timezone".into(), self.time_zone()?));
        }
        let special_forms = [
            ("names", "client_encoding"),
            ("schema", "search_path"),
            ("role", "role"),
            ("session authorization", "session_authorization"),
            ("xml option", "xmloption"),
        ];
        if !matches!(self.peek_syntax(1), "." | "=" | "to")
            && let Some(name) = self.consume_choice(&special_forms)
        {
            let default = self.consume("default") || (name == "client_encoding" && self.at_statement_end());
            return Ok((name.into(), if default { Vec::new() } else { vec![self.set_value()?] }));
        }
        let name = self.option_name()?.text.to_ascii_lowercase();
        self.reject_unsupported("SET ... ", &["from current"])?;
        self.expect_choice(&[("to", ()), ("=", ())])?;
        Ok((name, if self.consume("default") { Vec::new() } else { self.list(Self::set_value)? }))
    }

    fn time_zone(&mut self) -> Result<Vec<SetValue>> {
        if self.consume_any(&["default", "local"]) {
            return Ok(Vec::new());
        }
        if !self.consume("interval") {
            return Ok(vec![self.set_value()?]);
        }
        let mut ty = TypeName::builtin("interval", self.position());
        let mut offset = self.string()?;
        // A bare number counts the field that is named after it.
        if offset.parse::<f64>().is_ok() && self.next_is("hour") {
            offset += if self.next_is("hour to") { " minutes" } else { " hours" };
        }
        self.interval_fields(&mut ty)?;
        Ok(vec![SetValue::Interval(offset)])
    }

    fn set_value(&mut self) -> Result<SetValue> {
        if self.next_is_number() {
            self.number().map(SetValue::Number)
        } else if self.next_is_string() || matches!(self.peek_syntax(0), "true" | "false" | "on") {
            Ok(SetValue::Text(self.take_text()))
        } else {
            Ok(SetValue::Text(self.unreserved_name()?.text))
        }
    }

    pub(super) fn setting_or_all(&mut self) -> Result<Option<String>> {
        let special_forms = [
            ("all", None),
            ("time zone", Some("timezone")),
            ("transaction isolation level", Some("transaction_isolation")),
            ("session authorization", Some("session_authorization")),
        ];
        match self.consume_choice(&special_forms) {
            Some(name) => Ok(name.map(str::to_owned)),
            None => Ok(Some(self.option_name()?.text.to_ascii_lowercase())),
        }
    }

    fn prepare(&mut self) -> Result<Statement> {
        if self.next_is("transaction") && self.peek(1).kind == Kind::String {
            return Err(self.unsupported("PREPARE TRANSACTION"));
        }
        let name = self.name()?;
        let types = self.optional_parenthesized_list(Self::type_name)?;
        self.expect("as")?;
        Ok(Statement::Prepare { name, types, statement: Box::new(self.sourced(Self::query_or_change)?) })
    }

    fn declare(&mut self) -> Result<Statement> {
        let name = self.name()?;
        let mut binary = false;
        let mut scroll = None;
        while !self.consume("cursor") {
            if self.consume("binary") {
                binary = true;
            } else if !self.consume_any(&["insensitive", "asensitive"]) {
                let wanted = self.expect_choice(&[("scroll", true), ("no scroll", false)])?;
                if scroll.replace(wanted) == Some(!wanted) {
                    return Err(err!(INVALID_CURSOR_DEFINITION, "cannot specify both SCROLL and NO SCROLL"));
                }
            }
        }
        let hold = self.consume_choice(&[("with hold", true), ("without hold", false)]).unwrap_or(false);
        self.expect("for")?;
        Ok(Statement::Declare(Box::new(DeclareCursor { name, binary, scroll, hold, query: self.query()? })))
    }

    fn fetch(&mut self, skip: bool) -> Result<Statement> {
        // A last word is the cursor's name, even if it is `next` or `first`.
        let only_name = self.peek(1).kind == Kind::End || self.peek_syntax(1) == ";";
        let direction = if only_name { FetchDirection::Forward(1) } else { self.fetch_direction()? };
        self.consume_any(&["from", "in"]);
        Ok(Statement::Fetch { cursor: self.name()?, direction, skip })
    }

    fn fetch_direction(&mut self) -> Result<FetchDirection> {
        let single_rows = [
            ("next", FetchDirection::Forward(1)),
            ("prior", FetchDirection::Backward(1)),
            ("first", FetchDirection::Absolute(1)),
            ("last", FetchDirection::Absolute(-1)),
        ];
        if let Some(direction) = self.consume_choice(&single_rows) {
            return Ok(direction);
        }
        if self.consume("absolute") {
            return self.integer().map(FetchDirection::Absolute);
        }
        if self.consume("relative") {
            return self.integer().map(FetchDirection::Relative);
        }
        let mut backward = self.consume_choice(&[("forward", false), ("backward", true)]).unwrap_or(false);
        let mut count = 1;
        if self.consume("all") {
            count = u64::MAX;
        } else if self.next_is_number() {
            let signed: i64 = self.integer()?;
            backward ^= signed < 0;
            count = signed.unsigned_abs();
        }
        Ok(if backward { FetchDirection::Backward(count) } else { FetchDirection::Forward(count) })
    }

    fn lock(&mut self) -> Result<Statement> {
        self.consume("table");
        let tables = self.list(Self::relation)?;
        let mut mode = LockMode::AccessExclusive;
        if self.consume("in") {
            mode = self.expect_choice(LOCK_MODES)?;
            self.expect("mode")?;
        }
        Ok(Statement::Lock { tables, mode, nowait: self.consume("nowait") })
    }

    fn reindex(&mut self) -> Result<Statement> {
        self.utility_options(&[])?;
        self.reject_unsupported("REINDEX ", &["schema", "database", "system"])?;
        self.expect_choice(&[("table", ()), ("index", ())])?;
        self.consume("concurrently");
        self.qualified_name().map(Statement::Reindex)
    }

    fn vacuum(&mut self, vacuum: bool, keywords: &[&str]) -> Result<Statement> {
        let options = self.utility_options(keywords)?;
        let mut tables = Vec::new();
        if !self.at_statement_end() {
            tables = self.list(|parser| {
                Ok((parser.qualified_name()?, parser.optional_parenthesized_list(Self::name)?))
            })?;
        }
        Ok(Statement::Vacuum { vacuum, options, tables })
    }
}
