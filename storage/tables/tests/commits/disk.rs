//! A disk in memory that fails when told to, and forgets what was not synced when the power goes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rand::Rng;
use seine_tables::fs::{File, FileSystem};

/// The unit in which unsynced writes are kept or lost.
const SECTOR_BYTES: usize = 512;

type Hook = Box<dyn FnOnce() + Send>;

/// How an operation fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// For want of room. A write gets halfway.
    Full,
    /// With an I/O error, though it takes effect. A sync instead forgets what it had to write, as Linux does.
    Broken,
    /// The machine is off, and nothing happens.
    Off,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    /// The number of the first operation that fails.
    pub(crate) at: usize,
    pub(crate) for_good: bool,
    pub(crate) failure: Failure,
}

#[derive(Clone, Default)]
pub(crate) struct Disk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    contents: Vec<Arc<Contents>>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// What has been asked for, as in `sync catalog.data`.
    operations: Vec<String>,
    fault: Option<Fault>,
    /// The test itself is looking, which neither counts nor fails.
    inspected: bool,
    /// An operation that ends like this, if it is a sync, does nothing.
    ignored_sync: Option<&'static str>,
    before_create: Option<Hook>,
}

#[derive(Clone, Default)]
struct Contents {
    now: Vec<u8>,
    synced: Vec<u8>,
    /// The sectors that the next sync will store.
    dirty: BTreeSet<usize>,
}

/// `Vec::resize` goes a byte at a time in a debug build.
fn resize(bytes: &mut Vec<u8>, size: usize) {
    bytes.extend_from_slice(&vec![0; size.saturating_sub(bytes.len())]);
    bytes.truncate(size);
}

impl Contents {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        if end > self.now.len() {
            resize(&mut self.now, end);
        }
        self.now[offset..end].copy_from_slice(bytes);
        self.dirty.extend(offset / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
    }

    /// Stores the size and each dirty sector, if `survives` says so.
    fn store(&mut self, mut survives: impl FnMut() -> bool) {
        if survives() {
            resize(&mut self.synced, self.now.len());
        }
        for sector in std::mem::take(&mut self.dirty) {
            let start = sector * SECTOR_BYTES;
            let end = (start + SECTOR_BYTES).min(self.now.len()).min(self.synced.len());
            if start < end && survives() {
                self.synced[start..end].copy_from_slice(&self.now[start..end]);
            }
        }
    }
}

impl State {
    /// Counts an operation. `work` is told of a failure that leaves it something to do.
    fn operate<T>(
        &mut self,
        verb: &str,
        name: &str,
        work: impl FnOnce(&mut Self, Option<Failure>) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.inspected {
            return work(self, None);
        }
        let number = self.operations.len();
        self.operations.push(format!("{verb} {name}"));
        let fault = self.fault.filter(|fault| number == fault.at || (fault.for_good && number > fault.at));
        let Some(Fault { failure, .. }) = fault else { return work(self, None) };
        if failure == Failure::Broken || (failure == Failure::Full && verb == "write") {
            _ = work(self, Some(failure));
        }
        Err(if failure == Failure::Full { io::ErrorKind::StorageFull } else { io::ErrorKind::Other }.into())
    }

    fn ignores_sync(&self, name: &str) -> bool {
        self.ignored_sync.is_some_and(|ending| name.ends_with(ending))
    }
}

impl Disk {
    pub(crate) fn operations(&self) -> Vec<String> {
        self.0.lock().operations.clone()
    }

    pub(crate) fn fail(&self, fault: Fault) {
        self.0.lock().fault = Some(fault);
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce() -> T) -> T {
        self.0.lock().inspected = true;
        let seen = look();
        self.0.lock().inspected = false;
        seen
    }

    /// As if the code lacked its syncs of the files, or of the folder (`segments/`, `./`), with this ending.
    pub(crate) fn ignore_syncs(&self, ending: &'static str) {
        self.0.lock().ignored_sync = Some(ending);
    }

    /// Runs `hook` just before the next file is made.
    pub(crate) fn before_create(&self, hook: impl FnOnce() + Send + 'static) {
        self.0.lock().before_create = Some(Box::new(hook));
    }

    pub(crate) fn names(&self) -> BTreeSet<String> {
        self.0.lock().names.keys().cloned().collect()
    }

    pub(crate) fn bytes(&self, name: &str) -> Vec<u8> {
        let state = self.0.lock();
        state.contents[state.names[name]].now.clone()
    }

    /// A copy, in which a file has other bytes.
    pub(crate) fn with_bytes(&self, name: &str, bytes: Vec<u8>) -> Self {
        let copy = self.after_kill();
        let state = &mut *copy.0.lock();
        let contents = Contents { now: bytes.clone(), synced: bytes, dirty: BTreeSet::new() };
        state.contents[state.names[name]] = Arc::new(contents);
        copy.clone()
    }

    /// A copy that does not fail, as the next process finds it. What was not synced still is not.
    pub(crate) fn after_kill(&self) -> Self {
        let state = self.0.lock();
        Self(Arc::new(Mutex::new(State {
            contents: state.contents.clone(),
            names: state.names.clone(),
            synced_names: state.synced_names.clone(),
            ignored_sync: state.ignored_sync,
            ..State::default()
        })))
    }

    /// A copy after a power cut, in which each unsynced sector, size and name survives with some chance.
    pub(crate) fn after_power_cut(&self, random: &mut impl Rng, chance: f64) -> Self {
        let state = self.0.lock();
        let mut next = State { ignored_sync: state.ignored_sync, ..State::default() };
        for name in state.names.keys().chain(state.synced_names.keys()).collect::<BTreeSet<_>>() {
            let names = if random.random_bool(chance) { &state.names } else { &state.synced_names };
            let Some(&file) = names.get(name) else { continue };
            let mut contents = Contents::clone(&state.contents[file]);
            contents.store(|| random.random_bool(chance));
            contents.now.clone_from(&contents.synced);
            next.names.insert(name.clone(), next.contents.len());
            next.contents.push(Arc::new(contents));
        }
        next.synced_names = next.names.clone();
        Self(Arc::new(Mutex::new(next)))
    }

    fn handle(&self, name: &str, number: usize) -> Arc<dyn File> {
        Arc::new(Handle { disk: self.clone(), name: name.to_owned(), number })
    }
}

impl std::fmt::Debug for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Disk")
    }
}

fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl FileSystem for Disk {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.lock().operate("open", name, |state, _| {
            Ok(self.handle(name, *state.names.get(name).ok_or(io::ErrorKind::NotFound)?))
        })
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let hook = self.0.lock().before_create.take();
        hook.into_iter().for_each(|hook| hook());
        self.0.lock().operate("create", name, |state, _| {
            if state.names.contains_key(name) {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            state.names.insert(name.to_owned(), state.contents.len());
            state.contents.push(Arc::default());
            Ok(self.handle(name, state.contents.len() - 1))
        })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.lock().operate("rename", from, |state, _| {
            let number = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
            state.names.insert(to.to_owned(), number);
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().operate("remove", name, |state, _| {
            state.names.remove(name).map(|_| ()).ok_or(io::ErrorKind::NotFound.into())
        })
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.0.lock().operate("list", folder, |state, _| {
            let names = state.names.keys().filter(|name| folder_of(name) == folder);
            Ok(names.map(|name| name[folder.len()..].trim_start_matches('/').to_owned()).collect())
        })
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let shown = if folder.is_empty() { "./".to_owned() } else { format!("{folder}/") };
        self.0.lock().operate("sync", &shown, |state, failure| {
            if failure.is_none() && !state.ignores_sync(&shown) {
                state.synced_names.retain(|name, _| folder_of(name) != folder);
                let names = state.names.clone().into_iter().filter(|(name, _)| folder_of(name) == folder);
                state.synced_names.extend(names);
            }
            Ok(())
        })
    }
}

#[derive(Debug)]
struct Handle {
    disk: Disk,
    /// As it was opened.
    name: String,
    number: usize,
}

impl Handle {
    fn change(&self, verb: &str, change: impl FnOnce(&mut Contents, Option<Failure>)) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        let name = state.names.iter().find(|(_, number)| **number == self.number);
        let name = name.map_or(&self.name, |(name, _)| name).clone();
        state.operate(verb, &name, |state, failure| {
            if verb != "sync" || !state.ignores_sync(&name) {
                change(Arc::make_mut(&mut state.contents[self.number]), failure);
            }
            Ok(())
        })
    }
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        let mut state = self.disk.0.lock();
        state.operate("measure", &self.name, |state, _| Ok(state.contents[self.number].now.len() as u64))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.disk.0.lock().operate("read", &self.name, |state, _| {
            let bytes = state.contents[self.number].now.get(offset as usize..offset as usize + buffer.len());
            buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
            Ok(())
        })
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let offset = offset as usize;
        let halfway = ((offset + bytes.len() / 2) / SECTOR_BYTES * SECTOR_BYTES).saturating_sub(offset);
        self.change("write", |contents, failure| {
            contents.write(offset, if failure == Some(Failure::Full) { &bytes[..halfway] } else { bytes });
        })
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.change("resize", |contents, _| resize(&mut contents.now, size as usize))
    }

    fn sync(&self) -> io::Result<()> {
        self.change("sync", |contents, failure| contents.store(|| failure.is_none()))
    }
}
