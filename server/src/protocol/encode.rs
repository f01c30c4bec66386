//! Encodes the replies that carry text. pgwire writes UTF-8, which is then put in the client's encoding.

use pgwire::messages::Message;
use pgwire::messages::data::{
    FORMAT_CODE_BINARY, FORMAT_CODE_TEXT, FieldDescription, MESSAGE_TYPE_BYTE_ROW_DESCRITION, RowDescription,
};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::startup::ParameterStatus;
use seine_engine::session::{Format, RESULT_TYPE_CHANGED, ResultField};
use seine_types::settings::Severity;
use seine_types::{Encoding, Error, ErrorFields};

use super::stream::{MessageStream, body_of};

/// What follows a column's name in a RowDescription: a zero byte and six numbers.
const BYTES_AFTER_NAME: usize = 19;

pub(super) fn parameter_status(stream: &mut MessageStream, encoding: Encoding, name: &str, value: &str) {
    send_text(stream, encoding, &ParameterStatus::new(name.into(), without_zeros(value)));
}

pub(super) fn row_description(stream: &mut MessageStream, encoding: Encoding, fields: &[ResultField]) {
    let describe = |ResultField { name, ty, type_oid, origin, format }: &ResultField| {
        let (relation, column) = origin.unwrap_or_default();
        FieldDescription::new(
            without_zeros(name),
            relation.0 as i32,
            column,
            type_oid.0,
            seine_types::length(ty),
            seine_types::modifier(ty),
            if *format == Format::Binary { FORMAT_CODE_BINARY } else { FORMAT_CODE_TEXT },
        )
    };
    let description = RowDescription::new(fields.iter().map(describe).collect());
    let mut body = body_of(&description);
    stream.send_with(MESSAGE_TYPE_BYTE_ROW_DESCRITION, |out| {
        if encoding.needs_conversion() {
            out.extend_from_slice(&body.split_to(size_of::<i16>()));
            for FieldDescription { name, .. } in &description.fields {
                out.extend_from_slice(&encoding.encode_lossy(name));
                out.extend_from_slice(&body.split_to(name.len() + BYTES_AFTER_NAME)[name.len()..]);
            }
        }
        out.extend_from_slice(&body);
    });
}

/// Sends an ErrorResponse or a NoticeResponse. `source` is the text that the error's position is in.
pub(super) fn report(
    stream: &mut MessageStream,
    encoding: Encoding,
    severity: Severity,
    error: &Error,
    source: &str,
) {
    let ErrorFields { state, message, detail, hint, context, position } = error.fields();
    let severity_name = match severity {
        Severity::Notice => "NOTICE",
        Severity::Warning => "WARNING",
        Severity::Error => "ERROR",
        Severity::Fatal => "FATAL",
    };
    let before = position.filter(|_| !source.is_empty()).and_then(|position| source.get(..position));
    let position = before.map(|before| (before.chars().count() + 1).to_string());
    // JDBC and asyncpg prepare a statement again only if the error names this routine of PostgreSQL's.
    let routine = (message == RESULT_TYPE_CHANGED).then_some("RevalidateCachedQuery");
    let fields = [
        (b'S', Some(severity_name)),
        (b'V', Some(severity_name)),
        (b'C', Some(state.code())),
        (b'M', Some(message)),
        (b'D', detail.as_deref()),
        (b'H', hint.as_deref()),
        (b'P', position.as_deref()),
        (b'W', context.as_deref()),
        (b'R', routine),
    ];
    let fields = fields.into_iter().filter_map(|(code, text)| Some((code, without_zeros(text?)))).collect();
    match severity {
        Severity::Notice | Severity::Warning => send_text(stream, encoding, &NoticeResponse::new(fields)),
        Severity::Error | Severity::Fatal => send_text(stream, encoding, &ErrorResponse::new(fields)),
    }
}

/// Sends a message whose body has only strings and ASCII codes, and so can be converted as a whole.
fn send_text<M: Message>(stream: &mut MessageStream, encoding: Encoding, message: &M) {
    let body = body_of(message);
    stream.send_body::<M>(&encoding.encode_lossy(&String::from_utf8_lossy(&body)));
}

/// A zero byte would end the string early, and the client would take the rest for other fields.
fn without_zeros(text: &str) -> String {
    text.replace('\0', "")
}
