//! A Morton curve through a box.
//!
//! Each bit of a key halves the longest side that is left, so keys with a common prefix fill a
//! compact box, even in a cloud that is flat or long.

use super::point::{AXES, Extent, Position};

pub(super) struct Curve {
    origin: Position,
    cells_per_unit: Position,
    /// For each axis and each cell along it, that cell's bits in their places in the key.
    spread: [Vec<u32>; AXES],
}

impl Curve {
    /// Keys are below `1 << bits`.
    pub(super) fn new(bounds: &Extent, bits: u32) -> Self {
        let extent = bounds.sides();
        let mut side = extent;
        let mut spread = [vec![0], vec![0], vec![0]];
        for bit in (0..bits).rev() {
            let axis =
                (1..AXES).fold(0, |longest, axis| if side[axis] > side[longest] { axis } else { longest });
            side[axis] /= 2.0;
            spread[axis] = spread[axis].iter().flat_map(|&key| [key, key | 1 << bit]).collect();
        }
        let cells_per_unit = std::array::from_fn(|axis| spread[axis].len() as f64 / extent[axis]);
        Self { origin: bounds.low, cells_per_unit, spread }
    }

    #[inline]
    pub(super) fn key(&self, at: &Position) -> usize {
        let along = |axis: usize| {
            // The cast saturates, and takes the NaN of a flat axis to zero.
            let cell = ((at[axis] - self.origin[axis]) * self.cells_per_unit[axis]) as u32;
            self.spread[axis][(cell as usize).min(self.spread[axis].len() - 1)]
        };
        (along(0) | along(1) | along(2)) as usize
    }
}

/// Where each key's points start once they are sorted, followed by their total.
pub(super) fn starts(keys: impl Iterator<Item = usize>, distinct: usize) -> Vec<u32> {
    let mut starts = vec![0; distinct + 1];
    keys.for_each(|key| starts[key + 1] += 1);
    let mut total = 0;
    for start in &mut starts {
        total += *start;
        *start = total;
    }
    starts
}
