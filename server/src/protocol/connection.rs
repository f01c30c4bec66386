//! The message loop of a logged-in client.

use std::time::Instant;

use bytes::{Bytes, BytesMut};
use pgwire::messages::data::{FORMAT_CODE_BINARY, FORMAT_CODE_TEXT, NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
    TARGET_TYPE_BYTE_PORTAL, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;
use pgwire::messages::simplequery::Query;
use pgwire::messages::startup::{BackendKeyData, SecretKey};
use seine_engine::session::{Client, ExecuteOutcome, Format, ResultField, Session};
use seine_types::{Error, Oid, Result, SqlState, bail, err};

use super::decode::{self, Request};
use super::frontend::{Frontend, MAX_MESSAGE_BYTES, send_fatal};
use super::tag;

pub(super) struct Connection {
    frontend: Frontend,
    session: Session,
    /// A message of the extended protocol failed, so all up to the next Sync are dropped.
    skipping: bool,
    /// When the wait for the next message ends the session, and the error that says why.
    idle_limit: Option<(Instant, Error)>,
}

impl Connection {
    pub(super) fn new(frontend: Frontend, session: Session) -> Self {
        Self { frontend, session, skipping: false, idle_limit: None }
    }

    pub(super) fn run(mut self) {
        let outcome = self.handle_messages();
        let Self { mut frontend, session, .. } = self;
        // The session ends first, so its locks and its slot are free once the client sees the connection close.
        drop(session);
        if let Err(reason) = outcome {
            tracing::debug!("session ended: {reason}");
            let encoding = frontend.encoding();
            send_fatal(&mut frontend.stream, encoding, &reason);
        }
    }

    /// An error from here ends the connection.
    fn handle_messages(&mut self) -> Result<()> {
        let backend = self.session.backend().clone();
        self.frontend.report_settings();
        self.frontend
            .stream
            .send(&BackendKeyData::new(backend.id as i32, SecretKey::I32(backend.secret as i32)));
        self.ready()?;
        loop {
            let idle_limit = self.idle_limit.take();
            let (tag, body) = self.frontend.stream.read(MAX_MESSAGE_BYTES, &|| match &idle_limit {
                Some((deadline, error)) if Instant::now() >= *deadline => Err(error.clone()),
                _ => backend.check_open(),
            })?;
            let outcome = match tag {
                tag::TERMINATE => return Ok(()),
                tag::SYNC => self.session.sync(),
                // The rest of a COPY that has failed.
                tag::COPY_DATA | tag::COPY_DONE | tag::COPY_FAIL => continue,
                tag::QUERY
                | tag::PARSE
                | tag::BIND
                | tag::DESCRIBE
                | tag::EXECUTE
                | tag::CLOSE
                | tag::FLUSH
                | tag::FUNCTION_CALL
                    if self.skipping =>
                {
                    continue;
                }
                tag::QUERY => self.handle(body, Self::query),
                tag::PARSE => self.handle(body, Self::parse),
                tag::BIND => self.handle(body, Self::bind),
                tag::DESCRIBE => self.handle(body, Self::describe),
                tag::EXECUTE => self.handle(body, Self::execute),
                tag::CLOSE => self.handle(body, Self::close),
                tag::FLUSH => self.frontend.flush(),
                tag::FUNCTION_CALL => {
                    Err(err!(FEATURE_NOT_SUPPORTED, "fast-path function calls are not supported"))
                }
                _ => bail!(PROTOCOL_VIOLATION, "invalid frontend message type {tag}"),
            };
            self.skipping = outcome.is_err();
            if let Err(error) = outcome {
                self.fail(&error)?;
            }
            match tag {
                tag::QUERY | tag::SYNC | tag::FUNCTION_CALL => self.ready()?,
                _ if self.skipping => self.frontend.flush()?,
                _ => self.frontend.flush_if_full()?,
            }
        }
    }

    fn fail(&mut self, error: &Error) -> Result<()> {
        self.session.fail();
        self.session.backend().check_open()?;
        if let Some(reason) = self.frontend.stream.broken() {
            return Err(reason.clone());
        }
        let logged = [
            SqlState::INTERNAL_ERROR,
            SqlState::DATA_CORRUPTED,
            SqlState::IO_ERROR,
            SqlState::DISK_FULL,
            SqlState::INSUFFICIENT_RESOURCES,
        ];
        if logged.contains(&error.state()) {
            let session = self.session.backend().id;
            let query_id = self.session.query_id();
            tracing::error!(session, query_id, state = error.state().code(), "{error}");
        }
        self.frontend.error(error, self.session.source());
        Ok(())
    }

    fn ready(&mut self) -> Result<()> {
        self.skipping = false;
        self.frontend.ready(self.session.mark_idle())?;
        self.idle_limit = self.session.idle_limit().map(|(limit, error)| (Instant::now() + limit, error));
        super::thread_heap::release_free_pages();
        Ok(())
    }

    fn handle<M: Request>(&mut self, body: BytesMut, handler: fn(&mut Self, M) -> Result<()>) -> Result<()> {
        let message = decode::request(body, self.frontend.encoding())?;
        handler(self, message)
    }

    fn query(&mut self, message: Query) -> Result<()> {
        self.session.close_statement("");
        self.session.close_portal("");
        if self.session.query(&message.query, &mut self.frontend)? == 0 {
            self.session.sync()?;
            self.frontend.reply(&EmptyQueryResponse::new());
        }
        Ok(())
    }

    fn parse(&mut self, message: Parse) -> Result<()> {
        let oids: Vec<_> = message.type_oids.into_iter().map(Oid).collect();
        self.session.prepare(&message.name.unwrap_or_default(), &message.query, &oids)?;
        self.frontend.reply(&ParseComplete::new());
        Ok(())
    }

    fn bind(&mut self, message: Bind) -> Result<()> {
        let portal = message.portal_name.unwrap_or_default();
        let statement = message.statement_name.unwrap_or_default();
        let formats = formats_of(&message.parameter_format_codes)?;
        let result_formats = formats_of(&message.result_column_format_codes)?;
        let values = message.parameters;
        let prepared = self.session.statement(&statement)?;
        let given = values.len();
        let wanted = prepared.parameter_types.len();
        if formats.len() > 1 && formats.len() != given {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message has {} parameter formats but {given} parameters",
                formats.len()
            );
        }
        if given != wanted {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message supplies {given} parameters, but prepared statement \"{statement}\" requires {wanted}"
            );
        }
        let encoding = self.frontend.encoding();
        let mut arguments = Vec::with_capacity(given);
        for (position, (mut value, ty)) in values.into_iter().zip(&prepared.parameter_types).enumerate() {
            let format = formats.get(position).or(formats.first()).copied().unwrap_or_default();
            if let Some(bytes) = &mut value
                && encoding.converts(ty, format == Format::Binary)?
            {
                *bytes = Bytes::from(encoding.decode(bytes)?.into_owned());
            }
            arguments.push((format, value));
        }
        self.session.bind(&portal, prepared, &arguments, &result_formats)?;
        self.frontend.reply(&BindComplete::new());
        Ok(())
    }

    fn describe(&mut self, message: Describe) -> Result<()> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            TARGET_TYPE_BYTE_STATEMENT => {
                let prepared = self.session.statement(&name)?;
                let oids = prepared.parameter_oids.iter().map(|oid| oid.0).collect();
                self.frontend.stream.send(&ParameterDescription::new(oids));
                describe_result(&mut self.frontend, self.session.fields(&prepared).as_deref());
            }
            TARGET_TYPE_BYTE_PORTAL => {
                describe_result(&mut self.frontend, self.session.portal_fields(&name)?)
            }
            other => bail!(PROTOCOL_VIOLATION, "invalid DESCRIBE message subtype {other}"),
        }
        Ok(())
    }

    fn execute(&mut self, message: Execute) -> Result<()> {
        let portal = message.name.unwrap_or_default();
        let limit = if message.max_rows > 0 { message.max_rows.unsigned_abs().into() } else { u64::MAX };
        match self.session.execute(&portal, limit, &mut self.frontend)? {
            ExecuteOutcome::Complete(tag) => self.frontend.complete(&tag),
            ExecuteOutcome::Suspended => self.frontend.reply(&PortalSuspended::new()),
            ExecuteOutcome::Empty => self.frontend.reply(&EmptyQueryResponse::new()),
        }
        Ok(())
    }

    fn close(&mut self, message: Close) -> Result<()> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            TARGET_TYPE_BYTE_STATEMENT => self.session.close_statement(&name),
            TARGET_TYPE_BYTE_PORTAL => self.session.close_portal(&name),
            other => bail!(PROTOCOL_VIOLATION, "invalid CLOSE message subtype {other}"),
        }
        self.frontend.reply(&CloseComplete::new());
        Ok(())
    }
}

fn describe_result(frontend: &mut Frontend, fields: Option<&[ResultField]>) {
    match fields {
        Some(fields) => frontend.describe(fields),
        None => frontend.reply(&NoData::new()),
    }
}

fn formats_of(codes: &[i16]) -> Result<Vec<Format>> {
    let format = |&code| match code {
        FORMAT_CODE_TEXT => Ok(Format::Text),
        FORMAT_CODE_BINARY => Ok(Format::Binary),
        _ => Err(err!(INVALID_PARAMETER_VALUE, "unsupported format code: {}", code as u16)),
    };
    codes.iter().map(format).collect()
}
