//! Gives up what a session's thread has freed.
//!
//! The allocator keeps some empty pages for each thread until that thread allocates again. That is a few megabytes
//! for each idle connection, which no other could use.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mimalloc as _;

/// A request that took less than this has used little memory, and would feel the cost.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// Set while the process is near its limit. Releasing also empties the pages that the next statement would reuse.
pub(crate) static IS_THRIFTY: AtomicBool = AtomicBool::new(false);

thread_local! {
    static LAST_IDLE: Cell<Option<Instant>> = const { Cell::new(None) };
}

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// For a thread that is about to wait for its client.
pub(super) fn release_free_pages() {
    if !IS_THRIFTY.load(Ordering::Relaxed) {
        return;
    }
    let now = Instant::now();
    if LAST_IDLE.replace(Some(now)).is_none_or(|last| now - last >= MIN_INTERVAL) {
        mi_collect(true);
    }
}
