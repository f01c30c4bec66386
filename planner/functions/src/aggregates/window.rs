//! The functions that can be called with OVER.  The executor computes them.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{AggregateHandle, AggregateTag};
use crate::{Handle, Signature};

pub type WindowOnlyHandle = Handle<WindowOnlyFunction>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WindowFunction {
    /// Any plain aggregate.
    Aggregate(AggregateHandle),
    Only(WindowOnlyHandle),
}

impl WindowFunction {
    /// The first overload of a built-in function.
    pub fn builtin(kind: WindowKind) -> Self {
        let found = FUNCTIONS.iter().find(|function| function.kind == kind);
        Self::Only(found.expect("every kind of window function is declared").clone())
    }

    pub fn kind(&self) -> Option<WindowKind> {
        match self {
            Self::Aggregate(_) => None,
            Self::Only(function) => Some(function.kind),
        }
    }

    pub fn aggregate_tag(&self) -> Option<AggregateTag> {
        match self {
            Self::Aggregate(function) => function.tag,
            Self::Only(_) => None,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Aggregate(function) => function.name,
            Self::Only(function) => function.name,
        }
    }
}

/// A function that needs OVER.
pub struct WindowOnlyFunction {
    pub name: &'static str,
    pub signature: Signature,
    pub kind: WindowKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
}

/// Sorted by name.
static FUNCTIONS: LazyLock<Vec<WindowOnlyHandle>> = LazyLock::new(|| {
    const SHIFTS: &[&str] = &[
        "anyelement -> anyelement",
        "anyelement, int4 -> anyelement",
        "anycompatible, int4, anycompatible -> anycompatible",
    ];
    let declared: [(_, _, &[&str]); _] = [
        ("cume_dist", WindowKind::CumeDist, &["-> float8"]),
        ("dense_rank", WindowKind::DenseRank, &["-> int8"]),
        ("first_value", WindowKind::FirstValue, &["anyelement -> anyelement"]),
        ("lag", WindowKind::Lag, SHIFTS),
        ("last_value", WindowKind::LastValue, &["anyelement -> anyelement"]),
        ("lead", WindowKind::Lead, SHIFTS),
        ("nth_value", WindowKind::NthValue, &["anyelement, int4 -> anyelement"]),
        ("ntile", WindowKind::Ntile, &["int4 -> int4"]),
        ("percent_rank", WindowKind::PercentRank, &["-> float8"]),
        ("rank", WindowKind::Rank, &["-> int8"]),
        ("row_number", WindowKind::RowNumber, &["-> int8"]),
    ];
    let overloads = declared.into_iter().flat_map(|(name, kind, signatures)| {
        signatures.iter().map(move |text| WindowOnlyFunction {
            name,
            signature: Signature::parse(text),
            kind,
        })
    });
    Handle::numbered(overloads)
});

impl WindowOnlyFunction {
    /// The built-in functions of this name.
    pub fn overloads(name: &str) -> &'static [WindowOnlyHandle] {
        let start = FUNCTIONS.partition_point(|function| function.name < name);
        let end = FUNCTIONS.partition_point(|function| function.name <= name);
        &FUNCTIONS[start..end]
    }

    pub fn all() -> &'static [WindowOnlyHandle] {
        &FUNCTIONS
    }
}

impl fmt::Debug for WindowOnlyFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
