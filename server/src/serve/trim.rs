//! Returns freed memory to the system at once, while the process is larger than its settings allow.
//!
//! The allocator keeps freed memory for a second, which saves page faults. A query that spills can free
//! its whole limit several times in that second.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, thread};

use seine_engine::Engine;
use seine_types::Result;

use mimalloc as _;

const BUSY_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_INTERVAL: Duration = Duration::from_millis(250);

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// Does nothing on a system that does not tell a process's size.
pub(super) fn start(engine: &Arc<Engine>, allowed_bytes: u64) -> Result<()> {
    let Some(idle_bytes) = private_bytes() else { return Ok(()) };
    let engine = Arc::downgrade(engine);
    super::spawn("trim", move || watch(&engine, idle_bytes.saturating_add(allowed_bytes))).map(drop)
}

fn watch(engine: &Weak<Engine>, most_bytes: u64) {
    while let Some(is_busy) = engine.upgrade().map(|engine| engine.memory.used_bytes() > 0) {
        if is_busy && private_bytes().is_some_and(|bytes| bytes > most_bytes) {
            mi_collect(true);
        }
        thread::sleep(if is_busy { BUSY_INTERVAL } else { IDLE_INTERVAL });
    }
}

/// What is resident, apart from the program's own code.
fn private_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(kilobytes.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
