//! What `--http` serves: `/healthz` and `/metrics` to anyone, and the console to those who log in.
//!
//! It has threads of its own, so it answers while every compute thread is busy.

mod console;
mod logins;
mod pages;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use seine_engine::Engine;
use seine_types::{Error, Result, STACK_BYTES};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::protocol::Tls;

/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 256;
/// How many logins and pages are worked on at once. Each page takes one of the server's sessions.
const MAX_WORKERS: usize = 4;
/// For a TLS handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(10);
/// A connection serves one request, and has this long in all.
const CONNECTION_TIME: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const SHUTDOWN_WAIT: Duration = Duration::from_secs(1);

/// Only the console's own files may run, and the browser refuses to parse any string as markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(crate) struct Http {
    /// As in `https://127.0.0.1:8080`.
    pub(crate) url: String,
    runtime: Runtime,
}

/// The addresses of a request's connection.
#[derive(Clone, Copy)]
struct Endpoints {
    client: SocketAddr,
    server: SocketAddr,
}

impl Http {
    pub(crate) fn start(listen: &str, engine: &Arc<Engine>, tls: Option<&Tls>) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(MAX_WORKERS)
            .thread_name("http")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(|cause| Error::io("start the HTTP threads", &cause))?;
        let bind = || -> std::io::Result<_> {
            let listener = TcpListener::bind(listen)?;
            let _runtime = runtime.enter();
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, tokio::net::TcpListener::from_std(listener)?))
        };
        let (address, listener) =
            bind().map_err(|cause| Error::io(format_args!("listen for HTTP on {listen}"), &cause))?;
        let routes = Router::new()
            .route("/healthz", get(health))
            .route("/metrics", get(metrics))
            .with_state(engine.clone())
            .merge(console::routes(engine.clone()))
            .layer(middleware::map_response(protect));
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        runtime.spawn(accept(listener, address, routes, tls.map(|tls| tls.for_http().into())));
        Ok(Self { url, runtime })
    }

    pub(crate) fn stop(self) {
        self.runtime.shutdown_timeout(SHUTDOWN_WAIT);
    }
}

async fn accept(
    listener: tokio::net::TcpListener,
    server: SocketAddr,
    routes: Router,
    tls: Option<TlsAcceptor>,
) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (socket, client) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(cause) => {
                tracing::warn!("could not accept an HTTP connection: {cause}");
                sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let routes = routes.clone().layer(Extension(Endpoints { client, server }));
        let tls = tls.clone();
        tokio::spawn(timeout(CONNECTION_TIME, async move {
            match tls {
                None => serve(socket, routes).await,
                Some(tls) => {
                    if let Ok(Ok(socket)) = timeout(PATIENCE, tls.accept(socket)).await {
                        serve(socket, routes).await;
                    }
                }
            }
            drop(place);
        }));
    }
}

async fn serve(socket: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).keep_alive(false);
    if let Err(cause) = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)).await {
        tracing::debug!("an HTTP connection failed: {cause}");
    }
}

async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The reason is left to the log, since it names a file.
async fn health(State(engine): State<Arc<Engine>>) -> impl IntoResponse {
    match engine.is_healthy() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "writing has stopped until a restart\n"),
    }
}

async fn metrics(State(engine): State<Arc<Engine>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], engine.metrics())
}
