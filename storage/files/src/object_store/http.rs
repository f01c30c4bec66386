//! Plain HTTP, for the store and for the services that give credentials.

use std::iter;
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::HeaderMap;
use object_store::client::{HttpClient, HttpError, HttpRequest};
use reqwest::redirect::Policy;
use seine_types::{Result, err};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const USER_AGENT: &str = concat!("seine/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy)]
pub(super) enum Route {
    /// Through the proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` give, if any.
    Proxied,
    /// For a platform's own services. A proxy would see their keys, or fetch those of its own machine.
    Direct,
}

pub(super) struct Response {
    pub(super) status: StatusCode,
    headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Response {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// The client follows no redirect. That would hand the session token to another host, and could turn a write
/// into a GET, whose success would pass for the write's.
pub(super) fn client(route: Route) -> Result<HttpClient> {
    let builder = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(Policy::none())
        .http1_only();
    let builder = match route {
        Route::Proxied => builder,
        Route::Direct => builder.no_proxy(),
    };
    let client = builder.build().map(HttpClient::new);
    client.map_err(|cause| err!(CONFIG_FILE_ERROR, "could not make a client for the object store: {cause}"))
}

/// Sends a request once and reads all of the answer. The error is the innermost cause, which has no URL.
pub(super) async fn exchange(http: &HttpClient, request: HttpRequest) -> Result<Response, String> {
    let read = async {
        let (head, body) = http.execute(request).await?.into_parts();
        Ok(Response { status: head.status, headers: head.headers, body: body.bytes().await? })
    };
    read.await.map_err(|error: HttpError| {
        let causes = iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        causes.last().map(ToString::to_string).unwrap_or_default()
    })
}
