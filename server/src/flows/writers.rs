//! Tells whether a file is open for writing.
//!
//! Linux grants a read lease only while no process, of any user or container, has the file open for writing.
//! But only the file's owner, or a process with CAP_LEASE, may ask. For other files, the folder's events tell:
//! a write that no close has followed means an open writer. They cover only what was written on this machine
//! while the folder was watched.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use seine_engine::sources::WriterStatus;

use super::events::Change;

/// What the events have said of the files in the watched folders, by path. A file that is being written may
/// get a name that matches only later, so this has every name.
#[derive(Debug, Default)]
pub(super) struct Writers {
    files: HashMap<String, Progress>,
    /// The number of the last rename, and what was known under the old name.
    moved: Option<(usize, Option<Progress>)>,
    /// The paths whose file was removed or replaced while it was being written. Its writer's events still
    /// come under that path, so the next close there may not be of the file that now has the name.
    unlinked: HashSet<String>,
}

#[derive(Clone, Copy, Debug)]
enum Progress {
    Written,
    Closed,
    WrittenAgain,
}

impl Writers {
    pub(super) fn note(&mut self, path: &str, change: Change) {
        let before = self.files.get(path).copied();
        let is_being_written = matches!(before, Some(Progress::Written | Progress::WrittenAgain));
        if is_being_written && matches!(change, Change::CreatedOrRemoved | Change::MovedHere(_)) {
            self.unlinked.insert(path.to_owned());
        }
        let after = match change {
            Change::Written if matches!(before, None | Some(Progress::Written)) => Some(Progress::Written),
            Change::Written => Some(Progress::WrittenAgain),
            Change::Closed if self.unlinked.remove(path) => before.filter(|_| !is_being_written),
            Change::Closed => Some(Progress::Closed),
            Change::CreatedOrRemoved => None,
            Change::MovedAway(number) => {
                self.moved = Some((number, before));
                None
            }
            Change::MovedHere(number) => match self.moved.take() {
                Some((last, progress)) if last == number => progress,
                // Moving a file in from elsewhere is how a writer says that it is complete.
                _ => Some(Progress::Closed),
            },
            Change::Attributes => return,
        };
        match after {
            Some(progress) => self.files.insert(path.to_owned(), progress),
            None => self.files.remove(path),
        };
    }

    /// `None` if the events do not tell.
    pub(super) fn writer(&self, path: &str) -> Option<WriterStatus> {
        // Setting a file's time is reported as a write too, but only a write leaves its two times equal.
        let was_last_written = || {
            fs::metadata(path)
                .is_ok_and(|file| (file.mtime(), file.mtime_nsec()) == (file.ctime(), file.ctime_nsec()))
        };
        match self.files.get(path)? {
            Progress::Written | Progress::WrittenAgain if was_last_written() => Some(WriterStatus::Open),
            Progress::Written => None,
            Progress::Closed | Progress::WrittenAgain => Some(WriterStatus::Closed),
        }
    }
}

/// Asks for a read lease, and gives it up at once.
#[cfg(target_os = "linux")]
pub(super) fn by_lease(path: &str) -> WriterStatus {
    use std::io;
    use std::os::fd::AsRawFd;
    use std::sync::Once;

    /// NFS, CIFS, SMB2 and FUSE, where a lease says nothing of other machines or is refused for other reasons.
    const SHARES: [u32; 4] = [0x6969, 0xFF53_4D42, 0xFE53_4D42, 0x6573_5546];
    static IGNORE_BREAKS: Once = Once::new();

    let Ok(file) = super::open(path) else { return WriterStatus::Unknown("it could not be opened") };
    if rustix::fs::fstatfs(&file).is_ok_and(|system| SHARES.contains(&(system.f_type as u32))) {
        return WriterStatus::Unknown(
            "it is on a share, and was not written from this machine while it was watched",
        );
    }
    // rustix has neither leases nor signal dispositions.
    // A writer that opens the file during the lease sends SIGIO, which would end the process.
    // SAFETY: ignoring a signal installs no handler.
    IGNORE_BREAKS.call_once(|| _ = unsafe { libc::signal(libc::SIGIO, libc::SIG_IGN) });
    // SAFETY: the descriptor is open, and the call takes no pointers. Closing the file ends the lease.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) } == 0 {
        return WriterStatus::Closed;
    }
    match io::Error::last_os_error().kind() {
        io::ErrorKind::WouldBlock => WriterStatus::Open,
        io::ErrorKind::PermissionDenied => WriterStatus::Unknown(
            "it is another user's, the server lacks CAP_LEASE, and it was not written while it was watched",
        ),
        _ => WriterStatus::Unknown(
            "its file system has no leases, and it was not written while it was watched",
        ),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn by_lease(_path: &str) -> WriterStatus {
    WriterStatus::Unknown("only Linux tells that")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_close_of_a_removed_file_does_not_finish_its_successor() {
        let mut writers = Writers::default();
        let removed_and_made_again = [Change::Written, Change::CreatedOrRemoved, Change::CreatedOrRemoved];
        for change in removed_and_made_again.into_iter().chain([Change::Written, Change::Closed]) {
            writers.note("a.csv", change);
        }
        assert!(writers.writer("a.csv").is_none());
        writers.note("a.csv", Change::Closed);
        assert!(matches!(writers.writer("a.csv"), Some(WriterStatus::Closed)));
    }
}
