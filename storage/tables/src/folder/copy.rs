//! Copies segment files between folders, and checks them on the way.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;
use seine_types::{Cancel, Error, Result, err};

use crate::catalog::Relation;
use crate::fs::files::{failed, remove_if_present};
use crate::fs::{File, FileSystem};
use crate::segment::SegmentFile;

/// How much is copied between two checks for a cancel.
const PIECE_BYTES: u64 = 8 << 20;

/// The corruption found in a file, if any. An outage or a full disk is an `Err` instead.
pub(crate) type Damage = Option<Error>;

/// A file that should hold the bytes of a segment file.
#[derive(Clone, Copy)]
pub(crate) struct ExpectedFile<'a> {
    pub(crate) fs: &'a dyn FileSystem,
    pub(crate) name: &'a str,
    pub(crate) expected: &'a SegmentFile,
}

/// What a copy does with a damaged file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfDamaged {
    LeaveOut,
    /// Copy it anyway, so that its intact blocks can still be read.
    CopyAsItIs,
}

impl ExpectedFile<'_> {
    pub(crate) fn verify(self, cancel: &Cancel) -> Result<Damage> {
        match self.open()? {
            Some(file) => self.read(&*file, cancel, |_, _| Ok(())),
            None => Ok(Some(self.missing())),
        }
    }

    /// Makes a new, synced file. Its folder is left for the caller to sync.
    pub(crate) fn copy(
        self,
        target: &dyn FileSystem,
        name: &str,
        if_damaged: IfDamaged,
        cancel: &Cancel,
    ) -> Result<Damage> {
        let Some(file) = self.open()? else { return Ok(Some(self.missing())) };
        let unwritten = failed("write file", name);
        let copy = target.create(name).map_err(&unwritten)?;
        let damage =
            self.read(&*file, cancel, |offset, piece| copy.write_at(offset, piece).map_err(&unwritten))?;
        if damage.is_some() && if_damaged == IfDamaged::LeaveOut {
            drop(copy);
            remove_if_present(target, name)?;
        } else {
            copy.sync().map_err(&unwritten)?;
        }
        Ok(damage)
    }

    fn open(self) -> Result<Option<Arc<dyn File>>> {
        match self.fs.open(self.name) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some).map_err(failed("read file", self.name)),
        }
    }

    fn missing(self) -> Error {
        err!(DATA_CORRUPTED, "file \"{}\" is missing", self.name)
    }

    /// Passes on the file's bytes in order, with zeros for a piece that the disk cannot read.
    fn read(
        self,
        file: &dyn File,
        cancel: &Cancel,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<Damage> {
        let size = file.size().map_err(failed("read file", self.name))?;
        let mut buffer = vec![0; size.min(PIECE_BYTES) as usize];
        let mut checksum = crc32fast::Hasher::new();
        for offset in (0..size).step_by(PIECE_BYTES as usize) {
            cancel.check()?;
            let piece = &mut buffer[..(size - offset).min(PIECE_BYTES) as usize];
            match file.read_at(offset, piece) {
                Err(cause) if Errno::from_io_error(&cause) == Some(Errno::IO) => piece.fill(0),
                outcome => outcome.map_err(failed("read file", self.name))?,
            }
            checksum.update(piece);
            take(offset, piece)?;
        }
        let is_intact = size == self.expected.size && checksum.finalize() == self.expected.checksum;
        Ok((!is_intact).then(|| err!(DATA_CORRUPTED, "file \"{}\" is damaged", self.name)))
    }
}

/// An error about a file, with the name of the table that needs it.
pub(crate) fn of_table(table: &Relation, error: &Error) -> Error {
    Error::new(error.state(), format!("{} \"{}\": {error}", table.noun(), table.name))
}
