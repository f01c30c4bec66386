//! The values that an aggregate's states have moved to disk.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};
use parking_lot::Mutex;
use seine_types::Result;
use seine_types::memory::{Budget, Page, ScratchFile};
use seine_types::vector::Batch;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fold::broken_state;

/// One for each call, shared by its threads. A state names its pages by number, so it can itself be serialised.
#[derive(Debug, Default)]
pub struct ScratchPages {
    file: OnceLock<ScratchFile>,
    pages: Mutex<Vec<Page>>,
}

impl ScratchPages {
    /// Gives the new page's number.
    pub(super) fn write<T: Serialize>(&self, values: &[T], budget: &Budget) -> Result<usize> {
        let file = match self.file.get() {
            Some(file) => file,
            None => {
                let file = ScratchFile::create(budget)?;
                self.file.get_or_init(|| file)
            }
        };
        let bytes = postcard::to_extend(values, Vec::new()).map_err(broken_state)?;
        let column: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values([bytes]));
        let page = file.write(&Batch::of_arrays([column], 1).to_arrow()?)?;
        let mut pages = self.pages.lock();
        pages.push(page);
        Ok(pages.len() - 1)
    }

    pub(super) fn read<T: DeserializeOwned>(&self, number: usize) -> Result<Vec<T>> {
        let page = self.pages.lock()[number].clone();
        postcard::from_bytes(page.read()?.column(0).as_binary::<i64>().value(0)).map_err(broken_state)
    }
}
