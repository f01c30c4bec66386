//! Makes rows from pairs of a probe row and a build row: the join's output, and the input of its filter.

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use seine_plan::evaluate::Evaluator;
use seine_plan::physical::Side;
use seine_plan::{Expr, Var};
use seine_types::vector::{Batch, Selector, Vector};
use seine_types::{Result, err};

use crate::runtime::OperatorContext;

/// Some columns of both sides.
pub(super) struct PairColumns {
    columns: Vec<PairColumn>,
}

struct PairColumn {
    side: Side,
    position: usize,
    layout: DataType,
}

/// Rows of one side, by position. `None` stands for a side that is all NULL.
pub(super) type Selection<'a> = Option<(&'a Batch, &'a UInt32Array)>;

impl PairColumns {
    pub(super) fn new(wanted: &[Var], build: &[Var], probe: &[Var]) -> Result<Self> {
        let locate = |var: &Var| {
            let position_in = |columns: &[Var]| columns.iter().position(|column| column.id == var.id);
            let in_probe = position_in(probe).map(|position| (Side::Probe, position));
            let found = in_probe.or_else(|| position_in(build).map(|position| (Side::Build, position)));
            let (side, position) =
                found.ok_or_else(|| err!(INTERNAL_ERROR, "a join lacks column {}", var.id.0))?;
            Ok(PairColumn { side, position, layout: var.ty.layout() })
        };
        Ok(Self { columns: wanted.iter().map(locate).collect::<Result<_>>()? })
    }

    /// Copies no value: each column is a dictionary over its side's. Probe rows must ascend.
    pub(super) fn select(&self, build: Selection<'_>, probe: Selection<'_>) -> Result<Batch> {
        let rows = build.or(probe).map_or(0, |(_, positions)| positions.len());
        if rows == 0 {
            return Ok(Batch::empty());
        }
        let keeps_probe_rows = probe.is_some_and(|(batch, positions)| {
            batch.rows == rows && positions.values().iter().zip(0..).all(|(&position, row)| position == row)
        });
        let mut build = build
            .filter(|(batch, _)| !batch.is_empty())
            .map(|(batch, rows)| (batch, Selector::repeating(rows)));
        let mut probe = probe.map(|(batch, rows)| (batch, Selector::new(rows)));
        let mut columns = Vec::with_capacity(self.columns.len());
        for PairColumn { side, position, layout } in &self.columns {
            columns.push(match (side, &mut build, &mut probe) {
                (Side::Probe, _, Some((batch, _))) if keeps_probe_rows => batch.columns[*position].clone(),
                (Side::Build, Some((batch, selector)), _) | (Side::Probe, _, Some((batch, selector))) => {
                    selector.select(&batch.columns[*position])?
                }
                _ => Vector::nulls(layout, rows),
            });
        }
        Ok(Batch::new(columns, rows))
    }
}

/// The part of a join's condition that is tested pair by pair.
pub(super) struct PairFilter {
    columns: PairColumns,
    test: Evaluator,
}

impl PairFilter {
    pub(super) fn new(context: &OperatorContext, test: &Expr, build: &[Var], probe: &[Var]) -> Result<Self> {
        let used = test.free_vars();
        let vars: Vec<_> = probe.iter().chain(build).filter(|var| used.contains(&var.id)).cloned().collect();
        Ok(Self { columns: PairColumns::new(&vars, build, probe)?, test: context.compile(test, &vars)? })
    }

    pub(super) fn passes(&self, build: &Batch, probe: &Batch, pairs: &Pairs) -> Result<BooleanBuffer> {
        let build_rows = UInt32Array::from(pairs.build_rows.clone());
        let probe_rows = UInt32Array::from(pairs.probe_rows.clone());
        self.test.matches(&self.columns.select(Some((build, &build_rows)), Some((probe, &probe_rows)))?)
    }
}

/// Pairs of rows, in the order of the probe rows.
#[derive(Default)]
pub(super) struct Pairs {
    pub(super) probe_rows: Vec<u32>,
    pub(super) build_rows: Vec<u32>,
}

impl Pairs {
    pub(super) fn with_capacity(pairs: usize) -> Self {
        Self { probe_rows: Vec::with_capacity(pairs), build_rows: Vec::with_capacity(pairs) }
    }

    pub(super) fn len(&self) -> usize {
        self.probe_rows.len()
    }

    #[inline]
    pub(super) fn push(&mut self, probe_row: u32, build_row: u32) {
        self.probe_rows.push(probe_row);
        self.build_rows.push(build_row);
    }

    pub(super) fn retain(&mut self, kept: &BooleanBuffer) {
        let count = kept.count_set_bits();
        if count < self.len() {
            for (to, from) in kept.set_indices().enumerate() {
                self.probe_rows[to] = self.probe_rows[from];
                self.build_rows[to] = self.build_rows[from];
            }
            self.probe_rows.truncate(count);
            self.build_rows.truncate(count);
        }
    }

    /// The probe and build positions of these pairs, with a NULL partner for each of `unmatched`, which ascend.
    pub(super) fn with_unmatched(self, unmatched: impl Iterator<Item = u32>) -> (UInt32Array, UInt32Array) {
        let mut unmatched = unmatched.peekable();
        if unmatched.peek().is_none() {
            return (self.probe_rows.into(), self.build_rows.into());
        }
        let mut probe_rows = Vec::with_capacity(self.len());
        let mut build_rows = UInt32Array::builder(self.len());
        for (probe_row, build_row) in self.probe_rows.into_iter().zip(self.build_rows) {
            while let Some(alone) = unmatched.next_if(|&alone| alone < probe_row) {
                probe_rows.push(alone);
                build_rows.append_null();
            }
            probe_rows.push(probe_row);
            build_rows.append_value(build_row);
        }
        let paired = probe_rows.len();
        probe_rows.extend(unmatched);
        build_rows.append_nulls(probe_rows.len() - paired);
        (probe_rows.into(), build_rows.finish())
    }
}
