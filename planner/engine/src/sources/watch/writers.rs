//! Keeps files that are open for writing out of loads.
//!
//! A file is probed once it has settled. If nobody has it open then, that answer is valid until its stamp changes,
//! which any later write would cause. So an idle source probes nothing.

use std::time::{Duration, Instant};

use seine_tables::catalog::FileSource;
use seine_types::{Cancel, Result};

use super::{Listing, SourceWatcher};
use crate::sources::WriterStatus;

/// How often the watcher probes a file that was open.
const REPROBE_PAUSE: Duration = Duration::from_secs(1);

impl SourceWatcher {
    /// If `urgent`, files that were open are probed again now.
    pub(super) fn probe(
        &self,
        listing: &mut Listing,
        source: &FileSource,
        urgent: bool,
        now: i64,
        cancel: &Cancel,
    ) -> Result<()> {
        let reprobes = urgent || listing.reprobed.elapsed() >= REPROBE_PAUSE;
        if reprobes {
            listing.reprobed = Instant::now();
        }
        let due: Vec<_> = {
            let state = self.state.lock();
            let files = state.unprobed.iter().filter_map(|path| Some((path, state.files.get(path)?)));
            let due = files.filter(|(_, pending)| {
                pending.is_settled(source, now) && (reprobes || pending.writer.is_none())
            });
            due.map(|(path, pending)| (path.clone(), pending.stamp)).collect()
        };
        for (path, stamp) in due {
            cancel.check()?;
            let writer = listing.lister.writer(&path);
            let state = &mut *self.state.lock();
            let Some(pending) = state.files.get_mut(&path).filter(|pending| pending.stamp == stamp) else {
                continue;
            };
            self.note_change(pending.writer.replace(writer) != Some(writer));
            if writer != WriterStatus::Open {
                state.unprobed.remove(&path);
            }
        }
        Ok(())
    }
}
