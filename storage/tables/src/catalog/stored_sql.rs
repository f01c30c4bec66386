//! SQL kept in the catalog: a view's query, a default, a check.
//!
//! Storage never reads the text. Beside it lie the ids of what it names, so that it follows renames
//! and so that what it needs cannot be dropped.

use seine_types::Oid;
use serde::{Deserialize, Serialize};

use crate::id::ColumnId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSql {
    pub text: String,
    /// In the order of their places.
    pub names: Vec<StoredName>,
}

/// A relation or an enum that the text names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredName {
    /// The name's bytes in the text. `0..0` stands for the table that an expression belongs to.
    pub start: u32,
    pub end: u32,
    pub oid: Oid,
    /// The relation's columns when the text was recorded.
    pub columns: Vec<StoredColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredColumn {
    pub id: ColumnId,
    /// As the text knows it.
    pub name: String,
    pub used: bool,
}

impl StoredSql {
    /// The columns of a relation that the text uses. One may come twice.
    pub fn columns_of(&self, relation: Oid) -> impl Iterator<Item = ColumnId> {
        let names = self.names.iter().filter(move |name| name.oid == relation);
        names.flat_map(|name| &name.columns).filter(|column| column.used).map(|column| column.id)
    }
}
