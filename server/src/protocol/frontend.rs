//! A logged-in client, as its session sees it: it takes rows, notices, errors and changed settings, and does
//! COPY both ways.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use pgwire::messages::Message;
use pgwire::messages::copy::{CopyDone, CopyFail, CopyInResponse, CopyOutResponse};
use pgwire::messages::data::MESSAGE_TYPE_BYTE_DATA_ROW;
use pgwire::messages::response::{CommandComplete, ReadyForQuery, TransactionStatus};
use seine_engine::session::{Client, CopyIn, CopyOut, Format, ResultField};
use seine_engine::{Backend, SessionStatus, StatementContext};
use seine_files::object_store::S3;
use seine_types::settings::{Settings, Severity};
use seine_types::{ColumnOutput, Encoding, Error, Result, bail};

use super::encode::{self, report};
use super::stream::{MessageStream, lost};
use super::{decode, tag};
use crate::copy::{self, Channel};

/// The longest message in either direction, as in PostgreSQL.
pub(super) const MAX_MESSAGE_BYTES: usize = (1 << 30) - 1;

pub(super) struct Frontend {
    pub(super) stream: MessageStream,
    backend: Arc<Backend>,
    s3: Arc<S3>,
    /// The settings as the client last heard of them.
    reported: Option<Arc<Settings>>,
    /// Whether the COPY in progress sends to the client.
    copying_out: bool,
}

impl Frontend {
    pub(super) fn new(stream: MessageStream, backend: &Arc<Backend>, s3: &Arc<S3>) -> Self {
        Self { stream, backend: backend.clone(), s3: s3.clone(), reported: None, copying_out: false }
    }

    pub(super) fn encoding(&self) -> Encoding {
        self.backend.settings().client_encoding
    }

    /// Sends a message that has no text to convert, after any pending notices.
    pub(super) fn reply(&mut self, message: &impl Message) {
        self.send_notices();
        self.stream.send(message);
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.stream.flush(&|| self.backend.check_running())
    }

    pub(super) fn flush_if_full(&mut self) -> Result<()> {
        self.stream.flush_if_full(&|| self.backend.check_running())
    }

    /// `source` is the text that the error's position is in.
    pub(super) fn error(&mut self, error: &Error, source: &str) {
        self.send_notices();
        let encoding = self.encoding();
        report(&mut self.stream, encoding, Severity::Error, error, source);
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
            encode::parameter_status(&mut self.stream, encoding, name, value);
        }
    }

    /// Ends a response.
    pub(super) fn ready(&mut self, status: SessionStatus) -> Result<()> {
        self.send_notices();
        self.report_settings();
        self.stream.send(&ReadyForQuery::new(match status {
            SessionStatus::Idle => TransactionStatus::Idle,
            SessionStatus::InTransaction => TransactionStatus::Transaction,
            SessionStatus::Failed => TransactionStatus::Error,
        }));
        self.flush()
    }

    fn send_notices(&mut self) {
        for (severity, notice) in self.backend.take_notices() {
            let encoding = self.encoding();
            report(&mut self.stream, encoding, severity, &notice, "");
        }
    }
}

impl Client for Frontend {
    fn describe(&mut self, fields: &[ResultField]) {
        self.send_notices();
        let encoding = self.encoding();
        encode::row_description(&mut self.stream, encoding, fields);
    }

    fn rows(
        &mut self,
        batch: &RecordBatch,
        fields: &[ResultField],
        context: &StatementContext,
    ) -> Result<()> {
        let encoding = self.encoding();
        let columns = batch.columns().iter().zip(fields).map(|(array, field)| {
            let output = match field.format {
                Format::Text => ColumnOutput::text(array, &field.ty, context)?,
                Format::Binary => ColumnOutput::binary(array, &field.ty, context)?,
            };
            Ok((output, encoding.converts(&field.ty, field.format == Format::Binary)?))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            self.stream
                .try_send_with(MESSAGE_TYPE_BYTE_DATA_ROW, |out| write_row(&columns, row, encoding, out))?;
            self.flush_if_full()?;
        }
        Ok(())
    }

    fn complete(&mut self, tag: &str) {
        self.reply(&CommandComplete::new(tag.into()));
    }

    fn copy_in(&mut self, copy: &mut CopyIn) -> Result<()> {
        copy::read(copy, &self.s3.clone(), self)
    }

    fn copy_out(&mut self, copy: CopyOut) -> Result<u64> {
        self.copying_out = false;
        let rows = copy::write(copy, &self.s3.clone(), self)?;
        if self.copying_out {
            self.reply(&CopyDone::new());
        }
        Ok(rows)
    }
}

/// Writes the body of a DataRow. Each column comes with whether its values must be put in the client's encoding.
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

impl Channel for Frontend {
    fn begin_receiving(&mut self, binary: bool, columns: usize) -> Result<()> {
        self.reply(&CopyInResponse::new(binary.into(), columns as i16, vec![binary.into(); columns]));
        self.flush()
    }

    fn receive(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.stream.read(MAX_MESSAGE_BYTES, &|| self.backend.check_running())? {
                (tag::COPY_DATA, body) => return Ok(Some(body.freeze())),
                (tag::COPY_DONE, _) => return Ok(None),
                (tag::COPY_FAIL, body) => {
                    let CopyFail { message, .. } = decode::request(body, self.encoding())?;
                    bail!(QUERY_CANCELED, "COPY from stdin failed: {message}")
                }
                // A driver sends these before it knows that the statement is a COPY.
                (tag::FLUSH | tag::SYNC, _) => {}
                (tag::TERMINATE, _) => return Err(self.stream.abandon(lost())),
                (tag, _) => {
                    bail!(PROTOCOL_VIOLATION, "unexpected message type 0x{tag:02X} during COPY from stdin")
                }
            }
        }
    }

    fn begin_sending(&mut self, binary: bool, columns: usize) -> Result<()> {
        self.reply(&CopyOutResponse::new(binary.into(), columns as i16, vec![binary.into(); columns]));
        self.copying_out = true;
        Ok(())
    }

    fn send(&mut self, bytes: &[u8], ends: &[usize]) -> Result<()> {
        let mut start = 0;
        for &end in ends {
            self.stream.send_with(tag::COPY_DATA, |out| out.extend_from_slice(&bytes[start..end]));
            self.flush_if_full()?;
            start = end;
        }
        Ok(())
    }
}

/// Tells the client why its connection ends, if it is still listening.
pub(super) fn send_fatal(stream: &mut MessageStream, encoding: Encoding, reason: &Error) {
    report(stream, encoding, Severity::Fatal, reason, "");
    _ = stream.flush(&|| Err(lost()));
}
