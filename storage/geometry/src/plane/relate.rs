//! The intersection matrix (DE-9IM), read off the arrangement of two shapes.
//!
//! As in PostGIS, nodes that round to the same point are one. So a line that ends where it crosses a
//! ring, as nearly as floats can say, only touches the polygon.
//!
//! Two optimisations do not change the answer. Away from the other shape's edges, one piece of a path
//! represents the rest. And a cell's dimension only increases, so a predicate stops as soon as it is
//! decided.

use std::collections::HashMap;

use super::arrangement::{Arrangement, Label, Path};
use super::edge::{PointKey, Xy, key};
use super::{Location, Predicate};
use crate::error::bail;
use crate::{Kind, Result, Shape};

/// The dimension in which each shape's inside, boundary and outside meet the other's, if they do.
struct Matrix([[Option<u8>; 3]; 3]);

/// A matrix that is being filled in.
struct MatrixBuilder<'a> {
    arrangement: &'a Arrangement,
    matrix: Matrix,
    /// Nodes wait until all are known, since several may round to one point.
    vertices: Vec<(PointKey, [Location; 2])>,
    crossings: HashMap<PointKey, [Location; 2]>,
}

impl MatrixBuilder<'_> {
    /// Walks part of a path. Says whether its last piece was typical: a line away from its shape's
    /// polygons, or a ring with its shape's area on just one side. Until the path nears the other
    /// shape's edges, the pieces after a typical one add nothing to the matrix.
    fn walk(&mut self, path: &Path, vertices: &[Xy]) -> bool {
        let mut open: Option<(PointKey, [Label; 2])> = None;
        let mut is_typical = false;
        self.arrangement.walk(vertices, &mut |node, labels| {
            let at = key(node.point());
            is_typical = false;
            if let Some((_, piece)) = open.filter(|(from, _)| *from != at) {
                self.matrix.add_piece(piece);
                let own = piece[path.operand];
                is_typical = match path.kind {
                    Kind::Polygon => own.areas[0] != own.areas[1],
                    _ => !own.on_ring && own.areas == [false; 2],
                };
            }
            open = labels.map(|labels| (at, labels));
            match node.is_vertex {
                true => self.vertices.push((at, node.location)),
                false => merge(self.crossings.entry(at).or_insert(node.location), node.location),
            }
        });
        is_typical
    }

    /// Says whether the matrix became settled, in which case the rest of the path is left out.
    fn add_path(&mut self, path: &Path, is_settled: &dyn Fn(&Matrix) -> bool) -> bool {
        let mut follows_typical = false;
        for stretch in self.arrangement.stretches(path) {
            if stretch.is_near {
                follows_typical = self.walk(path, stretch.vertices);
            } else if !follows_typical && !self.walk(path, &stretch.vertices[..2]) {
                self.walk(path, &stretch.vertices[1..]);
            }
            if is_settled(&self.matrix) {
                return true;
            }
        }
        if path.kind == Kind::LineString {
            self.walk(path, &path.vertices[path.vertices.len() - 1..]);
        }
        false
    }

    fn finish(mut self) -> Matrix {
        for (at, location) in self.vertices {
            match self.crossings.get_mut(&at) {
                Some(crossing) => merge(crossing, location),
                None => self.matrix.raise(location, 0),
            }
        }
        self.crossings.into_values().for_each(|location| self.matrix.raise(location, 0));
        self.matrix
    }
}

fn check_finite(a: &Shape, b: &Shape) -> Result<()> {
    if !(a.is_finite() && b.is_finite()) {
        bail!(Argument, "cannot relate a geometry with a NaN or infinite coordinate");
    }
    Ok(())
}

impl Matrix {
    fn of_finite(a: &Shape, b: &Shape) -> Self {
        Self::until(a, b, &|_| false)
    }

    /// The matrix, or as much of it as passes a test.
    fn until(a: &Shape, b: &Shape, is_settled: &dyn Fn(&Self) -> bool) -> Self {
        let arrangement = Arrangement::new([a, b]);
        let mut matrix = Self(Default::default());
        matrix.raise([Location::Outside; 2], 2);
        let mut builder = MatrixBuilder {
            arrangement: &arrangement,
            matrix,
            vertices: Vec::new(),
            crossings: HashMap::new(),
        };
        if arrangement.paths().iter().any(|path| builder.add_path(path, is_settled)) {
            return builder.matrix;
        }
        builder.finish()
    }

    fn raise(&mut self, [row, column]: [Location; 2], dimension: u8) {
        let cell = &mut self.0[row as usize][column as usize];
        *cell = Some(dimension).max(*cell);
    }

    fn add_piece(&mut self, labels: [Label; 2]) {
        let face = |is_inside| if is_inside { Location::Inside } else { Location::Outside };
        self.raise(labels.map(Label::location), 1);
        for side in [0, 1] {
            self.raise(labels.map(|label| face(label.areas[side])), 2);
        }
        // A flat part of a polygon has an inside without a width, which lies where the piece does.
        let is_flat = |label: Label| label.on_ring && label.areas == [false; 2];
        if labels.into_iter().any(is_flat) {
            self.raise(
                labels.map(|label| if is_flat(label) { Location::Inside } else { label.location() }),
                1,
            );
        }
    }

    fn letters(&self) -> impl Iterator<Item = char> {
        self.0.as_flattened().iter().map(|cell| cell.map_or('F', |dimension| char::from(b'0' + dimension)))
    }

    fn matches(&self, pattern: &str) -> bool {
        self.letters().zip(pattern.chars()).all(fits)
    }

    /// The dimension of each shape.
    fn dimensions(&self) -> [Option<u8>; 2] {
        [self.0[0], self.0.map(|row| row[0])].map(|cells| cells.into_iter().flatten().max())
    }
}

/// A node that stands for two is on whatever either is on.
fn merge(node: &mut [Location; 2], other: [Location; 2]) {
    for (own, other) in node.iter_mut().zip(other) {
        if *own == Location::Outside || other == Location::Boundary {
            *own = other;
        }
    }
}

fn fits((cell, wanted): (char, char)) -> bool {
    wanted == '*' || wanted == cell || wanted == 'T' && cell != 'F'
}

pub(super) fn test(predicate: Predicate, a: &Shape, b: &Shape) -> Result<bool> {
    check_finite(a, b)?;
    let dimensions = [a, b].map(|shape| Some(shape.dimension() as u8));
    let is_settled = |matrix: &Matrix| match predicate {
        Predicate::Intersects | Predicate::Disjoint => !matrix.matches("FF*FF****"),
        Predicate::Contains | Predicate::ContainsProperly | Predicate::Covers => !matrix.matches("******FF*"),
        Predicate::Within | Predicate::CoveredBy => !matrix.matches("**F**F***"),
        Predicate::Equals => !matrix.matches("**F**FFF*"),
        Predicate::Touches => !matrix.matches("F********"),
        // Their patterns depend on the dimensions. Lines that cross may yet turn out to share an edge.
        Predicate::Crosses | Predicate::Overlaps => {
            dimensions.contains(&Some(2)) && matrix.dimensions() == dimensions && holds(predicate, matrix)
        }
    };
    Ok(holds(predicate, &Matrix::until(a, b, &is_settled)))
}

fn holds(predicate: Predicate, matrix: &Matrix) -> bool {
    let meet = !matrix.matches("FF*FF****");
    let [first, second] = matrix.dimensions();
    match predicate {
        Predicate::Intersects => meet,
        Predicate::Disjoint => !meet,
        Predicate::Contains => matrix.matches("T*****FF*"),
        Predicate::ContainsProperly => matrix.matches("T**FF*FF*"),
        Predicate::Within => matrix.matches("T*F**F***"),
        Predicate::Covers => meet && matrix.matches("******FF*"),
        Predicate::CoveredBy => meet && matrix.matches("**F**F***"),
        Predicate::Touches => meet && matrix.matches("F********"),
        Predicate::Crosses if first < second => matrix.matches("T*T******"),
        Predicate::Crosses if first > second => matrix.matches("T*****T**"),
        Predicate::Crosses => first == Some(1) && matrix.matches("0********"),
        Predicate::Overlaps if first != second => false,
        Predicate::Overlaps => matrix.matches(if first == Some(1) { "1*T***T**" } else { "T*T***T**" }),
        Predicate::Equals => matrix.matches("T*F**FFF*"),
    }
}

/// The matrix as text, such as `212101212`.
pub fn relate(a: &Shape, b: &Shape) -> Result<String> {
    check_finite(a, b)?;
    Ok(Matrix::of_finite(a, b).letters().collect())
}

pub fn matches_pattern(matrix: &str, pattern: &str) -> Result<bool> {
    let pattern = pattern.to_ascii_uppercase();
    if matrix.len() != 9 || pattern.len() != 9 || !pattern.chars().all(|letter| "TF*012".contains(letter)) {
        bail!(Argument, "an intersection pattern is nine of T, F, *, 0, 1 and 2");
    }
    Ok(matrix.chars().zip(pattern.chars()).all(fits))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Stored, format::wkt};

    const PREDICATES: [Predicate; 11] = {
        use Predicate::*;
        [
            Intersects,
            Disjoint,
            Contains,
            ContainsProperly,
            Within,
            Covers,
            CoveredBy,
            Touches,
            Crosses,
            Overlaps,
            Equals,
        ]
    };

    /// The shortcuts of `Predicate::test` against the full matrix, on a grid where much coincides.
    #[test]
    fn shortcuts_agree_with_the_matrix() {
        let mut texts = vec!["POLYGON((0 0,6 0,6 6,0 6,0 0),(2 2,4 2,4 4,2 4,2 2))".to_owned()];
        for (x, y) in (0..5).flat_map(|x| (0..5).map(move |y| (x, y))) {
            let east = x + 1 + y % 4;
            let north = y + 1 + x % 4;
            texts.push(format!("POINT({x} {y})"));
            texts.push(format!("MULTIPOINT({x} {y},{east} {north})"));
            texts.push(format!("LINESTRING({x} {y},{east} {y},{x} {north})"));
            texts.push(format!("POLYGON(({x} {y},{east} {y},{x} {north},{x} {y}))"));
        }
        let shapes: Vec<_> = texts.iter().map(|text| wkt::read(text).unwrap()).collect();
        for (a, b) in shapes.iter().flat_map(|a| shapes.iter().step_by(3).map(move |b| (a, b))) {
            let first = a.to_stored();
            let second = b.to_stored();
            for predicate in PREDICATES {
                let quick = predicate.test(Stored::new(&first), Stored::new(&second)).unwrap();
                assert_eq!(
                    quick,
                    holds(predicate, &Matrix::of_finite(&a.shape, &b.shape)),
                    "{predicate:?} of {a:?}, {b:?}"
                );
            }
        }
    }
}
