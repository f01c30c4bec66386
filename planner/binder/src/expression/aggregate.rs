//! Calls of aggregates and of `grouping()`.
//!
//! An aggregate belongs to the innermost query whose columns it names, which need not be the query
//! that it is written in.

use seine_functions::AggregateHandle;
use seine_functions::aggregates::{AggregateFunction, AggregateKind};
use seine_parser::syntax;
use seine_plan::{AggregateCall, Expr, Phase, SortKey};
use seine_types::{Result, Type, bail, err};

use super::call::{choose, fits_function};
use super::equivalence::equivalent;
use super::overload::Unresolved;
use crate::scope::pending::GroupingCall;
use crate::scope::{Binder, Clause, UseCounts};

/// `grouping()` gives a bit for each argument, in an int4.
const MAX_GROUPING_ARGUMENTS: usize = 31;

/// For each level, its use counts and the length of its `column_positions` before a call's arguments were
/// bound.
type CountsBeforeCall = Vec<(UseCounts, usize)>;

impl Binder<'_> {
    pub(crate) fn aggregate_call(&mut self, call: &syntax::FunctionCall, position: usize) -> Result<Expr> {
        let before = self.uses();
        let mut arguments = self.call_arguments(call)?;
        if fits_function(&call.name.name.text, &arguments, &self.context.functions) {
            return self.function_of(call, arguments);
        }
        let direct = arguments.len();
        let mut order = Vec::with_capacity(call.order.len());
        for item in &call.order {
            order.push(self.sort_key(item)?);
        }
        let filter = self.aggregate_filter(call)?;
        if call.distinct {
            for argument in arguments.iter().filter(|argument| argument.ty != Type::Unknown) {
                self.require_comparable(&argument.ty, "equality")?;
            }
            if !order.iter().all(|key| arguments.iter().any(|argument| equivalent(argument, &key.expr))) {
                bail!(
                    INVALID_COLUMN_REFERENCE,
                    "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
                );
            }
        }
        if call.within_group {
            // Bound again, since a subquery's variables may be defined only once.
            for item in &call.order {
                arguments.push(self.typed_expr(&item.expr)?);
            }
        }
        let (function, ty) = self.choose_aggregate(call, &mut arguments)?;
        if function.kind != AggregateKind::Plain {
            self.coerce_within_group(&function, direct, &arguments, &mut order)?;
        }
        let depth = self.owning_level(&before, "aggregate functions", position)?;
        let bound = AggregateCall {
            function: function.clone(),
            arguments,
            distinct: call.distinct,
            order,
            filter,
            phase: Phase::Whole,
        };
        let volatile = bound.arguments.iter().chain(&bound.filter).any(Expr::is_volatile);
        if let Some((var, _)) =
            self.level_at(depth).aggregates.iter().find(|(_, other)| *other == bound && !volatile)
        {
            return Ok(var.expr());
        }
        let var = self.vars.fresh(function.name, ty);
        self.level_at_mut(depth).aggregates.push((var.clone(), bound));
        Ok(var.expr())
    }

    pub(crate) fn aggregate_filter(&mut self, call: &syntax::FunctionCall) -> Result<Option<Expr>> {
        // Over a window, the filter is computed after grouping and may hold aggregates.
        let clause = Clause {
            aggregates: call.over.is_some() && self.level.clause.aggregates,
            ..Clause::plain("FILTER")
        };
        let filter = call.filter.as_ref();
        filter.map(|filter| self.in_clause(clause, |binder| binder.condition("FILTER", filter))).transpose()
    }

    /// Picks the overload, casts the arguments for it, and gives the type of its result.
    pub(crate) fn choose_aggregate(
        &mut self,
        call: &syntax::FunctionCall,
        arguments: &mut [Expr],
    ) -> Result<(AggregateHandle, Type)> {
        let name = &call.name;
        let overloads = self.context.functions.aggregates(&name.name.text);
        let names: Vec<_> = call.argument_names.iter().map(|name| name.text.as_str()).collect();
        let chosen = choose(&mut overloads.iter().map(|f| (&f.signature).into()), arguments, &names, false);
        let function = &overloads[chosen.map_err(|why| self.unresolved_function(name, arguments, why))?];
        match (function.kind, call.within_group) {
            (AggregateKind::Plain, true) => {
                bail!(
                    WRONG_OBJECT_TYPE,
                    "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP"
                )
            }
            (AggregateKind::Plain, false) if arguments.is_empty() && !call.star => {
                bail!(WRONG_OBJECT_TYPE, "{name}(*) must be used to call a parameterless aggregate function")
            }
            (AggregateKind::Plain, false) | (AggregateKind::OrderedSet { .. }, true) => {}
            (AggregateKind::Hypothetical, true) => {
                if arguments.len() != 2 * call.order.len() {
                    return Err(self.unresolved_function(name, arguments, Unresolved::NoMatch));
                }
                let (direct, ordered) = arguments.split_at_mut(call.order.len());
                for (direct, ordered) in direct.iter_mut().zip(ordered) {
                    self.coerce_to_common_type(&mut [ordered, direct], "WITHIN GROUP", |_| None)?;
                }
            }
            (_, false) => {
                bail!(WRONG_OBJECT_TYPE, "WITHIN GROUP is required for ordered-set aggregate {name}")
            }
        }
        Ok((function.clone(), self.coerce_arguments(&function.signature, function.refine, arguments)?))
    }

    fn coerce_within_group(
        &mut self,
        function: &AggregateFunction,
        direct: usize,
        arguments: &[Expr],
        order: &mut [SortKey],
    ) -> Result<()> {
        if matches!(function.kind, AggregateKind::OrderedSet { direct: wanted } if wanted != direct) {
            return Err(self.unresolved_function(&function.name, arguments, Unresolved::NoMatch));
        }
        for (key, argument) in order.iter_mut().zip(&arguments[direct..]) {
            key.expr = self.cast(key.expr.take(), &argument.ty)?;
        }
        Ok(())
    }

    pub(crate) fn grouping(&mut self, keys: &[syntax::Expr], position: usize) -> Result<Expr> {
        if keys.len() > MAX_GROUPING_ARGUMENTS {
            bail!(TOO_MANY_ARGUMENTS, "GROUPING must have at most {MAX_GROUPING_ARGUMENTS} arguments");
        }
        let before = self.uses();
        let keys = self.exprs(keys)?;
        let depth = self.owning_level(&before, "grouping operations", position)?;
        if let Some(call) = self.level_at(depth).groupings.iter().find(|call| call.arguments == keys) {
            return Ok(call.var.expr());
        }
        let var = self.vars.fresh("grouping", Type::Int4);
        self.level_at_mut(depth).groupings.push(GroupingCall { var: var.clone(), arguments: keys, position });
        Ok(var.expr())
    }

    fn uses(&self) -> CountsBeforeCall {
        self.levels().map(|level| (level.uses, level.column_positions.len())).collect()
    }

    /// Finds the level of the call whose arguments were just bound, and checks that it may be there.
    fn owning_level(&mut self, before: &CountsBeforeCall, what: &str, position: usize) -> Result<usize> {
        let innermost = self.outer.len();
        let named = |&depth: &usize| {
            let (now, (then, _)) = (self.level_at(depth).uses, before[depth]);
            now.columns > then.columns || now.aggregates > then.aggregates
        };
        let depth = (0..=innermost).rev().find(named).unwrap_or(innermost);
        if self.level.uses.windows > before[innermost].0.windows {
            bail!(GROUPING_ERROR, "aggregate function calls cannot contain window function calls");
        }
        if self.level.uses.sets > before[innermost].0.sets {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "aggregate function calls cannot contain set-returning function calls"
            );
        }
        let (uses, column_positions) = before[depth];
        let level = self.level_at_mut(depth);
        if !level.clause.aggregates {
            return Err(err!(GROUPING_ERROR, "{what} are not allowed in {}", level.clause.name).at(position));
        }
        if level.uses.aggregates > uses.aggregates {
            bail!(GROUPING_ERROR, "aggregate function calls cannot be nested");
        }
        level.uses.aggregates += 1;
        level.column_positions.truncate(column_positions);
        Ok(depth)
    }
}
