//! Checks the API port's token.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::request::Parts;

use super::state::ApiState;
use crate::problem::Problem;
use crate::store::Error;

/// The token of `Authorization: Bearer TOKEN`.
pub(super) fn bearer(headers: &HeaderMap) -> &[u8] {
    let parts = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).map_or(&[], |(_, token)| token.trim_ascii())
}

pub(super) struct Authorized;

impl FromRequestParts<Arc<ApiState>> for Authorized {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, state: &Arc<ApiState>) -> Result<Self, Response> {
        if state.token.borrow().accepts(bearer(&request.headers)) {
            return Ok(Self);
        }
        Err(([(WWW_AUTHENTICATE, "Bearer")], Problem::from(Error::Unauthorized)).into_response())
    }
}
