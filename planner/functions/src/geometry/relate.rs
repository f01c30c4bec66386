//! Predicates and distances between two shapes.
//!
//! A constant, or the side of a join that repeats from row to row, is prepared once for all its rows.
//! One pair of large shapes can take long, so every row checks for a cancel.

use arrow::array::ArrayRef;
use seine_geometry::{Bounds, Metric, Predicate, Prepared, Stored, plane, same_srid, sphere};
use seine_types::{Result, Type, geometry};

use super::{Row, RowKernel, number};
use crate::{FunctionRegistry, FunctionTag, Invocation};

const TEST: &str = "geometry, geometry -> bool";
const DISTANCE: &str = "geometry, geometry -> float8";
const TEST_ON_GLOBE: &str = "geography, geography -> bool";

const PREDICATES: [(&str, Predicate); 11] = [
    ("st_intersects", Predicate::Intersects),
    ("st_disjoint", Predicate::Disjoint),
    ("st_contains", Predicate::Contains),
    ("st_containsproperly", Predicate::ContainsProperly),
    ("st_within", Predicate::Within),
    ("st_covers", Predicate::Covers),
    ("st_coveredby", Predicate::CoveredBy),
    ("st_touches", Predicate::Touches),
    ("st_crosses", Predicate::Crosses),
    ("st_overlaps", Predicate::Overlaps),
    ("st_equals", Predicate::Equals),
];

type BoxTest = fn(&Bounds, &Bounds) -> bool;

pub(super) fn declare(registry: &mut FunctionRegistry) {
    for (name, predicate) in PREDICATES {
        registry.scalar(name, TEST, move |call| test(call, predicate)).tag(FunctionTag::Relates(predicate));
    }
    registry.dynamic("st_orderingequals", TEST, |row| Ok((row.bytes(0) == row.bytes(1)).into()));
    registry.dynamic("st_relate", "geometry, geometry -> text", |row| Ok(relate(row)?.into()));
    registry
        .dynamic("st_relate", "geometry, geometry, text -> bool", |row| {
            Ok(plane::matches_pattern(&relate(row)?, row.text(2))?.into())
        })
        .tag(FunctionTag::RelatesByPattern);
    let box_tests: [(_, _, BoxTest); 4] = [
        ("&&", Some(FunctionTag::BoxesOverlap), Bounds::intersects),
        ("~", Some(FunctionTag::BoxesNest), Bounds::contains),
        ("@", Some(FunctionTag::BoxesNest), |a, b| b.contains(a)),
        ("~=", None, |a, b| a == b),
    ];
    for (symbol, tag, test) in box_tests {
        registry
            .scalar(symbol, TEST, move |call| {
                let bounds = |shape: &[u8]| Stored::new(shape).bounds().map(|bounds| bounds.rounded_out());
                call.map(|(a, b): (&[u8], &[u8])| match (bounds(a), bounds(b)) {
                    (Some(a), Some(b)) => Ok(test(&a, &b)),
                    (a, b) => Ok(symbol == "~=" && a == b),
                })
            })
            .tag(tag);
    }

    for (name, metric) in [
        ("st_distance", Metric::Plane),
        ("<->", Metric::Plane),
        ("st_3ddistance", Metric::Space),
        ("<<->>", Metric::Space),
    ] {
        registry
            .scalar(name, DISTANCE, move |call| distance(call, metric))
            .tag(FunctionTag::Distance(metric));
    }
    for (name, metric) in [("st_dwithin", Metric::Plane), ("st_3ddwithin", Metric::Space)] {
        registry
            .scalar(name, "geometry, geometry, float8 -> bool", move |call| within(call, metric))
            .tag(FunctionTag::WithinDistance(metric));
    }
    declare_on_globe(registry);
}

fn declare_on_globe(registry: &mut FunctionRegistry) {
    registry
        .scalar("<->", "geography, geography -> float8", |call| distance(call, Metric::Sphere))
        .tag(FunctionTag::Distance(Metric::Sphere));
    registry
        .scalar("st_distance", "geography, geography, bool -> float8", |call| {
            distance(call, Metric::Spheroid)
        })
        .tag(FunctionTag::Distance(Metric::Spheroid))
        .names(&["geog1", "geog2", "use_spheroid"])
        .defaults([true.into()]);
    registry
        .scalar("st_dwithin", "geography, geography, float8, bool -> bool", |call| {
            within(call, Metric::Spheroid)
        })
        .tag(FunctionTag::WithinDistance(Metric::Spheroid))
        .names(&["geog1", "geog2", "tolerance", "use_spheroid"])
        .defaults([true.into()]);
    let tests: [(_, _, RowKernel); 4] = [
        ("&&", FunctionTag::BoxesOverlap, |row| {
            Ok(sphere::boxes_overlap(row.stored(0), row.stored(1))?.into())
        }),
        ("st_intersects", FunctionTag::Relates(Predicate::Intersects), |row| {
            Ok(sphere::intersects(row.stored(0), row.stored(1))?.into())
        }),
        ("st_covers", FunctionTag::Relates(Predicate::Covers), |row| {
            Ok(sphere::covers(row.stored(0), row.stored(1))?.into())
        }),
        ("st_coveredby", FunctionTag::Relates(Predicate::CoveredBy), |row| {
            Ok(sphere::covers(row.stored(1), row.stored(0))?.into())
        }),
    ];
    for (name, tag, kernel) in tests {
        registry.dynamic(name, TEST_ON_GLOBE, kernel).tag(tag);
    }
    registry
        .dynamic("st_distancesphere", DISTANCE, |row| Ok(number(as_geographies(row, Metric::Sphere)?)))
        .tag(FunctionTag::DistanceOnGlobe(Metric::Sphere));
    registry
        .dynamic("st_distancespheroid", DISTANCE, |row| Ok(number(as_geographies(row, Metric::Spheroid)?)))
        .tag(FunctionTag::DistanceOnGlobe(Metric::Spheroid));
}

fn as_geographies(row: Row<'_>, metric: Metric) -> Result<Option<f64>> {
    let mut shapes = [row.bytes(0).to_vec(), row.bytes(1).to_vec()];
    shapes.iter_mut().try_for_each(|shape| geometry::fit(shape, &Type::Geography(None), row.call.context))?;
    Ok(metric.distance(Stored::new(&shapes[0]), Stored::new(&shapes[1]))?)
}

fn relate(row: Row<'_>) -> Result<String> {
    same_srid(row.stored(0).srid(), row.stored(1).srid())?;
    Ok(plane::relate(&row.geometry(0)?.shape, &row.geometry(1)?.shape)?)
}

/// The shape that was prepared last. A row that repeats it shares its very bytes.
#[derive(Default)]
struct Memo<'a>(Option<(&'a [u8], Prepared)>);

impl<'a> Memo<'a> {
    #[inline]
    fn prepared(&mut self, shape: Stored<'a>) -> Result<&Prepared> {
        self.0.take_if(|(bytes, _)| !std::ptr::eq(*bytes, shape.bytes()));
        Ok(match &mut self.0 {
            Some((_, prepared)) => prepared,
            empty => &empty.insert((shape.bytes(), Prepared::new(shape)?)).1,
        })
    }
}

/// Whether the second argument is the better one to prepare.
#[inline]
fn prefers_second(a: Stored<'_>, b: Stored<'_>) -> bool {
    b.bytes().len() > a.bytes().len()
}

#[inline]
fn are_points(a: Stored<'_>, b: Stored<'_>) -> bool {
    a.point().is_some() && b.point().is_some()
}

fn test(call: &Invocation<'_>, predicate: Predicate) -> Result<ArrayRef> {
    let mut memo = Memo::default();
    call.map(|(a, b): (&[u8], &[u8])| {
        let a = Stored::new(a);
        let b = Stored::new(b);
        call.context.cancel.check()?;
        let boxes_meet = a.bounds().zip(b.bounds()).is_some_and(|(a, b)| a.intersects(&b));
        Ok(match predicate.flipped() {
            _ if !boxes_meet || are_points(a, b) => predicate.test(a, b)?,
            Some(flipped) if prefers_second(a, b) => {
                same_srid(a.srid(), b.srid())?;
                memo.prepared(b)?.test(flipped, a)?
            }
            _ => memo.prepared(a)?.test(predicate, b)?,
        })
    })
}

/// On the spheroid, a last argument says whether to use it after all, or the sphere.
fn chosen(metric: Metric, use_spheroid: Option<bool>) -> Metric {
    if use_spheroid == Some(false) { Metric::Sphere } else { metric }
}

fn distance(call: &Invocation<'_>, metric: Metric) -> Result<ArrayRef> {
    let mut memo = Memo::default();
    call.map(|(a, b, use_spheroid): (&[u8], &[u8], Option<bool>)| {
        call.context.cancel.check()?;
        let a = Stored::new(a);
        let b = Stored::new(b);
        if metric != Metric::Plane || are_points(a, b) {
            return Ok(chosen(metric, use_spheroid).distance(a, b)?);
        }
        same_srid(a.srid(), b.srid())?;
        let (large, small) = if prefers_second(a, b) { (b, a) } else { (a, b) };
        Ok(memo.prepared(large)?.distance(small)?)
    })
}

fn within(call: &Invocation<'_>, metric: Metric) -> Result<ArrayRef> {
    let mut memo = Memo::default();
    call.map(|(a, b, radius, use_spheroid): (&[u8], &[u8], f64, Option<bool>)| {
        let a = Stored::new(a);
        let b = Stored::new(b);
        call.context.cancel.check()?;
        let boxes_are_near = || a.bounds().zip(b.bounds()).is_some_and(|(a, b)| a.distance(&b) <= radius);
        if metric != Metric::Plane || are_points(a, b) || !boxes_are_near() {
            return Ok(chosen(metric, use_spheroid).within(a, b, radius)?);
        }
        same_srid(a.srid(), b.srid())?;
        let (large, small) = if prefers_second(a, b) { (b, a) } else { (a, b) };
        Ok(memo.prepared(large)?.within(small, radius)?)
    })
}
