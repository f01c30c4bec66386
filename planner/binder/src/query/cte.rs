//! Common table expressions (WITH).
//!
//! A CTE is bound once, and each reference to it becomes a `CteScan`. When the enclosing query is bound, the
//! scans are counted: a CTE that is read once is inlined, and any other is materialized once for all readers.

use seine_parser::syntax::{self, CteBody, QualifiedName, QueryBody, SetOperator, With};
use seine_plan::{CteId, Expr, ExprKind, Plan, Var};
use seine_types::{Result, bail, err};

use super::search_cycle;
use crate::expression::coerce::UnknownLiterals;
use crate::materialized::MaterializedRows;
use crate::scope::cte::{BoundCte, Cte, CteState};
use crate::scope::{Binder, BoundQuery, Column, RangeEntry};
use crate::steps::Step;

impl Binder<'_> {
    pub(crate) fn with_ctes(
        &mut self,
        with: Option<&With>,
        bind: impl FnOnce(&mut Self) -> Result<BoundQuery>,
    ) -> Result<BoundQuery> {
        let Some(with) = with else { return bind(self) };
        let first = self.ctes.len();
        let output = self.declare_ctes(with, false).and_then(|()| bind(self));
        let definitions = self.take_definitions(first);
        let mut output = output?;
        for (_, BoundCte { id, output: definition, materialized, write: _ }) in definitions {
            if let Some(definition) = definition
                && let Some(definition) = inline(id, definition.plan, materialized, &mut [&mut output.plan])
            {
                output.plan =
                    Plan::With { id, definition: Box::new(definition), body: Box::new(output.plan) };
            }
        }
        Ok(output)
    }

    /// Turns the CTEs of a data-modifying statement into steps. The steps and `plans` run one after another,
    /// so a CTE that several of them read is materialized first.
    pub(crate) fn ctes_to_steps(&mut self, mut plans: Vec<&mut Plan>) {
        let mut steps: Vec<Step> = Vec::new();
        for (name, BoundCte { id, output, write, materialized }) in self.take_definitions(0) {
            let mut readers: Vec<&mut Plan> = plans.iter_mut().map(|plan| &mut **plan).collect();
            readers.extend(steps.iter_mut().flat_map(Step::plans_mut));
            if let Some(plan) = output.and_then(|output| inline(id, output.plan, materialized, &mut readers))
            {
                readers.retain_mut(|reader| count_scans(id, &mut [&mut **reader]) > 0);
                if let [reader] = &mut readers[..]
                    && plan.contains(&Expr::declares_effect)
                {
                    // It stays in its only reader, so that its side effects happen as that reader pulls rows.
                    **reader = Plan::With { id, definition: Box::new(plan), body: Box::new(reader.take()) };
                } else {
                    let rows = MaterializedRows::new(&name, self.context);
                    each_scan(id, &mut readers, &mut |scan| *scan = rows.scan(scan.columns()));
                    steps.push(Step::Materialize { plan: Box::new(plan), rows });
                }
            }
            steps.extend(write.map(|write| Step::Write(Box::new(write))));
        }
        steps.reverse();
        self.effects.steps = steps;
    }

    /// Takes the CTEs from `first` on out of scope, but leaves them for [`Self::ctes_to_steps`].
    pub(crate) fn hide_ctes(&mut self, first: usize) {
        self.ctes[first..].iter_mut().for_each(|cte| cte.name.clear());
    }

    /// Removes the CTEs from `first` on, and returns them so that each comes before those that it reads.
    fn take_definitions(&mut self, first: usize) -> Vec<(String, BoundCte)> {
        let bound = self.ctes.drain(first..).filter_map(|cte| match cte.state {
            CteState::Bound(definition) => Some((cte.name, *definition)),
            _ => None,
        });
        let mut definitions: Vec<_> = bound.collect();
        definitions.sort_by_key(|(_, definition)| std::cmp::Reverse(definition.id.0));
        definitions
    }

    pub(crate) fn declare_ctes(&mut self, with: &With, top_level: bool) -> Result<()> {
        let With { recursive, ctes } = with;
        crate::scope::check_plan_parts(self.ctes.len() + ctes.len(), "WITH queries")?;
        for (i, syntax::Cte { name, body, .. }) in ctes.iter().enumerate() {
            if ctes[..i].iter().any(|earlier| earlier.name.text == name.text) {
                let error = err!(DUPLICATE_ALIAS, "WITH query name \"{name}\" specified more than once");
                return Err(error.at(name.span.start));
            }
            if !top_level && matches!(body, CteBody::Change(_)) {
                let message = "WITH clause containing a data-modifying statement must be at the top level";
                return Err(err!(FEATURE_NOT_SUPPORTED, "{message}").at(name.span.start));
            }
        }
        let first = self.ctes.len();
        if *recursive {
            let unbound = |cte: &syntax::Cte| Cte {
                name: cte.name.text.clone(),
                state: CteState::Unbound { wanted: false },
            };
            self.ctes.extend(ctes.iter().map(unbound));
            return (0..ctes.len())
                .try_for_each(|position| self.define_in_any_order(ctes, first, &mut vec![position]));
        }
        for cte in ctes {
            let state = self.define(cte, None)?;
            self.ctes.push(Cte { name: cte.name.text.clone(), state });
        }
        Ok(())
    }

    /// Under RECURSIVE, a CTE may read a later one. Binding it then fails, and is retried once that one is
    /// bound, which binds them in topological order. `waiting` is the stack of CTEs to bind.
    fn define_in_any_order(
        &mut self,
        ctes: &[syntax::Cte],
        first: usize,
        waiting: &mut Vec<usize>,
    ) -> Result<()> {
        while let Some(&position) = waiting.last() {
            let place = first + position;
            if matches!(self.ctes[place].state, CteState::Bound(_)) {
                waiting.pop();
                continue;
            }
            let error = match self.define(&ctes[position], Some(place)) {
                Ok(state) => {
                    self.ctes[place].state = state;
                    continue;
                }
                Err(error) => error,
            };
            self.ctes[place].state = CteState::Unbound { wanted: false };
            let wanted = self.ctes[first..].iter_mut().position(|cte| match &mut cte.state {
                CteState::Unbound { wanted } => std::mem::take(wanted),
                _ => false,
            });
            match wanted {
                Some(wanted) if !waiting.contains(&wanted) => waiting.push(wanted),
                _ => return Err(error),
            }
        }
        Ok(())
    }

    /// `place` is the CTE's own position in scope, if it may refer to itself.
    fn define(&mut self, cte: &syntax::Cte, place: Option<usize>) -> Result<CteState> {
        let syntax::Cte { name, columns, materialized, body, search: _, cycle: _ } = cte;
        if let Some(place) = place {
            self.ctes[place].state = CteState::Unreferenceable(
                "does not have the form non-recursive-term UNION [ALL] recursive-term",
            );
        }
        let (mut output, write) = match body {
            CteBody::Change(change) => {
                search_cycle::refuse(cte)?;
                let (write, output) = self.nested_change(change)?;
                (output, Some(write))
            }
            CteBody::Query(query) => match (place, &query.body) {
                (Some(place), QueryBody::SetOperation { operator: SetOperator::Union, all, inputs }) => {
                    let bind = |binder: &mut Self| binder.recursive_union(cte, place, query, *all, inputs);
                    (Some(self.with_ctes(query.with.as_ref(), bind)?), None)
                }
                _ => {
                    search_cycle::refuse(cte)?;
                    (Some(self.query(query, UnknownLiterals::AsText)?), None)
                }
            },
        };
        if let Some(output) = &mut output {
            rename(&mut output.columns, name, columns)?;
        }
        let materialized = *materialized == Some(true);
        Ok(CteState::Bound(Box::new(BoundCte { id: self.new_cte_id(), output, write, materialized })))
    }

    pub(crate) fn new_cte_id(&mut self) -> CteId {
        self.cte_count += 1;
        CteId(self.cte_count)
    }

    pub(crate) fn vars_for(&mut self, columns: &[Column]) -> Vec<Var> {
        columns.iter().map(|column| self.vars.fresh(&column.name, column.expr.ty.clone())).collect()
    }

    pub(crate) fn cte_reference(&mut self, name: &QualifiedName) -> Result<Option<(Plan, RangeEntry)>> {
        let visible =
            self.ctes.iter_mut().rev().find(|cte| name.schema.is_none() && cte.name == name.name.text);
        let Some(cte) = visible else { return Ok(None) };
        let (id, mut columns) = match &mut cte.state {
            CteState::Unbound { wanted } => {
                *wanted = true;
                bail!(FEATURE_NOT_SUPPORTED, "mutual recursion between WITH items is not implemented")
            }
            CteState::Unreferenceable(reason) => {
                bail!(INVALID_RECURSION, "recursive query \"{name}\" {reason}")
            }
            CteState::InRecursiveTerm(id, columns) => (*id, columns.clone()),
            CteState::Bound(definition) => match &definition.output {
                Some(output) => (definition.id, output.columns.clone()),
                None => {
                    bail!(FEATURE_NOT_SUPPORTED, "WITH query \"{name}\" does not have a RETURNING clause")
                }
            },
        };
        let vars = self.vars_for(&columns);
        columns.iter_mut().zip(&vars).for_each(|(column, var)| column.expr = var.expr());
        Ok(Some((Plan::CteScan { id, columns: vars }, RangeEntry::named(&name.name.text, columns))))
    }
}

pub(crate) fn rename(columns: &mut [Column], cte: &syntax::Name, names: &[syntax::Name]) -> Result<()> {
    if names.len() > columns.len() {
        let available = columns.len();
        let specified = names.len();
        return Err(err!(
            INVALID_COLUMN_REFERENCE,
            "WITH query \"{cte}\" has {available} columns available but {specified} columns specified"
        )
        .at(cte.span.start));
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(&name.text));
    Ok(())
}

/// Inlines a definition at its only scan, or drops it if it has none. Returns it if it must be materialized.
fn inline(id: CteId, mut definition: Plan, materialized: bool, readers: &mut [&mut Plan]) -> Option<Plan> {
    match count_scans(id, readers) {
        0 => None,
        1 if !materialized && !definition.is_volatile() => {
            each_scan(id, readers, &mut |scan| {
                let sources = definition.columns().into_iter().map(|var| var.expr());
                *scan = definition.take().project(scan.columns().into_iter().zip(sources).collect());
            });
            None
        }
        _ => Some(definition),
    }
}

pub(crate) fn count_scans(id: CteId, readers: &mut [&mut Plan]) -> usize {
    let mut count = 0;
    each_scan(id, readers, &mut |_| count += 1);
    count
}

fn each_scan(id: CteId, readers: &mut [&mut Plan], visit: &mut dyn FnMut(&mut Plan)) {
    for plan in readers {
        if matches!(plan, Plan::CteScan { id: scanned, .. } if *scanned == id) {
            visit(plan);
        } else {
            plan.exprs_mut().into_iter().for_each(|expr| each_scan_in_expr(id, expr, visit));
            each_scan(id, &mut plan.inputs_mut(), visit);
        }
    }
}

fn each_scan_in_expr(id: CteId, expr: &mut Expr, visit: &mut dyn FnMut(&mut Plan)) {
    if let ExprKind::Subquery(subquery) = &mut expr.kind {
        each_scan(id, &mut [&mut subquery.plan], visit);
    }
    expr.children_mut().into_iter().for_each(|child| each_scan_in_expr(id, child, visit));
}
