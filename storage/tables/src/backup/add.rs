//! Adds a generation to a backup, and removes those that are no longer wanted.
//!
//! A snapshot keeps its segment files, so they are copied while writers go on. The generation's catalog
//! is written first, as unfinished, and is renamed once all of its files are durable.

use std::collections::BTreeSet;
use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use seine_types::{Cancel, Error, Result, SqlState, bail, err};

use super::{Backup, DAMAGED_SUFFIX, FILES_FOLDER, GENERATIONS_FOLDER, Generation, Medium, backup_name};
use crate::folder::copy::{Damage, ExpectedFile, IfDamaged, of_table};
use crate::folder::{self, FORMAT_FILE};
use crate::fs::files::{DRAFT_FILE, failed, remove_if_present};
use crate::fs::{FileSystem, LocalFileSystem};
use crate::segment::SegmentFile;
use crate::store::Store;
use crate::wal::identity::{Identity, Token};
use crate::wal::records::StoredCatalog;
use crate::wal::write_whole;

/// An unfinished generation that is this much older than a finished one is no longer being written.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(48);

#[derive(Clone, Copy, Debug, Default)]
pub struct BackupOptions {
    /// The new generation's time, as a timestamptz.
    pub now_micros: i64,
    /// How many generations stay, the new one included. `None` keeps all.
    pub keep: Option<NonZeroUsize>,
    /// Whether to continue a backup whose newest generation came from another copy of the data folder. A
    /// restored copy runs the original's flows, and must not automatically add its older rows as the newest
    /// generation.
    pub may_take_over: bool,
}

impl Store {
    /// [`Store::back_up`] to a folder that is missing, is empty or holds a backup.
    pub fn back_up_to_folder(
        &self,
        path: &Path,
        options: BackupOptions,
        cancel: &Cancel,
    ) -> Result<Vec<Error>> {
        let existed = path.exists();
        Backup::require_usable_folder(path)?;
        let target = Arc::new(LocalFileSystem::lock(path).map_err(|error| match error.state() {
            SqlState::OBJECT_IN_USE => {
                err!(OBJECT_IN_USE, "the target is being served, or another backup to it is under way")
            }
            _ => error,
        })?);
        self.back_up(&Backup::new(target.clone(), Medium::Disk), options, cancel).inspect_err(|_| {
            if fs::remove_dir(path.join(GENERATIONS_FOLDER)).is_ok() {
                target.abandon(!existed);
            }
        })
    }

    /// Adds a generation with all that is committed now. Gives warnings: damage that the generation has
    /// taken over from the data folder, and old generations that could not be removed.
    pub fn back_up(&self, backup: &Backup, options: BackupOptions, cancel: &Cancel) -> Result<Vec<Error>> {
        let mut stored = self.with_log_writer(|_| Ok(self.stored()))?;
        let earlier = backup.all_generations()?;
        let identity = stored.identity.get_or_insert_with(Identity::random);
        let previous = backup.require_own(&earlier, identity, options.may_take_over)?;
        let token = Token::random();
        identity.remember(token);
        let generation = Generation {
            number: earlier.last().map_or(1, |last| last.number + 1),
            time: Timestamp::from_microsecond(options.now_micros)
                .map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?,
            is_finished: false,
        };
        let add = || {
            let damage = backup.write(generation, &stored, &*self.fs, cancel)?;
            // Both tokens are remembered meanwhile, since a crash may leave either generation the newest.
            self.change_identity(|identity| identity.remember(token));
            backup.finish(generation).map(|()| damage)
        };
        let mut warnings = add().inspect_err(|_: &Error| {
            if let Err(error) = backup.discard(generation) {
                tracing::warn!("could not remove a failed backup: {error}");
            }
        })?;
        if let Some(previous) = previous {
            self.change_identity(|identity| identity.forget(previous));
        }
        // An older generation may be the last to hold what is now damaged.
        if warnings.is_empty() {
            let unremoved = |error| err!(WARNING, "could not remove old generations: {error}");
            warnings.extend(backup.prune(generation, options.keep).err().map(unremoved));
        }
        Ok(warnings)
    }
}

fn not_a_backup() -> Error {
    err!(DUPLICATE_FILE, "the target is neither empty nor a backup")
        .hint("Name a new folder, or one that BACKUP has added generations to.")
}

impl Backup {
    /// Refuses a folder that holds anything but a backup.
    pub fn require_usable_folder(path: &Path) -> Result<()> {
        if Self::lies_in(path) || folder::is_vacant(path)? { Ok(()) } else { Err(not_a_backup()) }
    }

    /// Generations of two data folders in one place would hide and remove each other. Gives the newest
    /// generation's token.
    fn require_own(
        &self,
        generations: &[Generation],
        own: &Identity,
        may_take_over: bool,
    ) -> Result<Option<Token>> {
        let names = self.fs.list("").map_err(failed("list folder", "."))?;
        if generations.is_empty()
            && !names.iter().all(|name| name == FORMAT_FILE || folder::is_incidental(name))
        {
            return Err(not_a_backup());
        }
        folder::refuse_newer_format(&*self.fs)?;
        let newest_first = generations.iter().rev().filter(|generation| generation.is_finished);
        for (age, &generation) in newest_first.enumerate() {
            let Some(theirs) = self.read_if_sound(generation)?.and_then(|stored| stored.identity) else {
                continue;
            };
            if !theirs.is_related(own) {
                return Err(err!(DUPLICATE_FILE, "the target holds backups of another data folder")
                    .hint("Give each server a folder or a prefix of its own."));
            }
            let token = theirs.last_generation();
            // Only the newest generation's token is remembered, so ownership cannot be checked if that one
            // is damaged.
            if age == 0 && !may_take_over && !token.is_some_and(|token| own.remembers(token)) {
                bail!(
                    DUPLICATE_FILE,
                    "the target's newest generation came from another copy of this data folder; \
                     if this server has taken its place, run the BACKUP once by hand"
                );
            }
            return Ok(token);
        }
        Ok(None)
    }

    /// `None` if the generation's catalog is damaged beyond correction, or was never written whole.
    fn read_if_sound(&self, generation: Generation) -> Result<Option<StoredCatalog>> {
        match self.read(generation) {
            Err(error) if error.state() == SqlState::DATA_CORRUPTED => {
                tracing::warn!("in the backup, {error}");
                Ok(None)
            }
            outcome => outcome.map(|catalog| Some(catalog.stored)),
        }
    }

    /// Writes all of an unfinished generation, and gives the damage that it has taken over.
    fn write(
        &self,
        generation: Generation,
        stored: &StoredCatalog,
        source: &dyn FileSystem,
        cancel: &Cancel,
    ) -> Result<Vec<Error>> {
        let unfinished = generation.file();
        let catalog = self.fs.create(&unfinished).map_err(failed("make file", &unfinished))?;
        write_whole(&*catalog, &stored.records()?)?;
        self.sync_folder(GENERATIONS_FOLDER)?;
        if !folder::has_own_format(&*self.fs) {
            folder::write_format(&*self.fs)?;
        }

        let mut damage: Vec<_> = stored.damaged_tables().collect();
        let mut needed = BTreeSet::new();
        let present = self.files()?;
        for (table, file) in stored.files() {
            match self.add_file(source, &file, &present, cancel)? {
                Some(error) => damage.push(of_table(table, &error)),
                None => _ = needed.insert(backup_name(&file)),
            }
        }
        let present = self.files()?;
        if let Some(name) = needed.difference(&present).next() {
            bail!(OBJECT_IN_USE, "file \"{name}\" was removed from the backup while it was being written");
        }
        if !present.is_empty() {
            self.sync_folder(FILES_FOLDER)?;
        }
        let explained = |error: Error| {
            error
                .detail("The backup has everything else. No old generation was removed.")
                .hint("Restore the table from an older generation, or see seine check --salvage.")
        };
        Ok(damage.into_iter().map(explained).collect())
    }

    fn finish(&self, generation: Generation) -> Result<()> {
        let finished = Generation { is_finished: true, ..generation }.file();
        self.fs.rename(&generation.file(), &finished).map_err(failed("make file", &finished))?;
        self.sync_folder(GENERATIONS_FOLDER)
    }

    /// Copies a file unless the backup has a sound copy. With one, damage in the source does not matter.
    fn add_file(
        &self,
        source: &dyn FileSystem,
        file: &SegmentFile,
        present: &BTreeSet<String>,
        cancel: &Cancel,
    ) -> Result<Damage> {
        let name = backup_name(file);
        let original = ExpectedFile { fs: source, name: &file.name, expected: file };
        if present.contains(&name) {
            if self.is_sound(&name, file, cancel)? {
                return Ok(None);
            }
            if let Some(damage) = original.verify(cancel)? {
                return Ok(Some(damage));
            }
            tracing::warn!("the backup's file \"{name}\" is damaged, and is copied again");
            remove_if_present(&*self.fs, &name)?;
        }
        let damage = original.copy(&*self.fs, &name, IfDamaged::LeaveOut, cancel)?;
        let damaged_name = format!("{name}{DAMAGED_SUFFIX}");
        if damage.is_some() && !present.contains(&damaged_name) {
            original.copy(&*self.fs, &damaged_name, IfDamaged::CopyAsItIs, cancel)?;
        }
        Ok(damage)
    }

    /// Whether the copy that an earlier backup left is sound.
    fn is_sound(&self, name: &str, file: &SegmentFile, cancel: &Cancel) -> Result<bool> {
        let copy = self.fs.open(name).map_err(failed("read file", name))?;
        match self.medium {
            Medium::ObjectStore => Ok(copy.size().map_err(failed("read file", name))? == file.size),
            Medium::Disk => {
                // A backup that crashed may have left it unsynced.
                copy.sync().map_err(failed("sync file", name))?;
                Ok(ExpectedFile { fs: &*self.fs, name, expected: file }.verify(cancel)?.is_none())
            }
        }
    }

    fn sync_folder(&self, folder: &str) -> Result<()> {
        self.fs.sync_folder(folder).map_err(failed("sync folder", folder))
    }

    /// Removes what a failed attempt wrote.
    fn discard(&self, generation: Generation) -> Result<()> {
        self.remove(&[generation, Generation { is_finished: true, ..generation }])?;
        if self.all_generations()?.is_empty() {
            [FORMAT_FILE, DRAFT_FILE].into_iter().try_for_each(|name| remove_if_present(&*self.fs, name))?;
        }
        Ok(())
    }

    fn prune(&self, newest: Generation, keep: Option<NonZeroUsize>) -> Result<()> {
        let (mut unwanted, unfinished): (Vec<_>, Vec<_>) =
            self.all_generations()?.into_iter().partition(|generation| generation.is_finished);
        // Only generations that can be restored count towards those that stay.
        let mut wanted = keep.map_or(usize::MAX, NonZeroUsize::get);
        while wanted > 0
            && let Some(generation) = unwanted.pop()
        {
            wanted -= usize::from(keep.is_some() && self.read_if_sound(generation)?.is_some());
        }
        // A folder is locked, but another server may be writing to an object store.
        unwanted.extend(unfinished.into_iter().filter(|generation| {
            self.medium == Medium::Disk || newest.time.duration_since(generation.time) > ABANDONED_AFTER
        }));
        if unwanted.is_empty() { Ok(()) } else { self.remove(&unwanted) }
    }

    /// Removes generations, and then the files that no other one needs.
    fn remove(&self, generations: &[Generation]) -> Result<()> {
        generations.iter().try_for_each(|generation| remove_if_present(&*self.fs, &generation.file()))?;
        self.sync_folder(GENERATIONS_FOLDER)?;
        let mut unneeded = self.files()?;
        for generation in self.all_generations()? {
            let Some(stored) = self.read_if_sound(generation)? else { continue };
            for name in stored.files().map(|(_, file)| backup_name(&file)) {
                unneeded.remove(&format!("{name}{DAMAGED_SUFFIX}"));
                unneeded.remove(&name);
            }
        }
        unneeded.iter().try_for_each(|name| remove_if_present(&*self.fs, name))
    }
}
