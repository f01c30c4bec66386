//! The catalog: what exists, as plain values.
//!
//! Every definition is an [`Object`] with an oid. A [`Snapshot`] holds all of them, and each table's rows
//! as a list of [`Part`]s. These are persistent data structures: an edit makes a new value that shares the
//! rest, so readers never wait and a savepoint takes constant time.
//!
//! These types are also the stored records. Their fields and variants are written by position, so
//! any change to them needs a new format version.

mod access;
mod authority;
pub(crate) mod changes;
mod cluster_cache;
mod collation;
mod contents;
mod dependency;
mod extract;
mod fingerprint;
mod flow;
mod grants;
mod journal;
mod locale;
mod membership;
mod privileges;
mod relation;
mod snapshot;
mod stored_sql;

use std::sync::Arc;

use seine_types::collation::Locale;
use seine_types::{Error, Label, Oid, err};
use serde::{Deserialize, Serialize};

pub use access::{Access, DefaultGrants, Grant, Membership, Privileges, Role};
pub use contents::{Contents, Part};
pub use dependency::{Dependency, DependencyKind, ObjectAddress};
pub use extract::{SnapshotExtract, TaskShare};
pub use fingerprint::{Fingerprint, Packing, RowSummary, ValueRange};
pub use flow::{FileSource, Flow};
pub use journal::{
    Digest, FileEntry, FileOutcome, FileStamp, FileTotals, FlowRun, Journal, JournalEntry, LoadPolicy,
    LoadRisk,
};
pub use relation::*;
pub use snapshot::{Definitions, Snapshot};
pub use stored_sql::{StoredColumn, StoredName, StoredSql};

/// The oids that every data folder starts with. They are PostgreSQL's, where it has the object.
pub mod oids {
    use seine_types::Oid;

    /// As a grantee, every role. As a schema's database, every database.
    pub const EVERY: Oid = Oid(0);
    pub const FIRST_DATABASE: Oid = Oid(5);
    pub const FIRST_ROLE: Oid = Oid(10);
    pub const PG_CATALOG: Oid = Oid(11);
    /// The schema `public` of the first database.
    pub const FIRST_PUBLIC: Oid = Oid(2200);
    pub const READ_ALL_STATS: Oid = Oid(3375);
    pub const SIGNAL_BACKEND: Oid = Oid(4200);
    pub const READ_SERVER_FILES: Oid = Oid(4569);
    pub const WRITE_SERVER_FILES: Oid = Oid(4570);
    pub const READ_ALL_DATA: Oid = Oid(6181);
    pub const WRITE_ALL_DATA: Oid = Oid(6182);
    pub const INFORMATION_SCHEMA: Oid = Oid(13000);
    pub const SYS: Oid = Oid(13001);
    /// Objects that users make have this oid or a greater one.
    pub const FIRST_USER: Oid = Oid(16384);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "locale::DatabaseRecord", into = "locale::DatabaseRecord")]
pub struct Database {
    pub oid: Oid,
    pub name: String,
    pub lc_collate: Locale,
    /// It decides case and character classes under the default collation.
    pub lc_ctype: Locale,
    pub access: Access,
    pub comment: Option<String>,
    /// What ALTER DEFAULT PRIVILEGES has said in this database.
    pub default_grants: Vec<DefaultGrants>,
    /// What ALTER DATABASE and ALTER ROLE IN DATABASE have set.
    pub settings: Vec<StoredSetting>,
    pub extensions: Vec<Extension>,
}

/// What CREATE EXTENSION has made in a database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extension {
    pub oid: Oid,
    pub name: String,
    pub schema: Oid,
    /// The relations that its script made.
    pub members: Vec<Oid>,
    pub comment: Option<String>,
}

impl Database {
    pub fn new(oid: Oid, name: String, access: Access) -> Self {
        Self {
            oid,
            name,
            lc_collate: Locale::default(),
            lc_ctype: Locale::default(),
            access,
            comment: None,
            default_grants: Vec::new(),
            settings: Vec::new(),
            extensions: Vec::new(),
        }
    }
}

/// A value that a session starts with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSetting {
    /// [`oids::EVERY`] for any role.
    pub role: Oid,
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub oid: Oid,
    /// [`oids::EVERY`] for the system schemas.
    pub database: Oid,
    pub name: String,
    pub access: Access,
    pub comment: Option<String>,
    /// Whether it is a session's temporary schema. Neither it nor its contents are stored.
    pub temporary: bool,
}

impl Schema {
    /// The schema `public` of a new database. Its owner may create in it, and everybody may use it.
    pub fn public(oid: Oid, database: Oid, owner: Oid) -> Self {
        Self::open_to_all(oid, database, "public", owner)
    }

    pub(crate) fn open_to_all(oid: Oid, database: Oid, name: &str, owner: Oid) -> Self {
        let grant =
            |grantee, privileges| Grant { grantee, grantor: owner, privileges, grantable: Privileges::NONE };
        let grants =
            vec![grant(owner, Privileges::USAGE | Privileges::CREATE), grant(oids::EVERY, Privileges::USAGE)];
        let access = Access { owner, grants: Some(grants) };
        Self { oid, database, name: name.to_owned(), access, comment: None, temporary: false }
    }

    /// The name of a session's temporary schema.
    pub fn temporary_name(session: u32) -> String {
        format!("pg_temp_{session}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enum {
    pub oid: Oid,
    /// The oid of the type of arrays of it.
    pub array_oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub access: Access,
    pub comment: Option<String>,
    /// In sort order. A stored value is its label's oid.
    pub labels: Vec<Label>,
}

/// Any definition. Cloning one shares it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Object {
    Database(Arc<Database>),
    Role(Arc<Role>),
    Schema(Arc<Schema>),
    Relation(Arc<Relation>),
    Enum(Arc<Enum>),
    FileSource(Arc<FileSource>),
    Flow(Arc<Flow>),
}

/// A set of objects whose names must differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Namespace {
    Databases,
    Roles,
    /// Of a database.
    Schemas(Oid),
    /// Of a schema.
    Relations(Oid),
    /// Of a schema.
    Types(Oid),
    /// Of a schema.
    Sources(Oid),
    /// Of a schema.
    Flows(Oid),
}

impl Namespace {
    /// The error for a name that is taken.
    pub fn duplicate(self, name: &str) -> Error {
        match self {
            Self::Databases => err!(DUPLICATE_DATABASE, "database \"{name}\" already exists"),
            Self::Roles => err!(DUPLICATE_OBJECT, "role \"{name}\" already exists"),
            Self::Schemas(_) => err!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists"),
            Self::Relations(_) => err!(DUPLICATE_TABLE, "relation \"{name}\" already exists"),
            Self::Types(_) => err!(DUPLICATE_OBJECT, "type \"{name}\" already exists"),
            Self::Sources(_) => err!(DUPLICATE_OBJECT, "source \"{name}\" already exists"),
            Self::Flows(_) => err!(DUPLICATE_OBJECT, "flow \"{name}\" already exists"),
        }
    }
}

impl Object {
    pub fn oid(&self) -> Oid {
        match self {
            Self::Database(database) => database.oid,
            Self::Role(role) => role.oid,
            Self::Schema(schema) => schema.oid,
            Self::Relation(relation) => relation.oid,
            Self::Enum(enumeration) => enumeration.oid,
            Self::FileSource(source) => source.oid,
            Self::Flow(flow) => flow.oid,
        }
    }

    pub fn name(&self) -> (Namespace, &str) {
        match self {
            Self::Database(database) => (Namespace::Databases, &database.name),
            Self::Role(role) => (Namespace::Roles, &role.name),
            Self::Schema(schema) => (Namespace::Schemas(schema.database), &schema.name),
            Self::Relation(relation) => (Namespace::Relations(relation.schema), &relation.name),
            Self::Enum(enumeration) => (Namespace::Types(enumeration.schema), &enumeration.name),
            Self::FileSource(source) => (Namespace::Sources(source.schema), &source.name),
            Self::Flow(flow) => (Namespace::Flows(flow.schema), &flow.name),
        }
    }

    /// Whether two are the same allocation, or both absent. An equal definition that was stored again is
    /// not the same.
    pub(crate) fn is_same(one: Option<&Self>, other: Option<&Self>) -> bool {
        let address = |object: &Self| match object {
            Self::Database(database) => Arc::as_ptr(database).addr(),
            Self::Role(role) => Arc::as_ptr(role).addr(),
            Self::Schema(schema) => Arc::as_ptr(schema).addr(),
            Self::Relation(relation) => Arc::as_ptr(relation).addr(),
            Self::Enum(enumeration) => Arc::as_ptr(enumeration).addr(),
            Self::FileSource(source) => Arc::as_ptr(source).addr(),
            Self::Flow(flow) => Arc::as_ptr(flow).addr(),
        };
        one.map(address) == other.map(address)
    }

    /// Roles have no owner.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Database(database) => Some(&database.access),
            Self::Role(_) => None,
            Self::Schema(schema) => Some(&schema.access),
            Self::Relation(relation) => Some(&relation.access),
            Self::Enum(enumeration) => Some(&enumeration.access),
            Self::FileSource(source) => Some(&source.access),
            Self::Flow(flow) => Some(&flow.access),
        }
    }

    /// The schema that it lies in, if it is of a kind that does.
    pub fn schema(&self) -> Option<Oid> {
        match self.name().0 {
            Namespace::Databases | Namespace::Roles | Namespace::Schemas(_) => None,
            Namespace::Relations(schema)
            | Namespace::Types(schema)
            | Namespace::Sources(schema)
            | Namespace::Flows(schema) => Some(schema),
        }
    }
}

macro_rules! objects {
    ($($kind:ident),+) => {$(
        impl From<$kind> for Object {
            fn from(record: $kind) -> Self {
                Self::$kind(Arc::new(record))
            }
        }
    )+};
}

objects!(Database, Role, Schema, Relation, Enum, FileSource, Flow);
