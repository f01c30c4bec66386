//! Boxes in the plane.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub min: [f64; 2],
    pub max: [f64; 2],
}

impl Bounds {
    /// The empty box, which is the identity for [`Bounds::merge`].
    pub const NONE: Self = Self { min: [f64::INFINITY; 2], max: [f64::NEG_INFINITY; 2] };

    #[inline]
    pub(crate) fn of_point(point: [f64; 2]) -> Self {
        Self { min: point, max: point }
    }

    #[inline]
    pub(crate) fn of_edge(from: [f64; 2], to: [f64; 2]) -> Self {
        let mut bounds = Self::NONE;
        bounds.add(from);
        bounds.add(to);
        bounds
    }

    /// A NaN changes nothing.
    #[inline]
    pub fn add(&mut self, [x, y]: [f64; 2]) {
        self.merge(&Self::of_point([x, y]));
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        let least = |own: f64, other: f64| if other < own { other } else { own };
        let most = |own: f64, other: f64| if other > own { other } else { own };
        self.min = [least(self.min[0], other.min[0]), least(self.min[1], other.min[1])];
        self.max = [most(self.max[0], other.max[0]), most(self.max[1], other.max[1])];
    }

    /// `None` if it holds nothing.
    #[inline]
    pub fn filled(self) -> Option<Self> {
        (self.min[0] <= self.max[0] && self.min[1] <= self.max[1]).then_some(self)
    }

    #[inline]
    pub fn intersects(&self, other: &Self) -> bool {
        (self.min[0] <= other.max[0])
            & (other.min[0] <= self.max[0])
            & (self.min[1] <= other.max[1])
            & (other.min[1] <= self.max[1])
    }

    #[inline]
    pub fn contains(&self, other: &Self) -> bool {
        (self.min[0] <= other.min[0])
            & (other.max[0] <= self.max[0])
            & (self.min[1] <= other.min[1])
            & (other.max[1] <= self.max[1])
    }

    /// Even after rounding, no distance that this crate gives between shapes in two boxes is less.
    #[inline]
    pub fn distance(&self, other: &Self) -> f64 {
        self.squared_distance(other).sqrt()
    }

    #[inline]
    pub(crate) fn squared_distance(&self, other: &Self) -> f64 {
        let gap =
            |axis: usize| (self.min[axis] - other.max[axis]).max(other.min[axis] - self.max[axis]).max(0.0);
        gap(0) * gap(0) + gap(1) * gap(1)
    }

    #[inline]
    pub fn expanded(&self, by: f64) -> Self {
        Self { min: self.min.map(|least| least - by), max: self.max.map(|most| most + by) }
    }

    /// The least box around this one that single precision can hold. PostGIS's operators compare these.
    #[inline]
    pub fn rounded_out(&self) -> Self {
        Self { min: self.min.map(single_below), max: self.max.map(single_above) }
    }
}

#[inline]
pub(crate) fn single_below(value: f64) -> f64 {
    let single = value as f32;
    f64::from(if f64::from(single) > value { single.next_down() } else { single })
}

#[inline]
pub(crate) fn single_above(value: f64) -> f64 {
    -single_below(-value)
}
