//! Computes a window's calls for a chunk, a slice of rows at a time. Slices do not depend on each other.

use std::ops::Range;
use std::sync::Arc;

use seine_functions::aggregates::{WindowFunction, WindowKind};
use seine_plan::{SortKey, Var, WindowCall};
use seine_types::Result;
use seine_types::settings::Settings;
use seine_types::vector::{Batch, Vector};

use super::aggregate::{SharedStates, WindowAggregate};
use super::chunk::Chunk;
use super::frame::{Frames, Framing};
use super::functions::{BucketCounts, Slice};
use super::input::InputPlan;
use crate::aggregate::{guarded, instance};
use crate::runtime::OperatorContext;

pub(super) enum Call {
    /// The first pass computes it, as the rank of this number.
    Rank(usize),
    Only {
        kind: WindowKind,
        arguments: Vec<usize>,
        framing: Option<Framing>,
    },
    Aggregate(WindowAggregate),
}

/// What the slices of one chunk share, for one call.
#[derive(Default)]
pub(super) struct Shared {
    states: SharedStates,
    bucket_counts: BucketCounts,
}

impl Call {
    /// Adds what it needs to `input`.
    pub(super) fn new(
        context: &OperatorContext,
        order: Option<&SortKey>,
        call: &WindowCall,
        result: &Var,
        input: &mut InputPlan,
    ) -> Result<Self> {
        use WindowKind::{DenseRank, FirstValue, LastValue, NthValue, Rank, RowNumber};
        let WindowCall { function, arguments, filter, frame } = call;
        let types = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let add = |argument| input.add_value(context, &guarded(argument, filter.as_ref()));
        let arguments = arguments.iter().map(add).collect::<Result<_>>()?;
        Ok(match function {
            WindowFunction::Aggregate(function) => Self::Aggregate(WindowAggregate {
                instance: Arc::new(instance(context, function.clone(), types, &result.ty)),
                arguments,
                filter: filter.as_ref().map(|filter| input.add_value(context, filter)).transpose()?,
                framing: Framing::new(context, frame, order, input)?,
            }),
            WindowFunction::Only(function) => match function.kind {
                kind @ (RowNumber | Rank | DenseRank) => {
                    input.ranks.push(kind);
                    Self::Rank(input.ranks.len() - 1)
                }
                kind @ (FirstValue | LastValue | NthValue) => {
                    Self::Only { kind, arguments, framing: Some(Framing::new(context, frame, order, input)?) }
                }
                kind => Self::Only { kind, arguments, framing: None },
            },
        })
    }

    pub(super) fn uses_peers(&self, input: &InputPlan) -> bool {
        match self {
            Self::Rank(number) => input.ranks[*number] != WindowKind::RowNumber,
            Self::Only { kind: WindowKind::PercentRank | WindowKind::CumeDist, .. } => true,
            _ => self.framing().is_some_and(Framing::uses_peers),
        }
    }

    /// Whether its results can be far larger than its input.
    pub(super) fn collects(&self) -> bool {
        matches!(self, Self::Aggregate(aggregate) if aggregate.collects())
    }

    /// `None` if it needs no frames.
    fn framing(&self) -> Option<&Framing> {
        match self {
            Self::Rank(_) => None,
            Self::Only { framing, .. } => framing.as_ref(),
            Self::Aggregate(aggregate) => {
                Some(&aggregate.framing).filter(|framing| !framing.is_whole_partition())
            }
        }
    }
}

/// A chunk whose results are being computed.
pub(super) struct Computation {
    pub(super) chunk: Chunk,
    pub(super) calls: Arc<[Call]>,
    pub(super) input: Arc<InputPlan>,
    /// One for each call.
    pub(super) shared: Vec<Shared>,
}

impl Computation {
    /// The output for some of the first of these rows, which lie in one piece.
    pub(super) fn first_rows(&self, mut rows: Range<usize>, settings: &Settings) -> Result<Batch> {
        let mut frames_of_calls = Vec::new();
        for call in &*self.calls {
            let parts = call.framing().map(|framing| framing.frames(&self.chunk, rows.clone(), settings));
            let parts = parts.transpose()?.unwrap_or_default();
            if let (Call::Aggregate(aggregate), [_, ..]) = (call, &parts[..]) {
                rows.end = rows.start + aggregate.slice_rows(&self.chunk, rows.clone(), &parts)?;
            }
            frames_of_calls.push(parts);
        }
        let mut piece = self.chunk.piece_at(rows.start);
        piece.rows = rows.clone();
        let input = self.chunk.read(&piece)?;
        let mut columns = input.columns[..self.input.columns.len()].to_vec();
        for ((call, mut parts), shared) in self.calls.iter().zip(frames_of_calls).zip(&self.shared) {
            parts.iter_mut().for_each(|frames| frames.truncate(rows.len()));
            columns.push(self.results(call, &input, rows.clone(), parts, shared)?);
        }
        Ok(Batch::new(columns, rows.len()))
    }

    fn results(
        &self,
        call: &Call,
        input: &Batch,
        rows: Range<usize>,
        parts: Vec<Frames>,
        shared: &Shared,
    ) -> Result<Vector> {
        let chunk = &self.chunk;
        match call {
            Call::Rank(number) => Ok(input.columns[self.input.first_rank() + number].clone()),
            Call::Aggregate(aggregate) if parts.is_empty() => {
                aggregate.of_partitions(chunk, rows, &shared.states)
            }
            Call::Aggregate(aggregate) => aggregate.of_frames(chunk, parts, &shared.states),
            Call::Only { kind, arguments, framing: _ } => {
                let slice = Slice { chunk, rows, arguments };
                match kind {
                    WindowKind::PercentRank | WindowKind::CumeDist => slice.relative_rank(*kind),
                    WindowKind::Ntile => slice.ntile(&shared.bucket_counts),
                    WindowKind::Lag => slice.shifted(-1),
                    WindowKind::Lead => slice.shifted(1),
                    _ => slice.frame_value(*kind, &parts),
                }
            }
        }
    }
}
