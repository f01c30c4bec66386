//! The console's routes: its files, logging in and out, and each page's rows.
//!
//! A login is a bearer token and not a cookie, so a browser never sends it on behalf of another site,
//! nor to another port of the same host.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Form, Json, Router};
use seine_engine::Engine;
use seine_types::{Result, SqlState, err};
use serde_json::{Value, json};

use super::logins::Logins;
use super::{Endpoints, pages};

const MAX_BODY_BYTES: usize = 10_000;
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $kind:expr) => {
        (concat!("/", $name), $kind, include_str!(concat!("assets/", $name)))
    };
}

/// Each file's path, media type and text.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    asset!("console.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("chart.js", SCRIPT),
    asset!("console.js", SCRIPT),
    asset!("elements.js", SCRIPT),
    asset!("flows.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("nodes.js", SCRIPT),
    asset!("plan.js", SCRIPT),
    asset!("queries.js", SCRIPT),
    asset!("resources.js", SCRIPT),
    asset!("tables.js", SCRIPT),
];

type Fields = BTreeMap<String, String>;

pub(super) fn routes(engine: Arc<Engine>) -> Router {
    let api = Router::new()
        .route("/api/login", post(log_in).delete(log_out))
        .route("/api/pages/{name}", get(page))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(Logins::new(engine)));
    ASSETS.iter().fold(api, |routes, &(path, kind, text)| {
        routes.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }))
    })
}

async fn log_in(
    State(logins): State<Arc<Logins>>,
    Extension(endpoints): Extension<Endpoints>,
    Form(fields): Form<Fields>,
) -> Response {
    answer(move || {
        let field = |name: &str| fields.get(name).map_or("", String::as_str);
        let token = logins.log_in(field("user"), field("password"), field("database"), endpoints);
        let token = token.inspect_err(|error| {
            tracing::info!(client = %endpoints.client, error = error.to_string().as_str(), "console login failed");
        })?;
        Ok(json!({ "token": token }))
    })
    .await
}

async fn log_out(State(logins): State<Arc<Logins>>, headers: HeaderMap) -> StatusCode {
    logins.log_out(token(&headers));
    StatusCode::NO_CONTENT
}

async fn page(
    State(logins): State<Arc<Logins>>,
    Extension(endpoints): Extension<Endpoints>,
    Path(name): Path<String>,
    Query(arguments): Query<Fields>,
    headers: HeaderMap,
) -> Response {
    answer(move || {
        let arguments = ["1", "2"].map(|number| arguments.get(number).map(String::as_str));
        let (mut session, span) = logins.open(token(&headers), endpoints)?;
        span.in_scope(|| pages::read(&mut session, &name, arguments))
    })
    .await
}

fn token(headers: &HeaderMap) -> &str {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    given.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default()
}

/// Does the work on a thread that may block.
async fn answer(work: impl FnOnce() -> Result<Value> + Send + 'static) -> Response {
    let outcome = tokio::task::spawn_blocking(work).await;
    let error = match outcome.unwrap_or_else(|cause| Err(err!(INTERNAL_ERROR, "internal error: {cause}"))) {
        Ok(value) => return Json(value).into_response(),
        Err(error) => error,
    };
    let status = match error.state() {
        SqlState::INVALID_PASSWORD | SqlState::INVALID_AUTHORIZATION_SPECIFICATION => {
            StatusCode::UNAUTHORIZED
        }
        SqlState::INSUFFICIENT_PRIVILEGE => StatusCode::FORBIDDEN,
        SqlState::INVALID_CATALOG_NAME | SqlState::UNDEFINED_OBJECT => StatusCode::NOT_FOUND,
        SqlState::TOO_MANY_CONNECTIONS | SqlState::ADMIN_SHUTDOWN => StatusCode::SERVICE_UNAVAILABLE,
        state if state.code().starts_with("22") => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(json!({ "sqlstate": error.state().code(), "error": error.to_string() }))).into_response()
}
