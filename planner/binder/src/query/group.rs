//! Binds GROUP BY: its keys, and the grouping sets that ROLLUP, CUBE and GROUPING SETS expand to.

use seine_functions::Volatility;
use seine_parser::syntax::{self, GroupItem};
use seine_plan::{Expr, ExprKind, VarId};
use seine_types::{Result, Type, bail};

use super::order::TargetList;
use crate::expression::coerce::start_of;
use crate::expression::equivalence::equivalent;
use crate::scope::{Binder, Clause, QueryLevel};

/// PostgreSQL's limits.
const MAX_GROUPING_SETS: usize = 4096;
const MAX_CUBE_ELEMENTS: usize = 12;

/// The keys of one grouping set, as ascending positions in `Grouping::keys`.
type GroupingSet = Vec<usize>;

#[derive(Default)]
pub(crate) struct Grouping {
    pub(crate) keys: Vec<Expr>,
    /// For each key, its place in the select list, if it has one. Two places are two keys even if their
    /// expressions are equal, so a set may have one without the other.
    pub(super) targets: Vec<Option<usize>>,
    /// There is at least one set. If there is only one, it has every key.
    pub(crate) sets: Vec<GroupingSet>,
}

impl Grouping {
    /// The key that an expression is equivalent to; of several, the first in the select list. A constant
    /// matches no key, or else a constant key would replace every equal constant in the query.
    pub(super) fn key_of(&self, expr: &Expr) -> Option<usize> {
        let equal = (0..self.keys.len()).filter(|&key| equivalent(&self.keys[key], expr));
        equal.min_by_key(|&key| self.targets[key]).filter(|_| !is_constant(expr))
    }

    /// Replaces the keys that a set lacks by NULL.
    pub(super) fn null_missing_keys(&self, expr: &mut Expr, set: &GroupingSet) {
        match self.key_of(expr) {
            Some(key) if set.contains(&key) => {}
            Some(_) => *expr = Expr::null(expr.ty.clone()),
            None => {
                if let ExprKind::Subquery(subquery) = &mut expr.kind {
                    subquery.plan.substitute(&|id| {
                        let key = self.keys.iter().position(|key| key.as_var() == Some(id))?;
                        (!set.contains(&key)).then(|| Expr::null(self.keys[key].ty.clone()))
                    });
                }
                expr.children_mut().into_iter().for_each(|child| self.null_missing_keys(child, set));
            }
        }
    }

    /// Whether an expression is functionally dependent on the grouping keys, and so has one value for each
    /// group.
    pub(crate) fn determines(&self, expr: &Expr, level: &QueryLevel) -> bool {
        let own =
            |var| level.ranges.iter().flat_map(|range| &range.columns).any(|c| c.expr.as_var() == Some(var));
        self.keys.iter().any(|key| equivalent(key, expr))
            || match &expr.kind {
                ExprKind::Var(var) => !own(*var) || self.has_primary_key_for(*var, level),
                ExprKind::Subquery(_) => expr.free_vars().into_iter().all(|var| {
                    self.determines(&Expr { kind: ExprKind::Var(var), ty: Type::Unknown }, level)
                        || self.keys.iter().any(|key| key.as_var() == Some(var))
                }),
                _ => expr.children().into_iter().all(|child| self.determines(child, level)),
            }
    }

    /// Whether every set has the primary key of the table that a column is from.
    pub(super) fn has_primary_key_for(&self, column: VarId, level: &QueryLevel) -> bool {
        let in_every_set = |var: &VarId| {
            self.sets.iter().all(|set| set.iter().any(|&key| self.keys[key].as_var() == Some(*var)))
        };
        level.ranges.iter().any(|range| {
            !range.primary_key.is_empty()
                && range
                    .columns
                    .iter()
                    .map(|c| &c.expr)
                    .chain(&range.table_oid)
                    .any(|c| c.as_var() == Some(column))
                && range.primary_key.iter().all(in_every_set)
        })
    }
}

impl Binder<'_> {
    pub(crate) fn group_by(
        &mut self,
        items: &[GroupItem],
        distinct: bool,
        targets: &mut TargetList,
    ) -> Result<Grouping> {
        let mut grouping = Grouping::default();
        let mut sets = vec![GroupingSet::new()];
        for item in items {
            let factor =
                self.in_clause(Clause::GROUP_BY, |binder| binder.sets_of(item, &mut grouping, targets))?;
            if sets.len() * factor.len() > MAX_GROUPING_SETS {
                bail!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {MAX_GROUPING_SETS})");
            }
            sets = sets
                .iter()
                .flat_map(|set| factor.iter().map(move |more| [&set[..], more].concat()))
                .collect();
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        if distinct {
            sets.sort();
            sets.dedup();
        }
        Ok(Grouping { sets, ..grouping })
    }

    fn sets_of(
        &mut self,
        item: &GroupItem,
        grouping: &mut Grouping,
        targets: &mut TargetList,
    ) -> Result<Vec<GroupingSet>> {
        let mut set = |exprs: &Vec<syntax::Expr>| -> Result<GroupingSet> {
            exprs
                .iter()
                .map(|expr| self.group_key(expr, grouping, targets).map_err(|e| e.at(start_of(expr))))
                .collect()
        };
        Ok(match item {
            GroupItem::Keys(exprs) => vec![set(exprs)?],
            GroupItem::Rollup(elements) => {
                let elements = elements.iter().map(set).collect::<Result<Vec<_>>>()?;
                (0..=elements.len()).rev().map(|length| elements[..length].concat()).collect()
            }
            GroupItem::Cube(elements) => {
                if elements.len() > MAX_CUBE_ELEMENTS {
                    bail!(TOO_MANY_COLUMNS, "CUBE is limited to {MAX_CUBE_ELEMENTS} elements");
                }
                let elements = elements.iter().map(set).collect::<Result<Vec<_>>>()?;
                let subset = |mask: usize| {
                    let chosen = elements.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
                    chosen.flat_map(|(_, element)| element).copied().collect()
                };
                (0..1 << elements.len()).rev().map(subset).collect()
            }
            GroupItem::Sets(items) => {
                let mut sets = Vec::new();
                for item in items {
                    sets.append(&mut self.sets_of(item, grouping, targets)?);
                }
                sets
            }
        })
    }

    /// The position of a key, added if it is new.
    fn group_key(
        &mut self,
        expr: &syntax::Expr,
        grouping: &mut Grouping,
        targets: &mut TargetList,
    ) -> Result<usize> {
        // Unlike in ORDER BY, an input column comes before an output column of the same name.
        let is_input = match &expr.kind {
            syntax::ExprKind::Column(names) if names.len() == 1 => self.level.has_column(&names[0].text)?,
            _ => false,
        };
        let target = if is_input { None } else { self.named_target("GROUP BY", expr, targets)? };
        let (place, key) = match target {
            Some((place, target)) => {
                let used = target.free_vars();
                let aggregates = self.level.aggregates.iter().map(|(var, _)| var);
                if aggregates
                    .chain(self.level.groupings.iter().map(|call| &call.var))
                    .any(|v| used.contains(&v.id))
                {
                    bail!(GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY");
                }
                if self.level.windows.iter().any(|window| window.defines_any(&used)) {
                    bail!(WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
                }
                (Some(place), target.clone())
            }
            None => {
                let key = self.typed_expr(expr)?;
                (targets.position_of(&key), key)
            }
        };
        self.require_comparable(&key.ty, "equality")?;
        let mut known = grouping.keys.iter().zip(&grouping.targets);
        let found =
            known.position(|(other, at)| *at == place && (place.is_some() || equivalent(other, &key)));
        Ok(found.unwrap_or_else(|| {
            grouping.keys.push(key);
            grouping.targets.push(place);
            grouping.keys.len() - 1
        }))
    }
}

pub(super) fn is_constant(expr: &Expr) -> bool {
    !expr.contains(&|part| match &part.kind {
        ExprKind::Call(call) => call.function.volatility != Volatility::Immutable,
        kind => matches!(kind, ExprKind::Var(_) | ExprKind::Subquery(_)),
    })
}
