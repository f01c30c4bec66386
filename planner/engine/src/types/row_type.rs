//! The type of a relation's whole rows, and that of arrays of them.
//!
//! Neither is stored. Each one's oid is the relation's with high bits set.

use std::sync::Arc;

use seine_storage::catalog::Relation;
use seine_storage::types::{Oid, RecordFields, Type};

use crate::env::Env;

const ROW_BIT: u32 = 1 << 30;
const ARRAY_BIT: u32 = 1 << 29;

pub(crate) fn oid(relation: Oid) -> Oid {
    Oid(relation.0 | ROW_BIT)
}

pub(crate) fn array_oid(relation: Oid) -> Oid {
    Oid(relation.0 | ROW_BIT | ARRAY_BIT)
}

/// `None` for an index or a sequence.
pub(crate) fn of(relation: &Relation) -> Option<Type> {
    let mut fields: RecordFields = relation.shape().map(|(name, ty)| (name.to_owned(), ty.clone())).collect();
    fields.relation = Some(relation.oid);
    (!fields.is_empty()).then_some(Type::Record(fields))
}

/// The row type or the array of it that has this oid.
pub(super) fn from_oid(oid: Oid, env: &Env) -> Option<Type> {
    let relation =
        env.snapshot.relation(Oid(oid.0 & !(ROW_BIT | ARRAY_BIT))).filter(|_| oid.0 & ROW_BIT != 0)?;
    of(relation).map(|row| if oid.0 & ARRAY_BIT == 0 { row } else { Type::array_of(row) })
}

pub(crate) fn relation_of<'a>(ty: &Type, env: &'a Env) -> Option<&'a Arc<Relation>> {
    if let Type::Record(fields) = ty { env.snapshot.relation(fields.relation?) } else { None }
}
