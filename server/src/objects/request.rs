//! One request to the store: its signature, its retries and its errors.
//!
//! The `object_store` crate supplies HTTP, SigV4 and credentials. Its own S3 client is not used, because it
//! fails a whole listing on a key such as `a//b`, cannot complete a multipart upload conditionally, and
//! reports a denied delete in the same way as an outage.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fmt, iter};

use bytes::Bytes;
use hyper::header::{CONTENT_LENGTH, HeaderMap};
use hyper::{Method, StatusCode};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use seine_storage::{Error, Result, SqlState, err};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Object;

/// A request is tried this often even after the timeout has passed, since one stall uses all of it up.
const MIN_ATTEMPTS: u32 = 3;
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);
const MAX_MESSAGE_BYTES: usize = 600;
/// S3's codes for failures that pass, where the status alone does not say so.
const TRANSIENT_CODES: [&str; 5] =
    ["InternalError", "SlowDown", "RequestTimeout", "OperationAborted", "ConditionalRequestConflict"];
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
    object: Object,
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

pub(super) struct Response {
    pub(super) status: StatusCode,
    headers: HeaderMap,
    pub(super) body: Bytes,
}

/// The other fields are never shown: they quote the request's key id, token and signature.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorBody {
    code: String,
    #[serde(default)]
    message: String,
}

pub(super) fn http_client(allows_http: bool) -> Result<HttpClient> {
    let options = ClientOptions::new().with_timeout_disabled().with_allow_http(allows_http);
    let client = ReqwestConnector::default().connect(&options);
    client.map_err(|cause| err!(CONFIG_FILE_ERROR, "could not make a client for the object store: {cause}"))
}

/// Sends a request once and reads all of the answer. The error is the innermost cause, which has no URL.
pub(super) async fn exchange(http: &HttpClient, request: HttpRequest) -> Result<Response, String> {
    let read = async {
        let (head, body) = http.execute(request).await?.into_parts();
        Ok(Response { status: head.status, headers: head.headers, body: body.bytes().await? })
    };
    read.await.map_err(|error: object_store::client::HttpError| {
        let causes = iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        causes.last().map(ToString::to_string).unwrap_or_default()
    })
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
    pub(super) fn new(object: &Object, action: &'static str, method: Method) -> Self {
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
        let condition = self.condition.as_ref().filter(|_| !client.lacks_conditions.load(Ordering::Relaxed));
        let request = self.signed(&credential, condition).map_err(Failure::Permanent)?;
        let response = exchange(&client.http, request).await.map_err(|cause| self.transient(cause))?;
        if response.status == StatusCode::NOT_IMPLEMENTED && condition.is_some() {
            tracing::warn!(
                "the object store has no conditional writes, so writes are sent without conditions"
            );
            client.lacks_conditions.store(true, Ordering::Relaxed);
            return Err(self.transient("conditional writes are not implemented"));
        }
        self.judge(response, &credential)
    }

    fn signed(&self, credential: &AwsCredential, condition: Option<&Condition>) -> Result<HttpRequest> {
        let Object { s3, bucket, key, .. } = &self.object;
        let mut url = format!("{}/{bucket}", s3.settings.endpoint_url());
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
        builder = match condition {
            Some(Condition::Absent) => builder.header("if-none-match", "*"),
            Some(Condition::HasETag(e_tag)) => builder.header("if-match", e_tag),
            None => builder,
        };
        if [Method::PUT, Method::POST].contains(&self.method) {
            builder = builder.header(CONTENT_LENGTH, self.body.len());
        }
        let request = builder.body(self.body.clone().into());
        let mut request = request.map_err(|cause| self.error(SqlState::INVALID_NAME, cause))?;
        AwsAuthorizer::new(credential, "s3", s3.settings.region()).authorize(&mut request, None);
        Ok(request)
    }

    fn judge(&self, response: Response, credential: &AwsCredential) -> Result<Response, Failure> {
        let status = response.status;
        // A range fails only if the object ends before it, and so gives no bytes.
        if status == StatusCode::RANGE_NOT_SATISFIABLE {
            return Ok(Response { body: Bytes::new(), ..response });
        }
        if status.is_success() && self.method == Method::GET {
            return Ok(response);
        }
        // A copy or the completion of an upload can fail after its status of 200 has been sent.
        let body = quick_xml::de::from_reader::<_, ErrorBody>(&*response.body).ok();
        if status.is_success() && body.is_none() {
            return Ok(response);
        }
        let AwsCredential { key_id, secret_key, token } = credential;
        let secrets = [token.as_deref().unwrap_or_default(), secret_key, key_id];
        let reason = match &body {
            Some(ErrorBody { code, message }) => redact(format!("{status}: {code}: {message}"), &secrets),
            None => status.to_string(),
        };
        let is_transient = (status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED)
            || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
            || body.is_some_and(|body| TRANSIENT_CODES.contains(&body.code.as_str()));
        let state = match status {
            _ if is_transient => return Err(self.transient(reason)),
            StatusCode::NOT_FOUND => SqlState::UNDEFINED_FILE,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => SqlState::INSUFFICIENT_PRIVILEGE,
            StatusCode::PRECONDITION_FAILED => SqlState::SERIALIZATION_FAILURE,
            _ => SqlState::IO_ERROR,
        };
        Err(Failure::Permanent(self.error(state, reason)))
    }

    pub(super) fn malformed(&self) -> Error {
        self.error(SqlState::IO_ERROR, "the store's answer is malformed")
    }

    fn transient(&self, reason: impl fmt::Display) -> Failure {
        Failure::Transient(self.error(SqlState::IO_ERROR, reason))
    }

    fn error(&self, state: SqlState, reason: impl fmt::Display) -> Error {
        Error::new(state, format!("could not {} \"{}\": {reason}", self.action, self.object))
    }
}

impl Response {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// Turns "no such object" into `None`.
pub(super) fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.state() == SqlState::UNDEFINED_FILE => Ok(None),
        outcome => outcome.map(Some),
    }
}
