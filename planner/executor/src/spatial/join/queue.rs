//! The probes, in the order in which they are best searched.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use foldhash::HashMap;
use seine_tables::spatial::squared_length;
use seine_types::Result;
use seine_types::memory::Reservation;

use super::side::Side;
use super::{Join, PROBES};
use crate::spatial::search::{Cloud, Extent, Point, Position, Workers, in_curve_order};

/// More than a half width loses to rounding.
const HALF_WIDTH_SLACK: f64 = 1.0 + 1e-9;

pub(super) struct Probes {
    pub(super) side: Side,
    pub(super) queue: Vec<Probe>,
    /// The points to search for, by group.
    pub(super) groups: Vec<Vec<Point>>,
    /// The group that has each key.
    pub(super) numbers: HashMap<Box<[u8]>, u32>,
    /// By row, and negative if nothing can be near enough. Empty if the join has no radius.
    pub(super) squared_radii: Vec<f64>,
    /// By row, as the query gives them. Empty unless a search among shapes may need them.
    pub(super) radii: Vec<f64>,
    /// By row. Empty if no probe is more than a point.
    extents: Vec<Extent>,
    _memory: Reservation,
}

#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub(super) row: u32,
    pub(super) partners: Partners,
}

/// The candidates that a probe is tested with.
#[derive(Clone, Copy)]
pub(super) enum Partners {
    None,
    /// It matches none, but its negative radius may be an error, which takes a pair to raise.
    Any,
    Near {
        at: Position,
        group: u32,
    },
    All,
}

impl Probes {
    /// `memory` has been reserved for the batches.
    pub(super) fn new(
        join: &Join,
        batches: Vec<RecordBatch>,
        memory: Reservation,
        workers: Workers<'_>,
    ) -> Result<Self> {
        let side = Side::new(join, PROBES, batches, None, workers)?;
        let mut probes = Self {
            extents: side.extents(workers)?,
            side,
            queue: Vec::new(),
            groups: Vec::new(),
            numbers: HashMap::default(),
            squared_radii: Vec::new(),
            radii: Vec::new(),
            _memory: memory,
        };
        probes.read_radii(join);
        let points = probes.triage(join, workers)?;
        probes.groups = match probes.split(join, points, workers)? {
            mut groups if groups.len() == 1 => vec![in_curve_order(groups.remove(0), workers)?],
            groups => workers.map(groups, |points| in_curve_order(points, workers.alone()))?,
        };
        for (group, points) in (0..).zip(&probes.groups) {
            workers.cancel.check()?;
            let probe = |&Point { at, row }: &Point| Probe { row, partners: Partners::Near { at, group } };
            probes.queue.extend(points.iter().map(probe));
        }
        Ok(probes)
    }

    #[inline]
    pub(super) fn squared_radius(&self, row: u32) -> f64 {
        self.squared_radii.get(row as usize).copied().unwrap_or(f64::INFINITY)
    }

    /// The box of a probe that is searched at this position.
    #[inline]
    pub(super) fn extent(&self, row: u32, at: Position) -> Extent {
        self.extents.get(row as usize).filter(|extent| !extent.is_empty()).copied().unwrap_or(Extent::at(at))
    }

    /// See [`crate::spatial::search::Goal::half_widths`].
    pub(super) fn half_widths(&self) -> Vec<f64> {
        let half_width = |extent: &Extent| match extent.is_empty() {
            true => 0.0,
            false => squared_length(extent.sides()).sqrt() / 2.0 * HALF_WIDTH_SLACK,
        };
        self.extents.iter().map(half_width).collect()
    }

    fn read_radii(&mut self, join: &Join) {
        let Some((position, is_squared)) = join.radius else { return };
        let square = |radius: Option<f64>| match radius {
            None => f64::NEG_INFINITY,
            // SQL puts NaN above every number.
            Some(radius) if radius.is_nan() => f64::INFINITY,
            Some(radius) if radius < 0.0 => -1.0,
            Some(radius) if is_squared => radius,
            Some(radius) => radius * radius,
        };
        let radii = || {
            self.side.batches.iter().flat_map(|batch| batch.column(position).as_primitive::<Float64Type>())
        };
        self.squared_radii = radii().map(square).collect();
        if join.frame.relation.is_some() {
            self.radii = radii().map(Option::unwrap_or_default).collect();
        }
    }

    /// Queues the probes that a search cannot help, and gives the points of the rest.
    fn triage(&mut self, join: &Join, workers: Workers<'_>) -> Result<Vec<Point>> {
        let side = &self.side;
        let mut others = Vec::new();
        let mut points = Vec::with_capacity(side.rows());
        for rows in side.starts.windows(2) {
            workers.cancel.check()?;
            side.read(rows[0]..rows[1], 1, &mut points);
        }
        for Point { row, .. } in points.extract_if(.., |point| self.squared_radius(point.row) < 0.0) {
            let may_fail = join.frame.metric.is_some() && self.squared_radius(row).is_finite();
            others.push(Probe { row, partners: if may_fail { Partners::Any } else { Partners::None } });
        }
        others.extend(side.kinds.remote.iter().map(|&row| Probe { row, partners: Partners::All }));

        let anywhere = points.first().map_or(Position::default(), |point| point.at);
        for &row in &side.kinds.unplaced {
            if self.squared_radius(row) < f64::INFINITY {
                others.push(Probe { row, partners: Partners::None });
            } else if join.takes_any_of_equals {
                // Every placed candidate is equally far from it, so those near any position will do.
                points.push(Point { at: anywhere, row });
            } else {
                others.push(Probe { row, partners: Partners::All });
            }
        }
        self.queue = others;
        if join.frame.tests_shapes() {
            for &Point { at, row } in &points {
                self.squared_radii[row as usize] = join.frame.rounding(&self.extent(row, at)).powi(2);
            }
        }
        Ok(points)
    }

    /// Splits the points by their keys.
    fn split(&mut self, join: &Join, points: Vec<Point>, workers: Workers<'_>) -> Result<Vec<Vec<Point>>> {
        let Some([probe_keys, _]) = &join.groups else { return Ok(vec![points]) };
        let keys = workers.map(self.side.batches.iter().collect(), |batch| probe_keys.of(&batch.into()))?;
        let keys: Vec<&[u8]> = keys.iter().flat_map(|rows| rows.iter().map(|row| row.data())).collect();
        let mut groups: Vec<Vec<Point>> = Vec::new();
        for point in points {
            workers.cancel.check()?;
            let key = keys[point.row as usize];
            match self.numbers.get(key) {
                Some(&number) => groups[number as usize].push(point),
                None => {
                    self.numbers.insert(key.into(), groups.len() as u32);
                    groups.push(vec![point]);
                }
            }
        }
        Ok(groups)
    }
}
