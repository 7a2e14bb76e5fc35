//! The one list of error codes, and their RFC 9457 bodies.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};

/// Repeats a problem's code, which tells our 409 from the application's own.
pub const IDEMPOTENCY_ERROR: HeaderName = HeaderName::from_static("idempotency-error");

/// A problem's `type` is this reference followed by its code, which is a heading of that page.
const DOCS: &str = "/docs/errors.md#";

macro_rules! codes {
    ($($name:ident = $text:literal, $status:literal, retry after $after:expr, $title:literal;)*) => {
        /// Why a request was refused.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $title] $name,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Code] = &[$(Code::$name,)*];

            fn row(self) -> (&'static str, u16, Option<u16>, &'static str) {
                match self {
                    $(Code::$name => ($text, $status, $after, $title),)*
                }
            }
        }
    };
}

codes! {
    KeyRequired = "idempotency_key_required", 400, retry after None, "This route needs an Idempotency-Key";
    KeyInvalid = "idempotency_key_invalid", 400, retry after None, "The Idempotency-Key is not valid";
    RequestInvalid = "idempotency_request_invalid", 400, retry after None, "The request is not valid";
    CallerUnknown = "idempotency_caller_unknown", 401, retry after None, "The caller is not identified";
    TokenInvalid = "idempotency_token_invalid", 401, retry after None, "The API token is missing or wrong";
    RequestTimeout = "idempotency_request_timeout", 408, retry after Some(1), "The request arrived too slowly";
    InFlight = "idempotency_in_flight", 409, retry after Some(2), "The first request with this key is still running";
    KeyExpired = "idempotency_key_expired", 409, retry after None, "The key has expired";
    OutcomeUnknown = "idempotency_outcome_unknown", 409, retry after None, "The first request's outcome is unknown";
    ClaimLost = "idempotency_claim_lost", 409, retry after None, "The claim is no longer yours";
    ChangeRefused = "idempotency_change_refused", 409, retry after None, "The change is not safe now";
    RequestTooLarge = "idempotency_request_too_large", 413, retry after None, "The request is too large";
    KeyReused = "idempotency_key_reused", 422, retry after None, "The key was used for a different request";
    QuotaExceeded = "idempotency_quota_exceeded", 429, retry after Some(30), "The caller has used its share of the store";
    UpstreamUnreachable = "upstream_unreachable", 502, retry after Some(1), "The upstream could not be reached";
    UpstreamNoAnswer = "upstream_no_answer", 502, retry after Some(2), "The upstream did not answer";
    UpstreamTimeout = "upstream_timeout", 504, retry after Some(2), "The upstream did not answer in time";
    StoreUnavailable = "idempotency_store_unavailable", 503, retry after Some(1), "The store has no quorum";
    StoreFull = "idempotency_store_full", 503, retry after Some(30), "The store is full";
    Overloaded = "idempotency_overloaded", 503, retry after Some(1), "The node is overloaded";
    RoutesUnavailable = "idempotency_routes_unavailable", 503, retry after Some(1), "The routes are not loaded yet";
    AuthUnavailable = "idempotency_auth_unavailable", 503, retry after Some(2), "The caller could not be checked";
}

impl Code {
    /// The code as it is sent, such as `idempotency_in_flight`.
    pub fn as_str(self) -> &'static str {
        self.row().0
    }

    /// The HTTP status that carries it.
    pub fn status(self) -> StatusCode {
        StatusCode::from_u16(self.row().1).expect("the list holds real statuses")
    }

    /// Whether the same request, with the same key, may succeed later.
    pub fn is_retryable(self) -> bool {
        self.row().2.is_some()
    }
}

/// A refusal, ready to be sent as `application/problem+json`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {detail}", code.as_str())]
pub struct Problem {
    code: Code,
    detail: String,
    differs: Option<Vec<&'static str>>,
    is_retryable: bool,
}

impl Problem {
    /// `detail` gives the cause, and what to do.
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into(), differs: None, is_retryable: code.is_retryable() }
    }

    pub(crate) fn with_differs(self, parts: Vec<&'static str>) -> Self {
        Self { differs: Some(parts), ..self }
    }

    /// For a request that is not safe to send again, whatever the code.
    pub(crate) fn not_retryable(self) -> Self {
        Self { is_retryable: false, ..self }
    }

    /// Why the request was refused.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The cause, and what to do.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// The HTTP response for this problem.
    pub fn to_response<B: From<Bytes>>(&self) -> http::Response<B> {
        let (code, status, retry_after, title) = self.code.row();
        let mut body = serde_json::json!({
            "type": format!("{DOCS}{code}"),
            "title": title,
            "status": status,
            "detail": self.detail,
            "code": code,
            "retryable": self.is_retryable,
        });
        if let Some(parts) = &self.differs {
            body["differs"] = parts.as_slice().into();
        }
        let mut response = http::Response::new(Bytes::from(body.to_string()).into());
        *response.status_mut() = self.code.status();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.insert(IDEMPOTENCY_ERROR, HeaderValue::from_static(code));
        // A 401 must carry a challenge, and OAuth clients refresh their token on this one.
        if status == 401 {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(seconds) = retry_after.filter(|_| self.is_retryable) {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

#[cfg(any(feature = "layer", feature = "node"))]
impl axum::response::IntoResponse for Problem {
    fn into_response(self) -> axum::response::Response {
        self.to_response()
    }
}
