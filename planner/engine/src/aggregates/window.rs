//! The functions that can be called with OVER. `exec::window` computes them.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::AggregateFunction;
use crate::functions::Signature;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum WindowFunction {
    /// Any plain aggregate.
    Aggregate(&'static AggregateFunction),
    Only(&'static WindowOnlyFunction),
}

impl WindowFunction {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Aggregate(function) => function.name,
            Self::Only(function) => function.name,
        }
    }
}

/// A function that needs OVER.
pub(crate) struct WindowOnlyFunction {
    pub(crate) name: &'static str,
    pub(crate) signature: Signature,
    pub(crate) kind: WindowKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowKind {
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
static FUNCTIONS: LazyLock<Vec<WindowOnlyFunction>> = LazyLock::new(|| {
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
    overloads.collect()
});

impl WindowOnlyFunction {
    pub(crate) fn overloads(name: &str) -> &'static [Self] {
        let start = FUNCTIONS.partition_point(|function| function.name < name);
        let end = FUNCTIONS.partition_point(|function| function.name <= name);
        &FUNCTIONS[start..end]
    }

    pub(crate) fn all() -> &'static [Self] {
        &FUNCTIONS
    }
}

impl PartialEq for WindowOnlyFunction {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for WindowOnlyFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
