//! Reads generations back: into a new data folder, or only to check them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use seine_types::{Cancel, Error, Result, SqlState, bail, err};

use super::{Backup, DAMAGED_SUFFIX, GENERATIONS_FOLDER, Generation, GenerationCatalog, backup_name};
use crate::folder;
use crate::folder::copy::{ExpectedFile, IfDamaged, of_table};
use crate::fs::FileSystem;
use crate::segment::SegmentFile;

impl Backup {
    /// Whether BACKUP has written to a folder.
    pub fn lies_in(folder: &Path) -> bool {
        folder.join(GENERATIONS_FOLDER).is_dir()
    }

    /// The last generation at or before a timestamptz, or the last of all.
    pub fn generation_at(&self, micros: Option<i64>) -> Result<Generation> {
        let generations = self.generations()?;
        let Some(oldest) = generations.first() else {
            bail!(UNDEFINED_FILE, "no backup was found there, or its first generation was never finished");
        };
        folder::refuse_newer_format(&*self.fs)?;
        let is_early =
            |generation: &&Generation| micros.is_none_or(|at| generation.time.as_microsecond() <= at);
        generations.iter().rfind(is_early).copied().ok_or_else(|| {
            err!(UNDEFINED_FILE, "the backup has no generation at or before that time")
                .detail(format!("The oldest is {oldest}."))
        })
    }

    /// [`Backup::restore`] into a folder that is missing or empty.
    pub fn restore_to_folder(&self, generation: Generation, path: &Path) -> Result<Vec<Error>> {
        folder::fill_new(path, |target| self.restore(generation, target))
    }

    /// Makes a data folder in an empty file system, and gives the damage that it found: a WARNING if it cost
    /// nothing. A damaged file is restored as it is, so its table gives errors and never too few rows.
    pub fn restore(&self, generation: Generation, target: Arc<dyn FileSystem>) -> Result<Vec<Error>> {
        let GenerationCatalog { mut stored, correction } = self.read(generation)?;
        let present = self.files()?;
        let files: Vec<_> = stored.files().collect();
        let copies = files.par_iter().map(|(table, file)| {
            let name = best_copy(file, &present);
            let original = ExpectedFile { fs: &*self.fs, name: &name, expected: file };
            let damage = original.copy(&*target, &file.name, IfDamaged::CopyAsItIs, &Cancel::default())?;
            Ok(damage.map(|error| of_table(table, &error)))
        });
        let damage = copies.collect::<Result<Vec<_>>>()?;
        folder::complete(&target, &mut stored)?;
        Ok(correction
            .into_iter()
            .chain(stored.damaged_tables())
            .chain(damage.into_iter().flatten())
            .collect())
    }

    /// Reads every byte of every generation, each file once. Gives what is damaged.
    pub fn check(&self) -> Result<Vec<Error>> {
        self.generation_at(None)?;
        let present = self.files()?;
        let mut verdicts = BTreeMap::new();
        let mut damage = Vec::new();
        for generation in self.generations()? {
            let GenerationCatalog { stored, correction } = match self.read(generation) {
                Err(error) if error.state() == SqlState::DATA_CORRUPTED => {
                    damage.push(error);
                    continue;
                }
                catalog => catalog?,
            };
            let mut found: Vec<_> = correction.into_iter().chain(stored.damaged_tables()).collect();
            for (table, file) in stored.files() {
                let name = best_copy(&file, &present);
                if !verdicts.contains_key(&name) {
                    let original = ExpectedFile { fs: &*self.fs, name: &name, expected: &file };
                    verdicts.insert(name.clone(), original.verify(&Cancel::default())?);
                }
                found.extend(verdicts[&name].as_ref().map(|error| of_table(table, error)));
            }
            damage.extend(
                found.iter().map(|error| Error::new(error.state(), format!("{generation}: {error}"))),
            );
        }
        Ok(damage)
    }
}

/// The name of a file's sound copy, or of its damaged one if that is all that the backup has.
pub(super) fn best_copy(file: &SegmentFile, present: &BTreeSet<String>) -> String {
    let name = backup_name(file);
    let damaged = format!("{name}{DAMAGED_SUFFIX}");
    if !present.contains(&name) && present.contains(&damaged) { damaged } else { name }
}
