//! Applies the query's own expressions to the pairs that the search proposed.
//!
//! Pairs stay row numbers throughout. Each step gathers just the columns that its expressions use.

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use seine_functions::key_layout;
use seine_plan::evaluate::Evaluator;
use seine_plan::{Expr, Ranking, Var, VarSet};
use seine_types::vector::{record_batch, schema};
use seine_types::{Cancel, Result};

use super::MAX_BATCH_ROWS;
use super::prepare::Prepared;
use crate::runtime::OperatorContext;

/// In any list of pairs, one probe's are adjacent.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub(super) probe: u32,
    pub(super) candidate: u32,
}

pub(super) fn same_probe(a: &Pair, b: &Pair) -> bool {
    a.probe == b.probe
}

/// Some columns of the two sides.
pub(super) struct PairColumns {
    pub(super) vars: Vec<Var>,
    pub(super) schema: SchemaRef,
    probe_positions: Vec<usize>,
    candidate_positions: Vec<usize>,
}

impl PairColumns {
    pub(super) fn new(wanted: &VarSet, sides: [&[Var]; 2]) -> Self {
        let mut vars = Vec::new();
        let [probe_positions, candidate_positions] = sides.map(|side| {
            let positions: Vec<_> = (0..side.len()).filter(|&i| wanted.contains(&side[i].id)).collect();
            vars.extend(positions.iter().map(|&i| side[i].clone()));
            positions
        });
        Self {
            schema: schema(vars.iter().map(|var| var.ty.layout())),
            vars,
            probe_positions,
            candidate_positions,
        }
    }

    /// The columns for as many of the first pairs as make a batch. That is at least one.
    pub(super) fn gather_first(&self, pairs: &[Pair], prepared: &Prepared) -> Result<RecordBatch> {
        let pairs = &pairs[..pairs.len().min(prepared.probes.side.batch_rows)];
        let (probes, candidates): (Vec<_>, Vec<_>) =
            pairs.iter().map(|pair| (pair.probe, pair.candidate)).unzip();
        let candidate_columns = prepared.candidates.gather_first(&self.candidate_positions, &candidates)?;
        let rows = candidate_columns.first().map_or(pairs.len(), |column| column.len());
        let mut columns = prepared.probes.side.gather(&self.probe_positions, &probes[..rows])?;
        columns.extend(candidate_columns);
        record_batch(&self.schema, columns, rows)
    }

    /// Gives `visit` the columns of all the pairs, a batch at a time.
    fn for_each_batch(
        &self,
        mut pairs: &[Pair],
        prepared: &Prepared,
        mut visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        while !pairs.is_empty() {
            let rows = self.gather_first(pairs, prepared)?;
            pairs = &pairs[rows.num_rows()..];
            visit(&rows)?;
        }
        Ok(())
    }
}

pub(super) struct Test {
    columns: PairColumns,
    predicate: Evaluator,
    cancel: Cancel,
}

impl Test {
    /// `None` if every pair passes.
    pub(super) fn new(
        context: &OperatorContext,
        predicate: &Expr,
        sides: [&[Var]; 2],
    ) -> Result<Option<Self>> {
        if *predicate == Expr::boolean(true) {
            return Ok(None);
        }
        let columns = PairColumns::new(&predicate.free_vars(), sides);
        let cancel = context.query.cancel.clone();
        Ok(Some(Self { predicate: context.compile(predicate, &columns.vars)?, columns, cancel }))
    }

    pub(super) fn passes(test: Option<&Self>, pairs: &[Pair], prepared: &Prepared) -> Result<BooleanBuffer> {
        let Some(test) = test else { return Ok(BooleanBuffer::new_set(pairs.len())) };
        let mut passes = BooleanBufferBuilder::new(pairs.len());
        test.columns.for_each_batch(pairs, prepared, |rows| {
            test.cancel.check()?;
            passes.append_buffer(&test.predicate.matches(&rows.into())?);
            Ok(())
        })?;
        Ok(passes.finish())
    }
}

pub(super) struct Ranker {
    columns: PairColumns,
    keys: Vec<Evaluator>,
    converter: RowConverter,
    offset: usize,
    /// The offset and the count together.
    end: usize,
    ties: bool,
    /// Whether the order is the search's own, but for rounding.
    is_by_distance_alone: bool,
    after: Option<Test>,
    then: Option<Box<Ranker>>,
    cancel: Cancel,
}

impl Ranker {
    pub(super) fn new(context: &OperatorContext, ranking: &Ranking, sides: [&[Var]; 2]) -> Result<Self> {
        let Ranking { order, is_by_distance, offset, count, ties, after, then } = ranking;
        let columns = PairColumns::new(&order.iter().flat_map(|key| key.expr.free_vars()).collect(), sides);
        let fields = order.iter().map(|key| {
            let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
            SortField::new_with_options(key_layout(&key.expr.ty), options)
        });
        Ok(Self {
            keys: order.iter().map(|key| context.compile(&key.expr, &columns.vars)).collect::<Result<_>>()?,
            columns,
            converter: RowConverter::new(fields.collect())?,
            offset: *offset,
            end: offset.saturating_add(*count),
            is_by_distance_alone: *is_by_distance && order.len() == 1,
            cancel: context.query.cancel.clone(),
            ties: *ties,
            after: Test::new(context, after, sides)?,
            then: then.as_ref().map(|then| Self::new(context, then, sides).map(Box::new)).transpose()?,
        })
    }

    /// Each probe's first pairs, in order, including those that the offset skips. `is_searched` says that
    /// a search has given each probe's pairs, nearest first.
    pub(super) fn leaders(
        &self,
        pairs: &[Pair],
        is_searched: bool,
        prepared: &Prepared,
    ) -> Result<Vec<Pair>> {
        if self.keys.is_empty() {
            return Ok(pairs
                .chunk_by(same_probe)
                .flat_map(|own| own.iter().take(self.end))
                .copied()
                .collect());
        }
        // Most probes have no more pairs than they want, and those win without their keys being computed.
        // A pair that no search proposed may be an error, which only its keys will raise.
        let uncontested = match is_searched {
            true if self.is_by_distance_alone && self.offset == 0 => self.end,
            true => 1,
            false => 0,
        };
        // A probe may have more pairs than fit a batch, so its leaders go on into the next.
        let mut leaders = Vec::with_capacity(pairs.len().min(MAX_BATCH_ROWS));
        let mut rest = pairs;
        while let Some(next) = rest.first() {
            self.cancel.check()?;
            let carried = leaders.iter().rev().take_while(|pair| same_probe(pair, next)).count();
            let mut contest = leaders.split_off(leaders.len() - carried);
            let (entering, later) = rest.split_at(rest.len().min(carried.max(2 * MAX_BATCH_ROWS)));
            contest.extend(entering);
            self.add_leaders(&contest, uncontested, prepared, &mut leaders)?;
            rest = later;
        }
        Ok(leaders)
    }

    /// The leaders that the query gives.
    pub(super) fn winners(&self, leaders: &[Pair], prepared: &Prepared) -> Result<Vec<Pair>> {
        let ranked: Vec<_> =
            leaders.chunk_by(same_probe).flat_map(|own| own.iter().skip(self.offset)).copied().collect();
        let passes = Test::passes(self.after.as_ref(), &ranked, prepared)?;
        let winners: Vec<_> = passes.set_indices().map(|pair| ranked[pair]).collect();
        match &self.then {
            Some(then) => then.winners(&then.leaders(&winners, false, prepared)?, prepared),
            None => Ok(winners),
        }
    }

    fn add_leaders(
        &self,
        pairs: &[Pair],
        uncontested: usize,
        prepared: &Prepared,
        leaders: &mut Vec<Pair>,
    ) -> Result<()> {
        let contested: Vec<_> =
            pairs.chunk_by(same_probe).filter(|own| own.len() > uncontested).flatten().copied().collect();
        if contested.is_empty() {
            leaders.extend(pairs);
            return Ok(());
        }
        let mut keys = self.converter.empty_rows(contested.len(), 0);
        self.columns.for_each_batch(&contested, prepared, |rows| {
            let columns = self.keys.iter().map(|key| key.keys(&rows.into())).collect::<Result<Vec<_>>>()?;
            Ok(self.converter.append(&mut keys, &columns)?)
        })?;
        let mut keys = keys.iter();
        let mut ranked = Vec::new();
        for own in pairs.chunk_by(same_probe) {
            if own.len() <= uncontested {
                leaders.extend(own);
                continue;
            }
            ranked.clear();
            ranked.extend(own.iter().zip(keys.by_ref()));
            ranked.sort_by_key(|&(_, key)| key);
            let mut kept = ranked.len().min(self.end);
            while self.ties && kept < ranked.len() && ranked[kept].1 == ranked[kept - 1].1 {
                kept += 1;
            }
            leaders.extend(ranked[..kept].iter().map(|(pair, _)| **pair));
        }
        Ok(())
    }
}
