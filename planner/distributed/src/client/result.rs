//! Fetches a job's result from the workers, into memory or scratch files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use ballista_core::serde::protobuf::SuccessfulJob;
use ballista_core::serde::scheduler::PartitionLocation;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;

use crate::network::ShuffleClients;

/// How much of one result is kept in memory.
const MEMORY_BYTES: usize = 64 << 20;
const PARALLEL_FETCHES: usize = 8;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;
type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Returns the rows of each task in turn. `result` is Ballista's account of where they are.
pub(super) async fn fetch(
    result: &[u8],
    tasks: usize,
    shuffle: &ShuffleClients,
    scratch: &Path,
) -> Result<Batches> {
    // A task that ran twice is listed twice, the later run last.
    let mut files = BTreeMap::new();
    for file in SuccessfulJob::decode(result)?.partition_location {
        let file: PartitionLocation = file.try_into()?;
        files.insert(file.partition_id.partition_id, file);
    }
    if files.len() != tasks {
        return Err(format!("it has the rows of {} tasks instead of {tasks}", files.len()).into());
    }
    let fetches: Vec<_> =
        files.into_values().map(|file| fetch_one(file, MEMORY_BYTES / tasks, shuffle, scratch)).collect();
    let parts: Vec<Batches> = stream::iter(fetches).buffered(PARALLEL_FETCHES).try_collect().await?;
    Ok(Box::new(parts.into_iter().flatten()))
}

async fn fetch_one(
    file: PartitionLocation,
    mut room: usize,
    shuffle: &ShuffleClients,
    scratch: &Path,
) -> Result<Batches> {
    let worker = &file.executor_meta;
    let mut client = shuffle.to(&worker.host, worker.port).await?;
    let mut batches =
        client.fetch_partition(&worker.id, &file.partition_id, file.file_id, file.layout(), false).await?;
    let mut in_memory = Vec::new();
    let mut spilled = None::<StreamWriter<BufWriter<File>>>;
    while let Some(batch) = batches.try_next().await? {
        room = room.saturating_sub(batch.get_array_memory_size());
        match &mut spilled {
            None if room > 0 => in_memory.push(Ok(batch)),
            None => {
                let writer =
                    StreamWriter::try_new_buffered(tempfile::tempfile_in(scratch)?, &batch.schema())?;
                spilled.insert(writer).write(&batch)?;
            }
            Some(writer) => writer.write(&batch)?,
        }
    }
    let Some(writer) = spilled else { return Ok(Box::new(in_memory.into_iter())) };
    let mut file = writer.into_inner()?.into_inner().map_err(|cause| cause.into_error())?;
    file.rewind()?;
    Ok(Box::new(in_memory.into_iter().chain(StreamReader::try_new_buffered(file, None)?)))
}
