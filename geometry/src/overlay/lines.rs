//! The lines and points of an overlay: the pieces and nodes of the two shapes' arrangement that the
//! operation keeps, and that nothing of a higher dimension holds.

use std::collections::{HashMap, HashSet};

use super::Operation;
use crate::plane::arrangement::{Arrangement, Label, Node, Path};
use crate::plane::edge::{Key, Xy, key};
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

impl Piece {
    /// The same whichever way it runs.
    fn span(&self) -> [Key; 2] {
        if self.from <= self.to { [self.from, self.to] } else { [self.to, self.from] }.map(key)
    }
}

#[derive(Clone, Copy, Default)]
struct Membership {
    operands: [bool; 2],
    in_result_area: bool,
}

struct Overlay {
    operation: Operation,
    /// Rounding can leave nothing of a thin area. Its edges then stand for it.
    has_area: bool,
    pieces: Vec<Piece>,
    /// Pieces that round to the same span are one.
    spans: HashMap<[Key; 2], Membership>,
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
    let mut overlay =
        Overlay { operation, has_area, pieces: Vec::new(), spans: HashMap::new(), points: Vec::new() };
    for path in arrangement.paths().iter().filter(|path| with_rings || path.kind != Kind::Polygon) {
        overlay.add_path(&arrangement, path);
    }
    let points = overlay.isolated_points();
    overlay.lines().into_iter().chain(points).collect()
}

impl Overlay {
    fn add_path(&mut self, arrangement: &Arrangement, path: &Path) {
        let mut open: Option<(Xy, Joint, Membership)> = None;
        arrangement.walk(path, &mut |node, labels| {
            let at = node.point();
            if self.keeps_node(&node) {
                self.points.push(at);
            }
            let mut joint = Joint::Junction;
            if let Some((from, own_joint, membership)) = open.take().filter(|(from, ..)| *from != at) {
                self.add_piece(Piece { from, to: at, joint: own_joint }, membership);
                if node.degree == 2 {
                    joint = if node.is_vertex { Joint::Vertex } else { Joint::Straight };
                }
            }
            open = labels
                .map(|labels| (at, joint, self.membership(labels)))
                .filter(|(.., membership)| path.kind != Kind::Polygon || membership.operands == [true; 2]);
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

    fn membership(&self, labels: [Label; 2]) -> Membership {
        let keeps_side = |side: usize| self.operation.keeps(labels.map(|label| label.areas[side]));
        Membership {
            operands: labels.map(|label| label.location() != Location::Outside),
            in_result_area: self.has_area && (keeps_side(0) || keeps_side(1)),
        }
    }

    fn add_piece(&mut self, piece: Piece, membership: Membership) {
        let known = self.spans.entry(piece.span()).or_default();
        known.operands = [0, 1].map(|operand| known.operands[operand] || membership.operands[operand]);
        known.in_result_area |= membership.in_result_area;
        self.pieces.push(piece);
    }

    /// The kept nodes at which no kept piece ends, each once.
    fn isolated_points(&self) -> Vec<Shape> {
        let mut points = self.points.clone();
        if !points.is_empty() {
            let kept = self.spans.iter().filter(|(_, membership)| self.operation.keeps(membership.operands));
            let mut taken: HashSet<Key> = kept.flat_map(|(span, _)| *span).collect();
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
            let membership = self.spans.remove(&piece.span());
            let is_kept =
                membership.is_some_and(|own| self.operation.keeps(own.operands) && !own.in_result_area);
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
