//! Which path leads where, and which need the token.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::middleware::from_extractor_with_state;
use axum::routing::{MethodRouter, delete, get, post};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{Method, StatusCode, Uri};

use super::auth::Authorized;
use super::state::ApiState;
use super::{cluster, exposition, keys, link, schemes, store};
use crate::problem::{Code, Problem};
use crate::raft::protocol::AdminRequest;
use crate::store::{Error, UPGRADE_PATH};

pub(super) fn router(state: Arc<ApiState>) -> Router {
    Router::new()
        .route("/v1/claim", post(store::claim))
        .route("/v1/complete", post(store::complete))
        .route("/v1/release", post(store::release))
        .route("/v1/renew", post(store::renew))
        .route("/v1/lookup", post(store::lookup))
        .route(UPGRADE_PATH, get(link::upgrade))
        .route("/v1/keys", get(keys::list))
        .route("/v1/keys/{id}", get(keys::show))
        .route("/v1/keys/{id}/settle", post(keys::settle))
        .route("/v1/schemes", get(schemes::list))
        .route("/v1/schemes/{id}", delete(schemes::retire))
        .route("/v1/status", get(cluster::status))
        .route("/v1/members", post(cluster::add_member))
        .route("/v1/members/{name}", delete(cluster::remove_member))
        .route("/v1/leader", post(cluster::hand_over))
        .route("/v1/snapshot", get(cluster::snapshot))
        .route("/metrics", get(exposition::metrics))
        .route("/openapi.json", file("application/json", include_str!("openapi.json")))
        .route_layer(from_extractor_with_state::<Authorized, _>(state.clone()))
        .route("/livez", get(([("onceward-version", env!("CARGO_PKG_VERSION"))], "ok\n")))
        .route("/readyz", get(ready))
        .route("/healthz", get(healthy))
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("page/page.js")))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("page/page.css")))
        .fallback(not_found)
        .with_state(state)
}

fn file(content_type: &'static str, contents: &'static str) -> MethodRouter<Arc<ApiState>> {
    let policy =
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, policy),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    get((headers, contents))
}

async fn not_found(method: Method, uri: Uri) -> (StatusCode, String) {
    let path = uri.path();
    (StatusCode::NOT_FOUND, format!("{method} {path} is not a call of Onceward's API port; /openapi.json lists them\n"))
}

async fn ready(State(state): State<Arc<ApiState>>) -> Result<&'static str, Problem> {
    state.core.unreadiness().map_or(Ok("ok\n"), |reason| Err(Problem::new(Code::StoreUnavailable, reason)))
}

async fn healthy(State(state): State<Arc<ApiState>>) -> Result<&'static str, Problem> {
    let core = &state.core;
    let _ = ready(State(state.clone())).await?;
    let overview = core.ask_leader(AdminRequest::Describe).await?;
    if !overview.has_voter(core.id()) {
        return Err(Problem::new(Code::StoreUnavailable, "this node has no vote: it is catching up, or was removed"));
    }
    if !core.has_caught_up(&overview).await {
        return Err(Problem::new(Code::StoreUnavailable, "this node is behind the leader's log"));
    }
    if core.table.is_full() { Err(Error::Full.into()) } else { Ok("ok\n") }
}
