//! The plan node of a spatial join.

use seine_geometry::{Metric, Predicate};
use serde::{Deserialize, Serialize};

use crate::{Expr, JoinKind, Plan, SortKey};

/// Joins each probe row to the candidate rows that pass `on`, or to the nearest of them.
///
/// `kind`, `on` and `nearest` say what the answer is. The other fields follow from those, and tell
/// the search which pairs are worth testing. The columns are the probes', then the candidates'.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spatial<Input = Plan> {
    /// Never `Full`. The probes are the left side.
    pub kind: JoinKind,
    pub probes: Input,
    /// Uses no column of the probes.
    pub candidates: Input,
    pub on: Expr,
    pub nearest: Option<Ranking>,
    /// The probe's and the candidate's: two or three float8 coordinates, or with a metric, one shape.
    /// An as-of join has none.
    pub axes: Vec<(Expr, Expr)>,
    pub metric: Option<Metric>,
    /// A term of `on`, by its position, that a search among shapes can decide by itself.
    pub relation: Option<(usize, Relation)>,
    pub radius: Option<Radius>,
    /// A probe's key and a candidate's, which `on` holds equal.
    pub groups: Vec<(Expr, Expr)>,
    /// Whether `on` asks for more than the radius and the groups.
    pub is_filtered: bool,
    /// Squared distances that are this close may be equal in the query's own types.
    pub resolution: f64,
    /// Candidates' coordinates that are smaller than this stay distinct as float8.
    pub exact_below: f64,
    /// Distances that differ by this much may tie in the ranking, which rounds them.
    pub step: f64,
    pub narrowing: Option<Narrowing>,
}

impl Spatial {
    /// Joins each probe to its first matches in an order of the candidates alone.
    pub fn as_of(kind: JoinKind, probes: Plan, candidates: Plan, on: Expr, ranking: Ranking) -> Self {
        Self {
            kind,
            probes,
            candidates,
            on,
            nearest: Some(ranking),
            axes: Vec::new(),
            metric: None,
            relation: None,
            radius: None,
            groups: Vec::new(),
            is_filtered: true,
            resolution: 0.0,
            exact_below: 0.0,
            step: 0.0,
            narrowing: None,
        }
    }

    /// The ranking, if it is an as-of join.
    pub fn as_of_ranking(&self) -> Option<&Ranking> {
        self.nearest.as_ref().filter(|_| self.axes.is_empty())
    }

    /// The join as a physical plan holds it, which keeps a node's inputs apart.
    pub fn without_inputs(&self) -> Spatial<()> {
        Spatial {
            kind: self.kind,
            probes: (),
            candidates: (),
            on: self.on.clone(),
            nearest: self.nearest.clone(),
            axes: self.axes.clone(),
            metric: self.metric,
            relation: self.relation,
            radius: self.radius.clone(),
            groups: self.groups.clone(),
            is_filtered: self.is_filtered,
            resolution: self.resolution,
            exact_below: self.exact_below,
            step: self.step,
            narrowing: self.narrowing,
        }
    }
}

/// The query's distance multiplies one difference by the cosine of an angle that lies between the probe's and the
/// candidate's coordinates on another axis, as it would a difference of longitudes by the cosine of a latitude.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Narrowing {
    /// The axis that gives the angle.
    pub axis: usize,
    pub radians_per_unit: f64,
}

/// ORDER BY, OFFSET and LIMIT among each probe's pairs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    /// Without any keys, any pairs will do.
    pub order: Vec<SortKey>,
    /// Whether the first key is the distance, ascending, with nulls last. If not, there is a radius.
    pub is_by_distance: bool,
    pub offset: usize,
    /// At least 1.
    pub count: usize,
    pub ties: bool,
    /// Tests the pairs that are left. Unlike `on`, it lets no farther pair take a failed one's place.
    pub after: Expr,
    /// Ranks the pairs that are then left once more. It has no further ranking itself.
    pub then: Option<Box<Ranking>>,
}

impl Ranking {
    /// The first pairs in an order that starts with the distance.
    pub fn nearest(order: Vec<SortKey>, count: usize, ties: bool) -> Self {
        Self { order, is_by_distance: true, offset: 0, count, ties, after: Expr::boolean(true), then: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Radius {
    /// A float8 that uses no column of the candidates.
    pub limit: Expr,
    /// Whether it limits the squared distance.
    pub is_squared: bool,
}

/// What two shapes must have to do with each other. None holds of shapes beyond the radius.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Relation {
    /// Of the probe and the candidate, in that order.
    Holds(Predicate),
    /// At least one of these holds, in the plane. The last may be repeated.
    HoldsAny([Predicate; 4]),
    /// `&&`, which rounds the boxes outwards first.
    BoxesOverlap,
    /// `ST_DWithin` or `ST_3DDWithin`.
    WithinRadius,
}

impl Relation {
    /// `None` if they are too many.
    pub fn any_of(predicates: &[Predicate]) -> Option<Self> {
        let mut padded = [*predicates.last()?; 4];
        padded.get_mut(..predicates.len())?.copy_from_slice(predicates);
        Some(Self::HoldsAny(padded))
    }

    /// Whether it asks how shapes lie, which no distance between points can tell.
    pub fn tests_shapes(self) -> bool {
        self != Self::WithinRadius
    }
}
