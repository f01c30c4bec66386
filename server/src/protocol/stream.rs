//! Reads and writes the framed messages of one socket.
//!
//! Replies are buffered, and written when the client must wait for them or when the buffer is full. A write
//! blocks while the client lags, which is the only back-pressure. Reads and writes time out a few times a
//! second to check for a cancel.
//!
//! The framing is done here because pgwire's has other limits: it refuses a name over 10 kB and a setting
//! over 30 kB, and allows a 1 GB message before login.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pgwire::messages::Message;
use seine_types::{Error, Result, bail, err};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

/// The size of a message's length, which counts itself.
pub(super) const LENGTH_BYTES: usize = 4;
/// How long a blocked read or write goes without checking for a cancel.
const WAKE_INTERVAL: Duration = Duration::from_millis(200);
/// Replies are written without waiting for the end of the response once there are this many bytes.
const FLUSH_BYTES: usize = 128 << 10;
const MIN_READ_BYTES: usize = 16 << 10;
/// A message's buffer grows as its bytes arrive, so a length alone claims no memory.
const MAX_READ_BYTES: usize = 1 << 20;
/// An idle connection keeps no reply buffer larger than this.
const KEPT_OUTPUT_BYTES: usize = 1 << 20;

/// Is called during each wait. An error ends the wait.
pub(super) type CancelCheck<'a> = &'a dyn Fn() -> Result<()>;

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

pub(super) struct MessageStream {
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

impl MessageStream {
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

    /// Marks the connection as broken, so that every later read fails with this reason.
    pub(super) fn abandon(&mut self, reason: Error) -> Error {
        self.broken.get_or_insert(reason).clone()
    }

    /// Reads one of a connection's first packets, which have no tag. Gives it with its length.
    pub(super) fn read_packet(
        &mut self,
        max_bytes: usize,
        check_cancel: CancelCheck<'_>,
    ) -> Result<BytesMut> {
        self.read_frame(0, max_bytes, check_cancel)
    }

    /// Gives the next message's tag and body.
    pub(super) fn read(&mut self, max_bytes: usize, check_cancel: CancelCheck<'_>) -> Result<(u8, BytesMut)> {
        let mut frame = self.read_frame(1, max_bytes, check_cancel)?;
        let tag = frame.get_u8();
        frame.advance(LENGTH_BYTES);
        Ok((tag, frame))
    }

    fn read_frame(
        &mut self,
        tag_bytes: usize,
        max_bytes: usize,
        check_cancel: CancelCheck<'_>,
    ) -> Result<BytesMut> {
        self.fill(tag_bytes + LENGTH_BYTES, check_cancel)?;
        let length = (&self.input[tag_bytes..]).get_u32() as usize;
        if length > max_bytes {
            let error = err!(
                PROTOCOL_VIOLATION,
                "invalid message length: {length} bytes is over the limit of {max_bytes}"
            );
            return Err(self.abandon(error));
        }
        if length < LENGTH_BYTES {
            return Err(self.abandon(err!(PROTOCOL_VIOLATION, "invalid message length")));
        }
        self.fill(tag_bytes + length, check_cancel)?;
        self.filled -= tag_bytes + length;
        Ok(self.input.split_to(tag_bytes + length))
    }

    fn fill(&mut self, wanted: usize, check_cancel: CancelCheck<'_>) -> Result<()> {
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
                Err(cause) if is_retryable(&cause) => {}
                Err(_) => return Err(self.abandon(lost())),
            }
            check_cancel()?;
        }
        Ok(())
    }

    /// Adds a message to the replies.
    pub(super) fn send<M: Message>(&mut self, message: &M) {
        self.send_body::<M>(&body_of(message));
    }

    pub(super) fn send_body<M: Message>(&mut self, body: &[u8]) {
        match M::message_type() {
            Some(tag) => self.send_with(tag, |out| out.extend_from_slice(body)),
            // The answer to a request for encryption is one bare byte.
            None => {
                self.output.extend_from_slice(body);
                self.finished = self.output.len();
            }
        }
    }

    /// Writes a body straight into the buffer. This is the fast path for rows and COPY data, where one of
    /// pgwire's messages would cost an allocation and a copy for each row.
    #[inline]
    pub(super) fn send_with(&mut self, tag: u8, write_body: impl FnOnce(&mut Vec<u8>)) {
        let start = self.open(tag);
        write_body(&mut self.output);
        self.close(start);
    }

    /// As [`Self::send_with`], but adds nothing if the body cannot be written.
    #[inline]
    pub(super) fn try_send_with(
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

    #[inline]
    pub(super) fn flush_if_full(&mut self, check_cancel: CancelCheck<'_>) -> Result<()> {
        if self.output.len() < FLUSH_BYTES { Ok(()) } else { self.flush(check_cancel) }
    }

    /// What is not yet written at a cancel stays in the buffer, so messages stay whole.
    pub(super) fn flush(&mut self, check_cancel: CancelCheck<'_>) -> Result<()> {
        let mut written = 0;
        let outcome = loop {
            let step = match &self.output[written..self.finished] {
                [] => self.transport.flush().map(|()| None),
                rest => self.transport.write(rest).map(Some),
            };
            match step {
                Ok(None) => break Ok(()),
                Ok(Some(count @ 1..)) => written += count,
                Err(cause) if is_retryable(&cause) => {
                    if let Err(reason) = check_cancel() {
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

impl Drop for MessageStream {
    fn drop(&mut self) {
        self.transport.finish();
    }
}

/// The socket's own timeouts give `WouldBlock`. `TimedOut` means that TCP has given the peer up.
fn is_retryable(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

pub(crate) fn lost() -> Error {
    err!(CONNECTION_FAILURE, "connection to client lost")
}

pub(super) fn body_of(message: &impl Message) -> BytesMut {
    let mut body = BytesMut::with_capacity(message.message_length().saturating_sub(LENGTH_BYTES));
    let outcome = message.encode_body(&mut body);
    debug_assert!(outcome.is_ok(), "pgwire refuses only a secret key of protocol 3.2, which is never sent");
    body
}
