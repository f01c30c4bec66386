//! A mock of S3 on loopback, in memory, whose requests a test can deny or stall.
//!
//! It has one bucket, `test`, and checks no signatures. The slow suite runs against a real store.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::runtime::{Builder, Runtime};

/// Few, so that most listings have several pages.
const PAGE_KEYS: usize = 3;
const MARK_HEADER: &str = "x-amz-meta-upload";

pub struct MockS3 {
    pub endpoint: String,
    bucket: Arc<Mutex<Bucket>>,
    _runtime: Runtime,
}

#[derive(Clone, Debug)]
pub struct S3Request {
    pub method: Method,
    /// Empty for a listing. A path outside the bucket is given whole, with its first slash.
    pub key: String,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// What to do in place of serving a request.
pub enum Fault {
    /// 403 AccessDenied, with a body that quotes the request's credentials, as Amazon's errors can.
    Deny,
    /// Never answer.
    Stall,
    /// Serve it, but answer 500.
    LoseAnswer,
    /// Answer with this status and body.
    Answer(u16, String),
    /// As `Answer`, with one header.
    AnswerWithHeader { status: u16, header: (&'static str, String), body: String },
}

type Interceptor = Box<dyn FnMut(&S3Request) -> Option<Fault> + Send>;

#[derive(Default)]
struct Bucket {
    objects: BTreeMap<String, Object>,
    uploads: BTreeMap<String, MultipartUpload>,
    requests: Vec<S3Request>,
    interceptor: Option<Interceptor>,
}

#[derive(Clone)]
struct Object {
    bytes: Bytes,
    e_tag: String,
    mark: String,
}

struct MultipartUpload {
    parts: BTreeMap<u32, Bytes>,
    mark: String,
}

impl MockS3 {
    pub const KEY_ID: &str = "MOCKKEYIDENTIFIER";
    pub const SECRET: &str = "mock/secret+key";

    pub fn start() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let bucket = Arc::<Mutex<Bucket>>::default();
        let routes =
            Router::new().fallback(handle).layer(DefaultBodyLimit::disable()).with_state(bucket.clone());
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { endpoint, bucket, _runtime: runtime }
    }

    /// The environment variables that point a server or a command at this store.
    pub fn variables(&self) -> Vec<(&str, &str)> {
        vec![
            ("SEINE_S3_ENDPOINT", &self.endpoint),
            ("SEINE_S3_ACCESS_KEY_ID", Self::KEY_ID),
            ("SEINE_S3_SECRET_ACCESS_KEY", Self::SECRET),
        ]
    }

    pub fn put(&self, key: &str, bytes: impl Into<Bytes>) {
        self.bucket.lock().unwrap().objects.insert(key.into(), Object::new(bytes.into(), ""));
    }

    pub fn get(&self, key: &str) -> Option<Bytes> {
        self.bucket.lock().unwrap().objects.get(key).map(|object| object.bytes.clone())
    }

    pub fn remove(&self, key: &str) {
        self.bucket.lock().unwrap().objects.remove(key).expect("the object exists");
    }

    /// The keys that contain `part`, in order.
    pub fn keys(&self, part: &str) -> Vec<String> {
        self.bucket.lock().unwrap().objects.keys().filter(|key| key.contains(part)).cloned().collect()
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<S3Request> {
        self.bucket.lock().unwrap().requests.clone()
    }

    /// Asks `interceptor` about each later request. It replaces the one before.
    pub fn intercept(&self, interceptor: impl FnMut(&S3Request) -> Option<Fault> + Send + 'static) {
        self.bucket.lock().unwrap().interceptor = Some(Box::new(interceptor));
    }
}

impl S3Request {
    /// Empty if there is no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }
}

impl Object {
    fn new(bytes: Bytes, mark: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        Self { bytes, e_tag: format!("\"{:x}\"", hasher.finish()), mark: mark.into() }
    }
}

fn key_of(path: &str) -> String {
    let path = percent_decode_str(path).decode_utf8().unwrap();
    if path == "/test" { String::new() } else { path.strip_prefix("/test/").unwrap_or(&path).to_owned() }
}

fn error(status: StatusCode, code: &str, message: &str) -> Response {
    (status, format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>")).into_response()
}

async fn handle(
    State(bucket): State<Arc<Mutex<Bucket>>>,
    Query(query): Query<BTreeMap<String, String>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = S3Request { method, key: key_of(uri.path()), query, headers, body };
    let fault = {
        let mut bucket = bucket.lock().unwrap();
        bucket.requests.push(request.clone());
        bucket.interceptor.as_mut().and_then(|interceptor| interceptor(&request))
    };
    match fault {
        None => bucket.lock().unwrap().serve(&request),
        Some(Fault::Deny) => {
            let quoted = [request.header("authorization"), request.header("x-amz-security-token")];
            error(StatusCode::FORBIDDEN, "AccessDenied", &quoted.join(" "))
        }
        Some(Fault::Stall) => std::future::pending().await,
        Some(Fault::LoseAnswer) => {
            _ = bucket.lock().unwrap().serve(&request);
            error(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", "")
        }
        Some(Fault::Answer(status, body)) => (StatusCode::from_u16(status).unwrap(), body).into_response(),
        Some(Fault::AnswerWithHeader { status, header, body }) => {
            (StatusCode::from_u16(status).unwrap(), [header], body).into_response()
        }
    }
}

impl Bucket {
    fn serve(&mut self, request: &S3Request) -> Response {
        let key = &request.key;
        let upload_id = request.parameter("uploadId");
        let e_tag = self.objects.get(key).map(|object| object.e_tag.as_str());
        if !upload_id.is_empty() && !self.uploads.contains_key(upload_id) {
            return error(StatusCode::NOT_FOUND, "NoSuchUpload", "");
        }
        if (request.header("if-none-match") == "*" && e_tag.is_some())
            || !["", e_tag.unwrap_or_default().trim_matches('"')]
                .contains(&request.header("if-match").trim_matches('"'))
        {
            return error(StatusCode::PRECONDITION_FAILED, "PreconditionFailed", "");
        }
        match request.method.as_str() {
            "GET" if key.is_empty() => self.list(request),
            "GET" | "HEAD" => self.read(request),
            "PUT" if !upload_id.is_empty() => {
                let number = request.parameter("partNumber");
                self.uploads
                    .get_mut(upload_id)
                    .unwrap()
                    .parts
                    .insert(number.parse().unwrap(), request.body.clone());
                [("etag", format!("\"{number}\""))].into_response()
            }
            "PUT" => {
                let object = match request.header("x-amz-copy-source") {
                    "" => Object::new(request.body.clone(), request.header(MARK_HEADER)),
                    source => self.objects[&key_of(&format!("/{source}"))].clone(),
                };
                let e_tag = object.e_tag.clone();
                self.objects.insert(key.clone(), object);
                if request.headers.contains_key("x-amz-copy-source") {
                    return format!("<CopyObjectResult><ETag>{e_tag}</ETag></CopyObjectResult>")
                        .into_response();
                }
                [("etag", e_tag)].into_response()
            }
            "POST" if upload_id.is_empty() => {
                let id = self.requests.len().to_string();
                let upload =
                    MultipartUpload { parts: BTreeMap::new(), mark: request.header(MARK_HEADER).into() };
                self.uploads.insert(id.clone(), upload);
                format!(
                    "<InitiateMultipartUploadResult><UploadId>{id}</UploadId></InitiateMultipartUploadResult>"
                )
                .into_response()
            }
            "POST" => {
                let upload = self.uploads.remove(upload_id).unwrap();
                let bytes = upload.parts.into_values().collect::<Vec<_>>().concat();
                self.objects.insert(key.clone(), Object::new(bytes.into(), &upload.mark));
                let e_tag = &self.objects[key].e_tag;
                format!("<CompleteMultipartUploadResult><ETag>{e_tag}</ETag></CompleteMultipartUploadResult>")
                    .into_response()
            }
            "DELETE" if upload_id.is_empty() => {
                self.objects.remove(key);
                StatusCode::NO_CONTENT.into_response()
            }
            "DELETE" => {
                self.uploads.remove(upload_id);
                StatusCode::NO_CONTENT.into_response()
            }
            _ => error(StatusCode::NOT_IMPLEMENTED, "NotImplemented", ""),
        }
    }

    fn read(&self, request: &S3Request) -> Response {
        let Some(Object { bytes, e_tag, mark }) = self.objects.get(&request.key).cloned() else {
            return error(StatusCode::NOT_FOUND, "NoSuchKey", "");
        };
        let modified = "Wed, 01 Jan 2020 00:00:00 GMT".to_owned();
        let headers = [("etag", e_tag), ("last-modified", modified), (MARK_HEADER, mark)];
        let Some((first, last)) = request.header("range").trim_start_matches("bytes=").split_once('-') else {
            return (headers, [("content-length", bytes.len().to_string())], bytes).into_response();
        };
        let start: usize = first.parse().unwrap();
        let end = bytes.len().min(last.parse::<usize>().unwrap() + 1);
        if start >= end {
            return error(StatusCode::RANGE_NOT_SATISFIABLE, "InvalidRange", "");
        }
        let range = [("content-range", format!("bytes {start}-{}/{}", end - 1, bytes.len()))];
        (StatusCode::PARTIAL_CONTENT, headers, range, bytes.slice(start..end)).into_response()
    }

    fn list(&self, request: &S3Request) -> Response {
        let is_deep = request.parameter("delimiter").is_empty();
        let after = percent_decode_str(request.parameter("continuation-token")).decode_utf8().unwrap();
        let objects = self.objects.iter().filter(|(key, _)| {
            let rest = key.strip_prefix(request.parameter("prefix"));
            key.as_str() > &*after && rest.is_some_and(|rest| is_deep || !rest.contains('/'))
        });
        let mut page = String::new();
        for (position, (key, Object { bytes, e_tag, .. })) in objects.take(PAGE_KEYS).enumerate() {
            let key = utf8_percent_encode(key, NON_ALPHANUMERIC).to_string();
            page += &format!(
                "<Contents><Key>{}</Key><Size>{}</Size><ETag>{e_tag}</ETag>\
                 <LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>",
                key.replace("%20", "+"),
                bytes.len()
            );
            if position + 1 == PAGE_KEYS {
                page += &format!("<NextContinuationToken>{key}</NextContinuationToken>");
            }
        }
        page += &format!("<IsTruncated>{}</IsTruncated>", page.contains("<NextContinuationToken>"));
        format!("<ListBucketResult><EncodingType>url</EncodingType>{page}</ListBucketResult>").into_response()
    }
}
