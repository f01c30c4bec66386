//! What a logged-in client is sent: rows, notices, errors and changed settings, and COPY both ways.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::{BufMut, Bytes};
use seine_engine::StatementContext;
use seine_engine::session::{Backend, Client, CopyIn, CopyOut, Field, Format, RESULT_TYPE_CHANGED, Status};
use seine_types::settings::{Settings, Severity};
use seine_types::{ColumnOutput, Error, ErrorFields, Result, bail};

use super::encoding::Encoding;
use super::wire::{Wire, lost, put_string};
use crate::copy::{self, Channel};
use crate::objects::S3;

/// The longest message in either direction, as in PostgreSQL.
pub(super) const MAX_MESSAGE_BYTES: usize = (1 << 30) - 1;

pub(super) struct Link {
    pub(super) wire: Wire,
    backend: Arc<Backend>,
    s3: Arc<S3>,
    /// The settings as the client last heard of them.
    reported: Option<Arc<Settings>>,
    /// Whether the COPY in progress sends to the client.
    copying_out: bool,
}

impl Link {
    pub(super) fn new(wire: Wire, backend: &Arc<Backend>, s3: &Arc<S3>) -> Self {
        Self { wire, backend: backend.clone(), s3: s3.clone(), reported: None, copying_out: false }
    }

    pub(super) fn encoding(&self) -> Encoding {
        Encoding::named(self.backend.settings().client_encoding)
    }

    /// Sends a message that has no body.
    pub(super) fn signal(&mut self, tag: u8) {
        self.send_notices();
        self.wire.send(tag, |_| {});
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.wire.flush(&|| self.backend.check_running())
    }

    pub(super) fn flush_if_full(&mut self) -> Result<()> {
        self.wire.flush_if_full(&|| self.backend.check_running())
    }

    /// `source` is the text that the error's position is in.
    pub(super) fn error(&mut self, error: &Error, source: &str) {
        self.send_notices();
        let encoding = self.encoding();
        report(&mut self.wire, encoding, Severity::Error, error, source);
    }

    pub(super) fn report_settings(&mut self) {
        let settings = self.backend.settings();
        let before = self.reported.replace(settings.clone());
        if before.as_ref().is_some_and(|before| Arc::ptr_eq(before, &settings)) {
            return;
        }
        let encoding = self.encoding();
        let mut old = before.iter().flat_map(|before| before.reported());
        for (name, value) in settings.reported().filter(|new| old.next() != Some(*new)) {
            self.wire.send(b'S', |out| {
                put_string(out, name.as_bytes());
                put_string(out, &encoding.encode_lossy(value));
            });
        }
    }

    /// Ends a response.
    pub(super) fn ready(&mut self, status: Status) -> Result<()> {
        self.send_notices();
        self.report_settings();
        let letter = match status {
            Status::Idle => b'I',
            Status::InTransaction => b'T',
            Status::Failed => b'E',
        };
        self.wire.send(b'Z', |out| out.put_u8(letter));
        self.flush()
    }

    fn send_notices(&mut self) {
        for (severity, notice) in self.backend.take_notices() {
            let encoding = self.encoding();
            report(&mut self.wire, encoding, severity, &notice, "");
        }
    }

    fn begin_copy(&mut self, tag: u8, binary: bool, columns: usize) {
        self.send_notices();
        self.wire.send(tag, |out| {
            out.put_u8(binary.into());
            out.put_u16(columns as u16);
            (0..columns).for_each(|_| out.put_u16(binary.into()));
        });
    }
}

impl Client for Link {
    fn describe(&mut self, fields: &[Field]) {
        self.send_notices();
        let encoding = self.encoding();
        self.wire.send(b'T', |out| {
            out.put_u16(fields.len() as u16);
            for Field { name, ty, type_oid, origin, format } in fields {
                let (relation, number) = origin.unwrap_or_default();
                put_string(out, &encoding.encode_lossy(name));
                out.put_u32(relation.0);
                out.put_i16(number);
                out.put_u32(type_oid.0);
                out.put_i16(seine_types::length(ty));
                out.put_i32(seine_types::modifier(ty));
                out.put_u16((*format == Format::Binary).into());
            }
        });
    }

    fn rows(&mut self, batch: &RecordBatch, fields: &[Field], context: &StatementContext) -> Result<()> {
        let encoding = self.encoding();
        let columns = batch.columns().iter().zip(fields).map(|(array, field)| {
            let output = match field.format {
                Format::Text => ColumnOutput::text(array, &field.ty, context)?,
                Format::Binary => ColumnOutput::binary(array, &field.ty, context)?,
            };
            Ok((output, encoding.converts(&field.ty, field.format)?))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            self.wire.try_send(b'D', |out| write_row(&columns, row, encoding, out))?;
            self.flush_if_full()?;
        }
        Ok(())
    }

    fn complete(&mut self, tag: &str) {
        self.send_notices();
        self.wire.send(b'C', |out| put_string(out, tag.as_bytes()));
    }

    fn copy_in(&mut self, copy: &mut CopyIn) -> Result<()> {
        copy::read(copy, &self.s3.clone(), self)
    }

    fn copy_out(&mut self, copy: CopyOut) -> Result<u64> {
        self.copying_out = false;
        let rows = copy::write(copy, &self.s3.clone(), self)?;
        if self.copying_out {
            self.signal(b'c');
        }
        Ok(rows)
    }
}

/// Each column comes with whether its values must be put in the client's encoding.
#[inline]
fn write_row(
    columns: &[(ColumnOutput<'_>, bool)],
    row: usize,
    encoding: Encoding,
    out: &mut Vec<u8>,
) -> Result<()> {
    let row_start = out.len();
    out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
    for (column, converts) in columns {
        out.extend_from_slice(&(-1_i32).to_be_bytes());
        if column.is_null(row) {
            continue;
        }
        let start = out.len();
        column.write(row, out)?;
        if *converts {
            let text = out.split_off(start);
            out.extend_from_slice(&encoding.encode(&String::from_utf8_lossy(&text))?);
        }
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    if out.len() - row_start > MAX_MESSAGE_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a row of more than 1 GB cannot be sent");
    }
    Ok(())
}

impl Channel for Link {
    fn begin_receiving(&mut self, binary: bool, columns: usize) -> Result<()> {
        self.begin_copy(b'G', binary, columns);
        self.flush()
    }

    fn receive(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.wire.read(MAX_MESSAGE_BYTES, &|| self.backend.check_running())? {
                (b'd', body) => return Ok(Some(body.rest())),
                (b'c', _) => return Ok(None),
                (b'f', mut body) => {
                    bail!(
                        QUERY_CANCELED,
                        "COPY from stdin failed: {}",
                        self.encoding().decode(&body.string()?)?
                    )
                }
                // A driver sends these before it knows that the statement is a COPY.
                (b'H' | b'S', _) => {}
                (b'X', _) => return Err(self.wire.abandon(lost())),
                (tag, _) => {
                    bail!(PROTOCOL_VIOLATION, "unexpected message type 0x{tag:02X} during COPY from stdin")
                }
            }
        }
    }

    fn begin_sending(&mut self, binary: bool, columns: usize) -> Result<()> {
        self.begin_copy(b'H', binary, columns);
        self.copying_out = true;
        Ok(())
    }

    fn send(&mut self, bytes: &[u8], ends: &[usize]) -> Result<()> {
        let mut start = 0;
        for &end in ends {
            self.wire.send(b'd', |out| out.extend_from_slice(&bytes[start..end]));
            self.flush_if_full()?;
            start = end;
        }
        Ok(())
    }
}

/// Tells the client why its connection ends, if it is still listening.
pub(super) fn say_farewell(wire: &mut Wire, encoding: Encoding, reason: &Error) {
    report(wire, encoding, Severity::Fatal, reason, "");
    _ = wire.flush(&|| Err(lost()));
}

fn report(wire: &mut Wire, encoding: Encoding, severity: Severity, error: &Error, source: &str) {
    let ErrorFields { state, message, detail, hint, context, position } = error.fields();
    let (tag, severity) = match severity {
        Severity::Notice => (b'N', "NOTICE"),
        Severity::Warning => (b'N', "WARNING"),
        Severity::Error => (b'E', "ERROR"),
        Severity::Fatal => (b'E', "FATAL"),
    };
    let before = position.filter(|_| !source.is_empty()).and_then(|position| source.get(..position));
    let position = before.map(|before| (before.chars().count() + 1).to_string());
    // JDBC and asyncpg prepare a statement again only if the error names this routine of PostgreSQL's.
    let routine = (message == RESULT_TYPE_CHANGED).then_some("RevalidateCachedQuery");
    let fields = [
        (b'S', Some(severity)),
        (b'V', Some(severity)),
        (b'C', Some(state.code())),
        (b'M', Some(message)),
        (b'D', detail.as_deref()),
        (b'H', hint.as_deref()),
        (b'P', position.as_deref()),
        (b'W', context.as_deref()),
        (b'R', routine),
    ];
    wire.send(tag, |out| {
        for (code, text) in fields.into_iter().filter_map(|(code, text)| Some((code, text?))) {
            out.put_u8(code);
            put_string(out, &encoding.encode_lossy(text));
        }
        out.put_u8(0);
    });
}
