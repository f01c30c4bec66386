//! Computes several expressions for the same rows, in row order where their calls interfere.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::{concat, take};
use seine_functions::State;
use seine_types::vector::{Batch, Vector};
use seine_types::{Result, SqlState};

use super::bindings::Standalone;
use super::repeated::{FIRST_PROJECTION_VAR, Factored, factor};
use super::{Bindings, Evaluator};
use crate::{Draw, Expr, ExprKind, QueryContext, SideEffects, Var, VarId};

pub struct Projection {
    evaluators: Vec<Evaluator>,
    method: Method,
}

enum Method {
    ByColumn,
    /// The parts that the expressions repeat are computed first, as further columns, which `rest` reads.
    Factored {
        shared: Vec<Evaluator>,
        rest: Vec<Evaluator>,
        input_width: usize,
    },
    /// The expressions at these positions are computed row by row.
    ByRow(Vec<usize>),
    /// Each call interferes only with its own repeats, as in `random(), random()`. It is made for all rows
    /// at once, and its results are dealt round robin to further columns, which the expressions read. So
    /// does a `currval` that follows a `nextval`.
    Dealt {
        /// Each with the number of times that a row makes it.
        calls: Vec<(Evaluator, usize)>,
        input_width: usize,
    },
}

impl Method {
    fn factored(
        Factored { shared: parts, exprs }: Factored,
        columns: &[Var],
        context: &Arc<QueryContext>,
        bindings: &dyn Bindings,
    ) -> Result<Self> {
        let mut all_columns = columns.to_vec();
        let mut shared = Vec::new();
        for (var, part) in parts {
            shared.push(Evaluator::compile(&part, &all_columns, context, bindings)?);
            all_columns.push(var);
        }
        let rest = Evaluator::compile_all(&Vec::from_iter(&exprs), &all_columns, context, bindings)?;
        Ok(Self::Factored { shared, rest, input_width: columns.len() })
    }
}

impl Projection {
    /// For a statement's own expressions, such as defaults, over batches of these columns.
    pub fn new(exprs: &[&Expr], columns: &[Var], context: &Arc<QueryContext>) -> Result<Self> {
        Self::compile(exprs, columns, context, &Standalone)
    }

    pub fn compile(
        exprs: &[&Expr],
        columns: &[Var],
        context: &Arc<QueryContext>,
        bindings: &dyn Bindings,
    ) -> Result<Self> {
        if !SideEffects::of_exprs(exprs.iter().copied(), context).interfere() {
            let evaluators = Evaluator::compile_all(exprs, columns, context, bindings)?;
            let factored = (exprs.len() > 1).then(|| factor(exprs, FIRST_PROJECTION_VAR, context)).flatten();
            let method = match factored {
                Some(factored) => Method::factored(factored, columns, context, bindings)?,
                None => Method::ByColumn,
            };
            return Ok(Self { evaluators, method });
        }

        let mut rest: Vec<Expr> = exprs.iter().copied().cloned().collect();
        let mut repeats = Repeats::default();
        rest.iter_mut().for_each(|expr| repeats.extract(expr, context));
        let distinct_calls = repeats.calls.iter().map(|(call, _)| call);
        // A draw that only some rows make hides the earlier ones from `currval` and `lastval`.
        let may_hide_draws = SideEffects::of_exprs(&rest, context).changes(State::Sequences);
        if may_hide_draws || SideEffects::of_exprs(distinct_calls.chain(&rest), context).interfere() {
            let has_effects =
                |position: &usize| !SideEffects::of_exprs([exprs[*position]], context).is_empty();
            let method = Method::ByRow((0..exprs.len()).filter(has_effects).collect());
            return Ok(Self {
                evaluators: Evaluator::compile_all(exprs, columns, context, bindings)?,
                method,
            });
        }

        let mut all_columns = columns.to_vec();
        let mut calls = Vec::new();
        for (call, results) in repeats.calls {
            calls.push((Evaluator::compile(&call, &[], context, bindings)?, results.len()));
            all_columns.extend(results);
        }
        let evaluators = Evaluator::compile_all(&Vec::from_iter(&rest), &all_columns, context, bindings)?;
        Ok(Self { evaluators, method: Method::Dealt { calls, input_width: columns.len() } })
    }

    /// A flat array for each expression.
    pub fn evaluate(&self, input: &Batch) -> Result<Vec<ArrayRef>> {
        self.vectors(input)?.iter().map(Vector::flat).collect()
    }

    /// A column for each expression.
    pub fn vectors(&self, input: &Batch) -> Result<Vec<Vector>> {
        let rows = input.rows;
        match &self.method {
            Method::ByRow(positions) if rows > 1 => {
                let ordered: Vec<_> = positions.iter().map(|&position| &self.evaluators[position]).collect();
                let mut results = positions.iter().zip(row_by_row(&ordered, input)?).peekable();
                let column = |(position, evaluator): (usize, &Evaluator)| {
                    let computed = results.next_if(|(at, _)| **at == position);
                    computed.map_or_else(|| evaluator.vector(input), |(_, column)| Ok(column.into()))
                };
                self.evaluators.iter().enumerate().map(column).collect()
            }
            Method::ByColumn | Method::ByRow(_) => self.by_column(input),
            Method::Factored { .. } if rows == 0 => self.by_column(input),
            Method::Factored { shared, rest, input_width } => {
                let mut widened = Batch::new(input.columns[..*input_width].to_vec(), rows);
                for part in shared {
                    match part.vector(&widened) {
                        Ok(column) => widened.columns.push(column),
                        // Within its expression, the part need not be held for all rows at once.
                        Err(error) if error.state() == SqlState::OUT_OF_MEMORY => {
                            drop(widened);
                            return self.by_column(input);
                        }
                        Err(error) => return Err(error),
                    }
                }
                rest.iter().map(|evaluator| evaluator.vector(&widened)).collect()
            }
            Method::Dealt { calls, input_width } => {
                let mut columns = input.columns[..*input_width].to_vec();
                for &(ref call, times) in calls {
                    let results = call.evaluate(&Batch::new(Vec::new(), rows * times))?;
                    for turn in 0..times {
                        let places = (0..rows).map(|row| (row * times + turn) as u64);
                        columns.push(take(&results, &UInt64Array::from_iter_values(places), None)?.into());
                    }
                }
                self.by_column(&Batch::new(columns, rows))
            }
        }
    }

    fn by_column(&self, input: &Batch) -> Result<Vec<Vector>> {
        self.evaluators.iter().map(|evaluator| evaluator.vector(input)).collect()
    }
}

/// Computes all of the expressions for one row before any for the next. There is at least one row.
pub(super) fn row_by_row(evaluators: &[&Evaluator], input: &Batch) -> Result<Vec<ArrayRef>> {
    let mut columns = vec![Vec::with_capacity(input.rows); evaluators.len()];
    for row in 0..input.rows {
        let row = input.slice(row, 1);
        for (evaluator, values) in evaluators.iter().zip(&mut columns) {
            values.push(evaluator.evaluate(&row)?);
        }
    }
    let join = |values: &Vec<ArrayRef>| Ok(concat(&Vec::from_iter(values.iter().map(AsRef::as_ref)))?);
    columns.iter().map(join).collect()
}

/// The calls with constant arguments that every row makes, each with a variable for each time that it does.
#[derive(Default)]
struct Repeats {
    calls: Vec<(Expr, Vec<Var>)>,
    draws: Vec<Draw>,
    count: u32,
}

impl Repeats {
    /// Replaces such calls by their variables, in the order in which they are made.
    fn extract(&mut self, expr: &mut Expr, context: &QueryContext) {
        let is_repeated = |expr: &Expr| {
            let has_constants = || expr.children().iter().all(|argument| argument.as_const().is_some());
            expr.declares_effect() && has_constants() && expr.is_volatile()
        };
        if is_repeated(expr) {
            expr.reuse_draws(&self.draws, context);
        }
        if is_repeated(expr) {
            // The statement's own variables count up from 0.
            let var = Var { id: VarId(u32::MAX - self.count), ty: expr.ty.clone() };
            self.count += 1;
            let call = std::mem::replace(expr, var.expr());
            self.draws.extend(Draw::of(&call, var.expr()));
            // The row's last call is made last, for the sake of a later `lastval`.
            let earlier = self.calls.iter().position(|(other, _)| *other == call);
            let mut results = earlier.map_or_else(Vec::new, |position| self.calls.remove(position).1);
            results.push(var);
            self.calls.push((call, results));
            return;
        }
        let unconditional = match expr.kind {
            ExprKind::Call(_)
            | ExprKind::Relabel(_)
            | ExprKind::Compare(..)
            | ExprKind::Not(_)
            | ExprKind::IsNull(_)
            | ExprKind::Array(_)
            | ExprKind::Record(_) => usize::MAX,
            ExprKind::Case { .. } | ExprKind::Coalesce(_) => 1,
            _ => 0,
        };
        if matches!(expr.kind, ExprKind::Subplan(_)) {
            return;
        }
        let mut children = expr.children_mut().into_iter();
        children.by_ref().take(unconditional).for_each(|child| self.extract(child, context));
        children.for_each(|child| child.reuse_draws(&self.draws, context));
    }
}
