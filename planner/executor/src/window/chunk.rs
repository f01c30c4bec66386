//! Whole partitions, whose rows can be read in any order.
//!
//! The partitions that lie within one batch make one *chunk*. A partition that spans batches is a chunk by itself,
//! and is kept in a spool, which spills. Either way a chunk is a list of *pieces*, and is read a piece at a time.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanBufferBuilder, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use parking_lot::Mutex;
use seine_types::Result;
use seine_types::memory::width::compact;
use seine_types::memory::{Budget, Reservation, Spool};
use seine_types::vector::Batch;

use super::input::MarkedRows;
use super::peers::{PeerGroup, Peers};

/// A slice of rows reads about this many pieces: its own, and those at either edge of its frames.
const CACHED_PIECES: usize = 8;
/// The bitmap of peer groups and its directory take a byte for this many rows, while the one is made from the other.
const ROWS_PER_PEER_BYTE: usize = 2;

pub(super) struct Chunk {
    pieces: Pieces,
    pub(super) partitions: Vec<Range<usize>>,
    pub(super) peers: Peers,
}

enum Pieces {
    One(Batch),
    Spooled { spool: Box<Spool>, recent: Mutex<VecDeque<(usize, Batch)>>, peer_memory: Reservation },
}

/// The part of a piece or a partition that lies within some rows.
pub(super) struct Overlap {
    pub(super) number: usize,
    pub(super) whole: Range<usize>,
    pub(super) rows: Range<usize>,
}

impl Overlap {
    fn new(number: usize, whole: Range<usize>, rows: &Range<usize>) -> Self {
        Self { number, rows: whole.start.max(rows.start)..whole.end.min(rows.end), whole }
    }
}

impl Chunk {
    /// `starts` are the first rows of the partitions, and then the end of the last.
    fn within(marked: &MarkedRows, starts: &[usize]) -> Self {
        let first = starts[0];
        let rows = starts[starts.len() - 1] - first;
        Self {
            pieces: Pieces::One(marked.rows.slice(first, rows)),
            partitions: starts.windows(2).map(|pair| pair[0] - first..pair[1] - first).collect(),
            peers: Peers::new(&marked.peer_starts.slice(first, rows)),
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.partitions.last().map_or(0, |last| last.end)
    }

    pub(super) fn piece_count(&self) -> usize {
        match &self.pieces {
            Pieces::One(_) => 1,
            Pieces::Spooled { spool, .. } => spool.pieces(),
        }
    }

    pub(super) fn piece_at(&self, row: usize) -> Overlap {
        let (number, whole) = match &self.pieces {
            Pieces::One(batch) => (0, 0..batch.rows),
            Pieces::Spooled { spool, .. } => (spool.piece_of(row), spool.piece_rows(spool.piece_of(row))),
        };
        Overlap { number, rows: whole.clone(), whole }
    }

    pub(super) fn pieces_in(&self, rows: Range<usize>) -> impl Iterator<Item = Overlap> {
        let mut next = rows.start;
        std::iter::from_fn(move || {
            let piece = (next < rows.end).then(|| self.piece_at(next))?;
            next = piece.whole.end;
            Some(Overlap::new(piece.number, piece.whole, &rows))
        })
    }

    pub(super) fn partitions_in(&self, rows: Range<usize>) -> impl Iterator<Item = Overlap> {
        let first = self.partitions.partition_point(|partition| partition.end <= rows.start);
        let end = self.partitions.partition_point(|partition| partition.start < rows.end);
        (first..end).map(move |number| Overlap::new(number, self.partitions[number].clone(), &rows))
    }

    /// A value for each of some rows, computed once for each peer group from its partition and itself.
    #[inline]
    pub(super) fn by_peers<T: Clone>(
        &self,
        rows: Range<usize>,
        mut value: impl FnMut(&Range<usize>, &PeerGroup) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(rows.len());
        let mut group = self.peers.group_of(rows.start);
        for partition in self.partitions_in(rows.clone()) {
            while rows.start + values.len() < partition.rows.end {
                if !values.is_empty() {
                    group = self.peers.group_after(&group);
                }
                values.resize(group.rows.end.min(rows.end) - rows.start, value(&partition.whole, &group)?);
            }
        }
        Ok(values)
    }

    pub(super) fn read(&self, piece: &Overlap) -> Result<Batch> {
        let own_rows = |batch: &Batch| batch.slice(piece.rows.start - piece.whole.start, piece.rows.len());
        let (spool, recent) = match &self.pieces {
            Pieces::One(batch) => return Ok(own_rows(batch)),
            Pieces::Spooled { spool, recent, .. } => (spool, recent),
        };
        if let Some((_, batch)) = recent.lock().iter().find(|(number, _)| *number == piece.number) {
            return Ok(own_rows(batch));
        }
        let batch = Batch::from(spool.piece(piece.number)?.0);
        let mut recent = recent.lock();
        recent.truncate(CACHED_PIECES - 1);
        recent.push_front((piece.number, batch.clone()));
        Ok(own_rows(&batch))
    }

    /// A column at some rows, of which there must be one.
    pub(super) fn column(&self, column: usize, rows: Range<usize>) -> Result<ArrayRef> {
        let parts = self.pieces_in(rows).map(|piece| self.read(&piece)?.columns[column].flat());
        concatenated(&parts.collect::<Result<Vec<_>>>()?)
    }

    /// A column's values at any rows: an array, and each row's place in it.
    pub(super) fn gather(&self, column: usize, rows: &[Option<usize>]) -> Result<(ArrayRef, UInt32Array)> {
        let least = rows.iter().flatten().min();
        let Some((&least, &greatest)) = least.zip(rows.iter().flatten().max()) else {
            let layout = self.read(&self.piece_at(0))?.columns[column].layout().clone();
            return Ok((new_null_array(&layout, 1), UInt32Array::new_null(rows.len())));
        };
        if greatest - least < 2 * rows.len() {
            let places = places(rows, |row| row - least);
            return Ok((self.column(column, least..greatest + 1)?, places));
        }
        let mut distinct: Vec<_> = rows.iter().flatten().copied().collect();
        distinct.sort_unstable();
        distinct.dedup();
        let mut parts = Vec::new();
        let mut rest = &distinct[..];
        while let Some(&first) = rest.first() {
            let piece = self.piece_at(first);
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|&row| row < piece.whole.end));
            let own = UInt32Array::from_iter_values(own.iter().map(|row| (row - piece.whole.start) as u32));
            parts.push(compact(take(&self.read(&piece)?.columns[column].flat()?, &own, None)?));
        }
        Ok((concatenated(&parts)?, places(rows, |row| distinct.partition_point(|&other| other < row))))
    }
}

fn places(rows: &[Option<usize>], place_of: impl Fn(usize) -> usize) -> UInt32Array {
    let places: Vec<_> = rows.iter().map(|row| row.map_or(0, &place_of) as u32).collect();
    let valid = BooleanBuffer::collect_bool(rows.len(), |row| rows[row].is_some());
    UInt32Array::new(places.into(), (valid.count_set_bits() < rows.len()).then(|| valid.into()))
}

pub(super) fn concatenated(parts: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
}

/// Cuts sorted rows into chunks.
pub(super) fn chunks(
    input: impl Iterator<Item = Result<MarkedRows>>,
    budget: Budget,
) -> impl Iterator<Item = Result<Chunk>> {
    let mut input = input.fuse();
    let mut cutter = Cutter { budget, open: None, ready: VecDeque::new() };
    let mut next = move || loop {
        if let Some(chunk) = cutter.ready.pop_front() {
            return Ok(Some(chunk));
        }
        match input.next().transpose()? {
            Some(marked) => cutter.add(&marked)?,
            None => return Ok(cutter.open.take().map(OpenPartition::close)),
        }
    };
    std::iter::from_fn(move || next().transpose())
}

struct Cutter {
    budget: Budget,
    open: Option<OpenPartition>,
    ready: VecDeque<Chunk>,
}

/// The last partition so far, which the next batch may continue.
struct OpenPartition {
    pieces: Pieces,
    peer_starts: BooleanBufferBuilder,
}

impl Cutter {
    fn add(&mut self, marked: &MarkedRows) -> Result<()> {
        self.budget.account().cancel.check()?;
        let starts: Vec<_> = marked.partition_starts.set_indices().collect();
        let continued = starts.first().copied().unwrap_or(marked.rows.rows);
        if let Some(open) = self.open.as_mut().filter(|_| continued > 0) {
            open.peer_starts.append_buffer(&marked.peer_starts.slice(0, continued));
            open.push(&marked.rows.slice(0, continued), &self.budget)?;
        }
        let Some(&last) = starts.last() else { return Ok(()) };
        let rows = marked.rows.rows - last;
        let mut peer_starts = BooleanBufferBuilder::new(rows);
        peer_starts.append_buffer(&marked.peer_starts.slice(last, rows));
        let open = OpenPartition { pieces: Pieces::One(marked.rows.slice(last, rows)), peer_starts };
        self.ready.extend(self.open.replace(open).map(OpenPartition::close));
        self.ready.extend((starts.len() > 1).then(|| Chunk::within(marked, &starts)));
        Ok(())
    }
}

impl OpenPartition {
    fn push(&mut self, rows: &Batch, budget: &Budget) -> Result<()> {
        if let Pieces::One(first) = &self.pieces {
            let mut spool = Box::new(Spool::new(budget));
            spool.push(first.to_arrow()?)?;
            // The bitmap cannot spill. A budget of its own keeps it from failing because the sort below has overdrawn.
            let peer_memory = budget.account().budget(1).reserve();
            self.pieces = Pieces::Spooled { spool, recent: Mutex::default(), peer_memory };
        }
        if let Pieces::Spooled { spool, peer_memory: memory, .. } = &mut self.pieces {
            spool.push(rows.to_arrow()?)?;
            memory.resize(spool.rows() / ROWS_PER_PEER_BYTE)?;
        }
        Ok(())
    }

    fn close(mut self) -> Chunk {
        let partitions = Vec::from_iter(Some(0..self.peer_starts.len()));
        Chunk { pieces: self.pieces, partitions, peers: Peers::new(&self.peer_starts.finish()) }
    }
}
