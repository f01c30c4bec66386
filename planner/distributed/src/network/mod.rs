//! How nodes reach each other. Every connection is mutual TLS, whatever it carries.

mod link;
mod listener;
mod messages;
mod shuffle;
mod trust;

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

pub(crate) use link::{Link, Stream, greet, read_message, write_message};
pub(crate) use listener::admitted;
pub(crate) use messages::*;
pub(crate) use shuffle::ShuffleClients;
pub use trust::Trust;

/// How long a connection may be silent before its peer is probed, and again before the peer is given up.
pub(crate) const KEEPALIVE_TIME: Duration = Duration::from_secs(60);
const KEEPALIVE_PROBES: u32 = 6;

fn configure_socket(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new()
        .with_time(KEEPALIVE_TIME)
        .with_interval(KEEPALIVE_TIME / KEEPALIVE_PROBES)
        .with_retries(KEEPALIVE_PROBES);
    SockRef::from(socket).set_tcp_keepalive(&keepalive)
}

/// Threads for a node's connections. There are two, so that one slow step never silences a heartbeat.
pub(crate) fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(2).thread_name("network").enable_all().build()
}
