//! Dictionary encoding: finds a block's distinct values, and gives each row the code of its value.

use std::hash::Hash;

use foldhash::HashMap;

use crate::segment::page_values::{INLINE_VIEW_BYTES, PageValues};

/// If nearly all of this many leading rows are distinct, dictionary encoding is abandoned.
const TRIAL_ROWS: usize = 8192;
const MAX_TRIAL_VALUES: usize = TRIAL_ROWS / 16 * 15;

#[derive(Default)]
pub(super) struct Dictionary {
    /// For each code, the first row that has it.
    pub firsts: Vec<u32>,
    pub codes: Vec<u16>,
}

impl Dictionary {
    /// `None` if there are too many distinct values.
    pub(super) fn find(values: &PageValues) -> Option<Self> {
        let mut found = Self { firsts: Vec::new(), codes: Vec::with_capacity(values.len()) };
        match values {
            PageValues::Words(words) => found.add_all(words)?,
            PageValues::Decimals(decimals) => found.add_all(decimals)?,
            PageValues::Bytes(strings) => {
                let mut short = HashMap::default();
                let mut long = HashMap::default();
                let mut previous: (&[u8], u16) = (&[], 0);
                for (row, &view) in strings.views().iter().enumerate() {
                    if view as u32 as usize <= INLINE_VIEW_BYTES {
                        found.add(&mut short, view)?;
                    } else if strings.value(row) == previous.0 {
                        found.codes.push(previous.1);
                    } else {
                        previous = (strings.value(row), found.add(&mut long, strings.value(row))?);
                    }
                }
            }
        }
        Some(found)
    }

    fn add_all<T: Copy + Eq + Hash>(&mut self, values: &[T]) -> Option<()> {
        let mut known = HashMap::default();
        values.iter().try_for_each(|&value| self.add(&mut known, value).map(drop))
    }

    #[inline]
    fn add<T: Eq + Hash>(&mut self, known: &mut HashMap<T, u16>, value: T) -> Option<u16> {
        let code = match known.get(&value) {
            Some(&code) => code,
            None => self.add_new(known, value)?,
        };
        self.codes.push(code);
        Some(code)
    }

    #[inline(never)]
    fn add_new<T: Eq + Hash>(&mut self, known: &mut HashMap<T, u16>, value: T) -> Option<u16> {
        let code = self.firsts.len();
        let row = self.codes.len();
        if code > MAX_TRIAL_VALUES && row < TRIAL_ROWS {
            return None;
        }
        self.firsts.push(row as u32);
        known.insert(value, code as u16);
        Some(code as u16)
    }

    /// Renumbers the codes in order of their keys, so that a range of values is a range of codes.
    pub(super) fn sort(&mut self, keys: &[i128]) {
        let mut order: Vec<u16> = (0..keys.len()).map(|code| code as u16).collect();
        order.sort_unstable_by_key(|&code| keys[usize::from(code)]);
        let mut renumbered = vec![0; order.len()];
        order.iter().enumerate().for_each(|(new, &old)| renumbered[usize::from(old)] = new as u16);
        self.codes.iter_mut().for_each(|code| *code = renumbered[usize::from(*code)]);
        self.firsts = order.iter().map(|&old| self.firsts[usize::from(old)]).collect();
    }
}
