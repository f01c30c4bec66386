//! The process's limit on open files.

use std::io;

use super::SyncNotAttempted;

/// How many file descriptors the process may have.
pub(crate) fn descriptor_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is to a live `rlimit`, and is not kept after the call.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) };
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
}

/// Whether an open failed because the process, or the system, has no file descriptor left.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    let cause = SyncNotAttempted::inside(error).map_or(error, |inner| &inner.0);
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
