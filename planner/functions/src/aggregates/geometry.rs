//! PostGIS's aggregates.

use arrow::array::{Array, ArrayRef, AsArray};
use seine_geometry::{Extent, Geometry, Stored, overlay, same_srid};
use seine_types::{Result, Type, Value};

use super::fold::{Buffer, Fold, Groups};
use super::{AggregateRegistry, Instance};
use crate::kernel::{COSTLY_VALUE_BYTES, check_length, run_detached};

pub(super) fn declare(registry: &mut AggregateRegistry) {
    registry.add("st_extent", "geometry -> box2d", Enclose);
    registry.add("st_3dextent", "geometry -> box3d", Enclose);
    registry.add("st_collect", "geometry -> geometry", Gather(Geometry::collect));
    registry.add("st_makeline", "geometry -> geometry", Gather(Geometry::line_through));
    registry.add("st_union", "geometry -> geometry", Gather(overlay::union_all));
}

#[derive(Clone)]
struct Enclose;

fn widen(state: &mut Option<Extent>, more: Option<Extent>) -> Result<()> {
    *state = match (*state, more) {
        (Some(extent), Some(more)) => {
            same_srid(extent.srid, more.srid).map(|()| Some(extent.merged(&more)))?
        }
        (extent, more) => extent.or(more),
    };
    Ok(())
}

impl Fold for Enclose {
    type State = Option<Extent>;

    fn update(
        &self,
        _: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let shapes = columns[0].as_binary_view();
        let mut rows = groups.valid(shapes.nulls());
        rows.try_for_each(|(row, group)| {
            widen(&mut states[group], Extent::of(Stored::new(shapes.value(row)))?)
        })
    }

    fn combine(&self, state: &mut Self::State, later: &Self::State) -> Result<()> {
        widen(state, *later)
    }

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef> {
        let stored = |extent: Extent| {
            let mut bytes = Vec::new();
            if call.result == Type::Box2d { extent.flattened() } else { extent }.store(&mut bytes);
            bytes
        };
        call.results(&mut states.into_iter().map(|state| Ok(state.map(stored).into())))
    }
}

/// Keeps a group's shapes one after another, each after its length, and combines them at the end.
#[derive(Clone)]
struct Gather(fn(Vec<Geometry>) -> seine_geometry::Result<Option<Geometry>>);

impl Fold for Gather {
    type State = Buffer;

    fn update(
        &self,
        _: &Instance,
        states: &mut [Buffer],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let shapes = columns[0].as_binary_view();
        for (row, group) in groups.valid(shapes.nulls()) {
            let (Buffer(kept), shape) = (&mut states[group], shapes.value(row));
            kept.reserve(size_of::<u32>() + shape.len());
            kept.extend_from_slice(&(shape.len() as u32).to_le_bytes());
            kept.extend_from_slice(shape);
            check_length(kept.len())?;
        }
        Ok(())
    }

    fn combine(&self, state: &mut Buffer, later: &Buffer) -> Result<()> {
        state.0.extend_from_slice(&later.0);
        check_length(state.0.len())
    }

    fn finish(&self, call: &Instance, states: Vec<Buffer>) -> Result<ArrayRef> {
        call.results(&mut states.into_iter().map(|Buffer(kept)| {
            call.context.cancel.check()?;
            let mut rest = &kept[..];
            let mut shapes = Vec::new();
            while let Some((length, after)) = rest.split_first_chunk()
                && let Some((shape, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
            {
                shapes.push(Stored::new(shape).decode()?);
                rest = after;
            }
            let Self(combine) = *self;
            let finish = move || Ok(Value::from(combine(shapes)?.map(|whole| whole.to_stored())));
            if kept.len() < COSTLY_VALUE_BYTES {
                finish()
            } else {
                run_detached(&call.context.cancel, finish)
            }
        }))
    }

    fn heap_bytes(state: &Buffer) -> usize {
        state.0.capacity()
    }
}
