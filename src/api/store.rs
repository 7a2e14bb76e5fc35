//! Claim, complete, release, renew and lookup, as JSON.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::json::{Empty, Input, ResponseJson, StatusJson, invalid};
use super::state::ApiState;
use crate::problem::Problem;
use crate::record::{Action, Command, Fingerprint, Key, Nonce, OnUnknown, Outcome, Token};
use crate::store::{ClaimOptions, ClaimRequest, Error, StoreRequest, fresh_nonce};

/// The fields of all five calls. A field of another call does no harm, but a misspelt one is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoreCall {
    caller: String,
    key: String,
    fingerprint: Option<String>,
    lease_ms: Option<u64>,
    retention_ms: Option<u64>,
    on_unknown: Option<OnUnknown>,
    wait_ms: Option<u64>,
    holder: Option<String>,
    token: Option<String>,
    response: Option<ResponseJson>,
}

fn required<T>(field: Option<T>, name: &str) -> Result<T, Problem> {
    field.ok_or_else(|| invalid(format!("the request's JSON is wrong: missing field `{name}`")))
}

impl StoreCall {
    fn key(&self) -> Result<Key, Problem> {
        if self.caller.is_empty() {
            return Err(invalid("`caller` is empty; give the identity that the key belongs to"));
        }
        Ok(Key::new(&self.caller, &self.key)?)
    }

    /// A token that no claim was granted with is one that doesn't hold the claim.
    fn token(&self) -> Result<Token, Problem> {
        required(self.token.as_ref(), "token")?.parse().map_err(|_| Error::ClaimLost.into())
    }

    async fn send(&self, state: &ApiState, action: Action) -> Result<Json<Empty>, Problem> {
        state.core.store.command(Command { key: self.key()?.id, action }).await?;
        Ok(Json(Empty {}))
    }
}

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub(super) enum ClaimAnswer {
    Claimed { token: String, attempt: u32, id: String, fence: u64, lease_ms: u64 },
    Replay { response: ResponseJson },
}

pub(super) async fn claim(
    State(state): State<Arc<ApiState>>,
    Input(call): Input<StoreCall>,
) -> Result<Json<ClaimAnswer>, Problem> {
    let (key, fingerprint) = (call.key()?, Fingerprint::of(required(call.fingerprint, "fingerprint")?));
    let holder = match call.holder.as_deref() {
        // Everybody who left it empty would be one holder, and all of them would be granted the claim.
        Some("") => return Err(invalid("`holder` is empty; send a random string, or leave it out")),
        Some(holder) => Nonce::named(holder),
        None => fresh_nonce(),
    };
    let options = ClaimOptions {
        lease: call.lease_ms.map(Duration::from_millis),
        retention: call.retention_ms.map(Duration::from_millis),
        on_unknown: call.on_unknown.unwrap_or_default(),
        wait: Duration::from_millis(call.wait_ms.unwrap_or(0)),
        timeout: None,
    };
    let (store, request) =
        (&state.core.store, StoreRequest::Claim(ClaimRequest::new(key, fingerprint, holder, &options)?));
    match store.call(&request).await.map_err(Error::from)? {
        Outcome::Granted(grant) => Ok(Json(ClaimAnswer::Claimed {
            token: grant.token.to_string(),
            attempt: grant.attempt,
            id: key.id(&fingerprint).to_string(),
            fence: grant.token.fence.0,
            lease_ms: grant.lease.0,
        })),
        Outcome::Replay(response) => Ok(Json(ClaimAnswer::Replay { response: response.into() })),
        other => Err(Error::from_outcome(other).into()),
    }
}

pub(super) async fn complete(
    State(state): State<Arc<ApiState>>,
    Input(mut call): Input<StoreCall>,
) -> Result<Json<Empty>, Problem> {
    let response = required(call.response.take(), "response")?.try_into()?;
    call.send(&state, Action::Complete { token: call.token()?, response }).await
}

pub(super) async fn release(
    State(state): State<Arc<ApiState>>,
    Input(call): Input<StoreCall>,
) -> Result<Json<Empty>, Problem> {
    call.send(&state, Action::Release { token: call.token()? }).await
}

pub(super) async fn renew(
    State(state): State<Arc<ApiState>>,
    Input(call): Input<StoreCall>,
) -> Result<Json<Empty>, Problem> {
    let lease = call.lease_ms.map(|lease| ClaimRequest::span("lease", Duration::from_millis(lease))).transpose()?;
    call.send(&state, Action::Renew { token: call.token()?, lease }).await
}

pub(super) async fn lookup(
    State(state): State<Arc<ApiState>>,
    Input(call): Input<StoreCall>,
) -> Result<Json<StatusJson>, Problem> {
    Ok(Json(state.core.store.lookup(call.key()?).await?.into()))
}
