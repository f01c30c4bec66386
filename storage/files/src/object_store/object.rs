//! An object's name, and reading, listing, copying and removing objects. [`Upload`](super::Upload) writes them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use hyper::{Method, StatusCode};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use seine_types::{Cancel, Result, err};
use serde::Deserialize;

use super::http::Response;
use super::request::{ESCAPED_IN_PATH, Request, found};
use super::{Client, Pending, S3, SCHEME, wait_for};

/// A whole object is read in ranges of this size, each of which is retried by itself.
const RANGE_BYTES: u64 = 8 << 20;
/// Consoles show a folder by storing an empty object whose key ends with the first, and Hadoop with the second.
const FOLDER_MARKERS: [&str; 2] = ["/", "_$folder$"];

/// An object, or the prefix of some. The key is taken as it is: `a//b` and `a/b` are two objects.
#[derive(Clone)]
pub struct S3Object {
    pub(super) s3: Arc<S3>,
    pub(super) client: Arc<Client>,
    pub(super) bucket: Arc<str>,
    pub(super) key: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ObjectMeta {
    pub key: String,
    pub size: u64,
    pub last_modified: DateTime<Utc>,
    pub e_tag: Option<String>,
}

/// One answer to ListObjectsV2.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListPage {
    #[serde(default)]
    contents: Vec<ObjectMeta>,
    encoding_type: Option<String>,
    /// Required, so that no other XML or HTML passes for an empty listing.
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

/// Some of an object's bytes.
pub(super) struct ObjectRange {
    pub(super) bytes: Bytes,
    pub(super) object_size: u64,
}

impl ObjectRange {
    /// `None` unless the answer has exactly the bytes of `range` that the object has.
    fn of(response: Response, range: Range<u64>) -> Option<Self> {
        if response.status == StatusCode::PARTIAL_CONTENT {
            let (given, size) = response.header("content-range")?.strip_prefix("bytes ")?.split_once('/')?;
            let start: u64 = given.split_once('-')?.0.parse().ok()?;
            let object_size: u64 = size.parse().ok()?;
            let end = start.checked_add(response.body.len() as u64)?;
            let is_exact = start == range.start && end == range.end.min(object_size);
            return is_exact.then_some(Self { bytes: response.body, object_size });
        }
        // HTTP lets a server answer with the whole object. Its ETag tells that from a proxy's own page.
        if response.status != StatusCode::RANGE_NOT_SATISFIABLE {
            response.header("etag")?;
        }
        let object_size = response.body.len() as u64;
        let bytes =
            response.body.slice(range.start.min(object_size) as usize..range.end.min(object_size) as usize);
        Some(Self { bytes, object_size })
    }
}

impl S3 {
    /// What `s3://bucket/key` names. It sends nothing.
    pub fn object(self: &Arc<Self>, url: &str) -> Result<S3Object> {
        let rest = url.strip_prefix(SCHEME).unwrap_or_default();
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        // The URL is not quoted, since one that is refused here may hold a password.
        if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(is_name) {
            return Err(err!(INVALID_NAME, "an object's URL must have the form s3://bucket/key"));
        }
        if key.split('/').any(|part| part == "." || part == "..") {
            return Err(err!(
                INVALID_NAME,
                "invalid URL \"{url}\": a key cannot have \".\" or \"..\" as a part"
            ));
        }
        Ok(S3Object { s3: self.clone(), client: self.client()?, bucket: bucket.into(), key: key.to_owned() })
    }

    /// The prefix of a data folder's segments, or of a backup. A second slash after the bucket is ignored.
    pub(super) fn prefix(self: &Arc<Self>, url: &str) -> Result<S3Object> {
        let mut prefix = self.object(url)?;
        prefix.key = prefix.key.trim_start_matches('/').to_owned();
        Ok(prefix)
    }
}

impl ObjectMeta {
    /// What follows the last slash of the key.
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }
}

impl S3Object {
    /// The object at a relative path under this prefix.
    pub fn join(&self, path: &str) -> Self {
        let slash = if self.key.is_empty() || self.key.ends_with('/') { "" } else { "/" };
        Self { key: format!("{}{slash}{path}", self.key), ..self.clone() }
    }

    /// The URL of an object in the same bucket.
    pub(crate) fn url_of(&self, key: &str) -> String {
        format!("{SCHEME}{}/{key}", self.bucket)
    }

    /// `None` if there is no such object.
    pub fn head(&self, cancel: &Cancel) -> Result<Option<ObjectMeta>> {
        let request = Request::new(self, "find", Method::HEAD);
        let key = self.key.clone();
        let head = async move {
            let response = request.send().await?;
            let size = response.header("content-length").and_then(|text| text.parse().ok());
            let time =
                response.header("last-modified").and_then(|text| DateTime::parse_from_rfc2822(text).ok());
            let (size, time) = size.zip(time).ok_or_else(|| request.malformed())?;
            let e_tag = response.header("etag").map(str::to_owned);
            Ok(ObjectMeta { key, size, last_modified: time.to_utc(), e_tag })
        };
        found(wait_for(head, cancel))
    }

    /// The objects right under this prefix, or at any depth. Folder markers are left out.
    pub fn list(&self, deep: bool, cancel: &Cancel) -> Result<Vec<ObjectMeta>> {
        let prefix = self.clone();
        wait_for(async move { prefix.list_pages(deep, usize::MAX).await }, cancel)
    }

    /// Some object under this prefix, at any depth.
    pub(super) fn any_below(&self, cancel: &Cancel) -> Result<Option<ObjectMeta>> {
        let prefix = self.clone();
        wait_for(async move { Ok(prefix.list_pages(true, 1).await?.pop()) }, cancel)
    }

    /// Asks for no more pages once it has `enough` objects.
    pub(super) async fn list_pages(&self, deep: bool, enough: usize) -> Result<Vec<ObjectMeta>> {
        let mut objects = Vec::new();
        let mut token: Option<String> = None;
        loop {
            // URL encoding carries the characters of a key that XML cannot.
            let mut request = Request::new(self, "list", Method::GET)
                .for_bucket()
                .query("list-type", "2")
                .query("encoding-type", "url")
                .query("prefix", &self.join("").key);
            if !deep {
                request = request.query("delimiter", "/");
            }
            if let Some(token) = &token {
                request = request.query("continuation-token", token);
            }
            let page: ListPage = request.send_for_xml().await?;
            for mut object in page.contents {
                if page.encoding_type.as_deref() == Some("url") {
                    object.key =
                        percent_decode_str(&object.key.replace('+', " ")).decode_utf8_lossy().into_owned();
                }
                if !FOLDER_MARKERS.iter().any(|marker| object.key.ends_with(marker)) {
                    objects.push(object);
                }
            }
            if !page.is_truncated || objects.len() >= enough {
                return Ok(objects);
            }
            // A store that has only the first version of ListObjects gives no token.
            let next =
                page.next_continuation_token.filter(|next| !next.is_empty() && token.as_ref() != Some(next));
            token = Some(next.ok_or_else(|| {
                err!(IO_ERROR, "could not list \"{self}\": the store gives only a part of the listing")
                    .hint("The store must support ListObjectsV2.")
            })?);
        }
    }

    /// Gives fewer bytes if the object ends early. With an `e_tag`, it fails (40001) on any other version.
    pub(super) fn start_range(&self, range: Range<u64>, e_tag: Option<&str>) -> Result<Pending<ObjectRange>> {
        let mut request = Request::new(self, "read", Method::GET)
            .header("range", format!("bytes={}-{}", range.start, range.end - 1));
        if let Some(e_tag) = e_tag {
            request = request.header("if-match", e_tag);
        }
        Pending::start(async move {
            ObjectRange::of(request.send().await?, range).ok_or_else(|| request.malformed())
        })
    }

    /// Gives the bytes of the version that `head` found, in order, and `None` at the end.
    pub fn pieces<'a>(
        &'a self,
        head: &'a ObjectMeta,
        cancel: &'a Cancel,
    ) -> impl FnMut() -> Result<Option<Bytes>> + 'a {
        let start = move |at| self.start_range(at..head.size.min(at + RANGE_BYTES), head.e_tag.as_deref());
        let mut requests = (0..head.size).step_by(RANGE_BYTES as usize).map(start).peekable();
        move || {
            let Some(request) = requests.next() else { return Ok(None) };
            // The next range is on its way meanwhile.
            requests.peek();
            cancel.check()?;
            let piece = request?.wait(cancel)?;
            if piece.object_size != head.size {
                return Err(err!(SERIALIZATION_FAILURE, "object \"{self}\" changed while it was read"));
            }
            Ok(Some(piece.bytes))
        }
    }

    /// Copies an object of up to 5 GB within the store.
    pub(super) fn copy_to(&self, target: &Self, cancel: &Cancel) -> Result<()> {
        let source = format!("{}/{}", self.bucket, utf8_percent_encode(&self.key, ESCAPED_IN_PATH));
        let request = Request::new(target, "write", Method::PUT).header("x-amz-copy-source", source);
        wait_for(async move { request.send().await }, cancel).map(drop)
    }

    pub(super) fn removal(&self) -> Request {
        Request::new(self, "remove", Method::DELETE)
    }

    /// Succeeds too if there is no such object.
    pub fn remove(&self, cancel: &Cancel) -> Result<()> {
        let request = self.removal();
        found(wait_for(async move { request.send().await }, cancel)).map(drop)
    }
}

impl fmt::Display for S3Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url_of(&self.key))
    }
}

impl fmt::Debug for S3Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
