//! Spreads a search's work over a bounded number of the pool's threads.

use std::ops::Range;

use parking_lot::Mutex;
use rayon::prelude::*;
use seine_types::{Cancel, Result};

use super::point::{Cloud, Point};

/// Points are read this many at a time, which stay in the processor's cache.
const SLOTS_PER_READ: usize = 2048;
/// Fewer slots than this are not worth another thread.
const MIN_SLOTS_PER_THREAD: usize = 16_384;

#[derive(Clone, Copy)]
pub(crate) struct Workers<'a> {
    pub(crate) threads: usize,
    pub(crate) cancel: &'a Cancel,
}

impl Workers<'_> {
    /// For work inside a task, whose siblings already keep the threads busy.
    pub(crate) fn alone(self) -> Self {
        Self { threads: 1, ..self }
    }

    /// Results are in the tasks' order. A thread takes the next task when it is free, whatever the skew.
    pub(crate) fn map<T: Send, R: Send>(
        self,
        tasks: Vec<T>,
        work: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let threads = self.threads.min(tasks.len());
        let results: Vec<_> = tasks.iter().map(|_| Mutex::new(None)).collect();
        let waiting = Mutex::new(tasks.into_iter().zip(&results));
        let next = || waiting.lock().next();
        on_threads(threads, &|| {
            while let Some((task, result)) = next() {
                self.cancel.check()?;
                *result.lock() = Some(work(task)?);
            }
            Ok(())
        })?;
        Ok(results.into_iter().filter_map(Mutex::into_inner).collect())
    }

    /// Deals a cloud's points into piles, in one pass. `expected` has a guess at each pile's size.
    pub(super) fn deal(
        self,
        cloud: &dyn Cloud,
        expected: &[usize],
        pile_of: impl Fn(&Point) -> usize + Copy + Sync,
    ) -> Result<Vec<Pile>> {
        let shares = self.threads.min(cloud.slots() / MIN_SLOTS_PER_THREAD).max(1);
        let dealt = self.map((0..shares).collect(), |share| {
            let room = |size: &usize| Vec::with_capacity((size + size / 4) / shares);
            let mut piles: Vec<Vec<Point>> = expected.iter().map(room).collect();
            let mut points = Vec::with_capacity(SLOTS_PER_READ);
            // Shares interleave, so that they are even when the cloud is sorted and partly dropped.
            for slots in spans(cloud.slots(), SLOTS_PER_READ).skip(share).step_by(shares) {
                self.cancel.check()?;
                cloud.read(slots, 1, &mut points);
                // All lookups come first, so that no store to a pile has to wait for its address.
                let places: Vec<usize> = points.iter().map(pile_of).collect();
                for (point, pile) in points.drain(..).zip(places) {
                    piles[pile].push(point);
                }
            }
            Ok(piles)
        })?;
        let mut piles: Vec<Pile> = expected.iter().map(|_| Pile(Vec::new())).collect();
        for share in dealt {
            piles.iter_mut().zip(share).for_each(|(pile, points)| pile.0.push(points));
        }
        Ok(piles)
    }
}

/// Not generic, so that the pool's machinery is compiled once.
fn on_threads(threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
    if threads <= 1 {
        return work();
    }
    let charge = seine_types::meter::Charge::current();
    (0..threads).into_par_iter().with_max_len(1).try_for_each(|_| charge.run(work))
}

/// Cuts `0..total` into ranges of at most `size`.
fn spans(total: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..total.div_ceil(size)).map(move |span| span * size..total.min((span + 1) * size))
}

/// The points that each thread dealt to one pile.
pub(super) struct Pile(Vec<Vec<Point>>);

impl Pile {
    pub(super) fn size(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub(super) fn parts(&self) -> &[Vec<Point>] {
        &self.0
    }

    pub(super) fn into_points(self) -> Vec<Point> {
        self.0.concat()
    }
}
