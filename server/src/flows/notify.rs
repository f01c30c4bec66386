//! The system's notifications of changes in folders. Only Linux's are used: elsewhere, folders are only listed.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

/// An event is four 32-bit words and then a name: the watch, the mask, a cookie and the name's length.
const HEADER_BYTES: usize = 16;
const BUFFER_BYTES: usize = 16 << 10;
/// A writer that never rests must not keep a reader here. The rest is read next time.
const MAX_READS: usize = 256;

pub(super) enum Event {
    File(String, Change),
    /// A folder was made or removed in a watched one.
    Subfolder,
    /// Events were dropped, or a watched folder is gone.
    Lost,
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    CreatedOrRemoved,
    Written,
    /// By a process that had it open for writing.
    Closed,
    /// The two halves of a rename have the same number.
    MovedAway(u32),
    MovedHere(u32),
    Attributes,
}

#[derive(Debug)]
pub(super) struct Notifier {
    queue: File,
    /// By the system's number for its watch. Each ends with a slash.
    folders: BTreeMap<i32, String>,
}

#[cfg(target_os = "linux")]
impl Notifier {
    pub(super) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointers.
        let queue = unsafe { libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC) };
        if queue < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is open, and nothing else owns it.
        Ok(Self { queue: unsafe { File::from_raw_fd(queue) }, folders: BTreeMap::new() })
    }

    /// Watching a folder twice is harmless.
    pub(super) fn watch(&mut self, folder: &str) -> io::Result<()> {
        let names =
            libc::IN_CREATE | libc::IN_DELETE | libc::IN_MOVE | libc::IN_DELETE_SELF | libc::IN_MOVE_SELF;
        let mask = names | libc::IN_MODIFY | libc::IN_ATTRIB | libc::IN_CLOSE_WRITE;
        // A file that has been removed or replaced may still be written, which says nothing of its old name.
        let mask = mask | libc::IN_EXCL_UNLINK;
        let path = CString::new(folder)?;
        // SAFETY: `path` ends with a zero and outlives the call, which keeps no pointer to it.
        let watch = unsafe { libc::inotify_add_watch(self.queue.as_raw_fd(), path.as_ptr(), mask) };
        if watch < 0 {
            return Err(io::Error::last_os_error());
        }
        self.folders.insert(watch, folder.to_owned());
        Ok(())
    }

    /// Visits the events so far, and never waits.
    pub(super) fn drain(&mut self, visit: &mut dyn FnMut(Event)) {
        let mut buffer = [0; BUFFER_BYTES];
        for _ in 0..MAX_READS {
            let mut rest = match self.queue.read(&mut buffer) {
                Ok(length) => &buffer[..length],
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => return visit(Event::Lost),
            };
            while let Some((header, after)) = rest.split_first_chunk::<HEADER_BYTES>() {
                let word = |at: usize| u32::from_ne_bytes(header.as_chunks::<4>().0[at]);
                let (watch, mask) = (word(0) as i32, word(1));
                let (name, later) = after.split_at(after.len().min(word(3) as usize));
                rest = later;
                if mask & libc::IN_IGNORED != 0 {
                    self.folders.remove(&watch);
                }
                if mask & (libc::IN_Q_OVERFLOW | libc::IN_IGNORED | libc::IN_MOVE_SELF) != 0 {
                    visit(Event::Lost);
                } else if mask & libc::IN_ISDIR != 0 {
                    visit(Event::Subfolder);
                } else if let (Some(folder), Ok(name)) = (self.folders.get(&watch), str::from_utf8(name)) {
                    let change = match mask {
                        libc::IN_ATTRIB => Change::Attributes,
                        libc::IN_CLOSE_WRITE => Change::Closed,
                        libc::IN_MOVED_FROM => Change::MovedAway(word(2)),
                        libc::IN_MOVED_TO => Change::MovedHere(word(2)),
                        _ if mask & libc::IN_MODIFY != 0 => Change::Written,
                        _ => Change::CreatedOrRemoved,
                    };
                    visit(Event::File([folder, name.trim_end_matches('\0')].concat(), change));
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Notifier {
    pub(super) fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn watch(&mut self, _folder: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn drain(&mut self, visit: &mut dyn FnMut(Event)) {
        visit(Event::Lost);
    }
}
