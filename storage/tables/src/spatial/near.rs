//! Rules out the segments, blocks and rows that lie outside a region.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::DataType;
use roaring::RoaringBitmap;
use seine_types::{Result, Type, Value, bail};

use super::index::SpatialIndex;
use crate::coordinates::extent::{AXES, Extent};
use crate::coordinates::number::of_numeric;
use crate::coordinates::place::Space;
use crate::id::ColumnId;
use crate::segment::key::Key;
use crate::segment::{ScanSource, Segment, SegmentColumn, Segments, ZoneMap, spatial_keys};

/// The index is used if the matching leaves hold at most one row in this many. Otherwise a scan is cheaper.
const ROWS_PER_LEAF_ROW: u64 = 4;
/// The same threshold when the scan would only compare numbers.
const COMPARED_ROWS_PER_LEAF_ROW: u64 = 32;

pub trait Region: Debug + Send + Sync {
    /// Whether the region may intersect a box. False positives are allowed, and false negatives are not.
    fn touches(&self, extent: &Extent) -> bool;
}

impl Region for Extent {
    fn touches(&self, extent: &Extent) -> bool {
        Extent::touches(self, extent)
    }
}

/// A conservative spatial filter: every row in the region passes, and others may.
#[derive(Clone, Debug)]
pub struct RegionFilter {
    /// Positions in [`ScanSource::columns`]: a number for each of the region's first axes, or one shape.
    pub columns: Vec<usize>,
    /// If given, shapes of another SRID pass.
    pub srid: Option<i32>,
    pub region: Arc<dyn Region>,
    pub purpose: RegionUse,
}

/// What will be done with the rows that pass, which says how much work an index may spend on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionUse {
    /// Storage compares them with the ends of ranges.
    Ranges,
    /// A function tests them.
    Filter,
    /// A spatial join searches them. It takes whole leaves, since it also uses rows outside the region.
    Join,
}

impl PartialEq for RegionFilter {
    fn eq(&self, other: &Self) -> bool {
        self.columns == other.columns && Arc::ptr_eq(&self.region, &other.region)
    }
}

/// The parts of a segment that may lie in a region.
pub(crate) enum SpatialCandidates {
    /// A flag for each block.
    Blocks(Vec<bool>),
    Rows(RoaringBitmap),
}

/// Some columns of one segment, taken as coordinates.
struct CoordinateColumns<'a> {
    segments: &'a Segments,
    segment: &'a Segment,
    table: &'a [SegmentColumn],
    columns: Vec<&'a SegmentColumn>,
    srid: Option<i32>,
}

impl RegionFilter {
    /// Whether a spatial index of the table has any of the columns.
    pub fn is_indexed(columns: &[usize], table: &[SegmentColumn]) -> bool {
        spatial_keys(table).any(|key| columns.iter().any(|&at| key.contains(&table[at].id)))
    }

    fn locate<'a>(
        &self,
        segments: &'a Segments,
        segment: &'a Segment,
        table: &'a [SegmentColumn],
    ) -> CoordinateColumns<'a> {
        let columns = self.columns.iter().map(|&at| &table[at]).collect();
        CoordinateColumns { segments, segment, table, columns, srid: self.srid }
    }

    /// Whether the segment may have rows in the region, judging by its zone maps. Reads no file.
    pub(crate) fn may_touch(
        &self,
        segments: &Segments,
        segment: &Segment,
        table: &[SegmentColumn],
    ) -> Result<bool> {
        let located = self.locate(segments, segment, table);
        let zone_map = located.columns.iter().map(|column| Some(&segment.metadata(column.id)?.zone_map));
        Ok(self.region.touches(&located.extent(zone_map)?))
    }

    pub(crate) fn choose(
        &self,
        segments: &Segments,
        segment: &Segment,
        table: &[SegmentColumn],
    ) -> Result<SpatialCandidates> {
        let located = self.locate(segments, segment, table);
        if let Some((index, axes)) = located.index()? {
            let touches = |extent: &Extent| self.region.touches(&axes.of(extent));
            let leaves: Vec<_> = index.leaves().iter().filter(|leaf| touches(&leaf.extent)).collect();
            let leaf_rows: u64 = leaves.iter().map(|leaf| u64::from(leaf.rows)).sum();
            let is_compared = self.purpose == RegionUse::Ranges;
            let worth = if is_compared { COMPARED_ROWS_PER_LEAF_ROW } else { ROWS_PER_LEAF_ROW };
            if leaf_rows * worth <= u64::from(segment.rows) {
                let mut rows = index.remote(segments)?;
                // Such a row may be infinite, or lack only a number that the region does not ask for.
                if Space::of(&located.columns[0].ty) == Space::Numbers {
                    rows.extend(index.unplaced(segments)?);
                }
                for leaf in leaves {
                    index.read(segments, leaf, |row, extent| {
                        if self.purpose == RegionUse::Join || touches(&extent) {
                            rows.push(row);
                        }
                    })?;
                }
                rows.sort_unstable();
                return Ok(SpatialCandidates::Rows(rows.into_iter().collect()));
            }
        }
        Ok(SpatialCandidates::Blocks(
            located.blocks()?.iter().map(|extent| self.region.touches(extent)).collect(),
        ))
    }
}

/// The boxes of the smallest pieces that a [`RegionFilter`] on these columns can choose among: leaves, or
/// blocks.
pub fn pieces(
    segments: &Segments,
    sources: &[ScanSource],
    columns: &[usize],
    srid: Option<i32>,
) -> Result<Vec<Extent>> {
    let mut extents = Vec::new();
    for ScanSource { columns: table, segments: live, .. } in sources {
        for live in live {
            let columns = columns.iter().map(|&at| &table[at]).collect();
            let located = CoordinateColumns { segments, segment: &live.segment, table, columns, srid };
            match located.index()? {
                Some((index, axes)) => {
                    extents.extend(index.leaves().iter().map(|leaf| axes.of(&leaf.extent)))
                }
                None => extents.extend(located.blocks()?),
            }
        }
    }
    Ok(extents)
}

/// For each of a region's axes, an index's axis, if it has that column.
struct Axes([Option<usize>; AXES]);

impl Axes {
    #[inline]
    fn of(&self, indexed: &Extent) -> Extent {
        Extent {
            low: self.0.map(|axis| axis.map_or(f64::NEG_INFINITY, |axis| indexed.low[axis])),
            high: self.0.map(|axis| axis.map_or(f64::INFINITY, |axis| indexed.high[axis])),
        }
    }
}

impl CoordinateColumns<'_> {
    /// The index that has the most of the columns.
    fn index(&self) -> Result<Option<(SpatialIndex, Axes)>> {
        let axis_in = |key: &[ColumnId], axis: usize| match self.columns[..] {
            [shape] if key == [shape.id] => Some(axis),
            _ => key.iter().position(|&id| self.columns.get(axis).is_some_and(|column| column.id == id)),
        };
        let usable = spatial_keys(self.table)
            .filter(|key| self.segment.spatial_cover(key).is_some_and(|cover| cover.is_in(self.srid)))
            .map(|key| (key, std::array::from_fn(|axis| axis_in(key, axis))));
        let shared = |axes: &[Option<usize>; AXES]| axes.iter().flatten().count();
        let best = usable.filter(|(_, axes)| shared(axes) > 0).max_by_key(|(_, axes)| shared(axes));
        let Some((key, axes)) = best else { return Ok(None) };
        Ok(self.segments.spatial_index(self.segment, key)?.map(|index| (index, Axes(axes))))
    }

    fn blocks(&self) -> Result<Vec<Extent>> {
        let directory = |column: &&SegmentColumn| {
            let metadata = self.segment.metadata(column.id);
            metadata.map(|metadata| self.segments.directory(self.segment, metadata)).transpose()
        };
        let directories = self.columns.iter().map(directory).collect::<Result<Vec<_>>>()?;
        let block = |block: usize| {
            self.extent(directories.iter().map(|directory| Some(&directory.as_ref()?[block].zone_map)))
        };
        (0..self.segment.blocks as usize).map(block).collect()
    }

    /// The bounding box given by each column's zone map, which is `None` for a column that the segment
    /// lacks.
    fn extent<'b>(&self, zone_map: impl Iterator<Item = Option<&'b ZoneMap>>) -> Result<Extent> {
        let mut extent = Extent::EVERYWHERE;
        for (axis, (column, zone_map)) in self.columns.iter().zip(zone_map).enumerate() {
            match zone_map {
                None if column.missing.is_null() => return Ok(Extent::EMPTY),
                Some(ZoneMap { rows, nulls, .. }) if rows == nulls => return Ok(Extent::EMPTY),
                Some(ZoneMap { cover: Some(cover), .. }) => return Ok(cover.extent_in(self.srid)),
                Some(ZoneMap { range: Some((min, max)), .. }) if Space::of(&column.ty) == Space::Numbers => {
                    extent.low[axis] = of_key(min, &column.ty)?;
                    extent.high[axis] = of_key(max, &column.ty)?;
                }
                _ => {}
            }
        }
        Ok(extent)
    }
}

/// A column's bound. NaN, which SQL puts above every number, becomes infinity.
pub(crate) fn of_key(key: &Key, ty: &Type) -> Result<f64> {
    let value = match (key.to_value(ty)?, ty.layout()) {
        (Value::Int(value), _) => value as f64,
        (Value::Float(value), _) => value,
        (Value::Decimal(digits), DataType::Decimal128(_, scale)) => digits as f64 / 10_f64.powi(scale.into()),
        (Value::Bytes(bytes), _) => of_numeric(&bytes),
        (other, _) => bail!(INTERNAL_ERROR, "{other:?} is not a coordinate"),
    };
    Ok(if value.is_nan() { f64::INFINITY } else { value })
}
