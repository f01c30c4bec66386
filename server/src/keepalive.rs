//! Finding the clients that have vanished without closing their connections.
//!
//! TCP keepalive finds one whose connection is idle. It sends no probes while there is data to deliver, and
//! Linux then retransmits for about 15 minutes. `TCP_USER_TIMEOUT` would shorten that, but it also drops a
//! live client that has stopped reading. So the server reads the socket's own counters instead.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use seine_types::settings::Settings;
use socket2::{SockRef, TcpKeepalive};

/// PostgreSQL's `tcp_keepalives_idle`, `tcp_keepalives_interval` and `tcp_keepalives_count`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Keepalive {
    pub(crate) idle_seconds: u32,
    pub(crate) interval_seconds: u32,
    pub(crate) count: u32,
}

impl Default for Keepalive {
    fn default() -> Self {
        Self { idle_seconds: 60, interval_seconds: 10, count: 6 }
    }
}

impl Keepalive {
    /// The most that Linux takes.
    pub(crate) const MAX_SECONDS: u32 = 32_767;
    pub(crate) const MAX_COUNT: u32 = 127;

    /// Takes each value from `other`, unless it is 0 there.
    pub(crate) fn overridden_by(self, other: Self) -> Self {
        let choose = |own: u32, other: u32, max: u32| if other == 0 { own } else { other.min(max) };
        Self {
            idle_seconds: choose(self.idle_seconds, other.idle_seconds, Self::MAX_SECONDS),
            interval_seconds: choose(self.interval_seconds, other.interval_seconds, Self::MAX_SECONDS),
            count: choose(self.count, other.count, Self::MAX_COUNT),
        }
    }

    pub(crate) fn for_session(self, settings: &Settings) -> Self {
        self.overridden_by(Self {
            idle_seconds: settings.tcp_keepalives_idle,
            interval_seconds: settings.tcp_keepalives_interval,
            count: settings.tcp_keepalives_count,
        })
    }

    pub(crate) fn apply(self, socket: &TcpStream) -> io::Result<()> {
        let options = TcpKeepalive::new()
            .with_time(Duration::from_secs(self.idle_seconds.into()))
            .with_interval(Duration::from_secs(self.interval_seconds.into()))
            .with_retries(self.count);
        SockRef::from(socket).set_tcp_keepalive(&options)
    }

    /// Whether the peer has ignored retransmissions or window probes for as long as keepalive would wait.
    #[cfg(target_os = "linux")]
    pub(crate) fn has_vanished(self, socket: &TcpStream) -> bool {
        use std::os::fd::AsRawFd;

        /// The latest packet gets this long to be answered.
        const ANSWER_MILLISECONDS: u32 = 1000;

        // Neither rustix nor socket2 reads TCP_INFO.
        let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: `tcp_info` is all integers, so zeros are valid, and the call writes at most `size` bytes to it.
        let info = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            let fd = socket.as_raw_fd();
            libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &raw mut size);
            info
        };
        let limit_seconds = self.idle_seconds + self.interval_seconds * self.count;
        let ignores_data = info.tcpi_unacked > 0
            && info.tcpi_backoff > 0
            && (ANSWER_MILLISECONDS..info.tcpi_last_ack_recv).contains(&info.tcpi_last_data_sent);
        // An answer resets the count of probes, and one probe may be on its way.
        let ignores_probes = info.tcpi_probes > 1;
        info.tcpi_last_ack_recv / 1000 >= limit_seconds && (ignores_data || ignores_probes)
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn has_vanished(self, _socket: &TcpStream) -> bool {
        false
    }
}
