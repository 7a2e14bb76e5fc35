//! What the way that a run ended means for its key.

use axum::body::Body;
use http::Response;

use super::routes::Policy;
use crate::{Code, IDEMPOTENCY_ERROR, OnUnknown};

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
    /// The work may have been done, and the route would rather wait for a person than do it twice.
    Hold,
    /// Nothing was sent, so the key goes back to what it was.
    Withdraw,
    /// The work may still be going on, so the key stays claimed until its lease runs out.
    Abandon,
}

impl Ending {
    pub(super) fn of_response(response: &Response<Body>, policy: &Policy) -> Self {
        match (response.extensions().get(), response.status().as_u16()) {
            (Some(NoResponse(Code::UpstreamUnreachable)), _) => Self::Withdraw,
            (Some(NoResponse(_)), _) => Self::Abandon,
            (_, status) if policy.release_on.contains(&status) => Self::Release,
            (_, 500 | 502 | 504) => Self::of_failure(policy),
            _ if response.headers().contains_key(IDEMPOTENCY_ERROR) => Self::Release,
            (_, 401 | 403 | 408 | 425 | 429) => Self::Release,
            (_, 200..=299 | 302 | 303 | 400..=499) => Self::Store,
            _ => Self::Release,
        }
    }

    /// For a run that failed at an unknown point.
    pub(super) fn of_failure(policy: &Policy) -> Self {
        match policy.claim.on_unknown {
            OnUnknown::Rerun => Self::Release,
            OnUnknown::Hold => Self::Hold,
        }
    }
}
