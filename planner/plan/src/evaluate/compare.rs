//! Comparisons and IN lists. Both work on keys, where Arrow's order is PostgreSQL's.

use arrow::array::BooleanArray;
use arrow::compute::kernels::cmp;
use arrow::compute::or_kleene;
use seine_functions::{Operand, is_own_key, keys};
use seine_types::{Result, Type, Value, err};

use super::key_set::KeySet;
use super::{Compiler, Node, boolean, into_operand, key_vector};
use crate::{Comparison, Expr, QueryContext};

/// Up to this many items, comparing with each is faster than hashing.
const SHORT_LIST_ITEMS: usize = 4;

pub(super) fn key_operand(operand: Operand, ty: &Type, context: &QueryContext) -> Result<Operand> {
    Ok(Operand { array: keys(ty, &operand.array, context)?, constant: operand.constant })
}

pub(super) fn compare_keys(comparison: Comparison, left: &Operand, right: &Operand) -> Result<BooleanArray> {
    let kernel = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
        Comparison::Distinct => cmp::distinct,
        Comparison::NotDistinct => cmp::not_distinct,
    };
    Ok(kernel(left, right)?)
}

impl Compiler<'_> {
    pub(super) fn key(&mut self, expr: &Expr) -> Result<Node> {
        if is_own_key(&expr.ty) {
            return self.node(expr);
        }
        let node = self.vector_node(expr)?;
        let ty = expr.ty.clone();
        Ok(Box::new(move |chunk| into_operand(&key_vector(&ty, &node(chunk)?, chunk.context)?)))
    }

    pub(super) fn compare(&mut self, comparison: Comparison, left: &Expr, right: &Expr) -> Result<Node> {
        let left = self.key(left)?;
        let right = self.key(right)?;
        Ok(Box::new(move |chunk| {
            let left = left(chunk)?;
            let right = right(chunk)?;
            Ok(boolean(compare_keys(comparison, &left, &right)?, left.constant && right.constant))
        }))
    }

    pub(super) fn in_list(&mut self, value: &Expr, list: &[Expr]) -> Result<Node> {
        let ty = value.ty.clone();
        let value = self.key(value)?;
        let constants: Option<Vec<&Value>> = list.iter().map(Expr::as_const).collect();
        if let Some(constants) = constants.filter(|constants| constants.len() > SHORT_LIST_ITEMS) {
            let set = KeySet::new(&keys(&ty, &Value::array(&ty.layout(), constants)?, self.context)?)?;
            return Ok(Box::new(move |chunk| {
                let value = value(chunk)?;
                Ok(boolean(set.contains(&value.array)?, value.constant))
            }));
        }
        let items = list.iter().map(|item| self.key(item)).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |chunk| {
            let value = Operand::column(value(chunk)?.expand(chunk.rows)?);
            let mut found: Option<BooleanArray> = None;
            for item in &items {
                let equal = compare_keys(Comparison::Equal, &value, &item(chunk)?)?;
                found = Some(found.map_or_else(|| Ok(equal.clone()), |found| or_kleene(&found, &equal))?);
            }
            Ok(boolean(found.ok_or_else(|| err!(INTERNAL_ERROR, "an IN list is empty"))?, false))
        }))
    }
}
