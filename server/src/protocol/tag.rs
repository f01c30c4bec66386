//! The first byte of each message that a client sends.

pub(super) use pgwire::messages::copy::{
    MESSAGE_TYPE_BYTE_COPY_DATA as COPY_DATA, MESSAGE_TYPE_BYTE_COPY_DONE as COPY_DONE,
    MESSAGE_TYPE_BYTE_COPY_FAIL as COPY_FAIL,
};
pub(super) use pgwire::messages::extendedquery::{
    MESSAGE_TYPE_BYTE_BIND as BIND, MESSAGE_TYPE_BYTE_CLOSE as CLOSE, MESSAGE_TYPE_BYTE_DESCRIBE as DESCRIBE,
    MESSAGE_TYPE_BYTE_EXECUTE as EXECUTE, MESSAGE_TYPE_BYTE_FLUSH as FLUSH, MESSAGE_TYPE_BYTE_PARSE as PARSE,
    MESSAGE_TYPE_BYTE_SYNC as SYNC,
};
pub(super) use pgwire::messages::simplequery::MESSAGE_TYPE_BYTE_QUERY as QUERY;
pub(super) use pgwire::messages::startup::MESSAGE_TYPE_BYTE_PASSWORD_MESSAGE_FAMILY as PASSWORD;
pub(super) use pgwire::messages::terminate::MESSAGE_TYPE_BYTE_TERMINATE as TERMINATE;

/// pgwire has no such message.
pub(super) const FUNCTION_CALL: u8 = b'F';
