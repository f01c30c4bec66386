//! Casts to and from PostGIS's types. Those to and from text are the types' own input and output.

use arrow::array::ArrayRef;
use seine_geometry::{Extent, Stored};
use seine_types::{Result, Type, geometry, json};

use super::Context;
use crate::Invocation;
use crate::geometry::map_shapes;

/// The casts that differ from those which every type has.
pub(super) fn context(from: &Type, to: &Type) -> Option<Context> {
    use Type::*;
    Some(match (from, to) {
        (Geometry(_) | Box2d | Box3d, Geometry(_) | Box2d | Box3d)
        | (Text, Geometry(_))
        | (Geometry(_), Text) => Context::Implicit,
        (Bytea, Geometry(_) | Geography(_)) | (Geometry(_) | Geography(_), Bytea | Geography(_)) => {
            Context::Implicit
        }
        (Geography(_), Geometry(_)) | (Geometry(_), Json | Jsonb) => Context::Explicit,
        _ => return None,
    })
}

pub(super) fn run(call: &Invocation<'_>) -> Result<ArrayRef> {
    use Type::*;
    let from = &call.types[0];
    let to = call.result;
    match to {
        Json => return call.map(geometry::to_json),
        Jsonb => return call.map(|value: &[u8]| json::to_jsonb(&geometry::to_json(value)?)),
        _ => {}
    }
    map_shapes(call, |value: &[u8], out| {
        let flattened = |extent: Extent| if *to == Box2d { extent.flattened() } else { extent };
        match (from, to) {
            (Bytea, _) => return geometry::parse_binary(value, to, call.context, out),
            (_, Bytea) => out.extend_from_slice(Stored::new(value).ewkb()),
            (Box2d | Box3d, Box2d | Box3d) => flattened(Extent::from_stored(value)?).store(out),
            (Box2d | Box3d, _) => Extent::from_stored(value)?.to_geometry(*from == Box3d)?.store(out),
            (_, Box2d | Box3d) => {
                Extent::of(Stored::new(value))?.into_iter().for_each(|e| flattened(e).store(out))
            }
            _ => out.extend_from_slice(value),
        }
        geometry::fit(out, to, call.context)
    })
}
