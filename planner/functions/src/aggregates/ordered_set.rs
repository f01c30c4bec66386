//! WITHIN GROUP: the mode, and the rank that a row would have.
//!
//! Direct arguments arrive as columns like any other, and are the same throughout a group.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use foldhash::HashSet;
use seine_types::memory::value_bytes;
use seine_types::{Result, Type, Value};
use serde::{Deserialize, Serialize};

use super::collect::Collect;
use super::fold::{self, Fold, Groups};
use super::{
    AggregateFunction, AggregateKind, AggregateRegistry, AggregateTag, Instance, WindowKind, sorted,
};
use crate::{AggregateHandle, CatalogId, Handle, key_layout, keys};

pub(super) fn declare(registry: &mut AggregateRegistry) {
    let start = |call: &Arc<Instance>| sorted::start(call, |call| Ok(fold::start(Collect(mode), call)));
    registry.add_custom("mode", "anyelement -> anyelement", Box::new(start)).tag(AggregateTag::Mode).kind =
        AggregateKind::OrderedSet { direct: 0 };
    let ranks = [
        ("rank", "any... -> int8", WindowKind::Rank),
        ("dense_rank", "any... -> int8", WindowKind::DenseRank),
        ("percent_rank", "any... -> float8", WindowKind::PercentRank),
        ("cume_dist", "any... -> float8", WindowKind::CumeDist),
    ];
    for (name, signature, kind) in ranks {
        registry.add(name, signature, Hypothetical(kind)).kind = AggregateKind::Hypothetical;
    }
}

/// Of equally frequent values, the first in the order.
fn mode(call: &Instance, mut values: Vec<Value>) -> Result<Value> {
    values.retain(|value| !value.is_null());
    let ty: &Type = &call.arguments[0];
    let runs = arrow::compute::partition(&[keys(ty, &Value::array(&ty.layout(), &values)?, &call.context)?])?
        .ranges();
    Ok(runs.iter().rev().max_by_key(|run| run.len()).map_or(Value::Null, |run| values[run.start].clone()))
}

/// The mode of distinct values that have been counted: the counts are its last column. No plan names it.
pub static MOST_FREQUENT: LazyLock<AggregateHandle> = LazyLock::new(|| {
    let start = |call: &Arc<Instance>| {
        let is_descending = call.order.iter().any(|(_, options)| options.descending);
        Ok(fold::start(MostFrequent { is_descending }, call))
    };
    let mut function = AggregateFunction::new("mode", "anyelement -> anyelement", Box::new(start));
    function.kind = AggregateKind::OrderedSet { direct: 0 };
    Handle::new(CatalogId(AggregateFunction::all().len()), function)
});

struct MostFrequent {
    is_descending: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Candidate {
    count: i64,
    key: Value,
    value: Value,
}

impl MostFrequent {
    fn beats(&self, count: i64, key: &Value, best: &Option<Candidate>) -> bool {
        best.as_ref().is_none_or(|best| {
            count > best.count || count == best.count && (*key < best.key) != self.is_descending
        })
    }
}

impl Fold for MostFrequent {
    type State = Option<Candidate>;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Self::State],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let keys = call.keys(columns, 0)?;
        let counts = columns[columns.len() - 1].as_primitive::<Int64Type>().values();
        for (row, group) in groups.valid(keys.nulls()) {
            let best = &mut states[group];
            let count = counts[row];
            if best.as_ref().is_some_and(|best| best.count > count) {
                continue;
            }
            let key = Value::at(&keys, row)?;
            if self.beats(count, &key, best) {
                *best = Some(Candidate { count, key, value: Value::at(&columns[0], row)? });
            }
        }
        Ok(())
    }

    fn combine(&self, best: &mut Self::State, later: &Self::State) -> Result<()> {
        if later.as_ref().is_some_and(|later| self.beats(later.count, &later.key, best)) {
            best.clone_from(later);
        }
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Self::State>) -> Result<ArrayRef> {
        call.results(&mut states.into_iter().map(|best| Ok(best.map(|best| best.value).into())))
    }

    fn heap_bytes(best: &Self::State) -> usize {
        best.as_ref().map_or(0, |best| value_bytes(&best.key) + value_bytes(&best.value))
    }
}

/// Needs no sort: it counts the rows on each side of the hypothetical one.
#[derive(Clone)]
struct Hypothetical(WindowKind);

#[derive(Default, Serialize, Deserialize)]
struct Standing {
    rows: i64,
    before: i64,
    tied: i64,
    /// Kept only for the dense rank.
    keys_before: HashSet<Vec<u8>>,
}

impl Fold for Hypothetical {
    type State = Standing;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Standing],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let width = call.order.len();
        let fields =
            call.order.iter().map(|(ty, options)| SortField::new_with_options(key_layout(ty), *options));
        let converter = RowConverter::new(fields.collect())?;
        let all = (0..2 * width).map(|argument| call.keys(columns, argument)).collect::<Result<Vec<_>>>()?;
        let supposed = converter.convert_columns(&all[..width])?;
        let real = converter.convert_columns(&all[width..])?;
        for (row, group) in groups.valid(None) {
            let standing = &mut states[group];
            let ordering = real.row(row).cmp(&supposed.row(row));
            standing.rows += 1;
            standing.before += i64::from(ordering.is_lt());
            standing.tied += i64::from(ordering.is_eq());
            if ordering.is_lt() && self.0 == WindowKind::DenseRank {
                standing.keys_before.insert(real.row(row).data().to_vec());
            }
        }
        Ok(())
    }

    fn combine(&self, standing: &mut Standing, later: &Standing) -> Result<()> {
        standing.rows += later.rows;
        standing.before += later.before;
        standing.tied += later.tied;
        standing.keys_before.extend(later.keys_before.iter().cloned());
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Standing>) -> Result<ArrayRef> {
        call.results(&mut states.into_iter().map(|Standing { rows, before, tied, keys_before }| {
            Ok(match self.0 {
                WindowKind::DenseRank => (keys_before.len() as i64 + 1).into(),
                WindowKind::PercentRank => (before as f64 / rows.max(1) as f64).into(),
                WindowKind::CumeDist => ((before + tied + 1) as f64 / (rows + 1) as f64).into(),
                _ => (before + 1).into(),
            })
        }))
    }

    fn heap_bytes(standing: &Standing) -> usize {
        standing.keys_before.capacity() * 2 * size_of::<Vec<u8>>()
    }
}
