//! Recovery of the segment files that the catalog does not list.
//!
//! Most are left by a crash: an unfinished load or merge, or a temporary table. But the newer segments of
//! a folder whose catalog was replaced by an older one look just the same, and they are committed data.
//! So a file is deleted only on proof: it [was never committed](uncommitted), or the catalog records the
//! commit that removed it. Any other is moved to `set-aside/`, and comes back by itself if a later start
//! finds a catalog that lists it.

use std::collections::BTreeSet;
use std::io;

use foldhash::HashSet;
use seine_types::Result;

use super::uncommitted;
use crate::fs::FileSystem;
use crate::fs::files::{bare_name, failed};
use crate::id::SegmentId;
use crate::segment;
use crate::wal::records::StoredCatalog;

pub(crate) const SET_ASIDE_FOLDER: &str = "set-aside";

/// What becomes of a segment file that the catalog does not list.
enum Disposal {
    Delete,
    Keep,
    SetAside,
}

/// Makes `segments/` hold the files that the catalog lists. `removed` has the segments whose removal the
/// catalog records. A file that cannot be deleted or set aside is logged and left, and does not stop the
/// start.
pub(crate) fn recover(
    fs: &dyn FileSystem,
    stored: &mut StoredCatalog,
    removed: &HashSet<SegmentId>,
) -> Result<()> {
    let list = |folder| fs.list(folder).map(BTreeSet::from_iter).map_err(failed("list folder", folder));
    let present = list(segment::FOLDER)?;
    let mut aside = list(SET_ASIDE_FOLDER)?;
    let listed: BTreeSet<_> = stored.files().map(|(_, file)| bare_name(&file.name).to_owned()).collect();

    let mut has_moved = false;
    for name in present.difference(&listed) {
        let file = in_segments(name);
        let outcome = match disposal(fs, &file, stored, removed) {
            Disposal::Delete => fs.remove(&file).map_err(failed("remove file", &file)),
            Disposal::Keep => Ok(()),
            Disposal::SetAside => {
                has_moved = true;
                set_aside(fs, name, &mut aside).map_err(failed("set aside file", &file))
            }
        };
        outcome.unwrap_or_else(|error| tracing::warn!("{error}"));
    }
    uncommitted::clear(fs).unwrap_or_else(|error| tracing::warn!("{error}"));

    for name in listed.difference(&present) {
        if aside.remove(name) {
            has_moved = true;
            bring_back(fs, name)?;
        } else {
            tracing::error!("file \"{}\" is missing, and the catalog lists it", in_segments(name));
        }
    }

    if has_moved
        && let Err(cause) = [SET_ASIDE_FOLDER, segment::FOLDER].iter().try_for_each(|f| fs.sync_folder(f))
    {
        tracing::warn!("{}", failed("sync folder", SET_ASIDE_FOLDER)(cause));
    }
    if !aside.is_empty() {
        tracing::warn!(
            "folder \"{SET_ASIDE_FOLDER}\" has {} segment files that the catalog does not list; \
             delete them unless the catalog was replaced by an older one",
            aside.len()
        );
    }
    // No new segment may take the name of any of these files.
    let ids = present.iter().chain(&aside).filter_map(|name| SegmentId::of_file(name));
    let next_id = ids.filter(|id| id.0 < SegmentId::LIMIT).map(|id| id.0 + 1).max();
    stored.next_ids.next_segment = stored.next_ids.next_segment.max(next_id.unwrap_or(0));
    Ok(())
}

fn disposal(
    fs: &dyn FileSystem,
    file: &str,
    stored: &StoredCatalog,
    removed: &HashSet<SegmentId>,
) -> Disposal {
    if uncommitted::has_link(fs, file) {
        return Disposal::Delete;
    }
    match SegmentId::of_file(file) {
        // A damaged record may list any file that is older than the catalog's last commit.
        Some(id) if !stored.damaged.is_empty() && id.0 < stored.next_ids.next_segment => Disposal::Keep,
        Some(id) if removed.contains(&id) => Disposal::Delete,
        _ => Disposal::SetAside,
    }
}

fn in_segments(name: &str) -> String {
    format!("{}/{name}", segment::FOLDER)
}

fn bring_back(fs: &dyn FileSystem, name: &str) -> Result<()> {
    let file = in_segments(name);
    fs.rename(&format!("{SET_ASIDE_FOLDER}/{name}"), &file).map_err(failed("bring back file", &file))?;
    tracing::warn!("brought back file \"{file}\", which had been set aside and which the catalog lists");
    Ok(())
}

/// Moves a file under its own name or, if that is taken, under one with a prefix.
fn set_aside(fs: &dyn FileSystem, name: &str, aside: &mut BTreeSet<String>) -> io::Result<()> {
    let mut new_name = name.to_owned();
    while aside.contains(&new_name) {
        new_name.insert(0, '_');
    }
    let from = in_segments(name);
    let to = format!("{SET_ASIDE_FOLDER}/{new_name}");
    fs.rename(&from, &to)?;
    tracing::warn!("the catalog does not list file \"{from}\", so it was set aside as \"{to}\"");
    aside.insert(new_name);
    Ok(())
}
