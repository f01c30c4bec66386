//! A column's collation, and how a column's record holds it.

use serde::{Deserialize, Serialize};

use super::{Column, Fill, Grant, StoredSql};
use crate::segment::ColumnId;
use crate::types::{Oid, Type, Value};

/// Every collation sorts by code point, so none affects segments or indexes. They differ in which
/// characters are letters and have case. The catalog stores variants by position, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collation {
    Default,
    C,
    Posix,
    UcsBasic,
    CUtf8,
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
    Collated(Collation, Fill),
}

impl From<Column> for ColumnRecord {
    fn from(column: Column) -> Self {
        let Column { id, name, ty, collation, not_null, fill, missing, grants, comment } = column;
        let fill = match (collation, fill) {
            (None, Fill::Null) => FillRecord::Null,
            (None, Fill::Default(sql)) => FillRecord::Default(sql),
            (None, Fill::Identity { sequence, always }) => FillRecord::Identity { sequence, always },
            (None, Fill::Generated(sql)) => FillRecord::Generated(sql),
            (Some(collation), fill) => FillRecord::Collated(collation, fill),
        };
        Self { id, name, ty, not_null, fill, missing, grants, comment }
    }
}

impl From<ColumnRecord> for Column {
    fn from(record: ColumnRecord) -> Self {
        let ColumnRecord { id, name, ty, not_null, fill, missing, grants, comment } = record;
        let (collation, fill) = match fill {
            FillRecord::Null => (None, Fill::Null),
            FillRecord::Default(sql) => (None, Fill::Default(sql)),
            FillRecord::Identity { sequence, always } => (None, Fill::Identity { sequence, always }),
            FillRecord::Generated(sql) => (None, Fill::Generated(sql)),
            FillRecord::Collated(collation, fill) => (Some(collation), fill),
        };
        Self { id, name, ty, collation, not_null, fill, missing, grants, comment }
    }
}
