//! RANGE with an offset: looks for each row's value, moved by the offset, among its partition's.
//!
//! Neighbouring rows have neighbouring edges, so each is found by an exponential search from the one before.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use seine_types::settings::Settings;
use seine_types::time::interval;
use seine_types::{Decimal, Interval, Result, Type, Value, err};

use super::chunk::Chunk;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The one order key.
pub(super) struct Order {
    /// The position of its values among a chunk's columns.
    pub(super) column: usize,
    pub(super) ty: Type,
    pub(super) descending: bool,
    pub(super) nulls_first: bool,
}

pub(super) struct OffsetSearch<'a> {
    pub(super) chunk: &'a Chunk,
    pub(super) rows: Range<usize>,
    pub(super) order: &'a Order,
    pub(super) settings: &'a Settings,
    pub(super) is_end: bool,
    pub(super) adds: bool,
}

impl OffsetSearch<'_> {
    /// For each row, the first row of its frame, or with `is_end` the first after it.
    pub(super) fn edges(&self, offset: &Value, offset_type: &Type) -> Result<Vec<usize>> {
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
                let zone = matches!(ty, Type::TimestampTz(_)).then(|| &self.settings.time_zone);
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
        let mut own = Cursor::new(self.chunk, self.order.column, self.rows.start)?;
        let mut sought = own.clone();
        let mut edge = self.rows.start;
        self.chunk.by_peers(self.rows.clone(), |partition, peers| {
            // NULLs are one run at either end. They are in range of each other, and of nothing else.
            let Some(value) = own.value(peers.rows.start.max(self.rows.start))? else {
                return Ok(if self.is_end { peers.rows.end } else { peers.rows.start });
            };
            let target = moved(&read(value)?)?;
            edge = partition_point(partition, edge, |row| {
                let Some(value) = sought.value(row)? else { return Ok(self.order.nulls_first) };
                let point = read(value)?;
                let place = if self.order.descending { target.cmp(&point) } else { point.cmp(&target) };
                Ok(place.is_lt() || (self.is_end && place.is_eq()))
            })?;
            Ok(edge)
        })
    }
}

/// The first of some rows that `is_before` refuses, which is likely to be near `guess`.
fn partition_point(
    rows: &Range<usize>,
    guess: usize,
    mut is_before: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    let mut open = rows.clone();
    let mut probe = guess.clamp(rows.start, rows.end - 1);
    let mut step = 1usize;
    while !open.is_empty() {
        if is_before(probe)? {
            open.start = probe + 1;
            probe = probe.saturating_add(step);
        } else {
            open.end = probe;
            probe = probe.saturating_sub(step);
        }
        step = step.saturating_mul(2);
        if !open.contains(&probe) {
            probe = open.start + open.len() / 2;
        }
    }
    Ok(open.start)
}

/// Reads one column of a chunk, and keeps the piece that it read last.
#[derive(Clone)]
struct Cursor<'a> {
    chunk: &'a Chunk,
    column: usize,
    rows: Range<usize>,
    values: ArrayRef,
}

impl<'a> Cursor<'a> {
    fn new(chunk: &'a Chunk, column: usize, row: usize) -> Result<Self> {
        let rows = chunk.piece_at(row).rows;
        Ok(Self { chunk, column, values: chunk.column(column, rows.clone())?, rows })
    }

    fn value(&mut self, row: usize) -> Result<Option<Value>> {
        if !self.rows.contains(&row) {
            *self = Self::new(self.chunk, self.column, row)?;
        }
        let place = row - self.rows.start;
        self.values.is_valid(place).then(|| Value::at(&self.values, place)).transpose()
    }
}
