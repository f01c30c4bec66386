//! Keeps files that are open for writing out of loads.
//!
//! A file is probed once it has settled. If nobody has it open then, that answer is valid until its stamp changes,
//! which any later write would cause. So an idle source probes nothing.

use std::time::{Duration, Instant};

use seine_tables::catalog::FileSource;
use seine_types::{Cancel, Result};

use super::{Listing, Watch};
use crate::sources::Writer;

/// How often the watcher probes a file that was open.
const REPROBE_PAUSE: Duration = Duration::from_secs(1);

impl Watch {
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
            let due =
                files.filter(|(_, seen)| seen.is_settled(source, now) && (reprobes || seen.writer.is_none()));
            due.map(|(path, seen)| (path.clone(), seen.stamp)).collect()
        };
        for (path, stamp) in due {
            cancel.check()?;
            let writer = listing.lister.writer(&path);
            let state = &mut *self.state.lock();
            let Some(seen) = state.files.get_mut(&path).filter(|seen| seen.stamp == stamp) else { continue };
            self.note_change(seen.writer.replace(writer) != Some(writer));
            if writer != Writer::Open {
                state.unprobed.remove(&path);
            }
        }
        Ok(())
    }
}
