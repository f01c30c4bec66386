//! A recursive CTE: a UNION whose last input, the recursive term, reads the rows of the previous iteration.

use seine_parser::syntax::{self, Query, SetOperator};
use seine_plan::{CteId, Expr, JoinKind, Plan, SetKind};
use seine_types::{Result, Type, bail, err};

use super::cte::{count_scans, rename};
use super::{item_position, search_cycle};
use crate::expression::coerce::UnknownLiterals;
use crate::expression::overload::same_type;
use crate::scope::cte::CteState;
use crate::scope::{Binder, BoundQuery, Column, collation};

impl Binder<'_> {
    /// It is a plain UNION if its last input turns out not to read the CTE at `place`.
    pub(crate) fn recursive_union(
        &mut self,
        cte: &syntax::Cte,
        place: usize,
        query: &Query,
        all: bool,
        inputs: &[Query],
    ) -> Result<BoundQuery> {
        let Some((last, leading)) = inputs.split_last() else {
            bail!(INTERNAL_ERROR, "a UNION has no inputs")
        };
        self.ctes[place].state =
            CteState::Unreferenceable("must not refer to itself within its non-recursive term");
        let mut sides = self.set_operation_inputs(leading)?;
        let mut columns = sides[0].columns.clone();
        rename(&mut columns, &cte.name, &cte.columns)?;
        for (column, ty) in
            columns.iter_mut().zip(self.set_types(SetOperator::Union, all, &sides, leading)?)
        {
            column.expr = Expr::null(if ty == Type::Unknown { Type::Text } else { ty });
        }
        for (column, collation) in columns.iter_mut().zip(collation::of_set_operation(&sides, !all)?) {
            column.collation = collation;
        }
        let id = self.new_cte_id();
        let declared: Vec<_> = columns.iter().map(|column| column.expr.ty.clone()).collect();
        let mut step = self.recursive_term(cte, place, id, &mut columns, last)?;
        let types: Vec<_> = columns.iter().map(|column| column.expr.ty.clone()).collect();
        if count_scans(id, &mut [&mut step.plan]) == 0 {
            search_cycle::refuse(cte)?;
            sides.push(step);
            let union = self.set_operation(SetOperator::Union, all, sides, inputs)?;
            return self.sort_and_limit(union, query);
        }

        if !query.order.is_empty()
            || query.limit.is_some()
            || query.offset.is_some()
            || !query.locks.is_empty()
        {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "ORDER BY, LIMIT and FOR UPDATE in a recursive query are not implemented"
            );
        }
        if let Some(fault) = illegal_recursion(id, &mut step.plan) {
            let error = err!(
                INVALID_RECURSION,
                "recursive reference to query \"{}\" must not appear {fault}",
                cte.name
            );
            return Err(error.at(last.position));
        }
        collation::check_recursive_term(&cte.name, &columns, &step)?;
        let passed_on = step.columns.split_off(step.columns.len() - search_cycle::added_columns(cte).len());
        sides.push(step);
        let overall = self.set_types(SetOperator::Union, all, &sides, inputs)?;
        let differs = |&column: &usize| {
            !same_type(&types[column], &overall[column])
                || seine_types::modifier(&declared[column]) != seine_types::modifier(&types[column])
        };
        if let Some(column) = (0..types.len()).find(differs) {
            let seed = seine_types::name(&declared[column], self.context);
            let overall = self.type_name(&overall[column]);
            return Err(err!(
                DATATYPE_MISMATCH,
                "recursive query \"{}\" column {} has type {seed} in non-recursive term but type {overall} overall",
                cte.name,
                column + 1
            )
            .hint("Cast the non-recursive term's column to the overall type.")
            .at(item_position(&inputs[0], column)));
        }
        if let Some(step) = sides.last_mut() {
            step.columns.extend(passed_on);
        }
        let mut terms = Vec::with_capacity(sides.len());
        for side in sides {
            let passed_on = side.columns[types.len()..].iter().map(|column| &column.expr.ty);
            let types: Vec<_> = types.iter().chain(passed_on).cloned().collect();
            let plan = self.cast_output(side, &types)?;
            terms.push(self.add_search_cycle_columns(cte, &columns, plan)?);
        }
        let BoundQuery { plan: step, columns } = terms.remove(leading.len());
        let mut seeds: Vec<_> = terms.into_iter().map(|term| term.plan).collect();
        let seed = match seeds.len() {
            1 => seeds.remove(0),
            _ => Plan::Union { inputs: seeds, columns: self.vars_for(&columns) },
        };
        let plan = Plan::Recursive {
            id,
            seed: Box::new(seed),
            step: Box::new(step),
            all,
            columns: self.vars_for(&columns),
        };
        Ok(BoundQuery::named(plan, columns.into_iter().map(|column| (column.name, column.collation))))
    }

    /// Binds the recursive term. If it gives a column another scale or type modifier, the column's modifier
    /// is dropped and the term is bound again, until the types stop changing.
    fn recursive_term(
        &mut self,
        cte: &syntax::Cte,
        place: usize,
        id: CteId,
        columns: &mut [Column],
        term: &Query,
    ) -> Result<BoundQuery> {
        let term = search_cycle::pass_columns_through(cte, term)?;
        loop {
            let shape = Plan::CteScan { id, columns: self.vars_for(columns) };
            self.ctes[place].state =
                CteState::InRecursiveTerm(id, self.add_search_cycle_columns(cte, columns, shape)?.columns);
            let step = self.query(&term, UnknownLiterals::Keep)?;
            let mut widened = false;
            for (Column { expr: Expr { ty, .. }, .. }, given) in columns.iter_mut().zip(&step.columns) {
                if *ty != given.expr.ty && *ty != seine_types::unmodified(ty) {
                    (*ty, widened) = (seine_types::unmodified(ty), true);
                }
            }
            if !widened {
                return Ok(step);
            }
        }
    }
}

/// Checks the SQL standard's limits on a recursive reference: it must be linear and monotonic. Returns the
/// words that describe a violation.
fn illegal_recursion(id: CteId, plan: &mut Plan) -> Option<&'static str> {
    let reads = |plan: &mut Plan| count_scans(id, &mut [plan]) > 0;
    match count_scans(id, &mut [plan]) {
        0 => return None,
        1 => {}
        _ => return Some("more than once"),
    }
    if count_scans(id, &mut plan.inputs_mut()) == 0 {
        return (!matches!(plan, Plan::CteScan { .. })).then_some("within a subquery");
    }
    let fault = match plan {
        Plan::Join { kind: JoinKind::Full, .. } => Some("within an outer join"),
        Plan::Join { kind: JoinKind::Left, right, .. } => reads(right).then_some("within an outer join"),
        Plan::SetOperation { all: true, .. } => Some("within INTERSECT ALL or EXCEPT ALL"),
        Plan::SetOperation { kind: SetKind::Except, right, .. } => reads(right).then_some("within EXCEPT"),
        Plan::Aggregate(aggregate) if !aggregate.calls.is_empty() => {
            reads_directly(id, &aggregate.input).then_some("under an aggregate function")
        }
        _ => None,
    };
    fault.or_else(|| plan.inputs_mut().into_iter().find_map(|input| illegal_recursion(id, input)))
}

/// Whether the CTE is in this FROM clause itself, and not in a subquery there.
fn reads_directly(id: CteId, plan: &Plan) -> bool {
    match plan {
        Plan::CteScan { id: scanned, .. } => *scanned == id,
        Plan::Filter { .. } | Plan::Join { .. } => {
            plan.inputs().into_iter().any(|input| reads_directly(id, input))
        }
        _ => false,
    }
}
