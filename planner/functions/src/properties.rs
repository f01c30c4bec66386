//! What the planner may assume of a function. Each is declared with the function, and never inferred from its
//! name, which a user's function could share.

use seine_geometry::{Metric, Predicate};
use seine_types::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    Immutable,
    /// The same throughout one statement.
    Stable,
    Volatile,
}

/// What calls in one statement may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The sequence that the first argument names, or any if there is none.
    Sequences,
    Seed,
    Settings,
    AdvisoryLocks,
    Clock,
}

/// Why the order of a function's calls matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Reads(State),
    Changes(State),
    /// Changes the seed, if one has been set.
    Draws,
}

/// When a call can raise an error for some rows and not for others. Running out of memory, or past the
/// greatest size of a value, does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallibility {
    Never,
    /// Not if its text arguments, which name a unit or a zone, are constants.
    UnlessTextIsConstant,
    /// Not if it tests one value against constants, as `name LIKE 'a%'` does.
    UnlessTestingConstants,
    Possible,
}

/// With the other arguments fixed, the result follows one argument's order, or the reverse. Ties are allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Monotonicity {
    Increasing { argument: usize },
    Decreasing { argument: usize },
}

/// The rough cost of one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    /// A few instructions.
    Low,
    /// A pass over a text, or calendar or decimal arithmetic.
    #[default]
    Medium,
    /// Parsing a document, running a regular expression or decoding a shape.
    High,
}

/// The rows of a set-returning function, from those arguments that are constants. `None` if they may be many.
pub type RowEstimate = fn(&[Option<&Value>]) -> Option<f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AngleUnit {
    Radian,
    Degree,
}

/// Marks a built-in function that some rewrite recognises. Its aliases and overloads have the same tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionTag {
    // Arithmetic on numbers.
    Add,
    Subtract,
    Multiply,
    Power,
    SquareRoot,
    Absolute,
    /// Not of integers, whose quotient is rounded.
    Divide,
    /// To a whole number or, with a second argument, to that many places, in any direction.
    Round,
    Least,
    Greatest,
    // Trigonometry.
    Radians,
    Degrees,
    Sine(AngleUnit),
    Cosine(AngleUnit),
    ArcSine(AngleUnit),
    ArcCosine(AngleUnit),
    ArcTangent2(AngleUnit),
    // Dates and times.
    /// Of two dates, times or timestamps.
    TimeDifference,
    AddInterval,
    /// `extract` and `date_part`.
    TimeField,
    PeriodsOverlap,
    // Tests of text.
    Like,
    StartsWith,
    /// `date_trunc` by the session's clock, which keeps order except where that is set back.
    TruncateTime,
    /// `array[index]`.
    ArraySubscript,
    // Sequences.
    NextValue,
    CurrentValue,
    LastValue,
    // Functions of two shapes. On the spheroid, a last argument may choose the sphere instead.
    Distance(Metric),
    WithinDistance(Metric),
    /// Of two geometries that are taken for geographies.
    DistanceOnGlobe(Metric),
    BoxesOverlap,
    /// One box holds the other.
    BoxesNest,
    /// `ST_Relate` with a pattern.
    RelatesByPattern,
    Relates(Predicate),
    /// `pg_typeof`, which the binder answers for a literal of unknown type.
    TypeOf,
    /// `pg_collation_for`, which the binder always answers, since only it knows collations.
    CollationOf,
    /// In FROM, `unnest` takes several arrays.
    Unnest,
}
