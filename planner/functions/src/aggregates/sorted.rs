//! DISTINCT and ORDER BY inside an aggregate call.
//!
//! A group's state is its rows, each as a sort key and the arguments, in Arrow's row format. At the
//! end they are sorted, freed of repeats, and fed to the real aggregate.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, SortField};
use seine_types::{Result, Type};

use super::Instance;
use super::fold::{self, Accumulator, Buffer, Fold, Groups};
use crate::{key_layout, keys};

type StartInner = Box<dyn Fn(&Arc<Instance>) -> Result<Box<dyn Accumulator>> + Send>;

pub(super) fn start(
    call: &Arc<Instance>,
    inner: impl Fn(&Arc<Instance>) -> Result<Box<dyn Accumulator>> + Send + 'static,
) -> Result<Box<dyn Accumulator>> {
    let ordered = call.order.iter().cloned().zip(call.arguments.len()..);
    let mut sort_keys: Vec<_> = ordered.map(|((ty, options), column)| (column, ty, options)).collect();
    if call.distinct {
        let ascending = SortOptions { descending: false, nulls_first: false };
        sort_keys
            .extend(call.arguments.iter().enumerate().map(|(column, ty)| (column, ty.clone(), ascending)));
    }
    let key_fields =
        sort_keys.iter().map(|(_, ty, options)| SortField::new_with_options(key_layout(ty), *options));
    let sorted = Sorted {
        keys: RowConverter::new(key_fields.collect())?,
        arguments: RowConverter::new(call.arguments.iter().map(|ty| SortField::new(ty.layout())).collect())?,
        sort_keys,
        call: call.clone(),
        inner: Box::new(inner),
    };
    Ok(fold::start(sorted, call))
}

struct Sorted {
    /// The input column of each key.
    sort_keys: Vec<(usize, Type, SortOptions)>,
    keys: RowConverter,
    arguments: RowConverter,
    call: Arc<Instance>,
    inner: StartInner,
}

fn push_part(state: &mut Buffer, part: &[u8]) {
    state.0.extend((part.len() as u32).to_le_bytes());
    state.0.extend_from_slice(part);
}

fn next_part<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    *rest = after;
    rest.split_off(..u32::from_le_bytes(*length) as usize)
}

/// A key's first bytes as a number, which settles most comparisons without reading the key.
fn with_prefix(key: &[u8]) -> (u64, &[u8]) {
    let bytes = std::array::from_fn(|position| key.get(position).copied().unwrap_or(0));
    (u64::from_be_bytes(bytes), key)
}

impl Fold for Sorted {
    type State = Buffer;

    fn update(
        &self,
        call: &Instance,
        states: &mut [Buffer],
        columns: &[ArrayRef],
        groups: Groups<'_>,
    ) -> Result<()> {
        let sort_keys =
            self.sort_keys.iter().map(|(column, ty, _)| keys(ty, &columns[*column], &call.context));
        let sort_keys = self.keys.convert_columns(&sort_keys.collect::<Result<Vec<_>>>()?)?;
        let arguments = self.arguments.convert_columns(&columns[..call.arguments.len()])?;
        for (row, group) in groups.valid(None) {
            push_part(&mut states[group], sort_keys.row(row).data());
            push_part(&mut states[group], arguments.row(row).data());
        }
        Ok(())
    }

    fn combine(&self, state: &mut Buffer, later: &Buffer) -> Result<()> {
        state.0.extend_from_slice(&later.0);
        Ok(())
    }

    fn finish(&self, call: &Instance, states: Vec<Buffer>) -> Result<ArrayRef> {
        let mut inner = (self.inner)(&self.call)?;
        let parser = self.arguments.parser();
        inner.reserve(states.len());
        let mut arguments = Vec::new();
        let mut groups = Vec::new();
        let mut rows = Vec::new();
        for (group, state) in states.iter().enumerate() {
            call.context.cancel.check()?;
            let mut rest = state.0.as_slice();
            rows.extend(std::iter::from_fn(|| {
                Some((with_prefix(next_part(&mut rest)?), next_part(&mut rest)?))
            }));
            rows.sort_by_key(|&(key, _)| key);
            if call.distinct {
                rows.dedup_by_key(|&mut (key, _)| key);
            }
            groups.resize(groups.len() + rows.len(), group as u32);
            arguments.extend(rows.drain(..).map(|(_, row)| parser.parse(row)));
        }
        inner.update(&self.arguments.convert_rows(arguments)?, Groups::Each(&groups))?;
        inner.take_results(states.len())
    }

    fn heap_bytes(state: &Buffer) -> usize {
        state.0.capacity()
    }
}
