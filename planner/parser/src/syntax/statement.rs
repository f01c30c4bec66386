//! Statements, and the details of those that a session runs itself.

use seine_types::{Result, err};

use super::{Change, DdlStatement, Expr, Name, QualifiedName, Query, TypeName, WithSource};

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Query(Box<Query>),
    Change(Box<Change>),
    Define(Box<DdlStatement>),
    Copy(Box<CopyStatement>),
    /// The old `EXPLAIN ANALYZE VERBOSE` is parsed as options too.
    Explain {
        options: Vec<NamedOption>,
        statement: Box<Statement>,
    },
    Transaction(TransactionControl),
    /// No values for `TO DEFAULT`. Special forms are parsed under their settings' names: `timezone`,
    /// `client_encoding` (SET NAMES), `search_path` (SET SCHEMA), `role` (NONE is `none`),
    /// `session_authorization` and `xmloption`. Names are in lower case, with any dots.
    Set {
        name: String,
        values: Vec<SetValue>,
        local: bool,
    },
    /// None for ALL.
    Reset(Option<String>),
    /// None for ALL. `SHOW TRANSACTION ISOLATION LEVEL` is `transaction_isolation`.
    Show(Option<String>),
    Discard(Discard),
    Prepare {
        name: Name,
        types: Vec<TypeName>,
        statement: Box<WithSource<Statement>>,
    },
    Execute {
        name: Name,
        arguments: Vec<Expr>,
    },
    /// None for ALL.
    Deallocate(Option<Name>),
    Declare(Box<DeclareCursor>),
    /// MOVE, if `skip`.
    Fetch {
        cursor: Name,
        direction: FetchDirection,
        skip: bool,
    },
    /// None for ALL.
    Close(Option<Name>),
    Lock {
        tables: Vec<QualifiedName>,
        mode: LockMode,
        nowait: bool,
    },
    /// ANALYZE alone, unless `vacuum`. The old keywords, such as FULL, are parsed as options.
    Vacuum {
        vacuum: bool,
        options: Vec<NamedOption>,
        tables: Vec<(QualifiedName, Vec<Name>)>,
    },
    /// Of a table or an index.
    Reindex(QualifiedName),
    Checkpoint,
    Backup {
        /// A folder on the server, or a URL.
        target: String,
        options: Vec<NamedOption>,
    },
    Listen(Name),
    /// None for `*`.
    Unlisten(Option<Name>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TransactionControl {
    /// `start` is true for START TRANSACTION, whose command tag differs.
    Begin {
        modes: TransactionModes,
        start: bool,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(Name),
    Release(Name),
    RollbackTo(Name),
    /// SET TRANSACTION
    Set(TransactionModes),
    /// SET SESSION CHARACTERISTICS AS TRANSACTION
    SetDefault(TransactionModes),
    /// SET CONSTRAINTS, with no names for ALL.
    SetConstraints {
        names: Vec<QualifiedName>,
        deferred: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionModes {
    pub isolation: Option<IsolationLevel>,
    pub read_only: Option<bool>,
    pub deferrable: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsolationLevel {
    ReadUncommitted,
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SetValue {
    /// A string, a keyword or an identifier.
    Text(String),
    /// As written, with any minus sign.
    Number(String),
    /// The string of `SET TIME ZONE INTERVAL '+02:00' HOUR TO MINUTE`.
    Interval(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    All,
    Plans,
    Sequences,
    Temporary,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeclareCursor {
    pub name: Name,
    pub binary: bool,
    pub scroll: Option<bool>,
    pub hold: bool,
    pub query: Query,
}

/// A count is never negative. ALL is `u64::MAX`, NEXT `Forward(1)` and LAST `Absolute(-1)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchDirection {
    Forward(u64),
    Backward(u64),
    Absolute(i64),
    Relative(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    AccessShare,
    RowShare,
    RowExclusive,
    ShareUpdateExclusive,
    Share,
    ShareRowExclusive,
    Exclusive,
    AccessExclusive,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CopyStatement {
    pub direction: CopyDirection,
    /// A file on the server; None for STDIN and STDOUT.
    pub file: Option<String>,
    /// The old syntax is translated: `CSV` becomes `format csv`.
    pub options: Vec<NamedOption>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CopyDirection {
    From {
        table: QualifiedName,
        columns: Vec<Name>,
        filter: Option<Expr>,
        /// `FROM SOURCE name`, in place of a file.
        source: Option<QualifiedName>,
    },
    /// A query, or a change with RETURNING. `COPY t (a) TO` is parsed as `SELECT a FROM t`, with `table`.
    To { statement: Statement, table: Option<QualifiedName> },
}

/// One of a list of options, as in COPY, EXPLAIN and `WITH (...)`.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedOption {
    /// With any prefix, as in `toast.fillfactor`.
    pub name: Name,
    pub value: OptionValue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OptionValue {
    Absent,
    /// A string, a number, a keyword or an identifier.
    Text(String),
    Star,
    List(Vec<Name>),
}

impl NamedOption {
    pub fn text(&self) -> Result<&str> {
        match &self.value {
            OptionValue::Text(text) => Ok(text),
            _ => Err(err!(SYNTAX_ERROR, "{} requires a parameter", self.name)),
        }
    }

    /// An option without a value is true.
    pub fn boolean(&self) -> Result<bool> {
        let text = match &self.value {
            OptionValue::Absent => return Ok(true),
            OptionValue::Text(text) => text.to_ascii_lowercase(),
            OptionValue::Star | OptionValue::List(_) => String::new(),
        };
        match text.as_str() {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => Err(err!(SYNTAX_ERROR, "{} requires a Boolean value", self.name)),
        }
    }
}
