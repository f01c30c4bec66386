//! Aggregate and window functions.
//!
//! Each aggregate is a fold: a state, a way to add rows to it, and a way to combine two states.
//! That is all that grouping, parallel work, spilling and window frames need, so one definition
//! serves them all. DISTINCT and ORDER BY wrap any fold in another, which sorts its rows first.

mod collect;
mod count;
mod exact;
mod extreme;
mod fold;
mod geometry;
mod ordered_set;
mod percentile;
mod phase;
mod scratch;
mod sorted;
mod statistics;
mod sum;
mod window;

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::compute::SortOptions;
use seine_types::{EvalContext, Result, Type};

pub use extreme::MEMBER;
pub use fold::{Accumulator, Groups, MovedStates};
pub use ordered_set::MOST_FREQUENT;
pub use phase::Phase;
pub use scratch::ScratchPages;
pub use window::{WindowFunction, WindowKind, WindowOnlyFunction, WindowOnlyHandle};

use crate::{Handle, Refine, Signature};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateKind {
    Plain,
    /// Needs WITHIN GROUP. The first `direct` parameters are outside it, and the rest inside.
    OrderedSet {
        direct: usize,
    },
    /// Needs WITHIN GROUP, with as many direct arguments as ordered ones, each pair of one type.
    Hypothetical,
}

/// Marks a built-in aggregate that some rewrite recognises. A column's statistics can answer `Count`, `Min`
/// and `Max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateTag {
    Count,
    Sum,
    Average,
    Min,
    Max,
    ArrayAgg,
    Mode,
    AnyValue,
}

pub type AggregateHandle = Handle<AggregateFunction>;

type StartAccumulator = Box<dyn Fn(&Arc<Instance>) -> Result<Box<dyn Accumulator>> + Send + Sync>;

pub struct AggregateFunction {
    pub name: &'static str,
    /// `count(*)` is the overload without parameters.
    pub signature: Signature,
    pub refine: Option<Refine>,
    pub kind: AggregateKind,
    /// The order of its rows does not bear on the result, but for rounding and for the choice among equal values.
    pub ignores_order: bool,
    /// Its state holds every row, so partial aggregation saves nothing.
    pub keeps_rows: bool,
    pub tag: Option<AggregateTag>,
    pub is_postgis: bool,
    start: StartAccumulator,
}

/// Sorted by name.
static AGGREGATES: LazyLock<Vec<AggregateHandle>> = LazyLock::new(|| {
    let mut registry = AggregateRegistry::default();
    collect::declare(&mut registry);
    count::declare(&mut registry);
    extreme::declare(&mut registry);
    let first_of_postgis = registry.0.len();
    geometry::declare(&mut registry);
    registry.0[first_of_postgis..].iter_mut().for_each(|function| function.is_postgis = true);
    ordered_set::declare(&mut registry);
    percentile::declare(&mut registry);
    statistics::declare(&mut registry);
    sum::declare(&mut registry);
    registry.0.sort_by_key(|function| function.name);
    Handle::numbered(registry.0)
});

impl AggregateFunction {
    fn new(name: &'static str, signature: &str, start: StartAccumulator) -> Self {
        Self {
            name,
            signature: Signature::parse(signature),
            refine: None,
            kind: AggregateKind::Plain,
            ignores_order: false,
            keeps_rows: false,
            tag: None,
            is_postgis: false,
            start,
        }
    }

    fn ignores_order(&mut self) -> &mut Self {
        self.ignores_order = true;
        self
    }

    fn keeps_rows(&mut self) -> &mut Self {
        self.keeps_rows = true;
        self
    }

    fn tag(&mut self, tag: AggregateTag) -> &mut Self {
        self.tag = Some(tag);
        self
    }

    /// The overloads of a built-in function, in the order of their declaration.
    pub fn tagged(tag: AggregateTag) -> impl Iterator<Item = &'static AggregateHandle> {
        AGGREGATES.iter().filter(move |function| function.tag == Some(tag))
    }

    /// The built-in functions of this name.
    pub fn overloads(name: &str) -> &'static [AggregateHandle] {
        let start = AGGREGATES.partition_point(|function| function.name < name);
        let end = AGGREGATES.partition_point(|function| function.name <= name);
        &AGGREGATES[start..end]
    }

    pub fn all() -> &'static [AggregateHandle] {
        &AGGREGATES
    }
}

impl fmt::Debug for AggregateFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[derive(Default)]
struct AggregateRegistry(Vec<AggregateFunction>);

impl AggregateRegistry {
    fn add(
        &mut self,
        name: &'static str,
        signature: &str,
        fold: impl fold::Fold + Clone + Sync,
    ) -> &mut AggregateFunction {
        self.add_custom(name, signature, Box::new(move |call| Ok(fold::start(fold.clone(), call))))
    }

    fn add_custom(
        &mut self,
        name: &'static str,
        signature: &str,
        start: StartAccumulator,
    ) -> &mut AggregateFunction {
        let position = self.0.len();
        self.0.push(AggregateFunction::new(name, signature, start));
        &mut self.0[position]
    }
}

/// One call of an aggregate, ready to run. Its input columns are the arguments' values, and then
/// those of `order`.
#[derive(Clone, Debug)]
pub struct Instance {
    pub function: AggregateHandle,
    pub arguments: Vec<Type>,
    pub order: Vec<(Type, SortOptions)>,
    pub distinct: bool,
    pub phase: Phase,
    pub result: Type,
    pub context: Arc<EvalContext>,
    pub scratch: Arc<ScratchPages>,
}

impl Instance {
    /// An accumulator with no groups yet.
    pub fn start(self: &Arc<Self>) -> Result<Box<dyn Accumulator>> {
        let sorts = self.function.kind == AggregateKind::Plain && (self.distinct || !self.order.is_empty());
        match self.function.tag {
            _ if self.phase != Phase::Whole => phase::start(self),
            Some(AggregateTag::Count) if self.distinct => Ok(fold::start(count::CountDistinct, self)),
            _ if sorts => sorted::start(self, |call| (call.function.start)(call)),
            _ => (self.function.start)(self),
        }
    }
}
