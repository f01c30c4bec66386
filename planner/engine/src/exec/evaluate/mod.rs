//! Computes expressions a column at a time.
//!
//! An expression is compiled once into a tree of closures. SQL promises that some parts are not
//! computed for some rows (`CASE WHEN b <> 0 THEN a / b END`), so such a part is a [`Branch`], which
//! runs on just the rows that reach it.

mod arrays;
mod branch;
mod compare;
mod deferred;
mod key_set;
mod projection;
mod subquery;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, is_null, not};
use foldhash::HashMap;
use seine_functions::{Body, Invocation, Operand, Volatility, field, keys};
use seine_plan::{Call, Expr, ExprKind, SideEffects, Var, VarId};
use seine_types::memory::width::release_unused;
use seine_types::memory::{ResultMeter, array_bytes};
use seine_types::{Result, SqlState, Type, Value, bail, err};
use tokio::task::block_in_place;

pub(crate) use projection::Projection;
pub(super) use subquery::{Apply, SharedAnswers};

use super::lowering::Lowering;
use crate::context::StatementContext;

/// Subqueries' answers of no fixed size are held for this many rows at a time.
const ROWS_PER_WIDE_ANSWERS: usize = 32;

/// The rows that a node runs on; never none. Only the columns that the node uses need be this long.
#[derive(Clone, Copy)]
struct Chunk<'a> {
    columns: &'a [ArrayRef],
    rows: usize,
    context: &'a StatementContext,
}

type Node = Box<dyn Fn(Chunk<'_>) -> Result<Operand> + Send + Sync>;

/// A compiled expression.
pub(crate) struct Evaluator {
    root: Node,
    ty: Type,
    width: usize,
    /// Computing it again for the same rows does no harm, and costs no query.
    is_repeatable: bool,
    /// Two of its calls interfere.
    needs_row_order: bool,
    /// It has a correlated subquery that gives values of no fixed size.
    has_wide_answers: bool,
    context: Arc<StatementContext>,
}

impl Evaluator {
    /// For an expression of a statement's own, such as a check, over batches of these columns.
    pub(crate) fn new(expr: &Expr, columns: &[Var], context: &Arc<StatementContext>) -> Result<Self> {
        Lowering::new(context).compile(expr, columns)
    }

    pub(super) fn compile(lowering: &Lowering, expr: &Expr, columns: &[Var]) -> Result<Self> {
        Compiler::new(lowering, columns).evaluator(expr)
    }

    pub(super) fn compile_all(lowering: &Lowering, exprs: &[&Expr], columns: &[Var]) -> Result<Vec<Self>> {
        let mut compiler = Compiler::new(lowering, columns);
        exprs.iter().map(|expr| compiler.evaluator(expr)).collect()
    }

    /// The result for each row.
    pub(crate) fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.operand(batch)?.expand(batch.num_rows())
    }

    /// The result, left as one value if it is the same for every row.
    pub(crate) fn operand(&self, batch: &RecordBatch) -> Result<Operand> {
        self.context.cancel.check()?;
        if batch.num_rows() == 0 {
            return Ok(Operand::column(new_empty_array(&self.ty.layout())));
        }
        let rows = batch.num_rows();
        if self.needs_row_order && rows > 1 {
            return Ok(Operand::column(projection::row_by_row(&[self], batch)?.remove(0)));
        }
        if self.has_wide_answers && rows > ROWS_PER_WIDE_ANSWERS {
            return block_in_place(|| self.by_slices(batch));
        }
        match (self.root)(Chunk { columns: &batch.columns()[..self.width], rows, context: &self.context }) {
            Err(error) if error.state() == SqlState::OUT_OF_MEMORY && rows > 1 && self.is_repeatable => {
                self.by_halves(batch)
            }
            outcome => outcome,
        }
    }

    fn by_slices(&self, batch: &RecordBatch) -> Result<Operand> {
        let mut meter = ResultMeter::new(&self.context.memory);
        let mut results = Vec::new();
        for start in (0..batch.num_rows()).step_by(ROWS_PER_WIDE_ANSWERS) {
            let rows = ROWS_PER_WIDE_ANSWERS.min(batch.num_rows() - start);
            let result = self.evaluate(&batch.slice(start, rows))?;
            let bytes = array_bytes(&result);
            meter.add(bytes)?;
            results.push(release_unused(&result, bytes));
        }
        Ok(Operand::column(concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?))
    }

    /// For when the values on the way to the results are too large for so many rows at once.
    fn by_halves(&self, batch: &RecordBatch) -> Result<Operand> {
        let (rows, mut memory) = (batch.num_rows(), self.context.memory.budget(1).reserve());
        let first = self.evaluate(&batch.slice(0, rows / 2))?;
        memory.grow(array_bytes(&first))?;
        Ok(Operand::column(concat(&[&first, &self.evaluate(&batch.slice(rows / 2, rows - rows / 2))?])?))
    }

    /// The results' keys.
    pub(crate) fn keys(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        keys(&self.ty, &self.evaluate(batch)?, &self.context)
    }

    /// The rows for which a predicate is true, and not NULL.
    pub(crate) fn matches(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        Ok(rows_equal(&self.operand(batch)?, true, batch.num_rows()))
    }
}

/// The rows of a boolean operand that hold this value.
fn rows_equal(operand: &Operand, value: bool, rows: usize) -> BooleanBuffer {
    let array = operand.array.as_boolean();
    if operand.constant {
        let equal = array.is_valid(0) && array.value(0) == value;
        return if equal { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) };
    }
    let equal = if value { array.values().clone() } else { !array.values() };
    array.nulls().map_or_else(|| equal.clone(), |nulls| &equal & nulls.inner())
}

fn boolean(array: BooleanArray, constant: bool) -> Operand {
    Operand { array: Arc::new(array), constant }
}

struct Compiler<'a> {
    lowering: &'a Lowering,
    positions: HashMap<VarId, usize>,
    /// How many columns a chunk has here: the input's, and then the enclosing local variables.
    width: usize,
    /// The columns that the branch being compiled has used so far.
    used: RefCell<BTreeSet<usize>>,
    /// Of the expression being compiled. See [`Evaluator`].
    has_wide_answers: bool,
}

impl<'a> Compiler<'a> {
    fn new(lowering: &'a Lowering, columns: &[Var]) -> Self {
        let positions = columns.iter().enumerate().map(|(position, column)| (column.id, position)).collect();
        Self { lowering, positions, width: columns.len(), used: RefCell::default(), has_wide_answers: false }
    }

    fn evaluator(&mut self, expr: &Expr) -> Result<Evaluator> {
        let is_volatile = expr.is_volatile();
        Ok(Evaluator {
            root: self.node(expr)?,
            has_wide_answers: std::mem::take(&mut self.has_wide_answers),
            ty: expr.ty.clone(),
            width: self.width,
            is_repeatable: !is_volatile && !expr.has_subquery(),
            needs_row_order: is_volatile
                && SideEffects::of_exprs([expr], self.lowering.context()).interfere(),
            context: self.lowering.context().clone(),
        })
    }

    fn position(&self, id: VarId) -> Option<usize> {
        let position = *self.positions.get(&id)?;
        self.used.borrow_mut().insert(position);
        Some(position)
    }

    /// Compiles something that sees these variables as further columns of the chunk.
    fn with_locals<T>(&mut self, locals: &[Var], compile: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let width = self.width;
        let hidden: Vec<_> =
            locals.iter().zip(width..).map(|(var, at)| self.positions.insert(var.id, at)).collect();
        self.width += locals.len();
        let compiled = compile(self);
        self.width = width;
        self.used.get_mut().retain(|&position| position < width);
        for (var, hidden) in locals.iter().zip(hidden) {
            match hidden {
                Some(position) => self.positions.insert(var.id, position),
                None => self.positions.remove(&var.id),
            };
        }
        compiled
    }

    fn nodes(&mut self, exprs: &[Expr]) -> Result<Vec<Node>> {
        exprs.iter().map(|expr| self.node(expr)).collect()
    }

    fn node(&mut self, expr: &Expr) -> Result<Node> {
        let ty = &expr.ty;
        match &expr.kind {
            ExprKind::Var(id) => self.variable(*id, ty),
            ExprKind::Const(value) => constant(value, ty),
            ExprKind::Parameter(index) => match self.lowering.context().parameters.get(*index) {
                Some(value) => constant(value, ty),
                None => bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", index + 1),
            },
            ExprKind::Call(call) => self.call(call, ty),
            ExprKind::Relabel(inner) => self.node(inner),
            ExprKind::Compare(comparison, left, right) => self.compare(*comparison, left, right),
            ExprKind::InList(value, list) => self.in_list(value, list),
            ExprKind::CompareArray(comparison, quantifier, value, array) => {
                self.compare_array(*comparison, *quantifier, value, array)
            }
            ExprKind::TestArray { quantifier, array, element, test } => {
                self.test_array(*quantifier, array, element, test)
            }
            ExprKind::And(terms) => self.junction(terms, false),
            ExprKind::Or(terms) => self.junction(terms, true),
            ExprKind::Not(inner) => self.unary(inner, |array| Ok(Arc::new(not(array.as_boolean())?))),
            ExprKind::IsNull(inner) => self.unary(inner, |array| Ok(Arc::new(is_null(array)?))),
            ExprKind::Case { arms, otherwise } => self.case(arms, otherwise),
            ExprKind::Coalesce(items) => self.coalesce(items),
            ExprKind::Let { var, value, body } => self.bind(var, value, body),
            ExprKind::Array(items) => self.array(items, ty),
            ExprKind::Record(fields) => self.record(fields, ty),
            ExprKind::Field(record, index) => {
                let index = *index;
                self.unary(record, move |record| field(record, index))
            }
            ExprKind::Subquery(subquery) => self.subquery(subquery, ty),
            ExprKind::Catch(attempted) => self.catch(attempted),
            ExprKind::Rethrow { error, value } => self.rethrow(error, value),
        }
    }

    fn variable(&self, id: VarId, ty: &Type) -> Result<Node> {
        if let Some(position) = self.position(id) {
            return Ok(Box::new(move |chunk| Ok(Operand::column(chunk.columns[position].clone()))));
        }
        let slot = self.lowering.outer.iter().rev().find(|(outer, _)| *outer == id);
        constant(&slot.ok_or_else(|| err!(INTERNAL_ERROR, "the plan lacks column {}", id.0))?.1, ty)
    }

    fn unary(
        &mut self,
        inner: &Expr,
        compute: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Node> {
        let inner = self.node(inner)?;
        Ok(Box::new(move |chunk| {
            let Operand { array, constant } = inner(chunk)?;
            Ok(Operand { array: compute(&array)?, constant })
        }))
    }

    fn call(&mut self, Call { function, arguments }: &Call, result: &Type) -> Result<Node> {
        let Body::Scalar(kernel) = &function.body else {
            bail!(FEATURE_NOT_SUPPORTED, "set-valued function called in context that cannot accept a set");
        };
        let kernel = kernel.clone();
        let volatile = function.volatility == Volatility::Volatile;
        let follows_settings =
            function.volatility != Volatility::Immutable && self.lowering.context().calls.changes_settings;
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let (nodes, result) = (self.nodes(arguments)?, result.clone());
        Ok(Box::new(move |chunk| {
            let arguments = nodes.iter().map(|node| node(chunk)).collect::<Result<Vec<_>>>()?;
            let constant = !volatile && arguments.iter().all(|argument| argument.constant);
            let rows = if constant { 1 } else { chunk.rows };
            let latest = follows_settings.then(|| chunk.context.with_latest_settings());
            let array = kernel(&Invocation {
                arguments: &arguments,
                types: &types,
                result: &result,
                rows,
                context: latest.as_ref().unwrap_or(chunk.context),
            })?;
            Ok(Operand { array, constant })
        }))
    }

    fn bind(&mut self, var: &Var, value: &Expr, body: &Expr) -> Result<Node> {
        let value = self.node(value)?;
        let body = self.with_locals(std::slice::from_ref(var), |compiler| compiler.node(body))?;
        Ok(Box::new(move |chunk| {
            let columns = [chunk.columns, &[value(chunk)?.expand(chunk.rows)?]].concat();
            body(Chunk { columns: &columns, ..chunk })
        }))
    }
}

fn constant(value: &Value, ty: &Type) -> Result<Node> {
    let operand = Operand::constant(value.to_array(&ty.layout())?);
    Ok(Box::new(move |_| Ok(operand.clone())))
}
