//! Decodes a client's messages with pgwire, behind the checks that its decoders leave out.
//!
//! pgwire takes a string without its zero byte for an empty one, replaces bytes that are not UTF-8, ignores
//! bytes after the last field, and takes any negative length for NULL. Each of those would run a statement
//! that the client did not send, so each is an error here, as in PostgreSQL.

use std::borrow::Cow;

use bytes::{Buf, BufMut, BytesMut};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::copy::CopyFail;
use pgwire::messages::extendedquery::{Bind, Close, Describe, Execute, Parse};
use pgwire::messages::simplequery::Query;
use pgwire::messages::startup::{SASLInitialResponse, Startup};
use pgwire::messages::{DecodeContext, Message, ProtocolVersion};
use seine_types::{Encoding, Error, Result, bail, err};

use super::stream::LENGTH_BYTES;

/// A message whose body has some strings, after any bytes of fixed size.
pub(super) trait Request: Message {
    const BYTES_BEFORE_STRINGS: usize = 0;
    const STRINGS: usize = 1;

    /// Checks what follows the strings.
    fn check_rest(_rest: &[u8]) -> Result<()> {
        Ok(())
    }
}

impl Request for Query {}
impl Request for Execute {}
impl Request for CopyFail {}
impl Request for SASLInitialResponse {}

impl Request for Describe {
    const BYTES_BEFORE_STRINGS: usize = 1;
}

impl Request for Close {
    const BYTES_BEFORE_STRINGS: usize = 1;
}

impl Request for Parse {
    const STRINGS: usize = 2;
}

impl Request for Bind {
    const STRINGS: usize = 2;

    /// Only a length of -1 means NULL.
    fn check_rest(mut rest: &[u8]) -> Result<()> {
        let formats = rest.try_get_u16().map_err(|_| truncated())?;
        rest = rest.get(usize::from(formats) * size_of::<i16>()..).ok_or_else(truncated)?;
        for _ in 0..rest.try_get_u16().map_err(|_| truncated())? {
            match rest.try_get_i32().map_err(|_| truncated())? {
                -1 => {}
                length => rest = rest.get(length as u32 as usize..).ok_or_else(truncated)?,
            }
        }
        Ok(())
    }
}

/// Decodes a message whose strings are in the client's encoding.
pub(super) fn request<M: Request>(mut body: BytesMut, encoding: Encoding) -> Result<M> {
    let (head, mut rest) = body.split_at_checked(M::BYTES_BEFORE_STRINGS).ok_or_else(truncated)?;
    let strings = (0..M::STRINGS).map(|_| encoding.decode(take_string(&mut rest)?));
    let strings = strings.collect::<Result<Vec<_>>>()?;
    M::check_rest(rest)?;
    if strings.iter().any(|string| matches!(string, Cow::Owned(_))) {
        let mut converted = BytesMut::from(head);
        for string in strings {
            converted.put_slice(string.as_bytes());
            converted.put_u8(0);
        }
        converted.put_slice(rest);
        body = converted;
    }
    let message = decode_body(&mut body)?;
    if !body.is_empty() {
        bail!(PROTOCOL_VIOLATION, "invalid message format");
    }
    Ok(message)
}

/// `packet` begins with its length. Gives the session's id and its secret key.
pub(super) fn cancel_request(mut packet: BytesMut) -> Result<(u32, u32)> {
    packet.advance(LENGTH_BYTES);
    let request: CancelRequest = decode_body(&mut packet)?;
    Ok((request.pid as u32, request.secret_key.as_i32().ok_or_else(truncated)? as u32))
}

pub(super) struct StartupPacket {
    pub(super) minor_version: u16,
    /// In the order that they were sent, since one setting may depend on another.
    pub(super) parameters: Vec<(String, String)>,
}

/// `packet` begins with its length.
pub(super) fn startup(mut packet: BytesMut) -> Result<StartupPacket> {
    packet.advance(LENGTH_BYTES);
    let mut rest = &packet[..];
    let version = rest.try_get_i32().map_err(|_| truncated())?;
    if version >> 16 != Startup::PROTOCOL_VERSION_3_0 >> 16 {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "unsupported frontend protocol {}.{}: server supports 3.0 to 3.0",
            version >> 16,
            version & 0xffff
        );
    }
    // pgwire sorts the parameters, so their order is noted while their terminators are checked.
    let mut names = Vec::new();
    while let name @ [_, ..] = take_string(&mut rest)? {
        names.push(String::from_utf8_lossy(name).into_owned());
        take_string(&mut rest)?;
    }
    let mut startup: Startup = decode_body(&mut packet)?;
    let parameters = names.iter().filter_map(|name| startup.parameters.remove_entry(name)).collect();
    Ok(StartupPacket { minor_version: startup.protocol_number_minor, parameters })
}

fn decode_body<M: Message>(body: &mut BytesMut) -> Result<M> {
    let length = LENGTH_BYTES + body.len();
    M::decode_body(body, length, &DecodeContext::new(ProtocolVersion::PROTOCOL3_0)).map_err(|_| truncated())
}

/// Takes a string and its zero byte off the front, and gives the string.
fn take_string<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let end =
        memchr::memchr(0, bytes).ok_or_else(|| err!(PROTOCOL_VIOLATION, "invalid string in message"))?;
    let string = &bytes[..end];
    bytes.advance(end + 1);
    Ok(string)
}

fn truncated() -> Error {
    err!(PROTOCOL_VIOLATION, "insufficient data left in message")
}
