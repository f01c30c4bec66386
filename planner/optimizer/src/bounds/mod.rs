//! Reads a join's condition as bounds that a probe row sets on the build rows' values.
//!
//! | Written | Gives |
//! |---|---|
//! | `b.x < p.y`, and so `BETWEEN` | A bound on `b.x` |
//! | `p.x - b.x < 5`, `abs(p.x - b.x) < p.d` | Bounds on sums, with the terms moved to their own sides |
//! | `OVERLAPS`, `greatest(...) < least(...)` | A bound on each end of the interval |
//! | `=`, `IS NOT DISTINCT FROM` | A key |
//! | A test of one side | A key that must be true |
//! | `OR` | An arm for each term |
//!
//! Every pair that passes the condition is within the bounds, but not the reverse: the condition still decides.

pub(crate) mod arithmetic;
mod intervals;

use seine_functions::FunctionTag;
use seine_plan::physical::{PairSearch, Quantity, SearchArm, SearchBound, SearchKey, SearchRange, SumTerm};
use seine_plan::{Comparison, Expr, ExprKind, QueryContext, VarSet, cast};
use seine_types::{Type, Value};

use arithmetic::{Linear, call, is_computed_in_real, is_number};

/// Each arm takes an index of the build side.
const MAX_ARMS: usize = 16;
/// Of the terms' magnitudes: far more than a sum loses in float8 or numeric, and in `real`.
const TOLERANCE: f64 = 1e-14;
const COARSE_TOLERANCE: f64 = 1e-6;

pub(crate) struct BoundFinder<'a> {
    pub(crate) build: &'a VarSet,
    pub(crate) probe: &'a VarSet,
    pub(crate) context: &'a QueryContext,
}

/// Something that is true of every pair that passes a term.
#[derive(Clone)]
enum Fact {
    Key(SearchKey),
    /// A key that is about one side alone.
    Guard(SearchKey),
    Bound(Quantity, SearchBound),
}

/// An OR of ANDs.
struct Alternatives(Vec<Vec<Fact>>);

impl Alternatives {
    fn unknown() -> Self {
        Self::of([])
    }

    fn of(facts: impl IntoIterator<Item = Fact>) -> Self {
        Self(vec![facts.into_iter().collect()])
    }

    /// Leaves out a term that would make more than `max_arms`.
    fn all(terms: impl Iterator<Item = Self>, max_arms: usize) -> Self {
        terms.fold(Self::unknown(), |all, term| {
            if all.0.len() * term.0.len() > max_arms {
                return all;
            }
            Self(all.0.iter().flat_map(|a| term.0.iter().map(move |b| [&a[..], b].concat())).collect())
        })
    }

    fn any(terms: impl Iterator<Item = Self>) -> Self {
        let arms: Vec<_> = terms.flat_map(|term| term.0).collect();
        let is_useful = (1..=MAX_ARMS).contains(&arms.len()) && !arms.iter().any(Vec::is_empty);
        if is_useful { Self(arms) } else { Self::unknown() }
    }
}

impl BoundFinder<'_> {
    /// `None` if the condition says nothing that a search could use.
    pub(crate) fn search(&self, condition: &Expr) -> Option<PairSearch> {
        if condition.is_volatile() {
            return None;
        }
        let Alternatives(arms) = self.alternatives(condition, false);
        let relates_sides = arms.iter().flatten().any(|fact| !matches!(fact, Fact::Guard(_)));
        relates_sides.then(|| PairSearch { arms: arms.into_iter().map(arm).collect() })
    }

    /// What the condition says without its ORs.
    pub(crate) fn single_arm(&self, condition: &Expr) -> SearchArm {
        let terms = condition.clone().into_conjuncts();
        let terms =
            terms.iter().filter(|term| !term.is_volatile()).map(|term| self.alternatives(term, false));
        arm(Alternatives::all(terms, 1).0.concat())
    }

    fn uses_build(&self, expr: &Expr) -> bool {
        !expr.free_vars().is_disjoint(self.build)
    }

    fn spans_sides(&self, expr: &Expr) -> bool {
        self.uses_build(expr) && !expr.free_vars().is_disjoint(self.probe)
    }

    /// What follows if the term is true or, with `is_negated`, false.
    fn alternatives(&self, term: &Expr, is_negated: bool) -> Alternatives {
        let each =
            |terms: &[Expr]| Vec::from_iter(terms.iter().map(|term| self.alternatives(term, is_negated)));
        match (&term.kind, is_negated) {
            (ExprKind::And(terms), false) | (ExprKind::Or(terms), true) => {
                Alternatives::all(each(terms).into_iter(), MAX_ARMS)
            }
            _ if !self.spans_sides(term) => {
                self.guard(if is_negated { term.clone().negated() } else { term.clone() })
            }
            (ExprKind::And(terms) | ExprKind::Or(terms), _) => Alternatives::any(each(terms).into_iter()),
            (ExprKind::Not(inner), _) => self.alternatives(inner, !is_negated),
            _ if term.has_subquery() => Alternatives::unknown(),
            (ExprKind::Let { var, value, body }, _) => {
                let mut body = Expr::clone(body);
                body.substitute(&|id| (id == var.id).then(|| Expr::clone(value)));
                self.alternatives(&body, is_negated)
            }
            (ExprKind::Compare(Comparison::NotDistinct, test, truth), false)
                if let Some(&Value::Bool(truth)) = truth.as_const() =>
            {
                self.alternatives(test, !truth)
            }
            (ExprKind::Compare(comparison, a, b), false) => self.comparison(*comparison, a, b),
            (ExprKind::Compare(comparison, a, b), true) => self.comparison(comparison.negated(), a, b),
            (ExprKind::Call(_), false) => match intervals::implied_by_overlaps(term, self.context) {
                Some(implied) => self.alternatives(&implied, false),
                None => Alternatives::unknown(),
            },
            _ => Alternatives::unknown(),
        }
    }

    fn guard(&self, test: Expr) -> Alternatives {
        if test.has_subquery() || test == Expr::boolean(true) {
            return Alternatives::unknown();
        }
        let always = Expr::boolean(true);
        let (build, probe) = if self.uses_build(&test) { (test, always) } else { (always, test) };
        Alternatives::of([Fact::Guard(SearchKey { build, probe, nulls_match: false })])
    }

    fn comparison(&self, comparison: Comparison, a: &Expr, b: &Expr) -> Alternatives {
        use Comparison::*;
        if !self.spans_sides(a) && !self.spans_sides(b) {
            let (comparison, build, probe) = match self.uses_build(a) {
                true => (comparison, a.clone(), b.clone()),
                false => (comparison.mirrored(), b.clone(), a.clone()),
            };
            return Alternatives::of(match comparison {
                NotEqual | Distinct => None,
                Equal | NotDistinct => {
                    Some(Fact::Key(SearchKey { build, probe, nulls_match: comparison != Equal }))
                }
                Less | LessOrEqual | Greater | GreaterOrEqual => {
                    let limit = Quantity::Exact(probe);
                    Some(Fact::Bound(Quantity::Exact(build), SearchBound { comparison, limit }))
                }
            });
        }
        match comparison {
            Less | LessOrEqual => self.at_most(a, b),
            Greater | GreaterOrEqual => self.at_most(b, a),
            Equal => Alternatives::all([self.at_most(a, b), self.at_most(b, a)].into_iter(), MAX_ARMS),
            NotEqual | Distinct | NotDistinct => Alternatives::unknown(),
        }
    }

    /// `lesser <= greater`, where an operand uses both sides.
    fn at_most(&self, lesser: &Expr, greater: &Expr) -> Alternatives {
        if let Some(implied) = intervals::implied_by_extremes(lesser, greater, &|expr| self.spans_sides(expr))
        {
            return self.alternatives(&implied, false);
        }
        let is_leaf = |expr: &Expr| !self.spans_sides(expr);
        let mut difference = Linear::of(lesser, &is_leaf);
        difference.add(-1.0, greater, &is_leaf);

        // A bound on `abs(x)` is one on `x` and one on `-x`.
        let absolute =
            difference.terms.iter().enumerate().find_map(|(position, &(factor, term))| match call(term)? {
                (FunctionTag::Absolute, [inner]) if factor > 0.0 && self.spans_sides(term) => {
                    Some((position, inner))
                }
                _ => None,
            });
        let Some((position, inner)) = absolute else {
            return Alternatives::of(self.not_positive(&difference, difference.terms.len()));
        };
        let (factor, term) = difference.terms.remove(position);
        difference.is_coarse |= is_computed_in_real(term);
        Alternatives::of([factor, -factor].into_iter().filter_map(|factor| {
            let mut sum = difference.clone();
            sum.add(factor, inner, &is_leaf);
            self.not_positive(&sum, difference.terms.len())
        }))
    }

    /// `sum <= 0`. The terms from `first_absolute` on stood under an `abs`.
    fn not_positive(&self, sum: &Linear<'_>, first_absolute: usize) -> Option<Fact> {
        let mut build = Vec::new();
        let mut probe = Vec::new();
        for (position, &(factor, value)) in sum.terms.iter().enumerate() {
            let value = Some(value).filter(|value| !self.spans_sides(value)).and_then(summable)?;
            let must_be_finite = position >= first_absolute;
            match self.uses_build(&value) {
                true => build.push(SumTerm { factor, value, must_be_finite }),
                false => probe.push(SumTerm { factor: -factor, value, must_be_finite }),
            }
        }
        // With a factor of 1, the two bounds of a band are seen to be on one value.
        let divisor = build.first()?.factor;
        build.iter_mut().chain(&mut probe).for_each(|term| term.factor /= divisor);
        let comparison = if divisor > 0.0 { Comparison::LessOrEqual } else { Comparison::GreaterOrEqual };
        let tolerance = if sum.is_coarse { COARSE_TOLERANCE } else { TOLERANCE };
        let limit = Quantity::Sum { terms: probe, tolerance };
        Some(Fact::Bound(Quantity::Sum { terms: build, tolerance }, SearchBound { comparison, limit }))
    }
}

/// The expression in a type that a [`SumTerm`] may have.
fn summable(expr: &Expr) -> Option<Expr> {
    match &expr.ty {
        Type::Numeric(_) => Some(cast::known(expr.clone(), &Type::Float8)),
        Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::TimestampTz(_) | Type::Interval(_) => {
            Some(expr.clone())
        }
        ty => is_number(ty).then(|| expr.clone()),
    }
}

fn arm(facts: Vec<Fact>) -> SearchArm {
    let mut arm = SearchArm::default();
    for fact in facts {
        match fact {
            Fact::Key(key) | Fact::Guard(key) => arm.keys.push(key),
            Fact::Bound(value, bound) => {
                let takes_more = !matches!(&value, Quantity::Sum { terms, .. } if terms.len() > 1);
                match arm.ranges.iter_mut().find(|range| takes_more && range.value == value) {
                    Some(range) => range.bounds.push(bound),
                    None => arm.ranges.push(SearchRange { value, bounds: vec![bound] }),
                }
            }
        }
    }
    arm.ranges.sort_by_key(|range| !range.is_two_sided());
    arm
}
