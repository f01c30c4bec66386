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
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use seine_engine::Backend;
use seine_types::Result;

use crate::keepalive::Keepalive;
use crate::protocol::lost;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// Linux tells that the peer has closed even while its last bytes are unread.
#[cfg(target_os = "linux")]
const HUNG_UP: PollFlags = PollFlags::RDHUP.union(PollFlags::HUP).union(PollFlags::ERR);
#[cfg(not(target_os = "linux"))]
const HUNG_UP: PollFlags = PollFlags::HUP.union(PollFlags::ERR);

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
    /// `None` until the client has logged in.
    backend: Option<Arc<Backend>>,
    /// What the socket is set to.
    keepalive: Keepalive,
}

/// One connection's entry, until this is dropped.
pub(super) struct Registration {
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
                watcher.end_disconnected_sessions();
            }
        })?;
        Ok(clients)
    }

    pub(super) fn register(self: &Arc<Self>, socket: Arc<TcpStream>) -> io::Result<Registration> {
        let mut state = self.state.lock();
        if state.open.len() >= self.max_open {
            return Err(io::Error::other("too many connections are waiting to log in"));
        }
        self.keepalive.apply(&socket)?;
        let fd = socket.as_raw_fd();
        state.open.insert(fd, Connection { socket, backend: None, keepalive: self.keepalive });
        Ok(Registration { clients: self.clone(), fd })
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

    fn end_disconnected_sessions(&self) {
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
    let mut watched = [PollFd::new(socket, HUNG_UP)];
    poll(&mut watched, Some(&Timespec::default())).is_ok() && watched[0].revents().intersects(HUNG_UP)
}

impl Registration {
    pub(super) fn watch(&self, backend: &Arc<Backend>) {
        if let Some(connection) = self.clients.state.lock().open.get_mut(&self.fd) {
            connection.backend = Some(backend.clone());
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.clients.state.lock().open.remove(&self.fd);
        self.clients.session_ended.notify_all();
    }
}
