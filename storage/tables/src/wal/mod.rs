//! The catalog file: a map from keys to bytes, kept as the log of its updates.
//!
//! ```text
//! │ header │ commit │ commit │ commit │ a commit that may be torn │ zeros │
//!      └──── sealed ──────────────────▶
//! ```
//!
//! A commit is one write and one sync. It goes over zeros that were written earlier, so the sync has
//! no file size to record, and a full disk shows before the commit starts. After the sync the header
//! *seals* the commit. That is how a crash is told from damage: a bad byte past the seal is a write
//! that nobody was told of, and one before it is an error.
//!
//! The server reads the file at its start. A compaction writes it anew from what is in memory, and so
//! also heals a file that has been damaged since.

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

/// Room that only commits which remove something may use up, so that DROP works on a full disk.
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
pub(crate) struct Log {
    fs: Arc<dyn FileSystem>,
    file: Arc<dyn File>,
    /// Where the last commit ends.
    end: u64,
    /// As the header had it when the file was opened.
    sealed: u64,
    /// The file has zeros from the end of what is written up to here.
    room_end: u64,
    /// The size at which the next compaction is due.
    bloated_at: u64,
    /// Bytes of a commit that failed may follow what is written.
    has_remains: bool,
}

impl Log {
    /// Reads the file and changes nothing. [`Log::recover`] must come before an update.
    pub(crate) fn open(fs: Arc<dyn FileSystem>) -> Result<(Self, Replay)> {
        let file = fs.open(CATALOG_FILE).map_err(failed("open"))?;
        let replay = Replay::of(read_whole(&*file).map_err(failed("read"))?)?;
        let live_bytes = replay.records.iter().map(|(key, value)| frame::size(key, Some(value))).sum();
        let log = Self {
            fs,
            file,
            end: replay.end,
            sealed: replay.sealed,
            room_end: replay.end,
            bloated_at: bloated_at(live_bytes),
            has_remains: true,
        };
        Ok((log, replay))
    }

    /// Makes durable what [`Log::open`] found, and drops what a crash tore.
    pub(crate) fn recover(&mut self) -> Result<()> {
        // Written again, since after a failed sync the system may show pages that it will never store.
        let mut unsealed = vec![0; (self.end - self.sealed) as usize];
        self.file.read_at(self.sealed, &mut unsealed).map_err(failed("read"))?;
        self.file.write_at(self.sealed, &unsealed).map_err(failed("write"))?;
        self.fs.sync_folder("").map_err(failed("sync"))?;
        self.clear_remains()?;
        self.seal();
        // A server must start on a full disk too.
        _ = self.make_room(self.end + RESERVE_BYTES);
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
            room_end: end,
            bloated_at: bloated_at(end),
            has_remains: false,
        })
    }

    /// Whether a compaction is due.
    pub(crate) fn is_bloated(&self) -> bool {
        self.end >= self.bloated_at
    }

    /// Makes all of the updates durable, with one sync. After a failure none of them is in the file,
    /// unless it [has remains](Log::has_remains).
    pub(crate) fn update(&mut self, updates: &[Update]) -> Result<()> {
        self.clear_remains()?;
        let (start, mut bytes) = (self.end, Vec::new());
        for (position, (key, value)) in updates.iter().enumerate() {
            frame::append(&mut bytes, start, key, value.as_ref(), position + 1 == updates.len())?;
        }
        let end = start + bytes.len() as u64;
        if let Err(cause) = self.make_room(end + RESERVE_BYTES)
            && (end > self.room_end || updates.iter().all(|(_, value)| value.is_some()))
        {
            return Err(failed("extend")(cause));
        }
        self.has_remains = true;
        if let Err(cause) = self.file.write_at(start, &bytes) {
            _ = self.clear_remains();
            return Err(failed("write")(cause));
        }
        self.file.sync().map_err(|cause| {
            failed("sync")(cause).detail("Whether this transaction is committed will show after the restart.")
        })?;
        (self.end, self.has_remains) = (end, false);
        self.seal();
        Ok(())
    }

    /// Whether recovery might find an update that reported a failure.
    pub(crate) fn has_remains(&self) -> bool {
        self.has_remains
    }

    fn clear_remains(&mut self) -> Result<()> {
        if self.has_remains {
            self.cut_at_end()?;
            self.has_remains = false;
        }
        Ok(())
    }

    fn cut_at_end(&mut self) -> Result<()> {
        self.room_end = self.end;
        self.file.resize(self.end).map_err(failed("shorten"))?;
        self.file.sync().map_err(failed("sync"))
    }

    /// The header needs no sync of its own: whenever it reaches the disk, it is true.
    fn seal(&self) {
        if let Err(cause) = self.file.write_at(0, &frame::header(self.end)) {
            tracing::warn!("{}", failed("write the header of")(cause));
        }
    }

    /// Writes zeros where the next commit would go, to learn whether the file takes writes.
    pub(crate) fn try_write(&mut self) -> Result<()> {
        self.clear_remains()?;
        self.room_end = self.end;
        self.make_room(self.end + RESERVE_BYTES).map_err(failed("extend"))
    }

    fn make_room(&mut self, needed_end: u64) -> io::Result<()> {
        let fill = |end: u64| {
            self.file.write_at(self.room_end, &vec![0; (end - self.room_end) as usize]).map(|()| end)
        };
        if needed_end > self.room_end {
            let growth = (needed_end / 4).clamp(MIN_GROWTH_BYTES, MAX_GROWTH_BYTES);
            self.room_end = fill(needed_end + growth).or_else(|_| fill(needed_end))?;
        }
        Ok(())
    }

    /// Replaces the file by one that has just these records, which must be what its commits come to.
    pub(crate) fn compact(&mut self, records: &Records) -> Result<()> {
        // After a failure, the next attempt waits for the file to grow.
        self.bloated_at = self.bloated_at.max(self.end + SLACK_BYTES);
        *self = Self::create(self.fs.clone(), records)?;
        _ = self.make_room(self.end + RESERVE_BYTES);
        Ok(())
    }

    /// Leaves a file whose every byte is sealed. A small or damaged one is replaced by `records`, if
    /// there is room for that. No update may follow.
    pub(crate) fn close(&mut self, records: impl FnOnce() -> Result<Records>) -> Result<()> {
        if self.end > SLACK_BYTES && self.is_intact() {
            return self.cut_at_end();
        }
        match records().and_then(|records| Self::create(self.fs.clone(), &records)) {
            Ok(_) => Ok(()),
            Err(_) if self.is_intact() => self.cut_at_end(),
            Err(error) => Err(error),
        }
    }

    /// Whether the next start would find every commit in the file, with no damage.
    fn is_intact(&self) -> bool {
        Self::open(self.fs.clone())
            .is_ok_and(|(_, replay)| replay.end >= self.end && replay.damage.is_empty())
    }
}

fn bloated_at(live_bytes: u64) -> u64 {
    2 * live_bytes + SLACK_BYTES
}

/// Fills an empty file and syncs it. Gives its size.
pub(crate) fn write_whole(file: &dyn File, records: &Records) -> Result<u64> {
    let end = HEADER_BYTES + records.iter().map(|(key, value)| frame::size(key, Some(value))).sum::<u64>();
    let (mut start, mut bytes) = (0, frame::header(end));
    for (key, value) in records {
        // The rename is what makes them one commit.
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
