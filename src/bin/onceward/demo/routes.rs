//! The demo's paths.

use std::path::Path;

use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, patch, post};
use axum::{Router, middleware};

use super::ledger::Ledger;
use super::{accounts, faults, payments};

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
        .route_layer(middleware::from_fn(faults::on_request))
        .route("/openapi.json", get(([(CONTENT_TYPE, "application/json")], OPENAPI)))
        .with_state(Ledger::open(data_dir)?))
}
