//! The clock that statements, sources and flows read. A test can set it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};

use seine_types::{Error, Result, err};

/// The system's clock, or else a file that holds a time such as `2030-01-01T12:00:00Z`.
#[derive(Debug)]
pub(crate) struct Clock(Option<(PathBuf, AtomicI64)>);

fn read(file: &Path) -> Result<i64> {
    let text = fs::read_to_string(file);
    let text =
        text.map_err(|cause| Error::io(format_args!("read the clock \"{}\"", file.display()), &cause))?;
    let time = text.trim().parse::<jiff::Timestamp>();
    time.map(|time| time.as_microsecond())
        .map_err(|cause| err!(CONFIG_FILE_ERROR, "the clock \"{}\" holds no time: {cause}", file.display()))
}

impl Clock {
    pub(crate) fn new(file: Option<&Path>) -> Result<Self> {
        file.map(|file| Ok((file.to_owned(), AtomicI64::new(read(file)?)))).transpose().map(Self)
    }

    /// As a timestamptz.
    pub(crate) fn now_micros(&self) -> i64 {
        self.set_micros().unwrap_or_else(now_micros)
    }

    /// The time in the clock's file, if it has one. While the file is being rewritten, this is the last time read.
    pub(crate) fn set_micros(&self) -> Option<i64> {
        let (file, last) = self.0.as_ref()?;
        let time = read(file).inspect(|&time| last.store(time, Ordering::Relaxed));
        Some(time.unwrap_or_else(|_| last.load(Ordering::Relaxed)))
    }
}

/// The system's time, as a timestamptz.
pub(crate) fn now_micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
