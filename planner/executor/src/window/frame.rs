//! Finds the rows in each row's frame.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use seine_plan::evaluate::Evaluator;
use seine_plan::{Frame, FrameBound, FrameExclusion, FrameUnit, SortKey, Var};
use seine_types::time::interval;
use seine_types::{Decimal, Interval, Result, Type, Value, bail, err};

use super::Chunk;
use crate::runtime::OperatorContext;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// A frame's rows, in order. EXCLUDE can cut a frame in three; pieces that are not needed are `0..0`.
pub(super) type Pieces = [Range<usize>; 3];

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
    /// The first order key, if there is any.
    order: Option<Order>,
}

struct Order {
    values: Evaluator,
    ty: Type,
    descending: bool,
}

impl Framing {
    pub(super) fn new(
        context: &OperatorContext,
        frame: &Frame,
        order: Option<&SortKey>,
        columns: &[Var],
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
        let order = order.map(|key| -> Result<_> {
            Ok(Order {
                values: context.compile(&key.expr, columns)?,
                ty: key.expr.ty.clone(),
                descending: key.descending,
            })
        });
        let Frame { unit, start, end, exclude } = frame;
        Ok(Self {
            unit: *unit,
            start: bound(start)?,
            end: bound(end)?,
            exclude: *exclude,
            order: order.transpose()?,
        })
    }

    pub(super) fn is_whole_partition(&self) -> bool {
        let reaches_edge = |bound: &Bound| match bound {
            Bound::Unbounded => true,
            Bound::CurrentRow => self.unit != FrameUnit::Rows && self.order.is_none(),
            Bound::Offset { .. } => false,
        };
        reaches_edge(&self.start) && reaches_edge(&self.end) && self.exclude == FrameExclusion::NoOthers
    }

    /// The frame of each row, in order.
    pub(super) fn frames<'a>(&self, chunk: &'a Chunk<'_>) -> Result<impl Iterator<Item = Pieces> + use<'a>> {
        let (starts, ends) = (self.edges(chunk, &self.start, false)?, self.edges(chunk, &self.end, true)?);
        let exclude = self.exclude;
        let all_peers: Vec<_> = chunk.with_peers()?.flat_map(|(_, peers)| peers).collect();
        let rows = all_peers.into_iter().flat_map(|peers| peers.clone().map(move |row| (row, peers)));
        Ok(rows.map(move |(row, peers)| {
            let (start, end) = (starts[row], ends[row]);
            let pieces = match exclude {
                FrameExclusion::NoOthers => [start..end, 0..0, 0..0],
                FrameExclusion::CurrentRow => [start..row, row + 1..end, 0..0],
                FrameExclusion::Group => [start..peers.start, peers.end..end, 0..0],
                FrameExclusion::Ties => [start..peers.start, row..row + 1, peers.end..end],
            };
            pieces.map(|piece| {
                Some(piece.start.max(start)..piece.end.min(end))
                    .filter(|piece| !piece.is_empty())
                    .unwrap_or(0..0)
            })
        }))
    }

    /// For each row, the first row of its frame, or with `is_end` the first after it.
    fn edges(&self, chunk: &Chunk<'_>, bound: &Bound, is_end: bool) -> Result<Vec<usize>> {
        let steps = match bound {
            Bound::Unbounded => {
                if is_end {
                    i64::MAX
                } else {
                    i64::MIN
                }
            }
            Bound::CurrentRow => 0,
            Bound::Offset { offset: Value::Null, .. } => {
                bail!(
                    NULL_VALUE_NOT_ALLOWED,
                    "frame {} offset must not be null",
                    if is_end { "ending" } else { "starting" }
                )
            }
            Bound::Offset { offset, ty, following } => match (&self.order, offset) {
                (Some(order), _) if self.unit == FrameUnit::Range => {
                    let values = order.values.evaluate(chunk.rows)?;
                    let search =
                        Search { chunk, values, order, is_end, adds: *following != order.descending };
                    return search.by_offset(offset, ty);
                }
                (_, &Value::Int(steps @ 0..)) => {
                    if *following {
                        steps
                    } else {
                        -steps
                    }
                }
                _ => bail!(
                    INVALID_PRECEDING_OR_FOLLOWING_SIZE,
                    "frame {} offset must not be negative",
                    if is_end { "ending" } else { "starting" }
                ),
            },
        };
        let step =
            |from: usize| (from as i64).saturating_add(steps).saturating_add(is_end.into()).max(0) as usize;
        let mut edges = Vec::with_capacity(chunk.len());
        if self.unit == FrameUnit::Rows {
            for partition in &chunk.partitions {
                edges.extend(partition.clone().map(|row| step(row).clamp(partition.start, partition.end)));
            }
            return Ok(edges);
        }
        for (partition, all_peers) in chunk.with_peers()? {
            for (number, peers) in all_peers.iter().enumerate() {
                edges.resize(peers.end, all_peers.get(step(number)).map_or(partition.end, |edge| edge.start));
            }
        }
        Ok(edges)
    }
}

/// RANGE with an offset: looks for each row's value, moved by the offset, among its partition's.
struct Search<'a> {
    chunk: &'a Chunk<'a>,
    values: ArrayRef,
    order: &'a Order,
    is_end: bool,
    adds: bool,
}

impl Search<'_> {
    fn by_offset(&self, offset: &Value, offset_type: &Type) -> Result<Vec<usize>> {
        let require = |valid: bool| match valid {
            true => Ok(()),
            false => Err(err!(
                INVALID_PRECEDING_OR_FOLLOWING_SIZE,
                "invalid preceding or following size in window function"
            )),
        };
        let sign: i128 = if self.adds { 1 } else { -1 };
        // An infinite offset from the opposite infinity reaches every number.
        let reaches_up = self.is_end != self.order.descending;
        let whole = |value: Value| Ok(i128::from(value.as_int().unwrap_or(0)));
        match (&self.order.ty, offset) {
            (Type::Float4 | Type::Float8, &Value::Float(offset)) => {
                require(offset >= 0.0)?;
                self.run(&|value| Ok(Value::Float(value.as_float().unwrap_or(0.0) + 0.0)), &|value| {
                    let value = value.as_float().unwrap_or(0.0);
                    let moved = value + offset * sign as f64 + 0.0;
                    let everything = if reaches_up { f64::INFINITY } else { f64::NEG_INFINITY };
                    Ok(if moved.is_nan() && !value.is_nan() { everything } else { moved }.into())
                })
            }
            (ty @ Type::Numeric(_), _) => {
                let offset = Decimal::from_value(offset, offset_type)?;
                require(!offset.is_nan() && offset.signum() >= 0)?;
                self.run(&|value| Decimal::from_value(&value, ty), &|value| {
                    let moved = if self.adds { value + &offset } else { value - &offset };
                    let everything = if reaches_up { Decimal::Infinity } else { Decimal::NegativeInfinity };
                    Ok(if moved.is_nan() && !value.is_nan() { everything } else { moved })
                })
            }
            (_, &Value::Int(offset)) => {
                require(offset >= 0)?;
                self.run(&whole, &|value| Ok(value + sign * i128::from(offset)))
            }
            (ty, _) => {
                let interval_of = |value: &Value| Interval::from_bytes(value.as_bytes().unwrap_or_default());
                let offset = interval_of(offset)?;
                let span = if let Type::Time(_) = ty { offset.micros.into() } else { offset.span_micros() };
                require(span >= 0)?;
                let by = if self.adds { offset } else { interval::negate(offset)? };
                let zone = matches!(ty, Type::TimestampTz(_)).then(|| &self.chunk.context.settings.time_zone);
                let shift = |&micros: &i128| Ok(interval::shift(micros as i64, by, zone)?.into());
                match ty {
                    Type::Interval(_) => self
                        .run(&|value| Ok(interval_of(&value)?.span_micros()), &|value| {
                            Ok(value + sign * span)
                        }),
                    Type::Time(_) => self.run(&whole, &|value| Ok(value + sign * span)),
                    // Saturating turns an infinite date into an infinite timestamp.
                    Type::Date => self.run(
                        &|days| Ok(days.as_int().unwrap_or(0).saturating_mul(MICROS_PER_DAY).into()),
                        &shift,
                    ),
                    _ => self.run(&whole, &shift),
                }
            }
        }
    }

    fn run<T: Ord>(
        &self,
        read: &dyn Fn(Value) -> Result<T>,
        moved: &dyn Fn(&T) -> Result<T>,
    ) -> Result<Vec<usize>> {
        let (mut edges, mut points) = (Vec::with_capacity(self.chunk.len()), Vec::new());
        for (partition, all_peers) in self.chunk.with_peers()? {
            self.chunk.context.cancel.check()?;
            // NULLs are one run at either end. They are in range of each other, and of nothing else.
            let known = all_peers.iter().filter(|peers| self.values.is_valid(peers.start));
            points.clear();
            for peers in known {
                points.push((read(Value::at(&self.values, peers.start)?)?, peers));
            }
            let known_end = points.last().map_or(partition.end, |(_, peers)| peers.end);
            let mut own_points = points.iter();
            for peers in all_peers {
                let own = if self.values.is_valid(peers.start) { own_points.next() } else { None };
                let Some((point, _)) = own else {
                    edges.resize(peers.end, if self.is_end { peers.end } else { peers.start });
                    continue;
                };
                let target = moved(point)?;
                let edge = points.partition_point(|(point, _)| {
                    let place = if self.order.descending { target.cmp(point) } else { point.cmp(&target) };
                    place.is_lt() || (self.is_end && place.is_eq())
                });
                edges.resize(peers.end, points.get(edge).map_or(known_end, |(_, peers)| peers.start));
            }
        }
        Ok(edges)
    }
}
