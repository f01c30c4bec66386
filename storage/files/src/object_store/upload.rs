//! Writes an object from start to end. It appears whole, or not at all.
//!
//! A large object uses a multipart upload. The store keeps the parts of an upload that is never finished, and
//! no object listing shows them. So each upload is recorded in the data folder while it lasts, and the next
//! start aborts those that a crash left.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, mem};

use hyper::Method;
use seine_tables::fs::{FILE_MODE, FOLDER_MODE};
use seine_types::{Cancel, Error, Result, SqlState, err};
use serde::{Deserialize, Serialize};

use super::request::{Condition, Request, found};
use super::{Pending, S3, S3Object, wait_for};

/// Every part but the last has exactly this size, as some stores demand.
const PART_BYTES: usize = 8 << 20;
/// Each upload stores a random value in this header, by which it knows its own object.
const MARK_HEADER: &str = "x-amz-meta-upload";

/// Dropping it unfinished leaves nothing in the store.
pub struct Upload {
    object: S3Object,
    cancel: Cancel,
    condition: Option<Condition>,
    mark: String,
    buffer: Vec<u8>,
    /// From the first part on.
    id: Option<String>,
    record_file: Option<PathBuf>,
    parts: Vec<Part>,
    /// One part is sent while the next is filled.
    sending: Option<Pending<Part>>,
    /// Once a part is lost, the object must never be completed.
    failure: Option<Error>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InitiateMultipartUploadResult {
    upload_id: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct CompleteMultipartUpload {
    part: Vec<Part>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Part {
    e_tag: String,
    part_number: usize,
}

impl Upload {
    /// Replaces any object of that name.
    pub fn new(object: S3Object, cancel: &Cancel) -> Self {
        Self {
            object,
            cancel: cancel.clone(),
            condition: None,
            mark: format!("{:032x}", rand::random::<u128>()),
            buffer: Vec::new(),
            id: None,
            record_file: None,
            parts: Vec::new(),
            sending: None,
            failure: None,
        }
    }

    /// Has [`Upload::finish`] fail (58P02) rather than replace an object.
    pub fn exclusive(mut self) -> Self {
        self.condition = Some(Condition::Absent);
        self
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (taken, rest) = bytes.split_at(bytes.len().min(PART_BYTES - self.buffer.len()));
            self.buffer.extend_from_slice(taken);
            bytes = rest;
            if self.buffer.len() == PART_BYTES {
                self.send_part().inspect_err(|error| self.failure = Some(error.clone()))?;
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn request(&self, method: Method) -> Request {
        Request::new(&self.object, "write", method)
    }

    fn begin(&mut self) -> Result<String> {
        let request = self.request(Method::POST).query("uploads", "").header(MARK_HEADER, &self.mark);
        let begun: InitiateMultipartUploadResult =
            wait_for(async move { request.send_for_xml().await }, &self.cancel)?;
        let id = self.id.insert(begun.upload_id).clone();
        if let Some(folder) = self.object.s3.upload_records.get() {
            let record_file = self.record_file.insert(folder.join(format!("{:016x}", rand::random::<u64>())));
            fs::DirBuilder::new()
                .recursive(true)
                .mode(FOLDER_MODE)
                .create(folder)
                .and_then(|()| {
                    fs::File::options().write(true).create_new(true).mode(FILE_MODE).open(&*record_file)
                })
                .and_then(|mut file| file.write_all(format!("{id}\n{}", self.object).as_bytes()))
                .map_err(|cause| {
                    Error::io(format_args!("write file \"{}\"", record_file.display()), &cause)
                })?;
        }
        Ok(id)
    }

    fn await_part(&mut self) -> Result<()> {
        self.parts.extend(self.sending.take().map(|part| part.wait(&self.cancel)).transpose()?);
        Ok(())
    }

    fn send_part(&mut self) -> Result<()> {
        let bytes = mem::take(&mut self.buffer);
        self.check()?;
        let id = self.id.clone().map_or_else(|| self.begin(), Ok)?;
        self.await_part()?;
        let part_number = self.parts.len() + 1;
        let request = self
            .request(Method::PUT)
            .query("partNumber", &part_number.to_string())
            .query("uploadId", &id)
            .body(bytes);
        self.sending = Some(Pending::start(async move {
            let e_tag = request.send().await?.header("etag").ok_or_else(|| request.malformed())?.to_owned();
            Ok(Part { e_tag, part_number })
        })?);
        Ok(())
    }

    /// Returns once the store has the whole object.
    pub fn finish(&mut self) -> Result<()> {
        self.check()?;
        let Some(id) = self.id.clone() else {
            let bytes = mem::take(&mut self.buffer);
            return self.publish(self.request(Method::PUT).header(MARK_HEADER, &self.mark).body(bytes));
        };
        if !self.buffer.is_empty() {
            self.send_part()?;
        }
        self.await_part()?;
        let parts = CompleteMultipartUpload { part: mem::take(&mut self.parts) };
        let body = quick_xml::se::to_string(&parts).map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?;
        self.publish(self.request(Method::POST).query("uploadId", &id).body(body))?;
        self.id = None;
        forget(self.record_file.take());
        Ok(())
    }

    /// Sends the request that makes the object appear.
    fn publish(&self, request: Request) -> Result<()> {
        let request = request.condition(self.condition.clone());
        let Err(error) = wait_for(async move { request.send().await }, &self.cancel) else { return Ok(()) };
        if ![SqlState::SERIALIZATION_FAILURE, SqlState::UNDEFINED_FILE].contains(&error.state()) {
            return Err(error);
        }
        // If an attempt succeeded but its answer was lost, the retry finds the name taken or the upload gone.
        let head = Request::new(&self.object, "find", Method::HEAD);
        match found(wait_for(async move { head.send().await }, &self.cancel))? {
            Some(head) if head.header(MARK_HEADER) == Some(&self.mark) => Ok(()),
            _ if error.state() == SqlState::UNDEFINED_FILE => Err(error),
            _ => Err(err!(DUPLICATE_FILE, "object \"{}\" already exists", self.object)),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending = None;
        if let Some(id) = self.id.take() {
            abort(&self.object, &id, self.record_file.take());
        }
    }
}

/// Removes an upload's record. If that fails, the next start only sends one needless request.
fn forget(record_file: Option<PathBuf>) {
    _ = record_file.map(fs::remove_file);
}

fn abort(object: &S3Object, id: &str, record_file: Option<PathBuf>) {
    let request = Arc::new(Request::new(object, "abort the upload of", Method::DELETE).query("uploadId", id));
    let attempt = move || {
        let request = request.clone();
        async move { request.attempt().await.map(drop) }
    };
    object.s3.remove_in_background(attempt, || forget(record_file));
}

impl S3 {
    /// From now on, records uploads in `folder`, which no other process uses. Aborts those that the previous
    /// run left there.
    pub(super) fn record_uploads_in(self: &Arc<Self>, folder: PathBuf) {
        for record_file in fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let text = fs::read_to_string(&record_file).unwrap_or_default();
            match text.split_once('\n').map(|(id, url)| (id, self.object(url))) {
                Some((id, Ok(object))) => abort(&object, id, Some(record_file)),
                Some((_, Err(error))) => tracing::warn!("could not abort an upload: {error}"),
                None => forget(Some(record_file)),
            }
        }
        self.upload_records.get_or_init(|| folder);
    }
}
