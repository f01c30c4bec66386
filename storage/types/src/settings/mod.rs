//! A session's settings: what SET changes and SHOW reads.
//!
//! Every setting is declared once, in `table`. Its value is kept as the text that SHOW gives, and
//! those that change behaviour also have a typed field here. A [`Settings`] is never changed once
//! it is shared, so a statement keeps the one it started with and a rollback is an assignment.

mod table;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

pub use table::{Access, DEFINITIONS, Definition};
pub use values::Kind;

use crate::{Encoding, Error, Oid, Result, bail, err};

#[derive(Clone, Debug)]
pub struct Settings {
    pub time_zone: TimeZone,
    pub(crate) date_style: DateStyle,
    pub date_order: DateOrder,
    pub(crate) interval_style: IntervalStyle,
    pub(crate) extra_float_digits: i32,
    pub(crate) bytea_output: ByteaOutput,
    pub client_encoding: Encoding,
    /// How many threads one statement may keep busy; at least 1.
    pub threads: usize,
    /// The most rows in a batch; at least 1.
    pub batch_rows: usize,
    /// A pipeline gets another thread for each this many rows; at least 1.
    pub morsel_rows: usize,
    /// An operator that can spill does so once it holds this much. Zero leaves that to `memory_limit`.
    pub operator_memory_bytes: usize,
    /// The most that a statement's scratch files may take.
    pub temp_file_bytes: u64,
    /// Seconds, seconds and a count. Zero stands for the server's setting.
    pub tcp_keepalives_idle: u32,
    pub tcp_keepalives_interval: u32,
    pub tcp_keepalives_count: u32,
    pub use_indexes: bool,
    /// Whether the optimizer may make the rewrites that only bear on speed.
    pub rewrites: bool,

    /// Whether statements enter the history.
    pub history: bool,
    pub spatial_strategy: SpatialStrategy,
    pub distributed: Distributed,
    /// How many rows a statement must read for `Distributed::Auto` to give it to the workers.
    /// `None` leaves the choice to an estimate.
    pub distributed_rows: Option<u64>,
    /// Schema names, with `$user` not yet replaced.
    pub search_path: Vec<String>,
    pub client_min_messages: Severity,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub idle_session_timeout: Option<Duration>,
    pub read_only: bool,
    /// The roles that `session_authorization` and `role` name. Only the session can look them up.
    pub session_user: Oid,
    pub user: Oid,
    /// What SHOW gives, by position in `DEFINITIONS`.
    texts: Vec<Arc<str>>,
    /// Applications' own settings, whose names have a dot.
    custom: BTreeMap<String, Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateStyle {
    Iso,
    Sql,
    Postgres,
    German,
}

/// The order of a date's fields where the text does not settle it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    Mdy,
    Dmy,
    Ymd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalStyle {
    Postgres,
    PostgresVerbose,
    SqlStandard,
    Iso8601,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteaOutput {
    Hex,
    Escape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpatialStrategy {
    Auto,
    Grid,
    Index,
    NestedLoop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distributed {
    Auto,
    On,
    Off,
}

/// How much a message to the client matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
    Error,
    /// Ends the connection.
    Fatal,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            time_zone: TimeZone::UTC,
            date_style: DateStyle::Iso,
            date_order: DateOrder::Mdy,
            interval_style: IntervalStyle::Postgres,
            extra_float_digits: 1,
            bytea_output: ByteaOutput::Hex,
            client_encoding: Encoding::Utf8,
            threads: 1,
            batch_rows: 16_384,
            morsel_rows: 100_000,
            operator_memory_bytes: 0,
            temp_file_bytes: u64::MAX,
            tcp_keepalives_idle: 0,
            tcp_keepalives_interval: 0,
            tcp_keepalives_count: 0,
            use_indexes: true,
            rewrites: true,
            history: true,
            spatial_strategy: SpatialStrategy::Auto,
            distributed: Distributed::Auto,
            distributed_rows: None,
            search_path: vec!["$user".into(), "public".into()],
            client_min_messages: Severity::Notice,
            statement_timeout: None,
            lock_timeout: None,
            idle_in_transaction_timeout: None,
            idle_session_timeout: None,
            read_only: false,
            session_user: Oid::default(),
            user: Oid::default(),
            texts: DEFINITIONS.iter().map(|definition| definition.default.into()).collect(),
            custom: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// The same, but values are printed in the default styles, which read back exactly under any settings.
    pub fn with_exact_output(&self) -> Self {
        Self {
            date_style: DateStyle::Iso,
            interval_style: IntervalStyle::Postgres,
            extra_float_digits: 1,
            bytea_output: ByteaOutput::Hex,
            ..self.clone()
        }
    }

    /// The value as SHOW gives it. Names ignore case.
    pub fn get(&self, name: &str) -> Result<&str> {
        match Definition::position(name) {
            Some(position) => Ok(&self.texts[position]),
            None => self.custom.get(&name.to_lowercase()).map(|text| &**text).ok_or_else(|| unknown(name)),
        }
    }

    /// Every declared setting with its value.
    pub fn all(&self) -> impl Iterator<Item = (&'static Definition, &str)> {
        DEFINITIONS.iter().zip(self.texts.iter().map(|text| &**text))
    }

    /// Changes a setting on a user's behalf.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match Definition::position(name).map(|position| &DEFINITIONS[position]) {
            Some(definition) if definition.access == Access::Fixed => {
                bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{}\" cannot be changed", definition.name)
            }
            Some(_) => self.assign(name, value),
            None if name.contains('.') && !name.to_lowercase().starts_with("seine.") => {
                self.custom.insert(name.to_lowercase(), value.into());
                Ok(())
            }
            None => Err(unknown(name)),
        }
    }

    /// Changes a declared setting on the server's behalf, even one that users cannot change.
    pub fn assign(&mut self, name: &str, value: &str) -> Result<()> {
        let position = Definition::position(name).ok_or_else(|| unknown(name))?;
        let definition = &DEFINITIONS[position];
        let text = definition.kind.canonical(definition.name, value, self)?;
        (definition.apply)(self, &text)?;
        self.texts[position] = text.into();
        Ok(())
    }

    /// `defaults`, but applications' own settings stay known, with empty values, as in PostgreSQL.
    pub fn reset_all(&self, defaults: &Settings) -> Settings {
        let mut settings = defaults.clone();
        for name in self.custom.keys() {
            settings.custom.entry(name.clone()).or_default();
        }
        settings
    }

    /// The settings whose changes the protocol reports, with their values.
    pub fn reported(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.all().filter(|(definition, _)| definition.reported).map(|(setting, text)| (setting.name, text))
    }
}

fn unknown(name: &str) -> Error {
    err!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
}
