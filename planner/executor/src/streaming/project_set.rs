//! Set-returning functions. Several advance in lockstep, and the shorter ones are padded with NULL.
//!
//! A single function is given many input rows at once if it can take them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use arrow::datatypes::DataType;
use seine_functions::{Body, Function, FunctionHandle, Invocation, Operand, SetBatch, SetRows};
use seine_plan::evaluate::Evaluator;
use seine_plan::{ExprKind, QueryContext, SetCall, Var};
use seine_types::vector::{Batch, Vector};
use seine_types::{Result, Type};

use super::project::AdaptiveSlicer;
use crate::runtime::{OperatorContext, Pipeline};

struct Source {
    /// `None` for an expression that gives one row, which is then the only argument.
    function: Option<FunctionHandle>,
    /// Its positions among the arguments of all the sources.
    arguments: Range<usize>,
    types: Vec<Type>,
    result: Type,
    layouts: Vec<DataType>,
}

impl Source {
    fn start(&self, arguments: &[Operand], row: usize, context: &QueryContext) -> Result<SetRows> {
        let one_row = |operand: &Operand| Operand::constant(operand.array.slice(operand.index(row), 1));
        let arguments: Vec<_> = arguments[self.arguments.clone()].iter().map(one_row).collect();
        if let Some(Function { body: Body::Set(kernel), strict, .. }) = self.function.as_deref() {
            if *strict && arguments.iter().any(|argument| argument.array.is_null(0)) {
                return Ok(Box::new(std::iter::empty()));
            }
            return kernel(&Invocation {
                arguments: &arguments,
                types: &self.types,
                result: &self.result,
                rows: 1,
                context,
            });
        }
        let value = &arguments[0].array;
        let columns = match &self.result {
            Type::Record(fields) => (0..fields.len()).map(|i| seine_functions::field(value, i)).collect(),
            _ => Ok(vec![value.clone()]),
        };
        Ok(Box::new(std::iter::once(columns)))
    }
}

/// One function's rows for the current input row.
struct Cursor {
    rest: std::iter::Fuse<SetRows>,
    chunk: Vec<ArrayRef>,
    given: usize,
    /// One more than the function's columns, if a last one tells its rows from the padding.
    width: usize,
}

impl Cursor {
    /// How many rows are at hand; 0 only at the end.
    fn available(&mut self) -> Result<usize> {
        loop {
            let available = self.chunk.first().map_or(0, |column| column.len() - self.given);
            if available > 0 {
                return Ok(available);
            }
            let Some(chunk) = self.rest.next() else { return Ok(0) };
            (self.chunk, self.given) = (chunk?, 0);
            if self.chunk.len() < self.width {
                let rows = self.chunk.first().map_or(0, |column| column.len());
                self.chunk.push(matched(rows));
            }
        }
    }
}

/// The column that tells a function's rows from padding.
fn matched(rows: usize) -> ArrayRef {
    Arc::new(BooleanArray::new(BooleanBuffer::new_set(rows), None))
}

/// One function's rows for several input rows.
struct Sets {
    /// How many each input row has, from `first_row` on.
    lengths: Vec<usize>,
    first_row: usize,
    rest: Batch,
}

struct Expander {
    sources: Vec<Source>,
    arguments: Vec<Evaluator>,
    slicer: AdaptiveSlicer,
    /// The input's columns that the output repeats.
    kept: Vec<usize>,
    ordinality: bool,
    context: Arc<QueryContext>,
}

/// The expansion of one input batch.
struct Expansion {
    expander: Arc<Expander>,
    /// The rows whose arguments are not computed yet.
    rest: Batch,
    /// The kept columns of the rows whose arguments are.
    input: Batch,
    arguments: Vec<Operand>,
    row: usize,
    /// What is left of the rows that the function made for `row` and those after it.
    sets: Option<Sets>,
    /// Empty between input rows.
    cursors: Vec<Cursor>,
    ordinal: i64,
}

impl Expansion {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            while self.sets.is_none()
                && self.cursors.is_empty()
                && self.row < self.input.rows
                && self.call_at_once()?
            {}
            if let Some(rows) = if self.sets.is_some() { self.take_sets()? } else { self.fill()? } {
                return Ok(Some(rows));
            }
            let Expander { arguments, slicer, kept, .. } = &*self.expander;
            let compute = |part: &Batch| arguments.iter().map(|argument| argument.operand(part)).collect();
            let next = slicer.next(&mut self.rest, compute, |operand: &Operand| &operand.array)?;
            let Some((part, arguments)) = next else { return Ok(None) };
            self.input = part.project(kept);
            self.arguments = arguments;
            self.row = 0;
        }
    }

    /// Tells whether the function took any rows.
    fn call_at_once(&mut self) -> Result<bool> {
        let [source] = &self.expander.sources[..] else { return Ok(false) };
        let Some(kernel) = source.function.as_ref().and_then(|function| function.set_batches.as_ref()) else {
            return Ok(false);
        };
        let context = &self.expander.context;
        context.cancel.check()?;
        let rows = self.input.rows - self.row;
        let rest = |operand: &Operand| match operand.constant {
            true => operand.clone(),
            false => Operand::column(operand.array.slice(self.row, rows)),
        };
        let arguments: Vec<_> = self.arguments.iter().map(rest).collect();
        let call =
            Invocation { arguments: &arguments, types: &source.types, result: &source.result, rows, context };
        let SetBatch { lengths, mut columns } = kernel(&call)?;
        let took_rows = !lengths.is_empty();
        let rows = lengths.iter().sum();
        if rows == 0 {
            self.row += lengths.len();
            return Ok(took_rows);
        }
        columns.resize_with(source.layouts.len(), || matched(rows));
        self.sets = Some(Sets { lengths, first_row: self.row, rest: Batch::of_arrays(columns, rows) });
        Ok(true)
    }

    fn take_sets(&mut self) -> Result<Option<Batch>> {
        let Some(Sets { lengths, first_row, rest }) = &mut self.sets else { return Ok(None) };
        let Expander { ordinality, context, .. } = &*self.expander;
        let rows = rest.rows.min(context.settings.batch_rows);
        let mut parents = Vec::new();
        let mut ordinals = Vec::new();
        let mut left = rows;
        while left > 0 {
            let unread = lengths[self.row - *first_row] - self.ordinal as usize;
            let taken = unread.min(left);
            if !self.input.columns.is_empty() {
                parents.resize(parents.len() + taken, self.row as u32);
            }
            if *ordinality {
                ordinals.extend(self.ordinal + 1..=self.ordinal + taken as i64);
            }
            left -= taken;
            self.ordinal = if taken == unread { 0 } else { self.ordinal + taken as i64 };
            self.row += usize::from(taken == unread);
        }
        let mut columns = self.input.select(&UInt32Array::from(parents))?.columns;
        columns.extend(rest.slice(0, rows).columns);
        columns.extend(ordinality.then(|| Vector::Flat(Arc::new(Int64Array::from(ordinals)))));
        *rest = rest.slice(rows, rest.rows - rows);
        if rest.is_empty() {
            self.row = *first_row + lengths.len();
            self.sets = None;
        }
        Ok(Some(Batch::new(columns, rows)))
    }

    /// `None` once the rows of `input` are all expanded.
    fn fill(&mut self) -> Result<Option<Batch>> {
        let Expander { sources, ordinality, context, .. } = &*self.expander;
        let max_rows = context.settings.batch_rows;
        let mut pieces =
            vec![Vec::<ArrayRef>::new(); sources.iter().map(|source| source.layouts.len()).sum()];
        let mut parents = Vec::new();
        let mut ordinals = Vec::new();
        while parents.len() < max_rows && self.row < self.input.rows {
            context.cancel.check()?;
            if self.cursors.is_empty() {
                for source in sources {
                    let rest = source.start(&self.arguments, self.row, context)?.fuse();
                    self.cursors.push(Cursor {
                        rest,
                        chunk: Vec::new(),
                        given: 0,
                        width: source.layouts.len(),
                    });
                }
            }
            let available = self.cursors.iter_mut().map(Cursor::available).collect::<Result<Vec<_>>>()?;
            let Some(rows) = available.iter().copied().filter(|&rows| rows > 0).min() else {
                self.cursors.clear();
                (self.row, self.ordinal) = (self.row + 1, 0);
                continue;
            };
            let rows = rows.min(max_rows - parents.len());
            let mut outputs = pieces.iter_mut();
            for ((cursor, source), available) in self.cursors.iter_mut().zip(sources).zip(available) {
                for ((i, layout), output) in source.layouts.iter().enumerate().zip(&mut outputs) {
                    let ended = available == 0;
                    output.push(if ended {
                        new_null_array(layout, rows)
                    } else {
                        cursor.chunk[i].slice(cursor.given, rows)
                    });
                }
                cursor.given += rows.min(available);
            }
            parents.resize(parents.len() + rows, self.row as u32);
            if *ordinality {
                ordinals.extend(self.ordinal + 1..=self.ordinal + rows as i64);
                self.ordinal += rows as i64;
            }
        }
        let rows = parents.len();
        if rows == 0 {
            return Ok(None);
        }
        let mut columns = self.input.select(&UInt32Array::from(parents))?.columns;
        for pieces in pieces {
            columns.push(Vector::Flat(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?));
        }
        if *ordinality {
            columns.push(Vector::Flat(Arc::new(Int64Array::from(ordinals))));
        }
        Ok(Some(Batch::new(columns, rows)))
    }
}

/// `columns` are some of the input's, then the calls', and then the ordinality if there is one.
pub(crate) fn project_set(
    context: &OperatorContext,
    input: Pipeline,
    calls: &[SetCall],
    ordinality: bool,
    columns: &[Var],
) -> Result<Pipeline> {
    let mut all_arguments = Vec::new();
    let mut sources = Vec::new();
    for SetCall { call, columns: added } in calls {
        let (function, arguments): (_, Vec<_>) = match &call.kind {
            ExprKind::Call(set) if matches!(set.function.body, Body::Set(_)) => {
                (Some(set.function.clone()), set.arguments.iter().collect())
            }
            _ => (None, vec![call]),
        };
        sources.push(Source {
            function,
            types: arguments.iter().map(|argument| argument.ty.clone()).collect(),
            arguments: all_arguments.len()..all_arguments.len() + arguments.len(),
            result: call.ty.clone(),
            layouts: added.iter().map(|column| column.ty.layout()).collect(),
        });
        all_arguments.extend(arguments);
    }
    let added = calls.iter().map(|call| call.columns.len()).sum::<usize>() + usize::from(ordinality);
    let expander = Arc::new(Expander {
        sources,
        arguments: context.compile_all(&all_arguments, &input.columns)?,
        slicer: AdaptiveSlicer::new(&all_arguments, &context.query),
        kept: input.positions(&columns[..columns.len() - added])?,
        ordinality,
        context: context.query.clone(),
    });
    Ok(input.flat_map(columns.to_vec(), move |rest| {
        let mut expansion = Expansion {
            expander: expander.clone(),
            input: Batch::empty(),
            rest,
            arguments: Vec::new(),
            sets: None,
            row: 0,
            cursors: Vec::new(),
            ordinal: 0,
        };
        Ok(std::iter::from_fn(move || expansion.next_batch().transpose()))
    }))
}
