//! The grid strategy: hashed cells of one size, searched outwards from the probe.
//!
//! A probe looks in its own cell and in the ring around it. If a nearer candidate could still lie
//! outside the ring, the next round does the same with cells four times as wide, so an empty band
//! takes a few rounds however wide it is.
//!
//! ```text
//! +-------+-------+-------+    A cell of one level is a tile of 4 x 4 x 4 cells of the level
//! |       |  . . .|       |    below. Only tiles with points are stored, each with a bit for
//! |       |  . p .|       |    every cell in it that has any.
//! |       |  . . .|       |
//! +-------+-------+-------+    . the first round's ring, inside one row of the second's
//! ```
//!
//! No one size suits a cloud with clumps, so a crowded cell keeps its points in a tree, as do the far
//! outliers that lie outside the grid.

use std::ops::Range;

use foldhash::HashMap;
use seine_types::Result;

use super::curve::starts;
use super::lattice::{Cell, Lattice, MARGIN, MAX_CELLS};
use super::nearest::Nearest;
use super::point::{AXES, Cloud, Extent, Point, Position, gap, squared_length};
use super::tree::Tree;
use super::workers::{Pile, Workers};

pub(super) const CROWDED_CELL_POINTS: usize = 128;
/// A tile's side is two bits of a cell's number, and its 64 cells are the bits of a word.
const TILE_BITS: usize = 2;
const TILE_SIDE: u32 = 1 << TILE_BITS;
/// Tiles are hashed into shards of about this size, which are built inside the processor's cache.
const SHARD_POINTS: usize = 16_384;

pub(super) struct Grid {
    lattice: Lattice,
    shards: Vec<Shard>,
    /// For each level from the third up, its cells as tiles of the level below.
    coarse: Vec<HashMap<u64, Tile>>,
    outliers: Tree,
}

/// Some of the tiles of the finest cells, with their points.
struct Shard {
    tiles: HashMap<u64, Tile>,
    /// Where each occupied cell's points start, tile by tile.
    starts: Vec<u32>,
    points: Vec<Point>,
    /// By the cell's position in `starts`.
    crowded: HashMap<usize, Tree>,
}

#[derive(Clone, Copy)]
struct Tile {
    occupied: u64,
    /// Around its points. A far probe's ball grazes many tiles, but few of these boxes.
    bounds: Extent,
    /// In its shard's `starts`. The coarse levels have no use for it.
    first_cell: u32,
}

impl Tile {
    const EMPTY: Self = Self { occupied: 0, bounds: Extent::EMPTY, first_cell: 0 };

    #[inline]
    fn position(&self, bit: u32) -> usize {
        (self.first_cell + (self.occupied & ((1 << bit) - 1)).count_ones()) as usize
    }
}

const KEY_BITS: u32 = MAX_CELLS.ilog2() + 1;

#[inline]
fn key([x, y, z]: Cell) -> u64 {
    u64::from(x) | u64::from(y) << KEY_BITS | u64::from(z) << (2 * KEY_BITS)
}

fn cell_of_key(key: u64) -> Cell {
    [0, 1, 2].map(|axis| (key >> (axis * KEY_BITS)) as u32 & ((1 << KEY_BITS) - 1))
}

/// The key of a cell's tile, and the cell's bit in it.
#[inline]
fn tile_and_bit([x, y, z]: Cell) -> (u64, u32) {
    let bit = x % TILE_SIDE + TILE_SIDE * (y % TILE_SIDE + TILE_SIDE * (z % TILE_SIDE));
    (key([x / TILE_SIDE, y / TILE_SIDE, z / TILE_SIDE]), bit)
}

#[inline]
fn shard_of(tile: u64, shards: usize) -> usize {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    (((tile.wrapping_mul(GOLDEN_RATIO) >> 32) * shards as u64) >> 32) as usize
}

impl Grid {
    /// Lays cells of this width over `bulk`. The cloud is thought to have `expected` points.
    pub(super) fn new(
        cloud: &dyn Cloud,
        bulk: &Extent,
        width: f64,
        expected: usize,
        workers: Workers<'_>,
    ) -> Result<Self> {
        let lattice = Lattice::new(bulk, width);
        let shards = expected / SHARD_POINTS + 1;
        let mut sizes = vec![expected / shards; shards];
        sizes.push(0);
        let mut piles = workers.deal(cloud, &sizes, |point| match bulk.contains(&point.at) {
            true => shard_of(tile_and_bit(lattice.cell(&lattice.place(&point.at))).0, shards),
            false => shards,
        })?;
        let outliers = Tree::new(&piles.pop().map(Pile::into_points).unwrap_or_default(), workers)?;
        let shards = workers.map(piles, |pile| Shard::new(&pile, &lattice, workers.alone()))?;

        let mut coarse: Vec<HashMap<u64, Tile>> = Vec::new();
        while lattice.last.iter().any(|last| last >> (TILE_BITS * (coarse.len() + 1)) > 1) {
            workers.cancel.check()?;
            let below = coarse
                .last()
                .map_or_else(|| shards.iter().map(|shard| &shard.tiles).collect(), |level| vec![level]);
            let mut level = HashMap::default();
            for (&key, inner) in below.into_iter().flatten() {
                let (key, bit) = tile_and_bit(cell_of_key(key));
                let tile = level.entry(key).or_insert(Tile::EMPTY);
                tile.occupied |= 1 << bit;
                tile.bounds = tile.bounds.union(&inner.bounds);
            }
            coarse.push(level);
        }
        Ok(Self { lattice, shards, coarse, outliers })
    }

    pub(super) fn cell_width(&self) -> f64 {
        self.lattice.width
    }

    pub(super) fn size(&self) -> usize {
        self.shards.iter().map(|shard| shard.points.len()).sum::<usize>() + self.outliers.size()
    }

    pub(super) fn search(&self, nearest: &mut Nearest) {
        let place = self.lattice.place(&nearest.at);
        let home = self.lattice.cell(&place);
        let mut search = Search { grid: self, place, home, round: 0, nearest };
        // The top level is at most two cells wide, so its ring covers everything.
        while !search.ring() {
            search.round += 1;
        }
        let rounds = search.round + 1;
        nearest.rounds = nearest.rounds.max(rounds);
        self.outliers.search(nearest);
    }

    #[inline]
    fn tile(&self, key: u64) -> Option<(&Shard, &Tile)> {
        let shard = &self.shards[shard_of(key, self.shards.len())];
        Some((shard, shard.tiles.get(&key)?))
    }
}

impl Shard {
    fn new(pile: &Pile, lattice: &Lattice, workers: Workers<'_>) -> Result<Self> {
        let mut numbers = HashMap::<u64, u32>::default();
        let mut tiles: Vec<Tile> = Vec::new();
        let mut homes = Vec::with_capacity(pile.size());
        for point in pile.parts().iter().flatten() {
            let (key, bit) = tile_and_bit(lattice.cell(&lattice.place(&point.at)));
            let number = *numbers.entry(key).or_insert_with(|| {
                tiles.push(Tile::EMPTY);
                tiles.len() as u32 - 1
            });
            tiles[number as usize].occupied |= 1 << bit;
            homes.push((number, bit));
        }
        let mut cells = 0;
        for tile in &mut tiles {
            tile.first_cell = cells;
            cells += tile.occupied.count_ones();
        }
        let homes: Vec<usize> =
            homes.into_iter().map(|(tile, bit)| tiles[tile as usize].position(bit)).collect();
        let starts = starts(homes.iter().copied(), cells as usize);
        let mut next = starts.clone();
        let mut points = vec![Point::default(); homes.len()];
        for (point, home) in pile.parts().iter().flatten().zip(homes) {
            points[next[home] as usize] = *point;
            next[home] += 1;
        }

        for tile in &mut tiles {
            let first = tile.first_cell as usize;
            let cells = tile.occupied.count_ones() as usize;
            tile.bounds = Extent::of(&points[starts[first] as usize..starts[first + cells] as usize]);
        }
        let tiles = numbers.into_iter().map(|(key, number)| (key, tiles[number as usize])).collect();
        let mut shard = Self { tiles, starts, points, crowded: HashMap::default() };
        for cell in 0..cells as usize {
            if shard.rows(cell).len() > CROWDED_CELL_POINTS {
                shard.crowded.insert(cell, Tree::new(&shard.points[shard.rows(cell)].to_vec(), workers)?);
            }
        }
        Ok(shard)
    }

    #[inline]
    fn rows(&self, cell: usize) -> Range<usize> {
        self.starts[cell] as usize..self.starts[cell + 1] as usize
    }

    #[inline]
    fn search(&self, cell: usize, nearest: &mut Nearest) {
        match self.rows(cell) {
            rows if rows.len() > CROWDED_CELL_POINTS => self.crowded[&cell].search(nearest),
            rows => nearest.compare(&self.points[rows]),
        }
    }
}

/// One probe's way through the grid. A round's number is also the level of its cells.
struct Search<'a> {
    grid: &'a Grid,
    place: Position,
    /// The probe's cell at the finest level, or the nearest one if it is outside.
    home: Cell,
    round: usize,
    nearest: &'a mut Nearest,
}

impl Search<'_> {
    /// Searches this round's home cell and ring, and tells whether nothing beyond them matters.
    fn ring(&mut self) -> bool {
        let home = self.home_at(self.round);
        self.visit(self.round, home);
        let (first, last) = self.cells_in_reach();
        let ring =
            |axis: usize| first[axis].max(home[axis].saturating_sub(1))..last[axis].min(home[axis] + 1) + 1;
        for z in ring(2) {
            for y in ring(1) {
                for x in ring(0) {
                    let gaps =
                        [self.gap(self.round, 0, x), self.gap(self.round, 1, y), self.gap(self.round, 2, z)];
                    if [x, y, z] != home && squared_length(gaps) <= self.nearest.bound {
                        self.visit(self.round, [x, y, z]);
                    }
                }
            }
        }
        let (first, last) = self.cells_in_reach();
        is_beside(first, home) && is_beside(last, home)
    }

    #[inline]
    fn home_at(&self, level: usize) -> Cell {
        self.home.map(|cell| cell >> (TILE_BITS * level))
    }

    /// The corners of the block of this round's cells that may still hold a candidate that matters.
    fn cells_in_reach(&self) -> (Cell, Cell) {
        let lattice = &self.grid.lattice;
        let radius = self.nearest.bound.sqrt() * lattice.cells_per_unit + MARGIN;
        let corner = |offset: f64| {
            lattice.cell(&self.place.map(|place| place + offset)).map(|cell| cell >> (TILE_BITS * self.round))
        };
        (corner(-radius), corner(radius))
    }

    /// The probe's distance, along one axis, from the cells with this number.
    #[inline]
    fn gap(&self, level: usize, axis: usize, cell: u32) -> f64 {
        let edge = |cell: u32| f64::from(cell << (TILE_BITS * level));
        gap(self.place[axis], edge(cell) - MARGIN, edge(cell + 1) + MARGIN) * self.grid.lattice.width
    }

    fn visit(&mut self, level: usize, cell: Cell) {
        let grid = self.grid;
        match level {
            0 => {
                let (key, bit) = tile_and_bit(cell);
                if let Some((shard, tile)) = grid.tile(key).filter(|(_, tile)| tile.occupied >> bit & 1 == 1)
                {
                    shard.search(tile.position(bit), self.nearest);
                }
            }
            1 => {
                if let Some((shard, tile)) = grid.tile(key(cell)) {
                    self.each_inside(level, cell, tile, |search, _, bit| {
                        shard.search(tile.position(bit), search.nearest);
                    });
                }
            }
            _ => {
                if let Some(tile) = grid.coarse[level - 2].get(&key(cell)) {
                    self.each_inside(level, cell, tile, |search, inner, _| search.visit(level - 1, inner));
                }
            }
        }
    }

    /// Visits the occupied cells of a tile that matter and that no round has searched, nearest first.
    fn each_inside(&mut self, level: usize, cell: Cell, tile: &Tile, visit: impl Fn(&mut Self, Cell, u32)) {
        const SIDE: usize = TILE_SIDE as usize;
        if tile.bounds.squared_distance(&self.nearest.at) > self.nearest.bound {
            return;
        }
        let corner = cell.map(|number| number * TILE_SIDE);
        let steps = |bit: u32| [bit % TILE_SIDE, bit / TILE_SIDE % TILE_SIDE, bit / TILE_SIDE / TILE_SIDE];
        let inner = |steps: Cell| -> Cell { std::array::from_fn(|axis| corner[axis] + steps[axis]) };
        let squares: [[f64; SIDE]; AXES] = std::array::from_fn(|axis| {
            std::array::from_fn(|step| self.gap(level - 1, axis, corner[axis] + step as u32).powi(2))
        });
        let searched = (level == self.round).then(|| self.home_at(level - 1));

        let mut waiting = [(0.0, 0); u64::BITS as usize];
        let mut count = 0;
        let mut occupied = tile.occupied;
        while occupied != 0 {
            let bit = occupied.trailing_zeros();
            occupied &= occupied - 1;
            let [x, y, z] = steps(bit);
            let distance = squares[0][x as usize] + squares[1][y as usize] + squares[2][z as usize];
            waiting[count] = (distance, bit);
            let is_new = !searched.is_some_and(|home| is_beside(inner([x, y, z]), home));
            count += usize::from(is_new & (distance <= self.nearest.bound));
        }
        // The nearest cell usually rules out most of the others, so they are not sorted beforehand.
        while let Some(next) = (0..count).min_by_key(|&next| waiting[next].0.to_bits()) {
            let bit = waiting[next].1;
            waiting[next] = waiting[count - 1];
            visit(self, inner(steps(bit)), bit);
            for next in 0..std::mem::take(&mut count) - 1 {
                waiting[count] = waiting[next];
                count += usize::from(waiting[next].0 <= self.nearest.bound);
            }
        }
    }
}

#[inline]
fn is_beside(a: Cell, b: Cell) -> bool {
    (a[0].abs_diff(b[0]) <= 1) & (a[1].abs_diff(b[1]) <= 1) & (a[2].abs_diff(b[2]) <= 1)
}
