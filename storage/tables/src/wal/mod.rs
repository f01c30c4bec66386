//! The catalog's write-ahead log. It is the catalog's only file: a map from keys to bytes, stored as the
//! log of its updates.
//!
//! ```text
//! │ header │ commit │ commit │ commit │ a commit that may be torn │ zeros │
//!      └──── sealed ──────────────────▶
//! ```
//!
//! A commit is one write and one sync. It overwrites preallocated zeros, so the sync need not update the
//! file's size, and a full disk is detected before the commit starts. After the sync, the header records
//! the new synced length, which *seals* the commit. That distinguishes a crash from corruption: a bad byte
//! after the seal belongs to a torn commit that was never acknowledged, and one before it is an error.
//!
//! The server replays the log at startup. Compaction is the checkpoint: it rewrites the file from the state
//! in memory, which also repairs any corruption since startup.

pub(crate) mod frame;
pub(crate) mod identity;
pub(crate) mod records;
mod repair;
pub(crate) mod replay;

use std::io;
use std::sync::Arc;

use seine_types::{Error, Result};

use crate::fs::files::{DRAFT_FILE, read_whole};
use crate::fs::{File, FileSystem};
use frame::{CATALOG_FILE, HEADER_BYTES, Records, Update};
use replay::Replay;

/// Preallocated space that only commits with removals may use, so that DROP works on a full disk.
const RESERVE_BYTES: u64 = 32 << 10;
/// The file grows by a quarter at a time, within these bounds.
const MIN_GROWTH_BYTES: u64 = 4 << 10;
const MAX_GROWTH_BYTES: u64 = 1 << 20;
/// The file is compacted once it has this much more than twice what its records need.
const SLACK_BYTES: u64 = 8 << 20;
/// How much a compaction writes at a time.
const BUFFER_BYTES: usize = 256 << 10;

fn failed(action: &str) -> impl Fn(io::Error) -> Error {
    move |cause| Error::io(format_args!("{action} file \"{CATALOG_FILE}\""), &cause)
}

#[derive(Debug)]
pub(crate) struct WriteAheadLog {
    fs: Arc<dyn FileSystem>,
    file: Arc<dyn File>,
    /// Where the last commit ends.
    end: u64,
    /// The synced length in the header when the file was opened.
    sealed: u64,
    /// The end of the preallocated zeros.
    preallocated_end: u64,
    /// The size at which the next compaction is due.
    compaction_threshold: u64,
    /// Whether bytes of a failed commit may follow `end`.
    has_torn_tail: bool,
}

impl WriteAheadLog {
    /// Reads the file and changes nothing. [`WriteAheadLog::recover`] must come before an update.
    pub(crate) fn open(fs: Arc<dyn FileSystem>) -> Result<(Self, Replay)> {
        let file = fs.open(CATALOG_FILE).map_err(failed("open"))?;
        let replay = Replay::of(read_whole(&*file).map_err(failed("read"))?)?;
        let live_bytes = replay.records.iter().map(|(key, value)| frame::size(key, Some(value))).sum();
        let log = Self {
            fs,
            file,
            end: replay.end,
            sealed: replay.sealed,
            preallocated_end: replay.end,
            compaction_threshold: compaction_threshold(live_bytes),
            has_torn_tail: true,
        };
        Ok((log, replay))
    }

    /// Makes durable what [`WriteAheadLog::open`] found, and drops what a crash tore.
    pub(crate) fn recover(&mut self) -> Result<()> {
        // Rewrite the unsealed tail, since after a failed sync the page cache may hold data that will never
        // reach the disk.
        let mut unsealed = vec![0; (self.end - self.sealed) as usize];
        self.file.read_at(self.sealed, &mut unsealed).map_err(failed("read"))?;
        self.file.write_at(self.sealed, &unsealed).map_err(failed("write"))?;
        self.fs.sync_folder("").map_err(failed("sync"))?;
        self.clear_torn_tail()?;
        self.seal();
        // A server must start on a full disk too.
        _ = self.preallocate(self.end + RESERVE_BYTES);
        Ok(())
    }

    /// Writes a file that holds just these records, in the place of any that is there.
    pub(crate) fn create(fs: Arc<dyn FileSystem>, records: &Records) -> Result<Self> {
        match fs.remove(DRAFT_FILE) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(failed("replace")(cause)),
            _ => {}
        }
        let file = fs.create(DRAFT_FILE).map_err(failed("make"))?;
        let publish = |end| fs.rename(DRAFT_FILE, CATALOG_FILE).map(|()| end).map_err(failed("replace"));
        let end =
            write_whole(&*file, records).and_then(publish).inspect_err(|_| _ = fs.remove(DRAFT_FILE))?;
        // A failure here or in the rename stops all writing, so no commit goes to the old file.
        fs.sync_folder("").map_err(failed("sync"))?;
        Ok(Self {
            fs,
            file,
            end,
            sealed: end,
            preallocated_end: end,
            compaction_threshold: compaction_threshold(end),
            has_torn_tail: false,
        })
    }

    /// Whether a compaction is due.
    pub(crate) fn needs_compaction(&self) -> bool {
        self.end >= self.compaction_threshold
    }

    /// Makes all of the updates durable, with one sync. After a failure none of them is in the file,
    /// unless it [has remains](WriteAheadLog::has_torn_tail).
    pub(crate) fn update(&mut self, updates: &[Update]) -> Result<()> {
        self.clear_torn_tail()?;
        let start = self.end;
        let mut bytes = Vec::new();
        for (position, (key, value)) in updates.iter().enumerate() {
            frame::append(&mut bytes, start, key, value.as_ref(), position + 1 == updates.len())?;
        }
        let end = start + bytes.len() as u64;
        if let Err(cause) = self.preallocate(end + RESERVE_BYTES)
            && (end > self.preallocated_end || updates.iter().all(|(_, value)| value.is_some()))
        {
            return Err(failed("extend")(cause));
        }
        self.has_torn_tail = true;
        if let Err(cause) = self.file.write_at(start, &bytes) {
            _ = self.clear_torn_tail();
            return Err(failed("write")(cause));
        }
        self.file.sync().map_err(|cause| {
            failed("sync")(cause).detail("Whether this transaction is committed will show after the restart.")
        })?;
        self.end = end;
        self.has_torn_tail = false;
        self.seal();
        Ok(())
    }

    /// Whether recovery might find an update that reported a failure.
    pub(crate) fn has_torn_tail(&self) -> bool {
        self.has_torn_tail
    }

    fn clear_torn_tail(&mut self) -> Result<()> {
        if self.has_torn_tail {
            self.truncate_to_end()?;
            self.has_torn_tail = false;
        }
        Ok(())
    }

    fn truncate_to_end(&mut self) -> Result<()> {
        self.preallocated_end = self.end;
        self.file.resize(self.end).map_err(failed("shorten"))?;
        self.file.sync().map_err(failed("sync"))
    }

    /// Records the synced length in the header. This needs no sync: the value is true whenever it reaches
    /// the disk.
    fn seal(&self) {
        if let Err(cause) = self.file.write_at(0, &frame::header(self.end)) {
            tracing::warn!("{}", failed("write the header of")(cause));
        }
    }

    /// Writes zeros where the next commit would go, to learn whether the file takes writes.
    pub(crate) fn try_write(&mut self) -> Result<()> {
        self.clear_torn_tail()?;
        self.preallocated_end = self.end;
        self.preallocate(self.end + RESERVE_BYTES).map_err(failed("extend"))
    }

    fn preallocate(&mut self, needed_end: u64) -> io::Result<()> {
        let fill = |end: u64| {
            self.file
                .write_at(self.preallocated_end, &vec![0; (end - self.preallocated_end) as usize])
                .map(|()| end)
        };
        if needed_end > self.preallocated_end {
            let growth = (needed_end / 4).clamp(MIN_GROWTH_BYTES, MAX_GROWTH_BYTES);
            self.preallocated_end = fill(needed_end + growth).or_else(|_| fill(needed_end))?;
        }
        Ok(())
    }

    /// Replaces the file by one with only these records, which must equal the result of replaying it.
    pub(crate) fn compact(&mut self, records: &Records) -> Result<()> {
        // After a failure, the next attempt waits for the file to grow.
        self.compaction_threshold = self.compaction_threshold.max(self.end + SLACK_BYTES);
        *self = Self::create(self.fs.clone(), records)?;
        _ = self.preallocate(self.end + RESERVE_BYTES);
        Ok(())
    }

    /// Leaves a file whose every byte is sealed. A small or damaged one is replaced by `records`, if
    /// there is room for that. No update may follow.
    pub(crate) fn close(&mut self, records: impl FnOnce() -> Result<Records>) -> Result<()> {
        if self.end > SLACK_BYTES && self.is_intact() {
            return self.truncate_to_end();
        }
        match records().and_then(|records| Self::create(self.fs.clone(), &records)) {
            Ok(_) => Ok(()),
            Err(_) if self.is_intact() => self.truncate_to_end(),
            Err(error) => Err(error),
        }
    }

    /// Whether the next start would find every commit in the file, with no damage.
    fn is_intact(&self) -> bool {
        Self::open(self.fs.clone())
            .is_ok_and(|(_, replay)| replay.end >= self.end && replay.damage.is_empty())
    }
}

fn compaction_threshold(live_bytes: u64) -> u64 {
    2 * live_bytes + SLACK_BYTES
}

/// Fills an empty file and syncs it. Gives its size.
pub(crate) fn write_whole(file: &dyn File, records: &Records) -> Result<u64> {
    let end = HEADER_BYTES + records.iter().map(|(key, value)| frame::size(key, Some(value))).sum::<u64>();
    let mut start = 0;
    let mut bytes = frame::header(end);
    for (key, value) in records {
        // Each frame ends a commit. The rename makes the whole file atomic.
        frame::append(&mut bytes, start, key, Some(value), true)?;
        if bytes.len() >= BUFFER_BYTES {
            file.write_at(start, &bytes).map_err(failed("write"))?;
            start += bytes.len() as u64;
            bytes.clear();
        }
    }
    file.write_at(start, &bytes).map_err(failed("write"))?;
    file.sync().map_err(failed("sync"))?;
    Ok(end)
}
