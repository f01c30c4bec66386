//! The as-of join: pairs each probe row with its first matches in an order, such as the latest row before a time.
//!
//! The build rows are indexed in that order, so a probe row reads on from its bound until it has enough. If they
//! are refused memory, they are sorted on disk and taken a block at a time. All the probe rows pass each block, and
//! each remembers how many matches it has had.

use std::iter::Peekable;
use std::sync::Arc;

use arrow::compute::concat_batches;
use seine_plan::evaluate::Evaluator;
use seine_plan::physical::AsOfJoin;
use seine_plan::{JoinKind, Var};
use seine_types::memory::{Budget, Reservation, Spool};
use seine_types::vector::Batch;
use seine_types::{Result, bail};

use super::BuildRows;
use super::output::{PairColumns, PairFilter, Pairs};
use super::search::{Purpose, SearchIndex, SearchWalk, Searcher, SharedKeys};
use crate::runtime::{Batches, OperatorContext, Pipeline, coalesce_batches};
use crate::sort::{sort, sorted_rows};

/// What stays the same throughout one run.
struct AsOfJoiner {
    context: OperatorContext,
    join: AsOfJoin,
    searcher: Arc<Searcher>,
    order: Vec<Evaluator>,
    filter: PairFilter,
    output: PairColumns,
    budget: Budget,
}

/// Some build rows, which all come before those of later blocks in the order.
struct Block {
    rows: Batch,
    index: Option<Arc<SearchIndex>>,
    is_last: bool,
    _memory: Reservation,
}

pub(crate) fn as_of_join(
    context: &OperatorContext,
    join: &AsOfJoin,
    build: Pipeline,
    probe: Pipeline,
    columns: &[Var],
) -> Result<Pipeline> {
    let build_columns = build.columns.clone();
    let sides = [&build_columns[..], &probe.columns];
    let arms = std::slice::from_ref(&join.search);
    let joiner = Arc::new(AsOfJoiner {
        context: context.clone(),
        join: join.clone(),
        searcher: Searcher::new(context, arms, &join.order, sides, SharedKeys::default())?,
        order: context
            .compile_all(&Vec::from_iter(join.order.iter().map(|key| &key.expr)), &build_columns)?,
        filter: PairFilter::new(context, &join.filter, &build_columns, &probe.columns)?,
        output: PairColumns::new(columns, &build_columns, &probe.columns)?,
        budget: context.budget(1),
    });

    let mut unread = joiner.batches(build).peekable();
    let first_rows = BuildRows::fill(&mut unread, &joiner.budget)?;
    if unread.peek().is_none() {
        let block = Arc::new(joiner.block(first_rows, true)?);
        return Ok(probe.flat_map(columns.to_vec(), move |batch| {
            let matches = vec![0; batch.rows];
            let mut prober = AsOfProber::new(&joiner, &block, batch, matches)?;
            Ok(std::iter::from_fn(move || prober.next_batch().transpose()))
        }));
    }

    // The sort needs the memory that the first rows hold, so they go through a scratch file.
    let mut unsorted = Spool::within(&joiner.budget, 0);
    first_rows.into_stream().chain(unread).try_for_each(|batch| unsorted.push(batch?.to_arrow()?))?;
    let unsorted = Pipeline::of_spool(build_columns, &Arc::new(unsorted), 1, context.batch_rows());
    let probes = probe.spool(context)?;
    let mut blocks = BlockLoop {
        unread: joiner.batches(sort(context, unsorted, &join.order, None)?).peekable(),
        matches: vec![0; probes.rows()],
        probes,
        joiner,
        pass: None,
    };
    Ok(Pipeline::serial(columns.to_vec(), std::iter::from_fn(move || blocks.next_batch().transpose())))
}

impl AsOfJoiner {
    /// Batches that have rows.
    fn batches(&self, rows: Pipeline) -> Batches {
        coalesce_batches(rows.gather(&self.context), self.context.batch_rows().div_ceil(2))
    }

    fn block(&self, BuildRows { batches, memory, .. }: BuildRows, is_last: bool) -> Result<Block> {
        let Some(first) = batches.first() else {
            return Ok(Block { rows: Batch::empty(), index: None, is_last, _memory: memory });
        };
        let rows = Batch::from(concat_batches(first.schema_ref(), &batches)?);
        drop(batches);
        if rows.rows >= u32::MAX as usize {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a join cannot hold more than {} rows in memory", u32::MAX);
        }
        let keys = self.order.iter().zip(&self.join.order);
        let keys =
            keys.map(|(value, key)| Ok((value.keys(&rows)?, key.options()))).collect::<Result<Vec<_>>>()?;
        let is_parallel = self.context.threads_for(rows.rows) > 1;
        let order = sorted_rows(&keys, rows.rows, is_parallel, &self.context.query.cancel)?;
        let index = self.searcher.index(&rows, Purpose::InOrder(order))?;
        Ok(Block { rows, index: Some(index), is_last, _memory: memory })
    }
}

/// The join of one batch of probe rows with one block.
struct AsOfProber {
    joiner: Arc<AsOfJoiner>,
    block: Arc<Block>,
    batch: Batch,
    walk: Option<SearchWalk>,
    /// How many each row has had, those that the offset skips included.
    matches: Vec<usize>,
    has_ended: bool,
}

impl AsOfProber {
    fn new(joiner: &Arc<AsOfJoiner>, block: &Arc<Block>, batch: Batch, matches: Vec<usize>) -> Result<Self> {
        let walk = block.index.as_ref().map(|index| SearchWalk::new(index, &batch)).transpose()?;
        Ok(Self { joiner: joiner.clone(), block: block.clone(), batch, walk, matches, has_ended: false })
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.has_ended {
            return Ok(None);
        }
        let AsOfJoiner { context, join, filter, output, .. } = &*self.joiner;
        let build = &self.block.rows;
        let wanted = join.offset.saturating_add(join.count);
        let max_pairs =
            context.batch_rows().min(build.max_repeated_rows()).min(self.batch.max_repeated_rows());
        let lacking = |row: usize| wanted - self.matches[row];
        let round = self.walk.as_mut().and_then(|walk| walk.next_round(max_pairs, lacking));
        self.has_ended = round.is_none();

        let mut winners = Pairs::default();
        if let Some(pairs) = round.filter(|pairs| pairs.len() > 0) {
            for pair in filter.passes(build, &self.batch, &pairs)?.set_indices() {
                let matches = &mut self.matches[pairs.probe_rows[pair] as usize];
                if (join.offset..wanted).contains(matches) {
                    winners.push(pairs.probe_rows[pair], pairs.build_rows[pair]);
                }
                *matches = wanted.min(*matches + 1);
            }
        }
        let gives_unmatched = self.has_ended && self.block.is_last && join.kind == JoinKind::Left;
        let settled = if gives_unmatched { 0..self.batch.rows as u32 } else { 0..0 };
        let unmatched = settled.filter(|&row| self.matches[row as usize] <= join.offset);
        let (probe_rows, build_rows) = winners.with_unmatched(unmatched);
        output.select(Some((build, &build_rows)), Some((&self.batch, &probe_rows))).map(Some)
    }
}

/// A block nested loop over the sorted build rows.
struct BlockLoop {
    joiner: Arc<AsOfJoiner>,
    unread: Peekable<Batches>,
    probes: Arc<Spool>,
    /// For each probe row, in all blocks so far.
    matches: Vec<usize>,
    pass: Option<Pass>,
}

/// The probe rows' way past one block.
struct Pass {
    block: Arc<Block>,
    probe_batches: Batches,
    prober: Option<AsOfProber>,
    /// How many probe rows came before the prober's.
    rows_before: usize,
}

impl BlockLoop {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(pass) = &mut self.pass else {
            if self.unread.peek().is_none() {
                return Ok(None);
            }
            let rows = BuildRows::fill(&mut self.unread, &self.joiner.budget)?;
            let block = Arc::new(self.joiner.block(rows, self.unread.peek().is_none())?);
            let probes = Pipeline::of_spool(Vec::new(), &self.probes, 1, self.joiner.context.batch_rows());
            self.pass = Some(Pass {
                block,
                probe_batches: self.joiner.batches(probes),
                prober: None,
                rows_before: 0,
            });
            return Ok(Some(Batch::empty()));
        };
        if let Some(prober) = &mut pass.prober {
            if let Some(batch) = prober.next_batch()? {
                return Ok(Some(batch));
            }
            self.matches[pass.rows_before..][..prober.matches.len()].copy_from_slice(&prober.matches);
            pass.rows_before += prober.matches.len();
        }
        match pass.probe_batches.next().transpose()? {
            Some(batch) => {
                let matches = self.matches[pass.rows_before..][..batch.rows].to_vec();
                pass.prober = Some(AsOfProber::new(&self.joiner, &pass.block, batch, matches)?);
            }
            None => self.pass = None,
        }
        Ok(Some(Batch::empty()))
    }
}
