//! Equal cubic cells over a box.

use super::point::{AXES, Extent, Position, greatest};

/// Keeps every position, measured in cells, within float8's range.
const MIN_WIDTH: f64 = 1e-100;
/// Along one axis, so that a cell's three numbers fit one word.
pub(super) const MAX_CELLS: u32 = 1 << 20;
/// In cells. More than the rounding error in a position inside the lattice.
pub(super) const MARGIN: f64 = 1e-6;

pub(super) type Cell = [u32; AXES];

#[derive(Clone, Copy, Debug)]
pub(super) struct Lattice {
    origin: Position,
    pub(super) width: f64,
    pub(super) cells_per_unit: f64,
    /// The cell at the far corner.
    pub(super) last: Cell,
}

impl Lattice {
    /// Cells are of this width, as far as the limits above allow and the box has use for.
    pub(super) fn new(bounds: &Extent, width: f64) -> Self {
        let extent = bounds.sides();
        let longest = extent.into_iter().fold(0.0, greatest);
        let width = width.clamp(longest / f64::from(MAX_CELLS - 1), longest * 2.0).max(MIN_WIDTH);
        let last = extent.map(|side| (side / width) as u32);
        Self { origin: bounds.low, width, cells_per_unit: width.recip(), last }
    }

    /// The finest lattice, roughly, that has at most this many cells.
    pub(super) fn with_cells(bounds: &Extent, cells: usize) -> Self {
        let mut lattice = Self::new(bounds, 0.0);
        while lattice.cells() > cells as u64 {
            lattice = Self::new(bounds, lattice.width * 1.1);
        }
        lattice
    }

    pub(super) fn cells(&self) -> u64 {
        self.last.iter().map(|&last| u64::from(last) + 1).product()
    }

    /// A position measured in cells from the origin.
    #[inline]
    pub(super) fn place(&self, at: &Position) -> Position {
        let along = |axis: usize| (at[axis] - self.origin[axis]) * self.cells_per_unit;
        [along(0), along(1), along(2)]
    }

    /// The cell nearest to a place.
    #[inline]
    pub(super) fn cell(&self, place: &Position) -> Cell {
        let along = |axis: usize| (place[axis] as u32).min(self.last[axis]);
        [along(0), along(1), along(2)]
    }
}
