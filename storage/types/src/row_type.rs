//! The type of a relation's whole rows, and that of arrays of them.
//!
//! Neither is stored. Each one's oid is the relation's with high bits set.

use crate::Oid;

const ROW_BIT: u32 = 1 << 30;
const ARRAY_BIT: u32 = 1 << 29;

pub fn oid(relation: Oid) -> Oid {
    Oid(relation.0 | ROW_BIT)
}

pub fn array_oid(relation: Oid) -> Oid {
    Oid(relation.0 | ROW_BIT | ARRAY_BIT)
}

/// The relation behind the oid of a row type or of an array of one.
pub fn relation(oid: Oid) -> Option<Oid> {
    (oid.0 & ROW_BIT != 0).then_some(Oid(oid.0 & !(ROW_BIT | ARRAY_BIT)))
}
