//! A column's collation, and how a column's record holds it.

use seine_types::collation::{self, Collation};
use seine_types::{Oid, Type, Value};
use serde::{Deserialize, Serialize};

use super::{Column, ColumnDefault, Grant, StoredSql};
use crate::id::ColumnId;

impl Column {
    /// Its declared collation, or else its type's. `None` if the type is not collatable.
    pub fn effective_collation(&self) -> Option<Collation> {
        self.collation.or(collation::of_type(&self.ty))
    }
}

/// A [`Column`] as the catalog file holds it. The record has no field for a collation: one that is
/// not the type's own wraps the fill.
#[derive(Serialize, Deserialize)]
pub(super) struct ColumnRecord {
    id: ColumnId,
    name: String,
    ty: Type,
    not_null: bool,
    fill: FillRecord,
    missing: Value,
    grants: Vec<Grant>,
    comment: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum FillRecord {
    Null,
    Default(StoredSql),
    Identity { sequence: Oid, always: bool },
    Generated(StoredSql),
    Collated(Collation, ColumnDefault),
}

impl From<Column> for ColumnRecord {
    fn from(column: Column) -> Self {
        let Column { id, name, ty, collation, not_null, fill, missing, grants, comment } = column;
        let fill = match (collation, fill) {
            (None, ColumnDefault::Null) => FillRecord::Null,
            (None, ColumnDefault::Default(sql)) => FillRecord::Default(sql),
            (None, ColumnDefault::Identity { sequence, always }) => FillRecord::Identity { sequence, always },
            (None, ColumnDefault::Generated(sql)) => FillRecord::Generated(sql),
            (Some(collation), fill) => FillRecord::Collated(collation, fill),
        };
        Self { id, name, ty, not_null, fill, missing, grants, comment }
    }
}

impl From<ColumnRecord> for Column {
    fn from(record: ColumnRecord) -> Self {
        let ColumnRecord { id, name, ty, not_null, fill, missing, grants, comment } = record;
        let (collation, fill) = match fill {
            FillRecord::Null => (None, ColumnDefault::Null),
            FillRecord::Default(sql) => (None, ColumnDefault::Default(sql)),
            FillRecord::Identity { sequence, always } => (None, ColumnDefault::Identity { sequence, always }),
            FillRecord::Generated(sql) => (None, ColumnDefault::Generated(sql)),
            FillRecord::Collated(collation, fill) => (Some(collation), fill),
        };
        Self { id, name, ty, collation, not_null, fill, missing, grants, comment }
    }
}
