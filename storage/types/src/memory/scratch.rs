//! Scratch files: batches that are written once, and read back in any order, by any thread.
//!
//! A *page* is one batch as a whole Arrow IPC stream. A file goes with the last of its pages.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::buffer::MutableBuffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use super::{Budget, batch_bytes, compacted};
use crate::{Error, Result, bail, err};

/// Only the server's own user may read what its queries spill.
const FILE_MODE: u32 = 0o600;

/// The size of one statement's scratch files, and `temp_file_limit`.
#[derive(Debug, Default)]
pub(super) struct ScratchUsage {
    bytes: AtomicU64,
    pub(super) limit_bytes: OnceLock<u64>,
}

#[derive(Clone, Debug)]
pub struct ScratchFile {
    open: Arc<OpenFile>,
    budget: Budget,
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    path: PathBuf,
    end: AtomicU64,
    usage: Arc<ScratchUsage>,
}

#[derive(Clone, Debug)]
pub struct Page {
    open: Arc<OpenFile>,
    offset: u64,
    bytes: usize,
    rows: usize,
}

impl ScratchFile {
    /// The scratch folders take files in turn.
    pub fn create(budget: &Budget) -> Result<Self> {
        static FILES: AtomicUsize = AtomicUsize::new(0);
        let folders = &budget.account.pool.scratch_dirs;
        let number = FILES.fetch_add(1, Ordering::Relaxed);
        let folder = folders.get(number % folders.len().max(1)).cloned().unwrap_or_else(std::env::temp_dir);
        let path = folder.join(format!("spill-{:016x}", rand::random::<u64>()));
        let file = File::options().read(true).write(true).create_new(true).mode(FILE_MODE).open(&path);
        let file = file.map_err(|cause| Error::io(format_args!("create {}", path.display()), &cause))?;
        let usage = budget.account.scratch.clone();
        Ok(Self {
            open: Arc::new(OpenFile { file, path, end: AtomicU64::new(0), usage }),
            budget: budget.clone(),
        })
    }

    pub fn write(&self, batch: &RecordBatch) -> Result<Page> {
        self.budget.account.progress(Instant::now())?;
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&compacted(batch)?)?;
        let bytes = writer.into_inner()?;
        let offset = self.open.extend(bytes.len() as u64)?;
        self.open.file.write_all_at(&bytes, offset).map_err(|cause| self.open.failed("write", &cause))?;
        crate::meter::spilled(bytes.len() as u64);
        Ok(Page { open: self.open.clone(), offset, bytes: bytes.len(), rows: batch.num_rows() })
    }

    /// Writes a batch as pages of about [`Page::BYTES`].
    pub fn write_pages(&self, batch: &RecordBatch) -> Result<Vec<Page>> {
        let rows = batch.num_rows();
        let step = rows.div_ceil(batch_bytes(batch).div_ceil(Page::BYTES).max(1)).max(1);
        (0..rows).step_by(step).map(|start| self.write(&batch.slice(start, step.min(rows - start)))).collect()
    }
}

impl Page {
    /// Small enough that a merge can hold one from each of many runs.
    pub const BYTES: usize = 256 << 10;

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn read(&self) -> Result<RecordBatch> {
        let mut bytes = MutableBuffer::from_len_zeroed(self.bytes);
        let read = self.open.file.read_exact_at(bytes.as_slice_mut(), self.offset);
        read.map_err(|cause| self.open.failed("read", &cause))?;
        let batch = StreamDecoder::new().decode(&mut bytes.into()).ok().flatten();
        batch.ok_or_else(|| err!(DATA_CORRUPTED, "scratch file {} is damaged", self.open.path.display()))
    }
}

impl OpenFile {
    /// Makes room at the end, and tells its offset.
    fn extend(&self, bytes: u64) -> Result<u64> {
        let offset = self.end.fetch_add(bytes, Ordering::Relaxed);
        let total = self.usage.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if let Some(limit) = self.usage.limit_bytes.get().filter(|&&limit| total > limit) {
            bail!(
                CONFIGURATION_LIMIT_EXCEEDED,
                "temporary file size exceeds temp_file_limit ({}kB)",
                limit >> 10
            );
        }
        Ok(offset)
    }

    fn failed(&self, action: &str, cause: &std::io::Error) -> Error {
        Error::io(format_args!("{action} {}", self.path.display()), cause)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.usage.bytes.fetch_sub(*self.end.get_mut(), Ordering::Relaxed);
        if let Err(cause) = fs::remove_file(&self.path) {
            tracing::warn!("{}", self.failed("remove", &cause));
        }
    }
}
