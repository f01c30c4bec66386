//! Bound expressions: every name is resolved and every cast is explicit.

mod draws;
mod effects;

use seine_functions::{Comparison, FunctionHandle};
use seine_types::{Type, Value};
use serde::{Deserialize, Serialize};

pub use draws::Draw;
pub use effects::{CallOrder, SideEffects};

use crate::Plan;
use crate::physical::SubplanCall;

/// Names a column, uniquely within one statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VarId(pub u32);

/// A column that a plan node gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Var {
    pub id: VarId,
    pub ty: Type,
}

impl Var {
    pub fn expr(&self) -> Expr {
        Expr { kind: ExprKind::Var(self.id), ty: self.ty.clone() }
    }
}

/// Hands out one statement's variables, and keeps their labels for EXPLAIN.
#[derive(Clone, Debug, Default)]
pub struct Vars {
    labels: Vec<String>,
    /// How many CTEs the optimizer has made.
    added_ctes: u32,
}

impl Vars {
    pub fn fresh(&mut self, label: impl Into<String>, ty: Type) -> Var {
        self.labels.push(label.into());
        Var { id: VarId(self.labels.len() as u32 - 1), ty }
    }

    /// A new variable with the same label as another.
    pub fn twin(&mut self, var: &Var, ty: Type) -> Var {
        self.fresh(self.label(var.id).to_owned(), ty)
    }

    /// An id for a CTE that the optimizer makes. These lie past all that the binder can give.
    pub fn fresh_cte(&mut self) -> crate::CteId {
        const FIRST_ADDED_CTE: u32 = 1_000_000;
        self.added_ctes += 1;
        crate::CteId(FIRST_ADDED_CTE + self.added_ctes)
    }

    pub fn label(&self, id: VarId) -> &str {
        &self.labels[id.0 as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expr {
    pub kind: ExprKind,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExprKind {
    /// A column of the node's input. Any other variable is an outer reference: a parameter slot that
    /// the enclosing subquery or lateral join fills each time it runs this plan.
    Var(VarId),
    Const(Value),
    /// `$1` is 0.
    Parameter(usize),
    /// A scalar function, an operator or a cast.
    Call(Call),
    /// The same bits under another type of the same layout, as with varchar to text.
    Relabel(Box<Expr>),
    /// Both sides have the same type but for modifiers, and the same layout. They compare by their keys.
    Compare(Comparison, Box<Expr>, Box<Expr>),
    /// `value IN (list)`, with every item typed as for `Compare`.
    InList(Box<Expr>, Vec<Expr>),
    /// `value op ANY (array)` or ALL, with the elements typed as for `Compare`.
    CompareArray(Comparison, Quantifier, Box<Expr>, Box<Expr>),
    /// Any other test of an array's elements, as in `LIKE ANY`. `test` sees each as `element`.
    TestArray {
        quantifier: Quantifier,
        array: Box<Expr>,
        element: Var,
        test: Box<Expr>,
    },
    /// Long chains stay flat, so that no walk recurses over them.
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    /// Tests the value itself, not a record's fields.
    IsNull(Box<Expr>),
    /// An arm is computed only for the rows that take it. All arms have the result's layout.
    Case {
        arms: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    Coalesce(Vec<Expr>),
    /// Computes `value` once, for a `body` that names it several times.
    Let {
        var: Var,
        value: Box<Expr>,
        body: Box<Expr>,
    },
    /// `ARRAY[...]`, of items in the element's layout.
    Array(Vec<Expr>),
    Record(Vec<Expr>),
    Field(Box<Expr>, usize),
    Subquery(Box<Subquery>),
    /// What a subquery becomes in a physical plan.
    Subplan(Box<SubplanCall>),
    /// The error that computing the expression raises, as text, or NULL if there is none.
    Catch(Box<Expr>),
    /// The `value` of a scalar subquery that has become a join. It fails if the count `rows` is more than 1.
    OnlyRow {
        rows: Box<Expr>,
        value: Box<Expr>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub function: FunctionHandle,
    pub arguments: Vec<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quantifier {
    Any,
    All,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subquery {
    pub kind: SubqueryKind,
    pub plan: Plan,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SubqueryKind {
    /// The one column of at most one row.
    Scalar,
    Exists,
    /// The one column's values, in order.
    Array,
    /// Whether the test holds for any row, in three-valued logic. It sees the plan's columns and the
    /// outer row's. `x op ALL` is `NOT (ANY (NOT test))`.
    Any(Expr),
}

impl Expr {
    pub fn constant(value: impl Into<Value>, ty: Type) -> Self {
        Self { kind: ExprKind::Const(value.into()), ty }
    }

    pub fn null(ty: Type) -> Self {
        Self::constant(Value::Null, ty)
    }

    pub fn boolean(value: bool) -> Self {
        Self::constant(value, Type::Bool)
    }

    pub fn call(function: FunctionHandle, arguments: Vec<Expr>, ty: Type) -> Self {
        Self { kind: ExprKind::Call(Call { function, arguments }), ty }
    }

    pub fn compare(comparison: Comparison, left: Expr, right: Expr) -> Self {
        Self::predicate(ExprKind::Compare(comparison, Box::new(left), Box::new(right)))
    }

    pub fn predicate(kind: ExprKind) -> Self {
        Self { kind, ty: Type::Bool }
    }

    /// The AND of any number of terms.
    pub fn all(mut terms: Vec<Expr>) -> Self {
        match terms.len() {
            0 => Self::boolean(true),
            1 => terms.remove(0),
            _ => Self::predicate(ExprKind::And(terms)),
        }
    }

    /// The OR of any number of terms.
    pub fn any(mut terms: Vec<Expr>) -> Self {
        match terms.len() {
            0 => Self::boolean(false),
            1 => terms.remove(0),
            _ => Self::predicate(ExprKind::Or(terms)),
        }
    }

    pub fn negated(self) -> Self {
        Self::predicate(ExprKind::Not(Box::new(self)))
    }

    /// Is NULL, and not computed, for the rows that fail the condition.
    pub fn only_if(self, condition: Option<Expr>) -> Self {
        let Some(condition) = condition else { return self };
        let ty = self.ty.clone();
        let otherwise = Box::new(Self::null(ty.clone()));
        Self { kind: ExprKind::Case { arms: vec![(condition, self)], otherwise }, ty }
    }

    pub fn null_test(self) -> Self {
        Self::predicate(ExprKind::IsNull(Box::new(self)))
    }

    pub fn as_const(&self) -> Option<&Value> {
        match &self.kind {
            ExprKind::Const(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_var(&self) -> Option<VarId> {
        match self.kind {
            ExprKind::Var(id) => Some(id),
            _ => None,
        }
    }

    /// The terms of an AND, however nested; none for TRUE.
    pub fn into_conjuncts(self) -> Vec<Expr> {
        match self.kind {
            ExprKind::And(terms) => terms.into_iter().flat_map(Self::into_conjuncts).collect(),
            ExprKind::Const(Value::Bool(true)) => Vec::new(),
            _ => vec![self],
        }
    }
}
