//! A small payments API to put behind the gateway.
//!
//! It knows nothing of keys, leases or replays. Its one part in exactly-once is in [`ledger`]: it writes
//! `Idempotency-Id` under a unique constraint, in the same statement as the payment.

mod accounts;
mod ledger;
mod mischief;
mod payments;

use std::path::Path;

use axum::extract::rejection::JsonRejection;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, patch, post};
use axum::{Json, Router, middleware};

use self::ledger::Ledger;

/// The API's OpenAPI document, which marks each write with `x-dt-idempotent`.
pub const OPENAPI: &str = include_str!("openapi.json");

/// The payment that `dev` suggests and its page sends.
pub const SAMPLE_PAYMENT: &str =
    r#"{"accountId":"acc_demo","amount":150000,"currency":"VND","reference":"demo-order-18"}"#;

/// The same operation as `/v1/demo/payments`. `dev` gives it a short lease, so that a takeover can be watched.
pub const QUICK_PAYMENTS: &str = "/v1/demo/quick-payments";

/// Opens or creates the ledger in `data_dir`, and returns the API over it.
pub fn router(data_dir: &Path) -> anyhow::Result<Router> {
    Ok(Router::new()
        .route("/v1/demo/payments", post(payments::create).get(payments::list))
        .route(QUICK_PAYMENTS, post(payments::create))
        .route("/v1/demo/bank-accounts", post(accounts::create).get(accounts::list))
        .route("/v1/demo/bank-accounts/{id}", patch(accounts::update))
        .route("/v1/demo/bank-accounts/{id}/archive", post(accounts::archive))
        .route_layer(middleware::from_fn(mischief::on_request))
        .route("/openapi.json", get(([(CONTENT_TYPE, "application/json")], OPENAPI)))
        .with_state(Ledger::open(data_dir)?))
}

fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(headers.get(name)?.to_str().ok()?.to_owned())
}

/// The demo's own errors. They carry no `Idempotency-Error`, which is how a client tells them from the gateway's.
struct Refusal(StatusCode, String);

impl Refusal {
    fn invalid(cause: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        match rejection {
            // axum would say 422, which in front of this API means a reused key.
            JsonRejection::JsonDataError(error) => Self::invalid(error.body_text()),
            other => Self(other.status(), other.body_text()),
        }
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("the ledger failed: {error:#}");
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("the ledger failed: {error:#}"))
    }
}
