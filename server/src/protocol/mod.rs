//! PostgreSQL's wire protocol, version 3.0.
//!
//! Each connection has a thread, which logs the client in and then reads one message at a time. The messages
//! and their codecs are pgwire's; the loop is Seine's, so that a small query never leaves that thread.
//!
//! ```text
//! socket <-> MessageStream (framing, TLS) <-> Frontend (replies, COPY) <-> Connection (the loop) <-> Session
//! ```

mod connection;
mod decode;
mod encode;
mod frontend;
mod login;
mod scram;
mod stream;
mod tag;
pub(crate) mod thread_heap;
mod tls;

use std::net::TcpStream;
use std::sync::Arc;

use seine_engine::{Backend, Engine};
use seine_files::object_store::S3;
use seine_types::Encoding;

pub(crate) use scram::Verifier;
pub(crate) use stream::lost;
pub(crate) use tls::Tls;

use crate::log;
use connection::Connection;
use frontend::Frontend;
use stream::MessageStream;

/// What every connection is given.
pub(crate) struct Context {
    pub(crate) engine: Arc<Engine>,
    pub(crate) s3: Arc<S3>,
    pub(crate) tls: Option<Tls>,
    /// Gives each unknown user a salt of its own, so that a login does not show which users exist.
    pub(crate) mock_key: [u8; 32],
}

/// Serves one client until it leaves. `logged_in` is called if it opens a session.
pub(crate) fn serve(socket: Arc<TcpStream>, context: &Context, logged_in: impl FnOnce(&Arc<Backend>)) {
    let Ok(mut stream) = MessageStream::new(socket) else { return };
    match login::accept(&mut stream, context) {
        Ok(Some((session, login))) => {
            let _span = log::session_span(&session, &login).entered();
            logged_in(session.backend());
            Connection::new(Frontend::new(stream, session.backend(), &context.s3), session).run();
        }
        Ok(None) => {}
        Err(error) => {
            // Health checks connect and leave at once, which is not worth a line.
            if error.state() != lost().state() {
                tracing::info!(client = ?stream.socket().peer_addr().ok(), "login failed: {error}");
            }
            frontend::send_fatal(&mut stream, Encoding::Utf8, &error);
        }
    }
}
