//! A database's locale, and how a database's record holds it.

use seine_types::Oid;
use seine_types::collation::Locale;
use serde::{Deserialize, Serialize};

use super::{Access, Database, DefaultGrants, Extension, StoredSetting, oids};

impl Database {
    /// The read-only settings that show its locale.
    pub fn locale_settings(&self) -> [(&'static str, Locale); 2] {
        [(LC_COLLATE, self.lc_collate), (LC_CTYPE, self.lc_ctype)]
    }
}

const LC_COLLATE: &str = "lc_collate";
const LC_CTYPE: &str = "lc_ctype";

/// A [`Database`] as the catalog file holds it. The record has no field for a locale: one that is not
/// the default is among the settings, under names that ALTER DATABASE cannot set.
#[derive(Serialize, Deserialize)]
pub(super) struct DatabaseRecord {
    oid: Oid,
    name: String,
    access: Access,
    comment: Option<String>,
    default_grants: Vec<DefaultGrants>,
    settings: Vec<StoredSetting>,
    extensions: Vec<Extension>,
}

fn stored(name: &str, locale: Locale) -> StoredSetting {
    StoredSetting { role: oids::EVERY, name: name.into(), value: locale.name().into() }
}

impl From<Database> for DatabaseRecord {
    fn from(database: Database) -> Self {
        let locales =
            database.locale_settings().into_iter().filter(|(_, locale)| *locale != Locale::default());
        let Database {
            oid,
            name,
            lc_collate: _,
            lc_ctype: _,
            access,
            comment,
            default_grants,
            mut settings,
            extensions,
        } = database;
        settings.extend(locales.map(|(name, locale)| stored(name, locale)));
        Self { oid, name, access, comment, default_grants, settings, extensions }
    }
}

impl From<DatabaseRecord> for Database {
    fn from(record: DatabaseRecord) -> Self {
        let DatabaseRecord { oid, name, access, comment, default_grants, mut settings, extensions } = record;
        let [lc_collate, lc_ctype] = [LC_COLLATE, LC_CTYPE].map(|name| {
            let entry = stored(name, Locale::C);
            let found = settings.extract_if(.., |setting| *setting == entry).count();
            if found > 0 { Locale::C } else { Locale::default() }
        });
        Self { oid, name, lc_collate, lc_ctype, access, comment, default_grants, settings, extensions }
    }
}
