//! The shape of a row value.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Oid, Type};

/// The names and types of a record's fields.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordFields {
    fields: Arc<[(String, Type)]>,
    /// The relation whose whole row this is. To a client, that makes it a type of its own.
    pub relation: Option<Oid>,
}

impl Deref for RecordFields {
    type Target = [(String, Type)];

    fn deref(&self) -> &Self::Target {
        &self.fields
    }
}

impl FromIterator<(String, Type)> for RecordFields {
    fn from_iter<Fields: IntoIterator<Item = (String, Type)>>(fields: Fields) -> Self {
        Self { fields: fields.into_iter().collect(), relation: None }
    }
}

impl<Fields: Into<Arc<[(String, Type)]>>> From<Fields> for RecordFields {
    fn from(fields: Fields) -> Self {
        Self { fields: fields.into(), relation: None }
    }
}
