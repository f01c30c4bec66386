//! The message loop of a logged-in client.

use std::time::Instant;

use bytes::{BufMut, Bytes};
use seine_engine::session::{Client, Field, Format, Progress, Session};
use seine_types::{Error, Oid, Result, SqlState, bail, err};

use super::link::{Link, MAX_MESSAGE_BYTES, say_farewell};
use super::wire::Body;

pub(super) struct Connection {
    link: Link,
    session: Session,
    /// A message of the extended protocol failed, so all up to the next Sync are dropped.
    skipping: bool,
    /// When the wait for the next message ends the session, and the error that says why.
    idle_limit: Option<(Instant, Error)>,
}

impl Connection {
    pub(super) fn new(link: Link, session: Session) -> Self {
        Self { link, session, skipping: false, idle_limit: None }
    }

    pub(super) fn run(mut self) {
        let outcome = self.converse();
        let Self { mut link, session, .. } = self;
        let id = session.backend().id;
        // Whoever sees the connection close may count on its locks and its place being free.
        drop(session);
        if let Err(reason) = outcome {
            tracing::debug!(session = id, "session ended: {reason}");
            let encoding = link.encoding();
            say_farewell(&mut link.wire, encoding, &reason);
        }
    }

    /// An error from here ends the connection.
    fn converse(&mut self) -> Result<()> {
        let backend = self.session.backend().clone();
        self.link.report_settings();
        self.link.wire.send(b'K', |out| {
            out.put_u32(backend.id);
            out.put_u32(backend.secret);
        });
        self.ready()?;
        loop {
            let idle_limit = self.idle_limit.take();
            let (tag, body) = self.link.wire.read(MAX_MESSAGE_BYTES, &|| match &idle_limit {
                Some((deadline, error)) if Instant::now() >= *deadline => Err(error.clone()),
                _ => backend.check_open(),
            })?;
            let outcome = match tag {
                b'X' => return Ok(()),
                b'S' => self.session.sync(),
                // The rest of a COPY that has failed.
                b'd' | b'c' | b'f' => continue,
                b'Q' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' | b'F' if self.skipping => continue,
                b'Q' => self.query(body),
                b'P' => self.parse(body),
                b'B' => self.bind(body),
                b'D' => self.describe(body),
                b'E' => self.execute(body),
                b'C' => self.close(body),
                b'H' => self.link.flush(),
                b'F' => Err(err!(FEATURE_NOT_SUPPORTED, "fast-path function calls are not supported")),
                _ => bail!(PROTOCOL_VIOLATION, "invalid frontend message type {tag}"),
            };
            self.skipping = outcome.is_err();
            if let Err(error) = outcome {
                self.fail(&error)?;
            }
            match tag {
                b'Q' | b'S' | b'F' => self.ready()?,
                _ if self.skipping => self.link.flush()?,
                _ => self.link.flush_if_full()?,
            }
        }
    }

    fn fail(&mut self, error: &Error) -> Result<()> {
        self.session.fail();
        self.session.backend().check_open()?;
        if let Some(reason) = self.link.wire.broken() {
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
            let (session, query_id) = (self.session.backend().id, self.session.query_id());
            tracing::error!(session, query_id, state = error.state().code(), "{error}");
        }
        self.link.error(error, self.session.source());
        Ok(())
    }

    fn ready(&mut self) -> Result<()> {
        self.skipping = false;
        self.link.ready(self.session.rest())?;
        self.idle_limit = self.session.idle_limit().map(|(limit, error)| (Instant::now() + limit, error));
        Ok(())
    }

    fn text(&self, body: &mut Body) -> Result<String> {
        Ok(self.link.encoding().decode(&body.string()?)?.into_owned())
    }

    fn query(&mut self, mut body: Body) -> Result<()> {
        let text = self.text(&mut body)?;
        body.end()?;
        self.session.close_statement("");
        self.session.close_portal("");
        if self.session.query(&text, &mut self.link)? == 0 {
            self.session.sync()?;
            self.link.signal(b'I');
        }
        Ok(())
    }

    fn parse(&mut self, mut body: Body) -> Result<()> {
        let (name, text) = (self.text(&mut body)?, self.text(&mut body)?);
        let oids = body.list(|body| Ok(Oid(body.i32()? as u32)))?;
        body.end()?;
        self.session.prepare(&name, &text, &oids)?;
        self.link.signal(b'1');
        Ok(())
    }

    fn bind(&mut self, mut body: Body) -> Result<()> {
        let (portal, statement) = (self.text(&mut body)?, self.text(&mut body)?);
        let (formats, values, result_formats) =
            (body.list(format)?, body.list(Body::counted)?, body.list(format)?);
        body.end()?;
        let prepared = self.session.statement(&statement)?;
        let (given, wanted) = (values.len(), prepared.parameter_types.len());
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
        let encoding = self.link.encoding();
        let mut arguments = Vec::with_capacity(given);
        for (position, (mut value, ty)) in values.into_iter().zip(&prepared.parameter_types).enumerate() {
            let format = formats.get(position).or(formats.first()).copied().unwrap_or_default();
            if let Some(bytes) = &mut value
                && encoding.converts(ty, format)?
            {
                *bytes = Bytes::from(encoding.decode(bytes)?.into_owned());
            }
            arguments.push((format, value));
        }
        self.session.bind(&portal, prepared, &arguments, &result_formats)?;
        self.link.signal(b'2');
        Ok(())
    }

    fn describe(&mut self, mut body: Body) -> Result<()> {
        let (kind, name) = (body.u8()?, self.text(&mut body)?);
        body.end()?;
        match kind {
            b'S' => {
                let prepared = self.session.statement(&name)?;
                self.link.wire.send(b't', |out| {
                    out.put_u16(prepared.parameter_oids.len() as u16);
                    prepared.parameter_oids.iter().for_each(|oid| out.put_u32(oid.0));
                });
                describe_result(&mut self.link, self.session.fields(&prepared).as_deref());
            }
            b'P' => describe_result(&mut self.link, self.session.portal_fields(&name)?),
            _ => bail!(PROTOCOL_VIOLATION, "invalid DESCRIBE message subtype {kind}"),
        }
        Ok(())
    }

    fn execute(&mut self, mut body: Body) -> Result<()> {
        let (portal, limit) = (self.text(&mut body)?, body.i32()?);
        body.end()?;
        let limit = if limit > 0 { limit.unsigned_abs().into() } else { u64::MAX };
        match self.session.execute(&portal, limit, &mut self.link)? {
            Progress::Complete(tag) => self.link.complete(&tag),
            Progress::Suspended => self.link.signal(b's'),
            Progress::Empty => self.link.signal(b'I'),
        }
        Ok(())
    }

    fn close(&mut self, mut body: Body) -> Result<()> {
        let (kind, name) = (body.u8()?, self.text(&mut body)?);
        body.end()?;
        match kind {
            b'S' => self.session.close_statement(&name),
            b'P' => self.session.close_portal(&name),
            _ => bail!(PROTOCOL_VIOLATION, "invalid CLOSE message subtype {kind}"),
        }
        self.link.signal(b'3');
        Ok(())
    }
}

fn describe_result(link: &mut Link, fields: Option<&[Field]>) {
    match fields {
        Some(fields) => link.describe(fields),
        None => link.signal(b'n'),
    }
}

fn format(body: &mut Body) -> Result<Format> {
    match body.u16()? {
        0 => Ok(Format::Text),
        1 => Ok(Format::Binary),
        code => bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}"),
    }
}
