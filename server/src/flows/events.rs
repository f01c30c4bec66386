//! Changes in watched folders, from the `notify` crate. Only Linux reports that a writer has closed a file, so
//! on other systems folders are only listed.
//!
//! notify delivers events on a thread of its own, but whether a file is complete must be judged on every event
//! so far. So a drain begins with a barrier: it opens a private file that is watched too, and waits for that
//! event, which the kernel queues behind all earlier ones.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind, RemoveKind, RenameMode};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::{Condvar, Mutex};

/// As many as the kernel queues by default. Beyond that, events are lost and the folder is listed again.
const MAX_QUEUED_EVENTS: usize = 16_384;
const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Event {
    File(String, Change),
    /// A folder was made, removed or changed in a watched one.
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
    MovedAway(usize),
    MovedHere(usize),
    Attributes,
}

#[derive(Debug)]
pub(super) struct FolderWatcher {
    watcher: RecommendedWatcher,
    queue: Arc<Queue>,
    /// Each folder as the pattern spells it, with a slash at the end, by the absolute path that events have.
    folders: HashMap<PathBuf, String>,
    _barrier_file: OwnedFd,
}

#[derive(Debug)]
struct Queue {
    barrier_path: PathBuf,
    state: Mutex<QueueState>,
    woken: Condvar,
}

#[derive(Debug, Default)]
struct QueueState {
    events: Vec<notify::Event>,
    has_lost_events: bool,
    barrier_arrived: bool,
}

impl FolderWatcher {
    pub(super) fn new() -> notify::Result<Self> {
        let barrier_file = anonymous_file()?;
        let barrier_path = format!("/proc/self/fd/{}", barrier_file.as_raw_fd()).into();
        let queue = Arc::new(Queue { barrier_path, state: Mutex::default(), woken: Condvar::new() });
        let mut watcher = notify::recommended_watcher({
            let queue = queue.clone();
            move |event| queue.push(event)
        })?;
        watcher.watch(&queue.barrier_path, RecursiveMode::NonRecursive)?;
        Ok(Self { watcher, queue, folders: HashMap::new(), _barrier_file: barrier_file })
    }

    /// Watching a folder twice is harmless.
    pub(super) fn watch(&mut self, folder: &str) -> notify::Result<()> {
        let path = path::absolute(folder)?;
        self.watcher.watch(&path, RecursiveMode::NonRecursive)?;
        self.folders.insert(path, folder.to_owned());
        Ok(())
    }

    /// Visits every event that came before this call.
    pub(super) fn drain(&mut self, visit: &mut dyn FnMut(Event)) {
        let QueueState { events, has_lost_events, barrier_arrived } = self.queue.take();
        events.iter().filter_map(|event| self.translate(event)).for_each(&mut *visit);
        if has_lost_events || !barrier_arrived {
            visit(Event::Lost);
        }
    }

    fn translate(&mut self, event: &notify::Event) -> Option<Event> {
        let path = event.paths.first()?;
        let rename = event.tracker().unwrap_or_default();
        let is_folder = || fs::symlink_metadata(path).is_ok_and(|file| file.is_dir());
        let change = match event.kind {
            EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From))
                if self.folders.remove(path).is_some() =>
            {
                return Some(Event::Lost);
            }
            EventKind::Create(CreateKind::Folder) | EventKind::Remove(RemoveKind::Folder) => {
                return Some(Event::Subfolder);
            }
            EventKind::Modify(ModifyKind::Name(RenameMode::To) | ModifyKind::Metadata(_)) if is_folder() => {
                return Some(Event::Subfolder);
            }
            EventKind::Create(_) | EventKind::Remove(_) => Change::CreatedOrRemoved,
            EventKind::Modify(ModifyKind::Data(_)) => Change::Written,
            EventKind::Modify(ModifyKind::Metadata(_)) => Change::Attributes,
            EventKind::Modify(ModifyKind::Name(RenameMode::From)) => Change::MovedAway(rename),
            EventKind::Modify(ModifyKind::Name(RenameMode::To)) => Change::MovedHere(rename),
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => Change::Closed,
            _ => return None,
        };
        let folder = self.folders.get(path.parent()?)?;
        Some(Event::File([folder, path.file_name()?.to_str()?].concat(), change))
    }
}

impl Queue {
    /// Runs on notify's thread.
    fn push(&self, event: notify::Result<notify::Event>) {
        let mut state = self.state.lock();
        match event {
            Ok(event) if event.paths.first() == Some(&self.barrier_path) => state.barrier_arrived = true,
            // Opening a file changes nothing, and a run of writes to one file counts as one.
            Ok(event) if matches!(event.kind, EventKind::Access(AccessKind::Open(_))) => return,
            Ok(event) if state.events.last() == Some(&event) => return,
            Ok(event) if !event.need_rescan() && state.events.len() < MAX_QUEUED_EVENTS => {
                return state.events.push(event);
            }
            _ => state.has_lost_events = true,
        }
        self.woken.notify_one();
    }

    /// Waits for a barrier, and empties the queue. Once events are lost, the barrier may be among them.
    fn take(&self) -> QueueState {
        let mut state = self.state.lock();
        state.barrier_arrived = false;
        if File::open(&self.barrier_path).is_ok() {
            let is_pending = |state: &mut QueueState| !state.barrier_arrived && !state.has_lost_events;
            self.woken.wait_while_for(&mut state, is_pending, BARRIER_TIMEOUT);
        }
        mem::take(&mut state)
    }
}

#[cfg(target_os = "linux")]
fn anonymous_file() -> io::Result<OwnedFd> {
    Ok(rustix::fs::memfd_create("barrier", rustix::fs::MemfdFlags::CLOEXEC)?)
}

#[cfg(not(target_os = "linux"))]
fn anonymous_file() -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_drain_has_every_earlier_event() {
        let folder = tempfile::tempdir().unwrap();
        let mut watcher = FolderWatcher::new().unwrap();
        watcher.watch(&format!("{}/", folder.path().display())).unwrap();
        for number in 0..200 {
            let written = format!("{}/{number}.csv", folder.path().display());
            fs::write(&written, "a").unwrap();
            let mut last = None;
            watcher.drain(&mut |event| last = Some(event));
            assert!(matches!(last, Some(Event::File(path, Change::Closed)) if path == written));
        }
    }
}
