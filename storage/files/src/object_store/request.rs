//! One request to the store: its signature, its retries and its errors.
//!
//! The `object_store` crate supplies SigV4 and credentials. Its own S3 client is not used, because it
//! fails a whole listing on a key such as `a//b`, cannot complete a multipart upload conditionally, and
//! reports a denied delete in the same way as an outage.

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, StatusCode};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use seine_types::{Error, Result, SqlState};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::S3Object;
use super::http::{Response, exchange};
use super::settings::is_region;

/// A request is tried this often even after the timeout has passed, since one stall uses all of it up.
const MIN_ATTEMPTS: u32 = 3;
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);
const MAX_MESSAGE_BYTES: usize = 600;
/// S3's codes for failures that pass, where the status alone does not say so.
const TRANSIENT_CODES: [&str; 5] =
    ["InternalError", "SlowDown", "RequestTimeout", "OperationAborted", "ConditionalRequestConflict"];
/// The statuses whose meaning depends on the error's code, which an answer to HEAD does not have.
const AMBIGUOUS_STATUSES: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::NOT_FOUND];
const MALFORMED: &str = "the store's answer is malformed";
/// SigV4 escapes all but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub(super) const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

pub(super) enum Failure {
    /// Another attempt may succeed.
    Transient(Error),
    Permanent(Error),
}

/// What must hold of an object for a write to it to go ahead. If it does not, the write fails with 40001.
#[derive(Clone)]
pub(super) enum Condition {
    Absent,
    HasETag(String),
}

pub(super) struct Request {
    object: S3Object,
    /// Completes "could not ...".
    action: &'static str,
    method: Method,
    is_for_bucket: bool,
    query: Vec<String>,
    headers: Vec<(&'static str, String)>,
    condition: Option<Condition>,
    body: Bytes,
    timeout: Duration,
}

/// What may differ between the attempts at one request.
struct Attempt<'a> {
    credential: &'a AwsCredential,
    region: String,
    condition: Option<&'a Condition>,
}

/// The XML of an error, or of a write's result. Other fields are never read: they can quote the request's key
/// id, token and signature.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ResponseBody {
    code: Option<String>,
    message: String,
    region: Option<String>,
    e_tag: Option<String>,
    upload_id: Option<String>,
}

/// Hides secrets in text that came from outside, also where it is URL-encoded, and bounds its length.
pub(super) fn redact(mut text: String, secrets: &[&str]) -> String {
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        let encoded = utf8_percent_encode(secret, ESCAPED).to_string();
        text = text.replace(secret, "<secret>").replace(&encoded, "<secret>");
    }
    text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
    text
}

impl Request {
    pub(super) fn new(object: &S3Object, action: &'static str, method: Method) -> Self {
        Self {
            object: object.clone(),
            action,
            method,
            is_for_bucket: false,
            query: Vec::new(),
            headers: Vec::new(),
            condition: None,
            body: Bytes::new(),
            timeout: object.s3.settings.timeout(),
        }
    }

    pub(super) fn for_bucket(self) -> Self {
        Self { is_for_bucket: true, ..self }
    }

    pub(super) fn query(mut self, name: &str, value: &str) -> Self {
        self.query.push(format!("{name}={}", utf8_percent_encode(value, ESCAPED)));
        self
    }

    pub(super) fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(super) fn condition(self, condition: Option<Condition>) -> Self {
        Self { condition, ..self }
    }

    pub(super) fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(super) fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Retries with exponential backoff and jitter. Every request that Seine makes is safe to repeat.
    pub(super) async fn send(&self) -> Result<Response> {
        let started = Instant::now();
        let mut pause = FIRST_RETRY_PAUSE;
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.attempt().await {
                Ok(response) => return Ok(response),
                Err(Failure::Transient(error))
                    if attempts < MIN_ATTEMPTS || started.elapsed() < self.timeout =>
                {
                    tracing::debug!("{error}; trying again");
                }
                Err(Failure::Transient(error) | Failure::Permanent(error)) => return Err(error),
            }
            let jitter = rand::random_range(0.5..1.0);
            tokio::time::sleep(pause.mul_f64(jitter)).await;
            pause = MAX_RETRY_PAUSE.min(2 * pause);
        }
    }

    pub(super) async fn send_for_xml<T: DeserializeOwned>(&self) -> Result<T> {
        quick_xml::de::from_reader(&*self.send().await?.body).map_err(|_| self.malformed())
    }

    /// Sends the request once.
    pub(super) async fn attempt(&self) -> Result<Response, Failure> {
        let outcome = tokio::time::timeout(self.timeout, self.attempt_without_timeout()).await;
        outcome.unwrap_or_else(|_| Err(self.transient(format_args!("no answer in {:?}", self.timeout))))
    }

    async fn attempt_without_timeout(&self) -> Result<Response, Failure> {
        let client = &self.object.client;
        let credential = client.credentials.get().await;
        let credential =
            credential.map_err(|cause| self.transient(format_args!("could not get credentials: {cause}")))?;
        let region = client.regions.get(&self.object.bucket).map(|region| region.clone());
        let attempt = Attempt {
            credential: &credential,
            region: region.unwrap_or_else(|| self.object.s3.settings.region().to_owned()),
            condition: self.condition.as_ref().filter(|_| !client.lacks_conditions.load(Ordering::Relaxed)),
        };
        let response = self.exchange(&attempt).await?;
        if self.method == Method::HEAD && AMBIGUOUS_STATUSES.contains(&response.status) {
            // A GET fails in the same way, and says why.
            let get = Self::new(&self.object, self.action, Method::GET).header("range", "bytes=0-0");
            get.check_response(get.exchange(&attempt).await?, &attempt)?;
            return Err(self.transient(response.status));
        }
        self.check_response(response, &attempt)
    }

    async fn exchange(&self, attempt: &Attempt<'_>) -> Result<Response, Failure> {
        let request = self.signed(attempt).map_err(Failure::Permanent)?;
        exchange(&self.object.client.http, request).await.map_err(|cause| self.transient(cause))
    }

    fn signed(&self, attempt: &Attempt<'_>) -> Result<HttpRequest> {
        let S3Object { s3, bucket, key, .. } = &self.object;
        let mut url = format!("{}/{bucket}", s3.settings.endpoint_url(&attempt.region));
        if !self.is_for_bucket {
            // With no key the request would act on the bucket, and an HTTP client resolves "." and "..".
            if key.is_empty() || key.split('/').any(|part| part == "." || part == "..") {
                return Err(self.error(SqlState::INVALID_NAME, "it is not the URL of an object"));
            }
            url = format!("{url}/{}", utf8_percent_encode(key, ESCAPED_IN_PATH));
        }
        if !self.query.is_empty() {
            url = format!("{url}?{}", self.query.join("&"));
        }
        let mut builder = hyper::Request::builder().method(self.method.clone()).uri(url);
        for (name, value) in &self.headers {
            builder = builder.header(*name, value);
        }
        builder = match attempt.condition {
            Some(Condition::Absent) => builder.header("if-none-match", "*"),
            Some(Condition::HasETag(e_tag)) => builder.header("if-match", e_tag),
            None => builder,
        };
        if [Method::PUT, Method::POST].contains(&self.method) {
            builder = builder.header(CONTENT_LENGTH, self.body.len());
        }
        let request = builder.body(self.body.clone().into());
        let mut request = request.map_err(|cause| self.error(SqlState::INVALID_NAME, cause))?;
        AwsAuthorizer::new(attempt.credential, "s3", &attempt.region).authorize(&mut request, None);
        Ok(request)
    }

    fn check_response(&self, mut response: Response, attempt: &Attempt<'_>) -> Result<Response, Failure> {
        let status = response.status;
        // A range fails only if the object ends before it, and so gives no bytes.
        if status == StatusCode::RANGE_NOT_SATISFIABLE && self.method == Method::GET {
            response.body.clear();
            return Ok(response);
        }
        if status.is_success() && [Method::GET, Method::HEAD].contains(&self.method) {
            return Ok(response);
        }
        // A copy or the completion of an upload can fail, or be cut off, after its status of 200 has been sent.
        let body: ResponseBody = quick_xml::de::from_reader(&*response.body).unwrap_or_default();
        if !status.is_success() || body.code.is_some() {
            return Err(self.failure(&response, &body, attempt));
        }
        let is_confirmed = self.method == Method::DELETE
            || response.header("etag").is_some()
            || body.e_tag.is_some()
            || body.upload_id.is_some();
        if is_confirmed { Ok(response) } else { Err(self.transient(MALFORMED)) }
    }

    /// Classifies an error, and notes what it tells about the store for the next attempt.
    fn failure(&self, response: &Response, body: &ResponseBody, attempt: &Attempt<'_>) -> Failure {
        let S3Object { client, bucket, .. } = &self.object;
        let status = response.status;
        let code = body.code.as_deref();
        let AwsCredential { key_id, secret_key, token } = attempt.credential;
        let secrets = [token.as_deref().unwrap_or_default(), secret_key, key_id];
        let reason = match code {
            Some(code) => redact(format!("{status}: {code}: {}", body.message), &secrets),
            None => status.to_string(),
        };
        let is_unimplemented = status == StatusCode::NOT_IMPLEMENTED || code == Some("NotImplemented");
        if is_unimplemented && attempt.condition.is_some() {
            tracing::warn!(
                "the object store has no conditional writes, so writes are sent without conditions"
            );
            client.lacks_conditions.store(true, Ordering::Relaxed);
            return self.transient(reason);
        }
        if (status.is_redirection() || status == StatusCode::BAD_REQUEST)
            && let Some(region) = response.header("x-amz-bucket-region").or(body.region.as_deref())
            && is_region(region)
            && region != attempt.region
        {
            client.regions.insert(bucket.clone(), region.to_owned());
            return self.transient(format_args!("{reason}; the bucket is in region {region}"));
        }
        if status.is_redirection() {
            // The rest of the URL may have a signature.
            let target = response.header("location").and_then(|url| Url::parse(url).ok());
            let target = target.map_or("another URL".into(), |url| url.origin().ascii_serialization());
            let error =
                self.error(SqlState::IO_ERROR, format_args!("{reason}; the store redirects to {target}"));
            return Failure::Permanent(
                error.hint("Set s3_endpoint to the URL that serves the bucket itself."),
            );
        }
        let is_transient = (status.is_server_error() && !is_unimplemented)
            || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
            || code.is_some_and(|code| TRANSIENT_CODES.contains(&code));
        let state = match (status, code) {
            _ if is_transient => return self.transient(reason),
            // Neither of these shows that an object is gone. A proxy gives the first while its store is down.
            (StatusCode::NOT_FOUND, None) => return self.transient(reason),
            (StatusCode::NOT_FOUND, Some("NoSuchBucket")) => SqlState::IO_ERROR,
            (StatusCode::NOT_FOUND, _) => SqlState::UNDEFINED_FILE,
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => SqlState::INSUFFICIENT_PRIVILEGE,
            (StatusCode::PRECONDITION_FAILED, _) => SqlState::SERIALIZATION_FAILURE,
            _ => SqlState::IO_ERROR,
        };
        Failure::Permanent(self.error(state, reason))
    }

    pub(super) fn malformed(&self) -> Error {
        self.error(SqlState::IO_ERROR, MALFORMED)
    }

    fn transient(&self, reason: impl fmt::Display) -> Failure {
        Failure::Transient(self.error(SqlState::IO_ERROR, reason))
    }

    fn error(&self, state: SqlState, reason: impl fmt::Display) -> Error {
        Error::new(state, format!("could not {} \"{}\": {reason}", self.action, self.object))
    }
}

/// Turns "no such object" into `None`.
pub(super) fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.state() == SqlState::UNDEFINED_FILE => Ok(None),
        outcome => outcome.map(Some),
    }
}
