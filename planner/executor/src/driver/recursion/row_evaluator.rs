//! Computes an expression for one row of values, without making an array for each step.
//!
//! It knows logic, and the comparisons and arithmetic of integers, which is what most recursions count with. Any
//! other part goes to the vectorized evaluator as a batch of one row.

use arrow::datatypes::DataType;
use seine_functions::{Comparison, FunctionTag};
use seine_plan::evaluate::Evaluator;
use seine_plan::{Expr, ExprKind, Var, cast};
use seine_types::vector::Batch;
use seine_types::{Result, Type, Value};

use crate::runtime::OperatorContext;

pub(super) enum RowEvaluator {
    Column(usize),
    Constant(Value),
    Compare(Comparison, Box<[Self; 2]>),
    /// The result must lie within `-greatest - 1..=greatest`.
    Arithmetic {
        compute: fn(i64, i64) -> Option<i64>,
        operands: Box<[Self; 2]>,
        greatest: i64,
    },
    /// AND, which one false term decides, or OR, which one true term does.
    Junction {
        terms: Vec<Self>,
        deciding: bool,
    },
    Case {
        arms: Vec<[Self; 2]>,
        otherwise: Box<Self>,
    },
    Vectorized {
        evaluator: Evaluator,
        columns: Vec<(usize, DataType)>,
    },
}

/// The greatest value of an integer type.
fn greatest(ty: &Type) -> Option<i64> {
    match ty {
        Type::Int2 => Some(i16::MAX.into()),
        Type::Int4 => Some(i32::MAX.into()),
        Type::Int8 => Some(i64::MAX),
        _ => None,
    }
}

impl RowEvaluator {
    pub(super) fn new(context: &OperatorContext, expr: &Expr, columns: &[Var]) -> Result<Self> {
        let compile = |expr: &Expr| Self::new(context, expr, columns);
        let pair = |left, right| Ok::<_, seine_types::Error>([compile(left)?, compile(right)?]);
        let children = expr.children();
        let takes_integers = children.iter().all(|child| greatest(&child.ty).is_some());
        let position = expr.as_var().and_then(|id| columns.iter().position(|column| column.id == id));
        let arithmetic: Option<fn(i64, i64) -> Option<i64>> = match &expr.kind {
            ExprKind::Call(call) if takes_integers => match call.function.tag {
                Some(FunctionTag::Add) => Some(i64::checked_add),
                Some(FunctionTag::Subtract) => Some(i64::checked_sub),
                Some(FunctionTag::Multiply) => Some(i64::checked_mul),
                _ => None,
            },
            _ => None,
        };
        if let (Some(compute), Some(greatest), &[left, right]) =
            (arithmetic, greatest(&expr.ty), &children[..])
        {
            return Ok(Self::Arithmetic { compute, operands: Box::new(pair(left, right)?), greatest });
        }
        Ok(match &expr.kind {
            ExprKind::Var(_) => match position {
                Some(position) => Self::Column(position),
                None => Self::Constant(context.constant(expr)?),
            },
            ExprKind::Const(value) => Self::Constant(value.clone()),
            ExprKind::Relabel(inner) if inner.ty.has_keys_of(&expr.ty) => compile(inner)?,
            ExprKind::Call(_)
                if cast::is_cast(expr)
                    && takes_integers
                    && greatest(&expr.ty) >= greatest(&children[0].ty) =>
            {
                compile(children[0])?
            }
            ExprKind::Compare(comparison, left, right) if takes_integers => {
                Self::Compare(*comparison, Box::new(pair(left, right)?))
            }
            ExprKind::And(terms) | ExprKind::Or(terms) => Self::Junction {
                terms: terms.iter().map(compile).collect::<Result<_>>()?,
                deciding: matches!(expr.kind, ExprKind::Or(_)),
            },
            ExprKind::Case { arms, otherwise } => Self::Case {
                arms: arms.iter().map(|(when, then)| pair(when, then)).collect::<Result<_>>()?,
                otherwise: Box::new(compile(otherwise)?),
            },
            _ => {
                let used = expr.free_vars();
                let read: Vec<_> =
                    columns.iter().enumerate().filter(|(_, column)| used.contains(&column.id)).collect();
                let vars: Vec<_> = read.iter().map(|&(_, column)| column.clone()).collect();
                Self::Vectorized {
                    evaluator: context.compile(expr, &vars)?,
                    columns: read.iter().map(|&(position, column)| (position, column.ty.layout())).collect(),
                }
            }
        })
    }

    /// `None` if it fails. The error is left for the vectorized evaluator to raise.
    pub(super) fn evaluate(&self, row: &[Value]) -> Option<Value> {
        Some(match self {
            Self::Column(position) => row[*position].clone(),
            Self::Constant(value) => value.clone(),
            Self::Compare(comparison, operands) => {
                let left = operands[0].evaluate(row)?.as_int();
                let right = operands[1].evaluate(row)?.as_int();
                Value::Bool(match comparison {
                    Comparison::Distinct => left != right,
                    Comparison::NotDistinct => left == right,
                    _ if left.is_none() || right.is_none() => return Some(Value::Null),
                    Comparison::Equal => left == right,
                    Comparison::NotEqual => left != right,
                    Comparison::Less => left < right,
                    Comparison::LessOrEqual => left <= right,
                    Comparison::Greater => left > right,
                    Comparison::GreaterOrEqual => left >= right,
                })
            }
            Self::Arithmetic { compute, operands, greatest } => {
                match (operands[0].evaluate(row)?, operands[1].evaluate(row)?) {
                    (Value::Int(left), Value::Int(right)) => Value::Int(
                        compute(left, right).filter(|result| (-greatest - 1..=*greatest).contains(result))?,
                    ),
                    _ => Value::Null,
                }
            }
            Self::Junction { terms, deciding } => {
                let mut result = Value::Bool(!deciding);
                for term in terms {
                    match term.evaluate(row)? {
                        Value::Bool(value) if value == *deciding => return Some(Value::Bool(value)),
                        Value::Null => result = Value::Null,
                        _ => {}
                    }
                }
                result
            }
            Self::Case { arms, otherwise } => {
                for [when, then] in arms {
                    if when.holds(row)? {
                        return then.evaluate(row);
                    }
                }
                otherwise.evaluate(row)?
            }
            Self::Vectorized { evaluator, columns } => {
                let arrays = columns.iter().map(|(position, layout)| row[*position].to_array(layout).ok());
                let batch = Batch::of_arrays(arrays.collect::<Option<Vec<_>>>()?, 1);
                evaluator.operand(&batch).ok()?.value(0).ok()?
            }
        })
    }

    pub(super) fn holds(&self, row: &[Value]) -> Option<bool> {
        Some(matches!(self.evaluate(row)?, Value::Bool(true)))
    }
}
