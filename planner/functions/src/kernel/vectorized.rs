//! Loops without branches over fixed-width arguments, which the compiler can vectorise. They compute every
//! slot, those of NULLs included, so the function must not panic on any value.

use arrow::array::ArrayRef;
use seine_types::Result;

use super::{Argument, Invocation, Native, Output};

/// One fixed-width argument, or a pair of them.
pub trait FixedWidth: Sized {
    /// The results, unless one is flagged.
    fn compute_all<R: Native>(call: &Invocation<'_>, compute: impl Fn(Self) -> (R, bool)) -> Option<Vec<R>>;
}

impl<A: Native> FixedWidth for A {
    #[inline]
    fn compute_all<R: Native>(call: &Invocation<'_>, compute: impl Fn(A) -> (R, bool)) -> Option<Vec<R>> {
        collect(A::slice(&call.arguments[0].array).iter().map(|&a| compute(a)))
    }
}

impl<A: Native, B: Native> FixedWidth for (A, B) {
    #[inline]
    fn compute_all<R: Native>(call: &Invocation<'_>, compute: impl Fn(Self) -> (R, bool)) -> Option<Vec<R>> {
        let left = &call.arguments[0];
        let right = &call.arguments[1];
        match (A::slice(&left.array), B::slice(&right.array)) {
            (&[a], all) if left.constant => collect(all.iter().map(|&b| compute((a, b)))),
            (all, &[b]) if right.constant => collect(all.iter().map(|&a| compute((a, b)))),
            (left, right) => collect(left.iter().zip(right).map(|(&a, &b)| compute((a, b)))),
        }
    }
}

#[inline]
fn collect<R: Native>(outcomes: impl ExactSizeIterator<Item = (R, bool)>) -> Option<Vec<R>> {
    let mut results = vec![R::default(); outcomes.len()];
    let mut any_flagged = false;
    for (slot, (result, flagged)) in results.iter_mut().zip(outcomes) {
        *slot = result;
        any_flagged |= flagged;
    }
    (!any_flagged).then_some(results)
}

impl<'a> Invocation<'a> {
    /// [`Self::map`] for a function that cannot fail.
    #[inline]
    pub fn map_infallible<A: FixedWidth, R: Native>(&self, compute: impl Fn(A) -> R) -> Result<ArrayRef> {
        let results = A::compute_all(self, |arguments| (compute(arguments), false));
        Ok(R::array(results.unwrap_or_default(), self.nulls(), self.result))
    }

    /// [`Self::map`] with a fast path. `fast` gives a result and a flag that it may be wrong, as
    /// `overflowing_add` does. If any row is flagged, `exact` computes the batch again.
    #[inline]
    pub fn map_flagged<A: FixedWidth + Argument<'a>, R: Native + Output>(
        &'a self,
        fast: impl Fn(A) -> (R, bool),
        exact: &dyn Fn(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        match A::compute_all(self, fast) {
            Some(results) if results.len() == self.rows => Ok(R::array(results, self.nulls(), self.result)),
            _ => self.map(exact),
        }
    }
}
