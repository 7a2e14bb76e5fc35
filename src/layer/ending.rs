//! What the way that a run ended means for its key.

use axum::body::Body;
use http::Response;

use super::redirect;
use super::routes::Policy;
use crate::problem::{Code, IDEMPOTENCY_ERROR};
use crate::record::OnUnknown;

/// Marks a response that the proxy made up because it has none from the upstream.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "gateway"), allow(dead_code))]
pub(crate) struct NoResponse(pub(crate) Code);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// The response is the key's result.
    Store,
    /// A retry may run.
    Release,
    /// A retry may run, and must get the same id, since this run may have had an effect.
    ReleaseFailed,
    /// The client may go on to another URL with the same key.
    Redirect,
    /// The work may have been done, and the route would rather wait for a person than do it twice.
    Hold,
    /// Nothing was sent, so the key goes back to what it was.
    Withdraw,
    /// The work may still be going on, so the key stays claimed until its lease runs out.
    Abandon,
}

impl Ending {
    pub(super) fn of_response(response: &Response<Body>, policy: &Policy, is_gateway: bool) -> Self {
        match (response.extensions().get(), response.status().as_u16()) {
            (Some(NoResponse(Code::UpstreamUnreachable)), _) => Self::Withdraw,
            (Some(NoResponse(_)), _) => Self::Abandon,
            (_, status @ 500..) if policy.release_on.contains(&status) => Self::ReleaseFailed,
            (_, status) if policy.release_on.contains(&status) => Self::Release,
            // A proxy between us and the API sends these when it stops waiting, and the API goes on.
            (_, 504 | 524) if is_gateway && policy.on_unknown == OnUnknown::Rerun => Self::Abandon,
            (_, 500..) => Self::of_failure(policy),
            _ if response.headers().contains_key(IDEMPOTENCY_ERROR) => Self::Release,
            (_, 401 | 403 | 408 | 425 | 429) => Self::Release,
            (_, 200..=299 | 302 | 303 | 400..=499) => Self::Store,
            _ if redirect::is_followed(response.status()) => Self::Redirect,
            _ => Self::Release,
        }
    }

    /// For a run that failed at an unknown point.
    pub(super) fn of_failure(policy: &Policy) -> Self {
        match policy.on_unknown {
            OnUnknown::Rerun => Self::ReleaseFailed,
            OnUnknown::Hold => Self::Hold,
        }
    }
}
