//! Finds the rows in each row's frame.

use std::ops::Range;

use seine_plan::{Frame, FrameBound, FrameExclusion, FrameUnit, SortKey};
use seine_types::settings::Settings;
use seine_types::{Result, Type, Value, bail};

use super::chunk::Chunk;
use super::input::InputPlan;
use super::offset_search::{OffsetSearch, Order};
use crate::runtime::OperatorContext;

/// A range of a chunk's rows for each of some rows. None ends before it starts.
pub(super) type Frames = Vec<Range<usize>>;

enum Bound {
    Unbounded,
    CurrentRow,
    Offset { offset: Value, ty: Type, following: bool },
}

pub(super) struct Framing {
    unit: FrameUnit,
    start: Bound,
    end: Bound,
    exclude: FrameExclusion,
    is_ordered: bool,
    /// Set for RANGE with an offset.
    order: Option<Order>,
}

impl Framing {
    pub(super) fn new(
        context: &OperatorContext,
        frame: &Frame,
        order: Option<&SortKey>,
        input: &mut InputPlan,
    ) -> Result<Self> {
        let bound = |bound: &FrameBound| -> Result<Bound> {
            Ok(match bound {
                FrameBound::Unbounded => Bound::Unbounded,
                FrameBound::CurrentRow => Bound::CurrentRow,
                FrameBound::Preceding(offset) | FrameBound::Following(offset) => Bound::Offset {
                    offset: context.constant(offset)?,
                    ty: offset.ty.clone(),
                    following: matches!(bound, FrameBound::Following(_)),
                },
            })
        };
        let start = bound(&frame.start)?;
        let end = bound(&frame.end)?;
        let has_offset = [&start, &end].iter().any(|bound| matches!(bound, Bound::Offset { .. }));
        let searched =
            order.filter(|_| has_offset && frame.unit == FrameUnit::Range).map(|key| -> Result<_> {
                Ok(Order {
                    column: input.add_value(context, &key.expr)?,
                    ty: key.expr.ty.clone(),
                    descending: key.descending,
                    nulls_first: key.nulls_first,
                })
            });
        let is_ordered = order.is_some();
        Ok(Self {
            unit: frame.unit,
            start,
            end,
            exclude: frame.exclude,
            is_ordered,
            order: searched.transpose()?,
        })
    }

    pub(super) fn is_whole_partition(&self) -> bool {
        let reaches_edge = |bound: &Bound| match bound {
            Bound::Unbounded => true,
            Bound::CurrentRow => self.unit != FrameUnit::Rows && !self.is_ordered,
            Bound::Offset { .. } => false,
        };
        reaches_edge(&self.start) && reaches_edge(&self.end) && !self.excludes()
    }

    pub(super) fn starts_unbounded(&self) -> bool {
        matches!(self.start, Bound::Unbounded)
    }

    pub(super) fn excludes(&self) -> bool {
        self.exclude != FrameExclusion::NoOthers
    }

    pub(super) fn uses_peers(&self) -> bool {
        self.unit != FrameUnit::Rows || matches!(self.exclude, FrameExclusion::Group | FrameExclusion::Ties)
    }

    /// The frames of some rows. EXCLUDE cuts each in two or three *parts*, and there is a list for each part.
    pub(super) fn frames(
        &self,
        chunk: &Chunk,
        rows: Range<usize>,
        settings: &Settings,
    ) -> Result<Vec<Frames>> {
        let starts = self.edges(chunk, rows.clone(), settings, false)?;
        let ends = self.edges(chunk, rows.clone(), settings, true)?;
        let frames: Frames = starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect();
        let own_rows = || rows.clone().map(|row| row..row + 1).collect();
        let holes: Frames = match self.exclude {
            FrameExclusion::NoOthers => return Ok(vec![frames]),
            FrameExclusion::CurrentRow => own_rows(),
            FrameExclusion::Group | FrameExclusion::Ties => {
                chunk.by_peers(rows.clone(), |_, peers| Ok(peers.rows.clone()))?
            }
        };
        let within_frames = |ranges: Frames| -> Frames {
            let clamped = |(range, frame): (Range<usize>, &Range<usize>)| {
                range.start.clamp(frame.start, frame.end)..range.end.clamp(frame.start, frame.end)
            };
            ranges.into_iter().zip(&frames).map(clamped).collect()
        };
        let mut parts = vec![within_frames(holes.iter().map(|hole| 0..hole.start).collect())];
        parts.extend((self.exclude == FrameExclusion::Ties).then(|| within_frames(own_rows())));
        parts.push(within_frames(holes.iter().map(|hole| hole.end..usize::MAX).collect()));
        Ok(parts)
    }

    /// For each row, the first row of its frame, or with `is_end` the first after it.
    fn edges(
        &self,
        chunk: &Chunk,
        rows: Range<usize>,
        settings: &Settings,
        is_end: bool,
    ) -> Result<Vec<usize>> {
        let side = if is_end { "ending" } else { "starting" };
        let bound = if is_end { &self.end } else { &self.start };
        let steps = match bound {
            Bound::Unbounded if is_end => i64::MAX,
            Bound::Unbounded => i64::MIN,
            Bound::CurrentRow => 0,
            Bound::Offset { offset: Value::Null, .. } => {
                bail!(NULL_VALUE_NOT_ALLOWED, "frame {side} offset must not be null")
            }
            Bound::Offset { offset, ty, following } => match (&self.order, offset) {
                (Some(order), _) => {
                    let adds = *following != order.descending;
                    return OffsetSearch { chunk, rows, order, settings, is_end, adds }.edges(offset, ty);
                }
                (None, &Value::Int(steps @ 0..)) if *following => steps,
                (None, &Value::Int(steps @ 0..)) => -steps,
                _ => bail!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "frame {side} offset must not be negative"),
            },
        };
        let shift = steps.saturating_add(is_end.into()) as isize;
        if self.unit == FrameUnit::Rows || matches!(bound, Bound::Unbounded) {
            let mut edges = Vec::with_capacity(rows.len());
            for partition in chunk.partitions_in(rows) {
                let Range { start, end } = partition.whole;
                edges.extend(partition.rows.map(|row| row.saturating_add_signed(shift).max(start).min(end)));
            }
            return Ok(edges);
        }
        chunk.by_peers(rows, |partition, peers| {
            Ok(match shift {
                0 => peers.rows.start,
                1 => peers.rows.end,
                _ => {
                    let edge = chunk.peers.start_of(peers.number.saturating_add_signed(shift));
                    edge.clamp(partition.start, partition.end)
                }
            })
        })
    }
}
