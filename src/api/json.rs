//! The JSON that several calls share.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;
use http_body::Body as _;
use http_body_util::LengthLimitError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::state::ApiState;
use crate::problem::{Code, Problem};
use crate::record::{KeyState, KeyStatus, StoredResponse};
use crate::store::Error;

/// Room for the largest response, in base64 and with every header escaped.
const MAX_BODY: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn invalid(cause: impl Into<String>) -> Problem {
    Problem::new(Code::RequestInvalid, cause)
}

/// A request's body, read as JSON whatever its content type says.
pub(super) struct Input<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<ApiState>> for Input<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &Arc<ApiState>) -> Result<Self, Problem> {
        let too_large = || Problem::new(Code::RequestTooLarge, "the request's body is over 1 MiB");
        let body = request.into_body();
        let len = body.size_hint().exact().unwrap_or(MAX_BODY as u64);
        if len > MAX_BODY as u64 {
            return Err(too_large());
        }
        let _room = state.buffers.try_acquire_many(len as u32).map_err(|_| Error::Overloaded)?;
        let bytes = match timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY)).await {
            Ok(Ok(bytes)) => bytes,
            Ok(Err(error)) => {
                let error = error.into_inner();
                let broke_off = || invalid(format!("the request's body broke off: {error}"));
                return Err(if error.is::<LengthLimitError>() { too_large() } else { broke_off() });
            }
            Err(_) => return Err(Problem::new(Code::RequestTimeout, "the request's body took over 30 s")),
        };
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(json).map(Self).map_err(|error| {
            // Tracking the field costs time, so only a request that has failed is read that way.
            let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
            let cause = tracked.err().map_or_else(|| error.to_string(), |tracked| tracked.to_string());
            invalid(format!("the request's JSON is wrong: {cause}"))
        })
    }
}

/// The answer of a call that has nothing to return.
#[derive(Serialize)]
pub(super) struct Empty {}

/// A stored response, with its body in base64.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResponseJson {
    status: u16,
    #[serde(default)]
    headers: Vec<(String, String)>,
    #[serde(default)]
    body: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    body_omitted: bool,
}

impl From<StoredResponse> for ResponseJson {
    fn from(stored: StoredResponse) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: stored.status(),
            headers: stored.headers().map(|(name, value)| (text(&name), text(&value))).collect(),
            body: BASE64.encode(stored.body()),
            body_omitted: stored.is_body_omitted(),
        }
    }
}

impl TryFrom<ResponseJson> for StoredResponse {
    type Error = Problem;

    fn try_from(response: ResponseJson) -> Result<Self, Problem> {
        let body =
            BASE64.decode(response.body).map_err(|error| invalid(format!("`response.body` is not base64: {error}")))?;
        let stored = StoredResponse::new(response.status, response.headers, &body).map_err(Error::from)?;
        Ok(if response.body_omitted { stored.without_body() } else { stored })
    }
}

#[derive(Serialize)]
pub(super) struct StatusJson {
    state: KeyState,
    id: Option<String>,
    attempt: u32,
    fence: Option<u64>,
    held: bool,
    age_ms: Option<u128>,
    lease_left_ms: Option<u128>,
    expires_in_ms: Option<u128>,
}

impl From<KeyStatus> for StatusJson {
    fn from(status: KeyStatus) -> Self {
        let millis = |span: Option<Duration>| span.as_ref().map(Duration::as_millis);
        Self {
            state: status.state,
            id: status.id.map(|id| id.to_string()),
            attempt: status.attempt,
            fence: status.fence,
            held: status.held,
            age_ms: millis(status.age),
            lease_left_ms: millis(status.lease_left),
            expires_in_ms: millis(status.expires_in),
        }
    }
}
