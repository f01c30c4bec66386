//! The definitions of sources and flows. What they have done is in their [journals](super::Journal).

use seine_types::Oid;
use serde::{Deserialize, Serialize};

use super::Access;

/// The files that match a pattern.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSource {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub access: Access,
    pub comment: Option<String>,
    /// An absolute path or a URL, with wildcards.
    pub pattern: String,
    /// How long a file must stay unchanged before it is loaded.
    pub settle_micros: i64,
    /// The shortest pause between two listings.
    pub poll_micros: i64,
}

/// Statements that run when a rule is true. Both are text, whose names are looked up each time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub access: Access,
    pub comment: Option<String>,
    pub source: Option<Oid>,
    /// With none, it runs only when it is triggered by hand.
    pub rule: Option<String>,
    pub statements: String,
    /// The settings that gave the text its meaning when it was written, by name.
    pub settings: Vec<(String, String)>,
    pub held: bool,
    /// How many times it has been triggered by hand.
    pub requests: u64,
}
