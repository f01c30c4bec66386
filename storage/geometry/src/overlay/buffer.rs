//! Everything within a distance of a shape, with circles drawn as PostGIS draws them.
//!
//! Each path gets an offset curve (its *trace*) at that distance on its right. At a convex corner the trace
//! follows an arc, and at a concave one it goes back through the vertex. It then winds once around a
//! rectangle for each edge and a fan for each corner, so the buffer is where the winding number is
//! positive.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use i_overlay::core::overlay_rule::OverlayRule;

use super::areas::{self, Ring};
use super::validity::{is_plain, repaired};
use crate::error::{bail, error};
use crate::plane::edge::{Xy, side, squared_distance};
use crate::{Coord, Kind, Result, Shape};

const MAX_QUARTER_EDGES: i32 = 1024;
const MAX_TRACED_VERTICES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cap {
    Round,
    Flat,
    Square,
}

#[derive(Clone, Copy, Debug)]
pub struct BufferStyle {
    /// The edges that stand for a quarter of a circle.
    quarter_edges: i32,
    cap: Cap,
}

impl BufferStyle {
    pub fn round(quarter_edges: i32) -> Result<Self> {
        if quarter_edges > MAX_QUARTER_EDGES {
            bail!(Limit, "a buffer may have at most {MAX_QUARTER_EDGES} segments in a quarter circle");
        }
        Ok(Self { quarter_edges: quarter_edges.max(1), cap: Cap::Round })
    }

    /// Reads options such as `quad_segs=4 endcap=flat`.
    pub fn parse(options: &str) -> Result<Self> {
        let mut style = Self::round(8)?;
        for option in options.split_whitespace() {
            match option.split_once('=').unwrap_or((option, "")) {
                ("quad_segs", number) => {
                    let edges =
                        number.parse().map_err(|_| error!(Argument, "invalid buffer option \"{option}\""))?;
                    style.quarter_edges = Self::round(edges)?.quarter_edges;
                }
                ("endcap", "round") => style.cap = Cap::Round,
                ("endcap", "flat" | "butt") => style.cap = Cap::Flat,
                ("endcap", "square") => style.cap = Cap::Square,
                ("join", "round") | ("side", "both") => {}
                ("join" | "side" | "mitre_limit" | "miter_limit", _) => {
                    bail!(Unsupported, "the buffer option \"{option}\" is not supported")
                }
                _ => bail!(Argument, "invalid buffer option \"{option}\""),
            }
        }
        Ok(style)
    }

    /// The corners of a whole circle, if the style has circles.
    pub(crate) fn circle_corners(self) -> Option<usize> {
        (self.cap == Cap::Round).then_some(4 * self.quarter_edges as usize)
    }
}

/// A negative distance shrinks areas, and leaves nothing of points and lines.
pub fn buffer(shape: &Shape, distance: f64, style: BufferStyle) -> Result<Shape> {
    if shape.coords().len() * (4 * style.quarter_edges as usize + 6) > MAX_TRACED_VERTICES {
        bail!(Limit, "the geometry has too many vertices to buffer");
    }
    if !(distance.is_finite() && shape.is_finite()) {
        return Err(not_finite());
    }
    let tracer = Tracer { radius: distance.abs(), style };
    let mut traces = Vec::new();
    let mut rings = Vec::new();
    if distance <= 0.0 {
        rings = dissolved(shape);
    }
    // Each part grows by itself, since the rounding in a union of the parts could take a sliver.
    for leaf in shape.leaves().into_iter().filter(|_| distance > 0.0) {
        match leaf {
            // A flat part has no area to grow, so the rings themselves are traced.
            Shape::Polygon(paths) if !is_plain(leaf) => {
                rings.extend(areas::rings(&repaired(leaf)));
                traces.extend(paths.iter().map(|path| tracer.along(path, Cap::Round)));
            }
            Shape::Polygon(_) => rings.extend(dissolved(leaf)),
            _ => leaf.each_path(&mut |_, path| traces.push(tracer.along(path, style.cap))),
        }
    }
    for mut ring in rings {
        // To shrink an area is to grow what lies outside it.
        if distance < 0.0 {
            ring.reverse();
        }
        ring = tracer.around(&ring, None);
        if distance < 0.0 {
            ring.reverse();
        }
        traces.push(ring);
    }
    Ok(Shape::gathered(areas::traced(&checked(traces)?), Kind::Polygon))
}

/// The rings of the union of a shape's polygons.
fn dissolved(shape: &Shape) -> Vec<Ring> {
    let polygons = areas::combine(&areas::rings(shape), &[], OverlayRule::Subject);
    areas::rings(&Shape::Parts(Kind::MultiPolygon, polygons))
}

fn not_finite() -> crate::Error {
    error!(Argument, "cannot buffer with a NaN or infinite coordinate or distance")
}

fn checked(rings: Vec<Ring>) -> Result<Vec<Ring>> {
    if rings.iter().flatten().flatten().all(|value| value.is_finite()) {
        Ok(rings)
    } else {
        Err(not_finite())
    }
}

struct Tracer {
    radius: f64,
    style: BufferStyle,
}

fn moved([x, y]: Xy, [dx, dy]: Xy) -> Xy {
    [x + dx, y + dy]
}

impl Tracer {
    /// The offset to the right of an edge.
    fn right(&self, from: Xy, to: Xy) -> Xy {
        let length = squared_distance(from, to).sqrt();
        [self.radius * (to[1] - from[1]) / length, self.radius * (from[0] - to[0]) / length]
    }

    /// Adds the points strictly between the ends of an anticlockwise arc.
    fn arc(&self, centre: Xy, start: Xy, sweep: f64, trace: &mut Ring) {
        let steps = (sweep / (FRAC_PI_2 / f64::from(self.style.quarter_edges))).round();
        trace.extend((1..steps as u32).map(|step| {
            let (sin, cos) = (start[1].atan2(start[0]) + sweep * f64::from(step) / steps).sin_cos();
            moved(centre, [self.radius * cos, self.radius * sin])
        }));
    }

    /// Traces both sides of a path, with `cap` at its ends. A point has the style's own cap.
    fn along(&self, path: &[Coord], cap: Cap) -> Ring {
        let mut points: Ring = path.iter().map(|at| at.xy()).collect();
        points.dedup();
        let centre = points[0];
        let r = self.radius;
        match (points.len(), self.style.cap) {
            (1, Cap::Flat) => Ring::new(),
            (1, Cap::Square) => {
                [[r, r], [-r, r], [-r, -r], [r, -r]].map(|corner| moved(centre, corner)).into()
            }
            (1, Cap::Round) => {
                let mut circle = vec![moved(centre, [r, 0.0])];
                self.arc(centre, [r, 0.0], TAU, &mut circle);
                circle
            }
            (length, _) if length > 3 && points.last() == Some(&centre) => {
                // Both sides of a closed line, joined at one vertex by a seam that encloses nothing.
                let mut trace = self.around(&points[1..], None);
                points.reverse();
                let inner = self.around(&points[1..], None);
                let seam = [inner[0], trace[0]];
                trace.push(trace[0]);
                trace.extend(inner.into_iter().chain(seam));
                trace
            }
            (length, _) => {
                let back: Ring = points[1..length - 1].iter().rev().copied().collect();
                points.extend(back);
                self.around(&points, Some(cap))
            }
        }
    }

    /// Traces a loop. With a `cap`, it is a line there and back, with that at each end.
    fn around(&self, ring: &[Xy], cap: Option<Cap>) -> Ring {
        let mut trace = Ring::new();
        let count = ring.len();
        for (at, &vertex) in ring.iter().enumerate() {
            let before = ring[(at + count - 1) % count];
            let after = ring[(at + 1) % count];
            let arriving = self.right(before, vertex);
            let leaving = self.right(vertex, after);
            let turn = side(before, vertex, after);
            let ahead = arriving[0] * leaving[0] + arriving[1] * leaving[1];
            let is_end = at == 0 || at == count / 2;
            trace.push(moved(vertex, arriving));
            match cap.filter(|_| is_end).unwrap_or(Cap::Round) {
                Cap::Flat => {}
                Cap::Square => {
                    let beyond = moved(vertex, [-arriving[1], arriving[0]]);
                    trace.extend([moved(beyond, arriving), moved(beyond, leaving)]);
                }
                Cap::Round if turn < 0.0 => trace.push(vertex),
                Cap::Round if turn == 0.0 && ahead < 0.0 => self.arc(vertex, arriving, PI, &mut trace),
                Cap::Round => {
                    let sweep = (arriving[0] * leaving[1] - arriving[1] * leaving[0]).abs().atan2(ahead);
                    self.arc(vertex, arriving, sweep, &mut trace);
                }
            }
            trace.push(moved(vertex, leaving));
        }
        trace
    }
}
