//! What a function's kernel or a type's text form may see of the statement that calls it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::collation::Locale;
use crate::memory::Account;
use crate::settings::{Settings, Severity};
use crate::{Cancel, Error, Label, Oid, RegKind, Result, SeededRandom, Type};

/// The innermost of a statement's three contexts. Cheap to clone.
#[derive(Clone)]
pub struct EvalContext {
    /// As they were when the statement began.
    pub settings: Arc<Settings>,
    pub cancel: Cancel,
    pub memory: Arc<Account>,
    /// When the statement and its transaction began, as timestamptz.
    pub statement_micros: i64,
    pub transaction_micros: i64,
    pub host: Arc<dyn EvalHost>,
}

/// The few things that evaluation needs of the catalog and the session. The engine implements it.
pub trait EvalHost: Any + Send + Sync {
    /// The labels of an enum type, in sort order.
    fn enum_labels(&self, ty: Oid) -> Option<&[Label]>;
    /// The oid of the type of arrays of an enum.
    fn enum_array_oid(&self, ty: Oid) -> Option<Oid>;
    /// An enum's name, quoted, and with its schema if the search path does not find it.
    fn enum_name(&self, ty: Oid) -> Option<String>;
    /// The name of a relation's row type, qualified like an enum's.
    fn row_type_name(&self, relation: Oid) -> Option<String>;
    /// The enum, row type, or array of either that has this oid.
    fn user_type(&self, oid: Oid) -> Option<Type>;
    /// The type of a stored relation's column. Without a schema, the search path finds the relation.
    fn column_type(&self, schema: Option<&str>, relation: &str, column: &str) -> Option<&Type>;
    /// The schema that must qualify PostGIS's names, if the search path does not find them.
    fn postgis_qualifier(&self) -> Option<&str>;
    /// Reads the text of a reg* value.
    fn object_oid(&self, kind: RegKind, text: &str) -> Result<Oid>;
    /// The name that a reg* value shows, if the object exists.
    fn object_name(&self, kind: RegKind, oid: Oid) -> Option<String>;
    /// The database's LC_CTYPE.
    fn lc_ctype(&self) -> Locale;
    /// Sends the client a notice.
    fn send_notice(&self, severity: Severity, body: Error);
    /// The session's generator for `random()`, once `setseed` has been called.
    fn seeded_random(&self) -> &Mutex<Option<SeededRandom>>;
}

impl EvalContext {
    /// Sends the client a NOTICE.
    pub fn notice(&self, body: Error) {
        self.host.send_notice(Severity::Notice, body);
    }

    /// Sends the client a WARNING.
    pub fn warn(&self, body: Error) {
        self.host.send_notice(Severity::Warning, body);
    }
}

impl fmt::Debug for EvalContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EvalContext").finish_non_exhaustive()
    }
}
