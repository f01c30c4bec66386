//! One probe's search among shapes: boxes find the pairs, and the shapes themselves decide.
//!
//! Of a pair, the shape with more edges is prepared. A probe's outline serves all its pairs, and a
//! candidate's is kept for later probes.

use std::sync::OnceLock;

use seine_geometry::{Coord, Geometry, Kind, Metric, Predicate, Prepared as Outline, Shape, Stored, sphere};
use seine_plan::Relation;
use seine_types::{Error, Result};

use super::Join;
use super::queue::Probes;
use super::side::Side;
use crate::spatial::search::{Boxes, Nearest, Neighbor, Point};

/// A bound that ends a search.
const STOP: f64 = -1.0;

type Answer<T> = seine_geometry::Result<T>;

/// The candidates that have been prepared, by row.
pub(super) struct Outlines(Vec<OnceLock<Box<Outline>>>);

impl Outlines {
    pub(super) fn new(rows: usize) -> Self {
        Self((0..rows).map(|_| OnceLock::new()).collect())
    }
}

/// One thread's working space.
#[derive(Default)]
pub(super) struct Scratch {
    waiting: Vec<(u64, usize)>,
    point: Vec<u8>,
}

pub(super) struct ShapeSearch<'a> {
    pub(super) join: &'a Join,
    pub(super) probes: &'a Probes,
    pub(super) candidates: &'a Side,
    pub(super) outlines: &'a Outlines,
    pub(super) boxes: &'a Boxes,
}

/// A probe's shape, and what it takes to pair it with a candidate's.
struct Pairer<'a> {
    search: &'a ShapeSearch<'a>,
    probe: Stored<'a>,
    outline: Option<Outline>,
    point: &'a mut Vec<u8>,
}

enum Pairing<'a> {
    /// The probe and the candidate.
    Plain(Stored<'a>, Stored<'a>),
    Probe(&'a Outline, Stored<'a>),
    Candidate(&'a Outline, Stored<'a>),
}

impl ShapeSearch<'_> {
    /// Runs the search that `nearest` has started, and tells whether it decided the join's relation.
    pub(super) fn run(
        &self,
        Point { at, row }: Point,
        wanted: Option<usize>,
        nearest: &mut Nearest,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let frame = &self.join.frame;
        let Scratch { waiting, point } = scratch;
        let from = frame.searched(self.probes.extent(row, at));
        let Some(probe) = self.probes.side.shape(row).filter(|shape| !shape.is_empty()) else {
            // It is equally far from them all.
            self.boxes.nearest_first(&from, nearest.bound, waiting, |center, squared_distance| {
                nearest.keep(Neighbor { squared_distance, row: center.row });
                nearest.bound
            });
            return Ok(false);
        };
        let metric = frame.metric.unwrap_or(Metric::Plane);
        let mut pairer = Pairer { search: self, probe, outline: None, point };
        let mut outcome = Ok(());
        let mut failed = |error| {
            outcome = Err(error);
            STOP
        };
        let cancel = &self.join.context.cancel;
        match frame.relation {
            Some(relation) => {
                let radius = self.probes.radii[row as usize];
                let bound = nearest.bound;
                let mut missing = wanted;
                self.boxes.each_within(&from, bound, |center, _| {
                    nearest.compared += 1;
                    match cancel
                        .check()
                        .and_then(|()| pairer.holds(relation, metric, radius, center).map_err(Error::from))
                    {
                        Ok(false) => bound,
                        Ok(true) => {
                            nearest.keep(Neighbor { squared_distance: 0.0, row: center.row });
                            missing = missing.map(|missing| missing - 1);
                            if missing == Some(0) { STOP } else { bound }
                        }
                        Err(error) => failed(error),
                    }
                });
            }
            None => {
                let takes_any = self.join.takes_any_of_equals;
                let mut untouched = wanted.filter(|_| takes_any);
                self.boxes.nearest_first(&from, nearest.bound, waiting, |center, _| {
                    nearest.compared += 1;
                    let distance = match cancel
                        .check()
                        .and_then(|()| pairer.distance(metric, center).map_err(Error::from))
                    {
                        Ok(distance) => {
                            distance.filter(|distance| !distance.is_nan()).unwrap_or(f64::INFINITY)
                        }
                        Err(error) => return failed(error),
                    };
                    if distance * distance <= nearest.bound {
                        nearest.keep(Neighbor { squared_distance: distance * distance, row: center.row });
                    }
                    // Nothing is nearer than the shapes that touch the probe.
                    untouched = untouched.map(|untouched| untouched - usize::from(distance == 0.0));
                    if untouched == Some(0) { STOP } else { nearest.bound }
                });
            }
        }
        outcome.map(|()| frame.relation.is_some())
    }
}

impl Pairer<'_> {
    fn holds(&mut self, relation: Relation, metric: Metric, radius: f64, center: &Point) -> Answer<bool> {
        match relation {
            Relation::Holds(_) | Relation::BoxesOverlap if metric != Metric::Plane => {
                let probe = self.probe;
                let candidate = candidate(self.search, center, self.point);
                match relation {
                    Relation::Holds(Predicate::Covers) => sphere::covers(probe, candidate),
                    Relation::Holds(Predicate::CoveredBy) => sphere::covers(candidate, probe),
                    Relation::Holds(_) => sphere::intersects(probe, candidate),
                    _ => sphere::boxes_overlap(probe, candidate),
                }
            }
            Relation::BoxesOverlap => {
                let rounded = |shape: Stored<'_>| shape.bounds().map(|bounds| bounds.rounded_out());
                let probe = rounded(self.probe);
                let candidate = rounded(candidate(self.search, center, self.point));
                Ok(probe.zip(candidate).is_some_and(|(probe, candidate)| probe.intersects(&candidate)))
            }
            Relation::WithinRadius => match self.pair(center, metric == Metric::Plane, true)? {
                Pairing::Plain(probe, candidate) => metric.within(probe, candidate, radius),
                Pairing::Probe(outline, other) | Pairing::Candidate(outline, other) => {
                    outline.within(other, radius)
                }
            },
            Relation::HoldsAny(predicates) => {
                for repeats in predicates.chunk_by(PartialEq::eq) {
                    if self.holds(Relation::Holds(repeats[0]), metric, radius, center)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Relation::Holds(predicate) => {
                let flipped: Option<Predicate> = predicate.flipped();
                match self.pair(center, true, flipped.is_some())? {
                    Pairing::Plain(probe, candidate) => predicate.test(probe, candidate),
                    Pairing::Probe(outline, candidate) => outline.test(predicate, candidate),
                    Pairing::Candidate(outline, probe) => outline.test(flipped.unwrap_or(predicate), probe),
                }
            }
        }
    }

    fn distance(&mut self, metric: Metric, center: &Point) -> Answer<Option<f64>> {
        match self.pair(center, metric == Metric::Plane, true)? {
            Pairing::Plain(probe, candidate) => metric.distance(probe, candidate),
            Pairing::Probe(outline, other) | Pairing::Candidate(outline, other) => outline.distance(other),
        }
    }

    #[inline]
    fn pair(&mut self, center: &Point, may_prepare: bool, may_flip: bool) -> Answer<Pairing<'_>> {
        let probe = self.probe;
        let kept = self.search.outlines.0.get(center.row as usize);
        let kept = kept.filter(|_| may_prepare && may_flip);
        let is_point = probe.kind() == Kind::Point;
        if let Some(outline) = kept.and_then(OnceLock::get).filter(|_| is_point) {
            return Ok(Pairing::Candidate(outline, probe));
        }
        let candidate = candidate(self.search, center, self.point);
        let is_larger = candidate.kind() != Kind::Point && candidate.bytes().len() > probe.bytes().len();
        Ok(match (kept.filter(|_| is_larger), &mut self.outline) {
            (Some(kept), _) => match kept.get() {
                Some(outline) => Pairing::Candidate(outline, probe),
                None => {
                    let outline = Box::new(Outline::new(candidate)?);
                    Pairing::Candidate(kept.get_or_init(|| outline), probe)
                }
            },
            _ if is_point || !may_prepare => Pairing::Plain(probe, candidate),
            (None, Some(outline)) => Pairing::Probe(outline, candidate),
            (None, outline) => Pairing::Probe(outline.insert(Outline::new(probe)?), candidate),
        })
    }
}

/// A point in the plane is written anew from its position, since its row is seldom in the processor's cache.
#[inline]
fn candidate<'a>(search: &ShapeSearch<'a>, center: &Point, point: &'a mut Vec<u8>) -> Stored<'a> {
    let side = search.candidates;
    if (side.kinds.has_shapes || !search.join.frame.is_flat())
        && let Some(shape) = side.shape(center.row)
    {
        return shape;
    }
    let shape = Shape::Point(Some(Coord { x: center.at[0], y: center.at[1], z: 0.0 }));
    point.clear();
    Geometry { srid: side.srid.unwrap_or(0), has_z: false, shape }.store(point);
    Stored::new(point)
}
