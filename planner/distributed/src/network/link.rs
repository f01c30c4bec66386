//! A connection to the scheduler: typed messages both ways, and a heartbeat.
//!
//! A frame is a length and a message in postcard's encoding. An empty frame is a heartbeat. A worker's membership, or
//! a job, lasts exactly as long as its link, so a node that dies or falls silent needs no other notice.

use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Purpose, Trust, VERSION, Welcome};

pub(crate) type Stream = tokio_rustls::TlsStream<TcpStream>;

const MAX_MESSAGE_BYTES: usize = 1 << 30;
const HEARTBEATS_PER_TIMEOUT: u32 = 8;
/// The time allowed for connecting to the scheduler and for the greeting.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Link<Out, In> {
    /// The channel is unbounded, but the numbers of slots and jobs bound the messages that can be waiting.
    outbox: mpsc::UnboundedSender<Out>,
    inbox: mpsc::Receiver<io::Result<In>>,
    reader: JoinHandle<()>,
}

impl<Out: Serialize + Send + Sync + 'static, In: DeserializeOwned + Send + 'static> Link<Out, In> {
    /// The link fails once the other end has been silent for `silence`.
    pub(crate) fn new(stream: Stream, silence: Duration) -> Self {
        let (mut reading, mut writing) = tokio::io::split(stream);
        let (outbox, mut unsent) = mpsc::unbounded_channel::<Out>();
        let (received, inbox) = mpsc::channel(1);
        let reader = tokio::spawn(async move {
            loop {
                let message = read_message(&mut reading, silence).await;
                let is_last = message.is_err();
                if received.send(message).await.is_err() || is_last {
                    return;
                }
            }
        });
        tokio::spawn(async move {
            loop {
                let written = match timeout(silence / HEARTBEATS_PER_TIMEOUT, unsent.recv()).await {
                    Ok(Some(message)) => write_message(&mut writing, &message, silence).await,
                    Ok(None) => break,
                    Err(_) => write_frame(&mut writing, &[], silence).await,
                };
                if written.is_err() {
                    break;
                }
            }
            _ = timeout(silence, writing.shutdown()).await;
        });
        Self { outbox, inbox, reader }
    }

    /// Queues a message. A failure to send it is reported by [`Link::receive`].
    pub(crate) fn send(&self, message: Out) {
        _ = self.outbox.send(message);
    }

    /// No message is lost if the future is dropped.
    pub(crate) async fn receive(&mut self) -> io::Result<In> {
        self.inbox.recv().await.unwrap_or_else(|| Err(io::ErrorKind::BrokenPipe.into()))
    }
}

impl<Out, In> Drop for Link<Out, In> {
    /// Messages that were already queued are still written.
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// Connects to the scheduler. Returns the stream, and how long the scheduler lets a node be silent.
/// A refusal is `PermissionDenied`.
pub(crate) async fn greet(trust: &Trust, address: &str, purpose: &Purpose) -> io::Result<(Stream, Duration)> {
    let mut stream = timeout(GREETING_TIMEOUT, trust.connect(address)).await??;
    write_message(&mut stream, &VERSION, GREETING_TIMEOUT).await?;
    write_message(&mut stream, purpose, GREETING_TIMEOUT).await?;
    match read_message(&mut stream, GREETING_TIMEOUT).await? {
        Welcome::Admitted { silence } => Ok((stream, silence)),
        Welcome::Refused(why) => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("refused: {why}")))
        }
    }
}

pub(crate) async fn write_message(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
    silence: Duration,
) -> io::Result<()> {
    write_frame(stream, &postcard::to_stdvec(message).map_err(io::Error::other)?, silence).await
}

async fn write_frame(
    stream: &mut (impl AsyncWrite + Unpin),
    body: &[u8],
    silence: Duration,
) -> io::Result<()> {
    let frame = [&(checked(body.len())? as u32).to_le_bytes(), body].concat();
    let mut rest = &frame[..];
    while !rest.is_empty() {
        match timeout(silence, stream.write(rest)).await?? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => rest = &rest[written..],
        }
    }
    timeout(silence, stream.flush()).await?
}

/// Skips heartbeats.
pub(crate) async fn read_message<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    silence: Duration,
) -> io::Result<T> {
    loop {
        let mut body = vec![0; checked(timeout(silence, stream.read_u32_le()).await?? as usize)?];
        let mut filled = 0;
        while filled < body.len() {
            match timeout(silence, stream.read(&mut body[filled..])).await?? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => filled += read,
            }
        }
        if !body.is_empty() {
            return postcard::from_bytes(&body).map_err(io::Error::other);
        }
    }
}

fn checked(bytes: usize) -> io::Result<usize> {
    if bytes > MAX_MESSAGE_BYTES {
        return Err(io::Error::other(format!("a message of {bytes} bytes is too large")));
    }
    Ok(bytes)
}
