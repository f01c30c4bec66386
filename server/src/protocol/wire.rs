//! Messages in and out of one socket.
//!
//! Replies gather in a buffer that is written once the client must wait for them, or when it grows
//! large. Writing blocks while the client lags, which is all the back-pressure there is. No wait is
//! endless: the socket wakes its thread a few times a second to ask whether to give up.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use seine_types::{Error, Result, bail, err};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

/// How long a blocked read or write goes without asking whether to give up.
const WAKE_INTERVAL: Duration = Duration::from_millis(200);
/// Replies are written without waiting for the end of the response once there are this many bytes.
const FLUSH_BYTES: usize = 128 << 10;
const MIN_READ_BYTES: usize = 16 << 10;
/// A message's buffer grows as its bytes arrive, so a length alone claims no memory.
const MAX_READ_BYTES: usize = 1 << 20;
/// An idle connection keeps no reply buffer larger than this.
const KEPT_OUTPUT_BYTES: usize = 1 << 20;

/// Is asked during each wait; an error ends the wait.
pub(super) type Patience<'a> = &'a dyn Fn() -> Result<()>;

trait Transport: Read + Write + Send {
    /// Is called once, before the socket is closed.
    fn finish(&mut self) {}
}

/// The socket is shared with the watcher and not duplicated, so a connection takes one file descriptor.
struct SharedSocket(Arc<TcpStream>);

impl Read for SharedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.as_ref().read(buffer)
    }
}

impl Write for SharedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_ref().write(bytes)
    }

    fn write_vectored(&mut self, pieces: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.as_ref().write_vectored(pieces)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_ref().flush()
    }
}

impl Transport for SharedSocket {}

impl Transport for StreamOwned<ServerConnection, SharedSocket> {
    /// Without close_notify a client takes the end of the stream for an error, as libpq does after a cancel.
    fn finish(&mut self) {
        self.conn.send_close_notify();
        while self.conn.wants_write() && self.conn.write_tls(&mut self.sock).is_ok_and(|written| written > 0)
        {
        }
    }
}

pub(super) struct Wire {
    socket: Arc<TcpStream>,
    transport: Box<dyn Transport>,
    /// Bytes up to `filled` have arrived; the rest is room for more.
    input: BytesMut,
    filled: usize,
    /// Bytes up to `finished` are whole messages.
    output: Vec<u8>,
    finished: usize,
    /// Why nothing more can be read.
    broken: Option<Error>,
}

impl Wire {
    pub(super) fn new(socket: Arc<TcpStream>) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(WAKE_INTERVAL))?;
        socket.set_write_timeout(Some(WAKE_INTERVAL))?;
        let transport = Box::new(SharedSocket(socket.clone()));
        Ok(Self {
            socket,
            transport,
            input: BytesMut::new(),
            filled: 0,
            output: Vec::new(),
            finished: 0,
            broken: None,
        })
    }

    pub(super) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// Encrypts all that follows.
    pub(super) fn start_tls(&mut self, config: Arc<ServerConfig>) -> Result<()> {
        // Bytes that arrived in the clear must never pass for encrypted ones.
        if self.filled > 0 {
            bail!(PROTOCOL_VIOLATION, "received unencrypted data after SSL request");
        }
        let tls = ServerConnection::new(config).map_err(|cause| err!(CONNECTION_FAILURE, "{cause}"))?;
        self.transport = Box::new(StreamOwned::new(tls, SharedSocket(self.socket.clone())));
        Ok(())
    }

    /// The reason why the connection cannot go on, if there is one.
    pub(super) fn broken(&self) -> Option<&Error> {
        self.broken.as_ref()
    }

    /// Gives up on the connection, since its messages can no longer be told apart.
    pub(super) fn abandon(&mut self, reason: Error) -> Error {
        self.broken.get_or_insert(reason).clone()
    }

    /// Reads a connection's first message, which has no tag.
    pub(super) fn read_untagged(&mut self, max_bytes: usize, patience: Patience<'_>) -> Result<Body> {
        self.read_body(0, max_bytes, patience)
    }

    pub(super) fn read(&mut self, max_bytes: usize, patience: Patience<'_>) -> Result<(u8, Body)> {
        self.fill(1, patience)?;
        Ok((self.input[0], self.read_body(1, max_bytes, patience)?))
    }

    fn read_body(&mut self, tag_bytes: usize, max_bytes: usize, patience: Patience<'_>) -> Result<Body> {
        self.fill(tag_bytes + 4, patience)?;
        let length = (&self.input[tag_bytes..]).get_u32() as usize;
        if length > max_bytes {
            let error = err!(
                PROTOCOL_VIOLATION,
                "invalid message length: {length} bytes is over the limit of {max_bytes}"
            );
            return Err(self.abandon(error));
        }
        if length < 4 {
            return Err(self.abandon(err!(PROTOCOL_VIOLATION, "invalid message length")));
        }
        self.fill(tag_bytes + length, patience)?;
        self.filled -= tag_bytes + length;
        let mut message = self.input.split_to(tag_bytes + length).freeze();
        message.advance(tag_bytes + 4);
        Ok(Body(message))
    }

    fn fill(&mut self, wanted: usize, patience: Patience<'_>) -> Result<()> {
        while self.filled < wanted {
            if let Some(reason) = &self.broken {
                return Err(reason.clone());
            }
            if self.input.len() == self.filled {
                let room = (wanted - self.filled).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
                self.input.resize(self.filled + room + MIN_READ_BYTES, 0);
            }
            match self.transport.read(&mut self.input[self.filled..]) {
                Ok(0) => return Err(self.abandon(lost())),
                Ok(count) => self.filled += count,
                Err(cause) if is_wake(&cause) => {}
                Err(_) => return Err(self.abandon(lost())),
            }
            patience()?;
        }
        Ok(())
    }

    /// Adds a message to the replies.
    #[inline]
    pub(super) fn send(&mut self, tag: u8, write_body: impl FnOnce(&mut Vec<u8>)) {
        let start = self.open(tag);
        write_body(&mut self.output);
        self.close(start);
    }

    /// Adds nothing if the body cannot be written.
    #[inline]
    pub(super) fn try_send(
        &mut self,
        tag: u8,
        write_body: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let start = self.open(tag);
        write_body(&mut self.output)?;
        self.close(start);
        Ok(())
    }

    /// Starts a message, over the remains of one that an error or a panic left unfinished.
    #[inline]
    fn open(&mut self, tag: u8) -> usize {
        self.output.truncate(self.finished);
        self.output.extend_from_slice(&[tag, 0, 0, 0, 0]);
        self.finished
    }

    #[inline]
    fn close(&mut self, start: usize) {
        self.finished = self.output.len();
        let length = (self.finished - start - 1) as u32;
        self.output[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
    }

    /// Adds bytes that the protocol sends bare.
    pub(super) fn send_raw(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
        self.finished = self.output.len();
    }

    #[inline]
    pub(super) fn flush_if_full(&mut self, patience: Patience<'_>) -> Result<()> {
        if self.output.len() < FLUSH_BYTES { Ok(()) } else { self.flush(patience) }
    }

    /// What is not written when patience runs out stays in the buffer, so messages stay whole.
    pub(super) fn flush(&mut self, patience: Patience<'_>) -> Result<()> {
        let mut written = 0;
        let outcome = loop {
            let step = match &self.output[written..self.finished] {
                [] => self.transport.flush().map(|()| None),
                rest => self.transport.write(rest).map(Some),
            };
            match step {
                Ok(None) => break Ok(()),
                Ok(Some(count @ 1..)) => written += count,
                Err(cause) if is_wake(&cause) => {
                    if let Err(reason) = patience() {
                        break Err(reason);
                    }
                }
                Ok(Some(0)) | Err(_) => break Err(self.abandon(lost())),
            }
        };
        self.output.drain(..written);
        self.finished -= written;
        self.output.shrink_to(KEPT_OUTPUT_BYTES);
        outcome
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.transport.finish();
    }
}

/// The socket's own timeouts give `WouldBlock`. `TimedOut` means that TCP has given the peer up.
fn is_wake(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

pub(crate) fn lost() -> Error {
    err!(CONNECTION_FAILURE, "connection to client lost")
}

/// Writes a string and its terminating zero.
pub(super) fn put_string(output: &mut Vec<u8>, bytes: &[u8]) {
    output.extend(bytes.iter().filter(|&&byte| byte != 0));
    output.put_u8(0);
}

/// The unread part of a message.
#[derive(Debug)]
pub(super) struct Body(Bytes);

impl Body {
    pub(super) fn bytes(&mut self, count: usize) -> Result<Bytes> {
        if self.0.len() < count {
            bail!(PROTOCOL_VIOLATION, "insufficient data left in message");
        }
        Ok(self.0.split_to(count))
    }

    pub(super) fn u8(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?.get_u8())
    }

    pub(super) fn u16(&mut self) -> Result<u16> {
        Ok(self.bytes(2)?.get_u16())
    }

    pub(super) fn i32(&mut self) -> Result<i32> {
        Ok(self.bytes(4)?.get_i32())
    }

    /// A string, without its terminating zero.
    pub(super) fn string(&mut self) -> Result<Bytes> {
        let end = memchr::memchr(0, &self.0)
            .ok_or_else(|| err!(PROTOCOL_VIOLATION, "invalid string in message"))?;
        Ok(self.0.split_to(end + 1).slice(..end))
    }

    /// Bytes after their length; `None` for NULL.
    pub(super) fn counted(&mut self) -> Result<Option<Bytes>> {
        match self.i32()? {
            -1 => Ok(None),
            length => self.bytes(length as u32 as usize).map(Some),
        }
    }

    /// Items after their 16-bit count.
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    pub(super) fn rest(self) -> Bytes {
        self.0
    }

    pub(super) fn end(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(err!(PROTOCOL_VIOLATION, "invalid message format")) }
    }
}
