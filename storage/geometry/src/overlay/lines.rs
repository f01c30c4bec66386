//! The lines and points of an overlay: the pieces and nodes of the two shapes' arrangement that the
//! operation keeps, and that nothing of a higher dimension holds.

use std::collections::{HashMap, HashSet};

use super::Operation;
use crate::plane::arrangement::{Arrangement, Label, Node};
use crate::plane::edge::{PointKey, Xy, key};
use crate::{Kind, Location, Shape};

/// How a piece follows the one before it.
#[derive(Clone, Copy, PartialEq)]
enum Joint {
    /// A line ends here, because its path does or because it meets another.
    Junction,
    Vertex,
    /// Only a point lies here, for which the line needs no vertex.
    Straight,
}

/// A piece of the arrangement, with its ends rounded.
struct Piece {
    from: Xy,
    to: Xy,
    joint: Joint,
}

/// A piece whose end the walk has not reached yet.
struct PieceStart {
    at: Xy,
    joint: Joint,
    labels: [Label; 2],
}

impl Piece {
    /// The same whichever way it runs.
    fn span(&self) -> [PointKey; 2] {
        if self.from <= self.to { [self.from, self.to] } else { [self.to, self.from] }.map(key)
    }
}

/// Makes one label of those of two pieces that round to the same span. A piece of a shape's ring knows
/// on which side that shape is, while one just beside the ring has the same on both sides.
fn merge(label: &mut Label, other: Label) {
    if label.on_ring == other.on_ring {
        label.areas = [0, 1].map(|side| label.areas[side] || other.areas[side]);
    } else if other.on_ring {
        label.areas = other.areas;
    }
    label.on_ring |= other.on_ring;
    label.on_line |= other.on_line;
}

fn in_operands(labels: [Label; 2]) -> [bool; 2] {
    labels.map(|label| label.location() != Location::Outside)
}

struct LineOverlay {
    operation: Operation,
    /// Rounding can leave nothing of a thin area. Its edges then stand for it.
    has_area: bool,
    /// Whether a piece of a ring can be a line of the result.
    with_rings: bool,
    pieces: Vec<Piece>,
    /// Pieces that round to the same span are one. Its sides are as seen from its lesser end.
    spans: HashMap<[PointKey; 2], [Label; 2]>,
    points: Vec<Xy>,
}

/// `has_area` says whether the result has any polygon.
pub(super) fn combine(operation: Operation, shapes: [&Shape; 2], has_area: bool) -> Vec<Shape> {
    let dimensions = shapes.map(|shape| shape.leaves().into_iter().map(Shape::dimension).collect::<Vec<_>>());
    // Only in an intersection can areas leave something thinner, where they touch.
    let with_rings = operation == Operation::Intersection && dimensions.iter().all(|own| own.contains(&2));
    if !with_rings && dimensions.iter().flatten().all(|&dimension| dimension == 2) {
        return Vec::new();
    }
    let arrangement = Arrangement::new(shapes);
    let mut overlay = LineOverlay {
        operation,
        has_area,
        with_rings,
        pieces: Vec::new(),
        spans: HashMap::new(),
        points: Vec::new(),
    };
    for path in arrangement.paths() {
        if path.kind != Kind::Polygon || with_rings && !has_area {
            overlay.add_path(&arrangement, path.kind, &path.vertices);
            continue;
        }
        for stretch in arrangement.stretches(path).iter().filter(|stretch| stretch.is_near) {
            overlay.add_path(&arrangement, path.kind, stretch.vertices);
        }
    }
    let points = overlay.isolated_points();
    overlay.lines().into_iter().chain(points).collect()
}

impl LineOverlay {
    fn add_path(&mut self, arrangement: &Arrangement, kind: Kind, vertices: &[Xy]) {
        let mut open: Option<PieceStart> = None;
        arrangement.walk(vertices, &mut |node, labels| {
            let at = node.point();
            if (kind != Kind::Polygon || self.with_rings) && self.keeps_node(&node) {
                self.points.push(at);
            }
            let mut joint = Joint::Junction;
            if let Some(start) = open.take().filter(|start| start.at != at) {
                self.add_piece(Piece { from: start.at, to: at, joint: start.joint }, kind, start.labels);
                if node.degree == 2 {
                    joint = if node.is_vertex { Joint::Vertex } else { Joint::Straight };
                }
            }
            open = labels.map(|labels| PieceStart { at, joint, labels });
        });
    }

    fn keeps_node(&self, node: &Node) -> bool {
        let operands = node.location.map(|location| location != Location::Outside);
        let is_alone = node.degree == 0 && node.in_area == [false; 2];
        self.operation.keeps(operands)
            && match self.operation {
                Operation::Intersection => node.in_area != [true; 2],
                _ => is_alone,
            }
    }

    fn in_result_area(&self, labels: [Label; 2]) -> bool {
        let keeps_side = |side: usize| self.operation.keeps(labels.map(|label| label.areas[side]));
        self.has_area && (keeps_side(0) || keeps_side(1))
    }

    fn add_piece(&mut self, piece: Piece, kind: Kind, mut labels: [Label; 2]) {
        if piece.from > piece.to {
            labels.iter_mut().for_each(|label| label.areas.reverse());
        }
        let known = self.spans.entry(piece.span()).or_insert(labels);
        known.iter_mut().zip(labels).for_each(|(label, other)| merge(label, other));
        if kind != Kind::Polygon || self.with_rings {
            self.pieces.push(piece);
        }
    }

    /// The kept nodes at which no kept piece ends, each once.
    fn isolated_points(&self) -> Vec<Shape> {
        let mut points = self.points.clone();
        if !points.is_empty() {
            let spans = self.pieces.iter().map(Piece::span);
            let kept = spans.filter(|span| self.operation.keeps(in_operands(self.spans[span])));
            let mut taken: HashSet<PointKey> = kept.flatten().collect();
            points.retain(|&point| taken.insert(key(point)));
        }
        points.sort_by(|a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
        points.into_iter().map(|point| Shape::Point(Some(point.into()))).collect()
    }

    /// Joins the kept pieces, each once, from junction to junction.
    fn lines(mut self) -> Vec<Shape> {
        let mut lines = Vec::new();
        let mut follows_kept = false;
        for piece in &self.pieces {
            let labels = self.spans.remove(&piece.span());
            let is_kept =
                labels.is_some_and(|own| self.operation.keeps(in_operands(own)) && !self.in_result_area(own));
            match lines.last_mut() {
                _ if !is_kept => {}
                Some(Shape::Line(line)) if follows_kept && piece.joint != Joint::Junction => {
                    line.pop_if(|_| piece.joint == Joint::Straight);
                    line.push(piece.to.into());
                }
                _ => lines.push(Shape::Line(vec![piece.from.into(), piece.to.into()])),
            }
            follows_kept = is_kept;
        }
        lines
    }
}
