//! Straight edges. One whose ends are the same is a point.

use crate::Bounds;

pub(crate) type Xy = [f64; 2];
/// A point that can be hashed.
pub(crate) type PointKey = [u64; 2];

pub(crate) fn key(point: Xy) -> PointKey {
    point.map(|value| (value + 0.0).to_bits())
}

/// Positive if `point` is left of the way from `from` to `to`, and zero exactly if it is in line.
#[inline]
pub(crate) fn side(from: Xy, to: Xy, point: Xy) -> f64 {
    let coord = |[x, y]: Xy| robust::Coord { x, y };
    robust::orient2d(coord(from), coord(to), coord(point))
}

#[inline]
pub(crate) fn squared_distance(a: Xy, b: Xy) -> f64 {
    let dx = a[0] - b[0];
    let dy = a[1] - b[1];
    dx * dx + dy * dy
}

pub(crate) fn are_opposite(a: f64, b: f64) -> bool {
    a < 0.0 && b > 0.0 || a > 0.0 && b < 0.0
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge(pub(crate) Xy, pub(crate) Xy);

impl Edge {
    #[inline]
    pub(crate) fn bounds(self) -> Bounds {
        Bounds::of_edge(self.0, self.1)
    }

    #[inline]
    pub(crate) fn holds(self, point: Xy) -> bool {
        self.bounds().contains(&Bounds::of_point(point)) && side(self.0, self.1, point) == 0.0
    }

    /// Whether each passes through the other, away from their ends.
    pub(crate) fn crosses(self, other: Self) -> bool {
        let parts = |a: Self, b: Self| are_opposite(side(a.0, a.1, b.0), side(a.0, a.1, b.1));
        parts(self, other) && parts(other, self)
    }

    /// A point that two edges share.
    pub(crate) fn intersection_point(self, other: Self) -> Option<Xy> {
        if !self.bounds().intersects(&other.bounds()) {
            return None;
        }
        let ends = [(self, other.0), (self, other.1), (other, self.0), (other, self.1)];
        let touching = ends.into_iter().find(|(edge, end)| edge.holds(*end));
        touching.map(|(_, end)| end).or_else(|| self.crosses(other).then(|| self.crossing(other)))
    }

    /// About where edges cross. It is the same whichever comes first and whichever way they run.
    fn crossing(self, other: Self) -> Xy {
        let ordered = |Self(a, b): Self| if a <= b { (a, b) } else { (b, a) };
        let one = ordered(self);
        let two = ordered(other);
        let (along, across) = if one <= two { (one, two) } else { (two, one) };
        let before = side(across.0, across.1, along.0).abs();
        let after = side(across.0, across.1, along.1).abs();
        let own = self.bounds();
        let others = other.bounds();
        [0, 1].map(|axis| {
            let value = along.0[axis] + (along.1[axis] - along.0[axis]) * before / (before + after);
            value.max(own.min[axis].max(others.min[axis])).min(own.max[axis].min(others.max[axis]))
        })
    }

    /// How far along the edge, from 0 to 1, it is nearest to a point.
    #[inline]
    pub(crate) fn fraction(self, point: Xy) -> f64 {
        let Self(a, b) = self;
        let fraction =
            ((point[0] - a[0]) * (b[0] - a[0]) + (point[1] - a[1]) * (b[1] - a[1])) / squared_distance(a, b);
        if fraction > 0.0 { fraction.min(1.0) } else { 0.0 }
    }

    /// Its point nearest to another, which rounding never takes outside the edge's box.
    #[inline]
    pub(crate) fn nearest(self, point: Xy) -> Xy {
        let Self(a, b) = self;
        let fraction = self.fraction(point);
        if fraction == 0.0 {
            return a;
        } else if fraction == 1.0 {
            return b;
        }
        let Bounds { min, max } = self.bounds();
        let step = |axis: usize| (a[axis] + fraction * (b[axis] - a[axis])).max(min[axis]).min(max[axis]);
        [step(0), step(1)]
    }
}
