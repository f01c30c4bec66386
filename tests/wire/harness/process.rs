//! A child process that cannot outlive its test.

use std::io;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// How long a server may take to start, on a machine that is busy with other tests.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Process {
    child: Child,
    /// The signal that ends it at once.
    end_signal: Signal,
}

impl Process {
    /// On Linux the process also ends with the calling thread, which covers a test run that is killed.
    pub(super) fn spawn(command: &mut Command, end_signal: Signal) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(command, move || {
                Ok(rustix::process::set_parent_process_death_signal(Some(end_signal))?)
            });
        }
        Ok(Self { child: command.stdin(Stdio::null()).spawn()?, end_signal })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Polls until `ready` gives something. `None` if the process exits or takes too long.
    pub(super) fn wait_until<T>(&mut self, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        let deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline && self.child.try_wait().unwrap().is_none() {
            if let Some(found) = ready() {
                return Some(found);
            }
            sleep(POLL_INTERVAL);
        }
        None
    }

    /// Sends a signal, unless the process has exited, and waits for its end.
    pub(super) fn end(&mut self, signal: Signal) -> io::Result<ExitStatus> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        self.child.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.end(self.end_signal);
    }
}
