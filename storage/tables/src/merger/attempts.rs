//! Remembers, across restarts, the merges that were running when the process died.
//!
//! A merge that takes the process down would otherwise do so again after each start. So each leaves an
//! empty file `merges/TABLE.ATTEMPT` while it runs. The files need no sync, since they outlive a process,
//! and one that cannot be made, as on a full disk, does not stop the merge.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use seine_types::Oid;

use crate::fs::FileSystem;

const FOLDER: &str = "merges";

/// A single crash may be unrelated to the merge. The second in a row causes this pause, and each later one
/// a longer pause.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const PAUSE_GROWTH: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug)]
pub(super) struct MergeAttempts {
    fs: Arc<dyn FileSystem>,
    /// For each table, how many merges in a row have begun and not ended.
    unfinished: BTreeMap<Oid, u32>,
}

impl MergeAttempts {
    pub(super) fn read(fs: Arc<dyn FileSystem>) -> Self {
        let parse = |name: &str| {
            let (table, attempt) = name.split_once('.')?;
            Some((Oid(table.parse().ok()?), u32::from(attempt.parse::<u8>().ok()?)))
        };
        let mut unfinished = BTreeMap::new();
        for (table, attempt) in fs.list(FOLDER).unwrap_or_default().iter().filter_map(|name| parse(name)) {
            let count = unfinished.entry(table).or_default();
            *count = attempt.max(*count);
        }
        Self { fs, unfinished }
    }

    /// Each table that has unfinished merges, and how long to leave it alone.
    pub(super) fn pauses(&self) -> Vec<(Oid, Duration)> {
        let pause = |deaths: u32| match deaths.checked_sub(2) {
            None => Duration::ZERO,
            Some(more) => FIRST_PAUSE.saturating_mul(PAUSE_GROWTH.saturating_pow(more)).min(MAX_PAUSE),
        };
        self.unfinished.iter().map(|(&table, &deaths)| (table, pause(deaths))).collect()
    }

    pub(super) fn begin(&mut self, table: Oid) {
        let attempt = self.unfinished.entry(table).or_default();
        *attempt += 1;
        _ = self.fs.create(&file_name(table, *attempt));
    }

    /// The process has outlived the merge, whatever its outcome.
    pub(super) fn end(&mut self, table: Oid) {
        for attempt in 1..=self.unfinished.remove(&table).unwrap_or(0) {
            _ = self.fs.remove(&file_name(table, attempt));
        }
    }
}

fn file_name(table: Oid, attempt: u32) -> String {
    format!("{FOLDER}/{}.{attempt}", table.0)
}
