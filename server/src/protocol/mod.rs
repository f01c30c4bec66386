//! PostgreSQL's wire protocol, version 3.0.
//!
//! Each connection has a thread, which logs the client in and then reads one message at a time.
//!
//! ```text
//! socket <-> Wire (framing, TLS) <-> Link (replies, COPY) <-> Connection (the loop) <-> Session
//! ```

mod connection;
mod encoding;
mod link;
mod login;
mod scram;
mod tls;
mod wire;

use std::net::TcpStream;
use std::sync::Arc;

use seine_engine::session::{Backend, Engine};

pub(crate) use encoding::Encoding;
pub(crate) use scram::Verifier;
pub(crate) use tls::Tls;
pub(crate) use wire::lost;

use crate::objects::S3;
use connection::Connection;
use link::Link;
use wire::Wire;

/// What every connection is given.
pub(crate) struct Context {
    pub(crate) engine: Arc<Engine>,
    pub(crate) s3: Arc<S3>,
    pub(crate) tls: Option<Tls>,
    /// Gives each unknown user a salt of its own, so that a login does not show which users exist.
    pub(crate) decoy_key: [u8; 32],
}

/// Serves one client until it leaves. `logged_in` is called if it opens a session.
pub(crate) fn serve(socket: Arc<TcpStream>, context: &Context, logged_in: impl FnOnce(&Arc<Backend>)) {
    let Ok(mut wire) = Wire::new(socket) else { return };
    match login::accept(&mut wire, context) {
        Ok(Some(session)) => {
            logged_in(session.backend());
            Connection::new(Link::new(wire, session.backend(), &context.s3), session).run();
        }
        Ok(None) => {}
        Err(error) => {
            // Health checks connect and leave at once, which is not worth a line.
            if error.state() != lost().state() {
                tracing::info!(client = ?wire.socket().peer_addr().ok(), "login failed: {error}");
            }
            link::say_farewell(&mut wire, encoding::Encoding::Utf8, &error);
        }
    }
}
