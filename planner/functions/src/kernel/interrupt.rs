//! Lets a cancel end a statement in the middle of one long call.
//!
//! Kernels look for a cancel between rows, and loops that can be quadratic look as they go. But one call into a
//! library, such as a polygon overlay or a regex search, can't be interrupted, and even one pass over a gigabyte
//! takes seconds. So a batch that holds a large value is computed on a thread of its own. After a cancel, the
//! statement stops waiting for that thread, which ends at its next look or when the library returns.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arrow::array::{Array, AsArray, GenericByteViewArray};
use arrow::datatypes::{ByteViewType, DataType};
use parking_lot::Mutex;
use seine_types::{Cancel, Result, err};

use super::Invocation;
use crate::function::Kernel;

/// From this size on, a value goes to a thread of its own. Starting one takes about as long as copying this much.
pub(crate) const LARGE_VALUE_BYTES: usize = 256 << 10;
/// The same, for functions whose work can grow much faster than their arguments.
pub(crate) const COSTLY_VALUE_BYTES: usize = 16 << 10;

/// While this many cancelled calls still run, no long call starts.
const MAX_ABANDONED_THREADS: usize = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Room for the deepest JSON document or shape.
const STACK_BYTES: usize = 16 << 20;
/// What an element of an array counts as, besides any text in it.
const ELEMENT_BYTES: usize = 8;

static ABANDONED: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Runs `work` on a thread of its own, and waits for its result or for a cancel.
pub(crate) fn run_detached<T: Send + 'static>(
    cancel: &Cancel,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    while count_abandoned() >= MAX_ABANDONED_THREADS {
        cancel.check()?;
        thread::sleep(POLL_INTERVAL);
    }
    let (sender, receiver) = mpsc::channel();
    let builder = thread::Builder::new().name("long call".into()).stack_size(STACK_BYTES);
    let thread = builder
        .spawn(move || drop(sender.send(work())))
        .map_err(|cause| err!(INSUFFICIENT_RESOURCES, "could not start a thread: {cause}"))?;
    loop {
        match receiver.recv_timeout(POLL_INTERVAL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => {
                if let Err(reason) = cancel.check() {
                    ABANDONED.lock().push(thread);
                    return Err(reason);
                }
            }
            Err(RecvTimeoutError::Disconnected) => {
                thread.join().unwrap_or_else(|panic| resume_unwind(panic));
                return Err(err!(INTERNAL_ERROR, "a call ended without a result"));
            }
        }
    }
}

fn count_abandoned() -> usize {
    let mut abandoned = ABANDONED.lock();
    abandoned.retain(|thread| !thread.is_finished());
    abandoned.len()
}

/// A kernel that runs detached whenever an argument holds a value of `large_bytes` or more.
pub(crate) fn interruptible<T: Send + 'static>(
    kernel: impl Fn(&Invocation<'_>) -> Result<T> + Send + Sync + 'static,
    large_bytes: usize,
) -> Kernel<T> {
    detach_when_large(Arc::new(kernel), large_bytes)
}

/// Not generic in the kernel, so that all share one copy of this code.
fn detach_when_large<T: Send + 'static>(kernel: Kernel<T>, large_bytes: usize) -> Kernel<T> {
    Arc::new(move |call| {
        if large_bytes > 0 && !call.arguments.iter().any(|argument| holds_large(&argument.array, large_bytes))
        {
            return kernel(call);
        }
        let kernel = kernel.clone();
        let arguments = call.arguments.to_vec();
        let types = call.types.to_vec();
        let result = call.result.clone();
        let rows = call.rows;
        let context = call.context.clone();
        run_detached(&call.context.cancel, move || {
            kernel(&Invocation {
                arguments: &arguments,
                types: &types,
                result: &result,
                rows,
                context: &context,
            })
        })
    })
}

fn holds_large(array: &dyn Array, large_bytes: usize) -> bool {
    match array.data_type() {
        DataType::Utf8View => holds_long_view(array.as_string_view(), large_bytes),
        DataType::BinaryView => holds_long_view(array.as_binary_view(), large_bytes),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let offsets = lists.offsets();
            let first = offsets[0] as usize;
            let elements = offsets[lists.len()] as usize - first;
            elements * ELEMENT_BYTES >= large_bytes
                && offsets.lengths().any(|length| length * ELEMENT_BYTES >= large_bytes)
                || !lists.value_type().is_primitive()
                    && holds_large(&lists.values().slice(first, elements), large_bytes)
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().any(|field| holds_large(field, large_bytes))
        }
        _ => false,
    }
}

fn holds_long_view<T: ByteViewType + ?Sized>(values: &GenericByteViewArray<T>, large_bytes: usize) -> bool {
    // The buffers rule most columns out without a look at each row.
    (values.data_buffers().len() > values.len()
        || values.data_buffers().iter().any(|buffer| buffer.len() >= large_bytes))
        && values.lengths().max().is_some_and(|longest| longest as usize >= large_bytes)
}
