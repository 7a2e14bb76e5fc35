//! The demo's own errors, and the reading of its headers.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

pub(super) fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(headers.get(name)?.to_str().ok()?.to_owned())
}

/// The demo's own errors. They carry no `Idempotency-Error`, which is how a client tells them from the gateway's.
pub(super) struct DemoError(pub StatusCode, pub String);

impl DemoError {
    pub(super) fn invalid(cause: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.into())
    }
}

impl IntoResponse for DemoError {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<JsonRejection> for DemoError {
    fn from(rejection: JsonRejection) -> Self {
        match rejection {
            // axum would say 422, which in front of this API means a reused key.
            JsonRejection::JsonDataError(error) => Self::invalid(error.body_text()),
            other => Self(other.status(), other.body_text()),
        }
    }
}

impl From<anyhow::Error> for DemoError {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("the ledger failed: {error:#}");
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("the ledger failed: {error:#}"))
    }
}
