//! All the rows of one side of the join, left in the batches that they came in.
//!
//! Rows are numbered across the batches. Nothing is copied until a row is part of a pair.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Float64Array, RecordBatch, new_null_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{Float64Type, SchemaRef};
use seine_geometry::Stored;
use seine_tables::spatial::{MAX_COORDINATE, RowLocation};
use seine_types::vector::{Batch, record_batch};
use seine_types::{Result, bail};

use super::{Join, MAX_BATCH_ROWS};
use crate::spatial::frame::Frame;
use crate::spatial::search::{AXES, Cloud, Extent, Point, Position, Workers};

/// Stands for the candidate of a probe that has none. All its columns are NULL.
pub(super) const NO_ROW: u32 = u32::MAX;

pub(super) struct Side {
    schema: SchemaRef,
    frame: Frame,
    pub(super) batches: Vec<RecordBatch>,
    /// Each batch's first row, and then the number of rows.
    pub(super) starts: Vec<usize>,
    /// How many rows to gather at a time.
    pub(super) batch_rows: usize,
    coordinates: Vec<Coordinates>,
    /// That of the shapes that are searched, if it matters.
    pub(super) srid: Option<i32>,
    pub(super) kinds: Kinds,
}

/// What a side has besides plain points. See [`RowLocation`].
#[derive(Default)]
pub(super) struct Kinds {
    pub(super) unplaced: Vec<u32>,
    pub(super) remote: Vec<u32>,
    pub(super) has_shapes: bool,
    pub(super) lacks_z: bool,
}

/// One batch's.
enum Coordinates {
    /// A NULL is held as NaN.
    Numbers {
        axes: Vec<ScalarBuffer<f64>>,
        all_searchable: bool,
    },
    Shapes(BinaryViewArray),
}

fn is_searchable(coordinate: &f64) -> bool {
    coordinate.abs() <= MAX_COORDINATE
}

fn position(axes: &[ScalarBuffer<f64>], row: usize) -> Position {
    std::array::from_fn(|axis| axes.get(axis).map_or(0.0, |values| values[row]))
}

impl Coordinates {
    fn new(batch: &RecordBatch, positions: &[usize]) -> Self {
        if let Some(shapes) = batch.column(positions[0]).as_binary_view_opt() {
            return Self::Shapes(shapes.clone());
        }
        let values = |array: &Float64Array| match array.null_count() {
            0 => array.values().clone(),
            _ => array.iter().map(|value| value.unwrap_or(f64::NAN)).collect(),
        };
        let axes: Vec<_> =
            positions.iter().map(|&i| values(batch.column(i).as_primitive::<Float64Type>())).collect();
        // Without an early exit, the loop runs on vectors.
        let all_searchable =
            axes.iter().all(|axis| axis.iter().fold(true, |all, value| all & is_searchable(value)));
        Self::Numbers { axes, all_searchable }
    }

    #[inline]
    fn shape(&self, row: usize) -> Option<Stored<'_>> {
        match self {
            Self::Shapes(shapes) if shapes.is_valid(row) => Some(Stored::new(shapes.value(row))),
            _ => None,
        }
    }
}

impl Side {
    /// No batch is empty. Without an SRID to keep to, a side takes that of its first shape.
    pub(super) fn new(
        join: &Join,
        side: usize,
        batches: Vec<RecordBatch>,
        srid: Option<i32>,
        workers: Workers<'_>,
    ) -> Result<Self> {
        let (schema, axes) = &join.sides[side];
        let frame = join.frame;
        let mut starts = vec![0];
        let mut rows = 0;
        for batch in &batches {
            rows += batch.num_rows();
            starts.push(rows);
        }
        if rows >= NO_ROW as usize {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a side of a spatial join must have fewer than {NO_ROW} rows");
        }
        let coordinates = workers.map(batches.iter().collect(), |batch| Ok(Coordinates::new(batch, axes)))?;
        let first_srid = || {
            let shapes = batches.iter().flat_map(|batch| batch.column(axes[0]).as_binary_view());
            shapes.flatten().next().map(|shape| Stored::new(shape).srid())
        };
        let srid = if frame.compares_srids() { srid.or_else(first_srid) } else { None };
        let mut side = Self {
            schema: schema.clone(),
            frame,
            batch_rows: batches
                .iter()
                .map(|batch| Batch::from(batch).max_repeated_rows())
                .fold(MAX_BATCH_ROWS, usize::min),
            batches,
            starts,
            coordinates,
            srid,
            kinds: Kinds::default(),
        };
        for kinds in workers.map((0..side.batches.len()).collect(), |batch| Ok(side.kinds_in(batch)))? {
            side.kinds.unplaced.extend(kinds.unplaced);
            side.kinds.remote.extend(kinds.remote);
            side.kinds.has_shapes |= kinds.has_shapes;
            side.kinds.lacks_z |= kinds.lacks_z;
        }
        Ok(side)
    }

    fn kinds_in(&self, batch: usize) -> Kinds {
        let coordinates = &self.coordinates[batch];
        let mut kinds = Kinds::default();
        if matches!(coordinates, Coordinates::Numbers { all_searchable: true, .. }) {
            return kinds;
        }
        for (within, row) in (self.starts[batch]..self.starts[batch + 1]).enumerate() {
            match self.place_in(coordinates, within) {
                RowLocation::Point(_) => {
                    kinds.lacks_z |= coordinates.shape(within).is_some_and(|point| !point.has_z())
                }
                RowLocation::Shape(_) => kinds.has_shapes = true,
                RowLocation::Unplaced => kinds.unplaced.push(row as u32),
                RowLocation::Remote => kinds.remote.push(row as u32),
            }
        }
        kinds
    }

    #[inline(always)]
    fn place_in(&self, coordinates: &Coordinates, row: usize) -> RowLocation {
        let Coordinates::Numbers { axes, .. } = coordinates else {
            return coordinates
                .shape(row)
                .map_or(RowLocation::Unplaced, |shape| self.frame.place(shape, self.srid));
        };
        match position(axes, row) {
            at if at.iter().all(is_searchable) => RowLocation::Point(at),
            at if at.iter().all(|coordinate| coordinate.is_finite()) => RowLocation::Remote,
            _ => RowLocation::Unplaced,
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.starts[self.batches.len()]
    }

    /// One past the last batch for [`NO_ROW`].
    fn batch_of(&self, row: usize) -> usize {
        self.starts.partition_point(|&start| start <= row) - 1
    }

    pub(super) fn shape(&self, row: u32) -> Option<Stored<'_>> {
        let batch = self.batch_of(row as usize);
        self.coordinates[batch].shape(row as usize - self.starts[batch])
    }

    /// Each row's box, which is empty if it has no place. There are none if no row is more than a point.
    pub(super) fn extents(&self, workers: Workers<'_>) -> Result<Vec<Extent>> {
        let mut extents = Vec::with_capacity(if self.kinds.has_shapes { self.rows() } else { 0 });
        for (batch, coordinates) in
            self.batches.iter().zip(&self.coordinates).filter(|_| self.kinds.has_shapes)
        {
            workers.cancel.check()?;
            extents.extend((0..batch.num_rows()).map(|row| match self.place_in(coordinates, row) {
                RowLocation::Point(at) => Extent::at(at),
                RowLocation::Shape(extent) => extent,
                RowLocation::Unplaced | RowLocation::Remote => Extent::EMPTY,
            }));
        }
        Ok(extents)
    }

    /// The columns at these positions, for these rows.
    pub(super) fn gather(&self, positions: &[usize], rows: &[u32]) -> Result<Vec<ArrayRef>> {
        if positions.is_empty() {
            return Ok(Vec::new());
        }
        let locate = |&row: &u32| {
            let batch = self.batch_of(row as usize);
            (batch, if row == NO_ROW { 0 } else { row as usize - self.starts[batch] })
        };
        let places: Vec<_> = rows.iter().map(locate).collect();
        let has_missing = rows.contains(&NO_ROW);
        let column = |&position: &usize| {
            let null = new_null_array(self.schema.field(position).data_type(), 1);
            let arrays =
                self.batches.iter().map(|batch| batch.column(position)).chain(has_missing.then_some(&null));
            Ok(interleave(&arrays.map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &places)?)
        };
        positions.iter().map(column).collect()
    }

    /// These rows whole. Their strings still point into the side's buffers.
    pub(super) fn take(&self, rows: &[u32]) -> Result<RecordBatch> {
        let positions: Vec<_> = (0..self.schema.fields().len()).collect();
        record_batch(&self.schema, self.gather(&positions, rows)?, rows.len())
    }

    fn read_batch(&self, batch: usize, rows: Range<usize>, step: usize, points: &mut Vec<Point>) {
        let coordinates = &self.coordinates[batch];
        let point = |at, row: usize| Point { at, row: (self.starts[batch] + row) as u32 };
        let (Coordinates::Numbers { axes, all_searchable: true }, 1) = (coordinates, step) else {
            for row in rows.step_by(step) {
                match self.place_in(coordinates, row) {
                    RowLocation::Point(at) => points.push(point(at, row)),
                    RowLocation::Shape(extent) => points.push(point(extent.center(), row)),
                    RowLocation::Unplaced | RowLocation::Remote => {}
                }
            }
            return;
        };
        let numbers = (self.starts[batch] + rows.start) as u32..(self.starts[batch] + rows.end) as u32;
        let plane = axes[0][rows.clone()].iter().zip(&axes[1][rows.clone()]).zip(numbers);
        match axes.get(AXES - 1) {
            Some(z) => {
                points.extend(plane.zip(&z[rows]).map(|(((&x, &y), row), &z)| Point { at: [x, y, z], row }))
            }
            None => points.extend(plane.map(|((&x, &y), row)| Point { at: [x, y, 0.0], row })),
        }
    }
}

/// Its slots are the rows, and a shape is its centre. Those that are unplaced or remote hold no point.
impl Cloud for Side {
    fn slots(&self) -> usize {
        self.rows()
    }

    fn read(&self, mut slots: Range<usize>, step: usize, points: &mut Vec<Point>) {
        while !slots.is_empty() {
            let batch = self.batch_of(slots.start);
            let first = self.starts[batch];
            let end = self.starts[batch + 1].min(slots.end);
            self.read_batch(batch, slots.start - first..end - first, step, points);
            slots.start += (end - slots.start).next_multiple_of(step);
        }
    }
}
