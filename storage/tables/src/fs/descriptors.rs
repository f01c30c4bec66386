//! The process's limit on open files.

use rustix::process::{Resource, getrlimit};

/// How many file descriptors the process may have.
pub(crate) fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
