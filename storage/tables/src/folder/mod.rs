//! The data folder as a whole: making one, telling its format and checking it.

pub(crate) mod copy;
pub(crate) mod uncommitted;
pub(crate) mod unlisted;

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rayon::prelude::*;
use seine_types::{Error, Result, SqlState, bail, err};

use crate::catalog::{Access, Database, Object, Role, Schema, oids};
use crate::fs::files::{DRAFT_FILE, failed, replace_file};
use crate::fs::{FileSystem, LocalFileSystem};
use crate::segment::{self, Segments};
use crate::wal::WriteAheadLog;
use crate::wal::frame::{CATALOG_FILE, damaged};
use crate::wal::identity::Identity;
use crate::wal::records::{self, NextIds, StoredCatalog};
use crate::wal::replay::Replay;
use copy::of_table;
use unlisted::SET_ASIDE_FOLDER;

pub(crate) const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "seine data format ";
/// The newest format that this build reads, and the one that it writes.
const FORMAT_VERSION: u32 = 2;
const MAX_FORMAT_FILE_BYTES: u64 = 256;
/// The name of the first database and of the first superuser.
const FIRST_NAME: &str = "seine";

/// Makes what a new folder needs. The format file comes last, so a folder that has one is complete.
pub(crate) fn prepare(fs: &Arc<dyn FileSystem>) -> Result<()> {
    let names = fs.list("").map_err(failed("list folder", "."))?;
    let has = |name: &str| names.iter().any(|listed| listed == name);
    if has(DRAFT_FILE) {
        fs.remove(DRAFT_FILE).map_err(failed("remove file", DRAFT_FILE))?;
    }
    if has(FORMAT_FILE) {
        return Ok(());
    }
    if !has(CATALOG_FILE) {
        if !fs.list(segment::FOLDER).map_err(failed("list folder", segment::FOLDER))?.is_empty() {
            bail!(DATA_CORRUPTED, "the data folder has segments, but file \"{CATALOG_FILE}\" is missing");
        }
        let next_ids = NextIds { next_oid: oids::FIRST_USER.0.into(), next_segment: 1 };
        let mut stored =
            StoredCatalog { next_ids, identity: Some(Identity::random()), ..StoredCatalog::default() };
        first_objects().into_iter().try_for_each(|object| stored.snapshot.put_object(object))?;
        WriteAheadLog::create(fs.clone(), &stored.records()?)?;
    }
    write_format(&**fs)
}

fn format_line() -> String {
    format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n")
}

pub(crate) fn write_format(fs: &dyn FileSystem) -> Result<()> {
    replace_file(fs, FORMAT_FILE, &format_line())
}

/// Marks a folder of an older format as having this one, so that an older Seine refuses it. The line is
/// written over the old one, within one sector, so that it works on a full disk.
pub(crate) fn upgrade_format(fs: &dyn FileSystem) -> Result<()> {
    if read_format(fs)? == FORMAT_VERSION {
        return Ok(());
    }
    let file = fs.open(FORMAT_FILE).map_err(failed("write file", FORMAT_FILE))?;
    file.write_at(0, format_line().as_bytes())
        .and_then(|()| file.sync())
        .map_err(failed("write file", FORMAT_FILE))
}

/// Whether a folder that has a file of this name still counts as empty.
pub(crate) fn is_incidental(name: &str) -> bool {
    ["lock", DRAFT_FILE, "lost+found"].contains(&name)
}

/// Whether a path is free to become a new folder.
pub(crate) fn is_vacant(path: &Path) -> Result<bool> {
    match fs::read_dir(path) {
        Ok(entries) => Ok(entries.flatten().all(|entry| is_incidental(&entry.file_name().to_string_lossy()))),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(_) if path.is_file() => Ok(false),
        Err(cause) => Err(Error::io(format_args!("open folder \"{}\"", path.display()), &cause)),
    }
}

/// Has `fill` make a data folder at a vacant path. A failure removes what it wrote.
pub(crate) fn fill_new<T>(path: &Path, fill: impl FnOnce(Arc<dyn FileSystem>) -> Result<T>) -> Result<T> {
    let require_vacant = || match is_vacant(path)? {
        true => Ok(()),
        false => Err(err!(DUPLICATE_FILE, "\"{}\" exists and is not an empty folder", path.display())
            .hint("If it holds only what an interrupted attempt left, remove it.")),
    };
    require_vacant()?;
    let existed = path.exists();
    let target = Arc::new(LocalFileSystem::lock(path)?);
    // Another process may have come and gone before the lock was taken.
    require_vacant()?;
    fill(target.clone()).inspect_err(|_| {
        clear(&*target);
        target.abandon(!existed);
    })
}

/// Writes the catalog and the format file of a restored or salvaged folder, whose segment files are in place.
/// Until then no server opens it.
pub(crate) fn complete(fs: &Arc<dyn FileSystem>, stored: &mut StoredCatalog) -> Result<()> {
    stored.identity = stored.identity.as_ref().map(Identity::descendant);
    for folder in [segment::FOLDER, SET_ASIDE_FOLDER] {
        if !fs.list(folder).map_err(failed("list folder", folder))?.is_empty() {
            fs.sync_folder(folder).map_err(failed("sync folder", folder))?;
        }
    }
    WriteAheadLog::create(fs.clone(), &stored.records()?)?;
    write_format(&**fs)
}

/// Removes what it can of a folder that could not be completed.
fn clear(fs: &dyn FileSystem) {
    let inside =
        |folder| fs.list(folder).unwrap_or_default().into_iter().map(move |name| format!("{folder}/{name}"));
    let top = [FORMAT_FILE, CATALOG_FILE, DRAFT_FILE].map(str::to_owned);
    top.into_iter()
        .chain(inside(segment::FOLDER))
        .chain(inside(SET_ASIDE_FOLDER))
        .for_each(|name| _ = fs.remove(&name));
}

pub(crate) fn first_objects() -> Vec<Object> {
    let owner = oids::FIRST_ROLE;
    let superuser = Role {
        superuser: true,
        create_role: true,
        create_database: true,
        login: true,
        ..Role::new(owner, FIRST_NAME)
    };
    let database = Database::new(oids::FIRST_DATABASE, FIRST_NAME.to_owned(), Access::owned_by(owner));
    let public = Schema::public(oids::FIRST_PUBLIC, oids::FIRST_DATABASE, owner);
    let schemas = [
        (oids::PG_CATALOG, "pg_catalog"),
        (oids::INFORMATION_SCHEMA, "information_schema"),
        (oids::SYS, "sys"),
    ];
    let roles = [
        (oids::READ_ALL_STATS, "pg_read_all_stats"),
        (oids::SIGNAL_BACKEND, "pg_signal_backend"),
        (oids::READ_SERVER_FILES, "pg_read_server_files"),
        (oids::WRITE_SERVER_FILES, "pg_write_server_files"),
        (oids::READ_ALL_DATA, "pg_read_all_data"),
        (oids::WRITE_ALL_DATA, "pg_write_all_data"),
    ];
    let mut objects = vec![superuser.into(), database.into(), public.into()];
    objects
        .extend(schemas.map(|(oid, name)| Object::from(Schema::open_to_all(oid, oids::EVERY, name, owner))));
    objects.extend(roles.map(|(oid, name)| Object::from(Role::new(oid, name))));
    objects
}

/// Fails only if the format file names a newer version, and not if it is damaged or missing.
pub(crate) fn refuse_newer_format(fs: &dyn FileSystem) -> Result<()> {
    match read_format(fs) {
        Err(error) if error.state() == SqlState::FEATURE_NOT_SUPPORTED => Err(error),
        _ => Ok(()),
    }
}

pub(crate) fn has_own_format(fs: &dyn FileSystem) -> bool {
    read_format(fs).is_ok_and(|version| version == FORMAT_VERSION)
}

/// The folder's format version, if this build reads it.
fn read_format(fs: &dyn FileSystem) -> Result<u32> {
    let read = || {
        let file = fs.open(FORMAT_FILE)?;
        let mut bytes = vec![0; file.size()?.min(MAX_FORMAT_FILE_BYTES) as usize];
        file.read_at(0, &mut bytes).map(|()| bytes)
    };
    let bytes = read().map_err(failed("read file", FORMAT_FILE))?;
    let line =
        str::from_utf8(&bytes).ok().and_then(|text| text.strip_suffix('\n')?.strip_prefix(FORMAT_PREFIX));
    match line.and_then(|version| version.parse().ok()) {
        Some(version @ 1..=FORMAT_VERSION) => Ok(version),
        Some(version) if version > FORMAT_VERSION => Err(err!(
            FEATURE_NOT_SUPPORTED,
            "the data folder has format version {version}, but this Seine reads only up to version {FORMAT_VERSION}"
        )
        .hint("Open it with a newer Seine.")),
        _ => Err(err!(DATA_CORRUPTED, "file \"{FORMAT_FILE}\" is damaged: it names no format version")),
    }
}

pub(crate) struct OpenedCatalog {
    pub log: WriteAheadLog,
    pub stored: StoredCatalog,
    pub replay: Replay,
}

/// Reads the catalog and changes nothing. Damage that leaves the rest usable is listed in [`Replay::damage`].
pub(crate) fn read(fs: &Arc<dyn FileSystem>, segments: &Arc<Segments>) -> Result<OpenedCatalog> {
    read_format(&**fs)?;
    let (log, mut replay) = WriteAheadLog::open(fs.clone())?;
    let stored = records::load(std::mem::take(&mut replay.records), segments)?;
    replay.damage.extend(stored.damaged_tables());
    Ok(OpenedCatalog { log, stored, replay })
}

pub(crate) fn check(fs: Arc<dyn FileSystem>) -> Result<Vec<Error>> {
    let segments = Segments::new(fs.clone(), 0);
    let (snapshot, mut damage) = match read(&fs, &segments) {
        Ok(OpenedCatalog { stored, replay, .. }) => (stored.snapshot, replay.damage),
        Err(error) if [SqlState::DATA_CORRUPTED, SqlState::UNDEFINED_FILE].contains(&error.state()) => {
            return Ok(vec![error]);
        }
        Err(error) => return Err(error),
    };
    let tables = snapshot.relations();
    let parts: Vec<_> =
        tables.flat_map(|table| snapshot.contents(table.oid).parts().map(move |p| (table, p))).collect();
    let in_segments = parts.par_iter().filter_map(|(table, part)| {
        segments.verify(&part.segment).err().map(|error| of_table(table, &error))
    });
    damage.par_extend(in_segments);
    damage.extend(snapshot.validate().map_err(damaged).err());
    Ok(damage)
}
