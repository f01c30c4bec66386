//! Backups in folders and in object stores: where BACKUP writes, and the command `seine restore`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use dashmap::DashSet;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use seine_engine::BackupTargets;
use seine_files::object_store::{self, S3, StoredSegments};
use seine_tables::fs::LocalFileSystem;
use seine_tables::{Backup, BackupOptions, Medium, Store};
use seine_types::{Cancel, Error, Result, SqlState, bail, err};

use crate::config::Config;
use crate::protected;

#[derive(Debug)]
pub(crate) struct Targets {
    s3: Arc<S3>,
    /// The URLs that a backup is being written to. A folder has a lock file instead.
    busy_urls: DashSet<String>,
}

/// Keeps this server's other backups away from a URL until it is dropped.
struct UrlLock<'a> {
    busy_urls: &'a DashSet<String>,
    url: &'a str,
}

impl Drop for UrlLock<'_> {
    fn drop(&mut self) {
        self.busy_urls.remove(self.url);
    }
}

impl Targets {
    pub(crate) fn new(s3: Arc<S3>) -> Self {
        Self { s3, busy_urls: DashSet::new() }
    }

    fn lock<'a>(&'a self, url: &'a str) -> Result<UrlLock<'a>> {
        if !self.busy_urls.insert(url.to_owned()) {
            bail!(OBJECT_IN_USE, "another backup to \"{url}\" is under way");
        }
        Ok(UrlLock { busy_urls: &self.busy_urls, url })
    }
}

impl BackupTargets for Targets {
    fn back_up(
        &self,
        store: &Store,
        target: &str,
        options: BackupOptions,
        cancel: &Cancel,
    ) -> Result<Vec<Error>> {
        let outcome = if object_store::is_url(target) {
            let backup = open(target, &self.s3)?;
            protected::check_write(target)?;
            let _lock = self.lock(target.trim_end_matches('/'))?;
            store.back_up(&backup, options, cancel)
        } else if target.starts_with('~')
            || target.split('/').next().is_some_and(|first| first.ends_with(':'))
        {
            bail!(
                INVALID_NAME,
                "a backup goes to an s3:// URL or to a folder, in whose name ~ is not expanded"
            );
        } else {
            let folder = Path::new(target);
            Backup::require_usable_folder(folder)
                .and_then(|()| protected::check_write(target))
                .and_then(|()| store.back_up_to_folder(folder, options, cancel))
        };
        outcome.map_err(|error| error.context(format!("backup to \"{target}\"")))
    }
}

/// Whether a path or a URL names a backup rather than a plain data folder.
pub(crate) fn is_backup(location: &Path) -> bool {
    location.to_str().is_some_and(object_store::is_url) || Backup::lies_in(location)
}

/// The backup at a URL or, for reading only, the one in a folder.
pub(crate) fn open(location: impl AsRef<Path>, s3: &Arc<S3>) -> Result<Backup> {
    let location = location.as_ref();
    if let Some(url) = location.to_str().filter(|url| object_store::is_url(url)) {
        return Ok(Backup::new(
            StoredSegments::of_backup(s3, url.trim_end_matches('/'))?,
            Medium::ObjectStore,
        ));
    }
    fs::read_dir(location)
        .map_err(|cause| Error::io(format_args!("open backup \"{}\"", location.display()), &cause))?;
    if !Backup::lies_in(location) {
        return Err(err!(UNDEFINED_FILE, "\"{}\" is not a backup", location.display()).hint(
            "A backup has a subfolder \"generations\". One without it is a data folder: serve a copy of it.",
        ));
    }
    Ok(Backup::new(Arc::new(LocalFileSystem::shared(location)), Medium::Disk))
}

#[derive(Args)]
pub(crate) struct RestoreArguments {
    /// The backup: a folder or an s3:// URL
    #[arg(long, value_name = "BACKUP")]
    from: PathBuf,
    /// Take the last generation at or before this time, such as "2030-01-01 02:00"; UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// The data folder to make; it must be missing or empty
    #[arg(long, value_name = "DIR", required_unless_present = "list")]
    data: Option<PathBuf>,
    /// List the generations, and restore nothing
    #[arg(long, conflicts_with_all = ["at", "data"])]
    list: bool,
    /// A TOML file of settings, for the keys of an object store
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    // A zone may follow after a space, as `date` and psql print it.
    let text = match text.rsplit_once(' ') {
        Some((time, "UTC" | "GMT")) => format!("{time}Z"),
        Some((time, offset)) if offset.starts_with(['+', '-']) => format!("{time}{offset}"),
        _ => text.to_owned(),
    };
    let time = match text.contains('[') {
        true => text.parse().map(|time: Zoned| time.timestamp()),
        false => text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?)),
    };
    time.map_err(|_| {
        "write it as 2030-01-31 14:00, with +01:00 or [Europe/Paris] after it unless it is UTC".into()
    })
}

pub(crate) fn restore(RestoreArguments { from, at, data, list: _, config }: RestoreArguments) -> Result<()> {
    let backup = open(&from, &S3::new(&Config::load(config.as_deref(), &[])?.s3()))?;
    let generation = backup.generation_at(at.map(Timestamp::as_microsecond))?;
    let Some(data) = data else {
        backup.generations()?.iter().for_each(|generation| println!("{generation}"));
        return Ok(());
    };
    let damage = backup.restore_to_folder(generation, &data)?;
    damage.iter().for_each(|error| println!("{error}"));
    if damage.iter().any(|error| error.state() != SqlState::WARNING) {
        return Err(err!(DATA_CORRUPTED, "restored {generation} to {}, but with damage", data.display())
            .detail("The tables named above give errors. All others are whole.")
            .hint(
                "Restore an earlier generation with --at, or run seine check --salvage on the new folder.",
            ));
    }
    println!("Restored {generation} to {}", data.display());
    Ok(())
}
