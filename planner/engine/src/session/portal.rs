//! Portals: statements with their parameters, which a client runs all at once or some rows at a time.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use seine_parser::syntax::{DeclareCursor, FetchDirection, Name, Statement};
use seine_types::{Error, Result, Value, bail, err};

use super::cursor::{self, Cursor, Scroll};
use super::rows::ResultRows;
use super::run::{StatementCall, StatementResult};
use super::running::RunningStatement;
use super::{Client, Format, Prepared, ResultField, Session};
use crate::context::CursorInfo;
use crate::write;

const MAX_PORTALS: usize = 10_000;

pub(super) struct Portal {
    pub(super) fields: Option<Vec<ResultField>>,
    state: PortalState,
    /// The transaction's epoch when it was made; `None` once it has outlived that transaction.
    epoch: Option<u64>,
    info: Arc<CursorInfo>,
    /// Its statement's record, which stays open while it has rows to give.
    running: Option<Rc<RunningStatement>>,
}

enum PortalState {
    Ready(Arc<Prepared>, Vec<Value>),
    /// The protocol has sent some or all of its rows.
    Sending(ResultRows),
    /// FETCH moves through its rows.
    Cursor(Rc<RefCell<Cursor>>),
    /// It is running, has failed, or had no rows and has run.
    Finished,
}

/// How far an Execute got.
#[derive(Debug)]
pub enum ExecuteOutcome {
    /// The command tag.
    Complete(String),
    Suspended,
    Empty,
}

impl Session {
    /// The protocol's Bind. Text is already UTF-8. `formats` are for the result: none, one for all
    /// columns, or one for each.
    pub fn bind(
        &mut self,
        name: &str,
        prepared: Arc<Prepared>,
        arguments: &[(Format, Option<Bytes>)],
        formats: &[Format],
    ) -> Result<()> {
        self.start_clock();
        self.run_cancellable(|session| {
            session.check_not_aborted(prepared.statement.as_ref())?;
            let parameters = session.read_parameters(name, &prepared, arguments)?;
            let mut fields = session.fields(&prepared);
            let columns = fields.as_deref_mut().unwrap_or_default();
            if formats.len() > 1 && formats.len() != columns.len() {
                let formats = formats.len();
                let columns = columns.len();
                bail!(
                    PROTOCOL_VIOLATION,
                    "bind message has {formats} result formats but query has {columns} columns"
                );
            }
            for (position, field) in columns.iter_mut().enumerate() {
                field.format = formats.get(position).or(formats.first()).copied().unwrap_or_default();
            }
            session.close_portal("");
            let info = CursorInfo {
                name: name.to_owned(),
                statement: prepared.text.clone(),
                hold: false,
                binary: false,
                scroll: false,
                created_micros: session.statement_micros,
            };
            session.add_portal(info, fields, PortalState::Ready(prepared, parameters))
        })
    }

    fn read_parameters(
        &mut self,
        portal: &str,
        prepared: &Prepared,
        arguments: &[(Format, Option<Bytes>)],
    ) -> Result<Vec<Value>> {
        if arguments.is_empty() {
            return Ok(Vec::new());
        }
        let mut state = self.statement_state()?;
        state.snapshot = state.transaction.latest()?;
        let context = state.into_context();
        let read = |(position, ((format, bytes), ty)): (usize, (&(Format, Option<Bytes>), _))| {
            let value = match (format, bytes) {
                (_, None) => return Ok(Value::Null),
                (Format::Binary, Some(bytes)) => seine_types::parse_binary(bytes, ty, &context),
                (Format::Text, Some(bytes)) => match str::from_utf8(bytes) {
                    Ok(text) if !text.contains('\0') => seine_types::parse_text(text, ty, &context),
                    _ => {
                        Err(err!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\""))
                    }
                },
            };
            value.map_err(|error| match portal {
                "" => error.context(format!("unnamed portal parameter ${}", position + 1)),
                _ => error.context(format!("portal \"{portal}\" parameter ${}", position + 1)),
            })
        };
        arguments.iter().zip(&prepared.parameter_types).enumerate().map(read).collect()
    }

    fn add_portal(
        &mut self,
        info: CursorInfo,
        fields: Option<Vec<ResultField>>,
        state: PortalState,
    ) -> Result<()> {
        let info = Arc::new(info);
        let name = &info.name;
        if self.portals.contains_key(name) {
            bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        if self.portals.len() >= MAX_PORTALS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a session can hold at most {MAX_PORTALS} cursors");
        }
        let epoch = Some(self.begin()?.epoch);
        if !name.is_empty() {
            let mut listed = self.backend.cursors.lock();
            listed.retain(|info| info.strong_count() > 0);
            listed.push(Arc::downgrade(&info));
        }
        self.portals
            .insert(name.clone(), Portal { fields, state, epoch, info, running: self.running.clone() });
        Ok(())
    }

    /// The columns of a portal's result, if it has one.
    pub fn portal_fields(&self, name: &str) -> Result<Option<&[ResultField]>> {
        self.portals.get(name).map(|portal| portal.fields.as_deref()).ok_or_else(|| no_portal("portal", name))
    }

    /// The protocol's Execute, which sends at most `limit` rows.
    pub fn execute(&mut self, name: &str, limit: u64, client: &mut dyn Client) -> Result<ExecuteOutcome> {
        let running = self.portals.get(name).and_then(|portal| match &portal.state {
            PortalState::Ready(prepared, _) => {
                Some(self.start_record(prepared.statement.as_ref()?, &prepared.text))
            }
            _ => portal.running.clone(),
        });
        let Some(running) = running else { return self.advance(name, limit, client) };
        let progress =
            self.run_recorded(&running, Instant::now(), |session| session.advance(name, limit, client));
        if let Ok(ExecuteOutcome::Complete(tag)) = &progress {
            running.query.count_tag(tag);
        }
        if let Some(portal) = self.portals.get_mut(name) {
            portal.running = matches!(progress, Ok(ExecuteOutcome::Suspended)).then_some(running);
        }
        progress
    }

    fn advance(&mut self, name: &str, limit: u64, client: &mut dyn Client) -> Result<ExecuteOutcome> {
        self.run_cancellable(|session| {
            let Some(portal) = session.portals.get_mut(name) else {
                session.check_not_aborted(None)?;
                return Err(no_portal("portal", name));
            };
            let mut rows = match mem::replace(&mut portal.state, PortalState::Finished) {
                PortalState::Ready(prepared, parameters) => {
                    session.wants_first_rows = limit < u64::MAX;
                    let outcome = session.start(name, &prepared, &parameters, client);
                    session.wants_first_rows = false;
                    match outcome? {
                        Some(StatementResult::Rows(rows)) => rows,
                        Some(StatementResult::Done(tag)) => return Ok(ExecuteOutcome::Complete(tag)),
                        None => return Ok(ExecuteOutcome::Empty),
                    }
                }
                PortalState::Sending(rows) => rows,
                PortalState::Cursor(cursor) => {
                    portal.state = PortalState::Cursor(cursor.clone());
                    cursor::fetch(&cursor, FetchDirection::Forward(limit), "SELECT")
                }
                PortalState::Finished => {
                    bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run")
                }
            };
            session.check_not_aborted(None)?;
            session.resume(&rows.context)?;
            let sent = rows.send(limit, client)?;
            let progress = if sent == limit {
                ExecuteOutcome::Suspended
            } else {
                ExecuteOutcome::Complete(rows.tag(sent))
            };
            if let Some(portal) =
                session.portals.get_mut(name).filter(|portal| matches!(portal.state, PortalState::Finished))
            {
                portal.state = PortalState::Sending(rows);
            }
            Ok(progress)
        })
    }

    /// Runs a portal's statement, and holds it to the columns that the client was promised.
    fn start(
        &mut self,
        name: &str,
        prepared: &Prepared,
        parameters: &[Value],
        client: &mut dyn Client,
    ) -> Result<Option<StatementResult>> {
        let Some(statement) = &prepared.statement else { return Ok(None) };
        self.source = prepared.text.clone();
        let call = StatementCall {
            statement,
            text: &prepared.text,
            types: &prepared.parameter_types,
            parameters,
            plans: prepared.plans.as_ref(),
        };
        let mut outcome = self.run(call, client)?;
        if let StatementResult::Rows(rows) = &mut outcome {
            let expected = self.portal_fields(name)?.unwrap_or_default();
            rows.require_same_columns(expected)?;
            rows.fields.iter_mut().zip(expected).for_each(|(field, expected)| field.format = expected.format);
        }
        Ok(Some(outcome))
    }

    pub fn close_portal(&mut self, name: &str) {
        self.portals.remove(name);
    }

    pub(super) fn declare(&mut self, declaration: &DeclareCursor, call: StatementCall<'_>) -> Result<()> {
        let DeclareCursor { name, binary, scroll, hold, query } = declaration;
        if !hold {
            self.require_block("DECLARE CURSOR")?;
        }
        let (bound, context) = write::bind_and_lock(query, call.types, &self.context(call)?)?;
        let mut rows = ResultRows::on_demand(bound, context)?;
        if *binary {
            rows.fields.iter_mut().for_each(|field| field.format = Format::Binary);
        }
        let fields = Some(rows.fields.clone());
        let scroll = match scroll {
            Some(true) => Scroll::Always,
            Some(false) => Scroll::Never,
            None => Scroll::WhileSmall,
        };
        let info = CursorInfo {
            name: name.text.clone(),
            statement: call.text.into(),
            hold: *hold,
            binary: *binary,
            scroll: scroll != Scroll::Never,
            created_micros: self.statement_micros,
        };
        self.add_portal(info, fields, PortalState::Cursor(Cursor::open(rows, scroll)))
    }

    /// FETCH, or MOVE if `skip`.
    pub(super) fn fetch(
        &mut self,
        name: &Name,
        direction: FetchDirection,
        skip: bool,
    ) -> Result<StatementResult> {
        let mut rows = cursor::fetch(&self.cursor(&name.text)?, direction, "FETCH");
        self.resume(&rows.context)?;
        if skip {
            let count =
                rows.batches.try_fold(0, |count, batch| batch.map(|batch| count + batch.num_rows()))?;
            return Ok(StatementResult::Done(format!("MOVE {count}")));
        }
        // The rows are written under today's settings, not those of the DECLARE.
        rows.context = Arc::new(rows.context.with_latest_settings());
        Ok(StatementResult::Rows(rows))
    }

    /// A portal that the protocol made becomes a cursor when SQL first fetches from it.
    fn cursor(&mut self, name: &str) -> Result<Rc<RefCell<Cursor>>> {
        let portal = self.portals.get_mut(name).ok_or_else(|| no_portal("cursor", name))?;
        let cursor = match mem::replace(&mut portal.state, PortalState::Finished) {
            PortalState::Cursor(cursor) => cursor,
            PortalState::Sending(rows) => Cursor::open(rows, Scroll::Never),
            PortalState::Ready(prepared, parameters) => {
                let Some(statement @ Statement::Query(query)) = &prepared.statement else {
                    bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" is not a query");
                };
                let types = &prepared.parameter_types;
                let context = self.context(StatementCall {
                    statement,
                    text: &prepared.text,
                    types,
                    parameters: &parameters,
                    plans: None,
                })?;
                let (bound, context) =
                    write::bind_and_lock(query, types, &context).map_err(Error::without_position)?;
                Cursor::open(ResultRows::on_demand(bound, context)?, Scroll::Never)
            }
            PortalState::Finished => {
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run")
            }
        };
        if let Some(portal) = self.portals.get_mut(name) {
            portal.state = PortalState::Cursor(cursor.clone());
        }
        Ok(cursor)
    }

    pub(super) fn close_cursor(&mut self, name: Option<&Name>) -> Result<&'static str> {
        let Some(name) = name else {
            self.portals.clear();
            return Ok("CLOSE CURSOR ALL");
        };
        self.portals.remove(&name.text).ok_or_else(|| no_portal("cursor", &name.text))?;
        Ok("CLOSE CURSOR")
    }

    /// Closes the portals that the current transaction has made since a savepoint, or since 0.
    pub(super) fn close_portals_since(&mut self, epoch: u64) {
        self.portals.retain(|_, portal| portal.epoch.is_none_or(|made| made < epoch));
    }

    /// Reads the rest of each new WITH HOLD cursor, so that it needs its transaction no more.
    pub(super) fn fill_held_cursors(&self) -> Result<()> {
        for portal in self.portals.values().filter(|portal| portal.info.hold && portal.epoch.is_some()) {
            if let PortalState::Cursor(cursor) = &portal.state {
                self.resume(&cursor.borrow().context)?;
                cursor.borrow_mut().fill()?;
            }
        }
        Ok(())
    }

    pub(super) fn close_portals_at_commit(&mut self) {
        self.portals.retain(|_, portal| portal.info.hold);
        self.portals.values_mut().for_each(|portal| portal.epoch = None);
    }
}

fn no_portal(noun: &str, name: &str) -> Error {
    err!(INVALID_CURSOR_NAME, "{noun} \"{name}\" does not exist")
}
