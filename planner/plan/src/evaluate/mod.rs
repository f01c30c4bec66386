//! Computes expressions a column at a time.
//!
//! An expression is compiled once into a tree of closures. SQL promises that some parts are not computed for some
//! rows (`CASE WHEN b <> 0 THEN a / b END`), so such a part is a `Branch`, which runs on just the rows that reach it.
//!
//! A part that reads one column runs once for each entry of its dictionary (`per_entry`), and a part that is written
//! twice runs once (`repeated`).

mod arrays;
mod bindings;
mod branch;
mod catch;
mod compare;
mod element_set;
mod evaluator;
mod key_set;
mod per_entry;
mod projection;
mod repeated;
mod subquery;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{is_null, not};
use foldhash::HashMap;
use seine_functions::{Body, Invocation, Operand, Volatility, field};
use seine_types::vector::Vector;
use seine_types::{Result, Type, Value, bail, err};

pub use bindings::{Bindings, SubplanRunner};
pub use evaluator::{Evaluator, key_vector};
pub use projection::Projection;

use crate::{Call, Expr, ExprKind, QueryContext, Var, VarId};

/// The rows that a node runs on; never none. Only the columns that the node uses need be this long.
#[derive(Clone, Copy)]
struct Chunk<'a> {
    columns: &'a [Vector],
    rows: usize,
    context: &'a QueryContext,
}

type Node = Box<dyn Fn(Chunk<'_>) -> Result<Operand> + Send + Sync>;

/// A node whose result may stay a dictionary.
type VectorNode = Box<dyn Fn(Chunk<'_>) -> Result<Vector> + Send + Sync>;

fn flattened(node: VectorNode) -> Node {
    Box::new(move |chunk| into_operand(&node(chunk)?))
}

/// Whether this node, given the same arguments, gives the same result and does nothing else.
fn is_pure(expr: &Expr, context: &QueryContext) -> bool {
    match &expr.kind {
        ExprKind::Call(Call { function, arguments: _ }) => {
            let is_steady = match function.volatility {
                Volatility::Immutable => true,
                Volatility::Stable => !context.calls.changes_settings,
                Volatility::Volatile => false,
            };
            is_steady && function.effect.is_none() && !function.sends_notices
        }
        ExprKind::Subquery(_) | ExprKind::Subplan(_) => false,
        _ => true,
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
    context: &'a Arc<QueryContext>,
    bindings: &'a dyn Bindings,
    positions: HashMap<VarId, usize>,
    /// How many columns a chunk has here: the input's, and then the enclosing local variables.
    width: usize,
    /// The columns that the branch being compiled has used so far.
    used: RefCell<BTreeSet<usize>>,
    /// Of the expression being compiled. See [`Evaluator`].
    has_wide_answers: bool,
    /// The part being compiled is within one that runs for each entry of a dictionary.
    is_per_entry: bool,
}

impl<'a> Compiler<'a> {
    fn new(columns: &[Var], context: &'a Arc<QueryContext>, bindings: &'a dyn Bindings) -> Self {
        let positions = columns.iter().enumerate().map(|(position, column)| (column.id, position)).collect();
        Self {
            context,
            bindings,
            positions,
            width: columns.len(),
            used: RefCell::default(),
            has_wide_answers: false,
            is_per_entry: false,
        }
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

    fn vector_node(&mut self, expr: &Expr) -> Result<VectorNode> {
        if let Some(position) = expr.unlabelled().as_var().and_then(|id| self.position(id)) {
            return Ok(Box::new(move |chunk| Ok(chunk.columns[position].clone())));
        }
        if let Some(node) = self.per_entry(expr)? {
            return Ok(node);
        }
        if let ExprKind::Case { arms, otherwise } = &expr.unlabelled().kind {
            return self.case(arms, otherwise);
        }
        let node = self.row_node(expr)?;
        Ok(Box::new(move |chunk| Ok(into_vector(node(chunk)?, chunk.rows))))
    }

    fn node(&mut self, expr: &Expr) -> Result<Node> {
        match self.per_entry(expr)? {
            Some(node) => Ok(flattened(node)),
            None => self.row_node(expr),
        }
    }

    /// Computes the outermost step of the expression for each row.
    fn row_node(&mut self, expr: &Expr) -> Result<Node> {
        let ty = &expr.ty;
        self.has_wide_answers |= arrays::repeats_subquery(expr);
        match &expr.kind {
            ExprKind::Var(id) => self.variable(*id, ty),
            ExprKind::Const(value) => constant(value, ty),
            ExprKind::Parameter(index) => match self.context.parameters.get(*index) {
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
            ExprKind::Case { arms, otherwise } => self.case(arms, otherwise).map(flattened),
            ExprKind::Coalesce(items) => self.coalesce(items),
            ExprKind::Let { var, value, body } => self.bind(var, value, body),
            ExprKind::Array(items) => self.array(items, ty),
            ExprKind::Record(fields) => self.record(fields, ty),
            ExprKind::Field(record, index) => {
                let index = *index;
                self.unary(record, move |record| field(record, index))
            }
            ExprKind::Subplan(call) => self.subplan(call, ty),
            ExprKind::Subquery(_) => bail!(INTERNAL_ERROR, "a subquery was not planned"),
            ExprKind::Catch(attempted) => self.catch(attempted),
            ExprKind::OnlyRow { rows, value } => self.only_row(rows, value),
        }
    }

    fn variable(&self, id: VarId, ty: &Type) -> Result<Node> {
        if let Some(position) = self.position(id) {
            return Ok(Box::new(move |chunk| into_operand(&chunk.columns[position])));
        }
        constant(
            self.bindings
                .outer_value(id)
                .ok_or_else(|| err!(INTERNAL_ERROR, "the plan lacks column {}", id.0))?,
            ty,
        )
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
        let runs_for_each_row = function.volatility == Volatility::Volatile || function.sends_notices;
        let follows_settings =
            function.volatility != Volatility::Immutable && self.context.calls.changes_settings;
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let nodes = self.nodes(arguments)?;
        let result = result.clone();
        Ok(Box::new(move |chunk| {
            let arguments = nodes.iter().map(|node| node(chunk)).collect::<Result<Vec<_>>>()?;
            let constant = !runs_for_each_row && arguments.iter().all(|argument| argument.constant);
            let rows = if constant { 1 } else { chunk.rows };
            let latest = follows_settings.then(|| chunk.context.query_host.with_latest_settings());
            let array = kernel(&Invocation {
                arguments: &arguments,
                types: &types,
                result: &result,
                rows,
                context: latest.as_ref().unwrap_or(&chunk.context.eval),
            })?;
            Ok(Operand { array, constant })
        }))
    }

    fn bind(&mut self, var: &Var, value: &Expr, body: &Expr) -> Result<Node> {
        let value = self.vector_node(value)?;
        let body = self.with_locals(std::slice::from_ref(var), |compiler| compiler.node(body))?;
        Ok(Box::new(move |chunk| {
            let columns = [chunk.columns, &[value(chunk)?]].concat();
            body(Chunk { columns: &columns, ..chunk })
        }))
    }
}

fn constant(value: &Value, ty: &Type) -> Result<Node> {
    let operand = Operand::constant(value.to_array(&ty.layout())?);
    Ok(Box::new(move |_| Ok(operand.clone())))
}

fn into_operand(vector: &Vector) -> Result<Operand> {
    match vector {
        Vector::Constant { value, .. } => Ok(Operand::constant(value.clone())),
        column => column.flat().map(Operand::column),
    }
}

fn into_vector(operand: Operand, rows: usize) -> Vector {
    if operand.constant {
        Vector::Constant { value: operand.array, rows }
    } else {
        Vector::Flat(operand.array)
    }
}
