//! Subqueries in expressions. Whoever runs the plan gives the subplan's rows, and this turns them into a value.

use std::sync::OnceLock;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::Int64Type;
use seine_functions::Operand;
use seine_types::memory::batch_bytes;
use seine_types::vector::Vector;
use seine_types::{Error, Result, Type, Value, err};

use super::key_set::{KeySet, MEMBER_OVERHEAD_BYTES};
use super::{Chunk, Compiler, Evaluator, Node, SubplanRunner, boolean};
use crate::physical::SubplanCall;
use crate::{Comparison, Expr, ExprKind, SubqueryKind, Var, VarSet};

fn scalar(rows: &RecordBatch) -> Result<Value> {
    match rows.num_rows() {
        0 => Ok(Value::Null),
        1 => Value::at(rows.column(0), 0),
        _ => Err(too_many_rows()),
    }
}

fn too_many_rows() -> Error {
    err!(CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression")
}

impl Compiler<'_> {
    pub(super) fn only_row(&mut self, rows: &Expr, value: &Expr) -> Result<Node> {
        let rows = self.node(rows)?;
        let value = self.node(value)?;
        Ok(Box::new(move |chunk| match arrow::compute::max(rows(chunk)?.array.as_primitive::<Int64Type>()) {
            Some(2..) => Err(too_many_rows()),
            _ => value(chunk),
        }))
    }

    pub(super) fn subplan(&mut self, SubplanCall { kind, subplan }: &SubplanCall, ty: &Type) -> Result<Node> {
        let runner = self.bindings.subplan(subplan, &|id| self.position(id))?;
        let answer: fn(&RecordBatch) -> Result<Value> = match kind {
            SubqueryKind::Scalar => scalar,
            SubqueryKind::Exists => |rows| Ok((rows.num_rows() > 0).into()),
            SubqueryKind::Array => |rows| Ok(Value::all(rows.column(0))?.into()),
            SubqueryKind::Any(test) => return self.any_row(runner, &subplan.plan.columns, test),
        };
        let layout = ty.layout();
        if !runner.is_correlated() {
            let value = OnceLock::new();
            return Ok(Box::new(move |_| {
                value
                    .get_or_init(|| answer(&runner.rows_for(&[], 0)?)?.to_array(&layout))
                    .clone()
                    .map(Operand::constant)
            }));
        }
        self.has_wide_answers |= !layout.is_primitive() && *ty != Type::Bool;
        Ok(Box::new(move |chunk| {
            let answers = (0..chunk.rows).map(|row| answer(&runner.rows_for(chunk.columns, row)?));
            Ok(Operand::column(Value::array(&layout, &answers.collect::<Result<Vec<_>>>()?)?))
        }))
    }

    fn any_row(&mut self, runner: Box<dyn SubplanRunner>, inner: &[Var], test: &Expr) -> Result<Node> {
        let inner_ids: VarSet = inner.iter().map(|column| column.id).collect();
        if let ExprKind::Compare(Comparison::Equal, value, member) = &test.kind
            && !runner.is_correlated()
            && !member.is_volatile()
            && member.free_vars().is_subset(&inner_ids)
            && value.free_vars().is_disjoint(&inner_ids)
        {
            let member = Evaluator::compile(member, inner, self.context, self.bindings)?;
            return self.hashed_subplan(runner, value, member);
        }
        let test = self.with_locals(inner, |compiler| compiler.branch(test))?;
        Ok(Box::new(move |chunk| {
            let any = |row: usize| {
                chunk.context.cancel.check()?;
                let inner = runner.rows_for(chunk.columns, row)?;
                let rows = inner.num_rows();
                if rows == 0 {
                    return Ok(Some(false));
                }
                let mut columns = test.columns_at(chunk, &vec![row as u32; rows])?;
                columns.extend(inner.columns().iter().cloned().map(Vector::Flat));
                let results = (test.node)(Chunk { columns: &columns, rows, context: chunk.context })?.array;
                let found = results.as_boolean().true_count() > 0;
                Ok((found || results.null_count() == 0).then_some(found))
            };
            Ok(boolean((0..chunk.rows).map(any).collect::<Result<BooleanArray>>()?, false))
        }))
    }

    /// `value IN (subquery)`, with the subquery's rows put in a hash set once.
    fn hashed_subplan(
        &mut self,
        runner: Box<dyn SubplanRunner>,
        value: &Expr,
        member: Evaluator,
    ) -> Result<Node> {
        let value = self.key(value)?;
        let members = OnceLock::new();
        Ok(Box::new(move |chunk| {
            let members = members.get_or_init(|| -> Result<_> {
                let rows = runner.rows_for(&[], 0)?;
                let mut memory = chunk.context.memory.budget(1).reserve();
                memory.grow(batch_bytes(&rows) + rows.num_rows() * MEMBER_OVERHEAD_BYTES)?;
                Ok((KeySet::new(&member.keys(&rows.into())?)?, memory))
            });
            let (members, _) = members.as_ref().map_err(Clone::clone)?;
            let value = value(chunk)?;
            Ok(boolean(members.contains(&value.array)?, value.constant))
        }))
    }
}
