//! One partition takes runs of probes, and gives their rows a batch at a time.
//!
//! If the join has a filter on pairs, a probe's nearest candidates may all fail it. The probe then
//! searches again for four times as many, until enough have passed or there are no more.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use roaring::RoaringBitmap;
use seine_plan::JoinKind;
use seine_types::Result;

use super::prepare::{Candidates, Prepared};
use super::queue::{Partners, Probe};
use super::refine::{Pair, Test, same_probe};
use super::shapes::{Scratch, ShapeSearch};
use super::side::NO_ROW;
use super::{Join, MAX_BATCH_ROWS};
use crate::spatial::search::{Nearest, PROBES_PER_TASK, Pinned, Point};

/// A probe that needs no further search, and its bound.
type Settled = (u32, f64);

const RETRY_GROWTH: usize = 4;
/// Few probes may each have many pairs, so their runs are short enough for each thread to get this many.
const MIN_TASKS_PER_THREAD: usize = 16;

pub(super) struct Prober {
    join: Arc<Join>,
    prepared: Arc<Prepared>,
    nearest: Nearest,
    pinned: Pinned,
    scratch: Scratch,
    /// Probes, and how many candidates each is to ask for.
    waiting: VecDeque<(Probe, Option<usize>)>,
    /// Finished pairs, and how many of them have been given.
    ready: Vec<Pair>,
    given: usize,
    /// Set if the candidates are only a part of those that the probes will meet.
    pub(super) part: Option<Part>,
}

#[derive(Default)]
pub(super) struct Part {
    /// The probes that have had a match in any part.
    pub(super) matched: RoaringBitmap,
    pub(super) is_last: bool,
}

/// What a run of the join has learnt, without giving any rows.
#[derive(Default)]
pub(super) struct Leads {
    /// Every candidate that is in a leading pair.
    pub(super) candidates: RoaringBitmap,
    /// For each probe's row, a squared distance beyond which no candidate can change its pairs.
    pub(super) bounds: Vec<(u32, f64)>,
}

/// One search for one probe.
struct Attempt {
    probe: Probe,
    pairs: Range<usize>,
    /// How many it asked for, if it may have left out some that matter.
    cut_at: Option<usize>,
    bound: f64,
}

/// How some pairs were found.
#[derive(Clone, Copy)]
struct Proposal {
    /// All came from a search, which gave each probe's nearest first.
    is_searched: bool,
    /// All are known to pass the join's relation.
    is_related: bool,
}

impl Iterator for Prober {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}

impl Prober {
    pub(super) fn new(join: Arc<Join>, prepared: Arc<Prepared>) -> Self {
        let mut nearest = Nearest::new(join.frame.precision);
        if let Candidates::Stored(side) = &prepared.candidates {
            nearest.deleted = side.deleted();
        }
        let (pinned, scratch, waiting) = Default::default();
        Self { join, prepared, nearest, pinned, scratch, waiting, ready: Vec::new(), given: 0, part: None }
    }

    /// A batch may be empty, which lets other work have the thread.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.given == self.ready.len() {
            if self.waiting.is_empty() && !self.take_probes() {
                return Ok(None);
            }
            let (settled, mut matches) = self.settle_some()?;
            if let Some(ranker) = &self.join.ranker {
                matches = ranker.winners(&matches, &self.prepared)?;
            }
            (self.ready, self.given) = (output_pairs(self.join.kind, &settled, matches), 0);
            if let Some(Part { matched, is_last }) = &mut self.part {
                self.ready.retain(|pair| match pair.candidate {
                    NO_ROW => *is_last && !matched.contains(pair.probe),
                    _ => {
                        matched.insert(pair.probe);
                        true
                    }
                });
            }
        }
        let rows = match &self.ready[self.given..] {
            [] => RecordBatch::new_empty(self.join.output.schema.clone()),
            pairs => self.join.output.gather_first(pairs, &self.prepared)?,
        };
        self.given += rows.num_rows();
        Ok(Some(rows))
    }

    /// Runs this thread's share of the probes.
    pub(super) fn leads(mut self) -> Result<Leads> {
        let mut leads = Leads::default();
        while !self.waiting.is_empty() || self.take_probes() {
            let (settled, mut pairs) = self.settle_some()?;
            if matches!(self.join.kind, JoinKind::Semi | JoinKind::Anti) {
                pairs.dedup_by_key(|pair| pair.probe);
            }
            leads.candidates.extend(pairs.iter().map(|pair| pair.candidate));
            leads.bounds.extend(settled);
        }
        Ok(leads)
    }

    fn take_probes(&mut self) -> bool {
        let queue = &self.prepared.probes.queue;
        let run = (queue.len() / (self.join.threads * MIN_TASKS_PER_THREAD)).clamp(1, PROBES_PER_TASK);
        // One thread has nobody to share with.
        let run = if self.join.partitions == 1 { PROBES_PER_TASK } else { run };
        let start = self.prepared.next_probe.fetch_add(run, Relaxed);
        // The usual filter leaves out the probe's own row, which one spare makes up for.
        let wanted = self.join.wanted.map(|wanted| wanted.saturating_add(self.join.is_filtered.into()));
        let probes = queue.get(start..).unwrap_or_default();
        self.waiting.extend(probes.iter().take(run).map(|&probe| (probe, wanted)));
        !self.waiting.is_empty()
    }

    /// Takes waiting probes until they have about a batch of pairs, and gives the probes that need
    /// no further search, with their bounds, and their leading pairs.
    fn settle_some(&mut self) -> Result<(Vec<Settled>, Vec<Pair>)> {
        let mut pairs = Vec::new();
        let mut attempts = Vec::new();
        let mut proposal = Proposal { is_searched: true, is_related: true };
        while pairs.len() < MAX_BATCH_ROWS
            && let Some((probe, wanted)) = self.waiting.pop_front()
        {
            self.join.context.cancel.check()?;
            attempts.push(self.propose(probe, wanted, &mut pairs, &mut proposal)?);
        }
        let join = &self.join;
        let prepared = &self.prepared;
        join.figures.note_searches(&mut self.nearest);

        let is_related = proposal.is_related && proposal.is_searched;
        let test = if is_related { &join.beyond_relation } else { &join.on };
        let passes = Test::passes(test.as_ref(), &pairs, prepared)?;
        let mut settled = Vec::with_capacity(attempts.len());
        let mut passed = Vec::with_capacity(pairs.len());
        for Attempt { probe, pairs: own, cut_at, bound } in attempts {
            match cut_at.filter(|_| join.is_filtered) {
                Some(asked) if Some(passes.slice(own.start, asked).count_set_bits()) < join.wanted => {
                    self.waiting.push_back((probe, Some(asked.saturating_mul(RETRY_GROWTH))));
                }
                _ => {
                    settled.push((probe.row, bound));
                    passed.extend(own.filter(|&pair| passes.value(pair)).map(|pair| pairs[pair]));
                }
            }
        }
        if let Some(ranker) = &join.ranker {
            passed = ranker.leaders(&passed, proposal.is_searched, prepared)?;
        }
        Ok((settled, passed))
    }

    /// Adds every pair that may be among a probe's nearest, those first.
    fn propose(
        &mut self,
        probe: Probe,
        wanted: Option<usize>,
        pairs: &mut Vec<Pair>,
        proposal: &mut Proposal,
    ) -> Result<Attempt> {
        let Prepared { probes, candidates, searchers, outlines, .. } = &*self.prepared;
        let start = pairs.len();
        let pair = |candidate| Pair { probe: probe.row, candidate };
        let mut cut_at = None;
        let mut bound = 0.0;
        let mut searched = 0;
        match probe.partners {
            Partners::None => {}
            Partners::Any => pairs.extend(candidates.rows().take(1).map(pair)),
            Partners::All => {
                pairs.extend(candidates.rows().map(pair));
                self.nearest.compared += candidates.count() as u64;
                bound = f64::INFINITY;
            }
            Partners::Near { at, group } => {
                let searcher = &searchers[group as usize];
                let squared_radius = probes.squared_radius(probe.row);
                self.nearest.start(at, wanted, squared_radius);
                proposal.is_related &= match (searcher.boxes(), candidates) {
                    (Some(boxes), Candidates::Buffered(candidates)) => {
                        let search = ShapeSearch { join: &self.join, probes, candidates, outlines, boxes };
                        search.run(
                            Point { at, row: probe.row },
                            wanted,
                            &mut self.nearest,
                            &mut self.scratch,
                        )?
                    }
                    _ => searcher.search(&mut self.nearest, &mut self.pinned).map(|()| false)?,
                };
                bound = self.nearest.bound;
                let found = self.nearest.finish();
                (cut_at, searched) = (wanted.filter(|&wanted| found.len() >= wanted), found.len());
                pairs.extend(found.iter().map(|neighbor| pair(neighbor.row)));
                pairs.extend(candidates.kinds().remote.iter().copied().map(pair));
                if cut_at.is_none() && squared_radius == f64::INFINITY {
                    pairs.extend(candidates.kinds().unplaced.iter().copied().map(pair));
                }
            }
        }
        proposal.is_searched &= pairs.len() - start == searched;
        Ok(Attempt { probe, pairs: start..pairs.len(), cut_at, bound })
    }
}

/// `matches` are in the order of `probes`.
fn output_pairs(kind: JoinKind, probes: &[(u32, f64)], matches: Vec<Pair>) -> Vec<Pair> {
    if kind == JoinKind::Inner {
        return matches;
    }
    let mut matches = matches.chunk_by(same_probe).peekable();
    let mut output = Vec::new();
    for &(probe, _) in probes {
        match (kind, matches.next_if(|own| own[0].probe == probe)) {
            (JoinKind::Left, Some(own)) => output.extend(own),
            (JoinKind::Left | JoinKind::Anti, None) | (JoinKind::Semi, Some(_)) => {
                output.push(Pair { probe, candidate: NO_ROW });
            }
            _ => {}
        }
    }
    output
}
