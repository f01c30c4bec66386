//! Makes the allocator thrifty while the process is near the size that its settings allow.
//!
//! The allocator keeps freed memory for a second and uses huge pages, both of which save page faults. But a query
//! that spills can free its whole limit several times in that second, and a huge page is resident as a whole. So near
//! the limit, freed memory goes back to the system at once, and new pages are small.

use std::ffi::{c_int, c_long};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, thread};

use mimalloc as _;
use seine_engine::Engine;
use seine_types::Result;

use crate::protocol::thread_heap::IS_THRIFTY;

const BUSY_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_INTERVAL: Duration = Duration::from_millis(50);
/// About what the process can grow by between two looks.
const HEADROOM_BYTES: u64 = 96 << 20;
/// How many looks in a row must find room before thrift ends, so that it lasts from one statement to the next.
const CALM_LOOKS: u32 = 40;

/// `mi_option_purge_delay`, in milliseconds.
const PURGE_DELAY: c_int = 15;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
    safe fn mi_option_get(option: c_int) -> c_long;
    safe fn mi_option_set(option: c_int, value: c_long);
}

/// Does nothing on a system that does not tell a process's size.
pub(super) fn start(engine: &Arc<Engine>, allowed_bytes: u64) -> Result<()> {
    let Some(idle_bytes) = private_bytes() else { return Ok(()) };
    let engine = Arc::downgrade(engine);
    let roomy_bytes = idle_bytes.saturating_add(allowed_bytes).saturating_sub(HEADROOM_BYTES);
    super::spawn("trim", move || watch(&engine, roomy_bytes)).map(drop)
}

fn watch(engine: &Weak<Engine>, roomy_bytes: u64) {
    let usual_delay = mi_option_get(PURGE_DELAY);
    let mut thrifty_looks = 0;
    let mut last_bytes = 0;
    while let Some(holds_memory) = engine.upgrade().map(|engine| engine.memory.used_bytes() > 0) {
        let bytes = private_bytes().unwrap_or(last_bytes);
        if bytes > roomy_bytes {
            if thrifty_looks == 0 {
                mi_option_set(PURGE_DELAY, 0);
                allow_huge_pages(false);
                mi_collect(true);
            }
            thrifty_looks = CALM_LOOKS;
        } else if thrifty_looks > 0 {
            thrifty_looks -= 1;
            if thrifty_looks == 0 {
                mi_option_set(PURGE_DELAY, usual_delay);
                allow_huge_pages(true);
            }
        }
        IS_THRIFTY.store(thrifty_looks > 0, Ordering::Relaxed);
        thread::sleep(if holds_memory || bytes != last_bytes { BUSY_INTERVAL } else { IDLE_INTERVAL });
        last_bytes = bytes;
    }
}

#[cfg(target_os = "linux")]
fn allow_huge_pages(allowed: bool) {
    if let Err(cause) = rustix::thread::disable_transparent_huge_pages(!allowed) {
        tracing::debug!("could not change the use of huge pages: {cause}");
    }
}

#[cfg(not(target_os = "linux"))]
fn allow_huge_pages(_: bool) {}

/// What is resident, apart from the program's own code.
fn private_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(kilobytes.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
