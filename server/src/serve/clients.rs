//! The open connections, and the watch that ends the session of a client that has gone.
//!
//! A session's own thread is busy with its query and does not read the socket, so one thread looks
//! at the sockets of all sessions a few times a second.

use std::collections::BTreeMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use seine_engine::session::Backend;
use seine_types::Result;

use super::Keepalive;
use crate::protocol::lost;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// Linux tells that the peer has closed even while its last bytes are unread.
#[cfg(target_os = "linux")]
const HUNG_UP: libc::c_short = libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR;
#[cfg(not(target_os = "linux"))]
const HUNG_UP: libc::c_short = libc::POLLHUP | libc::POLLERR;

pub(super) struct Clients {
    state: Mutex<State>,
    session_ended: Condvar,
    max_open: usize,
    keepalive: Keepalive,
}

#[derive(Default)]
struct State {
    /// By the descriptor of the socket.
    open: BTreeMap<RawFd, Connection>,
    closed: bool,
}

struct Connection {
    socket: Arc<TcpStream>,
    /// From the login on.
    backend: Option<Arc<Backend>>,
    /// What the socket is set to.
    keepalive: Keepalive,
}

/// One connection's entry, until this is dropped.
pub(super) struct Place {
    clients: Arc<Clients>,
    fd: RawFd,
}

impl Clients {
    pub(super) fn start(max_open: usize, keepalive: Keepalive) -> Result<Arc<Self>> {
        let clients =
            Arc::new(Self { state: Mutex::default(), session_ended: Condvar::new(), max_open, keepalive });
        let watcher = clients.clone();
        super::spawn("watcher", move || {
            while !watcher.is_closed() {
                std::thread::sleep(WATCH_INTERVAL);
                watcher.stop_orphans();
            }
        })?;
        Ok(clients)
    }

    pub(super) fn enter(self: &Arc<Self>, socket: Arc<TcpStream>) -> io::Result<Place> {
        let mut state = self.state.lock();
        if state.open.len() >= self.max_open {
            return Err(io::Error::other("too many connections are waiting to log in"));
        }
        self.keepalive.apply(&socket)?;
        let fd = socket.as_raw_fd();
        state.open.insert(fd, Connection { socket, backend: None, keepalive: self.keepalive });
        Ok(Place { clients: self.clone(), fd })
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Tells whether all sessions ended in time.
    pub(super) fn wait_for_sessions(&self, limit: Duration) -> bool {
        let any_open = |state: &mut State| state.open.values().any(|connection| connection.backend.is_some());
        !self.session_ended.wait_while_for(&mut self.state.lock(), any_open, limit).timed_out()
    }

    fn stop_orphans(&self) {
        for Connection { socket, backend, keepalive } in self.state.lock().open.values_mut() {
            let Some(backend) = backend else { continue };
            let wanted = self.keepalive.for_session(&backend.settings());
            if wanted != *keepalive && wanted.apply(socket).is_ok() {
                *keepalive = wanted;
            }
            if keepalive.has_vanished(socket) {
                backend.end(lost());
                _ = socket.shutdown(Shutdown::Both);
            } else if backend.is_running() && has_hung_up(socket) {
                backend.end(lost());
            }
        }
    }
}

fn has_hung_up(socket: &TcpStream) -> bool {
    let mut watched = libc::pollfd { fd: socket.as_raw_fd(), events: HUNG_UP, revents: 0 };
    // SAFETY: the pointer is to one live `pollfd`, whose descriptor is open.
    let ready = unsafe { libc::poll(&raw mut watched, 1, 0) };
    ready > 0 && watched.revents & HUNG_UP != 0
}

impl Place {
    pub(super) fn watch(&self, backend: &Arc<Backend>) {
        if let Some(connection) = self.clients.state.lock().open.get_mut(&self.fd) {
            connection.backend = Some(backend.clone());
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.clients.state.lock().open.remove(&self.fd);
        self.clients.session_ended.notify_all();
    }
}
